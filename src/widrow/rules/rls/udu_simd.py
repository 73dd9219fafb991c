"""Looking at a row and then inserting it, as `Factor` does, but in whole lanes.

The look solves Uᵀu = z, and those same u are what Gentleman's rotations would wait for, one
after another. Given them, no rotation waits on a division: with t = 1/weight + Σ u²/D over the
pivots so far, the row's weight at each pivot is 1/t.
"""

from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, noinline
from widrow.jit.simd import LANES, aligned_zeros, load, padded, store
from widrow.rules.rls.udu import Factor, RankTolerance


@dataclass
class Reduction(Record):
    """A row, and each output's look at it. The rows of each U must be padded to whole lanes."""

    row: Floats
    reduced: Floats
    ratios: Floats
    """u/D, for each output."""
    looks: Floats
    """Each output's score, its variance zᵀ(UᵀDU)⁻¹z, and whether z meets an empty pivot."""
    rest: Floats
    ones_after: Floats
    """Zeros and then as many ones, from which come the masks that keep U triangular."""

    @classmethod
    def start(cls, outputs: int, width: int) -> "Reduction":
        (row, rest), size = aligned_zeros(2, padded(width)), padded(width)
        reduced, ratios = aligned_zeros(outputs, size), np.zeros((outputs, width))
        return cls(row, reduced, ratios, np.zeros((outputs, 3)), rest, np.repeat([0.0, 1.0], size))

    @noinline
    def look(self, factor: Factor, output: int) -> None:
        u, ratios, m, v, opens = self.reduced[output], self.ratios[output], 0.0, 0.0, False
        for j in range(0, len(u), LANES):
            store(u, j, load(self.row, j))
        for k in range(len(ratios)):
            left, pivot = u[k], factor.diagonal[k]
            ratios[k] = left / pivot if pivot else 0.0
            m, v = m + left * factor.theta[k], v + left * ratios[k]
            opens |= (pivot == 0) & (left != 0)
            for j in range((k + 1) & -LANES, len(u), LANES):
                store(u, j, load(u, j) - left * load(factor.upper[k], j))
        self.looks[output, 0], self.looks[output, 1], self.looks[output, 2] = m, v, opens

    @noinline
    def insert(self, factor: Factor, output: int, target: float, weight: float) -> None:
        """Rotate in the row. The factor must be as it was at the last `look`."""
        z, u, ratios = self.rest, self.reduced[output], self.ratios[output]
        for j in range(0, len(z), LANES):
            store(z, j, load(self.row, j))
        if self.looks[output, 2]:
            factor.insert(z[: len(ratios)], target, weight, 0.0, RankTolerance(0.0))
            return
        t, theta = 1 / weight, factor.theta
        for k in range(len(ratios)):
            left, row, earlier = u[k], factor.upper[k], t
            factor.diagonal[k] += weight * left * left
            t += left * ratios[k]
            weight = 1 / t
            a, b = earlier * weight, ratios[k] * weight
            target, theta[k] = target - left * theta[k], a * theta[k] + b * target
            for j in range((k + 1) & -LANES, len(z), LANES):
                x, old, mask = load(row, j), load(z, j), load(self.ones_after, len(z) + j - k - 1)
                store(z, j, old - left * x)
                store(row, j, a * x + b * mask * old)
