"""Acoustic echo cancellation: `cancel` and `EchoCanceller`."""

import math
from functools import partial
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.io.samples import as_samples
from widrow.jit import Bound
from widrow.jit.math import Samples
from widrow.settings import number
from widrow.signal import check_same_channels
from widrow.signal.echo.delay import GCCPHAT
from widrow.signal.echo.fdkf import GatedFilter, cancel_blocks
from widrow.threads import in_order

_rate = number("a number of Hz, above 0 and at most 384,000", lambda value: 0 < value <= 384e3)
_tail = number("a number of seconds, from 0.001 to 4", lambda value: 0.001 <= value <= 4)

_BLOCK_SECONDS = 0.016
_LEAST_PACE = 1000.0
"""A slower signal is cancelled as if at this rate, since learning takes samples and not seconds."""
_MOST_LOUDSPEAKERS = 8

_REPLAYED_SPANS = 4
_LEAD_SECONDS = 0.008  # taps kept before the first arrival, for what rings ahead of it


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
            check_same_channels("signal", signal, self._held[0])
            check_same_channels("reference", reference, self._held[1])
        return signal, reference


class Microphone:
    """One channel's filter and bulk delay. It keeps a few seconds, to replay at a new delay."""

    def __init__(self, rate: float, block: int, taps: int, loudspeakers: int) -> None:
        self.onset: int | None = None
        """The lag of the echo's first arrival, once it is known."""
        self._new_filter = partial(GatedFilter.start, rate, block, taps, loudspeakers)
        self._filter, self._shift = self._new_filter(), 0
        self._cancel = Bound(cancel_blocks, self._filter)
        self._search = GCCPHAT(rate, loudspeakers)
        self._lead = min(round(_LEAD_SECONDS * rate), taps // 4)
        self._slack = max(2 * self._lead, taps // 8)  # so many idle taps aren't worth a new start
        self._candidate: int | None = None
        self._trials = 0
        span = self._search.span
        self._heard = np.zeros(_REPLAYED_SPANS * span)
        self._played = np.zeros((loudspeakers, (_REPLAYED_SPANS + 1) * span))
        self._cleaned = np.zeros(span)
        self._filled = 0
        """How much of the last span of those three holds samples."""

    def process(self, heard: Floats, played: Floats, cleaned: Floats) -> None:
        """Write `cleaned`. Only a stream's last call may end inside a block."""
        span, done = self._search.span, 0
        while done < len(heard):
            count = min(span - self._filled, len(heard) - done)
            given = slice(done, done + count)
            kept = slice(self._filled, self._filled + count)
            self._heard[-span:][kept] = heard[given]
            self._played[:, -span:][:, kept] = played[:, given]
            start = len(self._heard) - span + self._filled
            self._cleaned[kept] = self._run(self._cancel, self._shift, start, count)
            cleaned[given] = self._cleaned[kept]
            done, self._filled = done + count, self._filled + count
            if self._filled == span:
                self._follow_delay()
                self._heard[:-span] = self._heard[span:]
                self._played[:, :-span] = self._played[:, span:]
                self._filled = 0

    def _run(self, cancel: Bound[None], shift: int, start: int, count: int) -> Floats:
        """Clean `count` of the kept samples, against the reference `shift` samples earlier."""
        samples = self._heard[start : start + count].copy()
        played = self._played[:, self._search.span + start - shift :][:, :count]
        cancel(samples, np.ascontiguousarray(played))
        return samples

    def _follow_delay(self) -> None:
        """Accept an onset on which two frames agree, and move the filter to it. A heuristic."""
        is_removing = self._cleaned.var() < 0.1 * self._heard[-len(self._cleaned) :].var()
        if is_removing and self.onset is not None and self.onset == self._candidate:
            self._search.reset()  # the echo is going, so the search can be skipped
            self._trials = 0
            return
        onset = self._search.estimate(self._heard, self._played)
        if onset is None:
            return
        earlier, self._candidate = self._candidate, onset
        if earlier is None or abs(onset - earlier) > self._lead // 2:
            self._trials = 0
            return
        is_covered = min(self._lead // 8, onset) <= onset - self._shift <= self._slack
        if not is_covered:
            is_covered = self._try_new_filter(max(onset - self._lead, 0), allowance=1.5)
        elif not self._filter.output_gain():  # there is an echo, yet this filter doesn't learn it
            self._try_new_filter(self._shift, allowance=0.8)
        if is_covered:
            self.onset = onset

    def _try_new_filter(self, shift: int, allowance: float) -> bool:
        """Replay the kept samples to one, and take it if it leaves under this multiple of power."""
        self._trials += 1
        if self._trials.bit_count() > 1:  # each failure doubles the wait for the next trial
            return False
        rival = self._new_filter()
        cancel = Bound(cancel_blocks, rival)
        cleaned = self._run(cancel, shift, 0, len(self._heard))[-len(self._cleaned) :]
        if cleaned.var() > allowance * self._cleaned.var():
            return False
        self._filter, self._cancel, self._shift, self._trials = rival, cancel, shift, 0
        return True
