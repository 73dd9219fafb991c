"""Running statistics of the features, from which a rule takes its units.

A feature's scale is s² = M/n: its sum of squared deviations over the number of rows in
which it was not zero. Dividing by all rows would give a rare level a tiny scale.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.jit import Record, elements, inline, kernel, noinline
from widrow.persist.schema import saved
from widrow.rules.core.rows import Batch, DenseRow, Row, Rows, SparseRow, is_usable

_LEAST_PRESENCE = 0.9
"""The share of sparse rows that must have a feature for it to stay centred."""


@dataclass
class Scaler(Record):
    """The numbers as they are; and the base of the scalers that change them."""

    @inline
    def adapts(self) -> bool:
        """Whether `measure` changes anything."""
        return False

    @inline
    def measure(self, x: Row) -> None:
        """Take a learned row into the statistics."""

    @inline
    def measure_sums(self, rows: int, sums: Floats) -> None:
        """Do the same for many rows after the first, given Σ(z - mean), Σ(z - mean)², Σ[z ≠ 0]."""

    @inline
    def shifted(self, x: Row) -> Row:
        """Return z = x - shift. The next call may overwrite it."""
        return x

    @inline
    def standardized(self, x: Row) -> Row:
        """Return (z - mean)/s, with 0 for a constant feature. The next call may overwrite it."""
        return x

    def reference_row(self) -> Floats | None:
        """Return the shift, if there is one."""
        return None

    @inline
    def shift_of(self, j: int) -> float:
        return 0.0

    @inline
    def mean_of(self, j: int) -> float:
        """Return the mean of z[j]."""
        return 0.0

    @inline
    def variance(self, j: int) -> float:
        """Return s², which is 0 while the feature has been constant."""
        return 1.0

    @inline
    def most_variance(self, j: int, added: float) -> float:
        """Return a bound on s², once rows with this sum of squared deviations are measured."""
        return 1.0

    @inline
    def inverse_scale(self, j: int) -> float:
        variance = self.variance(j)
        return 1 / math.sqrt(variance) if variance > 0 else 0.0

    @inline
    def unshift(self, w: Floats) -> None:
        """Turn a bias and weights on z into those on x."""
        for j in range(len(w) - 1):
            w[0] -= w[1 + j] * self.shift_of(j)

    @inline
    def unscale(self, w: Floats) -> None:
        """Turn a bias and weights on standardised features into those on z."""
        for j in range(len(w) - 1):
            w[1 + j] *= self.inverse_scale(j)
            w[0] -= w[1 + j] * self.mean_of(j)


@dataclass
class Scaled(Scaler):
    """Scales without centring, so that zeros stay zero and cost nothing."""

    squares: Floats = field(metadata=saved("sum_squares"))
    nonzeros: Floats = field(metadata=saved("nonzero_counts"))
    _z: Floats

    @classmethod
    def start(cls, features: int) -> "Scaled":
        return cls(np.zeros(features), np.zeros(features), np.zeros(features))

    @inline
    def adapts(self) -> bool:
        return True

    @inline
    def measure(self, x: Row) -> None:
        for entry in range(len(x.values)):
            j, value = x.feature(entry), x.values[entry]
            self.squares[j] += value * value
            self.nonzeros[j] += value != 0

    @inline
    def measure_sums(self, rows: int, sums: Floats) -> None:
        for j in range(len(self.squares)):
            self.squares[j] += sums[1, j]
            self.nonzeros[j] += sums[2, j]

    @inline
    def standardized(self, x: Row) -> Row:
        for entry in range(len(x.values)):
            self._z[entry] = x.values[entry] * self.inverse_scale(int(x.feature(entry)))
        return x.with_values(self._z)

    @inline
    def variance(self, j: int) -> float:
        return float(self.squares[j] / max(self.nonzeros[j], 1.0))

    @inline
    def most_variance(self, j: int, added: float) -> float:
        return float((self.squares[j] + added) / max(self.nonzeros[j], 1.0))


@dataclass
class PartlyCentred(Scaled):
    """Centres only the features that nearly every sparse row has, at almost no extra cost.

    They start as those of the first row, and any that is too often absent leaves for good. A
    feature is centred exactly if its entry in `means` is not 0. There is no shift, so a learner's
    weights keep their meaning when one leaves.
    """

    means: Floats = field(metadata=saved("means", default=0))
    centred: NDArray[np.uint32] = field(metadata=saved("centred", default=0))
    """The first `size` are the centred features."""
    sizes: Integers = field(metadata=saved("centred_count", default=0))
    (size,) = elements("sizes", 1)
    count: Integers = field(metadata=saved("count", default=1))
    """A file of format 1 is past its first row, and so centres nothing."""
    _values: Floats
    _features: NDArray[np.uint32]

    @classmethod
    def start(cls, features: int) -> "PartlyCentred":
        squares, nonzeros, z, means, values = (np.zeros(features) for _ in range(5))
        centred, scratch = (np.zeros(features, np.uint32) for _ in range(2))
        sizes, count = np.zeros((2, 1), np.int64)
        return cls(squares, nonzeros, z, means, centred, sizes, count, values, scratch)

    @inline
    def measure(self, x: Row) -> None:
        self.count[0] += 1
        if self.size or self.count[0] == 1:
            self.measure_centred(x)
            return
        for entry in range(len(x.values)):
            j, value = x.feature(entry), x.values[entry]
            self.squares[j] += value * value
            self.nonzeros[j] += value != 0

    @noinline
    def measure_centred(self, x: Row) -> None:
        """Measure a row while any feature may be centred, and list those anew."""
        z = self.filled(x)
        rows, self.size = self.count[0], 0
        for entry in range(len(z.values)):
            j, value = z.feature(entry), z.values[entry]
            mean = self.means[j]
            self.nonzeros[j] += value != 0
            if mean == 0 and rows > 1:
                self.squares[j] += value * value
                continue
            self.squares[j] += (value - mean) ** 2 * (1 - 1 / rows)  # Welford's update
            mean += (value - mean) / rows
            if mean != 0 and self.nonzeros[j] >= _LEAST_PRESENCE * rows:
                self.means[j], self.centred[self.size] = mean, j
                self.size += 1
            else:
                self.means[j], self.squares[j] = 0.0, self.squares[j] + rows * mean * mean

    def take_over(self, rows: int, means: Floats, variances: Floats) -> None:
        """Centre what nearly all these rows had, once `squares` and `nonzeros` are set."""
        found = np.flatnonzero(means**2 > _LEAST_PRESENCE * (means**2 + variances))
        self.count[0], self.size, self.centred[: len(found)] = rows, len(found), found
        self.means[found], self.squares[found] = means[found], rows * variances[found]

    @inline
    def shifted(self, x: Row) -> Row:
        return self.filled(x) if self.size else x

    @noinline
    def filled(self, x: Row) -> Row:
        """Return x, with a zero for each centred feature that it lacks."""
        absent = self.size
        for entry in range(len(x.values)):
            absent -= self.means[x.feature(entry)] != 0
        if not absent:
            return x
        return x.with_zeros(self.centred[: self.size], SparseRow(self._values, self._features))

    @inline
    def standardized(self, x: Row) -> Row:
        z = self.shifted(x)
        for entry in range(len(z.values)):
            j = int(z.feature(entry))
            self._z[entry] = (z.values[entry] - self.mean_of(j)) * self.inverse_scale(j)
        return z.with_values(self._z)

    @inline
    def mean_of(self, j: int) -> float:
        return float(self.means[j]) if self.size else 0.0  # spares a read from a wide array

    def check_state(self) -> None:
        listed = np.sort(self.centred[: self.size])
        is_listed = self.size == len(listed) and np.array_equal(listed, np.flatnonzero(self.means))
        if self.count[0] < 0 or not is_listed:
            raise ValueError("its list of centred features is wrong")


@dataclass
class Centred(Scaled):
    """Centres and scales. The first row is the shift, so a large offset costs no digits."""

    shift: Floats = field(metadata=saved("shift"))
    means: Floats = field(metadata=saved("means"))
    count: Integers = field(metadata=saved("count"))

    @classmethod
    def start(cls, features: int) -> "Centred":
        squares, nonzeros, z, shift, means = (np.zeros(features) for _ in range(5))
        return cls(squares, nonzeros, z, shift, means, np.zeros(1, np.int64))

    @inline
    def measure(self, x: Row) -> None:
        if self.count[0] == 0:
            x.minus(self.means, self.shift)  # the means are still 0
        self.count[0] += 1
        z, share = self.shifted(x).values, 1 / self.count[0]
        for j in range(len(z)):  # Welford's update
            deviation = z[j] - self.means[j]
            self.means[j] += deviation * share
            self.squares[j] += deviation * deviation * (1 - share)
            self.nonzeros[j] += z[j] != 0

    @inline
    def measure_sums(self, rows: int, sums: Floats) -> None:
        self.count[0] += rows
        for j in range(len(self.means)):
            move = sums[0, j] / self.count[0]
            self.means[j] += move
            self.squares[j] += sums[1, j] - move * sums[0, j]
            self.nonzeros[j] += sums[2, j]

    def settle(self, rows: Floats, weights: Floats) -> None:
        """Take the plain weighted mean and variance of all rows, whatever their order."""
        z, shares = rows - rows[0], weights / weights.sum()
        self.shift[:], self.means[:] = rows[0], shares @ z
        z -= self.means
        self.squares[:] = len(rows) * (shares @ np.square(z, out=z))
        self.nonzeros[:] = self.count[0] = len(rows)

    @inline
    def shifted(self, x: Row) -> DenseRow:
        x.minus(self.shift, self._z)
        return DenseRow(self._z)

    @inline
    def standardized(self, x: Row) -> DenseRow:
        z = self.shifted(x).values
        for j in range(len(z)):
            z[j] = (z[j] - self.means[j]) * self.inverse_scale(j)
        return DenseRow(z)

    def reference_row(self) -> Floats:
        return self.shift

    @inline
    def shift_of(self, j: int) -> float:
        return float(self.shift[j])

    @inline
    def mean_of(self, j: int) -> float:
        return float(self.means[j])


@dataclass
class TargetScaler(Centred):
    """The targets' mean and standard deviation, which are 0 and 1 until any has been measured."""

    @classmethod
    def start(cls, features: int = 1) -> "TargetScaler":
        return cls(**vars(Centred.start(features)))

    @inline
    def mean(self) -> float:
        return self.shift_of(0) + self.mean_of(0)

    @inline
    def scale(self) -> float:
        variance = self.variance(0)
        return math.sqrt(variance) if variance > 0 else 1.0


