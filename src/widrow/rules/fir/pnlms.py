"""Proportionate NLMS."""

from dataclasses import dataclass

from widrow.jit import inline
from widrow.jit.math import magnitude, squared
from widrow.losses import Squared
from widrow.rules.fir.base import FilterLearner, FilterSpec, Span
from widrow.rules.fir.step_control import DROP, FAIL, GradientFilter
from widrow.rules.sgd.nlms import NormalizedRule


@dataclass(frozen=True)
class PNLMS(NormalizedRule):
    """Benesty and Gay's proportionate NLMS, for a response that is mostly zeros.

        g = ½/taps + ½·|w|/Σ|w|;   w ← w + step_size · e · g·conj(x) / Σ g·|x|²

    Large weights move fastest. In pauses it slows as `NLMS` does. Costs O(taps) a sample.

    >>> wd.Filter(2, PNLMS(1)).learn([1, 0, 1], [2, 0, 2]).error
    array([2., 0., 0.])
    """

    def start_filter(self, spec: FilterSpec) -> FilterLearner:
        return Proportionate(**spec.common(), throttle=self.throttle(spec, Squared()))


@dataclass(kw_only=True)
class Proportionate(GradientFilter):
    @inline
    def step(self, span: Span, n: int) -> bool:
        w, window, weight = self.weights, span.window(n, len(self.weights)), span.weight(n)
        x, y = window.values, window.times(w)
        span.outputs[n] = y
        size = energy = weighted = 0.0
        for t in range(len(w)):
            size += magnitude(w[t])
            energy += squared(x[t])
            weighted += magnitude(w[t]) * squared(x[t])
        if not self.throttle.learns(weight, energy):
            return True
        pace = self.throttle.pace()
        gain, pace, verdict = self.throttle.gain_for(pace, y, span.targets[n], weight, energy)
        if verdict == FAIL:
            return False
        if verdict == DROP:
            w[:] = 0
        else:
            even, share = 1 / len(w), 1 / size if size > 1e-290 else 0.0
            gain *= energy / (even * energy + share * weighted)
            for t in range(len(w)):
                w[t] += (even + share * magnitude(w[t])) * gain * x[t].conjugate()
        self.throttle.keep(pace)
        return True
