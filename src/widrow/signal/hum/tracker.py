"""Kalman tracking of a harmonic series: one phase θ, and a complex amplitude for each harmonic.

    hum(t) = Re Σ a[k]·exp(i·k·θ(t))

The signal is cut into hops of about 40 ms. After each, a Hann window over the last two measures
every harmonic, Kalman filters update θ and a[k], and their forecast is the hum of the next hop.
Where output can wait, a fixed-lag smoother then makes the hum of an earlier hop again.
"""

import cmath
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.jit import Record, elements, inline, kernel
from widrow.jit.math import squared
from widrow.signal.hum.detector import Detection, tolerance
from widrow.signal.trend import TrendKalman

Complexes = NDArray[np.complex128]

_FREQUENCY_NOISE = 0.001 * math.tau**2  # the variance that ω gains in a second
_SLOPE_NOISE = 0.003  # the variance that an amplitude's slope gains in a second, over amplitude²
_LEAKAGE = 1e-6  # the share of their power that harmonics spill into one another
_SMOOTHER_LAG = 0.5  # seconds
_SILENCE = 1e-100  # products of powers between this and its reciprocal stay finite


@dataclass
class Goertzel(Record):
    """Measures harmonics in the last two hops of a signal. Index k is harmonic k + 1."""

    window: Floats
    recent: Floats
    measured: Complexes
    _resonators: Floats

    @classmethod
    def start(cls, hop: int, harmonics: int) -> Self:
        window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)) ** 2 / hop
        return cls(
            window, np.zeros(2 * hop), np.zeros(harmonics, complex), np.zeros((3, harmonics))
        )

    @inline
    def analyse(self, phase: float, advance: float, expected: Complexes) -> None:
        """`phase` holds at the window's centre, and gains `advance` in a hop.

        Goertzel's resonators run side by side, so each sample costs a few vector operations.
        """
        x, window, hop = self.recent, self.window, len(self.window) // 2
        step, count = advance / hop, len(self.measured)
        gain, even, odd = self._resonators[0], self._resonators[1], self._resonators[2]
        for k in range(count):
            gain[k], even[k], odd[k] = 2 * math.cos((k + 1) * step), 0.0, 0.0
        mean = 0.0  # taken from x[0], so that a constant measures exactly 0
        for n in range(2 * hop):
            mean += window[n] * (x[n] - x[0])
        mean += x[0]
        for n in range(0, 2 * hop, 2):
            first, second = window[n] * (x[n] - mean), window[n + 1] * (x[n + 1] - mean)
            for k in range(count):
                even[k] = first - even[k] + gain[k] * odd[k]
                odd[k] = second - odd[k] + gain[k] * even[k]
        for k in range(count):
            at_end = 2 * (odd[k] - even[k] * cmath.exp(-1j * (k + 1) * step))
            self.measured[k] = at_end * cmath.exp(-1j * (k + 1) * (phase + step * (hop - 0.5)))

        # Near half the rate, the window also lets in the top harmonic's mirror image.
        bins = 2 * hop * (1 - count * step / math.pi)
        if bins < 3 and self.measured[-1] != 0:
            leak = np.sinc(bins) + (np.sinc(bins - 1) + np.sinc(bins + 1)) / 2
            self.measured[-1] += leak * (expected[-1] * cmath.exp(2j * count * phase)).conjugate()


@dataclass
class Oscillators(Record):
    """Makes a hop of hum at a time. Each starts where the last one ended, so nothing clicks."""

    hum: Floats
    last_phase: Floats
    last_amplitudes: Complexes
    _sums: Floats

    @classmethod
    def start(cls, hop: int, harmonics: int) -> Self:
        return cls(np.zeros(hop), np.zeros(1), np.zeros(harmonics, complex), np.zeros((4, hop)))

    @inline
    def synthesise(self, phase: float, advance: float, amplitudes: Complexes) -> None:
        """Glide to these amplitudes, and by about `advance` to this phase.

        Horner's rule in exp(iφ) sums them, for all samples side by side.
        """
        hop, last, sums = len(self.hum), self.last_amplitudes, self._sums
        share, cos, sin, real, imaginary = sums[0], sums[1], sums[2], self.hum, sums[3]
        advance += (phase - advance - self.last_phase[0] + math.pi) % math.tau - math.pi
        turn = cmath.exp(1j * advance / hop)
        wave = cmath.exp(1j * (self.last_phase[0] + advance / hop / 2))
        for n in range(hop):
            share[n], cos[n], sin[n] = (n + 0.5) / hop, wave.real, wave.imag
            real[n] = imaginary[n] = 0.0
            wave *= turn
        count = len(last)
        while count and last[count - 1] == amplitudes[count - 1] == 0:
            count -= 1
        for k in range(count - 1, -1, -1):
            start, change = last[k], amplitudes[k] - last[k]
            for n in range(hop):
                p = real[n] + start.real + share[n] * change.real
                q = imaginary[n] + start.imag + share[n] * change.imag
                real[n], imaginary[n] = p * cos[n] - q * sin[n], p * sin[n] + q * cos[n]
            last[k] = amplitudes[k]
        self.last_phase[0] = phase


