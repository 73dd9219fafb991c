"""What a row asks of a support vector machine that learns online, and how sure its scores are."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.display import figure
from widrow.errors import NoSuchPart
from widrow.jit import Record, inline, noinline
from widrow.jit.math import copy
from widrow.losses import Loss
from widrow.persist.schema import Index, saved
from widrow.rules.core.learner import LinearLearner, Problem
from widrow.rules.core.rows import FEW_FEATURES, DenseRow, Row, inner
from widrow.rules.core.scalers import Centred, Scaler, scaler_for
from widrow.rules.kernel_methods.functions import (
    as_blocks,
    as_rows,
    empty_blocks,
    first_rows,
    get_row,
    in_whole_blocks,
)
from widrow.rules.kernel_methods.learner import KernelRule, Machine

USUAL_SHARPNESS = 2.0


@dataclass(frozen=True)
class Sharpened(Loss):
    """What a model sees of an SVM's loss: a score is the prediction, or a class's log odds."""

    @property
    def in_target_units(self) -> bool:
        return True

    @property
    def log_odds(self) -> float:
        return 1.0


@dataclass
class Critic(Record):
    """The hinge loss for classes. For numbers, the errors' excess over ε."""

    C: float
    epsilon: float
    classifies: bool
    scales_target: bool
    spread: Centred = field(metadata=saved("target_scaler"))
    """Of the targets, if they are numbers."""
    sharpness: Floats = field(metadata=saved("platt_scale"))
    """The factor from scores to log odds, and the curvature of the log loss in that.

    With no offset beside it, the likeliest class is always the one that is predicted.
    """

    @inline
    def unit(self) -> float:
        """Return what C and ε are measured in."""
        variance = self.spread.variance(0)
        return math.sqrt(variance) if self.scales_target and variance > 0 else 1.0

    @inline
    def excess(self, score: float, y: float) -> float:
        """Return the change in the score that would leave the row with no loss."""
        error, epsilon = y - score, self.epsilon * self.unit()
        if self.classifies:
            return error if error * y > 0 else 0.0
        return error - max(min(error, epsilon), -epsilon)

    @noinline
    def pull(self, excess: float, variance: float, weight: float) -> tuple[float, float]:
        """Return the row's β, as a step on the dual from a belief, and the precision that it adds.

        That is β over a typical excess, which is what the loss's curvature comes to on average.
        """
        if excess == 0 or not variance > 0:
            return 0.0, 0.0
        size = min(abs(excess) / variance, self.C * self.unit() * weight)
        typical = 1.0 if self.classifies else abs(excess) + self.epsilon * self.unit()
        return math.copysign(size, excess), size / typical

    @inline
    def precision(self, size: Any) -> Any:
        """Return what a fit's support vectors add, for these sizes of β."""
        return size / (1.0 if self.classifies else (0.1 + self.epsilon) * self.unit())

    @noinline
    def observe(self, scores: Floats, targets: Floats) -> None:
        """Take a Newton step on the sharpness, from scores that have not yet seen their targets."""
        if not self.classifies:
            self.spread.measure(DenseRow(targets))
            return
        factor, top, truth = self.sharpness[0], 0.0, 0.0
        for k in range(len(scores)):
            top = scores[k] if scores[k] > top or (k == 0 and len(scores) > 1) else top
            truth += scores[k] * (targets[k] > 0)
        total, mean, square = math.exp(-factor * top) * (len(scores) == 1), 0.0, 0.0
        for score in scores:  # a lone score is against a 0
            odds = math.exp(factor * (score - top))
            total, mean, square = total + odds, mean + odds * score, square + odds * score * score
        mean /= total
        self.sharpness[1] = 0.999 * self.sharpness[1] + square / total - mean * mean
        step = (truth - mean) / (1 + self.sharpness[1])
        self.sharpness[0] = min(max(factor + step, 0.8 * factor, 0.01), 1.25 * factor, 100.0)


# The learner behind a linear `SVM`.


def _kept(svm: "LinearSVM") -> Index:
    return np.s_[: svm.fitted + int(svm.later[0])]


