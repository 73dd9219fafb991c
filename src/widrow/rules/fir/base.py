"""The FIR filter y[n] = Σ w[k]·x[n-k] + b, its tapped delay line, and the loop that adapts it.

A `FilterLearner` is a rule at work on a delay line, as a `Learner` is on a table. The line holds
its samples oldest first, with the channels interleaved, so the input vector of any one output is
a contiguous slice. The weights lie in the same order, which is the reverse of the user's.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, elements, inline, kernel
from widrow.jit.math import Samples, copy, magnitude, squared
from widrow.jit.simd import LINE, aligned_zeros, padded
from widrow.losses import Loss, Squared
from widrow.persist.schema import saved

_SPAN = 1024
"""The most samples that a learner is given at once, unless it has more taps than this."""
_FFT_LENGTH = 1024
"""From this many taps and outputs, convolution is faster by FFT than by sums."""


@dataclass(frozen=True)
class FilterSpec:
    """What a filter asks a rule to learn."""

    taps: int
    channels: int
    dtype: np.dtype[Any]
    capacity: int = 0
    """As in `Problem`."""

    @property
    def width(self) -> int:
        """The number of weights."""
        return self.taps * self.channels

    @property
    def span(self) -> int:
        return max(_SPAN, self.taps)

    def in_double(self) -> "FilterSpec":
        return replace(self, dtype=np.result_type(self.dtype, float))

    def padded_zeros(self, rows: int) -> Samples:
        """Return rows of zeros, each aligned and long enough for the weights in SIMD vectors."""
        return aligned_zeros(rows, padded(self.width, self.dtype), self.dtype)


class Window(NamedTuple):
    """A view of some samples. Compiled code can return an array only inside a tuple."""

    values: Samples


class Span(NamedTuple):
    """Consecutive samples to learn, and the place for each one's output before its update."""

    line: Samples
    """The inputs. It is finite for some way past both ends of what the learner reads."""
    now: int
    """The index of sample 0 in the line."""
    channels: int
    targets: Samples
    """NaN where missing."""
    sample_weights: Floats
    """Empty if every sample weighs 1."""
    outputs: Samples

    @inline
    def weight(self, n: int) -> float:
        """Return sample n's weight, which is 0 if it is not to be learned."""
        if self.targets[n] != self.targets[n]:
            return 0.0
        return float(self.sample_weights[n]) if len(self.sample_weights) else 1.0

    @inline
    def end_of(self, n: int) -> int:
        """Return the index in the line that follows sample n."""
        return self.now + (n + 1) * self.channels

    @inline
    def window(self, n: int, width: int) -> Window:
        """Return the last `width` values up to sample n: the textbook's input vector x."""
        return Window(self.line[self.end_of(n) - width : self.end_of(n)])


class WienerSolution(NamedTuple):
    """The least-squares weights of some samples."""

    weights: Samples
    bias: Any
    upper: Samples
    """The Cholesky factor of the inputs' Σ conj(x)·xᵀ, with the newest input first."""
    errors: Samples
    converged: bool


@dataclass(init=False)
class FilterLearner(Record):
    """A subclass adds its state, and either `step` or `adapt`."""

    channels: int
    weights: Samples = field(metadata=saved("weights"))
    """Up to date after each `adapt`. Its type is the one that the learner computes in."""
    offsets: Samples = field(metadata=saved("bias", default=0))
    (bias,) = elements("offsets", 1)
    """Added to every output. It stays 0 unless the learner `learns_bias`."""
    _padded: Samples
    """The same memory as `weights`, after enough zeros to make whole SIMD vectors."""

    def __init__(self, spec: FilterSpec) -> None:
        self.channels, self._padded = spec.channels, spec.padded_zeros(1)[0]
        self.weights, self.offsets = (
            self._padded[-spec.width :],
            np.zeros(1, spec.in_double().dtype),
        )

    def step(self, span: Span, n: int) -> bool:
        """Output and learn sample n. If that diverges, change nothing and return False."""
        raise NotImplementedError

    @inline
    def adapt(self, span: Span) -> int:
        """Output each sample, then learn it. Return the one that diverged, or their count."""
        for n in range(len(span.outputs)):
            if not self.step(span, n):
                return n
        return len(span.outputs)

    @property
    def lookback(self) -> int:
        """How many samples before the present one it reads."""
        return len(self.weights) // self.channels - 1

    @property
    def learns_bias(self) -> bool:
        return False

    @property
    def objective(self) -> tuple[Loss, float, float]:
        """The loss that a fit minimises, and the factors of ½‖w‖² beside its mean and its sum."""
        return Squared(), 0.0, 0.0

    def check_state(self) -> None:
        """Raise `ValueError` if a loaded number that serves as an index is out of range."""

    def check_linear(self) -> None:
        """Raise if `weights` don't describe what it does."""

    def check_targets(self, targets: Samples) -> None:
        """Raise at a target that is outside the loss's domain."""

    def stable_step(self, x: Samples, targets: Samples, sample_weights: Floats) -> float:
        """Return a step size that is stable on these samples and those so far, or NaN for none.

        `x` begins with the line's past. The learner is discarded afterwards.
        """
        return math.nan

    def set_weights(self, weights: Samples) -> None:
        """Give a fresh learner its first weights."""
        self.weights[:] = weights

    def warm_start(self, solution: WienerSolution, x: Samples, targets: Samples) -> None:
        """Make a fresh learner go on from a fit to these samples. NaN targets were left out."""
        self.set_weights(solution.weights)
        self.bias = solution.bias

    def apply(self, x: Samples) -> Samples:
        """Return the outputs of samples × channels that begin with the past. Learn nothing."""
        responses = self.weights.reshape(-1, self.channels)[::-1].T
        x = x[self.lookback + 1 - responses.shape[1] :]
        outputs: Samples = np.sum(list(map(convolve, x.T, responses)), axis=0) + self.bias
        return outputs