@dataclass
class Tracker(Record):
    """Index k is harmonic k + 1. Values hold at the centre of the window."""

    goertzel: Goertzel
    forecast: Oscillators
    smoothed: Oscillators
    seconds: float
    """The length of a hop: whole cycles, so that each harmonic falls in the others' nulls."""
    unit: float
    """The signal's size at the start. Everything inside is in this unit."""
    lowest: float
    highest: float
    """The bounds on ω, in radians a second."""
    phase: TrendKalman
    amplitudes: TrendKalman
    gains: Floats
    """From 0 for an amplitude that may be noise, to 1 for one that stands far above its error."""
    past_gains: Floats
    last_error: Floats
    """The last innovation's power. It is 0 until the harmonic has been measured."""
    precision: Floats
    """The running mean of 1/noise, which the pauses between words and beats dominate."""
    bias: Complexes
    spread: Floats
    """The running means of the innovation and of its power."""
    steady: Floats
    """For how many seconds the innovation has kept its direction."""
    age: Floats
    counts: Integers
    filled, missing, missing_before = elements("counts", 3)
    """The samples in the window, and the gaps in its newer and its older hop."""
    held: Floats
    """The last sample less its hum, from which a gap is filled."""
    _noise: Floats
    _goal: Complexes

    @classmethod
    def start(
        cls, rate: float, detected: Detection, harmonics: int, unit: float, *, smooths: bool
    ) -> Self:
        frequency = detected.frequency
        hop = round(max(2, round(0.04 * frequency)) * rate / frequency)
        lag = int(_SMOOTHER_LAG * rate / hop) if smooths else 0
        phase = TrendKalman.zeros(1, lag, float)
        phase.slope[0], phase.slope_variance[0] = math.tau * frequency, (math.tau * 0.1) ** 2
        return cls(
            goertzel=Goertzel.start(hop, harmonics),
            forecast=Oscillators.start(hop, harmonics),
            smoothed=Oscillators.start(hop, harmonics),
            seconds=hop / rate,
            unit=unit,
            lowest=math.tau * (detected.mains - 2 * tolerance(detected.mains)),
            highest=math.tau * (detected.mains + 2 * tolerance(detected.mains)),
            phase=phase,
            amplitudes=TrendKalman.zeros(harmonics, lag, complex),
            gains=np.zeros(harmonics),
            past_gains=np.zeros((harmonics, lag)),
            last_error=np.zeros(harmonics),
            precision=np.zeros(harmonics),
            bias=np.zeros(harmonics, complex),
            spread=np.zeros(harmonics),
            steady=np.zeros(harmonics),
            age=np.zeros(1),
            counts=np.zeros(3, np.int64),
            held=np.zeros(1),
            _noise=np.zeros(harmonics),
            _goal=np.zeros(harmonics, complex),
        )

    @property
    def frequency(self) -> float:
        return float(self.phase.slope[0] / math.tau)

    @inline
    def end_hop(self) -> None:
        phase, a, T, z = self.phase, self.amplitudes, self.seconds, self.goertzel.measured
        phase.time_update(0, T, 1.0)
        phase.value[0] %= math.tau
        self.goertzel.analyse(phase.value[0], T * phase.slope[0], a.value)
        power = 0.0
        for k in range(len(z)):
            a.time_update(k, T, math.exp(-T / 5))
            power += squared(z[k])
            self.gains[k] = 0.0
        is_gap = 2 * (self.missing + self.missing_before) > len(self.forecast.hum)
        self.missing, self.missing_before = 0, self.missing
        if is_gap:  # the filters coast, and grow less sure
            phase.slope_variance[0] += _FREQUENCY_NOISE * T
            for k in range(len(z)):
                a.slope_variance[k] += _SLOPE_NOISE * T * squared(a.value[k])
                self.gains[k] = _wiener_gain(a.value[k], a.variance[k])
        elif _SILENCE < power < 1 / _SILENCE:
            self.age[0] += T
            phase.slope_variance[0] += _FREQUENCY_NOISE * T
            for k in range(len(z)):
                self.estimate_noise(k, _LEAKAGE * power)
                self.detect_jump(k)
            turn = self.update_phase()
            for k in range(len(z)):
                a.measurement_update(
                    k, z[k] * cmath.exp(-1j * (k + 1) * turn) - a.value[k], self._noise[k]
                )
                self.gains[k] = _wiener_gain(a.value[k], a.variance[k])
        for k in range(len(z)):
            self._goal[k] = self.gains[k] * (a.value[k] + 2 * T * a.slope[k])
        advance = T * phase.slope[0]
        self.forecast.synthesise(phase.value[0] + 2 * advance, advance, self._goal)

    @inline
    def smooth_hop(self) -> None:
        """Remake the hop that ends at the oldest values, with all that has been measured since."""
        for k in range(len(self.gains)):
            self._goal[k] = self.past_gains[k, 0] * self.amplitudes.past[k, 0]
            for j in range(self.past_gains.shape[1] - 1):
                self.past_gains[k, j] = self.past_gains[k, j + 1]
            self.past_gains[k, -1] = self.gains[k]
        advance = self.seconds * self.phase.slope[0]
        self.smoothed.synthesise(self.phase.past[0, 0], advance, self._goal)

    @inline
    def estimate_noise(self, k: int, leakage: float) -> None:
        """Set the measurement noise and the process noise from the innovations. A heuristic."""
        a, T, z = self.amplitudes, self.seconds, self.goertzel.measured[k]
        error = squared(z - a.value[k]) + leakage
        if self.last_error[k] == 0:
            a.variance[k], self.last_error[k], self.precision[k] = 10 * error, error, 1 / error
        noise, self.last_error[k] = (error + self.last_error[k]) / 2, error
        self.precision[k] += T * (1 / noise - self.precision[k])
        self._noise[k] = noise + 1 / self.precision[k]
        a.variance[k] += 0.01 * T / self.precision[k]
        a.slope_variance[k] += _SLOPE_NOISE * T * squared(a.value[k])

    @inline
    def detect_jump(self, k: int) -> None:
        """Raise the variance of an amplitude whose innovation keeps its direction. A heuristic."""
        a, T = self.amplitudes, self.seconds
        pace = 1 - math.exp(-T / 0.15)
        self.bias[k] += pace * (self.goertzel.measured[k] - a.value[k] - self.bias[k])
        self.spread[k] += pace * (self.last_error[k] - self.spread[k])
        jump = squared(self.bias[k])
        self.steady[k] = self.steady[k] + T if jump > 0.7 * self.spread[k] else 0.0
        # A stop or a splice misses by at most twice the amplitude. More may be a held note, so
        # it has to last, and longest where there was no hum. A young tracker knows no better.
        wait = 1 if _wiener_gain(a.value[k], a.variance[k]) > 0.9 else 4
        if jump < 5 * squared(a.value[k]) or self.age[0] < 2:
            wait = 0
        if self.steady[k] > wait:
            a.variance[k] = max(a.variance[k], jump)

    @inline
    def update_phase(self) -> float:
        """Update θ from the harmonics' phase errors, weighted by precision. Return its change."""
        phase, a = self.phase, self.amplitudes
        precision, pull, before = 0.0, 0.0, phase.value[0]
        for k in range(len(a.value)):
            u = 2 * _wiener_gain(a.value[k], a.variance[k]) / (self._noise[k] + a.variance[k])
            precision += u * (k + 1) ** 2 * squared(a.value[k])
            pull += u * (k + 1) * (self.goertzel.measured[k] * a.value[k].conjugate()).imag
        if precision > 0:
            phase.measurement_update(0, pull / precision, 1 / precision)
            phase.slope[0] = min(max(phase.slope[0], self.lowest), self.highest)
        return float(phase.value[0] - before)


