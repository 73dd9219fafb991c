"""A start for coordinate descent, which alone takes thousands of sweeps on noisy rows.

Round the loss's corner, so that β = clip(stiffness·excess), and Newton's method solves the primal
in a few steps. Each time the stiffness grows tenfold, that β is nearer the dual's optimum.
"""

import numpy as np

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.rules.svm.dual import Dual

MOST_FEATURES = 500
_STAGES, _STEPS = 12, 30


def approach(dual: Dual, design: Floats, tolerance: float) -> None:
    """Move a fresh `dual` to near its optimum, if that can be done."""
    bound = max(dual.high.max(), -dual.low.min())
    stiffness = min(bound, 1 / (np.vdot(design, design) / design.size or 1.0))
    w, errors, found = np.zeros(1 + design.shape[1]), dual.targets.copy(), None
    for _ in range(_STAGES):
        if (beta := _minimum(dual, design, stiffness, w, errors)) is None:
            break
        found, is_free = beta, (dual.low < beta) & (beta < dual.high)
        if np.abs(beta).max(where=is_free, initial=0.0) < stiffness * tolerance / 4:
            break
        stiffness *= 10
    if found is not None:
        dual.stand_at(found, dual.targets - design @ (found @ design))


def _minimum(
    dual: Dual, design: Floats, stiffness: float, w: Floats, errors: Floats
) -> Floats | None:
    """Move the bias and weights `w`, and their `errors`. Return β, if they reach the minimum."""
    beta, constant = np.empty(len(errors)), float(dual.has_bias)
    penalty = np.append(0.0, np.ones(design.shape[1]))
    for _ in range(_STEPS):
        _pull(dual, stiffness, errors, errors, 0.0, beta)
        downhill = np.append(constant * beta.sum(), beta @ design) - penalty * w
        bent = design[(beta != 0) & (dual.low < beta) & (beta < dual.high)]
        bent = np.insert(bent, 0, constant, axis=1)
        hessian = stiffness * bent.T @ bent + np.diag(penalty + 1e-6 * (1 - penalty))
        step = np.linalg.lstsq(hessian, downhill, rcond=1e-15)[0]
        if np.abs(downhill).max() < 1e-6 * (np.abs(w[1:]).max(initial=0) + np.abs(beta).mean()):
            return beta
        changes = design @ step[1:] + constant * step[0]
        t, low, high = 1.0, 0.0, np.inf
        for _ in range(40):  # Newton's method on the slope along the step, within a bracket
            pull, bend = _pull(dual, stiffness, errors, changes, t, beta)
            slope = (w + t * step)[1:] @ step[1:] - pull
            if abs(slope) <= 1e-3 * abs(downhill @ step):
                break
            low, high = (low, t) if slope > 0 else (t, high)
            t -= slope / curvature if (curvature := step[1:] @ step[1:] + bend) > 1e-150 else np.inf
            t = t if low < t < high else min((low + high) / 2, 4 * low + 1)
        w += t * step
        errors -= t * changes
    return None


@kernel
def _pull(
    dual: Dual, stiffness: float, errors: Floats, changes: Floats, t: float, beta: Floats
) -> tuple[float, float]:
    """Write β for the errors less t·changes. Return β·changes, and its rate of fall with t."""
    pull = bend = 0.0
    for i in range(len(beta)):
        error = errors[i] - t * changes[i]
        wanted = stiffness * (error - max(min(error, dual.epsilon), -dual.epsilon))
        beta[i] = max(min(wanted, dual.high[i]), dual.low[i])
        pull += beta[i] * changes[i]
        bend += stiffness * changes[i] ** 2 * (beta[i] == wanted != 0)
    return pull, bend
