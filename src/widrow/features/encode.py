"""A table's rows, through a model's terms, to the layout that the kernels take."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers, Mask
from widrow.errors import notify, quoted, quoted_list
from widrow.features.columns import Columns
from widrow.features.inference import LONG_EMPTY, make_optional, unknown_names
from widrow.features.missing import Means, MissingFlag, PresentFlag, explain
from widrow.features.numbers import laid_out, numeric_rows, sparse_rows
from widrow.features.one_hot import OneHot, add_levels
from widrow.features.terms import UNKNOWN, Bag, Cells, Transform
from widrow.io.table import SAMPLE_ROWS, Coded
from widrow.jit import inline
from widrow.rules.core.rows import DenseRows, Rows, SingleRows, SparseRow, SparseRows, usable

NumberRows = DenseRows | SingleRows | SparseRows


@dataclass
class ExpandedRows(Rows):
    """Builds each row's features inside the kernel: numbers, products, indicators, then bags.

    This one layout serves every term, since each layout compiles every learner again.
    """

    numbers: Floats
    centre: Floats
    factors: Integers
    """Each product as two earlier entries of the row."""
    levels: Integers
    """Rows × indicators: each one's feature, which is negative for none."""
    carriers: Integers
    """For each indicator, the number that its entry holds, or -1 for a 1."""
    distinct: int
    """The indicators after this many may share a feature."""
    bags: Integers
    bag_starts: Integers
    """Row i has the features bags[bag_starts[i]:bag_starts[i + 1]]. Empty if no row has any."""
    values: Floats
    features: NDArray[np.uint32]

    @classmethod
    def over(
        cls, columns: Columns, numbers: Floats, levels: Integers, bags: Integers, starts: Integers
    ) -> "ExpandedRows":
        monomials, indicators = columns.monomials(), columns.indicators()
        entry = {monomial: j for j, monomial in enumerate(monomials)}
        factors = [(entry[k[:-1]], k[-1]) for k in columns.products.by_factors]
        position = {name: j for j, name in enumerate(columns.numeric)}
        carriers = [-1 if term.carrier is None else position[term.carrier] for term in indicators]
        others = len(indicators) + np.diff(starts).max(initial=0)
        features = np.array([*monomials.values(), *[0] * others], np.uint32)
        return cls(
            numbers,
            columns.numbers.centres(),
            np.array(factors, np.int64).reshape(-1, 2),
            levels,
            np.array(carriers, np.int64),
            sum(not term.may_collide for term in indicators),
            bags,
            starts,
            np.zeros(len(features)),
            features,
        )

    @inline
    def row(self, i: int) -> SparseRow:
        values, features, count = self.values, self.features, len(self.centre)
        for j in range(count):
            values[j] = self.numbers[i, j] - self.centre[j]
        for pair in self.factors:
            values[count] = values[pair[0]] * values[pair[1]]
            count += 1
        first_slot = count
        for j in range(len(self.carriers)):
            feature, carrier = self.levels[i, j], self.carriers[j]
            if feature >= 0:
                values[count], features[count] = 0.0, feature
                place = count if j < self.distinct else first_slot
                while features[place] != feature:  # a row may hold each feature only once
                    place += 1
                values[place] += 1.0 if carrier < 0 else values[carrier]
                count += place == count
            if j < self.distinct:
                first_slot = count
        if len(self.bag_starts):
            for j in range(self.bag_starts[i], self.bag_starts[i + 1]):
                values[count], features[count] = 1.0, self.bags[j]
                count += 1
        return SparseRow(values[:count], features[:count])

    def part(self, start: int, stop: int) -> "ExpandedRows":
        return replace(
            self,
            numbers=self.numbers[start:stop],
            levels=self.levels[start:stop],
            bag_starts=self.bag_starts[start : stop + 1],
            values=self.values.copy(),
            features=self.features.copy(),
        )


