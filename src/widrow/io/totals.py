"""Finding the rows of totals and averages that spreadsheets put among a table's own.

This is a heuristic: a test of significance. A cell *matches* if it is the sum or the mean of the
cells above it, to within rounding. The chance of that in a real row is about

    p = 2 · max(|cell − sum or mean|, step / 2) / max(range / 2, |sum − mean|)

where `step` is the greatest common divisor of the column's values. Columns are often correlated,
so a row's chance is its least p times the square roots of the next three. A row is left out if
that is below a level that depends on where it stands and on how it is labelled.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.errors import notify
from widrow.io.block import Block, NotData
from widrow.io.values import MISSING_NUMBER

_TOTAL = re.compile(
    r"(?:grand |sub-? ?)?(?:totals?|totale|totaal|sum|summ?[ae]|som(?:me|a)|gesamt\w*|итого)\b"
    r"|.* totals?$|[合总小總][计計]",
    re.IGNORECASE,
)
_AVERAGE = re.compile(
    r"average|avg|mean\b|mittel|durchschnitt|moyenne|promedio|m[eé]dia\b|平均", re.I
)
_FOOTER = 4
"""The rows at the end of a block that are always tested."""
_EDGE_COLUMNS = 3
"""Only this many numeric columns at each side of the table are looked at."""
_MOST_MISSES = 16
"""After this many real rows that resembled sums, the rest of a block isn't searched."""


class _Sums(NamedTuple):
    """For each column: the count and the sum of its numbers."""

    counts: Floats
    totals: Floats


class _Match(NamedTuple):
    chance: float = 1.0
    is_sum: bool = False
    """Whether any cell matches a sum, and not only a mean."""
    is_finer: bool = False
    """Whether a mean has more decimals than the numbers above it."""
    is_centre: bool = False
    """Whether the cells are means with no rounding, as the centre of a designed experiment is."""


def without_totals(
    blocks: Iterable[Block], again: Callable[[], Iterable[Block]]
) -> Iterator[Block]:
    """Mark one file's totals as `NotData`, and drop those that end it.

    `again` reads the file from its start, if it can, to check a total that stands at the top.
    """
    finder, has_said = None, False
    for block in blocks:
        if finder is None and block.table.length and block.table.matrix is None:
            names = [k for k, v in block.table.columns.items() if isinstance(v, np.ndarray)]
            finder = _Finder(
                [*dict.fromkeys(names[:_EDGE_COLUMNS] + names[-_EDGE_COLUMNS:])], again
            )
        if finder and block.table.length and (rows := finder.find(block)):
            if not has_said:
                has_said = True
                notify(
                    f"{block.location(rows[0])} holds totals or averages of other rows, so it is"
                    " left out, with any more such rows."
                )
            block = replace(block, faults=block.faults | dict.fromkeys(rows, NotData("A total.")))
            end = block.table.length
            while block.is_last and end - 1 in rows:
                end -= 1
            block = block.take(slice(end)) if end < block.table.length else block
        yield block


