"""Fixed buffers for one row, and the quickest way to fill them from each kind of row."""

import struct
from operator import itemgetter
from typing import Any

import numpy as np

from widrow.models.columns import Columns
from widrow.models.expansion import ExpandedRows
from widrow.rules.rows import DenseRows, Rows, SparseRows

UNUSUAL = (TypeError, ValueError, KeyError, OverflowError, NotImplementedError, struct.error)
"""What loading raises for a row that needs the general path."""


class RowBuffer:
    """`load` fills either `dense`, which `features` expands, or `sparse`."""

    def __init__(self, columns: Columns) -> None:
        count, self._columns = columns.numeric_count, columns
        self.dense = DenseRows(np.zeros((1, count)))
        self.sparse = SparseRows(
            np.zeros(count), np.zeros(count, np.uint32), np.zeros(2, np.uint64)
        )
        self._levels = np.full((1, len(columns.categories)), -1)
        self.features: Rows = self.dense
        if not columns.is_plain:
            centre, terms = columns.centres(), columns.terms()
            self.features = ExpandedRows.over(self.dense.matrix, self._levels, centre, terms)
        self._view: Any = self.dense.matrix[0].data  # written faster than an array is
        self._pack = struct.Struct(f"{count}d").pack_into
        self._all_keys = count if columns.is_plain and len(columns.numeric) > 1 else -1
        self._values_of = itemgetter(*columns.numeric or [None])
        self._positions = {name: j for j, name in enumerate(columns.numeric)}
        self._categories = {k: (j, v) for j, (k, v) in enumerate(columns.categories.items())}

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
        elif self._categories:
            raise TypeError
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

    def _load_keys(self, x: dict[Any, Any]) -> None:
        self.dense.matrix.fill(0.0)
        self._levels.fill(-1)
        for key, value in zip(map(str, x), x.values(), strict=True):
            if key in self._positions:
                self._view[self._positions[key]] = value
            elif key in self._categories:
                j, levels = self._categories[key]
                self._levels[0, j] = feature = levels.feature_of(value)
                if feature < 0:
                    raise KeyError(value)
            elif key not in self._columns.left_out:
                raise KeyError(key)

    def _load_sparse(self, x: Any) -> None:
        shapes = self.dense.matrix.shape, self.dense.matrix.shape[1:]
        is_row = getattr(x, "format", None) == "csr" and x.shape in shapes and x.dtype.kind != "c"
        if not (is_row and x.has_canonical_format and self._columns.is_plain):
            raise TypeError
        count = self.sparse.starts[1] = x.indptr[1]
        self.sparse.values[:count], self.sparse.features[:count] = x.data[:count], x.indices[:count]
