"""Two layers of 32 ReLU units on sparse inputs, trained by normalised back-propagation.

    h₁ = max(0, Σ value·row),  over the rows of the first layer that the inputs pick
    h₂ = max(0, b₂ + W₂ᵀh₁)
    y  = b₃ + W₃h₂

The step is a heuristic in the manner of NLMS. With e the outputs' error and ∇ the gradient in all
the weights, μ = 0.01/rms(e) and η = μ/(1 + μ·‖∇‖²/‖e‖²), so that no step can overshoot.
The width is fixed, so a layer is written out as two SIMD vectors of 16 singles.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.jit import Element, Record, elements, inline, noinline
from widrow.jit.simd import (
    Vector,
    aligned_zeros,
    full_like,
    load,
    load_rest,
    store,
    total,
    zeros_like,
)
from widrow.persist.schema import saved
from widrow.rules.auto.numbers import Singles, f32

UNITS = 32
_STEP, _FIRST_LAYER_GAIN, _ERROR_MEMORY = 0.01, 2.0, 2_000


@dataclass(init=False)
class Inputs(Record):
    """A row as entries: each picks a row of weights, and has a value and a relevance gate."""

    _rows: NDArray[np.uint32]
    _values: Singles
    _gates: NDArray[np.uint32]
    _count: Integers
    count = Element[int]("_count", 0)

    def __init__(self, most: int) -> None:
        self._rows, self._gates = np.zeros((2, most + 1), np.uint32)
        self._values, self._count = np.zeros(most + 1, f32), np.zeros(1, np.int64)

    @inline
    def put(self, entry: int, row: int, value: np.float32, gate: int) -> int:
        """Set an entry, and return the place of the next."""
        place = np.uint64(entry)
        self._rows[place], self._values[place], self._gates[place] = row, value, gate
        return entry + 1

    @noinline
    def add_up(self, table: Singles, first: int, sums: Singles) -> None:
        """sums ← Σ value·row, or if `first` isn't 0, add the entries from there on to `sums`."""
        a = b = c = d = zeros_like(sums)  # two entries at a time hide the latency of an FMA
        if first:
            a, b = load(sums, 0), load(sums, 16)
        self.put(self.count, 0, f32(0), 0)
        for entry in range(first, self.count, 2):
            i, j = np.uint64(entry), np.uint64(entry + 1)
            w, x, v, y = (
                table[self._rows[i]],
                self._values[i],
                table[self._rows[j]],
                self._values[j],
            )
            a, b = a + x * load(w, 0), b + x * load(w, 16)
            c, d = c + y * load(v, 0), d + y * load(v, 16)
        store(sums, 0, a + c)
        store(sums, 16, b + d)

    @inline
    def descend(self, table: Singles, a: Vector, b: Vector) -> None:
        """row ← row + value·(a, b), for each entry."""
        for entry in range(self.count):
            _add_pair(table[self._rows[entry]], self._values[entry], a, b)

    @inline
    def add_gate_gradients(self, table: Singles, delta: Singles, gradients: Singles) -> None:
        """Add each entry's value·row·δ: the loss's negative slope in the log of its gate."""
        a, b = load(delta, 0), load(delta, 16)
        for entry in range(self.count):
            w = table[self._rows[entry]]
            product = total(a * load(w, 0) + b * load(w, 16))
            gradients[self._gates[entry]] += self._values[entry] * product

    @inline
    def squared_norm(self) -> np.float32:
        values, sums = self._values[: self.count], zeros_like(self._values)
        for entry in range(0, len(values), 16):
            lanes = load_rest(values, entry)
            sums = sums + lanes * lanes
        return f32(total(sums))


