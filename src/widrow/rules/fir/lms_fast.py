"""Block-exact LMS: a fast path for `lms.py`, at four samples for each pass over the weights.

An update adds a multiple g[n] of a known direction v[n] to w, so it changes a later output by
g[n]·r[n, k], where r[n, k] = conj(v[n])·x[n+k]. One pass takes four products with the old w, those
terms correct them in turn, and a second pass makes the four updates. It is the textbook's filter,
to rounding.

The weights and the line are in a polyphase layout, in which every window is whole, aligned SIMD
vectors. Cut the weights into one stretch of L numbers for each lane, and let vector t hold number t
of every stretch. Likewise, vector t of the line holds x[t], x[t + L], x[t + 2L] and so on. The
window that starts at index s is then the vectors from s on, and no load crosses a cache line.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.jit import Record, inline, noinline
from widrow.jit.math import Samples, magnitude, sign
from widrow.jit.simd import (
    LINE,
    aligned_zeros,
    conjugate,
    lanes_of,
    load,
    padded,
    shifted_in,
    store,
    total,
    zeros_like,
)
from widrow.rules.fir.base import FilterSpec, Span
from widrow.rules.fir.lms import FirLMS
from widrow.rules.fir.step_control import StepSizeControl

BLOCK = 4


@dataclass(init=False)
class Polyphase(Record):
    """A span's inputs x and directions v in the polyphase layout, and their correlations."""

    width: int
    channels: int
    lines: Samples
    """x, and then v if that differs."""
    correlations: Samples
    """r[n, k], in row n·channels."""
    places: NDArray[np.uint32]
    """Where each of the padded weights goes."""

    def __init__(self, spec: FilterSpec, has_directions: bool) -> None:
        size, lanes = padded(spec.width, spec.dtype), LINE // spec.dtype.itemsize
        self.width, self.channels = spec.width, spec.channels
        length = size + (spec.span + BLOCK) * spec.channels * lanes
        self.lines = aligned_zeros(1 + has_directions, length, spec.dtype)
        self.correlations = np.zeros((spec.span * spec.channels, BLOCK), spec.in_double().dtype)
        self.places = np.arange(size, dtype=np.uint32).reshape(-1, lanes).T.ravel()

    @inline
    def stage(self, x: Samples, v: Samples, count: int) -> None:
        """Take the lines of `count` samples, from the first one's padded window to a block past."""
        for k in range(len(self.lines)):
            self.rearrange(v if k else x, self.lines[k])
        lead, r = len(self.places) - self.width, self.correlations
        _correlate(
            v[lead:], x[lead:], self.width, self.channels, r[: (count - 1) * self.channels + 1]
        )

    @noinline
    def rearrange(self, x: Samples, out: Samples) -> None:
        """Write weights, or a line, in the polyphase layout."""
        places, lanes = self.places, lanes_of(x)
        for t in range(len(places)):
            out[places[t]] = x[t]
        newer, later = x[len(places) :], out[len(places) :]
        for t in range(len(newer)):
            store(later, t * lanes, shifted_in(load(out, t * lanes), newer[t]))

    @inline
    def products(self, w: Samples, first: int) -> tuple[Any, Any, Any, Any]:
        """Return w·x for the block of samples from `first`."""
        stride = self.channels * lanes_of(w)
        return _four_products(w, self.lines[0][np.uint64(first * stride) :], stride)

    @inline
    def update(self, w: Samples, first: int, g0: Any, g1: Any, g2: Any, g3: Any) -> None:
        """Add g·conj(v) to w, for the block of samples from `first`."""
        stride = self.channels * lanes_of(w)
        _four_axpys(w, self.lines[-1][np.uint64(first * stride) :], stride, g0, g1, g2, g3)
        for t in range(len(w) - self.width):  # the padding stays 0
            w[self.places[t]] = 0


