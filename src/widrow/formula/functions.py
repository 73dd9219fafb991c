"""The functions that a formula may call, as sympy differentiates them and as NumPy computes them.

sympy's own `Abs`, `Max` and the like allow for complex numbers, and their derivatives show it.
Others lose their tails: sympy rewrites erfc(-u) as 2 - erfc(u), and takes the slope of tanh for
1 - tanh². The ones here have NumPy's names, so a printed expression runs in NumPy's namespace.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import sympy
from scipy import special


def constant(value: float) -> sympy.Expr:
    """Return a number. All but the simplest are symbols, named by their digits.

    sympy leaves a symbol where it was typed. Given numbers, it would turn exp(x - 900.5) into
    0·exp(x), and would work out (2*x)^1e12 to the last digit.
    """
    if abs(value) <= 16 and (2 * value).is_integer():
        return sympy.Rational(int(2 * value), 2)
    return sympy.Symbol(repr(value)) if value > 0 else -sympy.Symbol(repr(-value))


def is_constant(symbol: sympy.Symbol) -> bool:
    return bool(symbol.name[0].isdigit())


def _real(name: str, slopes: Callable[..., list[Any]], **members: Any) -> Any:
    """Return a function whose derivatives, one for each argument, `slopes` gives."""

    def fdiff(self: Any, argindex: int = 1) -> sympy.Expr:
        return sympy.S(slopes(*self.args)[argindex - 1])

    return type(name, (sympy.Function,), {"fdiff": fdiff, **members})


sign = _real("sign", lambda u: [0])
absolute = _real("absolute", lambda u: [sign(u)])
maximum = _real("maximum", lambda u, v: [(1 + sign(u - v)) / 2, (1 + sign(v - u)) / 2])
minimum = _real("minimum", lambda u, v: [(1 + sign(v - u)) / 2, (1 + sign(u - v)) / 2])
power: Any = _real("power", lambda u, v: [v * power(u, v - 1), power(u, v) * sympy.log(u)])
expm1 = _real("expm1", lambda u: [sympy.exp(u)])
log1p = _real("log1p", lambda u: [1 / (1 + u)])
tanh = _real("tanh", lambda u: [sympy.cosh(u) ** -2])
erfc = _real("erfc", lambda u: [-constant(2 / math.sqrt(math.pi)) * sympy.exp(-(u**2))])
heaviside = _real("heaviside", lambda u, at_zero: [0, 0])


@cache
def _voigt(order: int, turns: int) -> Any:
    """Return the Voigt profile of (x, σ, γ), or a derivative of it: see `_voigt_values`."""

    def slopes(*arguments: Any) -> list[Any]:
        kinds = (order + 1, turns), (order + 2, turns), (order + 1, turns + 1)
        by_x, twice_by_x, by_gamma = (_voigt(*kind)(*arguments) for kind in kinds)
        return [by_x, arguments[1] * twice_by_x, by_gamma]

    return _real(f"voigt{order}_{turns}", slopes, values=partial(_voigt_values, order, turns))


def _voigt_values(order: int, turns: int, x: Any, sigma: Any, gamma: Any) -> Any:
    """Return Re(iᵗᵘʳⁿˢ·G⁽ᵒʳᵈᵉʳ⁾(z)), at z = x + iγ.

    G(z) = w(z/(σ√2))/(σ√(2π)), for the Faddeeva function w. Its real part is the profile.
    """
    if not order:
        return special.voigt_profile(x, sigma, gamma)
    z, variance = x + 1j * gamma, sigma * sigma
    before, near = 0, special.wofz(z / (sigma * math.sqrt(2))) / (sigma * math.sqrt(2 * math.pi))
    for n in range(order):
        before, near = near, (1j / math.pi * (n == 0) - z * near - n * before) / variance
    # That recurrence cancels in the tails, where the asymptotic series is exact to rounding.
    far, term = 0, 1j / math.pi * math.factorial(order) / z / (-z) ** order
    for k in range(1, 32, 2):
        far, term = far + term, term * (k + order) * (k + order + 1) / (k + 1) * variance / z**2
    return (1j**turns * np.where(abs(z) > 12 * sigma, far, near)).real


def add(*terms: sympy.Expr) -> sympy.Expr:
    """Return a sum, with erfc for 1 ± erf, which cancels in one tail."""
    total = sympy.Add(*terms)
    size, rest = total.as_coeff_Add()
    factor, function = rest.as_coeff_Mul()
    if isinstance(function, sympy.erf) and abs(factor) == abs(size):
        return size * erfc(-factor / size * function.args[0])
    return total


COMPARISONS: dict[str, Callable[[sympy.Expr], sympy.Expr]] = {
    "Gt": lambda difference: heaviside(difference, 0),
    "GtE": lambda difference: heaviside(difference, 1),
    "Lt": lambda difference: heaviside(-difference, 0),
    "LtE": lambda difference: heaviside(-difference, 1),
    "Eq": lambda difference: heaviside(-absolute(difference), 1),
    "NotEq": lambda difference: heaviside(absolute(difference), 0),
}
"""By the names of Python's operators. Each is 1 where it holds, and 0 where it doesn't."""

_INVERTIBLE = "sin", "cos", "tan", "sinh", "cosh", "tanh"

SYMBOLIC: dict[str, Callable[..., sympy.Expr]] = {
    "exp": sympy.exp,
    "expm1": expm1,
    "log": sympy.log,
    "ln": sympy.log,
    "log10": lambda u: sympy.log(u) / constant(math.log(10)),
    "log2": lambda u: sympy.log(u) / constant(math.log(2)),
    "log1p": log1p,
    "sqrt": sympy.sqrt,
    **{name: getattr(sympy, name) for name in _INVERTIBLE},
    **{a + name: getattr(sympy, "a" + name) for name in _INVERTIBLE for a in ("a", "arc")},
    "tanh": tanh,
    "atan2": sympy.atan2,
    "arctan2": sympy.atan2,
    "abs": absolute,
    "sign": sign,
    "min": minimum,
    "max": maximum,
    "erf": sympy.erf,
    "erfc": erfc,
    "gamma": sympy.gamma,
    "voigt": lambda x, sigma, gamma: _voigt(0, 0)(x, absolute(sigma), absolute(gamma)),
}
"""By the name that users type."""

ARGUMENTS = {"atan2": 2, "arctan2": 2, "min": 2, "max": 2, "voigt": 3}
"""How many a function takes, where that is not one."""


def numeric(call: sympy.Function) -> Any:
    """Return the array function for a call in an expression."""
    name = type(call).__name__
    return getattr(call, "values", None) or getattr(np, name, None) or getattr(special, name)
