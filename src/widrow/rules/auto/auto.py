"""The self-tuning rule's settings. Its learner is `learner.py`, or on a filter `fir/auto.py`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from widrow.errors import InputError
from widrow.memory import require_memory
from widrow.rules.auto.fit import fit
from widrow.rules.auto.learner import AutoLearner
from widrow.rules.auto.memory import ROWS
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.learner import Problem, RawLayout
from widrow.rules.core.rows import Batch
from widrow.rules.fir.auto import CombinedNLMS
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.settings import validate, whole

MOST_NUMBERS = 2_000


@dataclass(frozen=True)
class Auto(Rule):
    """A rule with nothing to tune, for predicting what comes next. It is a `Filter`'s default.

    On a table it takes the columns as they come, with their gaps, codes, dates and text. A small
    network that replays the latest 16,384 rows and two linear models are mixed by a Kalman filter,
    which also learns how much the latest errors matter. Costs O(columns) a row, and O(columns²)
    past a few hundred.

    On a filter it runs NLMS at a fast step and at a slow one, and mixes the two by their recent
    errors. It is indifferent to each channel's units and to offsets. Costs O(taps) a sample.

    >>> x = np.random.default_rng(0).normal(size=1000)
    >>> model = wd.Filter(2, Auto())
    >>> _ = model.learn(x, np.convolve(x, [1, 0.5])[:-1] + 7)
    >>> model.weights.round(6), round(model.bias, 6)
    (array([1. , 0.5]), 7.0)
    """

    seed: int = 0

    takes_raw_columns = True
    takes_method = True
    takes_start = True  # on a filter

    def __post_init__(self) -> None:
        validate(self, seed=whole(0))

    def start(self, problem: Problem) -> AutoLearner:
        if problem.start is not None:
            raise InputError("On a table, Auto has no weights for `start` to set. Drop it.")
        layout = problem.layout or RawLayout(np.arange(problem.features, dtype=np.int32), 0, True)
        if (numbers := int(np.count_nonzero(layout.roles >= 0))) > MOST_NUMBERS:
            raise InputError(
                f"Auto takes up to {MOST_NUMBERS:,} numeric columns, not {numbers:,}. Give counts"
                " of words as a sparse matrix, or the words themselves as `text`."
            )
        rows = ROWS + problem.delay
        size = rows * (14 * numbers + 4 * layout.indicators_per_row) + 8 * numbers**2
        size += 8 * problem.outputs * (min(problem.features, 30_000) + 25 * problem.delay)
        require_memory(size, f"Auto on {numbers:,} numeric columns", "Use fewer of them.")
        return AutoLearner(problem, layout, self.seed)

    def start_filter(self, spec: FilterSpec) -> FilterLearner:
        return CombinedNLMS(spec)

    def fit(self, learner: AutoLearner, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        if epochs.method is not None:
            raise InputError("Auto has its own way to fit, so it takes no `method`. Drop it.")
        return fit(learner.for_kernels(), batch, epochs, self.seed)
