"""Date parsing: the order of day, month and year is inferred from the whole column."""

import datetime
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widrow.errors import InputError, notify, quoted
from widrow.io.table import MISSING, Coded, Column, Opaque, as_coded, as_numbers, is_number

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_FIRST_DAY, NEVER = _EPOCH.toordinal(), -(2**63)  # the second is NumPy's NaT
_SAMPLE = 100
_MICROSECOND = datetime.timedelta(microseconds=1)
_MINUTE = 60_000_000
_NOT_MOMENTS = datetime.time, datetime.timedelta, np.timedelta64
_HALF_A_CENTURY = datetime.timedelta(days=50 * 365) // _MICROSECOND
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    rf"(?:[a-z]+,?\ )?(?: \d{{4}}([-/.])\d\d?\1\d\d? | \d\d?([-/.])\d\d?\2(?:\d{{4}}|\d\d)"
    rf" | {_DAY}[-/\ ]?{_MONTH}[-/,\ ]*\d{{2,4}} | {_MONTH}[-/\ ]{_DAY}[-/,\ ]+\d{{2,4}}"
    rf" | \d{{4}}[-/\ ]{_MONTH}[-/\ ]\d\d? )(?:[T,\ ].*)?",
    re.I | re.VERBOSE,
)
_CLOCK = re.compile(
    r"[t, ]+([01]?\d|2[0-4]):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))? ?([ap]m)?"
    r" ?(?:z|utc|gmt|([-+]\d\d):?(\d\d)?)?$"
)
_VERSION = re.compile(r"(?:\d\.\d+|\d+\.\d)\.\d\d?")  # 1.2.10 is likelier that than a date
_IGNORED = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)")
_ORDERS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m"),
    *("%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%Y %b %d", "%b %Y"),
)
_STATE_ORDER = (
    "Write dates as 2024-01-31, or give the command `date_order=dmy` or `date_order=mdy`."
)
_SHORT_ISO = "%y %m %d"


class Times(NamedTuple):
    values: NDArray[Any]
    tick: float | None
    """In seconds. None for plain numbers, which only put the rows in order."""


def as_times(column: Column, name: str) -> Times:
    """Return each row's time. None may be missing."""
    cells = column.cells if isinstance(column, Opaque) else column
    if cells is None:
        raise InputError("It must hold dates or numbers.", column=name)
    if isinstance(cells, Coded) and not any(map(is_number, cells.values)):
        cells = np.array(
            _microseconds(cells, name, _orders_for(column, name, [])), "datetime64[us]"
        )[cells.codes]
    cells = as_numbers(cells, name, "Fix the time.")
    if (is_missing := cells != cells).any():
        row = int(is_missing.argmax())
        raise InputError("The time is missing. Fill it, or drop the row.", row=row, column=name)
    if cells.dtype.kind not in "mM":
        return Times(cells, None)
    unit, tick = ("ns", 1e-9) if np.datetime_data(cells.dtype)[0] == "ns" else ("us", 1e-6)
    return Times(cells.astype(f"{cells.dtype.kind}8[{unit}]").view(np.int64), tick)


def spells_date(text: str) -> bool:
    """Whether text has the shape of a date, which may be followed by a time."""
    return bool(_DATE.fullmatch(text))


def holds_dates(column: Column | None) -> bool:
    """Whether a column is of dates, or of text that mostly spells them."""
    if not isinstance(column, Coded):
        return isinstance(column, Opaque) and column.holds == "dates"
    cells = [str(cell).strip() for cell in column.values[:_SAMPLE] if cell is not None]
    votes = [spells_date(cell) for cell in cells if cell.lower().strip("-?") not in MISSING]
    return sum(votes) > len(votes) / 2 and not any(map(_VERSION.fullmatch, cells))


def holds_moments(column: Column) -> bool:
    """Whether a column is of dates proper, and not of durations or times of day."""
    if not isinstance(column, Opaque):
        return holds_dates(column)
    if isinstance(cells := column.cells, Coded):
        return not any(isinstance(cell, _NOT_MOMENTS) for cell in cells.values[:_SAMPLE])
    return cells is not None and cells.dtype.kind == "M"


