"""Block LMS, which averages the gradient over a block of samples."""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Integers
from widrow.jit import elements, inline
from widrow.jit.math import Samples, squared
from widrow.linalg.vectors import axpy, dot, vdot
from widrow.losses import Squared
from widrow.persist.schema import saved
from widrow.rules.fir.base import FilterLearner, FilterSpec, Span
from widrow.rules.fir.lms_fast import BlockExactLMS
from widrow.rules.fir.step_control import GradientFilter, StepSizeControl
from widrow.rules.sgd.descent import GradientRule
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

    def start_filter(self, spec: FilterSpec) -> FilterLearner:
        control = StepSizeControl(spec, self.step_size, Squared())
        if self.block_size == 1:
            return BlockExactLMS(spec, control)
        return FirBlockLMS(spec, control, self.block_size)


@dataclass(init=False)
class FirBlockLMS(GradientFilter):
    size: int
    block_sum: Samples = field(metadata=saved("batch_sum"))
    """The update so far of the present block."""
    counts: Integers = field(metadata=saved("batch_rows"))
    (filled,) = elements("counts", 1)

    def __init__(
        self, spec: FilterSpec, control: StepSizeControl, size: int, l2: float = 0.0
    ) -> None:
        super().__init__(spec, control, l2)
        self.size = size
        self.block_sum, self.counts = np.zeros(spec.width, spec.dtype), np.zeros(1, np.int64)

    @inline
    def step(self, span: Span, n: int) -> bool:
        w, x, weight = self.weights, span.window(n, len(self.weights)).values, span.weight(n)
        y = span.outputs[n] = dot(w, x)
        if weight == 0:
            return True
        e, energy = span.targets[n] - y, vdot(x, x).real
        state = self.control.after_sample(self.control.load(), span.targets[n], e, energy)
        mu = state.step_size
        gain = weight * mu / self.size * self.control.loss.influence(e)
        if not self.control.is_stable(state, squared(y) + squared(gain * energy), mu):
            return False
        axpy(gain, x, self.block_sum)
        self.filled += 1
        if self.filled == self.size:
            # w ← (1 - μ·l2)·w + μ·mean(e·conj(x))
            for t in range(len(w)):
                w[t] = (1 - mu * self.l2) * w[t] + self.block_sum[t]
            self.block_sum[:], self.filled = 0, 0
            state = self.control.after_update(state, e, energy)
        self.control.store(state)
        return True