class _Finder:
    """Keeps running sums of the real rows of one file."""

    def __init__(self, names: list[str], again: Callable[[], Iterable[Block]]) -> None:
        self._names, self._again, width = names, again, len(names)
        self._sums = self._start = _Sums(np.zeros(width), np.zeros(width))
        self._low, self._high = np.full(width, np.inf), np.full(width, -np.inf)
        self._sample, self._previous = np.empty((width, 0)), np.zeros(width)
        self._marks: list[_Sums] = []
        """The sums as they stood at the last subtotal of each depth of nesting."""
        self._depth = 0
        """How many totals have come since the last real row."""

    def find(self, block: Block) -> list[int]:
        """Return the rows that are totals or averages."""
        numbers, length = self._numbers(block), block.table.length
        found = [0] if not self._sample.size and self._begins_with_total(block, numbers) else []
        done, misses = len(found), 0
        while done < length:
            row = done if self._depth else max(length - _FOOTER, done)
            if misses < _MOST_MISSES:
                row = done + self._first_like_a_sum(numbers[:, done : row + 1])
            self._add(numbers[:, done:row])
            is_last = block.is_last and row >= length - _FOOTER
            if self._is_total(numbers[:, row], is_last, partial(_label, block, row, found)):
                found.append(row)
                self._depth += 1
            else:
                self._add(numbers[:, row : row + 1])
                misses += not (found and found[-1] == row - 1)
            done = row + 1
        return found

    def _numbers(self, block: Block) -> Floats:
        columns = [block.table.columns[name] for name in self._names]
        numbers = np.empty((len(columns), block.table.length))
        for out, column in zip(numbers, columns, strict=True):
            out[:] = column if isinstance(column, np.ndarray) else np.nan
        if numbers.size and not -1e100 < numbers.min() <= numbers.max() < 1e100:
            numbers[np.abs(numbers) >= 1e100] = np.nan
        return numbers

    def _add(self, numbers: Floats) -> None:
        """Count real rows."""
        if not numbers.size:
            self._depth *= not numbers.shape[1]
            return
        if self._depth:
            self._marks[: self._depth], self._depth = [self._sums] * self._depth, 0
        counts, totals = np.full(len(numbers), numbers.shape[1]), numbers.sum(axis=1)
        if np.isnan(totals).any():
            counts, totals = (numbers == numbers).sum(axis=1), np.nansum(numbers, axis=1)
        self._sums = _Sums(self._sums.counts + counts, self._sums.totals + totals)
        self._low = np.fmin(self._low, np.fmin.reduce(numbers, axis=1))
        self._high = np.fmax(self._high, np.fmax.reduce(numbers, axis=1))
        self._previous = numbers[:, -1].copy()
        if (room := 200 - self._sample.shape[1]) > 0:
            self._sample = np.hstack([self._sample, numbers[:, :room]])

    def _first_like_a_sum(self, numbers: Floats) -> int:
        """The fast screen: return the first row that is near a running sum, or else the last row.

        It looks at two columns, and returns an average that comes just before such a sum too.
        """
        rows: int = numbers.shape[1]
        if rows < 2 or not len(numbers):
            return rows - 1
        since = self._sums.totals - (self._marks[0].totals if self._marks else 0)
        probes = [*{len(numbers) - 1, int(np.nan_to_num(np.abs(numbers[:, 0])).argmax())}]
        for size in [256] * bool(self._marks) + [rows]:  # subtotals may be every few rows
            cells = numbers[probes, :size]
            cells[cells != cells] = 0
            above, slack = since[probes, None] + cells.cumsum(axis=1) - cells, 0.005 * np.abs(cells)
            is_near = np.abs(cells - above) < slack
            is_near[:, :-1] |= np.abs(cells[:, 1:] - above[:, :-1]) < slack[:, 1:]
            if is_near.any():
                return int(is_near.any(axis=0).argmax())
        return rows - 1

    def _begins_with_total(self, block: Block, numbers: Floats) -> bool:
        """Whether the first row is far larger than the next ones, and is the sum of all others."""
        first, rest = numbers[:, 0], numbers[:, 1:]
        if rest.shape[1] < 3:
            return False
        least = np.fmax(2 * np.fmax.reduce(np.abs(rest), 1), 0.9 * np.abs(np.nansum(rest, 1)))
        if not (np.abs(first) > least).any():
            return False
        others = _Finder(self._names, self._again)
        others._add(rest)
        for later in () if block.is_last else islice(self._again(), 1, None):
            others._add(self._numbers(later))
        return others._is_total(first, True, partial(_label, block, 0, []))

    def _is_total(self, cells: Floats, is_last: bool, label: Callable[[], "_Label"]) -> bool:
        largest = np.fmax(-self._low, self._high)
        stands_out = np.abs(cells) > 2.2 * largest  # a doubling series has 2
        is_large = stands_out.any() and self._sums.counts.max() > 2
        if is_last and (found := label()).says_total and (found.is_odd or is_large):
            return True  # whatever its numbers, which may be of rows that were since filtered out
        for mark in [*self._marks, self._start]:
            if (match := self._match(cells, mark)).chance > 0.5:
                continue
            found = label()
            is_labelled = found.is_odd or found.says_average
            if match.is_centre and not (is_labelled or self._depth):
                continue
            level = 1e-5 * (100 if is_last else 1) * (1000 if self._marks or self._depth else 1)
            if is_labelled or (match.is_finer and not match.is_sum):
                level *= 100
            elif not (match.is_sum and stands_out.any()):
                level /= 1000
            if found.says_total or match.chance < min(level, 0.02):
                return True
        return False

    def _match(self, cells: Floats, since: _Sums) -> _Match:
        """Compare a row with the sums and means of the real rows after `since`."""
        counts, totals = self._sums.counts - since.counts, self._sums.totals - since.totals
        filled = np.flatnonzero((cells == cells) & (counts > 0)).tolist()
        means = totals / np.maximum(counts, 1)
        errors = np.minimum(np.abs(cells - totals), np.abs(cells - means))
        if 2 * np.count_nonzero(errors <= 0.5 + 0.01 * np.abs(cells)) < max(len(filled), 1):
            return _Match()
        sums, averages, is_finer, is_exact = [], [], False, True
        for j in filled:
            cell, count, total, mean = cells[j], counts[j], totals[j], means[j]
            (step, last_digit), own = _resolution(self._sample[j].tobytes()), _last_digit(cell)
            width, slack = (self._high[j] - self._low[j]) / 2, own / 2 + 1e-9 * abs(cell)
            is_doubled = count > 2 and abs(cell - 2 * self._previous[j]) <= slack
            if abs(cell - total) <= slack + last_digit * math.sqrt(count) / 2 and not is_doubled:
                sums.append(_share(max(2 * abs(cell - total), step), max(width, abs(total - mean))))
            elif abs(cell - mean) <= slack + last_digit / math.sqrt(count):
                averages.append(_share(max(2 * abs(cell - mean), step), width))
                is_exact &= abs(cell - mean) <= 1e-12 * abs(cell) and own > 1e-9 * abs(cell)
                is_finer |= own < last_digit
        is_sum, matches = any(p < 1 for p in sums), len(sums) + len(averages)
        if matches < (len(filled) / 2 if is_sum else max(len(filled), 2)):
            return _Match()
        least, *others = sorted(sums + averages)[:4]
        return _Match(
            least * math.sqrt(math.prod(others)), is_sum, is_finer, is_exact and not is_sum
        )


