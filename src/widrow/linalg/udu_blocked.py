"""The Givens update of `udu.py` on a block of rows. It is a fast path, equal to rounding.

One row at a time waits on its own divisions, and reads all of U from memory. Here the whole block
passes one pivot before the next, so that the pivot's part of U stays in registers. As in blocked
QR, the columns go in panels, each one SIMD vector wide: a panel's rotations are found from its own
columns, and then applied to all the later ones.

Each rotation of a row z with a row x of U has the form

    (z, x) ← (z − b·x,  c·x + s·z).

While x is in registers it is scaled by its pivot. Then c = 1, as in fast Givens rotations, and two
multiply-adds do the work of three.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from widrow.arrays import Floats
from widrow.jit import Record, inline, noinline
from widrow.jit.math import Samples, squared
from widrow.jit.simd import LANES, Vector, lanes_of, load, padded, store
from widrow.linalg.udu import UDU, padded_rows

BLOCK_ROWS = 64
Rotation = tuple[float, float, Any, Any]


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
    _b: Samples
    _s: Samples
    """Each row's rotations, for each pivot of the panel."""
    _scales: Floats
    """What each of the panel's rows of U is multiplied by before the block, and after it."""

    def __init__(self, width: int, dtype: DTypeLike = float, *, has_empty: bool = True) -> None:
        # With an odd number of cache lines in a row, a panel spreads over all the cache's sets.
        self.rows = padded_rows(BLOCK_ROWS, padded(width, dtype) | padded(1, dtype), dtype)
        self.tolerances = np.zeros(width * has_empty)
        self.targets, self.predictions = np.zeros((2, BLOCK_ROWS), dtype)
        self.weights, self.leverages = np.zeros((2, BLOCK_ROWS))
        self._b, self._s = np.zeros((2, BLOCK_ROWS * LANES), dtype)
        self._scales = np.zeros(2 * LANES)

    @inline
    def scale(self, d: float) -> float:
        """Return what a row of U is multiplied by while its pivot is d."""
        return d

    @inline
    def rotation(self, r: Any, k: Any, at: Any, d: float, inverse: float, u: Any) -> Rotation:
        """Return d′, 1/d′, b and s for row r at pivot k, and weigh what is left of the row."""
        s = self.weights[r] * u.conjugate()
        new = d + (s * u).real
        new_inverse = 1 / new
        self.weights[r] *= d * new_inverse
        return new, new_inverse, u * inverse, s

    @inline
    def kept(self, at: Any, x: Any) -> Any:
        """Return c·x, for the rotation at this place."""
        return x

    @noinline
    def update(self, factor: UDU, count: int) -> bool:
        """Predict and add the first `count` rows.

        A block can't fill an empty pivot. If a row may, this returns False and spoils the factor.
        """
        width, lanes = len(factor.diagonal), lanes_of(self.targets)
        for r in range(count):
            self.predictions[r], self.leverages[r] = 0.0, 0.0
        for first in range(0, width, lanes):
            for k in range(first, min(first + lanes, width)):
                if factor.diagonal[k] != 0 or not len(self.tolerances):
                    self.rotate_panel(factor, count, first, k)
                elif not self.pass_empty(count, first, k):
                    return False
            for j in range(first + lanes, width, lanes):
                for p in range(0, lanes, 4):
                    self.apply_four(factor.upper[first + p :], count, p, j)
        return True

    @inline
    def rotate_panel(self, factor: UDU, count: int, first: int, k: int) -> None:
        """Find each row's rotation at pivot k. Apply it to θ, and to the panel from `first` on."""
        d, p, row = factor.diagonal[k], k - first, factor.upper[k]
        inverse, scale = 1 / d, self.scale(d)
        self._scales[p], x, theta = scale, scale * load(row, first), scale * factor.theta[k]
        for r in range(np.uint64(count)):
            z, at = self.rows[r], np.uint64(np.int64(r) * LANES + p)
            u, old = z[np.uint64(k)], load(z, first)
            self.leverages[r] += (u * inverse * u.conjugate()).real
            d, inverse, b, s = self.rotation(r, k, at, d, inverse, u)
            self._b[at], self._s[at] = b, s
            store(z, first, old - b * x)
            earlier = self.predictions[r]
            self.predictions[r] = earlier + b * theta
            theta = self.kept(at, theta) + s * (self.targets[r] - earlier)
            x = self.kept(at, x) + s * old
        self._scales[LANES + p] = scale = 1 / self.scale(d)
        factor.diagonal[k], factor.theta[k] = d, scale * theta
        store(row, first, scale * x)

    @inline
    def pass_empty(self, count: int, first: int, k: int) -> bool:
        """Rotate nothing at an empty pivot. Return whether each row leaves only rounding there."""
        p = k - first
        self._scales[p], self._scales[LANES + p] = 0.0, 0.0
        for r in range(count):
            self._b[r * LANES + p], self._s[r * LANES + p] = 0.0, 0.0
            if max(1.0, self.weights[r]) * squared(self.rows[r, k]) > self.tolerances[k]:
                return False
        return True

    @inline
    def apply_four(self, upper: Samples, count: int, p: int, j: int) -> None:
        """Apply the rotations of the panel's pivots p to p + 3 to the SIMD vector at column j."""
        before, after = self._scales[p:], self._scales[LANES + p :]
        x0, x1 = before[0] * load(upper[0], j), before[1] * load(upper[1], j)
        x2, x3 = before[2] * load(upper[2], j), before[3] * load(upper[3], j)
        for r in range(np.uint64(count)):
            at = np.int64(r) * LANES + p
            z, x0 = self.rotated(at, load(self.rows[r], j), x0)
            z, x1 = self.rotated(at + 1, z, x1)
            z, x2 = self.rotated(at + 2, z, x2)
            z, x3 = self.rotated(at + 3, z, x3)
            store(self.rows[r], j, z)
        store(upper[0], j, after[0] * x0)
        store(upper[1], j, after[1] * x1)
        store(upper[2], j, after[2] * x2)
        store(upper[3], j, after[3] * x3)

    @inline
    def rotated(self, place: Any, z: Vector, x: Vector) -> tuple[Vector, Vector]:
        at = np.uint64(place)
        return z - self._b[at] * x, self.kept(at, x) + self._s[at] * z


