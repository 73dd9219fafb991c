"""Dual coordinate descent for the linear kernel (Hsieh and others, 2008).

    βᵢ ← clip(βᵢ + slopeᵢ/‖xᵢ‖²),  keeping w = Σβ·x, so that a step costs one row

A step on one β would break Σβ = 0, so the bias is the multiplier of that constraint in an augmented
Lagrangian with penalty ρ. Unlike a weight on a constant feature, it then ends unregularised.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, elements, inline, kernel
from widrow.rules.core.rows import DenseRows, Rows, SparseRows
from widrow.rules.svm.dual import Dual, Solver

_WORK_PER_CALL = 5e7
"""Python can take an interrupt only between calls to a kernel."""
_NEWTON_FEATURES, _NEWTON_STAGES, _NEWTON_STEPS = 500, 12, 30


class CoordinateDescent(Solver):
    """Sweeps the active set in random order, with shrinking."""

    def __init__(self, design: Any, seed: int) -> None:
        """`design` is a matrix, dense or in compressed rows."""
        self._design, self._random = design, np.random.default_rng(seed)
        self._rows: Rows
        if isinstance(design, np.ndarray):
            self._rows, self._squared_norms = (
                DenseRows(design),
                np.einsum("ij,ij->i", design, design),
            )
        else:
            pattern = design.indices.astype(np.uint32), design.indptr.astype(np.uint64)
            self._rows, self._squared_norms = (
                SparseRows(design.data, *pattern),
                (design**2).sum(axis=1),
            )
        self._row_work = 20 + design.size / design.shape[0] / 2

    def solve(self, dual: Dual, tolerance: float, work: float) -> bool:
        design = self._design
        is_narrow = isinstance(design, np.ndarray) and 0 < design.shape[1] <= _NEWTON_FEATURES
        if is_narrow and not dual.beta.any():
            _warm_start(dual, design, tolerance)
        rho = dual.has_bias * (self._squared_norms.mean() / self._row_work or 1.0)
        bias = np.array([dual.bias(), dual.beta.sum()])
        sweeps = Sweeps(dual, self._rows, self._squared_norms, self.weights(dual), bias, rho)
        aim = dual.kkt_violation()
        while not (is_done := self._is_within(dual, tolerance, rho)) and work > 0:
            aim = max(min(aim, dual.kkt_violation()) / 4, tolerance / 4)
            order = self._random.permutation(np.flatnonzero(dual.active_set()))
            left = np.array([len(order), self._random.integers(2**31)])
            visits = max(int(min(_WORK_PER_CALL, work) / self._row_work), 20 * len(order))
            visits = _sweep_until(sweeps, order, left, aim, visits)
            sweeps.w[:] = self.weights(dual)
            dual.residuals[:] = dual.targets - self._design @ sweeps.w
            work -= (visits + len(dual.beta)) * self._row_work + 1e5
        return is_done

    def weights(self, dual: Dual) -> Floats:
        weights: Floats = dual.beta @ self._design
        return weights

    def gram(self, places: Integers, others: Integers) -> Floats:
        gram = self._design[places] @ self._design[others].T
        return gram if isinstance(gram, np.ndarray) else np.asarray(gram.toarray())

    def work_limit(self) -> float:
        return float(2_000 * self._row_work * len(self._squared_norms))

    def _is_within(self, dual: Dual, tolerance: float, rho: float) -> bool:
        """Whether the KKT conditions hold, or the relative duality gap is under tolerance/100."""
        bias, imbalance = dual.bias(), dual.beta.sum()
        if dual.kkt_violation() <= tolerance and rho * abs(imbalance) <= tolerance:
            return True
        errors, beta = dual.residuals - bias, dual.beta
        excess = np.abs(errors) - dual.epsilon
        costs = np.where(errors > 0, dual.high, -dual.low)[excess > 0] @ excess[excess > 0]
        gap = costs + dual.epsilon * np.abs(beta).sum() - beta @ errors
        return bool(gap + abs(imbalance) * dual.has_bias <= tolerance / 100 * dual.objective())


@dataclass
class Sweeps(Record):
    """The state of the descent."""

    dual: Dual
    rows: Rows
    squared_norms: Floats
    w: Floats
    bias: Floats
    multiplier, beta_sum = elements("bias", 2)
    rho: float
    """The bias that rows see is multiplier + ρ·Σβ."""

    @inline
    def sweep(self, order: Integers, count: int, slack: float) -> tuple[int, float]:
        """Step on each row, and shrink those that meet their condition by more than `slack`.

        Return how many rows remain, and the largest slope.
        """
        dual, kept, steepest = self.dual, 0, 0.0
        for place in range(count):
            i = order[place]
            x, bias = self.rows.row(i), self.multiplier + self.rho * self.beta_sum
            residual = dual.targets[i] - bias - x.dot(self.w)
            up, down = residual + dual.up[i], residual + dual.down[i]
            slope = up if up > 0 else min(down, 0.0)
            if slope != 0:
                change = dual.move(i, slope / (self.squared_norms[i] + self.rho + 1e-100))
                x.add_to(self.w, change)
                self.beta_sum += change
                steepest = max(steepest, abs(slope))
            if max(up, -down) > -slack:
                order[place], order[kept] = order[kept], i
                kept += 1
        self.multiplier += self.rho * self.beta_sum
        return kept, max(steepest, self.rho * abs(self.beta_sum))


@kernel
def _sweep_until(sweeps: Sweeps, order: Integers, left: Integers, aim: float, most: int) -> int:
    """Sweep, in a new order each time, until no slope is above `aim`. Return the rows visited."""
    count, seed, visits, steepest = left[0], left[1], 0, math.inf
    while steepest > aim and visits < most:
        visits += count + 1
        count, steepest = sweeps.sweep(order, count, steepest)
        for place in range(1, count):
            seed = (seed * 1103515245 + 12345) & (2**31 - 1)
            other = seed * (place + 1) >> 31
            order[place], order[other] = order[other], order[place]
    return visits


def _warm_start(dual: Dual, design: Floats, tolerance: float) -> None:
    """Move a fresh `dual` near its optimum. Coordinate descent alone is slow on noisy rows.

    With the hinge smoothed as in Huber's loss, β = clip(curvature·excess), and Newton's method
    solves the primal in a few steps. Each tenfold rise in the curvature brings that β nearer.
    """
    bound = max(dual.high.max(), -dual.low.min())
    curvature = min(bound, 1 / (np.vdot(design, design) / design.size or 1.0))
    w, errors, found = np.zeros(1 + design.shape[1]), dual.targets.copy(), None
    for _ in range(_NEWTON_STAGES):
        if (beta := _smoothed_hinge_minimum(dual, design, curvature, w, errors)) is None:
            break
        found, is_free = beta, (dual.low < beta) & (beta < dual.high)
        if np.abs(beta).max(where=is_free, initial=0.0) < curvature * tolerance / 4:
            break
        curvature *= 10
    if found is not None:
        dual.set_point(found, dual.targets - design @ (found @ design))


def _smoothed_hinge_minimum(
    dual: Dual, design: Floats, curvature: float, w: Floats, errors: Floats
) -> Floats | None:
    """Move the bias and weights `w`, and their `errors`. Return β, if they reach the minimum."""
    beta, constant = np.empty(len(errors)), float(dual.has_bias)
    penalty = np.append(0.0, np.ones(design.shape[1]))
    for _ in range(_NEWTON_STEPS):
        _smoothed_betas(dual, curvature, errors, errors, 0.0, beta)
        descent = np.append(constant * beta.sum(), beta @ design) - penalty * w
        curved = design[(beta != 0) & (dual.low < beta) & (beta < dual.high)]
        curved = np.insert(curved, 0, constant, axis=1)
        hessian = curvature * curved.T @ curved + np.diag(penalty + 1e-6 * (1 - penalty))
        step = np.linalg.lstsq(hessian, descent, rcond=1e-15)[0]
        if np.abs(descent).max() < 1e-6 * (np.abs(w[1:]).max(initial=0) + np.abs(beta).mean()):
            return beta
        changes = design @ step[1:] + constant * step[0]
        t, low, high = 1.0, 0.0, np.inf
        for _ in range(40):  # Newton's method on the slope along the step, within a bracket
            gain, bend = _smoothed_betas(dual, curvature, errors, changes, t, beta)
            slope = (w + t * step)[1:] @ step[1:] - gain
            if abs(slope) <= 1e-3 * abs(descent @ step):
                break
            low, high = (low, t) if slope > 0 else (t, high)
            t -= slope / second if (second := step[1:] @ step[1:] + bend) > 1e-150 else np.inf
            t = t if low < t < high else min((low + high) / 2, 4 * low + 1)
        w += t * step
        errors -= t * changes
    return None


@kernel
def _smoothed_betas(
    dual: Dual, curvature: float, errors: Floats, changes: Floats, t: float, beta: Floats
) -> tuple[float, float]:
    """Write β for the errors less t·changes. Return β·changes, and minus its slope in t."""
    gain = bend = 0.0
    for i in range(len(beta)):
        error = errors[i] - t * changes[i]
        wanted = curvature * (error - max(min(error, dual.epsilon), -dual.epsilon))
        beta[i] = max(min(wanted, dual.high[i]), dual.low[i])
        gain += beta[i] * changes[i]
        bend += curvature * changes[i] ** 2 * (beta[i] == wanted != 0)
    return gain, bend
