"""The call in which a model outgrows its exact default, and goes on with `ImplicitSGD`.

That happens at the row which brings one feature too many, however the rows are cut into calls.
A call's columns grow all at once, so until that row the exact learner is kept narrower than they
are, and sees only the features that have arrived, in their order of arrival.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers, Mask
from widrow.errors import notify
from widrow.features.encode import Encoding, ExpandedRows
from widrow.features.terms import UNLIMITED
from widrow.jit import inline, kernel
from widrow.models.state import State
from widrow.rules.base import Epochs
from widrow.rules.core.rows import Batch, Rows, SparseRow
from widrow.rules.defaults import MOST_EXACT, fits_directly, knowledge_of, most_exact
from widrow.rules.rls.base import MOST_CELLS
from widrow.rules.sgd.implicit import AveragedImplicitSGD, ImplicitSGD
from widrow.settings import brief


class HandOver:
    """Made before a call's rows are encoded, for a state whose default rule is still exact."""

    def __init__(self, state: State) -> None:
        self._state, self._known = state, state.learner.dense_width
        self.encoding: Encoding | None = None
        """The call's, once it is made."""
        self._traces: list[Floats] = []
        state.learner_width = max(self._limit(), self._known)
        if self._known < min(state.columns.features, state.learner_width):  # the first call
            state.resize()

    def row(self) -> float:
        """Return the first row that is too many for the exact rule, with the classes so far."""
        state, limit = self._state, self._limit()
        if state.learner.outputs * state.learner.dense_width**2 > MOST_CELLS / 2:
            return 0  # there would be no room for another class
        return math.inf if state.columns.features <= limit else int(np.sort(self._arrivals)[limit])

    def narrowed(self, rows: Rows) -> Rows:
        """Return the rows as the exact learner sees them."""
        if not self.is_narrow():
            return rows
        return NarrowedRows.over(rows, self._places, self._state.learner.dense_width)

    def learn(self, learn_rows: Callable[[Floats | None], int], trace: Floats | None) -> int:
        """Call `learn_rows`, which learns narrowed rows and writes a trace of the same width."""
        if trace is None:
            return learn_rows(None)
        narrow = np.empty((*trace.shape[:2], 1 + self._state.learner.dense_width))
        row = learn_rows(narrow)
        trace[:] = self._widened(narrow, first=1)
        self._traces.append(trace)
        return row

    def finish(self) -> None:
        """Hand what the exact learner knows to `ImplicitSGD`."""
        state = self._state
        if not state.learner.rows[0]:
            to_linear_rule(state, self.encoding)
            return
        known = knowledge_of(state.learner)
        weights = self._widened(known.weights, first=1)
        means, variances = self._widened(known.means), self._widened(known.variances)
        by_class = known.classes and known.classes._replace(
            means=self._widened(known.classes.means)
        )
        features = f"{self._limit():,} features"
        classes = f" for {state.learner.outputs:,} classes" * (self._limit() < MOST_EXACT)
        notify(
            f"After {known.rows:,} rows the model has outgrown the {features}{classes} that"
            f" {brief(state.rule)} keeps exact. It goes on from its weights with ImplicitSGD(),"
            " whose cost is linear, and which has no error bars."
        )
        moved = to_linear_rule(state, self.encoding, means)
        for coefficients in weights, *self._traces:
            coefficients[..., 0] += coefficients[..., 1:] @ moved
        assert isinstance(state.learner, AveragedImplicitSGD)
        known = known._replace(weights=weights, means=means - moved, variances=variances)
        if by_class:
            known = known._replace(classes=by_class._replace(means=by_class.means - moved))
        state.learner.take_over(known, is_dense=moved != 0)

    def _limit(self) -> int:
        return max(most_exact(self._state.learner.outputs), self._state.exact_features or 0)

    def is_narrow(self) -> bool:
        return self._state.learner.dense_width < self._state.columns.features

    @cached_property
    def _arrivals(self) -> Integers:
        if self.encoding is None:
            return np.arange(self._state.columns.features)
        return _arrival_rows(self.encoding, self._known)

    @cached_property
    def _places(self) -> Integers:
        """The narrow learner's number for each feature."""
        return np.argsort(np.argsort(self._arrivals, kind="stable"))

    def _widened(self, values: Floats, first: int = 0) -> Floats:
        """Turn the learner's features, on the last axis from `first` on, into the model's."""
        if not self.is_narrow():
            return values
        places = np.append(np.arange(first), first + self._places)
        padded = np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)
        return padded[..., places.clip(max=values.shape[-1])]


