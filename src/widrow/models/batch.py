"""One call's rows, encoded for a model's learner, and the kernels that take them through it."""

from dataclasses import replace
from functools import partial

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.errors import InputError
from widrow.features.encode import Encoding, ExpandedRows
from widrow.features.inference import admit
from widrow.features.missing import notice_skips
from widrow.features.terms import Cells, Timeline
from widrow.io.table import Coded, Column, Opaque, Table, as_coded, as_numbers, no_such_column
from widrow.models.delay import NO_TRACE, DelayedPass, learn_late, longest_row
from widrow.models.forecast import NO_FEEDBACK, feedback_for, forecast, learn_across_gaps
from widrow.models.hand_over import HandOver
from widrow.models.metrics import respond
from widrow.models.recent_rows import add_rows
from widrow.models.state import State
from widrow.rules.core.learner import learn_batch, predict_batch
from widrow.rules.core.rows import LARGEST, Batch
from widrow.settings import brief


class EncodedBatch:
    """Rows on their way to `state`, which grows to take the columns and levels that they bring."""

    def __init__(
        self,
        state: State,
        table: Table,
        offered: Mask | None = None,
        weights: Floats | None = None,
        targets: Floats | None = None,
        *,
        is_fit: bool = False,
    ) -> None:
        """`offered` marks the rows that have a target and a weight. None means only to predict.

        Lags come from `targets`, or without them from the rows' own forecasts.
        """
        self.state, self.count, columns = state, table.length, state.columns
        self._weights = np.empty(0) if weights is None else weights
        may_outgrow = state.exact_features is not None and offered is not None and not is_fit
        self._hand_over = HandOver(state) if may_outgrow else None
        table, features = columns.match(table), columns.features
        series = len(columns.lags.series) if columns.lags else 0
        if offered is not None:
            table = admit(columns, table)
        if columns.features > features:
            state.resize()
        options, features, learns = columns.options, columns.features, offered is not None
        self.cells = Cells(table, columns.space, columns.numeric, targets, learns, is_fit)
        self.cells.has_learned = state.rows_taken > 0
        # A penalty on products would depend on where their factors are measured from.
        is_penalized = options.multiplies and state.rule.penalizes_products()
        self.encoding = Encoding(
            columns,
            self.cells,
            np.zeros(self.count, np.bool_) if offered is None else offered,
            state.means,
            may_centre=options.centres and not (is_penalized or columns.space.is_raw),
        )
        self.rows, room = self.encoding.rows, state.backlog_room
        if learns and not is_fit and state.backlog:
            state.backlog_room = max(longest_row(self.rows), room)
        has_new_series = learns and columns.lags and len(columns.lags.series) > series
        if columns.features > features or state.backlog_room > room or has_new_series:
            state.resize()
        self.offsets = self._read_offsets()
        if self._hand_over:
            self._hand_over.encoding = self.encoding
        self.forecast_only: Mask | bool = False
        """Which rows `learn` gave a forecast, but skipped, for a missing target in their lags."""

    @property
    def learned(self) -> Mask:
        """Which rows will be learned."""
        return self.encoding.learned

    def batch(self, targets: Floats, start: int = 0) -> Batch:
        """Return the rows from `start` that these targets belong to."""
        stop = start + len(targets)
        weights, scores = self._weights[start:stop], np.empty(targets.shape)
        offsets = self.offsets[start:stop]
        learner = self.state.learner
        if len(offsets) and len(learner.origin) > 1:
            raise InputError("An `offset` is for two classes only. Drop it.")
        if len(offsets) and not learner.takes_offsets:
            if self.state.labels or not learner.loss.in_target_units:
                raise InputError(
                    f"{brief(self.state.rule)} takes no `offset`. Use `rule=Newton()`."
                )
            targets = targets - offsets[:, None]
        rows = self._hand_over.narrowed(self.rows) if self._hand_over else self.rows
        return Batch(rows.part(start, stop), targets, weights, scores, offsets)

    def with_offsets(self, batch: Batch) -> Batch:
        """Return a scored batch with the offsets in its scores, and its targets as they were."""
        if not len(batch.offsets) or self.state.learner.takes_offsets:
            return batch
        offsets = batch.offsets[:, None]
        return replace(batch, targets=batch.targets + offsets, scores=batch.scores + offsets)

    def clusters(self) -> Coded | None:
        """Return each row's cluster, if the model has any. The rows that lack one share one."""
        if (name := self.state.columns.roles.get("cluster")) is None:
            return None
        if name not in (table := self.cells.table).columns:
            raise no_such_column(name, table.columns)
        coded = as_groups(table.columns[name], name)
        codes = self.cells.in_rows(name, coded.codes, len(coded.values))
        return replace(coded, codes=codes, values=[*coded.values, None])

    def learn(self, targets: Floats, start: int = 0, trace: Floats | None = None) -> Floats:
        """Learn rows and return the head's answers. `trace` takes each row's coefficients.

        With a delay, the targets are one column, as the backlog holds them.
        """
        if self._hand_over and self._hand_over.row() < start + len(targets):
            return self._learn_across_hand_over(self._hand_over, targets, start, trace)
        state, batch, answers = self.state, self.batch(targets, start), None
        if (line := self._line_with_gaps()) and (lags := state.columns.lags):
            rows = batch.rows = self._own_rows()
            places = [*map(list(state.columns.numeric).index, lags.makes())]
            self.forecast_only = has_gap = np.isnan(rows.numbers[:, places].sum(axis=1))
            targets = batch.targets = np.where(has_gap[:, None], np.nan, targets)
        if state.backlog:
            answers = np.empty((len(targets), state.head.answer_width))
            work = partial(self._learn_late, batch, targets, start, line, answers)
        elif line:
            work = partial(learn_across_gaps, state, batch, line)
        else:
            work = partial(learn_batch, state.learner, batch)
        row = self._hand_over.learn(work, trace) if self._hand_over else work(trace)
        if line and lags:
            lags.store(line)
        if row < len(targets):
            error = state.rule.divergence(state.learner, batch, max(row, 0))
            error.row += start
            raise error
        return self.answers(batch) if answers is None else answers

    def _learn_late(
        self,
        batch: Batch,
        targets: Floats,
        start: int,
        line: Timeline | None,
        answers: Floats,
        trace: Floats | None,
    ) -> int:
        """The backlog takes the rows and targets as they were given, and not the batch's."""
        state, stop = self.state, start + len(targets)
        assert state.backlog
        rows = batch.rows if line else self.rows.part(start, stop)
        view = self._hand_over.narrowed(state.backlog) if self._hand_over else state.backlog
        work = DelayedPass.over(
            state, view, feedback_for(state, rows, line) if line else NO_FEEDBACK
        )
        scores = np.empty((len(targets), state.learner.outputs))
        given = replace(batch, rows=rows, targets=targets, scores=scores)
        return learn_late(work, given, answers, NO_TRACE if trace is None else trace, True)

    def predict(self, start: int, stop: int) -> Floats:
        """Return the head's answers for these rows."""
        return self.answers(self._scored(start, stop))

    def scores(self) -> Floats:
        """Return rows × outputs, learning nothing."""
        return self.with_offsets(self._scored(0, self.count)).scores

    def _scored(self, start: int, stop: int) -> Batch:
        batch = self.batch(np.full((stop - start, self.state.learner.outputs), np.nan), start)
        if self.cells.timeline and self.cells.targets is None:
            forecast(self.state, batch, self.cells.timeline)
        else:
            predict_batch(self.state.learner, batch)
        return batch

    def forecast_gaps(self) -> None:
        """After a fit, have forecasts stand in for the missing targets among the lags."""
        if (lags := self.state.columns.lags) and (line := self._line_with_gaps()):
            batch = self.batch(np.full((self.count, 1), np.nan))
            forecast(self.state, replace(batch, rows=self._own_rows()), line)
            lags.store(line)

    def keep_rows(self, targets: Floats, answers: Floats) -> None:
        """If the model has lags, add these rows to its recent ones."""
        if (recent := self.state.recent_rows) and (line := self.cells.timeline):
            is_learned = self.encoding.offered & ~np.asarray(self.forecast_only)
            errors = np.where(is_learned, targets[:, 0] - answers[:, 0], np.nan)
            assert isinstance(self.rows, ExpandedRows)
            add_rows(recent, self.rows, line.series, targets[:, 0].copy(), errors)

    def review(self, refused: Integers) -> dict[str, int]:
        """Raise if a refused row is bad input. Else count their missing numbers, with a notice."""
        gaps, is_early = self.encoding.gaps(refused), self.cells.is_early
        if len(refused) and (is_early is None or not is_early[refused].all()):
            notice_skips(len(refused), self.count, gaps)
        return gaps

    def answers(self, batch: Batch) -> Floats:
        """Turn a batch's scores into answers, and count its learned rows in the metrics."""
        batch = self.with_offsets(batch)
        shape = len(batch.scores), self.state.head.answer_width
        reuses = shape == batch.scores.shape and self.state.labels is None
        answers = batch.scores if reuses else np.empty(shape)
        respond(self.state.head, self.state.learner.loss, batch, answers)
        return answers

    def _read_offsets(self) -> Floats:
        state, table = self.state, self.cells.table
        if (name := state.columns.roles.get("offset")) is None:
            return np.empty(0)
        if name not in table.columns:
            raise no_such_column(name, table.columns)
        numbers = as_numbers(table.columns[name], name, "An offset must be a number.")
        offsets = np.array(self.cells.in_rows(name, numbers, np.nan), np.float64)
        for row in np.flatnonzero(~(np.abs(offsets) <= LARGEST))[:1]:
            problem = (
                f"The offset is {offsets[row]:g}, but must be finite. Fix it, or drop the row."
            )
            raise InputError(problem, row=row, column=name)
        return offsets

    def _learn_across_hand_over(
        self, hand_over: HandOver, targets: Floats, start: int, trace: Floats | None
    ) -> Floats:
        # Forecasts across gaps in the lags need one learner for the whole call.
        cut = 0 if self._line_with_gaps() else max(int(hand_over.row()) - start, 0)
        traces = (None, None) if trace is None else (trace[:cut], trace[cut:])
        answers = [self.learn(targets[:cut], start, traces[0])] if cut else []
        columns = self.state.columns
        centres = columns.numbers.centres()
        hand_over.finish()
        if backlog := self.state.backlog:  # its numbers are measured from the centres too
            moves = np.zeros(columns.features)
            moves[[*columns.numeric.values()]] = columns.numbers.centres() - centres
            backlog.values -= moves[backlog.features]
        self._hand_over = None
        return np.concatenate([*answers, self.learn(targets[cut:], start + cut, traces[1])])

    def _line_with_gaps(self) -> Timeline | None:
        """Return the lags' timeline if a missing target in it would leave rows with no forecast."""
        columns, line = self.state.columns, self.cells.timeline
        if line is None or columns.options.imputes or columns.keeps_gaps:
            return None
        is_missing = np.isnan(line.targets)
        has_gaps = is_missing[line.places].any() or not np.isnan(line.filled[is_missing]).all()
        return line if has_gaps else None

    def _own_rows(self) -> ExpandedRows:
        """Return the rows over a copy of their numbers, so that their gaps can still be told."""
        assert isinstance(self.rows, ExpandedRows)
        return replace(self.rows, numbers=self.rows.numbers.copy())


def as_groups(column: Column, name: str) -> Coded:
    """Return a column of any kind as categories. Each distinct time is one."""
    cells = column.cells if isinstance(column, Opaque) and column.cells is not None else column
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
        cells = cells.view(np.int64)
    return as_coded(cells, name)
