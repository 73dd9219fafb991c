"""The reader that every command uses. It joins files of any format, matching columns by name.

Each file's `Source` yields blocks. Its totals are found, and its partition columns added. Then the
files' blocks, in one stream, get their order of day and month, and one spelling for each level.
Last, a `RowFilter` deals with the bad rows.
"""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.io import columnar
from widrow.io.arrow import as_arrow, as_strings
from widrow.io.block import (
    Block,
    Dialect,
    Faults,
    NotData,
    Source,
    find_column,
    located,
    normalize_name,
)
from widrow.io.chunks import Chunks
from widrow.io.convert import Converter
from widrow.io.csv.parse import CsvSource
from widrow.io.dates import narrow_orders, orders_named
from widrow.io.inputs import Input, expanded, name_of, partitions_of, size_of
from widrow.io.json import JsonSource, ObjectLines, is_json
from widrow.io.spellings import Spellings
from widrow.io.svmlight import SvmLightSource, is_svmlight
from widrow.io.table import Coded, Column, Opaque, Table
from widrow.io.totals import without_totals
from widrow.io.units import SECONDS, unit_key
from widrow.io.values import ColumnType, Kind, NumberFormat

_NAMED = 3
_MEANINGS = {"%": "fractions: 12% is 0.12", SECONDS: "durations, in seconds"}
_MOST_HELD = 20_000_000
"""How many cells of a pipe may wait in memory for a date that settles the order."""


@dataclass(frozen=True)
class Known:
    """What a command, or its saved model, knows of the columns before they are read."""

    levels: Mapping[str, Iterable[str]] = field(default_factory=dict)
    """The spellings that take precedence, by column."""
    exact: Collection[str] = ()
    """The columns, such as IDs, whose spellings are never merged."""
    units: Mapping[str, str] = field(default_factory=dict)
    has_dates: bool = False
    """Whether a model knows the order of day and month, so that a pipe need not wait for it."""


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
            bad = [] if self.skips_bad_rows else [row for row in _bad_rows(block) if row >= start]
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
        bad = _bad_rows(block)
        for row in bad[: max(_NAMED - self.bad_rows, 0)]:
            notify(f"Skipped {block.faults[row].at(block.location(row))}")
        self.bad_rows += len(bad)
        kept = np.ones(block.table.length, np.bool_)
        kept[list(block.faults)] = False
        return replace(block.take(np.flatnonzero(kept)), kept=kept, verbatim=block.verbatim)


