"""One row through a kernel that is bound to fixed buffers: a microsecond, not a hundred.

It takes only the rows that need nothing new. For any other (a new key, level or label, a
missing number, a mistake) it changes nothing and returns NaN, and the model takes the
general path, which also words the errors.
"""

import math
import struct
from collections.abc import Callable
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from widrow.compiled import Floats
from widrow.models.expansion import ExpandedRows
from widrow.models.feed import learn_rows, predict_rows
from widrow.models.missing import fill
from widrow.models.state import State
from widrow.rules.rows import LARGEST, Batch, DenseRows, Rows, SparseRows

_FLOAT = np.dtype(np.float64)
_UNUSUAL = (TypeError, ValueError, KeyError, OverflowError, NotImplementedError, struct.error)


class _Calls:
    """The kernels for one buffer of `numbers`, which `rows` turns into features."""

    def __init__(
        self, state: State, numbers: Rows, rows: Rows, targets: Floats, answers: Floats
    ) -> None:
        self._state, self._answers = state, answers
        self._batch = Batch(rows, targets, np.empty(0), np.zeros_like(targets))
        self.count_means: Callable[[], None] | None = None
        if state.columns.options.missing == "mean":
            self.count_means = fill.bind(state.means, numbers, np.ones(1, np.bool_))

    @cached_property
    def learn(self) -> Callable[[], int]:
        self._state.rule.check_streams()
        return learn_rows.bind(self._state.learner, self._state.head, self._batch, self._answers)

    @cached_property
    def predict(self) -> Callable[[], None]:
        no_targets, scores = np.full_like(self._batch.targets, np.nan), self._batch.scores
        batch = Batch(self._batch.rows, no_targets, np.empty(0), scores)
        return predict_rows.bind(self._state.learner, self._state.head, batch, self._answers)


class Shortcut:
    """Learns in place: a kernel checks a row before it changes anything."""

    def __init__(self, state: State) -> None:
        columns, self._state = state.columns, state
        count, outputs = columns.numeric_count, len(state.learner.origin)
        self._matrix, self._levels = np.zeros((1, count)), np.full((1, len(columns.categories)), -1)
        self._targets = np.zeros((1, outputs))
        self._answers = np.zeros((1, state.head.answer_width))
        numbers = DenseRows(self._matrix)
        rows: Rows = numbers
        if not columns.is_plain:
            rows = ExpandedRows.over(self._matrix, self._levels, columns.centres(), columns.terms())
        self._dense = _Calls(state, numbers, rows, self._targets, self._answers)
        # Memory views are read and written several times faster than arrays.
        self._numbers: Any = self._matrix[0].data
        self._target: Any = self._targets[0].data
        self._answer: Any = self._answers[0].data
        self._pack = struct.Struct(f"{count}d").pack_into
        self._takes_sequences = not columns.categories
        self._all_keys = count if columns.is_plain and len(columns.numeric) > 1 else -1
        self._values_of = itemgetter(*columns.numeric or [None])

        low, high = state.learner.loss.target_range
        self._low, self._high = max(low, -LARGEST), min(high, LARGEST)
        self._codes = None
        if state.labels:
            table = state.labels.targets(state.learner.loss.negative)
            self._codes = {label: table[k].data for label, k in state.labels.seen().items()}

    def learn(self, x: Any, y: Any) -> float:
        """Return the prediction, or the place of the predicted class."""
        try:
            if self._codes is not None:
                self._target[:] = self._codes[y]
            elif self._low <= y <= self._high:
                self._target[0] = y
            else:
                return math.nan
            calls = self._load(x)
        except _UNUSUAL:
            return math.nan
        if not calls.learn():
            return math.nan
        answer: float = self._answer[0]
        if calls.count_means and answer == answer:
            calls.count_means()
        return answer

    def predict(self, x: Any) -> float:
        try:
            calls = self._load(x)
        except _UNUSUAL:
            return math.nan
        calls.predict()
        answer: float = self._answer[0]
        return answer

    def _load(self, x: Any) -> _Calls:
        kind = type(x)
        if kind is np.ndarray and x.dtype is _FLOAT and self._takes_sequences:
            self._numbers[:] = x
        elif kind is dict and len(x) == self._all_keys:
            try:
                self._pack(self._numbers, 0, *self._values_of(x))
            except KeyError:
                self._load_keys(x)
        elif isinstance(x, dict):
            self._load_keys(x)
        elif not self._takes_sequences:
            raise TypeError
        elif kind is list or kind is tuple or (kind is np.ndarray and x.dtype.kind in "biuf"):
            self._pack(self._numbers, 0, *x)
        elif isinstance(x, float | int):
            self._pack(self._numbers, 0, x)
        else:
            return self._load_sparse(x)
        return self._dense

    def _load_keys(self, x: dict[Any, Any]) -> None:
        positions, categories = self._positions, self._categories
        self._matrix.fill(0.0)
        self._levels.fill(-1)
        for key, value in zip(map(str, x), x.values(), strict=True):
            if key in positions:
                self._numbers[positions[key]] = value
            elif key in categories:
                j, levels = categories[key]
                self._levels[0, j] = feature = levels.feature_of(value)
                if feature < 0:
                    raise KeyError(value)
            elif key not in self._state.columns.left_out:
                raise KeyError(key)

    def _load_sparse(self, x: Any) -> _Calls:
        shapes = self._matrix.shape, self._matrix.shape[1:]
        is_row = getattr(x, "format", None) == "csr" and x.shape in shapes and x.dtype.kind != "c"
        if not (is_row and x.has_canonical_format and self._state.columns.is_plain):
            raise TypeError
        rows, calls = self._sparse
        count = rows.starts[1] = x.indptr[1]
        rows.values[:count], rows.features[:count] = x.data[:count], x.indices[:count]
        return calls

    @cached_property
    def _sparse(self) -> tuple[SparseRows, _Calls]:
        count = self._matrix.size
        rows = SparseRows(np.zeros(count), np.zeros(count, np.uint32), np.zeros(2, np.uint64))
        return rows, _Calls(self._state, rows, rows, self._targets, self._answers)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self._state.columns.numeric_names())}

    @cached_property
    def _categories(self) -> dict[str, Any]:
        categories = self._state.columns.categories
        return {name: (j, categories[name]) for j, name in enumerate(categories)}
