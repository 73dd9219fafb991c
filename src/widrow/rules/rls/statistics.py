"""All that least squares keeps of some rows: enough to solve, to merge, and to give errors."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline, kernel, noinline
from widrow.jit.math import copy, flushed
from widrow.persist.schema import saved
from widrow.rules.core.rows import DenseRow, Row, inner
from widrow.rules.rls.udu import ARITHMETIC, Factor, RankTolerance, add_energy, faded

ORIGIN, RSS, MASS, COUNT, FRACTIONS = range(5)
"""The totals: the target's shift; the residual sum of squares; the rows' weight and their
number, all three fading; and how many rows had a weight that was not a whole number."""
_DIAGONAL, _THETA, _SHIFT, _ENERGIES = range(4)
_ROUNDING = (16 * 2.0**-52) ** 2


class SufficientStats(NamedTuple):
    """One output's factor, of the rows less the first if there is a bias to absorb that."""

    factor: Factor
    shift: Floats
    energies: Floats
    """Each column's weighted sum of z², fading only on rows where it is not zero."""
    totals: Floats
    scratch: Floats
    """Two rows."""

    @inline
    def shifted(self, x: Row, constant: float) -> DenseRow:
        """Return the constant and then x less the shift. The next call overwrites it."""
        z = self.scratch[0]
        z[0] = constant
        x.minus(self.shift[1:], z[1:])
        return DenseRow(z)

    @noinline
    def add(self, x: Row, target: float, weight: float, constant: float, forgetting: float) -> None:
        """Forget, then take in a row."""
        pivots, totals = self.factor.diagonal, self.totals
        if totals[COUNT] == 0 and constant:
            x.minus(self.energies[1:], self.shift[1:])  # the energies are still 0
            totals[ORIGIN] = target
        for k in range(len(pivots) if forgetting < 1 else 0):
            pivots[k] = faded(pivots[k], forgetting, self.energies[k]) if pivots[k] else 0.0
        z = self.shifted(x, constant).values
        add_energy(self.energies, z, weight, forgetting)
        count_row(totals, weight, forgetting)
        totals[RSS] += self.factor.insert(z, target - totals[ORIGIN], weight, weight, self)

    @inline
    def absorb(self, other: "SufficientStats") -> None:
        """Take in other rows, by the rows of their factor. Row 0 holds their means."""
        upper, pivots, theta = other.factor
        totals, width = self.totals, len(pivots)
        for j in range(width):
            self.energies[j] += (
                other.energies[j] + pivots[0] * (other.shift[j] - self.shift[j]) ** 2
            )
        for place in range(RSS, len(totals)):
            totals[place] += other.totals[place]
        for k in range(width):
            if pivots[k] > 0:
                z, target = self.scratch[0], theta[k]
                for j in range(width):
                    z[j] = upper[k, j] if j > k else 1.0 * (j == k)
                    z[j] += other.shift[j] - self.shift[j] if k == 0 else 0.0
                target += other.totals[ORIGIN] - totals[ORIGIN] if k == 0 else 0.0
                totals[RSS] += self.factor.insert(z, target, pivots[k], totals[MASS], self)

    @inline
    def penalty(self, j: int, l2: float, standardize: bool) -> float:
        """Return the factor of feature j's w², which may be in units of the feature's spread."""
        if not (standardize and l2 and self.totals[MASS]):
            return l2
        upper, pivots, _ = self.factor
        spread = pivots[j]
        for k in range(1, j):
            spread += pivots[k] * upper[k, j] ** 2
        return float(l2 * spread / self.totals[MASS])

    @noinline
    def penalize(self, l2: float, standardize: bool) -> None:
        """Add the penalty's rows. That of feature j leaves the other features' spreads alone."""
        for j in range(len(self.shift) - 1, 0, -1):
            weight, z = self.penalty(j, l2, standardize), self.scratch[0]
            if weight > 0:
                z[:] = 0.0
                z[j] = 1.0
                self.factor.insert(z, 0.0, weight, 0.0, RankTolerance(0.0))

    @noinline
    def opens(self, k: int, left: float, weight: float) -> bool:
        """Whether what is left at an empty pivot is more than rounding, in the column's units."""
        upper, energies = self.factor.upper, self.energies
        if left <= ARITHMETIC * energies[k]:
            return False
        offsets = self.shift[k] ** 2  # inputs with a large offset arrive already rounded
        for j in range(k):
            offsets += (upper[j, k] * self.shift[j]) ** 2
        if left <= ARITHMETIC * energies[k] + weight * _ROUNDING * offsets:
            return False
        # Column k is nearly Σ β[j]·column j, so it inherits their rounding, times β.
        beta, inherited = self.scratch[1, :k], 0.0
        for j in range(k - 1, -1, -1):
            beta[j] = upper[j, k] - inner(upper[j, j + 1 : k], beta[j + 1 :])
            inherited += beta[j] ** 2 * energies[j]
        return left > _ROUNDING * inherited

    def explained(self, w: Floats) -> float:
        """Return R² for these weights: about the mean if there is a bias, and else about 0."""
        (upper, pivots, theta), rss = self.factor, self.totals[RSS]
        whole = rss + pivots[1:] @ theta[1:] ** 2
        left = rss + pivots @ (theta - w - np.triu(upper, 1) @ w) ** 2
        return float(1 - left / whole) if whole > 0 else np.nan


