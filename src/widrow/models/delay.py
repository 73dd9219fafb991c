"""Progressive validation with delayed targets: predict row i, and then learn row i − delay.

A row is scored when it is predicted, and counted when it is learned. So neither the learner, nor
its classes, nor the baseline has any word of a target before then.
"""

import math
from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.features.encode import ExpandedRows
from widrow.jit import Record, inline, kernel
from widrow.models.backlog import Backlog
from widrow.models.forecast import NO_FEEDBACK, Feedback, WrittenOut
from widrow.models.metrics import Scorer
from widrow.models.state import State
from widrow.rules.core.learner import Learner
from widrow.rules.core.rows import Batch, DenseRows, Rows, SingleRows, SparseRows

NO_TRACE = np.empty((0, 0, 0))


@dataclass
class DelayedPass(Record):
    """Takes rows through a state's backlog. Their targets are as the backlog holds them."""

    learner: Learner
    scorer: Scorer
    backlog: Backlog
    one: Batch
    """The row at the backlog's cursor, as the learner takes it."""
    takes_offsets: bool
    classifies: bool
    places: Integers
    """The class of each of the backlog's labels, or -1 while it has none."""
    class_targets: Floats
    feedback: Feedback

    @classmethod
    def over(cls, state: State, rows: Rows, feedback: Feedback = NO_FEEDBACK) -> "DelayedPass":
        """`rows` is the backlog, or a view of it."""
        assert state.backlog is not None
        learner, labels = state.learner, state.labels
        if learner.dense_width >= 0:
            rows = WrittenOut(rows, np.zeros(learner.dense_width))
        shape, seen = (1, learner.outputs), labels.seen() if labels else {}
        return cls(
            learner,
            state.head,
            state.backlog,
            Batch(rows, np.zeros(shape), np.ones(1), np.zeros(shape), np.zeros(1)),
            learner.takes_offsets,
            labels is not None,
            np.array([seen.get(label, -1) for label in state.backlog_labels], np.int64),
            np.ascontiguousarray(labels.targets(learner.loss.negative) if labels else [[0.0]]),
            feedback,
        )

    @inline
    def predict(self, batch: Batch, i: int, scores: Floats) -> bool:
        """Score row i and put it in the backlog's spare slot. Return False if that fails."""
        if not self.backlog.store(batch.rows.row(i)):
            return False
        x, offset = self.one.rows.row(0), batch.offset(i)
        if not self.learner.accepts(x):
            scores[:] = math.nan
            return True
        self.learner.set_offset(offset)
        self.learner.predict(x, scores)
        is_finite = True
        for k in range(len(scores)):
            scores[k] += 0.0 if self.takes_offsets else offset
            is_finite &= math.isfinite(scores[k])
        if is_finite and batch.weight(i) > 0:
            self.learner.hold(x)
        return is_finite

    @inline
    def truth(self, target: float) -> float:
        """Return the number, or the class. That is -1 for a label that has none yet."""
        return float(self.places[int(target)]) if self.classifies else target

    @inline
    def can_learn(self, slot: int) -> bool:
        backlog = self.backlog
        return backlog.weights[slot] > 0 and not (
            self.classifies and self.truth(backlog.targets[slot]) < 0
        )

    @inline
    def learn(self, slot: int) -> bool:
        """Return False if the row diverged, which changes nothing."""
        backlog, one = self.backlog, self.one
        backlog.cursor, truth = slot, self.truth(backlog.targets[slot])
        one.row_weights[0], one.offsets[0] = backlog.weights[slot], backlog.offsets[slot]
        one.targets[0, 0] = truth if self.takes_offsets else truth - backlog.offsets[slot]
        for k in range(one.targets.shape[1] if self.classifies else 0):
            one.targets[0, k] = self.class_targets[int(truth), k]
        return self.learner.learn_held(one, 0)

    @inline
    def answer(self, batch: Batch, i: int, answer: Floats) -> None:
        """Score the row that has been predicted, and let it join the backlog."""
        backlog, slot, scores = self.backlog, self.backlog.head, batch.scores[i]
        weight, target = 0.0 if math.isnan(scores[0]) else batch.weight(i), batch.targets[i, 0]
        truth = self.truth(target) if weight > 0 else math.nan
        self.scorer.respond_early(self.learner.loss, scores, truth, answer)
        backlog.targets[slot], backlog.weights[slot] = target if weight > 0 else 0.0, weight
        backlog.offsets[slot], backlog.head = batch.offset(i), (slot + 1) % len(backlog.weights)


@kernel
def learn_late(
    work: DelayedPass, batch: Batch, answers: Floats, trace: Floats, may_skip: bool
) -> int:
    """Return the row count, or the first row that failed, which has changed nothing.

    If the row that falls due last has no class yet, it stays in the backlog. The next call then
    learns it first, as step -1.
    """
    backlog = work.backlog
    for i in range(-1, len(answers)):
        oldest = backlog.head
        if i >= 0:
            oldest = (oldest + 1) % len(backlog.weights)
            work.feedback.fill_lags(i)
            is_sound = work.predict(batch, i, batch.scores[i])
            if not is_sound or (math.isnan(batch.scores[i, 0]) and not may_skip):
                return i
        is_due = work.can_learn(oldest)
        if is_due and not work.learn(oldest):
            return i
        if i >= 0:
            work.answer(batch, i, answers[i])
            if len(work.feedback.places):
                work.feedback.stand_in(i, answers[i, 0])
        if len(trace):
            work.learner.all_coefficients(trace[max(i, 0)])
        if is_due:
            work.scorer.count(work.truth(backlog.targets[oldest]))
            backlog.weights[oldest] = 0.0
    return len(answers)


def longest_row(rows: Rows) -> int:
    """Return a bound on the entries of any of these rows."""
    if isinstance(rows, SparseRows):
        return int(np.diff(rows.starts).max(initial=0))
    if isinstance(rows, ExpandedRows):
        return len(rows.values)
    assert isinstance(rows, DenseRows | SingleRows)
    return int(rows.matrix.shape[1])
