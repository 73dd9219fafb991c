"""The factor ZᵀWZ = UᵀDU that RLS and Newton keep, updated by Gentleman's rotations.

U is unit upper triangular and D diagonal. The weights solve Uw = θ. Pivot k is *empty*
while D[k] = 0: no row has yet told column k apart from the columns before it. Column 0 is
the constant.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.jit import Record, inline, noinline
from widrow.jit.simd import aligned_zeros, padded
from widrow.persist.schema import Index, saved
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import DenseRow, inner

MOST_FEATURES = 2_500
MOST_CELLS = 100_000_000

ARITHMETIC = 1e-24
"""What is left of a row at an empty pivot is rounding, below this share of the column's energy."""
WIND_UP = 1e-10
"""Forgetting takes no pivot below this share of the column's energy."""


def check_size(problem: Problem, rule: str) -> None:
    if (
        problem.features > MOST_FEATURES
        or problem.outputs * (1 + problem.features) ** 2 > MOST_CELLS
    ):
        classes = f" for {problem.outputs:,} classes" if problem.outputs > 1 else ""
        raise InputError(
            f"{problem.features:,} features{classes} are too many for {rule}, whose cost"
            " grows with their square. Use `rule=ImplicitSGD()`, or fewer columns or levels."
        )


class RankTolerance(NamedTuple):
    """Opens an empty pivot for more than `least`. `SufficientStats` allows for rounding."""

    least: float

    @inline
    def opens(self, k: int, left: float, weight: float) -> bool:
        """`left` is the weighted square of what remains at pivot k, of rows of this `weight`."""
        return left > self.least


@inline
def add_energy(energies: Floats, z: Floats, weight: float, forgetting: float) -> None:
    """Energies must not fade on zeros, or a rare level would lose its floor."""
    for j in range(len(energies)):
        energies[j] = (forgetting if z[j] != 0 else 1.0) * energies[j] + weight * z[j] * z[j]


@inline
def faded(pivot: float, forgetting: float, energy: float) -> float:
    """Forget part of a pivot. The floor is the whole guard against wind-up."""
    return max(forgetting * pivot, WIND_UP * energy) if forgetting < 1 else pivot


class Factor(NamedTuple):
    """One output's factor. Only the part of `upper` above the diagonal is used."""

    upper: Floats
    diagonal: Floats
    theta: Floats

    @noinline
    def look(self, z: Floats, rank: Any) -> tuple[float, float, bool]:
        """Return z's score, v = zᵀ(ZᵀWZ)⁻¹z, and whether z is in the rows' span. Spoils z."""
        m, v, in_span = 0.0, 0.0, True
        for k in range(len(z)):
            u = z[k]
            if u == 0:
                continue
            if self.diagonal[k] == 0:
                in_span = in_span and not rank.opens(k, u * u / (1 + v), 1.0)
                continue
            m += u * self.theta[k]
            v += u * u / self.diagonal[k]
            rest, row = z[k + 1 :], self.upper[k, k + 1 :]
            for j in range(len(rest)):
                rest[j] -= u * row[j]
        return m, v, in_span

    @noinline
    def insert(self, z: Floats, target: float, weight: float, mass: float, rank: Any) -> float:
        """Rotate in a row that stands for rows of this `mass`. Spoils z.

        Return what it adds to the residual sum of squares.
        """
        w = weight
        for k in range(len(z)):
            u, old = z[k], self.diagonal[k]
            if u == 0 or (old == 0 and not rank.opens(k, w * u * u, mass)):
                continue
            new = self.diagonal[k] = old + w * u * u
            a, b = old / new, w * u / new
            rest, row = z[k + 1 :], self.upper[k, k + 1 :]
            for j in range(len(rest)):
                rest[j], row[j] = rest[j] - u * row[j], a * row[j] + b * rest[j]
            target, self.theta[k] = target - u * self.theta[k], a * self.theta[k] + b * target
            w *= a
            if w == 0:
                return 0.0
        return w * target * target

    @inline
    def substitute(self, w: Floats) -> None:
        """Solve Uw = θ. An empty pivot's weight is 0."""
        for k in range(len(w) - 1, -1, -1):
            w[k] = self.theta[k] - inner(w[k + 1 :], self.upper[k, k + 1 :])


def _unpadded(factors: "Factors") -> Index:
    return np.s_[..., : factors.diagonals.shape[1]]


@dataclass
class Factors(Record):
    """A factor for each output. The rows of U may be padded with zeros."""

    uppers: Floats = field(metadata=saved("upper", part=_unpadded))
    diagonals: Floats = field(metadata=saved("diagonal"))
    thetas: Floats = field(metadata=saved("theta"))

    @classmethod
    def start(cls, problem: Problem, rule: str) -> "Factors":
        check_size(problem, rule)
        outputs, width = problem.outputs, 1 + problem.features
        uppers = aligned_zeros(outputs * width, padded(width)).reshape(outputs, width, -1)
        return cls(uppers, problem.zeros(), problem.zeros())

    @inline
    def of(self, k: int) -> Factor:
        return Factor(self.uppers[k], self.diagonals[k], self.thetas[k])


# The least-norm weights of a factor that has empty pivots.


@noinline
def least_norm(factor: Factor, standardize: bool, w: Floats, scratch: Floats) -> None:
    """Write the solution of Uw = θ whose (standardised) weights have the least norm.

    The bias is free, and a feature that has been constant gets 0. Costs O(rank²·features),
    or O(features²) when the other features are independent. `scratch` is as large as U.
    """
    upper, diagonal, theta = factor
    scales = scratch[0]
    scales[:] = 0.0
    for k in range(1, len(w)):  # row 0 holds the means, so the rest hold the centred spread
        scales[k] += diagonal[k]
        for j in range(k + 1, len(w)):
            scales[j] += diagonal[k] * upper[k, j] ** 2

    is_unique, width = True, 1
    for j in range(1, len(w)):
        if scales[j] > 0:
            is_unique, width = is_unique and diagonal[j] > 0, j + 1
            scales[j] = 1 / math.sqrt(scales[j]) if standardize else 1.0
    if is_unique:
        factor.substitute(w)
        return

    # Gram-Schmidt on the equations, last first, which keeps them upper triangular.
    # Column 0 carries the right-hand side.
    w[:] = 0.0
    for k in range(width - 1, 0, -1):
        if diagonal[k] == 0:
            continue
        row = scratch[k, :width]
        row[0], row[k] = theta[k], scales[k]
        for j in range(k + 1, width):
            row[j] = upper[k, j] * scales[j]
        length = inner(row[k:], row[k:])
        for _ in range(2):  # a second pass removes the rounding of a first that cancelled much
            before = length
            for i in range(k + 1, width):
                if diagonal[i] > 0:
                    _project_out(row, scratch[i, :width], i)
            length = inner(row[k:], row[k:])
            if length > 0.01 * before:
                break
        inverse_length = 1 / math.sqrt(length)
        row[0] *= inverse_length
        for j in range(k, width):
            row[j] *= inverse_length
            w[j] += row[0] * row[j] * scales[j]
    w[0] = theta[0] - inner(upper[0, 1:], w[1:])


@inline
def _project_out(row: Floats, unit: Floats, start: int) -> None:
    overlap = inner(row[start:], unit[start:])
    row[0] -= overlap * unit[0]
    DenseRow(unit[start:]).add_to(row[start:], -overlap)
