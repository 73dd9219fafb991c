"""Type inference and parsing for one cell of text: a number, a boolean, a date or a category."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse
from typing import Literal

from widrow.errors import quoted
from widrow.io.dates import spells_date
from widrow.io.table import MISSING

Kind = Literal["number", "flag", "date", "text", "empty"]

MISSING_NUMBER = MISSING | {"none", "?"}
"""Among text, "None" is often a real category."""
FLAGS = {"true": True, "false": False}

_GROUP_MARKS = "' \u2019\u00a0\u202f"


def _digits(point: str, groups: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}{_GROUP_MARKS}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)" + (rf"(?:[{point}]\d*)?|[{point}]\d+" if point else "")
    return rf"(?:{digits})(?:[eE][-+]?\d+)?"


def _number_pattern(point: str, groups: str) -> re.Pattern[str]:
    return re.compile(rf"[-+\u2212]?(?:{_digits(point, groups)}|inf(?:inity)?)", re.I | re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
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
        distinct = [set(map(str.strip, column)) for column in columns]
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
            raise AmbiguousNumber(
                f'{quoted(cell)} may mean {low:g} or {high:g}. Pass `decimal="."` or `decimal=","`.'
            )
        raise ValueError(f"{quoted(cell)} is not a number.")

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


def _seems_grouped(cells: set[str]) -> bool:
    """Whether 1.250 appears beside 875. A program that pads decimals would write 875.000."""
    has_zero = any(cell.endswith("0") and "." in cell for cell in cells)
    return has_zero and any(re.fullmatch(r"-?[1-9]\d\d?", cell) for cell in cells)


class AmbiguousNumber(ValueError):
    """A number that depends on the decimal mark."""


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