@dataclass(init=False)
class LinearSVM(LinearLearner):
    """Each row takes one step on the dual, from a belief that has a precision for each weight."""

    critic: Critic = field(metadata=saved("output"))
    scaler: Scaler = field(metadata=saved("scaler"))
    is_dense: bool
    weights: Floats = field(metadata=saved("weights"))
    """Outputs × (1 + features), on the standardised features."""
    precisions: Floats = field(metadata=saved("precisions"))
    vectors: Floats = field(metadata=saved("support_vectors", part=_kept))
    """The support vectors of a fit, and then a ring of the latest. Sparse rows are not kept."""
    fitted: int
    later: Integers = field(metadata=saved("online_support_count"))
    """How many rows have gone to the ring."""
    _scores: Floats

    def __init__(self, problem: Problem, critic: Critic, budget: int) -> None:
        super().__init__(problem, Sharpened())
        centre = problem.intercept and not problem.sparse
        kept = 0 if problem.sparse else problem.capacity + budget
        self.critic = critic
        self.scaler = scaler_for(problem.features, scale=problem.standardize, centre=centre)
        self.is_dense = not problem.sparse or problem.features <= FEW_FEATURES
        self.weights, self.precisions = problem.zeros(), problem.zeros()
        self.vectors = np.zeros((kept, problem.features))
        self.fitted = problem.capacity
        self.later = np.zeros(1, np.int64)
        self._scores = np.zeros(problem.outputs)

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        z = self.scaler.standardized(x)
        for k in range(len(scores)):
            scores[k] = self.score(z, k) * self.critic.sharpness[0]

    @inline
    def score(self, z: Row, k: int) -> float:
        return float(self.origin[k, 0] + self.weights[k, 0] + z.dot(self.weights[k, 1:]))

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        z, scores, is_support = self.scaler.standardized(x), self._scores, False
        for k in range(len(scores)):
            scores[k] = self.score(z, k)
        self.critic.observe(scores, targets)
        for k in range(len(scores)):
            excess = self.critic.excess(scores[k], targets[k])
            if excess != 0:
                self.diagonal_step(z, self.weights[k], self.precisions[k], excess, weight)
                is_support = True
        if is_support and len(self.vectors):
            vector = self.vectors[self.fitted + self.later[0] % (len(self.vectors) - self.fitted)]
            vector[:] = 0.0
            x.add_to(vector, 1.0)
            self.later[0] += 1

    @inline
    def diagonal_step(
        self, z: Row, w: Floats, precisions: Floats, excess: float, weight: float
    ) -> None:
        variance = self.constant * _doubt(precisions[0])
        for entry in range(len(z.values)):
            variance += z.values[entry] ** 2 * _doubt(precisions[1 + z.feature(entry)])
        beta, precision = self.critic.pull(excess, variance, weight)
        w[0] += beta * self.constant * _doubt(precisions[0])
        precisions[0] += precision
        for entry in range(len(z.values)):
            j, value = 1 + z.feature(entry), z.values[entry]
            w[j] += beta * value * _doubt(precisions[j])
            precisions[j] += precision * value * value

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        copy(self.weights[k], w)
        self.scaler.unscale(w)
        self.scaler.unshift(w)

    def set_weights(self, design: Any, betas: Floats, biases: Floats, vectors: Floats) -> None:
        """Stand at a solution of the dual, for these standardised rows."""
        self.origin[:, 0], self.weights[:, 1:] = biases, betas @ design
        added = self.critic.precision(np.abs(betas))
        self.precisions[:] = np.column_stack([added.sum(axis=1), added @ design**2])
        self.precisions **= 4 / 3  # a fit has allowed for the correlations, which `_doubt` can't
        if len(self.vectors):
            self.vectors, self.fitted = np.vstack([vectors, self.vectors]), len(vectors)

    def reference_row(self) -> Floats | None:
        return self.scaler.reference_row()

    def support_vectors(self) -> Floats:
        if not len(self.vectors):
            raise NoSuchPart("A linear SVM keeps no support vectors of sparse rows. Use `weights`.")
        return self.vectors[: self.fitted + self.later[0]].copy()

    def score_scale(self) -> float:
        return float(self.critic.sharpness[0])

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
        if self.later[0] < 0:
            raise ValueError("its count of support vectors is negative")


@inline
def _doubt(precision: float) -> float:
    """Return a weight's variance. Correlated features tell less than their precisions add up to."""
    return 1 / (1 + math.sqrt(precision * math.sqrt(precision)))


