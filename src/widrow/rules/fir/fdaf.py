"""The partitioned-block frequency-domain adaptive filter (PBFDAF, or MDF), by overlap-save.

textbook   here
X[k]       `_inputs`: the FFT of the two blocks that end k blocks ago
W[k]       `_responses`: the FFT of partition k of the weights, padded with zeros
E          the FFT of a block of zeros and then the block's errors
S          `power`: Σ|X[k]|² in each bin

The gradient constraint is applied by keeping the weights in the time domain.
"""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.jit import Record, inline
from widrow.jit.fft import Fourier, Parts, fourier_for
from widrow.jit.math import Samples, squared
from widrow.losses import Squared
from widrow.persist.schema import saved
from widrow.rules.fir.base import FilterLearner, FilterSpec, Span, Window
from widrow.rules.fir.step_control import GradientFilter, StepSizeControl
from widrow.rules.sgd.nlms import NormalizedRule
from widrow.settings import optional, validate, whole

MOST_BLOCK = 2**16


@dataclass(frozen=True)
class FrequencyLMS(NormalizedRule):
    """Soo and Pang's partitioned frequency-domain LMS, for long responses.

        W[k] ← W[k] + step_size · trim(conj(X[k]) · E / S)

    After each block, partition k of the weights moves by the correlation of its input with
    the errors, divided at each frequency by the input's power S. Outputs are not delayed.
    `block_size` is a power of two, by default about an eighth of the taps. Costs
    O(log(block_size) · taps/block_size) a sample. It stays stable on a swept sine, but can't
    keep up with one as `NLMS` does.

    >>> x = np.random.default_rng(0).normal(size=5000)
    >>> model = wd.Filter(2, FrequencyLMS())
    >>> _ = model.learn(x, np.convolve(x, [1, 0.5])[:-1])
    >>> model.weights.round(6)
    array([1. , 0.5])
    """

    block_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate(self, block_size=optional(whole(2, MOST_BLOCK)))
        if self.block_size and self.block_size.bit_count() > 1:
            nearest = 2 ** round(np.log2(self.block_size))
            raise InputError(f"`block_size` must be a power of two, such as {nearest}.")

    def start_filter(self, spec: FilterSpec) -> FilterLearner:
        size = self.block_size or int(np.clip(2 ** round(np.log2(spec.taps / 8)), 16, MOST_BLOCK))
        return FirFDAF(spec, self.control(spec, Squared()), size)


_NARROW = 8
"""A narrow input has a bin with this many times the mean power."""


@dataclass
class PowerSpectrum(Record):
    """The input's power spectrum Σ|X|², smoothed over three bins.

    The errors fill half a frame, so their spectrum leaks much further than that. Beside a moving
    tone, the leak is divided by nearly nothing, and the rule diverges. The heuristic remedy is to
    hold each bin above the input's own leakage. That slows the rule, so it waits until needed.
    """

    leaks: Integers = field(metadata=saved("leak_guard"))
    """1 once the remedy is in use."""
    _bins: Floats
    """With the first and last repeated."""
    _leak: Parts

    @classmethod
    def start(cls, bins: int, precision: np.dtype[np.floating]) -> "PowerSpectrum":
        return cls(np.zeros(1, np.int64), np.zeros(bins + 2), np.zeros((2, bins), precision))

    @inline
    def measure(self, spectra: Parts) -> float:
        """Sum over all but the last axis of `spectra`. Return the mean over the bins."""
        S, mean = self._bins[1:-1], 0.0
        S[:] = 0
        for parts in spectra.reshape(-1, len(S)):
            for f in range(len(S)):
                S[f] += squared(parts[f])
        for f in range(len(S)):
            mean += S[f] / len(S)
        self._bins[0], self._bins[-1] = S[0], S[-1]
        return mean

    @inline
    def suspect_leak(self, mean: float) -> None:
        """Turn on the remedy if the input is narrow-band. The caller has found large errors."""
        for f in range(len(self._bins)):
            self.leaks[0] |= self._bins[f] > _NARROW * mean

    @inline
    def spread(self, fourier: Fourier, frame: Samples, mean: float) -> None:
        """Convolve with Fejér's kernel, the leak of half a frame, by tapering the lags."""
        leak, half = self._leak, len(frame) // 2
        for f in range(leak.shape[1]):
            leak[0, f], leak[1, f] = self._bins[f + 1] / mean, 0  # so that single precision holds
        fourier.inverse(leak[0], leak[1], frame)
        for t in range(len(frame)):
            frame[t] *= abs(t - half) / half
        fourier.forward(frame, leak[0], leak[1])

    @inline
    def at(self, f: int, mean: float) -> float:
        S = self._bins
        return float(max((S[f] + S[f + 2]) / 4 + S[f + 1] / 2, mean * self._leak[0, f]))


