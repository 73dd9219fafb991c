"""The partitioned-block frequency-domain Kalman filter (PB-FDKF) for an acoustic echo path.

The response is cut into partitions, and filtered by overlap-save. In each bin, a partition has a
weight W with variance P, and multiplies the spectrum X of the reference at its lag:

    Y = Σ X·W        W ← W + G·P·conj(X)·E / D        D = Σ G·P·|X|² + N

E is the error's spectrum, D the innovation variance, and N the recent |E|², so double talk slows
adaptation in just the bins that it occupies. P is in units of the path's power gain G, with one
for each loudspeaker, so levels and units don't matter. The constants that scale these terms are
heuristics, tuned on recordings.

A transform spans four blocks and a partition two. That resolves the harmonics of a voice, as
long blocks would, and still adapts after each short one.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Element, Record, elements, inline, kernel
from widrow.jit.fft import RealFourier, real_fourier
from widrow.jit.math import copy
from widrow.jit.simd import aligned_zeros
from widrow.linalg.vectors import dot
from widrow.signal.echo.reference import DCBlocker, Reference, rows_of_bins

_WINDOW_BLOCKS, _PARTITION_BLOCKS = 4, 2
_PRIOR, _MOST_VARIANCE = 10.0, 50.0  # of a path that is not known yet, and of any weight
_PRIOR_DECADES = 4.5  # by which the prior falls along the tail, as a room's echo does
_PRIOR_FLOOR = 0.015  # so that a strong late arrival is learned too
_PROCESS_NOISE, _PROCESS_FLOOR = 0.01, 0.0008  # P's growth a second, by |W|² and by the prior
_NOISE_SECONDS, _NOISE_WEIGHT = 0.032, 10.0  # N's memory, and its weight in D
_STEP, _CERTAINTY = 2.2, 0.15  # how far an update moves W, and what share of that comes off P
_LEAK_NEAR, _LEAK_DECAY, _LEAK_FAR = 0.15, 0.55, 0.015  # to the next bin, on, and to all
_GAIN_SECONDS, _IDLE_GAIN_SECONDS = 5.0, 100.0
_CONSTRAINT_BLOCKS = 8  # between gradient constraints on a partition; fewer gain little
_CONVERGING = 250  # blocks
_TIMING_NOISE = 4.0  # the timing error's variance, over what the filter's own model gives
_ABSORBED = 0.3  # the share of the Kalman gain by which an update of W cuts the timing error

SILENCE = 1e-100
"""A block with less energy is silent, which keeps ratios of energies finite."""
_CHANGE_SECONDS = 0.1
# Evidence is ERLE integrated over time, in dB·s. Two unrelated voices earn a little by chance.
_LEAST_EVIDENCE, _GATE_OPENS, _GATE_IS_OPEN, _MOST_EVIDENCE = -1.0, 0.9, 1.1, 4.0
_CHANCE_ERLE, _BROADBAND_EVIDENCE = 2.0, 0.15  # in dB and dB·s, after pre-emphasis
_DROPOUT = 300  # an estimate with this many times the microphone's energy is a glitch


@dataclass
class FDKF(Record):
    """The Kalman filter. Each block takes `estimate_echo` and then `update_path`."""

    fourier: RealFourier
    reference: Reference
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
    gains: Floats
    """For each loudspeaker, G."""
    levels: Floats
    """For each loudspeaker, the root of the sum of squares of the energies that G rests on."""
    counts: Integers
    age = Element[int]("counts", 0)
    """About how many updates there have been since the last reset."""
    echo: Floats
    """The estimate for the last block."""
    _excitations: Floats
    _samples: Floats
    _estimate: Floats
    _error: Floats
    _expected: Floats
    _steps: Floats

    @classmethod
    def start(
        cls, rate: float, block: int, taps: int, loudspeakers: int, most_delay: float
    ) -> Self:
        size, lags = _WINDOW_BLOCKS * block, np.arange(0, taps, _PARTITION_BLOCKS * block)
        shape = 10 ** (-_PRIOR_DECADES * lags / taps) + _PRIOR_FLOOR
        shape /= shape.sum()
        ring = _PARTITION_BLOCKS * len(lags)
        variances = rows_of_bins(size, loudspeakers, len(lags))
        variances += _PRIOR * shape[:, None]
        return cls(
            real_fourier(size, float),
            Reference.start(rate, block, size, ring, loudspeakers, most_delay),
            block,
            block / rate,
            taps,
            shape,
            weights=rows_of_bins(size, loudspeakers, len(lags), 2),
            variances=variances,
            noise=rows_of_bins(size),
            gains=np.zeros(loudspeakers),
            levels=np.zeros(loudspeakers),
            counts=np.zeros(1, np.int64),
            echo=np.zeros(block),
            _excitations=np.zeros(loudspeakers),
            _samples=aligned_zeros(1, size)[0],
            _estimate=rows_of_bins(size, 2),
            _error=rows_of_bins(size, 2),
            _expected=rows_of_bins(size),
            _steps=rows_of_bins(size),
        )

    def response(self) -> Floats:
        """Return loudspeakers × the taps of whole partitions, from the bulk delay on."""
        W = self.weights[..., : self.fourier.bins]
        partitions = np.fft.irfft(W[:, :, 0] + 1j * W[:, :, 1])
        return partitions[..., : _PARTITION_BLOCKS * self.block].reshape(len(partitions), -1)

    def add_delay(self, count: int) -> None:
        """Change the bulk delay, and keep the response. The delay line then needs a refill."""
        taps = np.pad(self.response(), ((0, 0), (abs(count), abs(count))))
        taps = np.roll(taps, -count, axis=1)[:, abs(count) : -abs(count) or None]
        W = np.fft.rfft(taps.reshape(*self.weights.shape[:2], -1), _WINDOW_BLOCKS * self.block)
        self.weights[..., : self.fourier.bins] = np.stack([W.real, W.imag], axis=2)
        self.reference.clock.value[0] = self.reference.delay() + count

    @inline
    def entry_of(self, k: int) -> int:
        """Return where in the ring partition k finds its X."""
        return self.reference.entry(_PARTITION_BLOCKS * k)

    @inline
    def measure_excitation(self) -> float:
        """Find the energy that each loudspeaker's echo would have if G were 1. Return the sum."""
        total = 0.0
        for c in range(len(self.gains)):
            energy = 0.0
            for k in range(len(self.shape)):
                energy += self.shape[k] * self.reference.energies[c, self.entry_of(k)]
            if energy > 1000 * self.levels[c] > 0:
                self.drop_noise_fit(c)
            self._excitations[c], total = energy, total + energy
        return total

    @inline
    def drop_noise_fit(self, c: int) -> None:
        """Zero a loudspeaker's weights unless they stand out from their variance. A heuristic.

        Weights that were fitted to its hiss would be amplified once it starts to play.
        """
        power, variance = 0.0, 0.0
        for k in range(len(self.shape)):
            W, P = self.weights[c, k], self.variances[c, k]
            for j in range(len(P)):
                power, variance = power + W[0, j] ** 2 + W[1, j] ** 2, variance + P[j]
        if power < 0.3 * variance * self.gains[c]:
            self.reset_path(c, 0.0)

    @inline
    def estimate_echo(self) -> None:
        Y = self._estimate
        Y[0][:], Y[1][:] = 0.0, 0.0
        for c, k in np.ndindex(self.weights.shape[:2]):
            X, W = self.reference.spectra[c, self.entry_of(k)], self.weights[c, k]
            for j in range(Y.shape[1]):
                a, b, u, v = X[0, j], X[1, j], W[0, j], W[1, j]
                Y[0, j] += a * u - b * v
                Y[1, j] += a * v + b * u
        self.fourier.inverse(Y[0], Y[1], self._samples)
        copy(self._samples[-self.block :], self.echo)

    @inline
    def reset_path(self, c: int, factor: float) -> None:
        """Scale a loudspeaker's W, and raise P to the prior, plus a multiple of |W|²."""
        self.age %= _CONSTRAINT_BLOCKS
        unit = self.reference.copies_of(c) ** 2 / self.gains[c] if self.gains[c] else 0.0
        for k in range(len(self.shape)):
            W, P = self.weights[c, k], self.variances[c, k]
            for j in range(len(P)):
                strength = (W[0, j] ** 2 + W[1, j] ** 2) * unit
                P[j] = min(_PRIOR * (self.shape[k] + strength), _MOST_VARIANCE)
                W[0, j], W[1, j] = factor * W[0, j], factor * W[1, j]

    @inline
    def update_path(self, heard: Floats, energy: float) -> None:
        """Do the measurement update and the time update for a block with this energy."""
        self.transform_error(heard)
        for c in range(len(self.gains)):
            self.update_path_gain(c, energy, self._excitations[c])
        self.innovation_variance()
        _invert_with_leakage(self._expected[: self.fourier.bins], self._steps)
        for c, k in np.ndindex(self.weights.shape[:2]):
            if self.gains[c]:
                self.update_partition(c, k)
        self.age += 1
        for k in range(len(self.shape)):
            # The first partition is the strongest, so it is always constrained while converging.
            if (k - self.age) % _CONSTRAINT_BLOCKS == 0 or (k == 0 and self.age < _CONVERGING):
                self.constrain_partition(k)

    @inline
    def update_path_gain(self, c: int, heard: float, played: float) -> None:
        """Fit heard = G·played. It forgets slowly in pauses, where only the near end is heard."""
        if played < SILENCE:
            return
        memory = _GAIN_SECONDS if played > 1e-4 * self.levels[c] else _IDLE_GAIN_SECONDS
        self.levels[c] = math.hypot(self.levels[c] * math.exp(-self.seconds / memory / 2), played)
        share = (played / self.levels[c]) ** 2
        self.gains[c] = (1 - share) * self.gains[c] + share * (heard / played)

    @inline
    def transform_error(self, heard: Floats) -> None:
        self._samples[:] = 0.0
        error = self._samples[-self.block :]
        for n in range(self.block):
            error[n] = heard[n] - self.echo[n]
        self.fourier.forward(self._samples, self._error[0], self._error[1])

    @inline
    def innovation_variance(self) -> None:
        """Update N, and set D = Σ G·P·|X|² + N."""
        E, N, D = self._error, self.noise, self._expected
        share = 1 - math.exp(-self.seconds / _NOISE_SECONDS)
        for j in range(len(D)):
            N[j] += share * (E[0, j] ** 2 + E[1, j] ** 2 - N[j])
            D[j] = _NOISE_WEIGHT * N[j] + SILENCE**2
        for c, k in np.ndindex(self.weights.shape[:2]):
            X, P = self.reference.spectra[c, self.entry_of(k)], self.variances[c, k]
            G = self.gains[c] / self.reference.copies_of(c)
            for j in range(len(D)):
                D[j] += G * P[j] * (X[0, j] ** 2 + X[1, j] ** 2)

    @inline
    def update_partition(self, c: int, k: int) -> None:
        X, E = self.reference.spectra[c, self.entry_of(k)], self._error
        W, P = self.weights[c, k], self.variances[c, k]
        copies = self.reference.copies_of(c)  # each holds a share of what they learn together
        G, certainty = self.gains[c] / copies, copies * _CERTAINTY
        growth = self.seconds * _PROCESS_NOISE * copies / G
        least_growth = self.seconds * _PROCESS_FLOOR * self.shape[k]
        # These loops are apart, since one that wrote both W and P would not be vectorised.
        steps = self._samples
        for j in range(len(P)):
            steps[j] = G * P[j] * self._steps[j]
        for j in range(len(P)):
            W[0, j] += steps[j] * (X[0, j] * E[0, j] + X[1, j] * E[1, j])
        for j in range(len(P)):
            W[1, j] += steps[j] * (X[0, j] * E[1, j] - X[1, j] * E[0, j])
        for j in range(len(P)):
            left = P[j] * (1 - certainty * steps[j] * (X[0, j] ** 2 + X[1, j] ** 2))
            P[j] = min(left + growth * (W[0, j] ** 2 + W[1, j] ** 2) + least_growth, _MOST_VARIANCE)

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
    def update_timing(self) -> None:
        """Give the PLL the timing error τ, by weighted least squares on E = −iωτ·Y."""
        Y, E, steps = self._estimate, self._error, self._steps
        pull, precision, absorbed, spacing = 0.0, 0.0, 0.0, math.tau / len(self._samples)
        for j in range(len(steps)):
            omega = j * spacing
            pull += steps[j] * omega * (Y[1, j] * E[0, j] - Y[0, j] * E[1, j])
            weight = steps[j] * omega**2 * (Y[0, j] ** 2 + Y[1, j] ** 2) / _WINDOW_BLOCKS
            precision += weight
            absorbed += weight * steps[j] * (self._expected[j] - _NOISE_WEIGHT * self.noise[j])
        if precision > SILENCE:
            kept = 1 - _ABSORBED * absorbed / precision
            self.reference.correct_timing(pull / precision, _TIMING_NOISE / precision, kept)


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
    tests: Floats
    evidence, cusum, residue = elements("tests", 3)
    """`residue` follows the least e·e / d·d: it falls quickly, and rises slowly."""
    recent: Floats
    """Exponentially weighted sums of d·d, d·y and y·y."""
    _centred: Floats

    @classmethod
    def start(
        cls, rate: float, block: int, taps: int, loudspeakers: int, most_delay: float = math.inf
    ) -> Self:
        path = FDKF.start(rate, block, taps, loudspeakers, most_delay)
        blocker = DCBlocker.start(path.seconds, 1)
        return cls(path, blocker, np.array([0.0, 0.0, 1.0]), np.zeros(3), np.zeros(block))

    @inline
    def output_gain(self) -> float:
        """Return the share of the estimate to subtract: none until there is evidence of an echo."""
        share = float(self.evidence - _GATE_OPENS) / (_GATE_IS_OPEN - _GATE_OPENS)
        return min(max(share, 0.0), 1.0)

    def has_stalled(self, first_slope: float) -> bool:
        """Whether the drift has moved far from where it started, and yet much echo is left.

        The weights were then learned at a wrong drift, and a new filter would do better.
        """
        moved = abs(self.path.reference.clock.slope[0] - first_slope)
        return bool(moved > 100e-6 and self.residue > 0.03)

    @inline
    def cancel_block(self, heard: Floats, echo: Floats, direction: int) -> None:
        """Write the echo to subtract from `heard`, and learn unless the block is short."""
        path, d, y = self.path, self._centred[: len(heard)], self.path.echo[: len(heard)]
        self.dc_blocker.centre_block(0, heard, d)
        dd, echo[:] = dot(d, d), 0.0
        if min(dd, path.measure_excitation()) < SILENCE:  # a muted microphone says nothing
            return
        path.estimate_echo()
        dy, yy = dot(d, y), dot(y, y)
        ee, before = dd - 2 * dy + yy, self.output_gain()
        self.update_evidence(d, y, dd, ee)
        if ee < 2 * dd:
            after = self.output_gain()
            first, slope = before if direction > 0 else after, direction * (after - before)
            for n in range(len(heard)):
                echo[n] = (first + slope * (n + 1) / path.block) * y[n]
        is_dropout = before > 0 and yy > _DROPOUT * dd
        if len(heard) == path.block and not is_dropout:
            has_changed = self.detect_path_change(dd, dy, yy)
            path.update_path(d, dd)
            # Going backwards, a new delay would reach the first partition a whole tail too late.
            if direction > 0 and not has_changed:
                path.update_timing()

    @inline
    def update_evidence(self, d: Floats, y: Floats, dd: float, ee: float) -> None:
        """Add up the ERLE. A CUSUM test on the ERLE after pre-emphasis can open the gate sooner.

        Chance predicts only a few low harmonics of a voice, and a true echo is broadband.
        """
        lag, high_dd, high_ee = max(len(d) // 256, 1), SILENCE, SILENCE
        later_d, later_y = d[lag:], y[lag:]
        for n in range(len(later_d)):
            high_dd += (later_d[n] - d[n]) ** 2
            high_ee += (later_d[n] - d[n] - later_y[n] + y[n]) ** 2
        seconds = self.path.seconds
        self.evidence += seconds * _erle(dd, ee)
        self.cusum = max(self.cusum + seconds * (_erle(high_dd, high_ee) - _CHANCE_ERLE), 0.0)
        if self.cusum > _BROADBAND_EVIDENCE:
            self.evidence, self.cusum = max(self.evidence, 2 * _GATE_IS_OPEN - _GATE_OPENS), 0.0
        self.evidence = min(max(self.evidence, _LEAST_EVIDENCE), _MOST_EVIDENCE)

    @inline
    def detect_path_change(self, dd: float, dy: float, yy: float) -> bool:
        """Reset P if e correlates with y, or outgrows d. Double talk causes neither."""
        path, sums = self.path, self.recent
        fading = math.exp(-path.seconds / _CHANGE_SECONDS)
        dd, dy, yy = fading * sums[0] + dd, fading * sums[1] + dy, fading * sums[2] + yy
        ee = max(dd - 2 * dy + yy, 0.0)
        has_changed = abs(dy - yy) > math.sqrt(0.4 * yy) * math.sqrt(ee) or ee > 1.2 * dd
        if has_changed:
            factor = min(max(dy / yy, 0.0), 2.0)  # what still fits, as after a turn of the volume
            for c in range(len(path.gains)):
                path.reset_path(c, factor)
            for n in range(path.block):
                path.echo[n] *= factor
            self.evidence = min(self.evidence, factor * _MOST_EVIDENCE)
            dy, yy = factor * dy, factor**2 * yy
        # A wrong drift looks like a change of path, or like an echo that can't be removed.
        pace = 2.0 if ee < self.residue * dd else 0.02
        self.residue += pace * path.seconds * (min(ee / dd, 1.0) - self.residue)
        path.reference.doubt_drift(0.1 if has_changed else 0.2 * path.seconds * self.residue**2)
        sums[0], sums[1], sums[2] = dd, dy, yy
        return bool(has_changed)


@inline
def _erle(dd: float, ee: float) -> float:
    """Return the decibels removed from a block, within bounds, so that no one block decides."""
    return -10 * math.log10(min(max(ee / dd, 1e-3), 4.0))


@kernel
def estimate_echoes(
    gated: GatedFilter,
    played: Floats,
    offset: int,
    heard: Floats,
    echo: Floats,
    direction: int,
    refills: bool,
) -> None:
    """Write the `echo` in `heard`, going through its blocks forwards (1) or backwards (−1).

    `played` is loudspeakers × samples, and its sample `offset` is simultaneous with `heard[0]`.
    `refills` first fills the delay line, as a call must that doesn't go on from the last.
    """
    path, reference = gated.path, gated.path.reference
    block, count = path.block, -(-len(heard) // path.block)
    first = -reference.history() - 1 if refills else 0
    reference.move_clock(direction * first * block, 0.0)
    for b in range(first, count):
        start = block * (b if direction > 0 else count - 1 - b)
        reference.move_clock(direction * block, path.seconds if b >= 0 and direction > 0 else 0.0)
        reference.shift(path.fourier, played, offset + start, direction)
        if b >= 0:
            gated.cancel_block(heard[start : start + block], echo[start : start + block], direction)