@dataclass(init=False)
class Weights(Record):
    """The first layer is two tables, with a row of `UNITS` weights for each input."""

    bases: Singles = field(metadata=saved("bases"))
    """The rows of the bias and of the numbers' basis functions."""
    embeddings: Singles = field(metadata=saved("embeddings", part=lambda w: np.s_[: w.used[0]]))
    """The rows of levels, words and codes. Row 0 stands for none."""
    used: Integers = field(metadata=saved("embeddings_used"))
    hidden: Singles = field(metadata=saved("hidden"))
    """A row for each first unit, and then the biases."""
    output: Singles = field(metadata=saved("output"))
    output_bias: Singles = field(metadata=saved("output_bias"))

    def __init__(self, bases: int, embeddings: int, outputs: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.bases = aligned_zeros(bases, UNITS, f32)
        self.bases[0] = random.uniform(-0.8, 0.8, UNITS)
        self.embeddings, self.used = aligned_zeros(embeddings, UNITS, f32), np.ones(1, np.int64)
        self.hidden = aligned_zeros(UNITS + 1, UNITS, f32)
        self.hidden[:UNITS] = random.uniform(-1, 1, (UNITS, UNITS)) * math.sqrt(6 / UNITS)  # He
        self.output, self.output_bias = aligned_zeros(outputs, UNITS, f32), np.zeros(outputs, f32)

    @inline
    def rescale(self, gain: float, shift: float) -> None:
        """Multiply the outputs by `gain`, and add `shift` to the first."""
        for k in range(len(self.output)):
            self.output_bias[k] = self.output_bias[k] * gain + shift * (k == 0)
            for j in range(UNITS):
                self.output[k, j] *= gain


@noinline
def decay_and_average(current: Singles, average: Singles, kept: float, share: float) -> None:
    """Shrink some rows of weights, and move their running average toward them."""
    keep, pull = f32(kept), f32(share)
    for i in range(len(current)):
        w, mean = current[i], average[i]
        for j in range(0, len(w), 16):
            # The tiny term keeps an idle weight from decaying to a denormal, which is slow.
            new = keep * load(w, j) + full_like(w, 1e-15)
            store(w, j, new)
            store(mean, j, load(mean, j) + pull * (new - load(mean, j)))


@dataclass(init=False)
class Network(Record):
    """The present weights, which follow the latest rows, and their steadier running average."""

    current: Weights = field(metadata=saved("current"))
    average: Weights = field(metadata=saved("average"))
    errors: Floats = field(metadata=saved("error_power"))
    error_power, steps = elements("errors", 2)
    curvature: float
    """The loss's greatest second derivative in an output."""
    bases: Inputs
    embedded: Inputs
    _sums: Singles
    """The first layer's parts: from the bases, and from the embeddings."""
    _h1: Singles
    _h2: Singles
    _delta1: Singles
    _delta2: Singles
    _active: NDArray[np.uint32]
    """After `backward`: the first units that are above 0, and last how many there are."""
    _outputs: Floats

    def __init__(
        self,
        tables: tuple[int, int],
        entries: tuple[int, int],
        outputs: int,
        seed: int,
        curvature: float,
    ) -> None:
        self.current, self.average = (Weights(*tables, outputs, seed) for _ in range(2))
        self.errors, self.curvature = np.zeros(2), curvature
        self.bases, self.embedded = map(Inputs, entries)
        self._sums = aligned_zeros(2, UNITS, f32)
        self._h1, self._h2, self._delta1, self._delta2 = aligned_zeros(4, UNITS, f32)
        self._active, self._outputs = np.zeros(UNITS + 2, np.uint32), np.zeros(outputs)

    @noinline
    def forward(self, weights: Weights) -> None:
        """Take the inputs to `_outputs`."""
        self.bases.add_up(weights.bases, 0, self._sums[0])
        self.embedded.add_up(weights.embeddings, 0, self._sums[1])
        self.finish(weights)

    @noinline
    def finish(self, weights: Weights) -> None:
        """Take the first layer's sums to `_outputs`."""
        h1, h2, hidden = self._h1, self._h2, weights.hidden
        # LLVM vectorises a loop over len(h1), but would unroll one over UNITS into scalar code.
        for i in range(len(h1)):
            h1[i] = max(self._sums[0, i] + self._sums[1, i], f32(0))
        a, b = load(hidden[UNITS], 0), load(hidden[UNITS], 16)
        c = d = zeros_like(h1)
        for i in range(0, UNITS, 2):
            a, b = a + h1[i] * load(hidden[i], 0), b + h1[i] * load(hidden[i], 16)
            c, d = c + h1[i + 1] * load(hidden[i + 1], 0), d + h1[i + 1] * load(hidden[i + 1], 16)
        store(h2, 0, a + c)
        store(h2, 16, b + d)
        for j in range(len(h2)):
            h2[j] = max(h2[j], f32(0))
        a, b = load(h2, 0), load(h2, 16)
        for k in range(len(self._outputs)):
            w = weights.output[k]
            self._outputs[k] = weights.output_bias[k] + total(a * load(w, 0) + b * load(w, 16))

    @noinline
    def backward(self) -> tuple[float, float]:
        """Pass the errors, which have replaced `_outputs`, back to each layer's δ.

        Return ‖e‖², and ‖∇‖² with the first layer's part weighed by its gain.
        """
        weights, h2, delta1, delta2 = self.current, self._h2, self._delta1, self._delta2
        a, b, power = zeros_like(h2), zeros_like(h2), 0.0
        for k in range(len(self._outputs)):
            w, e = weights.output[k], f32(self._outputs[k])
            a, b, power = a + e * load(w, 0), b + e * load(w, 16), power + self._outputs[k] ** 2
        store(delta2, 0, a)
        store(delta2, 16, b)
        for j in range(len(h2)):
            delta2[j] *= f32(h2[j] > 0)
        active, count = self._active, np.uint64(0)
        for i in range(UNITS):
            active[count] = i
            count += np.uint64(self._h1[i] > 0)
        active[-1] = count
        for j in range(0, UNITS, 16):
            store(delta1, j, zeros_like(h2))
        a, b, delta1_norm = load(delta2, 0), load(delta2, 16), f32(0)
        for n in range(count):
            w = weights.hidden[active[n]]
            delta = total(a * load(w, 0) + b * load(w, 16))
            delta1[active[n]], delta1_norm = delta, delta1_norm + delta * delta
        h1_norm, h2_norm = 1 + _squared_norm(self._h1), 1 + _squared_norm(h2)
        first = delta1_norm * (self.bases.squared_norm() + self.embedded.squared_norm())
        return power, power * h2_norm + total(a * a + b * b) * h1_norm + _FIRST_LAYER_GAIN * first

    @noinline
    def descend(self, power: float, gradient: float, weight: float) -> None:
        """w ← w + η·δ·x in each layer, given what `backward` returned."""
        self.steps += 1
        self.error_power += (power - self.error_power) / min(self.steps, _ERROR_MEMORY)
        if power < 1e-5 * self.error_power + 1e-20:  # the row is as good as learned
            return
        mu = weight * _STEP / math.sqrt(self.error_power + 1e-4)
        eta, weights = f32(mu / (1 + mu * self.curvature * gradient / power)), self.current
        a, b = load(self._h2, 0), load(self._h2, 16)
        for k in range(len(self._outputs)):
            if abs(self._outputs[k]) > 1e-10:
                _add_pair(weights.output[k], eta * f32(self._outputs[k]), a, b)
                weights.output_bias[k] += eta * f32(self._outputs[k])
        a, b = eta * load(self._delta2, 0), eta * load(self._delta2, 16)
        _add_pair(weights.hidden[UNITS], f32(1), a, b)
        for n in range(self._active[-1]):
            _add_pair(weights.hidden[self._active[n]], self._h1[self._active[n]], a, b)
        eta *= f32(_FIRST_LAYER_GAIN)
        a, b = eta * load(self._delta1, 0), eta * load(self._delta1, 16)
        self.bases.descend(weights.bases, a, b)
        self.embedded.descend(weights.embeddings, a, b)

    @noinline
    def average_upper_layers(self, kept: float, share: float) -> None:
        current, average = self.current, self.average
        decay_and_average(current.hidden[:UNITS], average.hidden[:UNITS], kept, share)
        decay_and_average(current.hidden[UNITS:], average.hidden[UNITS:], 1.0, share)
        decay_and_average(current.output, average.output, kept, share)
        for k in range(len(current.output_bias)):
            average.output_bias[k] += f32(share) * (current.output_bias[k] - average.output_bias[k])


@inline
def _squared_norm(h: Singles) -> np.float32:
    return f32(total(load(h, 0) * load(h, 0) + load(h, 16) * load(h, 16)))


@inline
def _add_pair(w: Singles, gain: np.float32, a: Vector, b: Vector) -> None:
    store(w, 0, load(w, 0) + gain * a)
    store(w, 16, load(w, 16) + gain * b)
