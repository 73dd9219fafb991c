"""Acoustic echo cancellation: `cancel` for a recording, and `EchoCanceller` for a live stream."""

import math
from statistics import median
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.io.samples import SampleQueue, as_samples
from widrow.jit.math import Samples
from widrow.memory import require_memory
from widrow.settings import number
from widrow.signal import check_same_channels
from widrow.signal.echo.fdkf import GatedFilter
from widrow.signal.echo.live import Microphone
from widrow.signal.echo.offline import Smoother
from widrow.threads import in_order

_rate = number("a number of Hz, above 0 and at most 384,000", lambda value: 0 < value <= 384e3)
_tail = number("a number of seconds, from 0.001 to 4", lambda value: 0.001 <= value <= 4)

_BLOCK_SECONDS = 0.016
_LEAST_PACE = 1000.0
"""A slower signal is cancelled as if at this rate, since learning takes samples and not seconds."""
_MOST_LOUDSPEAKERS = 8
_SEGMENT_SECONDS, _LOOKAHEAD_SECONDS, _MOST_DELAY_SECONDS = 20, 3, 6  # of a recording


def cancel(signal: Any, reference: Any, rate: float, *, tail: float = 0.256) -> Samples:
    """Return `signal` without what `reference` explains, such as a loudspeaker's echo.

    Both are samples, or samples × channels, at `rate` Hz. `tail` is how many seconds of the
    echo to model. Its delay, of up to 6 s either way, and any drift between the two clocks are
    found on the way. The result lines up with `signal`, and is clean from its first sample.
    Single precision is kept, and anything else becomes double.

    >>> played = np.random.default_rng(0).normal(size=48_000)
    >>> heard = np.convolve(played, [0, 0.5, -0.3, 0.1])[:48_000]
    >>> cleaned = wd.cancel(heard, played, 16_000)
    >>> bool(cleaned.std() < 0.01 * heard.std())
    True
    """
    canceller = RecordingEchoCanceller(rate, tail=tail)
    return np.concatenate([canceller.process(signal, reference), canceller.flush()])


class _Canceller:
    """The settings and the checks on a stream, which the two cancellers share."""

    def __init__(self, rate: float, *, tail: float = 0.256) -> None:
        self._rate = _rate("rate", rate)
        self._taps = max(round(_tail("tail", tail) * self._rate), 1)
        self._pace = max(self._rate, _LEAST_PACE)
        self._block: int = 2 ** round(math.log2(_BLOCK_SECONDS * self._pace))
        self._is_running = False
        self._nothing: Samples = np.zeros(0)
        """No samples, with the output's channels and precision."""
        self._no_reference: Samples = np.zeros(0)

    def _start(self, microphones: int, loudspeakers: int) -> None:
        raise NotImplementedError

    def _accept(self, signal: Any, reference: Any) -> tuple[Samples, Samples]:
        """Check a block of each. The first that has samples starts the stream."""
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
        if self._is_running and len(signal):
            check_same_channels("signal", signal, self._nothing)
            check_same_channels("reference", reference, self._no_reference)
        elif len(signal):
            microphones, loudspeakers = signal[0].size, reference[0].size
            size = microphones * loudspeakers * (200 * self._taps + 100 * self._pace)
            require_memory(
                size, "Cancelling this echo", "Pass fewer channels, or a shorter `tail`."
            )
            self._start(microphones, loudspeakers)
        if len(signal) or not self._is_running:
            self._nothing, self._no_reference = signal[:0].copy(), reference[:0].copy()
            self._is_running = len(signal) > 0
        return signal, reference

    def _first_arrival(self, onsets: list[int | None]) -> float | None:
        return min((onset / self._rate for onset in onsets if onset is not None), default=None)


