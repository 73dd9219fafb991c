"""Activations: the φ of y = φ(w·x + b).

They are written with NumPy's functions, so one source serves a kernel's scalars and a
user's arrays.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from widrow.arrays import Floats
from widrow.errors import InputError, quoted, quoted_list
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
        from widrow.formula import Formula  # it loads sympy

        self.formula = formula if isinstance(formula, Formula) else Formula(formula)
        self.__class__ = _class_for(self.formula)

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


@dataclass(frozen=True, init=False, repr=False)
class _FromFormula(Activation):
    """Each formula has a subclass, with `output` and `exact_gain` compiled from it."""

    on_arrays: ClassVar[dict[str, Callable[..., Any]]]

    def exact_gain(self, v: float) -> float:
        raise NotImplementedError

    @inline
    def gain(self, v: float) -> float:
        """A central difference stands in for an exact slope that is ∞/∞ or 0·∞, or is vertical."""
        gain, step = self.exact_gain(v), 1e-6 * (1 + abs(v))
        if math.isfinite(gain):
            return gain
        return float(self.output(v + step) - self.output(v - step)) / (2 * step)

    def __call__(self, v: ArrayLike) -> Floats:
        return self._over("output", as_floats(v))

    def derivative(self, v: ArrayLike) -> Floats:
        v = np.asarray(v, np.float64)
        gain, step = self._over("exact_gain", v), 1e-6 * (1 + np.abs(v))
        if np.isfinite(gain).all():
            return gain
        with np.errstate(all="ignore"):
            chord = (self(v + step) - self(v - step)) / (2 * step)
        return np.where(np.isfinite(gain), gain, chord)[()]

    def _over(self, method: str, v: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values: Floats = self.on_arrays[method](self, v) + np.zeros_like(v)
        return values

    def __repr__(self) -> str:
        return f"Activation({str(self.formula)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Activation, (str(self.formula),)


def _class_for(formula: "Formula") -> Any:
    """Return the formula's class. Those that differ only in spelling share one, and are equal."""
    from widrow.formula import codegen

    if len(formula.variables) != 1:
        found = quoted_list(formula.variables) or "none"
        raise InputError(f'An activation has one variable, as in "v/(1+abs(v))". This has {found}.')
    if not math.isfinite(at_zero := formula([0.0])):
        raise InputError(
            f"Weights start at zero, where {quoted(formula)} has no value."
            ' Shift it, as in "log(1 + v)".'
        )
    (v,), output = formula._symbols.values(), codegen.overflow_free(formula._expression)
    methods = {"output": output, "exact_gain": output.diff(v)}
    sources = {name: codegen.python_source(method, v) for name, method in methods.items()}
    kind = codegen.subclass(_FromFormula, sources, sigmoid=sigmoid, softplus=softplus)
    # A score of 0 parts the classes, so φ(0) is midway between their targets.
    kind.negative = 0.0 if at_zero == 0.5 else -1.0
    kind.runaway = (1e6, 1e6) if (np.abs(formula([[-1e6, 1e6]])) > 1e5).any() else (1e100, 0.0)
    return kind