def _bad_rows(block: Block) -> list[int]:
    return sorted(row for row, fault in block.faults.items() if not isinstance(fault, NotData))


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
        self._partitions = _partition_types(self._paths)
        self._outer = {name for path in paths for name in _fixed_partitions(path)}
        self.first_rows: Table | None = None
        """The first block that had rows, as it was before any were filtered out."""
        self.units: dict[str, str] = {}
        """The unit of each column that has been read with one."""
        self.empty_columns: list[str] = []
        """The columns that were asked for as "empty", and have had no value so far."""

    def __enter__(self) -> Self:
        with self._open_files:  # closes the file only if it can't be read
            self._first = self._open(self._paths[0], self._open_files)
            while self._first.is_empty and len(self._paths) > 1:  # it shows no column's type
                self._open_files.close()
                del self._paths[0], self._sizes[0]
                self._first = self._open(self._paths[0], self._open_files)
            self._open_files = self._open_files.pop_all()
        inner = {
            k: found
            for k, (found, varies) in self._partitions.items()
            if varies or k not in self._outer
        }
        self.types = self._first.types | {k: inner[k] for k in inner if k not in self._first.types}
        """The first file's columns, and then those in its path."""
        self.kinds = {name: found.kind for name, found in self.types.items()}
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()

    @property
    def name(self) -> str:
        """The first file's name."""
        return name_of(self._paths[0])

    @property
    def can_be_read_again(self) -> bool:
        return "-" not in self._paths and None not in self._sizes

    @property
    def is_empty(self) -> bool:
        return self._first.is_empty

    @property
    def sparse_target(self) -> str | None:
        """The name of the target, if the files hold sparse rows."""
        return self._first.target if isinstance(self._first, SvmLightSource) else None

    def find(self, name: str) -> str:
        """Return the first file's column that `name` means."""
        found = self._find(name, self._first, self._paths[0])
        if found not in self.types:
            self.types[found] = self._first.types.get(found) or self._partitions[found][0]
            self.kinds[found] = self.types[found].kind
        return found

    def blocks(
        self,
        kinds: dict[str, Kind],
        row_filter: RowFilter | None = None,
        known: Known | None = None,
        *,
        sparse: bool = False,
        adds_columns: bool = False,
        keep: Iterable[str] = (),
    ) -> Iterator[Block]:
        """Yield these columns, under these names, and if `sparse` the matrix of all features.

        A column that is asked for as "empty" joins the blocks once it has a value. With
        `adds_columns`, so does a key of JSON that the first rows lack. The columns in `keep` go to
        each block's `verbatim`.
        """
        self._keep = list(map(self.find, keep))
        known = known or Known()
        self.units = dict(known.units)
        self.empty_columns = [name for name in kinds if kinds[name] == "empty"]
        blocks = self._all_files(dict(kinds), sparse, adds_columns)
        blocks = _with_one_spelling(self._with_date_orders(blocks, known), known)
        return (row_filter or RowFilter(hint="")).apply(self._noted(blocks, kinds))

    def _noted(self, blocks: Iterable[Block], kinds: dict[str, Kind]) -> Iterator[Block]:
        for block in blocks:
            if self.first_rows is None and block.table.length:
                self.first_rows = block.table
            self.empty_columns = [k for k in self.empty_columns if k not in block.table.columns]
            yield block
        if self.first_rows is None:
            raise InputError(f"{self.name} has a header but no rows.")
        if self.empty_columns:
            notify(f"Left out {quoted_list(self.empty_columns)}: no row has a value there.")

    def _all_files(self, kinds: dict[str, Kind], sparse: bool, adds: bool) -> Iterator[Block]:
        """Yield every file's blocks, with `share_read` as a share of all the files."""
        total = None if None in self._sizes else sum(size or 0 for size in self._sizes)
        done, is_growing = 0, adds or "empty" in kinds.values()
        for index, (path, size) in enumerate(zip(self._paths, self._sizes, strict=True)):
            source = self._open(path, self._open_files) if index else self._first
            if sparse and not isinstance(source, SvmLightSource):
                raise InputError(f"{name_of(path)} is not SVMlight, as the first file is.")
            if index and not sparse:
                self._meet_extras(source, kinds, adds)
            blocks = self._one_file(source, path, kinds, adds)
            for block in without_totals(blocks, partial(self._again, [path], dict(kinds))):
                columns = block.table.columns
                kinds |= {
                    k: _kind_of(v) for k, v in columns.items() if kinds.get(k, "empty") == "empty"
                }
                matrix = block.table.matrix if sparse else None
                table = Table(block.table.length, columns, matrix, adds_columns=is_growing)
                share = (done + (block.share_read or 0) * (size or 0)) / total if total else None
                yield replace(block, table=table, share_read=share)
            done += size or 0
            self._open_files.close()

    def _one_file(
        self, source: Source, path: str, kinds: dict[str, Kind], adds: bool
    ) -> Iterator[Block]:
        """Yield a file's blocks, with the columns under the names and in the order of `kinds`."""
        order = list(kinds)
        own = {k: self._find(k, source, path) for k in kinds if kinds[k] != "unused"}
        asked = {
            own[k]: _as_stored(kinds[k], source.types[own[k]])
            for k in own
            if own[k] in source.types
        }
        in_path = {own[k]: kinds[k] for k in own if own[k] not in source.types}
        types = {name: self._partitions[name][0] for name in in_path}
        converter = Converter(in_path, types, NumberFormat(".", trusts_point=True), self._remedy)
        cells = {name: as_strings([partitions_of(path).get(name, "")]) for name in in_path}
        copied = {name: self._find(name, source, path) for name in self._keep}
        keep = dict.fromkeys((k for k in copied.values() if k in source.types), "unused")
        for block in source.blocks(keep | asked, adds_columns=adds, keep=keep):  # type: ignore[arg-type]
            length, columns = block.table.length, dict(block.table.columns)
            verbatim = {
                name: block.verbatim[k]
                if k in keep
                else as_strings([partitions_of(path)[k]] * length)
                for name, k in copied.items()
            }
            if cells:
                first = as_arrow(np.zeros(length, np.int32))
                table, faults = converter.table(
                    {k: v.take(first) for k, v in cells.items()}, length
                )
                added = converter.with_late_columns(
                    replace(block, table=table, faults=faults | block.faults)
                )
                columns, block = columns | added.table.columns, replace(block, faults=added.faults)
            self._check_units(
                source, {k: own[k] for k in own if asked.get(own[k]) == "number"}, path
            )
            columns |= {name: Opaque(length) for name in order if name not in own}
            named = {k: columns.pop(own.get(k, k)) for k in order if own.get(k, k) in columns}
            table = Table(length, named | columns if adds else named, block.table.matrix)
            yield replace(block, table=table, verbatim=verbatim)

    def _again(self, paths: list[str], kinds: dict[str, Kind]) -> Iterator[Block]:
        """Read ahead, through files of its own. Errors are left for the reading that follows."""
        for path in paths if self.can_be_read_again else ():
            with suppress(InputError), ExitStack() as stack:
                yield from self._one_file(self._open(path, stack), path, kinds, False)

    def _with_date_orders(self, blocks: Iterator[Block], known: Known) -> Iterator[Block]:
        """Tell each column of dates its order of day and month, which later rows may settle."""
        told, held = self._dialect.date_order, deque[Block]()
        orders, searched = dict[str, list[str]](), set[str]()

        def waiting(name: str) -> Iterator[Block]:
            notify(
                f"Reading on for a date that shows the order of day and month in {quoted(name)}."
                " To state it, pass `date_order`."
            )
            yield from list(held)
            cells = 0
            while cells < _MOST_HELD and (block := next(blocks, None)):
                held.append(block)
                cells += block.table.length * block.table.width
                yield block

        def narrow(name: str, block: Block) -> bool:
            """Return whether the order is still in doubt."""
            if told or len(orders.get(name, ())) == 1 or not _is_date_text(block, name):
                return False
            cells = block.table.columns[name].cells.values  # type: ignore[union-attr]
            orders[name], in_doubt = narrow_orders(cells, orders.get(name, []))
            return in_doubt

        while block := held.popleft() if held else next(blocks, None):
            for name in [name for name in block.table.columns if _is_date_text(block, name)]:
                if narrow(name, block) and name not in searched:
                    searched.add(name)
                    is_piped = not (self.can_be_read_again or known.has_dates)
                    for later in (
                        waiting(name) if is_piped else self._again(self._paths, {name: "date"})
                    ):
                        narrow(name, later)
                        if len(orders[name]) == 1:
                            break
                found = tuple(orders_named(told) if told else orders[name])
                block.table.columns[name] = replace(block.table.columns[name], orders=found)  # type: ignore[type-var]
            yield block

    def _check_units(self, source: Source, names: dict[str, str], path: str) -> None:
        for name, own in names.items():
            if unit := source.types[own].unit:
                if name not in self.units:
                    meaning = _MEANINGS.get(unit, f"numbers in {unit}")
                    notify(f"Column {quoted(name)} is read as {meaning}.")
                if unit_key(earlier := self.units.setdefault(name, unit)) != unit_key(unit):
                    problem = (
                        f"It is in {quoted(unit)}, but earlier rows were in {quoted(earlier)}."
                    )
                    raise located(InputError(f"{problem} Convert it.", column=name), name_of(path))

    def _meet_extras(self, source: Source, kinds: dict[str, Kind], adds: bool) -> None:
        """A later file's new keys of JSON are late columns. Any other new column is left out."""
        met = set(map(normalize_name, (*self.kinds, *kinds)))
        extras = [name for name in source.types if normalize_name(name) not in met]
        if adds and isinstance(source, JsonSource) and isinstance(self._first, JsonSource):
            kinds |= dict.fromkeys(extras, "empty")
        elif extras:
            notify(
                f"Column {quoted(extras[0])} is not in {self.name}, so it is left out of the rest."
            )

    def _find(self, name: str, source: Source, path: str) -> str:
        if name in source.types:
            return name
        try:
            return find_column(name, dict.fromkeys([*source.types, *partitions_of(path)]))
        except InputError as error:
            is_first = source is self._first
            is_typo = is_first and (
                name == self._wanted or get_close_matches(name, source.types, 1, 0.85)
            )
            if is_typo and isinstance(source, CsvSource) and _may_lack_a_header(name, source):
                error.problem += " If the first row is data, give the columns their `names`."
            if not isinstance(source, JsonSource):
                raise located(error, name_of(path)) from None
            if is_typo:
                raise located(source.explain(error), name_of(path)) from None
        if is_first:
            notify(f"The first rows of {name_of(path)} have no key {quoted(name)}.")
        source.expect(name)
        return name

    def _open(self, path: str, stack: ExitStack) -> Source:
        """Detect the format from the contents, since a pipe has no name."""
        wanted, dialect, remedy = self._wanted, self._dialect, self._remedy
        source = Input.open(path, stack, may_be_live=self._is_live)
        if source.is_workbook:
            from widrow.io.workbook import read_sheet

            return read_sheet(source, wanted, dialect, remedy)
        for magic in filter(source.starts_with, columnar.SIGNATURES):
            return columnar.ColumnarSource(source, magic, dialect.decimal, remedy)
        text = Chunks(source, dialect.encoding, objects := ObjectLines(source.name))
        if is_json(text.head):
            return JsonSource(
                text, "object" if objects.is_active else "line", dialect.decimal, remedy
            )
        if is_svmlight(text.head) and dialect.has_header:
            return SvmLightSource(text, wanted)
        return CsvSource(text, wanted, dialect, remedy)


