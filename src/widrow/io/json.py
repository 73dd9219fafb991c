"""JSON Lines, or a JSON array of objects. Each key is a column.

The fast path is Arrow's parser, for a chunk with the keys and types that were met before. Any
other chunk goes through the `json` module.
"""

import codecs
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from numpy.typing import NDArray

from widrow.arrays import Integers
from widrow.errors import InputError, notify, quoted
from widrow.io import chunks
from widrow.io.arrow import as_strings
from widrow.io.block import Block, Faults
from widrow.io.chunks import Chunk, Chunks
from widrow.io.convert import Converter
from widrow.io.csv.sniff import MOST_COLUMNS, SAMPLE_CELLS
from widrow.io.table import SAMPLE_ROWS
from widrow.io.values import ColumnType, Kind, NumberFormat
from widrow.jit import kernel

MOST_DEPTH = 32
_MOST_ABSENT = 500
_COMMENTS = (b"#", b"//", b"```")
_PREAMBLE = re.compile(rb"(?:\s*+(?:#|//|```).*+)*+\s*")
_START = re.compile(_PREAMBLE.pattern + rb'\{\s*["}]')
_DOCUMENT = re.compile(rb'\[\s*\{\s*["}]|\{ *\n\s*"')
_ONE_A_LINE = "JSON must be an array of objects, or have one whole object on each line."
_LF, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'\n "\\,{}[]'

Path = tuple[str, ...]
Row = dict[Path, Any]
"""An object's values, by the keys that lead to each."""


def is_json(head: bytes) -> bool:
    return bool(_START.match(head))


class ObjectLines:
    """Puts each object of an array, or of indented JSON, on one line. Other text is unchanged."""

    def __init__(self, name: str) -> None:
        self.is_active: bool | None = None
        self._name, self._start, self._state = name, b"", np.zeros(4, np.int64)

    def __call__(self, data: bytes, is_last: bool) -> bytes:
        if self.is_active is None:
            data, self._start = self._start + data, b""
            bare = _PREAMBLE.sub(b"", data.removeprefix(codecs.BOM_UTF8), count=1)
            if not is_last and len(bare) < 1000 and not bare.strip(b"[{ \t\n"):
                self._start = data  # too little has come to tell
                return b""
            self.is_active = bool(_DOCUMENT.match(bare))
            data = bare if self.is_active else data
        if not self.is_active:
            return data
        lines = np.empty(2 * len(data), np.uint8)
        size = _one_a_line(np.frombuffer(data, np.uint8), lines, self._state)
        if is_last and self._state.any():
            raise InputError(f"{self._name} is damaged or cut short: its brackets don't close.")
        return lines[:size].tobytes()


@kernel
def _one_a_line(data: NDArray[np.uint8], out: NDArray[np.uint8], state: Integers) -> int:
    """Copy the objects without the outer array's punctuation. Return the size of the copy."""
    depth, open_arrays, in_string, is_escaped = state[0], state[1], state[2], state[3]
    size = 0
    for i in range(len(data)):
        byte = data[i]
        if in_string:
            in_string = int(byte != _QUOTE or is_escaped == 1)
            is_escaped = int(byte == _BACKSLASH and is_escaped == 0)
        elif byte <= _SPACE:
            continue
        elif depth == 0 and byte in (_OPEN_LIST, _COMMA, _CLOSE_LIST):
            open_arrays += int(byte == _OPEN_LIST) - int(byte == _CLOSE_LIST)
            continue
        else:
            in_string = int(byte == _QUOTE)
            depth += int(byte == _OPEN) - int(byte == _CLOSE)
        out[size], out[size + 1] = byte, _LF
        size += 1 + int(byte == _CLOSE and depth == 0 and in_string == 0)
    state[0], state[1], state[2], state[3] = depth, open_arrays, in_string, is_escaped
    return size


