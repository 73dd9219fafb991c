"""What a loss is: the cost of a score v = w·x + b when the target is y."""

import math
from typing import Any, ClassVar

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.jit import Record, inline
from widrow.settings import brief, instance


class Loss(Record):
    """Base of the losses. Kernels call the pieces; models and rules read the properties."""

    has_kink: ClassVar[bool] = False
    """Whether its slope jumps."""

    def cost(self, v: float, y: float) -> float:
        """Return L(v, y)."""
        raise NotImplementedError

    def descent(self, v: float, y: float) -> float:
        """Return -∂L/∂v: for squared loss, the error."""
        raise NotImplementedError

    def curvature(self, v: float, y: float) -> float:
        """Return ∂²L/∂v², or a stand-in that is never negative. Only smooth losses have one."""
        raise NotImplementedError

    def influence(self, e: Any) -> Any:
        """Return `descent` for an error that may be complex. Only a loss `of_error` has one."""
        raise NotImplementedError

    @inline
    def expanded(self, v: float, y: float) -> tuple[float, float, float]:
        """Return the cost, the descent and the curvature, for a loop over many rows."""
        return self.cost(v, y), self.descent(v, y), self.curvature(v, y)

    @inline
    def output(self, v: float) -> float:
        """Return the prediction for a score."""
        return v

    @property
    def smooth(self) -> bool:
        """Whether the loss has a `curvature`."""
        return type(self).curvature is not Loss.curvature

    @property
    def of_error(self) -> bool:
        """Whether the loss has an `influence`."""
        return self.in_target_units and type(self).influence is not Loss.influence

    @property
    def negative(self) -> float:
        """The target that stands for "not this class". The other target is 1."""
        return -1.0

    @property
    def target_range(self) -> tuple[float, float]:
        """The least and the greatest target that make sense."""
        return -math.inf, math.inf

    @property
    def in_target_units(self) -> bool:
        """Whether the score is the prediction, so that shifting both changes nothing."""
        return False

    @property
    def log_odds(self) -> float:
        """The factor from a score to log odds, or 0 if the loss gives no probability."""
        return 0.0

    @property
    def runaway(self) -> tuple[float, float]:
        """(a, b): a score past a + b·max|y| can only come from a step that is too large.

        A loss whose `descent` is bounded can't run away.
        """
        return math.inf, 0.0

    def check_targets(self, y: Floats, column: str | None) -> None:
        """Raise at the first target outside `target_range`. NaN passes."""
        low, high = self.target_range
        if (is_wrong := (y < low) | (y > high)).any():
            row, span = int(is_wrong.argmax()), f"from {low:g} to {high:g} for {brief(self)}"
            problem = (
                f"The target is {y[row]:g}, but must be {span}. Fix it, or mark it as missing."
            )
            raise InputError(problem, row=row, column=column)

    def steepest(self, largest_target: float) -> float:
        """Return the greatest curvature near an optimum, which limits a stable step."""
        return 1.0


any_loss = instance(Loss, "a loss, such as Huber(1.0)")


def smooth_loss(name: str, value: Loss) -> Loss:
    """Check the loss of a rule that needs curvature."""
    if not any_loss(name, value).smooth:
        raise InputError(f"{value} has no curvature for this rule to use. Give it to SGD instead.")
    return value
