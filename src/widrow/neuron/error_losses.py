"""Losses of the error e = y - v alone. In a filter, e may be complex."""

import math
from dataclasses import dataclass
from typing import Any

from widrow.errors import InputError
from widrow.jit import inline
from widrow.jit.math import magnitude, sign, squared
from widrow.neuron.loss import Loss, any_loss
from widrow.settings import positive, validate


class ErrorLoss(Loss):
    """A subclass gives its `cost` and its `influence`."""

    @inline
    def descent(self, v: float, y: float) -> float:
        return float(self.influence(y - v))

    @property
    def in_target_units(self) -> bool:
        return True


@dataclass(frozen=True)
class Huber(ErrorLoss):
    """Squared for errors up to `delta`, in the target's units, and linear beyond."""

    delta: float

    def __post_init__(self) -> None:
        validate(self, delta=positive)

    @inline
    def cost(self, v: float, y: float) -> float:
        held = min(abs(y - v), self.delta)
        return held * (abs(y - v) - held / 2)

    @inline
    def influence(self, e: Any) -> Any:
        return e * (self.delta / max(magnitude(e), self.delta))

    @inline
    def curvature(self, v: float, y: float) -> float:
        return self.delta / max(abs(y - v), self.delta)  # the weight of reweighted least squares


@dataclass(frozen=True)
class Absolute(ErrorLoss):
    """|e|, whose optimum is the median. Descent on it is sign-error LMS."""

    has_kink = True

    @inline
    def cost(self, v: float, y: float) -> float:
        return abs(y - v)

    @inline
    def influence(self, e: Any) -> Any:
        return sign(e)


@dataclass(frozen=True)
class Quartic(ErrorLoss):
    """¼e⁴. Descent on it is the least mean fourth rule, which suits noise with no tails."""

    @inline
    def cost(self, v: float, y: float) -> float:
        return (y - v) ** 4 / 4

    @inline
    def influence(self, e: Any) -> Any:
        return squared(e) * e

    @property
    def runaway(self) -> tuple[float, float]:
        return 1e6, 1e6

    def steepest(self, largest_target: float) -> float:
        return 3 * largest_target * largest_target


@dataclass(frozen=True)
class Correntropy(ErrorLoss):
    """σ²(1 - exp(-e²/2σ²)): squared for errors well under `sigma`, and blind to far larger ones."""

    sigma: float

    def __post_init__(self) -> None:
        validate(self, sigma=positive)

    @inline
    def cost(self, v: float, y: float) -> float:
        return -(self.sigma**2) * math.expm1(-0.5 * ((y - v) / self.sigma) ** 2)

    @inline
    def influence(self, e: Any) -> Any:
        return e * math.exp(-0.5 * squared(e * (1 / self.sigma)))


def loss_of_error(name: str, value: Loss) -> Loss:
    """Check the loss of a rule that needs an `influence`."""
    if not any_loss(name, value).of_error:
        choices = "Squared(), Huber, Absolute, Quartic or Correntropy"
        raise InputError(f"`{name}` must be {choices} for this rule. Give {value} to SGD instead.")
    return value
