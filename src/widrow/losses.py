"""Losses: L(v, y), the cost of a score v = w·x + b when the target is y."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from widrow.activations import Activation, Identity, Sigmoid, Step, sigmoid, softmax, softplus
from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.jit import Record, inline
from widrow.jit.math import decay, log_one_plus, magnitude, sign, squared
from widrow.settings import brief, instance, number, positive, validate


class Loss(Record):
    """Base of the losses. Kernels call the methods; models and rules read the properties."""

    has_kink: ClassVar[bool] = False
    """Whether its slope jumps."""

    def cost(self, v: float, y: float) -> float:
        """Return L(v, y)."""
        raise NotImplementedError

    def negative_gradient(self, v: float, y: float) -> float:
        """Return -∂L/∂v: for squared loss, the error."""
        raise NotImplementedError

    def curvature(self, v: float, y: float) -> float:
        """Return ∂²L/∂v², or a stand-in that is never negative. Only smooth losses have one."""
        raise NotImplementedError

    def influence(self, e: Any) -> Any:
        """Return `negative_gradient` for a real or complex error. Only a loss `of_error` has it."""
        raise NotImplementedError

    @inline
    def expanded(self, v: float, y: float) -> tuple[float, float, float]:
        """Return `cost`, `negative_gradient` and `curvature` at once, for a loop over many rows."""
        return self.cost(v, y), self.negative_gradient(v, y), self.curvature(v, y)

    @inline
    def output(self, v: float) -> float:
        """Return the prediction for a score."""
        return v

    @property
    def smooth(self) -> bool:
        """Whether the loss has a `curvature`."""
        return type(self).curvature is not Loss.curvature

    @property
    def of_error(self) -> bool:
        """Whether the loss has an `influence`."""
        return self.in_target_units and type(self).influence is not Loss.influence

    @property
    def negative(self) -> float:
        """The target that stands for "not this class". The other target is 1."""
        return -1.0

    @property
    def target_range(self) -> tuple[float, float]:
        """The least and the greatest target that make sense."""
        return -math.inf, math.inf

    @property
    def in_target_units(self) -> bool:
        """Whether the score is the prediction, so that shifting both changes nothing."""
        return False

    @property
    def log_odds(self) -> float:
        """The factor from a score to log odds, or 0 if the loss gives no probability."""
        return 0.0

    @property
    def runaway(self) -> tuple[float, float]:
        """(a, b): a score past a + b·max|y| can only come from a step that is too large.

        A loss whose `negative_gradient` is bounded can't run away.
        """
        return math.inf, 0.0

    def check_targets(self, y: Floats, column: str | None) -> None:
        """Raise at the first target outside `target_range`. NaN passes."""
        low, high = self.target_range
        if (is_wrong := (y < low) | (y > high)).any():
            row, span = int(is_wrong.argmax()), f"from {low:g} to {high:g} for {brief(self)}"
            problem = (
                f"The target is {y[row]:g}, but must be {span}. Fix it, or mark it as missing."
            )
            raise InputError(problem, row=row, column=column)

    def least_cost(self, y: Floats) -> Floats:
        """Return the cost of a perfect prediction of each target."""
        return np.zeros(y.shape)

    def steepest(self, largest_target: float) -> float:
        """Return the greatest curvature near an optimum, which limits a stable step."""
        return 1.0


any_loss = instance(Loss, "a loss, such as Huber(1.0)")


def smooth_loss(name: str, value: Loss) -> Loss:
    """Check the loss of a rule that needs curvature."""
    if not any_loss(name, value).smooth:
        raise InputError(f"{value} has no curvature for this rule to use. Give it to SGD instead.")
    return value


def check_multiclass(
    coding: Any, loss: Loss | None, choices: tuple[str, ...] = ("softmax", "ovr")
) -> None:
    """Check a rule's `multiclass` setting, and that its `loss` allows it."""
    if not (coding is None or (isinstance(coding, str) and coding in choices)):
        listed = " or ".join(f'"{choice}"' for choice in choices)
        raise InputError(f"`multiclass` must be None, {listed} for this rule, not {coding!r}.")
    if coding == "softmax" and loss not in (None, LogLoss()):
        raise InputError(f'`multiclass="softmax"` needs LogLoss(), not {brief(loss)}. Use "ovr".')


@dataclass(frozen=True)
class Squared(Loss):
    """Half the squared error of the activation's output: ½(y - φ(v))²."""

    activation: Activation = Identity()

    def __post_init__(self) -> None:
        validate(self, activation=instance(Activation, "an activation, such as Sigmoid()"))

    @inline
    def cost(self, v: float, y: float) -> float:
        return 0.5 * (y - self.output(v)) ** 2

    @inline
    def negative_gradient(self, v: float, y: float) -> float:
        return (y - self.output(v)) * float(self.activation.gain(v))

    @inline
    def curvature(self, v: float, y: float) -> float:
        return float(self.activation.gain(v)) ** 2  # Gauss-Newton: the rest can be negative

    @inline
    def influence(self, e: Any) -> Any:
        return e

    @inline
    def output(self, v: float) -> float:
        return float(self.activation.output(v))

    @property
    def smooth(self) -> bool:
        return self.activation != Step()

    @property
    def negative(self) -> float:
        return self.activation.negative

    @property
    def in_target_units(self) -> bool:
        return self.activation == Identity()

    @property
    def log_odds(self) -> float:
        return self.activation.slope if isinstance(self.activation, Sigmoid) else 0.0

    @property
    def runaway(self) -> tuple[float, float]:
        return self.activation.runaway


