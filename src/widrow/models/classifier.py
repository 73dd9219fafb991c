"""Predicting a label."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from widrow.arrays import Floats, Mask
from widrow.errors import InputError, quoted
from widrow.features.one_hot import notice_lookalikes
from widrow.features.options import Options
from widrow.io.objects import as_column, as_row
from widrow.io.table import Coded, Column, as_coded, is_number
from widrow.losses import Poisson, Quantile
from widrow.models.batch import EncodedBatch
from widrow.models.evaluation import ClassEvaluation
from widrow.models.labels import Labels, check_count, label_array
from widrow.models.metrics import ClassScorer
from widrow.models.state import State
from widrow.models.tabular import Model, Outcome
from widrow.rules.base import Rule
from widrow.rules.core.learner import Problem
from widrow.rules.newton.newton import Newton
from widrow.rules.protocols import pairs_of, score_scale
from widrow.settings import brief

_OF_LAGS = "lags", "series"


class Classifier(Model):
    """Predicts a label, of two classes or many. Classes are added as they appear.

    With two, `weights` score the second of `classes`. With more, there is a row for each.

    Args:
        rule: How to learn. None is `Newton()`, or `ImplicitSGD()` past 1,000 features.
        classes: Every label, if they are known in advance. Any other is then an error.

    The other arguments are those of `Regressor`, but for `lags` and `series`.

    >>> model = Classifier()
    >>> model.learn([1, 9, 2, 8], ["low", "high", "low", "high"]).prediction.tolist()
    [None, 'low', 'low', 'high']
    >>> model.classes.tolist()
    ['high', 'low']
    """

    task = "classify"
    _usual_rule = Newton()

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
        delay: int = 0,
        intercept: bool = True,
        standardize: bool = True,
        missing: str | None = None,
        start: ArrayLike | None = None,
        frequency_weights: bool = False,
        offset: str | int | None = None,
        errors: str | None = None,
        cluster: str | int | None = None,
        classes: Iterable[Any] | None = None,
    ) -> None:
        super().__init__(rule, Options.of(locals()))
        self._listed = None if classes is None else _listed_classes(classes)
        self._loss = self.rule.start(Problem(features=0, classifies=True, most_rows=1)).loss
        if isinstance(self._loss, Poisson | Quantile):
            raise InputError(f"{brief(self._loss)} is a loss for numbers, so it can't classify.")

    def learn_one(self, x: Any, y: Any) -> Any:
        """Learn one row, an array or a dict. Return the label predicted before the update."""
        if path := self._single_row or self._open_single_row():
            answer = path.learn(x, y)
            if answer == answer:
                return self._label_at(answer)
        return _none_for_nan(self._learn_unusual(x, y))

    def predict_one(self, x: Any) -> Any:
        """Predict the label of one row, an array or a dict."""
        return _none_for_nan(self._predict_one(x, self._label_at))

    def predict_proba(self, X: Any) -> Floats:
        """Return rows × `classes`: the probability of each class."""
        if not self._loss.log_odds:
            raise InputError(
                f"{brief(self.rule)} gives no probabilities. Use predict, or a rule with LogLoss."
            )
        return self._probabilities(*self._answer(X))

    def predict_proba_one(self, x: Any) -> dict[Any, float]:
        """Return a dict from each class to its probability, for one row: an array or a dict."""
        with self._scratch_lock:
            if self._loss.log_odds and (path := self._single_row or self._open_single_row()):
                answer = path.predict(x)
                if answer == answer:
                    return path.probabilities()
        chances = self.predict_proba(as_row(x))[0].tolist()
        return dict(zip(self.classes.tolist(), chances, strict=True))

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, sorted. 0/1, ±1 and booleans are two classes from the first row on."""
        labels = self._labels(self._state)
        return label_array([labels.places[k] for k in labels.order()])

    @property
    def settings(self) -> dict[str, Any]:
        shared = {name: value for name, value in super().settings.items() if name not in _OF_LAGS}
        return shared | {"classes": self._listed and list(self._listed)}

    def _scores(self, X: Any) -> Floats:
        """Return each row's score for the second class or, with more than two, for each."""
        feed, _ = self._answer(X)
        with self._scratch_lock:
            scores = feed.scores()
        order = 0 if scores.shape[1] == 1 else self._labels(feed.state).order()
        return scores[:, order] / score_scale(feed.state.learner)

    def _new_evaluation(self, state: State) -> ClassEvaluation:
        assert isinstance(state.head, ClassScorer)
        labels = self._labels(state)
        labels = replace(labels, places=list(labels.places))
        return ClassEvaluation(labels, state.head.counts, has_probabilities=self._loss.log_odds > 0)

    def _add_to_evaluation(
        self, evaluation: Any, feed: EncodedBatch, answers: Floats, targets: Column
    ) -> None:
        with self._scratch_lock:
            scores = feed.scores()
        evaluation.add(answers, scores, as_coded(targets, feed.state.target))

    def _probabilities(self, feed: EncodedBatch, answers: Floats) -> Floats:
        return answers[:, 1:][:, self._labels(feed.state).order()]

    def _first_labels(self) -> Labels:
        return Labels.of(self._listed, is_closed=True) if self._listed else Labels()

    def _labels(self, state: State | None) -> Labels:
        return state.labels if state and state.labels else self._first_labels()

    def _label_at(self, place: float) -> Any:
        return self._labels(self._state).places[int(place)]

    def _read_targets(self, state: State, column: Column) -> tuple[Coded, Mask]:
        labels = self._labels(state)
        coded = labels.respelled(as_coded(column, state.target))
        if labels.is_closed:
            allowed = {None, *labels.places}
            if found := coded.first_of(label not in allowed for label in coded.values):
                problem = f"The label {quoted(found[1])} is not in `classes`. Fix it, or list it."
                raise InputError(problem, row=found[0], column=state.target)
        elif state.start is not None and not state.head.rows and {*coded.values} - {None, -1, 0, 1}:
            raise InputError("`start` needs `classes` too, to know which class it scores.")
        has_label = np.array([label is not None for label in coded.values], np.bool_)
        return coded, has_label[coded.codes]

    def _learn(self, feed: EncodedBatch, targets: Coded, history: bool) -> Outcome:
        learn = learn_late_labels if feed.state.backlog else learn_labels
        stretches = learn(feed, targets, history)
        return _assemble(feed, stretches, targets, history)

    def _targets_to_fit(self, feed: EncodedBatch, targets: Coded) -> Floats:
        if new := arrivals(feed, targets):
            feed.state.labels = Labels.of(label for _, label in new)
            feed.state.resize()
        return targets_for(feed, targets, slice(None))

    def _predictions(self, state: State, answers: Floats) -> NDArray[Any]:
        return predicted_labels(self._labels(state).places, answers[:, 0])

    def _by_class(self, state: State, coefficients: Floats) -> Floats:
        if pairs := pairs_of(state.learner):
            return _by_pair(self._labels(state).order(), pairs, coefficients)
        is_one = len(coefficients) == 1
        arranged: Floats = coefficients[0 if is_one else self._labels(state).order()]
        return arranged


