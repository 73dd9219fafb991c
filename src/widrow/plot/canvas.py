"""What every figure needs: axes to draw on, labels that stay text, and a file to go in."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from widrow.errors import InputError
from widrow.persist.atomic import replacing
from widrow.settings import instance

MARKERS = "o^sDvPX"


def axes_or_new(ax: Axes | None, **options: Any) -> Axes:
    """`options` are those of a new figure."""
    if ax is not None:
        instance(Axes, "one of matplotlib's axes")("ax", ax)
        return ax
    from matplotlib import pyplot  # only now, since it looks for a screen

    options.setdefault("layout", "constrained")
    return pyplot.figure(**options).add_subplot()


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's text as mathematics, or hiding it from a legend."""
    spelled = str(text).replace("$", r"\$")
    return f" {spelled}" if spelled.startswith("_") else spelled


def labelled(name: str, given: Any, spell: Callable[[Any], str] | None = None) -> dict[str, Any]:
    """Return one thing, or a dict of them, by label. What `spell` can name may be a list too."""
    if isinstance(given, Mapping):
        things = {literal(label): thing for label, thing in given.items()}
    elif spell is None:
        things = {"": given}
    else:
        listed = given if isinstance(given, list | tuple) else [given]
        things = {literal(spell(thing)): thing for thing in listed}
    if not things:
        raise InputError(f"`{name}` is empty, so there is nothing to draw.")
    return things


def scale_errors(ax: Axes, low: float, high: float, *, are_shares: bool) -> None:
    """Give the y axis a scale that shows errors from `low` to `high`."""
    if low > 0 and high > 20 * low:
        ax.set_yscale("log")
        if high < 300 * low:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_ylim(0, 1.08 * high or 1)
    if are_shares:
        ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))


def picture_format(path: str) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".png", ".pdf", ".svg"):
        raise InputError(f"`plot` must name a .png, .pdf or .svg file, not {path}.")
    return suffix[1:]


def save(path: str, draw: Callable[[Axes], object], **options: Any) -> None:
    """Draw in a file, with no screen. `options` are the figure's."""
    figure = Figure(**options)
    draw(figure.subplots())
    with replacing(path) as file:
        figure.savefig(file, format=picture_format(path), dpi=150)
