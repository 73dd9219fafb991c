"""The optimum of a smooth loss over all rows, by Newton's method with a line search."""

from collections.abc import Iterator

import numpy as np

from widrow.compiled import Floats, kernel
from widrow.neuron.losses import Loss
from widrow.rules.base import Learner, Progress
from widrow.rules.rows import Batch, add_scaled, copy, is_usable
from widrow.rules.scalers import Scaler

_MOST_STEPS = 500
_NO_OPTIMUM = (
    "The weights have no finite optimum: the features separate some of the rows perfectly."
    " A weak prior holds them, so predictions work, but their size means little."
)


class Likelihood:
    """The learned rows, standardised, and each output's weights on them."""

    def __init__(
        self, learner: Learner, scaler: Scaler, prior: float, batch: Batch, width: int
    ) -> None:
        count, outputs = batch.scores.shape
        design, targets, weights = (
            np.zeros((count, width)),
            np.empty((count, outputs)),
            np.empty(count),
        )
        count = _standardize(scaler, batch, design, targets, weights)
        if learner.anchored:
            learner.origin[:, 0] = targets[0]
        design[:, 0] = learner.constant
        self._design, self._row_weights = design[:count], weights[:count]
        self._targets = np.ascontiguousarray((targets[:count] - learner.origin[:, 0]).T)
        self._loss, self._scaler, self._prior = learner.loss, scaler, prior
        self._weights = np.zeros((outputs, width))
        self._ridges = np.zeros((outputs, width))

    def maximize(self) -> Iterator[Progress]:
        """Step every output until it has converged, yielding after each round."""
        searches = [self._search(k) for k in range(len(self._weights))]
        costs = np.zeros(len(searches))
        for _ in range(_MOST_STEPS):
            latest = [next(search, None) for search in searches]
            costs = np.array(
                [old if new is None else new for old, new in zip(costs, latest, strict=True)]
            )
            cost = float(costs.sum() / self._row_weights.sum())
            if all(new is None for new in latest):
                if self._ridges.any():
                    yield Progress(cost, message=_NO_OPTIMUM, notice=True)
                else:
                    yield Progress(cost, converged=True, message="Newton's step fell to rounding.")
                return
            yield Progress(cost)
        yield Progress(
            cost, message=f"Newton did not converge in {_MOST_STEPS} steps.", notice=True
        )

    def shifted_weights(self) -> Floats:
        """Return each output's bias and weights on the scaler's shifted rows."""
        weights = self._weights.copy()
        _unscale(self._scaler, weights)
        return weights

    def curvatures(self) -> Floats:
        """Return each learned row's weighted curvature, for each output."""
        return np.array([self._evaluate(k, w)[2] for k, w in enumerate(self._weights)])

    def _search(self, k: int) -> Iterator[float]:
        """Yield output k's cost after each step."""
        w, ridge = self._weights[k], self._ridges[k]
        cost, descent, curvature = self._evaluate(k, w)
        first_cost, first_gain = cost, None
        while True:
            gradient = descent @ self._design - ridge * w
            hessian = (self._design.T * curvature) @ self._design + np.diag(ridge)
            step = _solve(hessian, gradient)
            gain = float(step @ gradient)
            first_gain = first_gain or gain
            # The cost can't show a gain below its own rounding, so such a step is taken whole.
            is_tiny = gain <= 1e-13 * abs(cost) + 1e-20 * first_gain
            size = 1.0
            while not (trial := self._evaluate(k, w + size * step))[0] <= cost - 1e-4 * size * gain:
                if is_tiny or size < 1e-30:
                    break
                size /= 2
            w += size * step
            cost, descent, curvature = trial
            yield cost
            if not (is_tiny or size < 1e-30 or gain <= 1e-11 * first_gain):
                continue
            # A step that gains nothing and still moves scores far is heading for infinity.
            runs_off = not self._loss.in_target_units and np.abs(self._design @ step).max() > 0.1
            if runs_off and not ridge.any():
                w[:], ridge[:] = 0.0, self._prior
                cost, descent, curvature = first_cost, *self._evaluate(k, w)[1:]
            elif is_tiny or size < 1e-30:
                return

    def _evaluate(self, k: int, w: Floats) -> tuple[float, Floats, Floats]:
        descent, curvature = np.empty((2, len(self._design)))
        cost = _derivatives(
            self._loss, self._design @ w, self._targets[k], self._row_weights, descent, curvature
        )
        return cost + float(self._ridges[k] @ w**2) / 2, descent, curvature


def _solve(hessian: Floats, gradient: Floats) -> Floats:
    """Return the least-norm Newton step. Scaling first keeps the rank free of units."""
    scale = np.sqrt(np.diag(hessian))
    scale[scale == 0] = 1.0
    inverse = np.linalg.pinv(hessian / np.outer(scale, scale), rcond=1e-14, hermitian=True)
    step: Floats = inverse @ (gradient / scale) / scale
    return step


@kernel
def _standardize(scaler: Scaler, batch: Batch, design: Floats, y: Floats, weights: Floats) -> int:
    """Write out the rows that are to be learned, and return their count."""
    count = 0
    for i in range(len(batch.scores)):
        x = batch.rows.row(i)
        if batch.weight(i) > 0 and is_usable(x):
            add_scaled(design[count, 1:], scaler.standardized(x), 1.0)
            copy(batch.targets[i], y[count])
            weights[count] = batch.weight(i)
            count += 1
    return count


@kernel
def _unscale(scaler: Scaler, weights: Floats) -> None:
    for w in weights:
        scaler.unscale(w)


@kernel
def _derivatives(
    loss: Loss, v: Floats, y: Floats, weights: Floats, descent: Floats, curvature: Floats
) -> float:
    cost = 0.0
    for i in range(len(v)):
        cost += weights[i] * loss.cost(v[i], y[i])
        descent[i] = weights[i] * loss.descent(v[i], y[i])
        curvature[i] = weights[i] * loss.curvature(v[i], y[i])
    return cost
