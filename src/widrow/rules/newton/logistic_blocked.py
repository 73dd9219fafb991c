"""Two-class logistic regression on a block of rows at a time: a fast path for `logistic.py`.

Under the posterior as it is before the block, the rows' scores are jointly Gaussian, with means m
and covariance G = ZH⁻¹Zᵀ. Each row's g and ρ need only its own m and G[r, r], so the rows are
filtered in that small space:

    m ← m + k·(y − m[r])·G[r];   G ← G − k·G[r]·G[r]ᵀ;   k = ρ/(1 + ρ·G[r, r])

y is the row's working response. All the rows then go into the factor together, as those of RLS do.
A row that changes anything else, such as the prior, goes the plain way with the rest of its block.
"""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats
from widrow.jit import inline, noinline
from widrow.jit.simd import LANES, aligned_zeros, full_like, load, store, total
from widrow.linalg.udu_blocked import RowBlock
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, is_usable
from widrow.rules.newton.hessian import add_outer_products
from widrow.rules.newton.logistic import OnlineLogistic, matched_moments, moderation

_ROWS = 2 * LANES
_MOST_VARIANCE = 1e3
"""Of a score. Past it, the subtractions from G would cost digits."""


@dataclass(init=False)
class BlockedLogistic(OnlineLogistic):
    _block: RowBlock
    _columns: Floats
    """The block's rows transposed, so that a SIMD vector holds one feature of several rows."""
    _means: Floats
    _covariance: Floats
    _sums: Floats
    """The rows' sums, as `Scaler.measure_sums` takes them."""

    def __init__(self, problem: Problem, is_ovr: bool) -> None:
        super().__init__(problem, is_ovr)
        self._block = RowBlock(1 + problem.features)
        self._block.tolerances[:] = math.inf  # `whiten` has already looked at the empty pivots
        self._columns = aligned_zeros(1 + problem.features, _ROWS)
        self._means, self._covariance = aligned_zeros(1, _ROWS)[0], aligned_zeros(_ROWS, _ROWS)
        self._sums = np.zeros((3, problem.features))

    @inline
    def learn(self, batch: Batch) -> int:
        count = len(batch.scores)
        for start in range(0, count, _ROWS):
            stop = min(start + _ROWS, count)
            if stop - start == _ROWS and self.is_settled() and self.stage(batch, start):
                self.learn_block(batch, start)
                continue
            row = self.learn_singly(batch, start, stop)
            if row < stop:
                return row
        return count

    @inline
    def is_settled(self) -> bool:
        """Whether the heuristics for the first rows are over."""
        return self.is_moderating() and not (self.is_rescaling() or self.discriminant.is_kept())

    @noinline
    def stage(self, batch: Batch, start: int) -> bool:
        """Work out m and G. Return whether the rows are ordinary. This changes only scratch."""
        block, columns, nonzeros = self._block, self._columns, self._sums[2]
        nonzeros[:] = 0.0
        for r in range(_ROWS):
            x, z = batch.rows.row(start + r), block.rows[r]
            if not (is_usable(x) and 1e-200 < batch.weight(start + r) <= self.weight_unit[0]):
                return False
            z[0] = columns[0, r] = self.constant
            self._means[r] = batch.offset(start + r)
            for j in range(len(x.values)):
                z[1 + j] = columns[1 + j, r] = value = x.values[j] - self.scaler.shift_of(j)
                nonzeros[j] += value != 0
        if self.may_outgrow_prior() or not self.whiten():
            return False
        self._covariance[:] = 0.0
        add_outer_products(columns, self._covariance)
        trace = 0.0
        for r in range(_ROWS):
            trace += self._covariance[r, r]
        return trace < _MOST_VARIANCE

    @inline
    def may_outgrow_prior(self) -> bool:
        """Squared deviations from the old mean bound what the rows add to a feature's variance."""
        count, sums = 0, self._sums
        for j in range(len(self.prior_variances)):
            mean = full_like(self._means, self.scaler.mean_of(j))
            a, b = load(self._columns[1 + j], 0) - mean, load(self._columns[1 + j], LANES) - mean
            sums[0, j], sums[1, j] = total(a + b), total(a * a + b * b)
        for j in range(len(self.prior_variances)):
            is_loose = self.scaler.most_variance(j, sums[1, j]) > math.e * self.prior_variances[j]
            count += is_loose & (sums[1, j] > 0)
        return count > 0

    @inline
    def whiten(self) -> bool:
        """Turn each row into D^(-1/2)·u, where Uᵀu = z, and add u·θ to its mean.

        Return False if a row has something at an empty pivot.
        """
        factor, columns = self.factors.of(0), self._columns
        low, high = load(self._means, 0), load(self._means, LANES)
        for k in range(len(columns)):
            a, b, upper = load(columns[k], 0), load(columns[k], LANES), factor.upper[k]
            if factor.diagonal[k] == 0:
                if total(a * a + b * b) != 0:
                    return False
                continue
            for j in range(np.uint64(k + 1), np.uint64(len(columns))):
                store(columns[j], 0, load(columns[j], 0) - upper[j] * a)
                store(columns[j], LANES, load(columns[j], LANES) - upper[j] * b)
            low, high = low + factor.theta[k] * a, high + factor.theta[k] * b
            scale = 1 / math.sqrt(factor.diagonal[k])
            store(columns[k], 0, scale * a)
            store(columns[k], LANES, scale * b)
        store(self._means, 0, low)
        store(self._means, LANES, high)
        return True

    @noinline
    def learn_block(self, batch: Batch, start: int) -> None:
        block, means, covariance = self._block, self._means, self._covariance
        for r in range(_ROWS):
            i, m, v = start + r, means[r], covariance[r, r]
            sign, weight = 2 * batch.targets[i, 0] - 1, batch.weight(i)
            g, nu = matched_moments(sign * m, v)
            nu, share = max(nu, 1e-12 * abs(g)), weight / self.weight_unit[0]
            share = share if nu > 1e-100 else 0.0  # as in `newton_step`, where ρ = ν/(1 - ν·v)
            damped = share / (1 + (share - 1) * nu * v)
            for j in range((r + 1) & -LANES, _ROWS, LANES):
                lanes = damped * load(covariance[r], j)
                store(means, j, load(means, j) + (sign * g) * lanes)
                for later in range(r + 1, j + LANES):
                    row = covariance[later]
                    store(row, j, load(row, j) - (nu * covariance[r, later]) * lanes)
            block.weights[r] = share * nu / (1 - nu * v)
            block.targets[r] = m - batch.offset(i) + sign * g / nu if share else 0.0
            batch.scores[i, 0] = (self.origin[0, 0] + m) * moderation(v)
            self.class_counts[0, int(batch.targets[i, 0])] += 1
            self.weight_sum += weight
        self.rows[0] += _ROWS
        self.scaler.measure_sums(_ROWS, self._sums)
        block.update(self.factors.of(0), _ROWS)
