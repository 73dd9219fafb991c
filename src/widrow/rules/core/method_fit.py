"""Fitting a rule's weights with one of `minimize`'s methods, in place of the rule's own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from widrow.activations import Step
from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.losses import Loss, Squared
from widrow.optimize.minimize import Method
from widrow.optimize.objective import Differentiable
from widrow.optimize.result import Result
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.learner import Learner
from widrow.rules.core.newton_cg import NO_OPTIMUM
from widrow.rules.core.objective import WIDE_PRIOR, Cost
from widrow.rules.core.rows import Batch
from widrow.rules.core.scalers import Scaler, measure_all
from widrow.settings import brief


@runtime_checkable
class HasObjective(Protocol):
    """A linear learner whose fit minimises a `Cost`, so that any optimiser can find its weights."""

    @property
    def scaler(self) -> Scaler: ...

    @property
    def penalties(self) -> tuple[float, float]:
        """The l1 and l2 of the cost."""

    def get_weights(self) -> Floats:
        """Return a fresh learner's outputs × (1 + features), on the standardised features."""

    def set_weights(self, weights: Floats) -> None:
        """Take weights of that form, which an optimiser has found."""

    def resume(self, batch: Batch, cost: Cost, point: Floats, is_optimum: bool) -> None:
        """Get ready to learn on from the last weights, as if these rows had led to them."""


def fit_by(
    method: str, rule: Rule, learner: Learner, batch: Batch, epochs: Epochs, history: bool
) -> Iterator[Progress]:
    """Do as `Rule.fit` does. Only with `history` does the learner stand on each point in turn."""
    search = Method(method, max_iterations=epochs.count, seed=epochs.seed)
    if not isinstance(learner, HasObjective):
        raise InputError(
            f"{brief(rule)} solves its cost directly, and takes no `method`. Leave that out,"
            " or use Newton() as the `rule`."
        )
    if learner.loss == Squared(Step()):
        raise InputError(
            f"The cost of {brief(rule)} has no slope for a `method` to follow. Leave that out,"
            " or use a smooth activation, such as Sigmoid()."
        )
    batch = replace(batch, row_weights=measure_all(learner.scaler, batch))
    first = learner.get_weights()
    cost = Cost(learner, learner.scaler, batch, first.shape[1] - 1, learner.penalties)
    result = _minimum(search, cost, cost.point(first), history)
    ending = _ending(result, search, learner.loss)
    can_run_off = learner.loss.smooth and not (learner.loss.in_target_units or epochs.count)
    if can_run_off and _runs_off(result, cost):
        cost.l2, spent = WIDE_PRIOR / cost.row_weights.sum(), result.evaluations
        result = _minimum(search, cost, cost.point(first), history)
        value = result.value - cost.l2_penalty(result.x)
        ending = Progress(value, False, NO_OPTIMUM, True, spent + result.evaluations)

    for k in range(1, result.iterations):
        if history:
            learner.set_weights(cost.weights(result.path[k]))
        yield Progress(float(result.costs[k]))
    learner.set_weights(cost.weights(result.x))
    yield ending
    learner.resume(batch, cost, result.x, ending.converged)


def _minimum(search: Method, cost: Cost, start: Floats, keeps_path: bool) -> Result:
    """Under l1, a weight is the difference of two parts that are never negative.

    The penalty is then linear in them, and a weight that it removes lands exactly on 0.
    """
    slopes = cost.l1_slopes
    is_split, size = slopes > 0, len(start)
    prices = np.append(slopes, slopes[is_split])

    def joined(parts: Floats) -> Floats:
        point = parts[..., :size].copy()
        point[..., is_split] -= parts[..., size:]
        return point

    def gradient(parts: Floats) -> Floats:
        smooth = cost.gradient(joined(parts))
        return np.append(smooth, -smooth[is_split]) + prices

    low, high = np.where(prices > 0, 0.0, -np.inf), np.full(len(prices), np.inf)
    objective = Differentiable(lambda p: cost.value(joined(p)) + prices @ p, gradient, low, high)
    first = np.maximum(np.append(start, -start[is_split]), low)
    result = search.run(objective, first, keeps_path=keeps_path)
    return replace(result, x=joined(result.x), path=joined(result.path))


def _runs_off(result: Result, cost: Cost) -> bool:
    """Whether twice the weights would do no worse, as when the classes are separable."""
    is_free = not (cost.l1 or cost.l2) and result.value < result.costs[0]
    return bool(is_free and cost.value(2 * result.x) <= result.value)


def _ending(result: Result, search: Method, loss: Loss) -> Progress:
    ending = Progress(result.value, result.converged, result.message, False, result.evaluations)
    if (
        search.max_iterations
        and result.iterations >= search.max_iterations
        and not result.converged
    ):
        return ending._replace(message=f"Stopped after {result.iterations:,} iterations, as asked.")
    # Where kinks meet, a point can be the lowest along every axis and still not be the optimum.
    is_kinked = loss.has_kink and search.method != "genetic"
    if result.converged and not is_kinked:
        return ending
    where = "at a kink in the cost" if is_kinked else f"after {result.iterations:,} iterations"
    message = (
        f'`method="{search.method}"` stopped {where}, so the weights may be short of the optimum.'
        " Try another `method`, or none."
    )
    return ending._replace(converged=False, message=message, notice=True)
