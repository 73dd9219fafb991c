"""A rule's cost over all rows, as a function that any optimiser can take."""

import math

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
    """The weighted mean loss plus the penalties.

    A point is each output's bias and weights in turn, in coordinates where the features, and a
    score in the target's units, have unit spread. That holds even if the learner's are raw.
    """

    def __init__(
        self,
        learner: Learner,
        scaler: Scaler,
        batch: Batch,
        features: int,
        penalties: tuple[float, float],
    ) -> None:
        """`scaler` must have measured the batch. An anchored learner gets its origin here."""
        places, self.row_weights = batch.learnable()
        self._design = standardized_rows(scaler, batch, places, features)
        self.targets, offsets = (
            batch.targets[places],
            np.tile(learner.origin[:, 0], (len(places), 1)),
        )
        if learner.origin.shape[1] > 1:
            _add_offsets(learner.origin, batch.rows, places, offsets)
        self._shares = self.row_weights / self.row_weights.sum()
        if learner.anchored:
            offsets[:] = learner.origin[:, 0] = np.median(self.targets, axis=0)
        self._offsets = offsets
        self._loss, self._joint = learner.loss, learner.joint
        self.l1, self.l2 = penalties

        self._means = np.zeros(features)
        if learner.constant and isinstance(self._design, np.ndarray):
            self._means = self._design[0] + self._shares @ (self._design - self._design[0])
            self._design -= self._means
        spreads = np.sqrt(self._shares @ self._design**2)
        errors = self._shares @ np.square(self.targets - offsets).mean(axis=1)
        unit = (math.sqrt(errors) or 1.0) if learner.loss.in_target_units else 1.0
        scales = np.append(learner.constant, 1 / np.where(spreads > 0, spreads, np.inf))
        self._scales: Floats = unit * np.tile(scales, (len(learner.origin), 1))
        self._last: tuple[Floats, Floats] = np.empty(0), np.empty(0)

    @property
    def l1_slopes(self) -> Floats:
        """What a unit of each coordinate's size costs. `value` leaves this penalty out."""
        return self.l1 * self._unbiased(self._scales).ravel()

    def value(self, point: Floats) -> float:
        self._last = point, self.scores(point)
        loss = mean_loss(self._loss, self._joint, self._last[1], self.targets, self._shares)
        return loss + self.l2_penalty(point)

    def l2_penalty(self, point: Floats) -> float:
        return self.l2 and self.l2 / 2 * float(np.square(self._scaled(point)[:, 1:]).sum())

    def gradient(self, point: Floats) -> Floats:
        if not np.array_equal(point, self._last[0]):
            self.value(point)
        slopes = self._last[1]
        gradient = np.column_stack([slopes.sum(axis=0), (self._design.T @ slopes).T])
        gradient += self.l2 * self._unbiased(self._scaled(point))
        return np.ravel(gradient * self._scales)

    def scores(self, point: Floats) -> Floats:
        weights = self._scaled(point)
        scores: Floats = self._design @ weights[:, 1:].T + (self._offsets + weights[:, 0])
        return np.ascontiguousarray(scores)

    def weights(self, point: Floats) -> Floats:
        """Return each output's bias and weights on the scaler's standardised features."""
        weights = self._scaled(point)
        weights[:, 0] -= weights[:, 1:] @ self._means
        if self._joint and not self.l1:  # a softmax is blind to what its outputs share
            weights -= weights.mean(axis=0)
        return weights

    def point(self, weights: Floats) -> Floats:
        """Undo `weights`."""
        centred = weights.copy()
        centred[:, 0] += weights[:, 1:] @ self._means
        point: Floats = np.ravel(centred / np.where(self._scales > 0, self._scales, np.inf))
        return point

    def _scaled(self, point: Floats) -> Floats:
        return point.reshape(self._scales.shape) * self._scales

    @staticmethod
    def _unbiased(weights: Floats) -> Floats:
        return np.column_stack([np.zeros(len(weights)), weights[:, 1:]])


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
