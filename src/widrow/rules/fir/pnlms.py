"""Improved proportionate NLMS (IPNLMS), with α = 0."""

from dataclasses import dataclass

from widrow.jit import inline
from widrow.jit.math import magnitude, squared
from widrow.linalg.vectors import dot
from widrow.losses import Squared
from widrow.rules.fir.base import FilterLearner, FilterSpec, Span
from widrow.rules.fir.step_control import GradientFilter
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
        return FirPNLMS(spec, self.control(spec, Squared()))


@dataclass(init=False)
class FirPNLMS(GradientFilter):
    @inline
    def step(self, span: Span, n: int) -> bool:
        w, x, weight = self.weights, span.window(n, len(self.weights)).values, span.weight(n)
        y = span.outputs[n] = dot(w, x)
        l1_norm = energy = weighted = 0.0
        for t in range(len(w)):
            l1_norm += magnitude(w[t])
            energy += squared(x[t])
            weighted += magnitude(w[t]) * squared(x[t])
        if not self.control.learns(weight, energy):
            return True
        state = self.control.load()
        if self.control.must_reset(state, y, weight, energy):
            w[:] = y = span.outputs[n] = l1_norm = 0.0
        gain, state, is_stable = self.control.gain(state, y, span.targets[n], weight, energy)
        if not is_stable:
            return False
        # g[t] = even + share·|w[t]|, and Σ g·|x|² takes the place of NLMS's ‖x‖².
        even, share = 1 / len(w), 1 / l1_norm if l1_norm > 1e-290 else 0.0
        gain *= energy / (even * energy + share * weighted)
        for t in range(len(w)):
            w[t] += (even + share * magnitude(w[t])) * gain * x[t].conjugate()
        self.control.store(state)
        return True