class Encoding:
    """One call's rows as features. If it learns, the terms grow to take what the rows bring."""

    def __init__(
        self, columns: Columns, cells: Cells, offered: Mask, means: Means, *, may_centre: bool
    ) -> None:
        """`offered` marks the rows that have a target and a weight."""
        self.columns, self.cells, self.offered = columns, cells, offered
        if cells.table.matrix is None:
            self._mark_gaps()
            self._transform()
        given = self._given_numbers()
        self.numbers = given
        """The rows' numeric columns, with gaps filled as the options ask."""
        if columns.options.imputes:
            assert not isinstance(given, SingleRows)
            self.numbers = self._imputed(given, means)
        self.rows: Rows = self.numbers
        if not columns.is_plain:
            assert isinstance(given, DenseRows)
            assert isinstance(self.numbers, DenseRows)
            if cells.learns:
                self._grow(given.matrix, self.numbers.matrix, may_centre)
            self.rows = ExpandedRows.over(
                columns, self.numbers.matrix, self._levels(), *self._bags()
            )

    @cached_property
    def learned(self) -> Mask:
        """Which rows will be learned. It costs a pass, so only new levels and labels ask."""
        return self.offered & self.complete

    @cached_property
    def complete(self) -> Mask:
        """Which rows have all the numbers that the rule needs."""
        return usable(self._without_kept_gaps(self.numbers), len(self.offered))

    def refused(self) -> Integers:
        """Return the rows that a kernel would turn down."""
        if self.rows is self.numbers:
            return np.flatnonzero(~self.complete)
        return np.flatnonzero(~usable(self._without_kept_gaps(self.rows), len(self.offered)))

    def gaps(self, refused: Integers) -> dict[str, int]:
        """Raise if a refused row is bad input. Else count their missing numbers by column."""
        if not len(refused):
            return {}
        columns, lags = self.columns, self.columns.lags
        names, numbers = columns.numeric_names(), self._without_kept_gaps(self.numbers)
        return explain(numbers, refused, names, lags.makes() if lags else (), columns.options)

    def is_novel(self) -> Mask:
        """Return which rows have a level, or a pair of levels, that was never learned."""
        if isinstance(self.rows, ExpandedRows):
            return np.asarray((self.rows.levels == UNKNOWN).any(axis=1))
        return np.zeros(len(self.offered), np.bool_)

    def _mark_gaps(self) -> None:
        """Settle what the new numeric columns' gaps mean, and make absent readings NaN."""
        columns, cells, keys = self.columns, self.cells, self.columns.absent_keys
        table, new, columns.new_numbers = cells.table, columns.new_numbers, []
        may_flag = cells.learns and not cells.is_fit and columns.options.missing is None
        for name in new if may_flag else ():
            if _is_long_empty(table.columns[name]):
                make_optional(columns, name, MissingFlag)
            elif table.adds_columns and _fills_late(table.columns[name]):
                make_optional(columns, name, PresentFlag)  # as if it had come in a later block
        optional = columns.optional_numbers()
        new = [name for name in new if name not in optional]
        if table.present is None or cells.is_fit:
            keys.judge(table, new)
            new = []
        if table.present is not None:
            cells.table, late = keys.with_gaps(cells, new)
            for name in late:
                make_optional(columns, name, PresentFlag)
            if not cells.learns and (notice := unknown_keys_notice(columns, table.columns)):
                notify(notice)

    def _transform(self) -> None:
        cells, table = self.cells, self.cells.table
        made, present = dict(table.columns), dict(table.present or {})
        for term in self.columns.of_kind(Transform):
            if not term.use:  # it makes a cell for every row
                parts, rows = term.transform(cells), np.arange(table.length)
            elif term.name in table.columns:
                with table.rows_of(term.name):
                    parts, rows = term.transform(cells), cells.rows_with(term.name)
            else:
                continue
            made |= dict(zip(term.makes(), parts, strict=True))
            present |= dict.fromkeys(term.makes(), rows)
        cells.table = replace(
            table, columns=made, present=None if table.present is None else present
        )

    def _given_numbers(self) -> NumberRows:
        """Return the numeric columns, without a copy if a kernel can take them as they are."""
        columns, table, matrix = self.columns, self.cells.table, self.cells.table.matrix
        if table.is_sparse:
            return sparse_rows(matrix.data, matrix.indices, matrix.indptr)
        if matrix is not None:
            if matrix.dtype == np.float32 and not (columns.options.imputes or columns.keeps_gaps):
                return SingleRows.over(laid_out(matrix, np.float32))
            return DenseRows(laid_out(matrix))
        names = columns.numeric_names()
        rows = numeric_rows(table, names, may_be_sparse=columns.is_plain)
        for name in columns.optional_numbers():
            assert isinstance(rows, DenseRows)
            column = rows.matrix[:, names.index(name)]
            column[np.isnan(column)] = 0.0
        return rows

    def _imputed(self, given: DenseRows | SparseRows, means: Means) -> DenseRows | SparseRows:
        filled = means.filled(given, self.offered)
        if self.cells.is_fit and self.columns.options.missing == "indicator":
            assert isinstance(given, DenseRows)  # a fit knows the means of all its rows
            return DenseRows(np.where(np.isnan(given.matrix), means.current(), given.matrix))
        return filled

    def _grow(self, given: Floats, numbers: Floats, may_centre: bool) -> None:
        """Add the flags and levels that the learned rows bring. Other terms grow as they encode."""
        columns, cells = self.columns, self.cells
        cells.learned = self.learned
        if columns.options.missing == "indicator":
            flagged = {flag.name for flag in columns.of_kind(MissingFlag)}
            has_gap = np.asarray(np.isnan(given).any(axis=0, where=cells.learned[:, None]))
            for name, is_new in zip(columns.numeric, has_gap, strict=True):
                if is_new and name not in flagged:
                    columns.terms.append(MissingFlag((name,), feature=columns.space.allocate()))
        tallies = [(term, term.tally(cells)) for term in columns.of_kind(OneHot)]
        add_levels(tallies, columns.space, None if cells.is_fit else cells)
        is_first = not (cells.has_learned or columns.numbers.centre) and cells.learned.any()
        if may_centre and is_first:
            columns.numbers.centre = numbers[cells.learned.argmax()].tolist()

    def _levels(self) -> Integers:
        indicators = self.columns.indicators()
        levels = np.empty((len(self.offered), len(indicators)), np.int64)
        for j, term in enumerate(indicators):
            levels[:, j] = term.encode(self.cells)
        return levels

    def _bags(self) -> tuple[Integers, Integers]:
        """Return the features of all the bags, row by row, and where each row's start."""
        bags = [term.encode(self.cells) for term in self.columns.of_kind(Bag)]
        if not bags:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        counts, features = zip(*bags, strict=True)
        rows = np.concatenate([np.repeat(np.arange(len(each)), each) for each in counts])
        in_order = np.concatenate(features)[np.argsort(rows, kind="stable")]
        return in_order, np.append(0, np.cumsum(np.sum(counts, axis=0)))

    def _without_kept_gaps(self, rows: Rows) -> Rows:
        """Return the rows with 0 for each gap, if the rule takes gaps."""

        def zeroed(values: Floats) -> Floats:
            return np.where(np.isnan(values), 0.0, values)

        if not self.columns.keeps_gaps:
            return rows
        if isinstance(rows, ExpandedRows):
            return replace(rows, numbers=zeroed(rows.numbers))
        if isinstance(rows, SparseRows):
            return replace(rows, values=zeroed(rows.values))
        assert isinstance(rows, DenseRows)
        return DenseRows(zeroed(rows.matrix))


def _fills_late(column: object) -> bool:
    """Whether a file's column of numbers is empty in all the rows that were to show its type."""
    is_long = isinstance(column, np.ndarray) and len(column) > SAMPLE_ROWS
    return is_long and bool(np.isnan(column[:SAMPLE_ROWS]).all())  # type: ignore[index]


def _is_long_empty(column: object) -> bool:
    """Whether a column starts with more cells of no type than `LONG_EMPTY`."""
    if not isinstance(column, Coded) or len(column) <= LONG_EMPTY:
        return False
    return all(column.values[code] is None for code in np.unique(column.codes[: LONG_EMPTY + 1]))


def unknown_keys_notice(columns: Columns, keys: Collection[str]) -> str:
    """Name the keys that a prediction ignores, unless they are the new words of a vocabulary."""
    if columns.absent_keys.is_vocabulary or not (unknown := unknown_names(columns, keys)):
        return ""
    lacking = {name.casefold(): name for name in columns.inputs if name not in keys}
    close = difflib.get_close_matches(unknown[0].strip().casefold(), lacking, n=1)
    hint = f" Did you mean {quoted(lacking[close[0]])}?" if close else ""
    return f"The model has not learned {quoted_list(unknown, 5)}, and so ignores it.{hint}"
