"""The learner behind `Newton`."""

import math
from dataclasses import dataclass, field

from widrow.arrays import Floats, Integers
from widrow.jit import inline, noinline
from widrow.jit.math import copy
from widrow.neuron.implicit_step import implicit_descent
from widrow.neuron.losses import LogLoss, Poisson, Squared
from widrow.persist.schema import saved
from widrow.rules.beliefs.logistic_moments import matched_moments
from widrow.rules.beliefs.reduction import Reduction
from widrow.rules.core.batch import Batch
from widrow.rules.core.learner import Learner
from widrow.rules.core.row import Row, is_usable
from widrow.rules.core.scalers import Scaler, unscale_all
from widrow.rules.least_squares.evidence import Evidence
from widrow.rules.least_squares.factor import Beyond, Factors
from widrow.rules.least_squares.squares import Pile

WIDE_PRIOR = 1 / 30**2
"""The precision of a standardised weight before any row."""


@dataclass(kw_only=True)
class Belief(Learner):
    """A Gaussian over each output's weights. Every row is one weighted least-squares row."""

    scaler: Scaler = field(metadata=saved("scaler"))
    prior: float
    matches_moments: bool
    factors: Factors = field(metadata=saved("precision"))
    optimum: Pile = field(metadata=saved("fit_hessian"))
    """The curvature that a fit ended with, free of the prior."""
    fitted_at: Integers = field(metadata=saved("fitted_at"))
    """The row count for as long as the weights are that fit's; the same if it found an optimum."""
    applied: Floats = field(metadata=saved("prior_variances"))
    """The variance that each feature's prior stands for. The prior only ever tightens."""
    _reduction: Reduction
    _weights: Floats

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.stage(x)
        for k in range(len(scores)):
            self._reduction.look(self.factors.of(k), k)
            m, v = self._reduction.looks[k, 0], self._reduction.looks[k, 1]
            caution = math.sqrt(1 + math.pi * v / 8) if self.is_cautious() else 1.0
            scores[k] = self.origin[k, 0] + m / caution

    @inline
    def is_cautious(self) -> bool:
        return bool(self.matches_moments and self.fitted_at[0] != self.rows[0])

    @inline
    def predict_all(self, batch: Batch) -> None:
        is_linear = not self.is_cautious()  # one solve then serves all rows, at O(features) each
        for k in range(len(self.origin) if is_linear else 0):
            self.factors.of(k).substitute(self._weights[k])
        for i in range(len(batch.scores)):
            x, scores = batch.rows.row(i), batch.scores[i]
            if not is_usable(x):
                scores[:] = math.nan
            elif is_linear:
                z = self.scaler.shifted(x)
                for k in range(len(scores)):
                    scores[k] = (
                        self.origin[k, 0] + self._weights[k, 0] + z.dot(self._weights[k, 1:])
                    )
            else:
                self.predict(x, scores)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        is_stale, reduction = self.is_prior_loose() or self.rows[0] == 1, self._reduction
        if is_stale:
            self.tighten_prior(x)
        for k in range(len(scores)):
            factor, y, done = self.factors.of(k), targets[k] - self.origin[k, 0], 0.0
            while done < weight:  # a heavy row goes in as parts of 1, 1, 2, 4, ...
                if is_stale or done > 0:
                    reduction.look(factor, k)
                m, v = reduction.looks[k, 0], reduction.looks[k, 1]
                reached = min(weight, max(1.0, 2 * done))
                part, done = reached - done, reached
                g, rho = self.news(m, v, y)
                rho = max(rho, 1e-12 * abs(g))
                if rho > 1e-100 and part > 1e-200:
                    reduction.insert(factor, k, m + v * g + g / rho, part * rho)

    @inline
    def news(self, m: float, v: float, y: float) -> tuple[float, float]:
        """Return the slope and curvature that a target adds to a score N(m, v)."""
        if self.matches_moments:
            return matched_moments(m, v, y)
        g = implicit_descent(self.loss, m, v, y)
        return g, self.loss.curvature(m + v * g, y)

    @inline
    def is_due(self, j: int) -> bool:
        """Whether feature j has outgrown its prior. Whole-number data can't tie with e."""
        is_used = (self.applied[j] != 0) | (self._reduction.row[1 + j] != 0)
        return bool((self.scaler.variance(j) > math.e * self.applied[j]) & is_used)

    @inline
    def is_prior_loose(self) -> bool:
        count = 0
        for j in range(len(self.applied)):
            count += self.is_due(j)
        return count > 0

    @noinline
    def tighten_prior(self, x: Row) -> None:
        """Keep the prior in step with each feature's scale."""
        self.stage(x)  # the first row has just become the shift
        for j in range(len(self.applied)):
            if self.is_due(j):
                self.add_prior(j)

    @inline
    def add_prior(self, j: int) -> None:
        variance, z = self.scaler.variance(j), self._reduction.rest[: 1 + len(self.applied)]
        for k in range(len(self.origin)):
            z[:] = 0.0
            z[1 + j] = 1.0
            weight = (variance - self.applied[j]) * self.prior
            self.factors.of(k).insert(z, 0.0, weight, 0.0, Beyond(0.0))
        self.applied[j] = variance

    @inline
    def stage(self, x: Row) -> None:
        """Put the constant, and then x less the shift, in the reduction's row."""
        self._reduction.row[0] = self.constant
        copy(self.scaler.shifted(x).values, self._reduction.row[1:])

    @inline
    def solve(self, k: int, w: Floats) -> None:
        self.factors.of(k).substitute(w)
        self.scaler.unshift(w)

    def place(self, weights: Floats) -> None:
        """Stand at weights on the standardised features, before any row is in the factor."""
        self.factors.thetas[:] = weights
        unscale_all(self.scaler, self.factors.thetas)

    def mirror(self, k: int) -> None:
        super().mirror(k)
        self.factors.thetas[k] *= -1

    def welcome(self, k: int) -> None:
        self.factors.diagonals[k, 1:] = self.applied * self.prior

    @property
    def dense_width(self) -> int:
        return len(self.applied)

    def evidence(self) -> Evidence | None:
        if self.fitted_at[1] != self.rows[0]:
            return None
        return Evidence.of(self.optimum, has_noise=isinstance(self.loss, Squared))

    def caveat(self) -> str:
        if not isinstance(self.loss, Squared | LogLoss | Poisson):
            return "This loss is not a likelihood, so its curvature gives no error bars."
        if self.fitted_at[1] != self.rows[0]:
            return "Newton has error bars only straight after a fit that found an optimum."
        return ""
