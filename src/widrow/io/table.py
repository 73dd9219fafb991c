"""The one form that arrays, frames, dicts and files all take on their way to a model."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.errors import InputError, quoted, quoted_list

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})
"""What files write for a missing cell, in lower case."""
SAMPLE_ROWS = 1_000
"""A file's column types and task are inferred from this many rows, all in its first block."""
_HUGE = 10**300  # holds an absurd integer where it converts, to be refused with its row


@dataclass(frozen=True)
class Coded:
    """A column as indices into its distinct values, among which None is a missing cell."""

    codes: NDArray[Any]
    values: list[Any]
    is_categorical: bool = False
    """Whether the source says that these are categories, even if they are numbers."""
    order: tuple[Any, ...] = ()
    """The categories in the order that the source's type gives them, if it does."""

    def __len__(self) -> int:
        return len(self.codes)

    def first_rows(self, among: NDArray[np.bool_] | None = None) -> NDArray[np.int64]:
        """Return the first row of each value, or the column's length if it has none."""
        first = np.full(len(self.values), len(self))
        for stop in min(len(self), 1_000), len(self):  # a few values have all come early, as a rule
            rows = np.arange(stop) if among is None else np.flatnonzero(among[:stop])
            np.minimum.at(first, self.codes[rows], rows)
            if stop == len(self) or (first < stop).all():
                break
        return first

    def first_of(self, chosen: Iterable[bool]) -> tuple[int, Any] | None:
        """Return the first row that holds one of the chosen values, with that value."""
        rows = np.flatnonzero(np.fromiter(chosen, np.bool_, len(self.values))[self.codes])
        return (int(rows[0]), self.values[self.codes[rows[0]]]) if len(rows) else None


@dataclass(frozen=True)
class Opaque:
    """A column that is neither numbers nor categories, which models leave out."""

    length: int
    holds: str = "dates"
    cells: Any = None
    """For dates: an array of NumPy's, or a `Coded` of Python's."""
    zone: str | None = None
    """The time zone of an array's dates, which it holds in UTC."""
    orders: tuple[str, ...] = ()
    """For dates as text: the orders of day, month and year that their file allows, if known."""
    lists: list[Any] | None = None
    """For lists and other collections: the cells."""

    def __len__(self) -> int:
        return self.length


Column = NDArray[Any] | Coded | Opaque
"""An array holds booleans or numbers, with NaN for a missing one."""


@dataclass(frozen=True)
class Table:
    """Columns of equal length; or a `matrix` of numbers, dense or in compressed sparse rows."""

    length: int
    columns: dict[str, Column] = field(default_factory=dict)
    matrix: Any = None
    is_named: bool = True
    """False if the columns only have positions, and go by x0, x1, ..."""
    present: dict[str, NDArray[np.int64]] | None = None
    """For dicts: the rows that have each key. Its column holds only those."""
    adds_columns: bool = False
    """Whether a column that the model has not met is one that was empty in all earlier rows."""

    @property
    def width(self) -> int:
        return len(self.columns) if self.matrix is None else int(self.matrix.shape[1])

    @property
    def is_sparse(self) -> bool:
        return self.matrix is not None and not isinstance(self.matrix, np.ndarray)

    @contextmanager
    def rows_of(self, name: str) -> Iterator[None]:
        """Have an error at one of a column's cells name the table's row, which in dicts differs."""
        try:
            yield
        except InputError as error:
            if self.present is not None and error.row is not None:
                error.row = int(self.present[name][error.row])
            raise

    def select(self, names: Iterable[str]) -> "Table":
        columns = {name: self.columns[name] for name in names}
        return Table(self.length, columns, adds_columns=self.adds_columns)

    def renamed(self, names: Iterable[str]) -> "Table":
        """Return the columns, by position, under these names."""
        columns = self.columns.values() if self.matrix is None else self.matrix.T
        return Table(self.length, dict(zip(names, columns, strict=True)))


def coded_from(cells: list[Any]) -> Coded:
    """Return hashable cells as categories, in the order that they appear."""
    index = {value: code for code, value in enumerate(dict.fromkeys(cells))}
    return Coded(np.fromiter(map(index.__getitem__, cells), np.int64, len(cells)), list(index))


def position_names(count: int) -> list[str]:
    return [f"x{j}" for j in range(count)]


def is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal)


def as_numbers(column: Column, name: str | None, remedy: str) -> NDArray[Any]:
    """Return a column's numbers, or raise at the first cell that is something else."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, Opaque):
        raise InputError(f"It holds {column.holds}, not numbers.", column=name)
    if found := column.first_of(not (v is None or is_number(v)) for v in column.values):
        raise InputError(f"{quoted(found[1])} is not a number. {remedy}", row=found[0], column=name)
    numbers = [min(max(v, -_HUGE), _HUGE) if is_number(v) else np.nan for v in column.values]
    return np.array(numbers, np.float64).take(column.codes)


def as_coded(column: Column, name: str | None) -> Coded:
    """Return a column as categories."""
    if isinstance(column, Coded):
        return column
    if isinstance(column, Opaque):
        problem = f"It holds {column.holds}, which can't be categories. Turn them into text."
        raise InputError(problem, column=name)
    if column.dtype.kind != "f" and len(column) and 0 <= column.min() <= column.max() < 256:
        codes = column.astype(np.intp, copy=False)  # counting takes a fraction of a sort's time
        is_used = np.bincount(codes) > 0
        values = np.flatnonzero(is_used).astype(column.dtype).tolist()
        return Coded((np.cumsum(is_used) - 1).take(codes), values)
    distinct = np.unique(column)
    values = [None if value != value else value for value in distinct.tolist()]
    return Coded(np.searchsorted(distinct, column), values)


def no_such_column(name: str, names: Iterable[str]) -> InputError:
    """Word the error for a column that isn't there."""
    names = list(names)
    folded = {other.casefold(): other for other in names}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    hint = f" Did you mean {quoted(folded[close[0]])}?" if close else ""
    listed = quoted_list(names)
    return InputError(f"There is no column {quoted(name)}.{hint} The columns are {listed}.")
