"""An expression as source code: Python that kernels can call, and C.

The source is printed from the checked expression. Nothing of the user's text is in it.
"""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy
from scipy import special

from widrow.errors import InputError
from widrow.formula.evaluate import value_of
from widrow.formula.functions import log1p
from widrow.jit import inline

_CIRCULAR = "sin", "cos", "tan", "sinh", "cosh", "tanh"
_IN_BOTH = "exp", "expm1", "log", "log1p", "sqrt", *_CIRCULAR
_INVERSES = "tan2", *_CIRCULAR
_FUNCTIONS = {
    **{name: (f"np.{name}({{}})", f"{name}({{}})") for name in _IN_BOTH},
    **{f"a{name}": (f"np.arc{name}({{}})", f"a{name}({{}})") for name in _INVERSES},
    "erf": ("special.erf({})", "erf({})"),
    "erfc": ("special.erfc({})", "erfc({})"),
    "gamma": ("special.gamma({})", "tgamma({})"),
    "polygamma": ("np.nan", "NAN"),  # numba has none, so a difference stands in for gamma's slope
    "power": ("np.power({})", "pow({})"),
    "absolute": ("np.absolute({})", "fabs({})"),
    "minimum": ("np.minimum({})", "fmin({})"),
    "maximum": ("np.maximum({})", "fmax({})"),
    "sign": ("np.sign({})", "${{n}}_sign_({})"),
    "_Sigmoid": ("sigmoid({})", "${{n}}_sigmoid_({})"),
    "_Softplus": ("softplus({})", "${{n}}_softplus_({})"),
}
"""Each call by sympy's name, in Python and in C. In a header, ${n} stands for the model's name."""


def python_source(expression: sympy.Expr, *variables: sympy.Symbol | None) -> str:
    """Return the source of a method that takes these variables. None is one that it doesn't use."""
    shared, (result,) = sympy.cse(expression, sympy.numbered_symbols("t"), order="none")
    lines = [f"{name} = {_printed(value, in_c=False)}" for name, value in shared]
    arguments = ", ".join(str(symbol or f"_{k}") for k, symbol in enumerate(variables))
    ending = f"return {_printed(result, in_c=False)}"
    return "\n    ".join([f"def method(self, {arguments}):", *lines, ending])


def c_source(expression: sympy.Expr) -> str:
    """Return an expression of one variable, which is v in C."""
    return _printed(overflow_free(expression), in_c=True)


def subclass(base: type, sources: Mapping[str, str], **helpers: Callable[..., Any]) -> Any:
    """Return the subclass whose methods have these sources. In `on_arrays` they take arrays.

    Kernels are compiled for classes, so each formula gets one, named by a digest of its code.
    """
    name = f"{base.__name__}_{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}"

    def defined(method: str, library: Any) -> Any:
        names: dict[str, Any] = {"__name__": __name__, "np": np, "special": library, **helpers}
        exec(sources[method], names)
        names["method"].__name__, names["method"].__qualname__ = method, f"{name}.{method}"
        return names["method"]

    if name not in globals():  # pickle finds a class again by its name in this module
        members = {method: inline(defined(method, math)) for method in sources}
        members["on_arrays"] = {method: defined(method, special) for method in sources}
        globals().setdefault(name, type(name, (base,), members | {"__module__": __name__}))
    return globals()[name]


def _printed(node: sympy.Expr, *, in_c: bool) -> str:
    if node.is_Atom:
        if (value := value_of(node)) is None:
            return "v" if in_c else str(node)
        return f"({value!r})" if math.isfinite(value) else "NAN" if in_c else "np.nan"
    if node.is_Pow and node.exp.is_negative:
        return f"(1.0 / {_printed(node.base**-node.exp, in_c=in_c)})"
    name, parts = type(node).__name__, [_printed(part, in_c=in_c) for part in node.args]
    if node.is_Add or node.is_Mul:
        return f"({(' + ' if node.is_Add else ' * ').join(sorted(parts))})"
    if name == "heaviside":
        return f"(({parts[0]} {'>=' if node.args[1] else '>'} 0) * 1.0)"
    if node.is_Pow and node.exp == sympy.S.Half:
        name, parts = "sqrt", parts[:1]
    elif node.is_Pow and not in_c:
        return f"({parts[0]} ** {node.exp if node.exp.is_Integer else parts[1]})"
    if (name := "power" if name == "Pow" else name) not in _FUNCTIONS:
        raise InputError(f"{name.rstrip('0123456789_')} is for curves, and can't be compiled.")
    return _FUNCTIONS[name][in_c].format(", ".join(parts))


def overflow_free(expression: sympy.Expr) -> sympy.Expr:
    """Return the expression with a `_Sigmoid` or `_Softplus` wherever one is spelled out."""
    return sympy.bottom_up(expression, _without_overflow)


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
