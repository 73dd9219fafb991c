"""Robust errors for rows that were learned as a stream, and that can be read again.

Least squares is exact already, so it needs one more pass. Newton's online weights are only near
the optimum, so it first fits afresh, with a pass for each step. Memory stays flat in the rows.
"""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from widrow.errors import InputError, Notice, notify
from widrow.models.batch import EncodedBatch
from widrow.models.review import reviewable, sample_residuals
from widrow.models.sandwich import Sandwich
from widrow.models.state import State
from widrow.models.tabular import Model
from widrow.rules.core.learner import predict_batch
from widrow.rules.core.rows import Batch, DenseRows, dense_parts
from widrow.rules.core.scalers import Scaler, measure_all
from widrow.rules.protocols import unshrunk

T = TypeVar("T")
Calls = Callable[[], Iterable[tuple[Any, Any, Any]]]
"""Returns the X, y and sample weights of each call to `learn` that a model has had."""


def add_robust_errors(model: Model, calls: Calls) -> None:
    if model._state is None or (solver := model._state.rule.shard_solver()) is None:
        return
    state, ending = model._state.copy(), None
    rows = Replay(model, state, calls)
    with warnings.catch_warnings(action="ignore", category=Notice):  # the first pass gave them
        if not state.rule.can_merge():
            state.learner = state.rule.start(state.problem())
            *_, ending = solver(state.learner, rows)
            state.capacity = state.learner.capacity
        _review(state, rows, is_refitted=ending is not None)
    if ending and ending.notice:
        notify(ending.message)
    model._state, model._single_row = state, None


def _review(state: State, rows: "Replay", *, is_refitted: bool) -> None:
    if covariance := reviewable(state):
        sandwich, learner = Sandwich(state, covariance), unshrunk(state.learner)
        for feed, start, batch in rows.parts():
            predict_batch(learner, batch)
            sandwich.add(batch, feed.clusters(), start)
            if is_refitted:
                sample_residuals(state, batch)
                state.residuals.add_fit(learner.loss, batch)
                state.residuals.fit_rows = learner.rows[0]
        sandwich.finish()


@dataclass(frozen=True)
class Replay:
    """`Shards` that encode the calls again for each piece of work, just as `learn` did."""

    model: Model
    state: State
    """As all the calls left it."""
    calls: Calls
    is_measured: bool = False

    def parts(self) -> Iterator[tuple[EncodedBatch, int, Batch]]:
        """Yield dense batches of the final width, each with its call and its first row in that."""
        twin, width = None, self.state.columns.features
        for X, y, weights in self.calls():
            feed, given = self.model._feed(twin, X, y, weights)
            twin = feed.state
            twin.labels = copy.deepcopy(self.state.labels)
            twin.resize()
            whole = feed.batch(self.model._targets_to_fit(feed, given))
            for start, part in dense_parts(whole, twin.columns.features, 1):
                matrix = np.pad(part.matrix, ((0, 0), (0, width - part.matrix.shape[1])))
                yield feed, start, replace(part, rows=DenseRows(matrix))
            whole.scores[:] = np.where(feed.learned, 0.0, np.nan)[:, None]
            feed.answers(whole)  # which counts the rows
        if twin is None or twin.head.rows != self.state.head.rows:
            raise InputError("The rows were not the same when read again. Pass `batch`.")

    def fold(self, work: Callable[[Batch], T], join: Callable[[T, T], T]) -> T:
        batches = (batch for _, _, batch in self.parts())
        if self.is_measured:
            batches = (replace(b, row_weights=measure_all(Scaler(), b)) for b in batches)
        return reduce(join, map(work, batches))

    def measured(self, scaler: Scaler, features: int) -> "Replay":
        for _, _, batch in self.parts():
            measure_all(scaler, batch)
        return replace(self, is_measured=True)

    def sample(self, size: int) -> None:
        """No rows are kept."""
