"""Raw numbers to bounded inputs: a robust standard score, a rank, and the identity of a code.

All three ignore a column's units, its offset and its sign.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, noinline
from widrow.persist.schema import saved

Singles = NDArray[np.float32]
Shorts = NDArray[np.int16]
f32 = np.float32

_QUANTILES, _SAMPLE, _LONGEST_WAIT = 64, 1_024, 4_096
_GAPS = tuple(gap for gap in range(_SAMPLE, 0, -1) if 6**10 % gap == 0)
_SOFT_CLIP, _FAR = 5.0, 1e15
_SLOTS, _MOST_VALUES, _FEW_VALUES = 4_096, 3_000, 16


@inline
def squash(score: np.float32) -> np.float32:
    """Clip a standard score softly, at ±5."""
    return f32(score / np.sqrt(f32(1) + score * score * f32(1 / _SOFT_CLIP**2)))


@dataclass(init=False)
class Quantiles(Record):
    """Each column's quantiles, renewed from the remembered rows at growing intervals.

    A standard score is ((x − origin) − centre)·scale. The origin is one of the column's own
    values, so a large offset costs no digits. The centre and the spread are those of the
    quantiles, so outliers don't move them.
    """

    origin: Floats = field(metadata=saved("origin"))
    centre: Floats = field(metadata=saved("centre"))
    scale: Floats = field(metadata=saved("scale"))
    """0 while a column has been constant. Its sign is that of the column's first change."""
    signs: Floats = field(metadata=saved("signs"))
    counts: Integers = field(metadata=saved("counts"))
    waits: Integers = field(metadata=saved("waits"))
    """How many more values a column takes before it is renewed."""
    knots: Singles = field(metadata=saved("knots"))
    """Columns × (score, rank, slope to the next) × distinct quantiles."""
    _sample: Floats
    _quantiles: Floats

    def __init__(self, columns: int) -> None:
        self.origin, self.centre, self.scale, self.signs = np.zeros((4, columns))
        self.counts, self.waits = np.zeros((2, columns), np.int64)
        self.knots = np.zeros((columns, 3, _QUANTILES), f32)
        self._sample, self._quantiles = np.zeros(_SAMPLE), np.zeros(_QUANTILES)

    @inline
    def score(self, j: int, x: float, offset: float = 0.0) -> np.float32:
        """Return the standard score of x + offset."""
        score = ((x - self.origin[j]) + (offset - self.centre[j])) * self.scale[j]
        return f32(max(min(score, _FAR), -_FAR))

    @inline
    def rank(self, j: int, score: np.float32) -> np.float32:
        """Return the share of the column that lies below a score, with ties counted as half."""
        knots, below = self.knots[j], np.int32(0)
        for q in range(_QUANTILES):  # in SIMD, counting is quicker than a binary search
            below = np.int32(below + (knots[0, q] <= score))
        i = np.uint64(max(int(below) - 1, 0))
        return f32(knots[1, i] + knots[2, i] * max(score - knots[0, i], f32(0)))

    @inline
    def observe(self, j: int, x: float) -> None:
        """Count a value. A first change, or many far from the quantiles, hasten the renewal."""
        if self.counts[j] == 0:
            self.origin[j], self.knots[j, 1, :] = x, 0.5
        if self.signs[j] == 0 and x != self.origin[j]:
            self.signs[j], self.waits[j] = math.copysign(1.0, x - self.origin[j]), 0
        self.counts[j] += 1
        self.waits[j] -= 1 if abs(self.score(j, x)) < 2 * _SOFT_CLIP else 32

    @noinline
    def renew(self, j: int, column: Floats, newest: int, count: int) -> int:
        """Renew from an even sample of a ring's latest `count` values. Return the sample's size."""
        sample, quantiles, size = self._sample, self._quantiles, 0
        self.waits[j] = min(max(self.counts[j] // 2, 1), _LONGEST_WAIT)
        for age in range(0, count, count // _SAMPLE + 1):
            sample[size] = self.signs[j] * column[(newest - age) % len(column)]
            size += not math.isnan(sample[size])
        _sort(sample[:size])
        if size == 0 or sample[0] == sample[size - 1]:
            return size
        median = sample[size // 2]
        for i in range(size):
            sample[i] -= median
        for q in range(_QUANTILES):
            position = (q + 0.5) / _QUANTILES * (size - 1)
            i = int(position)
            quantiles[q] = sample[i] + (position - i) * (sample[i + 1] - sample[i])
        centre, spread = _moments(quantiles)
        spread = spread if quantiles[0] < quantiles[-1] else _moments(sample[:size])[1]
        if spread > 1e-150:
            self.origin[j], self.centre[j] = self.signs[j] * median, self.signs[j] * centre
            self.scale[j] = self.signs[j] / spread
            self.set_knots(j)
        return size

    @inline
    def set_knots(self, j: int) -> None:
        knots, count, first = self.knots[j], 0, 0
        knots[0, :], knots[2, :] = 2 * _FAR, 0.0
        for q in range(_QUANTILES):
            score = self.score(j, self.origin[j], self.signs[j] * self._quantiles[q])
            if count == 0 or score > knots[0, count - 1] + 1e-30:
                knots[0, count], count, first = score, count + 1, q
            knots[1, count - 1] = (first + q + 1) / (2 * _QUANTILES)
        for i in range(count - 1):
            knots[2, i] = (knots[1, i + 1] - knots[1, i]) / (knots[0, i + 1] - knots[0, i])


@inline
def _moments(values: Floats) -> tuple[float, float]:
    """Return the mean and the standard deviation."""
    mean = squares = 0.0
    for i in range(len(values)):
        mean += values[i] / len(values)
    for i in range(len(values)):
        squares += (values[i] - mean) ** 2
    return mean, math.sqrt(squares / len(values))


@inline
def _sort(values: Floats) -> None:
    """Shell sort with Pratt's gaps, 2ᵖ3ᑫ, each of which needs one pass and no branch.

    NumPy's sort would allocate, which a kernel can't.
    """
    for gap in _GAPS:
        for i in range(len(values) - gap):
            a, b = np.uint64(i), np.uint64(i + gap)
            low, high = values[a], values[b]
            values[a], values[b] = (low if low < high else high), (high if low < high else low)


@dataclass(init=False)
class Codes(Record):
    """The first 3,000 distinct values of each column, in a hash table with linear probing.

    A number may really be a code, such as a postcode, whose neighbours say nothing about it.
    So a value that comes twice gets an embedding, as a level does.
    """

    fingerprints: NDArray[np.int32] = field(metadata=saved("fingerprints"))
    """0 in an empty slot."""
    embeddings: Shorts = field(metadata=saved("embeddings"))
    counts: Integers = field(metadata=saved("counts"))

    def __init__(self, columns: int) -> None:
        self.fingerprints = np.zeros((columns, _SLOTS), np.int32)
        self.embeddings = np.zeros((columns, _SLOTS), np.int16)
        self.counts = np.zeros(columns, np.int64)

    @inline
    def slot(self, j: int, x: float) -> int:
        """Return the slot that holds the value, or the empty one where it would go."""
        key = _fingerprint(x)
        slot = (key * 40_503 >> 16) & (_SLOTS - 1)
        while self.fingerprints[j, slot] != key and self.fingerprints[j, slot] != 0:
            slot = (slot + 1) & (_SLOTS - 1)
        return slot

    @inline
    def observe(self, j: int, x: float, slot: int) -> bool:
        """Note a value. Return whether it should now get an embedding.

        In a column of few values, the ranks already tell them apart.
        """
        if self.fingerprints[j, slot] != 0:
            return bool(self.embeddings[j, slot] == 0 and self.counts[j] > _FEW_VALUES)
        if self.counts[j] < _MOST_VALUES:
            self.fingerprints[j, slot] = _fingerprint(x)
            self.counts[j] += 1
        return False

    def check_state(self) -> None:
        if (np.count_nonzero(self.fingerprints, axis=1) != self.counts).any():
            raise ValueError("its counts of distinct values are wrong")
        if self.counts.max(initial=0) > _MOST_VALUES:
            raise ValueError("a table of distinct values is too full")


@inline
def _fingerprint(x: float) -> int:
    return int(np.float64(x + 0.0).view(np.int64) % 2_147_483_629 + 1)
