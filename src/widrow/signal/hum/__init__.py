"""Mains hum removal: `dehum` and `HumRemover`."""

import math
from collections import Counter
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError, notify
from widrow.io.samples import as_samples
from widrow.jit import Bound
from widrow.jit.math import Samples
from widrow.memory import require_memory
from widrow.settings import number, optional
from widrow.signal import check_same_channels
from widrow.signal.hum.detector import (
    NYQUIST_MARGIN,
    Detection,
    HumDetector,
    count_harmonics,
    last_clear_harmonic,
    tolerance,
)
from widrow.signal.hum.tracker import Tracker, track
from widrow.threads import in_order

_rate = number("a number of Hz, above 0 and at most 1,000,000", lambda value: 0 < value <= 1e6)
_mains = optional(number("a number of Hz, from 10 to 1,000", lambda value: 10 <= value <= 1000))

_OPENING_SECONDS = 10
_USUAL_HARMONICS = 40
_SURVEY_SECONDS = 8


class Channel:
    """One channel's detector and tracker. Output lags by `delay`, 0 or 2 s, for the smoother."""

    def __init__(self, rate: float, nominals: list[float], delay: int) -> None:
        self._rate, self._second, self._delay = rate, int(rate), delay
        self._detector = HumDetector(rate, 2 * self._second, nominals)
        self._tracker: Tracker | None = None
        self._track: Bound[None] | None = None
        self._mains, self._next_survey = nominals[0], 0
        self._clearest = 0  # while the tracker is sure of this harmonic, the search can rest
        # Two whole seconds, then the one that is arriving.
        self._samples, self._hum = np.zeros(3 * self._second), np.zeros(3 * self._second)
        self._count = 0
        self.seconds_at = Counter[float]()
        """For how long the hum was at each frequency, to a tenth of a Hz."""

    @property
    def frequency(self) -> float | None:
        tracker = self._tracker
        return tracker.frequency if tracker and tracker.gains.max() > 0.5 else None

    def process(self, samples: Floats, cleaned: Floats) -> None:
        """Write as many samples as are given. The first `delay` of a stream are zeros."""
        done = 0
        while done < len(samples):
            start = 2 * self._second + self._count % self._second
            count = min(len(samples) - done, len(self._samples) - start)
            new, due = slice(start, start + count), slice(start - self._delay, None)
            self._samples[new] = samples[done : done + count]
            if self._track:
                self._track(self._samples[new], self._hum[: new.stop])
            cleaned[done : done + count] = self._samples[due][:count] - self._hum[due][:count]
            done, self._count = done + count, self._count + count
            if self._count % self._second == 0:
                self._end_second()

    def process_all(self, samples: Floats, cleaned: Floats) -> None:
        """Take a stream's first samples, at least `delay` of them, and write each in its place."""
        lag, written = self._delay, len(samples) - self._delay
        self.process(samples[:lag], cleaned[:lag])
        self.process(samples[lag:], cleaned[:written])
        cleaned[written:] = self.delayed()

    def delayed(self) -> Floats:
        """Return the last `delay` samples, which `process` has yet to write."""
        end = 2 * self._second + self._count % self._second
        return self._samples[end - self._delay : end] - self._hum[end - self._delay : end]

    def _end_second(self) -> None:
        past = 2 * self._second
        self._samples[:past], self._hum[:past] = self._samples[-past:], self._hum[-past:]
        self._hum[past:] = 0
        if self._count >= past:
            self._search(self._samples[:past], self._hum[:past])
        if frequency := self.frequency:
            self.seconds_at[round(frequency, 1)] += 1

    def _search(self, samples: Floats, hum: Floats) -> None:
        """Start a tracker if there is new hum, or if higher harmonics have come to stand out."""
        tracker = self._tracker
        if not (tracker and tracker.gains[self._clearest] > 0.9):
            detected = self._detector.detect(_interpolated(samples))
            if detected is None:
                if not self.frequency:
                    self._tracker = self._track = None
                return
            self._clearest, self._mains = detected.clearest, detected.mains
            gap = abs(tracker.frequency - detected.frequency) if tracker else math.inf
            if not (tracker and gap <= tolerance(self._mains) and tracker.gains[self._clearest]):
                most = count_harmonics(self._rate, self._mains)
                self._start_tracker(detected, min(most, _USUAL_HARMONICS), samples, hum)
                self._next_survey = 0
        if self._count >= self._next_survey:
            self._survey(samples, hum)

    def _survey(self, samples: Floats, hum: Floats) -> None:
        """Each harmonic costs time, so the higher ones are tracked only as far as they show."""
        self._next_survey = self._count + _SURVEY_SECONDS * self._second
        tracker, most = self._tracker, count_harmonics(self._rate, self._mains)
        if tracker and len(tracker.gains) < most:
            last = last_clear_harmonic(_interpolated(samples), self._rate, tracker.frequency)
            if last > len(tracker.gains):
                detected = Detection(self._mains, tracker.frequency, self._clearest)
                self._start_tracker(detected, min(last * 5 // 4, most), samples, hum)

    def _start_tracker(
        self, detected: Detection, harmonics: int, samples: Floats, hum: Floats
    ) -> None:
        unit, smooths = float(np.nanmax(samples) - np.nanmin(samples)), self._delay > 0
        if not unit > 0:
            return
        self._tracker = Tracker.start(self._rate, detected, harmonics, unit, smooths=smooths)
        self._track, caught_up = Bound(track, self._tracker), np.empty_like(hum)
        self._track(samples, caught_up)
        # The new tracker takes over once it has had a quarter of a second to settle.
        hum += np.clip(np.linspace(-1, 7, len(hum)), 0, 1) * (caught_up - hum)


def _interpolated(samples: Floats) -> Floats:
    """Return the samples with straight lines across their gaps."""
    if not np.isnan(samples.sum()):
        return samples
    known = np.flatnonzero(~np.isnan(samples))
    return (
        np.interp(np.arange(len(samples)), known, samples[known])
        if len(known)
        else np.zeros(len(samples))
    )


def dehum(signal: Any, rate: float, *, mains: float | None = None) -> Samples:
    """Return `signal`, samples or samples × channels, without mains hum and its harmonics.

    It finds hum near 50 or 60 Hz, or near `mains`, and follows its drift. A signal with no hum
    comes back as it is. NaN marks a gap, and stays. Single precision is kept, and anything else
    becomes double.

    >>> t = np.arange(5000) / 500
    >>> wave = np.sin(2 * np.pi * 7 * t)
    >>> cleaned = wd.dehum(wave + np.sin(2 * np.pi * 50.1 * t), 500)
    >>> bool(np.abs(cleaned - wave).max() < 0.05)
    True
    """
    return RecordingHumRemover(rate, mains=mains).whole(signal)


def shortest_searched(rate: float) -> int:
    """Return the number of samples that it takes to find hum."""
    return 2 * int(rate)


class HumRemover:
    """`dehum` for a live stream, with no delay. Hum passes until it is found, which takes 2 s.

    >>> remover = wd.HumRemover(500)
    >>> for block in np.split(np.sin(2 * np.pi * 59.9 * np.arange(5000) / 500), 100):
    ...     cleaned = remover.process(block)
    >>> round(remover.frequency, 2), bool(np.abs(cleaned).max() < 0.001)
    (59.9, True)
    """

    def __init__(self, rate: float, *, mains: float | None = None) -> None:
        self._rate = _rate("rate", rate)
        self._nominals = _nominals(self._rate, _mains("mains", mains))
        self._channels: list[Channel] = []
        self._is_running = False
        self._nothing: Samples = np.zeros(0)
        """No samples, with the output's channels and precision."""

    @property
    def latency(self) -> int:
        """The most samples by which output lags input."""
        return 0

    @property
    def frequency(self) -> float | None:
        """The hum's present frequency in Hz, as a median over channels, or None for no hum."""
        found = [channel.frequency for channel in self._channels if channel.frequency]
        return median(found) if found else None

    def process(self, block: Any) -> Samples:
        """Return the block without its hum. How a stream is cut into blocks changes nothing."""
        return self._clean(self._accept(block))

    def flush(self) -> Samples:
        """End the stream. No samples are held back, and a later `process` starts a new one."""
        self._is_running = False
        return self._nothing.copy()

    def _accept(self, block: Any) -> Samples:
        """Check a block. The first that has samples settles the number of channels."""
        samples = as_samples("signal", block, real=True, gaps=True)
        if self._is_running and not len(samples):
            return self._nothing
        if self._is_running:
            check_same_channels("signal", samples, self._nothing)
        self._nothing = samples[:0].copy()
        if len(samples) and not self._is_running:
            count = samples[0].size  # each keeps 3 s of samples and of hum, in double precision
            require_memory(
                60 * self._rate * count, f"Cleaning {count:,} channels", "Pass fewer at a time."
            )
            self._channels = [self._new_channel() for _ in range(count)]
            self._is_running = True
        return samples

    def _new_channel(self) -> Channel:
        return Channel(self._rate, self._nominals, self.latency)

    def _clean(self, samples: Samples) -> Samples:
        return self._each_channel(Channel.process, samples)

    def _each_channel(
        self, write: Callable[[Channel, Samples, Samples], None], samples: Samples
    ) -> Samples:
        cleaned = np.empty_like(samples)
        jobs = list(zip(self._channels, *np.atleast_2d(samples.T, cleaned.T), strict=False))
        list(in_order(lambda job: write(*job), jobs, samples=len(samples)))
        return cleaned


class RecordingHumRemover(HumRemover):
    """What `dehum` does, in blocks, for one stream. It waits, to learn from later samples.

    A tracker needs a moment to settle, so the opening is cleaned backwards as well.
    """

    def __init__(self, rate: float, *, mains: float | None = None) -> None:
        super().__init__(rate, mains=mains)
        self._opening: list[Samples] | None = []
        self._opening_length = _OPENING_SECONDS * int(self._rate)

    @property
    def latency(self) -> int:
        """The lag once the opening is out."""
        return shortest_searched(self._rate)

    @property
    def usual_frequency(self) -> float | None:
        """Where the hum has been for longest, to a tenth of a Hz."""
        seconds = sum((channel.seconds_at for channel in self._channels), Counter[float]())
        return seconds.most_common(1)[0][0] if seconds else None

    def whole(self, signal: Any) -> Samples:
        """Clean a stream that comes in one block."""
        return self._open(self._accept(signal))

    def flush(self) -> Samples:
        if self._opening is not None:
            return self._open(np.concatenate(self._opening or [self._nothing]))
        columns = np.column_stack([channel.delayed() for channel in self._channels])
        return columns.reshape(-1, *self._nothing.shape[1:]).astype(self._nothing.dtype)

    def _clean(self, samples: Samples) -> Samples:
        if self._opening is None:
            return super()._clean(samples)
        self._opening += [samples] if len(samples) else []
        if sum(map(len, self._opening)) < self._opening_length:
            return self._nothing
        return self._open(np.concatenate(self._opening))[: -self.latency]

    def _open(self, samples: Samples) -> Samples:
        """Clean the first samples, as if they were all."""
        self._opening = None
        if len(samples) >= shortest_searched(self._rate):
            return self._each_channel(self._open_channel, samples)
        notify(
            f"The signal lasts {len(samples) / self._rate:.4g} s, and finding hum takes 2 s,"
            " so it is unchanged."
        )
        return samples.copy()

    def _open_channel(self, channel: Channel, samples: Samples, cleaned: Samples) -> None:
        """Fade from a backward pass to the forward one."""
        channel.process_all(samples, cleaned)
        opening = samples[: self._opening_length]
        backward = np.empty_like(opening)
        self._new_channel().process_all(opening[::-1], backward[::-1])
        fade = np.clip(np.linspace(5, 0, len(opening) // 2), 0, 1)
        first = cleaned[: len(fade)]
        first += (backward[: len(fade)] - first) * fade


def _nominals(rate: float, mains: float | None) -> list[float]:
    """Return the mains frequencies to look for, of those that this rate can hold."""
    wanted = [50.0, 60.0] if mains is None else [mains]
    nominals = [nominal for nominal in wanted if count_harmonics(rate, nominal) > 0]
    if not nominals:
        raise InputError(
            f"Finding hum at {wanted[0]:g} Hz takes a rate of {2 * (wanted[0] + NYQUIST_MARGIN):g}"
            f" Hz or more, and this signal's is {rate:g} Hz. Check that the rate is in samples a"
            " second, or pass the frequency at which the hum appears as `mains`."
        )
    if nominals != wanted:
        notify(f"A rate of {rate:g} Hz is too low for hum at 60 Hz, so only 50 Hz is looked for.")
    return nominals
