"""The dialect sniffer: heuristics that find a text file's separator and its header."""

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from widrow.errors import InputError, notify
from widrow.io.block import Dialect, normalize_name
from widrow.io.chunks import LONGEST_RECORD
from widrow.io.csv.tokenize import quote_strays
from widrow.io.table import SAMPLE_ROWS, position_names
from widrow.io.values import Kind, guess_kind, unescape_formula

SEPARATORS = (",", ";", "\t", "|", " ")
MOST_COLUMNS = 100_000
MOST_TITLE_LINES = 100
SAMPLE_CELLS = 1_000_000
"""A very wide file's sample has fewer rows, so that it holds about this many cells."""
_COMMENT = ("#", "%")
_JUDGED_ROWS = MOST_TITLE_LINES + 200
_NO_HEADER = "Name the columns, as in `names=a,b,c`, or pass `no_header` to call them x0, x1, ..."


class Entry(NamedTuple):
    """A record of the file, with its first and last line, counted from 1."""

    line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """The separator, the header and a sample of the rows."""

    separator: str
    names: list[str]
    """One for each cell of a row. "" is a column without a name, which is never read."""
    header_end: int
    sample: list[list[str]]
    header: bytes = b""
    """The header as it is written."""

    @classmethod
    def sniff(cls, head: str, wanted: str | None, dialect: Dialect) -> "Layout":
        """Work out the layout from a file's start. The header is the line that names `wanted`."""
        best = _best_candidate(head, wanted, dialect)
        if (header := best.header) is None:
            raise InputError("The file is empty. It needs a header line, then rows.")
        if len(header.cells) > MOST_COLUMNS:
            raise InputError(
                f"A file may have up to {MOST_COLUMNS:,} columns. Check its line ends."
            )
        rows = _first(head, best.separator, SAMPLE_ROWS + MOST_TITLE_LINES)
        if dialect.names is None:
            rows = [entry for entry in rows if entry.line > header.line]
            names, end = _with_unnamed(_names(header), rows, head), header.last_line
            written = "\n".join(head.split("\n", end)[header.line - 1 : end])
        else:
            names, end, written = list(dialect.names) or position_names(best.width), 0, ""
            if len(names) != best.width:
                raise InputError(f"`names` lists {len(names)}, but rows have {best.width} fields.")
        sample = [entry.cells for entry in rows if len(entry.cells) == len(names)][:SAMPLE_ROWS]
        if dialect.has_header and not best.is_found and _is_data(names, sample):
            raise InputError(f"The first row holds data, and no header. {_NO_HEADER}")
        if dialect.has_header and sample[1:] and rows[0].cells is sample[0] and _has_units(sample):
            notify(f"Line {rows[0].line} has words above the numbers, so it is left out as units.")
            end, sample = rows[0].last_line, sample[1:]
        if best.is_found and header is not best.entries[0]:
            notify(f"The header is on line {header.line}. The lines above it are left out.")
        for j, name in enumerate(names):
            if not name and any(cells[j].strip() for cells in sample):
                notify(f"Column {j + 1} has no name, so it is left out as row labels.")
        return cls(best.separator, names, end, sample, written.encode())

    @staticmethod
    def has_rows(head: str, wanted: str | None, dialect: Dialect) -> bool:
        """Whether enough has come through a live pipe to work out its layout."""
        best = _best_candidate(head, wanted, dialect)
        below = best.entries[best.entries.index(best.header) :] if best.header else []
        return any(not entry.cells[0].startswith(_COMMENT) for entry in below[dialect.has_header :])

    def without_headers(self, data: bytes) -> bytes:
        """Blank the header where it comes again, as it does when files are joined by cat."""
        if not self.header or self.header not in data or len(self.names) == 1:
            return data
        pattern = b"(?m)^(?:%b)?%b$" % (codecs.BOM_UTF8, re.escape(self.header))
        return re.sub(pattern, b"\n" * self.header.count(b"\n"), data)


