"""The filter behind `Auto`: a convex combination of a fast NLMS filter, a slow one, and none.

A large step converges and tracks quickly but is noisy, and a small one is the reverse. So both
run side by side, with a third member that only predicts the target's mean. For each member m:

    y[m] = b[m] + w[m]·z          z is x less each channel's mean
    e[m] = d - y[m]
    w[m] ← w[m] + μ[m]·e[m]·conj(v)/(v·z + δ)     v is z over each channel's variance
    b[m] ← b[m] + ρ[m]·e[m]
    P[m] ← P[m] + (|e[m]|² - P[m])/300

    output = Σ share[m]·y[m],   share[m] ∝ P[m]⁻²⁴

The shares, and three more parts, are heuristics. A member that falls well behind takes the
leader's weights. One that has fitted only noise is reset before it can give a wild output. And the
slow step shrinks, by up to ten times, while its errors are louder than usual, as in double talk.

The means and variances are renewed at fixed counts of learned samples, so the result doesn't
depend on how a signal is cut. Between those counts this is block-exact LMS, as in `lms_fast.py`.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import elements, inline, noinline
from widrow.jit.math import Samples, copy, flushed, largest_sample, squared
from widrow.persist.schema import Index, saved
from widrow.rules.fir.base import FilterLearner, FilterSpec, Span, WienerSolution
from widrow.rules.fir.lms_fast import BLOCK, Polyphase
from widrow.rules.fir.step_control import ERROR_MEMORY, MEMORY, is_spike

_FAST, _SLOW, _MEAN = range(3)
_STEPS = 0.5, 0.02
_FLOOR = 0.1
"""δ, as a share of the usual v·z."""
_BIAS_MEMORY = 2400
_PERIOD = 256
"""The statistics are renewed after 1, 2, 4, ... samples, and then at multiples of this."""
_CATCH_UP = 4.0, 1.25
"""How many times the leader's error power each member may have. The fast one is noisier."""
_PATIENCE = 3
"""Renewals in a row. In one burst of noise, any member may lead by chance."""


def _unpadded(fir: "CombinedNLMS") -> Index:
    return np.s_[:, -len(fir.weights) :]


