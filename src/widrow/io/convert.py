"""Type conversion for whole columns: the vectorised form of `values`."""

import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.io.arrow import as_array, as_arrow, as_mask, from_arrow, is_plain
from widrow.io.block import Block, Faults
from widrow.io.table import MISSING, SAMPLE_ROWS, Coded, Column, Opaque, Table, as_coded
from widrow.io.units import SECONDS
from widrow.io.values import (
    ColumnType,
    ExplainedError,
    Kind,
    NumberFormat,
    date_name_rank,
    iso_date,
)

WIDE = 2_000
"""Above this many columns, they are converted together."""


def type_of(name: str, array: Any) -> ColumnType:
    """Infer a column's type from Arrow's type for it and from its first cells that have a value."""
    stored, types = array.type, pa.types
    if len(array) and array.null_count == len(array):
        return ColumnType("empty")
    if _is_text(stored) and not types.is_dictionary(stored):
        return ColumnType.infer(name, first_cells(array) or [""] * bool(len(array)))
    if types.is_duration(stored):
        return ColumnType("number", SECONDS, is_numeric=False)
    if not _is_number(stored):
        return ColumnType(
            "flag" if types.is_boolean(stored) else "date" if types.is_temporal(stored) else "text"
        )
    may_be_id = not types.is_floating(stored) and stored.bit_width >= 64
    if may_be_id or date_name_rank(name):
        return ColumnType.infer(name, first_cells(array.slice(0, SAMPLE_ROWS).cast(pa.string())))
    return ColumnType("number", is_numeric=True)


def first_cells(array: Any) -> list[str]:
    """Return the first cells of an array of text that have a value."""
    if not _is_text(array.type):
        return []
    cells = as_coded(from_arrow(array), None)
    has_value = np.array([(v or "").strip().lower() not in MISSING for v in cells.values])
    return [cells.values[k] for k in cells.codes[has_value[cells.codes]][:SAMPLE_ROWS].tolist()]


@dataclass(frozen=True)
class _Unconverted:
    """The cells of a column that is kept, or was empty when its block was parsed."""

    array: Any

    def __getitem__(self, rows: Any) -> "_Unconverted":
        return _Unconverted(self.array.take(as_arrow(np.arange(len(self.array))[rows])))


@dataclass
class Converter:
    """Converts columns to their `kinds`. One that is "empty" is left out until it has a value."""

    kinds: dict[str, Kind]
    types: dict[str, ColumnType]
    """What the file's first rows hold."""
    format: NumberFormat
    remedy: str
    """What to do about a cell that should be a number and isn't."""
    keeps_text: bool = False
    """Whether categories stay as they are stored, even one that reads NA."""
    keep: Collection[str] = ()
    """The columns that go to `Block.verbatim` too. One that goes only there is "unused"."""

    def is_plain_number(self, name: str) -> bool:
        found = self.types[name]
        is_plain = found.kind != "empty" and not found.unit and name not in self.keep
        return self.kinds[name] == "number" and is_plain

    def table(self, arrays: dict[str, Any], rows: int) -> tuple[Table, Faults]:
        """Convert Arrow's arrays. A bad cell becomes NaN, and each row's first is a fault."""
        faults: Faults = {}
        columns: dict[str, Any] = {
            name: _Unconverted(array)
            if self._is_late(name) or name in self.keep
            else self._column(array, name, faults)
            for name, array in arrays.items()
        }
        return Table(rows, columns), faults

    def table_of(self, cells: Any, rows: int) -> tuple[Table, Faults]:
        """Convert one array of strings that holds the columns one after another."""
        read: dict[str, Any] = {}
        if len(self.kinds) > WIDE:  # a call for each column would cost more than its few cells
            numbers, rest = _plain_numbers(cells, self.format)
            unread = set(np.floor_divide(rest, max(rows, 1)).tolist())
            for j, name in enumerate(self.kinds):
                if j not in unread and self.is_plain_number(name):
                    read[name] = numbers[j * rows : (j + 1) * rows]
        starts = {name: j * rows for j, name in enumerate(self.kinds) if name not in read}
        return self.table(read | {k: cells.slice(j, rows) for k, j in starts.items()}, rows)

    def with_late_columns(self, block: Block) -> Block:
        """Convert the columns that were empty so far. This must take the blocks in order."""
        columns: dict[str, Any] = dict(block.table.columns)
        faults = dict(block.faults)
        verbatim = {name: self._verbatim(columns[name].array, name) for name in self.keep}
        for name in [name for name in columns if isinstance(columns[name], _Unconverted)]:
            array = columns.pop(name).array
            if self.kinds.get(name) == "unused":
                continue
            if self._is_late(name) and len(array):
                is_text = _is_text(array.type) and not self.keeps_text
                found = (
                    ColumnType.infer(name, first_cells(array) or [""])
                    if is_text
                    else type_of(name, array)
                )
                # The threads that parse look at `types` first, so it changes last.
                self.kinds[name] = "number" if self.kinds.get(name) == "number" else found.kind
                self.types[name] = found
            if not self._is_late(name):
                columns[name] = self._column(array, name, faults)
            elif self.kinds.get(name) == "number":
                columns[name] = np.full(len(array), np.nan)
        table = replace(block.table, columns=columns)
        return replace(block, table=table, faults=faults, verbatim=verbatim)

    def _verbatim(self, array: Any, name: str) -> Any:
        """Return a text file's cells as text, and any other's in their stored type."""
        if not is_plain(stored := array.type):
            raise InputError(f"`keep` can't copy cells of type {stored}.", column=name)
        stored = stored.value_type if pa.types.is_dictionary(stored) else stored
        array = array.cast(stored if self.keeps_text and not _is_text(stored) else pa.string())
        return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

    def _is_late(self, name: str) -> bool:
        is_empty = name not in self.types or self.types[name].kind == "empty"
        return is_empty and self.kinds.get(name, "empty") in ("empty", "number")

    def _column(self, array: Any, name: str, faults: Faults) -> Column:
        if isinstance(array, np.ndarray):
            return array
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        kind, is_text = self.kinds[name], _is_text(array.type)
        if not (is_text or _reads_as_text(array.type, kind)):
            return _stored(array, kind)
        if kind == "number" or not is_text:
            array = array.cast(pa.string())
        if kind == "number":
            unit = self.types[name].unit
            numbers, rest = _measurements(array, unit, self.format)
            if len(rest):
                cells = as_coded(from_arrow(array.take(as_arrow(rest))), name)
                read = partial(self.format.measurement, unit=unit)
                numbers[rest] = self._each(cells, read, name, rest, faults)
            return numbers
        cells = as_coded(from_arrow(array), name)
        if kind == "flag":
            return self._each(cells, self.format.flag, name, np.arange(len(cells)), faults)
        if kind == "date":
            return Opaque(len(cells), cells=Coded(cells.codes, list(map(iso_date, cells.values))))
        if not (is_text and self.keeps_text):
            cells = Coded(cells.codes, [(v and self.format.text(v)) or None for v in cells.values])
        return replace(cells, is_categorical=True)

    def _each(
        self, cells: Coded, read: Callable[[str], Any], name: str, rows: Any, faults: Faults
    ) -> Floats:
        """Read each distinct cell once."""
        numbers, errors = np.full(len(cells.values), math.nan), {}
        for code, cell in enumerate(cells.values):
            try:
                numbers[code] = read(cell or "")
            except ValueError as error:
                remedy = "" if isinstance(error, ExplainedError) else f" {self.remedy}"
                errors[code] = InputError(f"{error}{remedy}", column=name)
        is_bad = np.isin(cells.codes, list(errors))
        for row, code in zip(rows[is_bad].tolist(), cells.codes[is_bad].tolist(), strict=True):
            faults.setdefault(row, errors[code])
        return numbers.take(cells.codes)


