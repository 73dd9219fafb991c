"""What a rule is: frozen settings that start a `Learner`, which holds the state and the maths."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.errors import DivergenceError
from widrow.jit.simd import aligned_zeros
from widrow.losses import LogLoss, Loss, Squared
from widrow.rules.core.learner import Learner
from widrow.rules.core.rows import Batch
from widrow.rules.fir.base import FilterLearner, FilterSpec


@dataclass(frozen=True)
class Problem:
    """What a model asks a rule to learn."""

    features: int
    outputs: int = 1
    """One neuron for a number or for two classes; one for each class if there are more."""
    classifies: bool = False
    intercept: bool = True
    standardize: bool = True
    sparse: bool = False
    hashed: bool = False
    """Whether nearly all the features are slots, which few rows will ever use."""
    spread: float = 1.0
    """How many times larger than usual the standardised weights are likely to be."""
    start: Floats | None = None
    """Outputs × (1 + features): the first bias and weights. Later features start at 0."""
    tick: float | None = None
    """In seconds, if the learner will be told the time."""
    most_rows: int = 2**62
    """That a window can ever hold."""
    capacity: int = 0
    """The rows that a fit has left in the learner, beyond any that its rule has room for."""

    def loss(self, chosen: Loss | None) -> Loss:
        """Return the rule's loss, or the model's own if the rule names none."""
        return chosen or (LogLoss() if self.classifies else Squared())

    def zeros(self, *trailing: int) -> Floats:
        """Return zeros for each output: by default a bias and a weight for each feature."""
        return np.zeros((self.outputs, *(trailing or (1 + self.features,))))

    def starting_weights(self) -> Floats:
        weights = aligned_zeros(self.outputs, 1 + self.features, at=1)
        if self.start is not None:
            weights[: self.start.shape[0], : self.start.shape[1]] = self.start
        return weights

    def common(self, loss: Loss, *, anchored: bool | None = None) -> dict[str, Any]:
        """Return the fields that every `Learner` has."""
        if anchored is None:
            wanted = self.standardize and not self.classifies and self.start is None
            anchored = wanted and loss.in_target_units
        return {
            "loss": loss,
            "constant": float(self.intercept),
            "anchored": anchored and self.intercept,
            "origin": self.zeros(1) if self.start is None else self.starting_weights(),
            "rows": np.zeros(1, np.int64),
        }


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
