"""The step that still holds after it is taken: g = -L′(m + v·g)."""

import math

from widrow.jit import inline
from widrow.neuron.loss import Loss

_NEWTON_STEPS = 8  # past these, the curvature is a poor guide, and bisection is sure


@inline
def implicit_descent(loss: Loss, m: float, v: float, y: float) -> float:
    """Return g, where a step of g moves the score from m to m + v·g.

    Newton's method from 0. It doubles until it has bracketed the root, and bisects
    whenever it would leave the bracket.
    """
    g, near, far = 0.0, 0.0, math.inf
    sign = math.copysign(1.0, loss.descent(m, y))
    for attempt in range(200):
        u = m + v * sign * g
        excess = sign * loss.descent(u, y) - g
        step = excess / (1 + v * loss.curvature(u, y))
        is_rounding = abs(step) <= 1e-15 * g or abs(v * step) < 1e-15 * abs(u)
        if excess == 0 or (is_rounding and step != 0):  # a curvature that overflows gives 0 too
            return sign * (g + step)
        if excess > 0:
            near = g
        else:
            far = g
        if attempt < _NEWTON_STEPS and near < g + step < far:
            g += step
        else:
            g = 2 * g if far == math.inf else (near + far) / 2
    return sign * g
