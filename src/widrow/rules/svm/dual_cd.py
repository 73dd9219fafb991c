"""Dual coordinate descent for the linear kernel, after Hsieh and others (2008).

A step on one β would break Σβ = 0. So the bias is a multiplier of that condition, in an augmented
Lagrangian: unlike a weight on a constant feature, it ends free of the penalty.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, kernel
from widrow.rules.core.rows import DenseRows, Rows, SparseRows
from widrow.rules.svm import rounded
from widrow.rules.svm.dual import Dual, Solver

_CALL = 5e7
"""Of work, between which Python can take an interrupt."""


class Coordinates(Solver):
    """Keeps w = Σβ·x, so a step costs one row. Rows that seem settled are left out for a while."""

    def __init__(self, design: Any, seed: int) -> None:
        """`design` is a matrix, dense or in compressed rows."""
        self._design, self._random = design, np.random.default_rng(seed)
        self._rows: Rows
        if isinstance(design, np.ndarray):
            self._rows, self._lengths = DenseRows(design), np.einsum("ij,ij->i", design, design)
        else:
            pattern = design.indices.astype(np.uint32), design.indptr.astype(np.uint64)
            self._rows, self._lengths = SparseRows(design.data, *pattern), (design**2).sum(axis=1)
        self._visit = 20 + design.size / design.shape[0] / 2

    def improve(self, dual: Dual, tolerance: float, work: float) -> bool:
        design = self._design
        is_narrow = isinstance(design, np.ndarray) and 0 < design.shape[1] <= rounded.MOST_FEATURES
        if is_narrow and not dual.beta.any():
            rounded.approach(dual, design, tolerance)
        stiffness = dual.has_bias * (self._lengths.mean() / self._visit or 1.0)
        bias = np.array([dual.bias(), dual.beta.sum()])
        sweeps = Sweeps(dual, self._rows, self._lengths, self.weights(dual), bias, stiffness)
        aim = dual.violation()
        while not (is_done := self._is_within(dual, tolerance, stiffness)) and work > 0:
            aim = max(min(aim, dual.violation()) / 4, tolerance / 4)
            order = self._random.permutation(np.flatnonzero(dual.unsettled()))
            left = np.array([len(order), self._random.integers(2**31)])
            visits = max(int(min(_CALL, work) / self._visit), 20 * len(order))
            visits = _sweep_until(sweeps, order, left, aim, visits)
            sweeps.w[:] = self.weights(dual)
            dual.residuals[:] = dual.targets - self._design @ sweeps.w
            work -= (visits + len(dual.beta)) * self._visit + 1e5
        return is_done

    def weights(self, dual: Dual) -> Floats:
        weights: Floats = dual.beta @ self._design
        return weights

    def gram(self, places: Integers, others: Integers) -> Floats:
        gram = self._design[places] @ self._design[others].T
        return gram if isinstance(gram, np.ndarray) else np.asarray(gram.toarray())

    def patience(self) -> float:
        return float(2_000 * self._visit * len(self._lengths))

    def _is_within(self, dual: Dual, tolerance: float, stiffness: float) -> bool:
        """Whether the conditions hold, or the objective is provably within tolerance/100."""
        bias, imbalance = dual.bias(), dual.beta.sum()
        if dual.violation() <= tolerance and stiffness * abs(imbalance) <= tolerance:
            return True
        errors, beta = dual.residuals - bias, dual.beta
        excess = np.abs(errors) - dual.epsilon
        costs = np.where(errors > 0, dual.high, -dual.low)[excess > 0] @ excess[excess > 0]
        gap = costs + dual.epsilon * np.abs(beta).sum() - beta @ errors
        return bool(gap + abs(imbalance) * dual.has_bias <= tolerance / 100 * dual.objective())


@dataclass
class Sweeps(Record):
    dual: Dual
    rows: Rows
    lengths: Floats
    w: Floats
    bias: Floats
    """The multiplier, and then Σβ."""
    stiffness: float
    """The bias that rows see is the multiplier plus this times Σβ."""

    @inline
    def sweep(self, order: Integers, count: int, slack: float) -> tuple[int, float]:
        """Step on each row, and put last those that are settled by more than `slack`.

        Return how many others there are, and the largest slope.
        """
        dual, kept, steepest = self.dual, 0, 0.0
        for place in range(count):
            i = order[place]
            x, bias = self.rows.row(i), self.bias[0] + self.stiffness * self.bias[1]
            residual = dual.targets[i] - bias - x.dot(self.w)
            rise, fall = residual + dual.up[i], residual + dual.down[i]
            slope = rise if rise > 0 else min(fall, 0.0)
            if slope != 0:
                change = dual.move(i, slope / (self.lengths[i] + self.stiffness + 1e-100))
                x.add_to(self.w, change)
                self.bias[1] += change
                steepest = max(steepest, abs(slope))
            if max(rise, -fall) > -slack:
                order[place], order[kept] = order[kept], i
                kept += 1
        self.bias[0] += self.stiffness * self.bias[1]
        return kept, max(steepest, self.stiffness * abs(self.bias[1]))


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
