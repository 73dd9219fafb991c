"""Normalised LMS."""

from dataclasses import dataclass

from widrow.compiled import piece
from widrow.errors import InputError
from widrow.neuron.losses import Squared
from widrow.neuron.schedules import Schedule
from widrow.rules.base import Problem
from widrow.rules.descent import Descent
from widrow.rules.sgd import GradientRule


@dataclass(frozen=True)
class NLMS(GradientRule):
    """Normalised LMS: Newton's step on one row's error, whatever the input's level.

        w ← w + step_size · e · x / ‖x‖²

    ‖x‖² counts the bias's constant 1. Stable for 0 < step_size < 2. Costs O(features) a row.

    >>> wd.Regressor(NLMS(1), standardize=False).learn([100, 100], [2, 2]).prediction
    array([0., 2.])
    """

    step_size: float | Schedule = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.step_size, float) and self.step_size >= 2:
            raise InputError(f"NLMS is unstable at step_size={self.step_size}. Use less than 2.")

    def start(self, problem: Problem) -> Descent:
        return Normalized(**Descent.fields_for(problem, self.step_size, Squared()))


@dataclass(kw_only=True)
class Normalized(Descent):
    """Descent that divides each row's gradient by the row's squared length."""

    @piece
    def normalizes(self) -> bool:
        return True
