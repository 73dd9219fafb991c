"""Normalised LMS (NLMS): w ← w + η·e·x/‖x‖², in the symbols of `lms.py`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from widrow.errors import InputError
from widrow.jit import inline
from widrow.losses import Loss, Squared, loss_of_error
from widrow.rules.core.learner import Problem
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.rules.fir.lms_fast import BlockExactLMS
from widrow.rules.fir.step_control import StepSizeControl
from widrow.rules.sgd.descent import Descent, GradientRule
from widrow.rules.sgd.lms import LMSLearner
from widrow.schedules import Schedule, number_or_schedule
from widrow.settings import not_negative, validate

PAUSE_FLOOR = 0.1


def normalized_step(name: str, value: Any) -> Any:
    """Check the step size of a normalised rule."""
    step_size = number_or_schedule(name, value)
    if isinstance(step_size, float) and step_size >= 2:
        raise InputError(f"A normalised rule is unstable at {name}={step_size}. Use less than 2.")
    return step_size


@dataclass(frozen=True)
class NormalizedRule(GradientRule):
    """What the rules that divide by the input's level share."""

    step_size: float | Schedule = 0.5
    _: KW_ONLY
    floor: float = PAUSE_FLOOR

    def __post_init__(self) -> None:
        validate(self, step_size=normalized_step, floor=not_negative)

    def control(self, spec: FilterSpec, loss: Loss) -> StepSizeControl:
        return StepSizeControl(spec, self.step_size, loss, self.floor)


@dataclass(frozen=True)
class NLMS(NormalizedRule):
    """Normalised LMS: Newton's step on one row's error, whatever the input's level.

        w ← w + step_size · e · conj(x) / ‖x‖²

    On a table, ‖x‖² counts the bias's constant 1. On a filter, it is at least `floor` times its
    recent mean, so that the noise of a pause is not learned, and weights that are the noise of
    a fade-in are dropped. Another `loss` of the error puts its slope in the place of e. Stable
    for 0 < step_size·sample_weight < 2. Costs O(features) a row.

    >>> wd.Filter(1, NLMS()).learn([100, 100, 100], [2, 2, 2]).prediction
    array([0. , 1. , 1.5])
    """

    loss: Loss = Squared()

    def __post_init__(self) -> None:
        super().__post_init__()
        validate(self, loss=loss_of_error)

    def filter_only(self) -> str | None:
        return "`floor`" if self.floor not in (0, PAUSE_FLOOR) else super().filter_only()

    def start(self, problem: Problem) -> Descent:
        return NLMSLearner(problem, self.step_size, self.loss)

    def start_filter(self, spec: FilterSpec) -> FilterLearner:
        return BlockExactLMS(spec, self.control(spec, self.loss))


@dataclass(init=False)
class NLMSLearner(LMSLearner):
    """LMS, with each row's error divided by ‖x‖² in `gradient_weight`."""

    @inline
    def normalizes(self) -> bool:
        return True
