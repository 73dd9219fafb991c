"""Fitting an MLP: quasi-Newton on few rows and Adam on many, with an L2 penalty from validation.

Each optimiser yields its iterates, and the last one says whether it converged. The stopping rules
and the search for the penalty are heuristics.
"""

import math
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError, notify
from widrow.memory import require_memory
from widrow.optimize.directions import BFGS, LimitedBFGS
from widrow.optimize.line_search import LineSearch
from widrow.optimize.minimize import Method
from widrow.optimize.objective import Differentiable
from widrow.rules.base import Epochs, Progress
from widrow.rules.core.rows import Batch, as_dense
from widrow.rules.core.scalers import measure_all, standardized_rows
from widrow.rules.mlp.backprop import Network
from widrow.rules.mlp.objective import NetworkObjective

FEW_WEIGHTS = 300
_NEGLIGIBLE = 1e-5
_BATCH, _FIRST_STEP, _LAST_STEP, _PATIENCE = 128, 1e-2, 2e-4, 400


class Iterate(NamedTuple):
    point: Floats
    value: float
    converged: bool = False


def quasi_newton(
    cost: NetworkObjective, point: Floats, most: int, stall: float, window: int = 10
) -> Iterator[Iterate]:
    """BFGS, or L-BFGS for many weights. A network's cost never quite stops falling.

    So stop once the last `window` iterations, and a fifth of all, have gained less than the
    share `stall` of it.
    """
    objective = _objective(cost, point)
    direction = BFGS(objective) if len(point) <= FEW_WEIGHTS else LimitedBFGS()
    direction.restart(np.ones(len(point)))
    search, is_free = LineSearch(objective), np.ones(len(point), np.bool_)
    values = [objective.value(point)]
    here = objective.point(point, values[0])
    while here and len(values) <= most:
        with np.errstate(all="ignore"):
            new = search.take(here, direction.propose(here, is_free), 1.0)
            if new:
                direction.learn(new.x - here.x, new.gradient - here.gradient)
        here, lag = new or here, window + len(values) // 5
        values.append(here.value)
        fall = values[-1 - lag] - here.value if len(values) > lag else math.inf
        is_done = not new or fall < stall * cost.excess(here.value) + _NEGLIGIBLE
        yield Iterate(here.x, here.value, is_done)
        if is_done:
            return


