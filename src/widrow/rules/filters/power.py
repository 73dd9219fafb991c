"""The input's power in each bin, by which a frequency-domain rule divides its step."""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline
from widrow.jit.fft import Fourier, Parts
from widrow.jit.math import Samples, squared
from widrow.persist.schema import saved

_NARROW = 8
"""A narrow input has a bin with this many times the mean power."""


@dataclass
class Power(Record):
    """Σ|X|², blurred over three bins.

    The errors fill half a frame, so their spectrum leaks much further than that. Beside a moving
    tone, the leak is divided by nearly nothing, and the rule runs away. The remedy is to hold
    each bin above the input's own leak. That slows the rule a little, so it waits until needed.
    """

    leaks: Integers = field(metadata=saved("leak_guard"))
    """1 once the remedy is in use."""
    _bins: Floats
    """With the first and last repeated."""
    _leak: Parts

    @classmethod
    def start(cls, bins: int, precision: np.dtype[np.floating]) -> "Power":
        return cls(np.zeros(1, np.int64), np.zeros(bins + 2), np.zeros((2, bins), precision))

    @inline
    def measure(self, spectra: Parts) -> float:
        """Sum over all but the last axis of `spectra`. Return the mean over the bins."""
        S, mean = self._bins[1:-1], 0.0
        S[:] = 0
        for parts in spectra.reshape(-1, len(S)):
            for f in range(len(S)):
                S[f] += squared(parts[f])
        for f in range(len(S)):
            mean += S[f] / len(S)
        self._bins[0], self._bins[-1] = S[0], S[-1]
        return mean

    @inline
    def suspect_leak(self, mean: float) -> None:
        """Hear that the errors are too large. A narrow input is then to blame."""
        for f in range(len(self._bins)):
            self.leaks[0] |= self._bins[f] > _NARROW * mean

    @inline
    def spread(self, fourier: Fourier, frame: Samples, mean: float) -> None:
        """Convolve with Fejér's kernel, the leak of half a frame, by tapering the lags."""
        leak, half = self._leak, len(frame) // 2
        for f in range(leak.shape[1]):
            leak[0, f], leak[1, f] = self._bins[f + 1] / mean, 0  # so that single precision holds
        fourier.inverse(leak[0], leak[1], frame)
        for t in range(len(frame)):
            frame[t] *= abs(t - half) / half
        fourier.forward(frame, leak[0], leak[1])

    @inline
    def at(self, f: int, mean: float) -> float:
        S = self._bins
        return float(max((S[f] + S[f + 2]) / 4 + S[f + 1] / 2, mean * self._leak[0, f]))