@dataclass(init=False)
class FadingBlock(RowBlock):
    """Before row r, D[k] ← max(forgetting[r]·D[k], floors[r, floor_of[k]]).

    A pivot may then change by any factor, so the rows of U are not scaled.
    """

    forgetting: Floats
    floors: Floats
    floor_of: NDArray[np.uint64]
    _c: Floats

    def __init__(self, width: int, floors: int, dtype: DTypeLike, *, has_empty: bool) -> None:
        """Each row has this many `floors`, which repeat along the pivots."""
        super().__init__(width, dtype, has_empty=has_empty)
        self.forgetting, self.floors = np.ones(BLOCK_ROWS), np.zeros((BLOCK_ROWS, floors))
        self.floor_of = (np.arange(width) % floors).astype(np.uint64)
        self._c = np.zeros(BLOCK_ROWS * LANES)

    @inline
    def scale(self, d: float) -> float:
        return 1.0

    @inline
    def rotation(self, r: Any, k: Any, at: Any, d: float, inverse: float, u: Any) -> Rotation:
        weight = self.weights[r]
        d = max(self.forgetting[r] * d, self.floors[r, self.floor_of[np.uint64(k)]])
        new = d + weight * squared(u)
        inverse = 1 / new
        self._c[at] = c = d * inverse
        self.weights[r] = weight * c
        return new, inverse, u, (weight * inverse) * u.conjugate()

    @inline
    def kept(self, at: Any, x: Any) -> Any:
        return self._c[at] * x
