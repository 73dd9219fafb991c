"""A row as kernels see it. Dense and sparse ones share an interface, so a rule has one source."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers, Mask
from widrow.jit import Record, inline, kernel, noinline
from widrow.jit.math import Samples
from widrow.jit.simd import (
    LANES,
    aligned_zeros,
    lanes_of,
    load,
    load_rest,
    load_widened,
    padded,
    prefetch,
    store,
    total,
    zeros_like,
)
from widrow.threads import in_order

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
    def with_zeros(self, wanted: NDArray[np.uint32], room: "SparseRow") -> "DenseRow":
        """Return the row with an entry for each wanted feature. It may be written in `room`."""
        return self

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
    def defer_update(self, w: Floats, gain: float) -> float:
        """Do `add_to`, or leave it to the next row's `dot_after_update`. Return the gain left."""
        return gain

    @inline
    def dot_after_update(self, w: Floats, earlier: "Row", pending: float) -> tuple[float, float]:
        """Apply the earlier row's pending update to w. Return w·x and ‖x‖².

        The product is taken with the old w, and then put right, so it needn't wait for `pending`.
        """
        x, v, whole = self.values, earlier.values, len(self.values) & -LANES
        products = overlaps = squares = zeros_like(w)
        for j in range(0, whole, LANES):
            a, b, c = load(x, j), load(v, j), load(w, j)
            products, overlaps, squares = products + a * c, overlaps + a * b, squares + a * a
            store(w, j, c + pending * b)
        product, overlap, energy = total(products), total(overlaps), total(squares)
        for j in range(len(x) & (LANES - 1)):
            t = after_lanes(x, j)
            product, overlap = product + x[t] * w[t], overlap + x[t] * v[t]
            energy, w[t] = energy + x[t] * x[t], w[t] + pending * v[t]
        return product + pending * overlap, energy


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

    @noinline
    def with_zeros(self, wanted: NDArray[np.uint32], room: "SparseRow") -> "SparseRow":
        count = len(self.values)
        for feature in wanted:  # until they are written, the values mark the absent features
            room.values[feature] = 1.0
        for entry in range(count):
            room.values[self.features[entry]], room.features[entry] = 0.0, self.features[entry]
        for feature in wanted:
            if room.values[feature]:
                room.features[count] = feature
                count += 1
        for entry in range(count):
            room.values[entry] = self.values[entry] if entry < len(self.values) else 0.0
        return SparseRow(room.values[:count], room.features[:count])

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
    def defer_update(self, w: Floats, gain: float) -> float:
        self.add_to(w, gain)
        return 0.0

    @inline
    def dot_after_update(self, w: Floats, earlier: "Row", pending: float) -> tuple[float, float]:
        """Two entries a turn keep LLVM from gathering in SIMD, which is slower on short rows."""
        x, features, last = self.values, self.features, len(self.values) - 1
        even = odd = energy = 0.0
        for entry in range(0, last, 2):
            i, j = np.uint64(entry), np.uint64(entry + 1)
            even, odd = even + x[i] * w[features[i]], odd + x[j] * w[features[j]]
            energy += x[i] * x[i] + x[j] * x[j]
        if len(x) & 1:
            even, energy = even + x[last] * w[features[last]], energy + x[last] * x[last]
        return even + odd, energy


Row = DenseRow | SparseRow


@inline
def is_usable(x: Row) -> bool:
    """Whether the row is free of NaN, infinity and absurd values."""
    return x.energy() < LARGEST * LARGEST


# The layouts that rows come in, and a batch of them with their targets.

FEW_FEATURES = 64
"""Sparse rows this short cost little to write out, which may spare compiling for them."""
_PART_CELLS = 2**17
_SHARE_ROWS = 2**17


@inline
def prefetch_after(row: NDArray[Any]) -> None:
    """Ask for what lies a page ahead, since processors don't look past the end of one."""
    for j in range(0, min(len(row), 64), lanes_of(row)):
        prefetch(row, 64 * lanes_of(row) + j)


class Rows(Record):
    """Base of the layouts that rows come in."""

    def row(self, i: int) -> Row:
        """Return row i. A later call may overwrite it; but if it is dense, not that for i + 1."""
        raise NotImplementedError

    def part(self, start: int, stop: int) -> "Rows":
        """Return a view of these rows, with scratch space of its own."""
        raise NotImplementedError


@dataclass
class DenseRows(Rows):
    """A matrix."""

    matrix: Floats

    @inline
    def row(self, i: int) -> DenseRow:
        prefetch_after(self.matrix[i])
        return DenseRow(self.matrix[i])

    def part(self, start: int, stop: int) -> "DenseRows":
        return DenseRows(self.matrix[start:stop])


@dataclass
class SingleRows(Rows):
    """A matrix in single precision. A row at a time is widened, so that the whole needs no copy."""

    matrix: NDArray[np.float32]
    _rows: Floats

    @classmethod
    def over(cls, matrix: NDArray[np.float32]) -> "SingleRows":
        return cls(matrix, aligned_zeros(2, padded(matrix.shape[1])))

    @inline
    def row(self, i: int) -> DenseRow:
        x, wide = self.matrix[i], self._rows[i & 1]
        prefetch_after(x)
        for j in range(0, len(x) & -LANES, LANES):
            store(wide, j, load_widened(x, j))
        for j in range(len(x) & (LANES - 1)):
            wide[after_lanes(x, j)] = x[after_lanes(x, j)]
        return DenseRow(wide[: len(x)])

    def part(self, start: int, stop: int) -> "SingleRows":
        return SingleRows.over(self.matrix[start:stop])


