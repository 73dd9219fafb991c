"""Parquet, Arrow and Feather files, in blocks. Their columns keep their stored types."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from widrow.errors import InputError
from widrow.io.block import Block, check_unique
from widrow.io.convert import Converter, first_cells, type_of
from widrow.io.inputs import Input
from widrow.io.table import SAMPLE_ROWS
from widrow.io.values import Kind, NumberFormat

SIGNATURES = PARQUET, ARROW_FILE, ARROW_STREAM, OLD_FEATHER = (
    b"PAR1\x15",
    b"ARROW1\0",
    b"\xff" * 4,
    b"FEA1\0",
)
_BLOCK_CELLS = 1_000_000


class ColumnarSource:
    """Text in such a file may stand for numbers, flags or dates, as it would in a CSV."""

    def __init__(self, source: Input, magic: bytes, decimal: str | None, remedy: str) -> None:
        self._input, self._magic, self._remedy = source, magic, remedy
        with self._reading():
            if magic == PARQUET:
                from pyarrow.parquet import ParquetFile

                self._file = ParquetFile(source.seekable(), pre_buffer=False, buffer_size=1 << 16)
                schema, batches = self._file.schema_arrow, self._parquet_batches(SAMPLE_ROWS, None)
            else:
                schema, batches = _open_arrow(source, magic)
            first = next(_resized(batches, SAMPLE_ROWS), pa.Table.from_batches([], schema))
        self._batches = chain(first.to_batches(), batches)
        self._repeated = {name for name, count in Counter(schema.names).items() if count > 1}
        named = zip(schema.names, first.slice(0, SAMPLE_ROWS).columns, strict=True)
        sample = {name: array for name, array in named if not name.startswith("__index_level_")}
        self.types = {name: type_of(name, array) for name, array in sample.items()}
        self.is_empty = not len(first)
        numeric = (first_cells(sample[k]) for k in sample if self.types[k].is_numeric)
        self._format = NumberFormat.infer(numeric, ",", decimal)

    def blocks(
        self, kinds: dict[str, Kind], *, adds_columns: bool = False, keep: Collection[str] = ()
    ) -> Iterator[Block]:
        check_unique(kinds, self._repeated, self._input.name)
        size, done = max(_BLOCK_CELLS // max(len(kinds), 1), SAMPLE_ROWS), 0
        converter = Converter(
            kinds, self.types, self._format, self._remedy, keeps_text=True, keep=keep
        )
        is_parquet = self._magic == PARQUET
        with self._reading():
            batches = self._parquet_batches(size, list(kinds)) if is_parquet else self._batches
            tables: Iterator[Any] = chain(_sliced(_resized(batches, size), size), [None])
            for rows, following in pairwise(tables):
                table, faults = converter.table({name: rows[name] for name in kinds}, len(rows))
                positions, done = np.arange(done + 1, done + 1 + len(rows)), done + len(rows)
                share = (
                    done / self._file.metadata.num_rows if is_parquet else self._input.share_read()
                )
                block = Block(table, f"{self._input.name}, row", positions, share, faults)
                yield converter.with_late_columns(replace(block, is_last=following is None))

    def _parquet_batches(self, size: int, columns: list[str] | None) -> Any:
        return self._file.iter_batches(size, columns=columns, use_threads=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError):
                raise
            kind, reason = (
                "Parquet" if self._magic == PARQUET else "Arrow",
                str(error).splitlines()[0],
            )
            raise InputError(f"{self._input.name} is a damaged {kind} file: {reason}") from None


def _open_arrow(source: Input, magic: bytes) -> tuple[Any, Iterator[Any]]:
    """Return the schema and the record batches."""
    if magic == OLD_FEATHER:
        from pyarrow.feather import read_table

        table = read_table(source.seekable())
        return table.schema, iter(table.to_batches())
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if magic == ARROW_STREAM:
        stream = pa.ipc.open_stream(source.stream, options=options)
        return stream.schema, map(_validated, stream)
    file = pa.ipc.open_file(source.seekable(), options=options)
    return file.schema, (_validated(file.get_batch(k)) for k in range(file.num_record_batches))


def _validated(batch: Any) -> Any:
    """Arrow trusts a file's offsets, so a damaged one would have it read out of bounds."""
    batch.validate(full=True)
    return batch


def _resized(batches: Iterator[Any], least: int) -> Iterator[Any]:
    """Gather small record batches into tables of at least this many rows."""
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        if (rows := rows + len(batch)) >= least:
            yield pa.Table.from_batches(held)
            held, rows = [], 0
    if rows:
        yield pa.Table.from_batches(held)


def _sliced(tables: Iterator[Any], size: int) -> Iterator[Any]:
    return (table.slice(start, size) for table in tables for start in range(0, len(table), size))