class JsonSource:
    """A nested key is a column such as "wind.speed". An absent key is a missing cell."""

    is_empty = False

    def __init__(self, text: Chunks, unit: str, decimal: str | None, remedy: str) -> None:
        self._text, self._remedy, self._unit = text, remedy, f"{text.name}, {unit}"
        sample: dict[Path, list[Any]] = {}
        cells, rows = 0, 0
        for line in islice(filter(bytes.strip, text.head.split(b"\n")), SAMPLE_ROWS):
            with suppress(InputError):  # reading the rows will name the line
                for path, value in (row := _row(line)).items():
                    sample.setdefault(path, []).append(value)
                cells, rows = cells + len(row), rows + 1
            if cells > SAMPLE_CELLS:
                break
        if not sample or len(sample) > MOST_COLUMNS:
            problem = f"The first rows must have from 1 to {MOST_COLUMNS:,} keys."
            raise InputError(f"{text.name}: {problem} {_ONE_A_LINE}")
        self._is_one_object = rows == 1
        self._most_keys = _MOST_ABSENT + cells / rows
        self._fields = {path: _arrow_type(values) for path, values in sample.items()}
        """Arrow's type for each key so far. Threads share it, so it is replaced and not changed."""
        self._is_ragged = len(sample) > self._most_keys
        written, parents = {}, _parents(sample)
        for path, values in sample.items():
            if any(isinstance(value, list) for value in values):
                notify(f"Column {quoted('.'.join(path))} holds lists, so it is left out.")
            elif path not in parents:
                written[".".join(path)] = list(map(_as_cell, values))
        self.types = {name: ColumnType.infer(name, cells) for name, cells in written.items()}
        numeric = (written[name] for name in written if self.types[name].is_numeric)
        self._format = NumberFormat.infer(numeric, ",", decimal)

    def explain(self, error: InputError) -> InputError:
        """Add to the error for an absent key, if the table may be wrapped in one object."""
        found = error.problem if self.types else "No key holds a number or text."
        return InputError(f"{found} {_ONE_A_LINE}") if self._is_one_object else error

    def expect(self, name: str) -> None:
        """Make a column of a key that the first rows lack."""
        self.types[name] = ColumnType("empty")

    def blocks(
        self, kinds: dict[str, Kind], *, adds_columns: bool = False, keep: Collection[str] = ()
    ) -> Iterator[Block]:
        if len(kinds) > self._most_keys:
            raise InputError(
                f"{self._text.name}: A row may lack up to {_MOST_ABSENT:,} of the keys in use."
                " List some in `features`, or save sparse rows as SVMlight."
            )
        unused = {*map(".".join, self._fields), *self.types} - kinds.keys()

        def is_wanted(name: str) -> bool:
            return name in kinds or (adds_columns and name not in unused)

        converter = Converter(kinds, self.types, self._format, self._remedy, keep=keep)
        parse = partial(self._block, converter, is_wanted)
        return map(converter.with_late_columns, chunks.parsed(self._text.chunks(), parse))

    def _block(self, converter: Converter, is_wanted: Callable[[str], bool], chunk: Chunk) -> Block:
        ends = np.flatnonzero(np.frombuffer(chunk.data, np.uint8) == ord("\n"))
        lines = np.flatnonzero(np.diff(ends, prepend=-1) > 1)
        kinds = dict(converter.kinds)
        arrays, faults = self._parse_fast(chunk.data, kinds, len(lines)), Faults()
        if arrays is None:
            arrays, lines, faults = self._parse_general(chunk.data, kinds, is_wanted)
        absent = dict.fromkeys(kinds, pa.nulls(len(lines), pa.string()))
        wanted = {name: array for name, array in arrays.items() if is_wanted(name)}
        table, bad_cells = converter.table(absent | wanted, len(lines))
        block = Block(table, self._unit, chunk.line + lines, chunk.share_read, bad_cells | faults)
        return replace(block, is_last=chunk.is_last)

    def _parse_fast(self, data: bytes, kinds: dict[str, Kind], rows: int) -> dict[str, Any] | None:
        fields = self._fields
        if self._is_ragged:  # reading every key would fill memory with nulls
            fields = {path: stored for path, stored in fields.items() if ".".join(path) in kinds}
        schema: dict[str, Any] = {}
        parents = _parents(fields)
        for path in (path for path in fields if path not in parents):
            level = schema
            for parent in path[:-1]:
                level = level.setdefault(parent, {})
            is_id = kinds.get(".".join(path)) in ("text", "unused") and fields[path] == pa.float64()
            level[path[-1]] = pa.int64() if is_id else fields[path]  # a float would round it
        others = "ignore" if self._is_ragged and len(fields) == len(kinds) else "error"
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(
                    pa.schema(_struct(schema)), unexpected_field_behavior=others
                ),
            )
        except pa.ArrowInvalid:
            return None
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        if table.num_rows != rows or not rows:
            return None
        named = zip(table.column_names, table.columns, strict=True)
        return {k: c.chunk(0) for k, c in named if k in kinds or not pa.types.is_list(c.type)}

    def _parse_general(
        self, data: bytes, kinds: dict[str, Kind], is_wanted: Callable[[str], bool]
    ) -> tuple[dict[str, Any], Any, Faults]:
        columns: dict[Path, dict[int, Any]] = {}
        lines, faults = list[int](), Faults()
        for number, line in enumerate(data.split(b"\n")):
            if line.strip() and not line.startswith(_COMMENTS):
                try:
                    for path, value in _row(line).items():
                        columns.setdefault(path, {})[len(lines)] = value
                except InputError as error:
                    faults[len(lines)] = error
                lines.append(number)
        arrays, point, fields = {}, self._format.decimal or ".", dict(self._fields)
        for path, cells in columns.items():
            name, values = ".".join(path), list(cells.values())
            if len(fields) < self._most_keys or path in fields or name in kinds:
                if fields.get(path, pa.null()) == pa.null():
                    fields[path] = _arrow_type(values)
                if name in kinds or (is_wanted(name) and list not in map(type, values)):
                    arrays[name] = as_strings(
                        _as_cell(cells.get(k), point) for k in range(len(lines))
                    )
            elif is_wanted(name):
                notify(f"Left out the rare keys of {self._text.name} past {_MOST_ABSENT:,}.")
                self._is_ragged = True
        self._fields = fields
        return arrays, np.array(lines, np.int64), faults