@dataclass(init=False)
class BlockExactLMS(FirLMS):
    negligible: float
    """A leaky weight below this becomes 0, or silence would take it to slow subnormal numbers."""
    _signs: Samples
    _inputs: Polyphase
    _weights: Samples
    """In the polyphase layout."""

    def __init__(
        self, spec: FilterSpec, control: StepSizeControl, l2: float = 0.0, sign_data: bool = False
    ) -> None:
        super().__init__(spec, control, l2, sign_data)
        self.negligible = 1e8 * float(np.finfo(spec.dtype).tiny)
        length = len(self._padded) + (spec.span + BLOCK) * spec.channels
        self._signs = np.zeros(length * sign_data, spec.dtype)
        self._inputs, self._weights = Polyphase(spec, sign_data), spec.padded_zeros(1)[0]

    @inline
    def adapt(self, span: Span) -> int:
        count, w, inputs = len(span.outputs), self._weights, self._inputs
        if count == 1 and not self.l2:  # the layout would cost more than it saves
            return 1 if self.step(span, 0) else 0
        x = span.line[span.end_of(0) - len(w) : span.end_of(count + BLOCK - 2)]
        v = self._signs[: len(x)] if self.sign_data else x
        for t in range(len(x) if self.sign_data else 0):
            v[t] = sign(x[t])
        inputs.stage(x, v, count)
        inputs.rearrange(self._padded, w)
        state = self.control.load()
        for first in range(0, count, BLOCK):
            y0, y1, y2, y3 = inputs.products(w, first)
            g0 = g1 = g2 = g3 = 0.0
            block_leak = 1.0
            for n in range(first, first + BLOCK):  # y0 is sample n's output; the others move up
                gain, leak = 0.0, 1.0
                if n < count:
                    span.outputs[n] = y0
                    r, weight = inputs.correlations[np.uint64(n * self.channels)], span.weight(n)
                    if self.control.learns(weight, r[0].real):
                        leak = 1 - state.step_size * self.l2
                        if self.control.must_reset(state, y0, weight, r[0].real):
                            w[:] = y0 = span.outputs[n] = leak = 0.0
                        gain, state, is_stable = self.control.gain(
                            state, y0, span.targets[n], weight, r[0].real
                        )
                        if not is_stable:
                            return n
                    y0, y1 = leak * y1 + gain * r[1], leak * y2 + gain * r[2]
                    y2 = leak * y3 + gain * r[3]
                g0, g1, g2, g3, block_leak = (
                    leak * g1,
                    leak * g2,
                    leak * g3,
                    gain,
                    leak * block_leak,
                )
            if block_leak != 1:
                for t in range(0, len(w), lanes_of(w)):
                    store(w, t, block_leak * load(w, t))
            inputs.update(w, first, g0, g1, g2, g3)
        for t, place in enumerate(inputs.places):
            is_lost = self.l2 > 0 and magnitude(w[place]) < self.negligible
            self._padded[t] = 0 if is_lost else w[place]
        self.control.store(state)
        return count


@inline
def _four_products(w: Samples, x: Samples, stride: int) -> tuple[Any, Any, Any, Any]:
    """Return w·x for four windows, `stride` numbers apart."""
    y0 = y1 = y2 = y3 = zeros_like(w)
    for first in range(0, min(stride, len(w)), lanes_of(w)):
        x0, x1, x2 = load(x, first), load(x, first + stride), load(x, first + 2 * stride)
        t = first
        while t < len(w):  # three of the four vectors are in registers already
            taps, x3 = load(w, t), load(x, t + 3 * stride)
            y0, y1, y2, y3 = y0 + taps * x0, y1 + taps * x1, y2 + taps * x2, y3 + taps * x3
            x0, x1, x2, t = x1, x2, x3, t + stride
    return total(y0), total(y1), total(y2), total(y3)


@inline
def _four_axpys(w: Samples, v: Samples, stride: int, g0: Any, g1: Any, g2: Any, g3: Any) -> None:
    """Add g·conj(v) to w, for four such windows."""
    for first in range(0, min(stride, len(w)), lanes_of(w)):
        v0, v1, v2 = load(v, first), load(v, first + stride), load(v, first + 2 * stride)
        t = first
        while t < len(w):
            v3 = load(v, t + 3 * stride)
            taps = load(w, t) + g0 * conjugate(v0) + g1 * conjugate(v1)
            store(w, t, taps + g2 * conjugate(v2) + g3 * conjugate(v3))
            v0, v1, v2, t = v1, v2, v3, t + stride


@inline
def _correlate(v: Samples, x: Samples, width: int, stride: int, r: Samples) -> None:
    """Fill r[t, k] with the sum of conj(v)·x, k samples later, over the window from index t.

    A running sum that drops its oldest term would keep the rounding of a loud passage, which
    would swamp a quiet one. So cut the line every `width` values: a window is then the end
    of one stretch and the start of the next, and each of those sums only grows.
    """
    for start in range(0, len(r), width):
        sums, rows = (0.0, 0.0, 0.0, 0.0), r[start : start + width]
        for t in range(width - 1, len(rows) - 1, -1):
            sums = _plus_term(sums, v, x, start + t, stride)
        for t in range(len(rows) - 1, -1, -1):
            sums, row = _plus_term(sums, v, x, start + t, stride), rows[np.uint64(t)]
            row[0], row[1], row[2], row[3] = sums
        sums = 0.0, 0.0, 0.0, 0.0
        for t in range(1, len(rows)):
            sums = _plus_term(sums, v, x, start + width + t - 1, stride)
            for k in range(BLOCK):
                rows[t, k] += sums[k]


@inline
def _plus_term(sums: Any, v: Samples, x: Samples, t: int, stride: int) -> Any:
    direction = 1.0 * v[np.uint64(t)].conjugate()
    return (
        sums[0] + direction * x[np.uint64(t)],
        sums[1] + direction * x[np.uint64(t + stride)],
        sums[2] + direction * x[np.uint64(t + 2 * stride)],
        sums[3] + direction * x[np.uint64(t + 3 * stride)],
    )
