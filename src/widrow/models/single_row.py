"""One row through a kernel that is bound to fixed buffers: a microsecond, not a hundred.

It takes the rows that need no copy of the model. For any other (a new label, a new feature of a
quadratic rule, a mistake) it changes nothing and returns NaN, and the model takes the general
path, which also words the errors.
"""

from collections.abc import Callable
from functools import partial
from math import isnan, nan
from typing import Any

import numpy as np
from numpy import ndarray

from widrow.arrays import Floats
from widrow.errors import notify
from widrow.features.missing import Means
from widrow.features.single_row import UNUSUAL, MissingNumbers, RowBuffer, WatchedRow
from widrow.features.terms import NoSpareFeature
from widrow.jit import row_kernel
from widrow.jit.math import copy
from widrow.models.delay import NO_TRACE, DelayedPass, learn_late
from widrow.models.metrics import Scorer, respond
from widrow.models.recent_rows import add_row
from widrow.models.state import State
from widrow.rules.core.learner import Learner, LinearLearner, learn_rows, predict_rows
from widrow.rules.core.rows import Batch, DenseRows, Rows, write_out
from widrow.rules.protocols import GroupsIndicators

_FLOAT, _PACKED = np.dtype(np.float64), (8,)
_FEWEST_SPARE, _MOST_RESERVED = 256, 50_000_000
_LOADED = np.empty(0)  # stands for a row that is in the buffer already


