"""Stochastic gradient descent (SGD) with mini-batches, momentum, penalties and averaging.

With none of those options, SGD is the update in `lms.py`, for any loss. The symbols are the same.
"""

import math
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import inline, kernel
from widrow.jit.math import copy, flushed
from widrow.losses import Loss, Squared, any_loss, check_multiclass
from widrow.persist.schema import saved
from widrow.rules.core.epochs import Patience
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.rules.fir.block_lms import FirBlockLMS
from widrow.rules.fir.lms_fast import BlockExactLMS
from widrow.rules.fir.step_control import StepSizeControl
from widrow.rules.sgd.descent import Descent, GradientRule
from widrow.rules.sgd.lms import LMSLearner, lms_learner
from widrow.schedules import number_or_schedule
from widrow.settings import not_negative, number, optional, switch, validate, whole


@dataclass(frozen=True)
class SGD(GradientRule):
    """Gradient descent on any loss: on one row, a mini-batch, or all rows at once.

        g = mean of ∂L/∂v · x over the batch, + l2·w
        m ← momentum·m + g;   w ← w - step_size·m;   then |w| shrinks by step_size·l1

    `batch_size=None` takes all rows, in `fit`. With `average`, the model uses the mean of
    the weights after each update. `sign_data` puts the signs of x in the gradient. Costs
    O(features) a row; on sparse rows O(non-zeros), except that batches, momentum, `sign_data`,
    and `l1` with `average` touch every weight at each update. Under log loss, many classes share
    a softmax, unless `multiclass="ovr"` sets each against the rest.

    >>> model = wd.Regressor(SGD(0.5, wd.Huber(1.0)), intercept=False, standardize=False)
    >>> model.learn([1, 1, 1], [9, 9, 9]).prediction
    array([0. , 0.5, 1. ])
    """

    loss: Loss | None = None
    _: KW_ONLY
    batch_size: int | None = 1
    momentum: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    average: bool = False
    sign_data: bool = False
    multiclass: str | None = None

    def __post_init__(self) -> None:
        validate(
            self,
            step_size=number_or_schedule,
            loss=optional(any_loss),
            batch_size=optional(whole(1)),
            momentum=number("at least 0 and below 1", lambda momentum: 0 <= momentum < 1),
            l1=not_negative,
            l2=not_negative,
            average=switch,
            sign_data=switch,
        )
        check_multiclass(self.multiclass, self.loss)

    def start(self, problem: Problem) -> Descent:
        loss = problem.loss(self.loss)
        row_by_row = self.batch_size == 1 and not (self.momentum or self.sign_data)
        if row_by_row and not (self.l1 or self.l2 or self.average):
            return lms_learner(problem, self.step_size, loss, self.multiclass)
        is_lazy = row_by_row and problem.sparse and not (self.l1 and self.average)
        return (LazySGD if is_lazy else MiniBatchSGD)(problem, self)

    def start_filter(self, spec: FilterSpec) -> FilterLearner | None:
        loss, size = self.loss or Squared(), self.batch_size or 1
        needs_learner = self.momentum or self.l1 or self.average or (self.sign_data and size > 1)
        if needs_learner or not loss.of_error:
            return None
        control = StepSizeControl(spec, self.step_size, loss)
        if size > 1:
            return FirBlockLMS(spec, control, size, self.l2)
        return BlockExactLMS(spec, control, self.l2, self.sign_data)

    def check_streams(self) -> None:
        if self.batch_size is None:
            raise InputError(
                "SGD(batch_size=None) steps on all rows at once, so it can only fit."
                " To learn from a stream, give it a batch_size."
            )

    def _patience(self, loss: Loss) -> Patience:
        if self.batch_size is None and loss.smooth:  # no noise hides the last digits
            return Patience(share=1e-14, epochs=10 / (1 - self.momentum), limit=20_000)
        return super()._patience(loss)


@inline
def soft_threshold(weight: float, amount: float) -> float:
    """Move a weight toward zero by `amount`, and stop there: the proximal step for L1."""
    return math.copysign(max(abs(weight) - amount, 0.0), weight)


