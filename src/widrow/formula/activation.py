"""Activations that are written as formulas.

Kernels are compiled for classes, so each formula gets a class. Its name is a digest of its code,
which keeps it apart in the disk cache.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from widrow.activations import Activation, as_floats
from widrow.arrays import Floats
from widrow.errors import InputError, quoted, quoted_list
from widrow.formula import Formula
from widrow.formula.codegen import as_piece, defined, function_and_slope
from widrow.jit import inline

_CHORD = 1e-6


class Written(Activation):
    """A subclass has the pieces `output` and `exact_gain`, and the same two for arrays."""

    _on_arrays: ClassVar[dict[str, Callable[..., Any]]]

    def exact_gain(self, v: float) -> float:
        raise NotImplementedError

    @inline
    def gain(self, v: float) -> float:
        """A chord stands in for an exact slope that is ∞/∞ or 0·∞, or is vertical."""
        gain, step = self.exact_gain(v), _CHORD * (1 + abs(v))
        if math.isfinite(gain):
            return gain
        return float(self.output(v + step) - self.output(v - step)) / (2 * step)

    def __call__(self, v: ArrayLike) -> Floats:
        return self._over("output", as_floats(v))

    def derivative(self, v: ArrayLike) -> Floats:
        v = np.asarray(v, np.float64)
        gain, step = self._over("exact_gain", v), _CHORD * (1 + np.abs(v))
        if np.isfinite(gain).all():
            return gain
        with np.errstate(all="ignore"):
            chord = (self(v + step) - self(v - step)) / (2 * step)
        return np.where(np.isfinite(gain), gain, chord)[()]

    def _over(self, method: str, v: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values: Floats = self._on_arrays[method](self, v) + np.zeros_like(v)
        return values

    def __repr__(self) -> str:
        return f"Activation({str(self.formula)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Activation, (str(self.formula),)


def checked(formula: Formula | str) -> Formula:
    """Return the formula, if it can be an activation."""
    formula = formula if isinstance(formula, Formula) else Formula(formula)
    if len(formula.variables) != 1:
        found = quoted_list(formula.variables) or "none"
        raise InputError(f'An activation has one variable, as in "v/(1+abs(v))". This has {found}.')
    if not math.isfinite(formula([0.0])):
        raise InputError(
            f"Weights start at zero, where {quoted(formula)} has no value."
            ' Shift it, as in "log(1 + v)".'
        )
    return formula


def class_for(formula: Formula) -> type[Written]:
    """Return the formula's class. Those that differ only in spelling share one, and are equal."""
    sources = function_and_slope(formula._expression, *formula._symbols.values())
    code = dict(zip(("output", "exact_gain"), sources, strict=True))
    name = f"Written_{hashlib.sha256(repr(code).encode()).hexdigest()[:16]}"
    # numba's cache finds a class again by its name in this module.
    if name not in globals():
        globals().setdefault(name, _subclass(name, code, formula))
    kind: type[Written] = globals()[name]
    return kind


def _subclass(name: str, code: dict[str, str], formula: Formula) -> Any:
    on_arrays = {method: defined(source, on_arrays=True) for method, source in code.items()}
    members: dict[str, Any] = {"__module__": __name__, "_on_arrays": on_arrays}
    members |= {method: as_piece(source, name, method) for method, source in code.items()}
    if formula([0.0]) == 0.5:  # a score of 0 parts the classes, so φ(0) is between their targets
        members["negative"] = 0.0
    is_steep = (np.abs(formula([[-1e6, 1e6]])) > 1e5).any()
    members["runaway"] = (1e6, 1e6) if is_steep else (1e100, 0.0)
    return dataclass(frozen=True, init=False, repr=False)(type(name, (Written,), members))
