"""One microphone's canceller: a filter, and the bulk delay at which its tail starts."""

from functools import partial

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Bound
from widrow.signal.delay import DelaySearch
from widrow.signal.echo_filter import EchoFilter, cancel_blocks

_REPLAYED_SPANS = 4
_LEAD_SECONDS = 0.008  # taps kept before the first arrival, for what rings ahead of it


class Microphone:
    """Keeps the last few seconds, so that a filter at a new delay can catch up on them."""

    def __init__(self, rate: float, block: int, taps: int, loudspeakers: int) -> None:
        self.onset: int | None = None
        """The lag of the echo's first arrival, once it is known."""
        self._new_filter = partial(EchoFilter.start, rate, block, taps, loudspeakers)
        self._filter, self._shift = self._new_filter(), 0
        self._cancel = Bound(cancel_blocks, self._filter)
        self._search = DelaySearch(rate, loudspeakers)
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
        """Believe an onset that two looks agree on, and see that the filter makes use of it."""
        is_removing = self._cleaned.var() < 0.1 * self._heard[-len(self._cleaned) :].var()
        if is_removing and self.onset is not None and self.onset == self._candidate:
            self._search.forget()  # all is well, and a look costs time
            self._trials = 0
            return
        onset = self._search.look(self._heard, self._played)
        if onset is None:
            return
        earlier, self._candidate = self._candidate, onset
        if earlier is None or abs(onset - earlier) > self._lead // 2:
            self._trials = 0
            return
        is_covered = min(self._lead // 8, onset) <= onset - self._shift <= self._slack
        if not is_covered:
            is_covered = self._try_new_filter(max(onset - self._lead, 0), allowance=1.5)
        elif not self._filter.trust():  # there is an echo, yet this filter doesn't learn it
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
