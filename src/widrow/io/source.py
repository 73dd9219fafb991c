"""What every reader of a table file gives: its columns, then its rows in blocks."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from widrow.errors import InputError
from widrow.io.cells import Kind
from widrow.io.table import Table, no_such_column

SAMPLE_ROWS = 1_000
"""Column types and the task come from this many rows. The first block has them all."""


@dataclass(frozen=True)
class Dialect:
    """What a user has said about a text file. The reader works out what is None."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Block:
    """Some rows of a file."""

    table: Table
    unit: str
    """The file's name and what it counts rows in, as in "sales.csv, line"."""
    positions: Sequence[int]
    share_read: float | None = None
    """How much of the file ends with this block, if its size is known."""

    def place(self, row: int) -> str:
        return f"{self.unit} {self.positions[row]}"


class Source(Protocol):
    """An open file."""

    kinds: dict[str, Kind]
    """Each named column, with what its first rows hold."""

    def blocks(self, kinds: dict[str, Kind]) -> Iterator[Block]:
        """Read these columns, as these kinds."""


def fold(name: str) -> str:
    """Reduce a column's name to what people mean by it, whatever its case and spacing."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_column(name: str, names: Collection[str]) -> str:
    """Return the column that `name` means."""
    matches = [name] if name in names else [n for n in names if fold(n) == fold(name)]
    if len(matches) > 1:
        raise InputError(f'"{name}" may mean "{matches[0]}" or "{matches[1]}". Spell it exactly.')
    if not matches:
        raise no_such_column(name, names)
    return matches[0]


def located(error: InputError, place: str) -> InputError:
    """Return the error as one that names a place in a file."""
    return InputError(error.at(place))
