"""A fast path for least squares on a formula: Levenberg-Marquardt as one kernel.

The kernel interprets the formula's `Program`, a block of rows at a time, so a new formula compiles
nothing. It takes the same steps as the plain form, `CurveProblem.linearize` with NumPy.
"""

import math
import operator
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from widrow.arrays import Floats, Integers
from widrow.formula.evaluate import Program, switched
from widrow.jit import Bound, Record, inline, kernel, noinline
from widrow.optimize.levenberg_marquardt import EPSILON, LevenbergMarquardt, Minimum

MOST_ROWS = 20_000
"""Past this, NumPy's calls cost little, and its SIMD exponential is the faster."""
_BLOCK = 128
_PLAIN_SECONDS = 1e-3  # about what the kernel saves on one descent
_OPERATIONS = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, np.exp, np.log, np.power),
    *(np.sqrt, np.absolute, np.sign, np.maximum, np.minimum, np.heaviside, switched, np.sin),
    *(np.cos, np.tan, np.arctan, np.cosh, np.tanh, np.expm1, np.log1p, special.erf, special.erfc),
)
"""Those that `_apply` knows, by their codes. A formula with any other takes the plain form."""


@inline
def _rare_operation(code: int, u: float, v: float) -> float:
    if code == 7:
        return math.sqrt(u)
    if code == 8:
        return abs(u)
    if code <= 13 and (u != u or v != v):
        return 0.0 if code == 13 and u == 0 else math.nan
    if code == 9:
        return (u > 0) - (u < 0) * 1.0
    if code <= 11:
        return max(u, v) if code == 10 else min(u, v)
    if code == 12:
        return v if u == 0 else (u > 0) * 1.0
    if code == 13:
        return 0.0 if u == 0 else u * v
    if code <= 15:
        return math.sin(u) if code == 14 else math.cos(u)
    if code <= 17:
        return math.tan(u) if code == 16 else math.atan(u)
    if code <= 19:
        return math.cosh(u) if code == 18 else math.tanh(u)
    if code <= 21:
        return math.expm1(u) if code == 20 else math.log1p(u)
    return math.erf(u) if code == 22 else math.erfc(u)


@inline
def _apply(code: int, u: Floats, v: Floats, out: Floats, count: int) -> None:
    if code == 0:
        for i in range(count):
            out[i] = u[i] + v[i]
    elif code == 1:
        for i in range(count):
            out[i] = u[i] - v[i]
    elif code == 2:
        for i in range(count):
            out[i] = u[i] * v[i]
    elif code == 3:
        for i in range(count):
            out[i] = u[i] / v[i]
    elif code == 4:
        for i in range(count):
            out[i] = math.exp(u[i])
    elif code == 5:
        for i in range(count):
            out[i] = math.log(u[i])
    elif code == 6:
        for i in range(count):
            out[i] = u[i] ** v[i]
    else:
        for i in range(count):
            out[i] = _rare_operation(code, u[i], v[i])


@inline
def _dot(u: Floats, v: Floats) -> float:
    total = 0.0
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


@noinline
def _norm(v: Floats) -> float:
    """Return the length, even where its square would overflow or underflow."""
    total = _dot(v, v)
    if 1e-280 < total < 1e280:
        return math.sqrt(total)
    length = 0.0
    for i in range(len(v)):
        length = math.hypot(length, v[i])
    return length


@dataclass
class _Interpreter(Record):
    steps: Integers
    """Each has its code, the cells of its result and arguments, and whether it depends on x."""
    value_steps: int
    """How many of the first steps are enough for the curve's value."""
    results: Integers
    """The cells of the curve's value, and of its slope by each parameter."""
    cells: Floats
    """A row for each cell of the program, with a place for each row of a block."""
    columns: Floats
    """The columns of [J, r] for a block, each headed by its part of the triangle so far."""

    @noinline
    def run(self, steps: int, count: int) -> None:
        for k in range(steps):
            step, cells = self.steps[k], self.cells
            out = cells[step[1]]
            _apply(step[0], cells[step[2]], cells[step[3]], out, count if step[4] else 1)
            if not step[4]:
                out[:count].fill(out[0])


class _Residuals(NamedTuple):
    """The program's first cells hold the `fixed` parameters, then the free ones, and then x."""

    formula: _Interpreter
    data: Floats
    """A row for each predictor, then y, and then the weights."""
    fixed: Floats
    low: Floats
    high: Floats
    size: float
    precision: float

    @noinline
    def linearize(self, x: Floats, triangle: Floats) -> float:
        cells, columns, size, cost = self.formula.cells, self.formula.columns, len(x), 0.0
        triangle.fill(0.0)
        for start in range(0, self.data.shape[1], _BLOCK):
            count = min(_BLOCK, self.data.shape[1] - start)
            self._evaluate(x, start, count)
            y, weights = self.data[-2, start:], self.data[-1, start:]
            values, residuals = cells[self.formula.results[0]], columns[size, size : size + count]
            for i in range(count):
                residuals[i] = (y[i] - values[i]) * weights[i]
            cost += _dot(residuals, residuals)
            for k in range(size):
                slopes, column = cells[self.formula.results[k + 1]], columns[k, size:]
                for i in range(count):
                    column[i] = slopes[i] * weights[i]
            for k in range(size):
                column = columns[k, size : size + count]
                if math.isfinite(cost) and not math.isfinite(_dot(column, column)):
                    self._repair(len(self.fixed) + k, x[k], column, weights)
            _fold(columns, size + count, triangle)
        for k in range(size):
            for j in range(size + 1):
                cost = cost if math.isfinite(triangle[k, j]) else math.inf
        return cost if math.isfinite(cost) else math.inf

    @inline
    def _evaluate(self, x: Floats, start: int, count: int) -> None:
        cells, held = self.formula.cells, len(self.fixed)
        for k in range(held + len(x)):
            cells[k, :count].fill(self.fixed[k] if k < held else x[k - held])
        for k in range(len(self.data) - 2):
            for i in range(count):
                cells[held + len(x) + k, i] = self.data[k, start + i]
        self.formula.run(len(self.formula.steps), count)

    @inline
    def _repair(self, cell: int, value: float, column: Floats, weights: Floats) -> None:
        """Take central differences where a slope is 0·∞ or ∞/∞."""
        formula, count, step = self.formula, len(column), 6e-6 * (value or 1.0)
        values, above = formula.cells[formula.results[0]], formula.columns[-1]
        formula.cells[cell, :count].fill(value + step)
        formula.run(formula.value_steps, count)
        for i in range(count):
            above[i] = values[i]
        formula.cells[cell, :count].fill(value - step)
        formula.run(formula.value_steps, count)
        for i in range(count):
            if not math.isfinite(column[i]):
                slope = (above[i] - values[i]) / (2 * step)
                column[i] = slope * weights[i] if math.isfinite(slope) else 0.0
        formula.cells[cell, :count].fill(value)


