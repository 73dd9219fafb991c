"""The least value of a function or a formula."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError, quoted, quoted_list
from widrow.optimize.differences import Differenced
from widrow.optimize.differentiable import Differentiable
from widrow.optimize.functions import as_formula, function_or_none
from widrow.optimize.methods import Method
from widrow.optimize.objective import Objective
from widrow.optimize.result import Result
from widrow.schedules import Schedule

if TYPE_CHECKING:
    from widrow.formula import Formula

_OPEN = (None, None)


def minimize(
    f: "Callable[[Floats], Any] | Formula | str",
    start: Any = None,
    *,
    method: str = "bfgs",
    gradient: Callable[[Floats], Any] | None = None,
    hessian: Callable[[Floats], Any] | None = None,
    bounds: Any = None,
    step_size: float | Schedule | None = None,
    guarded: bool = True,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    seed: int = 0,
) -> Result:
    """Find a minimum of `f`: a function of a 1-d array, or a formula.

    `method` is "gradient", "newton", "bfgs", "lbfgs", or "genetic", which looks for the lowest
    of many minima. Each searches its line unless given a `step_size`, and `guarded=False` is the
    plain textbook iteration. Derivatives are exact for a formula, and otherwise numerical unless
    given. `bounds` has a (low, high) pair for each variable, with None for an open side. For a
    formula, `start` and `bounds` may be dicts, and `x` is in the sorted order of its variables.

    >>> result = minimize("(1 - x)^2 + 100*(y - x^2)^2", {"x": -1.2, "y": 1})
    >>> result.x.round(8), result.converged
    (array([1., 1.]), True)
    """
    search = Method(method, step_size, guarded, tolerance, max_iterations, seed)
    gradient, hessian = function_or_none("gradient", gradient), function_or_none("hessian", hessian)
    names = None
    if formula := as_formula("f", f):
        names, f = formula.variables, formula._value
        gradient, hessian = gradient or formula._gradient, hessian or formula._hessian
    assert callable(f)
    first = None if start is None else _point(_in_order("start", start, names), names)
    low, high = _box(_in_order("bounds", bounds, names, _OPEN), first, names)
    objective: Objective = (
        Differentiable(f, gradient, low, high, hessian)
        if gradient
        else Differenced(f, low, high, hessian)
    )
    return search.run(objective, first)


def _in_order(option: str, given: Any, names: tuple[str, ...] | None, absent: Any = None) -> Any:
    """Turn a dict by variable into a list."""
    if not isinstance(given, Mapping):
        return given
    if names is None:
        raise InputError(f"`{option}` can be a dict only for a formula. Give a sequence.")
    listed = quoted_list(names)
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"`{option}` has {quoted(unknown[0])}, but the variables are {listed}.")
    if absent is None and (missing := [name for name in names if name not in given]):
        raise InputError(f"`{option}` has no {quoted(missing[0])}. It needs {listed}.")
    return [given.get(name, absent) for name in names]


def _point(start: Any, names: tuple[str, ...] | None) -> Floats:
    try:
        x = np.atleast_1d(start).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        x = np.empty(0)
    if x.ndim > 1 or not x.size or not np.isfinite(x).all():
        raise InputError(f"`start` must be a finite number for each variable, not {quoted(start)}.")
    if names and len(x) != len(names):
        listed = quoted_list(names)
        raise InputError(f"`start` needs a number for each of {listed}, but has {len(x)}.")
    return x


def _box(bounds: Any, start: Floats | None, names: tuple[str, ...] | None) -> tuple[Floats, Floats]:
    """Return the lower and the upper bounds. A lone pair holds for every variable."""
    size = len(names) if names else None if start is None else len(start)
    try:
        pairs = list(_OPEN if bounds is None else bounds)
        is_lone = len(pairs) == 2 and not any(map(np.iterable, pairs))
        sides = [
            (-math.inf if low is None else float(low), math.inf if high is None else float(high))
            for low, high in ([pairs] if is_lone else (_OPEN if p is None else p for p in pairs))
        ]
    except (TypeError, ValueError):
        sides = []
    if not sides or not (is_lone or size in (None, len(sides))):
        count = f"each of the {size} variables" if size else "each variable"
        raise InputError(f"`bounds` must be a (low, high) pair for {count}, not {quoted(bounds)}.")
    low, high = np.broadcast_to(sides, (size or len(sides), 2)).T.copy()

    def refuse(is_wrong: Any, problem: str) -> None:
        if is_wrong.any():
            i = int(is_wrong.argmax())
            name = quoted(names[i]) if names else f"x[{i}]"
            raise InputError(f"The `bounds` of {name} are ({low[i]:g}, {high[i]:g}){problem}")

    refuse(~(low <= high), ". Put the lower one first.")
    if start is not None:
        refuse((start < low) | (start > high), ", and `start` is outside them. Move it inside.")
    elif bounds is None:
        raise InputError("Give a `start`, or `bounds` to search within.")
    else:
        refuse(~np.isfinite(high - low), ". Give a `start`, or make them finite.")
    return low, high
