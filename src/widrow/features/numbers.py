"""A table's numeric columns as rows, without a copy if a kernel can take them as they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features.columns import Columns
from widrow.io.objects import as_column
from widrow.io.table import Table, as_numbers
from widrow.rules.core.rows import LARGEST, DenseRows, SingleRows, SparseRows

_BLOCK_CELLS = 100_000  # columns become rows in blocks that stay in the cache
_REMEDY = "Fix the cell, or name the column in `categorical`."


def numbers_of(columns: Columns, table: Table) -> DenseRows | SingleRows | SparseRows:
    """`table` has been through `columns.match`."""
    if table.is_sparse:
        return _sparse_rows(table.matrix.data, table.matrix.indices, table.matrix.indptr)
    if table.matrix is not None:
        is_final = columns.is_plain and columns.options.missing != "mean"
        if is_final and table.matrix.dtype == np.float32:
            return SingleRows.over(laid_out(table.matrix, np.float32))
        return DenseRows(laid_out(table.matrix))
    if table.present is not None:
        return _from_dicts(columns, table, table.present)
    whole = [as_numbers(table.columns[name], name, _REMEDY) for name in columns.numeric_names()]
    matrix, step = np.empty((table.length, len(whole))), 256 + _BLOCK_CELLS // (1 + len(whole))
    for start in range(0, table.length if whole else 0, step):
        block = slice(start, start + step)
        matrix[block] = np.array([column[block] for column in whole], np.float64).T
    return DenseRows(matrix)


def laid_out(array: Any, dtype: type = np.float64) -> NDArray[Any]:
    """Return the array as a kernel takes it."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def sample_weights(given: Any, count: int) -> Floats:
    """Check a weight for each of `count` rows."""
    name, column = as_column(given, "sample_weight")
    weights = laid_out(as_numbers(column, name, "Fix the weight."))
    if len(weights) != count:
        raise InputError(f"X has {count} rows and sample_weight has {len(weights)}. Give one each.")
    if not (is_valid := (weights >= 0) & (weights <= LARGEST)).all():
        row = int(is_valid.argmin())
        problem = f"A sample weight must be a finite number, 0 or more, not {weights[row]:g}."
        raise InputError(problem, row=row, column=name)
    return weights


def _sparse_rows(values: Any, features: NDArray[Any], starts: Any) -> SparseRows:
    unsigned = features.view(np.uint32) if features.itemsize == 4 else features
    return SparseRows(laid_out(values), laid_out(unsigned, np.uint32), laid_out(starts, np.uint64))


def _from_dicts(
    columns: Columns, table: Table, present: dict[str, NDArray[np.int64]]
) -> DenseRows | SparseRows:
    position = {name: j for j, name in enumerate(columns.numeric_names())}
    names = [name for name in table.columns if name in position]
    cells = [np.empty(0)]
    for name in names:
        try:
            cells.append(as_numbers(table.columns[name], name, _REMEDY))
        except InputError as error:
            error.row = int(present[name][error.row or 0])
            raise
    values = np.concatenate(cells)
    rows = np.concatenate([np.empty(0, np.int64), *(present[name] for name in names)])
    places = np.repeat(np.array([position[name] for name in names], int), [*map(len, cells[1:])])
    if columns.is_plain and table.length * len(position) > 10 * len(values) + _BLOCK_CELLS:
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(table.length + 1))
        return _sparse_rows(values[order], places[order], starts)
    matrix = np.zeros((table.length, len(position)))
    matrix[rows, places] = values
    return DenseRows(matrix)
