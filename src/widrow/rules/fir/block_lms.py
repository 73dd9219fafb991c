"""Block LMS."""

from dataclasses import dataclass

from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.rules.sgd.descent import GradientRule
from widrow.rules.sgd.sgd import SGD
from widrow.settings import validate, whole


@dataclass(frozen=True)
class BlockLMS(GradientRule):
    """LMS that holds its weights for a block: `SGD` with a batch, on a filter.

        w ← w + step_size · mean of e·conj(x) over the block

    It learns as `LMS(step_size / block_size)` does. Costs O(taps) a sample.

    >>> wd.Filter(1, BlockLMS(0.5, 2)).learn([1, 1, 1], [2, 2, 2]).prediction
    array([0., 0., 1.])
    """

    block_size: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        validate(self, block_size=whole(1))

    def start_filter(self, spec: FilterSpec) -> FilterLearner | None:
        return SGD(self.step_size, batch_size=self.block_size).start_filter(spec)
