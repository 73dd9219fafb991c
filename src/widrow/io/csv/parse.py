"""The CSV parser, which turns chunks of text into blocks of rows.

There are two fast paths, for a chunk in which every line is a well-formed row: `scan`, and Arrow's
parser. Any other chunk goes through `Tokens`, which is under half as fast as Arrow but knows each
row's line, skips blank lines and comments, and finds the bad rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from widrow.errors import InputError
from widrow.io import chunks
from widrow.io.block import Block, Dialect, check_unique, located
from widrow.io.chunks import Chunk, Chunks, count_lines
from widrow.io.convert import WIDE, Converter
from widrow.io.csv.rewrite import TextBlock
from widrow.io.csv.scan import scan
from widrow.io.csv.sniff import SAMPLE_CELLS, Layout
from widrow.io.csv.tokenize import BAD_QUOTE, Tokens, complete_size, quote_strays
from widrow.io.table import Coded, Table
from widrow.io.values import MISSING_NUMBER, ColumnType, Kind, NumberFormat

_COMMENT = rb"(?m)^(?:# |%)"
_LEAST_SCANNED = 1 << 19
"""In bytes. A small file is parsed sooner than a kernel is loaded."""
_Parse = Callable[[bytes, Converter], dict[int, Any] | None]
_NULLS = [spelling for word in MISSING_NUMBER for spelling in (word, word.upper(), word.title())]


class CsvSource:
    """A text file or stream with a line for each row. `unit` is what its user calls a line."""

    def __init__(
        self, text: Chunks, wanted: str | None, dialect: Dialect, remedy: str, unit: str = "line"
    ) -> None:
        self._text, self._decimal, self._remedy = text, dialect.decimal, remedy
        self._unit = f"{text.name}, {unit}"
        text.wait_until(lambda head: Layout.has_rows(head, wanted, dialect))
        try:
            self._layout = layout = Layout.sniff(text.head.decode(), wanted, dialect)
        except InputError as error:
            raise located(error, text.name) from None
        self._places = {name: j for j, name in enumerate(layout.names) if name}
        self._repeated = {name for name, count in Counter(layout.names).items() if count > 1}
        self.types = {name: ColumnType.infer(name, self._sampled(name)) for name in self._places}
        self.is_empty = not text.head.split(b"\n", layout.header_end)[-1].strip()

    def blocks(
        self, kinds: dict[str, Kind], *, adds_columns: bool = False, keep: Collection[str] = ()
    ) -> Iterator[Block]:
        check_unique(kinds, self._repeated, self._text.name)
        numeric = [k for k in kinds if kinds[k] == "number" or self.types[k].is_numeric]
        sampled = map(self._sampled, numeric)
        notation = NumberFormat.infer(sampled, self._layout.separator, self._decimal)
        converter = Converter(kinds, self.types, notation, self._remedy, keep=keep)
        blocks = chunks.parsed(self._records(), partial(self._block, converter))
        return map(converter.with_late_columns, blocks)

    def _sampled(self, name: str) -> list[str]:
        return [cells[self._places[name]] for cells in self._layout.sample]

    def _records(self) -> Iterator[Chunk]:
        """Hold back a record whose quoted cell goes on into the next chunk."""
        held, line, separator = b"", 1, self._layout.separator
        for chunk in self._text.chunks():
            if chunk.data or chunk.is_last:
                data = chunk.data.replace(b"\t", b" ") if separator == " " else chunk.data
                chunk = chunk._replace(data=held + data, line=line if held else chunk.line)
                chunk, held = self._split(chunk) if b'"' in chunk.data else (chunk, b"")
                line = chunk.line + count_lines(chunk.data) if held else line
            yield chunk

    def _split(self, chunk: Chunk) -> tuple[Chunk, bytes]:
        """Return a chunk's complete records, and the rest."""
        above, separator = self._above(chunk), self._layout.separator
        data = chunk.data[len(above) :]
        if separator == "\t":
            data = quote_strays(data, len(self._layout.names), is_last=chunk.is_last)
        size = complete_size(data, separator)
        if chunk.is_last or len(data) - size > chunks.LONGEST_RECORD:
            size = len(data)  # the quote will not close, so let it be a fault
        return chunk._replace(data=above + data[:size]), data[size:]

    def _above(self, chunk: Chunk) -> bytes:
        """Return the header and the lines before it, if the chunk has them."""
        count = self._layout.header_end if chunk.line == 1 else 0
        return b"".join(line + b"\n" for line in chunk.data.split(b"\n", count)[:count])

    def _block(self, converter: Converter, chunk: Chunk) -> Block:
        above = self._above(chunk)
        data, line = chunk.data[len(above) :], chunk.line + above.count(b"\n")
        if not (block := self._parse_fast(self._scanned, data, line, converter)):
            data = self._layout.without_headers(data)
            block = self._parse_fast(self._parsed_by_arrow, data, line, converter)
        block = block or self._parse_general(data, line, converter)
        return TextBlock(
            **vars(replace(block, share_read=chunk.share_read, is_last=chunk.is_last)),
            data=chunk.data,
            first_line=chunk.line,
            layout=self._layout,
            decimal=converter.format.decimal or ".",
        )

    def _parse_fast(
        self, parse: _Parse, data: bytes, line: int, converter: Converter
    ) -> Block | None:
        """Return None for a chunk in which `parse` might differ from `_parse_general`."""
        is_unsure = not converter.format.point and b"." in data
        if self._layout.separator == " " or is_unsure or len(converter.kinds) > WIDE:
            return None
        if not (columns := parse(data, converter)):
            return None
        rows = len(next(iter(columns.values())))
        table, faults = converter.table(
            {k: columns[self._places[k]] for k in converter.kinds}, rows
        )
        is_sound = not (faults or _may_have_blank_row(table))
        return Block(table, self._unit, np.arange(line, line + rows)) if is_sound else None

    def _scanned(self, data: bytes, converter: Converter) -> dict[int, Any] | None:
        numeric = [self._places[k] for k in converter.kinds if converter.is_plain_number(k)]
        textual = [*{self._places[k] for k in converter.kinds}.difference(numeric)]
        separator, point = self._layout.separator, converter.format.decimal or "."
        if len(data) < _LEAST_SCANNED or not numeric or separator in f"{point}-0123456789":
            return None
        return scan(data, separator, point, len(self._layout.names), numeric, textual)

    def _parsed_by_arrow(self, data: bytes, converter: Converter) -> dict[int, Any] | None:
        if _has_odd_quote(data, self._layout.separator):
            return None
        types, coded = {}, pa.dictionary(pa.int32(), pa.string())
        for name, kind in list(converter.kinds.items()):
            as_text = pa.string() if kind == "number" else coded
            types[str(self._places[name])] = (
                pa.float64() if converter.is_plain_number(name) else as_text
            )
        with suppress(pa.ArrowInvalid):
            parsed = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(self._layout.names)))),
                    use_threads=False,
                    block_size=len(data) + 1,
                ),
                pyarrow.csv.ParseOptions(delimiter=self._layout.separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    include_columns=list(types),
                    null_values=_NULLS,
                    decimal_point=converter.format.decimal or ".",
                ),
            )
            if parsed.num_rows == count_lines(data):
                return {int(key): parsed[key] for key in types}
        return None

    def _parse_general(self, data: bytes, line: int, converter: Converter) -> Block:
        separator, width = self._layout.separator, len(self._layout.names)
        cells = Tokens.of(data, separator, width)
        if len(cells.lines) * len(converter.kinds) > 20 * len(data) + SAMPLE_CELLS:
            row = int(np.argmax(cells.widths != width))  # too many to fill out with empty cells
            place = f"{self._unit} {line + cells.lines[row]}"
            raise located(_width_error(cells.widths[row], width, separator), place)
        strings = cells.at([self._places[name] for name in converter.kinds], width)
        table, faults = converter.table_of(strings, len(cells.lines))
        for row in np.flatnonzero(cells.widths != width).tolist():
            faults[row] = _width_error(cells.widths[row], width, separator)
        block = Block(table, self._unit, line + cells.lines, faults=faults)
        if faults and re.search(
            _COMMENT, data
        ):  # a comment may happen to have as many commas as a row
            lines = data.split(b"\n")
            comments = [row for row in faults if re.match(_COMMENT, lines[cells.lines[row]])]
            return block.take(np.delete(np.arange(table.length), comments))
        return block


def _has_odd_quote(data: bytes, separator: str) -> bool:
    """Whether a quote follows padding, or the last line leaves one open."""
    if b'"' not in data:
        return False
    last = data[data.rfind(b"\n", 0, -1) + 1 :]
    return f'{separator} "'.encode() in data or complete_size(last, separator) < len(last)


def _width_error(found: int, width: int, separator: str) -> InputError:
    if found == BAD_QUOTE:
        return InputError(
            "A quote here does not close at the end of its cell."
            " Close it, and double any quote inside the cell."
        )
    return InputError(
        f"The header has {width} fields, but this row has {found}. Fix the row, and put any cell"
        f" that holds {separator!r} in quotes."
    )


def _may_have_blank_row(table: Table) -> bool:
    is_blank = np.ones(table.length, np.bool_)
    for column in table.columns.values():
        if isinstance(column, Coded):
            is_blank &= np.array([value is None for value in column.values])[column.codes]
        elif isinstance(column, np.ndarray):
            is_blank &= np.isnan(column)
        if not is_blank.any():
            return False
    return True
