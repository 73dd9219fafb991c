"""Kernel functions k(x, x′), and their evaluation between one row and many.

Each kernel here is a function of the dot product x·x′, of the distance ‖x − x′‖, or of both.
"""

import difflib
import math
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError, quoted
from widrow.jit import Record, inline, kernel, noinline
from widrow.jit.math import decay
from widrow.jit.simd import LANES, aligned_zeros, full_like, load, store, zeros_like
from widrow.persist.schema import Index, saved
from widrow.rules.core.rows import inner
from widrow.threads import in_order

NAMES = {"linear": "linear", "polynomial": "polynomial", "poly": "polynomial", "rbf": "rbf"}
_VARIABLES = "dot", "distance", "gamma"


class KernelFunction(Record):
    """Base of the kernel functions."""

    def uses(self) -> tuple[bool, bool]:
        """Whether `apply` reads the dot products, and whether the squared distances."""
        raise NotImplementedError

    def apply(self, gamma: float, dots: Floats, squares: Floats, out: Floats) -> None:
        """Write the kernel's value for each pair of rows."""
        raise NotImplementedError


@dataclass(frozen=True)
class StandardKernel(KernelFunction):
    """The polynomial (gamma·dot + coef0)^degree or, for degree 0, the RBF exp(-gamma·distance²).

    They share a class so that they share their compiled code.
    """

    degree: int = 0
    coef0: float = 0.0

    @inline
    def uses(self) -> tuple[bool, bool]:
        return self.degree > 0, self.degree == 0

    @inline
    def apply(self, gamma: float, dots: Floats, squares: Floats, out: Floats) -> None:
        if self.degree == 0:
            for i in range(len(out)):
                out[i] = decay(gamma * squares[i])
            return
        out[:] = 1.0
        for _ in range(self.degree):
            for i in range(len(out)):
                out[i] *= gamma * dots[i] + self.coef0


@dataclass(frozen=True)
class FormulaKernel(KernelFunction):
    """A kernel that the user wrote. Each formula gets a subclass, with its own `value`."""

    uses_dot: bool
    uses_distance: bool

    def value(self, dot: float, distance: float, gamma: float) -> float:
        raise NotImplementedError

    @inline
    def uses(self) -> tuple[bool, bool]:
        return self.uses_dot, self.uses_distance

    @inline
    def apply(self, gamma: float, dots: Floats, squares: Floats, out: Floats) -> None:
        for i in range(len(out)):
            out[i] = self.value(dots[i], math.sqrt(squares[i]), gamma)


@lru_cache
def formula_kernel(text: str) -> FormulaKernel:
    from widrow.formula import Formula  # SymPy is slow to import
    from widrow.formula.codegen import python_source, subclass

    formula = Formula(text)
    uses = "dot" in formula.variables, "distance" in formula.variables
    unknown = next((name for name in formula.variables if name not in _VARIABLES), "")
    if unknown or not any(uses):
        close = difflib.get_close_matches(unknown.lower(), [*NAMES, *_VARIABLES], n=1)
        raise InputError(
            f'`kernel` must be "linear", "polynomial", "rbf", or a formula in dot, distance and'
            f' gamma such as "exp(-distance)", not {quoted(text)}.'
            + (f' Did you mean "{close[0]}"?' if close else "")
        )
    source = python_source(formula._expression, *map(formula._symbols.get, _VARIABLES))
    written: FormulaKernel = subclass(FormulaKernel, {"value": source})(*uses)
    return written


# Stored rows are raw, and are laid out for SIMD as blocks × features × BLOCK. One feature of BLOCK
# rows is then contiguous, and the sums over features stay in four vector registers.

BLOCK = 4 * LANES
_PAIRS_PER_TASK = 2**20
"""About how many pairs of rows a core compares at a time."""


def in_whole_blocks(count: int) -> int:
    return count + -count % BLOCK


def empty_blocks(count: int, features: int) -> Floats:
    """Return room for `count` rows."""
    blocks = in_whole_blocks(count) // BLOCK
    return aligned_zeros(blocks, features * BLOCK).reshape(blocks, features, BLOCK)


def as_blocks(rows: Floats) -> Floats:
    blocks, whole = empty_blocks(*rows.shape), len(rows) // BLOCK
    by_row = blocks.transpose(0, 2, 1)
    by_row[:whole] = rows[: whole * BLOCK].reshape(by_row[:whole].shape)
    by_row[whole:, : len(rows) % BLOCK] = rows[whole * BLOCK :]
    return blocks


