"""Graphs of functions: activations, schedules, and an objective with the paths of searches."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from widrow.activations import Activation
from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.plot.canvas import MARKERS, axes_or_new, labelled, literal
from widrow.schedules import as_schedule, number_or_schedule
from widrow.settings import brief, instance, positive, switch, whole

_DASHES = "-", "--", "-.", ":"
_DECADES = 6  # of step size: a geometric schedule falls through hundreds


def activation(
    activations: Any, *, derivative: bool = False, reach: float = 5.0, ax: Axes | None = None
) -> Axes:
    """Draw φ(v), or its `derivative`, for v within ±`reach`.

    `activations` is one, a list, or a dict by label.

    >>> ax = activation([wd.Step(), wd.Sigmoid(2), wd.Tanh()])
    """
    curves = labelled("activations", activations, brief)
    for phi in curves.values():
        instance(Activation, "one or more such as Sigmoid()")("activations", phi)
    v = positive("reach", reach) * np.linspace(-1, 1, 2001)
    derivative, ax = switch("derivative", derivative), axes_or_new(ax)
    for k, (label, phi) in enumerate(curves.items()):
        with np.errstate(all="ignore"):  # a formula may have a smaller domain
            values = phi.derivative(v) if derivative else phi(v)
        ax.plot(v, values, label=label, linestyle=_DASHES[k % len(_DASHES)])
    ax.set(xlabel="score v", ylabel="slope φ′(v)" if derivative else "output φ(v)")
    ax.legend()
    return ax


def schedule(schedules: Any, *, updates: int = 10_000, ax: Axes | None = None) -> Axes:
    """Draw the step size of each update, on logarithmic axes.

    `schedules` is a schedule or a number, a list of them, or a dict by label.

    >>> ax = schedule([wd.Geometric(0.1, 0.99), wd.InverseTime(0.1)], updates=5000)
    """
    k = np.unique(np.geomspace(1, whole(2)("updates", updates), 600).round())
    curves = {
        label: np.broadcast_to(as_schedule(number_or_schedule("schedules", given))(k - 1), k.shape)
        for label, given in labelled("schedules", schedules, brief).items()
    }
    ax = axes_or_new(ax)
    for place, (label, steps) in enumerate(curves.items()):
        ax.loglog(k, steps, label=label, linestyle=_DASHES[place % len(_DASHES)])
    sizes = np.array(list(curves.values()))
    lowest = max(sizes.min(), sizes[:, 0].min() / 10**_DECADES)
    ax.set(xlabel="update", ylabel="step size η", ylim=(lowest / 2, sizes.max() * 2))
    ax.legend(loc="lower left")
    return ax


_GRID = 121
_DEEPEST = 0.74, 0.80, 0.90
_MOST_MARKERS = 100


def descent(f: Any, results: Any = None, *, bounds: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the level curves of a function of two variables, or the graph of one, with paths.

    `f` is a formula, or a function of a 1-d array. `results` is what `minimize` returns, a
    model's `fit_result`, an array with a point in each row, or a dict of those by label. `bounds`
    has a (low, high) pair for each variable, and by default frames the paths.

    >>> surface = "x^2 + 4*y^2"
    >>> ax = descent(surface, wd.minimize(surface, [3, 2], method="gradient", step_size=0.2))
    """
    given = {} if results is None else labelled("results", results)
    paths = {label: _path_of(result) for label, result in given.items()}
    box = None if bounds is None else _checked(bounds)
    sizes = {path.shape[1] for path in paths.values()} | (set() if box is None else {len(box)})
    if not sizes:
        raise InputError("Pass `results` or `bounds`, to say where to draw.")
    if sizes not in ({1}, {2}):
        found = " and ".join(map(str, sorted(sizes)))
        raise InputError(f"descent draws a function of one variable or two, not of {found}.")
    names, values_at = _read(f, sizes.pop())
    if box is None:
        box = _frame(list(paths.values()), values_at)
    ticks = [np.linspace(low, high, _GRID if len(box) == 2 else _GRID * 8) for low, high in box]
    grid = np.stack(np.meshgrid(*ticks), axis=-1)
    heights = values_at(grid.reshape(-1, len(box))).reshape(grid.shape[:-1])
    if not np.isfinite(heights).any():
        raise InputError("`f` has no finite value in this region. Give other `bounds`.")

    ax = axes_or_new(ax)
    if len(box) == 1:
        ax.plot(ticks[0], heights, color="0.45")
        ax.set(xlim=box[0], ylim=ax.get_ylim(), xlabel=names[0], ylabel="f")
        paths = {label: np.column_stack([path, values_at(path)]) for label, path in paths.items()}
    else:
        _draw_levels(ax, ticks, heights)
        ax.set(xlim=box[0], ylim=box[1], xlabel=names[0], ylabel=names[1])
    for k, (label, path) in enumerate(paths.items()):
        marker = MARKERS[k % len(MARKERS)] if len(path) <= _MOST_MARKERS else ""
        (line,) = ax.plot(*path.T, marker=marker, markersize=4, linewidth=1.4, label=label)
        ends: dict[str, Any] = {"color": line.get_color(), "zorder": 3}
        ax.plot(*path[0], marker="o", markersize=8, markerfacecolor="white", **ends)
        ax.plot(*path[-1], marker="*", markersize=14, markeredgecolor="white", **ends)
    if any(paths):
        ax.legend()
    return ax