def convolve(x: Samples, response: Samples) -> Samples:
    """Return the outputs for which `x` fills the whole response."""
    if min(len(response), len(x) - len(response)) < _FFT_LENGTH:
        return np.convolve(x, response, "valid")
    from scipy.signal import oaconvolve  # slow to import

    double = np.result_type(x, response, float)
    outputs: Samples = oaconvolve(x.astype(double), response.astype(double), "valid")
    return outputs


@dataclass(init=False)
class DelayLine(Record):
    """The past samples that the learner still reads, and the sums of its errors."""

    past: Samples = field(metadata=saved("samples"))
    totals: Floats = field(metadata=saved("error_sums"))
    learned, absolute_error, squared_error = elements("totals", 3)
    span: int
    _buffer: Samples
    """A margin, the same memory as `past`, room for a span, and a margin."""

    def __init__(self, spec: FilterSpec, learner: FilterLearner) -> None:
        past, ahead = learner.lookback * spec.channels, (spec.span + 4) * spec.channels
        first_window = LINE + past + spec.channels - len(learner._padded)
        size = LINE + past + ahead
        self._buffer = aligned_zeros(1, size, learner.weights.dtype, at=first_window)[0]
        self.past, self.totals, self.span = self._buffer[LINE : LINE + past], np.zeros(3), spec.span

    @inline
    def push(self, x: Samples, targets: Samples, sample_weights: Floats, outputs: Samples) -> Span:
        """Put interleaved samples after the past, and return them as a span."""
        now = LINE + len(self.past)
        copy(x, self._buffer[now:])
        return Span(self._buffer, now, len(x) // len(targets), targets, sample_weights, outputs)

    @inline
    def advance(self, span: Span) -> None:
        """Make the span's last samples the past."""
        end = span.end_of(len(span.outputs) - 1)
        copy(self._buffer[end - len(self.past) : end], self.past)

    @inline
    def score(self, span: Span, errors: Samples) -> None:
        """Write the span's errors, and add those of its learned samples to the totals."""
        for n in range(len(errors)):
            errors[n] = span.targets[n] - span.outputs[n]
        count = absolute = squares = 0.0
        for n in range(len(errors)):
            is_learned = span.weight(n) > 0
            count += is_learned
            absolute += magnitude(errors[n]) if is_learned else 0.0
            squares += squared(errors[n]) if is_learned else 0.0
        self.learned += count
        self.absolute_error += absolute
        self.squared_error += squares


@kernel
def learn_samples(
    learner: FilterLearner,
    line: DelayLine,
    x: Samples,
    targets: Samples,
    sample_weights: Floats,
    outputs: Samples,
    errors: Samples,
    trace: Samples,
) -> int:
    """Learn interleaved samples. Return the one that diverged, or their count.

    `trace` is empty, or takes the learner's weights and then its bias after each sample.
    """
    count, channels, most = len(targets), learner.channels, 1 if len(trace) else line.span
    for start in range(0, count, most):
        stop = min(start + most, count)
        part, inputs = slice(start, stop), x[start * channels : stop * channels]
        span = line.push(inputs, targets[part], sample_weights[part], outputs[part])
        done = start + learner.adapt(span)
        if done < stop:
            return done
        line.score(span, errors[part])
        line.advance(span)
        if len(trace):
            copy(learner.weights, trace[start])
            trace[start, -1] = learner.bias
    return count