def _by_pair(order: list[int], pairs: list[tuple[int, int]], rows: Floats) -> Floats:
    """Sort a row for each pair as the classes are sorted, each scoring its second class."""
    machines = {pair: m for m, pair in enumerate(pairs)}
    wanted = combinations(order, 2)
    return np.array([rows[machines[a, b]] if a < b else -rows[machines[b, a]] for a, b in wanted])


def _listed_classes(classes: Iterable[Any]) -> list[Any]:
    given = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else []
    coded = as_coded(as_column(np.fromiter(given, object), "`classes`")[1], None)
    if len(coded.values) < 2 or None in coded.values:
        raise InputError(f"`classes` must list two or more labels, none missing, not {classes!r}.")
    return Labels.of(coded.values).places


def _none_for_nan(label: Any) -> Any:
    return label if label == label else None


@dataclass
class _Stretch:
    """Rows that were answered under the same labels."""

    rows: slice
    answers: Floats
    places: list[Any]
    trace: Floats | None
    is_swapped: bool = False
    """Whether the first two classes have since changed places."""

    def swap(self) -> None:
        self.is_swapped = True
        if self.trace is not None:
            self.trace *= -1


def targets_for(feed: EncodedBatch, column: Coded, rows: slice) -> Floats:
    """Return rows × outputs. A label that has no class yet counts as missing."""
    labels = _labels(feed)
    seen, table = labels.seen(), labels.targets(feed.state.learner.loss.negative)
    targets: Floats = table[[seen.get(label, -1) for label in column.values]][column.codes[rows]]
    return targets


