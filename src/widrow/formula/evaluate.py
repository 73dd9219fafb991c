"""Expressions as a list of array operations, in which what they share is worked out once."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy

from widrow.formula.functions import is_constant, numeric


class Program:
    """Takes a value for each symbol, and returns one for each expression.

    Values are NumPy numbers or arrays that broadcast, and so are the results: a constant
    derivative is a number. Sums and products take the earlier symbols first, so list those
    that will be arrays last. Overflow warns as NumPy's error state says.
    """

    def __init__(self, expressions: Sequence[sympy.Expr], symbols: Sequence[sympy.Symbol]) -> None:
        self._cells: list[Any] = [None] * len(symbols)
        self._latest = list(range(len(symbols)))  # the last symbol that each cell depends on
        self._known: dict[Any, int] = {symbol: k for k, symbol in enumerate(symbols)}
        self._steps: list[tuple[int, Callable[..., Any], int, int | None]] = []
        self._results = [self._cell(expression) for expression in expressions]

    def __call__(self, *values: Any) -> list[Any]:
        cells = [*values, *self._cells[len(values) :]]
        for result, apply, a, b in self._steps:
            cells[result] = apply(cells[a]) if b is None else apply(cells[a], cells[b])
        return [cells[result] for result in self._results]

    def _cell(self, expression: sympy.Expr) -> int:
        if expression not in self._known:
            self._known[expression] = self._translate(expression)
        return self._known[expression]

    def _translate(self, expression: sympy.Expr) -> int:
        if expression.is_Atom:
            return self._new(np.float64(_number(expression)), latest=-1)
        if expression.is_Add:
            terms = [(-t, True) if _is_negated(t) else (t, False) for t in expression.args]
            return self._chain(terms, operator.add, operator.sub, sympy.S.Zero)
        if expression.is_Mul or _is_divisor(expression):
            factors = sympy.Mul.make_args(expression)
            parts = [(1 / f, True) if _is_divisor(f) else (f, False) for f in factors]
            return self._chain(parts, operator.mul, operator.truediv, sympy.S.One)
        if expression.is_Pow:
            return self._power(*expression.args)
        return self._step(numeric(type(expression).__name__), *map(self._cell, expression.args))

    def _chain(
        self, parts: list[tuple[sympy.Expr, bool]], join: Any, undo: Any, neutral: sympy.Expr
    ) -> int:
        """Return the cell of a sum or a product, whose marked parts are taken away."""
        cells = [(self._cell(part), is_undone) for part, is_undone in parts]
        cells.sort(key=lambda cell: (self._latest[cell[0]], cell[1]))
        total = self._cell(neutral) if cells[0][1] else cells.pop(0)[0]
        for cell, is_undone in cells:
            total = self._step(undo if is_undone else join, total, cell)
        return total

    def _power(self, base: sympy.Expr, exponent: sympy.Expr) -> int:
        if exponent.is_Integer and exponent <= 16:  # a few products beat a call to pow
            half = exponent // 2
            halves = self._cell(base**half), self._cell(base ** (exponent - half))
            return self._step(operator.mul, *halves)
        if exponent == sympy.S.Half:
            return self._step(np.sqrt, self._cell(base))
        return self._step(np.power, self._cell(base), self._cell(exponent))

    def _step(self, apply: Callable[..., Any], a: int, b: int | None = None) -> int:
        if (apply, a, b) not in self._known:
            result = self._new(None, max(self._latest[a], self._latest[a if b is None else b]))
            self._known[apply, a, b] = result
            self._steps.append((result, apply, a, b))
        return self._known[apply, a, b]

    def _new(self, value: Any, latest: int) -> int:
        self._cells.append(value)
        self._latest.append(latest)
        return len(self._cells) - 1


def value_of(expression: sympy.Expr) -> float | None:
    """Return the value of an expression of constants, and None for any other."""
    if not all(map(is_constant, expression.free_symbols)):
        return None
    with np.errstate(all="ignore"):
        return float(Program([expression], [])()[0])


def _number(atom: sympy.Expr) -> float:
    if atom.is_Symbol:
        return float(atom.name)
    return float(atom) if atom.is_extended_real else np.nan


def _is_negated(term: sympy.Expr) -> bool:
    return bool(term.is_Mul and term.args[0] == -1)


def _is_divisor(factor: sympy.Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp < 0)
