"""Text to function, with exact derivatives."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from widrow.errors import InputError, quoted, quoted_list
from widrow.formula.evaluate import Program
from widrow.formula.parse import parse

PointLike = Mapping[str, ArrayLike] | ArrayLike


class Formula:
    """A function of named variables, typed as on paper.

    A point is a dict, or a sequence in the order of `variables`. Its entries may be arrays.

    >>> f = Formula("2.5*x^2 - 3*x*y")
    >>> f.variables
    ('x', 'y')
    >>> f({"x": 2, "y": 1}), f.gradient([2, 1])
    (4.0, array([ 7., -6.]))
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f'A formula must be text, such as "a*x^2", not {quoted(text)}.')
        self._text = text
        self._expression, self._symbols = parse(text)
        """In sympy, with the symbol of each variable: v0, v1, ... in order of appearance."""
        self._derivatives: dict[tuple[str, ...], Any] = {(): self._expression}
        self._variables = tuple(sorted(self._symbols))

    @property
    def variables(self) -> tuple[str, ...]:
        """The names in the formula, sorted."""
        return self._variables

    def __call__(self, point: PointLike) -> Any:
        return _plain(self._value(self._coordinates(point)))

    def gradient(self, point: PointLike) -> NDArray[np.float64]:
        """Return the derivative by each of `variables`."""
        return self._gradient(self._coordinates(point))

    def hessian(self, point: PointLike) -> NDArray[np.float64]:
        """Return the second derivative by each pair of `variables`."""
        return self._hessian(self._coordinates(point))

    def directional_derivative(self, point: PointLike, u: PointLike) -> Any:
        """Return the slope along `u`, which is first scaled to unit length."""
        direction = self._coordinates(u, "direction")
        if direction.ndim > 1 or not 0 < (length := np.hypot.reduce(abs(direction))) < np.inf:
            raise InputError("The direction must be one vector, of finite numbers, not all 0.")
        return _plain(np.tensordot(direction / length, self.gradient(point), 1))

    def __repr__(self) -> str:
        return f"Formula({self._text!r})"

    def __str__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and other._text == self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self._text,)

    # These three check nothing. The first axis of `at` runs over `variables`.

    def _value(self, at: NDArray[np.float64]) -> NDArray[np.float64]:
        return _run(self._value_program, at)[0]  # type: ignore[no-any-return]

    def _gradient(self, at: NDArray[np.float64]) -> NDArray[np.float64]:
        return _repaired(_run(self._gradient_program, at), self._value, at)

    def _hessian(self, at: NDArray[np.float64]) -> NDArray[np.float64]:
        exact = _run(self._hessian_program, at).reshape(len(at), *at.shape)
        repaired = _repaired(exact, self._gradient, at)
        return np.where(np.isnan(repaired), repaired.swapaxes(0, 1), repaired)

    def _derivative(self, *names: str) -> Any:
        """Return the sympy expression, differentiated by each of these variables in turn."""
        if names not in self._derivatives:
            self._derivatives[names] = self._derivative(*names[:-1]).diff(self._symbols[names[-1]])
        return self._derivatives[names]

    def _program(self, expressions: Sequence[Any], names: Sequence[str]) -> Program:
        """Return a function that takes these variables, in this order."""
        return Program(expressions, [self._symbols[name] for name in names])

    @cached_property
    def _value_program(self) -> Program:
        return self._program([self._expression], self.variables)

    @cached_property
    def _gradient_program(self) -> Program:
        return self._program(list(map(self._derivative, self.variables)), self.variables)

    @cached_property
    def _hessian_program(self) -> Program:
        pairs = (sorted((a, b)) for a in self.variables for b in self.variables)
        return self._program([self._derivative(*pair) for pair in pairs], self.variables)

    def _coordinates(self, point: Any, what: str = "point") -> NDArray[np.float64]:
        names = quoted_list(self.variables)
        if hasattr(point, "keys"):
            if absent := [name for name in self.variables if name not in point]:
                raise InputError(f"The {what} has no {quoted(absent[0])}. It needs {names}.")
            point = [point[name] for name in self.variables]
        try:
            entries = [np.asarray(entry) for entry in (point if np.iterable(point) else [point])]
            at = np.array(np.broadcast_arrays(*entries)).astype(np.float64, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError(
                f"The {what} must hold real numbers, or arrays of one shape."
            ) from None
        if len(at) != len(self.variables):
            raise InputError(f"The {what} needs a value for each of {names}, but has {len(at)}.")
        return at


def _run(program: Program, at: NDArray[np.float64]) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        results = program(*at)
    if at.ndim == 1:
        return np.array(results)
    return np.array([np.broadcast_to(result, at.shape[1:]) for result in results])


def _repaired(
    slopes: NDArray[np.float64],
    function: Callable[[NDArray[np.float64]], NDArray[np.float64]],
    at: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Take differences where an exact slope is 0·∞ or ∞/∞, as far out on a logistic's tail."""
    if not np.isnan(slopes).any():
        return slopes
    with np.errstate(all="ignore"):
        is_lost = np.isnan(slopes) & np.isfinite(function(at))
        for k in range(len(at)):
            step = np.zeros_like(at)
            step[k] = 6e-6 * np.where(at[k] == 0, 1, at[k])
            difference = (function(at + step) - function(at - step)) / (2 * step[k])
            slopes[k] = np.where(is_lost[k], difference, slopes[k])
    return slopes


def _plain(values: NDArray[np.float64]) -> Any:
    return values if values.ndim else float(values)
