"""Truncated Newton (Newton-CG): the fit for more features than a factor can hold.

Each step solves H·s = -∇J by preconditioned conjugate gradients, which need only products with
the Hessian H = ZᵀRZ + l2·I. R holds each row's curvature. A product costs O(non-zeros).

Where the rows can't determine the weights, held-out rows choose the l2 of a ridge penalty.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from widrow.activations import softmax
from widrow.arrays import Floats, Mask
from widrow.jit import kernel
from widrow.losses import Loss, Squared
from widrow.rules.base import Progress
from widrow.rules.core.objective import WIDE_PRIOR, Cost, mean_loss
from widrow.rules.core.rows import Batch, is_usable

NO_OPTIMUM = (
    "The weights have no finite optimum: the features separate some of the rows perfectly."
    " A prior holds them, so predictions work, but their size means little."
)
_MOST_STEPS = 60
_DAMPING = 1e-12
"""Added to H, as a share of its diagonal, so that dependent features don't amplify rounding."""
_QUICK, _SLOW = 150, 3_000
"""The products that a solve may take before a better preconditioner is built, and in all."""
_MOST_CELLS = 40_000_000
"""Of that preconditioner, which is a Cholesky factor for each output."""

Operator = Callable[[Floats], Floats]


def conjugate_gradients(
    times: Operator, precondition: Operator, b: Floats, tolerance: float, floor: float, limit: int
) -> tuple[Floats, bool]:
    """Solve A·x = b, for A positive definite. Return x, and whether `limit` products sufficed.

    Stop once the preconditioned residual has shrunk by `tolerance`, or its square is under `floor`.
    """
    x, residual, direction = np.zeros(len(b)), b, precondition(b)
    size = float(residual @ direction)
    goal = max(tolerance**2 * size, floor)
    for _ in range(limit):
        if size <= goal:
            return x, True
        product = times(direction)
        if not (curvature := float(direction @ product)) > 0:
            return x, True
        x, residual = x + size / curvature * direction, residual - size / curvature * product
        earlier, size = size, float(residual @ (preconditioned := precondition(residual)))
        direction = preconditioned + size / earlier * direction
    return x, False


