"""The latest rows of a model with lags, on which its forecasts are backtested."""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.features.columns import Columns
from widrow.features.encode import ExpandedRows
from widrow.features.terms import OFF, Indicator
from widrow.jit import Element, Record, inline, kernel, row_kernel
from widrow.jit.math import copy
from widrow.persist.schema import Index, saved

_ROWS, _ROWS_OF_MANY = 4_096, 16_384
_UNSETTLED, _FIRST_SCALED, _SCALE_RATE, _WILDEST = 2, 6, 0.002, 20


def _in_use(recent: "RecentRows") -> Index:
    return np.s_[: max(int(recent.count), 0)]


@dataclass(init=False)
class RecentRows(Record):
    """A ring of the rows of all the series, without their words."""

    counts: Integers = field(metadata=saved("count", default=0))
    count = Element[int]("counts", 0)
    numbers: Floats = field(metadata=saved("numbers", default=0, part=_in_use))
    levels: Integers = field(metadata=saved("levels", default=0, part=_in_use))
    """As in `ExpandedRows`, but with the indicators in their order of arrival."""
    outcomes: Floats = field(metadata=saved("outcomes", default=0, part=_in_use))
    """Each row's series; its target, if it was learned; and the series' scale before it, or 0."""
    scales: Floats = field(metadata=saved("scales", default=0))
    """Each series' running mean of |error|, and its number of errors."""
    _places: Integers
    """Where each of a row's indicators is in `levels`."""

    def __init__(self, columns: Columns) -> None:
        assert columns.lags
        rows = _ROWS_OF_MANY if columns.lags.columns else _ROWS
        place = {id(term): j for j, term in enumerate(columns.of_kind(Indicator))}
        self._places = np.array([place[id(term)] for term in columns.indicators()], np.int64)
        self.numbers = np.zeros((rows, columns.numeric_count))
        self.levels, self.outcomes = np.full((rows, len(place)), OFF), np.zeros((rows, 3))
        self.counts, self.scales = np.zeros(1, np.int64), np.zeros((len(columns.lags.series), 2))

    @inline
    def add_row(self, rows: ExpandedRows, i: int, series: int, target: float) -> None:
        slot, is_scaled = self.count % len(self.outcomes), self.scales[series, 1] >= _FIRST_SCALED
        copy(rows.numbers[i], self.numbers[slot])
        for j in range(len(self._places)):
            self.levels[slot, self._places[j]] = rows.levels[i, j]
        outcome = self.outcomes[slot]
        outcome[0], outcome[1], outcome[2] = series, target, self.scales[series, 0] * is_scaled
        self.count += 1

    @inline
    def add_error(self, series: int, error: float) -> None:
        """The scale soon forgets a series' first errors, which are mostly those of the weights."""
        scale, count, size = self.scales[series, 0], self.scales[series, 1], abs(error)
        if scale > 0 and count >= _FIRST_SCALED:
            size = min(size, _WILDEST * scale)
        rate = max(4 / (4 + max(count - _UNSETTLED, 0.0)), _SCALE_RATE)
        self.scales[series, 0], self.scales[series, 1] = scale + rate * (size - scale), count + 1

    def by_series(self) -> tuple[Floats, Integers, Floats]:
        """Return the numbers, levels and outcomes, with each series' rows together and in order."""
        slots = np.arange(max(self.count - len(self.outcomes), 0), self.count) % len(self.outcomes)
        slots = slots[np.argsort(self.outcomes[slots, 0], kind="stable")]
        return self.numbers[slots], self.levels[slots][:, self._places], self.outcomes[slots]

    def scale_of(self, series: Integers) -> Floats:
        """A series that is too new to have a scale takes the median of the others'."""
        scales = np.append(self.scales[:, 0] * (self.scales[:, 1] >= _FIRST_SCALED), 0.0)
        usual = np.median(scales[scales > 0]) if scales.any() else 1.0
        return np.where(scales > 0, scales, usual).take(series, mode="clip")

    def check_state(self, features: int) -> None:
        if self.count < 0 or (self.levels >= features).any():
            raise ValueError("its recent rows are out of range")


@kernel
def add_rows(
    recent: RecentRows, rows: ExpandedRows, series: Integers, targets: Floats, errors: Floats
) -> None:
    """A row that was not learned has an error of NaN."""
    first_kept = len(errors) - len(recent.outcomes)
    recent.count += max(first_kept, 0)
    for i in range(len(errors)):
        is_learned = not math.isnan(errors[i])
        if i >= first_kept:
            recent.add_row(rows, i, series[i], targets[i] if is_learned else math.nan)
        if is_learned:
            recent.add_error(series[i], errors[i])


@row_kernel
def add_row(recent: RecentRows, rows: ExpandedRows, series: int, y: float, error: float) -> None:
    recent.add_row(rows, 0, series, y)
    recent.add_error(series, error)
