"""Activations: the φ of y = φ(w·x + b).

They are written with NumPy's functions, so one source serves a kernel's scalars and a
user's arrays.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from widrow.arrays import Floats
from widrow.jit import Record, inline
from widrow.settings import positive, validate

if TYPE_CHECKING:
    from widrow.formula import Formula


@inline
def sigmoid(v: Any) -> Any:
    """Return 1/(1 + exp(-v)), without overflow."""
    small = np.exp(-np.abs(v))
    return np.maximum(small, (v >= 0) * 1.0) / (1 + small)


@inline
def softplus(v: Any) -> Any:
    """Return log(1 + exp(v)), without overflow."""
    return np.maximum(v, 0.0) + np.log1p(np.exp(-np.abs(v)))


@inline
def softmax(scores: Floats) -> float:
    """Overwrite the scores v with exp(v)/Σexp(v), without overflow. Return log Σexp(v)."""
    largest, total = scores[0], 0.0
    for score in scores:
        largest = max(largest, score)
    for k in range(len(scores)):
        scores[k] = math.exp(scores[k] - largest)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] /= total
    return float(largest + math.log(total))


def as_floats(v: ArrayLike) -> Floats:
    """Single precision is kept."""
    return np.asarray(v, np.float32 if getattr(v, "dtype", None) == np.float32 else np.float64)


class Activation(Record):
    """Any φ, from a formula in one variable; and the base of the named activations.

    Each is callable on arrays and has a `derivative`. A formula is compiled into the kernels.

    >>> softsign = Activation("v/(1 + abs(v))")
    >>> softsign([0, 1]), softsign.derivative([0, 1])
    (array([0. , 0.5]), array([1.  , 0.25]))
    """

    negative: ClassVar[float] = -1.0
    """The target that stands for "not this class". The other target is 1."""
    runaway: ClassVar[tuple[float, float]] = math.inf, 0.0
    """As for a `Loss`."""

    def __init__(self, formula: "Formula | str" = "v") -> None:
        from widrow.formula.activation import checked, class_for  # they load sympy

        self.formula = checked(formula)
        self.__class__ = class_for(self.formula)

    def __call__(self, v: ArrayLike) -> Floats:
        output: Floats = self.output(as_floats(v))
        return output

    def derivative(self, v: ArrayLike) -> Floats:
        """Return φ′(v)."""
        gain: Floats = self.gain(as_floats(v))
        return gain

    def _slope_at(self, v: Floats, output: Floats) -> Floats:
        """Return φ′(v), which may be quicker to work out from φ(v)."""
        return self.derivative(v)

    def output(self, v: Any) -> Any:
        """Return φ(v). Kernels call this."""
        raise NotImplementedError

    def gain(self, v: Any) -> Any:
        """Return φ′(v). Kernels call this."""
        raise NotImplementedError


@dataclass(frozen=True)
class Identity(Activation):
    """φ(v) = v."""

    runaway = 1e6, 1e6

    @inline
    def output(self, v: Any) -> Any:
        return v * 1.0

    @inline
    def gain(self, v: Any) -> Any:
        return (v == v) * 1.0


@dataclass(frozen=True)
class Step(Activation):
    """φ(v) = 1 for v ≥ 0, else 0. By convention its derivative is 1.

    >>> Step()([-1, 0, 1])
    array([0., 1., 1.])
    """

    negative = 0.0

    @inline
    def output(self, v: Any) -> Any:
        return (v >= 0) * 1.0

    @inline
    def gain(self, v: Any) -> Any:
        return (v == v) * 1.0


@dataclass(frozen=True)
class Sigmoid(Activation):
    """φ(v) = 1/(1 + exp(-slope·v)).

    >>> Sigmoid(slope=2).derivative([0])
    array([0.5])
    """

    slope: float = 1.0
    negative = 0.0

    def __post_init__(self) -> None:
        validate(self, slope=positive)

    @inline
    def output(self, v: Any) -> Any:
        return sigmoid(self.slope * v)

    @inline
    def gain(self, v: Any) -> Any:
        small = np.exp(-np.abs(self.slope * v))  # φ(1 - φ) would lose the upper tail
        return self.slope * small / (1 + small) ** 2


@dataclass(frozen=True)
class Tanh(Activation):
    """φ(v) = tanh(v)."""

    @inline
    def output(self, v: Any) -> Any:
        return np.tanh(v)

    @inline
    def gain(self, v: Any) -> Any:
        return 1 - np.tanh(v) ** 2

    def _slope_at(self, v: Floats, output: Floats) -> Floats:
        return 1 - output * output


@dataclass(frozen=True)
class ReLU(Activation):
    """φ(v) = max(v, 0). By convention its derivative at 0 is 1."""

    runaway = 1e6, 1e6

    @inline
    def output(self, v: Any) -> Any:
        return np.maximum(v, 0.0)

    @inline
    def gain(self, v: Any) -> Any:
        return (v >= 0) * 1.0
