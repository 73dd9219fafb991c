"""Type inference and parsing for one cell of text: a number, a boolean, a date or a category."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse
from typing import Literal, NamedTuple

from widrow.errors import quoted
from widrow.io.dates import holds_dates, spells_date
from widrow.io.table import MISSING, coded_from
from widrow.io.units import SECONDS, infer_unit, seconds_in, split_unit, unit_key

Kind = Literal["number", "flag", "date", "text", "empty", "unused"]
"""What a column holds, or is to be read as. An "unused" one is not read at all."""

MISSING_NUMBER = MISSING | {"none", "?"}
"""Among text, "None" is often a real category."""
FLAGS = {"true": True, "false": False}

_GROUP_MARKS = "' \u2019\u00a0\u202f"


def _digits(point: str, groups: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}{_GROUP_MARKS}]\d{{3}})+"
    if groups == ",":  # India writes 12,34,567
        grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"
    digits = rf"(?:{grouped}|\d+)" + (rf"(?:[{point}]\d*)?|[{point}]\d+" if point else "")
    return rf"(?:{digits})(?:[eE][-+]?\d+)?"


def _number_pattern(point: str, groups: str) -> re.Pattern[str]:
    return re.compile(rf"[-+\u2212]?(?:{_digits(point, groups)}|inf(?:inity)?)", re.I | re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_ANY_NUMBER = re.compile("|".join(p.pattern for p in _NUMBER.values()), re.I | re.ASCII)
_PLAIN_LINES = re.compile(r"(?:-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:\n|\Z))++", re.ASCII)
_PLAIN = {
    ".": str.maketrans("\u2212", "-", "," + _GROUP_MARKS),
    ",": str.maketrans(",\u2212", ".-", "." + _GROUP_MARKS),
}
_DECORATED_NUMBER = re.compile(r"[-+(]?[$€£¥]?\s?-?[\d.,' ]*\d[\d.,]*\s?[%$€£¥]?\)?")
_FORMULA = re.compile(r"[\t\r]| *[=@]| *[-+](?!(?:[\d.,:%' ]*(?:e[-+]?\d+)?|inf|nan)\Z)", re.I)
_ACCOUNTING_NEGATIVE = re.compile(
    r"\(\d[\d.,]*\)|\d[\d.,]*-"
)  # as accountants write a negative number
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_SERIAL_ZERO = datetime.datetime(1899, 12, 30)
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?(?:[.,]0+)?")
_SERIAL_DATE = re.compile(r"\d{5}(?:[.,]\d+)?")
_DATE_WORDS = {
    "date",
    "datum",
    "fecha",
    "datetime",
    "timestamp",
    "dob",
    "ymd",
    "yyyymmdd",
    "日付",
    "日期",
}
_PERIOD_WORDS = {
    "day",
    "time",
    "week",
    "month",
    "period",
    "when",
    "dt",
    "at",
    "tag",
    "jour",
    "data",
}


class ColumnType(NamedTuple):
    """What a column's first rows hold."""

    kind: Kind
    unit: str = ""
    is_numeric: bool = False
    """Whether its cells are numbers, even if they stand for categories or dates."""

    @classmethod
    def infer(cls, name: str, cells: list[str]) -> "ColumnType":
        if _PLAIN_LINES.fullmatch("\n".join(cells)) and not date_name_rank(name):
            return cls("number", is_numeric=True)  # a fast path for the usual column
        kind = guess_kind(cells)
        known = [cell for cell in map(str.strip, cells) if cell.lower() not in MISSING_NUMBER]
        if kind == "date" and not holds_dates(coded_from(known)):
            return cls("text")  # versions, such as 1.2.10
        if kind not in ("number", "text") or not known:
            return cls(kind, is_numeric=kind in ("number", "flag"))
        numbers = list(filter(_ANY_NUMBER.fullmatch, known))
        if len(numbers) <= len(known) / 2 and (unit := infer_unit(known)):
            return cls("number", unit, True)
        if kind == "number" and numbers:
            kind = "date" if _are_dates(name, numbers) else "text" if _are_codes(numbers) else kind
            return cls(kind, is_numeric=True)
        return cls(kind, is_numeric=kind == "number")