class EchoCanceller(_Canceller):
    """`cancel` for a live stream. It is causal, and how the stream is cut changes nothing.

    >>> canceller = wd.EchoCanceller(16_000)
    >>> played = np.random.default_rng(0).normal(size=1000)
    >>> len(canceller.process(0.5 * played, played)), len(canceller.flush()), canceller.latency
    (768, 232, 255)
    """

    def __init__(self, rate: float, *, tail: float = 0.256) -> None:
        super().__init__(rate, tail=tail)
        self._microphones: list[Microphone] = []
        self._held = self._nothing, self._no_reference
        """The signal and the reference that don't fill a block yet."""

    @property
    def latency(self) -> int:
        """The most samples that `process` holds back."""
        return self._block - 1

    @property
    def delay(self) -> float | None:
        """Seconds from the reference to its first echo in any channel, or None until found."""
        return self._first_arrival([microphone.onset for microphone in self._microphones])

    @property
    def drift(self) -> float:
        """By how many parts in a million the reference's clock is the faster. 0 without an echo."""
        return _drift([microphone.filter for microphone in self._microphones])

    @property
    def response(self) -> Floats | None:
        """The learned impulse response from lag 0 on, or None before any samples.

        It has an axis of microphones and then one of loudspeakers, if the inputs have those.
        """
        if not self._microphones:
            return None
        paths = [microphone.response() for microphone in self._microphones]
        taps = max(path.shape[1] for path in paths)
        padded = [np.pad(path, ((0, 0), (0, taps - path.shape[1]))) for path in paths]
        return np.reshape(padded, (*self._held[0].shape[1:], *self._held[1].shape[1:], taps))

    def process(self, signal: Any, reference: Any) -> Samples:
        """Take as many samples of each, and return the cleaned samples that are ready."""
        signal, reference = self._accept(signal, reference)
        if not len(signal):
            return self._nothing.copy()
        if len(self._held[0]):
            signal = np.concatenate([self._held[0], signal])
            reference = np.concatenate([self._held[1], reference])
        return self._clean(signal, reference, len(signal) - len(signal) % self._block)

    def flush(self) -> Samples:
        """End the stream, and return its last samples. A later `process` starts a new one."""
        was_running, self._is_running = self._is_running, False
        return self._clean(*self._held, len(self._held[0])) if was_running else self._nothing.copy()

    def _start(self, microphones: int, loudspeakers: int) -> None:
        settings = self._pace, self._block, self._taps, loudspeakers
        self._microphones = [Microphone(*settings) for _ in range(microphones)]

    def _clean(self, signal: Samples, reference: Samples, count: int) -> Samples:
        """Return the first `count` samples, and hold the rest."""
        self._held = signal[count:].copy(), reference[count:].copy()
        cleaned = np.empty(signal[:count].shape, self._nothing.dtype)
        heard, played, written = np.atleast_2d(signal[:count].T, reference[:count].T, cleaned.T)

        def clean(channel: int) -> None:
            self._microphones[channel].process(heard[channel], played, written[channel])

        list(in_order(clean, range(len(self._microphones)), samples=count))
        return cleaned


class RecordingEchoCanceller(_Canceller):
    """What `cancel` does, in blocks and in flat memory. It holds back about half a minute."""

    @property
    def delay(self) -> float | None:
        """Seconds from the reference to its first echo, which is negative if that comes first."""
        return self._first_arrival([smoother.onset for smoother in self._smoothers])

    @property
    def drift(self) -> float:
        return _drift([smoother.filter for smoother in self._smoothers if smoother.filter])

    def process(self, signal: Any, reference: Any) -> Samples:
        """Take blocks that the caller won't change later. Return the segments that are ready."""
        signal, reference = self._accept(signal, reference)
        if not len(signal):
            return self._nothing.copy()
        self._heard.add(signal.reshape(len(signal), -1))
        self._played.add(reference.reshape(len(signal), -1))
        count, ahead = self._samples(_SEGMENT_SECONDS), self._samples(_LOOKAHEAD_SECONDS)
        segments = [self._nothing]
        while len(self._heard) >= count + ahead + self._margin:
            segments.append(self._clean(count, ahead))
        return np.concatenate(segments)

    def flush(self) -> Samples:
        was_running, self._is_running = self._is_running, False
        return self._clean(len(self._heard), 0) if was_running else self._nothing.copy()

    def _samples(self, seconds: float) -> int:
        return math.ceil(seconds * self._pace / self._block) * self._block

    def _start(self, microphones: int, loudspeakers: int) -> None:
        settings = self._pace, self._block, self._taps, loudspeakers
        self._smoothers = [Smoother(*settings) for _ in range(microphones)]
        self._heard, self._played = SampleQueue(microphones), SampleQueue(loudspeakers)
        self._margin = self._samples(_MOST_DELAY_SECONDS + self._taps / self._pace)
        self._earlier: Floats | None = None
        """The margin of the reference before the next segment."""

    def _clean(self, count: int, ahead: int) -> Samples:
        """Return the next `count` samples, with the help of `ahead` more."""
        margin, length = self._margin, count + ahead
        heard, later = self._heard.peek(length).T, self._played.peek(length + margin).T
        # Beyond the recording, the reference is its mean, which is silence.
        played = np.repeat(later.mean(axis=1, dtype=float, keepdims=True), length + 2 * margin, 1)
        played[:, margin:][:, : later.shape[1]] = later
        if self._earlier is not None:
            played[:, :margin] = self._earlier
        cleaned = np.empty((count, *self._nothing.shape[1:]), self._nothing.dtype)
        written = np.atleast_2d(cleaned.T)

        def clean(channel: int) -> None:
            d = np.ascontiguousarray(heard[channel], float)
            written[channel] = d[:count] - self._smoothers[channel].estimate(d, played, count)

        list(in_order(clean, range(len(heard)), samples=count))
        self._earlier = played[:, count : count + margin].copy()
        self._heard.take(count)
        self._played.take(count)
        return cleaned


def _drift(filters: list[GatedFilter]) -> float:
    """Return the median drift in ppm, of the filters that hear an echo."""
    slopes = [gated.path.reference.surest_slope for gated in filters if gated.output_gain()]
    return float(-1e6 * median(slopes)) if slopes else 0.0
