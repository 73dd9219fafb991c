"""Eleven real calls from Microsoft's Acoustic Echo Cancellation Challenge, in ../shared."""

from typing import Any

import numpy as np
import soundfile
from scipy.signal import butter, sosfilt

from benchmarks.scenes import SHARED

RATE = 16_000


def real_calls() -> list[tuple[Any, Any]]:
    """Return each call's microphone and loudspeaker. Only the far end talks."""
    microphones = sorted((SHARED / "data/echo").glob("*_mic.flac"))
    pairs = ((path, path.with_name(path.name.replace("_mic", "_far"))) for path in microphones)
    return [(soundfile.read(mic)[0], soundfile.read(far)[0]) for mic, far in pairs]


def removed_from(before: Any, after: Any) -> float:
    """Return the decibels removed above 200 Hz, over the whole call."""
    above = sosfilt(butter(4, 200, "highpass", fs=RATE, output="sos"), [before, after])
    return float(10 * np.log10(np.divide(*np.sum(above**2, axis=1))))