def _are_codes(numbers: list[str]) -> bool:
    """Whether all are digits alone, and some have a leading zero or would be rounded as floats."""
    return all(map(str.isdecimal, numbers)) and any(
        (len(cell) > 1 and cell[0] == "0") or len(cell) > 99 or int(cell) != float(cell)
        for cell in numbers
    )


def date_name_rank(name: str) -> int:
    """Return 2 for a name like order_date, 1 for one like day, and 0 for one like sales_per_day."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
    if {"per", "to"}.intersection(words):
        return 0
    ends_in_date = re.fullmatch(r"\w*(?<!up)(?<!candi)(?<!vali)(?<!man)(?:date|datum)", words[-1])
    if ends_in_date or _DATE_WORDS.intersection(words):
        return 2
    return int(words[-1] in _PERIOD_WORDS)


def _are_dates(name: str, numbers: list[str]) -> bool:
    """Whether a column that is named like a date holds 20240131, or a spreadsheet's 45322.

    This is a heuristic. Serial dates may be of 1927 to 2064, or under a vaguer name 2000 to 2036.
    """
    if not (rank := date_name_rank(name)):
        return False
    if all(map(_COMPACT_DATE.fullmatch, numbers)):
        return all(iso_date(cell) != cell for cell in numbers)
    low, high = (10_000, 60_000) if rank == 2 else (36_526, 50_000)
    is_clear = rank == 2 or re.fullmatch(r"[^\W_]+|.*(?i:day|dt|at)", name)  # not response_time
    return bool(is_clear) and all(
        _SERIAL_DATE.fullmatch(c) and low <= int(c[:5]) <= high for c in numbers
    )


def iso_date(cell: str | None) -> str | None:
    """Spell a date that is written as a number in ISO's way, and leave any other as it is."""
    cell = (cell or "").strip()
    if compact := _COMPACT_DATE.fullmatch(cell):
        with suppress(ValueError):
            moment = datetime.datetime(*map(int, compact.groups("0")))  # type: ignore[arg-type]
            return str(moment).removesuffix(" 00:00:00")
    if _SERIAL_DATE.fullmatch(cell):
        seconds = round(float(cell.replace(",", ".")) * 86_400)
        return str(_SERIAL_ZERO + datetime.timedelta(seconds=seconds)).removesuffix(" 00:00:00")
    return None if cell.lower() in MISSING_NUMBER else cell


def guess_kind(cells: list[str]) -> Kind:
    """Infer a column's type by majority, so that one bad number is an error, not a category."""
    if not cells:
        return "number"
    written = [cell for cell in map(str.strip, cells) if cell.lower() not in MISSING]
    # Dashes don't vote: a numeric column may be mostly dashes, each of which is then an error.
    known = [c for c in written if c.lower() not in MISSING_NUMBER and c.strip("-\u2013\u2014.")]
    if not known:
        return "text" if written else "empty"
    half = len(known) / 2
    if sum(cell.lower() in FLAGS for cell in known) > half:
        return "flag"
    others = list(filterfalse(_NUMBER["."].fullmatch, known))
    if sum(spells_date(cell) for cell in others) > half:
        return "date"
    words = sum(not (_NUMBER[","].fullmatch(c) or _DECORATED_NUMBER.fullmatch(c)) for c in others)
    return "text" if words > half else "number"


