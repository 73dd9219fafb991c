"""Missing numbers: filling them with running means, or finding where they are."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.errors import InputError, SkippedRows, notify, quoted
from widrow.features.columns import Columns
from widrow.jit import Record, inline, kernel
from widrow.persist.schema import saved
from widrow.rules.core.rows import LARGEST, DenseRows, Row, Rows, SparseRows


@dataclass
class Means(Record):
    """Each numeric column's mean is sums/(rows - gaps), so a sparse zero costs nothing."""

    sums: Floats = field(metadata=saved("sums"))
    gaps: Floats = field(metadata=saved("missing_counts"))
    rows: Floats = field(metadata=saved("rows_seen"))

    @classmethod
    def start(cls, columns: int) -> "Means":
        return cls(np.zeros(columns), np.zeros(columns), np.zeros(1))

    def filled(self, numbers: DenseRows | SparseRows, counted: Mask) -> DenseRows | SparseRows:
        """Return a copy in which each NaN is the mean of the `counted` rows before it."""
        if isinstance(numbers, DenseRows):
            numbers = DenseRows(numbers.matrix.copy())
        else:
            numbers = replace(numbers, values=numbers.values.copy())
        _fill(self, numbers, counted)
        return numbers

    @inline
    def fill(self, x: Row, is_counted: bool) -> None:
        """Fill a row in place. A column that has had no value yet keeps its NaN."""
        for entry in range(len(x.values)):
            j = x.feature(entry)
            if math.isnan(x.values[entry]):
                x.values[entry] = self.sums[j] / (self.rows[0] - self.gaps[j])
                self.gaps[j] += is_counted
            elif is_counted:
                self.sums[j] += x.values[entry]
        self.rows[0] += is_counted


@kernel
def _fill(means: Means, rows: Rows, counted: Mask) -> None:
    for i in range(len(counted)):
        means.fill(rows.row(i), counted[i])


def explain(numbers: Rows, refused: Integers, columns: Columns) -> dict[str, int]:
    """Count the missing numbers of the rows that a kernel refused, by column, most first.

    Raises for a row that was refused for another reason, or if none may be missing. A lag always
    may: no cell of the row could fill it.
    """
    gaps = np.zeros(columns.numeric_count, np.int64)
    names, options = columns.numeric_names(), columns.options
    allows_gaps = np.full(len(gaps), options.missing != "error")
    allows_gaps[[names.index(name) for name in columns.lags.steps]] = True
    row, j, value = _find_fault(numbers, refused, allows_gaps, gaps)
    if row < 0:
        return {names[j]: int(gaps[j]) for j in np.argsort(-gaps, kind="stable") if gaps[j]}
    if math.isnan(value):
        problem = 'The number is missing. Fill it, or use `missing="skip"` or `missing="mean"`.'
    elif math.isinf(value):
        problem = f"{value} is not a finite number. Fix it, or mark it as missing."
    elif abs(value) < (LARGEST / 1e10) ** (1 / max(options.degree, 1 + options.multiplies)):
        problem = "The activation has no value at this row's score. Bound its variable with max."
        raise InputError(problem, row=row)
    elif names[j] in columns.lags.steps:
        problem = f"The earlier target or forecast, {value:g}, is too large to be a feature."
        problem += " Rescale the target, or forecast fewer rows."
    else:
        problem = f"{value:g} is too large: features may reach {LARGEST:g}. Fix or rescale it."
    raise InputError(problem, row=row, column=names[j])


def notice_skips(skipped: int, count: int, gaps: dict[str, int]) -> None:
    """Say that most of a call's rows were skipped, and for which column."""
    share = "the row" if count == 1 else f"{skipped:,} of {count:,} rows"
    notify(
        f"Skipped {share} for missing numbers, most of them in column"
        f' {quoted(max(gaps, key=gaps.__getitem__))}. Leave it out, or use `missing="mean"`.',
        SkippedRows,
    )


@kernel
def _find_fault(
    rows: Rows, refused: Integers, allows_gaps: Mask, gaps: Integers
) -> tuple[int, int, float]:
    """Count `gaps`. Return the row, column and value of the first fault, or a row of -1."""
    for i in refused:
        x, largest, has_gap = rows.row(i), 0, False
        for entry in range(len(x.values)):
            j, value = np.int64(x.feature(entry)), x.values[entry]
            if math.isinf(value) or (math.isnan(value) and not allows_gaps[j]):
                return i, int(j), value
            if math.isnan(value):
                gaps[j] += 1
                has_gap = True
            elif abs(value) > abs(x.values[largest]):
                largest = entry
        if not has_gap:
            return i, int(np.int64(x.feature(largest))), x.values[largest]
    return -1, 0, 0.0
