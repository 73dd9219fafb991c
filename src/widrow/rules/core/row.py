"""A row as kernels see it. Dense and sparse ones share an interface, so a rule has one source."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.jit import inline
from widrow.jit.math import Samples
from widrow.jit.simd import LANES, load, load_rest, store, total, zeros_like

LARGEST = 1e100
"""The limit on a row's length and on a target. Squares and their sums then stay finite."""


@inline
def after_lanes(x: Samples, j: int) -> np.uint64:
    """Return the place of the jth number after x's whole lanes. Unsigned, it needs no test."""
    return np.uint64((len(x) & -LANES) + j)


@inline
def inner(a: Floats, b: Floats) -> float:
    """Return a·b, over the length of `a`."""
    sums, rest = zeros_like(a), 0.0
    for j in range(0, len(a) & -LANES, LANES):
        sums = sums + load(a, j) * load(b, j)
    for j in range(len(a) & (LANES - 1)):
        rest += a[after_lanes(a, j)] * b[after_lanes(a, j)]
    return float(total(sums) + rest)


class DenseRow(NamedTuple):
    """A value for every feature."""

    values: Floats

    @inline
    def feature(self, entry: int) -> int:
        """Return the feature that `values[entry]` belongs to."""
        return entry

    @inline
    def with_values(self, values: Floats) -> "DenseRow":
        """Return a row of the same pattern, over the start of `values`."""
        return DenseRow(values[: len(self.values)])

    @inline
    def minus(self, shift: Floats, z: Floats) -> None:
        """Write the whole row, less `shift`, to `z`."""
        x, last = self.values, len(self.values) - LANES
        if last < 0:
            for j in range(len(x)):
                z[j] = x[j] - shift[j]
            return
        for j in range(0, last, LANES):
            store(z, j, load(x, j) - load(shift, j))
        store(z, last, load(x, last) - load(shift, last))  # may overlap the lanes before

    @inline
    def dot(self, w: Floats) -> float:
        """Return w·x."""
        return inner(self.values, w)

    @inline
    def energy(self) -> float:
        """Return ‖x‖²."""
        return inner(self.values, self.values)

    @inline
    def add_to(self, w: Floats, gain: float) -> None:
        """w ← w + gain·x."""
        x, whole = self.values, len(self.values) & -LANES
        for j in range(0, whole, LANES):
            store(w, j, load(w, j) + gain * load(x, j))
        for j in range(len(x) & (LANES - 1)):
            w[after_lanes(x, j)] += gain * x[after_lanes(x, j)]

    @inline
    def dot_about(self, shift: Floats, w: Floats) -> float:
        """Return w·(x - shift)."""
        x, sums, whole = self.values, zeros_like(w), len(self.values) & -LANES
        for j in range(0, whole, LANES):
            sums = sums + (load(x, j) - load(shift, j)) * load(w, j)
        rest = (load_rest(x, whole) - load_rest(shift, whole)) * load_rest(w, whole)
        return float(total(sums + rest))

    @inline
    def promise(self, w: Floats, gain: float) -> float:
        """Do as `add_to` does, or leave that to the next row's `settle`. Return the gain owed."""
        return gain

    @inline
    def settle(self, w: Floats, earlier: "Row", owed: float) -> tuple[float, float]:
        """Add what is owed of the earlier row to w. Return w·x and ‖x‖².

        The product is taken with the old w, and then put right, so it needn't wait for `owed`.
        """
        x, v, whole = self.values, earlier.values, len(self.values) & -LANES
        products = overlaps = squares = zeros_like(w)
        for j in range(0, whole, LANES):
            a, b, c = load(x, j), load(v, j), load(w, j)
            products, overlaps, squares = products + a * c, overlaps + a * b, squares + a * a
            store(w, j, c + owed * b)
        product, overlap, energy = total(products), total(overlaps), total(squares)
        for j in range(len(x) & (LANES - 1)):
            t = after_lanes(x, j)
            product, overlap = product + x[t] * w[t], overlap + x[t] * v[t]
            energy, w[t] = energy + x[t] * x[t], w[t] + owed * v[t]
        return product + owed * overlap, energy


class SparseRow(NamedTuple):
    """Values for some features, each at most once. The rest are 0."""

    values: Floats
    features: NDArray[np.uint32]

    @inline
    def feature(self, entry: int) -> np.uint32:
        feature: np.uint32 = self.features[entry]
        return feature

    @inline
    def with_values(self, values: Floats) -> "SparseRow":
        return SparseRow(values[: len(self.values)], self.features)

    @inline
    def minus(self, shift: Floats, z: Floats) -> None:
        for j in range(len(shift)):
            z[j] = -shift[j]
        self.add_to(z, 1.0)

    @inline
    def dot(self, w: Floats) -> float:
        product = 0.0
        for entry in range(len(self.values)):
            product += self.values[entry] * w[self.features[entry]]
        return product

    @inline
    def energy(self) -> float:
        return inner(self.values, self.values)

    @inline
    def add_to(self, w: Floats, gain: float) -> None:
        for entry in range(len(self.values)):
            w[self.features[entry]] += gain * self.values[entry]

    @inline
    def promise(self, w: Floats, gain: float) -> float:
        self.add_to(w, gain)
        return 0.0

    @inline
    def settle(self, w: Floats, earlier: "Row", owed: float) -> tuple[float, float]:
        return self.dot(w), self.energy()


Row = DenseRow | SparseRow


@inline
def is_usable(x: Row) -> bool:
    """Whether the row is free of NaN, infinity and absurd values."""
    return x.energy() < LARGEST * LARGEST


@inline
def rotated(x: Any, z: Samples, j: int, u: Any, a: float, b: Any) -> Any:
    """Eliminate with lanes x of U's row from z, and return their new value."""
    old = load(z, j)
    store(z, j, old - u * x)
    return a * x + b * old
