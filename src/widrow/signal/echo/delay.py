"""Time-delay estimation by GCC-PHAT (Knapp and Carter, 1976).

    r = irfft(Σ λ^age · D·conj(X) / |D·conj(X)|)

D and X are a frame's spectra of the microphone and the reference. The phase transform whitens
them, so that r has a sharp peak at each arrival. The test for a clear peak is a heuristic.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from widrow.arrays import Floats

_FORGETTING = 0.7
_CLEAR_PEAK = 8  # times the correlation's RMS, which chance does not reach
_LEAD_SECONDS = 0.008
_COARSE_RATE, _FRAME_SECONDS = 4000, 2.0  # of the search in a recording


def lead_and_slack(rate: float, taps: int) -> tuple[int, int]:
    """Return the taps to keep before the first arrival, and the most that may lie idle there."""
    lead = min(round(_LEAD_SECONDS * rate), taps // 4)
    return lead, max(2 * lead, taps // 8)


class GCCPHAT:
    """For a live stream: takes a frame every `span` samples, and searches lags up to `span`."""

    def __init__(self, rate: float, references: int) -> None:
        self.span: int = 2 ** math.ceil(math.log2(rate / 2))
        self._taper = np.hanning(self.span).astype(np.float32)
        # Drift smears the higher frequencies, so they weigh less.
        self._weights = np.float32(1 / np.hypot(1, fft.rfftfreq(2 * self.span, 1 / rate) / 2000))
        self._phases = np.zeros((references, self.span + 1), np.complex64)

    def reset(self) -> None:
        """Forget the earlier frames."""
        self._phases[:] = 0

    def estimate(self, signal: Floats, references: Floats) -> int | None:
        """Take the stream's latest samples. Return the lag of the first strong arrival, if any."""
        span = self.span
        frame = np.zeros(2 * span, np.float32)
        frame[span:] = self._taper * _standardized(signal[-span:])
        phases = _phase_transform(frame, _standardized(references[:, -2 * span :]))
        if not phases.any():
            return None
        self._phases *= _FORGETTING
        self._phases += self._weights * phases
        return _first_arrival(fft.irfft(self._phases)[:, :span], span, span)


class Arrival(NamedTuple):
    """The lag of the echo's first arrival, in the frame from `start` to `stop`."""

    start: int
    stop: int
    lag: int


def find_arrivals(signal: Floats, references: Floats, rate: float, taps: int) -> list[Arrival]:
    """For a recording: search each frame, or if none is clear alone, then their sum.

    `references` reaches equally far past each end of `signal`. All those lags are searched,
    at a lower rate.
    """
    step = max(min(int(rate // _COARSE_RATE), lead_and_slack(rate, taps)[0] // 4), 1)
    margin = (references.shape[1] - len(signal)) // 2
    frames = max(round(len(signal) / rate / _FRAME_SECONDS), 1)
    lags, length = 2 * margin // step, len(signal) // step // frames
    if not length:
        return []
    signal, references = _decimated(signal, step), _decimated(references, step)
    size, taper = fft.next_fast_len(lags + length, real=True), np.minimum(8 * np.hanning(length), 1)
    frame, total = np.zeros(size, np.float32), np.zeros((len(references), lags), np.float32)
    reaches, found = (taps // 2 // step, int(rate / 2 / step)), []
    for start in range(0, frames * length, length):
        frame[lags : lags + length] = taper * signal[start : start + length]
        phases = _phase_transform(frame, references[:, start : start + lags + length])
        correlations = fft.irfft(phases, size)[:, :lags]
        total += correlations
        found.append((start, start + length, _first_arrival(correlations, *reaches)))
    if all(lag is None for *_, lag in found):
        found = [(0, len(signal), _first_arrival(total, *reaches))]
    return [Arrival(a * step, b * step, k * step - margin) for a, b, k in found if k is not None]


def _phase_transform(frame: NDArray[Any], references: NDArray[Any]) -> NDArray[Any]:
    cross = fft.rfft(frame) * fft.rfft(references, len(frame)).conj()
    return np.asarray(cross * (1 / np.sqrt(cross.real**2 + cross.imag**2 + 1e-30)))


def _first_arrival(correlations: NDArray[Any], before: int, around: int) -> int | None:
    """Return the first peak that is half as high as a clear one, and at most `before` earlier.

    A peak is clear if it stands out from the lags within `around` of it.
    """
    onsets = []
    for r in np.abs(correlations):
        peak = int(r.argmax())
        if r[peak] > _CLEAR_PEAK * np.sqrt(np.mean(r[max(peak - around, 0) : peak + around] ** 2)):
            first = max(peak - before, 0)
            near = r[first : peak + 1]
            is_top = (near >= r[peak] / 2) & (np.diff(near, append=0) <= 0)
            onsets.append(first + int(is_top.argmax()))
    return min(onsets, default=None)


def _decimated(samples: Floats, step: int) -> NDArray[Any]:
    """Sum each `step` samples. The frequencies that alias still correlate."""
    whole = samples[..., : samples.shape[-1] // step * step]
    return _standardized(np.einsum("...i->...", whole.reshape(*whole.shape[:-1], -1, step)))


def _standardized(samples: Floats) -> NDArray[Any]:
    """Centre and scale each row, so that single precision holds it. A constant one becomes 0."""
    low, high = samples.min(axis=-1, keepdims=True), samples.max(axis=-1, keepdims=True)
    scale = (high > low) / np.maximum(high - low, 1e-100)
    return np.asarray((samples - samples.mean(axis=-1, keepdims=True)) * scale, np.float32)