@dataclass(frozen=True)
class NumberFormat:
    """How a file writes numbers."""

    decimal: str | None
    """The decimal mark, or None while no cell has settled it."""
    trusts_point: bool
    """Whether 1.234 is read as a fraction until then. Between semicolons it may be 1234."""

    @classmethod
    def infer(
        cls, columns: Iterable[Iterable[str]], separator: str, decimal: str | None
    ) -> "NumberFormat":
        """Infer the decimal mark by a vote of the cells that are unambiguous."""
        distinct = [{_bare(cell.strip()) for cell in set(column)} for column in columns]
        if decimal is None:
            votes = 0
            for cell in set().union(*distinct):
                votes += bool(_NUMBER["."].fullmatch(cell)) - bool(_NUMBER[","].fullmatch(cell))
            decimal = None if votes == 0 else "." if votes > 0 else ","
        is_doubtful = separator == ";" or (decimal is None and any(map(_seems_grouped, distinct)))
        return cls(decimal, trusts_point=not is_doubtful)

    @property
    def point(self) -> str:
        """The decimal mark to assume, or "" if none is safe."""
        return self.decimal or "." * self.trusts_point

    def number(self, cell: str) -> float:
        """Return a cell's number, or NaN if it is missing. Raise ValueError for anything else."""
        cell = cell.strip()
        if _ACCOUNTING_NEGATIVE.fullmatch(cell):
            return -self.number(cell.strip("()-"))
        cell = cell.translate(_FULL_WIDTH)
        marks = self.decimal or ("." if self.trusts_point and "," not in cell else ".,")
        readings = {float(cell.translate(_PLAIN[m])) for m in marks if _NUMBER[m].fullmatch(cell)}
        if len(readings) == 1:
            return readings.pop()
        if cell.lower() in MISSING_NUMBER:
            return math.nan
        if readings:
            low, high = sorted(readings, key=abs)
            raise ExplainedError(
                f'{quoted(cell)} may mean {low:g} or {high:g}. Pass `decimal="."` or `decimal=","`.'
            )
        raise ValueError(f"{quoted(cell)} is not a number.")

    def measurement(self, cell: str, unit: str) -> float:
        """As `number`, in a column that has this unit, or none. Only 0 may go without it."""
        cell = cell.strip()
        if not unit or cell.lower() in MISSING_NUMBER:
            return self.number(cell)
        if unit == SECONDS and (seconds := seconds_in(cell, self.number)) is not None:
            return seconds
        if unit != "%" and cell.replace(" ", "") in (f"{unit}-", f"-{unit}"):
            return 0.0  # a spreadsheet's accounting format writes "$ -"
        digits, own = split_unit(cell)
        if not (_ANY_NUMBER.fullmatch(digits) or _ACCOUNTING_NEGATIVE.fullmatch(digits)):
            raise ValueError(f"{quoted(cell)} is not a number.")
        if (number := self.number(digits)) and unit_key(own) != unit_key(unit):
            raise ExplainedError(
                f"{quoted(cell)} {f'is in {quoted(own)}' if own else 'has no unit'}, but the"
                f" column is in {quoted(unit)}. Convert it, or name the column in `categorical`."
            )
        return number / 100 if unit == "%" else number

    def plain(self) -> tuple[str, list[tuple[str, str]]]:
        """Return a pattern for most cells that `number` takes, and the edits that make a float."""
        groups = {".": ",", ",": "."}.get(self.decimal or "", "")
        edits = [(mark, "") for mark in groups + _GROUP_MARKS] + [(",", ".")]
        return f"^-?{_digits(self.point, groups)}$", edits

    def flag(self, cell: str) -> bool | float:
        word = cell.strip().lower()
        return FLAGS[word] if word in FLAGS else self.number(cell)

    def text(self, cell: str) -> str | None:
        """Return a category, spelled as a data frame of the same file would spell it."""
        cell = unescape_formula(unicodedata.normalize("NFC", cell.strip()))
        if (word := cell.lower()) in MISSING or word in FLAGS:
            return None if word in MISSING else word.title()
        if whole := _WHOLE.fullmatch(cell):
            return whole[1]
        is_decimal = self.decimal == "," and _NUMBER[","].fullmatch(cell)
        return cell.translate(_PLAIN[","]) if is_decimal else cell


def _bare(cell: str) -> str:
    return split_unit(cell)[0] if cell.strip("-.,0123456789") else cell


def _seems_grouped(cells: set[str]) -> bool:
    """Whether 1.250 appears beside 875. A program that pads decimals would write 875.000."""
    has_zero = any(cell.endswith("0") and "." in cell for cell in cells)
    return has_zero and any(re.fullmatch(r"-?[1-9]\d\d?", cell) for cell in cells)


class ExplainedError(ValueError):
    """A cell that can't be read, with a message that already says what to do."""


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this cell, as it would =1+1."""
    return bool(_FORMULA.match(text))


def escape_formula(text: str) -> str:
    """Prevent CSV injection with a leading apostrophe, which `unescape_formula` removes."""
    return f"'{text}" if is_formula(text.lstrip("'")) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and is_formula(text.lstrip("'")) else text


def as_label(text: str | None) -> str | float | None:
    """Return the label that a category stands for: a flag, a number, or itself."""
    if text is None or text.lower() in FLAGS:
        return text and FLAGS[text.lower()]
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?\d*\.\d+([eE][-+]?\d\d?)?", text) else text
