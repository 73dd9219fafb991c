"""Fixed buffers for one row, and the quickest way to fill them from each kind of row."""

import struct
from operator import itemgetter
from typing import Any

import numpy as np

from widrow.features.columns import Columns, date_parts
from widrow.features.indicators import Indicators
from widrow.io.dates import hour_and_weekday
from widrow.rules.core.rows import DenseRows, Rows, SparseRows

UNUSUAL = (TypeError, ValueError, KeyError, OverflowError, NotImplementedError, struct.error)
"""What loading raises for a row that needs the general path."""
_CELL = (float, int, str)


class RowBuffer:
    """`load` fills either `dense`, which `features` expands, or `sparse`."""

    def __init__(self, columns: Columns) -> None:
        count, self._columns = columns.numeric_count, columns
        self.dense = DenseRows(np.zeros((1, count)))
        self.sparse = SparseRows(
            np.zeros(count), np.zeros(count, np.uint32), np.zeros(2, np.uint64)
        )
        self._indicators = Indicators(columns)
        levels = np.full((1, len(self._indicators)), -1)
        self.features: Rows = self.dense
        if not columns.is_plain:
            self.features = self._indicators.rows(self.dense.matrix, levels)
        self.needs_names = bool(self._indicators or columns.lags)
        """Whether a row is more than its numbers, in their order."""
        self._levels = levels[0]
        self._view: Any = self.dense.matrix[0].data  # written faster than an array is
        self._pack = struct.Struct(f"{count}d").pack_into
        self._all_keys = count if columns.is_plain and len(columns.numeric) > 1 else -1
        self._values_of = itemgetter(*columns.numeric or [None])
        self._positions = {name: j for j, name in enumerate(columns.numeric)}
        self._lags = [(self._positions.pop(k), step) for k, step in columns.lags.steps.items()]
        self._categorical = {*columns.inputs} - {*columns.numeric, *columns.dates}
        self._categories = [(j, *item) for j, item in enumerate(columns.categories.items())]

    def load(self, x: Any) -> bool:
        """Return whether the row went to `sparse`."""
        kind = type(x)
        if kind is dict and len(x) == self._all_keys:
            try:
                self._pack(self._view, 0, *self._values_of(x))
            except KeyError:
                self._load_keys(x)
        elif isinstance(x, dict):
            self._load_keys(x)
        elif self.needs_names:
            self._load_in_order(x.tolist() if kind is np.ndarray and x.ndim == 1 else x)
        elif kind is list or kind is tuple:
            self._pack(self._view, 0, *x)
        elif kind is np.ndarray:
            self._pack(self._view, 0, *x.tolist())
        elif isinstance(x, float | int):
            self._pack(self._view, 0, x)
        else:
            self._load_sparse(x)
            return True
        return False

    def _load_in_order(self, x: Any) -> None:
        cells = [x] if isinstance(x, float | int) else x
        is_plain = type(cells) in (list, tuple) and all(isinstance(c, _CELL) for c in cells)
        if not is_plain or self._columns.left_out:
            raise TypeError
        self._load_keys(dict(zip(self._columns.inputs, cells, strict=True)))

    def _load_keys(self, x: dict[Any, Any]) -> None:
        columns, cells = self._columns, {}
        self.dense.matrix.fill(0.0)
        self._levels.fill(-1)
        for key, value in zip(map(str, x), x.values(), strict=True):
            if key in self._positions:
                self._view[self._positions[key]] = value
            elif key in self._categorical:
                cells[key] = value
            elif key in columns.dates:
                parts = hour_and_weekday(value, columns.dates[key])
                cells.update(zip(date_parts(key), parts, strict=True))
            elif key not in columns.left_out:
                raise KeyError(key)
        for j, name, levels in self._categories:
            if name in cells:
                self._levels[j] = feature = levels.feature_of(cells[name])
                if feature < 0:
                    raise KeyError(name)
        for position, step in self._lags:
            self._view[position] = columns.lags.back(step)
        if len(self._levels) > len(self._categories):
            self._indicators.of_row(cells, self._levels.data)

    def _load_sparse(self, x: Any) -> None:
        shapes = self.dense.matrix.shape, self.dense.matrix.shape[1:]
        is_row = getattr(x, "format", None) == "csr" and x.shape in shapes and x.dtype.kind != "c"
        if not (is_row and x.has_canonical_format and self._columns.is_plain):
            raise TypeError
        count = self.sparse.starts[1] = x.indptr[1]
        self.sparse.values[:count], self.sparse.features[:count] = x.data[:count], x.indices[:count]