@dataclass(frozen=True)
class LogLoss(Loss):
    """Logistic regression: log(1 + exp(v)) - y·v, for targets 0 and 1."""

    @inline
    def cost(self, v: float, y: float) -> float:
        return float(softplus(-abs(v)) + y * max(-v, 0.0) + (1 - y) * max(v, 0.0))

    @inline
    def negative_gradient(self, v: float, y: float) -> float:
        return y - self.output(v)

    @inline
    def curvature(self, v: float, y: float) -> float:
        small = math.exp(-abs(v))
        return small / (1 + small) ** 2

    @inline
    def expanded(self, v: float, y: float) -> tuple[float, float, float]:
        small = decay(abs(v))
        likelier = 1 / (1 + small)
        cost = log_one_plus(small) + y * max(-v, 0.0) + (1 - y) * max(v, 0.0)
        return cost, y - (likelier if v >= 0 else small * likelier), small * likelier**2

    @inline
    def output(self, v: float) -> float:
        return float(sigmoid(v))

    @property
    def negative(self) -> float:
        return 0.0

    @property
    def target_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def log_odds(self) -> float:
        return 1.0


@dataclass(frozen=True)
class Hinge(Loss):
    """The support vector machine's loss: max(0, 1 - y·v), for targets ±1."""

    has_kink = True

    @inline
    def cost(self, v: float, y: float) -> float:
        return max(0.0, 1 - y * v)

    @inline
    def negative_gradient(self, v: float, y: float) -> float:
        return y if y * v < 1 else 0.0

    @property
    def target_range(self) -> tuple[float, float]:
        return -1.0, 1.0


@dataclass(frozen=True)
class Poisson(Loss):
    """For counts: exp(v) - y·v. The prediction is exp(v)."""

    @inline
    def cost(self, v: float, y: float) -> float:
        return math.exp(v) - y * v

    @inline
    def negative_gradient(self, v: float, y: float) -> float:
        return y - math.exp(v)

    @inline
    def curvature(self, v: float, y: float) -> float:
        return math.exp(v)

    @inline
    def output(self, v: float) -> float:
        return math.exp(v)

    @property
    def target_range(self) -> tuple[float, float]:
        return 0.0, math.inf

    @property
    def runaway(self) -> tuple[float, float]:
        return 100.0, 0.0

    def least_cost(self, y: Floats) -> Floats:
        return y - y * np.log(np.where(y > 0, y, 1.0))

    def steepest(self, largest_target: float) -> float:
        return max(largest_target, 1.0)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, whose optimum has a share `q` of the targets below the prediction."""

    q: float
    has_kink = True

    def __post_init__(self) -> None:
        validate(self, q=number("between 0 and 1", lambda q: 0 < q < 1))

    @inline
    def cost(self, v: float, y: float) -> float:
        return (y - v) * self.negative_gradient(v, y)

    @inline
    def negative_gradient(self, v: float, y: float) -> float:
        return self.q if y > v else self.q - 1

    @property
    def in_target_units(self) -> bool:
        return True


# Losses of the error e = y - v alone. In a filter, e may be complex.


class ErrorLoss(Loss):
    """A subclass gives its `cost` and its `influence`."""

    @inline
    def negative_gradient(self, v: float, y: float) -> float:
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


# A row's loss over all its outputs. If they are `joint`, it is the softmax's cross-entropy.


@inline
def to_negative_gradients(
    loss: Loss, joint: bool, scores: Floats, targets: Floats, weight: float
) -> None:
    """Overwrite each score v with -weight·∂L/∂v."""
    if joint:
        softmax(scores)
    for k in range(len(scores)):
        v, y = scores[k], targets[k]
        scores[k] = weight * (y - v if joint else loss.negative_gradient(v, y))


@inline
def cost_and_gradients(
    loss: Loss, joint: bool, scores: Floats, targets: Floats, weight: float
) -> float:
    """Return weight·L, and overwrite each score v with weight·∂L/∂v."""
    cost = 0.0
    for k in range(len(scores)):
        cost += -targets[k] * scores[k] if joint else loss.cost(scores[k], targets[k])
    if joint:
        cost += softmax(scores)
    for k in range(len(scores)):
        v, y = scores[k], targets[k]
        scores[k] = weight * (v - y if joint else -loss.negative_gradient(v, y))
    return weight * cost


# The implicit (proximal) step on one row: g = -L′(m + v·g).

_NEWTON_STEPS = 8  # past these, the curvature is a poor guide, and bisection is sure


@inline
def implicit_step(loss: Loss, m: float, v: float, y: float) -> float:
    """Return g, where a step of g moves the score from m to m + v·g.

    Newton's method from 0. It doubles until it has bracketed the root, and bisects
    whenever it would leave the bracket.
    """
    g, near, far = 0.0, 0.0, math.inf
    sign = math.copysign(1.0, loss.negative_gradient(m, y))
    for attempt in range(200):
        u = m + v * sign * g
        excess = sign * loss.negative_gradient(u, y) - g
        step = excess / (1 + v * loss.curvature(u, y))
        is_rounding = abs(step) <= 1e-15 * g or abs(v * step) < 1e-15 * abs(u)
        if excess == 0 or (is_rounding and step != 0):  # a curvature that overflows gives 0 too
            return sign * (g + step)
        if excess > 0:
            near = g
        else:
            far = g
        if attempt < _NEWTON_STEPS and near < g + step < far:
            g += step
        else:
            g = 2 * g if far == math.inf else (near + far) / 2
    return sign * g