@inline
def count_row(totals: Floats, weight: float, forgetting: float) -> None:
    totals[RSS] = flushed(forgetting * totals[RSS])
    totals[MASS] = forgetting * totals[MASS] + weight
    totals[COUNT] = forgetting * totals[COUNT] + 1
    totals[FRACTIONS] += weight != np.floor(weight)


@dataclass
class StatsStack(Record):
    """Any number of `SufficientStats` of one width."""

    uppers: Floats = field(metadata=saved("upper"))
    vectors: Floats = field(metadata=saved("vectors"))
    totals: Floats = field(metadata=saved("totals"))
    _scratch: Floats

    @classmethod
    def start(cls, count: int, width: int) -> "StatsStack":
        uppers, vectors = np.zeros((count, width, width)), np.zeros((count, 4, width))
        return cls(uppers, vectors, np.zeros((count, 5)), np.zeros((2, width)))

    @inline
    def of(self, k: int) -> SufficientStats:
        vectors = self.vectors[k]
        factor = Factor(self.uppers[k], vectors[_DIAGONAL], vectors[_THETA])
        return SufficientStats(
            factor, vectors[_SHIFT], vectors[_ENERGIES], self.totals[k], self._scratch
        )

    @inline
    def put(self, k: int, other: "StatsStack", i: int) -> None:
        """Make entry k a copy of the other's entry i."""
        copy(other.uppers[i].reshape(-1), self.uppers[k].reshape(-1))
        copy(other.vectors[i].reshape(-1), self.vectors[k].reshape(-1))
        copy(other.totals[i], self.totals[k])

    @inline
    def clear(self, k: int) -> None:
        self.uppers[k], self.vectors[k], self.totals[k] = 0.0, 0.0, 0.0

    def negate(self, k: int) -> None:
        """Turn round the sign of entry k's targets."""
        self.vectors[k, _THETA] *= -1
        self.totals[k, ORIGIN] *= -1


@kernel
def insert_rows(pile: StatsStack, k: int, rows: Floats, targets: Floats) -> None:
    """Add shifted rows that stand for many, whose weight entry k's totals already count."""
    squares = pile.of(k)
    for row in rows:
        add_energy(squares.energies, row, 1.0, 1.0)
    for i in range(len(rows)):
        copy(rows[i], squares.scratch[0])
        left = squares.factor.insert(
            squares.scratch[0], targets[i], 1.0, squares.totals[MASS], squares
        )
        squares.totals[RSS] += left
