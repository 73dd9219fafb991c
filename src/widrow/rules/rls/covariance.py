"""The variances of least-squares and maximum-likelihood estimates.

Everything is asked of a *contrast*: a blend c·w of the bias and weights. That covers a weight,
a level against its reference, and a prediction. With A = UᵀDU, its variance is the noise's
times cᵀA⁻¹c; or, where rows fade, times cᵀA⁻¹BA⁻¹c, with B the same sum under squared fading.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline, kernel, noinline
from widrow.jit.math import copy, flushed
from widrow.persist.schema import saved
from widrow.rules.core.rows import inner
from widrow.rules.rls.statistics import COUNT, FRACTIONS, MASS, RSS, StatsStack
from widrow.rules.rls.udu import WIND_UP, Factor


@dataclass
class SandwichMeat(Record):
    """B, as sums about its own means, which keeps it accurate on a feature that trends."""

    sums: Floats = field(metadata=saved("sums"))
    """On and above the diagonal."""
    means: Floats = field(metadata=saved("means"))
    mass_and_count: Floats = field(metadata=saved("weight_and_count"))

    @classmethod
    def start(cls, width: int) -> "SandwichMeat":
        return cls(np.zeros((width, width)), np.zeros(width), np.zeros(2))

    @inline
    def add(self, z: Floats, weight: float, forgetting: float) -> None:
        """Spoils z."""
        kept, totals = forgetting**2, self.mass_and_count
        earlier = kept * totals[0]
        totals[0], totals[1] = earlier + weight, kept * totals[1] + 1
        share = weight / totals[0]
        for j in range(len(z)):
            z[j] -= self.means[j]
            self.means[j] = flushed(self.means[j] + share * z[j])
        for k in range(len(z)):
            row, rest, gain = self.sums[k, k:], z[k:], earlier * share * z[k]
            for j in range(len(row)):
                row[j] = flushed(kept * row[j] + gain * rest[j])

    @inline
    def form(self, h: Floats) -> tuple[float, float]:
        """Return hᵀBh, and the size of its terms."""
        total, size = self.mass_and_count[0] * inner(h, self.means) ** 2, 0.0
        for k in range(len(h)):
            total += h[k] * (2 * inner(h[k:], self.sums[k, k:]) - h[k] * self.sums[k, k])
            size += h[k] ** 2 * self.sums[k, k]
        return total, size


@dataclass
class Covariance(Record):
    """A view of what a learner knows about its own errors."""

    pile: StatsStack
    scatter: SandwichMeat
    """Empty unless rows fade."""
    has_noise: bool
    """Whether the residuals give the noise's variance. If not, the loss has fixed it at 1."""
    _rows: Floats
    takes_counts: bool = True
    """Whether weights that are all whole count rows. Any others are precisions."""

    @classmethod
    def of(cls, pile: StatsStack, *, has_noise: bool = True) -> "Covariance":
        return cls(pile, SandwichMeat.start(0), has_noise, np.zeros((2, pile.uppers.shape[1])))

    @noinline
    def noise(self, k: int) -> tuple[float, float, int]:
        """Return output k's noise variance, its degrees of freedom, and the rank."""
        squares, rank, used = self.pile.of(k), 0, 0.0
        (upper, pivots, _), totals, fades = squares.factor, squares.totals, len(self.scatter.means)
        for j in range(len(pivots)):
            rank += pivots[j] > 0
            if fades and pivots[j] > 0:  # the trace of A⁻¹B
                unit, h = self._rows
                unit[:] = 0.0
                unit[j] = 1.0
                Factor(upper, pivots, unit).substitute(h)
                used += self.scatter.form(h)[0] / pivots[j]
        if not self.has_noise:
            return 1.0, math.inf, rank
        are_counts = self.takes_counts and totals[FRACTIONS] == 0
        size = totals[MASS] if are_counts else totals[COUNT]
        left = freedom = size - rank
        if fades and size > 0:
            left, freedom = (
                size - used,
                size**2 / self.scatter.mass_and_count[1 - are_counts] - rank,
            )
        is_known = freedom > 0 and left > 0
        return (totals[RSS] / left, freedom, rank) if is_known else (math.nan, math.nan, rank)

    @noinline
    def variance(self, k: int, contrast: Floats) -> float:
        """Return it for a noise of 1: infinite if the rows leave it open, NaN if it has faded."""
        squares, (z, h) = self.pile.of(k), self._rows
        upper, pivots, _ = squares.factor
        v = floored = 0.0
        for j in range(len(z)):
            z[j] = contrast[j] - contrast[0] * squares.shift[j]
        for j in range(len(z)):
            u, is_empty = z[j], pivots[j] == 0
            if is_empty and u != 0 and squares.opens(j, u * u / v, squares.totals[MASS]):
                return math.inf
            z[j] = 0.0 if is_empty else u / pivots[j]
            v += u * z[j]
            floored += u * z[j] if pivots[j] < 2 * WIND_UP * squares.energies[j] else 0.0
            for i in range(j + 1, len(z)):
                z[i] -= u * upper[j, i]
        if len(self.scatter.means) == 0:
            return v
        Factor(upper, pivots, z).substitute(h)
        sandwich, terms = self.scatter.form(h)
        return sandwich if floored <= 1e-6 * v and sandwich >= 1e-12 * terms else math.nan

    @inline
    def row_variance(self, x: Floats, constant: float) -> float:
        contrast = self.pile.of(0).scratch[0]
        contrast[0] = constant
        copy(x, contrast[1:])
        return self.variance(0, contrast)

    def variances(self, k: int, contrasts: Floats) -> tuple[Floats, float, float, int]:
        """Return `variance` for each row of contrasts, and then what `noise` does."""
        out = np.empty(len(contrasts))
        return out, *_variances(self, k, np.ascontiguousarray(contrasts), out)


@kernel
def _variances(
    evidence: Covariance, k: int, contrasts: Floats, out: Floats
) -> tuple[float, float, int]:
    for i in range(len(out)):
        out[i] = evidence.variance(k, contrasts[i])
    return evidence.noise(k)
