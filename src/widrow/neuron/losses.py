"""The losses of a score. Those of an error alone, which may be complex, are in `error_losses`."""

import math
from dataclasses import dataclass
from typing import Any

from widrow.jit import inline
from widrow.jit.math import decay, log_one_plus
from widrow.neuron.activations import Activation, Identity, Sigmoid, Step, sigmoid, softplus
from widrow.neuron.loss import Loss
from widrow.settings import instance, number, validate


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
    def descent(self, v: float, y: float) -> float:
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
    def descent(self, v: float, y: float) -> float:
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
    def descent(self, v: float, y: float) -> float:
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
    def descent(self, v: float, y: float) -> float:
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
        return (y - v) * self.descent(v, y)

    @inline
    def descent(self, v: float, y: float) -> float:
        return self.q if y > v else self.q - 1

    @property
    def in_target_units(self) -> bool:
        return True
