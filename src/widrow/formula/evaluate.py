"""Expressions as a list of array operations, in which what they share is worked out once."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy
from scipy import special

from widrow.formula.functions import erfc, heaviside, is_constant, numeric


class Program:
    """Takes a value for each symbol, and returns one for each expression.

    Values are NumPy numbers or arrays that broadcast, and so are the results: a constant
    derivative is a number. Sums and products take the earlier symbols first, so list those
    that will be arrays last. Overflow warns as NumPy's error state says.
    """

    def __init__(self, expressions: Sequence[sympy.Expr], symbols: Sequence[sympy.Symbol]) -> None:
        self.cells: list[Any] = [None] * len(symbols)
        """The symbols' places, then constants, and None for what a step works out."""
        self.latest = list(range(len(symbols)))
        """The last symbol that each cell depends on."""
        self.steps: list[tuple[int, Callable[..., Any], tuple[int, ...]]] = []
        """Each has the cell that it fills, a function, and its arguments' cells."""
        self._known: dict[Any, int] = {symbol: k for k, symbol in enumerate(symbols)}
        self.results = [self._cell(expression) for expression in expressions]

    def __call__(self, *values: Any) -> list[Any]:
        cells = [*values, *self.cells[len(values) :]]
        for result, apply, arguments in self.steps:
            cells[result] = apply(*[cells[k] for k in arguments])
        return [cells[result] for result in self.results]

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
            return self._product(expression)
        if expression.is_Pow:
            return self._power(*expression.args)
        return self._step(numeric(expression), *map(self._cell, expression.args))

    def _product(self, product: sympy.Expr) -> int:
        """Return the cell of a product, avoiding 0·∞ where it has a meaning."""
        factors = sympy.Mul.make_args(product)
        by_kind = {type(factor): factor for factor in factors}
        if (switch := by_kind.get(heaviside)) is not None:
            return self._step(switched, self._cell(switch), self._cell(product / switch))
        if erfc in by_kind and sympy.exp in by_kind:
            growth, tail = by_kind[sympy.exp], by_kind[erfc]
            pair = self._step(_exp_times_erfc, self._cell(growth.exp), self._cell(tail.args[0]))
            rest = sympy.Mul(*(factor for factor in factors if factor not in (growth, tail)))
            return self._step(operator.mul, self._cell(rest), pair)
        parts = [(1 / f, True) if _is_divisor(f) else (f, False) for f in factors]
        return self._chain(parts, operator.mul, operator.truediv, sympy.S.One)

    def _chain(
        self, parts: list[tuple[sympy.Expr, bool]], join: Any, undo: Any, neutral: sympy.Expr
    ) -> int:
        """Return the cell of a sum or a product, whose marked parts are taken away."""
        cells = [(self._cell(part), is_undone) for part, is_undone in parts]
        cells.sort(key=lambda cell: (self.latest[cell[0]], cell[1]))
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

    def _step(self, apply: Callable[..., Any], *arguments: int) -> int:
        if (apply, arguments) not in self._known:
            result = self._new(None, max(self.latest[k] for k in arguments))
            self._known[apply, arguments] = result
            self.steps.append((result, apply, arguments))
        return self._known[apply, arguments]

    def _new(self, value: Any, latest: int) -> int:
        self.cells.append(value)
        self.latest.append(latest)
        return len(self.cells) - 1


def switched(comparison: Any, term: Any) -> Any:
    """Multiply. Where the comparison is false the result is 0, even if the term is undefined."""
    return np.where(comparison == 0, 0.0, comparison * term)


def _exp_times_erfc(u: Any, v: Any) -> Any:
    return np.where(v > 0, np.exp(u - v * v) * special.erfcx(v), np.exp(u) * special.erfc(v))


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
