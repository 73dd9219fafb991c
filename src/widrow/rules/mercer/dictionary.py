"""A Gaussian belief about a function, on a basis of at most so many rows.

This is the sparse Gaussian process of Csató and Opper (2002), in orthonormal coordinates. The
prior of each weight is N(0, 1), and the outputs share one covariance.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline, noinline
from widrow.jit.math import copy
from widrow.persist.schema import Index, saved
from widrow.rules.core.row import DenseRow, inner
from widrow.rules.mercer.basis import Basis
from widrow.rules.mercer.metric import Metric, in_whole_blocks

_NOVEL = 1e-9
"""A row is stored only if its novelty is above this share of k(x, x)."""
_NEGATIVE = -1e-3
"""A novelty below this share is not rounding."""


def _stored(dictionary: "Dictionary") -> Index:
    return np.s_[..., : dictionary.basis.size[0]]


def _stored_square(dictionary: "Dictionary") -> Index:
    return np.s_[: dictionary.basis.size[0], : dictionary.basis.size[0]]


@dataclass
class Dictionary(Record):
    """`look` at a row, ask its `mean` and `variance`, and then `absorb` it."""

    basis: Basis = field(metadata=saved("basis"))
    means: Floats = field(metadata=saved("means", part=_stored))
    """Outputs × coordinates."""
    covariance: Floats = field(metadata=saved("covariance", part=_stored_square))
    masses: Floats = field(metadata=saved("row_precisions", part=_stored))
    """For each stored row, the precision of all the learned rows that it was the nearest to."""
    cheapest: Floats = field(metadata=saved("eviction_threshold"))
    """What the least useful row was worth, when that was last worked out."""
    _phi: Floats
    _pull: Floats
    _alphas: Floats
    _row: Floats
    """The last row's k(x, x), novelty and nearest stored row."""

    @classmethod
    def start(cls, metric: Metric, bias: float, budget: int, outputs: int) -> "Dictionary":
        room = budget + 1  # a newcomer is stored before the least useful row goes
        belief = np.zeros((outputs, room)), np.zeros((room, room)), np.zeros(room), np.zeros(1)
        scratch = *np.zeros((2, in_whole_blocks(room))), np.zeros((outputs, room)), np.zeros(3)
        return cls(Basis.start(metric, bias, room), *belief, *scratch)

    @noinline
    def look(self, x: Floats) -> None:
        basis, phi, nearest = self.basis, self._phi[: self.basis.size[0]], 0
        basis.compare(x, self._phi)
        for i in range(len(phi)):
            nearest = i if phi[i] > phi[nearest] else nearest
        basis.forward(phi)
        own = basis.metric.with_itself(x) + basis.bias
        self._row[0], self._row[1], self._row[2] = own, own - inner(phi, phi), nearest

    @inline
    def is_sound(self) -> bool:
        """Whether the kernel is finite and meets Mercer's condition, on the row and the basis."""
        return bool(_NEGATIVE * abs(self._row[0]) <= self._row[1] < math.inf)

    @inline
    def mean(self, k: int) -> float:
        return inner(self._phi[: self.basis.size[0]], self.means[k])

    @noinline
    def variance(self) -> float:
        phi = self._phi[: self.basis.size[0]]
        for i in range(len(phi)):
            self._pull[i] = inner(phi, self.covariance[i])
        return float(max(inner(phi, self._pull), 0.0) + max(self._row[1], 0.0))

    @noinline
    def absorb(self, x: Floats, g: Floats, precision: float, variance: float) -> None:
        """Add g[k]·variance to each output's mean at the row, and `precision` to the belief."""
        if self.deserves_a_place(inner(g, g) * self._row[1]):
            self.extend(x)
        n = self.basis.size[0]
        pull, shrink = DenseRow(self._pull[:n]), precision / (1 + precision * variance)
        for k in range(len(g)):
            pull.add_to(self.means[k], g[k])
        for i in range(n):
            pull.add_to(self.covariance[i], -shrink * self._pull[i])
        self.masses[int(self._row[2])] += precision
        if n == len(self.masses):
            self.evict()

    @inline
    def deserves_a_place(self, worth: float) -> bool:
        """A row's worth is the squared norm that the function would lose with it."""
        if not self._row[1] > _NOVEL * self._row[0]:
            return False
        self.cheapest[0] *= 0.99  # so that a figure that has gone stale is renewed
        return bool(self.basis.size[0] + 1 < len(self.masses) or worth > self.cheapest[0])

    @inline
    def extend(self, x: Floats) -> None:
        n = self.basis.size[0]
        self._pull[n] = self.basis.append(x, self._phi, self._row[1], self._row[0])
        self.means[:, n], self.covariance[n, :], self.covariance[:, n] = 0.0, 0.0, 0.0
        self.covariance[n, n], self.masses[n], self._row[2] = 1.0, 0.0, n

    @noinline
    def evict(self) -> None:
        """Project the function on all rows but the one that it needs least."""
        self.solve()
        n, place, least = self.basis.size[0] - 1, 0, math.inf
        for i in range(n + 1):
            worth = 0.0
            for k in range(len(self.means)):
                worth += self._alphas[k, i] ** 2 / self.basis.inverse_diagonal[i]
            place, least = (i, worth) if worth < least else (place, least)
        self.cheapest[0], mass = 2 * least, self.masses[place]
        heir = self.basis.remove(place)
        copy(self.masses[place + 1 :], self.masses[place:])
        self.masses[heir] += mass
        for k in range(len(self.means)):
            self.basis.turn(self.means[k], place, n)
        self.basis.turn_rows(self.covariance, place, n)
        for i in range(n):
            self.basis.turn(self.covariance[i], place, n)

    @noinline
    def solve(self) -> None:
        """Write each output's weights on the stored rows to `_alphas`."""
        for k in range(len(self.means)):
            copy(self.means[k], self._alphas[k])
            self.basis.backward(self._alphas[k])

    @noinline
    def tell(self, x: Floats, values: Floats, precision: float) -> None:
        """Learn by least squares that the outputs at x have these values, which it overwrites."""
        self.look(x)
        variance = self.variance()
        for k in range(len(values)):
            values[k] = (values[k] - self.mean(k)) * precision / (1 + precision * variance)
        self.absorb(x, values, precision, variance)
