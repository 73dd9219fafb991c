"""Blocks that keep their source text, so that a file can be copied with some cells changed."""

import csv
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from widrow.errors import notify
from widrow.io.arrow import as_mask
from widrow.io.block import Block
from widrow.io.csv.sniff import Layout
from widrow.io.csv.tokenize import ANY_WIDTH, Tokens
from widrow.io.values import is_formula
from widrow.jit.math import Samples


@dataclass(frozen=True, kw_only=True)
class TextBlock(Block):
    """The texts of a file's blocks add up to the file: header, comments and all."""

    data: bytes
    first_line: int
    layout: Layout
    decimal: str

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens.of(self.data, self.layout.separator, ANY_WIDTH)

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def written(self, rows: list[int]) -> list[list[str]]:
        """Return every cell, of the columns that are not in use too."""
        lines = (self._lines[k].decode() for k in (self.positions[rows] - self.first_line).tolist())
        split = partial(csv.reader, delimiter=self.layout.separator, skipinitialspace=True)
        return [[cell.strip() for cell in next(split([line.strip(" ")]), [])] for line in lines]

    def blank_rows(self) -> list[int]:
        """Return the lines that may be rows of empty cells, which reading passes over."""
        separator, lines = self.layout.separator.encode(), self._lines
        start = max(self.layout.header_end + 1 - self.first_line, 0)
        if len(lines) - start == len(self.positions):
            return []
        tokens, line_ends = self._tokens, np.cumsum([len(line) + 1 for line in lines])
        stops = tokens.spans[2 * (tokens.firsts + tokens.widths) - 1]
        last_lines = np.searchsorted(line_ends, stops, "right")
        used = {n for span in zip(tokens.lines, last_lines + 1, strict=True) for n in range(*span)}
        return [
            self.first_line + n
            for n in range(start, len(lines))
            if n not in used and (len(self.layout.names) == 1 or separator in lines[n].strip(b" "))
        ]

    def replaced(self, names: list[str], numbers: Samples) -> str:
        """Return the text with rows × `names` of new numbers. NaN leaves a cell as it is."""
        tokens, is_new = self._tokens, ~np.isnan(numbers)
        rows = np.searchsorted(tokens.lines, self.positions - self.first_line)
        cells = np.add.outer(tokens.firsts[rows], [self.layout.names.index(k) for k in names])
        spelled = map(self._spelled, numbers[is_new].tolist())
        edits = self._escaped_formulas() | dict(zip(cells[is_new].tolist(), spelled, strict=True))
        parts, done, spans = list[bytes](), 0, tokens.spans.tolist()
        for cell in sorted(edits):
            parts += self.data[done : spans[2 * cell]], edits[cell]
            done = spans[2 * cell + 1]
        return (b"".join(parts) + self.data[done:]).decode()

    def _spelled(self, number: float) -> bytes:
        text = repr(number).replace(".", self.decimal)
        return (f'"{text}"' if self.layout.separator in text else text).encode()

    def _escaped_formulas(self) -> dict[int, bytes]:
        """Return each cell that a spreadsheet would run, with an apostrophe before its text."""
        import pyarrow.compute as pc

        edits, strings, spans = {}, self._tokens.strings, self._tokens.spans
        may_run = pc.match_substring_regex(strings, r"(?s)^\t|^ *(?:[=@]|[-+].*[^\d.,])")
        for cell in np.flatnonzero(as_mask(may_run)).tolist():
            if is_formula(strings[cell].as_py()):
                written = self.data[spans[2 * cell] : spans[2 * cell + 1]]
                edits[cell] = b"\"'" + written[1:] if written.startswith(b'"') else b"'" + written
        if edits:
            notify("Text that a spreadsheet would run as a formula now has a leading apostrophe.")
        return edits