def scaler_for(features: int, *, scale: bool, centre: bool) -> Scaler:
    """Return a fresh scaler. Only a model with a bias can centre."""
    if not scale:
        return Scaler()
    return Centred.start(features) if centre else Scaled.start(features)


def measure_all(scaler: Scaler, batch: Batch) -> Floats:
    """Take every row that is to be learned into the statistics. Return their weights, or 0."""
    weights = np.zeros(len(batch.scores))
    _measure_all(scaler, batch, weights)
    return weights


@kernel
def _measure_all(scaler: Scaler, batch: Batch, weights: Floats) -> None:
    for i in range(len(weights)):
        x = batch.rows.row(i)
        if batch.weight(i) > 0 and is_usable(x):
            scaler.measure(x)
            weights[i] = batch.weight(i)


@kernel
def unscale_all(scaler: Scaler, weights: Floats) -> None:
    """Turn each output's bias and weights on standardised features into those on shifted ones."""
    for w in weights:
        scaler.unscale(w)


@kernel
def unstandardize_all(scaler: Scaler, weights: Floats) -> None:
    """Turn them into those on the raw features."""
    for w in weights:
        scaler.unscale(w)
        scaler.unshift(w)


# A batch's rows as its scaler gives them, in a matrix for NumPy to work on.