@dataclass(init=False)
class FirFDAF(GradientFilter):
    """Spectra are partitions × channels × (real, imaginary) × bins.

    A block that is not yet whole has zeros for the rest, which no output so far depends on.
    """

    errors: Samples = field(metadata=saved("errors"))
    """Weighted, for the first `filled` samples of the present block."""
    filled: Integers = field(metadata=saved("block_samples"))
    power: PowerSpectrum = field(metadata=saved("power"))
    _fourier: Fourier
    _inputs: Parts
    """A ring. From `_newest` on, the two blocks that end with this one, the one before, ..."""
    _responses: Parts
    _newest: Integers
    """-1 until the ring is made from the line."""
    _is_stale: Integers
    """Whether the weights have changed since `_responses` was made from them."""
    _sums: Parts
    _frame: Samples

    def __init__(self, spec: FilterSpec, control: StepSizeControl, size: int) -> None:
        super().__init__(spec, control)
        self._fourier, real = fourier_for(2 * size, spec.dtype), np.finfo(spec.dtype).dtype
        spectra = (-(-spec.taps // size), spec.channels, 2, self._fourier.bins)
        control.block = float(size)
        self.errors, self._frame = np.zeros(size, spec.dtype), np.zeros(2 * size, spec.dtype)
        self.filled, self._newest, self._is_stale = np.array([[0], [-1], [1]], np.int64)
        self.power = PowerSpectrum.start(self._fourier.bins, real)
        self._inputs, self._responses = np.zeros(spectra, real), np.zeros(spectra, real)
        self._sums = np.zeros((2, 2, self._fourier.bins), real)

    @property
    def lookback(self) -> int:
        return (len(self._inputs) + 1) * len(self.errors)

    def check_state(self) -> None:
        if not 0 <= self.filled[0] < len(self.errors):
            raise ValueError("its place in the block is out of range")

    @inline
    def adapt(self, span: Span) -> int:
        size, count, first = len(self.errors), len(span.outputs), 0
        while first < count:
            begin = first - self.filled[0]
            stop, state = min(begin + size, count), self.control.load()
            self.transform_inputs(span, begin, stop)
            self.output_block()
            energy = self.power.measure(self._inputs)
            for n in range(first, stop):
                y, weight, target = self._frame[size + n - begin], span.weight(n), span.targets[n]
                # The block's energy includes later samples, so it can't be a condition here.
                if weight > 0 and self.control.must_reset(state, y, weight, np.inf):
                    self.weights[:] = self.errors[:] = self._frame[:] = y = 0.0
                    self._is_stale[0] = 1
                span.outputs[n] = y
                self.errors[n - begin] = weight * (target - y) if weight > 0 else 0
                if weight > 0:
                    state = self.control.after_sample(state, target, target - y, energy)
                    if not self.control.is_stable(state, squared(y), np.inf):
                        return n
            self.control.store(state)
            self.filled[0], first = (stop - begin) % size, stop
            if self.filled[0] == 0:
                self.end_block(energy)
                self._newest[0] = (self._newest[0] + len(self._inputs) - 1) % len(self._inputs)
        return count

    @inline
    def transform_inputs(self, span: Span, begin: int, stop: int) -> None:
        """Bring the ring up to date with the block from sample `begin`, known until `stop`."""
        size, partitions, frame = len(self.errors), len(self._inputs), self._frame
        missing = partitions if self._newest[0] < 0 else 1
        self._newest[0] = max(self._newest[0], 0)
        for k in range(missing):
            oldest = begin - (k + 1) * size
            known, X = (
                min(stop - oldest, 2 * size),
                self._inputs[(self._newest[0] + k) % partitions],
            )
            for c in range(self.channels):
                samples = span.line[span.end_of(oldest - 1) + c :: self.channels]
                for t in range(known):
                    frame[t] = samples[t]
                frame[known:] = 0
                self._fourier.forward(frame, X[c, 0], X[c, 1])

    @inline
    def output_block(self) -> None:
        """Leave the block's outputs in the second half of the frame."""
        partitions, Y = len(self._inputs), self._sums[0]
        Y[:] = 0
        for k in range(partitions):
            for c in range(self.channels):
                X, W = self._inputs[(self._newest[0] + k) % partitions, c], self._responses[k, c]
                if self._is_stale[0]:
                    w = self.partition(k, c).values
                    for t in range(len(w)):
                        self._frame[t] = w[t]
                    self._frame[len(w) :] = 0
                    self._fourier.forward(self._frame, W[0], W[1])
                for f in range(Y.shape[1]):
                    Y[0, f] += X[0, f] * W[0, f] - X[1, f] * W[1, f]
                    Y[1, f] += X[0, f] * W[1, f] + X[1, f] * W[0, f]
        self._is_stale[0] = 0
        self._fourier.inverse(Y[0], Y[1], self._frame)

    @inline
    def end_block(self, energy: float) -> None:
        """Learn from a whole block, whose input has this mean power over the bins."""
        mean_square, before = 0.0, self.control.load()
        for t in range(len(self.errors)):
            mean_square += squared(self.errors[t]) / len(self.errors)
        if not self.control.learns(mean_square, energy):
            return
        state = self.control.after_update(before, np.sqrt(mean_square), energy)
        self.control.store(state)
        if mean_square > state.max_target and self.control.floor > 0:
            self.power.suspect_leak(energy)
        least = max(self.control.floor * state.mean_energy, 1e-12 * energy)
        self.update(before.step_size, energy, least)
        self._is_stale[0] = 1

    @inline
    def update(self, step_size: float, energy: float, least: float) -> None:
        """w[k] ← w[k] + the first half of IFFT(conj(X[k])·μE/S), with S held above `least`."""
        size, partitions, E, G = len(self.errors), len(self._inputs), self._sums[0], self._sums[1]
        if self.power.leaks[0]:
            self.power.spread(self._fourier, self._frame, energy)
        for t in range(size):
            self._frame[t], self._frame[size + t] = 0, self.errors[t]
        self._fourier.forward(self._frame, E[0], E[1])
        for f in range(E.shape[1]):
            scale = step_size / max(self.power.at(f, energy), least)
            E[0, f], E[1, f] = scale * E[0, f], scale * E[1, f]
        for k in range(partitions):
            for c in range(self.channels):
                X, w = (
                    self._inputs[(self._newest[0] + k) % partitions, c],
                    self.partition(k, c).values,
                )
                for f in range(E.shape[1]):
                    G[0, f] = X[0, f] * E[0, f] + X[1, f] * E[1, f]
                    G[1, f] = X[0, f] * E[1, f] - X[1, f] * E[0, f]
                self._fourier.inverse(G[0], G[1], self._frame)
                for t in range(len(w)):
                    w[t] += self._frame[t]

    @inline
    def partition(self, k: int, c: int) -> Window:
        """Return partition k of channel c's response, by rising delay."""
        size = len(self.errors)
        return Window(self.weights[c :: self.channels][::-1][k * size : (k + 1) * size])
