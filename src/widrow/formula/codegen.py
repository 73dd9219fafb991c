"""A formula, and its slope, as Python that numba can compile.

The source is printed from the checked expression. Nothing of the user's text is in it.
"""

import math
from types import FunctionType
from typing import Any

import numpy as np
import sympy
from scipy import special

from widrow.activations import sigmoid, softplus
from widrow.formula.evaluate import value_of
from widrow.formula.functions import log1p, numeric
from widrow.jit import inline

_SPECIAL = "erf", "erfc", "gamma"  # numba knows only math's, which take no arrays


def function_and_slope(expression: sympy.Expr, variable: sympy.Symbol) -> tuple[str, str]:
    """Return the source of two methods, for the expression and for its derivative."""
    safe = overflow_free(expression)
    return method_source(safe, variable), method_source(safe.diff(variable), variable)


def overflow_free(expression: sympy.Expr) -> sympy.Expr:
    """Return the expression with a `_Sigmoid` or `_Softplus` wherever one is spelled out."""
    return sympy.bottom_up(expression, _without_overflow)


def defined(source: str, *, on_arrays: bool) -> FunctionType:
    """Return the method that `method_source` wrote."""
    names: dict[str, Any] = {"__name__": __name__, "np": np, "sigmoid": sigmoid}
    names |= {"softplus": softplus, "special": special if on_arrays else math}
    exec(source, names)
    method: FunctionType = names["method"]
    return method


def as_piece(source: str, owner: str, name: str) -> FunctionType:
    """Return the method as a piece of the class of that name."""
    function = defined(source, on_arrays=False)
    function.__name__, function.__qualname__ = name, f"{owner}.{name}"
    return inline(function)


class _Sigmoid(sympy.Function):  # type: ignore[misc]
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self * _Sigmoid(-self.args[0])


class _Softplus(sympy.Function):  # type: ignore[misc]
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return _Sigmoid(self.args[0])


def _without_overflow(node: sympy.Expr) -> sympy.Expr:
    """Recognise the logistic function and its integral, whose plain forms fail in the tails."""
    if isinstance(node, sympy.log | log1p) or (node.is_Pow and node.exp.is_negative):
        grown = node.args[0] if isinstance(node, log1p) else node.args[0] - 1
        if isinstance(grown, sympy.exp):
            return _Sigmoid(-grown.exp) ** -node.exp if node.is_Pow else _Softplus(grown.exp)
    for factor in node.args if node.is_Mul else ():
        if isinstance(factor, sympy.exp) and (below := _Sigmoid(-factor.exp)) in node.args:
            return node / factor / below * _Sigmoid(factor.exp)
    return node


def method_source(expression: sympy.Expr, *variables: sympy.Symbol) -> str:
    """Return the source of a method that takes these variables."""
    shared, (result,) = sympy.cse(expression, sympy.numbered_symbols("t"), order="none")
    lines = [f"{name} = {_printed(value)}" for name, value in shared]
    heading = f"def method(self, {', '.join(map(str, variables))}):"
    return "\n    ".join([heading, *lines, f"return {_printed(result)}"])


def _printed(node: sympy.Expr) -> str:
    if node.is_Atom:
        value = value_of(node)
        return str(node) if value is None else f"({value!r})" if math.isfinite(value) else "np.nan"
    if node.is_Pow and node.exp.is_negative:
        return f"(1.0 / {_printed(node.base**-node.exp)})"
    parts = [_printed(argument) for argument in node.args]
    if node.is_Add or node.is_Mul:
        return f"({(' + ' if node.is_Add else ' * ').join(sorted(parts))})"
    if node.is_Pow:
        if node.exp == sympy.S.Half:
            return f"np.sqrt({parts[0]})"
        return f"({parts[0]} ** {node.exp if node.exp.is_Integer else parts[1]})"
    name, arguments = type(node).__name__, ", ".join(parts)
    if isinstance(node, _Sigmoid | _Softplus):
        return f"{name[1:].lower()}({arguments})"
    if name == "polygamma":  # numba has none, so a chord stands in
        return "np.nan"
    return (
        f"special.{name}({arguments})"
        if name in _SPECIAL
        else f"np.{numeric(name).__name__}({arguments})"
    )