def _share(part: float, whole: float) -> float:
    return part / whole if part < whole else 1.0


def _last_digit(number: float) -> float:
    """Return 0.01 for 12.34, and 1 for any whole number."""
    return 10.0 ** min(int(Decimal(f"{number:.13g}").as_tuple().exponent), 0)


@lru_cache(2 * _EDGE_COLUMNS)
def _resolution(sample: bytes) -> tuple[float, float]:
    """Return the greatest common divisor of some decimal numbers, and their finest last digit."""
    numbers = [number for number in np.frombuffer(sample).tolist() if number == number]
    if not any(numbers):
        return math.inf, 1.0
    digit = max(min(map(_last_digit, numbers)), 1e-13 * max(map(abs, numbers)))
    return digit * math.gcd(*(round(number / digit) for number in numbers)), digit


class _Label(NamedTuple):
    is_odd: bool
    """Whether a cell is blank where no nearby one is, or has words where they have none."""
    says_total: bool
    says_average: bool


def _label(block: Block, row: int, totals: list[int]) -> _Label:
    """Compare a row's cells, as they were written, with those of the real rows around it."""
    nearby = range(max(row - 30, 0), row) if row else range(1, min(block.table.length, 30))
    cells, *others = block.written([row, *(k for k in nearby if k not in totals[-30:])])
    is_odd, new = False, []
    for j, cell in enumerate(cells[:50]):
        column = [other[j] for other in others if j < len(other)]
        is_odd |= len(column) > 1 and _shape(cell) == "blank" and all(column)
        is_odd |= (
            len(column) > 1 and _shape(cell) == "words" and {*map(_shape, column)} == {"digits"}
        )
        new += [cell] * (cell not in column)
    return _Label(is_odd, any(map(_TOTAL.match, new)), any(map(_AVERAGE.match, new)))


def _shape(cell: str) -> str:
    if cell.lower() in MISSING_NUMBER:
        return "missing" if cell else "blank"
    return "digits" if re.match(r"\W*\d", cell) else "words"
