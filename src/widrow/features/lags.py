"""Earlier targets as numeric columns, for one series or for each of many."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.errors import InputError, notify, quoted
from widrow.features.one_hot import MISSING, level_name
from widrow.features.terms import Cells, Row, Timeline, Transform
from widrow.io.dates import first_times, holds_moments
from widrow.io.table import Column
from widrow.persist.schema import saved

MOST_HISTORY = 50_000_000
"""The number of series times the longest lag."""
_DATES_CHECKED = 2_000


@dataclass
class Lags(Transform):
    """The latest targets. Every row given to `learn` counts, whether or not it was learned.

    Its column, if it has one, is that of the series.
    """

    steps: tuple[int, ...] = field(default=(), metadata=saved("steps"))
    series: dict[str, int] = field(default_factory=dict, metadata=saved("series"))
    rows: Integers = field(default_factory=lambda: np.zeros(0, np.int64), metadata=saved("rows"))
    """Of each series."""
    rings: Floats = field(default_factory=lambda: np.zeros((2, 0, 0)), metadata=saved("rings"))
    """2 × series × the longest lag: a timeline's `targets`, and `filled`. A series' row r is at r
    modulo the length."""
    forecasts: dict[int, int] = field(default_factory=dict)
    """How many of each series' latest targets are only the model's own forecasts."""

    kind = "lags"

    @classmethod
    def start(cls, steps: tuple[int, ...], series: str | None) -> Self:
        columns = () if series is None else (series,)
        return cls(columns, steps, rings=np.zeros((2, 0, max(steps))))

    @classmethod
    def from_saved(cls, entries: Mapping[str, Any]) -> Self:
        term = super().from_saved(entries)
        count = len(term.series)
        is_numbered = list(term.series.values()) == list(range(count))
        fits = term.rings.shape == (2, count, max(term.steps)) and term.rows.shape == (count,)
        if not (is_numbered and fits and term.rings.dtype == float and term.rows.dtype == np.int64):
            raise ValueError("its lags have the wrong shape")
        return term

    def makes(self) -> dict[str, str]:
        return {f"lag{step}": "numeric" for step in self.steps}

    def transform(self, cells: Cells) -> Sequence[Column]:
        series, names = self._series_of(cells)
        cells.timeline = line = self._timeline(series, cells.targets)
        cells.is_early = self._is_early(line)
        if cells.learns:
            _check_dates(cells, line, self.columns)
            self._extend(line, names)
        known = line.targets
        if not self.columns and len(series):  # a fast path: slices in place of copies
            return [known[line.places[0] - step : -step] for step in self.steps]
        return [known[line.places - step] for step in self.steps]

    def transform_row(self, row: Row) -> Sequence[Any]:
        rows, length = self.rows.item(k := self.series_of_row(row)), self.rings.shape[2]
        return [self.rings.item(0, k, (rows - step) % length) for step in self.steps]

    @property
    def follows_rows(self) -> bool:
        return True

    def learn_row(self, row: Row, target: float) -> None:
        rows, rings = self.rows.item(k := self.series_of_row(row)), self.rings
        rings[0, k, rows % rings.shape[2]] = rings[1, k, rows % rings.shape[2]] = target
        self.rows[k] = rows + 1

    def _is_early(self, line: Timeline) -> Mask:
        """Return which of a call's rows have a lag that reaches back before their series began."""
        before = np.append(self.rows, 0).take(line.series, mode="clip")
        return before + line.ranks < self.rings.shape[2]  # type: ignore[no-any-return]

    def horizons(self, line: Timeline) -> Integers:
        """Return how many forecasts lie between each row and the last target of its series."""
        earlier = np.zeros(line.series.max(initial=0) + 1, np.int64)
        known = [k for k in self.forecasts if k < len(earlier)]
        earlier[known] = [self.forecasts[k] for k in known]
        return earlier[line.series] + line.ranks

    def take_forecasts(self, cells: Cells, forecasts: Floats) -> None:
        """Go on as if these rows had had their forecasts for targets."""
        series, names = self._series_of(cells)
        line = self._timeline(series, forecasts[:, None])
        for place in line.places[np.isnan(forecasts)]:
            line.filled[place] = line.filled[place - 1]
        self._extend(line, names)
        for k, count in zip(*np.unique(series, return_counts=True), strict=True):
            self.forecasts[int(k)] = self.forecasts.get(k, 0) + count

    def _extend(self, line: Timeline, names: dict[str, int]) -> None:
        """Take in a call's targets. `names` numbers all the series, with any that it brings."""
        if new := len(names) - len(self.series):
            self.rings = np.pad(self.rings, [(0, 0), (0, new), (0, 0)], constant_values=np.nan)
            self.series, self.rows = names, np.pad(self.rows, (0, new))
        self.rows += np.bincount(line.series, minlength=len(self.rows))
        self.store(line)

    def store(self, line: Timeline) -> None:
        """Write the latest targets of a call whose rows are counted already."""
        length = self.rings.shape[2]
        after = np.bincount(line.series, minlength=len(self.rows))[line.series] - line.ranks
        kept = np.flatnonzero(after <= length)
        series, places = line.series[kept], line.places[kept]
        slots = (self.rows[series] - after[kept]) % length
        self.rings[:, series, slots] = line.targets[places], line.filled[places]

    def series_of_row(self, row: Row) -> int:
        return self.series[level_name(row.cells.get(self.name)) if self.columns else MISSING]

    def _series_of(self, cells: Cells) -> tuple[Integers, dict[str, int]]:
        """Return each row's series, and the number of each series, old or new."""
        names = dict(self.series)
        if not self.columns:
            return np.zeros(cells.table.length, np.int64), {MISSING: 0}
        column = cells.coded(self.name)
        first, numbers = column.first_rows(), np.zeros(len(column.values), np.int64)
        for code in np.argsort(first)[: np.count_nonzero(first < len(column))]:
            numbers[code] = names.setdefault(level_name(column.values[code]), len(names))
        has_unnamed = len(column) < cells.table.length
        unnamed = names.setdefault(MISSING, len(names)) if has_unnamed else 0
        if len(names) * self.rings.shape[2] > MOST_HISTORY:
            raise InputError(
                f"{len(names):,} series with lags of {self.rings.shape[2]:,} rows are too many:"
                f" their product may be {MOST_HISTORY:,}. Use shorter `lags`, or fewer series.",
                column=self.name,
            )
        return cells.in_rows(self.name, numbers.take(column.codes), unnamed), names

    def _timeline(self, series: Integers, targets: Floats | None) -> Timeline:
        length, counts = self.rings.shape[2], np.bincount(series)
        ranks = np.arange(len(series))
        if len(counts) > 1:
            starts = np.repeat(np.cumsum(counts) - counts, counts)
            ranks[np.argsort(series, kind="stable")] = ranks - starts
        sizes = (counts + length) * (counts > 0)
        starts, lines = np.cumsum(sizes) - sizes, np.full((2, sizes.sum()), np.nan)
        old, steps = np.flatnonzero(counts[: len(self.rows)])[:, None], np.arange(length)
        lines[:, starts[old] + steps] = self.rings[:, old, (self.rows[old] + steps) % length]
        places = starts[series] + length + ranks
        if targets is not None:
            lines[0, places] = lines[1, places] = targets[:, 0]
        return Timeline(lines[0], lines[1], places, series, ranks)


