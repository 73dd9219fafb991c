"""All that a model has learned. A call works on a copy, and keeps it only if it succeeds."""

import copy
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features import kinds
from widrow.features.columns import Columns
from widrow.features.missing import Means
from widrow.features.options import Options
from widrow.features.report import named_features
from widrow.features.terms import UNLIMITED, Bag, Indicator
from widrow.jit import Record
from widrow.memory import require_memory
from widrow.models.backlog import Backlog
from widrow.models.base import Header
from widrow.models.labels import Labels, check_savable
from widrow.models.metrics import ClassScorer, RegressionScorer, Scorer
from widrow.models.recent_rows import RecentRows
from widrow.models.residuals import Residuals
from widrow.persist.schema import Arrays, fill, learned_arrays, to_arrays
from widrow.rules.base import Rule
from widrow.rules.core.learner import Learner, Problem, RawLayout, as_linear, write_coefficients
from widrow.rules.core.rows import FEW_FEATURES, LARGEST
from widrow.rules.protocols import AddsClasses
from widrow.rules.registry import parse_rule, spelled
from widrow.settings import brief, optional, whole

_WORDS_PER_ROW = 128
_WIDE, _SMALLER = 100_000, "Drop the empty columns, or hash them into fewer."


@dataclass
class State:
    """The columns and labels so far, and a learner and a head that are sized to them."""

    rule: Rule
    columns: Columns
    labels: Labels | None
    """None for a regressor."""
    is_sparse: bool
    start: Floats | None
    target: str | None = None
    rows_fitted: int = 0
    """How many of the rows in the metrics were scored after they were learned."""
    capacity: int = 0
    """As in `Problem`."""
    exact_features: int | None = None
    """While a default rule is exact, the features that a fit gave it. Else None."""
    learner_width: int = UNLIMITED
    """The most features for the learner, in the one call that may outgrow it. See `hand_over`."""
    backlog_room: int = 0
    """With a `delay`, the entries that each row of the backlog has room for."""
    backlog_labels: tuple[Any, ...] = ()
    """With a `delay`, the labels that have come to the backlog, whether or not they are classes."""

    def __post_init__(self) -> None:
        self._started_as: tuple[Rule, Problem] | None = None
        self._build()

    def copy(self, *, for_one_row: bool = False) -> "State":
        """One row is refused before it changes a learner of raw columns. So for one row, the copy
        can share that learner, whose arrays are too large to copy for each unusual row."""
        twin = copy.copy(self)
        twin.columns = self.columns.copy()
        twin.labels = self.labels and replace(self.labels, places=list(self.labels.places))
        if not (for_one_row and self.columns.space.is_raw):
            twin._started_as = None
        twin.learner_width = UNLIMITED
        twin.resize(shares=for_one_row)
        return twin

    @property
    def rows_taken(self) -> int:
        """The rows that have been learned, or will be once their targets are known."""
        return self.head.rows + (int(np.count_nonzero(self.backlog.weights)) if self.backlog else 0)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return every array that has learned something, by its attribute path."""
        found = (learned_arrays(record, name) for name, record in self._records().items())
        return {path: array for arrays in found for path, array in arrays.items()}

    def to_file(self) -> tuple[Header, Arrays]:
        """Return the header's `state`, and the arrays. Older files lack the keys added since."""
        if self.columns.space.reserved:
            return self.copy().to_file()  # a copy has no spare features
        columns, arrays = kinds.to_file(self.columns)
        header = {
            "rule": spelled(self.rule),
            "is_sparse": self.is_sparse,
            "target": self.target,
            "rows_fitted": self.rows_fitted,
            "capacity": self.capacity,
            "exact_features": self.exact_features,
            "labels": self.labels and self.labels.to_header(),
            "columns": columns,
        }
        if self.backlog:
            check_savable(self.backlog_labels)
            header["backlog"] = {"room": self.backlog_room, "labels": self.backlog_labels}
        arrays |= to_arrays(self._records())
        if self.start is not None:
            arrays["start"] = self.start
        return header, arrays

    @classmethod
    def from_file(cls, header: Header, arrays: Arrays, options: Options) -> "State":
        """Undo `to_file`."""
        backlog = header.get("backlog", {"room": 0, "labels": ()})
        state = cls(
            rule=parse_rule(header["rule"]),
            columns=kinds.from_file(header["columns"], arrays, options),
            labels=None if header["labels"] is None else Labels.from_header(header["labels"]),
            is_sparse=bool(header["is_sparse"]),
            start=arrays.get("start"),
            target=header["target"],
            rows_fitted=int(header["rows_fitted"]),
            capacity=int(header["capacity"]),
            exact_features=optional(whole(0))("exact_features", header.get("exact_features")),
            backlog_room=whole(0)("room", backlog["room"]),
            backlog_labels=tuple(backlog["labels"]),
        )
        fill(state._records(), arrays)
        state.learner.check_state()
        if state.recent_rows:
            state.recent_rows.check_state(state.columns.features)
        if state.backlog:
            labels = len(state.backlog_labels) if state.labels else None
            state.backlog.check_state(state.columns.features, labels)
        return state

    def resize(self, *, shares: bool = True) -> None:
        """Move to arrays that fit the columns and labels. What is new starts untouched."""
        old = self.arrays()
        self._build(_size(old))
        for name, array in self.arrays().items():
            is_same = name.startswith("learner.") and array.shape == old[name].shape
            if shares and is_same and self.columns.space.is_raw:
                path, _, last = name.rpartition(".")
                setattr(attrgetter(path)(self), last, old[name])
            elif array is not old[name]:
                common = tuple(map(slice, np.minimum(array.shape, old[name].shape)))
                array[common] = old[name][common]

    def restart_learner(self) -> None:
        """Start afresh under a rule with no error bars. The scores so far are kept."""
        self.learner: Learner = _started(self.rule, self.problem())
        self.residuals = Residuals.start(0, is_robust=False)

    def add_class(self, label: Any) -> bool:
        """Make room for an unforeseen label. Return whether the first two changed places."""
        assert self.labels is not None
        if self.labels.vacant is not None:
            swapped = self.labels.fill_vacancy(label)
            self.resize()
            if swapped:
                assert isinstance(self.head, ClassScorer)
                self.head.swap_classes()
                self._adding_classes().negate_output(0)
            return swapped
        before, k = learned_arrays(self.learner, ""), len(self.labels.places)
        self.labels.places.append(label)
        self.resize()
        if k == 2:  # the one neuron scored class 1, and its mirror image scores class 0
            for name, array in learned_arrays(self.learner, "").items():
                if (len(before[name]), len(array)) == (1, 3):
                    array[1] = array[0]
            self._adding_classes().negate_output(0)
        self._adding_classes().add_class(k)
        return False

    def _adding_classes(self) -> AddsClasses:
        if not isinstance(self.learner, AddsClasses):
            raise InputError(f"{brief(self.rule)} can't add a class. List them all in `classes`.")
        return self.learner

    def target_range(self) -> tuple[float, float]:
        """Return the least and the greatest number that may be learned as a target."""
        low, high = self.learner.loss.target_range
        return max(low, -LARGEST), min(high, LARGEST)

    def coefficients(self) -> Floats:
        """Return outputs × (1 + features), in the learner's order."""
        out = np.empty((len(self.learner.origin), 1 + self.columns.space.width))
        write_coefficients(as_linear(self.learner), out)
        return out[:, : 1 + self.columns.features]

    def problem(self) -> Problem:
        options, labels = self.columns.options, self.labels
        return Problem(
            features=min(self.columns.space.width, self.learner_width),
            outputs=labels.outputs if labels else 1,
            classifies=labels is not None,
            intercept=options.intercept,
            standardize=options.standardize,
            sparse=self.is_sparse,
            hashed=options.hashes,
            layout=self._raw_layout() if self.columns.space.is_raw else None,
            # Products measured from one row overlap more than those from the middle.
            spread=2.0 if options.centres_products else 1.0,
            start=self.start,
            capacity=self.capacity,
            delay=options.delay,
        )

    def _raw_layout(self) -> RawLayout:
        """Past its first few columns, a sparse matrix is taken for counts of words."""
        columns, roles = self.columns, np.full(self.columns.space.width, -1, np.int32)
        width = min(columns.matrix_width, FEW_FEATURES if self.is_sparse else len(roles))
        numbers = sorted(columns.monomials().values()) or list(range(width))
        indicators, bags = columns.of_kind(Indicator), columns.of_kind(Bag)
        runs = (term.features() for term in (*indicators, *bags))
        # Features are numbered as they appear, so this order of the sources never changes.
        sources = {min(run[:1] if isinstance(run, range) else run): run for run in runs if run}
        for source, (first, run) in enumerate(sorted(sources.items())):
            roles[slice(first, run.stop) if isinstance(run, range) else run] = ~source
        roles[numbers] = range(len(numbers))
        has_words = bool(bags) or columns.matrix_width > len(numbers)
        return RawLayout(roles, len(indicators) + _WORDS_PER_ROW * has_words, columns.keeps_gaps)

    def _records(self) -> dict[str, Record]:
        scoring = {"metrics": self.head, "residuals": self.residuals}
        optional = {"backlog": self.backlog, "recent_rows": self.recent_rows}
        present = {key: record for key, record in optional.items() if record}
        return {"learner": self.learner, "imputer": self.means, **scoring, **present}

    def _build(self, copied_bytes: int = 0) -> None:
        options, labels = self.columns.options, self.labels
        self.columns.check_size(labels.outputs if labels else 1)
        problem = self.problem()
        if (wanted := (self.rule, replace(problem, start=None))) != self._started_as:
            if copied_bytes:
                require_memory(copied_bytes, "A working copy of the model", _SMALLER)
            self.learner = _started(self.rule, problem)
            self._started_as = wanted
        self.means = Means.start(self.columns.numeric_count * options.imputes)
        width = 1 + self.learner.dense_width if self.rule.shard_solver() else 0
        self.residuals = Residuals.start(width, is_robust=options.is_robust)
        self.backlog = Backlog(options.delay, self.backlog_room) if options.delay else None
        self.recent_rows = RecentRows(self.columns) if self.columns.lags else None
        self.head: Scorer = RegressionScorer.start()
        if labels:
            odds, joint = self.learner.loss.log_odds, self.learner.joint
            self.head = ClassScorer.start(len(labels.places), labels.is_alone, odds, joint)


