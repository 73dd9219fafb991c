"""Type conversion for whole columns: the vectorised form of `values`."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.io.arrow import as_array, as_arrow, as_mask, from_arrow
from widrow.io.block import Faults
from widrow.io.table import Coded, Column, Opaque, Table, as_coded
from widrow.io.values import AmbiguousNumber, Kind, NumberFormat

WIDE = 2_000
"""Above this many columns, they are converted together."""


@dataclass(frozen=True)
class Converter:
    """Converts columns to their `kinds`.

    `remedy` says what to do about a cell that should be a number and isn't."""

    kinds: dict[str, Kind]
    notation: NumberFormat
    remedy: str

    def table(self, arrays: dict[str, Any], rows: int) -> tuple[Table, Faults]:
        """Convert Arrow's arrays. A bad cell becomes NaN, and each row's first is a fault."""
        faults: Faults = {}
        columns = {name: self._column(arrays[name], name, faults) for name in self.kinds}
        return Table(rows, columns), faults

    def table_of(self, cells: Any, rows: int) -> tuple[Table, Faults]:
        """Convert one array of strings that holds the columns one after another."""
        read: dict[str, Any] = {}
        if len(self.kinds) > WIDE:  # a call for each column would cost more than its few cells
            numbers, rest = _plain_numbers(cells, self.notation)
            unread = set(np.floor_divide(rest, max(rows, 1)).tolist())
            for j, (name, kind) in enumerate(self.kinds.items()):
                if kind == "number" and j not in unread:
                    read[name] = numbers[j * rows : (j + 1) * rows]
        starts = {name: j * rows for j, name in enumerate(self.kinds) if name not in read}
        return self.table(read | {k: cells.slice(j, rows) for k, j in starts.items()}, rows)

    def _column(self, array: Any, name: str, faults: Faults) -> Column:
        if isinstance(array, np.ndarray):
            return array
        kind, notation = self.kinds[name], self.notation
        is_text = array.type == pa.string() or pa.types.is_dictionary(array.type)
        if kind in ("number", "flag", "empty") and not is_text:
            return from_arrow(array if array.type == pa.float64() else array.cast("f8", safe=False))
        if kind == "number" and array.type == pa.string():
            numbers, rest = _plain_numbers(array, notation)
            if len(rest):
                cells = as_coded(from_arrow(array.take(as_arrow(rest))), name)
                numbers[rest] = self._each(cells, notation.number, name, rest, faults)
            return numbers
        cells = as_coded(from_arrow(array if is_text else array.cast(pa.string())), name)
        if kind == "date":
            return Opaque(len(cells), cells=cells)
        if kind == "text":
            levels = [(cell and notation.text(cell)) or None for cell in cells.values]
            return Coded(cells.codes, levels, is_categorical=True)
        read = notation.flag if kind == "flag" else notation.number
        return self._each(cells, read, name, np.arange(len(cells)), faults)

    def _each(
        self, cells: Coded, read: Callable[[str], Any], name: str, rows: Any, faults: Faults
    ) -> Floats:
        """Read each distinct cell once."""
        numbers, errors = np.full(len(cells.values), math.nan), {}
        for code, cell in enumerate(cells.values):
            try:
                numbers[code] = read(cell or "")
            except ValueError as error:
                remedy = "" if isinstance(error, AmbiguousNumber) else f" {self.remedy}"
                errors[code] = InputError(f"{error}{remedy}", column=name)
        is_bad = np.isin(cells.codes, list(errors))
        for row, code in zip(rows[is_bad].tolist(), cells.codes[is_bad].tolist(), strict=True):
            faults.setdefault(row, errors[code])
        return numbers.take(cells.codes)


def _plain_numbers(cells: Any, notation: NumberFormat) -> tuple[Floats, Any]:
    """The fast path for unambiguous numbers. Also return the rows that it did not convert."""
    import pyarrow.compute as pc

    if notation.point == ".":
        with suppress(pa.ArrowInvalid):
            return as_array(cells.cast(pa.float64())), []
    pattern, replacements = notation.plain()
    is_plain = as_mask(pc.match_substring_regex(cells, pattern))
    cells, numbers = cells.filter(as_arrow(is_plain)), np.empty(len(cells))
    text = bytes(cells.buffers()[2] or b"")
    for old, new in replacements:
        if old.encode() in text:
            cells = pc.replace_substring(cells, old, new)
    numbers[is_plain] = as_array(cells.cast(pa.float64()))
    return numbers, np.flatnonzero(~is_plain)
