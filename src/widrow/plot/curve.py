"""Fitted curves over their data: one with its residuals below, or many groups together."""

import math
import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from mpl_toolkits.axes_grid1 import make_axes_locatable

from widrow.arrays import Floats
from widrow.plot.canvas import MARKERS, literal

FIGURE: dict[str, Any] = {"figsize": (7, 5.5), "layout": "tight"}
_MOST_TOGETHER = 7  # more groups than this get a panel each
_CROWD = 500  # more points than this are drawn small, and without error bars


class Drawing(NamedTuple):
    x: Floats
    y: Floats
    sigma: Floats | None
    residuals: Floats
    grid: Floats
    band: Floats
    """The curve, and the low and high ends of its band, at `grid`."""


def grid_over(x: Floats, count: int) -> Floats:
    """Return points at which to draw a curve through the range of x, on either kind of axis."""
    grid = np.linspace(x.min(), x.max(), count)
    if x.min() < 0 or not x.max() > 0:
        return grid
    least = x[x > 0].min()
    return np.unique(
        [
            *grid[::2],
            *np.geomspace(least, x.max(), count // 2),
            *np.linspace(x.min(), least, count // 20),
        ]
    )


def draw_fit(ax: Axes | None, drawing: Drawing, labels: tuple[str, str, str]) -> Axes:
    """`labels` are the title, and x's and y's."""
    x, y, sigma, residuals, grid, band = drawing
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(**FIGURE)[1]
    title, x_label, y_label = map(literal, labels)
    is_crowded = len(x) > _CROWD
    dots: dict[str, Any] = {"marker": "o", "linestyle": "", "color": "C0", "markeredgewidth": 0}
    dots |= {"markersize": 2, "alpha": 0.4, "rasterized": True} if is_crowded else {"markersize": 4}
    shade: dict[str, Any] = {"color": "C3", "alpha": 0.25, "linewidth": 0}
    _scale_x(ax, x)
    ax.errorbar(x, y, None if is_crowded else sigma, elinewidth=0.8, label="data", **dots)
    low, high = ax.get_ylim()
    ax.plot(grid, band[0], color="C3", linewidth=1.5, label="fit", zorder=3)
    ax.fill_between(grid, *band[1:], label="95% band", **shade)
    # A pole between the points, or a band that says nothing, mustn't flatten the data.
    ax.set_ylim(np.clip(ax.get_ylim(), 1.5 * low - high / 2, 1.5 * high - low / 2).tolist())
    ax.set_title(textwrap.fill(title, 70), fontsize="medium")
    ax.set_ylabel(y_label)
    ax.tick_params(labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    ax.legend(loc="best" if len(x) < 20_000 else "upper right")  # "best" is slow

    below = make_axes_locatable(ax).append_axes("bottom", "30%", pad=0.25, sharex=ax)
    below.axhline(0, color="C3", linewidth=1)
    below.plot(x, residuals / (1 if sigma is None else sigma), **dots)
    if sigma is None:  # where the band is too thin to see above
        below.set_ylim(below.get_ylim())
        below.fill_between(grid, *(band[1:] - band[0]), **shade)
    below.set(xlabel=x_label, ylabel="residual" if sigma is None else "residual / σ")
    return ax


def figure_for(groups: int) -> dict[str, Any]:
    """Return the settings of a figure for this many groups."""
    columns = _columns(groups) if groups > _MOST_TOGETHER else 1
    return FIGURE | {"figsize": np.multiply((7.5, 5.5), np.clip(columns / 6, 1, 2.5))}


def draw_groups(
    ax: Axes | None, drawings: dict[str, Drawing], labels: tuple[str, str, str]
) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(**figure_for(len(drawings)))[1]
    title, x_label, y_label = map(literal, labels)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.set_title(textwrap.fill(title, 70), fontsize="medium")
    x, y = (np.concatenate([drawing[k] for drawing in drawings.values()]) for k in (0, 1))
    x, margin = x[np.isfinite(x)], 0.1 * np.ptp(y) if len(y) else 0
    if not (len(x) and margin):
        return ax
    if len(drawings) > _MOST_TOGETHER:
        return _draw_panels(ax, drawings, x, y)
    _scale_x(ax, x)
    outline = [withStroke(linewidth=3.5, foreground="white")] * (len(x) > _CROWD)
    for k, (label, one) in enumerate(drawings.items()):
        style: dict[str, Any] = {"color": f"C{k}", "marker": MARKERS[k]}
        ax.plot(one.x, one.y, **style, **_dots(len(x), 4))
        ax.plot(one.grid, one.band[0], color=f"C{k}", zorder=3, path_effects=outline)
        ax.fill_between(one.grid, *one.band[1:], color=f"C{k}", alpha=0.15, linewidth=0)
        ax.plot([], [], label=literal(label), markersize=4, **style)
    ax.set_ylim(y.min() - margin, y.max() + margin)
    ax.legend(loc="best" if len(x) < 20_000 else "upper right", fontsize="small")
    return ax


def _draw_panels(ax: Axes, drawings: dict[str, Drawing], x: Floats, y: Floats) -> Axes:
    """Draw a grid of panels with common scales. They are one set of axes, since 384 take long."""
    columns = _columns(len(drawings))
    rows, is_log = math.ceil(len(drawings) / columns), _spans_decades(x)
    least = x[x > 0].min() / 3 if is_log else 0  # where a dose of 0 is drawn

    def across(values: Floats) -> Floats:
        values, ends = (np.log(np.maximum(v, least)) if is_log else v for v in (values, x_ends))
        return np.asarray(0.08 + 0.84 * (values - ends[0]) / (np.ptp(ends) or 1))

    def up(values: Floats) -> Floats:
        heights = 0.08 + 0.72 * (values - y.min()) / np.ptp(y)
        return np.where((heights > 0) & (heights < 1), heights, np.nan)

    x_ends, dots, lines = np.array([x.min(), x.max()]), [], []
    for k, (label, one) in enumerate(drawings.items()):
        corner = np.array([k % columns, rows - 1 - k // columns])
        dots.append(corner + np.column_stack([across(one.x), up(one.y)]))
        lines.append(corner + np.column_stack([across(one.grid), up(one.band[0])]))
        ax.text(
            corner[0] + 0.5,
            corner[1] + 0.96,
            literal(label[-24:]),
            ha="center",
            va="top",
            size=9 if columns < 9 else 6,
        )
    ax.plot(
        *np.vstack(dots).T, marker="o", **_dots(10 * len(x) // len(dots), 3.5 if columns < 9 else 2)
    )
    ax.add_collection(LineCollection(lines, colors="C3", linewidths=1.2, zorder=3))
    ax.hlines(range(rows), 0, columns, "0.8", linewidth=0.6)
    ax.vlines(range(columns), 0, rows, "0.8", linewidth=0.6)
    ax.set(xlim=(0, columns), ylim=(0, rows), xlabel=ax.get_xlabel() + " (log scale)" * is_log)
    for axis, place, values, count in (ax.xaxis, across, x, columns), (ax.yaxis, up, y, rows):
        ends, panels = np.array([values.min(), values.max()]), range(0, count, 1 + count // 7)
        texts = [f"{end:.3g}" if np.ptp(ends) > 0.1 * abs(end) else f"{end:.8g}" for end in ends]
        axis.set_ticks(
            np.add.outer(panels, place(ends)).ravel(), texts * len(panels), size="x-small"
        )
    ax.grid(visible=False)
    return ax


def _dots(count: int, size: float) -> dict[str, Any]:
    """Return the style of this many points. A crowd is small and faint, so that curves show."""
    crowd = {"markersize": size * 0.6, "alpha": 0.3, "rasterized": True} if count > _CROWD else {}
    return {"linestyle": "", "markersize": size, "markeredgewidth": 0, "alpha": 0.8} | crowd


def _columns(groups: int) -> int:
    """Return a grid's width. Plates of 96 and 384 wells keep their shape."""
    return math.ceil(math.sqrt(1.5 * groups) - 0.3)


def _scale_x(ax: Axes, x: Floats) -> None:
    if _spans_decades(x) and x.min() > 0:
        ax.set_xscale("log")
    elif _spans_decades(x):  # a dose of 0 stands a little to the left of the least
        least = x[x > 0].min()
        ax.set_xscale("symlog", linthresh=least, linscale=0.4)
        ax.set_xticks([], minor=True)
        decades = np.arange(math.ceil(math.log10(least)), math.floor(math.log10(x.max())) + 1)
        ticks = np.outer(10.0**decades, [1, 3] if len(decades) < 3 else 1).ravel()
        ticks = np.append(0, ticks[ticks <= x.max()])
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.set_xlim(-least / 5, x.max() * (x.max() / least) ** 0.04)


def _spans_decades(x: Floats) -> bool:
    """Whether x is a series of dilutions, or would be crushed against a linear axis's left edge."""
    levels = np.unique(x[x > 0])
    if len(levels) < 3 or x.min() < 0:
        return False
    is_dilution = len(levels) > 3 and (levels[1:] > 1.5 * levels[:-1]).all()
    is_wide = levels[-1] > (100 if x.min() > 0 else 300) * levels[0]
    return bool(is_dilution or (is_wide and np.median(x) < 0.1 * x.max()))