@inline
def _wiener_gain(amplitude: complex, variance: float) -> float:
    """Return max(0, 1 − 4·variance/|amplitude|²), which leaves absent harmonics alone."""
    return 1 - 4 * variance / squared(amplitude) if squared(amplitude) > 4 * variance else 0.0


@kernel
def track(tracker: Tracker, samples: Floats, hum: Floats) -> None:
    """Write the hum of each sample, as forecast from the hops before its own.

    `hum` ends where `samples` does, and may start earlier. A tracker with a lag goes back over it.
    """
    recent, unit, lag = tracker.goertzel.recent, tracker.unit, tracker.phase.past.shape[1]
    hop, filled, first = len(recent) // 2, tracker.filled, len(hum) - len(samples)
    for n in range(len(samples)):
        forecast = tracker.forecast.hum[max(filled - hop, 0)]
        recent[filled], hum[first + n] = samples[n] / unit, forecast * unit
        if math.isnan(samples[n]):
            recent[filled] = forecast + tracker.held[0]
            tracker.missing += 1
        else:
            tracker.held[0] = recent[filled] - forecast
        filled += 1
        if filled < 2 * hop:
            continue
        tracker.end_hop()
        for j in range(hop):
            recent[j] = recent[hop + j]
        filled = hop
        if lag:
            tracker.smooth_hop()
            start = first + n + 1 - (lag + 2) * hop
            for j in range(max(-start, 0), hop):
                hum[start + j] = tracker.smoothed.hum[j] * unit
    tracker.filled = filled
