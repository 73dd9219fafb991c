"""Bayesian linear and softmax regression, by the Kalman filter in covariance form.

    v = zᵀPz;   w ← w + Pz·g/(1 + c·v);   P ← P − Pz·zᵀP·c/(1 + c·v) + drift·I

For numbers, g is the error and c is 1. For classes they are the log loss's negative gradient and
curvature, and all classes share one P. The prior is proper and the inputs are bounded, so this
form is stable here, and unlike the factored form of `rules/rls` it can skip the inputs that are 0.

A row of low leverage c·v hardly changes P. As a heuristic that saves most of the work, only every
fifth such row updates P, and counts for five. Every row updates w.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.jit import Element, Record, inline, noinline
from widrow.jit.simd import LANES, aligned_zeros, load, padded, store, total, zeros_like
from widrow.persist.schema import saved

_LOW_LEVERAGE, _THINNING = 0.1, 5


@dataclass(init=False)
class Covariance(Record):
    """P, with rows that are padded to whole SIMD vectors, as every z must be."""

    matrix: Floats = field(metadata=saved("matrix", part=lambda c: np.s_[:, : len(c.matrix)]))
    skips: Integers = field(metadata=saved("skipped"))
    skipped = Element[int]("skips", 0)
    """The rows of low leverage since the last that updated P."""
    _gain: Floats
    _nonzero: NDArray[np.uint32]

    def __init__(self, variances: Floats) -> None:
        size, self.skips = len(variances), np.zeros(1, np.int64)
        self.matrix, self._gain = aligned_zeros(size, padded(size)), self.vectors(1, size)[0]
        self.matrix[range(size), range(size)] = variances
        self._nonzero = np.zeros(size, np.uint32)

    @staticmethod
    def vectors(count: int, size: int) -> Floats:
        return aligned_zeros(count, padded(size))

    @noinline
    def project(self, z: Floats) -> float:
        """Write Pz to `_gain`, and return zᵀPz."""
        nonzero, count = self._nonzero, np.uint64(0)
        for i in range(len(nonzero)):
            nonzero[count] = i
            count += np.uint64(z[i] != 0)
        for j in range(0, len(z), LANES):
            sums = zeros_like(z)
            for n in range(count):
                sums = sums + z[nonzero[n]] * load(self.matrix[nonzero[n]], j)
            store(self._gain, j, sums)
        return max(product(self._gain, z), 0.0)

    @noinline
    def shrink(self, curvature: float, variance: float, drift: float) -> None:
        """Update P after `project`. Only the inputs that have been in use drift."""
        if curvature * variance < _LOW_LEVERAGE:
            self.skipped += 1
            if self.skipped < _THINNING:
                return
            self.skipped, curvature, drift = 0, _THINNING * curvature, _THINNING * drift
        factor = curvature / (1 + curvature * variance)
        for i in range(len(self.matrix)):
            if abs(self._gain[i]) > 1e-100:
                add_scaled(-factor * self._gain[i], self._gain, self.matrix[i])
                self.matrix[i, i] += drift


@inline
def add_scaled(gain: float, x: Floats, y: Floats) -> None:
    """axpy, on whole SIMD vectors."""
    for j in range(0, len(x), LANES):
        store(y, j, load(y, j) + gain * load(x, j))


@inline
def product(a: Floats, b: Floats) -> float:
    """dot, on whole SIMD vectors."""
    sums = zeros_like(a)
    for j in range(0, len(a), LANES):
        sums = sums + load(a, j) * load(b, j)
    return float(total(sums))


@dataclass(init=False)
class BayesianLinear(Record):
    """A full covariance for the inputs in `_z`, and a variance apiece for any number of others."""

    weights: Floats = field(
        metadata=saved("weights", part=lambda m: np.s_[:, : len(m.covariance.matrix)])
    )
    covariance: Covariance = field(metadata=saved("covariance"))
    sparse_weights: Floats = field(metadata=saved("sparse_weights"))
    sparse_variances: Floats = field(metadata=saved("sparse_variances"))
    """One row, so that growth pads it as it does the weights."""
    drift: float
    _z: Floats
    _indices: Integers
    _values: Floats
    _count: Integers
    count = Element[int]("_count", 0)
    """How many of the other inputs the row has."""

    def __init__(self, outputs: int, dense: int, sparse: int, entries: int, drift: float) -> None:
        self.weights, self._z = Covariance.vectors(outputs, dense), Covariance.vectors(1, dense)[0]
        self.covariance = Covariance(np.append(10.0, np.ones(dense - 1)))
        self.sparse_weights, self.sparse_variances = (
            np.zeros((outputs, sparse)),
            np.ones((1, sparse)),
        )
        self._indices, self._values = np.zeros(entries, np.int64), np.zeros(entries)
        self._count, self.drift = np.zeros(1, np.int64), drift

    @noinline
    def predict(self, scores: Floats) -> None:
        for k in range(len(self.weights)):
            scores[k] = product(self._z, self.weights[k])
            for entry in range(self.count):
                scores[k] += self._values[entry] * self.sparse_weights[k, self._indices[entry]]

    @noinline
    def change_input(self, j: int, gain: float, shift: float) -> None:
        """Keep the posterior as z[j] becomes gain·z[j] + shift. Input 0 must be the constant."""
        matrix = self.covariance.matrix
        for rows in self.weights, matrix:
            for i in range(len(rows)):
                rows[i, j] /= gain
                rows[i, 0] -= shift * rows[i, j]
        for i in range(len(matrix)):
            matrix[j, i] /= gain
            matrix[0, i] -= shift * matrix[j, i]

    @inline
    def variance(self) -> float:
        """Return v. Call this before `update`."""
        variance = self.covariance.project(self._z)
        for entry in range(self.count):
            variance += self._values[entry] ** 2 * self.sparse_variances[0, self._indices[entry]]
        return variance

    @noinline
    def update(self, gradients: Floats, curvature: float, variance: float) -> None:
        damping = 1 / (1 + curvature * variance)
        for k in range(len(self.weights)):
            add_scaled(damping * gradients[k], self.covariance._gain, self.weights[k])
        self.covariance.shrink(curvature, variance, self.drift)
        for entry in range(self.count):
            j = self._indices[entry]
            gain = self.sparse_variances[0, j] * self._values[entry]
            for k in range(len(self.weights)):
                self.sparse_weights[k, j] += damping * gradients[k] * gain
            self.sparse_variances[0, j] += self.drift - damping * curvature * gain * gain


@inline
def moderation(variance: float) -> float:
    """Return MacKay's factor on a logit whose posterior has this variance."""
    return 1 / math.sqrt(1 + math.pi * variance / 8)