@dataclass(init=False)
class PenalizedSGD(LMSLearner):
    """Base of the learners that have L1 and L2 penalties, and Polyak-Ruppert averaging."""

    l1: float
    l2: float
    average: bool

    def __init__(self, problem: Problem, rule: SGD) -> None:
        super().__init__(problem, rule.step_size, problem.loss(rule.loss), rule.multiclass)
        self.l1, self.l2, self.average = rule.l1, rule.l2, rule.average

    @inline
    def averages_weights(self) -> bool:
        return self.average

    @property
    def penalties(self) -> tuple[float, float]:
        return self.l1, self.l2

    def penalty(self) -> float:
        w = self._penalized()
        return float(self.l1 * np.abs(w).sum() + self.l2 / 2 * np.square(w).sum())

    def penalized_gradient(self, gradient: Floats) -> Floats:
        pull = np.abs(gradient[:, 1:] - self.l2 * self._penalized())
        return np.column_stack([gradient[:, 0], np.maximum(pull - self.l1, 0.0)])

    def _penalized(self) -> Floats:
        reported = np.empty_like(self.weights)
        _report(self, reported)
        return reported[:, 1:]

    def stable_step(self, batch: Batch, start: int) -> float:
        return 1 / (1 / super().stable_step(batch, start) + self.l2)


@dataclass(init=False)
class MiniBatchSGD(PenalizedSGD):
    """Every option, as the textbook writes it. Each update touches every weight."""

    batch_size: int
    momentum: float
    sign_data: bool
    batch_sum: Floats = field(metadata=saved("batch_sum"))
    """The sum of g·z over the rows of the unfinished mini-batch."""
    batch_rows: Integers = field(metadata=saved("batch_rows"))
    velocity: Floats = field(metadata=saved("velocity"))
    averages: Floats = field(metadata=saved("averaged_weights"))

    def __init__(self, problem: Problem, rule: SGD) -> None:
        super().__init__(problem, rule)
        self.batch_size = rule.batch_size or 0  # 0 never fills: the epoch's end takes the step
        self.momentum, self.sign_data = rule.momentum, rule.sign_data
        self.batch_sum, self.batch_rows = problem.zeros(), np.zeros(1, np.int64)
        self.velocity, self.averages = problem.zeros(), self.weights.copy()

    @inline
    def step_weights(self, z: Row, g: Floats) -> None:
        for k in range(len(g)):
            self.batch_sum[k, 0] += g[k] * self.constant
            if self.sign_data:
                for entry in range(len(z.values)):
                    self.batch_sum[k, 1 + int(z.feature(entry))] += g[k] * np.sign(z.values[entry])
            else:
                z.add_to(self.batch_sum[k, 1:], g[k])
        self.batch_rows[0] += 1
        if self.batch_rows[0] == self.batch_size:
            self.apply_batch()

    @inline
    def immediate_step_size(self) -> float:
        return float(self.schedule.at(self.updates[0])) if self.batch_size == 1 else 0.0

    @inline
    def apply_batch(self) -> None:
        """Step along the mean gradient of the mini-batch."""
        step_size = self.next_step_size()
        per_row, per_update = 1 / self.batch_rows[0], 1 / self.updates[0]
        self.batch_rows[0] = 0
        for k in range(len(self.weights)):
            w, m = self.weights[k], self.velocity[k]
            batch_sum, mean = self.batch_sum[k], self.averages[k]
            for j in range(len(w)):
                l1, l2 = (self.l1, self.l2) if j > 0 else (0.0, 0.0)  # never on the bias
                m[j] = flushed(self.momentum * m[j] + batch_sum[j] * per_row - l2 * w[j])
                w[j] = soft_threshold(w[j] + step_size * m[j], step_size * l1)
                mean[j] += (w[j] - mean[j]) * per_update
                batch_sum[j] = 0.0

    @inline
    def reported_score(self, z: Row, k: int) -> float:
        w = self.averages[k] if self.average else self.weights[k]
        return float(w[0] + z.dot(w[1:]))

    @inline
    def report(self, k: int, w: Floats) -> None:
        copy(self.averages[k] if self.average else self.weights[k], w)

    def linear_state(self) -> list[Floats]:
        return [*super().linear_state(), self.batch_sum, self.velocity, self.averages]

    def stable_step(self, batch: Batch, start: int) -> float:
        return (1 - self.momentum) * super().stable_step(batch, start)

    def set_weights(self, weights: Floats) -> None:
        self.weights[:] = self.averages[:] = weights

    def warm_start(self, targets: Floats, scores: Floats, row_weights: Floats) -> None:
        super().warm_start(targets, scores, row_weights)
        self.updates[0] = math.ceil(len(targets) / (self.batch_size or len(targets)))

    def end_epoch(self) -> None:
        if self.batch_rows[0]:
            _apply_batch(self)


