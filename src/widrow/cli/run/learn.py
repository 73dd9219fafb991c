"""`widrow learn` in its three modes: online, batch and rolling."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from widrow.cli.learn import Request
from widrow.cli.messages import say, tracking, within
from widrow.cli.run.arguments import check_agreement, column_settings, declared_kinds, new_model
from widrow.cli.run.checkpoint import Checkpointer
from widrow.cli.run.columns import Roles, Target, choose_features, kinds_for, known_to
from widrow.cli.run.patterns import ADVICE, LatestErrors
from widrow.cli.run.report import (
    Columns,
    RollingResult,
    as_json,
    as_text,
    predicted,
    progressive,
    spelled_labels,
    weights_of,
    with_all_classes,
)
from widrow.cli.signals import Interrupted, surviving_broken_pipe, uninterrupted, unless_compiling
from widrow.errors import InputError, notify, plural, quoted
from widrow.features.one_hot import level_name
from widrow.io.block import Block, concatenate
from widrow.io.reader import Known, Reader, RowFilter
from widrow.io.table import Coded, Opaque, Table, as_coded, as_numbers
from widrow.io.values import Kind
from widrow.io.writer import Write, widening, write_all, writing
from widrow.models.classifier import Classifier
from widrow.models.load import Notes, load_for_tables, read_notes
from widrow.models.regressor import Regressor
from widrow.models.rolling import Plan, history
from widrow.models.run import Run
from widrow.models.second_pass import add_robust_errors
from widrow.models.tabular import Model, takes_matrix
from widrow.rules.registry import parse_rule

if TYPE_CHECKING:
    from widrow.plot.learning import Tally


_SHOWN_WEIGHTS = 100


def run(request: Request) -> None:
    chart = Chart(request.plot)
    outcome = _learn_files(request, chart)
    if isinstance(outcome, RollingResult):
        text = outcome.as_json() if request.json else outcome.as_text()
    else:
        chart.save(outcome)
        text = as_json(outcome) if request.json else as_text(outcome, _SHOWN_WEIGHTS)
        is_default = outcome.settings["rule"] is None and not request.json
        if is_default and chart.latest.are_patterned(outcome.rows_seen):
            text += f"\n\n{ADVICE}"
    print(text, file=sys.stderr if "-" in (request.predictions, request.history) else sys.stdout)


def _learn_files(request: Request, chart: "Chart") -> Model | RollingResult:
    """Return the trained model, or the result of a rolling regression."""
    saved, notes = _resumed(request)
    wanted = request.target or (saved.target_name if saved else None)
    is_whole = bool(request.rolling) or request.batch or request.history is not None
    with Reader(request.files, wanted, request.dialect, is_live=not is_whole) as reader:
        if (wanted := wanted or reader.sparse_target) is None:
            raise InputError("Name the column to predict with `target`.")
        name, by = reader.find(wanted), list(map(reader.find, request.by))
        weight, time = (k and reader.find(k) for k in (request.sample_weight, request.time))
        found = _found_in_target(reader, name, is_rolling=bool(request.rolling))
        if name in (*by, time) or weight in by:
            raise InputError("The target or the weight can't give the groups, or the time, too.")
        keys = [key for key in (*by, time) if key and key not in map(reader.find, request.features)]
        sparse, taken = _is_sparse(request, reader, saved), [*filter(None, [name, weight]), *keys]
        if saved is not None:
            check_agreement(request, reader, saved)
        features = {} if sparse else _features(request, reader, taken, saved, notes)
        features = {k: v for k, v in features.items() if v != "unused" or k not in (*by, time)}
        kinds: dict[str, Kind] = dict.fromkeys(by, "text")
        if time:
            is_number = reader.types[time].is_numeric and reader.kinds[time] != "date"
            kinds[time] = "number" if is_number else "date"
        kinds |= features | {name: _target_kind(request, saved, found)}
        if weight:
            kinds.setdefault(weight, "number")
        known = _known(request, reader, name, saved, notes)
        adds_columns = not request.features and (saved is None or notes.rows_read is not None)

        def blocks_of(reader: Reader) -> Iterator[Block]:
            rows = RowFilter(
                request.on_error == "skip", request.skip_rows, request.checkpoint_every
            )
            return reader.blocks(
                kinds,
                rows,
                known,
                sparse=sparse,
                adds_columns=adds_columns,
                keep=request.keep or (),
            )

        def calls() -> Iterator[tuple[Table, Table, Table | None]]:
            with Reader(request.files, wanted, request.dialect) as again:
                for column in kinds:
                    again.find(column)
                for block in blocks_of(again):
                    yield roles.of(block.table, model)

        blocks = blocks_of(reader)
        first: list[Block] = []
        while reader.first_rows is None:
            first += islice(blocks, 1)
        task = _task(request, saved)
        target = Target(name, task) if task else Target.guess(name, found, reader.first_rows)
        if isinstance(saved, Classifier):
            target.follow(saved.classes.tolist(), is_told=request.task is not None)
        model = saved or new_model(target.task, request.settings | column_settings(request, reader))
        roles = Roles(list(features), target, weight, kinds)
        checkpointer = Checkpointer(model, request, reader)
        options = model._options
        reads_again = options.is_robust and not (is_whole or model.rows_seen or options.delay)
        if reads_again and not reader.can_be_read_again:
            raise InputError(
                "`errors` and `cluster` read the rows twice, which a pipe doesn't allow."
                " Give a file, or pass `batch`."
            )
        with tracking(chain(first, blocks), "Reading" if is_whole else "Learning") as tracked:
            if is_whole:
                block = concatenate(tracked)
            else:
                stream(checkpointer, tracked, roles, chart)

    if reads_again:
        add_robust_errors(model, calls)
        checkpointer.finish()
    if not is_whole:
        return model
    if request.batch:
        fit(model, block, roles, request)
        checkpointer.finish()
    elif request.rolling:
        plan = Plan(model.rule, by, time, request.delay or 0, request.min_rows or 0)
        return roll(model, block, roles, request, plan)
    elif saved or sparse or target.task == "classify" or "start" in request.settings:
        stream(checkpointer, [block], roles, chart, request.history)
    else:
        stream(checkpointer, [block], roles, chart)
        roll(model, block, roles, request, Plan(model.rule, [], None, request.delay or 0))
    return model


def _resumed(request: Request) -> tuple[Model | None, Notes]:
    if (path := request.resume) is None:
        return None, Notes()
    model, notes = load_for_tables(path), read_notes(path)
    if (count := notes.rows_read) and count != request.skip_rows and "-" not in request.files:
        notify(
            f"{path} was saved after {count:,} rows of an unfinished run. If this is the same"
            f" input, pass `skip_rows={count}`."
        )
    return model, notes


def _found_in_target(reader: Reader, name: str, *, is_rolling: bool) -> Kind:
    """Return what the target holds. Numbers that resemble dates are numbers here."""
    kind, _, is_numeric = reader.types[name]
    if is_numeric and (kind == "date" or is_rolling):
        return "flag" if kind == "flag" else "number"
    if kind == "date":
        raise InputError("The target holds dates. Choose numbers or labels.", column=name)
    if is_rolling and kind == "text":
        raise InputError("`by`, `time` and `min_rows` need a target of numbers.", column=name)
    return kind


def _known(
    request: Request, reader: Reader, target: str, saved: Model | None, notes: Notes
) -> Known:
    """Return the spellings, of levels and of labels, that the saved model or the flags fix."""
    declared = declared_kinds(request, reader).keys() - map(reader.find, request.categorical)
    known = known_to(saved, notes) if saved else Known(exact=declared)
    labels = saved.classes.tolist() if isinstance(saved, Classifier) else request.classes
    return replace(
        known, levels={**known.levels, target: [k for k in labels if isinstance(k, str)]}
    )


def _is_sparse(request: Request, reader: Reader, saved: Model | None) -> bool:
    """Sparse rows stay so, unless a flag or the saved model goes by the names of columns."""
    makes_columns = {"degree", "lags"} & request.settings.keys()
    needs_columns = (
        request.names_columns or makes_columns or request.sample_weight or request.rolling
    )
    is_target = request.target is None or reader.find(request.target) == reader.sparse_target
    if reader.sparse_target is None or needs_columns or not is_target:
        return False
    return saved is None or takes_matrix(saved)


def _task(request: Request, saved: Model | None) -> str | None:
    if request.rolling and request.task == "classify":
        raise InputError("`by`, `time` and `min_rows` are for regression. Drop them, or `task`.")
    task = saved.task if saved else "regress" if request.rolling else request.task
    return task or ("classify" if "classes" in request.settings else None)


def _features(
    request: Request, reader: Reader, taken: list[str], saved: Model | None, notes: Notes
) -> dict[str, Kind]:
    if saved is not None and (saved.rows_seen or saved.input_columns):
        late = [name for name in notes.empty_columns or () if name in reader.kinds]
        return dict.fromkeys(late, "empty") | kinds_for(saved)  # type: ignore[return-value]
    declared = {} if saved else declared_kinds(request, reader)
    kinds = choose_features(reader, taken, request.features, request.ignore, declared)
    if not (kinds or "lags" in request.settings):
        raise InputError("No column is left to learn from. Check `separator` and `ignore`.")
    for name in () if _learns_dates(request) else kinds.keys() - declared.keys():
        kinds[name] = "unused" if kinds[name] == "date" else kinds[name]
    return kinds


def _learns_dates(request: Request) -> bool:
    """Whether the rule uses dates unasked. If not, they needn't be parsed."""
    rule = request.rule and parse_rule(request.rule)
    return getattr(rule, "takes_raw_columns", False)


