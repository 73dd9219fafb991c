"""Kernel recursive least squares (KRLS), as regression with a sparse Gaussian process.

With error e, predictive variance v and noise σ² = l2/weight, a row's step in `SparseGP.update` is
g = e/(v + σ²), and its precision is τ = 1/σ².
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import inline, kernel
from widrow.jit.math import copy
from widrow.losses import Squared
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, DenseRow
from widrow.rules.core.scalers import TargetScaler
from widrow.rules.kernel_methods.learner import KernelLearner, KernelRule
from widrow.settings import not_negative, optional, positive, validate

_LEAST_NOISE, _NOISE_MEMORY, _NOISE_SHARE = 1e-8, 100, 0.2
_CHUNK_ROWS = 2_048


@dataclass(frozen=True)
class KernelRLS(KernelRule):
    """Non-linear least squares on a stream: a sum of kernels on at most `budget` stored rows.

        f(x) = Σ α·k(row, x), which minimises Σ e² + l2·‖f‖²

    A full dictionary drops the row that the function needs least. `l2=None` follows the noise,
    and `drift` lets the function wander as `Kalman`'s weights do. The kernel's settings are those
    of `SVM`. Costs O(budget² + budget·features) a row.

    >>> x = np.random.default_rng(0).uniform(-3, 3, 300)
    >>> model = wd.Regressor(KernelRLS())
    >>> _ = model.learn(x, np.sin(x))
    >>> model.predict([1.0]).round(2)
    array([0.84])
    """

    kernel: str = "rbf"
    gamma: float | None = None
    _: KW_ONLY
    degree: int = 3
    coef0: float = 1.0
    budget: int = 200
    l2: float | None = None
    drift: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validate(self, l2=optional(positive), drift=not_negative)

    def start(self, problem: Problem) -> "KRLSLearner":
        return KRLSLearner(problem, self, self.l2 or 0.0, self.drift)

    def fit(self, learner: "KRLSLearner", batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        rows, weights, places = self.prepare_fit(learner, batch)
        cost = _fit(learner, rows, batch.targets[places], weights, epochs.seed)
        size = learner.gp.basis.size[0]
        yield Progress(cost, True, f"Solved least squares on a dictionary of {size:,} rows.")


@dataclass(init=False)
class KRLSLearner(KernelLearner):
    """Ridge regression on the dictionary's coordinates, a row at a time."""

    l2: float
    """The noise's variance over the function's. If 0, `noise` estimates it."""
    drift: float
    target_scaler: TargetScaler = field(metadata=saved("target_scaler"))
    """Of the first output's targets."""
    mean_squared_error: Floats = field(metadata=saved("mean_squared_error"))
    """A running mean of that output's squared errors."""

    def __init__(self, problem: Problem, rule: KernelRule, l2: float, drift: float) -> None:
        super().__init__(problem, Squared(), rule)
        self.l2, self.drift = l2, drift
        self.target_scaler = TargetScaler.start()
        self.mean_squared_error = np.zeros(1)

    @inline
    def update_posterior(self, x: Floats, targets: Floats, weight: float) -> None:
        gp, g = self.gp, self._latents
        for k in range(len(g)):
            g[k] = targets[k] - self.origin[k, 0] - gp.mean(k)
        self.target_scaler.measure(DenseRow(targets[:1]))
        self.mean_squared_error[0] += (g[0] ** 2 - self.mean_squared_error[0]) / min(
            self.rows[0], _NOISE_MEMORY
        )
        variance, noise = gp.variance(), self.noise() / weight
        for k in range(len(g)):
            g[k] /= variance + noise
        gp.update(x, g, 1 / noise, variance)
        for i in range(gp.basis.size[0]):
            gp.covariance[i, i] += self.drift

    @inline
    def noise(self) -> float:
        """Return `l2` or, as a heuristic, a fifth of the share of variance lately unexplained."""
        variance = self.target_scaler.squares[0] / self.target_scaler.count[0]
        share = min(self.mean_squared_error[0] / variance, 1.0) if variance > 0 else 1.0
        return self.l2 if self.l2 > 0 else float(max(_NOISE_SHARE * share, _LEAST_NOISE))

    def no_std_errors_reason(self) -> str:
        size = self.gp.basis.size[0]
        return f"The function is a sum of kernels on {size:,} stored rows."


def _fit(learner: KRLSLearner, rows: Floats, targets: Floats, weights: Floats, seed: int) -> float:
    """Choose the dictionary on a sample, then solve for all rows. Return the mean cost."""
    from scipy.linalg import solve_triangular  # LAPACK is slow to import

    gp, basis = learner.gp, learner.gp.basis
    if learner.anchored:
        learner.origin[:, 0] = np.average(targets, axis=0, weights=weights)
    learner.target_scaler.settle(targets[:, :1], weights)
    errors = targets - learner.origin[:, 0]
    sample = np.random.default_rng(seed).permutation(len(rows))[: 20 * len(gp.row_precisions)]
    _observe_all(learner, rows[sample], errors[sample], weights[sample] / (learner.l2 or 1e-2))

    stored, size = learner.expansion()[0], int(basis.size[0])
    gram, moments = np.zeros((size, size)), np.zeros((size, errors.shape[1]))
    for start in range(0, len(rows) * bool(size), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        kernel_values = learner.kernel.gram(rows[part], stored) + basis.bias
        phi = solve_triangular(basis.cholesky[:size, :size], kernel_values.T, lower=True)
        gram += phi * weights[part] @ phi.T
        moments += phi * weights[part] @ errors[part]
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues, moments = np.maximum(eigenvalues, 0.0), eigenvectors.T @ moments
    squares = float(weights @ np.square(errors).sum(axis=1))
    l2 = learner.l2 or _max_evidence_l2(
        eigenvalues, np.square(moments).sum(axis=1), squares, len(rows)
    )

    means = moments / (eigenvalues + l2)[:, None]
    gp.means[:, :size] = (eigenvectors @ means).T
    gp.covariance[:size, :size] = eigenvectors * (l2 / (eigenvalues + l2)) @ eigenvectors.T
    gp.row_precisions[:size] *= weights.sum() / l2 / (gp.row_precisions[:size].sum() or 1.0)
    learner.mean_squared_error[0] = l2 / _NOISE_SHARE * learner.target_scaler.variance(0)
    return max(squares - float((moments * means).sum()), 0.0) / float(weights.sum()) / 2


def _max_evidence_l2(eigenvalues: Floats, moments: Floats, squares: float, count: int) -> float:
    """Return the ridge that maximises the Gaussian process's marginal likelihood."""
    ridges = np.geomspace(_LEAST_NOISE, 1e4, 97)[:, None]
    unexplained = squares - (moments / (eigenvalues + ridges)).sum(axis=1)
    misfit = count * np.log(np.maximum(unexplained, 1e-14 * squares + 1e-300))
    return float(ridges[np.argmin(misfit + np.log1p(eigenvalues / ridges).sum(axis=1)), 0])


@kernel
def _observe_all(learner: KRLSLearner, rows: Floats, values: Floats, precisions: Floats) -> None:
    for i in range(len(rows)):
        copy(values[i], learner._latents)
        learner.gp.observe(rows[i], learner._latents, precisions[i])
