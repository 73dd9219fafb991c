"""A rule at work on a table: its state, and its mathematics for one row."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.errors import NoSuchPart
from widrow.jit import Record, inline, kernel
from widrow.jit.simd import aligned_zeros
from widrow.losses import LogLoss, Loss, Squared
from widrow.persist.schema import saved
from widrow.rules.core.rows import LARGEST, Batch, Row, dense_parts, is_usable


@dataclass(frozen=True)
class RawLayout:
    """What the features are, for a rule that takes raw columns."""

    roles: NDArray[np.int32] = field(compare=False)
    """For a number, its place among the numbers. For an indicator of a level or a word, the
    bitwise complement of its source's place. Growth changes neither."""
    indicators_per_row: int
    allows_gaps: bool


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
    layout: RawLayout | None = None
    """If the rule `takes_raw_columns`."""
    delay: int = 0
    """The most rows that may be held at once: see `Learner.hold`."""

    def loss(self, chosen: Loss | None) -> Loss:
        """Return the rule's loss, or the model's own if the rule names none."""
        return chosen or (LogLoss() if self.classifies else Squared())

    def shares_softmax(self, loss: Loss, multiclass: str | None = None) -> bool:
        """Whether the outputs are the classes of one softmax. If not, each is against the rest."""
        return self.outputs > 1 and loss == LogLoss() and multiclass != "ovr"

    def zeros(self, *trailing: int) -> Floats:
        """Return zeros for each output: by default a bias and a weight for each feature."""
        return np.zeros((self.outputs, *(trailing or (1 + self.features,))))

    def starting_weights(self) -> Floats:
        weights = aligned_zeros(self.outputs, 1 + self.features, at=1)
        if self.start is not None:
            weights[: self.start.shape[0], : self.start.shape[1]] = self.start
        return weights


@dataclass(init=False)
class Learner(Record):
    """A rule at work. A subclass adds its state, and `predict` and `update`.

    What only some learners can do is in `LinearLearner`, and in `rules/protocols.py`.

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

    def __init__(self, problem: Problem, loss: Loss, *, may_anchor: bool = True) -> None:
        is_regression = loss.in_target_units and not problem.classifies
        has_free_bias = problem.intercept and problem.standardize and problem.start is None
        self.loss = loss
        self.constant = float(problem.intercept)
        self.anchored = may_anchor and is_regression and has_free_bias
        self.origin = problem.zeros(1) if problem.start is None else problem.starting_weights()
        self.rows = np.zeros(1, np.int64)

    def predict(self, x: Row, scores: Floats) -> None:
        """Write each output's score, its `offset` included."""
        raise NotImplementedError

    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        """Learn the row that `predict` has just scored. `rows` already counts it."""
        raise NotImplementedError

    def check_state(self) -> None:
        """Raise `ValueError` if a loaded number that serves as an index is out of range."""

    def no_std_errors_reason(self) -> str:
        """Say why there are no error bars, or nothing if there are."""
        return "This rule has no error bars. RLS has them, and so has Newton after a fit."

    @property
    def outputs(self) -> int:
        """The number of scores that a row gets."""
        return len(self.origin)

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
    def joint(self) -> bool:
        """Whether many classes share a softmax. If not, each stands against the rest."""
        return False

    @property
    def takes_offsets(self) -> bool:
        """Whether it adds `Batch.offsets` to its scores. If not, they come off its targets."""
        return False

    def for_kernels(self) -> Self:
        """Return a twin that shares the state, if one can stand for learners of several types."""
        return self

    @inline
    def set_offset(self, offset: float) -> None:
        """Note the next row's, if the learner `takes_offsets`."""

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
        self.set_offset(batch.offset(i))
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
    def accepts(self, x: Row) -> bool:
        """Whether the row can be predicted and learned."""
        return is_usable(x)

    @inline
    def hold(self, x: Row) -> None:
        """Note the row that `predict` has just scored, whose target comes after a delay."""

    @inline
    def learn_held(self, batch: Batch, i: int) -> bool:
        """Learn row i, which is the oldest of those that are held. Return as `step` does."""
        return self.step(batch, i)

    @inline
    def predict_ahead(self, x: Row, horizon: int, scores: Floats) -> None:
        """Score the row that comes so many after the next. Few learners care how many."""
        self.predict(x, scores)

    @inline
    def predict_all(self, batch: Batch) -> None:
        """Score each row and learn none."""
        for i in range(len(batch.scores)):
            x = batch.rows.row(i)
            self.set_offset(batch.offset(i))
            if is_usable(x):
                self.predict(x, batch.scores[i])
            else:
                batch.scores[i, :] = math.nan

    @inline
    def all_coefficients(self, out: Floats) -> None:
        """Write each output's bias and weights on the raw features, if the learner is linear."""


@dataclass(init=False)
class LinearLearner(Learner):
    """A learner whose score is b + w·x. A subclass also writes `coefficients`."""

    def coefficients(self, k: int, w: Floats) -> None:
        """Write output k's bias and weights on the raw features, without the origin."""
        raise NotImplementedError

    @inline
    def all_coefficients(self, out: Floats) -> None:
        for k in range(len(out)):
            self.coefficients(k, out[k])
            for j in range(self.origin.shape[1]):
                out[k, j] += self.origin[k, j]

    def reference_row(self) -> Floats | None:
        """Return the row that the learner subtracts from every other, if there is one."""
        return None


@dataclass(init=False)
class Nonlinear(Learner):
    """A learner whose scores are not a weighted sum of the features."""

    def parameters(self) -> Floats:
        """Return what a fit has chosen, as one point."""
        raise NotImplementedError


def as_linear(learner: Learner) -> LinearLearner:
    """Return the learner, or raise if it has no weight for each feature."""
    if not isinstance(learner, LinearLearner):
        raise NoSuchPart(
            "This rule is not linear, so its features have no weights. Use a linear `rule`."
        )
    return learner


# Taking a batch through a learner.


def learn_batch(learner: Learner, batch: Batch, trace: Floats | None = None) -> int:
    """Return the row that diverged, or the row count. `trace` takes each row's coefficients."""
    learner = learner.for_kernels()
    for start, part in _parts(learner, batch):
        count = len(part.scores)
        done = learn_rows(learner, part) if trace is None else _trace(learner, part, trace[start:])
        if done < count:
            return start + done
    return len(batch.scores)


def predict_batch(learner: Learner, batch: Batch) -> None:
    for _, part in _parts(learner, batch):
        predict_rows(learner.for_kernels(), part)


def _parts(learner: Learner, batch: Batch) -> Iterable[tuple[int, Batch]]:
    return (
        dense_parts(batch, learner.dense_width, 128) if learner.dense_width >= 0 else [(0, batch)]
    )


@kernel
def write_coefficients(learner: Learner, out: Floats) -> None:
    """Write each output's bias and weights on the raw features."""
    learner.all_coefficients(out)


@kernel
def learn_rows(learner: Learner, batch: Batch) -> int:
    return learner.learn(batch)


@kernel
def _trace(learner: Learner, batch: Batch, trace: Floats) -> int:
    for i in range(len(batch.scores)):
        if not learner.step(batch, i):
            return i
        learner.all_coefficients(trace[i])
    return len(batch.scores)


@kernel
def predict_rows(learner: Learner, batch: Batch) -> None:
    learner.predict_all(batch)
