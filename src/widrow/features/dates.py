"""The parts of a date as columns, each read on the date's own clock."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from widrow.arrays import Integers
from widrow.errors import InputError
from widrow.features.terms import Cells, FeatureSpace, Row, Transform
from widrow.io.dates import NEVER, holds_dates, holds_moments, local_minute, local_minutes
from widrow.io.table import Coded, Column
from widrow.persist.schema import saved

_DAY = 24 * 60
_THURSDAY = 3  # 1 January 1970


def date_parts(name: str) -> tuple[str, str]:
    return f"{name}.hour", f"{name}.weekday"


@dataclass
class DateParts(Transform):
    """The hour and the weekday as categories. Monday is 0."""

    orders: list[str] = field(default_factory=list, metadata=saved("orders"))
    """The orders of day, month and year that fit the column's text so far."""

    kind, use = "date_parts", "date"

    @classmethod
    def claim(cls, name: str, column: Column, declared: str, space: FeatureSpace) -> Self | None:
        return cls((name,)) if declared == "categorical" and holds_dates(column) else None

    def makes(self) -> dict[str, str]:
        return dict.fromkeys(date_parts(self.name), "categorical")

    def transform(self, cells: Cells) -> Sequence[Column]:
        minutes = self._minutes(cells)
        return [
            Coded(np.where(minutes == NEVER, count, part), [*range(count), None])
            for part, count in [(minutes % _DAY // 60, 24), (_weekday(minutes), 7)]
        ]

    def transform_row(self, row: Row) -> Sequence[Any]:
        minute = local_minute(row.cells[self.name], self.orders)
        return minute % _DAY // 60, _weekday(minute)

    def absorb(self, other: Self, places: Integers, space: FeatureSpace) -> None:
        both = [order for order in self.orders if order in other.orders]
        if self.orders and other.orders and not both:
            problem = "Its parts put day, month and year in different orders."
            raise InputError(f"{problem} Write dates as 2024-01-31.", column=self.name)
        self.orders = both or self.orders or other.orders

    def _minutes(self, cells: Cells) -> Integers:
        minutes, orders = local_minutes(cells.table.columns[self.name], self.name, self.orders)
        if cells.learns:
            self.orders = orders
        return minutes


@dataclass
class DateNumbers(DateParts):
    """The time of day in hours, the weekday and the day of the year, as numbers."""

    kind = "date_numbers"

    @classmethod
    def claim(cls, name: str, column: Column, declared: str, space: FeatureSpace) -> Self | None:
        return cls((name,)) if space.is_raw and not declared and holds_moments(column) else None

    def makes(self) -> dict[str, str]:
        return dict.fromkeys([*date_parts(self.name), f"{self.name}.day_of_year"], "numeric")

    def transform(self, cells: Cells) -> Sequence[Column]:
        minutes = self._minutes(cells)
        return [np.where(minutes == NEVER, np.nan, part) for part in _as_numbers(minutes)]

    def transform_row(self, row: Row) -> Sequence[Any]:
        return _as_numbers(np.int64(local_minute(row.cells[self.name], self.orders)))


def _weekday(minutes: Any) -> Any:
    return (minutes // _DAY + _THURSDAY) % 7


def _as_numbers(minutes: Any) -> tuple[Any, Any, Any]:
    days = (minutes // _DAY).astype("M8[D]")
    day_of_year = (days - days.astype("M8[Y]")).astype(np.int64) + 1
    return minutes % _DAY / 60, _weekday(minutes), day_of_year
