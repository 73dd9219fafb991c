"""What a rule is: frozen settings that start a `Learner`, which holds the state and the maths."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from widrow.errors import DivergenceError
from widrow.rules.core.learner import Learner, Problem
from widrow.rules.core.rows import Batch
from widrow.rules.fir.base import FilterLearner, FilterSpec

if TYPE_CHECKING:  # it imports LAPACK, which is slow
    from widrow.rules.core.shards import Shards


class Progress(NamedTuple):
    """A learner's cost after one iteration of a fit. The last one says why it stopped."""

    cost: float
    converged: bool = False
    message: str = ""
    notice: bool = False
    """Whether the user should hear the message."""
    evaluations: int | None = None
    """Of the cost, in the whole fit, if that is not one an iteration."""
    has_scored: bool = False
    """Whether the batch's scores are now those of the fitted learner."""
    features: tuple[int, ...] = ()
    """Those that the message is about, for the model to name."""


@dataclass(frozen=True)
class Epochs:
    """How `fit` was asked to pass over the rows."""

    count: int | None
    shuffle: bool
    seed: int
    method: str | None = None


class Rule:
    """Base of the rules. A subclass is a frozen dataclass of settings, listed in the registry."""

    takes_start: ClassVar[bool] = False
    takes_raw_columns: ClassVar[bool] = False
    """Whether it takes gaps as NaN, dates as numbers and free text as words, unasked."""
    takes_method: ClassVar[bool] = False
    """Whether its own `fit` follows `Epochs.method`. If not, that goes to `method_fit`."""

    def start(self, problem: Problem) -> Learner:
        """Return a learner that has seen nothing. A rule for filters alone has none."""
        raise NotImplementedError

    def start_filter(self, spec: FilterSpec) -> FilterLearner | None:
        """Return an adapter that has seen nothing, or None to put the learner on the line."""
        return None

    def filter_only(self) -> str | None:
        """Name what keeps this rule from tables, if anything does."""
        return type(self).__name__ if type(self).start is Rule.start else None

    def fit(self, learner: Any, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        """Take a fresh learner to the optimum, yielding after each iteration."""
        raise NotImplementedError

    def shard_solver(self) -> "Callable[[Any, Shards], Iterator[Progress]] | None":
        """Return a `fit` for rows that are held in several places, if the rule has one."""
        return None

    def can_merge(self) -> bool:
        """Whether its learners are `Mergeable`, with a result that ignores the rows' order."""
        return False

    def penalizes_products(self) -> bool:
        """Whether its optimum would depend on where the factors of products are measured from."""
        return False

    def duration(self) -> float | None:
        """Return the length of its memory in seconds, if that was given as a time."""
        return None

    def check_streams(self) -> None:
        """Raise if the rule can only `fit`."""

    def divergence(self, learner: Any, batch: Batch, row: int) -> DivergenceError:
        """Word the failure of a learner that is about to be discarded."""
        return self.diverged(row, math.nan, "")

    def diverged(self, row: int, stable_step: float, other_rule: str) -> DivergenceError:
        """Word a failure, given a step size that would have held and a rule that needs none."""
        remedy = "its numbers overflowed. Check this row and the ones before it for absurd values."
        return DivergenceError(type(self).__name__, row, remedy)
