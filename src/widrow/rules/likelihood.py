"""The optimum of a smooth loss over all rows, by Newton's method with a line search."""

from collections.abc import Iterator

import numpy as np

from widrow.compiled import Floats, kernel
from widrow.neuron.losses import Loss
from widrow.rules.base import Learner, Progress
from widrow.rules.rows import Batch, copy, is_usable
from widrow.rules.scalers import Scaler

_MOST_STEPS = 500
_NO_OPTIMUM = (
    "The weights have no finite optimum: the features separate some of the rows perfectly."
    " A weak prior holds them, so predictions work, but their size means little."
)


class Likelihood:
    """The learned rows, and each output's weights on them.

    The search runs on orthonormal combinations of the standardised features, so that nearly
    dependent ones cost no digits and dependent ones get the least norm.
    """

    def __init__(
        self, learner: Learner, scaler: Scaler, prior: float, batch: Batch, width: int
    ) -> None:
        count, outputs = batch.scores.shape
        design = np.zeros((count, width))
        targets, weights = np.empty((count, outputs)), np.empty(count)
        count = _standardize(scaler, batch, design, targets, weights)
        if learner.anchored:
            learner.origin[:, 0] = np.median(targets[:count], axis=0)
        design[:, 0] = learner.constant
        self._basis = _whitening(design[:count])
        self._design, self._row_weights = design[:count] @ self._basis, weights[:count]
        self._targets = np.ascontiguousarray((targets[:count] - learner.origin[:, 0]).T)
        self._loss, self._scaler = learner.loss, scaler
        self._prior = prior * self._basis.T @ self._basis
        self._weights = np.zeros((outputs, self._basis.shape[1]))
        self._is_held = np.zeros(outputs, np.bool_)  # by the prior, for want of an optimum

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
                if self._is_held.any():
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
        weights = self._weights @ self._basis.T
        _unscale(self._scaler, weights)
        return weights

    def curvatures(self) -> Floats:
        """Return each learned row's weighted curvature, for each output."""
        return np.array([self._evaluate(k, w)[2] for k, w in enumerate(self._weights)])

    def _search(self, k: int) -> Iterator[float]:
        """Yield output k's cost after each step."""
        w, first_gain, last_gain = self._weights[k], 0.0, np.inf
        cost, descent, curvature = self._evaluate(k, w)
        while True:
            prior = self._prior * self._is_held[k]
            gradient = descent @ self._design - prior @ w
            hessian = (self._design.T * curvature) @ self._design + prior
            step = np.linalg.pinv(hessian, rcond=1e-15, hermitian=True) @ gradient
            gain = float(step @ gradient)
            is_hidden = gain <= 1e-13 * abs(cost)  # by the cost's rounding: take it on trust
            if not self._is_held[k] and self._runs_off(step, curvature, gain, is_hidden):
                w[:], self._is_held[k], first_gain, last_gain = 0.0, True, 0.0, np.inf
                cost, descent, curvature = self._evaluate(k, w)
                continue
            size = 1.0
            while not (trial := self._evaluate(k, w + size * step))[0] <= cost - 1e-4 * size * gain:
                if is_hidden and trial[0] <= cost + 1e-12 * abs(cost):
                    break
                if (size := size / 2) < 1e-100:
                    return
            w += size * step
            cost, descent, curvature = trial
            yield cost
            first_gain = first_gain or (gain if size == 1 else 0.0)
            if gain <= 1e-17 * first_gain or (gain >= last_gain and (is_hidden or size < 1e-9)):
                return
            last_gain = gain

    def _runs_off(self, step: Floats, curvature: Floats, gain: float, is_hidden: bool) -> bool:
        """Whether the step gains nothing, and that from scores which it still moves far."""
        if self._loss.in_target_units or not (is_hidden or gain < 1e-10 * self._row_weights.sum()):
            return False
        moves = self._design @ step
        return bool(curvature @ (moves**2 * (np.abs(moves) > 0.1)) > gain / 2 > 0)

    def _evaluate(self, k: int, w: Floats) -> tuple[float, Floats, Floats]:
        descent, curvature = np.empty((2, len(self._design)))
        cost = _derivatives(
            self._loss, self._design @ w, self._targets[k], self._row_weights, descent, curvature
        )
        return cost + float(self._is_held[k] * w @ self._prior @ w) / 2, descent, curvature


def _whitening(design: Floats) -> Floats:
    """Return B, such that design·B is orthonormal and has the same span."""
    triangle = np.linalg.qr(design, mode="r")
    lengths = np.linalg.norm(triangle, axis=0)
    lengths[lengths == 0] = np.inf  # scaling first keeps the rank free of units
    _, singular, directions = np.linalg.svd(triangle / lengths, full_matrices=False)
    kept = singular > 1e-12 * singular[0]
    basis: Floats = directions[kept].T / singular[kept] / lengths[:, None]
    return basis


@kernel
def _standardize(scaler: Scaler, batch: Batch, design: Floats, y: Floats, weights: Floats) -> int:
    """Write out the rows that are to be learned, and return their count."""
    count = 0
    for i in range(len(batch.scores)):
        x = batch.rows.row(i)
        if batch.weight(i) > 0 and is_usable(x):
            scaler.standardized(x).add_to(design[count, 1:], 1.0)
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