def arrivals(feed: EncodedBatch, column: Coded) -> list[tuple[int, Any]]:
    """Return each new label that will be learned, with its first row, in order."""
    seen = _labels(feed).seen()
    codes = [k for k, label in enumerate(column.values) if label is not None and label not in seen]
    if not codes:
        return []
    first = column.first_rows(feed.learned)
    new = sorted((int(first[k]), column.values[k]) for k in codes if first[k] < feed.count)
    check_count(count := len(seen) + len(new))
    if len(new) > 2:  # a rule that can't hold them all says so now, and not after growing for each
        feed.state.columns.check_size(count)
        if feed.state.exact_features is None:
            feed.state.rule.start(replace(feed.state.problem(), outputs=count))
    spellings: dict[str, str] = {}
    for label in (*seen, *(label for _, label in new)):
        if isinstance(label, str) and new:
            notice_lookalikes("The target", label, spellings)
    return new


def learn_labels(feed: EncodedBatch, column: Coded, history: bool) -> list[_Stretch]:
    """Predict and learn each row. A new class's first row is predicted before it has a place."""
    state, stretches, done = feed.state, [], 0

    def learn_until(stop: int) -> _Stretch:
        return _learn_stretch(feed, targets_for(feed, column, slice(done, stop)), done, history)

    for row, label in arrivals(feed, column):
        if _labels(feed).confirm(label):
            continue
        stretches.append(learn_until(row))
        done, places = row, list(_labels(feed).places)
        if not places:
            state.labels = Labels.of([label])
            state.resize()
            if not state.labels.is_alone:
                continue
        surprise = _Stretch(slice(row, row + 1), feed.predict(row, row + 1), places, None)
        if places and state.add_class(label):
            for stretch in (*stretches, surprise):
                stretch.swap()
        assert isinstance(state.head, ClassScorer)
        with state.head.paused():
            surprise.trace = learn_until(row + 1).trace
        state.head.add_unforeseen(place := _labels(feed).seen()[label])
        state.head.count(place)
        stretches.append(surprise)
        done += 1
    return [*stretches, learn_until(feed.count)]


def learn_late_labels(feed: EncodedBatch, column: Coded, history: bool) -> list[_Stretch]:
    """Do so under a delay, where a label gets its class only when its first row falls due."""
    state, stretches, done = feed.state, [], 0
    assert state.backlog
    arrivals(feed, column)  # for its checks
    codes = {label: code for code, label in enumerate(state.backlog_labels)}
    first = column.first_rows(feed.learned)
    for k in np.argsort(first)[: np.count_nonzero(first < feed.count)]:
        codes.setdefault(column.values[k], len(codes))
    state.backlog_labels = tuple(codes)
    targets = np.array([codes.get(label, np.nan) for label in column.values], float)[column.codes]
    targets = np.where(feed.learned, targets, np.nan)[:, None]
    due = np.append(state.backlog.waiting(), targets)  # due[i] is learned after row i's prediction
    seen, (found, rows) = _labels(feed).seen(), np.unique(due, return_index=True)
    for row in np.sort(rows[~np.isnan(found)]).tolist():
        label = state.backlog_labels[int(due[row])]
        if label in seen or _labels(feed).confirm(label):
            continue
        if row >= feed.count:
            break
        stretches.append(_learn_stretch(feed, targets[done:row], done, history))
        stretches.append(last := _learn_stretch(feed, targets[row : row + 1], row, False))
        if not _labels(feed).places:
            state.labels = Labels.of([label])
            state.resize()
        elif state.add_class(label):
            for stretch in stretches:
                stretch.swap()
        done, last.trace = row + 1, _new_trace(state, 1) if history else None
        feed.learn(targets[:0], done, last.trace)  # this learns the row that awaited its class
    return [*stretches, _learn_stretch(feed, targets[done:], done, history)]