def _partition_types(paths: list[str]) -> dict[str, tuple[ColumnType, bool]]:
    """Return the type of each column in the paths, and whether it differs among them."""
    partitions = list(map(partitions_of, paths))
    names = dict.fromkeys(name for partition in partitions for name in partition)
    cells = {name: [partition.get(name, "") for partition in partitions] for name in names}
    return {k: (ColumnType.infer(k, cells[k]), len(set(cells[k])) > 1) for k in names}


def _fixed_partitions(typed: str) -> list[str]:
    """A folder such as seed=1 in the path that was typed is no column, unless it varies."""
    partitions = partitions_of(os.path.join(typed, "file") if os.path.isdir(typed) else typed)
    return [name for name, value in partitions.items() if "*" not in value]


def _with_one_spelling(blocks: Iterable[Block], known: Known) -> Iterator[Block]:
    spellings: dict[str, Spellings] = {}
    for block in blocks:
        for name, column in block.table.columns.items():
            if isinstance(column, Coded) and name not in known.exact:
                if name not in spellings:
                    spellings[name] = Spellings(name, known.levels.get(name, ()))
                block.table.columns[name] = spellings[name].unified(column)
        yield block


def _is_date_text(block: Block, name: str) -> bool:
    column = block.table.columns.get(name)
    return isinstance(column, Opaque) and isinstance(column.cells, Coded)


def _kind_of(column: Column) -> Kind:
    return (
        "date" if isinstance(column, Opaque) else "text" if isinstance(column, Coded) else "number"
    )


def _as_stored(asked: Kind, found: ColumnType) -> Kind:
    if asked == "empty" or (asked, found.kind) == ("number", "flag"):
        return found.kind
    return asked


def _may_lack_a_header(wanted: str, source: Source) -> bool:
    """In a file that is all text, nothing tells a header from a row."""
    is_all_text = all(found.kind == "text" for found in source.types.values())
    return is_all_text and not get_close_matches(wanted, source.types, 1)