def adam(
    cost: NetworkObjective,
    validation: NetworkObjective,
    point: Floats,
    most: int,
    random: np.random.Generator,
) -> Iterator[Iterate]:
    """Adam (Kingma and Ba), an epoch an iterate. Its step falls when `validation` stalls."""
    mean, square, count = np.zeros_like(point), np.zeros_like(point), 0
    step_size, best, least, gained_at = _FIRST_STEP, point, math.inf, 0
    batches = -(-len(cost) // min(max(_BATCH, len(cost) // 1_000), 8 * _BATCH))
    for _ in range(most):
        total = 0.0
        for places in np.array_split(random.permutation(len(cost)), batches):
            batch, count = cost.part(places), count + 1
            total += batch.value(point) * len(places)
            gradient = batch.gradient(point)
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            corrected_step = step_size * math.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            point = point - corrected_step * mean / (np.sqrt(square) + 1e-10)
        error = validation.error(point)
        gained_at = (
            count if error + 1e-3 * validation.excess(error) + _NEGLIGIBLE < least else gained_at
        )
        best, least = (point, error) if error < least else (best, least)
        if count - gained_at >= max(_PATIENCE, 2 * batches, count // 10):
            step_size, gained_at = step_size / 3, count
        if step_size < _LAST_STEP:
            yield Iterate(best, cost.value(best), converged=True)
            return
        yield Iterate(point, total / len(cost))


def by_method(cost: NetworkObjective, point: Floats, method: Method) -> Iterator[Iterate]:
    """Take the path of one of `minimize`'s methods."""
    result = method.run(_objective(cost, point), point)
    yield from map(Iterate, result.path[1:-1], result.costs[1:-1])
    yield Iterate(result.x, result.value, result.converged)


def _objective(cost: NetworkObjective, point: Floats) -> Differentiable:
    high = np.full(len(point), np.inf)
    return Differentiable(cost.value, cost.gradient, -high, high)


_L2S = 1e-4, 0.03, 0.3, 3.0, 10.0, 30.0, 100.0
_FEW_ROWS, _MANY_ROWS = 50, 5_000
"""Under the first, none can be held out. Over the second, Adam is quicker than L-BFGS."""
_MOST_ITERATIONS, _MOST_EPOCHS = 10_000, 1_000
_TRIAL_WORK = 3e8
"""Rows × weights × iterations, for each penalty that is tried."""


def fit(
    network: Network, batch: Batch, epochs: Epochs, l2: float | None, seed: int
) -> Iterator[Progress]:
    """A count of `epochs` or a `method` asks for one descent on all rows, so none are held out."""
    random = np.random.default_rng([seed, epochs.seed])
    size = sum(layer.size for layer in network.layers())
    units = sum(len(layer) for layer in network.layers())
    require_memory(  # the optimiser's history, and each unit's sum, output and δ for a pass
        8 * 30 * size + 12 * units * min(len(batch.scores), 10_000),
        f"Fitting an MLP of {size:,} weights",
        "Use fewer `hidden` units, or `learn`.",
    )
    is_small = size <= FEW_WEIGHTS and len(batch.scores) <= _MANY_ROWS
    cost = _cost(network, batch, np.float64 if is_small or epochs.method else np.float32)
    cost.l2, point = _L2S[0] if l2 is None else l2, cost.random_point(random)
    if cost.value(point) == math.inf:
        raise InputError("The network overflows on these rows. Leave `standardize` on.")
    if epochs.method is not None:
        method = Method(epochs.method, max_iterations=epochs.count, seed=epochs.seed)
        name, steps = f'`method="{method.method}"`', by_method(cost, point, method)
    elif len(cost) <= _MANY_ROWS:
        name = "BFGS" if len(point) <= FEW_WEIGHTS else "L-BFGS"
        steps = _on_few_rows(cost, point, l2 is None and not epochs.count, epochs.count, random)
    elif epochs.count:
        name, steps = "Adam", adam(cost, cost, point, epochs.count, random)
    else:
        name, steps = "The search", _on_many_rows(cost, point, l2 is None, random)
    for count, step in enumerate(steps, 1):
        cost.place(step.point)
        yield _progress(step, f"{name}, with l2={cost.l2:g},", count, epochs)


def _on_few_rows(
    cost: NetworkObjective,
    point: Floats,
    chooses_l2: bool,
    most: int | None,
    random: np.random.Generator,
) -> Iterator[Iterate]:
    if chooses_l2 and len(cost) >= _FEW_ROWS:
        cost.l2, point = _chosen_l2(cost, point, random)
    return quasi_newton(cost, point, most or _MOST_ITERATIONS, 0.01, _window(cost, point))


def _on_many_rows(
    cost: NetworkObjective, point: Floats, chooses_l2: bool, random: np.random.Generator
) -> Iterator[Iterate]:
    """Race Adam against the fit of a sample, and keep whichever suits held-out rows best.

    Adam can stall on a plateau that quasi-Newton crosses, so alone it could lose by having more
    rows. If the sample's fit is close or ahead, quasi-Newton takes it on over more of the rows.
    """
    validation, training = _split(cost, 0.1, random)
    for step in adam(training, validation, point, _MOST_EPOCHS, random):
        yield step._replace(converged=False)
    best, sample = step.point, training.sample(np.arange(min(len(training), _MANY_ROWS)))
    point = deque(_on_few_rows(sample, point, chooses_l2, None, random), 1)[0].point
    least, error = validation.error(best), validation.error(point)
    if cost.excess(error) < 1.1 * cost.excess(least):
        more = training.sample(np.arange(min(len(training), 10 * _MANY_ROWS)))
        more.l2 = sample.l2
        most = int(np.clip(10 * _TRIAL_WORK / len(more) / len(point), 30, _MOST_ITERATIONS))
        for step in chain(
            [Iterate(point, more.value(point))], quasi_newton(more, point, most, 0.01)
        ):
            if (error := validation.error(step.point)) < least:
                best, least, cost.l2 = step.point, error, more.l2
            yield step._replace(converged=False)
    yield Iterate(best, cost.value(best), converged=True)


def _cost(network: Network, batch: Batch, precision: type[np.floating]) -> NetworkObjective:
    features = network.input_layer.shape[1] - 1
    batch = as_dense(batch, features) if network.is_dense else batch
    places, weights = batch.learnable()
    measure_all(network.scaler, batch)
    if network.scales_target:
        network.target_scaler.settle(batch.targets[places], weights)
    network.rows[0] = len(places)
    with np.errstate(over="ignore"):
        design = standardized_rows(network.scaler, batch, places, features).astype(precision)
    return NetworkObjective(network, design, batch.targets[places], weights)


def _split(
    cost: NetworkObjective, share: float, random: np.random.Generator
) -> list[NetworkObjective]:
    """Return the cost on rows that are held out, and on the rest."""
    held = min(int(share * len(cost)), 10_000)
    return [cost.part(places) for places in np.split(random.permutation(len(cost)), [held])]


def _chosen_l2(
    cost: NetworkObjective, point: Floats, random: np.random.Generator
) -> tuple[float, Floats]:
    """Raise the penalty for as long as held-out rows gain. Return it, and the point there.

    The path starts from the weakest, since units that a strong penalty zeroes never recover.
    """
    (validation, training), errors = _split(cost, 0.2, random), []
    points: list[Floats] = []
    most = int(np.clip(_TRIAL_WORK / len(cost) / len(point), 30, _MOST_ITERATIONS))
    for training.l2 in _L2S:
        patience = (0.05, 10) if points else (0.01, _window(training, point))
        points.append(point := deque(quasi_newton(training, point, most, *patience), 1)[0].point)
        # A few rows give a noisy error, so a penalty far from 1 has to win by more.
        handicap = 1 + abs(math.log10(training.l2)) / math.sqrt(len(validation))
        errors.append(handicap * cost.excess(validation.error(point)))
        if errors[-1] > (1.0 if training.l2 > 1 else 2.0) * min(errors):
            break
    best = int(np.argmin(errors))
    baseline = cost.excess(training.baseline_error())
    weak, chosen = (cost.excess(training.error(points[k])) for k in (0, best))
    # If validation prefers to learn nearly nothing, the rows are too few to predict each other.
    if chosen > 0.75 * baseline and weak < 0.1 * baseline and len(point) < len(cost):
        notify(
            "Rows that were held out were predicted little better than by guessing, so the network"
            " may only have memorised its rows. Give it more of them, or set `l2`."
        )
        best = 0
    return _L2S[best], points[best]


def _window(cost: NetworkObjective, point: Floats) -> int:
    """A random start may lie on a plateau. The cheaper iterations are, the more go to cross it."""
    return int(np.clip(_TRIAL_WORK / len(cost) / len(point) / 100, 10, 100))


def _progress(step: Iterate, search: str, count: int, epochs: Epochs) -> Progress:
    if step.converged:
        return Progress(step.value, True, f"{search} stopped when the cost had levelled off.")
    if count == epochs.count:
        return Progress(step.value, False, f"{search} stopped after {count:,} epochs, as asked.")
    message = f"{search} did not converge in {count:,} epochs. Give more `epochs`, or raise `l2`."
    return Progress(step.value, False, message, notice=True)
