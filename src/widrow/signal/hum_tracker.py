"""Following hum whose frequency is known roughly: one phase, and an amplitude for each harmonic.

    hum(t) = Re Σ a[k]·exp(i·k·θ(t))

The signal is cut into hops of about 40 ms. After each, a window over the last two measures every
harmonic, Kalman filters correct θ and a[k], and their forecast is the hum of the next hop.
Where output can wait, the hum of an earlier hop is then made again from smoothed values.
"""

import cmath
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, kernel
from widrow.jit.math import squared
from widrow.signal.hum_search import Sighting, count_harmonics, leeway
from widrow.signal.hum_trends import Trends
from widrow.signal.hum_waves import Analyser, Complexes, Synthesiser

_WANDER = 0.001 * math.tau**2  # the variance that ω gains in a second
_SWELL = 0.003  # the variance that an amplitude's slope gains in a second, over amplitude²
_LEAKAGE = 1e-6  # the share of their power that harmonics spill into one another
_HINDSIGHT = 0.5  # seconds
_SILENCE = 1e-100  # products of powers between this and its reciprocal stay finite


@dataclass
class Tracker(Record):
    """Index k is harmonic k + 1. Values hold at the centre of the window."""

    analyser: Analyser
    forecast: Synthesiser
    hindsight: Synthesiser
    seconds: float
    """The length of a hop: whole cycles, so that each harmonic falls in the others' nulls."""
    unit: float
    """The signal's size at the start. Everything inside is in this unit."""
    lowest: float
    highest: float
    """The bounds on ω, in radians a second."""
    phase: Trends
    amplitudes: Trends
    trust: Floats
    """From 0 for an amplitude that may be noise, to 1 for one that stands far above its error."""
    past_trust: Floats
    last_miss: Floats
    """The last innovation's power. It is 0 until the harmonic has been measured."""
    calm: Floats
    """The running mean of 1/noise, which the pauses between words and beats dominate."""
    bias: Complexes
    spread: Floats
    """The running means of the innovation and of its power."""
    steady: Floats
    """For how many seconds the innovation has kept its direction."""
    age: Floats
    filled: Integers
    _noise: Floats
    _goal: Complexes

    @classmethod
    def start(cls, rate: float, seen: Sighting, unit: float, *, looks_back: bool) -> Self:
        frequency, harmonics = seen.frequency, count_harmonics(rate, seen.mains)
        hop = round(max(2, round(0.04 * frequency)) * rate / frequency)
        lag = int(_HINDSIGHT * rate / hop) if looks_back else 0
        phase = Trends.zeros(1, lag, float)
        phase.slope[0], phase.slope_variance[0] = math.tau * frequency, (math.tau * 0.1) ** 2
        return cls(
            analyser=Analyser.start(hop, harmonics),
            forecast=Synthesiser.start(hop, harmonics),
            hindsight=Synthesiser.start(hop, harmonics),
            seconds=hop / rate,
            unit=unit,
            lowest=math.tau * (seen.mains - 2 * leeway(seen.mains)),
            highest=math.tau * (seen.mains + 2 * leeway(seen.mains)),
            phase=phase,
            amplitudes=Trends.zeros(harmonics, lag, complex),
            trust=np.zeros(harmonics),
            past_trust=np.zeros((harmonics, lag)),
            last_miss=np.zeros(harmonics),
            calm=np.zeros(harmonics),
            bias=np.zeros(harmonics, complex),
            spread=np.zeros(harmonics),
            steady=np.zeros(harmonics),
            age=np.zeros(1),
            filled=np.zeros(1, np.int64),
            _noise=np.zeros(harmonics),
            _goal=np.zeros(harmonics, complex),
        )

    @property
    def frequency(self) -> float:
        return float(self.phase.slope[0] / math.tau)

    @inline
    def end_hop(self) -> None:
        phase, a, T, z = self.phase, self.amplitudes, self.seconds, self.analyser.measured
        phase.coast(0, T, 1.0)
        phase.value[0] %= math.tau
        self.analyser.analyse(phase.value[0], T * phase.slope[0], a.value)
        power = 0.0
        for k in range(len(z)):
            a.coast(k, T, math.exp(-T / 5))
            power += squared(z[k])
            self.trust[k] = 0.0
        if _SILENCE < power < 1 / _SILENCE:
            self.age[0] += T
            phase.slope_variance[0] += _WANDER * T
            for k in range(len(z)):
                self.judge_noise(k, _LEAKAGE * power)
                self.allow_for_jump(k)
            turn = self.correct_phase()
            for k in range(len(z)):
                a.steer(k, z[k] * cmath.exp(-1j * (k + 1) * turn) - a.value[k], self._noise[k])
                self.trust[k] = _trust(a.value[k], a.variance[k])
        for k in range(len(z)):
            self._goal[k] = self.trust[k] * (a.value[k] + 2 * T * a.slope[k])
        advance = T * phase.slope[0]
        self.forecast.synthesise(phase.value[0] + 2 * advance, advance, self._goal)

    @inline
    def look_back(self) -> None:
        """Remake the hop that ends at the oldest values, with all that has been measured since."""
        for k in range(len(self.trust)):
            self._goal[k] = self.past_trust[k, 0] * self.amplitudes.past[k, 0]
            for j in range(self.past_trust.shape[1] - 1):
                self.past_trust[k, j] = self.past_trust[k, j + 1]
            self.past_trust[k, -1] = self.trust[k]
        advance = self.seconds * self.phase.slope[0]
        self.hindsight.synthesise(self.phase.past[0, 0], advance, self._goal)

    @inline
    def judge_noise(self, k: int, leakage: float) -> None:
        """Judge how noisy a measurement is, and how far its amplitude may have moved."""
        a, T, z = self.amplitudes, self.seconds, self.analyser.measured[k]
        miss = squared(z - a.value[k]) + leakage
        if self.last_miss[k] == 0:
            a.variance[k], self.last_miss[k], self.calm[k] = 10 * miss, miss, 1 / miss
        noise, self.last_miss[k] = (miss + self.last_miss[k]) / 2, miss
        self.calm[k] += T * (1 / noise - self.calm[k])
        self._noise[k] = noise + 1 / self.calm[k]
        a.variance[k] += 0.01 * T / self.calm[k]
        a.slope_variance[k] += _SWELL * T * squared(a.value[k])

    @inline
    def allow_for_jump(self, k: int) -> None:
        """Reopen an amplitude whose innovation keeps its direction, as noise would not."""
        a, T = self.amplitudes, self.seconds
        pace = 1 - math.exp(-T / 0.15)
        self.bias[k] += pace * (self.analyser.measured[k] - a.value[k] - self.bias[k])
        self.spread[k] += pace * (self.last_miss[k] - self.spread[k])
        jump = squared(self.bias[k])
        self.steady[k] = self.steady[k] + T if jump > 0.7 * self.spread[k] else 0.0
        # A stop or a splice misses by at most twice the amplitude. More may be a held note, so
        # it has to last, and longest where there was no hum. A young tracker knows no better.
        wait = 1 if _trust(a.value[k], a.variance[k]) > 0.9 else 4
        if jump < 5 * squared(a.value[k]) or self.age[0] < 2:
            wait = 0
        if self.steady[k] > wait:
            a.variance[k] = max(a.variance[k], jump)

    @inline
    def correct_phase(self) -> float:
        """Pool what the harmonics say of θ, each by its precision. Return the change in θ."""
        phase, a = self.phase, self.amplitudes
        precision, pull, before = 0.0, 0.0, phase.value[0]
        for k in range(len(a.value)):
            u = 2 * _trust(a.value[k], a.variance[k]) / (self._noise[k] + a.variance[k])
            precision += u * (k + 1) ** 2 * squared(a.value[k])
            pull += u * (k + 1) * (self.analyser.measured[k] * a.value[k].conjugate()).imag
        if precision > 0:
            phase.steer(0, pull / precision, 1 / precision)
            phase.slope[0] = min(max(phase.slope[0], self.lowest), self.highest)
        return float(phase.value[0] - before)


@inline
def _trust(amplitude: complex, variance: float) -> float:
    return 1 - 4 * variance / squared(amplitude) if squared(amplitude) > 4 * variance else 0.0


@kernel
def follow(tracker: Tracker, samples: Floats, hum: Floats) -> None:
    """Write the hum of each sample, as forecast from the hops before its own.

    `hum` ends where `samples` does, and may start earlier. A tracker with a lag goes back over it.
    """
    recent, unit, lag = tracker.analyser.recent, tracker.unit, tracker.phase.past.shape[1]
    hop, filled, first = len(recent) // 2, tracker.filled[0], len(hum) - len(samples)
    for n in range(len(samples)):
        recent[filled] = samples[n] / unit
        hum[first + n] = tracker.forecast.hum[max(filled - hop, 0)] * unit
        filled += 1
        if filled < 2 * hop:
            continue
        tracker.end_hop()
        for j in range(hop):
            recent[j] = recent[hop + j]
        filled = hop
        if lag:
            tracker.look_back()
            start = first + n + 1 - (lag + 2) * hop
            for j in range(max(-start, 0), hop):
                hum[start + j] = tracker.hindsight.hum[j] * unit
    tracker.filled[0] = filled
