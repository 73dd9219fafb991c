"""The reference as the filter sees it: delayed, on the microphone's clock, and as spectra.

A windowed-sinc interpolator reads the reference at a fractional delay, which changes linearly
when the two clocks drift. A second-order PLL steers that delay by the filter's timing error.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, elements, inline, noinline
from widrow.jit.fft import RealFourier
from widrow.jit.simd import LANES, aligned_zeros, full_like, load, padded, store
from widrow.linalg.vectors import dot
from widrow.signal.trend import TrendKalman

REACH = 32
"""The samples on each side that the interpolator reads."""
_RUN = 32  # samples that share one delay
_DRIFT_PRIOR, _MOST_DRIFT = 200e-6, 1000e-6  # a standard deviation, and a bound
_JITTER, _WANDER = 1e-2, 1e-13  # the variances that the delay and the drift gain in a second
_MEMORY_SECONDS = 2.0
_CHANCE = 0.01  # a squared mean under this share of the variance is mostly left in


@dataclass
class DCBlocker(Record):
    """Subtracts each channel's running mean, which would otherwise swamp the energies."""

    memory: float
    """In blocks."""
    moments: Floats
    """Channels × (blocks seen, mean, mean square)."""

    @classmethod
    def start(cls, seconds: float, channels: int) -> "DCBlocker":
        return cls(_MEMORY_SECONDS / seconds, np.zeros((channels, 3)))

    @inline
    def centre_block(self, c: int, samples: Floats, to: Floats) -> None:
        """Copy a block less its offset, and fill up with zeros. A constant block is silence."""
        total, energy, repeats = 0.0, 0.0, 0
        for n in range(len(samples)):
            total += samples[n]
            energy += samples[n] ** 2
            repeats += samples[n] == samples[0]
        to[:] = 0.0
        if repeats == len(samples) > 1:
            return
        moments = self.moments[c]
        moments[0] = min(moments[0] + 1, self.memory)
        moments[1] += (total / len(samples) - moments[1]) / moments[0]
        moments[2] += (energy / len(samples) - moments[2]) / moments[0]
        steady = moments[1] ** 2
        chance = _CHANCE * abs(moments[2] - steady)
        offset = moments[1] * (steady / (steady + chance)) if steady else 0.0
        for n in range(len(samples)):
            to[n] = samples[n] - offset