class SingleRowPath:
    """Learns in place: a kernel checks a row before it changes anything."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.gaps: dict[str, int] = {}
        """The missing numbers of the last row, if it was turned down only to be skipped."""
        self._open()

    def _open(self) -> None:
        state = self._state
        self._buffer = RowBuffer(state.columns)
        self._targets = np.zeros((1, state.learner.outputs))
        self._answers = np.zeros((1, state.head.answer_width))
        self._array_length = -1 if self._buffer.needs_names else state.columns.numeric_count
        # For dense rows, then sparse ones. Each is bound on first use, which may compile it.
        self._learners: list[Callable[[Floats, float], float] | None] = [None, None]
        self._predictors: list[Callable[[], float] | None] = [None, None]
        self._imputed: list[int] = []
        """The present row's columns that took their means, and so add nothing to them."""

        self._low, self._high = state.target_range()
        self._codes = None
        if state.labels:
            table = state.labels.targets(state.learner.loss.negative)
            self._codes = {label: table[k] for label, k in state.labels.seen().items()}
            self._chances = [(state.labels.places[k], 1 + k) for k in state.labels.order()]
            if state.backlog:  # a label that awaits its class needs the general path
                is_ready = self._codes.keys() >= {*state.backlog_labels}
                labels = enumerate(state.backlog_labels if is_ready else ())
                self._codes = {label: np.array([float(code)]) for code, label in labels}

    def learn(self, x: Any, y: Any) -> float:
        """Return the prediction, or the place of the predicted class."""
        label = y
        try:
            if self._codes is not None:
                self._targets[0] = targets = self._codes[y]
                y = targets[0]
            elif not self._low <= y <= self._high:
                return nan
            is_packed = type(x) is ndarray and x.dtype is _FLOAT and x.strides == _PACKED
            if is_packed and len(x) == self._array_length:
                answer = (self._learners[0] or self._bind_learner(False))(x, y)
            elif self._buffer.load(x, True):
                return (self._learners[1] or self._bind_learner(True))(_LOADED, y)
            else:
                answer = (self._learners[0] or self._bind_learner(False))(_LOADED, y)
            if answer == answer:
                return answer
            self._imputed = self._buffer.fill_gaps(self._state.means, True)
            answer = (self._learners[0] or self._bind_learner(False))(_LOADED, y)
            self._imputed = []
            return answer
        except WatchedRow:
            if not isnan(answer := (self._learners[0] or self._bind_learner(False))(_LOADED, y)):
                self._state.columns.absent_keys.count_whole_row(self._buffer.row.number_of)
            return answer
        except NoSpareFeature:
            return self.learn(x, label) if self._reserve() else nan
        except UNUSUAL as error:
            return self._turned_down(error)

    def predict(self, x: Any) -> float:
        buffer = self._buffer
        buffer.notice = ""
        try:
            is_sparse = buffer.load(x, False)
            predict = self._predictors[is_sparse] or self._bind_predictor(is_sparse)
            if (answer := predict()) != answer and not is_sparse:
                buffer.fill_gaps(self._state.means, False)
                answer = predict()
        except UNUSUAL as error:
            return nan if buffer.notice else self._turned_down(error)
        if buffer.notice and answer == answer:
            notify(buffer.notice)
        return answer

    def probabilities(self) -> dict[Any, float]:
        """Return those of the last row that a classifier answered."""
        answers = self._answers.tolist()[0]
        return {label: answers[place] for label, place in self._chances}

    def _turned_down(self, error: Exception) -> float:
        self.gaps = error.args[0] if isinstance(error, MissingNumbers) else {}
        return nan

    def _reserve(self) -> bool:
        """Widen the learner by half, so that new features cost a copy only now and then.

        A learner that pays for every feature at each row keeps none spare.
        """
        state, space = self._state, self._state.columns.space
        width = space.width * 3 // 2 + _FEWEST_SPARE
        is_linear = isinstance(state.learner, LinearLearner) and state.learner.dense_width < 0
        is_grouped = isinstance(state.learner, GroupsIndicators) and not state.columns.is_plain
        if not (is_linear or is_grouped) or width * len(state.learner.origin) > _MOST_RESERVED:
            return False
        wider = state.copy(for_one_row=True)
        wider.columns.space.reserved = width
        wider.resize()
        vars(state).update(vars(wider))
        self._open()
        return True

    def _bind_learner(self, is_sparse: bool) -> Callable[[Floats, float], float]:
        state, buffer = self._state, self._buffer
        state.rule.check_streams()
        numbers = buffer.dense.matrix[0]
        bound: Callable[[Floats, float], float]
        # Beside the work of a learner of raw columns, a kernel of its own would save nothing.
        if state.learner.dense_width < 0 and not (state.columns.space.is_raw or state.backlog):
            batch = self._batch(is_sparse, self._targets)
            fixed = state.learner, state.head, batch, self._answers, numbers
            learn = bound = _learn_row.bind(*fixed, then=(_LOADED, 0.0))
        else:
            targets, in_steps = self._targets, partial(self._in_steps, learn_rows)
            answer_of = (self._late if state.backlog else in_steps)(is_sparse, targets)

            def bound(x: Floats, y: float) -> float:
                if x is not _LOADED:
                    numbers[:] = x
                targets[0, 0] = y
                return answer_of()

            learn = bound
        if (lags := state.columns.lags) and state.recent_rows:
            unkept, keep = (
                bound,
                add_row.bind(state.recent_rows, buffer.features, then=(0, 0.0, 0.0)),
            )

            def bound(x: Floats, y: float) -> float:
                if not isnan(answer := unkept(x, y)):
                    keep(lags.series_of_row(buffer.row), y, y - answer)
                return answer

            learn = bound
        if state.columns.options.imputes:
            count = _count_row.bind(
                state.means, buffer.sparse if is_sparse else buffer.dense, then=()
            )

            def learn(x: Floats, y: float) -> float:
                if not isnan(answer := bound(x, y)):
                    for j in self._imputed:
                        numbers[j] = nan
                    count()
                return answer

        followers, new = buffer.followers, buffer.row.new
        if state.columns.space.reserved and isinstance(grouped := state.learner, GroupsIndicators):
            unassigned, space = learn, state.columns.space

            def learn(x: Floats, y: float) -> float:
                for feature, (siblings, _) in enumerate(new, space.size):
                    if not siblings:  # a column's first feature needs the general path
                        return nan
                    grouped.assign_spare(feature, next(reversed(siblings.values())))
                return unassigned(x, y)

        if followers or state.columns.space.reserved:
            unfollowed = learn

            def learn(x: Floats, y: float) -> float:
                if (answer := unfollowed(x, y)) == answer:
                    for term in followers:
                        term.learn_row(buffer.row, y)
                    if new:
                        buffer.keep_new()
                return answer

        self._learners[is_sparse] = learn
        return learn

    def _bind_predictor(self, is_sparse: bool) -> Callable[[], float]:
        predict = self._in_steps(predict_rows, is_sparse, np.full_like(self._targets, nan))
        self._predictors[is_sparse] = predict
        return predict

    def _in_steps(self, work: Any, is_sparse: bool, targets: Floats) -> Callable[[], float]:
        """Bind the kernels of whole batches: a few more calls, and seconds less to compile."""
        learner, answers = self._state.learner, self._answers
        batch, prepare = self._batch(is_sparse, targets), None
        if learner.dense_width >= 0 and not isinstance(batch.rows, DenseRows):
            matrix = np.zeros((1, learner.dense_width))
            prepare, batch.rows = write_out.bind(batch.rows, matrix, then=()), DenseRows(matrix)
        score = work.bind(learner.for_kernels(), batch, then=())
        answer = respond.bind(self._state.head, learner.loss, batch, answers, then=())

        def steps() -> float:
            if prepare:
                prepare()
            if score() == 0:  # no row was learned
                return nan
            answer()
            return answers.item(0)

        return steps

    def _late(self, is_sparse: bool, targets: Floats) -> Callable[[], float]:
        state, answers = self._state, self._answers
        assert state.backlog
        work, batch = DelayedPass.over(state, state.backlog), self._batch(is_sparse, targets)
        learn = learn_late.bind(work, batch, answers, NO_TRACE, False, then=())
        return lambda: answers.item(0) if learn() == 1 else nan

    def _batch(self, is_sparse: bool, targets: Floats) -> Batch:
        rows = self._buffer.sparse if is_sparse else self._buffer.features
        return Batch(rows, targets, np.empty(0), np.zeros_like(targets))


@row_kernel
def _learn_row(
    learner: Learner,
    head: Scorer,
    batch: Batch,
    answers: Floats,
    numbers: Floats,
    x: Floats,
    y: float,
) -> float:
    """`x` and `y` go to the buffers here, because Python is slow to copy them."""
    copy(x, numbers)
    batch.targets[0, 0] = y
    if not learner.step(batch, 0):
        return nan
    head.respond(learner.loss, batch, answers)
    return float(answers[0, 0])


@row_kernel
def _count_row(means: Means, numbers: Rows) -> None:
    means.fill(numbers.row(0), True)
