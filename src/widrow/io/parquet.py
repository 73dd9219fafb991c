"""Parquet files, in blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from widrow.errors import InputError
from widrow.io.arrow import from_arrow
from widrow.io.block import SAMPLE_ROWS, Block
from widrow.io.inputs import Input
from widrow.io.table import Table
from widrow.io.values import Kind

_BLOCK_CELLS = 1_000_000


class ParquetSource:
    """Columns keep their stored types, so `blocks` takes only the names from its `kinds`."""

    def __init__(self, source: Input) -> None:
        self._name, whole = source.name, source.seekable()
        with self._reading():
            self._file = pyarrow.parquet.ParquetFile(whole, pre_buffer=False, buffer_size=1 << 16)
            first = next(self._file.iter_batches(SAMPLE_ROWS, use_threads=False), None)
        fields = [f for f in self._file.schema_arrow if not f.name.startswith("__index_level_")]
        self.kinds: dict[str, Kind] = {field.name: _kind(field.type) for field in fields}
        self.is_empty = not self._file.metadata.num_rows
        if len(self.kinds) < len(fields):
            raise InputError(f"{self._name}: Two columns have the same name. Rename one.")
        if first:
            self.kinds |= {k: "empty" for k in self.kinds if first[k].null_count == len(first)}

    def blocks(self, kinds: dict[str, Kind]) -> Iterator[Block]:
        size, done = max(_BLOCK_CELLS // max(len(kinds), 1), SAMPLE_ROWS), 0
        with self._reading():
            for batch in self._file.iter_batches(size, columns=list(kinds), use_threads=False):
                table = Table(len(batch), {name: from_arrow(batch[name]) for name in kinds})
                rows, done = np.arange(done + 1, done + 1 + len(batch)), done + len(batch)
                yield Block(table, f"{self._name}, row", rows, done / self._file.metadata.num_rows)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{self._name} is a damaged Parquet file: {reason}") from None


def _kind(stored: Any) -> Kind:
    types = pa.types
    if types.is_integer(stored) or types.is_floating(stored) or types.is_decimal(stored):
        return "number"
    return "flag" if types.is_boolean(stored) else "date" if types.is_temporal(stored) else "text"
