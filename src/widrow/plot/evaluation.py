"""An evaluation in two panels: ROC and calibration, or residuals by prediction and by row."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator
from mpl_toolkits.axes_grid1 import make_axes_locatable

from widrow.arrays import Floats
from widrow.plot.canvas import axes_or_new, literal

FIGURE: dict[str, Any] = {"figsize": (10, 4.6), "layout": "tight"}
_GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 1, "linestyle": "--"}
_MOST_NAMED = 10


def draw_classes(
    ax: Axes | None, curves: dict[str, Floats], calibration: Floats, event: str
) -> Axes:
    """Each curve is two histograms of scores: the other classes' rows, and its own.

    `calibration` has, by probability, the rows, their summed probabilities and their hits.
    """
    ax = axes_or_new(ax, **FIGURE)
    is_few = len(curves) <= _MOST_NAMED
    for label, histogram in curves.items():
        used = histogram[:, histogram.any(axis=0)][:, ::-1]
        rates = np.insert(used.cumsum(axis=1), 0, 0, axis=1) / used.sum(axis=1, keepdims=True)
        style: dict[str, Any] = {"label": literal(label)} if is_few else {"c": "C0", "alpha": 0.3}
        ax.plot(*rates, **style)
    ax.plot([0, 1], [0, 1], label="chance", **_GUIDE)
    title = "ROC" if len(curves) == 1 else "ROC of each class against the rest"
    ax.set(title=title, xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(loc="lower right")
    if (counts := calibration[0]).any():
        # A point has a tenth of the rows, or fewer where it would span over a tenth of the axis.
        tenths = 10 * (counts.cumsum() - counts) // counts.sum()
        groups = (tenths + 10 * np.arange(len(counts)) // len(counts)).astype(int)
        sums = np.array([np.bincount(groups, each) for each in calibration])
        rows, chance, hits = sums[:, sums[0] >= min(10, sums[0].max())]
        right, share = _beside(ax), hits / rows
        reach = 2 * np.sqrt((hits + 1) * (rows - hits + 1) / (rows + 2) ** 3)
        ends = np.minimum(reach, [share, 1 - share])
        right.plot([0, 1], [0, 1], label="perfect", **_GUIDE)
        right.errorbar(chance / rows, share, ends, fmt="o-", ms=4, lw=1, label="±2 standard errors")
        right.set(title="Calibration", xlabel=literal(f"probability of {event}"))
        right.set_ylabel("share of rows where it was true")
        right.legend(loc="upper left")
    return ax


def draw_residuals(ax: Axes | None, rows: Floats, predictions: Floats, errors: Floats) -> Axes:
    """Draw each row's error, with the mean of its neighbours to show any pattern."""
    ax = axes_or_new(ax, **FIGURE)
    right, is_crowded = _beside(ax, sharey=ax), len(rows) > 500
    dots: dict[str, Any] = {"ms": 2, "alpha": 0.4, "rasterized": True} if is_crowded else {"ms": 4}
    for panel, x, name in (ax, predictions, "prediction"), (right, rows, "row"):
        panel.plot(x, errors, "o", markeredgewidth=0, **dots)
        panel.axhline(0, **_GUIDE)
        groups = np.array_split(np.argsort(x), np.clip(len(x) // 25, 1, 30))
        means = np.array([(x[group].mean(), errors[group].mean()) for group in groups])
        panel.plot(*means.T, ".-", color="C3", label="local mean")
        panel.set(title=f"Residuals by {name}", xlabel=name, ylabel="target − prediction")
    right.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    right.xaxis.set_major_formatter(EngFormatter() if rows.max() >= 500_000 else "{x:,.0f}")
    ax.locator_params(axis="x", nbins=5)
    ax.legend(loc="upper right")
    return ax


def _beside(ax: Axes, **options: Any) -> Axes:
    right: Axes = make_axes_locatable(ax).append_axes("right", "100%", pad=1.0, **options)
    return right