def choose_for_fit(state: State, encoding: Encoding, batch: Batch, epochs: Epochs) -> None:
    """Give a state that has no rule of the user's the one that suits all these rows."""
    state.learner_width = UNLIMITED
    problem = replace(state.problem(), sparse=_is_sparse(state, encoding))
    # A `method` has no use for a factor, which costs much on sparse or wide rows.
    is_direct = epochs.method is None or not (state.is_sparse or problem.features > 200)
    if is_direct and fits_directly(problem, batch, epochs.seed, state.columns.options.is_robust):
        state.resize()
    else:
        to_linear_rule(state, encoding)


def to_linear_rule(state: State, encoding: Encoding | None, centre: Floats | None = None) -> Floats:
    """Give the state a fresh `ImplicitSGD`. Return how far each feature's origin has moved.

    That rule shifts no sparse row, so the numbers beside levels are measured from `centre`, or
    from the first row.
    """
    columns, moved = state.columns, np.zeros(state.columns.features)
    options, rows = columns.options, encoding and encoding.rows
    state.rule, state.exact_features, state.learner_width = ImplicitSGD(), None, UNLIMITED
    state.is_sparse = encoding is None or _is_sparse(state, encoding)
    state.capacity = 0
    state.restart_learner()
    may_centre = options.standardize and options.intercept and not options.multiplies
    if may_centre and encoding and isinstance(rows, ExpandedRows) and encoding.learned.any():
        numeric = list(columns.numeric.values())
        first = rows.numbers[encoding.learned.argmax()]
        rows.centre[:] = moved[numeric] = first if centre is None else centre[numeric]
        columns.numbers.centre = rows.centre.tolist()
    return moved


def widen_matrix(state: State, width: int) -> None:
    """Add columns to a plain sparse matrix, between two calls."""
    hand_over = None if state.exact_features is None else HandOver(state)
    state.columns.widen(width)
    state.resize()
    if hand_over and hand_over.is_narrow():
        hand_over.finish()
    state.learner_width = UNLIMITED


def _is_sparse(state: State, encoding: Encoding) -> bool:
    is_dicts = encoding.cells.table.present is not None
    return state.is_sparse or is_dicts or not state.columns.is_plain


def _arrival_rows(encoding: Encoding, known: int) -> Integers:
    """Return the row that brings each feature: -1 for the first `known`, which came before."""
    columns, table = encoding.columns, encoding.cells.table
    arrivals = np.full(columns.features, table.length - 1)
    _first_uses(encoding.rows, encoding.learned, arrivals)
    arrivals[: columns.matrix_width] = 0
    keys = [table.present.get(name, [0])[0] if table.present else 0 for name in columns.numeric]
    for factors, feature in columns.monomials().items():  # a number comes with its key, even as 0
        arrivals[feature] = max(keys[j] for j in factors)
    arrivals[:known] = -1
    return arrivals


@kernel
def _first_uses(rows: Rows, learned: Mask, arrivals: Integers) -> None:
    for i in range(len(learned)):
        x = rows.row(i)
        for entry in range(len(x.values) if learned[i] else 0):
            arrivals[x.feature(entry)] = min(arrivals[x.feature(entry)], i)


@dataclass
class NarrowedRows(Rows):
    """Rows whose features are numbered anew. Those past `width` are left out."""

    rows: Rows
    places: Integers
    width: int
    _values: Floats
    _features: NDArray[np.uint32]

    @classmethod
    def over(cls, rows: Rows, places: Integers, width: int) -> "NarrowedRows":
        return cls(rows, places, width, np.zeros(width), np.zeros(width, np.uint32))

    @inline
    def row(self, i: int) -> SparseRow:
        x, count = self.rows.row(i), 0
        for entry in range(len(x.values)):
            if self.places[x.feature(entry)] < self.width:
                self._values[count] = x.values[entry]
                self._features[count] = self.places[x.feature(entry)]
                count += 1
        return SparseRow(self._values[:count], self._features[:count])

    def part(self, start: int, stop: int) -> "NarrowedRows":
        return NarrowedRows.over(self.rows.part(start, stop), self.places, self.width)
