"""The self-tuning rule's settings. On a filter, its learner is `rules/fir/auto.py`."""

from dataclasses import dataclass

from widrow.rules.base import Rule
from widrow.rules.fir.auto import CombinedNLMS
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.settings import validate, whole


@dataclass(frozen=True)
class Auto(Rule):
    """A rule with nothing to tune: the default for a `Filter`.

    On a filter it runs NLMS at a fast step and at a slow one, and mixes the two by their recent
    errors. It is indifferent to each channel's units and to offsets. Costs O(taps) a sample.

    >>> x = np.random.default_rng(0).normal(size=1000)
    >>> model = wd.Filter(2, Auto())
    >>> _ = model.learn(x, np.convolve(x, [1, 0.5])[:-1] + 7)
    >>> model.weights.round(6), round(model.bias, 6)
    (array([1. , 0.5]), 7.0)
    """

    seed: int = 0
    takes_start = True

    def __post_init__(self) -> None:
        validate(self, seed=whole(0))

    def start_filter(self, spec: FilterSpec) -> FilterLearner:
        return CombinedNLMS(spec)