def _check_dates(cells: Cells, line: Timeline, series: tuple[str, ...]) -> None:
    """Lags count rows, so hold the first rows' order against their dates, if they have any."""
    faults = {}
    for name, column in cells.table.columns.items() if cells.table.length > 2 else ():
        if holds_moments(column) and name not in series:
            with suppress(InputError):
                rows, times = first_times(column, name, _DATES_CHECKED)
                rows = cells.rows_with(name)[rows]
                order = np.argsort(line.places[rows])
                steps = np.diff(times[order])[np.diff(line.series[rows[order]]) == 0]
                faults[name] = np.sum(steps < 0), np.sum(steps == 0), np.sum(steps > 0)
    if not faults:
        return
    name = min(faults, key=lambda name: sum(faults[name][:2]))  # the likeliest to be the rows' time
    backward, repeated, forward = faults[name]
    if backward > max(1, 9 * forward):
        problem = "The dates run backwards, so `lags` would be later targets, not earlier ones."
        raise InputError(f"{problem} Sort the rows with the oldest first.", column=name)
    if backward or repeated > forward / 10:
        remedy = "" if series else " If they are several series, name their column in `series`."
        notify(
            f"The dates in column {quoted(name)} {'go back' if backward else 'repeat'} in places,"
            f" but `lags` count rows. Sort the rows by time, with one for each time.{remedy}"
        )
