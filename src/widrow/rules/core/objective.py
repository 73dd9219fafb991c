"""A linear learner's objective over all rows, in a form that any optimiser can take.

    J(w) = Σ share·L(w·z, y) + l1·‖w‖₁ + l2·‖w‖²/2

z is a standardised row, and the rows' shares add up to 1. The bias is never penalised.
"""

import math
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import kernel
from widrow.losses import Loss, cost_and_gradients
from widrow.rules.core.learner import Learner
from widrow.rules.core.rows import Batch, Rows
from widrow.rules.core.scalers import Scaler, standardized_rows

WIDE_PRIOR = 1 / 30**2
"""The precision of a standardised weight before any row."""


class Cost:
    """The objective and its gradient.

    A point is each output's bias and weights in turn, on the features that some row has. In its
    coordinates the features have mean 0 and variance 1, and a score in the target's units has
    unit spread. That holds even if the learner's own weights are on raw features.
    """

    def __init__(
        self,
        learner: Learner,
        scaler: Scaler,
        batch: Batch,
        features: int,
        penalties: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        """`scaler` must have measured the batch. An anchored learner gets its origin here."""
        places, self.row_weights = batch.learnable()
        self.loss, self.joint, self._features = learner.loss, learner.joint, features
        self.targets, self.shares = batch.targets[places], self.row_weights / self.row_weights.sum()
        self.l1 = penalties[0]
        self.l2: Any = penalties[1]
        """A number, or one for each column of `design`."""

        if learner.anchored:
            learner.origin[:, 0] = np.median(self.targets, axis=0)
        self._offsets = np.tile(learner.origin[:, 0], (len(places), 1))
        if learner.takes_offsets and len(batch.offsets):
            self._offsets += batch.offsets[places, None]
        if learner.origin.shape[1] > 1:
            _add_offsets(learner.origin, batch.rows, places, self._offsets)

        self._set_design(standardized_rows(scaler, batch, places, features), learner.constant)
        errors = self.shares @ np.square(self.targets - self._offsets).mean(axis=1)
        self.unit = (math.sqrt(errors) or 1.0) if learner.loss.in_target_units else 1.0
        spreads = np.sqrt(np.where(self.variances > 0, self.variances, np.inf))
        self.scales: Floats = self.unit * np.append(learner.constant, 1 / spreads)
        """From a point's coordinates to the bias and weights on `design` less `means`."""
        self._last: tuple[Floats, Floats] = np.empty(0), np.empty(0)

    def _set_design(self, design: Any, constant: float) -> None:
        """Centre each column that is in every row. The others stay sparse, and have `means`."""
        count, is_dense = design.shape[0], isinstance(design, np.ndarray)
        self._columns, self.counts = np.arange(self._features), np.full(self._features, count)
        if is_dense:
            self._centre = constant * (design[0] + self.shares @ (design - design[0]))
            design -= self._centre
            self.means = np.zeros(self._features)
        else:
            design.eliminate_zeros()
            counts = np.bincount(design.indices, minlength=self._features)
            self._columns = np.flatnonzero(counts)
            design, self.counts = design[:, self._columns], counts[self._columns]
            self._centre = constant * (self.shares @ design)
            self.means = self._centre * (self.counts < count)
            design.data -= (self._centre - self.means)[design.indices]
        self.design, variances = design, self.shares @ design**2 - self.means**2
        self.variances = np.where(variances > 1e-26 * self._centre**2, variances, 0.0)

    @property
    def l1_slopes(self) -> Floats:
        """What a unit of each coordinate's size costs. `value` leaves this penalty out."""
        return np.tile(np.append(0.0, self.l1 * self.scales[1:]), self.targets.shape[1])

    def value(self, point: Floats) -> float:
        self._last = point, self.scores(point)
        loss = mean_loss(self.loss, self.joint, self._last[1], self.targets, self.shares)
        return loss + self.l2_penalty(point)

    def l2_penalty(self, point: Floats) -> float:
        return float(point @ self.l2_gradient(point)) / 2 if np.any(self.l2) else 0.0

    def gradient(self, point: Floats) -> Floats:
        if not np.array_equal(point, self._last[0]):
            self.value(point)
        return self.transpose_times(self._last[1]) + self.l2_gradient(point)

    def l2_gradient(self, point: Floats) -> Floats:
        curvatures = np.append(0.0, self.l2 * self.scales[1:] ** 2)
        return np.ravel(point.reshape(-1, len(curvatures)) * curvatures)

    def scores(self, point: Floats) -> Floats:
        return np.ascontiguousarray(self.times(point) + self._offsets)

    def times(self, point: Floats) -> Floats:
        """Return rows × outputs: the part of the scores that is linear in the point."""
        w = self._scaled(point)
        products: Floats = self.design @ w[:, 1:].T + (w[:, 0] - w[:, 1:] @ self.means)
        return products

    def transpose_times(self, per_row: Floats) -> Floats:
        """Apply the transpose of `times` to rows × outputs."""
        totals = per_row.sum(axis=0)
        sums = (self.design.T @ per_row).T - np.outer(totals, self.means)
        return np.ravel(np.column_stack([totals, sums]) * self.scales)

    def weights(self, point: Floats) -> Floats:
        """Return each output's bias and weights on all the scaler's standardised features."""
        w = self._scaled(point)
        weights = np.zeros((len(w), 1 + self._features))
        weights[:, 0], weights[:, 1 + self._columns] = w[:, 0] - w[:, 1:] @ self._centre, w[:, 1:]
        if self.joint and not self.l1:  # a softmax is blind to what its outputs share
            weights -= weights.mean(axis=0)
        return weights

    def point(self, weights: Floats) -> Floats:
        """Undo `weights`."""
        w = weights[:, np.append(0, 1 + self._columns)]
        w[:, 0] += w[:, 1:] @ self._centre
        point: Floats = np.ravel(w / np.where(self.scales > 0, self.scales, np.inf))
        return point

    def _scaled(self, point: Floats) -> Floats:
        return point.reshape(-1, len(self.scales)) * self.scales


@kernel
def _add_offsets(origin: Floats, rows: Rows, places: Integers, offsets: Floats) -> None:
    for i in range(len(places)):
        for k in range(len(origin)):
            offsets[i, k] += rows.row(places[i]).dot(origin[k, 1:])


@kernel
def mean_loss(loss: Loss, joint: bool, scores: Floats, targets: Floats, shares: Floats) -> float:
    """Return Σ share·L over the rows, and overwrite each score with that sum's derivative in it."""
    mean = 0.0
    for i in range(len(scores)):
        mean += cost_and_gradients(loss, joint, scores[i], targets[i], shares[i])
    return mean
