"""LMS and its kin, at four samples for each pass over the weights.

An update adds a multiple g[n] of a known direction v[n] to w, so it changes a later output
by g[n]·(v[n]·x[n+k]). One pass takes four products with the old w, those terms correct them
in turn, and a second pass makes the four updates. It is the textbook's filter, to rounding.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.jit import inline, noinline
from widrow.jit.math import Samples, magnitude, sign
from widrow.jit.simd import (
    LINE,
    aligned_zeros,
    conjugate,
    lanes_of,
    load,
    shifted_in,
    store,
    total,
    zeros_like,
)
from widrow.rules.fir.base import FilterSpec, Span
from widrow.rules.fir.step_control import DROP, FAIL, GradientFilter, StepSizeControl

# Weights and a delay line, laid out so that every window lies in whole, aligned lanes.
#
# Cut the weights into one stretch for each lane, of `length` numbers. Vector t holds number t of
# every stretch. Fold the line likewise: vector t holds x[t], x[t + length], x[t + 2·length] and so
# on. The window that starts at place s is then the vectors from s on, so a processor that is slow
# to load across cache lines never has to.

Places = NDArray[np.uint32]


def folded_places(width: int, dtype: np.dtype[Any]) -> Places:
    """Return where each weight goes. They must make whole lanes."""
    return np.arange(width, dtype=np.uint32).reshape(-1, LINE // dtype.itemsize).T.ravel()


@noinline
def fold(x: Samples, places: Places, folded: Samples) -> None:
    """Write a vector for each place of x at which a whole one starts."""
    for t in range(len(places)):
        folded[places[t]] = x[t]
    newer, later, lanes = x[len(places) :], folded[len(places) :], lanes_of(x)
    for t in range(len(newer)):
        store(later, t * lanes, shifted_in(load(folded, t * lanes), newer[t]))


@inline
def four_products(w: Samples, x: Samples, stride: int) -> tuple[Any, Any, Any, Any]:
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
def four_pulls(w: Samples, v: Samples, stride: int, g0: Any, g1: Any, g2: Any, g3: Any) -> None:
    """Add g·conj(v) to w, for four such windows."""
    for first in range(0, min(stride, len(w)), lanes_of(w)):
        v0, v1, v2 = load(v, first), load(v, first + stride), load(v, first + 2 * stride)
        t = first
        while t < len(w):
            v3 = load(v, t + 3 * stride)
            taps = load(w, t) + g0 * conjugate(v0) + g1 * conjugate(v1)
            store(w, t, taps + g2 * conjugate(v2) + g3 * conjugate(v3))
            v0, v1, v2, t = v1, v2, v3, t + stride


_GROUP = 4


@dataclass(kw_only=True)
class BlockExactLMS(GradientFilter):
    """w ← (1 - step_size·l2)·w + g·conj(v), where v is x or its signs."""

    l2: float
    negligible: float
    _signs: Samples
    """Empty unless the rule steps along the signs."""
    _overlaps: Samples
    """conj(v[n])·x[n+k], for each sample n of a span and each k in a group."""
    _folded_weights: Samples
    _folded_lines: Samples
    """x, and then v if that differs."""
    _places: Places

    @classmethod
    def start(
        cls, spec: FilterSpec, throttle: StepSizeControl, l2: float = 0.0, sign_data: bool = False
    ) -> "BlockExactLMS":
        common = spec.common()
        width, lanes = len(common["_padded"]), LINE // spec.dtype.itemsize
        spanned = (spec.span + _GROUP) * spec.channels
        return cls(
            **common,
            throttle=throttle,
            l2=l2,
            negligible=1e8 * float(np.finfo(spec.dtype).tiny),
            _signs=np.zeros((width + spanned) * sign_data, spec.dtype),
            _overlaps=np.zeros((spec.span * spec.channels, _GROUP), spec.in_double().dtype),
            _folded_weights=spec.padded_zeros(),
            _folded_lines=aligned_zeros(1 + sign_data, width + spanned * lanes, spec.dtype),
            _places=folded_places(width, spec.dtype),
        )

    def reaction(self, gain: float, energy: float) -> float:
        along = math.sqrt(2 * len(self.weights) * energy) if len(self._signs) else energy
        return gain * along + self.l2

    @inline
    def adapt(self, span: Span) -> int:
        count, stride, pace = len(span.outputs), self.channels, self.throttle.pace()
        w, x, v = self._folded_weights, self._folded_lines[0], self._folded_lines[-1]
        overlaps, step = self._overlaps, stride * lanes_of(w)
        self.prepare(span)
        for first in range(0, count, _GROUP):
            y0, y1, y2, y3 = four_products(w, x[np.uint64(first * step) :], step)
            g0 = g1 = g2 = g3 = 0.0
            kept = 1.0
            for n in range(first, first + _GROUP):
                gain, keep = 0.0, 1.0
                if n < count:
                    span.outputs[n] = y0
                    r, weight = overlaps[np.uint64(n * stride)], span.weight(n)
                    if self.throttle.learns(weight, r[0].real):
                        keep = 1 - pace.step_size * self.l2
                        gain, pace, verdict = self.throttle.gain_for(
                            pace, y0, span.targets[n], weight, r[0].real
                        )
                        if verdict == FAIL:
                            return n
                        if verdict == DROP:
                            w[:] = gain = keep = 0.0
                    y0, y1 = keep * y1 + gain * r[1], keep * y2 + gain * r[2]
                    y2 = keep * y3 + gain * r[3]
                g0, g1, g2, g3, kept = keep * g1, keep * g2, keep * g3, gain, keep * kept
            if kept != 1:
                _leak(w, kept)
            four_pulls(w, v[np.uint64(first * step) :], step, g0, g1, g2, g3)
            for t in range(len(w) - len(self.weights)):  # the padding stays 0
                w[self._places[t]] = 0
        for t, place in enumerate(self._places):
            is_lost = self.l2 > 0 and magnitude(w[place]) < self.negligible
            self._padded[t] = 0 if is_lost else w[place]  # or silence would leak to denormals
        self.throttle.keep(pace)
        return count

    @inline
    def prepare(self, span: Span) -> None:
        """Fold the weights and the line, and find the overlaps."""
        count, stride, width = len(span.outputs), self.channels, len(self._padded)
        x = span.line[span.end_of(0) - width : span.end_of(count + _GROUP - 2)]
        v = self._signs[: len(x)] if len(self._signs) else x
        for t in range(len(x) if len(self._signs) else 0):
            v[t] = sign(x[t])
        fold(self._padded, self._places, self._folded_weights)
        for k in range(len(self._folded_lines)):
            fold(v if k else x, self._places, self._folded_lines[k])
        lead, overlaps = width - len(self.weights), self._overlaps[: (count - 1) * stride + 1]
        _overlap(v[lead:], x[lead:], len(self.weights), stride, overlaps)


@inline
def _leak(w: Samples, kept: float) -> None:
    for t in range(0, len(w), lanes_of(w)):
        store(w, t, kept * load(w, t))


@inline
def _overlap(v: Samples, x: Samples, width: int, stride: int, r: Samples) -> None:
    """Fill r[t, k] with the sum of conj(v)·x, k samples later, over the window from place t.

    A running sum that drops its oldest term would keep the rounding of a loud passage, which
    would swamp a quiet one. So cut the line every `width` places: a window is then the end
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
            for k in range(_GROUP):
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