def _target_kind(request: Request, saved: Model | None, found: Kind) -> Kind:
    """A target that was taken for two classes is read as numbers, on resuming as at first."""
    is_told = request.task is not None or "classes" in request.settings
    has_text = isinstance(saved, Classifier) and saved.classes.dtype.kind not in "if"
    is_guessed = found == "number" and not (is_told or has_text)
    return "number" if is_guessed or _task(request, saved) == "regress" else "text"


def stream(
    checkpointer: Checkpointer,
    blocks: Iterable[Block],
    roles: Roles,
    chart: "Chart",
    history: str | None = None,
) -> None:
    """Learn and save. A `history` takes a single block, as a later one might bring new columns."""
    model, request = checkpointer.model, checkpointer.request
    before = model._rows_taken
    with ExitStack() as holding, ExitStack() as outputs:
        path, write, may_grow = request.predictions, None, model.settings.get("classes", 0) is None
        if path is not None:
            output = widening(path, partial(with_all_classes, model)) if may_grow else writing(path)
            write = outputs.enter_context(output)
        tally = _OnlinePass(model, roles, checkpointer, write, history, chart)
        try:
            with surviving_broken_pipe() if request.save else nullcontext():
                for block in blocks:
                    with within(block):
                        tally.learn(block)
            holding.enter_context(uninterrupted())
        except (InputError, OSError, MemoryError, Interrupted) as stop:
            holding.enter_context(uninterrupted())
            if checkpointer.rescue(stop) and not isinstance(stop, OSError):
                outputs.close()  # the predictions so far go with the model so far
            raise
        say_left_out(tally.total, model._rows_taken - before, tally.skipped, tally.gaps, roles)
        if model._rows_taken and not model.rows_seen:
            raise InputError("The rows end before the first target is known. Shorten the `delay`.")
        if not model.rows_seen:
            raise InputError(
                "No row has both a target and all its numbers, so nothing was learned."
            )
        checkpointer.finish()
    if roles.target.is_sorted:
        say(
            "Note: The rows are sorted by class, so the scores of one pass are misleading."
            " Pass `batch` to fit them all at once."
        )


