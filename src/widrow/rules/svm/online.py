"""The online support vector machine, linear or with a kernel.

Each row takes one passive-aggressive step (PA-I), in the kernel of a Gaussian posterior on the
weights, so that steps shrink as evidence adds up. With ℓ the row's hinge loss, signed by the
direction that reduces it, and v = xᵀPx its predictive variance:

    β = sign(ℓ)·min(|ℓ|/v, C);   w ← w + β·Px;   P⁻¹ ← P⁻¹ + τ·xxᵀ

The hinge has no curvature, so the precision τ is a heuristic: |β| over a typical |ℓ|.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.display import figure
from widrow.errors import NoSuchPart
from widrow.jit import Element, Record, inline, noinline
from widrow.jit.math import copy
from widrow.losses import Loss
from widrow.persist.schema import Index, saved
from widrow.rules.core.learner import LinearLearner, Problem
from widrow.rules.core.rows import FEW_FEATURES, DenseRow, Row, inner
from widrow.rules.core.scalers import Scaler, TargetScaler, scaler_for
from widrow.rules.kernel_methods.functions import (
    as_blocks,
    as_rows,
    empty_blocks,
    first_rows,
    get_row,
    in_whole_blocks,
)
from widrow.rules.kernel_methods.learner import KernelLearner, KernelRule
from widrow.rules.svm.calibration import PRIOR_SCALE, update_platt_scale


@dataclass(frozen=True)
class ScaledScore(Loss):
    """What a model sees of an SVM's loss: a score is the prediction, or a class's log odds."""

    @property
    def in_target_units(self) -> bool:
        return True

    @property
    def log_odds(self) -> float:
        return 1.0


@dataclass(init=False)
class Hinge(Record):
    """The hinge loss and its Platt scale for classes, or the ε-insensitive loss for numbers."""

    C: float
    epsilon: float
    classifies: bool
    scales_target: bool
    target_scaler: TargetScaler = field(metadata=saved("target_scaler"))
    calibration: Floats = field(metadata=saved("platt_scale"))
    """The Platt scale, and the curvature of the log loss in it."""
    platt_scale = Element[float]("calibration", 0)

    def __init__(self, problem: Problem, C: float, epsilon: float) -> None:
        self.C, self.classifies = C, problem.classifies
        self.epsilon = 0.0 if problem.classifies else epsilon
        self.scales_target = problem.standardize and not problem.classifies
        self.target_scaler = TargetScaler.start()
        self.calibration = np.array([PRIOR_SCALE if problem.classifies else 1.0, 0.0])

    @inline
    def unit(self) -> float:
        """Return the unit of C and ε."""
        return self.target_scaler.scale() if self.scales_target else 1.0

    @inline
    def signed_loss(self, score: float, y: float) -> float:
        """Return ℓ: the least change in the score that would leave the row with no loss."""
        error, epsilon = y - score, self.epsilon * self.unit()
        if self.classifies:
            return error if error * y > 0 else 0.0
        return error - max(min(error, epsilon), -epsilon)

    @noinline
    def dual_step(self, loss: float, variance: float, weight: float) -> tuple[float, float]:
        """Return β and τ."""
        if loss == 0 or not variance > 0:
            return 0.0, 0.0
        size = min(abs(loss) / variance, self.C * self.unit() * weight)
        typical = 1.0 if self.classifies else abs(loss) + self.epsilon * self.unit()
        return math.copysign(size, loss), size / typical

    @inline
    def precision(self, size: Any) -> Any:
        """Return τ for a fit's support vectors, given their |β|."""
        return size / (1.0 if self.classifies else (0.1 + self.epsilon) * self.unit())

    @inline
    def observe(self, scores: Floats, targets: Floats) -> None:
        """Update the Platt scale or the targets' scale, before the row is learned."""
        if self.classifies:
            update_platt_scale(self.calibration, scores, targets)
        else:
            self.target_scaler.measure(DenseRow(targets))


def _kept(svm: "LinearSVM") -> Index:
    return np.s_[: svm.fitted + int(svm.online_count[0])]


