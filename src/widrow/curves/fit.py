"""`fit_curve`, and the checks on its arguments."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from widrow.curves.data import NumberColumns, columns_of, is_series, read, table_of
from widrow.curves.model import Curve, FormulaCurve, FunctionCurve, parsed
from widrow.curves.problem import CurveProblem
from widrow.curves.result import CurveFit
from widrow.curves.robust import robust_loss
from widrow.curves.solve import solve
from widrow.errors import InputError, notify, quoted, quoted_list
from widrow.formula import Formula
from widrow.settings import finite, switch, whole

if TYPE_CHECKING:
    from widrow.losses import Loss


def fit_curve(
    model: str | Formula | Callable[..., Any],
    x: Any,
    y: Any,
    *,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    loss: "Loss | str | None" = None,
    seed: int = 0,
) -> CurveFit:
    """Fit a formula, or a function f(x, a, b, ...), by Levenberg-Marquardt.

    `x` is named columns, or an array that a formula calls x. A formula's other names are its
    parameters. Those with no `start` are searched for, by random draws that `seed` fixes.
    `sigma` is the standard deviation of each y. Unless `absolute_sigma` is set, only its
    ratios count, and the residuals set the size of the errors.

    >>> x = np.arange(8.0)
    >>> fit = fit_curve("a*exp(-b*x) + c", x, 5 * 0.5**x + 2)
    >>> {name: round(value, 6) for name, value in fit.params.items()}
    {'a': 5.0, 'b': 0.693147, 'c': 2.0}
    """
    curve, columns = _curve(model, x, y, start if isinstance(start, Mapping) else ())
    curve = replace(curve, fixed=_values_of("fixed", fixed, curve))
    given = _values_of("start", start, curve) | curve.fixed
    ranges = _ranges_of(bounds, curve, given)
    robust, seed = None if loss is None else robust_loss(loss), whole(0)("seed", seed)
    if switch("absolute_sigma", absolute_sigma) and sigma is None:
        raise InputError("`absolute_sigma` says that `sigma` is in y's units. Give `sigma` too.")
    if not curve.free:
        raise InputError("No parameter is left to fit: each name is a column, or is `fixed`.")
    data, places = read(columns, y, sigma)
    if len(data) < len(curve.free):
        raise InputError(
            f"There are fewer rows ({len(data)}) than parameters"
            f" ({quoted_list(curve.free)}). Give more rows, or use `fixed`."
        )
    problem = CurveProblem(curve, data, *np.transpose([ranges[name] for name in curve.free]))
    if problem.size and not 1e-130 < problem.size < 1e130:
        raise InputError("y, over any `sigma`, must be from 1e-130 to 1e130 in size. Rescale it.")
    try:
        with np.errstate(all="ignore"):
            fit = CurveFit(*solve(problem, given, robust, seed), absolute_sigma)
    except InputError as error:
        error.row = None if error.row is None else int(places[error.row])
        raise
    for warning in fit._warnings():
        notify(warning)
    return fit


def _curve(model: Any, x: Any, y: Any, named: Any) -> tuple[Curve, NumberColumns]:
    curve: Curve
    table = table_of(x)
    if isinstance(model, str | Formula):
        formula = parsed(str(model))
        is_x = "x" in formula.variables or table.columns.keys().isdisjoint(formula.variables)
        if table.is_named and is_series(x) and is_x:
            table = table.renamed(["x"])
        curve = FormulaCurve.of(formula, table)
    elif callable(model):
        is_dict = table.is_named and not is_series(x)
        form = "dict" if is_dict else "columns" if np.ndim(x) == 2 else "array"
        if form == "columns" and table.width == np.size(y):  # as curve_fit takes several
            form, table = "rows", table_of(np.transpose(x))
        curve = FunctionCurve.of(model, table, form, named)
    else:
        raise InputError(f"The model must be a formula or a function, not {quoted(model)}.")
    return curve, columns_of(table, curve.predictors)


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
