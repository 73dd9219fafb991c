"""Kernels that are written as formulas. As with activations, each gets a class of its own."""

import difflib
import hashlib
import math
from dataclasses import dataclass

import sympy

from widrow.arrays import Floats
from widrow.errors import InputError, quoted
from widrow.formula import Formula
from widrow.formula.codegen import as_piece, method_source
from widrow.jit import inline
from widrow.rules.kernel_methods.functions import Similarity

_VARIABLES = "dot", "distance", "gamma"


@dataclass(frozen=True)
class Formulated(Similarity):
    """A subclass has the piece `value`."""

    uses_dot: bool
    uses_distance: bool

    def value(self, dot: float, distance: float, gamma: float) -> float:
        raise NotImplementedError

    @inline
    def uses(self) -> tuple[bool, bool]:
        return self.uses_dot, self.uses_distance

    @inline
    def apply(self, gamma: float, dots: Floats, squares: Floats, out: Floats) -> None:
        for i in range(len(out)):
            out[i] = self.value(dots[i], math.sqrt(squares[i]), gamma)


def similarity_of(text: str, names: list[str]) -> Formulated:
    """Return the formula as a kernel. `names` are those of the kernels that need none."""
    formula = Formula(text)
    uses = "dot" in formula.variables, "distance" in formula.variables
    unknown = next((name for name in formula.variables if name not in _VARIABLES), "")
    if unknown or not any(uses):
        close = difflib.get_close_matches(unknown.lower(), [*names, *_VARIABLES], n=1)
        raise InputError(
            f'`kernel` must be "linear", "polynomial", "rbf", or a formula in dot, distance and'
            f' gamma such as "exp(-distance)", not {quoted(text)}.'
            + (f' Did you mean "{close[0]}"?' if close else "")
        )
    symbols = [formula._symbols.get(name, sympy.Symbol(f"no_{name}")) for name in _VARIABLES]
    source = method_source(formula._expression, *symbols)
    name = f"Formulated_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if name not in globals():  # numba's cache finds a class again by its name in this module
        members = {"__module__": __name__, "value": as_piece(source, name, "value")}
        globals().setdefault(name, type(name, (Formulated,), members))
    written: Formulated = globals()[name](*uses)
    return written
