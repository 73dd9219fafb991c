"""From samples to the complex amplitudes of a frequency's harmonics, and back."""

import cmath
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.jit import Record, inline

Complexes = NDArray[np.complex128]


@dataclass
class Analyser(Record):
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
class Synthesiser(Record):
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
