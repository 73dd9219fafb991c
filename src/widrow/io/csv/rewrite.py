"""Blocks that keep their source text, so that a file can be copied with some cells changed."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from widrow.errors import notify
from widrow.io.block import Block
from widrow.io.csv.sniff import Layout, entries
from widrow.jit.math import Samples


@dataclass(frozen=True, kw_only=True)
class TextBlock(Block):
    """The texts of a file's blocks add up to the file: header, comments and all."""

    data: bytes
    first_line: int
    layout: Layout
    decimal: str

    @cached_property
    def text(self) -> str:
        return self.data.decode()

    def blank_rows(self) -> list[int]:
        """Return the lines that may be rows of empty cells, which reading passes over."""
        separator, lines = self.layout.separator, self.text.split("\n")[:-1]
        start = max(self.layout.header_end + 1 - self.first_line, 0)
        if len(lines) - start == len(self.positions):
            return []
        used = {n for e in entries(self.text, separator) for n in range(e.line - 1, e.last_line)}
        return [
            self.first_line + n
            for n in range(start, len(lines))
            if n not in used and (len(self.layout.names) == 1 or separator in lines[n].strip(" "))
        ]

    def replaced(self, names: list[str], numbers: Samples) -> str:
        """Return the text with rows × `names` of new numbers. NaN leaves a cell as it is."""
        places = [self.layout.names.index(name) for name in names]
        cell, between = self._cell(), self._between()
        cells = (f" *+({cell})" if j in places else cell for j in range(max(places) + 1))
        row = re.compile(between.join(cells))
        starts = [0, *accumulate(len(line) + 1 for line in self.text.split("\n"))]
        parts, done = list[str](), 0
        ordered = numbers[:, np.argsort(places)].tolist()
        for line, values in zip(self.positions.tolist(), ordered, strict=True):
            found = row.match(self.text, starts[line - self.first_line])
            assert found  # the reader has counted this row's cells
            for group, value in enumerate(values, start=1):
                if value == value:
                    parts += self.text[done : found.start(group)], self._spelled(value)
                    done = found.end(group)
        return self._without_formulas("".join(parts) + self.text[done:])

    def _cell(self) -> str:
        return rf' *+(?:"(?:[^"]|"")*+")?+[^{self._between()}\n]*+'

    def _between(self) -> str:
        return re.escape(self.layout.separator)

    def _spelled(self, number: float) -> str:
        text = repr(number).replace(".", self.decimal)
        return f'"{text}"' if self.layout.separator in text else text

    def _without_formulas(self, text: str) -> str:
        """Put an apostrophe before each cell that a spreadsheet would run."""
        between = self._between()
        number = rf"(?:[\d.,:%' ]*(?:e[-+]?\d+)?|inf|nan)\"? *(?:{between}|$)"
        formula = re.compile(rf' *"?(?=[=@]|[-+](?!{number}))', re.I | re.M)
        if not re.search(rf"[\n{between}]{formula.pattern}", "\n" + text, formula.flags):
            return text

        def escape_formula(cell: re.Match[str]) -> str:
            if not (start := formula.match(cell[0])):
                return cell[0]
            notify("Text that a spreadsheet would run as a formula now has a leading apostrophe.")
            return f"{start[0]}'{cell[0][start.end() :]}"

        return re.sub(self._cell(), escape_formula, text)
