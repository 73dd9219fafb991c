"""What `Regressor` and `Classifier` share.

Each call that learns works on a copy of the state, and keeps that copy only if it succeeds.
"""

import copy
import math
import os
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Mask
from widrow.errors import DivergenceError, InputError, notify, plural, quoted_list
from widrow.features.inference import LONG_EMPTY, first_columns, turns_numeric
from widrow.features.missing import notice_skips
from widrow.features.numbers import sample_weights
from widrow.features.one_hot import MISSING, OTHER
from widrow.features.options import Options
from widrow.features.report import feature_names, features_by_input, named_features, present
from widrow.features.terms import UNLIMITED
from widrow.io.objects import (
    as_column,
    as_row,
    as_table,
    check_oldest_first,
    check_pairing,
    collected,
    like,
)
from widrow.io.table import Column, Table, position_names
from widrow.memory import explaining_memory
from widrow.models import merge as merging
from widrow.models import parts
from widrow.models.backlog import Backlog
from widrow.models.base import BaseModel, Header
from widrow.models.batch import EncodedBatch
from widrow.models.evaluation import Evaluation
from widrow.models.hand_over import choose_for_fit, widen_matrix
from widrow.models.labels import Labels, check_savable
from widrow.models.review import review_fit
from widrow.models.run import Run
from widrow.models.single_row import SingleRowPath
from widrow.models.state import State, arranged_start
from widrow.optimize.result import Result
from widrow.persist.schema import Arrays
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.learner import LinearLearner, Nonlinear, Problem, as_linear, predict_batch
from widrow.rules.core.method_fit import fit_by
from widrow.rules.protocols import HasSupportVectors, RemembersRows
from widrow.rules.registry import check_for_tables, chosen_rule
from widrow.rules.rls.base import MOST_FEATURES
from widrow.rules.sgd.implicit import ImplicitSGD
from widrow.settings import brief, instance, optional, switch, whole

if TYPE_CHECKING:
    from widrow.models.explanation import Effect
    from widrow.summary import Summary


DENSE_ROOM = 2_000
"""The features that levels may fill, under a chosen rule that pays for each at every row."""
_PROBE = 100
MOST_NAMED = 1 << 20
"""Past this many columns of a matrix, a summary lists only the weights that are not 0."""

_explaining_memory = explaining_memory("This call", "Use fewer features, or fewer rows at once.")


class Outcome(NamedTuple):
    """What a kind of model makes of a call to `learn`."""

    refused: Mask
    per_row: dict[str, Any]
    """The arrays of the `Run`."""
    trace: Floats | None
    """For each row, the coefficients as `_by_class` arranges them."""