def local_minutes(
    column: Column, name: str, orders: list[str]
) -> tuple[NDArray[np.int64], list[str]]:
    """Return the minutes since 1970 began, on each date's own clock, or `NEVER` for a missing one.

    `orders` of day, month and year are those that fit the column's earlier text, if it had any
    that needed one. Those that fit this text too are returned.
    """
    cells = column.cells if isinstance(column, Opaque) else as_coded(column, name)
    if isinstance(cells, Coded):
        return _minutes(cells, name, _orders_for(column, name, orders))
    if cells is None or cells.dtype.kind != "M":
        raise InputError("It must hold dates, to give an hour and a weekday.", column=name)
    if isinstance(column, Opaque) and column.zone:
        from widrow.io.arrow import on_local_clock

        cells = on_local_clock(cells, column.zone)
    return cells.astype("M8[m]").view(np.int64), orders


def local_minute(cell: Any, orders: list[str]) -> int:
    """The fast path for one cell. Raise `ValueError` unless all the `orders` agree on it."""
    if (minute := _minute_if_plain(cell)) is not None:
        return minute
    day, clock, _ = _split(str(cell))
    (start,) = {_day(day, order) for order in orders}
    if start is None:
        raise ValueError(cell)
    return (start + clock) // _MINUTE


def first_times(column: Column, name: str, count: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return those of the first `count` cells that have a date, and numbers in the dates' order."""
    cells = column.cells if isinstance(column, Opaque) else column
    if isinstance(cells, Coded):
        used, codes = np.unique(cells.codes[:count], return_inverse=True)
        first = Coded(codes, [cells.values[code] for code in used])
        orders = _orders_for(column, name, [])
        cells = np.array(_microseconds(first, name, orders), "M8[us]")[codes]
    rows = np.flatnonzero(~np.isnat(cells[:count]))
    return rows, cells[rows].view(np.int64)


def orders_named(letters: str) -> list[str]:
    """Return the orders for "dmy", "mdy" or "ymd", with those that leave no doubt."""
    clear = [order for order in _ORDERS if order.startswith("%Y") or "%b" in order]
    named = (o for o in (*_ORDERS, _SHORT_ISO) if o.lower()[1::3] == letters and o not in clear)
    return [*named, *clear]


def narrow_orders(cells: Iterable[str | None], orders: list[str]) -> tuple[list[str], bool]:
    """Return those `orders` (all, if none) that read the most cells, and whether they disagree."""
    hours = {cell.partition(":")[0] + ":00" * (":" in cell) for cell in cells if cell}
    days = [*{_split(hour)[0] for hour in hours if _minute_if_plain(hour) is None}]
    if not days:
        return orders, False
    readings = {order: [_day(day, order) for day in days] for order in orders or _candidates(days)}
    fewest = min(reading.count(None) for reading in readings.values())
    best = [order for order, reading in readings.items() if reading.count(None) == fewest]
    return best, any(readings[order] != readings[best[0]] for order in best)


def _candidates(days: list[str]) -> list[str]:
    has_dots = any(re.match(r"\d+\.\d+\.", day) for day in days)  # those put the day first
    orders = [order for order in _ORDERS if not (has_dots and order.startswith("%m"))]
    return orders + [_SHORT_ISO] * any("-" in day for day in days)


def _orders_for(column: Column, name: str, earlier: list[str]) -> list[str]:
    """What a file shows of its own dates outweighs what earlier rows showed of theirs."""
    own = list(column.orders) if isinstance(column, Opaque) else []
    shared = [order for order in earlier if order in own]
    if own and earlier and not shared:
        notify(f"Column {quoted(name)} spells its dates in another order than earlier rows did.")
    return shared or own or earlier


def _minutes(column: Coded, name: str, orders: list[str]) -> tuple[NDArray[np.int64], list[str]]:
    """Return the minutes since 1970 began, on each cell's own clock."""
    with suppress(ValueError, TypeError):
        return _iso_minutes(column.values)[column.codes], orders
    minutes = [NEVER if cell in (None, "") else _minute_if_plain(cell) for cell in column.values]
    if None in minutes:
        cells = zip(column.values, minutes, strict=True)
        parts = [_split(str(cell)) if known is None else None for cell, known in cells]
        starts, orders = _read_days(column, parts, name, orders)
        for k, part in enumerate(parts):
            minutes[k] = minutes[k] if part is None else (starts[part[0]] + part[1]) // _MINUTE
    return np.array(minutes, np.int64)[column.codes], orders


def _iso_minutes(cells: list[Any]) -> NDArray[np.int64]:
    """A fast path for text that is all spelled in ISO's way. The last cell may be None."""
    has_gap = cells[-1:] == [None]
    moments = [*map(datetime.datetime.fromisoformat, cells[: len(cells) - has_gap])]
    days, hours, minutes = (
        np.fromiter(map(part, moments), np.int64, len(moments))
        for part in (datetime.datetime.toordinal, attrgetter("hour"), attrgetter("minute"))
    )
    return np.append(((days - _FIRST_DAY) * 24 + hours) * 60 + minutes, NEVER)


def _minute_if_plain(cell: Any) -> int | None:
    """Read a date that is an object, or is spelled in ISO's way."""
    try:
        moment = _as_written(cell)
    except ValueError:
        return None
    return ((moment.toordinal() - _FIRST_DAY) * 24 + moment.hour) * 60 + moment.minute


def _microseconds(column: Coded, name: str, orders: list[str]) -> list[int | None]:
    with suppress(ValueError, TypeError):
        return [cell and _since_epoch(_as_written(cell)) for cell in column.values]
    parts = [_split(str(cell)) if cell else None for cell in column.values]
    starts, _ = _read_days(column, parts, name, orders)
    is_short = not any(re.search(r"\d{4}", day) for day in starts)
    if is_short and np.ptp([*starts.values()]) > _HALF_A_CENTURY:
        raise InputError(
            "The years have two digits, and no clear century. Write four.", column=name
        )
    return [part and starts[part[0]] + part[1] - part[2] for part in parts]


def _read_days(
    column: Coded, parts: list[tuple[str, int, int] | None], name: str, orders: list[str]
) -> tuple[dict[str, int], list[str]]:
    """Return when each day starts, and which `orders` read them all. With none given, try all."""
    days = list(dict.fromkeys(part[0] for part in parts if part))
    orders = orders or _candidates(days)
    orders = [order for order in orders if any(_day(day, order) is not None for day in days[:20])]
    readings = {order: {day: _day(day, order) for day in days} for order in orders}
    found = ({day: k for day, k in each.items() if k is not None} for each in readings.values())
    best = max(found, key=len, default={})
    if fault := column.first_of(part is not None and part[0] not in best for part in parts):
        problem = f"{quoted(fault[1])} is not a date like the others. Write it as 2024-01-31."
        raise InputError(problem, row=fault[0], column=name)
    orders = [order for order in orders if None not in readings[order].values()]
    for other in map(readings.__getitem__, orders):
        if fault := column.first_of(p is not None and other[p[0]] != best[p[0]] for p in parts):
            problem = f"{quoted(fault[1])} may have its day, month and year in another order."
            raise InputError(f"{problem} {_STATE_ORDER}", row=fault[0], column=name)
    return best, orders


def _as_written(cell: Any) -> datetime.datetime:
    return datetime.datetime.fromisoformat(str(cell))


def _since_epoch(moment: datetime.datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) // _MICROSECOND


def _split(cell: str) -> tuple[str, int, int]:
    """Return the day as written; and in microseconds, the time of day and its offset from UTC."""
    cell = cell.strip().lower()
    if not (clock := _CLOCK.search(cell)):
        return cell, 0, 0
    hour, minute, second, half, zone, zone_minutes = clock.groups()
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    offset = int(zone or 0) * 60 + int(f"{(zone or '+')[0]}{zone_minutes or 0}")
    seconds = (hours * 60 + int(minute)) * 60 + float((second or "0").replace(",", "."))
    return cell[: clock.start()], round(seconds * 1e6), offset * 60_000_000


@lru_cache(64)  # for rows that come one at a time
def _day(text: str, order: str) -> int | None:
    words = re.findall(r"\d+|[a-z]+", _IGNORED.sub("", text))
    try:
        words = [word if word.isdigit() else word[:3] for word in words]
        return _since_epoch(datetime.datetime.strptime(" ".join(words), order))
    except ValueError:
        return None
