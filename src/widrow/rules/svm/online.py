"""The online support vector machine, linear or with a kernel.

Each row takes one passive-aggressive step (PA-I), in the kernel of a Gaussian posterior on the
weights, so that steps shrink as evidence adds up. With ℓ the row's hinge loss, signed by the
direction that reduces it, and v = xᵀPx its predictive variance:

    β = sign(ℓ)·min(|ℓ|/v, C);   w ← w + β·Px;   P⁻¹ ← P⁻¹ + τ·xxᵀ

The hinge has no curvature, so the precision τ is a heuristic: |β| over a typical |ℓ|. Without a
kernel, P is diagonal and damped: see `_variance`. None of this solves the SVM's problem,
min ½‖w‖² + C·Σ hinge, exactly. `fit` does that, in `smo.py` or `dual_cd.py`.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.display import figure
from widrow.errors import NoSuchPart
from widrow.jit import Element, Record, inline, noinline
from widrow.jit.math import copy
from widrow.losses import Loss
from widrow.memory import require_memory
from widrow.persist.schema import Index, saved
from widrow.rules.core.learner import LinearLearner, Problem
from widrow.rules.core.replay import SortedReplay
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
from widrow.rules.svm.multiclass import Coding, machine_of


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
    coding: Coding
    _scores: Floats

    def __init__(self, problem: Problem, C: float, epsilon: float, *, in_pairs: bool) -> None:
        self.coding = Coding(problem.outputs, in_pairs=in_pairs)
        self._scores = np.zeros(problem.outputs)
        self.C, self.classifies = C, problem.classifies
        self.epsilon = 0.0 if problem.classifies else epsilon
        self.scales_target = problem.standardize and not problem.classifies
        self.target_scaler = TargetScaler.start()
        self.calibration = np.array([PRIOR_SCALE if problem.classifies else 1.0, 0.0])

    def by_machine(self, problem: Problem) -> Problem:
        """Return the problem with an output for each machine."""
        return replace(problem, outputs=len(self.coding._positive) or problem.outputs)

    def machines_of_new_class(self, k: int) -> slice:
        in_pairs = self.coding.in_pairs
        return slice(machine_of(0, k), machine_of(0, k + 1)) if in_pairs else slice(k, k + 1)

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
    def observe(self, decisions: Floats, targets: Floats) -> None:
        """Update the Platt scale or the targets' scale, before the row is learned."""
        if self.classifies:
            self.coding.decode(decisions, 1.0, self._scores)
            update_platt_scale(self.calibration, self._scores, targets)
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
    """Machines × (1 + features), on the standardised features."""
    precisions: Floats = field(metadata=saved("precisions"))
    centres: Floats = field(metadata=saved("pair_centres", default=0))
    """Machines × features: the mean of a pair's support vectors, if the rows are centred."""
    vectors: Floats = field(metadata=saved("support_vectors", part=_kept))
    """The support vectors of a fit, and then a ring of the latest. Sparse rows are not kept."""
    fitted: int
    online_count: Integers = field(metadata=saved("online_support_count"))
    """How many rows have gone to the ring."""
    replay: SortedReplay = field(metadata=saved("replay", default="fresh"))
    _decisions: Floats
    _offset: Floats

    def __init__(self, problem: Problem, hinge: Hinge, budget: int) -> None:
        self.is_dense = not problem.sparse or problem.features <= FEW_FEATURES
        self.replay = SortedReplay(problem, is_wanted=not problem.hashed)
        problem = hinge.by_machine(problem)
        super().__init__(problem, ScaledScore())
        centre = problem.intercept and not problem.sparse
        kept = 0 if problem.sparse else problem.capacity + budget
        require_memory(
            8 * (2 * problem.outputs + kept) * problem.features,
            f"An SVM of {problem.outputs:,} machines on {problem.features:,} features",
            'Use `multiclass="ovr"`, or lower `budget`.',
        )
        self.hinge = hinge
        self.scaler = scaler_for(problem.features, scale=problem.standardize, centre=centre)
        self.weights, self.precisions = problem.zeros(), problem.zeros()
        self.centres = problem.zeros(problem.features * (centre and problem.standardize))
        self.vectors = np.zeros((kept, problem.features))
        self.fitted = problem.capacity
        self.online_count = np.zeros(1, np.int64)
        self._decisions, self._offset = np.zeros(problem.outputs), np.zeros(self.centres.shape[1])

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.decide(self.scaler.standardized(x))
        self.hinge.coding.decode(self._decisions, self.hinge.platt_scale, scores)

    @inline
    def decide(self, z: Row) -> None:
        """Write each machine's decision value, b + w·z."""
        w = self.weights
        for m in range(len(w)):
            self._decisions[m] = self.origin[m, 0] + w[m, 0] + z.dot(w[m, 1:])

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        z = self.scaler.standardized(x)
        self.decide(z)
        self.hinge.observe(self._decisions, targets)
        if self.pa_step(z, targets, weight) and len(self.vectors):
            place = self.fitted + self.online_count[0] % (len(self.vectors) - self.fitted)
            self.vectors[place, :] = 0.0
            x.add_to(self.vectors[place], 1.0)
            self.online_count[0] += 1
        for _ in range(self.replay.observe(x, targets)):  # none, unless the classes come sorted
            earlier = self.scaler.standardized(self.replay.draw(-1.0))
            self.decide(earlier)
            self.pa_step(earlier, self.replay._targets, weight)

    @inline
    def pa_step(self, z: Row, targets: Floats, weight: float) -> bool:
        """Step each machine that has a loss. Return whether any did."""
        is_support = False
        for m in range(len(self.weights)):
            loss = self.hinge.signed_loss(self._decisions[m], self.hinge.coding.target(m, targets))
            if loss != 0:
                is_support = True
                if self.hinge.coding.in_pairs and self.centres.shape[1]:
                    self.centred_step(z.values, m, loss, weight)
                else:
                    self.diagonal_step(z, self.weights[m], self.precisions[m], loss, weight)
        return is_support

    @noinline
    def centred_step(self, z: Floats, m: int, loss: float, weight: float) -> None:
        """Step about the pair's own centre. Far from it, the bias and weights are correlated."""
        w, centre, offset = self.weights[m], self.centres[m], self._offset
        for j in range(len(centre)):
            offset[j] = z[j] - centre[j]
        w[0] += inner(centre, w[1:])  # the bias at the centre c is b + w·c
        before = self.precisions[m, 0]
        self.diagonal_step(DenseRow(offset), w, self.precisions[m], loss, weight)
        w[0] -= inner(centre, w[1:])
        # c ← c + (τ/Στ)·(z − c)
        DenseRow(offset).add_to(centre, 1 - before / max(self.precisions[m, 0], 1e-300))

    @inline
    def diagonal_step(
        self, z: Row, w: Floats, precisions: Floats, loss: float, weight: float
    ) -> None:
        variance = self.constant * _variance(precisions[0])
        for entry in range(len(z.values)):
            variance += z.values[entry] ** 2 * _variance(precisions[1 + z.feature(entry)])
        beta, tau = self.hinge.dual_step(loss, variance, weight)
        w[0] += beta * self.constant * _variance(precisions[0])
        precisions[0] += tau
        for entry in range(len(z.values)):
            j, value = 1 + z.feature(entry), z.values[entry]
            w[j] += beta * value * _variance(precisions[j])
            precisions[j] += tau * value * value

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        copy(self.weights[k], w)
        self.scaler.unscale(w)
        self.scaler.unshift(w)

    def set_machine(self, m: int, design: Any, betas: Floats, bias: float) -> None:
        """Take a solution of machine m's dual, on these standardised rows."""
        self.origin[m, 0], self.weights[m, 1:] = bias, betas @ design
        added = self.hinge.precision(np.abs(betas))
        # The power undoes that in `_variance`, since a fit has allowed for the correlations.
        self.precisions[m] = np.append(added.sum(), added @ design**2) ** (4 / 3)

    def set_support_vectors(self, vectors: Floats) -> None:
        if len(self.vectors):
            self.vectors, self.fitted = np.vstack([vectors, self.vectors]), len(vectors)

    def last_decisions(self) -> Floats:
        return self._decisions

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

    def pairs(self) -> list[tuple[int, int]]:
        return self.hinge.coding.pairs()

    @property
    def outputs(self) -> int:
        return len(self.hinge._scores)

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
        self.replay.negate_output()
        if not self.hinge.coding.in_pairs:  # the first pair's machine is right as it stands
            self.origin[k] *= -1
            self.weights[k] *= -1

    def add_class(self, k: int) -> None:
        new = self.hinge.machines_of_new_class(k)
        self.weights[new] = self.precisions[new] = self.centres[new] = 0.0
        self.origin[new, 0] = self.loss.negative  # as every row so far would have taught them

    def no_std_errors_reason(self) -> str:
        margin = f" Its margin is {figure(self.margins()[0])}." * (len(self.weights) == 1)
        return f"An SVM has no error bars.{margin}"

    def check_state(self) -> None:
        self.replay.check_state()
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
    """Outputs × fitted rows. In pairs, [j, i] is row i's β in its class's machine against j."""
    class_sizes: Integers = field(metadata=saved("support_counts", default=0))
    """One row: in pairs, how many of the fitted rows, which are sorted by class, each class has."""
    replay: SortedReplay = field(metadata=saved("replay", default="fresh"))
    _kernel_values: Floats
    _offsets: Floats
    """The part of the last row's decision values that came from the origin and the fit."""

    def __init__(self, problem: Problem, hinge: Hinge, rule: KernelRule) -> None:
        super().__init__(hinge.by_machine(problem), ScaledScore(), rule)
        self.hinge, self.replay = hinge, SortedReplay(problem, is_wanted=True)
        self.fitted = empty_blocks(problem.capacity, problem.features)
        self.betas = np.zeros((problem.outputs, problem.capacity))
        self.class_sizes = np.zeros((1, problem.outputs), np.int64)
        self._kernel_values = np.zeros(in_whole_blocks(problem.capacity))
        self._offsets = np.zeros(len(self.origin))

    @noinline
    def write_scores(self, x: Floats, means: Floats, scores: Floats) -> None:
        self.find_offsets(x)
        for m in range(len(means)):
            means[m] += self._offsets[m]
        self.hinge.coding.decode(means, self.hinge.platt_scale, scores)

    @noinline
    def find_offsets(self, x: Floats) -> None:
        k, offsets, start = self._kernel_values, self._offsets, 0
        self.gp.basis.kernel.evaluate(x, self.fitted, self.betas.shape[1], k)
        for m in range(len(offsets)):
            offsets[m] = self.origin[m, 0]
            if not self.hinge.coding.in_pairs:
                offsets[m] += inner(self.betas[m], k)
        for own in range(len(self.betas) * self.hinge.coding.in_pairs):
            stop = start + self.class_sizes[0, own]
            for rival in range(len(self.betas)):
                if rival != own:
                    offsets[machine_of(own, rival)] += inner(
                        self.betas[rival, start:stop], k[start:]
                    )
            start = stop

    @inline
    def update_posterior(self, x: Floats, targets: Floats, weight: float) -> None:
        if self.gp.basis.size[0] == 0 and self.betas.shape[1]:
            self.seed_posterior()
            self.gp.project(x)
        self.decide()
        self.hinge.observe(self._latents, targets)
        self.pa_step(x, targets, weight)
        for _ in range(self.replay.observe(DenseRow(x), targets)):  # only if classes come sorted
            earlier = self.replay.draw(-1.0).values
            self.gp.project(earlier)
            self.find_offsets(earlier)
            self.decide()
            self.pa_step(earlier, self.replay._targets, weight)

    @inline
    def decide(self) -> None:
        """Write each machine's decision value for the projected row to `_latents`."""
        for m in range(len(self._latents)):
            self._latents[m] = self.gp.mean(m) + self._offsets[m]

    @noinline
    def pa_step(self, x: Floats, targets: Floats, weight: float) -> None:
        decisions = losses = betas = self._latents  # each overwrites the last
        for m in range(len(decisions)):
            losses[m] = self.hinge.signed_loss(decisions[m], self.hinge.coding.target(m, targets))
        if inner(losses, losses) > 0:
            variance, largest_tau = self.gp.variance(), 0.0
            for m in range(len(losses)):
                betas[m], tau = self.hinge.dual_step(losses[m], variance, weight)
                largest_tau = max(largest_tau, tau)
            self.gp.update(x, betas, largest_tau, variance)

    @noinline
    def seed_posterior(self) -> None:
        """Set the posterior covariance from an even sample of the fit's support vectors."""
        count, basis = self.betas.shape[1], self.gp.basis
        stride = -(-count // len(self._values))
        for i in range(0, count, stride):
            self._latents[:], largest = 0.0, 0.0
            for k in range(len(self.betas)):
                largest = max(largest, abs(self.betas[k, i]))
            get_row(self.fitted, i, basis._x)
            self.gp.observe(basis._x, self._latents, stride * self.hinge.precision(largest))

    def set_support_vectors(self, rows: Floats, betas: Floats, classes: Integers) -> None:
        """Keep the rows that have a β, sorted by `classes`. The kernel's scaling is then frozen."""
        support = np.flatnonzero(betas.any(axis=0))
        support = support[np.argsort(classes[support], kind="stable")]
        self.fitted, self.betas = as_blocks(rows[support]), betas[:, support].copy()
        self.class_sizes[0] = np.bincount(classes[support], minlength=len(betas))
        self._kernel_values, self.next_rescale[0] = np.zeros(in_whole_blocks(len(support))), 2**62

    def expansion(self) -> tuple[Floats, Floats]:
        (rows, alphas), betas = super().expansion(), self.betas
        if pairs := self.pairs():
            own = np.repeat(np.arange(len(betas)), self.class_sizes[0])
            betas = np.array([betas[j] * (own == i) + betas[i] * (own == j) for i, j in pairs])
        weights = np.ascontiguousarray(np.hstack([betas, alphas]))
        return np.vstack([as_rows(self.fitted, self.capacity), rows]), weights

    def last_decisions(self) -> Floats:
        return self._latents

    def parameters(self) -> Floats:
        return self.betas.ravel().copy()

    def support_vectors(self) -> Floats:
        rows = self.expansion()[0]
        fitted, later = rows[: self.capacity], rows[self.capacity :]
        known = {row.tobytes() for row in fitted} if len(later) else set()
        return np.vstack([fitted, later[[row.tobytes() not in known for row in later]]])

    def score_scale(self) -> float:
        return float(self.hinge.platt_scale)

    def margins(self) -> Floats:
        rows, weights = self.expansion()
        used = ((rows[w != 0], w[w != 0]) for w in weights)
        squares = [w @ self.kernel.weighted_sums(rows, rows, w) for rows, w in used]
        return np.array([square**-0.5 if square > 0 else math.inf for square in squares])

    def pairs(self) -> list[tuple[int, int]]:
        return self.hinge.coding.pairs()

    @property
    def outputs(self) -> int:
        return len(self.hinge._scores)

    @property
    def capacity(self) -> int:
        return int(self.betas.shape[1])

    @property
    def joint(self) -> bool:
        return True

    def negate_output(self, k: int) -> None:
        self.replay.negate_output()
        if not self.hinge.coding.in_pairs:  # the first pair's machine is right as it stands
            super().negate_output(k)
            self.betas[k] *= -1

    def add_class(self, k: int) -> None:
        new = self.hinge.machines_of_new_class(k)
        self.gp.means[new], self.origin[new, 0] = 0.0, self.loss.negative

    def check_state(self) -> None:
        super().check_state()
        self.replay.check_state()
        if self.class_sizes.min() < 0 or self.class_sizes.sum(dtype=float) > self.capacity:
            raise ValueError("its classes' support vectors don't add up")

    def no_std_errors_reason(self) -> str:
        count = len(self.support_vectors())
        return f"The function is a sum of kernels on {count:,} support vectors."