# The learner behind an `SVM` with a kernel.


def _fitted_rows(svm: "KernelSVM") -> Index:
    return first_rows(svm.fitted, svm.capacity)


@dataclass(init=False)
class KernelSVM(Machine):
    """The support vectors of a fit, which stay as they are, plus a dictionary of later ones."""

    critic: Critic = field(metadata=saved("output"))
    fitted: Floats = field(metadata=saved("support_vectors", part=_fitted_rows))
    """In blocks."""
    betas: Floats = field(metadata=saved("dual_coefficients"))
    """Outputs × fitted rows."""
    _similarities: Floats
    _fixed: Floats
    """What the origin and the fit gave the last row."""
    _scores: Floats

    def __init__(self, problem: Problem, critic: Critic, rule: KernelRule) -> None:
        super().__init__(problem, Sharpened(), rule)
        self.critic = critic
        self.fitted = empty_blocks(problem.capacity, problem.features)
        self.betas = np.zeros((problem.outputs, problem.capacity))
        self._similarities = np.zeros(in_whole_blocks(problem.capacity))
        self._fixed, self._scores = np.zeros(problem.outputs), np.zeros(problem.outputs)

    @noinline
    def finish(self, x: Floats, scores: Floats) -> None:
        metric = self.dictionary.basis.metric
        metric.compare(x, self.fitted, self.betas.shape[1], self._similarities)
        for k in range(len(scores)):
            self._fixed[k] = inner(self.betas[k], self._similarities)
            scores[k] = (scores[k] + self._fixed[k] + self.origin[k, 0]) * self.critic.sharpness[0]

    @inline
    def correct(self, x: Floats, targets: Floats, weight: float) -> None:
        dictionary, g, scores = self.dictionary, self._g, self._scores
        if dictionary.basis.size[0] == 0 and self.betas.shape[1]:
            self.recall()
            dictionary.look(x)
        for k in range(len(g)):
            scores[k] = dictionary.mean(k) + self._fixed[k] + self.origin[k, 0]
        self.critic.observe(scores, targets)
        for k in range(len(g)):
            g[k] = self.critic.excess(scores[k], targets[k])
        if inner(g, g) > 0:
            variance, precision = dictionary.variance(), 0.0
            for k in range(len(g)):
                g[k], own = self.critic.pull(g[k], variance, weight)
                precision = max(precision, own)
            dictionary.absorb(x, g, precision, variance)

    @noinline
    def recall(self) -> None:
        """Be as sure of the fit as its support vectors warrant, from an even sample of them."""
        count, basis = self.betas.shape[1], self.dictionary.basis
        stride = -(-count // len(self._values))
        for i in range(0, count, stride):
            largest = 0.0
            for k in range(len(self._g)):
                self._g[k], largest = 0.0, max(largest, abs(self.betas[k, i]))
            get_row(self.fitted, i, basis._x)
            self.dictionary.tell(basis._x, self._g, stride * self.critic.precision(largest))

    def set_weights(self, rows: Floats, betas: Floats, biases: Floats) -> None:
        """Stand at a solution of the dual. Its metric then holds for good."""
        is_support = betas.any(axis=0)
        self.fitted, self.betas = as_blocks(rows[is_support]), betas[:, is_support].copy()
        self._similarities = np.zeros(in_whole_blocks(self.capacity))
        self.origin[:, 0], self.next_review[0] = biases, 2**62

    def expansion(self) -> tuple[Floats, Floats]:
        rows, alphas = super().expansion()
        return np.vstack([as_rows(self.fitted, self.capacity), rows]), np.ascontiguousarray(
            np.hstack([self.betas, alphas])
        )

    def support_vectors(self) -> Floats:
        rows = self.expansion()[0]
        fitted, later = rows[: self.capacity], rows[self.capacity :]
        known = {row.tobytes() for row in fitted} if len(later) else set()
        return np.vstack([fitted, later[[row.tobytes() not in known for row in later]]])

    def score_scale(self) -> float:
        return float(self.critic.sharpness[0])

    def margins(self) -> Floats:
        rows, weights = self.expansion()
        squares = [w @ self.metric.sums(rows, rows, w) for w in weights]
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