@dataclass
class _OnlinePass:
    model: Model
    roles: Roles
    checkpointer: Checkpointer
    write: Write | None
    history: str | None
    chart: "Chart"
    total: int = 0
    skipped: int = 0
    gaps: Counter[str] = field(default_factory=Counter)

    def learn(self, block: Block) -> None:
        """The model refuses a whole call for one bad row, so then give it the rows above that."""
        try:
            self._learn_all(block)
        except InputError as error:
            if error.row and error.row < block.table.length and self.history is None:
                self.learn(block.before(error.row))
            raise

    def _learn_all(self, block: Block) -> None:
        model = self.model
        with uninterrupted():  # the model, the predictions and the count must agree
            X, y, weights = self.roles.of(block.table, model)
            with unless_compiling():
                run = model.learn(X, y, sample_weight=weights, history=self.history is not None)
            model._count_skipped(block.rows_read - block.table.length)
            self.total, self.skipped = self.total + block.table.length, self.skipped + run.skipped
            self.gaps.update(run.skipped_by_column)
            self.chart.add(X, run)
            try:
                if self.write:
                    self.write(block.realign(progressive(model, run)))
            finally:
                self.checkpointer.advance(block.rows_read)
        if self.history is not None and model.rows_seen:
            write_all(self.history, block.realign(progressive(model, run) | weights_of(model, run)))


