"""Signals as checked arrays of samples, or of samples × channels."""

from typing import Any

import numpy as np

from widrow.errors import InputError, quoted
from widrow.io.table import is_number
from widrow.jit.math import Samples, largest_sample

MOST_CHANNELS = 1024


def as_samples(name: str, signal: Any, *, real: bool = False, gaps: bool = False) -> Samples:
    """Keep single precision, and make anything else double. `gaps` lets NaN pass."""
    samples = _as_array(name, signal)
    if real and samples.dtype.kind == "c":
        raise InputError(f"{name} is complex, but must be real. Pass its real part.")
    if samples.ndim not in (1, 2) or 0 in samples.shape[1:]:
        raise InputError(
            f"{name} has shape {samples.shape}. Pass an array of samples, or samples × channels."
        )
    if samples.ndim == 2 and samples.shape[1] > MOST_CHANNELS:
        raise InputError(
            f"{name} has {samples.shape[1]:,} channels, and may have up to {MOST_CHANNELS:,}."
            " If each row is a channel, transpose it."
        )
    samples = np.require(samples, requirements=["C", "A"])
    _check_sizes(name, samples, gaps)
    return samples


def _as_array(name: str, signal: Any) -> Samples:
    try:
        array = np.asarray(signal)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Give each every channel.") from None
    if array.dtype.kind not in "biufc":
        for place, cell in np.ndenumerate(np.atleast_1d(array)):
            if not (cell is None or is_number(cell) or isinstance(cell, complex)):
                problem = f"{name} holds {quoted(cell)}, which is not a number. Fix the sample."
                raise InputError(problem, row=place[0])
        array = array.astype(complex if any(map(np.iscomplexobj, array.flat)) else float)
    if array.dtype not in (np.float32, np.complex64):
        array = array.astype(complex if array.dtype.kind == "c" else float, copy=False)
    return np.where(signal.mask, np.nan, array) if np.ma.isMaskedArray(signal) else array


def _check_sizes(name: str, samples: Samples, gaps: bool) -> None:
    limit, parts = largest_sample(samples.dtype), samples.view(samples.real.dtype)
    if not parts.size or (-limit <= parts.min() and parts.max() <= limit):
        return
    is_wrong = ~((np.abs(samples.real) <= limit) & (np.abs(samples.imag) <= limit))
    if gaps:
        is_wrong &= ~np.isnan(samples)
    if is_wrong.any():
        place = np.unravel_index(is_wrong.argmax(), samples.shape)
        channel = f" in channel {place[1]}" if samples.ndim == 2 else ""
        raise InputError(
            f"{name} is {samples[place]:g}{channel}, but must be finite and within ±{limit:g}."
            " Fix the sample, or put 0 in its place.",
            row=int(place[0]),
        )


class SampleQueue:
    """Samples × channels, first in and first out."""

    def __init__(self, channels: int) -> None:
        self._blocks: list[Samples] = [np.zeros((0, channels))]

    def __len__(self) -> int:
        return sum(map(len, self._blocks))

    def add(self, block: Samples) -> None:
        self._blocks.append(block)

    def peek(self, count: int) -> Samples:
        """Return the oldest `count` samples, or all if there are fewer."""
        if count and len(self._blocks) > 1:
            self._blocks = [np.concatenate(self._blocks)]
        return self._blocks[0][:count]

    def take(self, count: int) -> Samples:
        """Remove and return what `peek` would."""
        oldest = self.peek(count)
        self._blocks[0] = self._blocks[0][count:]
        return oldest
