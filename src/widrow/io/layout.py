"""The layout of a delimited text file: its separator, and where its header is."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from widrow.errors import InputError, notify
from widrow.io.cells import guess_kind
from widrow.io.source import SAMPLE_ROWS, fold

SEPARATORS = (",", ";", "\t", "|", " ")
MOST_COLUMNS = 100_000
_MOST_TITLE_LINES = 100
_JUDGED_ROWS = _MOST_TITLE_LINES + 200


class Entry(NamedTuple):
    """A record of the file, with its first and last line, counted from 1."""

    line: int
    last_line: int
    cells: list[str]


class BadQuote(Exception):
    """The record that starts on line `args[0]` has a quote that doesn't close where it should."""


def entries(text: str, separator: str, *, strict: bool = False) -> Iterator[Entry]:
    """Yield the records that are not blank."""
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text))
    if separator != " ":  # strict reading allows nothing after a closing quote, not even a space
        lines = (line.replace(f'" {separator}', f'"{separator}') for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    done = 0
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Entry(done + 1, reader.line_num, cells)
            done = reader.line_num
    except csv.Error:
        raise BadQuote(done + 1) from None


@dataclass(frozen=True)
class Layout:
    """How to cut a file's lines into cells."""

    separator: str
    names: list[str]
    """One for each cell of a row. "" is a column without a name, which is never read."""
    header_end: int
    sample: list[list[str]]

    @classmethod
    def of(cls, head: str, wanted: str | None, separator: str | None) -> "Layout":
        """Work out the layout from a file's start. The header is the line that names `wanted`."""
        readings = [_Reading(head, s, wanted) for s in ([separator] if separator else SEPARATORS)]
        best = max(readings, key=_Reading.merit)
        if best.header is None:
            raise InputError("The file is empty. It needs a header line, then rows.")
        if len(best.header.cells) > MOST_COLUMNS:
            raise InputError(
                f"A file may have up to {MOST_COLUMNS:,} columns. Check its line ends."
            )
        rows = _first(head, best.separator, SAMPLE_ROWS + _MOST_TITLE_LINES)
        rows = [entry for entry in rows if entry.line > best.header.line]
        names = _with_unnamed(_names(best.header), rows, head)
        if not best.is_found and all(guess_kind([name]) in ("number", "date") for name in names):
            raise InputError("The first row holds data, not names. Add a header line.")
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError("Two columns have this name. Rename one.", column=repeated[0])
        sample = [entry.cells for entry in rows if len(entry.cells) == len(names)][:SAMPLE_ROWS]
        if best.is_found and best.header is not best.entries[0]:
            notify(f"The header is on line {best.header.line}. The lines above it are left out.")
        for j, name in enumerate(names):
            if not name and any(cells[j].strip() for cells in sample):
                notify(f"Column {j + 1} has no name, so it is left out as row labels.")
        return cls(best.separator, names, best.header.last_line, sample)


class _Reading:
    """The start of a file, as one separator would cut it."""

    def __init__(self, head: str, separator: str, wanted: str | None) -> None:
        self.separator, self.entries = separator, _first(head, separator, _JUDGED_ROWS)
        widths = Counter(len(entry.cells) for entry in reversed(self.entries))
        self.width, self.agreeing = widths.most_common(1)[0] if widths else (0, 0)
        key = None if wanted is None else fold(wanted)

        def promise(entry: Entry) -> tuple[bool, ...]:
            names = _names(entry)
            is_title = len(names) > 1 and not any(names[1:])
            fits = len(names) in (self.width, self.width - 1)
            is_comment = entry.cells[0].startswith("#")
            return (
                any(fold(name) == key for name in names),
                not is_title,
                fits,
                len(names) > 1,
                not is_comment,
            )

        self.header = max(self.entries[:_MOST_TITLE_LINES], key=promise, default=None)
        self.is_found = self.header is not None and promise(self.header)[0]

    def merit(self) -> tuple[bool, bool, bool, int]:
        width = len(self.header.cells) if self.header else 0
        splits = width > 1 and width in (self.width, self.width - 1)
        return self.is_found, splits, self.separator != " ", self.agreeing


def _first(text: str, separator: str, count: int) -> list[Entry]:
    found: list[Entry] = []
    with suppress(BadQuote):  # reading the rows will name the line
        found.extend(islice(entries(text, separator), count))
    return found


def _names(header: Entry) -> list[str]:
    first, *rest = header.cells
    return [name.strip() for name in (first.removeprefix("# "), *rest)]


def _with_unnamed(names: list[str], rows: list[Entry], head: str) -> list[str]:
    """Account for one more cell in each row than in the header, if its cause is plain."""
    if rows and len(rows[0].cells) == len(names) - 1 and not names[-1]:
        return names[:-1]  # only the header ends in a separator
    longer = [entry.cells for entry in rows if len(entry.cells) == len(names) + 1]
    if len(longer) <= len(rows) / 2:
        return names
    if not any(cells[-1].strip() for cells in longer):
        return [*names, ""]  # each row ends in a separator
    # R's write.table starts each row with its own name, quoted or else counting from 1.
    labels = [cells[0] for cells in longer]
    is_quoted = head.split("\n", rows[0].line)[rows[0].line - 1].startswith('"')
    counts = labels == [str(number + 1) for number in range(len(labels))]
    are_names = len(set(labels)) == len(labels) > 1 and (is_quoted or counts)
    return ["", *names] if are_names else names