@dataclass(init=False)
class LinearSVM(LinearLearner):
    """The posterior is diagonal: a precision for each weight."""

    hinge: Hinge = field(metadata=saved("output"))
    scaler: Scaler = field(metadata=saved("scaler"))
    is_dense: bool
    weights: Floats = field(metadata=saved("weights"))
    """Outputs × (1 + features), on the standardised features."""
    precisions: Floats = field(metadata=saved("precisions"))
    vectors: Floats = field(metadata=saved("support_vectors", part=_kept))
    """The support vectors of a fit, and then a ring of the latest. Sparse rows are not kept."""
    fitted: int
    online_count: Integers = field(metadata=saved("online_support_count"))
    """How many rows have gone to the ring."""
    _scores: Floats

    def __init__(self, problem: Problem, hinge: Hinge, budget: int) -> None:
        super().__init__(problem, ScaledScore())
        centre = problem.intercept and not problem.sparse
        kept = 0 if problem.sparse else problem.capacity + budget
        self.hinge = hinge
        self.scaler = scaler_for(problem.features, scale=problem.standardize, centre=centre)
        self.is_dense = not problem.sparse or problem.features <= FEW_FEATURES
        self.weights, self.precisions = problem.zeros(), problem.zeros()
        self.vectors = np.zeros((kept, problem.features))
        self.fitted = problem.capacity
        self.online_count = np.zeros(1, np.int64)
        self._scores = np.zeros(problem.outputs)

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        z = self.scaler.standardized(x)
        for k in range(len(scores)):
            scores[k] = self.score(z, k) * self.hinge.platt_scale

    @inline
    def score(self, z: Row, k: int) -> float:
        return float(self.origin[k, 0] + self.weights[k, 0] + z.dot(self.weights[k, 1:]))

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        z, scores, is_support = self.scaler.standardized(x), self._scores, False
        for k in range(len(scores)):
            scores[k] = self.score(z, k)
        self.hinge.observe(scores, targets)
        for k in range(len(scores)):
            loss = self.hinge.signed_loss(scores[k], targets[k])
            if loss != 0:
                self.diagonal_step(z, self.weights[k], self.precisions[k], loss, weight)
                is_support = True
        if is_support and len(self.vectors):
            vector = self.vectors[
                self.fitted + self.online_count[0] % (len(self.vectors) - self.fitted)
            ]
            vector[:] = 0.0
            x.add_to(vector, 1.0)
            self.online_count[0] += 1

    @inline
    def diagonal_step(
        self, z: Row, w: Floats, precisions: Floats, loss: float, weight: float
    ) -> None:
        variance = self.constant * _variance(precisions[0])
        for entry in range(len(z.values)):
            variance += z.values[entry] ** 2 * _variance(precisions[1 + z.feature(entry)])
        beta, precision = self.hinge.dual_step(loss, variance, weight)
        w[0] += beta * self.constant * _variance(precisions[0])
        precisions[0] += precision
        for entry in range(len(z.values)):
            j, value = 1 + z.feature(entry), z.values[entry]
            w[j] += beta * value * _variance(precisions[j])
            precisions[j] += precision * value * value

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        copy(self.weights[k], w)
        self.scaler.unscale(w)
        self.scaler.unshift(w)

    def set_weights(self, design: Any, betas: Floats, biases: Floats, vectors: Floats) -> None:
        """Take a solution of the dual, on these standardised rows."""
        self.origin[:, 0], self.weights[:, 1:] = biases, betas @ design
        added = self.hinge.precision(np.abs(betas))
        self.precisions[:] = np.column_stack([added.sum(axis=1), added @ design**2])
        self.precisions **= 4 / 3  # undoes the power in `_variance`: a fit has no need of it
        if len(self.vectors):
            self.vectors, self.fitted = np.vstack([vectors, self.vectors]), len(vectors)

    def reference_row(self) -> Floats | None:
        return self.scaler.reference_row()

    def support_vectors(self) -> Floats:
        if not len(self.vectors):
            raise NoSuchPart("A linear SVM keeps no support vectors of sparse rows. Use `weights`.")
        return self.vectors[: self.fitted + self.online_count[0]].copy()

    def score_scale(self) -> float:
        return float(self.hinge.platt_scale)

    def margins(self) -> Floats:
        with np.errstate(divide="ignore"):
            margins: Floats = 1 / np.linalg.norm(self.weights[:, 1:], axis=1)
        return margins

    @property
    def capacity(self) -> int:
        return self.fitted

    @property
    def dense_width(self) -> int:
        return self.weights.shape[1] - 1 if self.is_dense else -1

    @property
    def joint(self) -> bool:
        return True

    def negate_output(self, k: int) -> None:
        self.origin[k] *= -1
        self.weights[k] *= -1

    def add_class(self, k: int) -> None:
        self.origin[k, 0] = self.loss.negative  # as every row so far would have taught it

    def no_std_errors_reason(self) -> str:
        margin = f" Its margin is {figure(self.margins()[0])}." * (len(self.weights) == 1)
        return f"An SVM has no error bars.{margin}"

    def check_state(self) -> None:
        if self.online_count[0] < 0:
            raise ValueError("its count of support vectors is negative")


@inline
def _variance(precision: float) -> float:
    """Return a weight's variance, 1/(1 + precision^¾).

    The power is a heuristic: correlated features tell less than their precisions add up to.
    """
    return 1 / (1 + math.sqrt(precision * math.sqrt(precision)))