def _best_candidate(head: str, wanted: str | None, dialect: Dialect) -> "_Candidate":
    separators = [dialect.separator or ","]
    if not dialect.separator:
        others = [s for s in SEPARATORS[1:] if s in head]
        # The first wins a tie. Without a header, commas between semicolons are decimal marks.
        separators = separators + others if dialect.has_header else others + separators
    key = wanted if dialect.has_header else None
    return max((_Candidate(head, separator, key) for separator in separators), key=_Candidate.score)


def _is_data(names: list[str], sample: list[list[str]]) -> bool:
    """Whether a would-be header has a number or a date above each column of those."""
    pairs = [(guess_kind([name]), below) for name, below in _above_kinds(names, sample)]
    kinds = [pair[0] for pair in pairs if {"number", "date"}.intersection(pair)]
    return bool(kinds) and "text" not in kinds


def _has_units(sample: list[list[str]]) -> bool:
    """Whether the first row has no number for any of several numeric columns, and some words."""
    units = [cell for cell, below in _above_kinds(sample[0], sample[1:]) if below == "number"]
    is_worded = sum(guess_kind([cell]) == "text" for cell in units) > 1
    return is_worded and not any(re.match(r"\W*\d(?!/)", cell) for cell in units)


def _above_kinds(cells: list[str], rows: list[list[str]]) -> list[tuple[str, Kind]]:
    """Pair each of a row's first cells with the type of the column below it."""
    return [(cell, guess_kind([row[j] for row in rows[:20]])) for j, cell in enumerate(cells[:200])]


class _Candidate:
    """The start of a file as one separator would split it, with the likeliest header."""

    def __init__(self, head: str, separator: str, wanted: str | None) -> None:
        self.separator, self.entries = separator, _first(head, separator, _JUDGED_ROWS)
        widths = Counter(len(entry.cells) for entry in reversed(self.entries))
        self.width, self.agreeing = widths.most_common(1)[0] if widths else (0, 0)
        key = None if wanted is None else normalize_name(wanted)

        def score_of(entry: Entry) -> tuple[bool, ...]:
            names = entry.cells
            is_title = len(names) > 1 and not any(map(str.strip, names[1:]))
            may_name = key is not None and key in normalize_name("".join(names))
            fits = len(names) in (self.width, self.width - 1)
            is_comment = entry.cells[0].startswith(_COMMENT)
            return (
                may_name and key in set(map(normalize_name, _names(entry))),
                not is_title,
                fits,
                len(names) > 1,
                not is_comment,
            )

        self.header = max(self.entries[:MOST_TITLE_LINES], key=score_of, default=None)
        self.is_found = self.header is not None and score_of(self.header)[0]

    def score(self) -> tuple[bool, bool, bool, int]:
        width = len(self.header.cells) if self.header else 0
        splits = width > 1 and width in (self.width, self.width - 1)
        return self.is_found, splits, self.separator != " ", self.agreeing


def _first(text: str, separator: str, count: int) -> list[Entry]:
    """Return the first records that are not blank. `csv` splits them, as it needs no kernel."""
    text = text.replace("\t", " ") if separator == " " else text
    if separator == "\t" and '"' in text:
        tabs = Counter(line.count("\t") for line in text.split("\n", count)[:count] if line)
        text = quote_strays(text.encode(), 1 + tabs.most_common(1)[0][0], is_last=True).decode()
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text))
    csv.field_size_limit(4 * LONGEST_RECORD)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    found, done, size = list[Entry](), 0, 0
    for cells in reader:
        if any(map(str.strip, cells)):
            found.append(Entry(done + 1, reader.line_num, cells[: MOST_COLUMNS + 2]))
            size += len(cells)
        if len(found) == count or size > SAMPLE_CELLS:
            break
        done = reader.line_num
    return found


def _names(header: Entry) -> list[str]:
    first, *rest = header.cells
    return [unescape_formula(name.strip()) for name in (first.removeprefix("# "), *rest)]


def _with_unnamed(names: list[str], rows: list[Entry], head: str) -> list[str]:
    """Reconcile a header with rows that are one cell longer or shorter, if the cause is clear."""
    if rows and len(rows[0].cells) == len(names) - 1 and not names[-1]:
        return names[:-1]  # only the header ends in a separator
    if rows and len(rows[0].cells) == len(names) - 1 and names[0] in _COMMENT:
        return names[1:]  # as NumPy's savetxt writes a header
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