def _is_text(stored: Any) -> bool:
    stored = stored.value_type if pa.types.is_dictionary(stored) else stored
    return str(stored) in ("string", "large_string", "string_view")


def _is_number(stored: Any) -> bool:
    types = pa.types
    return bool(types.is_integer(stored) or types.is_floating(stored) or types.is_decimal(stored))


def _reads_as_text(stored: Any, kind: Kind) -> bool:
    """Whether stored values go through their text, so as to match those of a text file."""
    if kind == "text":
        return pa.types.is_boolean(stored) or (
            _is_number(stored) and not pa.types.is_floating(stored)
        )
    return kind == "date" and _is_number(stored)


def _stored(array: Any, kind: Kind) -> Column:
    """Convert a column that its file stores with a type."""
    column = from_arrow(array)
    if kind == "number" and isinstance(column, Opaque) and pa.types.is_duration(array.type):
        return column.cells / np.timedelta64(1, "s")  # type: ignore[no-any-return]
    if kind == "text" and not isinstance(column, Opaque):
        return replace(as_coded(column, None), is_categorical=True)
    is_numeric = _is_number(array.type) or array.type in (pa.bool_(), pa.null())
    return (
        as_array(array.cast("f8", safe=False))
        if is_numeric and isinstance(column, Coded)
        else column
    )


def _measurements(cells: Any, unit: str, notation: NumberFormat) -> tuple[Floats, Any]:
    """As `_plain_numbers`, for cells that begin or end with this unit."""
    import pyarrow.compute as pc

    if not unit:
        return _plain_numbers(cells, notation)
    numbers, is_done = np.empty(len(cells)), np.zeros(len(cells), np.bool_)
    if unit != SECONDS:
        sign = re.sub(r"[.$^]", r"\\\g<0>", unit)
        is_done = as_mask(pc.match_substring_regex(cells, rf"^-?{sign} ?[\d.,]+$|\d ?{sign}$"))
        bare = pc.utf8_trim_whitespace(
            pc.replace_substring(cells.filter(as_arrow(is_done)), unit, "", max_replacements=1)
        )
        rows, (found, rest) = np.flatnonzero(is_done), _plain_numbers(bare, notation)
        numbers[rows], is_done[rows[rest]] = found / (100 if unit == "%" else 1), False
    return numbers, np.flatnonzero(~is_done)


def _plain_numbers(cells: Any, notation: NumberFormat) -> tuple[Floats, Any]:
    """The fast path for unambiguous numbers. Also return the rows that it did not convert."""
    import pyarrow.compute as pc

    if notation.point == ".":
        with suppress(pa.ArrowInvalid):
            return as_array(cells.cast(pa.float64())), []
    pattern, replacements = notation.plain()
    is_plain = as_mask(pc.match_substring_regex(cells, pattern))
    cells, numbers = cells.filter(as_arrow(is_plain)), np.zeros(len(cells))
    text = bytes(cells.buffers()[2] or b"")
    for old, new in replacements:
        if old.encode() in text:
            cells = pc.replace_substring(cells, old, new)
    numbers[is_plain] = as_array(cells.cast(pa.float64()))
    return numbers, np.flatnonzero(~is_plain)
