"""Missing numbers: flagging them, filling them with running means, and finding where they are."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.errors import InputError, SkippedRows, notify, quoted
from widrow.features.numbers import numeric_cells
from widrow.features.options import Options
from widrow.features.terms import OFF, Cells, CRow, FeatureSpace, Indicator, Row
from widrow.jit import Record, inline, kernel
from widrow.persist.schema import saved
from widrow.rules.core import rows as layouts
from widrow.rules.core.rows import LARGEST, DenseRows, Rows, SparseRows


@dataclass
class MissingFlag(Indicator):
    """A feature that is 1 in the rows where a numeric column is missing."""

    feature: int = field(default=OFF, metadata=saved("feature"))
    is_optional: bool = field(default=False, metadata=saved("is_optional"))
    """Whether the column's gaps count as 0, whatever `missing` says. The flag makes up for it."""

    kind = "missing_flag"
    marks = "missing"

    def features(self) -> Sequence[int]:
        return [self.feature]

    def names(self, earlier: Mapping[int, str]) -> dict[int, str]:
        return {self.feature: f"{self.name}=({self.marks})"}

    def encode(self, cells: Cells) -> Integers:
        is_given = self.name in cells.table.columns
        values = numeric_cells(cells.table, self.name) if is_given else np.empty(0)
        is_missing = cells.in_rows(self.name, np.isnan(values), self.is_optional)
        return np.where(is_missing == (self.marks == "missing"), self.feature, OFF)

    def encode_row(self, row: Row) -> int:
        is_missing = math.isnan(row.number_of(self.name))
        return self.feature if is_missing == (self.marks == "missing") else OFF

    def c_feature(self, row: CRow) -> str:
        test = "isnan" if self.marks == "missing" else "!isnan"
        return f"({test}({row.cell(self.name)}) ? {row.constant(self.feature)} : -1)"

    def absorb(self, other: Self, places: Integers, space: FeatureSpace) -> None:
        places[other.feature] = self.feature


@dataclass
class PresentFlag(MissingFlag):
    """The opposite flag, for a column that comes late. The rows before it have this at 0."""

    kind = "present_flag"
    marks = "present"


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

    def current(self) -> Floats:
        """Return the means, with NaN for a column that has had no value."""
        with np.errstate(invalid="ignore"):
            return self.sums / (self.rows - self.gaps)

    def of(self, column: int) -> float:
        """Return one of `current`, faster."""
        count = self.rows.item() - self.gaps.item(column)
        return self.sums.item(column) / count if count else math.nan

    @inline
    def fill(self, x: layouts.Row, is_counted: bool) -> None:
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


def explain(
    numbers: Rows, refused: Integers, names: list[str], lags: Container[str], options: Options
) -> dict[str, int]:
    """Count the missing numbers of the rows that a kernel refused, by column, most first.

    Raises for a row that was refused for another reason, or if none may be missing. A lag always
    may: no cell of the row could fill it.
    """
    gaps = np.zeros(len(names), np.int64)
    allows_gaps = np.array([options.missing != "error" or name in lags for name in names], np.bool_)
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
    elif names[j] in lags:
        problem = f"The earlier target or forecast, {value:g}, is too large to be a feature."
        problem += " Rescale the target, or forecast fewer rows."
    else:
        problem = f"{value:g} is too large: features may reach {LARGEST:g}. Fix or rescale it."
    raise InputError(problem, row=row, column=names[j])


def notice_skips(skipped: int, count: int, gaps: dict[str, int]) -> None:
    """Say that some of a call's rows were skipped, and for which column."""
    share = "the row" if count == 1 else f"{skipped:,} of {count:,} rows"
    where = "for a missing number in" if len(gaps) == 1 else "for missing numbers, most of them in"
    column = quoted(max(gaps, key=gaps.__getitem__))
    remedy = 'To learn from such rows, use `missing="indicator"`.'
    notify(f"Skipped {share} {where} column {column}. {remedy}", SkippedRows)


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
