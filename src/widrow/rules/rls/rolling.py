"""A learner's prediction, weights and standard errors after each row, in one kernel."""

import math
from dataclasses import dataclass, replace

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.jit import Record, inline, kernel
from widrow.rules.core.learner import Learner
from widrow.rules.core.rows import Batch, inner, is_usable
from widrow.rules.protocols import Timed, covariance_of
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.statistics import StatsStack


@dataclass
class NoClock(Record):
    """Stands in for a learner that is not `Timed`."""

    @inline
    def elapse(self, now: int) -> None:
        pass


@dataclass
class RollingOLS(Record):
    """What is wanted of each row, and the table that takes it. Threads may share one."""

    delay: int
    blends: Floats
    """The contrasts to estimate."""
    is_vital: Mask
    """Whether the others mean nothing while this one is open."""
    results: Floats
    """The predictions, and then each contrast's estimates and errors."""

    def roll(self, learner: Learner, batch: Batch, ticks: Integers, places: Integers) -> Mask | int:
        """Fill in these places. Return which contrasts end open, or the row that diverged."""
        evidence = None if learner.no_std_errors_reason() else covariance_of(learner)
        evidence = replace(evidence or Covariance.of(StatsStack.start(0, 1)), takes_counts=False)
        w, variances = np.empty((1, self.blends.shape[1])), np.zeros(len(self.blends))
        clock = learner if isinstance(learner, Timed) else NoClock()
        row = _roll(self, learner, clock, evidence, batch, ticks, places, w, variances)
        return row if row < len(places) else np.isinf(variances)

    @inline
    def record(self, place: int, w: Floats, noise: float, variances: Floats) -> None:
        is_void = False
        for j in range(len(variances)):
            is_void |= self.is_vital[j] and variances[j] == math.inf
        for j in range(len(variances)):
            is_open, error = is_void or variances[j] == math.inf, math.sqrt(noise * variances[j])
            self.results[1 + 2 * j, place] = math.nan if is_open else inner(w, self.blends[j])
            self.results[2 + 2 * j, place] = math.nan if is_open else error


@kernel
def _roll(
    roller: RollingOLS,
    learner: Learner,
    clock: Timed,
    evidence: Covariance,
    batch: Batch,
    ticks: Integers,
    places: Integers,
    w: Floats,
    variances: Floats,
) -> int:
    """Return the row that diverged, or the row count. An open contrast's variance is infinite."""
    has_errors, delay = len(evidence.pile.totals) > 0, roller.delay
    for i in range(len(places)):
        x, scores = batch.rows.row(i), batch.scores[i]
        learner.predict(x, scores)
        is_open = has_errors and evidence.row_variance(x.values, learner.constant) == math.inf
        is_known = is_usable(x) and not is_open
        roller.results[0, places[i]] = learner.loss.output(scores[0]) if is_known else math.nan
        if i >= delay:
            clock.elapse(ticks[i - delay])
            if not learner.step(batch, i - delay):
                return i - delay
        learner.all_coefficients(w)
        for j in range(len(variances) if has_errors else 0):
            variances[j] = evidence.variance(0, roller.blends[j])
        roller.record(places[i], w[0], evidence.noise(0)[0] if has_errors else math.nan, variances)
    return len(places)
