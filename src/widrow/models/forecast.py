"""Predicting with lags: a row's forecast stands in for its target, where that is not known."""

import math
from dataclasses import dataclass, replace

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.features.encode import ExpandedRows
from widrow.features.terms import Timeline
from widrow.jit import Record, inline, kernel
from widrow.models.metrics import respond
from widrow.models.state import State
from widrow.rules.core.learner import Learner, as_linear, predict_batch, write_coefficients
from widrow.rules.core.rows import Batch, DenseRow, Rows
from widrow.rules.protocols import unshrunk

FAR = 1 << 40
"""So many rows ahead that the latest targets say nothing."""
_SLOPE_ROWS = 256


def forecast(
    state: State, batch: Batch, line: Timeline, ahead: int = 0, longest_lag: int = FAR
) -> None:
    """Score each row, and fill the timeline's gaps with the forecasts.

    The first row is so many `ahead` of the next. No forecast goes to a lag past the longest.
    """
    batch, feedback = _fed_back(state, batch, line)
    feedback.lags = feedback.lags[feedback.lags[:, 1] <= longest_lag]
    _forecast(state.learner, batch, feedback, ahead)


def learn_across_gaps(state: State, batch: Batch, line: Timeline, trace: Floats | None) -> int:
    """Do as `learn_batch` does, with forecasts for the gaps in the rows' lags."""
    learner, (batch, feedback) = state.learner, _fed_back(state, batch, line)
    if trace is None:
        return _learn(learner, batch, feedback, 0, len(batch.scores))
    for i in range(len(trace)):
        if _learn(learner, batch, feedback, i, i + 1) == i:
            return i
        write_coefficients(as_linear(learner), trace[i])
    return len(trace)


def impulse_response(state: State, batch: Batch, line: Timeline) -> Floats:
    """Return how much of a row's error passes through the lags to each forecast from it on.

    The batch has been forecast. A lag's weight is the mean slope of its first rows' forecasts.
    """
    lags, recent, learner = state.columns.lags, state.recent_rows, unshrunk(state.learner)
    assert lags
    assert recent
    first, response = batch.part(0, _SLOPE_ROWS), np.zeros(1 + lags.horizons(line).max(initial=0))
    rows, scales = first.rows, recent.scale_of(line.series[:_SLOPE_ROWS])
    assert isinstance(rows, ExpandedRows)

    def forecasts(column: int, change: Floats) -> Floats:
        numbers = rows.numbers.copy()
        numbers[:, column] += change
        moved = replace(first, rows=replace(rows, numbers=numbers), scores=first.scores.copy())
        predict_batch(learner, moved)
        respond(state.head, learner.loss, moved, answers := np.empty_like(moved.scores))
        return answers[:, 0]

    weights = np.zeros(len(lags.steps))
    for k, (column, step) in enumerate(feedback_for(state, rows, line).lags):
        if step < len(response):
            change = np.fmax(scales, 1e-6 * np.abs(rows.numbers[:, column]))
            slopes = (forecasts(column, change) - forecasts(column, -change)) / (2 * change)
            weights[k] = np.nansum(slopes) / max(np.count_nonzero(~np.isnan(slopes)), 1)
    _impulse_response(np.array(lags.steps), weights, response)
    return response


@dataclass
class WrittenOut(Rows):
    """Rows in full, for a learner that is compiled for dense ones."""

    rows: Rows
    values: Floats

    @inline
    def row(self, i: int) -> DenseRow:
        self.values[:] = 0.0
        self.rows.row(i).add_to(self.values, 1.0)
        return DenseRow(self.values)


@dataclass
class Feedback(Record):
    """Carries each row's forecast to the lags of later rows."""

    numbers: Floats
    """What the rows' features are built from."""
    lags: Integers
    """Each one's column in `numbers`, and its step."""
    filled: Floats
    places: Integers
    """As in `Timeline`."""

    @inline
    def fill_lags(self, i: int) -> None:
        for lag in self.lags:
            earlier = self.filled[self.places[i] - lag[1]]
            if not math.isnan(earlier):
                self.numbers[i, lag[0]] = earlier

    @inline
    def stand_in(self, i: int, forecast: float) -> None:
        """Fill row i's target if it is missing. With no forecast, the one before carries on."""
        place = self.places[i]
        if math.isnan(self.filled[place]):
            self.filled[place] = self.filled[place - 1] if math.isnan(forecast) else forecast


NO_FEEDBACK = Feedback(np.empty((0, 0)), np.empty((0, 2), np.int64), np.empty(0), np.arange(0))


def feedback_for(state: State, rows: Rows, line: Timeline) -> Feedback:
    columns, lags = state.columns, state.columns.lags
    assert lags
    assert isinstance(rows, ExpandedRows)
    positions = np.column_stack([[*map(list(columns.numeric).index, lags.makes())], lags.steps])
    return Feedback(rows.numbers, positions, line.filled, line.places)


def _fed_back(state: State, batch: Batch, line: Timeline) -> tuple[Batch, Feedback]:
    width = state.learner.dense_width
    view = batch.rows if width < 0 else WrittenOut(batch.rows, np.zeros(width))
    return replace(batch, rows=view), feedback_for(state, batch.rows, line)


@kernel
def _forecast(learner: Learner, batch: Batch, feedback: Feedback, ahead: int) -> None:
    for i in range(len(batch.scores)):
        feedback.fill_lags(i)
        x, scores = batch.rows.row(i), batch.scores[i]
        if learner.accepts(x):
            learner.predict_ahead(x, ahead + i, scores)
            feedback.stand_in(i, learner.loss.output(scores[0]))
        else:
            scores[0] = math.nan
            feedback.stand_in(i, math.nan)


@kernel
def _learn(learner: Learner, batch: Batch, feedback: Feedback, start: int, stop: int) -> int:
    for i in range(start, stop):
        feedback.fill_lags(i)
        if not learner.step(batch, i):
            return i
        score = batch.scores[i, 0]
        feedback.stand_in(i, score if math.isnan(score) else learner.loss.output(score))
    return stop


@kernel
def _impulse_response(steps: Integers, weights: Floats, response: Floats) -> None:
    """Write how much of one row's error is in each row from it on."""
    response[0] = 1.0
    for i in range(1, len(response)):
        for k in range(len(steps)):
            if i >= steps[k]:
                response[i] += weights[k] * response[i - steps[k]]