@dataclass(init=False)
class KernelSVM(KernelLearner):
    """The support vectors of a fit, which stay as they are, plus a dictionary of later ones."""

    hinge: Hinge = field(metadata=saved("output"))
    fitted: Floats = field(
        metadata=saved("support_vectors", part=lambda svm: first_rows(svm.fitted, svm.capacity))
    )
    """In blocks."""
    betas: Floats = field(metadata=saved("dual_coefficients"))
    """Outputs × fitted rows."""
    _kernel_values: Floats
    _fit_scores: Floats
    """The part of the last row's scores that came from the fit's support vectors."""
    _scores: Floats

    def __init__(self, problem: Problem, hinge: Hinge, rule: KernelRule) -> None:
        super().__init__(problem, ScaledScore(), rule)
        self.hinge = hinge
        self.fitted = empty_blocks(problem.capacity, problem.features)
        self.betas = np.zeros((problem.outputs, problem.capacity))
        self._kernel_values = np.zeros(in_whole_blocks(problem.capacity))
        self._fit_scores, self._scores = np.zeros(problem.outputs), np.zeros(problem.outputs)

    @noinline
    def add_offsets(self, x: Floats, scores: Floats) -> None:
        kernel = self.gp.basis.kernel
        kernel.evaluate(x, self.fitted, self.betas.shape[1], self._kernel_values)
        for k in range(len(scores)):
            self._fit_scores[k] = inner(self.betas[k], self._kernel_values)
            scores[k] = (
                scores[k] + self._fit_scores[k] + self.origin[k, 0]
            ) * self.hinge.platt_scale

    @inline
    def update_posterior(self, x: Floats, targets: Floats, weight: float) -> None:
        gp, g, scores = self.gp, self._g, self._scores
        if gp.basis.size[0] == 0 and self.betas.shape[1]:
            self.seed_posterior()
            gp.project(x)
        for k in range(len(g)):
            scores[k] = gp.mean(k) + self._fit_scores[k] + self.origin[k, 0]
        self.hinge.observe(scores, targets)
        for k in range(len(g)):
            g[k] = self.hinge.signed_loss(scores[k], targets[k])
        if inner(g, g) > 0:
            variance, precision = gp.variance(), 0.0
            for k in range(len(g)):
                g[k], own = self.hinge.dual_step(g[k], variance, weight)
                precision = max(precision, own)
            gp.update(x, g, precision, variance)

    @noinline
    def seed_posterior(self) -> None:
        """Set the posterior covariance from an even sample of the fit's support vectors."""
        count, basis = self.betas.shape[1], self.gp.basis
        stride = -(-count // len(self._values))
        for i in range(0, count, stride):
            largest = 0.0
            for k in range(len(self._g)):
                self._g[k], largest = 0.0, max(largest, abs(self.betas[k, i]))
            get_row(self.fitted, i, basis._x)
            self.gp.observe(basis._x, self._g, stride * self.hinge.precision(largest))

    def set_weights(self, rows: Floats, betas: Floats, biases: Floats) -> None:
        """Take a solution of the dual. The kernel's scaling is then frozen."""
        is_support = betas.any(axis=0)
        self.fitted, self.betas = as_blocks(rows[is_support]), betas[:, is_support].copy()
        self._kernel_values = np.zeros(in_whole_blocks(self.capacity))
        self.origin[:, 0], self.next_rescale[0] = biases, 2**62

    def expansion(self) -> tuple[Floats, Floats]:
        rows, alphas = super().expansion()
        fitted, betas = as_rows(self.fitted, self.capacity), np.hstack([self.betas, alphas])
        return np.vstack([fitted, rows]), np.ascontiguousarray(betas)

    def support_vectors(self) -> Floats:
        rows = self.expansion()[0]
        fitted, later = rows[: self.capacity], rows[self.capacity :]
        known = {row.tobytes() for row in fitted} if len(later) else set()
        return np.vstack([fitted, later[[row.tobytes() not in known for row in later]]])

    def score_scale(self) -> float:
        return float(self.hinge.platt_scale)

    def margins(self) -> Floats:
        rows, weights = self.expansion()
        squares = [w @ self.kernel.weighted_sums(rows, rows, w) for w in weights]
        return np.array([square**-0.5 if square > 0 else math.inf for square in squares])

    @property
    def capacity(self) -> int:
        return int(self.betas.shape[1])

    @property
    def joint(self) -> bool:
        return True

    def negate_output(self, k: int) -> None:
        self.origin[k] *= -1
        self.betas[k] *= -1

    def no_std_errors_reason(self) -> str:
        count = len(self.support_vectors())
        return f"The function is a sum of kernels on {count:,} support vectors."
