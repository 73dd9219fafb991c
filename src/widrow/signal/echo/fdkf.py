"""The partitioned-block frequency-domain Kalman filter (PB-FDKF) for an acoustic echo path.

The response is cut into partitions, and filtered by overlap-save. In each bin, a partition has a
weight W with variance P, and multiplies the spectrum X of the reference at its lag:

    Y = Σ X·W        W ← W + P·conj(X)·E / D        D = Σ P·|X|² + N / G

E is the error's spectrum, D the innovation variance, and N the recent |E|², so double talk slows
adaptation in just the bins that it occupies. P is in units of the path's power gain G, so levels
don't matter. The constants that scale these terms are heuristics, tuned on recordings.

A transform spans four blocks and a partition two. That resolves the harmonics of a voice, as
long blocks would, and still adapts after each short one.
"""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, kernel
from widrow.jit.fft import RealFourier, real_fourier

_MEMORY_SECONDS = 2.0
_CHANCE = 0.01  # a squared mean under this share of the variance is mostly left in

_WINDOW_BLOCKS, _PARTITION_BLOCKS = 4, 2
_PRIOR, _MOST_VARIANCE = 10.0, 50.0  # of a path that is not known yet, and of any weight
_PRIOR_DECADES = 4.5  # by which the prior falls along the tail, as a room's echo does
_PRIOR_FLOOR = 0.015  # so that a strong late arrival is learned too
_PROCESS_NOISE, _PROCESS_FLOOR = 0.0035, 0.0008  # P's growth a second, by |W|² and by the prior
_NOISE_SECONDS, _NOISE_WEIGHT = 0.032, 10.0  # N's memory, and its weight in D
_STEP, _CERTAINTY = 2.2, 0.15  # how far an update moves W, and what share of that comes off P
_LEAK_NEAR, _LEAK_DECAY, _LEAK_FAR = 0.15, 0.55, 0.015  # to the next bin, on, and to all
_GAIN_SECONDS, _IDLE_GAIN_SECONDS = 5.0, 100.0
_CONSTRAINT_BLOCKS = 8  # between gradient constraints on a partition; fewer gain little

