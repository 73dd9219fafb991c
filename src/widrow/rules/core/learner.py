"""A rule at work on a table: its state, and its mathematics for one row."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from widrow.arrays import Floats, Integers
from widrow.errors import NoSuchPart
from widrow.jit import Record, inline, kernel
from widrow.losses import Loss
from widrow.persist.schema import saved
from widrow.rules.core.rows import LARGEST, Batch, Row, dense_parts, is_usable

if TYPE_CHECKING:
    from widrow.rules.rls.covariance import Covariance


@dataclass(kw_only=True)
class Learner(Record):
    """A rule at work. A subclass adds its state, and `predict`, `update` and `solve`.

    Array fields are the state: models copy and grow them, and save them under declared keys.
    Growth pads an array at its far end with a fresh learner's values, so put the bias first,
    and outputs on the first axis. A field named with an underscore is scratch, and not saved.
    """

    loss: Loss
    constant: float
    """The input that the bias weighs: 1, or 0 without an intercept."""
    anchored: bool
    """Whether the first target becomes the origin, so that a large offset is not an error."""
    origin: Floats = field(metadata=saved("offset"))
    """A fixed part of each score: a bias and, for a `start`, weights on the raw features."""
    rows: Integers = field(metadata=saved("rows_seen"))

    has_weights: ClassVar[bool] = True

    def predict(self, x: Row, scores: Floats) -> None:
        """Write each output's score, its `offset` included."""
        raise NotImplementedError

    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        """Learn the row that `predict` has just scored. `rows` already counts it."""
        raise NotImplementedError

    def solve(self, k: int, w: Floats) -> None:
        """Write output k's bias and weights on the raw features, without the origin."""
        raise NotImplementedError

    def negate_output(self, k: int) -> None:
        """Make output k score the opposite class. A subclass negates its own state too."""
        self.origin[k] *= -1

    def add_class(self, k: int) -> None:
        """Prepare output k, which is fresh, for a class that has just appeared."""

    def check_state(self) -> None:
        """Raise `ValueError` if a loaded number that serves as an index is out of range."""

    def evidence(self) -> "Covariance | None":
        """Return what gives the rank and the error bars. It is up to date after `solve`."""
        return None

    def no_std_errors_reason(self) -> str:
        """Say why there are no error bars, or nothing if there are."""
        return "This rule has no error bars. RLS has them, and so has Newton after a fit."

    def check_linear(self) -> None:
        """Raise if there is no bias and weight for each feature."""
        if not self.has_weights:
            raise NoSuchPart(
                "This rule is not linear, so its features have no weights. Use a linear `rule`."
            )

    def r_squared(self) -> float:
        """Return it, after `solve`, if the learner keeps what that takes."""
        return math.nan

    @inline
    def elapse(self, now: int) -> None:
        """Note the time of the next row, in ticks."""

    @inline
    def refresh(self) -> None:
        """Catch up on work that `update` has put off."""

    def penalty(self) -> float:
        """Return what the weights add to the mean loss."""
        return 0.0

    @property
    def dense_width(self) -> int:
        """The number of features, if rows are to be written out in full; else -1.

        A learner that touches every weight anyway is then compiled for one layout of rows.
        """
        return -1

    @property
    def capacity(self) -> int:
        """What `Problem.capacity` must be for a fresh learner to have this one's shapes."""
        return 0

    @property
    def penalties(self) -> tuple[float, float]:
        """The l1 and l2 of `penalty`."""
        return 0.0, 0.0

    @property
    def joint(self) -> bool:
        """Whether many classes share a softmax. If not, each stands against the rest."""
        return False

    @inline
    def is_diverging(self, x: Row, targets: Floats, gain: float, scores: Floats) -> bool:
        """Whether finite scores are past saving, or would be after this row. `gain` is W‖x‖²."""
        return False

    @inline
    def offset(self, x: Row, k: int) -> float:
        """Return the origin's part of output k's score."""
        origin = self.origin[k]
        return float(origin[0] + x.dot(origin[1:]) if len(origin) > 1 else origin[0])

    @inline
    def learn(self, batch: Batch) -> int:
        """Predict each row, then learn it. Return the row that diverged, or the row count."""
        return self.learn_singly(batch, 0, len(batch.scores))

    @inline
    def learn_singly(self, batch: Batch, start: int, stop: int) -> int:
        for i in range(start, stop):
            if not self.step(batch, i):
                return i
        return stop

    @inline
    def step(self, batch: Batch, i: int) -> bool:
        """Predict and learn row i. A row that fails, or isn't usable, changes nothing."""
        x, scores, weight = batch.rows.row(i), batch.scores[i], batch.weight(i)
        length = x.energy()
        if not length < LARGEST * LARGEST:  # is_usable, without a second pass for the length
            scores[:] = math.nan
            return True
        self.predict(x, scores)
        for k in range(len(scores)):
            if not math.isfinite(scores[k]):
                return False
        if weight > 0:
            if self.is_diverging(x, batch.targets[i], weight * (self.constant + length), scores):
                return False
            if self.anchored and self.rows[0] == 0:
                for k in range(len(scores)):
                    self.origin[k, 0] = batch.targets[i, k]
            self.rows[0] += 1
            self.update(x, batch.targets[i], weight, scores)
        return True

    @inline
    def predict_all(self, batch: Batch) -> None:
        """Score each row and learn none."""
        for i in range(len(batch.scores)):
            x = batch.rows.row(i)
            if is_usable(x):
                self.predict(x, batch.scores[i])
            else:
                batch.scores[i, :] = math.nan

    @inline
    def coefficients(self, out: Floats) -> None:
        """Write each output's bias and weights on the raw features."""
        for k in range(len(out)):
            self.solve(k, out[k])
            for j in range(self.origin.shape[1]):
                out[k, j] += self.origin[k, j]


@dataclass(kw_only=True)
class Nonlinear(Learner):
    """A learner whose scores are not a weighted sum of the features."""

    has_weights = False

    def parameters(self) -> Floats:
        """Return what a fit has chosen, as one point."""
        raise NotImplementedError

    @inline
    def coefficients(self, out: Floats) -> None:
        pass


# Taking a batch through a learner.


def learn_batch(learner: Learner, batch: Batch, trace: Floats | None = None) -> int:
    """Return the row that diverged, or the row count. `trace` takes each row's coefficients."""
    for start, part in _parts(learner, batch):
        count = len(part.scores)
        done = learn_rows(learner, part) if trace is None else _trace(learner, part, trace[start:])
        if done < count:
            return start + done
    return len(batch.scores)


def predict_batch(learner: Learner, batch: Batch) -> None:
    for _, part in _parts(learner, batch):
        predict_rows(learner, part)


def _parts(learner: Learner, batch: Batch) -> Iterable[tuple[int, Batch]]:
    return (
        dense_parts(batch, learner.dense_width, 128) if learner.dense_width >= 0 else [(0, batch)]
    )


@kernel
def solve_all(learner: Learner, out: Floats) -> None:
    """Write each output's bias and weights on the raw features."""
    learner.coefficients(out)


@kernel
def learn_rows(learner: Learner, batch: Batch) -> int:
    return learner.learn(batch)


@kernel
def _trace(learner: Learner, batch: Batch, trace: Floats) -> int:
    for i in range(len(batch.scores)):
        if not learner.step(batch, i):
            return i
        learner.coefficients(trace[i])
    return len(batch.scores)


@kernel
def predict_rows(learner: Learner, batch: Batch) -> None:
    learner.predict_all(batch)