@dataclass(init=False)
class CombinedNLMS(FilterLearner):
    members: Samples = field(metadata=saved("member_weights", part=_unpadded))
    """w, after as many zeros as `_padded` has."""
    intercepts: Samples = field(metadata=saved("member_intercepts"))
    powers: Floats = field(metadata=saved("error_powers"))
    shares: Floats = field(metadata=saved("shares"))
    means: Samples = field(metadata=saved("input_means"))
    variances: Floats = field(metadata=saved("input_variances"))
    sums: Samples = field(metadata=saved("input_sums"))
    """Each channel's Σz since the last renewal."""
    squares: Floats = field(metadata=saved("input_squares"))
    """Likewise Σ|z|²."""
    counts: Integers = field(metadata=saved("counts"))
    heard, learned, renewed_at = elements("counts", 3)
    behind_for: Integers = field(metadata=saved("renewals_behind"))
    maxima: Floats = field(metadata=saved("maxima"))
    max_target, max_weight = elements("maxima", 2)
    """Of |d - the mean|², and of the sample weights, of which only the ratios matter."""
    slow: Floats = field(metadata=saved("slow_step"))
    slow_step, noise_floor = elements("slow", 2)
    """μ of the slow member, and the least of its recent error powers."""
    silence: float
    """A channel whose variance is no more than this has been constant."""
    _lines: Samples
    """z and v, for the samples in hand."""
    _inputs: Polyphase
    _members: Samples
    """In the polyphase layout."""

    def __init__(self, spec: FilterSpec) -> None:
        super().__init__(spec)
        double, channels = spec.in_double().dtype, spec.channels
        self.members, self._members = spec.padded_zeros(2), spec.padded_zeros(2)
        self.intercepts, self.powers, self.shares = (
            np.zeros(3, double),
            np.zeros(3),
            np.eye(3)[_SLOW],
        )
        self.means, self.sums = np.zeros(channels, spec.dtype), np.zeros(channels, double)
        self.variances, self.squares = np.zeros((2, channels))
        self.counts, self.maxima = np.zeros(3, np.int64), np.zeros(2)
        self.behind_for = np.zeros(2, np.int64)
        self.slow = np.array([_STEPS[_SLOW], np.inf])
        self.silence = largest_sample(spec.dtype) ** -2
        length = len(self._padded) + (spec.span + BLOCK) * channels
        self._lines = np.zeros((1 + (channels > 1), length), spec.dtype)
        self._inputs = Polyphase(spec, has_directions=channels > 1)

    @property
    def learns_bias(self) -> bool:
        return True

    def set_weights(self, weights: Samples) -> None:
        super().set_weights(weights)
        self.members[:], self.heard = (
            self._padded,
            len(weights),
        )  # given weights expect an empty line

    def warm_start(self, solution: WienerSolution, x: Samples, targets: Samples) -> None:
        super().warm_start(solution, x, targets)
        is_learned = ~np.isnan(targets)
        x, targets, errors = x[is_learned], targets[is_learned], solution.errors[is_learned]
        self.means[:], self.variances[:] = x.mean(axis=0), x.var(axis=0)
        self.learned = self.renewed_at = len(x)
        responses = solution.weights.reshape(-1, self.channels).sum(axis=0)
        self.intercepts[:], self.powers[:] = self.bias + responses @ self.means, errors.var()
        self.intercepts[_MEAN], self.powers[_MEAN] = targets.mean(), targets.var()
        self.max_target = squared(targets - targets.mean()).max()

    def check_state(self) -> None:
        if not (self.heard >= 0 and 0 <= self.renewed_at <= self.learned < self.next_renewal()):
            raise ValueError("its counts of samples are out of range")

    @inline
    def adapt(self, span: Span) -> int:
        for m in range(2):
            self._inputs.rearrange(self.members[m], self._members[m])
        start = 0
        while start < len(span.outputs):
            renewal = self.next_renewal()
            stop = self.measure(span, start, renewal - self.learned)
            self.stage(span, start, stop)
            self.learn_staged(span, start, stop)
            self.heard += stop - start
            if self.learned == renewal:
                self.renew_statistics(span, stop)
                self.catch_up()
            start = stop
        self.combine()
        return len(span.outputs)

    @inline
    def learn_staged(self, span: Span, start: int, stop: int) -> None:
        inputs, fast, slow = self._inputs, self._members[_FAST], self._members[_SLOW]
        b, P, shares, width = self.intercepts, self.powers, self.shares, len(self.weights)
        b_fast, b_slow, mean, P_fast, P_slow, P_mean = b[0], b[1], b[2], P[0], P[1], P[2]
        learned, max_target, max_weight = self.learned, self.max_target, self.max_weight
        delta = _FLOOR * (width // self.channels) * self.total_variance()
        # An intercept learns at least as fast as one more tap would.
        rho_fast, rho_slow = _STEPS[_FAST] / (1 + width), _STEPS[_SLOW] / (1 + width)
        for first in range(0, stop - start, BLOCK):
            f0, f1, f2, f3 = inputs.products(fast, first)
            s0, s1, s2, s3 = inputs.products(slow, first)
            g0 = g1 = g2 = g3 = h0 = h1 = h2 = h3 = 0.0  # the block's gains, fast and slow
            for i in range(first, first + BLOCK):
                n, g, h = start + i, 0.0, 0.0
                if n < stop:
                    weight, r = span.weight(n), inputs.correlations[np.uint64(i * self.channels)]
                    if weight > 0 and is_spike(
                        b_fast + f0 - mean, max_target, learned, P_fast - P_mean / 4
                    ):
                        fast[:] = f0 = f1 = f2 = f3 = g1 = g2 = g3 = 0.0
                        b_fast, P_fast = mean, P_mean
                    if weight > 0 and is_spike(
                        b_slow + s0 - mean, max_target, learned, P_slow - P_mean / 4
                    ):
                        slow[:] = s0 = s1 = s2 = s3 = h1 = h2 = h3 = 0.0
                        b_slow, P_slow = mean, P_mean
                    y_fast, y_slow = b_fast + f0, b_slow + s0
                    # Summed about one member, so that a large offset rounds only once.
                    mixed = shares[_FAST] * (y_fast - y_slow) + shares[_MEAN] * (mean - y_slow)
                    span.outputs[n] = y_slow + mixed
                    if weight > 0:
                        d = span.targets[n]
                        e_fast, e_slow, e_mean = d - y_fast, d - y_slow, d - mean
                        learned, max_weight = learned + 1, max(max_weight, weight)
                        relative = weight / max_weight if weight < max_weight else 1.0
                        scale = relative / (r[0].real + delta) if delta > 0 else 0.0
                        g, h = _STEPS[_FAST] * scale * e_fast, self.slow_step * scale * e_slow
                        rho = 1 / learned if learned < _BIAS_MEMORY else 1 / _BIAS_MEMORY
                        b_fast += relative * max(rho, rho_fast) * e_fast
                        b_slow += relative * max(rho, rho_slow) * e_slow
                        mean += relative * rho * e_mean
                        if learned > 1:  # the first error is the whole offset
                            max_target = max(max_target, squared(e_mean))
                            P_fast += (squared(e_fast) - P_fast) * (1 / ERROR_MEMORY)
                            P_slow += (squared(e_slow) - P_slow) * (1 / ERROR_MEMORY)
                            P_mean += (squared(e_mean) - P_mean) * (1 / ERROR_MEMORY)
                        if learned < 64 or learned & 15 == 0:
                            self.set_shares(P_fast, P_slow, P_mean)
                    f0, f1, f2 = f1 + g * r[1], f2 + g * r[2], f3 + g * r[3]
                    s0, s1, s2 = s1 + h * r[1], s2 + h * r[2], s3 + h * r[3]
                g0, g1, g2, g3, h0, h1, h2, h3 = g1, g2, g3, g, h1, h2, h3, h
            inputs.update(fast, first, g0, g1, g2, g3)
            inputs.update(slow, first, h0, h1, h2, h3)
        b[0], b[1], b[2], P[0], P[1], P[2] = b_fast, b_slow, mean, P_fast, P_slow, P_mean
        self.learned, self.max_target, self.max_weight = learned, max_target, max_weight

    @inline
    def set_shares(self, P_fast: float, P_slow: float, P_mean: float) -> None:
        least = min(P_fast, P_slow, P_mean)
        if max(P_fast, P_slow, P_mean) > 0:
            fast, slow, mean = _merit(least, P_fast), _merit(least, P_slow), _merit(least, P_mean)
            scale, shares = 1 / (fast + slow + mean), self.shares
            shares[_FAST], shares[_SLOW], shares[_MEAN] = scale * fast, scale * slow, scale * mean
            quiet = 2 * self.noise_floor / P_slow if P_slow > 2 * self.noise_floor else 1.0
            self.slow_step = _STEPS[_SLOW] * max(quiet, 0.1)

    @inline
    def next_renewal(self) -> int:
        """Return the count of learned samples at which the statistics are next renewed."""
        last = int(self.renewed_at)
        return last + min(max(last, 1), _PERIOD)

    @inline
    def measure(self, span: Span, start: int, most: int) -> int:
        """Add up to `most` learned samples to the sums. Return the sample after them."""
        stop = start
        while stop < len(span.outputs) and most > 0:
            most, stop = most - (span.weight(stop) > 0), stop + 1
        for c in range(self.channels):
            total, squares, mean = self.sums[c], self.squares[c], self.means[c]
            for n in range(start, stop):
                if span.weight(n) > 0:
                    z = span.line[np.uint64(span.end_of(n - 1) + c)] - mean
                    total, squares = total + z, squares + squared(z)
            self.sums[c], self.squares[c] = total, squares
        return stop

    @inline
    def total_variance(self) -> float:
        """Return the sum over the channels of the mean of v·z."""
        varying = largest = 0.0
        for variance in self.variances:
            varying, largest = varying + (variance > self.silence), max(largest, variance)
        return varying * largest

    @noinline
    def stage(self, span: Span, start: int, stop: int) -> None:
        """Lay out z and v. v is scaled by the largest variance, so for one channel it is z."""
        x = span.line[span.end_of(start) - len(self._padded) : span.end_of(stop + BLOCK - 2)]
        z, v, largest = self._lines[0, : len(x)], self._lines[-1, : len(x)], 0.0
        for variance in self.variances:
            largest = max(largest, variance)
        for c in range(self.channels):
            mean, variance = self.means[c], self.variances[c]
            scale = largest / variance if variance > self.silence else 0.0
            for t in range((len(self._padded) + c) % self.channels, len(x), self.channels):
                v[np.uint64(t)] = scale * (x[np.uint64(t)] - mean)
                z[np.uint64(t)] = x[np.uint64(t)] - mean
        self._inputs.stage(z, v, stop - start)

    @noinline
    def renew_statistics(self, span: Span, stop: int) -> None:
        """Pool the sums into the means and variances. The intercepts absorb the change."""
        count, places, channels = self.learned - self.renewed_at, self._inputs.places, self.channels
        share, lead = count / min(self.learned, MEMORY), len(places) - len(self.weights)
        for c in range(channels):
            old, change = self.means[c], self.sums[c] / count
            within = max(self.squares[c] / count - squared(change), 0.0) if count > 1 else 0.0
            earlier = self.variances[c] + share * squared(change)
            self.variances[c] = flushed((1 - share) * earlier + share * within)
            self.means[c], self.sums[c], self.squares[c] = old + share * change, 0.0, 0.0
            for m in range(2):
                response = 0.0
                for t in range(lead + c, len(places), channels):
                    response += self._members[m, places[np.uint64(t)]]
                self.intercepts[m] += response * (self.means[c] - old)
            # Before its first sample a channel is taken to have been at its mean, and not at 0.
            for k in range(self.heard, len(self.weights) // channels - 1):
                span.line[span.end_of(stop - 2 - k) + c] = self.means[c]
        self.renewed_at = self.learned

    @noinline
    def catch_up(self) -> None:
        """Give each member that is well behind the leader's weights."""
        P, b, leader = self.powers, self.intercepts, 0
        for m in range(3):  # a long silence would take these to slow subnormal numbers
            P[m], b[m] = flushed(P[m]), b[m] if squared(b[m]) else 0.0
            leader = m if P[m] < P[leader] else leader
        for m in range(2):
            is_behind = P[m] > _CATCH_UP[m if leader == _FAST else _FAST] * P[leader]
            self.behind_for[m] = self.behind_for[m] + 1 if is_behind else 0
            if self.behind_for[m] >= _PATIENCE:
                P[m], b[m] = P[leader], b[leader]
                if leader == _MEAN:
                    self._members[m] = 0.0
                else:
                    copy(self._members[leader], self._members[m])
        if self.learned > ERROR_MEMORY:
            self.noise_floor = min(P[_SLOW], 0.99 * self.noise_floor + 0.01 * P[_SLOW])

    @noinline
    def combine(self) -> None:
        """Bring the members back from the polyphase layout, and mix `weights` and `bias`."""
        members, shares, b = self.members, self.shares, self.intercepts
        for t, place in enumerate(self._inputs.places):
            fast, slow = self._members[_FAST, place], self._members[_SLOW, place]
            members[_FAST, t], members[_SLOW, t] = fast, slow
            self._padded[t] = shares[_FAST] * fast + shares[_SLOW] * slow
        bias = shares[_FAST] * b[_FAST] + shares[_SLOW] * b[_SLOW] + shares[_MEAN] * b[_MEAN]
        for c in range(self.channels):
            for t in range(c, len(self.weights), self.channels):
                bias -= 1.0 * self.weights[np.uint64(t)] * self.means[c]
        self.bias = bias


@inline
def _merit(least: float, power: float) -> Any:
    """Return (least/power)²⁴."""
    ratio = max(least / power, 1e-3) if power > 0 else 1.0
    cube = ratio * ratio * ratio
    sixth = cube * cube
    return (sixth * sixth) ** 2
