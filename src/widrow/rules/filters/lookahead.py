"""LMS and its kin, at four samples for each pass over the weights.

An update adds a multiple g[n] of a known direction v[n] to w, so it changes a later output
by g[n]·(v[n]·x[n+k]). One pass takes four products with the old w, those terms correct them
in turn, and a second pass makes the four updates. It is the textbook's filter, to rounding.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widrow.jit import inline
from widrow.jit.math import Samples, magnitude, sign
from widrow.jit.simd import LINE, aligned_zeros, lanes_of, load, store
from widrow.rules.filters.adapter import Span, Wiring
from widrow.rules.filters.folded import Places, fold, folded_places, four_products, four_pulls
from widrow.rules.filters.throttle import DROP, FAIL, Throttle, Throttled

_GROUP = 4


@dataclass(kw_only=True)
class Lookahead(Throttled):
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
        cls, wiring: Wiring, throttle: Throttle, l2: float = 0.0, sign_data: bool = False
    ) -> "Lookahead":
        common = wiring.common()
        width, lanes = len(common["_padded"]), LINE // wiring.dtype.itemsize
        spanned = (wiring.span + _GROUP) * wiring.channels
        return cls(
            **common,
            throttle=throttle,
            l2=l2,
            negligible=1e8 * float(np.finfo(wiring.dtype).tiny),
            _signs=np.zeros((width + spanned) * sign_data, wiring.dtype),
            _overlaps=np.zeros((wiring.span * wiring.channels, _GROUP), wiring.in_double().dtype),
            _folded_weights=wiring.padded_zeros(),
            _folded_lines=aligned_zeros(1 + sign_data, width + spanned * lanes, wiring.dtype),
            _places=folded_places(width, wiring.dtype),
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
