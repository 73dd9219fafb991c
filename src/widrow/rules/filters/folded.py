"""Weights and a delay line, laid out so that every window lies in whole, aligned lanes.

Cut the weights into one stretch for each lane, of `length` numbers. Vector t holds number t of
every stretch. Fold the line likewise: vector t holds x[t], x[t + length], x[t + 2·length] and so
on. The window that starts at place s is then the vectors from s on, so a processor that is slow
to load across cache lines never has to.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.jit import inline, noinline
from widrow.jit.math import Samples
from widrow.jit.simd import LINE, conjugate, lanes_of, load, shifted_in, store, total, zeros_like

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
