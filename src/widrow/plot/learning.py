"""Errors against the rows learned: averaged over trials, or along one run."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.plot.canvas import MARKERS, axes_or_new, labelled, literal, scale_errors

_MOST_POINTS = 2_000


def learning_curve(curves: Any, *, ax: Axes | None = None) -> Axes:
    """Draw what `wd.learning_curve` returns, in a band of two standard errors.

    `curves` is one, or a dict by label. A training error is drawn dashed.

    >>> def trial(random):
    ...     x = random.normal(size=300)
    ...     return x, 2 * x + 0.1 * random.normal(size=300)
    >>> ax = learning_curve(wd.learning_curve(wd.Filter(2, wd.LMS(0.02)), trial, trials=20))
    """
    curves = labelled("curves", curves)
    kinds = {getattr(curve, "_classifies", None) for curve in curves.values()}
    if None in kinds:
        raise InputError(
            "`curves` must be what wd.learning_curve returns, or a dict of those by label."
            " For a single run, call run.plot()."
        )
    if len(kinds) > 1:
        raise InputError("Wrong labels and squared errors can't share axes. Draw them apart.")
    ax, drawn, classifies = axes_or_new(ax), [], True in kinds
    for k, (label, curve) in enumerate(curves.items()):
        rows, error, reach = map(_thinned, (curve.rows, curve.error, 2 * curve.std_error))
        style: dict[str, Any] = {"marker": MARKERS[k % len(MARKERS)]}
        style["markevery"] = 1 if len(rows) < 50 else len(rows) // 15
        (line,) = ax.plot(rows, error, label=label, markersize=4, **style)
        style |= {"color": line.get_color(), "markersize": 4, "markerfacecolor": "white"}
        ax.fill_between(rows, error - reach, error + reach, color=style["color"], alpha=0.2, lw=0)
        drawn.append(error)
        if curve.training_error is not None:
            prefix = label and f"{label}, "
            line.set_label(f"{prefix}test")
            drawn.append(_thinned(curve.training_error))
            ax.plot(rows, drawn[-1], linestyle="--", label=f"{prefix}training", **style)
    errors = np.concatenate(drawn)
    errors = errors[errors > 0]
    if len(errors):
        # A model that fits its few training rows to rounding mustn't flatten the rest.
        low = max(errors.min(), min(np.nanmin(c.error) for c in curves.values()) / 30)
        scale_errors(ax, low, errors.max(), are_shares=classifies)
        if ax.get_yscale() == "log":
            ax.set_ylim(low / 1.4, errors.max() * 1.4)
    ax.set(xlabel="rows learned", ylabel="wrong labels" if classifies else "mean squared error")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper right")
    return ax


def _thinned(values: Floats) -> Floats:
    """Average neighbours, if there are more of them than a figure can show."""
    starts = np.arange(0, len(values), -(-len(values) // _MOST_POINTS) or 1)
    means: Floats = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
    return means


class Tally:
    """The errors of a stream, summed over stretches of rows that lengthen as it goes on."""

    def __init__(self, *, classifies: bool, skips_first: bool = False) -> None:
        """A model's first prediction had nothing to learn from, and no score counts it."""
        self._classifies, self._is_first = classifies, skips_first
        # Sums and counts. A label is right or wrong, so it takes more rows to show a level.
        self._totals = np.zeros((2, 64 if classifies else 256))
        self._width, self._rows = 1, 0

    def add(self, errors: Floats) -> None:
        """Take each next row's absolute error, or 1 for a wrong label. NaN is neither."""
        if self._is_first and len(known := np.flatnonzero(errors == errors)):
            errors, self._is_first = errors.astype(float), False
            errors[known[0]] = np.nan
        stop, stretches = self._rows + len(errors), self._totals.shape[1]
        while stop > self._width * stretches:
            pairs = self._totals[:, ::2] + self._totals[:, 1::2]
            self._totals, self._width = np.hstack([pairs, np.zeros_like(pairs)]), 2 * self._width
        for k in range(self._rows // self._width, -(-stop // self._width)):
            start = k * self._width - self._rows
            part = errors[max(start, 0) : start + self._width]
            self._totals[:, k] += np.nansum(part, dtype=float), np.count_nonzero(part == part)
        self._rows = stop

    def draw(self, ax: Axes | None, title: str | None = None) -> Axes:
        sums, counts = self._totals[:, : -(-self._rows // self._width)]
        if not counts.any():
            raise InputError("No row has both a prediction and a target, so there is no error.")
        edges = np.minimum(np.arange(len(sums) + 1) * self._width, self._rows)
        with np.errstate(invalid="ignore"):
            means, so_far = sums / counts, sums.cumsum() / counts.cumsum()
        ax = axes_or_new(ax)
        stretch = "each row" if self._width == 1 else f"each {self._width:,} rows"
        ax.stairs(means, edges, baseline=None, color="C0", linewidth=1.2, label=stretch)
        ax.plot(edges[1:], so_far, color="C1", linewidth=2, label="all rows so far")
        # Stretches with no error at all fall off the foot of a logarithmic axis.
        low = 0 if self._classifies else np.min(means, where=means > 0, initial=np.nanmax(means))
        scale_errors(ax, low, np.nanmax(means), are_shares=self._classifies)
        ax.set_xlim(0, self._rows)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(EngFormatter() if self._rows >= 500_000 else "{x:,.0f}")
        ax.set(xlabel="row", ylabel="wrong labels" if self._classifies else "mean absolute error")
        if title:
            ax.set_title(literal(title), fontsize="medium", wrap=True)
        ax.legend()
        return ax
