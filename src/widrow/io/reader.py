"""The reader that every command uses. It joins files of any format, matching columns by name."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from widrow.errors import InputError, notify, quoted
from widrow.io.block import Block, Dialect, Faults, Source, find_column, located, normalize_name
from widrow.io.chunks import Chunks
from widrow.io.csv.parse import CsvSource
from widrow.io.inputs import Input, expanded, name_of, size_of
from widrow.io.json import JsonSource, is_json
from widrow.io.svmlight import SvmLightSource, is_svmlight
from widrow.io.table import Table
from widrow.io.values import Kind

_NAMED = 3


@dataclass
class RowFilter:
    """Applies the policy for bad rows, and skips the rows that an earlier run covered.

    Rows are counted from the start of the first file, bad ones included.
    """

    skips_bad_rows: bool = False
    skip_rows: int = 0
    cut_every: int | None = None
    """A block ends at each multiple of this many rows."""
    hint: str = ' To pass over such rows, add `on_error="skip"`.'
    rows: int = field(default=0, init=False)
    bad_rows: int = field(default=0, init=False)

    def apply(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield blocks without faults. Before a bad row raises, yield all the rows above it."""
        for block in blocks:
            before, length = self.rows, block.table.length
            self.rows += length
            start = max(self.skip_rows - before, 0)
            if start > length:
                continue
            if self.skips_bad_rows:
                block = replace(block, faults=_infinities(block) | block.faults)
            bad = [] if self.skips_bad_rows else [row for row in block.faults if row >= start]
            stop, step = min(bad, default=length), self.cut_every
            cuts = range(start + step - (before + start) % step, stop, step) if step else ()
            for rows in map(slice, *zip(*pairwise([start, *cuts, stop]), strict=True)):
                yield self._without_bad_rows(
                    block if rows == slice(0, length) else block.take(rows)
                )
            if bad:
                raise InputError(block.faults[stop].at(block.location(stop)) + self.hint)
        if self.rows < self.skip_rows:
            raise InputError(f"`skip_rows={self.skip_rows}` is more than all {self.rows:,} rows.")
        if self.bad_rows:
            notify(f"Skipped {self.bad_rows:,} bad row{'s' * (self.bad_rows > 1)} in all.")

    def _without_bad_rows(self, block: Block) -> Block:
        if not block.faults:
            return block
        for row in sorted(block.faults)[: max(_NAMED - self.bad_rows, 0)]:
            notify(f"Skipped {block.faults[row].at(block.location(row))}")
        self.bad_rows += len(block.faults)
        kept = np.ones(block.table.length, np.bool_)
        kept[list(block.faults)] = False
        return replace(block.take(np.flatnonzero(kept)), kept=kept)


def _infinities(block: Block) -> Faults:
    """Find the numbers that no model would take."""
    faults: Faults = {}
    for name, column in block.table.columns.items():
        if isinstance(column, np.ndarray):
            error = InputError("The number is not finite.", column=name)
            faults |= dict.fromkeys(np.flatnonzero(np.isinf(column)).tolist(), error)
    if (matrix := block.table.matrix) is not None:
        rows = np.searchsorted(matrix.indptr, np.flatnonzero(np.isinf(matrix.data)), "right") - 1
        faults |= dict.fromkeys(rows.tolist(), InputError("A value is not finite."))
    return faults


