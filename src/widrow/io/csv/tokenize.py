"""The CSV tokenizer: kernels that split text into cells, with padding, quotes and comments.

The text ends with a line feed, which stops every scan before the end of the array.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Integers
from widrow.io.arrow import as_arrow, strings_over
from widrow.jit import Record, inline, kernel

BAD_QUOTE = -1
ANY_WIDTH = 0
_TAB, _LF, _SPACE, _QUOTE, _HASH, _PERCENT = b'\t\n "#%'
_ILL_QUOTED = re.compile(rb'"(?<![^\t\n]")(?!(?:[^"\t\n]|"")*+" *[\t\n])[^\t\n]*')
_NEXT_LINE = re.compile(rb"\n+(.+)\n")

Bytes = NDArray[np.uint8]


@dataclass
class Tokens(Record):
    """The records that are neither blank nor comments. Cell 0 is empty, and belongs to none."""

    text: Bytes
    ends: NDArray[np.int32]
    """Cell k is text[ends[k]:ends[k + 1]]."""
    spans: NDArray[np.int32]
    """Cell k was data[spans[2k]:spans[2k + 1]] in the source, with its quotes."""
    lines: Integers
    """Each record's line, from 0."""
    widths: Integers
    """Each record's count of cells, or `BAD_QUOTE`."""
    firsts: Integers
    """The index of each record's first cell."""

    @classmethod
    def of(cls, data: bytes, separator: str, width: int) -> "Tokens":
        """A line that begins with # or % is a comment, unless it has `width` cells.

        Only the records of that width keep their cells. With `ANY_WIDTH`, all do, comments too.
        """
        source = np.frombuffer(data, np.uint8)
        most_rows = np.count_nonzero(source == _LF)
        ends = np.zeros(most_rows + np.count_nonzero(source == ord(separator)) + 2, np.int32)
        spans = np.empty(2 * len(ends), np.int32)
        cells = cls(np.empty_like(source), ends, spans, *np.empty((3, most_rows), np.int64))
        rows, count = _tokenize(source, ord(separator), width, cells)
        records = cells.lines[:rows], cells.widths[:rows], cells.firsts[:rows]
        return cls(cells.text, ends[: count + 1], spans, *records)

    @property
    def strings(self) -> Any:
        """Every cell, as Arrow's strings."""
        return strings_over(self.text, self.ends)

    def at(self, places: list[int], width: int) -> Any:
        """Return these columns, one after another. A row of the wrong width has empty cells."""
        indices = np.add.outer(np.array(places, np.int64), self.firsts) * (self.widths == width)
        return self.strings.take(as_arrow(indices.ravel()))

    @inline
    def add(self, k: int, data: Bytes, i: int, separator: int) -> int:
        """Copy the cell at `i` as cell k. Return where it ends, or `BAD_QUOTE`."""
        size = start = np.int64(self.ends[k])
        self.spans[2 * k] = i
        if data[i] == _QUOTE:
            i += 1
            while i < len(data) and (data[i] != _QUOTE or data[i + 1] == _QUOTE):
                self.text[size] = data[i]
                size, i = size + 1, i + 1 + (data[i] == _QUOTE)
            if i == len(data):
                return BAD_QUOTE
            self.spans[2 * k + 1] = i + 1
            i = _past_padding(data, i + 1, separator)
        else:
            while data[i] != separator and data[i] != _LF:
                self.text[size] = data[i]
                size, i = size + 1, i + 1
            while size > start and (self.text[size - 1] == _SPACE or self.text[size - 1] == _TAB):
                size -= 1
            self.spans[2 * k + 1] = self.spans[2 * k] + size - start
        self.ends[k + 1] = size
        return i if data[i] == separator or data[i] == _LF else BAD_QUOTE


@inline
def _past_padding(data: Bytes, i: int, separator: int) -> int:
    while (data[i] == _SPACE or data[i] == _TAB) and data[i] != separator:
        i += 1
    return i


@kernel
def _tokenize(data: Bytes, separator: int, width: int, cells: Tokens) -> tuple[int, int]:
    """Return the counts of records and cells. After a bad quote, go on from the next line."""
    i, line, rows, count = 0, 0, 0, 1
    unless = _LF if separator == _SPACE else separator  # a run of spaces is one separator
    while i < len(data):
        start, first = i, count
        is_comment = data[_past_padding(data, i, unless)] in (_HASH, _PERCENT)
        while True:
            i = _past_padding(data, i, unless)
            if separator == _SPACE and data[i] == _LF:
                break
            i = cells.add(count, data, i, separator)
            count += 1
            if i == BAD_QUOTE or data[i] == _LF:
                break
            i += 1
        found = BAD_QUOTE if i == BAD_QUOTE else count - first
        is_blank = found != BAD_QUOTE and cells.ends[count] == cells.ends[first]
        fits = found == width or (width == ANY_WIDTH and found != BAD_QUOTE)
        if not is_blank and (fits or not is_comment):
            cells.lines[rows], cells.widths[rows], cells.firsts[rows] = line, found, first
            rows += 1
        if is_blank or not fits:
            count = first
        if i == BAD_QUOTE:
            i = start
            while data[i] != _LF:
                i += 1
        i += 1
        for byte in data[start:i]:
            line += byte == _LF
    return rows, count


def quote_strays(data: bytes, width: int, *, is_last: bool) -> bytes:
    """In tab-separated lines, put proper quotes round each cell that merely begins with a quote.

    Many programs never quote such files. A quote is a stray if its line has `width` cells as it
    stands, unless it is still open at the line's end and the next line is not a whole row.
    """

    def quoted(cell: re.Match[bytes]) -> bytes:
        start, end = data.rfind(b"\n", 0, cell.start()) + 1, data.find(b"\n", cell.end())
        following = _NEXT_LINE.match(data, end)
        is_whole = following[1].count(b"\t") >= width - 1 if following else is_last
        is_closed = cell[0].count(b'"') % 2 == 0
        if data.count(b"\t", start, end) == width - 1 and (is_closed or is_whole):
            return b'"%b"' % cell[0].replace(b'"', b'""')
        return cell[0]

    return _ILL_QUOTED.sub(quoted, data) if b'"' in data else data


def complete_size(data: bytes, separator: str) -> int:
    """Return the size of the records before one whose quoted cell is still open at the end."""
    return (
        _complete_size(np.frombuffer(data, np.uint8), ord(separator)) if b'"' in data else len(data)
    )


@kernel
def _complete_size(data: Bytes, separator: int) -> int:
    size, is_inside, may_open = 0, False, True
    for i, byte in enumerate(data):
        if byte == _QUOTE and (is_inside or may_open):
            is_inside, may_open = not is_inside, True  # a doubled quote opens it again
        elif not is_inside:
            may_open = byte in (separator, _LF) or (may_open and byte in (_SPACE, _TAB))
            size = i + 1 if byte == _LF else size
    return size
