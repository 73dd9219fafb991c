"""The parts of a neuron: activations and schedules."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from widrow.activations import Activation
from widrow.plot.canvas import axes_or_new, labelled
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