def _started(rule: Rule, problem: Problem) -> Learner:
    """Start a learner. If a wide one doesn't fit, scale up a narrow one to say what it needs."""
    try:
        return rule.start(problem)
    except MemoryError:
        if problem.features < _WIDE:
            raise
    narrow = rule.start(replace(problem, features=problem.features // 100, start=None))
    size = 100 * _size(learned_arrays(narrow, ""))
    require_memory(2 * size, f"A model of {problem.features:,} features, with its copy,", _SMALLER)
    raise MemoryError


def _size(arrays: dict[str, NDArray[Any]]) -> int:
    return sum(array.nbytes for array in arrays.values())


def arranged_start(columns: Columns, outputs: int) -> Floats | None:
    """Return the user's `start` as outputs × (1 + features), in the learner's order."""
    options = columns.options
    if options.start is None:
        return None
    columns.check_size(outputs)
    if columns.categories or options.hashes or options.missing == "indicator":
        raise InputError(
            "`start` needs numeric columns: levels and flags are not known in advance."
        )
    given, order = np.atleast_2d(options.start), [j for _, j in named_features(columns)]
    places = [0] * options.intercept + [1 + j for j in order]
    if given.shape != (outputs, len(places)):
        layout = "the bias, then a weight" if options.intercept else "a weight"
        rows = f", in a row for each of {outputs} classes" if outputs > 1 else ""
        raise InputError(
            f"`start` must hold {len(places)} numbers ({layout} for each feature){rows}."
        )
    start = np.zeros((outputs, 1 + columns.features))
    start[:, places] = given
    return start
