"""An `FilterLearner` is a rule at work on a delay line, as a `Learner` is on a table.

The line holds its samples oldest first, with the channels interleaved, so that the inputs
of any one output lie side by side. Weights lie in the same order.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline, kernel
from widrow.jit.math import Samples, copy, magnitude, squared
from widrow.jit.simd import (
    LINE,
    aligned_zeros,
    conjugate,
    lanes_of,
    load,
    padded,
    store,
    total,
    zeros_like,
)
from widrow.persist.schema import saved

SPAN = 1024
"""The most samples that an adapter is given at once, unless it has more taps than this."""
_LONG = 1024
"""From this many taps and outputs, Fourier transforms convolve faster than sums."""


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
        return max(SPAN, self.taps)

    def in_double(self) -> "FilterSpec":
        return replace(self, dtype=np.result_type(self.dtype, float))

    def common(self) -> dict[str, Any]:
        """Return the fields that every `FilterLearner` has."""
        whole = self.padded_zeros()
        return {"channels": self.channels, "weights": whole[-self.width :], "_padded": whole}

    def padded_zeros(self) -> Samples:
        zeros: Samples = aligned_zeros(1, padded(self.width, self.dtype), self.dtype)[0]
        return zeros


class Window(NamedTuple):
    """The inputs of one output."""

    values: Samples

    @inline
    def times(self, w: Samples) -> Any:
        """Return Σ w·x, with no conjugate."""
        x, step = self.values, lanes_of(w)
        sums, whole = zeros_like(w), len(x) & -step
        for t in range(0, whole, step):
            sums = sums + load(w, t) * load(x, t)
        product = total(sums)
        for t in range(whole, len(x)):
            product += w[t] * x[t]
        return product

    @inline
    def correlation(self, other: "Window") -> Any:
        """Return Σ x·conj(other)."""
        x, v, step = self.values, other.values, lanes_of(self.values)
        sums, whole = zeros_like(x), len(x) & -step
        for t in range(0, whole, step):
            sums = sums + load(x, t) * conjugate(load(v, t))
        product = total(sums)
        for t in range(whole, len(x)):
            product += x[t] * v[t].conjugate()
        return product

    @inline
    def pull(self, w: Samples, gain: Any) -> None:
        """w ← w + gain·conj(x)."""
        x, step = self.values, lanes_of(w)
        whole = len(x) & -step
        for t in range(0, whole, step):
            store(w, t, load(w, t) + gain * conjugate(load(x, t)))
        for t in range(whole, len(x)):
            w[t] += gain * x[t].conjugate()


class Span(NamedTuple):
    """Some samples to learn, and the place for each one's output before its update."""

    line: Samples
    """Finite for some way past both ends of what the adapter `reaches`."""
    now: int
    """The place of sample 0 in the line."""
    channels: int
    targets: Samples
    """NaN where missing."""
    row_weights: Floats
    """Empty if every sample weighs 1."""
    outputs: Samples

    @inline
    def weight(self, n: int) -> float:
        """Return sample n's weight, which is 0 if it is not to be learned."""
        if self.targets[n] != self.targets[n]:
            return 0.0
        return float(self.row_weights[n]) if len(self.row_weights) else 1.0

    @inline
    def end_of(self, n: int) -> int:
        """Return the place in the line that follows sample n."""
        return self.now + (n + 1) * self.channels

    @inline
    def window(self, n: int, width: int) -> Window:
        """Return the last `width` values up to sample n."""
        return Window(self.line[self.end_of(n) - width : self.end_of(n)])


class Wiener(NamedTuple):
    """The least-squares weights of some samples."""

    weights: Samples
    upper: Samples
    """Cholesky's factor of the inputs' Σ conj(x)·xᵀ, with the newest input first."""
    learned: int
    """How many samples have weight."""
    errors: Samples
    converged: bool


