"""The path from loudspeakers to a microphone, as a partitioned frequency-domain Kalman filter.

The response is cut into partitions. In each bin, a partition has a weight W and a variance P,
and meets the spectrum X of the reference as it was at that partition's lag. Up to constants:

    Y = Σ X·W        W ← W + P·conj(X)·E / D        D = Σ P·|X|² + N / G

E is the error's spectrum and N its recent power, so a near talker slows learning in just the
bins that they use. P is in units of the path's power gain G, so levels don't matter.

A transform spans four blocks and a partition two. That resolves the harmonics of a voice, as
long blocks would, and still learns after each short one.
"""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline
from widrow.jit.fft import RealFourier, real_fourier
from widrow.signal.echo_inputs import Playback

_WINDOW_BLOCKS, _PARTITION_BLOCKS = 4, 2
_PRIOR, _MOST_VARIANCE = 10.0, 50.0  # of a path that is not known yet, and of any weight
_PRIOR_DECADES = 4.5  # by which the prior falls along the tail, as a room's echo does
_PRIOR_FLOOR = 0.015  # so that a strong late arrival is learned too
_DRIFT, _DRIFT_FROM_NOTHING = 0.0035, 0.0008  # P's growth a second, by |W|² and by the prior
_NOISE_SECONDS, _NOISE_WEIGHT = 0.032, 10.0  # N's memory, and its weight in D
_STEP, _CERTAINTY = 2.2, 0.15  # how far an update moves W, and what share of that comes off P
_LEAK_NEAR, _LEAK_DECAY, _LEAK_FAR = 0.15, 0.55, 0.015  # to the next bin, on, and to all
_GAIN_SECONDS, _IDLE_GAIN_SECONDS = 5.0, 100.0
_TRIM_BLOCKS = 8  # each partition is trimmed once in so many: more often gains little