class Reader:
    """Use in a `with` block. "-" is standard input. `wanted` is a column that the header names.

    `remedy` is what to do about a cell that should be a number and isn't. With `is_live`, the
    lines of a pipe are handed over as they come.
    """

    def __init__(
        self,
        paths: Sequence[str],
        wanted: str | None,
        dialect: Dialect,
        remedy: str = "Fix the cell, or name the column in `ignore` or `categorical`.",
        *,
        is_live: bool = False,
    ) -> None:
        self._paths, self._wanted, self._dialect = expanded(paths), wanted, dialect
        self._sizes = list(map(size_of, self._paths))  # a missing file shows before any work
        self._remedy, self._is_live, self._open_files = remedy, is_live, ExitStack()
        self.first_rows: Table | None = None
        """The first block that had rows, as it was before any were filtered out."""

    def __enter__(self) -> Self:
        with self._open_files:  # closes the file only if it can't be read
            self._first = self._open(self._paths[0])
            while self._first.is_empty and len(self._paths) > 1:  # it shows no column's type
                self._open_files.close()
                del self._paths[0], self._sizes[0]
                self._first = self._open(self._paths[0])
            self._open_files = self._open_files.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()

    @property
    def name(self) -> str:
        """The first file's name."""
        return name_of(self._paths[0])

    @property
    def kinds(self) -> dict[str, Kind]:
        """The first file's columns."""
        return self._first.kinds

    @property
    def is_empty(self) -> bool:
        return self._first.is_empty

    @property
    def sparse_target(self) -> str | None:
        """The name of the target, if the files hold sparse rows."""
        return self._first.target if isinstance(self._first, SvmLightSource) else None

    def find(self, name: str) -> str:
        """Return the first file's column that `name` means."""
        return _find(name, self._first, self._paths[0])

    def blocks(
        self, kinds: dict[str, Kind], row_filter: RowFilter | None = None, *, sparse: bool = False
    ) -> Iterator[Block]:
        """Yield these columns, under these names, and if `sparse` the matrix of all features."""
        return (row_filter or RowFilter(hint="")).apply(self._all_blocks(kinds, sparse))

    def _all_blocks(self, kinds: dict[str, Kind], sparse: bool) -> Iterator[Block]:
        """Yield every file's blocks, with `share_read` as a share of all the files."""
        total = None if None in self._sizes else sum(size or 0 for size in self._sizes)
        done = 0
        for index, (path, size) in enumerate(zip(self._paths, self._sizes, strict=True)):
            source = self._open(path) if index else self._first
            if sparse and not isinstance(source, SvmLightSource):
                raise InputError(f"{name_of(path)} is not SVMlight, as the first file is.")
            names = {name: _find(name, source, path) for name in kinds}
            if index and not sparse:
                self._say_extras(source)
            own = {names[k]: _as_stored(kinds[k], source.kinds[names[k]]) for k in kinds}
            for block in source.blocks(own):
                columns = {name: block.table.columns[names[name]] for name in kinds}
                table = Table(block.table.length, columns, block.table.matrix if sparse else None)
                share = (done + (block.share_read or 0) * (size or 0)) / total if total else None
                if self.first_rows is None and table.length:
                    self.first_rows = table
                yield replace(block, table=table, share_read=share)
            done += size or 0
            self._open_files.close()
        if self.first_rows is None:
            raise InputError(f"{self.name} has a header but no rows.")

    def _say_extras(self, source: Source) -> None:
        known = set(map(normalize_name, self.kinds))
        for name in [name for name in source.kinds if normalize_name(name) not in known][:1]:
            notify(f"Column {quoted(name)} is not in {self.name}, so it is left out of the rest.")

    def _open(self, path: str) -> Source:
        """Detect the format from the contents, since a pipe has no name."""
        wanted, dialect, remedy = self._wanted, self._dialect, self._remedy
        source = Input.open(path, self._open_files, may_be_live=self._is_live)
        if source.is_workbook:
            from widrow.io.workbook import read_sheet

            return read_sheet(source, wanted, dialect, remedy)
        if source.starts_with(b"PAR1\x15"):
            from widrow.io.parquet import ParquetSource

            return ParquetSource(source)
        text = Chunks(source, dialect.encoding)
        if is_json(text.head):
            return JsonSource(text, dialect.decimal, remedy)
        if is_svmlight(text.head) and dialect.has_header:
            return SvmLightSource(text, wanted)
        return CsvSource(text, wanted, dialect, remedy)


def _find(name: str, source: Source, path: str) -> str:
    try:
        return find_column(name, source.kinds)
    except InputError as error:
        raise located(error, name_of(path)) from None


def _as_stored(asked: Kind, found: Kind) -> Kind:
    return "flag" if (asked, found) == ("number", "flag") else asked
