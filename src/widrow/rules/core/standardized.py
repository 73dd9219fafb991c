"""A batch's rows as its scaler gives them, in a matrix for NumPy to work on."""

from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import kernel
from widrow.rules.core.batch import Batch, Rows
from widrow.rules.core.scalers import Scaler


def standardized_rows(scaler: Scaler, batch: Batch, places: Integers, features: int) -> Any:
    """Return a copy of these rows: an array, or compressed sparse rows if any lacks a feature."""
    starts = np.zeros(len(places) + 1, np.int64)
    _count_entries(scaler, batch.rows, places, starts)
    values, shape = np.empty(starts[-1]), (len(places), features)
    is_dense = len(values) == len(places) * features
    columns = np.empty(0 if is_dense else len(values), np.int64)
    _write_entries(scaler, batch.rows, places, starts, values, columns)
    if is_dense:
        return values.reshape(shape)
    from scipy import sparse  # slow to load, and few models come here

    return sparse.csr_array((values, columns, starts), shape=shape)


@kernel
def _count_entries(scaler: Scaler, rows: Rows, places: Integers, starts: Integers) -> None:
    for i in range(len(places)):
        starts[i + 1] = starts[i] + len(scaler.shifted(rows.row(places[i])).values)


@kernel
def _write_entries(
    scaler: Scaler,
    rows: Rows,
    places: Integers,
    starts: Integers,
    values: Floats,
    columns: Integers,
) -> None:
    for i in range(len(places)):
        z, start = scaler.standardized(rows.row(places[i])), starts[i]
        for entry in range(len(z.values)):
            if len(columns):
                values[start + entry], columns[start + entry] = z.values[entry], z.feature(entry)
            else:
                values[start + np.int64(z.feature(entry))] = z.values[entry]
