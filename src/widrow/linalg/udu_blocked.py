"""The Givens update of `udu.py` on a block of rows. It is a fast path, equal to rounding.

One row at a time waits on its own divisions, and reads all of U from memory. Here four rows are
rotated together, which gives the core independent work, and a panel of U's rows stays in the
cache while the whole block passes through it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from widrow.arrays import Floats
from widrow.jit import Record, inline
from widrow.jit.math import Samples, squared
from widrow.jit.simd import lanes_of, load, store
from widrow.linalg.udu import UDU, padded_rows, rotated

BLOCK_ROWS = 64
_PANEL_CELLS = 2**14


@dataclass(init=False)
class RowBlock(Record):
    """Up to `BLOCK_ROWS` rows on their way into a factor. The update overwrites them."""

    rows: Samples
    targets: Samples
    weights: Floats
    """0 for a row that is only predicted. The update leaves weight/(1 + weight·leverage)."""
    tolerances: Floats
    """The most that a row in the span may leave at each empty pivot, squared. If there are none,
    the floors must keep every pivot positive."""
    predictions: Samples
    """The update writes each row's prediction, from the factor as the rows before it left it."""
    leverages: Floats
    """Likewise each row's zᴴPz."""

    def __init__(self, width: int, dtype: DTypeLike = float, *, has_empty: bool = True) -> None:
        self.rows, self.tolerances = (
            padded_rows(BLOCK_ROWS, width, dtype),
            np.zeros(width * has_empty),
        )
        self.targets, self.predictions = np.zeros((2, BLOCK_ROWS), dtype)
        self.weights, self.leverages = np.zeros((2, BLOCK_ROWS))

    @inline
    def faded(self, d: float, r: Any, k: Any) -> float:
        """Return pivot k as it is just before row r."""
        return d

    @inline
    def blank(self, r: int) -> None:
        """Make row r one that changes nothing."""
        self.rows[r], self.targets[r], self.weights[r] = 0.0, 0.0, 0.0

    @inline
    def update(self, factor: UDU, count: int) -> bool:
        """Predict and add the first `count` rows.

        A block can't fill an empty pivot. If a row may, this returns False and spoils the factor.
        """
        for r in range(count, count + (-count & 3)):
            self.blank(r)
        for r in range(count + (-count & 3)):
            self.predictions[r], self.leverages[r] = 0.0, 0.0
        width = len(factor.diagonal)
        panel = max(_PANEL_CELLS // width, 1)
        for start in range(0, width, panel):
            for r in range(0, count, 4):
                if not self.rotate_four(factor, np.uint64(r), start, min(start + panel, width)):
                    return False
        return True

    @inline
    def rotate_four(self, factor: UDU, r: Any, start: int, stop: int) -> bool:
        """Take rows r to r + 3 through the pivots from `start` to `stop`."""
        z, y = self.rows[r:], self.targets[r:]
        r1, r2, r3 = np.uint64(r + 1), np.uint64(r + 2), np.uint64(r + 3)
        w, m, h, lanes = self.weights[r:], self.predictions[r:], self.leverages[r:], lanes_of(y)
        w0, w1, w2, w3, m0, m1, m2, m3 = w[0], w[1], w[2], w[3], m[0], m[1], m[2], m[3]
        h0, h1, h2, h3, width = h[0], h[1], h[2], h[3], len(factor.diagonal)
        for k in range(np.uint64(start), np.uint64(stop)):
            d, theta, row = factor.diagonal[k], factor.theta[k], factor.upper[k]
            u0, u1, u2, u3 = z[0, k], z[1, k], z[2, k], z[3, k]
            if d == 0 and len(self.tolerances):
                largest = max(squared(u0), squared(u1), squared(u2), squared(u3))
                if max(1.0, w0, w1, w2, w3) * largest > self.tolerances[k]:
                    return False
            else:
                inverse = 1 / d
                d, c0, s0, inverse, h0 = _givens(self.faded(d, r, k), inverse, u0, w0, h0)
                d, c1, s1, inverse, h1 = _givens(self.faded(d, r1, k), inverse, u1, w1, h1)
                d, c2, s2, inverse, h2 = _givens(self.faded(d, r2, k), inverse, u2, w2, h2)
                d, c3, s3, inverse, h3 = _givens(self.faded(d, r3, k), inverse, u3, w3, h3)
                w0, w1, w2, w3 = w0 * c0, w1 * c1, w2 * c2, w3 * c3
                m0, theta = m0 + u0 * theta, c0 * theta + s0 * (y[0] - m0)
                m1, theta = m1 + u1 * theta, c1 * theta + s1 * (y[1] - m1)
                m2, theta = m2 + u2 * theta, c2 * theta + s2 * (y[2] - m2)
                m3, theta = m3 + u3 * theta, c3 * theta + s3 * (y[3] - m3)
                factor.diagonal[k], factor.theta[k] = d, theta
                for j in range(np.int64(k + 1) & -lanes, len(row) * (k + 1 < width), lanes):
                    x = rotated(load(row, j), z[0], j, u0, c0, s0)
                    x = rotated(x, z[1], j, u1, c1, s1)
                    x = rotated(x, z[2], j, u2, c2, s2)
                    store(row, j, rotated(x, z[3], j, u3, c3, s3))
        w[0], w[1], w[2], w[3], m[0], m[1], m[2], m[3] = w0, w1, w2, w3, m0, m1, m2, m3
        h[0], h[1], h[2], h[3] = h0, h1, h2, h3
        return True


@dataclass(init=False)
class FadingBlock(RowBlock):
    """Before row r, D[k] ← max(forgetting[r]·D[k], floors[r, floor_of[k]])."""

    forgetting: Floats
    floors: Floats
    floor_of: NDArray[np.uint64]

    def __init__(self, width: int, floors: int, dtype: DTypeLike, *, has_empty: bool) -> None:
        """Each row has this many `floors`, which repeat along the pivots."""
        super().__init__(width, dtype, has_empty=has_empty)
        self.forgetting, self.floors = np.ones(BLOCK_ROWS), np.zeros((BLOCK_ROWS, floors))
        self.floor_of = (np.arange(width) % floors).astype(np.uint64)

    @inline
    def faded(self, d: float, r: Any, k: Any) -> float:
        return float(max(self.forgetting[r] * d, self.floors[r, self.floor_of[k]]))

    @inline
    def blank(self, r: int) -> None:
        self.rows[r], self.targets[r], self.weights[r] = 0.0, 0.0, 0.0
        self.forgetting[r], self.floors[r] = 1.0, 0.0


@inline
def _givens(
    d: float, inverse: float, u: Any, weight: float, leverage: float
) -> tuple[float, float, Any, float, float]:
    """Return d′ = d + weight·|u|², c = d/d′, s = weight·conj(u)/d′, 1/d′, and the leverage so far.

    `inverse` is that of the pivot as the row before left it.
    """
    new, leverage = d + weight * squared(u), leverage + squared(u) * inverse
    inverse = 1 / new
    return new, d * inverse, (weight * inverse) * u.conjugate(), inverse, leverage
