"""Stochastic gradient descent, and the names under which people know its special cases."""

import math
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from widrow.activations import Activation, Sigmoid, Step
from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import inline, kernel
from widrow.jit.math import copy, flushed
from widrow.losses import Loss, Squared, any_loss
from widrow.persist.schema import saved
from widrow.rules.core.epochs import Patience
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.rules.fir.block import Blockwise
from widrow.rules.fir.lms_fast import BlockExactLMS
from widrow.rules.fir.step_control import StepSizeControl
from widrow.rules.sgd.descent import Descent, GradientRule
from widrow.rules.sgd.fast import PlainDescent, suits
from widrow.schedules import Schedule, number_or_schedule
from widrow.settings import not_negative, number, optional, switch, validate, whole


@dataclass(frozen=True)
class SGD(GradientRule):
    """Gradient descent on any loss: on one row, a mini-batch, or all rows at once.

        g = mean of ∂L/∂v · x over the batch, + l2·w
        m ← momentum·m + g;   w ← w - step_size·m;   then |w| shrinks by step_size·l1

    `batch_size=None` takes all rows, in `fit`. With `average`, the model uses the mean of
    the weights after each update. `sign_data` puts the signs of x in the gradient. Costs
    O(features) a row; on sparse rows O(non-zeros), except that batches, momentum, `sign_data`,
    and `l1` with `average` touch every weight at each update.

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

    def start(self, problem: Problem) -> Descent:
        loss = problem.loss(self.loss)
        row_by_row = self.batch_size == 1 and not (self.momentum or self.sign_data)
        if row_by_row and not (self.l1 or self.l2 or self.average):
            is_plain = problem.outputs == 1 and not problem.standardize and suits(loss)
            return (PlainDescent if is_plain else Descent)(problem, self.step_size, loss)
        is_lazy = row_by_row and problem.sparse and not (self.l1 and self.average)
        return (LazyDescent if is_lazy else BatchDescent)(problem, self)

    def start_filter(self, spec: FilterSpec) -> FilterLearner | None:
        loss, size = self.loss or Squared(), self.batch_size or 1
        needs_learner = self.momentum or self.l1 or self.average or (self.sign_data and size > 1)
        if needs_learner or not loss.of_error:
            return None
        throttle = StepSizeControl.start(spec, self.step_size, loss)
        if size > 1:
            return Blockwise.start(spec, throttle, size, self.l2)
        return BlockExactLMS.start(spec, throttle, self.l2, self.sign_data)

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


@dataclass(frozen=True)
class LMS(GradientRule):
    """Widrow and Hoff's least mean squares.

        w ← w + step_size · e · x

    Keep step_size well under 2/E‖x‖². Costs O(features) a row.

    >>> wd.Regressor(LMS(0.5), intercept=False, standardize=False).learn([1, 1], [2, 2]).error
    array([2., 1.])
    """

    def start(self, problem: Problem) -> Descent:
        return SGD(self.step_size, Squared()).start(problem)

    def start_filter(self, spec: FilterSpec) -> FilterLearner | None:
        return SGD(self.step_size).start_filter(spec)


@dataclass(frozen=True)
class Delta(GradientRule):
    """The delta rule: squared error through any activation.

        w ← w + step_size · e · φ′(v) · x

    Costs O(features) a row.

    >>> model = wd.Classifier(Delta(1.0), standardize=False)
    >>> _ = model.learn([2], [1])
    >>> model.weights
    array([0.25])
    """

    activation: Activation = Sigmoid()

    def __post_init__(self) -> None:
        super().__post_init__()
        Squared(self.activation)  # checks it

    def start(self, problem: Problem) -> Descent:
        return SGD(self.step_size, Squared(self.activation)).start(problem)


@dataclass(frozen=True)
class Perceptron(GradientRule):
    """Rosenblatt's rule, which moves only on a mistake.

        w ← w + step_size · (y - step(v)) · x

    It stops on separable classes and never settles on noisy ones. Costs O(features) a row.

    >>> both = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> wd.Classifier(Perceptron()).fit(both, [0, 0, 0, 1]).predict(both)
    array([0, 0, 0, 1])
    """

    step_size: float | Schedule = 1.0

    def start(self, problem: Problem) -> Descent:
        return SGD(self.step_size, Squared(Step())).start(problem)


# SGD's options: mini-batches, momentum, penalties and averaging.


@inline
def shrink(weight: float, amount: float) -> float:
    """Move a weight toward zero, and stop there."""
    return math.copysign(max(abs(weight) - amount, 0.0), weight)


@dataclass(init=False)
class Penalized(Descent):
    """What the two ways of applying the options share."""

    l1: float
    l2: float
    average: bool

    def __init__(self, problem: Problem, rule: SGD) -> None:
        super().__init__(problem, rule.step_size, problem.loss(rule.loss))
        self.l1, self.l2, self.average = rule.l1, rule.l2, rule.average

    @inline
    def averages(self) -> bool:
        return self.average

    @property
    def penalties(self) -> tuple[float, float]:
        return self.l1, self.l2

    def penalty(self) -> float:
        w = self._penalized()
        return float(self.l1 * np.abs(w).sum() + self.l2 / 2 * np.square(w).sum())

    def net_descent(self, descent: Floats) -> Floats:
        pull = np.abs(descent[:, 1:] - self.l2 * self._penalized())
        return np.column_stack([descent[:, 0], np.maximum(pull - self.l1, 0.0)])

    def _penalized(self) -> Floats:
        reported = np.empty_like(self.weights)
        _report(self, reported)
        return reported[:, 1:]

    def stable_step(self, batch: Batch, start: int) -> float:
        return 1 / (1 / super().stable_step(batch, start) + self.l2)


@dataclass(init=False)
class BatchDescent(Penalized):
    """Every option, as the textbook writes it. Each update touches every weight."""

    batch_size: int
    momentum: float
    sign_data: bool
    gathered: Floats = field(metadata=saved("batch_sum"))
    """The sum of g·z over the `pending` rows."""
    pending: Integers = field(metadata=saved("batch_rows"))
    velocity: Floats = field(metadata=saved("velocity"))
    means: Floats = field(metadata=saved("averaged_weights"))

    def __init__(self, problem: Problem, rule: SGD) -> None:
        super().__init__(problem, rule)
        self.batch_size = rule.batch_size or 0  # 0 never fills: the epoch's end takes the step
        self.momentum, self.sign_data = rule.momentum, rule.sign_data
        self.gathered, self.pending = problem.zeros(), np.zeros(1, np.int64)
        self.velocity, self.means = problem.zeros(), self.weights.copy()

    @inline
    def move(self, z: Row, g: Floats) -> None:
        for k in range(len(g)):
            if self.sign_data:
                self.gathered[k, 0] += g[k] * self.constant
                for entry in range(len(z.values)):
                    self.gathered[k, 1 + int(z.feature(entry))] += g[k] * np.sign(z.values[entry])
            else:
                self.add_row(self.gathered[k], z, g[k])
        self.pending[0] += 1
        if self.pending[0] == self.batch_size:
            self.flush()

    @inline
    def coming_step_size(self) -> float:
        return float(self.schedule.at(self.updates[0])) if self.batch_size == 1 else 0.0

    @inline
    def flush(self) -> None:
        """Step along the mean gradient of the pending rows."""
        step_size = self.next_step_size()
        per_row, per_update = 1 / self.pending[0], 1 / self.updates[0]
        self.pending[0] = 0
        for k in range(len(self.weights)):
            w, m, gathered, mean = (
                self.weights[k],
                self.velocity[k],
                self.gathered[k],
                self.means[k],
            )
            for j in range(len(w)):
                l1, l2 = (self.l1, self.l2) if j > 0 else (0.0, 0.0)  # never on the bias
                m[j] = flushed(self.momentum * m[j] + gathered[j] * per_row - l2 * w[j])
                w[j] = shrink(w[j] + step_size * m[j], step_size * l1)
                mean[j] += (w[j] - mean[j]) * per_update
                gathered[j] = 0.0

    @inline
    def reported_score(self, z: Row, k: int) -> float:
        w = self.means[k] if self.average else self.weights[k]
        return float(w[0] + z.dot(w[1:]))

    @inline
    def report(self, k: int, w: Floats) -> None:
        copy(self.means[k] if self.average else self.weights[k], w)

    def linear_state(self) -> list[Floats]:
        return [*super().linear_state(), self.gathered, self.velocity, self.means]

    def stable_step(self, batch: Batch, start: int) -> float:
        return (1 - self.momentum) * super().stable_step(batch, start)

    def set_weights(self, weights: Floats) -> None:
        self.weights[:] = self.means[:] = weights

    def warm_start(self, targets: Floats, scores: Floats, row_weights: Floats) -> None:
        super().warm_start(targets, scores, row_weights)
        self.updates[0] = math.ceil(len(targets) / (self.batch_size or len(targets)))

    def end_epoch(self) -> None:
        if self.pending[0]:
            _flush(self)


@dataclass(init=False)
class LazyDescent(Penalized):
    """The same updates for sparse rows, touching only their non-zeros.

    Weight j is scale·shrink(weights[j], debt - paid[j]): L2 only lowers `scale`, and L1 only
    raises `debt`. Its sum over all updates is scale_sum·weights[j] - corrections[j], which
    holds without L1 only. The bias is kept plainly, with minus its sum in `corrections`.
    """

    scale: Floats = field(metadata=saved("weight_scale"))
    scale_sum: Floats = field(metadata=saved("weight_scale_sum"))
    """The sum of `scale` over the updates."""
    debt: Floats = field(metadata=saved("l1_total"))
    paid: Floats = field(metadata=saved("l1_applied"))
    corrections: Floats = field(metadata=saved("average_corrections"))

    def __init__(self, problem: Problem, rule: SGD) -> None:
        super().__init__(problem, rule)
        self.scale, self.scale_sum, self.debt = np.ones(1), np.zeros(1), np.zeros(1)
        self.paid, self.corrections = problem.zeros(), problem.zeros()

    @inline
    def move(self, z: Row, g: Floats) -> None:
        step_size = self.next_step_size()
        self.scale[0] *= 1 - step_size * self.l2
        if not self.scale[0] > 1e-3:
            self.rescale()
        for k in range(len(g)):
            w, paid, corrections = self.weights[k], self.paid[k], self.corrections[k]
            w[0] += step_size * g[k] * self.constant
            corrections[0] -= w[0]
            gain = step_size * g[k] / self.scale[0]
            for entry in range(len(z.values)):
                j, change = 1 + z.feature(entry), gain * z.values[entry]
                w[j] = shrink(w[j], self.debt[0] - paid[j]) + change
                paid[j] = self.debt[0]
                corrections[j] += self.scale_sum[0] * change
        self.debt[0] += step_size * self.l1 / self.scale[0]
        self.scale_sum[0] += self.scale[0]

    @inline
    def rescale(self) -> None:
        """Fold the scale and the debt into the weights, before they cost digits."""
        for k in range(len(self.weights)):
            for j in range(1, self.weights.shape[1]):
                self.corrections[k, j] -= self.scale_sum[0] * self.weights[k, j]
                self.weights[k, j] = self.latest(k, j)
                self.paid[k, j] = 0.0
        self.scale[0], self.scale_sum[0], self.debt[0] = 1.0, 0.0, 0.0

    @inline
    def latest(self, k: int, j: int) -> float:
        if j == 0:
            return float(self.weights[k, 0])
        return float(self.scale[0] * shrink(self.weights[k, j], self.debt[0] - self.paid[k, j]))

    @inline
    def reported_weight(self, k: int, j: int) -> float:
        if not self.average or self.updates[0] == 0:
            return self.latest(k, j)
        running = self.scale_sum[0] * self.weights[k, j] if j > 0 else 0.0
        return float((running - self.corrections[k, j]) / self.updates[0])

    @inline
    def score(self, z: Row, k: int) -> float:
        total = self.latest(k, 0)
        for entry in range(len(z.values)):
            total += z.values[entry] * self.latest(k, 1 + int(z.feature(entry)))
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
        _rescale(self)  # a debt doesn't scale with the weights, so pay it first
        super().add_class(k)


@kernel
def _report(learner: Descent, out: Floats) -> None:
    for k in range(len(out)):
        learner.report(k, out[k])


@kernel
def _flush(learner: BatchDescent) -> None:
    learner.flush()


@kernel
def _rescale(learner: LazyDescent) -> None:
    learner.rescale()
