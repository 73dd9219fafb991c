"""What only some learners can do. Models test for these, and never for a learner's class.

A learner meets a protocol by having its methods, and need not import it.
"""

from typing import Protocol, Self, runtime_checkable

from widrow.arrays import Floats, Integers
from widrow.rules.core.learner import Learner
from widrow.rules.core.rows import Batch
from widrow.rules.rls.covariance import Covariance


@runtime_checkable
class AddsClasses(Protocol):
    """Takes a class that first appears in mid-stream."""

    def negate_output(self, k: int) -> None:
        """Make output k score the opposite class."""

    def add_class(self, k: int) -> None:
        """Prepare output k, which is fresh, for the new class."""


@runtime_checkable
class HasCovariance(Protocol):
    """Gives standard errors. Both methods are up to date after `all_coefficients`."""

    def covariance(self) -> Covariance | None:
        """Return the rank and the covariance of the coefficients, or None if it has none now."""

    def r_squared(self) -> float:
        """Return R², or NaN if the learner doesn't keep the sums for it."""


def covariance_of(learner: Learner) -> Covariance | None:
    return learner.covariance() if isinstance(learner, HasCovariance) else None


@runtime_checkable
class Mergeable(Protocol):
    """Takes in the rows that another learner of the same rule has learned."""

    def merge(self, other: Self, outputs: list[int], translation: Floats) -> None:
        """Output k is the other's `outputs[k]`. Its rows, times `translation`, are this one's."""


@runtime_checkable
class Timed(Protocol):
    """Forgets by the clock."""

    def elapse(self, now: int) -> None:
        """Note the time of the next row, in ticks. Kernels call this."""


@runtime_checkable
class Calibrated(Protocol):
    """Multiplies its decision function by a factor, to make log odds of it."""

    def score_scale(self) -> float:
        """Return the factor."""


def score_scale(learner: Learner) -> float:
    return learner.score_scale() if isinstance(learner, Calibrated) else 1.0


@runtime_checkable
class Moderated(Protocol):
    """Shrinks each score toward 0 by its posterior variance v: to score / √(1 + πv/8).

    If the learner is `joint`, it shrinks each score's distance from the greatest instead.
    """

    def is_moderating(self) -> bool:
        """Whether it does so now."""

    def unmoderated(self) -> Learner:
        """Return a view of the learner that gives the plain scores."""

    def variance_roots(self, shift: Floats, features: list[int]) -> Floats:
        """Return each output's triangle R, where v = ‖Rz‖² for z = (1, (x - shift)[features])."""


@runtime_checkable
class Shrinks(Protocol):
    """Shrinks a prediction toward the mean target where its rows can't support it."""

    def unshrunk(self) -> Learner:
        """Return a view of the learner that predicts b + w·x for every row."""


def unshrunk(learner: Learner) -> Learner:
    return learner.unshrunk() if isinstance(learner, Shrinks) else learner


@runtime_checkable
class HasSupportVectors(Protocol):
    def support_vectors(self) -> Floats:
        """Return them as raw rows."""

    def margins(self) -> Floats:
        """Return 1/‖w‖ for each output."""


@runtime_checkable
class Pairwise(Protocol):
    """May have its weights and margins for each pair of classes, and not for each class."""

    def pairs(self) -> list[tuple[int, int]]:
        """Return each pair's negative and positive class, or nothing if it has no pairs now."""

    def last_decisions(self) -> Floats:
        """Return each pair's decision value for the last row that was predicted."""


def pairs_of(learner: Learner) -> list[tuple[int, int]]:
    return learner.pairs() if isinstance(learner, Pairwise) else []


@runtime_checkable
class HasLayers(Protocol):
    def raw_layers(self) -> list[Floats]:
        """Return each layer as units × (1 + inputs), from the raw features to the scores."""


@runtime_checkable
class RemembersRows(Protocol):
    """Keeps its latest rows. A group is the features of one input column."""

    def importances(self, groups: list[Integers]) -> Floats:
        """Return how much the predictions depend on each group."""

    def remembered(self) -> tuple[Floats, Floats]:
        """Return the rows' numbers, in the order of their features; and each indicator's share."""

    def erase_rows(self, groups: list[Integers]) -> None:
        """Forget the rows, but keep the predictions and the importances."""


@runtime_checkable
class GroupsIndicators(Protocol):
    """Knows which column each level and word comes from, and takes spare features for new ones."""

    def assign_spare(self, feature: int, sibling: int) -> None:
        """Note that a spare feature is about to stand for something from its sibling's column."""


@runtime_checkable
class HasIntervals(Protocol):
    """Makes prediction intervals from its own recent errors."""

    def interval_offsets(self, batch: Batch, level: float) -> Floats:
        """Return rows × (low, high), as distances from the predictions."""