def _draw_levels(ax: Axes, ticks: list[Floats], heights: Floats) -> None:
    """Space the levels by the area that they enclose, so that a bowl's rings are even."""
    levels = np.unique(np.quantile(heights[np.isfinite(heights)], np.linspace(0, 1, 15) ** 2))
    if len(levels) > 2:
        shades = np.linspace(_DEEPEST, (1, 1, 1), len(levels) - 1)
        ax.contourf(*ticks, heights, levels, colors=shades)
        ax.contour(*ticks, heights, levels[1:-1], colors="#98a6bd", linewidths=0.6, linestyles="-")
    ax.grid(visible=False)


def _read(f: Any, size: int) -> tuple[list[str], Callable[[Floats], Floats]]:
    """Return the variables' names, and a function of many points."""
    from widrow.formula import Formula  # it loads sympy

    f = instance(Callable, "a formula or a function")("f", Formula(f) if isinstance(f, str) else f)
    if isinstance(f, Formula):
        if len(f.variables) != size:
            raise InputError(f"`f` has {len(f.variables)} variables, but the points have {size}.")
        return list(map(literal, f.variables)), lambda points: np.asarray(f(points.T))

    def values_at(points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.array([_value(f, point) for point in points.copy()], float).reshape(-1)

    return [f"x[{j}]" for j in range(size)], values_at


def _value(f: Callable[[Floats], Any], point: Floats) -> float:
    try:
        value = f(point)
    except (ArithmeticError, ValueError):  # as `math` raises outside a domain
        return np.nan
    return float(np.asarray(value).item())


def _path_of(result: Any) -> Floats:
    try:
        path = np.array(getattr(result, "path", result), float)
    except (TypeError, ValueError):
        path = np.empty(0)
    if path.ndim not in (1, 2) or not path.size or not np.isfinite(path[0]).all():
        raise InputError(
            "`results` must be what minimize returns, an array of points, or a dict of those."
        )
    return path.reshape(len(path), -1)


def _checked(bounds: Any) -> Floats:
    try:
        box = np.array(bounds, float).reshape(-1, 2)
    except (TypeError, ValueError):
        box = np.full((1, 2), np.nan)
    if not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
        raise InputError("`bounds` must hold a finite (low, high) pair for each variable.")
    return box


def _frame(paths: list[Floats], values_at: Callable[[Floats], Floats]) -> Floats:
    """Return bounds round the paths. Of one that diverges, they hold the first steps."""
    kept = []
    for path in paths:
        heights = values_at(path)
        is_near = (heights <= heights[0]) | (np.arange(len(path)) < 4)
        kept.append(path[is_near & np.isfinite(path).all(axis=1)])
    points = np.concatenate(kept)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.3 * (high - low), np.maximum(abs(low), 1))
    return np.column_stack([low - margin, high + margin])
