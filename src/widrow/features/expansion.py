"""Features made from columns inside the kernel, a row at a time: products and levels."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.jit import inline
from widrow.rules.core.rows import Rows, SparseRow

Term = tuple[int, ...]
"""A product of numeric columns, as their positions in rising order. () is the constant."""


@dataclass
class ExpandedRows(Rows):
    """Each row's numbers less `centre`, then their products, then an entry for each indicator."""

    numbers: Floats
    levels: Integers
    """Rows × indicators: the feature of a level, a cross or a slot, or -1."""
    carriers: Integers
    """For each indicator, the number that its entry holds, or -1 for a 1."""
    unhashed: int
    """The indicators after this many may share a feature."""
    centre: Floats
    factors: Integers
    """Each product as two earlier entries of the row."""
    values: Floats
    features: NDArray[np.uint32]

    @classmethod
    def over(
        cls,
        numbers: Floats,
        levels: Integers,
        carriers: list[int],
        unhashed: int,
        centre: Floats,
        terms: dict[Term, int],
    ) -> "ExpandedRows":
        """`terms` maps each term to its feature: the numbers first, and parents before children."""
        entry = {term: position for position, term in enumerate(terms)}
        factors = [(entry[term[:-1]], term[-1]) for term in terms if len(term) > 1]
        features = np.array([*terms.values(), *[0] * levels.shape[1]], np.uint32)
        pairs, values = np.array(factors, np.int64).reshape(-1, 2), np.zeros(len(features))
        held = np.array(carriers, np.int64)
        return cls(numbers, levels, held, unhashed, centre, pairs, values, features)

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
                place = count if j < self.unhashed else first_slot
                while features[place] != feature:  # a row may hold each feature only once
                    place += 1
                values[place] += 1.0 if carrier < 0 else values[carrier]
                count += place == count
            if j < self.unhashed:
                first_slot = count
        return SparseRow(values[:count], features[:count])

    def part(self, start: int, stop: int) -> "ExpandedRows":
        rows, values, features = slice(start, stop), self.values.copy(), self.features.copy()
        numbers, levels = self.numbers[rows], self.levels[rows]
        return replace(self, numbers=numbers, levels=levels, values=values, features=features)


def products_with(last: int, degree: int) -> Iterator[Term]:
    """Yield the products that column `last` adds to those of the columns before it."""
    for others in range(1, degree):
        for rest in itertools.combinations_with_replacement(range(last + 1), others):
            yield (*rest, last)


def term_name(term: Term, names: list[str]) -> str:
    powers = Counter(term).items()
    return "*".join(names[j] if power == 1 else f"{names[j]}^{power}" for j, power in powers)


def uncentre(coefficients: Floats, terms: dict[Term, int], centre: Floats) -> Floats:
    """Rewrite a polynomial in x - centre as one in x. The last axis is the bias, then features."""
    result = coefficients.copy()
    place = {(): 0} | {term: 1 + feature for term, feature in terms.items()}
    for term, feature in terms.items():
        powers = Counter(term).items()
        for kept in itertools.product(*(range(power + 1) for _, power in powers)):
            lower: Term = ()
            factor = 1.0
            for (j, power), k in zip(powers, kept, strict=True):
                lower += (j,) * k
                factor *= math.comb(power, k) * (-centre[j]) ** (power - k)
            if lower != term:
                result[..., place[lower]] += factor * coefficients[..., 1 + feature]
    return result