@dataclass(init=False)
class LazySGD(PenalizedSGD):
    """A fast path for sparse rows: the same updates, applied lazily to the non-zeros alone.

        w[j] = scale · soft_threshold(weights[j], l1_total - l1_applied[j])

    So the L2 penalty only lowers `scale`, and the L1 penalty only raises `l1_total`. Without L1,
    the sum of w[j] over all updates is scale_sum·weights[j] - corrections[j], which gives the
    average. The bias is stored as it is, with minus its sum in `corrections`.
    """

    scale: Floats = field(metadata=saved("weight_scale"))
    scale_sum: Floats = field(metadata=saved("weight_scale_sum"))
    """The sum of `scale` over the updates."""
    l1_total: Floats = field(metadata=saved("l1_total"))
    l1_applied: Floats = field(metadata=saved("l1_applied"))
    corrections: Floats = field(metadata=saved("average_corrections"))

    def __init__(self, problem: Problem, rule: SGD) -> None:
        super().__init__(problem, rule)
        self.scale, self.scale_sum, self.l1_total = np.ones(1), np.zeros(1), np.zeros(1)
        self.l1_applied, self.corrections = problem.zeros(), problem.zeros()

    @inline
    def step_weights(self, z: Row, g: Floats) -> None:
        step_size = self.next_step_size()
        self.scale[0] *= 1 - step_size * self.l2
        if not self.scale[0] > 1e-3:
            self.rescale()
        for k in range(len(g)):
            w, l1_applied, corrections = self.weights[k], self.l1_applied[k], self.corrections[k]
            w[0] += step_size * g[k] * self.constant
            corrections[0] -= w[0]
            gain = step_size * g[k] / self.scale[0]
            for entry in range(len(z.values)):
                j, change = 1 + z.feature(entry), gain * z.values[entry]
                w[j] = soft_threshold(w[j], self.l1_total[0] - l1_applied[j]) + change
                l1_applied[j] = self.l1_total[0]
                corrections[j] += self.scale_sum[0] * change
        self.l1_total[0] += step_size * self.l1 / self.scale[0]
        self.scale_sum[0] += self.scale[0]

    @inline
    def rescale(self) -> None:
        """Fold the scale and the pending L1 penalty into the weights, before they cost digits."""
        for k in range(len(self.weights)):
            for j in range(1, self.weights.shape[1]):
                self.corrections[k, j] -= self.scale_sum[0] * self.weights[k, j]
                self.weights[k, j] = self.current_weight(k, j)
                self.l1_applied[k, j] = 0.0
        self.scale[0], self.scale_sum[0], self.l1_total[0] = 1.0, 0.0, 0.0

    @inline
    def current_weight(self, k: int, j: int) -> float:
        if j == 0:
            return float(self.weights[k, 0])
        return float(
            self.scale[0]
            * soft_threshold(self.weights[k, j], self.l1_total[0] - self.l1_applied[k, j])
        )

    @inline
    def reported_weight(self, k: int, j: int) -> float:
        if not self.average or self.updates[0] == 0:
            return self.current_weight(k, j)
        running = self.scale_sum[0] * self.weights[k, j] if j > 0 else 0.0
        return float((running - self.corrections[k, j]) / self.updates[0])

    @inline
    def score(self, z: Row, k: int) -> float:
        total = self.current_weight(k, 0)
        for entry in range(len(z.values)):
            total += z.values[entry] * self.current_weight(k, 1 + int(z.feature(entry)))
        return total

    @inline
    def reported_score(self, z: Row, k: int) -> float:
        total = self.reported_weight(k, 0)
        for entry in range(len(z.values)):
            total += z.values[entry] * self.reported_weight(k, 1 + int(z.feature(entry)))
        return total

    @inline
    def report(self, k: int, w: Floats) -> None:
        for j in range(len(w)):
            w[j] = self.reported_weight(k, j)

    def linear_state(self) -> list[Floats]:
        return [*super().linear_state(), self.corrections]

    def warm_start(self, targets: Floats, scores: Floats, row_weights: Floats) -> None:
        super().warm_start(targets, scores, row_weights)
        self.scale_sum[0] = self.updates[0]
        self.corrections[:, 0] = -self.updates[0] * self.weights[:, 0]

    def add_class(self, k: int) -> None:
        _rescale(self)  # a pending L1 penalty would not halve with the weights
        super().add_class(k)


@kernel
def _report(learner: PenalizedSGD, out: Floats) -> None:
    for k in range(len(out)):
        learner.report(k, out[k])


@kernel
def _apply_batch(learner: MiniBatchSGD) -> None:
    learner.apply_batch()


@kernel
def _rescale(learner: LazySGD) -> None:
    learner.rescale()
