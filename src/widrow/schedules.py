"""Schedules: the step size at update k, which is 0 at the first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.jit import Record, inline
from widrow.settings import number, positive, up_to_one, validate


class Schedule(Record):
    """Base of the schedules. Each is callable on an array of update numbers."""

    def __call__(self, k: ArrayLike) -> Floats:
        step_size: Floats = self.at(np.asarray(k, np.float64))
        return step_size

    def at(self, k: Any) -> Any:
        """Return the step size at update k. Kernels call this."""
        raise NotImplementedError

    @inline
    def following(self, k: float, last: float, squared_error: float) -> float:
        """Return the step size at update k, given the one before and the error that it met."""
        return float(self.at(k))


@dataclass(frozen=True)
class Constant(Schedule):
    """What a plain number stands for."""

    step_size: float

    @inline
    def at(self, k: Any) -> Any:
        return self.step_size


@dataclass(frozen=True)
class Geometric(Schedule):
    """initial · decay^k. The sum is finite, so learning stops after a few 1/(1 - decay) rows.

    >>> Geometric(1.0, 0.5)([0, 1, 2])
    array([1.  , 0.5 , 0.25])
    """

    initial: float
    decay: float

    def __post_init__(self) -> None:
        validate(self, initial=positive, decay=up_to_one)

    @inline
    def at(self, k: Any) -> Any:
        return self.initial * self.decay**k


@dataclass(frozen=True)
class InverseTime(Schedule):
    """c / (k + 1): the classical schedule of stochastic approximation."""

    c: float

    def __post_init__(self) -> None:
        validate(self, c=positive)

    @inline
    def at(self, k: Any) -> Any:
        return self.c / (k + 1)


@dataclass(frozen=True)
class SearchThenConverge(Schedule):
    """initial / (1 + k/tau): nearly constant for `tau` updates, then like 1/k."""

    initial: float
    tau: float

    def __post_init__(self) -> None:
        validate(self, initial=positive, tau=positive)

    @inline
    def at(self, k: Any) -> Any:
        return self.initial / (1 + k / self.tau)


@dataclass(frozen=True)
class VariableStep(Schedule):
    """Kwong and Johnston's step for filters: large while the errors are, and small after.

        step_size ← decay·step_size + gain·|e|², held between `low` and `high`

    It starts at `high`. Called on update numbers, it gives the steps under no error.
    """

    low: float
    high: float
    gain: float
    decay: float = 0.97

    def __post_init__(self) -> None:
        validate(self, low=positive, high=positive, gain=positive, decay=up_to_one)
        if self.low > self.high:
            raise InputError(f"low={self.low} is above high={self.high}. Swap them.")

    @inline
    def at(self, k: Any) -> Any:
        return np.maximum(self.high * self.decay**k, self.low)

    @inline
    def following(self, k: float, last: float, squared_error: float) -> float:
        return min(max(self.decay * last + self.gain * squared_error, self.low), self.high)


def number_or_schedule(name: str, value: Any) -> Any:
    """Check a step size."""
    if isinstance(value, Schedule):
        return value
    return number("a number above 0, or a schedule", lambda size: size > 0)(name, value)


def as_schedule(step_size: float | Schedule) -> Schedule:
    """Return the schedule that a step size stands for."""
    return step_size if isinstance(step_size, Schedule) else Constant(step_size)