_SILENCE = 1e-100  # a block with less energy is silent, which keeps ratios of energies finite
_CHANGE_SECONDS = 0.1
# Evidence is ERLE integrated over time, in dB·s. Two unrelated voices earn a little by chance.
_LEAST_EVIDENCE, _GATE_OPENS, _GATE_IS_OPEN, _MOST_EVIDENCE = -1.0, 0.4, 0.7, 4.0
_DROPOUT = 300  # an estimate with this many times the microphone's energy is a glitch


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
class ReferenceSpectra(Record):
    """The frequency-domain delay line: a ring with the spectrum X of each block's window."""

    block: int
    dc_blocker: DCBlocker
    windows: Floats
    """Each loudspeaker's last samples."""
    products: Floats
    """The loudspeakers' covariance matrix, as exponentially weighted sums."""
    spectra: Floats
    """Loudspeakers × the ring × (real, imaginary) × bins."""
    energies: Floats
    """For each entry, the energy of an average block in its window, over all loudspeakers."""
    count: Integers

    @classmethod
    def start(
        cls, rate: float, block: int, size: int, ring: int, loudspeakers: int
    ) -> "ReferenceSpectra":
        return cls(
            block,
            DCBlocker.start(block / rate, loudspeakers),
            windows=np.zeros((loudspeakers, size)),
            products=np.zeros((loudspeakers, loudspeakers)),
            spectra=np.zeros((loudspeakers, ring, 2, size // 2 + 1)),
            energies=np.zeros(ring),
            count=np.zeros(1, np.int64),
        )

    @inline
    def entry(self, blocks_ago: int) -> int:
        return int(self.count[0] - blocks_ago) % len(self.energies)

    @inline
    def play(self, fourier: RealFourier, reference: Floats, start: int) -> None:
        """Take the block at `start` of loudspeakers × samples."""
        self.count[0] += 1
        newest, block, energy = self.entry(0), self.block, 0.0
        for c in range(len(self.windows)):
            window, spectrum = self.windows[c], self.spectra[c, newest]
            _drop_oldest(window, block)
            self.dc_blocker.centre_block(c, reference[c][start : start + block], window[-block:])
            fourier.forward(window, spectrum[0], spectrum[1])
            energy += dot(window, window)
        self.energies[newest] = energy * block / self.windows.shape[1]
        if energy > 0:
            for a, b in np.ndindex(self.products.shape):
                product = dot(self.windows[a][-block:], self.windows[b][-block:])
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


@inline
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for n in range(len(a)):
        total += a[n] * b[n]
    return total


@inline
def _drop_oldest(window: Floats, block: int) -> None:
    for start in range(0, len(window) - block, block):
        older, newer = window[start:], window[start + block :]
        for n in range(block):
            older[n] = newer[n]


@dataclass
class FDKF(Record):
    """The Kalman filter. Each block takes `estimate_echo` and then `update_path`."""

    fourier: RealFourier
    reference: ReferenceSpectra
    block: int
    seconds: float
    """The length of a block."""
    taps: int
    shape: Floats
    """Each partition's share of the prior. They add up to 1."""
    weights: Floats
    """Loudspeakers × partitions × (real, imaginary) × bins."""
    variances: Floats
    noise: Floats
    gain: Floats
    """G, and the root of the sum of squares of the reference's energies that it rests on."""
    next_constrained: Integers
    echo: Floats
    """The estimate for the last block."""
    _samples: Floats
    _spectrum: Floats
    _expected: Floats
    _steps: Floats

    @classmethod
    def start(cls, rate: float, block: int, taps: int, loudspeakers: int) -> "FDKF":
        size, lags = _WINDOW_BLOCKS * block, np.arange(0, taps, _PARTITION_BLOCKS * block)
        shape = 10 ** (-_PRIOR_DECADES * lags / taps) + _PRIOR_FLOOR
        shape /= shape.sum()
        bins = size // 2 + 1
        return cls(
            real_fourier(size, float),
            ReferenceSpectra.start(rate, block, size, _PARTITION_BLOCKS * len(lags), loudspeakers),
            block,
            block / rate,
            taps,
            shape,
            weights=np.zeros((loudspeakers, len(lags), 2, bins)),
            variances=np.tile(_PRIOR * shape[:, None], (loudspeakers, 1, bins)),
            noise=np.zeros(bins),
            gain=np.zeros(2),
            next_constrained=np.zeros(1, np.int64),
            echo=np.zeros(block),
            _samples=np.zeros(size),
            _spectrum=np.zeros((2, bins)),
            _expected=np.zeros(bins),
            _steps=np.zeros(bins),
        )

    @inline
    def entry_of(self, k: int) -> int:
        """Return where in the ring partition k finds its X."""
        return self.reference.entry(_PARTITION_BLOCKS * k)

    @inline
    def excitation(self) -> float:
        """Return the energy that the last block's echo would have if G were 1."""
        energy = 0.0
        for k in range(len(self.shape)):
            energy += self.shape[k] * self.reference.energies[self.entry_of(k)]
        return energy

    @inline
    def estimate_echo(self) -> None:
        Y = self._spectrum
        Y[0][:], Y[1][:] = 0.0, 0.0
        for c, k in np.ndindex(self.weights.shape[:2]):
            X, W = self.reference.spectra[c, self.entry_of(k)], self.weights[c, k]
            for j in range(Y.shape[1]):
                a, b, u, v = X[0, j], X[1, j], W[0, j], W[1, j]
                Y[0, j] += a * u - b * v
                Y[1, j] += a * v + b * u
        self.fourier.inverse(Y[0], Y[1], self._samples)
        last = self._samples[-self.block :]
        for n in range(self.block):
            self.echo[n] = last[n]

    @inline
    def reset_covariance(self, factor: float) -> None:
        """Scale W and the estimate, and raise P to the prior, plus a multiple of |W|²."""
        for c, k in np.ndindex(self.weights.shape[:2]):
            W, P, copies = self.weights[c, k], self.variances[c, k], self.reference.copies_of(c)
            for j in range(len(P)):
                strength = (W[0, j] ** 2 + W[1, j] ** 2) / self.gain[0]
                P[j] = min(_PRIOR * (self.shape[k] + strength * copies), _MOST_VARIANCE)
                W[0, j], W[1, j] = factor * W[0, j], factor * W[1, j]
        for n in range(self.block):
            self.echo[n] *= factor

    @inline
    def update_path(self, heard: Floats, energy: float) -> None:
        """Do the measurement update and the time update for a block with this energy."""
        self.update_path_gain(energy, self.excitation())
        self.transform_error(heard)
        self.innovation_variance()
        _invert_with_leakage(self._expected, self._steps)
        for c, k in np.ndindex(self.weights.shape[:2]):
            self.update_partition(c, k)
        for _ in range(0, len(self.shape), _CONSTRAINT_BLOCKS):
            self.constrain_partition(self.next_constrained[0])
            self.next_constrained[0] = (self.next_constrained[0] + 1) % len(self.shape)

    @inline
    def update_path_gain(self, heard: float, played: float) -> None:
        """Fit heard = G·played. It forgets slowly in pauses, where only the near end is heard."""
        memory = _GAIN_SECONDS if played > 1e-4 * self.gain[1] else _IDLE_GAIN_SECONDS
        self.gain[1] = math.hypot(self.gain[1] * math.exp(-self.seconds / memory / 2), played)
        share = (played / self.gain[1]) ** 2
        self.gain[0] = (1 - share) * self.gain[0] + share * (heard / played)

    @inline
    def transform_error(self, heard: Floats) -> None:
        self._samples[:] = 0.0
        error = self._samples[-self.block :]
        for n in range(self.block):
            error[n] = heard[n] - self.echo[n]
        self.fourier.forward(self._samples, self._spectrum[0], self._spectrum[1])

    @inline
    def innovation_variance(self) -> None:
        """Update N, and set D = Σ P·|X|² + N / G."""
        E, N, D = self._spectrum, self.noise, self._expected
        share, weight = 1 - math.exp(-self.seconds / _NOISE_SECONDS), _NOISE_WEIGHT / self.gain[0]
        for j in range(len(D)):
            N[j] += share * (E[0, j] ** 2 + E[1, j] ** 2 - N[j])
            D[j] = weight * N[j]
        for c, k in np.ndindex(self.weights.shape[:2]):
            X, P = self.reference.spectra[c, self.entry_of(k)], self.variances[c, k]
            for j in range(len(D)):
                D[j] += P[j] * (X[0, j] ** 2 + X[1, j] ** 2)

    @inline
    def update_partition(self, c: int, k: int) -> None:
        X, E = self.reference.spectra[c, self.entry_of(k)], self._spectrum
        W, P = self.weights[c, k], self.variances[c, k]
        copies = self.reference.copies_of(c)  # each holds a share of what they learn together
        certainty, growth = (
            copies * _CERTAINTY,
            copies * self.seconds * _PROCESS_NOISE / self.gain[0],
        )
        least_growth = self.seconds * _PROCESS_FLOOR * self.shape[k]
        for j in range(len(P)):
            a, b, step = X[0, j], X[1, j], P[j] * self._steps[j]
            u = W[0, j] + step * (a * E[0, j] + b * E[1, j])
            v = W[1, j] + step * (a * E[1, j] - b * E[0, j])
            left = P[j] * (1 - certainty * step * (a * a + b * b))
            W[0, j], W[1, j] = u, v
            P[j] = min(left + growth * (u * u + v * v) + least_growth, _MOST_VARIANCE)

    @inline
    def constrain_partition(self, k: int) -> None:
        """Apply the gradient constraint: zero the taps that would make the convolution circular."""
        span = _PARTITION_BLOCKS * self.block
        for c in range(len(self.weights)):
            W = self.weights[c, k]
            self.fourier.inverse(W[0], W[1], self._samples)
            self._samples[min(span, self.taps - k * span) :] = 0.0
            self.fourier.forward(self._samples, W[0], W[1])


@inline
def _invert_with_leakage(D: Floats, steps: Floats) -> None:
    """Set steps to _STEP / D, with a heuristic for the spectral leakage of a short error block.

    Without it, a weak bin would take its strong neighbour's error for its own.
    """
    below, above, total, last = 0.0, 0.0, 0.0, len(D) - 1
    steps[:] = 0.0
    for j in range(len(D)):
        steps[j] += below
        steps[last - j] += above
        below = _LEAK_DECAY * below + D[j]
        above = _LEAK_DECAY * above + D[last - j]
    for j in range(len(D)):
        total += D[j]
    for j in range(len(D)):
        steps[j] = _STEP / (D[j] + _LEAK_NEAR * steps[j] + _LEAK_FAR * total / len(D))


@dataclass
class GatedFilter(Record):
    """The Kalman filter, with two heuristics: a gate on its output, and a path-change detector.

    d is the microphone's block, y the estimated echo and e = d − y. ERLE is d·d / e·e in dB.
    """

    path: FDKF
    dc_blocker: DCBlocker
    evidence: Floats
    recent: Floats
    """Exponentially weighted sums of d·d, d·y and y·y."""
    _centred: Floats

    @classmethod
    def start(cls, rate: float, block: int, taps: int, loudspeakers: int) -> "GatedFilter":
        path = FDKF.start(rate, block, taps, loudspeakers)
        return cls(
            path, DCBlocker.start(path.seconds, 1), np.zeros(1), np.zeros(3), np.zeros(block)
        )

    @inline
    def output_gain(self) -> float:
        """Return the share of the estimate to subtract: none until there is evidence of an echo."""
        return min(
            max(float(self.evidence[0] - _GATE_OPENS) / (_GATE_IS_OPEN - _GATE_OPENS), 0.0), 1.0
        )

    @inline
    def cancel_block(self, samples: Floats, played: Floats, start: int) -> None:
        """Take the echo out of `samples`, and learn from them unless the block is short."""
        path, d, y = self.path, self._centred[: len(samples)], self.path.echo[: len(samples)]
        path.reference.play(path.fourier, played, start)
        self.dc_blocker.centre_block(0, samples, d)
        dd = dot(d, d)
        if min(dd, path.excitation()) < _SILENCE:  # a muted microphone says nothing of the room
            return
        path.estimate_echo()
        dy, yy = dot(d, y), dot(y, y)
        ee, before = dd - 2 * dy + yy, self.output_gain()
        self.update_evidence(dd, ee)
        if ee < 2 * dd:
            slope = (self.output_gain() - before) / path.block
            for n in range(len(samples)):
                samples[n] -= (before + slope * (n + 1)) * y[n]
        is_dropout = before > 0 and yy > _DROPOUT * dd
        if len(samples) == path.block and not is_dropout:
            self.detect_path_change(dd, dy, yy)
            path.update_path(d, dd)

    @inline
    def update_evidence(self, dd: float, ee: float) -> None:
        removed = -10 * math.log10(min(max(ee / dd, 1e-3), 4.0))  # no one block decides
        evidence = self.evidence[0] + self.path.seconds * removed
        self.evidence[0] = min(max(evidence, _LEAST_EVIDENCE), _MOST_EVIDENCE)

    @inline
    def detect_path_change(self, dd: float, dy: float, yy: float) -> None:
        """Reset P if e correlates with y, or outgrows d. Double talk causes neither."""
        sums, fading = self.recent, math.exp(-self.path.seconds / _CHANGE_SECONDS)
        dd, dy, yy = fading * sums[0] + dd, fading * sums[1] + dy, fading * sums[2] + yy
        ee = max(dd - 2 * dy + yy, 0.0)
        if abs(dy - yy) > math.sqrt(0.4 * yy) * math.sqrt(ee) or ee > 1.2 * dd:
            factor = min(max(dy / yy, 0.0), 2.0)  # what still fits, as after a turn of the volume
            self.path.reset_covariance(factor)
            self.evidence[0] = min(self.evidence[0], factor * _MOST_EVIDENCE)
            dy, yy = factor * dy, factor**2 * yy
        sums[0], sums[1], sums[2] = dd, dy, yy


@kernel
def cancel_blocks(echo: GatedFilter, samples: Floats, played: Floats) -> None:
    """Clean `samples` in place. `played` is loudspeakers × as many samples."""
    for start in range(0, len(samples), echo.path.block):
        echo.cancel_block(samples[start : start + echo.path.block], played, start)