def _parents(paths: Iterable[Path]) -> set[Path]:
    return {path[:k] for path in paths for k in range(len(path))}


def _row(line: bytes) -> Row:
    try:
        value = json.loads(line.decode())
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(f"This is not a JSON object. {_ONE_A_LINE}")
    return dict(_leaves(value, ()))


def _leaves(value: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if len(path) == MOST_DEPTH:
        raise InputError(f"Objects may be nested up to {MOST_DEPTH} deep.")
    for key, inner in value.items():
        key = key if key.isascii() else key.encode(errors="backslashreplace").decode()
        if isinstance(inner, dict) and inner:
            yield from _leaves(inner, (*path, key))
        else:
            yield (*path, key), None if inner == {} else inner


def _as_cell(value: Any, point: str = ".") -> str:
    return "" if value is None else str(value).replace(".", point if type(value) is float else ".")


def _arrow_type(values: list[Any], depth: int = 0) -> Any:
    """Return the type that Arrow is to expect. A wrong one only sends a chunk to the slow path."""
    known = [value for value in values if value is not None]
    if not known or depth == MOST_DEPTH:
        return pa.null()
    if all(isinstance(value, list) for value in known):
        return pa.list_(_arrow_type([item for value in known for item in value], depth + 1))
    if all(isinstance(value, dict) for value in known):
        keys = dict.fromkeys(key for value in known for key in value if key.isascii())
        return pa.struct(
            {
                key: _arrow_type([value.get(key) for value in known], depth + 1)
                for key in islice(keys, 100)
            }
        )
    types = set(map(type, known))
    return pa.bool_() if types == {bool} else pa.float64() if types <= {int, float} else pa.string()


def _struct(fields: dict[str, Any]) -> Any:
    return pa.struct({k: _struct(v) if isinstance(v, dict) else v for k, v in fields.items()})