class Model(BaseModel[State]):
    """A rule on the columns of a table. Subclasses translate their targets and its scores."""

    _usual_rule: ClassVar[Rule]

    def __init__(self, rule: Rule | str | None, options: Options) -> None:
        check_for_tables(checked := chosen_rule(rule, self._usual_rule, options.start))
        self._chosen = None if rule is None else checked
        self._options = options
        if options.is_robust and not self.rule.shard_solver():
            raise InputError(
                f"{brief(self.rule)} has no robust errors. Drop `errors` and `cluster`, or use"
                " `rule=Newton()`, or `rule=RLS()` with no forgetting or window."
            )
        self._skipped = 0
        self._single_row: SingleRowPath | None = None
        self._scratch_lock = threading.Lock()  # reading writes to scratch arrays

    @_explaining_memory
    def learn(self, X: Any, y: Any, *, sample_weight: Any = None, history: bool = False) -> Run:
        """Predict each row and then learn it, in order, going on from the present state.

        A row with a missing target, or a weight of 0, is predicted and not learned. With
        `history`, the `Run` has the weights after every row.
        """
        self.rule.check_streams()
        history = self._options.check_history(history)
        feed, targets = self._feed(self._state, X, y, sample_weight)
        state, kept_rows = feed.state, feed.state.rows_taken
        if history:
            as_linear(state.learner)
        earlier = state.head.set_aside()
        outcome = self._learn(feed, targets, history)
        refused = np.flatnonzero(outcome.refused | feed.forecast_only)
        per_row, gaps, metrics = outcome.per_row, feed.review(refused), state.head.metrics()
        if outcome.trace is not None:
            trace = present(state.columns, outcome.trace)
            per_row |= {"bias": trace[..., 0], "weights": trace[..., 1:]}
        state.head.take_back(earlier)
        # First rows that taught nothing settle no column, unless they count for a mean or a lag.
        if state.rows_taken or (feed.count and (self._options.imputes or self._options.lags)):
            self._skipped += self._rows_taken - kept_rows
            self._state, self._single_row = state, None
        self._skipped += len(refused)
        per_row |= {"skipped_by_column": gaps, "_is_first": not kept_rows}
        return Run(metrics=metrics, skipped=len(refused), **per_row)

    @_explaining_memory
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        method: str | None = None,
        epochs: int | None = None,
        shuffle: bool = True,
        history: bool = False,
        seed: int = 0,
    ) -> Self:
        """Forget everything, then go to the optimum over all rows. `learn` goes on from there.

        `RLS` and `Newton` solve directly. Gradient rules take `epochs` passes, or as many as
        it takes for the cost to stop falling. `fit_result` says how it went, and `metrics`
        start from the scores on these same rows. `method` hands the rule's cost to that method
        of `minimize`, and `epochs` then limits its iterations.
        """
        count, seed = optional(whole(1))("epochs", epochs), whole(0)("seed", seed)
        plan = Epochs(count, switch("shuffle", shuffle), seed, method)
        history = self._options.check_history(history)
        feed, given = self._feed(None, X, y, sample_weight, is_fit=True)
        state, refused = feed.state, feed.encoding.refused()
        feed.review(refused)
        if not feed.learned.any():
            raise InputError("There is nothing to fit: no row has all its numbers and a target.")
        targets = self._targets_to_fit(feed, given)
        batch = feed.batch(targets)
        if state.exact_features is not None:
            choose_for_fit(state, feed.encoding, batch, plan)
        costs, path, task = [], [], (state.learner, batch, plan)
        if method is None or state.rule.takes_method:
            steps = state.rule.fit(*task)
        elif len(batch.offsets) and state.learner.takes_offsets:
            raise InputError("A `method` takes no `offset`. Drop the `method`.")
        else:
            steps = fit_by(method, state.rule, *task, history)
        for progress in steps:
            costs.append(progress.cost)
            if history:
                path.append(self._point(state))
        if not progress.has_scored:
            predict_batch(state.learner, batch)
        review_fit(feed, batch)
        state.head.scores_first_row = True
        feed.keep_rows(targets, feed.answers(batch))
        feed.forecast_gaps()
        self._keep_fit(state, len(refused), costs, progress, path)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return a prediction for each row: NaN or None for one that is skipped."""
        feed, answers = self._answer(X)
        return self._predictions(feed.state, answers)

    def evaluate(self, X: Any, y: Any) -> Evaluation:
        """Score what `predict` gives for these rows against their targets, and learn nothing."""
        check_pairing(X=X, y=y)
        table, _, column = _rows_and_targets(X, y)
        evaluation = self._new_evaluation(self._learned_state("evaluate"))
        self._add_to_evaluation(evaluation, *self._answer(table), column)
        return evaluation._checked()

    def explain(self, X: Any) -> Any:
        """Return the same kind of frame, with `base` and each input column's part of the score.

        A row sums to its score, which for two classes is that of the second, and for more that of
        the predicted one. A part is measured from a typical row, whose score is the base.
        """
        from widrow.models.explanation import Explainer  # SciPy is slow to import

        state, rows = self._learned_state("explain"), collected(X)
        feed, _ = self._answer(rows)
        with self._scratch_lock:
            scores = feed.scores()
            parts = Explainer(state).parts(feed, scores, scores.argmax(axis=1))
        result = like(rows, parts)
        return result.lazy() if type(X).__name__ == "LazyFrame" else result

    @_explaining_memory
    def summary(self) -> "Summary":
        """Return the bias and weights, with their errors if the rule has valid ones."""
        from widrow.models import inference  # SciPy is slow to import

        if not (self._state and self.rows_seen):
            raise InputError("The model has learned no rows, so there is nothing to summarise.")
        if not isinstance(self._state.learner, LinearLearner):
            with self._scratch_lock:
                return inference.remark_on(self._state, self._title())
        with self._scratch_lock:
            estimates, count = self._presented(self._state), len(self._state.learner.origin)
            outputs = self._by_class(self._state, np.arange(count, dtype=float))
            is_vast = self._state.columns.matrix_width > MOST_NAMED
            summarize = inference.summarize_used if is_vast else inference.summarize
            return summarize(self._state, estimates, outputs, self._title())

    def save(self, path: str | os.PathLike[str], *, keep_rows: bool = True) -> None:
        """Write the whole state, for `load`. A save that is cut short leaves the old file.

        `keep_rows=False` leaves out the rows that are kept for `Auto`, for a `delay` and for the
        intervals of `lags`. That file predicts the same.
        """
        (self if switch("keep_rows", keep_rows) else self._without_rows())._save(path)

    def _without_rows(self) -> Self:
        twin = copy.copy(self)
        if not (state := twin._state):
            return twin
        if isinstance(state.learner, RemembersRows):
            state.learner.erase_rows([*features_by_input(state.columns).values()])
        elif isinstance(state.learner, HasSupportVectors | Nonlinear):
            notify(f"{brief(self.rule)} can't leave out any rows that it holds, as Auto can.")
        if state.recent_rows:
            state.recent_rows.count = 0
        if state.backlog:
            state.backlog, state.backlog_labels = Backlog(self._options.delay, 0), ()
            state.backlog_room = 0
        return twin

    def merge(self, other: Self) -> Self:
        """Return a new model, as if one had learned the rows of both. Only `RLS` can do that."""
        instance(type(self), f"another {type(self).__name__}")("other", other)
        ours, theirs = ({**m.settings, "rule": m.rule} for m in (self, other))
        for name in (name for name in ours if ours[name] != theirs[name]):
            raise InputError(f"The models differ in `{name}`. Give both the same settings.")
        merging.check_settings(self.rule, self._options)
        model = copy.copy(self if self.rows_seen else other)
        if self._state and other._state and self.rows_seen and other.rows_seen:
            model._state = merging.merged(self._state, other._state)
        model._skipped, model._fit_result = self._skipped + other._skipped, None
        return model

    @property
    def rule(self) -> Rule:
        """The rule in use. If none was given, the number of features settles which default."""
        usual = ImplicitSGD() if self._options.hashes else self._usual_rule
        return self._state.rule if self._state else self._chosen or usual

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that made this model."""
        return {"rule": self._chosen, **asdict(self._options)}

    @property
    def weights(self) -> Floats:
        """One for each of `feature_names`, in the user's units. With many classes, a row each."""
        return self._coefficients()[..., 1:]

    @property
    def bias(self) -> Any:
        """A number, or with many classes an array of them."""
        bias = self._coefficients()[..., 0]
        return float(bias) if bias.ndim == 0 else bias

    @property
    def support_vectors(self) -> Floats:
        """An `SVM`'s, in the user's units: a row each, over the first of `feature_names`."""
        return parts.support_vectors(self._state)

    @property
    def margin(self) -> Any:
        """An `SVM`'s 1/‖w‖, in the units that it sees. With many classes, an array.

        That is the distance from the boundary to the support vectors on either side.
        """
        with self._scratch_lock:
            return parts.margin(self._state, self._by_class)

    @property
    def layers(self) -> list[tuple[Floats, Floats]]:
        """An `MLP`'s biases and units × inputs weights, from the user's units to the scores."""
        return parts.layers(self._state, self._by_class)

    @property
    @_explaining_memory
    def feature_names(self) -> list[str]:
        return feature_names(self._state.columns) if self._state else []

    @property
    def input_columns(self) -> dict[str, str]:
        """Each column that the model reads, with its use, such as "numeric" or "categorical"."""
        if not self._state:
            return {}
        columns = self._state.columns
        matrix = dict.fromkeys(position_names(columns.matrix_width), "numeric")
        return matrix or dict(columns.inputs)

    @property
    def target_name(self) -> str | None:
        """The name of the target's column, if it came with one."""
        return self._state.target if self._state else None

    @property
    def rows_seen(self) -> int:
        """The number of rows learned."""
        return self._state.head.rows if self._state else 0

    @property
    def rows_skipped(self) -> int:
        """The number of rows that were left out for a missing number."""
        return self._skipped

    @property
    def metrics(self) -> dict[str, float]:
        """The scores of every learned row but the first, each predicted before it was learned."""
        return self._state.head.metrics() if self._state else {}

    @property
    def recent_metrics(self) -> dict[str, float]:
        """The `metrics` of the latest tenth or so of the rows."""
        return self._state.head.recent_metrics() if self._state else {}

    @property
    def baseline(self) -> dict[str, float]:
        """The `metrics` of always predicting the running mean, or the running class shares."""
        return self._state.head.baseline() if self._state else {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}({brief(self.rule)}) after {self.rows_seen:,} rows>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_single_row": None, "_scratch_lock": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        super().__setstate__(fields | {"_scratch_lock": threading.Lock()})

    def _to_file(self) -> tuple[Header, Arrays]:
        check_savable(self.settings.get("classes") or ())
        return {"settings": self.settings, "skipped": self._skipped}, {}

    @classmethod
    def _from_file(cls, header: Header, arrays: Arrays) -> Self:
        model = cls(**header["settings"])
        model._skipped = int(header["skipped"])
        if header["state"] is not None:
            if (header["state"]["labels"] is None) != (model._first_labels() is None):
                raise ValueError("its labels don't fit its task")
            model._state = State.from_file(header["state"], arrays, model._options)
        return model

    def _count_skipped(self, count: int) -> None:
        """Add rows that a reader left out to `rows_skipped`."""
        self._skipped += count

    @property
    def _rows_taken(self) -> int:
        """The rows learned, and those that wait for their `delay` to pass."""
        return self._state.rows_taken if self._state else 0

    def _learned_state(self, verb: str) -> State:
        if not (self._state and self.rows_seen):
            raise InputError(f"The model has learned no rows, so there is nothing to {verb}.")
        return self._state

    def _effects(self) -> tuple[list["Effect"], str]:
        """Return each column's effect, and what the score is."""
        from widrow.models.explanation import Explainer

        state = self._learned_state("draw")
        classes, loss = state.labels.places if state.labels else [], state.learner.loss
        score = "the score"
        if len(classes) == 2:
            score = f'the {"log odds" if loss.log_odds == 1 else "score"} of "{classes[1]}"'
        elif loss.in_target_units and not classes:
            score = state.target or "the prediction"
        with self._scratch_lock:
            return Explainer(state).effects(classes), score

    def _new_evaluation(self, state: State) -> Evaluation:
        raise NotImplementedError

    def _add_to_evaluation(
        self, evaluation: Any, feed: EncodedBatch, answers: Floats, targets: Column
    ) -> None:
        raise NotImplementedError

    def _title(self) -> str:
        noun = "Regression" if self.task == "regress" else "Classification"
        target = f' of "{self.target_name}"' if self.target_name else ""
        skipped = f", {self._skipped:,} skipped" if self._skipped else ""
        rows = plural(self.rows_seen, "row")
        late = f" and a delay of {self._options.delay:,}" if self._options.delay else ""
        return f"{noun}{target} with {brief(self.rule)}{late}: {rows} learned{skipped}"

    def _by_class(self, state: State, coefficients: Floats) -> Floats:
        """Turn outputs × coefficients into what the user sees."""
        raise NotImplementedError

    @_explaining_memory
    def _coefficients(self) -> Floats:
        if self._state:
            with self._scratch_lock:
                return self._presented(self._state)
        start = np.array(self._options.start or [], np.float64)
        return start if self._options.intercept and start.size else np.insert(start, 0, 0.0, -1)

    def _presented(self, state: State) -> Floats:
        return present(state.columns, self._by_class(state, state.coefficients()))

    def _keep_fit(
        self, state: State, skipped: int, costs: list[float], last: Progress, path: list[Floats]
    ) -> None:
        """Take on a state that has been fitted and scored."""
        if last.notice:
            named = named_features(state.columns) if last.features else []
            names = [name for name, j in named if j in last.features]
            notify(
                last.message
                + f" The separated rows are those with {quoted_list(names)}." * bool(names)
            )
        state.rows_fitted, state.capacity = state.head.rows, state.learner.capacity
        if not self._chosen and state.rule == self._usual_rule:
            state.exact_features = state.columns.features
        ending = last.converged, last.message, path, last.evaluations
        self._fit_result = Result._of_fit(self._point(state), costs, *ending)
        self._state, self._single_row, self._skipped = state, None, skipped

    def _point(self, state: State) -> Floats:
        """Return where a fit stands."""
        learner = state.learner
        return learner.parameters() if isinstance(learner, Nonlinear) else self._presented(state)

    def _first_labels(self) -> Labels | None:
        return None

    def _read_targets(self, state: State, column: Column) -> tuple[Any, Mask]:
        """Return the checked targets, and which rows have one."""
        raise NotImplementedError

    def _learn(self, feed: EncodedBatch, targets: Any, history: bool) -> Outcome:
        raise NotImplementedError

    def _targets_to_fit(self, feed: EncodedBatch, targets: Any) -> Floats:
        """Return rows × outputs, after readying the state for all of them at once."""
        raise NotImplementedError

    def _predictions(self, state: State, answers: Floats) -> NDArray[Any]:
        raise NotImplementedError

    def _new_state(self, table: Table, *, may_outgrow: bool = False) -> State:
        """If it `may_outgrow` a default rule, its learner gets no features until rows come."""
        is_sparse = table.is_sparse or self._options.hashes
        starts_narrow = may_outgrow and not table.is_sparse  # a matrix's columns all come at once
        is_wide = self._options.hashes or (table.width > MOST_FEATURES and not starts_narrow)
        rule = self._chosen or (ImplicitSGD() if is_wide else self._usual_rule)
        labels, room = self._first_labels(), UNLIMITED
        has_levels = table.matrix is None or self._options.categorical
        if self._chosen and has_levels and not rule.takes_raw_columns:
            sample = rule.start(Problem(_PROBE, classifies=labels is not None, most_rows=1))
            room = DENSE_ROOM if sample.dense_width >= 0 else UNLIMITED
        columns = first_columns(table, self._options, room=room, is_raw=rule.takes_raw_columns)
        start = arranged_start(columns, labels.outputs if labels else 1)
        if may_outgrow and not (self._chosen or is_wide):
            return State(rule, columns, labels, is_sparse, start, exact_features=0, learner_width=0)
        return State(rule, columns, labels, is_sparse, start)

    def _feed(
        self, earlier: State | None, X: Any, y: Any, sample_weight: Any, *, is_fit: bool = False
    ) -> tuple[EncodedBatch, Any]:
        """Encode a call's input for a working copy of the state."""
        check_pairing(X=X, y=y, sample_weight=sample_weight)
        if self._options.lags:
            check_oldest_first(X=X, y=y)
        table, name, column = _rows_and_targets(X, y)
        state = self._working_state(earlier, table)
        state.target = name or state.target
        targets, offered = self._read_targets(state, column)
        weights = None if sample_weight is None else sample_weights(sample_weight, table.length)
        offered = offered if weights is None else offered & (weights > 0)
        lagged = None if state.labels else targets
        return EncodedBatch(state, table, offered, weights, lagged, is_fit=is_fit), targets

    def _working_state(self, earlier: State | None, table: Table) -> State:
        """Return a copy of the state, or a new one.

        A column that has held only None may turn out to be numbers. Then the first rows lacked a
        number, and one call with all the rows would have skipped them, so they are forgotten.
        """
        if earlier is None:
            return self._new_state(table, may_outgrow=True)
        columns = earlier.columns
        if (
            earlier.rows_taken > LONG_EMPTY
            or columns.keeps_gaps
            or not turns_numeric(columns, table)
        ):
            return earlier.copy(for_one_row=table.length == 1)
        state = self._new_state(
            columns.match(table) if columns.is_named else table,
            may_outgrow=earlier.exact_features is not None,
        )
        if (lags := state.columns.lags) and columns.lags:
            vars(lags).update(vars(columns.lags.copy()))
        return state

    def _levels(self, name: str) -> list[str]:
        """Return the levels of a categorical column that have weights of their own."""
        term = self._state.columns.categories.get(name) if self._state else None
        return [level for level in term.levels if level not in (MISSING, OTHER)] if term else []

    @_explaining_memory
    def _answer(self, X: Any) -> tuple[EncodedBatch, Floats]:
        table = as_table(X)
        state = self._state or self._new_state(table)
        state = state.copy() if state.columns.space.reserved else state
        feed = EncodedBatch(state, table)
        with self._scratch_lock:
            answers = feed.predict(0, feed.count)
        feed.review(np.flatnonzero(np.isnan(answers[:, 0])))
        return feed, answers

    def _learn_unusual(self, x: Any, y: Any) -> Any:
        """Learn a row that the single-row path turned down, or before there is one."""
        if not self._options.delay and self._was_skipped():  # a delay counts skipped rows too
            self._skipped += 1
            return math.nan
        try:
            target = y.reshape(-1) if isinstance(y, np.ndarray) else np.fromiter([y], object, 1)
            return self.learn(as_row(x), target).prediction.tolist()[0]
        except (InputError, DivergenceError) as error:
            if error.row is not None:
                error.row = self._rows_taken + self.rows_skipped
            raise

    def _was_skipped(self) -> bool:
        """Give the notice, if the single-row path has just found its row to be one to skip."""
        if not (path := self._single_row) or not path.gaps:
            return False
        gaps, path.gaps = path.gaps, {}
        notice_skips(1, 1, gaps)
        return True

    def _open_single_row(self) -> SingleRowPath | None:
        if self._state and self.rows_seen and self._options.offset is None:
            self._single_row = SingleRowPath(self._state)
        return self._single_row

    def _predict_one(self, x: Any, meaning: Callable[[float], Any]) -> Any:
        with self._scratch_lock:
            if path := self._single_row or self._open_single_row():
                answer = path.predict(x)
                if answer == answer:
                    return meaning(answer)
                if self._was_skipped():
                    return math.nan
        return self.predict(as_row(x)).tolist()[0]


def _rows_and_targets(X: Any, y: Any) -> tuple[Table, str | None, Column]:
    """Return the rows, the target's name if it has one, and a target for each row."""
    table, (name, column) = as_table(X), as_column(y, "y")
    if len(column) != table.length:
        raise InputError(f"X has {table.length} rows and y has {len(column)}. Give one each.")
    return table, name, column


def takes_matrix(model: Model) -> bool:
    """Whether its features go by position, or it has none yet."""
    return model._state is None or bool(model._state.columns.matrix_width)


def at_model_width(model: Model, table: Table, *, grows: bool) -> Table:
    """Resize sparse rows from a file, whose width is known only once all of it has been read.

    A model that `grows` first gains the new features.
    """
    matrix, state = table.matrix, model._state
    if state is not None and table.width > state.columns.matrix_width:
        if grows:
            state = state.copy()
            widen_matrix(state, table.width)
            model._state, model._single_row = state, None
        else:
            last = state.columns.matrix_width - 1
            notify(f"The model's features are 0 to {last:,}, so later indices count for nothing.")
    if state is not None:
        matrix = matrix.copy()
        matrix.resize(table.length, state.columns.matrix_width)
    return replace(table, columns={}, matrix=matrix, is_named=False)
