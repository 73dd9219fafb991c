"""What an optimiser returns, and the history from which that is built."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats


@dataclass(frozen=True, eq=False)
class Result:
    """Where a search ended, and why.

    For a model's `fit`, a point is the bias and then the weights, an iteration is an epoch
    or a Newton step, and a cost is the mean loss of the rows plus any penalty.
    """

    x: Any
    """An array; for `find_root`, a number."""
    value: float
    converged: bool
    message: str
    iterations: int
    evaluations: int
    """The calls of the function, those for numerical derivatives included."""
    costs: Floats = field(repr=False)
    """The value at the start, except for a `fit`, and then after each iteration."""
    path: Floats = field(repr=False)
    """The points of `costs`. A `fit` keeps only the last unless `history` is set."""

    @classmethod
    def _of_fit(
        cls,
        point: Floats,
        costs: Sequence[float],
        converged: bool,
        message: str,
        path: Sequence[Floats] = (),
        evaluations: int | None = None,
    ) -> "Result":
        """Return the result of a model's `fit`, which by default works out a cost an iteration."""
        count, points = len(costs), np.array(path or [point])
        counts = count, evaluations or count
        return cls(point, costs[-1], converged, message, *counts, np.array(costs), points)


class Stop(Exception):
    """Ends a search, from whichever of its parts knows why."""

    def __init__(self, message: str, *, converged: bool = False) -> None:
        super().__init__(message)
        self.message, self.converged = message, converged


class Unbounded(Stop):
    """Ends a search on a function that has no minimum in the direction taken."""


class History:
    """The values of a search's iterates, and all the iterates or only the last."""

    def __init__(self, *, keeps_path: bool = True) -> None:
        self.path: deque[Floats] = deque(maxlen=None if keeps_path else 1)
        self.values: list[float] = []

    def add(self, x: Floats, value: float) -> None:
        self.path.append(x)
        self.values.append(value)

    def result(self, stop: Stop, evaluations: int) -> Result:
        ending = stop.converged, stop.message, len(self.values) - 1, evaluations
        path, values = np.array(self.path), np.array(self.values)
        return Result(self.path[-1], self.values[-1], *ending, values, path)