@dataclass
class EchoPath(Record):
    """What is known of the path. `estimate_echo` and `learn_echo` take turns on each block."""

    fourier: RealFourier
    playback: Playback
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
    next_to_trim: Integers
    echo: Floats
    """The estimate for the last block."""
    _samples: Floats
    _spectrum: Floats
    _expected: Floats
    _steps: Floats

    @classmethod
    def start(cls, rate: float, block: int, taps: int, loudspeakers: int) -> "EchoPath":
        size, lags = _WINDOW_BLOCKS * block, np.arange(0, taps, _PARTITION_BLOCKS * block)
        shape = 10 ** (-_PRIOR_DECADES * lags / taps) + _PRIOR_FLOOR
        shape /= shape.sum()
        bins = size // 2 + 1
        return cls(
            real_fourier(size, float),
            Playback.start(rate, block, size, _PARTITION_BLOCKS * len(lags), loudspeakers),
            block,
            block / rate,
            taps,
            shape,
            weights=np.zeros((loudspeakers, len(lags), 2, bins)),
            variances=np.tile(_PRIOR * shape[:, None], (loudspeakers, 1, bins)),
            noise=np.zeros(bins),
            gain=np.zeros(2),
            next_to_trim=np.zeros(1, np.int64),
            echo=np.zeros(block),
            _samples=np.zeros(size),
            _spectrum=np.zeros((2, bins)),
            _expected=np.zeros(bins),
            _steps=np.zeros(bins),
        )

    @inline
    def entry_of(self, k: int) -> int:
        """Return where in the playback's ring partition k finds its X."""
        return self.playback.entry(_PARTITION_BLOCKS * k)

    @inline
    def excitation(self) -> float:
        """Return the energy that the last block's echo would have if G were 1."""
        energy = 0.0
        for k in range(len(self.shape)):
            energy += self.shape[k] * self.playback.energies[self.entry_of(k)]
        return energy

    @inline
    def estimate_echo(self) -> None:
        Y = self._spectrum
        Y[0][:], Y[1][:] = 0.0, 0.0
        for c, k in np.ndindex(self.weights.shape[:2]):
            X, W = self.playback.spectra[c, self.entry_of(k)], self.weights[c, k]
            for j in range(Y.shape[1]):
                a, b, u, v = X[0, j], X[1, j], W[0, j], W[1, j]
                Y[0, j] += a * u - b * v
                Y[1, j] += a * v + b * u
        self.fourier.inverse(Y[0], Y[1], self._samples)
        last = self._samples[-self.block :]
        for n in range(self.block):
            self.echo[n] = last[n]

    @inline
    def doubt_path(self, factor: float) -> None:
        """Scale the weights and the estimate, and doubt them most where they were strong."""
        for c, k in np.ndindex(self.weights.shape[:2]):
            W, P, copies = self.weights[c, k], self.variances[c, k], self.playback.copies_of(c)
            for j in range(len(P)):
                strength = (W[0, j] ** 2 + W[1, j] ** 2) / self.gain[0]
                P[j] = min(_PRIOR * (self.shape[k] + strength * copies), _MOST_VARIANCE)
                W[0, j], W[1, j] = factor * W[0, j], factor * W[1, j]
        for n in range(self.block):
            self.echo[n] *= factor

    @inline
    def learn_echo(self, heard: Floats, energy: float) -> None:
        """Learn from the microphone's block, which has this energy."""
        self.follow_gain(energy, self.excitation())
        self.transform_error(heard)
        self.expect_error()
        _invert_with_leaks(self._expected, self._steps)
        for c, k in np.ndindex(self.weights.shape[:2]):
            self.correct_partition(c, k)
        for _ in range(0, len(self.shape), _TRIM_BLOCKS):
            self.trim_partition(self.next_to_trim[0])
            self.next_to_trim[0] = (self.next_to_trim[0] + 1) % len(self.shape)

    @inline
    def follow_gain(self, heard: float, played: float) -> None:
        """Fit heard = G·played. Pauses hardly age the fit, or near sounds would pass for gain."""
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
    def expect_error(self) -> None:
        """Work out N and D."""
        E, N, D = self._spectrum, self.noise, self._expected
        share, weight = 1 - math.exp(-self.seconds / _NOISE_SECONDS), _NOISE_WEIGHT / self.gain[0]
        for j in range(len(D)):
            N[j] += share * (E[0, j] ** 2 + E[1, j] ** 2 - N[j])
            D[j] = weight * N[j]
        for c, k in np.ndindex(self.weights.shape[:2]):
            X, P = self.playback.spectra[c, self.entry_of(k)], self.variances[c, k]
            for j in range(len(D)):
                D[j] += P[j] * (X[0, j] ** 2 + X[1, j] ** 2)

    @inline
    def correct_partition(self, c: int, k: int) -> None:
        X, E = self.playback.spectra[c, self.entry_of(k)], self._spectrum
        W, P = self.weights[c, k], self.variances[c, k]
        copies = self.playback.copies_of(c)  # each holds a share of what they learn together
        certainty, drift = copies * _CERTAINTY, copies * self.seconds * _DRIFT / self.gain[0]
        least_drift = self.seconds * _DRIFT_FROM_NOTHING * self.shape[k]
        for j in range(len(P)):
            a, b, step = X[0, j], X[1, j], P[j] * self._steps[j]
            u = W[0, j] + step * (a * E[0, j] + b * E[1, j])
            v = W[1, j] + step * (a * E[1, j] - b * E[0, j])
            left = P[j] * (1 - certainty * step * (a * a + b * b))
            W[0, j], W[1, j] = u, v
            P[j] = min(left + drift * (u * u + v * v) + least_drift, _MOST_VARIANCE)

    @inline
    def trim_partition(self, k: int) -> None:
        """Cut a partition back to its own taps. Updates spill past them, and would wrap round."""
        span = _PARTITION_BLOCKS * self.block
        for c in range(len(self.weights)):
            W = self.weights[c, k]
            self.fourier.inverse(W[0], W[1], self._samples)
            self._samples[min(span, self.taps - k * span) :] = 0.0
            self.fourier.forward(self._samples, W[0], W[1])


@inline
def _invert_with_leaks(D: Floats, steps: Floats) -> None:
    """Set steps to _STEP / D, with the power that a short block's error leaks between bins.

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