class NewtonCG:
    """Minimises a `Cost` that has no l1. It goes on from `point` after the cost is changed."""

    def __init__(self, cost: Cost) -> None:
        self.cost, self.point = cost, np.zeros(cost.targets.shape[1] * len(cost.scales))
        self.has_converged = False
        self._factored: tuple[Any, Operator] | None = None
        """Once the rows have proved ill-conditioned: an l2, and the preconditioner for it."""
        self._squares = cost.design**2

    def set_ridge(self, ridge: float) -> None:
        """Penalise each standardised weight as would `ridge` rows of curvature 1."""
        cost = self.cost  # a feature's scale is taken over the rows that have it
        cost.l2 = ridge * cost.variances / cost.counts

    @np.errstate(all="ignore")  # a step too far overflows, and is then cut short
    def step(self, tolerance: float) -> float:
        """Take a step with a backtracking line search. Return the new cost."""
        cost = self.cost
        value, gradient = cost.value(self.point), cost.gradient(self.point)
        is_quadratic = cost.loss == Squared()
        accuracy = math.sqrt(tolerance) if is_quadratic else 0.03
        step = self.newton_step(gradient, accuracy, floor=1e-10 * tolerance * abs(value))
        gain, size = -float(step @ gradient), 1.0
        while not (trial := cost.value(self.point + size * step)) <= value - 1e-4 * size * gain:
            if (size := size / 2) < 1e-30 or size * gain < 1e-15 * abs(value):
                self.has_converged = True  # rounding hides what is left
                return value
        self.point = self.point + size * step
        is_exact = is_quadratic and trial < 1e-24 * cost.unit**2
        self.has_converged = is_exact or gain <= tolerance * abs(trial)
        return trial

    def steps(self, tolerance: float) -> Iterator[float]:
        """Yield the cost after each step, until one gains under this share of it."""
        for _ in range(_MOST_STEPS):
            yield self.step(tolerance)
            if self.has_converged:
                return

    def newton_step(self, gradient: Floats, tolerance: float, floor: float = 0.0) -> Floats:
        cost = self.cost
        rho = cost.scores(self.point)
        _to_curvatures(cost.loss, cost.joint, rho, cost.targets)
        weighted = rho * cost.shares[:, None]
        own = weighted * (1 - rho) if cost.joint else weighted
        diagonal = self._diagonal(own)
        inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)

        def hessian_times(direction: Floats) -> Floats:
            change = cost.times(direction)
            if cost.joint:  # the softmax's curvature is diag(p) - p·pᵀ
                change -= (rho * change).sum(axis=1, keepdims=True)
            product = cost.transpose_times(weighted * change) + cost.l2_gradient(direction)
            return product + _DAMPING * diagonal * direction

        can_factor = len(gradient) * len(cost.scales) <= _MOST_CELLS
        solve = partial(
            conjugate_gradients, hessian_times, b=-gradient, tolerance=tolerance, floor=floor
        )
        if self._factored is None:  # Jacobi's preconditioner
            step, is_solved = solve(inverse.__mul__, limit=_QUICK if can_factor else _SLOW)
            if is_solved or not can_factor:
                return step
        if not (self._factored and self._factored[0] is cost.l2 and cost.loss == Squared()):
            self._factored = cost.l2, self._cholesky(own, diagonal)
        return solve(self._factored[1], limit=_QUICK // 3)[0]

    def _diagonal(self, rho: Floats) -> Floats:
        """Return the Hessian's."""
        cost, totals = self.cost, rho.sum(axis=0)[:, None]
        sums, squares = (cost.design.T @ rho).T, (self._squares.T @ rho).T
        centred = squares - 2 * cost.means * sums + cost.means**2 * totals
        return np.ravel(np.hstack([totals, centred.clip(0) + cost.l2]) * cost.scales**2)

    def _cholesky(self, rho: Floats, diagonal: Floats) -> Operator:
        """Return a preconditioner that solves with each output's own block of the Hessian."""
        from scipy.linalg import cho_factor, cho_solve  # LAPACK is slow to import

        cost, factors = self.cost, []
        for weights, own in zip(rho.T, diagonal.reshape(rho.shape[1], -1), strict=True):
            gram = cost.design.T @ (cost.design * weights[:, None])
            sums, total = weights @ cost.design, weights.sum()
            block = np.empty((len(cost.scales),) * 2)
            block[1:, 1:] = gram if isinstance(gram, np.ndarray) else gram.toarray()
            block[1:, 1:] -= np.outer(cost.means, sums)
            block[0] = block[:, 0] = np.append(total, sums - total * cost.means)
            block[1:, 1:] -= np.outer(block[0, 1:], cost.means)
            block *= cost.scales
            block *= cost.scales[:, None]
            np.fill_diagonal(block, np.where(own > 0, own * (1 + 10 * _DAMPING), 1.0))
            factors.append(cho_factor(block.T, overwrite_a=True, check_finite=False))

        def solve(residual: Floats) -> Floats:
            parts = zip(factors, residual.reshape(len(factors), -1), strict=True)
            return np.concatenate([cho_solve(*part, check_finite=False) for part in parts])

        return solve


@kernel
def _to_curvatures(loss: Loss, joint: bool, scores: Floats, targets: Floats) -> None:
    """Overwrite each score with ∂²L/∂v², or under a softmax with its probability."""
    for i in range(len(scores)):
        if joint:
            softmax(scores[i])
        for k in range(0 if joint else scores.shape[1]):
            scores[i, k] = loss.curvature(scores[i, k], targets[i, k])


def minimize(search: NewtonCG, ridge: float) -> Iterator[Progress]:
    """Go to the optimum under this ridge; or with none, under a weak prior if there is no other."""
    cost = search.cost
    can_separate = not (ridge or cost.loss.in_target_units)
    search.set_ridge(WIDE_PRIOR if can_separate else ridge)
    for value in search.steps(1e-9 if ridge else 1e-13):
        yield Progress(value)
    if can_separate:
        # Without the prior, Newton's step moves a separated row's score by about 1.
        search.set_ridge(0.0)
        step = search.newton_step(cost.gradient(search.point), 1e-3)
        if np.abs(cost.times(step)).max() > 0.5:
            yield Progress(cost.value(search.point), message=NO_OPTIMUM, notice=True)
            return
        for value in search.steps(1e-13):
            yield Progress(value)
    if not search.has_converged:
        message = f"The fit did not converge in {_MOST_STEPS} of Newton's steps."
        yield Progress(value, message=message, notice=True)
    elif ridge:
        message = (
            "There are too few rows to determine every weight, so the fit has a ridge penalty,"
            f" chosen on held-out rows. It draws each weight toward 0 as {ridge:.2g} rows would."
        )
        yield Progress(value, True, message, notice=True)
    else:
        yield Progress(value, converged=True, message="Newton's step fell to rounding.")


# Choosing the ridge. The thresholds are heuristics.

_RIDGES = 3.0 ** np.arange(6, -7, -1)
_FEW_ROWS, _MANY_FEATURES, _MANY_ROWS = 20, 20, 0.04


def held_out_ridge(search: NewtonCG, seed: int) -> float:
    """Return the ridge that best predicts a fifth of the rows from the rest.

    That is 0 unless less of a ridge does clearly worse. The search is left near that optimum.
    """
    cost, shares = search.cost, search.cost.shares
    is_held_out: Mask = np.random.default_rng(seed).permutation(len(shares)) % 5 == 0
    if len(shares) < 50:
        return 0.0
    targets, held = cost.targets[is_held_out], shares[is_held_out] / shares[is_held_out].sum()
    cost.shares, best, chosen, point = shares * ~is_held_out, math.inf, 0.0, search.point
    # Poisson's loss has an arbitrary zero, so losses are measured from a perfect fit's.
    perfect = held @ cost.loss.least_cost(targets).sum(axis=1)
    for ridge in _RIDGES:
        search.set_ridge(ridge)
        list(search.steps(1e-4))
        scores = cost.scores(search.point)[is_held_out]
        loss = mean_loss(cost.loss, cost.joint, scores, targets, held) - perfect
        if loss < best:
            best, chosen, point = loss, float(ridge), search.point
        elif not loss <= 1.02 * best:
            break
    else:
        chosen = 0.0
    cost.shares, search.point = shares, point
    return chosen


def has_rare_features(batch: Batch, features: int) -> bool:
    """Whether many rows have a feature that would memorise them.

    That is one which is in a few rows, all with the same target: an ID that occurs once, say.
    """
    counts, targets, is_pure = np.zeros(features), np.zeros(features), np.ones(features, np.bool_)
    _count_features(batch, counts, targets, is_pure)
    is_rare = is_pure & (counts > 0) & (counts <= _FEW_ROWS)
    rows = len(batch.scores)
    return bool(is_rare.sum() >= _MANY_FEATURES and counts[is_rare].sum() >= _MANY_ROWS * rows)


@kernel
def _count_features(batch: Batch, counts: Floats, targets: Floats, is_pure: Mask) -> None:
    for i in range(len(batch.scores)):
        x, y = batch.rows.row(i), 0.0
        for k in range(batch.targets.shape[1]):  # one number for the row's target, or its class
            y += (1 + k) * batch.targets[i, k]
        for entry in range(len(x.values) if batch.weight(i) > 0 and is_usable(x) else 0):
            if x.values[entry] != 0:
                j = x.feature(entry)
                is_pure[j] &= counts[j] == 0 or targets[j] == y
                counts[j], targets[j] = counts[j] + 1, y
