"""JSON Lines: an object on each line. The keys of the first rows are the columns.

The fast path is Arrow's parser, for a chunk with the keys and types of the first rows. Any other
chunk goes through the `json` module.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from widrow.errors import InputError, notify, quoted
from widrow.io import chunks
from widrow.io.arrow import as_strings
from widrow.io.block import SAMPLE_ROWS, Block, Faults
from widrow.io.chunks import Chunk, Chunks
from widrow.io.convert import Converter
from widrow.io.csv.sniff import MOST_COLUMNS, SAMPLE_CELLS
from widrow.io.values import Kind, NumberFormat, guess_kind

MOST_DEPTH = 32
_MOST_ABSENT = 500
_COMMENTS = (b"#", b"//", b"```")
_START = re.compile(rb'(?:\s*+(?:#|//|```).*+)*+\s*(\[\s*)?\{\s*["}]')
_ONE_A_LINE = "JSON needs one whole object on each line, as jq -c writes."

Row = dict[tuple[str, ...], Any]
"""An object's values, by the keys that lead to each."""


def is_json(head: bytes) -> bool:
    return bool(_START.match(head))


class JsonSource:
    """A nested key is a column such as "wind.speed". An absent key is a missing cell."""

    is_empty = False

    def __init__(self, text: Chunks, decimal: str | None, remedy: str) -> None:
        self._text, self._remedy = text, remedy
        self._sample: dict[tuple[str, ...], list[Any]] = {}
        if text.head.lstrip().startswith((b"[", b"{\n")):
            raise InputError(f"{text.name} is one JSON document, not JSON Lines. {_ONE_A_LINE}")
        cells, rows = 0, 0
        for line in islice(filter(bytes.strip, text.head.split(b"\n")), SAMPLE_ROWS):
            with suppress(InputError):  # reading the rows will name the line
                for path, value in (row := _row(line)).items():
                    self._sample.setdefault(path, []).append(value)
                cells, rows = cells + len(row), rows + 1
            if cells > SAMPLE_CELLS:
                break
        if not self._sample or len(self._sample) > MOST_COLUMNS:
            problem = f"The first rows must have from 1 to {MOST_COLUMNS:,} keys."
            raise InputError(f"{text.name}: {problem} {_ONE_A_LINE}")
        self._usual_width = cells / rows
        self._paths = {".".join(path): path for path in self._sample}
        self._known, self._others = set(self._sample), "error"
        self._parents = {path[:k] for path in self._sample for k in range(len(path))}
        self.kinds: dict[str, Kind] = {}
        for name, path in self._paths.items():
            if any(isinstance(value, list) for value in self._sample[path]):
                notify(f"Column {quoted(name)} holds lists, so it is left out.")
                self._others = "ignore"
            elif path not in self._parents:
                self.kinds[name] = guess_kind(list(map(_as_cell, self._sample[path])))
        numeric = (self._sample[self._paths[k]] for k in self.kinds if self.kinds[k] == "number")
        self._notation = NumberFormat.infer(
            (map(_as_cell, values) for values in numeric), ",", decimal
        )

    def blocks(self, kinds: dict[str, Kind]) -> Iterator[Block]:
        fields: dict[str, Any] = {}
        is_ragged = len(self.kinds) > _MOST_ABSENT + self._usual_width
        if len(kinds) > _MOST_ABSENT + self._usual_width:
            raise InputError(
                f"{self._text.name}: A row may lack up to {_MOST_ABSENT:,} of the keys in use."
                " List some in `features`, or save sparse rows as SVMlight."
            )
        self._others = "ignore" if is_ragged else self._others
        for name in kinds if is_ragged else self.kinds:
            *parents, key = self._paths[name]
            level = fields
            for parent in parents:
                level = level.setdefault(parent, {})
            level[key] = _arrow_type(self._sample[self._paths[name]], kinds.get(name))
        converter = Converter(kinds, self._notation, self._remedy)
        parse = partial(self._block, converter, pa.schema(_struct(fields)))
        return chunks.parsed(self._text.chunks(), parse)

    def _block(self, converter: Converter, schema: Any, chunk: Chunk) -> Block:
        ends = np.flatnonzero(np.frombuffer(chunk.data, np.uint8) == ord("\n"))
        lines = np.flatnonzero(np.diff(ends, prepend=-1) > 1)
        arrays, faults = self._parse_fast(chunk.data, schema, len(lines)), Faults()
        if arrays is None:
            arrays, lines, faults = self._parse_general(chunk.data, converter)
        table, bad_cells = converter.table(arrays, len(lines))
        unit = f"{self._text.name}, line"
        return Block(table, unit, chunk.line + lines, chunk.share_read, bad_cells | faults)

    def _parse_fast(self, data: bytes, schema: Any, rows: int) -> dict[str, Any] | None:
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior=self._others),
            )
        except pa.ArrowInvalid:
            return None
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        if table.num_rows != rows or not rows:
            return None
        return {k: c.chunk(0) for k, c in zip(table.column_names, table.columns, strict=True)}

    def _parse_general(
        self, data: bytes, converter: Converter
    ) -> tuple[dict[str, Any], Any, Faults]:
        rows, lines, faults = list[Row](), [], Faults()
        for number, line in enumerate(data.split(b"\n")):
            if line.strip() and not line.startswith(_COMMENTS):
                try:
                    rows.append(_row(line))
                except InputError as error:
                    faults[len(rows)] = error
                    rows.append({})
                lines.append(number)
        for path in sorted(set().union(*rows) - self._known - self._parents)[:1]:
            notify(
                f"{self._text.name} has keys that its first rows lack, such as"
                f" {quoted('.'.join(path))}. They are left out."
            )
            self._others = "ignore"
        point = converter.notation.decimal or "."
        arrays = {
            name: as_strings(_as_cell(row.get(self._paths[name]), point) for row in rows)
            for name in converter.kinds
        }
        return arrays, np.array(lines, np.int64), faults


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


def _arrow_type(sample: list[Any], kind: Kind | None) -> Any:
    types = set(map(type, sample)) - {type(None)}
    if kind == "text" and types & {int, float}:
        return pa.int64()  # a float would round a long ID, and Arrow spells one in its own way
    return pa.bool_() if types == {bool} else pa.float64() if types <= {int, float} else pa.string()


def _struct(fields: dict[str, Any]) -> Any:
    return pa.struct({k: _struct(v) if isinstance(v, dict) else v for k, v in fields.items()})
