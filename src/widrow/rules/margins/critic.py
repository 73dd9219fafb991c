"""What a row asks of a support vector machine that learns online, and how sure its scores are."""

import math
from dataclasses import dataclass, field
from typing import Any

from widrow.arrays import Floats
from widrow.jit import Record, inline, noinline
from widrow.neuron.loss import Loss
from widrow.persist.schema import saved
from widrow.rules.core.row import DenseRow
from widrow.rules.core.scalers import Centred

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
