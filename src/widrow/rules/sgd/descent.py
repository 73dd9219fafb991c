"""What the rules with a step size share: schedules, the test for divergence, and fits by epochs.

The update itself, w ← w + η·e·x, is in `lms.py`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from widrow.activations import Step
from widrow.arrays import Floats
from widrow.errors import DivergenceError
from widrow.jit import inline, kernel
from widrow.jit.math import copy
from widrow.losses import Loss, Squared
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.epochs import Patience, Stepper, run_epochs
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row, is_usable
from widrow.rules.core.scalers import measure_all, scaler_for
from widrow.schedules import Schedule, VariableStep, as_schedule, number_or_schedule
from widrow.settings import brief, validate


@dataclass(init=False)
class Descent(Stepper):
    """The state of gradient descent. A subclass writes `predict` and `update`.

    The weights belong to the standardised features z, so they keep their meaning as the
    statistics settle.
    """

    schedule: Schedule
    softmax: bool
    runaway_floor: float
    runaway_factor: float
    """A score past floor + factor·max|y| has diverged."""
    updates_scaler: bool
    """False while a fit holds the statistics still."""
    updates: Floats = field(metadata=saved("updates"))
    largest_target: Floats = field(metadata=saved("max_target"))
    largest_gain: Floats = field(metadata=saved("max_gain"))
    """The most that a unit step has moved a row's own score: 1/this is a stable step."""
    _errors: Floats

    def __init__(
        self,
        problem: Problem,
        step_size: float | Schedule,
        loss: Loss,
        multiclass: str | None = None,
    ) -> None:
        # On raw features `start` is the first weights. Scaled ones have no units yet, so
        # there it stays as the origin.
        raw = not problem.standardize
        centre = problem.intercept and not problem.sparse
        super().__init__(replace(problem, start=None) if raw else problem, loss)
        self.scaler = scaler_for(problem.features, scale=not raw, centre=centre)
        self.weights = problem.starting_weights() if raw else problem.zeros()
        self.schedule = as_schedule(step_size)
        self.softmax = problem.shares_softmax(loss, multiclass)
        self.runaway_floor, self.runaway_factor = loss.runaway
        self.updates_scaler = True
        self.updates = np.zeros(1)
        self.largest_target = np.zeros(1)
        self.largest_gain = np.zeros(1)
        self._errors = np.zeros(problem.outputs)

    @inline
    def track_target_size(self, targets: Floats, scores: Floats) -> None:
        """Keep the size of target against which `is_diverging` judges the scores."""
        for target in targets:
            self.largest_target[0] = max(self.largest_target[0], abs(target))
        if self.rows[0] == 1:  # a start far from the targets is not a divergence
            self.largest_target[0] = max(self.largest_target[0], abs(scores[0]))

    @inline
    def gradient_weight(self, z: Row, weight: float) -> float:
        """Return the factor on this row's gradient, and note how far it can move a score."""
        length = self.constant + z.energy()
        if self.normalizes():
            weight = weight / length if length > 0 else 0.0
        self.largest_gain[0] = max(self.largest_gain[0], weight * length)
        return weight

    @inline
    def next_step_size(self) -> float:
        self.updates[0] += 1
        return float(self.schedule.at(self.updates[0] - 1))

    @inline
    def immediate_step_size(self) -> float:
        """Return the next row's step size, or 0 if its gradient will wait in a mini-batch."""
        return float(self.schedule.at(self.updates[0]))

    @inline
    def score(self, z: Row, k: int) -> float:
        """Return the score under the weights that are being moved."""
        return float(self.weights[k, 0] + z.dot(self.weights[k, 1:]))

    @inline
    def reported_score(self, z: Row, k: int) -> float:
        """Return the score under the weights that the user sees."""
        return self.score(z, k)

    @inline
    def report(self, k: int, w: Floats) -> None:
        """Write the weights that the user sees, on the scaler's features."""
        copy(self.weights[k], w)

    @inline
    def normalizes(self) -> bool:
        return False

    @inline
    def averages_weights(self) -> bool:
        return False

    @inline
    def coefficients(self, k: int, w: Floats) -> None:
        self.report(k, w)
        self.scaler.unscale(w)
        self.scaler.unshift(w)

    @inline
    def is_diverging(self, x: Row, targets: Floats, gain: float, scores: Floats) -> bool:
        if self.runaway_floor == math.inf:
            return False
        is_scaled = self.scaler.adapts() or self.normalizes()
        for k in range(len(scores)):
            size, largest = abs(scores[k]), max(self.largest_target[0], abs(targets[k]))
            largest = largest if self.rows[0] else max(largest, size)
            limit = self.runaway_floor + self.runaway_factor * largest
            if not is_scaled:
                error = self.loss.negative_gradient(scores[k], targets[k])
                size += self.immediate_step_size() * gain * abs(error)
            elif size > limit:  # a wild feature gives a wild score too, but not a wild step
                size /= math.sqrt(1 + self.scaler.standardized(x).energy())
            if not size <= limit:
                return True
        return False

    @property
    def joint(self) -> bool:
        return self.softmax

    def linear_state(self) -> list[Floats]:
        """Return the arrays that scale with the scores."""
        return [self.origin, self.weights]

    def warm_start(self, targets: Floats, scores: Floats, row_weights: Floats) -> None:
        super().warm_start(targets, scores, row_weights)
        self.updates[0], self.largest_target[0] = len(targets), np.abs(targets).max()

    def negate_output(self, k: int) -> None:
        for array in self.linear_state():
            array[k] *= -1

    def add_class(self, k: int) -> None:
        if self.softmax and k == 2:  # scores of ∓v/2 keep the odds that v gave two classes
            for array in self.linear_state():
                array[:2] /= 2

    def stable_step(self, batch: Batch, start: int) -> float:
        """Return a step at which no row overshoots, up to the batch's end. Spoils the state."""
        _measure_gains(self, batch, start)
        return float(1 / (self.largest_gain[0] * self.loss.steepest(self.largest_target[0])))


