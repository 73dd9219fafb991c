"""Detecting hum with a harmonic comb on the periodogram. The score is a heuristic:

    score(f) = Σ max(0, L(k·f) − 3 − 10/√n)        over harmonics k = 1 … 8

L is a line's height in dB above the median of its surroundings, averaged over n frames.
Sharp pulses are weak there, so hum is also found where most of harmonics 9 to 29 stand out.
"""

from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats, Integers

NYQUIST_MARGIN = 2.0
"""In Hz. A harmonic any closer to half the rate can't be told from its mirror image."""

_SCORED_HARMONICS = 8
_HIGHER_HARMONICS = np.arange(9, 30)
_MEMORY = 8  # frames


class Detection(NamedTuple):
    mains: float
    frequency: float
    clearest: int
    """The index of the harmonic that stands highest above its surroundings."""


def tolerance(mains: float) -> float:
    """Return how far from its nominal frequency hum is looked for, in Hz."""
    return max(0.5, mains / 120)


def count_harmonics(rate: float, mains: float) -> int:
    """Return how many lie below half the rate."""
    return int((rate / 2 - NYQUIST_MARGIN) / mains)


def last_clear_harmonic(samples: Floats, rate: float, frequency: float) -> int:
    """Return the highest harmonic that stands out, alone or with its neighbours, or 0.

    In frames of 12 cycles, each harmonic's log power is compared with that halfway to the next.
    """
    length = round(12 * rate / frequency)
    frames = np.lib.stride_tricks.sliding_window_view(samples - samples.mean(), length)
    size, window = 2 << length.bit_length(), np.hanning(length) / (np.ptp(samples) or 1)
    spectra = np.abs(np.fft.rfft(frames[:: length * 2 // 3] * window, size))
    halves = np.arange(1, 2 * count_harmonics(rate, frequency) + 2) * (frequency / 2 * size / rate)
    levels = spectra[:, np.minimum(np.rint(halves).astype(int), size // 2)]
    levels = 20 * np.log10(levels + 3e-5 * length / 8).mean(axis=0)
    heights = levels[1::2] - (levels[:-1:2] + levels[2::2]) / 2
    is_clear = (heights > 10) | (np.convolve(heights, np.full(8, 1 / 8))[: len(heights)] > 3.5)
    return int(np.flatnonzero(is_clear).max(initial=-1)) + 1


class HumDetector:
    """Takes frames of `length` samples, and averages the heights of their spectral lines."""

    def __init__(self, rate: float, length: int, nominals: list[float]) -> None:
        # Sums of neighbouring samples keep the harmonics that are scored, for a shorter transform.
        self._group = max(1, int(rate / (8 * _SCORED_HARMONICS * max(nominals))))
        self._window = np.hanning(length // self._group)
        self._size = 1 << (3 * len(self._window)).bit_length()
        bins_per_hz = self._size * self._group / rate

        mains, k = np.array(nominals)[:, None], np.arange(1, _SCORED_HARMONICS + 1)
        self._nominals = nominals
        self._frequencies = np.array([m + tolerance(m) * np.linspace(-1, 1, 21) for m in nominals])
        self._is_below_nyquist = k <= np.array([[count_harmonics(rate, m)] for m in nominals])
        # These three are nominals × harmonics × bins of the spectrum.
        self._lines = self._bins(self._frequencies[:, None] * k[:, None] * bins_per_hz)
        around = (mains * k)[..., None] + np.linspace(-6, 6, 49)
        self._surroundings = self._bins(around * bins_per_hz)
        ends = self._frequencies[:, None, [0, 0, -1, -1]] * k[:, None]
        self._flanks = self._bins((ends + np.array([-1, -0.3, 0.3, 1])) * bins_per_hz)
        self._fine = np.array([m + tolerance(m) * np.linspace(-1, 1, 101) for m in nominals])
        is_held = count_harmonics(rate, self._fine.max()) >= _HIGHER_HARMONICS[-1]
        self._comb = (
            self._bins(self._fine[..., None] * _HIGHER_HARMONICS * bins_per_hz)
            if is_held
            else np.zeros(0, np.int64)
        )
        """Nominals × frequencies × the higher harmonics, if the rate holds them."""
        self._heights = np.zeros(self._lines.shape)
        self._frames = 0

    def detect(self, samples: Floats) -> Detection | None:
        """Return the hum that this frame and those before it show, if they show any."""
        samples = samples - samples[0]
        if not (peak := max(samples.max(), -samples.min())):
            return None
        groups = samples[-len(self._window) * self._group :].reshape(-1, self._group)
        sums = np.einsum("ij->i", groups) / (peak * self._group)
        spectrum = np.abs(np.fft.rfft((sums - sums.mean()) * self._window, self._size))
        # The rounding errors of a pure tone make lines too, but 90 dB below it.
        least = 3e-5 * len(sums) / 8
        lines, floor = spectrum[self._lines], np.sort(spectrum[self._surroundings])[..., 24:25]
        is_peak = lines.max(axis=2) >= spectrum[self._flanks].max(axis=2)  # not a tone's skirt
        heights = 20 * np.log10((lines + least) / (floor + least)) * is_peak[..., None]
        self._frames = min(self._frames + 1, _MEMORY)
        self._heights += (heights - self._heights) / self._frames

        by_chance = 3 + 10 / self._frames**0.5
        evidence = np.maximum(self._heights - by_chance, 0) * self._is_below_nyquist[..., None]
        # The notes of the scale miss the first four harmonics, but may hit one of the others.
        is_hum = evidence.sum(axis=1) - evidence[:, 4:].max(axis=1) > 3
        scores = evidence.sum(axis=1) * is_hum
        which, place = divmod(int(scores.argmax()), scores.shape[1])
        if not is_hum[which, place]:
            return self._detect_pulses(spectrum + least)
        clearest = int(evidence[which, :, place].argmax())
        return Detection(self._nominals[which], float(self._frequencies[which, place]), clearest)

    def _detect_pulses(self, spectrum: Floats) -> Detection | None:
        if not self._comb.size:
            return None
        lines = spectrum[self._comb]
        heights = lines / np.sort(lines, axis=1)[:, lines.shape[1] // 4, None]
        scores = np.sort(heights, axis=2)[..., heights.shape[2] // 4]  # three in four are higher
        which, place = divmod(int(scores.argmax()), scores.shape[1])
        if scores[which, place] < 3:
            return None
        frequency, clearest = self._fine[which, place], heights[which, place].argmax()
        return Detection(self._nominals[which], frequency, int(_HIGHER_HARMONICS[clearest]) - 1)

    def _bins(self, places: Floats) -> Integers:
        """Round to bins, and mirror those past half the rate."""
        bins = np.rint(places).astype(np.int64) % self._size
        return np.minimum(bins, self._size - bins)
