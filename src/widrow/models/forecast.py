"""Predicting with lags: each row's forecast stands in for its target in the rows after it."""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError, plural
from widrow.features.expansion import ExpandedRows
from widrow.jit import inline, kernel
from widrow.models.state import State
from widrow.rules.core.learner import Learner
from widrow.rules.core.rows import DenseRow, Rows, is_usable


def forecast(state: State, rows: ExpandedRows, scores: Floats) -> None:
    """Write each row's score, and fill in the lags that fall among these rows."""
    columns, learner = state.columns, state.learner
    places = [j for j, name in enumerate(columns.numeric) if name in columns.lags.steps]
    lags = np.column_stack([places, list(columns.lags.steps.values())])
    view = rows if learner.dense_width < 0 else WrittenOut(rows, np.zeros(learner.dense_width))
    _forecast(learner, view, rows.numbers, lags, scores)


def compounded_noise(state: State, count: int) -> Floats:
    """Return the variance that noise gives each of the next forecasts, if the first has 1.

    A forecast's error passes through the lags' weights into all the later ones.
    """
    columns, lags = state.columns, state.columns.lags
    horizon = lags.forecasts + count
    if not lags or horizon <= (shortest := min(lags.steps.values())):
        return np.ones(count)
    crossed = {name for names in columns.interactions for name in names}
    if columns.options.degree > 1 or crossed & lags.steps.keys():
        raise InputError(
            "With `lags` in products or `interactions`, there are intervals only as far ahead as"
            f" the shortest lag. Give at most {plural(shortest, 'row')}."
        )
    weights = state.coefficients()[0, [1 + columns.numeric[name] for name in lags.steps]]
    response = np.zeros(horizon)
    _respond(np.array(list(lags.steps.values())), weights, response)
    with np.errstate(over="ignore"):
        return np.cumsum(response**2)[lags.forecasts :]


@dataclass
class WrittenOut(Rows):
    """Expanded rows in full, for a learner that is compiled for dense ones."""

    rows: ExpandedRows
    values: Floats

    @inline
    def row(self, i: int) -> DenseRow:
        self.values[:] = 0.0
        self.rows.row(i).add_to(self.values, 1.0)
        return DenseRow(self.values)


@kernel
def _forecast(
    learner: Learner, rows: Rows, numbers: Floats, lags: Integers, scores: Floats
) -> None:
    """`lags` holds each one's column in `numbers`, which `rows` reads, and its step."""
    for i in range(len(scores)):
        for lag in lags:
            if i >= lag[1] and not math.isnan(scores[i - lag[1], 0]):
                numbers[i, lag[0]] = learner.loss.output(scores[i - lag[1], 0])
        x = rows.row(i)
        if is_usable(x):
            learner.predict(x, scores[i])
        else:
            scores[i, 0] = math.nan


@kernel
def _respond(steps: Integers, weights: Floats, response: Floats) -> None:
    """Write how much of one row's error is in each row from it on."""
    response[0] = 1.0
    for i in range(1, len(response)):
        for k in range(len(steps)):
            if i >= steps[k]:
                response[i] += weights[k] * response[i - steps[k]]
