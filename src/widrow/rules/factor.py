"""The factor ZᵀWZ = UᵀDU that RLS and Newton keep, updated by Gentleman's rotations.

U is unit upper triangular and D diagonal. The weights solve Uw = θ. Pivot k is *empty*
while D[k] = 0: no row has yet told column k apart from the columns before it. Column 0 is
the constant.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widrow.compiled import Floats, Record, piece
from widrow.errors import InputError
from widrow.rules.base import Problem
from widrow.rules.rows import inner

MOST_FEATURES = 2_500
MOST_CELLS = 100_000_000

ARITHMETIC = 1e-24
"""What is left of a row at an empty pivot is rounding, below this share of the column's energy."""
_ROUNDING = (16 * 2.0**-52) ** 2


@dataclass
class RankTest(Record):
    """Decides whether a row opens an empty pivot. This one lets any non-zero open it."""

    @piece
    def opens(self, upper: Floats, k: int, left: float, weight: float) -> bool:
        """`left` is the weighted square of what remains at pivot k, of a row of `weight`."""
        return left > 0


@dataclass
class RoundingTest(RankTest):
    """Opens a pivot only for more than rounding. Every term has the column's own units."""

    shift: Floats
    energies: Floats
    """Each column's weighted sum of z², fading only on rows where it is not zero."""
    _beta: Floats

    @piece
    def opens(self, upper: Floats, k: int, left: float, weight: float) -> bool:
        if left <= ARITHMETIC * self.energies[k]:
            return False
        offsets = self.shift[k] ** 2  # inputs with a large offset arrive already rounded
        for j in range(k):
            offsets += (upper[j, k] * self.shift[j]) ** 2
        if left <= ARITHMETIC * self.energies[k] + weight * _ROUNDING * offsets:
            return False
        # Column k is nearly Σ β[j]·column j, so it inherits their rounding, times β.
        beta, inherited = self._beta[:k], 0.0
        for j in range(k - 1, -1, -1):
            beta[j] = upper[j, k] - inner(upper[j, j + 1 : k], beta[j + 1 :])
            inherited += beta[j] ** 2 * self.energies[j]
        return left > _ROUNDING * inherited


@piece
def add_energy(energies: Floats, z: Floats, weight: float, forgetting: float) -> None:
    """Energies must not fade on zeros, or a rare level would lose its floor."""
    for j in range(len(energies)):
        energies[j] = (forgetting if z[j] != 0 else 1.0) * energies[j] + weight * z[j] * z[j]


@piece
def faded(pivot: float, forgetting: float, energy: float) -> float:
    """Forget part of a pivot. The floor is the whole guard against wind-up."""
    return max(forgetting * pivot, 1e-10 * energy) if forgetting < 1 else pivot


class Factor(NamedTuple):
    """One output's factor. Only the part of `upper` above the diagonal is used."""

    upper: Floats
    diagonal: Floats
    theta: Floats

    @piece
    def look(self, z: Floats, rank: RankTest) -> tuple[float, float, bool]:
        """Return z's score, v = zᵀ(ZᵀWZ)⁻¹z, and whether z is in the rows' span. Spoils z."""
        m, v, in_span = 0.0, 0.0, True
        for k in range(len(z)):
            u = z[k]
            if u == 0:
                continue
            if self.diagonal[k] == 0:
                in_span = in_span and not rank.opens(self.upper, k, u * u / (1 + v), 1.0)
                continue
            m += u * self.theta[k]
            v += u * u / self.diagonal[k]
            rest, row = z[k + 1 :], self.upper[k, k + 1 :]
            for j in range(len(rest)):
                rest[j] -= u * row[j]
        return m, v, in_span

    @piece
    def insert(self, z: Floats, target: float, weight: float, rank: RankTest) -> None:
        """Rotate one row in. Spoils z."""
        w = weight
        for k in range(len(z)):
            u, old = z[k], self.diagonal[k]
            if u == 0 or (old == 0 and not rank.opens(self.upper, k, w * u * u, weight)):
                continue
            new = self.diagonal[k] = old + w * u * u
            a, b = old / new, w * u / new
            rest, row = z[k + 1 :], self.upper[k, k + 1 :]
            for j in range(len(rest)):
                rest[j], row[j] = rest[j] - u * row[j], a * row[j] + b * rest[j]
            target, self.theta[k] = target - u * self.theta[k], a * self.theta[k] + b * target
            w *= a
            if w == 0:
                return

    @piece
    def substitute(self, w: Floats) -> None:
        """Solve Uw = θ. An empty pivot's weight is 0."""
        for k in range(len(w) - 1, -1, -1):
            w[k] = self.theta[k] - inner(self.upper[k, k + 1 :], w[k + 1 :])


@dataclass
class Factors(Record):
    """A factor for each output."""

    uppers: Floats
    diagonals: Floats
    thetas: Floats

    @classmethod
    def start(cls, problem: Problem, rule: str) -> "Factors":
        width = 1 + problem.features
        if problem.features > MOST_FEATURES or problem.outputs * width**2 > MOST_CELLS:
            classes = f" for {problem.outputs:,} classes" if problem.outputs > 1 else ""
            raise InputError(
                f"{problem.features:,} features{classes} are too many for {rule}, whose cost"
                " grows with their square. Use `rule=ImplicitSGD()`, or fewer columns or levels."
            )
        return cls(np.zeros((problem.outputs, width, width)), problem.zeros(), problem.zeros())

    @piece
    def of(self, k: int) -> Factor:
        return Factor(self.uppers[k], self.diagonals[k], self.thetas[k])

    @piece
    def forget(self, forgetting: float, energies: Floats) -> None:
        for pivots in self.diagonals:
            for j in range(len(pivots)):
                if pivots[j] > 0:
                    pivots[j] = faded(pivots[j], forgetting, energies[j])
