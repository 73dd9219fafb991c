"""The interface of a file format: a `Source` lists its columns, and yields rows in `Block`s."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from typing import Any, Protocol, Self, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from widrow.arrays import Integers, Mask
from widrow.errors import InputError
from widrow.io.arrow import as_arrow
from widrow.io.table import Coded, Column, Opaque, Table, as_coded, coded_from, no_such_column
from widrow.io.values import ColumnType, Kind

Faults = dict[int, InputError]
"""What is wrong with each bad row."""


class NotData(InputError):
    """The fault of a row that is left out whatever the policy for bad rows, such as a total."""


@dataclass(frozen=True)
class Dialect:
    """What a user has said about a file. The reader works out what is None."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    names: tuple[str, ...] | None = None
    """For a file without a header. An empty tuple stands for x0, x1 and so on."""
    date_order: str | None = None
    """One of dmy, mdy and ymd."""

    @property
    def has_header(self) -> bool:
        return self.names is None


@dataclass(frozen=True)
class Block:
    """Some rows of a file."""

    table: Table
    unit: str
    """The file's name and what it counts rows in, as in "sales.csv, line"."""
    positions: Integers
    share_read: float | None = None
    """How much of the file ends with this block, if its size is known."""
    faults: Faults = field(default_factory=dict)
    kept: Mask | None = None
    """Once bad rows have been left out: which of the rows that were read are in `table`."""
    is_last: bool = False
    """Whether the file is known to end with this block."""
    verbatim: dict[str, Any] = field(default_factory=dict)
    """Some columns as the file has them, in Arrow's arrays. They have the bad rows too."""

    @property
    def rows_read(self) -> int:
        return self.table.length if self.kept is None else len(self.kept)

    def location(self, row: int) -> str:
        return f"{self.unit} {self.positions[row]}"

    def written(self, rows: list[int]) -> list[list[str]]:
        """Return these rows' cells as text, as near as may be to how the file has them."""
        columns = [_spelled(column, rows) for column in islice(self.table.columns.values(), 50)]
        return [[cells[k] for cells in columns] for k in range(len(rows))]

    def take(self, rows: slice | Integers) -> Self:
        """Return some of the rows, which must be in order."""
        table, old = self.table, np.arange(self.table.length)[rows]
        columns = {name: _rows_of(column, rows, len(old)) for name, column in table.columns.items()}
        matrix = None if table.matrix is None else table.matrix[rows]
        bad = np.flatnonzero(np.isin(old, list(self.faults))).tolist()
        return replace(
            self,
            table=replace(table, length=len(old), columns=columns, matrix=matrix),
            positions=self.positions[rows],
            faults={row: self.faults[old[row]] for row in bad},
            kept=None,
            verbatim={name: cells.take(as_arrow(old)) for name, cells in self.verbatim.items()},
        )

    def before(self, row: int) -> Self:
        """Return the rows above this one."""
        kept = None if self.kept is None else self.kept[: np.flatnonzero(self.kept)[row]]
        verbatim = {k: v[: row if kept is None else len(kept)] for k, v in self.verbatim.items()}
        return replace(self.take(slice(row)), kept=kept, verbatim=verbatim)

    def realign(self, results: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Put results after `verbatim`, with an empty row for each bad one, to match the file."""
        for name in self.verbatim.keys() & results.keys():
            raise InputError("A result has this name too. Drop it from `keep`.", column=name)
        if self.kept is None:
            return self.verbatim | results
        rows = np.where(self.kept, self.kept.cumsum() - 1, -1)
        return self.verbatim | {
            name: np.append(cells, np.nan if cells.dtype.kind == "f" else np.array(None))[rows]
            for name, cells in results.items()
        }


def _spelled(column: Any, rows: list[int]) -> list[str]:
    if isinstance(column, Opaque):
        column = column.cells
    if isinstance(column, Coded):
        cells = [column.values[code] for code in column.codes[rows].tolist()]
    else:
        cells = [0] * len(rows) if column is None else column[rows].tolist()
    return ["" if cell is None or cell != cell else str(cell) for cell in cells]


def _rows_of(column: Any, rows: slice | Integers, count: int) -> Any:
    if isinstance(column, Opaque):
        return replace(column, length=count, cells=_rows_of(column.cells, rows, count))
    if isinstance(column, Coded):  # a value that is in no row must not count as a label or a level
        used, codes = np.unique(column.codes[rows], return_inverse=True)
        return replace(column, codes=codes, values=[column.values[k] for k in used.tolist()])
    return None if column is None else column[rows]


class Source(Protocol):
    """An open file."""

    types: dict[str, ColumnType]
    """Each named column, with what its first rows hold."""
    is_empty: bool

    def blocks(
        self, kinds: dict[str, Kind], *, adds_columns: bool = False, keep: Collection[str] = ()
    ) -> Iterator[Block]:
        """Read these columns, as these kinds. With `adds_columns`, read any that appear later.

        Those in `keep` are among `kinds`, and go to each block's `verbatim`.
        """


def check_unique(names: Iterable[str], repeated: Collection[str], file: str) -> None:
    """A repeated name matters only if its column is used."""
    for name in (name for name in names if name in repeated):
        problem = "Two columns have this name. Rename one, or name it in `ignore`."
        raise located(InputError(problem, column=name), file)


def normalize_name(name: str) -> str:
    """Return a column's name without its case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_column(name: str, names: Collection[str]) -> str:
    """Return the column that `name` means."""
    matches = (
        [name] if name in names else [n for n in names if normalize_name(n) == normalize_name(name)]
    )
    if len(matches) > 1:
        raise InputError(f'"{name}" may mean "{matches[0]}" or "{matches[1]}". Spell it exactly.')
    if not matches:
        raise no_such_column(name, names)
    return matches[0]


def located(error: InputError, place: str) -> InputError:
    """Return the error as one that names a place in a file."""
    return InputError(error.at(place))


@dataclass(frozen=True, kw_only=True)
class Concatenated(Block):
    """`positions` holds the first row of each of `parts`, which locate their own rows."""

    parts: Sequence[Block]

    def location(self, row: int) -> str:
        k = bisect_right(self.positions, row) - 1
        return self.parts[k].location(row - self.positions[k])


def concatenate(blocks: Iterable[Block]) -> Concatenated:
    """Return one or more blocks as a single one, for work that needs every row at once."""
    parts = [Block(b.table, b.unit, b.positions, kept=b.kept, verbatim=b.verbatim) for b in blocks]
    masks = [np.ones(p.table.length, np.bool_) if p.kept is None else p.kept for p in parts]
    kept = np.concatenate(masks)
    starts = [0, *accumulate(part.table.length for part in parts)]
    names = dict.fromkeys(name for part in parts for name in part.table.columns)
    columns = {name: _column(_padded(parts, name), name) for name in names}
    table = Table(starts[-1], columns, _stacked(parts) if parts[0].table.is_sparse else None)
    verbatim = {
        name: pa.chunked_array([part.verbatim[name].cast(cells.type) for part in parts])
        for name, cells in parts[0].verbatim.items()
    }
    parts = [replace(part, table=Table(0), verbatim={}) for part in parts]
    return Concatenated(
        table,
        "",
        np.array(starts[:-1]),
        kept=None if kept.all() else kept,
        verbatim=verbatim,
        parts=parts,
    )


def _padded(parts: list[Block], name: str) -> list[Column]:
    """Return a column of each part, with missing cells for the parts before it had a value."""
    filled = next(part.table.columns[name] for part in parts if name in part.table.columns)

    def missing(like: Any, length: int) -> Any:
        if isinstance(like, Opaque):
            return replace(like, length=length, cells=missing(like.cells, length))
        if isinstance(like, np.ndarray):
            return np.full(length, None, like.dtype if like.dtype.kind in "mM" else float)
        return None if like is None else Coded(np.zeros(length, np.intp), [None])

    tables = [part.table for part in parts]
    return [t.columns[name] if name in t.columns else missing(filled, t.length) for t in tables]


def _stacked(parts: list[Block]) -> Any:
    from scipy.sparse import vstack

    width = max(part.table.width for part in parts)
    for part in parts:
        part.table.matrix.resize(part.table.length, width)
    return vstack([part.table.matrix for part in parts], "csr")


def _column(parts: list[Column], name: str) -> Column:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate([part for part in parts if isinstance(part, np.ndarray)])
    if all(isinstance(part, Opaque) and isinstance(part.cells, Coded) for part in parts):
        spelled = _column([part.cells for part in parts if isinstance(part, Opaque)], name)
        return replace(cast(Opaque, parts[-1]), length=len(spelled), cells=spelled)
    if opaque := [part for part in parts if isinstance(part, Opaque)]:
        cells = [part.cells for part in opaque if isinstance(part.cells, np.ndarray)]
        whole = np.concatenate(cells) if len(cells) == len(parts) else None
        return Opaque(sum(map(len, parts)), opaque[0].holds, whole, opaque[0].zone)
    coded = [as_coded(part, name) for part in parts]
    every = coded_from([value for part in coded for value in part.values])
    starts = accumulate((len(part.values) for part in coded), initial=0)
    codes = np.concatenate([every.codes[s:][c.codes] for s, c in zip(starts, coded, strict=False)])
    return Coded(codes, every.values, any(part.is_categorical for part in coded))
