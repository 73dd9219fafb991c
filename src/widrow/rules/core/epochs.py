"""Fitting by passes over the rows, and the cost that every fit reports."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import kernel
from widrow.losses import to_negative_gradients
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.learner import Learner, LinearLearner, learn_batch, predict_batch
from widrow.rules.core.objective import Cost, mean_loss
from widrow.rules.core.rows import Batch, is_usable
from widrow.rules.core.scalers import Scaler


@dataclass(init=False)
class Stepper(LinearLearner):
    """A learner that nears the optimum by steps, and so fits by epochs."""

    scaler: Scaler = field(metadata=saved("scaler"))
    weights: Floats = field(metadata=saved("weights"))

    def reference_row(self) -> Floats | None:
        return self.scaler.reference_row()

    @property
    def penalties(self) -> tuple[float, float]:
        """The l1 and l2 of `penalty`."""
        return 0.0, 0.0

    def penalty(self) -> float:
        """Return what the weights add to the mean loss."""
        return 0.0

    def get_weights(self) -> Floats:
        return self.weights

    def end_epoch(self) -> None:
        """Finish a pass of `fit`."""

    def set_weights(self, weights: Floats) -> None:
        """Take weights on the standardised features, which an optimiser has found."""
        self.weights[:] = weights

    def resume(self, batch: Batch, cost: Cost, point: Floats, is_optimum: bool) -> None:
        self.warm_start(cost.targets, cost.scores(point), cost.row_weights)

    def warm_start(self, targets: Floats, scores: Floats, row_weights: Floats) -> None:
        """Go on from `set_weights` as if one pass over these rows had led there."""
        self.rows[0] = len(targets)

    def penalized_gradient(self, gradient: Floats) -> Floats:
        """Add the penalty's part to the loss's negative gradient in the standardised weights."""
        return gradient


class Patience(NamedTuple):
    """A fit has converged when `epochs` in a row improve on its best cost by under `share`."""

    share: float = 1e-5
    epochs: float = 10
    limit: int = 1000
    """The most epochs that a fit takes unasked."""


def run_epochs(
    rule: Rule, learner: Stepper, batch: Batch, epochs: Epochs, patience: Patience
) -> Iterator[Progress]:
    """Pass over the rows for `epochs.count` epochs, or until the cost stops falling."""
    order, random = np.arange(len(batch.scores)), np.random.default_rng(epochs.seed)
    first, best = mean_cost(learner, batch) + learner.penalty(), math.inf
    stalled, last = 0, epochs.count or patience.limit
    for epoch in range(1, last + 1):
        if epochs.shuffle:
            random.shuffle(order)
        if (row := _learn_in_order(learner, batch, order)) >= 0:
            raise rule.divergence(learner, batch, row)
        learner.end_epoch()
        cost = mean_cost(learner, batch) + learner.penalty()
        if not math.isfinite(cost):
            raise rule.divergence(learner, batch, order[-1])
        stalled = stalled + 1 if best - cost <= patience.share * abs(cost) else 0
        best = min(best, cost)
        has_stopped = stalled >= patience.epochs or abs(cost) <= 1e-28 * abs(first)
        if epoch == last or (has_stopped and epochs.count is None):
            break
        yield Progress(cost)
    if has_stopped and (abs(cost) <= 1e-20 * abs(first) or _has_small_gradient(learner, batch)):
        yield Progress(cost, converged=True, message="The cost stopped falling.")
    elif epochs.count is not None:
        yield Progress(cost, message=f"Stopped after {epoch:,} epochs, as asked.")
    else:
        why = "has stopped falling, short of the optimum" if has_stopped else "has not settled"
        message = (
            f"{type(rule).__name__} did not converge: after {epoch:,} epochs the cost {why}."
            " Try another step size, set `epochs`, or use the default rule."
        )
        yield Progress(cost, message=message, notice=True)


def one_pass(rule: Rule, learner: Learner, batch: Batch) -> Progress:
    """Fit a learner that is exact after every row, and for which their order matters."""
    if (row := learn_batch(learner, batch)) < len(batch.scores):
        raise rule.divergence(learner, batch, row)
    return Progress(mean_cost(learner, batch), converged=True, message="Solved in one pass.")


def _has_small_gradient(learner: Stepper, batch: Batch) -> bool:
    """Whether no one feature explains a tenth of the errors that are left.

    A step that is tiny, or has run out, stalls the cost just as the optimum does.
    """
    gradient, energies = np.zeros(learner.weights.shape), np.zeros(learner.weights.shape[1])
    errors = np.zeros(len(gradient))
    total = _sum_gradient(learner, batch, learner.joint, gradient, energies, errors)
    net, chance = learner.penalized_gradient(gradient / total) * total, 4 / len(batch.scores)
    return bool((net**2 <= (0.1 + chance) * np.outer(errors, energies)).all())


def mean_cost(learner: Learner, batch: Batch) -> float:
    """Return the weighted mean loss of the batch."""
    predict_batch(learner, batch)
    places, weights = batch.learnable()
    scores, targets = batch.scores[places], batch.targets[places]
    return mean_loss(learner.loss, learner.joint, scores, targets, weights / weights.sum())


@kernel
def _learn_in_order(learner: Learner, batch: Batch, order: Integers) -> int:
    """Return the row that diverged, or -1."""
    for i in order:
        if not learner.step(batch, i):
            return int(i)
    return -1


@kernel
def _sum_gradient(
    learner: Stepper, batch: Batch, joint: bool, gradient: Floats, energies: Floats, errors: Floats
) -> float:
    """Add up W·g·z, W·z² and W·g² over the rows. Overwrite the scores. Return the sum of W."""
    total = 0.0
    for i in range(len(batch.scores)):
        x, v, y, weight = batch.rows.row(i), batch.scores[i], batch.targets[i], batch.weight(i)
        if weight > 0 and is_usable(x):
            z = learner.scaler.standardized(x)
            total += weight
            energies[0] += weight * learner.constant
            for entry in range(len(z.values)):
                energies[1 + z.feature(entry)] += weight * z.values[entry] ** 2
            to_negative_gradients(learner.loss, joint, v, y, 1.0)
            for k, g in enumerate(v):
                errors[k] += weight * g * g
                gradient[k, 0] += weight * g * learner.constant
                z.add_to(gradient[k, 1:], weight * g)
    return total
