"""Time-delay estimation by GCC-PHAT (Knapp and Carter, 1976).

    r = irfft(Σ λ^age · D·conj(X) / |D·conj(X)|)

D and X are a frame's spectra of the microphone and the reference. The phase transform whitens
them, so that r has a sharp peak at each arrival. The test for a clear peak is a heuristic.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from widrow.arrays import Floats

_FORGETTING = 0.7
_CLEAR_PEAK = 8  # times the correlation's RMS, which chance does not reach


class GCCPHAT:
    """Takes a frame every `span` samples, and searches lags from 0 to `span`."""

    def __init__(self, rate: float, references: int) -> None:
        self.span: int = 2 ** math.ceil(math.log2(rate / 2))
        self._taper = np.hanning(self.span).astype(np.float32)
        self._phases = np.zeros((references, self.span + 1), np.complex64)

    def reset(self) -> None:
        """Forget the earlier frames."""
        self._phases[:] = 0

    def estimate(self, signal: Floats, references: Floats) -> int | None:
        """Take the stream's latest samples. Return the lag of the first strong arrival, if any."""
        span = self.span
        late = np.zeros(2 * span, np.float32)
        late[span:] = self._taper * _standardized(signal[-span:])
        cross = fft.rfft(late) * fft.rfft(_standardized(references[:, -2 * span :])).conj()
        if not cross.any():
            return None
        self._phases *= _FORGETTING
        self._phases += cross * (1 / (np.abs(cross) + 1e-30))
        onsets = [
            int(np.argmax(match >= match.max() / 2))
            for match in np.abs(fft.irfft(self._phases)[:, :span])
            if match.max() > _CLEAR_PEAK * np.sqrt(np.mean(match**2))
        ]
        return min(onsets, default=None)


def _standardized(samples: Floats) -> NDArray[Any]:
    """Centre and scale each row, so that single precision holds it. A constant one becomes 0."""
    low, high = samples.min(axis=-1, keepdims=True), samples.max(axis=-1, keepdims=True)
    scale = (high > low) / np.maximum(high - low, 1e-100)
    return np.asarray((samples - samples.mean(axis=-1, keepdims=True)) * scale, np.float32)