def first_rows(blocks: Floats, count: int) -> Index:
    """Return the index that picks so many rows from `blocks`, as rows × features."""
    rows = np.arange(len(blocks) * BLOCK)[:count]
    return np.s_[rows // BLOCK, :, rows % BLOCK]


def as_rows(blocks: Floats, count: int) -> Floats:
    """Undo `as_blocks`, into a copy."""
    return blocks[first_rows(blocks, count)]


@inline
def get_row(blocks: Floats, i: int, x: Floats) -> None:
    for j in range(len(x)):
        x[j] = blocks[i // BLOCK, j, i % BLOCK]


@inline
def put_row(blocks: Floats, i: int, x: Floats) -> None:
    for j in range(len(x)):
        blocks[i // BLOCK, j, i % BLOCK] = x[j]


@dataclass
class ScaledKernel(Record):
    """A kernel function on standardised rows, z = (x − centre)·√precision."""

    function: KernelFunction
    gamma: Floats = field(metadata=saved("gamma"))
    centre: Floats = field(metadata=saved("centre"))
    precisions: Floats = field(metadata=saved("precisions"))
    _dots: Floats
    _squares: Floats

    @classmethod
    def start(
        cls, function: KernelFunction, gamma: float, features: int, precision: float
    ) -> "ScaledKernel":
        units = np.zeros(features), np.full(features, precision)
        return cls(function, np.full(1, gamma), *units, *aligned_zeros(2, BLOCK))

    @noinline
    def evaluate(self, x: Floats, blocks: Floats, count: int, out: Floats) -> None:
        """Write k(x, row) for the first `count` rows. `out` must have room for whole blocks."""
        uses_dot, uses_distance = self.function.uses()
        for b in range((count + BLOCK - 1) // BLOCK):
            if uses_dot:
                self.dot_products(x, blocks[b])
            if uses_distance:
                self.squared_distances(x, blocks[b])
            values = out[b * BLOCK : (b + 1) * BLOCK]
            self.function.apply(self.gamma[0], self._dots, self._squares, values)

    @noinline
    def evaluate_diagonal(self, x: Floats) -> float:
        """Return k(x, x)."""
        self._dots[0] = self._squares[0] = 0.0
        for j in range(len(x)):
            self._dots[0] += self.precisions[j] * (x[j] - self.centre[j]) ** 2
        self.function.apply(self.gamma[0], self._dots, self._squares, self._dots[1:2])
        return float(self._dots[1])

    @inline
    def dot_products(self, x: Floats, block: Floats) -> None:
        a = b = c = d = zeros_like(x)
        for j in range(len(x)):
            values, centre = block[j], full_like(x, self.centre[j])
            factor = self.precisions[j] * (x[j] - self.centre[j])
            a = a + factor * (load(values, 0) - centre)
            b = b + factor * (load(values, LANES) - centre)
            c = c + factor * (load(values, 2 * LANES) - centre)
            d = d + factor * (load(values, 3 * LANES) - centre)
        _store_four(self._dots, a, b, c, d)

    @inline
    def squared_distances(self, x: Floats, block: Floats) -> None:
        a = b = c = d = zeros_like(x)
        for j in range(len(x)):
            values, own, precision = block[j], full_like(x, x[j]), self.precisions[j]
            p, q = load(values, 0) - own, load(values, LANES) - own
            r, s = load(values, 2 * LANES) - own, load(values, 3 * LANES) - own
            a, b = a + precision * p * p, b + precision * q * q
            c, d = c + precision * r * r, d + precision * s * s
        _store_four(self._squares, a, b, c, d)

    def gram(self, rows: Floats, others: Floats) -> Floats:
        """Return the Gram matrix: k(row, other) for each pair."""
        out = np.empty((len(rows), in_whole_blocks(len(others))))
        _gram(self, rows, as_blocks(others), out)
        return out[:, : len(others)]

    def weighted_sums(self, rows: Floats, others: Floats, weights: Floats) -> Floats:
        """Return Σ weight·k(row, other) for each row. The rows share the cores."""
        step = in_whole_blocks(2**15 // (1 + others.shape[1]) + 1)  # as many as stay in the cache
        starts, out = range(0, len(others), step), np.zeros(len(rows))
        parts = [(as_blocks(others[i : i + step]), weights[i : i + step]) for i in starts]

        def add(share: slice) -> None:
            dots, squares = aligned_zeros(2, BLOCK)
            own, values = replace(self, _dots=dots, _squares=squares), np.empty(step)
            for blocks, part in parts:
                _add_sums(own, rows[share], blocks, part, values, out[share])

        size = BLOCK + _PAIRS_PER_TASK // (1 + len(others))
        list(in_order(add, [slice(i, i + size) for i in range(0, len(rows), size)]))
        return out

    def diagonal(self, rows: Floats) -> Floats:
        out = np.empty(len(rows))
        _diagonal(self, rows, out)
        return out


@inline
def _store_four(out: Floats, a: Floats, b: Floats, c: Floats, d: Floats) -> None:
    store(out, 0, a)
    store(out, LANES, b)
    store(out, 2 * LANES, c)
    store(out, 3 * LANES, d)


@kernel
def _gram(scaled: ScaledKernel, rows: Floats, blocks: Floats, out: Floats) -> None:
    for i in range(len(rows)):
        scaled.evaluate(rows[i], blocks, out.shape[1], out[i])


@kernel
def _add_sums(
    scaled: ScaledKernel, rows: Floats, blocks: Floats, weights: Floats, values: Floats, out: Floats
) -> None:
    for i in range(len(rows)):
        scaled.evaluate(rows[i], blocks, len(weights), values)
        out[i] += inner(weights, values)


@kernel
def _diagonal(scaled: ScaledKernel, rows: Floats, out: Floats) -> None:
    for i in range(len(rows)):
        out[i] = scaled.evaluate_diagonal(rows[i])
