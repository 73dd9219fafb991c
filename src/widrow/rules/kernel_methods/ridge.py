"""The learner behind `KernelRLS`, and its fit."""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import inline, kernel
from widrow.jit.math import copy
from widrow.losses import Squared
from widrow.persist.schema import saved
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import DenseRow
from widrow.rules.core.scalers import Centred
from widrow.rules.kernel_methods.learner import KernelRule, Machine

_LEAST_NOISE, _MEMORY, _TRUST = 1e-8, 100, 0.2
_PART = 2_048


@dataclass(init=False)
class Ridge(Machine):
    """Least squares on the dictionary's coordinates, where a row weighs weight/noise."""

    l2: float
    """The noise's variance over the function's. If 0, `noise` estimates it."""
    drift: float
    spread: Centred = field(metadata=saved("target_scaler"))
    """Of the first output's targets."""
    recent: Floats = field(metadata=saved("mean_squared_error"))
    """A running mean of that output's squared errors."""

    def __init__(self, problem: Problem, rule: KernelRule, l2: float, drift: float) -> None:
        super().__init__(problem, Squared(), rule)
        self.l2, self.drift = l2, drift
        self.spread = Centred.start(1)
        self.recent = np.zeros(1)

    @inline
    def correct(self, x: Floats, targets: Floats, weight: float) -> None:
        dictionary, g = self.dictionary, self._g
        for k in range(len(g)):
            g[k] = targets[k] - self.origin[k, 0] - dictionary.mean(k)
        self.spread.measure(DenseRow(targets[:1]))
        self.recent[0] += (g[0] ** 2 - self.recent[0]) / min(self.rows[0], _MEMORY)
        variance, noise = dictionary.variance(), self.noise() / weight
        for k in range(len(g)):
            g[k] /= variance + noise
        dictionary.absorb(x, g, 1 / noise, variance)
        for i in range(dictionary.basis.size[0]):
            dictionary.covariance[i, i] += self.drift

    @inline
    def noise(self) -> float:
        """Return `l2`, or a part of the share of the targets' variance that is unexplained."""
        variance = self.spread.squares[0] / self.spread.count[0]
        share = min(self.recent[0] / variance, 1.0) if variance > 0 else 1.0
        return self.l2 if self.l2 > 0 else float(max(_TRUST * share, _LEAST_NOISE))

    def no_std_errors_reason(self) -> str:
        size = self.dictionary.basis.size[0]
        return f"The function is a sum of kernels on {size:,} stored rows."


def fit(learner: Ridge, rows: Floats, targets: Floats, weights: Floats, seed: int) -> float:
    """Choose the dictionary on a sample, then solve for all rows. Return the mean cost."""
    from scipy.linalg import solve_triangular  # LAPACK is slow to import

    dictionary, basis = learner.dictionary, learner.dictionary.basis
    if learner.anchored:
        learner.origin[:, 0] = np.average(targets, axis=0, weights=weights)
    learner.spread.settle(targets[:, :1], weights)
    errors = targets - learner.origin[:, 0]
    sample = np.random.default_rng(seed).permutation(len(rows))[: 20 * len(dictionary.masses)]
    _tell_all(learner, rows[sample], errors[sample], weights[sample] / (learner.l2 or 1e-2))

    stored, size = learner.expansion()[0], int(basis.size[0])
    curvature, pulls = np.zeros((size, size)), np.zeros((size, errors.shape[1]))
    for start in range(0, len(rows) * bool(size), _PART):
        part = slice(start, start + _PART)
        similarities = learner.metric.matrix(rows[part], stored) + basis.bias
        phi = solve_triangular(basis.lower[:size, :size], similarities.T, lower=True)
        curvature += phi * weights[part] @ phi.T
        pulls += phi * weights[part] @ errors[part]
    stiffness, axes = np.linalg.eigh(curvature)
    stiffness, pulls = np.maximum(stiffness, 0.0), axes.T @ pulls
    squares = float(weights @ np.square(errors).sum(axis=1))
    l2 = learner.l2 or _likeliest(stiffness, np.square(pulls).sum(axis=1), squares, len(rows))

    means = pulls / (stiffness + l2)[:, None]
    dictionary.means[:, :size] = (axes @ means).T
    dictionary.covariance[:size, :size] = axes * (l2 / (stiffness + l2)) @ axes.T
    dictionary.masses[:size] *= weights.sum() / l2 / (dictionary.masses[:size].sum() or 1.0)
    learner.recent[0] = l2 / _TRUST * learner.spread.variance(0)
    return max(squares - float((pulls * means).sum()), 0.0) / float(weights.sum()) / 2


def _likeliest(stiffness: Floats, pulls: Floats, squares: float, count: int) -> float:
    """Return the ridge under which a Gaussian process finds the targets likeliest."""
    ridges = np.geomspace(_LEAST_NOISE, 1e4, 97)[:, None]
    unexplained = squares - (pulls / (stiffness + ridges)).sum(axis=1)
    misfit = count * np.log(np.maximum(unexplained, 1e-14 * squares + 1e-300))
    return float(ridges[np.argmin(misfit + np.log1p(stiffness / ridges).sum(axis=1)), 0])


@kernel
def _tell_all(learner: Ridge, rows: Floats, values: Floats, precisions: Floats) -> None:
    for i in range(len(rows)):
        copy(values[i], learner._g)
        learner.dictionary.tell(rows[i], learner._g, precisions[i])
