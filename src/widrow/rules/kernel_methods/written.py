"""Kernels that are written as formulas. As with activations, each gets a class of its own."""

import difflib
import math
from dataclasses import dataclass

from widrow.arrays import Floats
from widrow.errors import InputError, quoted
from widrow.formula import Formula
from widrow.formula.codegen import python_source, subclass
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
    source = python_source(formula._expression, *map(formula._symbols.get, _VARIABLES))
    written: Formulated = subclass(Formulated, {"value": source})(*uses)
    return written
