"""Fitting by passes over the rows, and the cost that every fit reports."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from widrow.compiled import Integers, kernel
from widrow.neuron.activations import log_sum_exp
from widrow.rules.base import Epochs, Learner, Progress, Rule
from widrow.rules.rows import Batch, is_usable


class Patience(NamedTuple):
    """A fit has converged when `epochs` in a row improve on its best cost by under `share`."""

    share: float = 1e-5
    epochs: float = 10
    limit: int = 1000
    """The most epochs that a fit takes unasked."""


def run_epochs(
    rule: Rule,
    learner: Learner,
    batch: Batch,
    epochs: Epochs,
    patience: Patience,
    after_epoch: Callable[[], None] = lambda: None,
) -> Iterator[Progress]:
    """Pass over the rows for `epochs.count` epochs, or until the cost stops falling."""
    order, random = np.arange(len(batch.scores)), np.random.default_rng(epochs.seed)
    best = first = mean_cost(learner, batch)
    stalled, last = 0, epochs.count or patience.limit
    for epoch in range(1, last + 1):
        if epochs.shuffle:
            random.shuffle(order)
        if (row := _visit_in_order(learner, batch, order)) >= 0:
            raise rule.divergence(learner, batch, row)
        after_epoch()
        cost = mean_cost(learner, batch)
        if not math.isfinite(cost):
            raise rule.divergence(learner, batch, order[-1])
        stalled = 0 if cost < best - patience.share * abs(best) else stalled + 1
        best = min(best, cost)
        settled = stalled >= patience.epochs or abs(cost) <= 1e-28 * abs(first)
        if settled and cost <= first:
            yield Progress(cost, converged=True, message="The cost stopped falling.")
            if epochs.count is None:
                return
        elif epochs.count is None and (settled or epoch == last):
            why = "is above where it began" if cost > first else "has not settled"
            message = (
                f"{type(rule).__name__} did not converge: after {epoch:,} epochs the cost {why}."
                " Try another step_size, set `epochs`, or use the default rule."
            )
            yield Progress(cost, message=message, notice=True)
            return
        else:
            yield Progress(cost, message=f"Stopped after {epoch:,} epochs, as asked.")


def mean_cost(learner: Learner, batch: Batch) -> float:
    """Return the weighted mean loss of the batch, plus the learner's penalty."""
    return _mean_loss(learner, batch, learner.joint) + learner.penalty()


@kernel
def _visit_in_order(learner: Learner, batch: Batch, order: Integers) -> int:
    """Return the row that diverged, or -1."""
    for i in order:
        if not learner.visit(batch, i):
            return int(i)
    return -1


@kernel
def _mean_loss(learner: Learner, batch: Batch, joint: bool) -> float:
    learner.predict_all(batch)
    total = weights = 0.0
    for i in range(len(batch.scores)):
        v, y, weight = batch.scores[i], batch.targets[i], batch.weight(i)
        if weight > 0 and is_usable(batch.rows.row(i)):
            cost = log_sum_exp(v) if joint else 0.0
            for k in range(len(v)):
                cost += -y[k] * v[k] if joint else learner.loss.cost(v[k], y[k])
            total += weight * cost
            weights += weight
    return total / weights
