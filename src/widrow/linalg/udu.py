"""Least squares as the factor ZᴴWZ = UᴴDU, updated by square-root-free Givens rotations.

This is Gentleman's method, as in the routine INCLUD of Miller's Algorithm AS 274 (1992). Z holds
the rows, real or complex, and W their weights. U is unit upper triangular and D is diagonal.

    textbook RLS    here
    P               U⁻¹D⁻¹U⁻ᴴ, never formed
    w               the solution of Uw = θ, where θ is the targets, rotated along with the rows
    z·w             u·θ, where Uᵀu = z
    zᴴPz            Σ |u|²/D

Pivot k is *empty* while D[k] = 0: column k is then a linear combination of the columns before it.

Rows of U, and each z, are padded with zeros to whole SIMD vectors. Loops run over whole vectors, so
they leave meaningless numbers on and below U's diagonal, and they overwrite z.
`(k + 1) & -lanes` is the start of the vector that holds column k + 1.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widrow.arrays import Floats
from widrow.jit import Record, inline, noinline
from widrow.jit.math import Samples, squared
from widrow.jit.simd import Vector, aligned_zeros, lanes_of, load, padded, store
from widrow.linalg.vectors import dot
from widrow.persist.schema import Index, saved


def padded_rows(rows: int, width: int, dtype: DTypeLike = float) -> Samples:
    """Return zeros that can serve as rows z, or as the rows of U."""
    return aligned_zeros(rows, padded(width, dtype), dtype)


@inline
def copy_row(source: Samples, to: Samples) -> None:
    """Copy a padded row."""
    for j in range(0, len(to), lanes_of(to)):
        store(to, j, load(source, j))


class RankThreshold(NamedTuple):
    """The simplest rank test. `UDU.update_with` takes any object that has this method."""

    least: float

    @inline
    def raises_rank(self, k: int, pivot: float) -> bool:
        """Whether empty pivot k is to take this value. If not, the value is only rounding."""
        return pivot > self.least


class UDU(NamedTuple):
    """One factor, with its right-hand side."""

    upper: Samples
    diagonal: Floats
    theta: Samples

    @noinline
    def forward_substitute(self, z: Samples, u: Samples) -> tuple[Any, float]:
        """Solve Uᵀu = z. Return the prediction z·w and the leverage zᴴPz.

        Both leave out the empty pivots. At those, u is what the rows' span lacks of z.
        """
        prediction, leverage, lanes = 0.0, 0.0, lanes_of(z)
        for k in range(len(self.diagonal)):
            u[k] = uk = z[k]
            if uk != 0 and self.diagonal[k] != 0:
                prediction += uk * self.theta[k]
                leverage += squared(uk) / self.diagonal[k]
                for j in range((k + 1) & -lanes, len(z), lanes):
                    store(z, j, load(z, j) - uk * load(self.upper[k], j))
        return prediction, leverage

    @inline
    def back_substitute(self, w: Samples) -> None:
        """Solve Uw = θ. The weight of an empty pivot is its θ, which is 0."""
        for k in range(len(w) - 1, -1, -1):
            w[k] = self.theta[k] - dot(w[k + 1 :], self.upper[k, k + 1 :])

    @inline
    def update(self, z: Samples, u: Samples, target: Any, weight: float) -> float:
        """Do as `update_with` does, where any value but 0 fills an empty pivot."""
        return self.update_with(RankThreshold(0.0), z, u, target, weight)

    @noinline
    def update_with(self, test: Any, z: Samples, u: Samples, target: Any, weight: float) -> float:
        """Add a row, and return what it adds to the residual sum of squares.

        `u` is z itself, in which the rotations build it. Or it is from `forward_substitute`, and
        then no rotation waits for the one before it.
        """
        t, lanes = 1 / weight, lanes_of(z)  # 1/t is the weight of what is left of the row
        if t == math.inf:
            return 0.0
        for k in range(len(self.diagonal)):
            uk, d, row = u[k], self.diagonal[k], self.upper[k]
            if squared(uk) == 0 or (d == 0 and not test.raises_rank(k, weight * squared(uk))):
                continue
            # Gentleman has d′ = d + weight·|u|²,   c = d/d′,   s = weight·conj(u)/d′. In terms of
            # t′ = t + |u|²/d, that is c = t/t′ and s = conj(u)/(d·t′).
            self.diagonal[k] = d + weight * squared(uk)
            inverse_d = 1 / d  # ∞ for an empty pivot, which leaves the row no weight
            new_t = t + squared(uk) * inverse_d
            weight = 1 / new_t
            c, s, t = t * weight, (inverse_d * weight) * uk.conjugate(), new_t
            if weight == 0:  # the pivot was empty, or as good as that, so it takes the whole row
                c, s = 0.0, 1 / uk
            # (z, U[k]) ← (z − u·U[k],  c·U[k] + s·z), and the same for (target, θ[k])
            for j in range((k + 1) & -lanes, len(z), lanes):
                store(row, j, rotated(load(row, j), z, j, uk, c, s))
            target, self.theta[k] = target - uk * self.theta[k], c * self.theta[k] + s * target
            if weight == 0:
                return 0.0
        return float(weight * squared(target))

    @inline
    def rank(self) -> int:
        rank = 0
        for k in range(len(self.diagonal)):
            rank += self.diagonal[k] > 0
        return rank

    def unit_upper(self) -> Samples:
        """Return U as a plain square matrix. Kernels can't call this."""
        width = len(self.diagonal)
        return np.triu(self.upper[:, :width], 1) + np.eye(width)


@inline
def rotated(x: Vector, z: Samples, j: int, u: Any, c: float, s: Any) -> Vector:
    """Rotate the SIMD vector x of U's row with z's at j. Store z's, and return the new x."""
    old = load(z, j)
    store(z, j, old - u * x)
    return c * x + s * old


def unpadded(stack: Any) -> Index:
    """Return the cells of a record's `uppers` that a model file holds."""
    return np.s_[..., : stack.uppers.shape[1]]


@dataclass
class UDUStack(Record):
    """Any number of factors of one width."""

    uppers: Samples = field(metadata=saved("upper", part=unpadded))
    diagonals: Floats = field(metadata=saved("diagonal"))
    thetas: Samples = field(metadata=saved("theta"))

    @classmethod
    def start(cls, count: int, width: int, dtype: DTypeLike = float) -> "UDUStack":
        uppers = padded_rows(count * width, width, dtype)
        uppers = uppers.reshape(count, width, uppers.shape[1])
        return cls(uppers, np.zeros((count, width)), np.zeros((count, width), dtype))

    @inline
    def of(self, k: int) -> UDU:
        return UDU(self.uppers[k], self.diagonals[k], self.thetas[k])


@inline
def copy_factor(source: UDU, to: UDU) -> None:
    lanes = lanes_of(source.theta)
    for k in range(len(source.diagonal)):
        to.diagonal[k], to.theta[k] = source.diagonal[k], source.theta[k]
        for j in range((k + 1) & -lanes, source.upper.shape[1], lanes):
            store(to.upper[k], j, load(source.upper[k], j))
