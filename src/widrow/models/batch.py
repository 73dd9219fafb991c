"""One call's rows, encoded for a model's learner, and the kernels that take them through it."""

from functools import cached_property

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.features.admission import admit
from widrow.features.derived import with_derived
from widrow.features.expansion import ExpandedRows
from widrow.features.indicators import Indicators, LevelCells
from widrow.features.missing import explain, notice_skips
from widrow.features.numbers import numbers_of
from widrow.io.table import Table
from widrow.models.forecast import forecast
from widrow.models.metrics import respond
from widrow.models.state import State
from widrow.rules.core.learner import learn_batch, predict_batch
from widrow.rules.core.rows import Batch, DenseRows, Rows, SingleRows, usable


class EncodedBatch:
    """Rows on their way to `state`, which grows to take the columns and levels that they bring."""

    def __init__(
        self,
        state: State,
        table: Table,
        offered: Mask | None = None,
        weights: Floats | None = None,
        targets: Floats | None = None,
    ) -> None:
        """`offered` marks the rows that have a target and a weight. None means only to predict.

        Lags come from `targets`, or without them from the rows' own forecasts.
        """
        self.state, self.count, columns = state, table.length, state.columns
        self._weights = np.empty(0) if weights is None else weights
        self._offered = np.zeros(self.count, np.bool_) if offered is None else offered
        table, features = columns.match(table), columns.features
        if offered is not None:
            admit(columns, table)
        if columns.features > features:
            state.resize()
        self._forecasts = bool(columns.lags) and targets is None
        self._warm_up = 0 if self._forecasts else columns.lags.rows_to_fill
        table = with_derived(columns, table, targets, learns=offered is not None)
        self._numbers = numbers_of(columns, table)
        if columns.options.missing == "mean":
            assert not isinstance(self._numbers, SingleRows)
            self._numbers = state.means.filled(self._numbers, self._offered)
        self.rows: Rows = self._numbers
        if isinstance(self._numbers, DenseRows) and not columns.is_plain:
            self.rows = self._expand(table, self._numbers.matrix)

    @cached_property
    def learned(self) -> Mask:
        """Which rows will be learned. It costs a pass, so only new levels and labels ask."""
        return self._offered & self.complete

    @cached_property
    def complete(self) -> Mask:
        """Which rows have all their numbers."""
        return usable(self._numbers, self.count)

    def refused(self) -> Integers:
        """Return the rows that a kernel would turn down."""
        is_plain = self.rows is self._numbers
        return np.flatnonzero(~(self.complete if is_plain else usable(self.rows, self.count)))

    def batch(self, targets: Floats, start: int = 0) -> Batch:
        """Return the rows from `start` that these targets belong to."""
        stop = start + len(targets)
        weights, scores = self._weights[start:stop], np.empty(targets.shape)
        return Batch(self.rows.part(start, stop), targets, weights, scores)

    def learn(self, targets: Floats, start: int = 0, trace: Floats | None = None) -> Floats:
        """Learn rows and return the head's answers. `trace` takes each row's coefficients."""
        state, batch = self.state, self.batch(targets, start)
        row = learn_batch(state.learner, batch, trace)
        if row < len(targets):
            error = state.rule.divergence(state.learner, batch, row)
            error.row += start
            raise error
        return self.answers(batch)

    def predict(self, start: int, stop: int) -> Floats:
        """Return the head's answers for these rows."""
        batch = self.batch(np.full((stop - start, len(self.state.learner.origin)), np.nan), start)
        if self._forecasts and isinstance(batch.rows, ExpandedRows):
            forecast(self.state, batch.rows, batch.scores)
        else:
            predict_batch(self.state.learner, batch)
        return self.answers(batch)

    def review(self, refused: Integers) -> dict[str, int]:
        """Raise if a refused row is bad input. Else count their missing numbers by column."""
        gaps = self.gaps(refused)
        if np.count_nonzero(refused >= self._warm_up) > self.count / 2:
            notice_skips(len(refused), self.count, gaps)
        return gaps

    def gaps(self, refused: Integers) -> dict[str, int]:
        """Do as `review` does, but give no notice."""
        return explain(self._numbers, refused, self.state.columns) if len(refused) else {}

    def answers(self, batch: Batch) -> Floats:
        """Turn a batch's scores into answers, and count its learned rows in the metrics."""
        shape = len(batch.scores), self.state.head.answer_width
        reuses = shape == batch.scores.shape and self.state.labels is None
        answers = batch.scores if reuses else np.empty(shape)
        respond(self.state.head, self.state.learner.loss, batch, answers)
        return answers

    def _expand(self, table: Table, numbers: Floats) -> ExpandedRows:
        columns, options = self.state.columns, self.state.columns.options
        cells, features = LevelCells(columns, table), columns.features
        if self._offered.any():
            cells.add_features(self.learned)
            centres = options.centres and not (
                options.multiplies and self.state.rule.penalizes_products()
            )
            if centres and not (self.state.head.rows or columns.centre) and self.learned.any():
                columns.centre = numbers[self.learned.argmax()].tolist()
        if columns.features > features:
            self.state.resize()
        indicators = Indicators(columns)
        return indicators.rows(numbers, indicators.of_table(cells))