def say_left_out(total: int, learned: int, skipped: int, gaps: Counter[str], roles: Roles) -> None:
    if skipped:
        listed = ", ".join(f"{quoted(name)} ({n:,})" for name, n in gaps.most_common(5))
        where = f" from {listed}{', ...' if len(gaps) > 5 else ''}" if gaps else ""
        remedy = 'To keep such rows, pass `missing="mean"` or `ignore`.'
        if gaps and all(re.fullmatch(r"lag\d+", k) and k not in roles.features for k in gaps):
            remedy = "Their lags reach before the first row, or to a missing target."
        say(f"Note: Skipped {plural(skipped, 'row')} with a number missing{where}. {remedy}")
    if unlearned := total - skipped - learned:
        reason = "no target, or a weight of 0" if roles.weight else "no target"
        say(f"Note: Predicted but did not learn {plural(unlearned, 'row')} with {reason}.")


def fit(model: Model, block: Block, roles: Roles, request: Request) -> None:
    with within(block):
        X, y, weights = roles.of(block.table, model)
        model.fit(X, y, sample_weight=weights, **request.fitting)
    gaps = {k: int(np.isnan(v).sum()) for k, v in X.columns.items() if isinstance(v, np.ndarray)}
    say_left_out(X.length, model.rows_seen, model.rows_skipped, +Counter(gaps), roles)
    model._count_skipped(block.rows_read - block.table.length)
    say("Note: The scores are on the training rows, so new rows will do somewhat worse.")
    if request.predictions is not None:
        if isinstance(model, Regressor):
            targets = as_numbers(y.columns[roles.target.name], None, "")
            columns = {"prediction": model._fitted(X, targets)}
            columns["error"] = targets - columns["prediction"]
        else:
            columns = predicted(model, X)
            columns["label"] = spelled_labels(as_coded(y.columns[roles.target.name], None))
        write_all(request.predictions, block.realign(columns))


def roll(model: Model, block: Block, roles: Roles, request: Request, plan: Plan) -> RollingResult:
    """Run a rolling regression with the settings of `model`, which is left untouched."""
    settings = {name: value for name, value in model.settings.items() if name != "rule"}
    if settings["start"] is not None or (request.rolling and settings["missing"] == "mean"):
        raise InputError('A rolling regression takes neither `start` nor `missing="mean"`.')
    with within(block):
        _, y, weights = roles.of(block.table, model)
        found = history(block.table, roles.features_in(block.table), y, weights, plan, **settings)
    if request.rolling:
        say_left_out(block.table.length, found.learned, found.refused, Counter(found.gaps), roles)
    if not found.learned:
        raise InputError("No row has both a target and all its numbers, so nothing was learned.")
    keys = _keys_of(block.table, plan)
    shown = {name: cells for name, cells in keys.items() if name not in block.verbatim}
    if request.history is not None:
        write_all(request.history, block.realign(shown | found.columns))
    if request.predictions is not None and request.rolling:
        answers = {name: found.columns[name] for name in ("prediction", "error")}
        write_all(request.predictions, block.realign(shown | answers))
    found = found._replace(refused=found.refused + block.rows_read - block.table.length)
    return RollingResult(roles.target.name, plan, found, keys)


def _keys_of(table: Table, plan: Plan) -> Columns:
    """Return the group and time columns as text."""
    found = {}
    for name in plan.keys:
        if isinstance(column := table.columns[name], Opaque) and isinstance(column.cells, Coded):
            column = column.cells
        if isinstance(column, Opaque):
            found[name] = np.where(np.isnat(column.cells), np.array(None), column.cells.astype(str))
        else:
            coded = as_coded(column, name)
            found[name] = np.array([level_name(v) or None for v in coded.values], object)[
                coded.codes
            ]
    return found


class Chart:
    """What is kept of the errors, in bounded memory: the latest, and the curve for --plot."""

    def __init__(self, path: str | None) -> None:
        self._path, self.latest = path, LatestErrors()
        self._tally: Tally | None = None
        if path is not None:
            from widrow.plot.canvas import picture_format

            picture_format(path)

    def add(self, X: Table, run: Run) -> None:
        self.latest.add(X, run)
        if self._path is not None:
            self._tally = run._tallied(self._tally)

    def save(self, model: Model) -> None:
        if self._path is not None and self._tally is not None:
            from widrow.plot.canvas import save

            draw = partial(self._tally.draw, title=model._title())
            save(self._path, draw, figsize=(8, 4.5), layout="tight")
