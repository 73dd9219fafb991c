"""Tables of results, as CSV or Parquet."""

import bz2
import gzip
import lzma
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from widrow.errors import InputError, notify, quoted
from widrow.io.arrow import as_arrow, as_strings
from widrow.io.table import coded_from
from widrow.io.values import escape_formula
from widrow.persist.atomic import is_stream, replacing

Write = Callable[[dict[str, NDArray[Any]]], None]
"""Adds rows of floats, of text or in Arrow's arrays. NaN and None are missing cells."""

_BLOCK_CELLS = 200_000
_COMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file),
    ".bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
}
_READ_ONLY = {".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".zip", ".zst"}


@contextmanager
def opening(path: str) -> Iterator[BinaryIO]:
    """Open standard output for "-", and else a file that appears only once it is whole."""
    suffix = Path(path).suffix.lower()
    if suffix in _READ_ONLY:
        raise InputError(f"Tables are not written as {suffix}. Name a .csv in place of {path}.")
    with ExitStack() as stack:
        stream = sys.stdout.buffer if path == "-" else stack.enter_context(replacing(path))
        compressor = _COMPRESSORS.get(suffix)
        yield stack.enter_context(compressor(stream)) if compressor else stream


@contextmanager
def writing(path: str) -> Iterator[Write]:
    """Write Parquet or TSV if the path says so, and else CSV."""
    with ExitStack() as stack:
        stream, suffixes = stack.enter_context(opening(path)), Path(path.lower()).suffixes[-2:]
        separator = "\t" if ".tsv" in suffixes else ","
        yield _parquet(stream, stack) if suffixes[-1:] == [".parquet"] else _csv(stream, separator)


@contextmanager
def widening(path: str, fill: Callable[[dict[str, Any]], dict[str, Any]]) -> Iterator[Write]:
    """As `writing`, where later blocks may bring columns. `fill` gives a block all there are now.

    A file's blocks wait in a temporary one until the end. A stream keeps its first block's columns.
    """
    with writing(path) as write, tempfile.TemporaryFile() as spool:
        names: dict[str, None] = {}

        def send(columns: dict[str, Any]) -> None:
            names.update({} if names else dict.fromkeys(columns))
            for name in columns.keys() - names.keys():
                notify(f"The output began without {quoted(name)}. To have it, pass `classes`.")
            write({name: columns.get(name, 0 * columns[[*columns][-1]]) for name in names})

        yield send if path == "-" or is_stream(path) else lambda block: pickle.dump(block, spool)
        size = spool.tell()
        spool.seek(0)
        while spool.tell() < size:
            write(fill(pickle.load(spool)))


def write_all(path: str, columns: dict[str, NDArray[Any]]) -> None:
    """Write a whole table, a block at a time."""
    count, step = len(next(iter(columns.values()))), _BLOCK_CELLS // len(columns) + 1
    with writing(path) as write:
        for start in range(0, count, step):
            write({name: column[start : start + step] for name, column in columns.items()})


def _as_arrow(column: Any, spell: Callable[[str], str] = str) -> Any:
    """Return floats or text, with a null for each missing cell."""
    import pyarrow.compute as pc

    if not isinstance(column, np.ndarray):
        if column.type != pa.string() or spell is str:
            return column
        column = np.array(column.to_pylist(), object)
    if column.dtype.kind == "f":
        array, is_there = as_arrow(column), column == column
    else:
        coded = coded_from(column.tolist())
        array = as_strings(spell(str(value)) for value in coded.values).take(as_arrow(coded.codes))
        is_there = np.array([v is not None and v == v for v in coded.values], bool)[coded.codes]
    return pc.if_else(as_arrow(is_there), array, pa.nulls(len(array), array.type))


def _csv(stream: BinaryIO, separator: str) -> Write:
    """Arrow's own writer would put quotes round every piece of text."""
    import pyarrow.compute as pc

    has_header = False
    between, end, nothing = as_strings([separator, "\n", ""])

    def spelled(text: str) -> str:
        text = escape_formula(text)
        return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text

    def write(columns: dict[str, NDArray[Any]]) -> None:
        nonlocal has_header
        if not has_header:
            stream.write(f"{separator.join(map(spelled, columns))}\n".encode())
            has_header = True
        cells = [_as_arrow(column, spelled).cast(pa.string()) for column in columns.values()]
        empty = '""' * (len(cells) == 1)  # or the row would be a blank line, which readers drop
        rows = pc.binary_join_element_wise(
            *cells, between, null_handling="replace", null_replacement=empty
        )
        if len(lines := pc.binary_join_element_wise(rows, nothing, end)):
            stream.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
        stream.flush()

    return write


def _parquet(stream: BinaryIO, stack: ExitStack) -> Write:
    import pyarrow.parquet

    writer: Any = None

    def write(columns: dict[str, NDArray[Any]]) -> None:
        nonlocal writer
        table = pa.table(list(map(_as_arrow, columns.values())), list(columns))
        writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(stream, table.schema))
        writer.write_table(table.cast(writer.schema))

    return write
