"""Numeric columns and their products: the terms that every model has."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features.terms import FeatureSpace, Term
from widrow.io.objects import as_column
from widrow.io.table import Table, as_numbers
from widrow.persist.schema import saved
from widrow.rules.core.rows import LARGEST, DenseRows, SparseRows

MOST_PRODUCTS = 200_000
Monomial = tuple[int, ...]
"""A product of numeric columns, as their positions in rising order. () is the constant."""

_BLOCK_CELLS = 100_000  # columns become rows in blocks that stay in the cache
_REMEDY = "Fix the cell, or name the column in `categorical`."


@dataclass
class Numbers(Term):
    """A feature for each numeric column, given or made."""

    by_column: dict[str, int] = field(default_factory=dict, metadata=saved("features"))
    centre: list[float] = field(default_factory=list, metadata=saved("centre"))
    """What the numbers are measured from. It is 0 for any that this lacks."""

    kind = "numbers"

    def features(self) -> Sequence[int]:
        return list(self.by_column.values())

    def centres(self) -> Floats:
        return np.array(self.centre + [0.0] * (len(self.by_column) - len(self.centre)))


@dataclass
class Products(Term):
    """A feature for each product of numbers that `degree` or `interactions` asks for."""

    by_factors: dict[Monomial, int] = field(default_factory=dict, metadata=saved("features"))
    """Each product comes after the one that lacks its last factor."""

    kind = "products"

    def features(self) -> Sequence[int]:
        return list(self.by_factors.values())

    def add(self, monomial: Monomial, space: FeatureSpace) -> None:
        if monomial not in self.by_factors:
            self.by_factors[monomial] = space.allocate()

    def named(self, columns: list[str]) -> dict[int, str]:
        """Name the products of these numeric columns, in scikit-learn's order."""

        def spelled(monomial: Monomial) -> str:
            powers = Counter(monomial).items()
            return "*".join(columns[j] + f"^{power}" * (power > 1) for j, power in powers)

        ordered = sorted(self.by_factors, key=lambda monomial: (len(monomial), monomial))
        return {self.by_factors[monomial]: spelled(monomial) for monomial in ordered}

    def uncentre(self, result: Floats, coefficients: Floats, centres: Mapping[int, float]) -> None:
        """Expand each product of powers of x - centre by the binomial theorem."""
        centre = list(centres.values())
        place: dict[Monomial, int] = {(): 0} | {(j,): 1 + k for j, k in enumerate(centres)}
        place |= {monomial: 1 + feature for monomial, feature in self.by_factors.items()}
        for monomial, own in itertools.islice(place.items(), 1, None):
            powers = Counter(monomial).items()
            for kept in itertools.product(*(range(power + 1) for _, power in powers)):
                lower: Monomial = ()
                factor = 1.0
                for (j, power), k in zip(powers, kept, strict=True):
                    lower += (j,) * k
                    factor *= math.comb(power, k) * (-centre[j]) ** (power - k)
                if lower != monomial:
                    result[..., place[lower]] += factor * coefficients[..., own]


def products_with(last: int, degree: int) -> Iterator[Monomial]:
    """Yield the products that column `last` adds to those of the columns before it."""
    for others in range(1, degree):
        for rest in itertools.combinations_with_replacement(range(last + 1), others):
            yield (*rest, last)


def numeric_rows(table: Table, names: list[str], *, may_be_sparse: bool) -> DenseRows | SparseRows:
    """Return these columns as rows. A key that a dict lacks is 0."""
    if table.present is not None:
        return _from_dicts(table, table.present, names, may_be_sparse)
    whole = [as_numbers(table.columns[name], name, _REMEDY) for name in names]
    matrix, step = np.empty((table.length, len(whole))), 256 + _BLOCK_CELLS // (1 + len(whole))
    for start in range(0, table.length if whole else 0, step):
        block = slice(start, start + step)
        matrix[block] = np.array([column[block] for column in whole], np.float64).T
    return DenseRows(matrix)


def numeric_cells(table: Table, name: str) -> NDArray[Any]:
    """Return one column's numbers, or raise with the table's row of a cell that is none."""
    with table.rows_of(name):
        return as_numbers(table.columns[name], name, _REMEDY)


def sparse_rows(values: Any, features: NDArray[Any], starts: Any) -> SparseRows:
    unsigned = features.view(np.uint32) if features.itemsize == 4 else features
    return SparseRows(laid_out(values), laid_out(unsigned, np.uint32), laid_out(starts, np.uint64))


def _from_dicts(
    table: Table, present: dict[str, NDArray[np.int64]], every: list[str], may_be_sparse: bool
) -> DenseRows | SparseRows:
    position = {name: j for j, name in enumerate(every)}
    names = [name for name in table.columns if name in position]
    cells = [numeric_cells(table, name) for name in names]
    values = np.concatenate([np.empty(0), *cells])
    rows = np.concatenate([np.empty(0, np.int64), *(present[name] for name in names)])
    places = np.repeat(np.array([position[name] for name in names], int), [*map(len, cells)])
    if may_be_sparse and table.length * len(every) > 10 * len(values) + _BLOCK_CELLS:
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(table.length + 1))
        return sparse_rows(values[order], places[order], starts)
    matrix = np.zeros((table.length, len(every)))
    matrix[rows, places] = values
    return DenseRows(matrix)


def laid_out(array: Any, dtype: type = np.float64) -> NDArray[Any]:
    """Return the array as a kernel takes it."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def sample_weights(given: Any, count: int) -> Floats:
    """Check a weight for each of `count` rows."""
    name, column = as_column(given, "sample_weight")
    weights = laid_out(as_numbers(column, name, "Fix the weight."))
    if len(weights) != count:
        raise InputError(f"X has {count} rows and sample_weight has {len(weights)}. Give one each.")
    if not (is_valid := (weights >= 0) & (weights <= LARGEST)).all():
        row = int(is_valid.argmin())
        problem = f"A sample weight must be a finite number, 0 or more, not {weights[row]:g}."
        raise InputError(problem, row=row, column=name)
    return weights
