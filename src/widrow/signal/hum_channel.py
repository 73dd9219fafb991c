"""The hum of one channel: a search once a second, and a tracker for what it finds."""

from collections import Counter

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Bound
from widrow.signal.hum_search import HumSearch, leeway
from widrow.signal.hum_tracker import Tracker, follow


class Channel:
    """Output lags by `delay` samples, 0 or 2 s. Until then, hindsight may improve it."""

    def __init__(self, rate: float, nominals: list[float], delay: int) -> None:
        self._rate, self._second, self._delay = rate, int(rate), delay
        self._search = HumSearch(rate, 2 * self._second, nominals)
        self._tracker: Tracker | None = None
        self._follow: Bound[None] | None = None
        self._clearest = 0  # while the tracker is sure of this harmonic, the search can rest
        # Two whole seconds, then the one that is arriving.
        self._samples, self._hum = np.zeros(3 * self._second), np.zeros(3 * self._second)
        self._count = 0
        self.seconds_at = Counter[float]()
        """For how long the hum was at each frequency, to a tenth of a Hz."""

    @property
    def frequency(self) -> float | None:
        tracker = self._tracker
        return tracker.frequency if tracker and tracker.trust.max() > 0.5 else None

    def process(self, samples: Floats, cleaned: Floats) -> None:
        """Write as many samples as are given. The first `delay` of a stream are zeros."""
        done = 0
        while done < len(samples):
            start = 2 * self._second + self._count % self._second
            count = min(len(samples) - done, len(self._samples) - start)
            new, due = slice(start, start + count), slice(start - self._delay, None)
            self._samples[new] = samples[done : done + count]
            if self._follow:
                self._follow(self._samples[new], self._hum[: new.stop])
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
        if self._count >= past and not (
            self._tracker and self._tracker.trust[self._clearest] > 0.9
        ):
            self._look(self._samples[:past], self._hum[:past])
        if frequency := self.frequency:
            self.seconds_at[round(frequency, 1)] += 1

    def _look(self, samples: Floats, hum: Floats) -> None:
        tracker, seen = self._tracker, self._search.look(samples)
        if seen is None:
            if not self.frequency:
                self._tracker = self._follow = None
            return
        self._clearest = seen.clearest
        is_near = tracker and abs(tracker.frequency - seen.frequency) <= leeway(seen.mains)
        if tracker and is_near and tracker.trust[seen.clearest]:
            return
        self._tracker = Tracker.start(
            self._rate, seen, float(np.ptp(samples)), looks_back=self._delay > 0
        )
        self._follow, caught_up = Bound(follow, self._tracker), np.empty_like(hum)
        self._follow(samples, caught_up)
        # The new tracker takes over once it has had a quarter of a second to settle.
        hum += np.clip(np.linspace(-1, 7, len(hum)), 0, 1) * (caught_up - hum)
