"""Least squares on real or complex rows, as the factor UᴴDU under Gentleman's rotations.

Unlike a table's factor it has no empty pivots: each is held above a floor. Raising a pivot
adds a row that the present weights fit exactly, so it slows them and doesn't bias them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widrow.arrays import Floats
from widrow.jit import Record, inline
from widrow.jit.math import Samples, squared
from widrow.jit.simd import aligned_zeros, lanes_of, load, padded, store
from widrow.rules.core.rows import rotated

ROWS = 4
"""One row waits on its own divisions. This many give the core independent work."""
_LEAST = 1e-250


@dataclass
class Stage(Record):
    """Rows on their way into a triangle, which spoils them."""

    rows: Samples
    targets: Samples
    row_weights: Floats
    """0 for a row that is only predicted."""
    forgetting: Floats
    floors: Floats
    """For each row, the least pivots. The columns take them in turn."""
    outputs: Samples
    """Each row's prediction, from the rows before it."""
    gains: Samples
    """What a unit more of the first row's target would have added to θ."""

    @classmethod
    def start(cls, width: int, floors: int, dtype: DTypeLike) -> "Stage":
        rows = aligned_zeros(ROWS, padded(width, dtype), dtype)
        targets, outputs, gains = (np.zeros(size, dtype) for size in (ROWS, ROWS, width))
        weights, forgetting = np.zeros(ROWS), np.ones(ROWS)
        return cls(rows, targets, weights, forgetting, np.zeros((ROWS, floors)), outputs, gains)


class Triangle(NamedTuple):
    """The weights solve Uw = θ. Only the part of `upper` above the diagonal means anything."""

    upper: Samples
    diagonal: Floats
    theta: Samples

    @inline
    def take_four(self, stage: Stage) -> None:
        """Predict and learn the staged rows."""
        z, (w0, w1, w2, w3) = stage.rows, stage.row_weights
        y0 = y1 = y2 = y3 = 0.0
        kind, step = 0, lanes_of(self.theta)
        for k in range(len(self.diagonal)):
            d, theta = self.diagonal[k], self.theta[k]
            u0, u1, u2, u3 = z[0, k], z[1, k], z[2, k], z[3, k]
            d, theta, a0, b0, y0 = _rotation(stage, 0, kind, d, theta, u0, w0, y0)
            d, theta, a1, b1, y1 = _rotation(stage, 1, kind, d, theta, u1, w1, y1)
            d, theta, a2, b2, y2 = _rotation(stage, 2, kind, d, theta, u2, w2, y2)
            d, theta, a3, b3, y3 = _rotation(stage, 3, kind, d, theta, u3, w3, y3)
            self.diagonal[k], self.theta[k] = d, theta
            w0, w1, w2, w3 = w0 * a0, w1 * a1, w2 * a2, w3 * a3
            for j in range((k + 1) & -step, z.shape[1], step):
                x = rotated(load(self.upper[k], j), z[0], j, u0, a0, b0)
                x = rotated(rotated(x, z[1], j, u1, a1, b1), z[2], j, u2, a2, b2)
                store(self.upper[k], j, rotated(x, z[3], j, u3, a3, b3))
            kind = kind + 1 if kind + 1 < stage.floors.shape[1] else 0
        stage.outputs[0], stage.outputs[1], stage.outputs[2], stage.outputs[3] = y0, y1, y2, y3

    @inline
    def take_one(self, stage: Stage) -> None:
        """Predict and learn the first staged row, under the first floor, and note its gains."""
        z, w, y, step = stage.rows[0], stage.row_weights[0], 0.0, lanes_of(self.theta)
        for k in range(len(self.diagonal)):
            u = z[k]
            self.diagonal[k], self.theta[k], a, b, y = _rotation(
                stage, 0, 0, self.diagonal[k], self.theta[k], u, w, y
            )
            w, stage.gains[k] = w * a, b
            for j in range((k + 1) & -step, len(z), step):
                store(self.upper[k], j, rotated(load(self.upper[k], j), z, j, u, a, b))
        stage.outputs[0] = y

    @inline
    def write_reversed(self, w: Samples) -> None:
        """Solve for the weights, and write them last first."""
        last = len(w) - 1
        for k in range(last, -1, -1):
            row, weight = self.upper[k, : last + 1], self.theta[k]
            for j in range(last - k):
                weight -= row[last - j] * w[j]
            w[last - k] = weight


@inline
def _rotation(
    stage: Stage, r: int, kind: int, d: float, theta: Any, u: Any, w: float, y: Any
) -> tuple[float, Any, float, Any, Any]:
    """Return the new pivot and θ, the rotation (a, b), and the prediction so far."""
    old = max(stage.forgetting[r] * d, stage.floors[r, kind] + _LEAST)
    new = old + w * squared(u)
    inverse = 1 / new
    a, b = old * inverse, (w * inverse) * u.conjugate()
    return new, a * theta + b * (stage.targets[r] - y), a, b, y + u * theta