@kernel
def _measure_gains(learner: Descent, batch: Batch, start: int) -> None:
    for i in range(start, len(batch.scores)):
        x = batch.rows.row(i)
        if batch.weight(i) > 0 and is_usable(x):
            if learner.updates_scaler:
                learner.scaler.measure(x)
            learner.gradient_weight(learner.scaler.standardized(x), batch.weight(i))
            learner.largest_target[0] = max(learner.largest_target[0], abs(batch.targets[i, 0]))


class StepRule(Rule):
    """A rule that has a `step_size`, and can begin from any weights."""

    step_size: float | Schedule
    takes_start = True

    def diverged(self, row: int, stable_step: float, other_rule: str) -> DivergenceError:
        if not 0 < stable_step < math.inf:
            return super().diverged(row, stable_step, other_rule)
        unit = 10.0 ** (math.floor(math.log10(stable_step)) - 1)
        stable = float(f"{math.floor(stable_step / unit) * unit:.2g}")
        remedy = (
            f"step_size={brief(self.step_size)} is too large for this input."
            f" Use less than {stable:g}, or {other_rule}."
        )
        return DivergenceError(type(self).__name__, row, remedy, stable)


@dataclass(frozen=True)
class GradientRule(StepRule):
    """A rule whose first setting is its step size, and which fits a table by epochs."""

    step_size: float | Schedule

    def __post_init__(self) -> None:
        validate(self, step_size=number_or_schedule)

    def filter_only(self) -> str | None:
        return "VariableStep" if isinstance(self.step_size, VariableStep) else super().filter_only()

    def fit(self, learner: Descent, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        # The cost has one optimum only if the features' units hold still.
        measure_all(learner.scaler, batch)
        learner.updates_scaler = False
        patience = self._patience(learner.loss)
        yield from run_epochs(self, learner, batch, epochs, patience)
        learner.updates_scaler = True

    def _patience(self, loss: Loss) -> Patience:
        # A perceptron's count of mistakes wanders until it drops to zero.
        return Patience(epochs=math.inf) if loss == Squared(Step()) else Patience()

    def divergence(self, learner: Descent, batch: Batch, row: int) -> DivergenceError:
        stable = learner.stable_step(batch, row if learner.updates_scaler else 0)
        return self.diverged(row, stable, "the default rule, which has no step size")