@dataclass(kw_only=True)
class FilterLearner(Record):
    """A subclass adds its state, and `step` or `adapt`.

    Array fields are the state, which filters copy and save. A field named with an underscore
    is scratch, or is worked out afresh from the state.
    """

    channels: int
    weights: Samples = field(metadata=saved("weights"))
    """Up to date after each `adapt`. Its type is the one that the adapter computes in."""
    _padded: Samples
    """The same memory as `weights`, after enough zeros to make whole lanes."""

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
    def reaches(self) -> int:
        """How many samples before the present one it reads."""
        return len(self.weights) // self.channels - 1

    def check_state(self) -> None:
        """Raise `ValueError` if a loaded number that serves as an index is out of range."""

    def check_linear(self) -> None:
        """Raise if `weights` don't describe what it does."""

    def check_targets(self, targets: Samples) -> None:
        """Raise at a target that the loss can't mean."""

    def stable_step(self, x: Samples, targets: Samples, row_weights: Floats) -> float:
        """Return a step size that holds on these samples and those so far, or NaN for none.

        `x` begins with the line's past. The adapter is discarded afterwards.
        """
        return math.nan

    def begin_at(self, weights: Samples) -> None:
        """Give a fresh adapter its first weights."""
        self.weights[:] = weights

    def adopt(self, solution: Wiener) -> None:
        """Make a fresh adapter go on from the optimum."""
        self.begin_at(solution.weights)

    def apply(self, x: Samples) -> Samples:
        """Return the outputs of samples × channels that begin with the past. Learn nothing."""
        responses = self.weights.reshape(-1, self.channels)[::-1].T
        x = x[self.reaches + 1 - responses.shape[1] :]
        outputs: Samples = np.sum(list(map(_convolve, x.T, responses)), axis=0)
        return outputs


def _convolve(x: Samples, response: Samples) -> Samples:
    if min(len(response), len(x) - len(response)) < _LONG:
        return np.convolve(x, response, "valid")
    from widrow.rules.fir.convolution import Delays  # SciPy's transforms are slow to import

    wide = np.result_type(x, response, float)
    delays = Delays(x.astype(wide)[:, None], len(response))
    return delays.convolve(response.astype(wide))[len(response) - 1 :]


# The delay line, which feeds a signal to an adapter a span at a time and keeps the score.


@dataclass
class DelayLine(Record):
    """The samples that the adapter still reaches, and the sums of its errors."""

    past: Samples = field(metadata=saved("samples"))
    totals: Floats = field(metadata=saved("error_sums"))
    """The number of samples learned, and the sums of their |e| and |e|²."""
    span: int
    _buffer: Samples
    """A margin, the same memory as `past`, room for a span, and a margin."""

    @classmethod
    def start(cls, spec: FilterSpec, adapter: FilterLearner) -> "DelayLine":
        past, room = adapter.reaches * spec.channels, (spec.span + 4) * spec.channels
        first_window = LINE + past + spec.channels - len(adapter._padded)
        size = LINE + past + room
        buffer = aligned_zeros(1, size, adapter.weights.dtype, at=first_window)[0]
        return cls(buffer[LINE : LINE + past], np.zeros(3), spec.span, buffer)

    @inline
    def tally(self, span: Span, errors: Samples) -> None:
        for n in range(len(errors)):
            errors[n] = span.targets[n] - span.outputs[n]
        count = absolute = squares = 0.0
        for n in range(len(errors)):
            is_learned = span.weight(n) > 0
            count += is_learned
            absolute += magnitude(errors[n]) if is_learned else 0.0
            squares += squared(errors[n]) if is_learned else 0.0
        self.totals[0] += count
        self.totals[1] += absolute
        self.totals[2] += squares


@kernel
def run(
    adapter: FilterLearner,
    line: DelayLine,
    x: Samples,
    targets: Samples,
    row_weights: Floats,
    outputs: Samples,
    errors: Samples,
    trace: Samples,
) -> int:
    """Learn interleaved samples. Return the one that diverged, or their count.

    `trace` is empty, or takes the adapter's weights after each sample.
    """
    count, channels, now = len(targets), adapter.channels, LINE + len(line.past)
    most = 1 if len(trace) else line.span
    for start in range(0, count, most):
        stop = min(start + most, count)
        copy(x[start * channels : stop * channels], line._buffer[now:])
        part = slice(start, stop)
        span = Span(line._buffer, now, channels, targets[part], row_weights[part], outputs[part])
        done = start + adapter.adapt(span)
        if done < stop:
            return done
        line.tally(span, errors[part])
        end = span.end_of(stop - start - 1)
        copy(line._buffer[end - len(line.past) : end], line.past)
        if len(trace):
            copy(adapter.weights, trace[start])
    return count