@inline
def _fold(columns: Floats, length: int, triangle: Floats) -> None:
    """Reduce the triangle and the block under it to a new triangle, by modified Gram-Schmidt."""
    size = len(triangle)
    for k in range(size):
        for j in range(size + 1):
            columns[j, k], triangle[k, j] = triangle[k, j], 0.0
    for k in range(size):
        unit = columns[k, :length]
        norm = _norm(unit)
        if norm < 1e-305:
            continue
        triangle[k, k], inverse = norm, 1 / norm
        for i in range(length):
            unit[i] *= inverse
        for j in range(k + 1, size + 1):
            other = columns[j, :length]
            triangle[k, j] = along = _dot(unit, other)
            for i in range(length):
                other[i] -= along * unit[i]


@dataclass(init=False)
class _Solver(LevenbergMarquardt):
    @inline
    def dot(self, u: Floats, v: Floats) -> Any:
        return _dot(u, v)

    @inline
    def norm(self, v: Floats) -> Any:
        return _norm(v)

    @inline
    def svd(self) -> None:
        """One-sided Jacobi: rotate pairs of columns until all are orthogonal."""
        left, right, count = self.left, self.right, len(self.left)
        right.fill(0.0)
        for k in range(count):
            right[k, k] = 1.0
        for _ in range(30):
            is_done = True
            for j in range(count):
                for k in range(j):
                    a, b, c = _dot(left[j], left[j]), _dot(left[k], left[k]), _dot(left[j], left[k])
                    if abs(c) > 4 * EPSILON * math.sqrt(a) * math.sqrt(b) + 1e-300:
                        t = 2 * c / (b - a + math.copysign(math.hypot(b - a, 2 * c), b - a))
                        cosine, is_done = 1 / math.sqrt(1 + t * t), False
                        _rotate(left[j], left[k], cosine, t * cosine)
                        _rotate(right[j], right[k], cosine, t * cosine)
            if is_done:
                break
        for k in range(count):
            self.singular_values[k] = _norm(left[k])


@inline
def _rotate(u: Floats, v: Floats, cosine: float, sine: float) -> None:
    for i in range(len(u)):
        u[i], v[i] = cosine * u[i] - sine * v[i], sine * u[i] + cosine * v[i]


@kernel
def _descend(
    solver: _Solver,
    formula: _Interpreter,
    data: Floats,
    fixed: Floats,
    low: Floats,
    high: Floats,
    size: float,
    precision: float,
    start: Floats,
    most_steps: int,
) -> int:
    problem = _Residuals(formula, data, fixed, low, high, size, precision)
    return solver.descend(problem, start, most_steps)


class _Workspace:
    def __init__(self, program: Program, inputs: int) -> None:
        count = len(program.results) - 1
        steps = [
            (_OPERATIONS.index(apply), cell, *(2 * uses)[:2], program.latest[cell] >= inputs)
            for cell, apply, uses in program.steps
        ]
        formula = _Interpreter(
            np.array(steps, np.int64).reshape(-1, 5),
            sum(cell <= program.results[0] for cell, _, _ in program.steps),
            np.array(program.results, np.int64),
            np.repeat([[cell or 0.0] for cell in program.cells], _BLOCK, axis=1),
            np.zeros((count + 2, count + _BLOCK)),  # the last row is for `_repair`
        )
        self.solver, self.formula = _Solver(count), formula
        self.descend = Bound(_descend, self.solver, formula)
        self.is_compiled = False


@lru_cache(maxsize=64)
def _workspace(program: Program, inputs: int, thread: int) -> _Workspace | None:
    is_known = all(apply in _OPERATIONS for _, apply, _ in program.steps)
    return _Workspace(program, inputs) if is_known else None


def descend(program: Program, data: Floats, fixed: Floats, *rest: Any) -> Minimum | None:
    """Return the minimum, or None for the plain form to find. The arguments are the kernel's."""
    work = _workspace(program, len(fixed) + len(program.results) - 1, threading.get_ident())
    if work is None:
        return None
    arguments = data, fixed, *rest
    if not (
        work.is_compiled
        or _descend.compiles(work.solver, work.formula, *arguments, seconds=_PLAIN_SECONDS)
    ):
        return None
    ending, work.is_compiled = work.descend(*arguments), True
    return work.solver.minimum(ending, rest[-1])
