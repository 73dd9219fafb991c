"""Quantile regression: the weights that minimise the pinball loss Σ e·(q - [e < 0]).

The loss has no curvature on any one row. Over many, it has f·ZᵀZ, where f is the density of the
errors at 0. So `learn` is the stochastic Newton method

    H ← H + z·zᵀ;   w ← w + H⁻¹·z·(q - [e < 0])/f

with no step that passes the row's target. f is estimated by a heuristic. `fit` solves the dual
linear program by the primal-dual interior point method (Frisch-Newton), with Mehrotra's corrector.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from widrow.arrays import Floats
from widrow.jit import elements, inline
from widrow.losses import Quantile
from widrow.persist.schema import saved
from widrow.rules.base import Progress
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch
from widrow.rules.core.shards import Shards
from widrow.rules.newton import irls
from widrow.rules.newton.online import OnlineNewton

_BANDWIDTH = 0.3
"""Errors within this many median errors of 0 count toward the density."""
_MOST_STEPS = 200


@dataclass(init=False)
class OnlineQuantile(OnlineNewton):
    q: float
    errors: Floats = field(metadata=saved("errors"))
    median_error, near_share = elements("errors", 2)
    """The running median of |e|, and the share of errors that were within the bandwidth."""

    def __init__(self, problem: Problem, loss: Quantile) -> None:
        super().__init__(problem, loss)
        normal = NormalDist()
        z = abs(normal.inv_cdf(loss.q))
        self.q = loss.q
        self.errors = np.array([0.0, 2 * _BANDWIDTH * max(z, 0.67) * normal.pdf(z)])

    @inline
    def update_posterior(self, targets: Floats, weight: float) -> None:
        e, v = targets[0] - self.origin[0, 0] - self._m[0], self._v[0]
        if self.median_error == 0:
            self.median_error = abs(e)
        sparsity = 2 * _BANDWIDTH * self.median_error / self.near_share  # 1/f
        reach = e / v if v > 0 else 0.0
        self.newton_step(
            0, min(max(reach, (self.q - 1) * sparsity), self.q * sparsity), 1.0, weight
        )

    @inline
    def after_row(self, targets: Floats, weight: float) -> None:
        size, t = abs(targets[0] - self.origin[0, 0] - self._m[0]), self.rows[0]
        is_near, rare = size < _BANDWIDTH * self.median_error, min(self.q, 1 - self.q)
        self.near_share += (is_near - self.near_share) * 2 / (t + 10 / rare)
        self.median_error *= math.exp((1 if size > self.median_error else -1) / math.sqrt(t + 3))

    def new_fit(self, rows: Shards, prior: float) -> "QuantileFit":
        return QuantileFit(self, self.scaler, rows, prior)

    def take_fit(self, fit: irls.Fit) -> None:
        assert isinstance(fit, QuantileFit)
        super().take_fit(fit)
        sizes = np.abs(fit.residuals())
        self.median_error = np.median(sizes)
        near = np.count_nonzero(sizes < _BANDWIDTH * self.median_error)
        self.near_share = (near + 20 * self.near_share) / (len(sizes) + 20)


class QuantileFit(irls.Fit):
    """It holds all the rows, whitened, in this process."""

    def steps(self) -> Iterator[float]:
        self._start(self._design.basis(0))
        (z, y, weights), search, loss = self._rows(), self._searches[0], self._design.loss
        assert isinstance(loss, Quantile)
        mean = weights.mean()
        z, y = z * (weights / mean)[:, None], y * weights / mean
        for search.w in interior_point(z, y, loss.q):
            self._steps += 1
            yield (cost := pinball(y - z @ search.w, loss.q))
        # The optimum is a vertex, at which as many rows as weights have no error.
        nearest = np.argsort(np.abs(y - z @ search.w))[: z.shape[1]]
        vertex = search.w + np.linalg.lstsq(z[nearest], (y - z @ search.w)[nearest])[0]
        if (at_vertex := pinball(y - z @ vertex, loss.q)) <= cost:
            search.w, cost = vertex, at_vertex
        self._last_cost = cost
        yield cost

    def residuals(self) -> Floats:
        z, y, _ = self._rows()
        return y - z @ self._searches[0].w

    def adopt(self, weights: Floats, is_optimum: bool) -> None:
        super().adopt(weights, is_optimum=False)  # there is no Hessian to give errors

    def block_roots(self) -> Floats:
        return self._to_rows(self._searches[0].likelihood)[None]

    def ending(self) -> Progress:
        if self._steps > _MOST_STEPS:
            message = f"The linear program did not converge in {_MOST_STEPS} steps."
            return Progress(self._last_cost, message=message, notice=True)
        return Progress(self._last_cost, converged=True, message="Solved the linear program.")

    def _rows(self) -> tuple[Floats, Floats, Floats]:
        """Return the whitened rows that are learned, their targets and their weights."""
        design, whitening = self._design, self._searches[0].likelihood.basis.to_weights

        def whitened(batch: Batch) -> Floats:
            kept = batch.row_weights > 0
            z = (batch.matrix[kept] - design.centre[1:]) @ whitening[1:]
            y = batch.targets[kept, 0] - design.origins[0]
            y -= batch.offsets[kept] if len(batch.offsets) else 0.0
            return np.column_stack([z + design.constant * whitening[0], y, batch.row_weights[kept]])

        rows = design.rows.fold(whitened, lambda first, second: np.vstack([first, second]))
        return rows[:, :-2], rows[:, -2], rows[:, -1]


def pinball(errors: Floats, q: float) -> float:
    return float(np.mean(errors * (q - (errors < 0))))


def interior_point(z: Floats, y: Floats, q: float) -> Iterator[Floats]:
    """Yield the weights w at each step toward the solution of

        maximise y·a,  subject to  Zᵀa = (1 - q)·Zᵀ1  and  0 ≤ a ≤ 1

    `a` and `s` = 1 - a are the primal variables. `below` and `above` are their multipliers, the
    two parts of each error: y - Zw = above - below.
    """
    w = np.asarray(np.linalg.lstsq(z, y)[0], float)
    errors, a, s = y - z @ w, np.full(len(y), 1 - q), np.full(len(y), q)
    margin = np.abs(errors).mean()
    above, below = errors.clip(0) + margin, margin - errors.clip(max=0)
    for _ in range(_MOST_STEPS + 1):
        yield w
        gap = (a @ below + s @ above) / (2 * len(y))
        if gap <= 1e-13 * np.median(np.abs(above - below)) or gap <= 1e-17 * margin:
            return
        scaling = 1 / (below / a + above / s)
        inverse = np.linalg.pinv(z.T @ (z * scaling[:, None]), rcond=1e-16, hermitian=True)
        goal_below = goal_above = np.zeros(len(y))
        for _ in range(2):  # the predictor aims at a gap of 0, and the corrector at part of this
            pull = (goal_below / a - below) - (goal_above / s - above)
            dw = inverse @ ((scaling * pull) @ z)
            da = scaling * (pull - z @ dw)
            d_below = (goal_below - below * da) / a - below
            d_above = (goal_above + above * da) / s - above
            primal = min(_longest_step(a, da), _longest_step(s, -da))
            dual = min(_longest_step(below, d_below), _longest_step(above, d_above))
            left = (a + primal * da) @ (below + dual * d_below)
            left += (s - primal * da) @ (above + dual * d_above)
            centring = gap * (left / (2 * len(y)) / gap) ** 3
            goal_below, goal_above = centring - da * d_below, centring + da * d_above
        a, s = a + primal * da, s - primal * da
        w, below, above = w + dual * dw, below + dual * d_below, above + dual * d_above


def _longest_step(x: Floats, dx: Floats) -> float:
    """Return the step, up to 1, that keeps x + step·dx just above 0."""
    return 0.9995 / max(float((-dx / x).max()), 0.9995)
