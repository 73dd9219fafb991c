"""How each column moves a model's score."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from widrow.errors import InputError
from widrow.plot.canvas import axes_or_new, literal
from widrow.settings import whole

_LONGEST_NAME = 24


def effects(model: Any, *, top: int = 15, ax: Axes | None = None) -> Axes:
    """Draw the effects of the `top` most important columns of a regressor or a classifier.

    Each dot is the change in a typical row's score when one column takes one of its levels, or a
    number from its 2nd percentile (blue) to its 98th (red). The outermost dots have their values.
    A model that remembers no rows goes two standard deviations each way from the mean instead.

    >>> model = wd.Regressor().fit({"km": [1, 2, 4, 8], "by": ["bus", "cab"] * 2}, [3, 9, 9, 21])
    >>> [label.get_text() for label in effects(model).get_yticklabels()]
    ['km', 'by']
    """
    if not hasattr(model, "_effects"):
        raise InputError("`model` must be a Regressor or a Classifier.")
    found, score = model._effects()
    found = found[: whole(1)("top", top)]
    ax = axes_or_new(ax, figsize=(8, 1.3 + 0.36 * len(found)))
    ax.axvline(0, color="0.55", linewidth=1, zorder=0)
    for k, effect in enumerate(found):
        x, count = effect.changes, len(effect.changes)
        ax.plot([x.min(), x.max()], [k, k], color="0.8", linewidth=2, zorder=1)
        by_rank = {"c": np.linspace(0, 1, count), "cmap": "coolwarm"}
        colours: dict[str, Any] = by_rank if effect.is_numeric else {"color": "C2"}
        ax.scatter(x, [k] * count, 36, edgecolors="0.3", linewidths=0.4, **colours)
        for end, step, side in (x.argmin(), -7, "right"), (x.argmax(), 7, "left"):
            text = _shortened(effect.values[end]) if np.ptp(x) else ""
            place: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "center"}
            ax.annotate(text, (x[end], k), (step, 0), fontsize="small", color="0.3", **place)
    ax.set_yticks(range(len(found)), [_shortened(effect.name, 2) for effect in found])
    ax.margins(x=0.25)
    ax.set(ylim=(len(found) - 0.4, -0.6), ylabel="column", xlabel=literal(f"change in {score}"))
    ax.set_title("Effects on a typical row. Numbers run from blue to red.", fontsize="medium")
    return ax


def _shortened(text: str, room: int = 1) -> str:
    most = room * _LONGEST_NAME
    return literal(text if len(text) <= most else f"{text[: most - 1]}…")
