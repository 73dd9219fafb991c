"""One microphone of a live stream: its filter, and the heuristics that set the bulk delay."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Bound, Record, elements, inline, kernel
from widrow.linalg.vectors import axpy, dot
from widrow.signal.echo.delay import GCCPHAT, lead_and_slack
from widrow.signal.echo.fdkf import SILENCE, GatedFilter, estimate_echoes
from widrow.signal.echo.reference import REACH

_REPLAYED_SPANS = 4
_STEADY_BLOCKS = 64  # since the last change of path
_DELAY_SPANS = 4  # drift may carry the delay this far
_RESTING_SPANS = 6  # while all is well, one frame in so many is searched
_SWEEP_STEP = 30.0  # the step size, times the samples in a block
_SWEEP_ERLE, _SWEEP_EVIDENCE = 8.0, 0.5  # in dB and dB·s, over the Kalman filter
_LEAST_SWEEP_EVIDENCE = -2.0  # while neither filter finds an echo


class Microphone:
    """Keeps the last few seconds, to replay them to a filter at a new delay."""

    def __init__(self, rate: float, block: int, taps: int, loudspeakers: int) -> None:
        self._search = GCCPHAT(rate, loudspeakers)
        span = self._search.span
        settings = rate, block, taps, loudspeakers, _DELAY_SPANS * span - REACH
        self._new_filter = partial(GatedFilter.start, *settings)
        self.filter = self._new_filter()
        self._estimate = Bound(estimate_echoes, self.filter)
        tracker = SweepTracker(block, block / rate, np.zeros(block // 4), np.zeros(2))
        self._track = Bound(track_sweep, tracker)
        self._lead, self._slack = lead_and_slack(rate, taps)
        self._first_tap: float | None = None
        """Where in the filter the echo's first arrival is, once that is known."""
        self._candidate: int | None = None
        self._is_confirmed, self._trials, self._spans = False, 0, 0
        self._first_slope = 0.0
        self._heard = np.zeros(_REPLAYED_SPANS * span)
        self._played = np.zeros((loudspeakers, (_REPLAYED_SPANS + _DELAY_SPANS) * span))
        self._cleaned = np.zeros(span)
        self._filled = 0
        """How much of the last span of those three holds samples."""

    @property
    def onset(self) -> int | None:
        """The lag of the echo's first arrival."""
        return None if self._first_tap is None else round(self._first_tap + self._delay)

    def response(self) -> Floats:
        """Return loudspeakers × taps, from lag 0 on."""
        path = self.filter.path
        return np.array([path.reference.delayed(taps) for taps in path.response()[:, : path.taps]])

    @property
    def _delay(self) -> float:
        return self.filter.path.reference.delay()

    def process(self, heard: Floats, played: Floats, cleaned: Floats) -> None:
        """Write `cleaned`. Only a stream's last call may end inside a block."""
        span, done = self._search.span, 0
        if not (self._spans or self._filled) and len(heard):
            self._played[:] = played[:, :1]  # or an offset would start as a step
        while done < len(heard):
            count = min(span - self._filled, len(heard) - done)
            given = slice(done, done + count)
            kept = slice(self._filled, self._filled + count)
            self._heard[-span:][kept] = heard[given]
            self._played[:, -span:][:, kept] = played[:, given]
            if count % self.filter.path.block:
                self._played[:, -span:][:, kept.stop :] = played[:, -1:]
            start = len(self._heard) - span + self._filled
            self._cleaned[kept] = left = self._run(self._estimate, start, count)
            echoed = _DELAY_SPANS * span + start - (self._candidate or 0)
            self._track(self._played, echoed, self._heard[start : start + count], left)
            cleaned[given] = left
            done, self._filled = done + count, self._filled + count
            if self._filled == span:
                self._follow_delay()
                self._make_room()
                self._heard[:-span] = self._heard[span:]
                self._played[:, :-span] = self._played[:, span:]
                self._filled = 0

    def _run(self, estimate: Bound[None], start: int, count: int, refills: bool = False) -> Floats:
        """Clean `count` of the kept samples."""
        heard, echo = self._heard[start : start + count], np.empty(count)
        estimate(self._played, _DELAY_SPANS * self._search.span + start, heard, echo, 1, refills)
        return heard - echo

    def _follow_delay(self) -> None:
        """Move the filter to a clear onset. One that is working waits for two frames to agree."""
        self._spans += 1
        is_steady = self.filter.output_gain() == 1 and self.filter.path.age > _STEADY_BLOCKS
        is_steady = is_steady and not self.filter.has_stalled(self._first_slope)
        if self._is_confirmed and is_steady and self._spans % _RESTING_SPANS:
            self._search.reset()
            self._trials = 0
            return
        onset = self._search.estimate(self._heard, self._played)
        if onset is None:
            return
        earlier, self._candidate, self._is_confirmed = self._candidate, onset, False
        is_repeated = earlier is not None and abs(onset - earlier) <= self._lead
        is_working = self.filter.output_gain() > 0
        if not is_repeated:
            self._trials = 0
            if is_working or self._first_tap is not None:
                return
        wanted = max(onset - self._lead, 0)
        is_covered = min(self._lead // 8, onset - 1) <= onset - self._delay <= self._slack
        if not is_covered and is_working and 0 < self._delay - wanted < 2 * self._slack:
            self._add_delay(wanted - round(self._delay))  # the rest of the response still holds
            for loudspeaker in range(len(self._played)):
                self.filter.path.reset_path(loudspeaker, 1.0)
        elif not is_covered:
            is_covered = self._try_new_filter(wanted, allowance=1.0 if is_working else 1.5)
        elif not is_working or self.filter.has_stalled(self._first_slope):
            self._try_new_filter(wanted, allowance=0.8)
        if is_covered and is_repeated:
            self._first_tap, self._is_confirmed = onset - self._delay, True

    def _make_room(self) -> None:
        """Turn idle taps before the echo into bulk delay, which drift is then free to shorten."""
        is_prompt = self._first_tap is not None and self._first_tap < self._lead
        if is_prompt or self._delay >= REACH or not self.filter.output_gain():
            return
        energy = np.cumsum((self.filter.path.response() ** 2).sum(axis=0))
        idle = int(np.searchsorted(energy, 0.1 * energy[-1])) - self._lead
        if REACH < idle < self._slack:
            self._add_delay(idle)

    def _add_delay(self, count: int) -> None:
        self.filter.path.add_delay(count)
        self._run(self._estimate, len(self._heard), 0, refills=True)
        self._first_tap = None if self._first_tap is None else self._first_tap - count

    def _try_new_filter(self, delay: int, allowance: float) -> bool:
        """Replay the kept samples to one, and take it if it leaves under this multiple of power."""
        self._trials += 1
        if self._trials.bit_count() > 1:  # each failure doubles the wait for the next trial
            return False
        rival = self._new_filter()
        clock = rival.path.reference.clock
        slope = self.filter.path.reference.clock.slope[0]
        clock.value[0], clock.slope[0] = delay, slope
        estimate = Bound(estimate_echoes, rival)
        is_jump = self._first_tap is not None and self._trials <= 2  # so older samples mislead
        start = len(self._heard) // 2 if is_jump else 0
        cleaned = self._run(estimate, start, len(self._heard) - start, True)[-len(self._cleaned) :]
        if cleaned.var() > allowance * self._cleaned.var():
            return False
        self.filter, self._estimate, self._first_slope, self._trials = rival, estimate, slope, 0
        return True


@dataclass
class SweepTracker(Record):
    """A short NLMS filter, adapted at every sample, for a reference that is one gliding tone.

    A sweep leaves each bin before the Kalman filter has learned it. By a heuristic, this filter's
    error replaces the other's only after it has been far smaller for a while, since it also
    takes out whatever a near talker has close to the tone.
    """

    block: int
    seconds: float
    weights: Floats
    state: Floats
    evidence, share = elements("state", 2)


@kernel
def track_sweep(
    tracker: SweepTracker, played: Floats, offset: int, heard: Floats, cleaned: Floats
) -> None:
    """Improve `cleaned` in place. The echo of sample `offset` of `played` starts in `heard[0]`."""
    block, w = tracker.block, tracker.weights
    for start in range(0, len(heard), block):
        d, out, now = heard[start : start + block], cleaned[start : start + block], offset + start
        c = 0
        while c < len(played) and not _is_sweep(played[c][now - 7 * block : now + block], block):
            c += 1
        if c == len(played):
            tracker.evidence, tracker.share, w[:] = 0.0, 0.0, 0.0
            continue
        x, before = played[c], tracker.share
        after = 1.0 if tracker.evidence > _SWEEP_EVIDENCE else 0.0
        ours, theirs = SILENCE, max(dot(out, out) - out.sum() ** 2 / len(out), SILENCE)
        has_echo = 2 * dot(out, out) < dot(d, d)
        step = min(_SWEEP_STEP / block, 0.25) / len(w) * 8 * block
        step /= dot(x[now - 7 * block : now + block], x[now - 7 * block : now + block])
        for n in range(len(d)):
            window = x[now + n + 1 - len(w) : now + n + 1]
            e = d[n] - dot(w, window)
            axpy(step * e, window, w)
            ours += e * e
            out[n] += (before + (after - before) * (n + 1) / block) * (e - out[n])
        gain = min(10 * math.log10(theirs / ours) - _SWEEP_ERLE, _SWEEP_ERLE)
        evidence = tracker.evidence + tracker.seconds * gain
        tracker.evidence = min(max(evidence, 0.0 if has_echo else _LEAST_SWEEP_EVIDENCE), 1.0)
        tracker.share = after


@inline
def _is_sweep(x: Floats, block: int) -> bool:
    """Whether x has a steady level and no offset, and its first and last blocks are two tones."""
    earlier, later = dot(x[: len(x) // 2], x), dot(x[len(x) // 2 :], x[len(x) // 2 :])
    if not SILENCE < later < 1.3 * earlier < 1.3**2 * later or x.sum() ** 2 > 0.1 * len(x) * later:
        return False
    return abs(_tone_frequency(x[-block:]) - _tone_frequency(x[:block])) * block > 0.1


@inline
def _tone_frequency(x: Floats) -> float:
    """Return ω if x[n + 1] + x[n − 1] = 2·cos(ω)·x[n] fits well (Prony's method), or else NaN."""
    xx, xs, ss = SILENCE, 0.0, 0.0
    for n in range(len(x) - 2):
        middle, sides = x[n + 1], x[n] + x[n + 2]
        xx, xs, ss = xx + middle**2, xs + middle * sides, ss + sides**2
    fits = ss - xs * (xs / xx) < 0.01 * xx
    return math.acos(min(max(xs / xx / 2, -1.0), 1.0)) if fits else math.nan
