"""`fit_curve`, and the checks on its arguments."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from widrow.curves.data import (
    NumberColumns,
    columns_of,
    equation_of,
    groups_of,
    is_series,
    read,
    table_of,
)
from widrow.curves.function import FunctionCurve, function_curve
from widrow.curves.group_result import CurveFits
from widrow.curves.groups import solve_groups, solve_shared
from widrow.curves.model import Curve, FormulaCurve
from widrow.curves.problem import CurveProblem
from widrow.curves.result import CurveFit
from widrow.curves.robust import robust_loss
from widrow.curves.solve import solve
from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.formula import Formula
from widrow.io.objects import as_column, check_pairing, collected
from widrow.io.table import no_such_column
from widrow.settings import finite, switch, whole

if TYPE_CHECKING:
    from widrow.losses import Loss

_SEED = whole(0)


@overload
def fit_curve(
    model: Any, x: Any, y: Any = None, *, by: None = None, **options: Any
) -> CurveFit: ...
@overload
def fit_curve(model: Any, x: Any, y: Any = None, *, by: Any, **options: Any) -> CurveFits: ...
def fit_curve(  # type: ignore[misc]
    model: str | Formula | Callable[..., Any],
    x: Any,
    y: Any = None,
    *,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    loss: "Loss | str | None" = None,
    seed: int = 0,
    by: Any = None,
    shared: str | Sequence[str] = (),
) -> CurveFit | CurveFits:
    """Fit a formula, or a function f(x, a, b, ...), by Levenberg-Marquardt.

    `x` is named columns, or an array that a formula calls x. A formula's other names are its
    parameters. With a left side, as in "y ~ a*x", it takes y from x's columns.
    Parameters with no `start` are searched for, by random draws that `seed` fixes.
    `sigma` is the standard deviation of each y. Unless `absolute_sigma` is set, only its
    ratios count, and the residuals set the size of the errors. It returns a `CurveFit`.

    `by` is a column's name, or a label for each row. The result then maps each group to its own
    `CurveFit`, and the `shared` parameters have one value for all the groups.

    >>> x = np.arange(8.0)
    >>> fit = fit_curve("a*exp(-b*x) + c", x, 5 * 0.5**x + 2)
    >>> {name: round(value, 6) for name, value in fit.params.items()}
    {'a': 5.0, 'b': 0.693147, 'c': 2.0}
    """
    x = _paired(x, y=y, sigma=sigma, by=by)
    with np.errstate(all="ignore"):
        curve, columns, y, sigma = _curve(model, x, y, sigma, start, fixed)
        if fixed is not None:
            curve = replace(curve, fixed=_values_of("fixed", _numbers_only(fixed, curve), curve))
        given = _values_of("start", start, curve) | curve.fixed
        ranges = _ranges_of(bounds, curve, given)
        robust, seed = None if loss is None else robust_loss(loss), _SEED("seed", seed)
        if switch("absolute_sigma", absolute_sigma) and sigma is None:
            raise InputError(
                "`absolute_sigma` says that `sigma` is in y's units. Give `sigma` too."
            )
        if not curve.free:
            raise InputError("No parameter is left to fit: each name is a column, or is `fixed`.")
        shared = _shared(shared, curve, by)
        data, places = read(columns, y, sigma)
        low, high = (np.array([ranges[name][end] for name in curve.free]) for end in (0, 1))
        result: CurveFit | CurveFits
        if by is None:
            try:
                solution = solve(CurveProblem(curve, data, low, high), given, robust, seed)
            except InputError as error:
                error.row = None if error.row is None else int(places[error.row])
                raise
            result = CurveFit(solution, absolute_sigma)
        else:
            name, groups = groups_of(by, x, len(next(iter(columns.values()))), places)
            problems = [CurveProblem(curve, data[rows], low, high) for rows in groups.values()]
            if shared:
                solutions = solve_shared(problems, shared, given, robust, seed)
            else:
                solutions = solve_groups(problems, given, robust, seed)
            fits = (CurveFit(solution, absolute_sigma) for solution in solutions)
            result = CurveFits(dict(zip(groups, fits, strict=True)), name, shared)
    for warning in result._warnings():
        notify(warning)
    return result


def _paired(x: Any, **others: Any) -> Any:
    """Check the order of the columns that come apart from x, and return x in one fixed order."""
    apart = {k: v for k, v in others.items() if hasattr(v, "collect") or getattr(v, "ndim", 0) > 0}
    if apart:
        check_pairing(x=x, **apart)
    return collected(x) if hasattr(x, "collect") else x


def _curve(
    model: Any, x: Any, y: Any, sigma: Any, start: Any, fixed: Any
) -> tuple[Curve, NumberColumns, Any, Any]:
    """Return the curve and its predictors, and then y and sigma, which may have named columns."""
    y, sigma = (table_of(x).select([v]) if _is_column(v, x) else v for v in (y, sigma))
    if isinstance(model, str | Formula):
        equation, table = equation_of(str(model)), table_of(x)
        names = equation.right.variables
        is_x = "x" in names or table.columns.keys().isdisjoint(names)
        if table.is_named and is_series(x) and is_x:
            table = table.renamed(["x"])
        y, curve = equation.target(table, y), FormulaCurve.of(equation.right, table)
        return curve, columns_of(table, curve.predictors), y, sigma
    if not callable(model):
        raise InputError(f"The model must be a formula or a function, not {quoted(model)}.")
    if y is None:
        raise InputError("Give `y`: the values to fit, or the name of their column in x.")
    if isinstance(y, np.ndarray) and y.ndim > 1:  # such as an image
        y, sigma = y.ravel(), np.ravel(sigma) if np.shape(sigma) == y.shape else sigma
    return *function_curve(model, x, len(as_column(y, "y")[1]), start, fixed), y, sigma


def _is_column(given: Any, x: Any) -> bool:
    if isinstance(given, str) and given not in (columns := table_of(x).columns):
        raise no_such_column(given, columns)
    return isinstance(given, str)


def _numbers_only(fixed: Any, curve: Curve) -> Any:
    """Leave out a function's switches, which it has taken already."""
    if not (isinstance(curve, FunctionCurve) and isinstance(fixed, Mapping)):
        return fixed
    return {k: v for k, v in fixed.items() if k in curve.parameters or k not in curve.constants}


