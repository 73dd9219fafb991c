"""RLS on four rows for each pass over the factor.

One row at a time waits on a chain of divisions. Four rows give the core independent work,
and the same answer to rounding. A sweep can't open a pivot, so it works on a copy of the
factor and gives up when a row might: the caller then takes those rows singly.
"""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline
from widrow.jit.math import copy
from widrow.jit.simd import LANES, aligned_zeros, load, padded, store
from widrow.rules.core.rows import Batch, is_usable, rotated
from widrow.rules.rls.statistics import ORIGIN, RSS, SufficientStats, count_row
from widrow.rules.rls.udu import ARITHMETIC, Factor, add_energy, faded


@dataclass
class BlockedGivens(Record):
    """The working copy, and four staged rows."""

    upper: Floats
    diagonal: Floats
    theta: Floats
    z: Floats
    energies: Floats
    """Row r holds the columns' energies before staged row r; row 4, after all of them."""
    totals: Floats
    staged: Floats
    """Each row's weight, target, forgetting and first score."""

    @classmethod
    def start(cls, width: int) -> "BlockedGivens":
        square, rows = aligned_zeros(width, padded(width)), aligned_zeros(4, padded(width))
        diagonal, theta, energies = (
            np.zeros(width),
            np.zeros(width),
            aligned_zeros(5, padded(width)),
        )
        return cls(square, diagonal, theta, rows, energies, np.zeros(5), np.zeros((4, 4)))

    @inline
    def take(self, squares: SufficientStats) -> None:
        _copy_factor(squares.factor, Factor(self.upper, self.diagonal, self.theta))
        copy(squares.energies, self.energies[4])
        copy(squares.totals, self.totals)

    @inline
    def give(self, squares: SufficientStats) -> None:
        _copy_factor(Factor(self.upper, self.diagonal, self.theta), squares.factor)
        copy(self.energies[4, : len(self.theta)], squares.energies)
        copy(self.totals, squares.totals)

    @inline
    def absorb(
        self, batch: Batch, i: int, constant: float, shift: Floats, forgetting: float
    ) -> int:
        """Predict and learn rows i to i + 3. Return how many were learned, or -1 to give up."""
        for j in range(0, self.z.shape[1], LANES):
            store(self.energies[0], j, load(self.energies[4], j))
        for r in range(4):
            self.stage(batch, i, r, constant, shift, forgetting)
        w0, y0, f0, m0 = self.given(0)
        w1, y1, f1, m1 = self.given(1)
        w2, y2, f2, m2 = self.given(2)
        w3, y3, f3, m3 = self.given(3)
        learned = (w0 > 0) + (w1 > 0) + (w2 > 0) + (w3 > 0)
        heaviest = max(1.0, w0, w1, w2, w3)
        z, before = self.z, self.energies
        for k in range(len(self.diagonal)):
            d, theta = self.diagonal[k], self.theta[k]
            if d == 0:
                for r in range(4):
                    if heaviest * z[r, k] ** 2 > ARITHMETIC * before[r, k]:
                        return -1
                continue
            u0, u1, u2, u3 = z[0, k], z[1, k], z[2, k], z[3, k]
            d, theta, a0, b0, m0 = _rotation(faded(d, f0, before[0, k]), theta, u0, w0, y0, m0)
            d, theta, a1, b1, m1 = _rotation(faded(d, f1, before[1, k]), theta, u1, w1, y1, m1)
            d, theta, a2, b2, m2 = _rotation(faded(d, f2, before[2, k]), theta, u2, w2, y2, m2)
            d, theta, a3, b3, m3 = _rotation(faded(d, f3, before[3, k]), theta, u3, w3, y3, m3)
            self.diagonal[k], self.theta[k] = d, theta
            w0, w1, w2, w3 = w0 * a0, w1 * a1, w2 * a2, w3 * a3
            # Whole vectors only: what lands left of the diagonal is never read.
            for j in range((k + 1) & -LANES, z.shape[1], LANES):
                x = load(self.upper[k], j)
                x = rotated(x, z[0], j, u0, a0, b0)
                x = rotated(x, z[1], j, u1, a1, b1)
                x = rotated(x, z[2], j, u2, a2, b2)
                x = rotated(x, z[3], j, u3, a3, b3)
                store(self.upper[k], j, x)
        rss = (_misfit(w0, y0, m0) * f1 + _misfit(w1, y1, m1)) * f2 + _misfit(w2, y2, m2)
        self.totals[RSS] += rss * f3 + _misfit(w3, y3, m3)
        scores, origin = batch.scores[i : i + 4], self.totals[ORIGIN]
        scores[0, 0], scores[1, 0] = origin + m0, origin + m1
        scores[2, 0], scores[3, 0] = origin + m2, origin + m3
        return learned

    @inline
    def stage(
        self, batch: Batch, i: int, r: int, constant: float, shift: Floats, forgetting: float
    ) -> None:
        """Put row i + r in place r."""
        x, weight, given = batch.rows.row(i + r), batch.weight(i + r), self.staged[r]
        z, before, after = self.z[r], self.energies[r], self.energies[r + 1]
        given[0], given[1], given[2], given[3] = 0.0, 0.0, 1.0, 0.0
        if is_usable(x):
            z[0] = constant
            x.minus(shift[1:], z[1:])
        else:
            z[:], weight, given[3] = 0.0, 0.0, math.nan
        if weight > 0:
            count_row(self.totals, weight, forgetting)
            given[0], given[2] = weight, forgetting
            given[1] = batch.targets[i + r, 0] - self.totals[ORIGIN]
        if given[2] < 1:
            copy(before, after)
            add_energy(after, z, weight, forgetting)
        else:
            for j in range(0, len(z), LANES):
                store(after, j, load(before, j) + weight * load(z, j) * load(z, j))

    @inline
    def given(self, r: int) -> tuple[float, float, float, float]:
        return self.staged[r, 0], self.staged[r, 1], self.staged[r, 2], self.staged[r, 3]


@inline
def _misfit(w: float, y: float, m: float) -> float:
    return w * (y - m) ** 2 if w > 0 else 0.0


@inline
def _rotation(
    d: float, theta: float, u: float, w: float, y: float, m: float
) -> tuple[float, float, float, float, float]:
    """Return the new pivot and θ, the rotation (a, b), and the score so far."""
    new = d + w * u * u
    inverse = 1 / new
    a, b = d * inverse, w * u * inverse
    return new, a * theta + b * (y - m), a, b, m + u * theta


@inline
def _copy_factor(source: Factor, to: Factor) -> None:
    width = len(source.diagonal)
    copy(source.diagonal, to.diagonal)
    copy(source.theta, to.theta)
    for k in range(width):
        to.upper[k, : k + 1] = 0.0
        copy(source.upper[k, k + 1 : width], to.upper[k, k + 1 :])