def _learn_stretch(feed: EncodedBatch, targets: Floats, start: int, history: bool) -> _Stretch:
    trace = _new_trace(feed.state, len(targets)) if history else None
    answers = feed.learn(targets, start, trace)
    return _Stretch(slice(start, start + len(targets)), answers, list(_labels(feed).places), trace)


def _new_trace(state: State, rows: int) -> Floats:
    return np.empty((rows, len(state.learner.origin), 1 + state.columns.features))


def predicted_labels(places: list[Any], chosen: Floats) -> NDArray[Any]:
    """Return the label of each chosen place. Where none is: NaN among numbers, else None."""
    known = [label for label in places if label is not None]
    is_answered = ~np.isnan(chosen) & bool(known)
    index = np.where(is_answered, chosen, -1).astype(np.intp)
    if known and is_answered.all():
        return label_array(known)[index]
    is_numeric = known and all(is_number(k) and not isinstance(k, bool) for k in known)
    return label_array([*known, np.nan if is_numeric else None])[index]


def _assemble(
    feed: EncodedBatch, stretches: list[_Stretch], column: Coded, history: bool
) -> Outcome:
    """Join the stretches, under the classes as they stand at the end."""
    labels, state = _labels(feed), feed.state
    order = labels.order()
    final_place = {label: k for k, label in enumerate(labels.places) if label is not None}
    vocabulary, chosen = dict(final_place), np.full(feed.count, np.nan)
    refused, size = np.zeros(feed.count, np.bool_), max(len(labels.places), 2)
    probability = np.zeros((feed.count, size)) if state.learner.loss.log_odds else None
    pairs = pairs_of(state.learner)
    shape = feed.count, len(pairs) or size, 1 + state.columns.features
    trace = np.zeros(shape) if history else None
    for stretch in stretches:
        rows, answers = stretch.rows, stretch.answers
        refused[rows] = np.isnan(answers[:, 0])
        is_answered = ~refused[rows] & bool(stretch.places)
        # A label that was only a guess at the time may never have come.
        words = [
            k if k is None else vocabulary.setdefault(k, len(vocabulary)) for k in stretch.places
        ]
        spoken = np.array([*words, None], np.float64)
        chosen[rows] = spoken[np.where(is_answered, answers[:, 0], -1).astype(np.intp)]
        if probability is not None:
            for k, label in enumerate(stretch.places):
                place = final_place.get(label, k ^ stretch.is_swapped)
                probability[rows, place] += answers[:, 1 + k]
            probability[rows][~is_answered] = np.nan
        if trace is not None and stretch.trace is not None:
            by_place = stretch.trace
            if by_place.shape[1] == 1 and not pairs:
                by_place = np.concatenate([-by_place, by_place], axis=1)
            trace[rows, : by_place.shape[1]] = by_place
    if probability is not None and order != list(range(size)):
        probability = probability[:, order]
    per_row: dict[str, Any] = {
        "prediction": predicted_labels(list(vocabulary), chosen),
        "probability": probability,
        "_labels": column,
    }
    if trace is not None and pairs:
        trace = _by_pair(order, pairs, trace.swapaxes(0, 1)).swapaxes(0, 1)
    elif trace is not None:
        trace = trace[:, order] if size > 2 else trace[:, 1]
    return Outcome(refused, per_row, trace)


def _labels(feed: EncodedBatch) -> Labels:
    assert feed.state.labels is not None
    return feed.state.labels
