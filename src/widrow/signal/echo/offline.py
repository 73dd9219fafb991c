"""One microphone of a recording, where later samples may inform earlier ones.

This is a two-filter smoother. For each bulk delay that GCC-PHAT finds, a Kalman filter goes
forwards to converge, and then backwards and forwards again. Those two estimates are blended:
the forward one is right up to a change of path, and the backward one from it on. A filter that
goes on from the last segment has converged already, and makes one pass each way.
"""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d

from widrow.arrays import Floats
from widrow.signal.echo.delay import Arrival, find_arrivals, lead_and_slack
from widrow.signal.echo.fdkf import SILENCE, GatedFilter, estimate_echoes

_MOST_STARTS = 4  # of a filter that stalls at a large drift
_CHANCE_EVIDENCE = 2.5, 0.5  # ERLE times its duration, in dB·s: plain, and after pre-emphasis
_BLEND_BLOCKS = 6.0  # the standard deviation of the window over which two estimates are compared


class Smoother:
    """Takes a recording a segment at a time. The last filter of each goes on into the next."""

    def __init__(self, rate: float, block: int, taps: int, loudspeakers: int) -> None:
        self._rate, self._block, self._taps = rate, block, taps
        self._new_filter = partial(GatedFilter.start, rate, block, taps, loudspeakers)
        self._lead, self._slack = lead_and_slack(rate, taps)
        self.filter: GatedFilter | None = None
        self.onset: int | None = None
        """The lag of the echo's first arrival, where it was first found."""

    def estimate(self, heard: Floats, played: Floats, count: int) -> Floats:
        """Return the echo in the first `count` samples. The next segment starts after those.

        `played` is loudspeakers × samples, and reaches equally far past each end of `heard`.
        """
        echo, margin, reached = np.zeros(count), (played.shape[1] - len(heard)) // 2, 0
        arrivals = find_arrivals(heard, played, self._rate, self._taps)
        for delay, start, stop, onset in list(self._plan(arrivals, len(heard))):
            if start >= count:
                continue
            part = slice(start, min(stop, count))
            arguments = played, margin + start, heard[start:stop], part.stop - start
            gated, both = self._smooth(delay, *arguments)
            if both.any():
                echo[part] = self._blend(heard[part], echo[part], both) if reached else both
                if part.stop > reached:
                    self.filter, reached = gated, part.stop
                self.onset = onset if self.onset is None else self.onset
        return self._try_deconvolution(heard[:count], played[:, margin:][:, :count], echo)

    def _smooth(
        self, delay: int | None, played: Floats, offset: int, heard: Floats, count: int
    ) -> tuple[GatedFilter, Floats]:
        """Return a filter's estimate for the first `count` samples, and the filter at their end.

        It is a new one at this delay, or for None the last segment's.
        """
        forward, backward = np.zeros((2, len(heard)))
        if self.filter and delay is None:
            estimate_echoes(self.filter, played, offset, heard[:count], forward, 1, True)
            gated, later = self.filter, deepcopy(self.filter)
            estimate_echoes(later, played, offset + count, heard[count:], forward[count:], 1, False)
        else:
            slope = 0.0
            for _ in range(_MOST_STARTS):
                gated = later = self._new_filter()
                clock = gated.path.reference.clock
                clock.value[0], clock.slope[0] = delay, slope
                estimate_echoes(gated, played, offset, heard, forward, 1, True)
                if not (forward.any() and gated.has_stalled(slope)):
                    break
                slope = clock.slope[0]
            if not self._is_beyond_chance(heard, forward):
                return gated, np.zeros(count)
        if not forward.any():
            return gated, forward[:count]
        reference = later.path.reference
        reference.clock.slope[0] = reference.surest_slope  # a late change of path upsets the PLL
        estimate_echoes(later, played, offset, heard, backward, -1, True)
        if gated is later:
            estimate_echoes(gated, played, offset, heard[:count], forward, 1, True)
        return gated, self._blend(heard[:count], forward[:count], backward[:count])

    def _is_beyond_chance(self, heard: Floats, echo: Floats) -> bool:
        """Heuristic: whether a first pass removed enough, in all, to show that there is an echo.

        A tone near a talker's pitch opens the gate for a moment, and later passes, which have seen
        the samples, would build on that. Chance earns less after pre-emphasis than a true echo.
        """
        is_open = echo != 0
        seconds, d, y = np.count_nonzero(is_open) / self._rate, heard - heard.mean(), echo
        for least in _CHANCE_EVIDENCE:
            before = np.einsum("i,i->", kept := d * is_open, kept) + SILENCE
            kept -= y
            if 10 * np.log10(before / (np.einsum("i,i->", kept, kept) + SILENCE)) * seconds > least:
                return True
            d, y = np.diff(d, prepend=d[0]), np.diff(y, prepend=0) * is_open
        return False

    def _plan(
        self, arrivals: list[Arrival], length: int
    ) -> Iterator[tuple[int | None, int, int, int | None]]:
        """Group the frames by lag. Yield each group's bulk delay, start, stop and onset.

        A span reaches on through the nearest frames of other groups, which hold the jumps.
        The groups with the most frames come first.
        """
        carried, groups = [], list[list[Arrival]]()
        for arrival in sorted(arrivals, key=lambda arrival: arrival.lag):
            if self._covers(arrival):
                carried.append(arrival)
            elif groups and arrival.lag <= groups[-1][0].lag + self._slack - self._lead:
                groups[-1].append(arrival)
            else:
                groups.append([arrival])
        sure = carried + [arrival for group in groups if len(group) > 1 for arrival in group]

        def stop_after(start: int) -> int:
            stop = min((other.stop for other in sure if other.start > start), default=length)
            return min(stop + -stop % self._block, length)

        if self.filter:
            yield None, 0, stop_after(max(carried).start if carried else -1), None
        elif not sure:
            groups.append([Arrival(0, length, self._lead)])
        for group in sorted(groups, key=len, reverse=True):
            start = max((other.start for other in sure if other < min(group)), default=0)
            start, stop = start - start % self._block, stop_after(max(group).start)
            onset = min(group).lag if group[0] in arrivals else None
            yield group[0].lag - self._lead, start, stop, onset

    def _covers(self, arrival: Arrival) -> bool:
        """Whether the last segment's filter will have drifted to just before this arrival."""
        if not self.filter:
            return False
        clock = self.filter.path.reference.clock
        delay = clock.value[0] + clock.slope[0] * arrival.start
        return bool(self._lead // 8 <= arrival.lag - delay <= self._slack + self._lead)

    def _blend(self, heard: Floats, first: Floats, second: Floats) -> Floats:
        """Return the convex combination of two estimates that leaves the least error nearby.

        Each block weighs by the inverse of its error, so that a near talker hardly counts.
        """
        gap, block = second - first, self._block
        e, g = _blocks(heard - first, block), _blocks(gap, block)
        e = e - e.mean(axis=1, keepdims=True)
        ee, eg, gg = (np.einsum("ij,ij->i", a, b) for a, b in ((e, e), (e, g), (g, g)))
        weight = 1 / (np.maximum(np.minimum(ee, ee - 2 * eg + gg), 0) + 0.1 * gg + SILENCE)
        eg, gg = gaussian_filter1d([eg * weight, gg * weight], _BLEND_BLOCKS)
        shares = np.clip(1.2 * eg / (gg + SILENCE) - 0.1, 0, 1)  # a clear winner takes all
        ramps = np.diff(shares, prepend=shares[0])[:, None] * (np.arange(block) / block - 1)
        return np.asarray(first + (shares[:, None] + ramps).ravel()[: len(gap)] * gap)

    def _try_deconvolution(self, heard: Floats, played: Floats, echo: Floats) -> Floats:
        """Fit a fixed path, H = D·conj(X) / (|X|² + λ), and blend it in if it does far better.

        A sweep needs this, since it leaves each bin before an adaptive filter has learned it.
        """
        levels = np.log(_energies(played.sum(axis=0), 4 * self._block) + SILENCE)
        if len(levels) < 2 or np.median(np.abs(np.diff(levels))) > 0.2:
            return echo  # the reference's level is not steady, as a sweep's is
        d = heard - heard.mean()
        left, energies = np.var(d - echo), _energies(d, self._block)
        if not energies.any() or left < 0.003 * d.var() or len(d) < 3 * self._taps:
            return echo
        # The shorter the sound, the more of it so many taps could fit by chance.
        by_chance = self._taps / self._block * np.sum((energies / energies.sum()) ** 2)
        size, fixed = fft.next_fast_len(len(d) + self._taps, real=True), np.zeros(len(d))
        for x in played[np.ptp(played, axis=1) > 0]:
            X = fft.rfft((x - x.mean()) / np.ptp(x), size)
            power = X.real**2 + X.imag**2
            h = fft.irfft(
                fft.rfft(d - fixed, size) * X.conj() / (power + 1e-4 * power.mean()), size
            )
            start = int(np.abs(h).argmax()) - self._taps // 4
            window = np.zeros(size)
            window[np.arange(start, start + self._taps) % size] = 1
            fixed += fft.irfft(X * fft.rfft(h * window), size)[: len(d)]
        is_better = np.var(d - fixed) < left * max(0.8 - 3 * by_chance, 0.1)
        return self._blend(heard, echo, fixed) if is_better else echo


def _blocks(samples: Floats, block: int) -> Floats:
    rest = -len(samples) % block
    return (np.pad(samples, (0, rest), "edge") if rest else samples).reshape(-1, block)


def _energies(samples: Floats, block: int) -> Floats:
    blocks = _blocks(samples, block)
    return np.asarray(np.einsum("ij,ij->i", blocks, blocks))