def _shared(given: Any, curve: Curve, by: Any) -> list[str]:
    if not (isinstance(given, str) or np.iterable(given)):
        raise InputError(f"`shared` must be a parameter's name, or a list of them, not {given!r}.")
    if not (names := [given] if isinstance(given, str) else list(given)):
        return []
    if by is None:
        raise InputError("`shared` parameters are shared among groups. Say which with `by`.")
    named = _by_name("shared", dict.fromkeys(map(str, names)), curve, "")
    if set(curve.free) <= set(named):
        raise InputError(
            "Every parameter is `shared`, so the groups have one curve. Leave out `by`."
        )
    return [name for name in curve.free if name in named]


def _values_of(option: str, given: Any, curve: Curve) -> dict[str, float]:
    values = {}
    for name, value in _by_name(option, given, curve, '{"a": 1.5}').items():
        try:
            values[name] = finite(option, value)
        except InputError:
            problem = f"`{option}` must give {quoted(name)} a finite number, not {value!r}."
            raise InputError(problem) from None
    return values


def _ranges_of(
    given: Any, curve: Curve, values: dict[str, float]
) -> dict[str, tuple[float, float]]:
    """Return each parameter's bounds, within which these values of them must lie."""
    ranges = dict.fromkeys(curve.parameters, (-math.inf, math.inf))
    for name, ends in _by_name("bounds", given, curve, '{"a": (0, None)}').items():
        match list(ends) if hasattr(ends, "__len__") else ends:
            case [Real() | None as first, Real() | None as second]:
                low = -math.inf if first is None else float(first)
                high = math.inf if second is None else float(second)
            case _:
                raise InputError(f"`bounds` must give {quoted(name)} (low, high), not {ends!r}.")
        if not low < high:
            raise InputError(
                f"`bounds` must give {quoted(name)} a low end under its high end, not {low:g} and"
                f" {high:g}. To hold it at one value, use `fixed`."
            )
        if name in values and not low <= values[name] <= high:
            raise InputError(
                f"{quoted(name)} is given as {values[name]:g}, outside its `bounds` of {low:g} to"
                f" {high:g}. Change one or the other."
            )
        ranges[name] = low, high
    return ranges


def _by_name(option: str, given: Any, curve: Curve, example: str) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f"`{option}` must be a dict by parameter, such as {example}.")
    for name in given:
        if name not in curve.parameters:
            what = "a column of the data" if name in curve.predictors else "not in the model"
            listed = quoted_list(curve.parameters)
            raise InputError(
                f"`{option}` names {quoted(name)}, which is {what}. The parameters are {listed}."
            )
    return given
