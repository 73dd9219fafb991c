"""Predicting a number."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widrow.arrays import Floats, Mask
from widrow.errors import InputError
from widrow.features.numbers import laid_out
from widrow.features.options import Options
from widrow.features.terms import Cells
from widrow.io.table import Column, Table, as_numbers
from widrow.models.batch import EncodedBatch
from widrow.models.evaluation import RegressionEvaluation
from widrow.models.metrics import RegressionScorer
from widrow.models.review import review_stream
from widrow.models.state import State
from widrow.models.tabular import Model, Outcome
from widrow.rules.base import Rule
from widrow.rules.core.rows import LARGEST
from widrow.rules.protocols import HasIntervals
from widrow.rules.rls.rls import RLS


class Regressor(Model):
    """Predicts a number from the columns of a table.

    Args:
        rule: How to learn. None is `RLS()`, or `ImplicitSGD()` past 1,000 features.
        degree: Adds the products of up to this many numeric columns.
        categorical: Columns whose numbers are categories. Text columns always are. A column of
            dates gives two, NAME.hour and NAME.weekday.
        interactions: Pairs of columns to cross, of any kind.
        hashed: Columns of many levels, such as IDs. They share 2²⁰ weights through a hash.
        text: Columns of free text, or of lists of tokens, which are learned as hashed words.
        max_levels: A column's rarer levels past this many share one weight. None suits the rule.
        lags: Adds the targets of this many rows before. `predict` then forecasts the rows that
            come next, each from the forecasts before it.
        series: A column whose values each keep their own `lags`.
        delay: Each target becomes known this many rows later, and its row is learned only then.
        intercept: Whether there is a bias.
        standardize: False hands the rule the raw numbers, as in the textbook.
        missing: For a row with a missing number: "skip" it, use the running "mean", do that and add
            an "indicator", or raise an "error". None skips it, unless the rule takes gaps.
        start: A gradient rule's first bias and weights, in the user's units.
        frequency_weights: Whether a sample weight counts as that many rows in the error bars. If
            not, it is the row's precision, and only the weights' ratios matter.
        offset: A column that is added to the score, such as the logarithm of an exposure.
        errors: Robust standard errors: "hc1" or "hc3" for noise of unequal size, or "hac" for
            noise that is autocorrelated too.
        cluster: A column that groups rows whose noise may be correlated, for the standard errors.

    >>> model = Regressor()
    >>> run = model.learn({"km": [1, 2, 4, 8], "by": ["bus", "cab", "bus", "cab"]}, [3, 9, 9, 21])
    >>> dict(zip(model.feature_names, model.weights.round(6).tolist()))
    {'km': 2.0, 'by=bus': 0.0, 'by=cab': 4.0}
    >>> round(model.predict_one({"km": 10, "by": "bus"}))
    21
    """

    task = "regress"
    _usual_rule = RLS()

    def __init__(
        self,
        rule: Rule | str | None = None,
        *,
        degree: int = 1,
        categorical: Iterable[str | int] = (),
        interactions: Iterable[Iterable[str | int]] = (),
        hashed: Iterable[str | int] = (),
        text: Iterable[str | int] = (),
        max_levels: int | None = None,
        lags: Iterable[int] = (),
        series: str | int | None = None,
        delay: int = 0,
        intercept: bool = True,
        standardize: bool = True,
        missing: str | None = None,
        start: ArrayLike | None = None,
        frequency_weights: bool = False,
        offset: str | int | None = None,
        errors: str | None = None,
        cluster: str | int | None = None,
    ) -> None:
        super().__init__(rule, Options.of(locals()))

    def learn_one(self, x: Any, y: float | None) -> float:
        """Learn one row, an array or a dict. Return the prediction made before the update."""
        if path := self._single_row or self._open_single_row():
            answer = path.learn(x, y)
            if answer == answer:
                return answer
        return float(self._learn_unusual(x, y))

    def predict_one(self, x: Any) -> float:
        """Predict one row, an array or a dict."""
        return float(self._predict_one(x, float))

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """Return the low and high ends between which each row's target falls, with this chance.

        A row that the learned ones say nothing about, such as one of a new level, has no ends.
        With `lags`, the ends come from the recent errors at each row's horizon.
        """
        from widrow.models.inference import forecast_offsets, prediction_intervals  # slow to import
        from widrow.summary import confidence_level

        feed, answers = self._answer(X)
        level, learner = confidence_level("level", level), feed.state.learner
        with self._scratch_lock:
            offsets = forecast_offsets(feed, level)
            if offsets is None and isinstance(learner, HasIntervals):
                offsets = learner.interval_offsets(feed.batch(answers), level)
            if offsets is None:
                return prediction_intervals(feed, level)
        return answers[:, 0] + offsets[:, 0], answers[:, 0] + offsets[:, 1]

    def _take_as_targets(self, X: Table, forecasts: Floats) -> None:
        """Let the next `predict` go on from these. It spoils the model for anything else."""
        if self._state and (lags := (columns := self._state.columns).lags):
            lags.take_forecasts(Cells(columns.match(X), columns.space, columns.numeric), forecasts)

    def _fitted(self, X: Table, targets: Floats) -> Floats:
        """Predict the rows of the last `fit`, each from its true lags."""
        assert self._state is not None
        state = self._state.copy()
        if lags := state.columns.lags:
            lags.series, lags.rows, lags.rings = {}, lags.rows[:0], lags.rings[:, :0]
        return EncodedBatch(state, X, targets=targets[:, None]).predict(0, X.length)[:, 0]

    def _new_evaluation(self, state: State) -> RegressionEvaluation:
        assert isinstance(state.head, RegressionScorer)
        return RegressionEvaluation(state.head.target_sum[0] / state.head.rows)

    def _add_to_evaluation(
        self, evaluation: Any, feed: EncodedBatch, answers: Floats, targets: Column
    ) -> None:
        evaluation.add(answers[:, 0], self._read_targets(feed.state, targets)[0][:, 0])

    def _read_targets(self, state: State, column: Column) -> tuple[Floats, Mask]:
        numbers = as_numbers(column, state.target, "Fix the target, or classify it.")
        y, loss = laid_out(numbers), state.learner.loss
        low, high = state.target_range()
        is_given = (y >= low) & (y <= high)
        if not is_given.all() and (is_wrong := ~is_given & ~np.isnan(y)).any():
            loss.check_targets(y, state.target)
            row = int(is_wrong.argmax())
            problem = f"The target is {y[row]:g}, but must be finite, and within ±{LARGEST:g}."
            raise InputError(
                f"{problem} Fix it, or mark it as missing.", row=row, column=state.target
            )
        return y[:, None], is_given

    def _learn(self, feed: EncodedBatch, targets: Floats, history: bool) -> Outcome:
        trace = np.empty((feed.count, 1, 1 + feed.state.columns.features)) if history else None
        prediction = feed.learn(targets, trace=trace)[:, 0]
        if not feed.state.backlog:  # the review takes the call's rows to be in the weights
            review_stream(feed, targets, prediction, self.rows_seen + self.rows_skipped)
        per_row = {"prediction": prediction, "error": targets[:, 0] - prediction}
        feed.keep_rows(targets, prediction[:, None])
        return Outcome(np.isnan(prediction), per_row, None if trace is None else trace[:, 0])

    def _targets_to_fit(self, feed: EncodedBatch, targets: Floats) -> Floats:
        return targets

    def _predictions(self, state: State, answers: Floats) -> Floats:
        return answers[:, 0]

    def _by_class(self, state: State, coefficients: Floats) -> Floats:
        only: Floats = coefficients[0]
        return only
