"""Taking the echo of a reference out of a signal, whole or live."""

import math
from typing import Any

import numpy as np

from widrow.errors import InputError
from widrow.io.samples import as_samples
from widrow.jit.math import Samples
from widrow.settings import number
from widrow.signal.echo_microphone import Microphone
from widrow.threads import in_order

_rate = number("a number of Hz, above 0 and at most 384,000", lambda value: 0 < value <= 384e3)
_tail = number("a number of seconds, from 0.001 to 4", lambda value: 0.001 <= value <= 4)

_BLOCK_SECONDS = 0.016
_LEAST_PACE = 1000.0
"""A slower signal is cancelled as if at this rate, since learning takes samples and not seconds."""
_MOST_LOUDSPEAKERS = 8


def cancel(signal: Any, reference: Any, rate: float, *, tail: float = 0.256) -> Samples:
    """Return `signal` without what `reference` explains, such as a loudspeaker's echo.

    Both are samples, or samples × channels, at `rate` Hz. `tail` is how many seconds of the
    echo to model, after a delay of up to half a second that is found on the way. The result
    lines up with `signal`. Single precision is kept, and anything else becomes double.

    >>> played = np.random.default_rng(0).normal(size=48_000)
    >>> heard = np.convolve(played, [0, 0.5, -0.3, 0.1])[:48_000]
    >>> cleaned = wd.cancel(heard, played, 16_000)
    >>> bool(cleaned[-8000:].std() < 0.01 * heard.std())
    True
    """
    return EchoCanceller(rate, tail=tail)._process(signal, reference, is_last=True)


class EchoCanceller:
    """`cancel` for a live stream. How the stream is cut into blocks changes nothing.

    >>> canceller = wd.EchoCanceller(16_000)
    >>> played = np.random.default_rng(0).normal(size=1000)
    >>> len(canceller.process(0.5 * played, played)), len(canceller.flush()), canceller.latency
    (768, 232, 255)
    """

    def __init__(self, rate: float, *, tail: float = 0.256) -> None:
        self._rate = _rate("rate", rate)
        self._taps = max(round(_tail("tail", tail) * self._rate), 1)
        self._pace = max(self._rate, _LEAST_PACE)
        self._block: int = 2 ** round(math.log2(_BLOCK_SECONDS * self._pace))
        self._microphones: list[Microphone] = []
        self._held: tuple[Samples, Samples] | None = None
        """The signal and the reference that don't fill a block yet. None between streams."""
        self._nothing: Samples = np.zeros(0)
        """No samples, with the output's channels and precision."""

    @property
    def latency(self) -> int:
        """The most samples that `process` holds back."""
        return self._block - 1

    @property
    def delay(self) -> float | None:
        """Seconds from the reference to its first echo in any channel, or None until found."""
        onsets = [m.onset for m in self._microphones if m.onset is not None]
        return min(onsets) / self._rate if onsets else None

    def process(self, signal: Any, reference: Any) -> Samples:
        """Take as many samples of each, and return the cleaned samples that are ready."""
        return self._process(signal, reference, is_last=False)

    def flush(self) -> Samples:
        """End the stream, and return its last samples. A later `process` starts a new one."""
        held, self._held = self._held, None
        return self._nothing.copy() if held is None else self._clean(*held)

    def _process(self, signal: Any, reference: Any, *, is_last: bool) -> Samples:
        signal, reference = self._checked(signal, reference)
        if self._held is None or len(signal):
            self._nothing = signal[:0].copy()
        if not len(signal):
            return self._nothing.copy()
        if self._held is None:
            settings = self._pace, self._block, self._taps, reference[0].size
            self._microphones = [Microphone(*settings) for _ in range(signal[0].size)]
        elif len(self._held[0]):
            signal = np.concatenate([self._held[0], signal])
            reference = np.concatenate([self._held[1], reference])
        ready = len(signal) - (0 if is_last else len(signal) % self._block)
        self._held = signal[ready:].copy(), reference[ready:].copy()
        return self._clean(signal[:ready], reference[:ready])

    def _clean(self, signal: Samples, reference: Samples) -> Samples:
        cleaned = np.empty(signal.shape, self._nothing.dtype)
        heard, played, written = np.atleast_2d(signal.T, reference.T, cleaned.T)

        def clean(channel: int) -> None:
            self._microphones[channel].process(heard[channel], played, written[channel])

        list(in_order(clean, range(len(self._microphones)), samples=len(signal)))
        return cleaned

    def _checked(self, signal: Any, reference: Any) -> tuple[Samples, Samples]:
        signal = as_samples("signal", signal, real=True)
        reference = as_samples("reference", reference, real=True)
        if len(signal) != len(reference):
            raise InputError(
                f"signal has {len(signal):,} samples and reference has {len(reference):,}, but they"
                " must have as many. Cut the reference to length, or end it with zeros."
            )
        if reference.ndim == 2 and reference.shape[1] > _MOST_LOUDSPEAKERS:
            raise InputError(
                f"reference has {reference.shape[1]} channels, and may have up to"
                f" {_MOST_LOUDSPEAKERS}. Keep one for each loudspeaker, or mix them down."
            )
        if self._held is not None and len(signal):
            _check_channels("signal", signal, self._held[0])
            _check_channels("reference", reference, self._held[1])
        return signal, reference


def _check_channels(name: str, block: Samples, earlier: Samples) -> None:
    if block.shape[1:] != earlier.shape[1:]:
        expected = f"(n, {earlier.shape[1]})" if earlier.ndim == 2 else "(n,)"
        raise InputError(
            f"This block of {name} has shape {block.shape}, but earlier ones had shape {expected}."
            " Give each the same channels, or call flush() to start a new stream."
        )