@dataclass
class Reference(Record):
    """The frequency-domain delay line: a ring with the spectrum X of each block's window."""

    block: int
    clock: TrendKalman
    """The delay in samples, and its change in a sample."""
    surest: Floats
    surest_slope, least_variance = elements("surest", 2)
    """The clock's slope at the time, not long ago, when its variance was least."""
    least_delay: float
    most_delay: float
    """These are infinite for a recording, whose later samples may be read."""
    dc_blocker: DCBlocker
    windows: Floats
    """Each loudspeaker's samples in the last window that was transformed."""
    products: Floats
    """The loudspeakers' covariance matrix, as exponentially weighted sums."""
    spectra: Floats
    """Loudspeakers × the ring × (real, imaginary) × bins."""
    energies: Floats
    """Loudspeakers × the ring: the energy of an average block in the window."""
    count: Integers
    _resampled: Floats
    _scratch: Floats

    @classmethod
    def start(
        cls, rate: float, block: int, size: int, ring: int, loudspeakers: int, most_delay: float
    ) -> Self:
        clock = TrendKalman.zeros(1, 0, float)
        clock.slope_variance[0] = _DRIFT_PRIOR**2
        return cls(
            block,
            clock,
            np.array([0.0, math.inf]),
            0.0 if most_delay < math.inf else -math.inf,
            float(most_delay),
            DCBlocker.start(block / rate, loudspeakers),
            windows=np.zeros((loudspeakers, size)),
            products=np.zeros((loudspeakers, loudspeakers)),
            spectra=rows_of_bins(size, loudspeakers, ring, 2),
            energies=np.zeros((loudspeakers, ring)),
            count=np.zeros(1, np.int64),
            _resampled=np.zeros(max(block, _RUN)),
            _scratch=np.zeros((2, 2 * REACH + _RUN)),
        )

    @inline
    def delay(self) -> float:
        return min(max(float(self.clock.value[0]), self.least_delay), self.most_delay)

    def delayed(self, taps: Floats) -> Floats:
        """Return a response as seen through the interpolator, whose roll-off it makes up for."""
        whole = math.floor(self.delay())
        t = np.arange(-REACH, REACH + 1) - (self.delay() - whole)
        sinc = np.sinc(t) * np.maximum(1 - (t / REACH) ** 2, 0) ** 2
        return np.convolve(np.pad(taps, (whole, 0)), sinc)[REACH:-REACH]

    @inline
    def entry(self, blocks_ago: int) -> int:
        return int(self.count[0] - blocks_ago) % len(self.energies[0])

    @inline
    def history(self) -> int:
        """Return how many blocks before the present one the ring's windows reach."""
        return int(self.energies.shape[1] + self.windows.shape[1] // self.block - 2)

    @inline
    def move_clock(self, samples: int, seconds: float) -> None:
        """Let the delay drift for so many samples, and grow uncertain for so many seconds."""
        clock = self.clock
        if seconds:
            clock.time_update(0, samples, 1.0)
            clock.variance[0] += _JITTER * seconds
            clock.slope_variance[0] += _WANDER * seconds
        else:
            clock.value[0] += samples * clock.slope[0]

    @inline
    def correct_timing(self, error: float, variance: float, kept: float) -> None:
        """Take in that the echo was `error` samples later than its estimate.

        The filter's weights adapt too, and leave only the share `kept` of a timing error.
        """
        clock = self.clock
        clock.measurement_update(0, self.delay() + error - clock.value[0], variance)
        clock.slope[0] = min(max(clock.slope[0], -_MOST_DRIFT), _MOST_DRIFT)
        clock.variance[0] *= kept**2
        clock.covariance[0] *= kept
        self.least_variance *= 1.002
        if clock.slope_variance[0] < self.least_variance:
            self.surest_slope, self.least_variance = clock.slope[0], clock.slope_variance[0]

    @inline
    def doubt_drift(self, share: float) -> None:
        """Move the drift's variance towards the prior, so that the PLL searches more widely."""
        variance = self.clock.slope_variance
        variance[0] += share * (_DRIFT_PRIOR**2 - variance[0])

    @noinline
    def shift(self, fourier: RealFourier, played: Floats, start: int, direction: int) -> None:
        """Move one block on or back, to the one at `start` of loudspeakers × samples.

        Going on, the ring gains its newest spectrum, and going back, its oldest.
        """
        self.count[0] += direction
        block, size, drift = self.block, self.windows.shape[1], self.clock.slope[0]
        back = 0 if direction > 0 else self.history() * block
        entry, fresh = (self.entry(0), size - block) if direction > 0 else (self.entry(-1), 0)
        end = played.shape[1] if self.least_delay < 0 else min(start + block, played.shape[1])
        delay = self.delay() - drift * (block if direction > 0 else back)  # at the first new sample
        for c in range(len(self.windows)):
            window, spectrum = self.windows[c], self.spectra[c, entry]
            _slide(window, block, direction)
            for n in range(0, block, _RUN):
                lag = max(delay + drift * (n + _RUN / 2), self.least_delay)
                run = self._resampled[n : n + _RUN]
                _interpolate(played[c][:end], start - back + n, lag, self._scratch, run)
            self.dc_blocker.centre_block(c, self._resampled[:block], window[fresh : fresh + block])
            fourier.forward(window, spectrum[0], spectrum[1])
            self.energies[c, entry] = dot(window, window) * block / size
        for a, b in np.ndindex(self.products.shape):
            if self.energies[a, entry] + self.energies[b, entry] > 0:
                product = dot(self.windows[a][fresh:][:block], self.windows[b][fresh:][:block])
                self.products[a, b] += product - self.products[a, b] / self.dc_blocker.memory

    @inline
    def copies_of(self, c: int) -> float:
        """Return the sum of its squared correlations with all channels: 2 in dual mono."""
        products, copies = self.products, 1.0
        for other in range(len(products)):
            if other != c and products[c, c] > 0 and products[other, other] > 0:
                both = products[c, other]
                copies += min((both / products[c, c]) * (both / products[other, other]), 1.0)
        return copies


def rows_of_bins(size: int, *shape: int) -> Floats:
    """Return zeros for spectra of `size` real samples, in rows padded and aligned for SIMD."""
    return aligned_zeros(math.prod(shape), padded(size // 2 + 1)).reshape(*shape, -1)


@inline
def _slide(window: Floats, block: int, direction: int) -> None:
    """Make room for a block: at the end if `direction` is 1, and at the start if it is −1."""
    last = len(window) - block
    for moved in range(0, last, block):
        place = moved if direction > 0 else last - moved
        source, to = window[place + direction * block :], window[place:]
        for n in range(block):
            to[n] = source[n]


@inline
def _interpolate(x: Floats, start: int, lag: float, scratch: Floats, y: Floats) -> None:
    """Set y[n] = x(start + n − lag), for one run. Past either end, x keeps its last value.

    The sum is over differences from x[start], so that a constant comes out exactly.
    """
    start, fraction = start - math.floor(lag), lag - math.floor(lag)
    sinc, around, last = scratch[0], scratch[1], len(x) - 1
    sine, level = math.sin(math.pi * fraction) / math.pi, x[min(max(start, 0), last)]
    for k in range(2 * REACH):
        t = k - REACH + fraction
        sinc[k] = (1 - 2 * (k & 1)) * sine / t * (1 - (t / REACH) ** 2) ** 2 if t else 1.0
    for k in range(2 * REACH + _RUN):
        around[k] = x[np.uint64(min(max(start - REACH + k, 0), last))] - level
    for n in range(0, _RUN, 2 * LANES):
        low = high = full_like(y, level)
        for k in range(2 * REACH):
            low = low + sinc[k] * load(around, n + k)
            high = high + sinc[k] * load(around, n + k + LANES)
        store(y, n, low)
        store(y, n + LANES, high)
