"""What it means when a dict lacks a numeric key: a missing reading, or a 0.

Dicts hold two kinds of number. A reading, such as a pressure, is missing when it is absent. A word
or a flag that comes and goes is 0. Nothing says which a key is, so this is a heuristic. It watches
each key for `_WATCHED_ROWS` rows, and then keeps its verdict:

    values                                   it is a reading if
    only 0 and 1                             never
    counts: whole, from 1, mostly to 4       such keys fill 90% of their cells, over 20 rows
    any others                               such keys fill 70% of their cells, and always have
    all far from 0                           also, unless the rows are a vocabulary

Rows are a vocabulary if their keys fill under a quarter of the cells. Once they have proved to be
one, a new key is 0 when it is absent, and is not watched.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.features.numbers import numeric_cells
from widrow.features.terms import Cells, FeatureSpace, Term
from widrow.io.table import Table
from widrow.persist.schema import saved

_WATCHED_ROWS = 32
_FRAME_SAMPLE = 256


class Evidence(NamedTuple):
    """How many rows a key has been watched for, and how many of its cells were of each sort."""

    rows: int = 0
    cells: int = 0
    flags: int = 0
    counts: int = 0
    small: int = 0
    whole: int = 0
    tens: int = 0
    hundreds: int = 0

    @classmethod
    def of(cls, rows: int, values: Floats) -> "Evidence":
        is_whole, size = values == np.floor(values), np.abs(values)
        is_count = is_whole & (values >= 1)
        sorts = is_whole & (size <= 1) & (values >= 0), is_count, is_count & (size <= 4), is_whole
        totals = map(np.count_nonzero, (*sorts, ~(size < 10), ~(size < 100)))
        return cls(rows, len(values), *map(int, totals))

    @property
    def sort(self) -> str:
        if self.flags == self.cells:
            return "flag"
        return "count" if self.counts == self.cells and 2 * self.small >= self.cells else "other"

    @property
    def is_far_from_zero(self) -> bool:
        is_measured = self.whole < self.cells or 2 * self.cells > self.rows
        return self.hundreds == self.cells or (self.tens == self.cells and is_measured)


@dataclass
class AbsentKeys(Term):
    """Which numeric columns are readings. Any other is 0 in a dict that lacks it."""

    readings: dict[str, bool] = field(default_factory=dict, metadata=saved("readings"))
    watched: dict[str, Any] = field(default_factory=dict, metadata=saved("watched"))
    """The `Evidence` on each key that has no verdict yet."""
    is_vocabulary: bool = field(default=False, metadata=saved("is_vocabulary"))
    omits_zeros: bool = field(default=False, metadata=saved("omits_zeros"))
    """Whether some key with other values than flags and counts has proved to be 0 when absent."""

    kind = "absent_keys"

    def absorb(self, other: Self, places: Integers, space: FeatureSpace) -> None:
        self.readings |= other.readings

    def judge(self, table: Table, names: Iterable[str]) -> None:
        """Give the verdict on new columns from all their rows at once.

        A frame has every cell, so there a 0 stands for a key that a dict might lack.
        """
        evidence = {}
        for name in names:
            values = np.asarray(numeric_cells(table, name), float)
            if table.present is None:
                values = values[:_FRAME_SAMPLE]
                evidence[name] = Evidence.of(len(values), values[values != 0])
            else:
                evidence[name] = Evidence.of(table.length, values)
        self.readings |= dict.fromkeys(self._readings(evidence)[0], True)

    def is_verdict_due(self) -> bool:
        """Whether the next row is the last that some key is watched for."""
        return any(seen[0] + 1 >= _WATCHED_ROWS for seen in self.watched.values())

    def count_whole_row(self, number: Callable[[str], float]) -> None:
        """Watch a row that has every key. That changes nothing else, unless a verdict is due."""
        for name, seen in self.watched.items():
            self.watched[name] = _added(Evidence(*seen), number(name))

    def with_gaps(self, cells: Cells, new: Iterable[str]) -> tuple[Table, list[str]]:
        """Return dicts with NaN for each reading that they lack, and those of `new` that are late.

        A late key is far from 0, and so the rows before it can't be taken to have had a 0.
        """
        table, state = cells.table, self if cells.learns else self.copy()
        assert table.present is not None
        since = dict.fromkeys(state.readings, 0)
        gaps, late = state._watch(cells, new, since)
        columns, present = dict(table.columns), dict(table.present)
        for name in [*since, *gaps.keys() - since.keys()]:
            if len(rows := cells.rows_with(name)) < table.length:
                has_cell, values = np.zeros(table.length, np.bool_), np.full(table.length, np.nan)
                has_cell[since.get(name, table.length) :] = True
                has_cell[rows] = has_cell[gaps.get(name, rows)] = True
                values[rows] = numeric_cells(table, name) if len(rows) else np.nan
                columns[name], present[name] = values[has_cell], np.flatnonzero(has_cell)
        return replace(table, columns=columns, present=present), late

    def _watch(
        self, cells: Cells, new: Iterable[str], since: dict[str, int]
    ) -> tuple[dict[str, list[int]], list[str]]:
        """Go through the rows while any key is watched. Note in `since` when each verdict came."""
        arrivals: dict[int, list[str]] = {}
        for name in () if self.is_vocabulary else new:
            arrivals.setdefault(int(cells.rows_with(name)[0]), []).append(name)
        values: dict[str, dict[int, Any]] = {}
        gaps: dict[str, list[int]] = {}
        late: list[str] = []
        row = 0
        while self.watched or (arrivals and not self.is_vocabulary):
            if (row := row if self.watched else min(arrivals)) >= cells.table.length:
                break
            arrived = arrivals.pop(row, [])
            self.watched |= dict.fromkeys(arrived, Evidence())
            for name, earlier in self.watched.items():
                if name not in values:
                    values[name] = _cells_from(cells, name, row)
                self.watched[name] = _added(Evidence(*earlier), values[name].get(row))
            readings, is_vocabulary = self._readings(self.watched)
            if row or cells.has_learned:
                far = (name for name in arrived if self.watched[name].is_far_from_zero)
                late += (found := [name for name in far if name in readings])
                for name in found:
                    del self.watched[name], readings[name]
            for name in (name for name in readings if row not in values[name]):
                gaps.setdefault(name, []).append(row)
            for name in [k for k, seen in self.watched.items() if seen.rows >= _WATCHED_ROWS]:
                self.is_vocabulary |= is_vocabulary
                self.omits_zeros |= self.watched.pop(name).sort == "other" and name not in readings
                if name in readings:
                    self.readings[name], since[name] = True, row
            if self.is_vocabulary:
                self.watched = {}
            row += 1
        return gaps, late

    def _readings(self, evidence: dict[str, Evidence]) -> tuple[dict[str, None], bool]:
        """Return the keys that are readings, and whether the rows are a vocabulary."""
        rows = max((seen.rows for seen in evidence.values()), default=0)

        def fill(*sorts: str) -> float:
            counts = [seen.cells for seen in evidence.values() if seen.sort in sorts]
            return sum(counts) / max(rows * len(counts), 1)

        is_vocabulary = fill("flag", "count", "other") < 0.25 and len(evidence) > 3
        by_sort = {"flag": False, "count": rows >= 20 and fill("count") >= 0.9}
        by_sort["other"] = fill("other") >= 0.7 and not self.omits_zeros
        found = (
            name
            for name, seen in evidence.items()
            if by_sort[seen.sort] or (seen.cells and seen.is_far_from_zero and not is_vocabulary)
        )
        return dict.fromkeys(found), is_vocabulary


def _cells_from(cells: Cells, name: str, row: int) -> dict[int, Any]:
    """Return a key's next values by their rows."""
    if name not in cells.table.columns:
        return {}
    rows: NDArray[Any] = cells.rows_with(name)
    part = slice(first := np.searchsorted(rows, row), first + _WATCHED_ROWS)
    values = np.asarray(numeric_cells(cells.table, name)[part], float)
    return dict(zip(rows[part].tolist(), values.tolist(), strict=True))


def _added(seen: Evidence, value: float | None) -> Evidence:
    """Count one more row, as `Evidence.of` would."""
    if value is None:
        return Evidence(seen.rows + 1, *seen[1:])
    is_whole, size = value.is_integer(), abs(value)
    is_count = is_whole and value >= 1
    sorts = value in (0, 1), is_count, is_count and size <= 4, is_whole
    one = 1, 1, *sorts, not size < 10, not size < 100
    return Evidence(*map(sum, zip(seen, one, strict=True)))
