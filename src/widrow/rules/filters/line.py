"""The delay line, which feeds a signal to an adapter a span at a time and keeps the score."""

from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline, kernel
from widrow.jit.math import Samples, copy, magnitude, squared
from widrow.jit.simd import LINE, aligned_zeros
from widrow.persist.schema import saved
from widrow.rules.filters.adapter import Adapter, Span, Wiring


@dataclass
class Line(Record):
    """The samples that the adapter still reaches, and the sums of its errors."""

    past: Samples = field(metadata=saved("samples"))
    totals: Floats = field(metadata=saved("error_sums"))
    """The number of samples learned, and the sums of their |e| and |e|²."""
    span: int
    _buffer: Samples
    """A margin, the same memory as `past`, room for a span, and a margin."""

    @classmethod
    def start(cls, wiring: Wiring, adapter: Adapter) -> "Line":
        past, room = adapter.reaches * wiring.channels, (wiring.span + 4) * wiring.channels
        first_window = LINE + past + wiring.channels - len(adapter._padded)
        size = LINE + past + room
        buffer = aligned_zeros(1, size, adapter.weights.dtype, at=first_window)[0]
        return cls(buffer[LINE : LINE + past], np.zeros(3), wiring.span, buffer)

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
    adapter: Adapter,
    line: Line,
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