def standardized_rows(scaler: Scaler, batch: Batch, places: Integers, features: int) -> Any:
    """Return a copy of these rows: an array, or compressed sparse rows if any lacks a feature."""
    starts = np.zeros(len(places) + 1, np.int64)
    _count_entries(scaler, batch.rows, places, starts)
    values, shape = np.empty(starts[-1]), (len(places), features)
    is_dense = len(values) == len(places) * features
    columns = np.empty(0 if is_dense else len(values), np.int64)
    _write_entries(scaler, batch.rows, places, starts, values, columns)
    if is_dense:
        return values.reshape(shape)
    from scipy import sparse  # slow to load, and few models come here

    return sparse.csr_array((values, columns, starts), shape=shape)


@kernel
def _count_entries(scaler: Scaler, rows: Rows, places: Integers, starts: Integers) -> None:
    for i in range(len(places)):
        starts[i + 1] = starts[i] + len(scaler.shifted(rows.row(places[i])).values)


@kernel
def _write_entries(
    scaler: Scaler,
    rows: Rows,
    places: Integers,
    starts: Integers,
    values: Floats,
    columns: Integers,
) -> None:
    for i in range(len(places)):
        z, start = scaler.standardized(rows.row(places[i])), starts[i]
        for entry in range(len(z.values)):
            if len(columns):
                values[start + entry], columns[start + entry] = z.values[entry], z.feature(entry)
            else:
                values[start + np.int64(z.feature(entry))] = z.values[entry]