@dataclass
class SparseRows(Rows):
    """Compressed sparse rows. Unsigned indices spare the kernels a test for negative ones."""

    values: Floats
    features: NDArray[np.uint32]
    starts: NDArray[np.uint64]

    @inline
    def row(self, i: int) -> SparseRow:
        start, stop = self.starts[i], self.starts[i + 1]
        return SparseRow(self.values[start:stop], self.features[start:stop])

    def part(self, start: int, stop: int) -> "SparseRows":
        return SparseRows(self.values, self.features, self.starts[start : stop + 1])


@dataclass
class Batch(Record):
    """Rows to learn, and the place for each one's scores before its update."""

    rows: Rows
    targets: Floats
    """Rows × outputs, NaN where missing."""
    row_weights: Floats
    """Empty if every row weighs 1."""
    scores: Floats
    """Rows × outputs. A row that isn't usable gets NaN."""
    offsets: Floats = field(default_factory=lambda: np.empty(0))
    """A known part of each row's score, if any. Only a learner that `takes_offsets` adds it."""

    @inline
    def offset(self, i: int) -> float:
        return float(self.offsets[i]) if len(self.offsets) else 0.0

    @inline
    def weight(self, i: int) -> float:
        """Return row i's weight, which is 0 if it is not to be learned."""
        if math.isnan(self.targets[i, 0]):
            return 0.0
        return float(self.row_weights[i]) if len(self.row_weights) else 1.0

    def part(self, start: int, stop: int) -> "Batch":
        """Return a view of these rows, which another thread may work on."""
        rows = slice(start, stop)
        given = self.targets[rows], self.row_weights[rows], self.scores[rows], self.offsets[rows]
        return Batch(self.rows.part(start, start + len(given[0])), *given)

    def take(self, places: Integers) -> "Batch":
        """Return a copy of these rows, which must be dense."""
        rows, targets = DenseRows(self.matrix.take(places, axis=0)), self.targets[places]
        weights = self.row_weights[places] if len(self.row_weights) else self.row_weights
        offsets = self.offsets[places] if len(self.offsets) else self.offsets
        return Batch(rows, targets, weights, np.empty_like(targets), offsets)

    def learnable(self) -> tuple[Integers, Floats]:
        """Return the places of the rows that are to be learned, and their weights."""
        weights = self.row_weights if len(self.row_weights) else np.ones(len(self.scores))
        is_offered = (weights > 0) & ~np.isnan(self.targets[:, 0])
        places = np.flatnonzero(is_offered & usable(self.rows, len(self.scores)))
        return places, weights[places]

    @property
    def matrix(self) -> Floats:
        """The rows, which must be dense."""
        assert isinstance(self.rows, DenseRows)
        return self.rows.matrix


def dense_parts(batch: Batch, features: int, multiple: int) -> Iterator[tuple[int, Batch]]:
    """Yield a batch as dense ones, each with its first row. The next overwrites the last."""
    if isinstance(batch.rows, DenseRows):
        yield 0, batch
        return
    count, size = len(batch.scores), (_PART_CELLS // (1 + features) // multiple + 1) * multiple
    matrix = np.empty((min(size, count), features))
    for start in range(0, count, size):
        part, rows = batch.part(start, start + size), matrix[: count - start]
        write_out(part.rows, rows)
        yield start, replace(part, rows=DenseRows(rows))


def as_dense(batch: Batch, features: int) -> Batch:
    """Return the whole batch with dense rows."""
    return next(dense_parts(batch, features, max(len(batch.scores), 1)), (0, batch))[1]


@kernel
def write_out(rows: Rows, matrix: Floats) -> None:
    for i in range(len(matrix)):
        matrix[i] = 0.0
        rows.row(i).add_to(matrix[i], 1.0)


def as_sparse(rows: Rows, count: int) -> SparseRows:
    """Return a copy of so many rows, each with the entries that it has now."""
    starts = np.zeros(count + 1, np.uint64)
    _compress(rows, SparseRows(np.empty(0), np.empty(0, np.uint32), starts))
    _compress(
        rows, found := SparseRows(np.empty(starts[-1]), np.empty(starts[-1], np.uint32), starts)
    )
    return found


@kernel
def _compress(rows: Rows, out: SparseRows) -> None:
    """With no room for the entries, this only writes where each row starts."""
    place = 0
    for i in range(len(out.starts) - 1):
        x = rows.row(i)
        for entry in range(len(x.values) if len(out.values) else 0):
            out.values[place + entry], out.features[place + entry] = (
                x.values[entry],
                x.feature(entry),
            )
        place += len(x.values)
        out.starts[i + 1] = place


def usable(rows: Rows, count: int) -> Mask:
    """Return which of the rows a kernel would accept."""
    mask = np.empty(count, np.bool_)
    starts, size = range(0, count, _SHARE_ROWS), _SHARE_ROWS
    list(in_order(lambda i: _mark_usable(rows.part(i, i + size), mask[i : i + size]), starts))
    return mask


@kernel
def _mark_usable(rows: Rows, mask: Mask) -> None:
    for i in range(len(mask)):
        mask[i] = is_usable(rows.row(i))
