"""Rolling and expanding regressions: weights, standard errors and a prediction for every row.

Each group has a fresh learner, and the groups share the cores.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from widrow.arrays import Floats, Integers, Mask
from widrow.errors import InputError, notify, quoted_list
from widrow.features.report import contrasts, named_features
from widrow.io.dates import Times, as_times
from widrow.io.objects import as_table, collected, like
from widrow.io.table import Table, no_such_column
from widrow.jit import Record, inline, kernel
from widrow.linalg.vectors import dot
from widrow.memory import require_memory
from widrow.models.batch import as_groups
from widrow.models.regressor import Regressor
from widrow.rules.base import Rule
from widrow.rules.core.learner import Learner, as_linear
from widrow.rules.core.rows import Batch, as_dense, is_usable
from widrow.rules.protocols import Timed, covariance_of, unshrunk
from widrow.rules.registry import check_for_tables, chosen_rule
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.rls import RLS
from widrow.rules.rls.statistics import StatsStack
from widrow.rules.rls.window import in_whole_ticks
from widrow.settings import validate, whole
from widrow.threads import in_order

_TASK_ROWS = 16_000


def rolling(
    frame: Any,
    target: str,
    features: str | Iterable[str],
    rule: Rule | str | None = None,
    *,
    by: str | Iterable[str] | None = None,
    time: str | None = None,
    delay: int = 0,
    intercept: bool = True,
    sample_weight: str | None = None,
    min_rows: int = 0,
) -> Any:
    """Regress `target` on `features` afresh at every row, and return a frame of the same kind.

    Args:
        rule: None is `RLS()`, whose window expands. `RLS(window=60)` rolls it.
        by: Columns whose values make groups, each with a regression of its own.
        time: A column of dates or numbers that orders the rows. With dates, a window or a
            half-life may be a duration: `RLS(window="30d")`.
        delay: A target becomes known this many of its group's rows later.
        sample_weight: The column of the rows' precisions, as in weighted least squares.
        min_rows: A regression gives no results while it has fewer rows than this.

    Row for row, the result has the `by` and `time` columns, `prediction`, `error`, `bias`,
    `bias_std_error`, each feature's `NAME_weight` and `NAME_std_error`, and `r_squared`. Row i's
    weights include row i - delay, and are missing until the rows determine them all. Its
    prediction comes before that update.

    >>> frame = {"x": [0, 1, 2, 3, 4], "y": [1, 3, 5, 10, 15]}
    >>> rolling(frame, "y", "x", wd.RLS(window=2))["x_weight"]
    array([nan,  2.,  2.,  5.,  5.])
    """
    table = as_table(rows := collected(frame))
    if table.present is not None or not table.is_named:
        raise InputError("rolling takes a data frame, or a dict of columns.")
    features, by = _names(features), _names(by)
    target, (time, weight) = (
        str(target),
        (k if k is None else str(k) for k in (time, sample_weight)),
    )
    for name in (target, time, weight, *features, *by):
        if name is not None and name not in table.columns:
            raise no_such_column(name, table.columns)
    if target in features:
        raise InputError("The target can't be one of the features too.", column=target)
    plan = Plan(chosen_rule(rule, RLS(), None), by, time, delay, min_rows)
    y, weights = table.select([target]), table.select([weight]) if weight else None
    found = history(table, features, y, weights, plan, intercept=intercept)
    result = like(rows, found.columns, plan.keys)
    return result.lazy() if type(frame).__name__ == "LazyFrame" else result


def _names(given: Any) -> list[str]:
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    return [] if given is None else [str(given)] if is_one else list(dict.fromkeys(map(str, given)))


@dataclass(frozen=True)
class Plan:
    rule: Rule
    by: list[str]
    time: str | None
    delay: int
    min_rows: int = 0

    def __post_init__(self) -> None:
        validate(self, delay=whole(0), min_rows=whole(0))
        self.rule.check_streams()
        check_for_tables(self.rule)
        if isinstance(window := getattr(self.rule, "window", None), int) and window < self.min_rows:
            raise InputError(f"A window of {window:,} never has `min_rows` rows. Lower that.")

    @property
    def keys(self) -> list[str]:
        """The columns that say which row is which."""
        return list(dict.fromkeys([*self.by, *filter(None, [self.time])]))


class History(NamedTuple):
    columns: dict[str, Floats]
    last_rows: Integers
    """Of each group."""
    learned: int
    refused: int
    gaps: dict[str, int]
    """The refused rows' missing numbers, by column."""


def history(
    table: Table, features: list[str], y: Any, weights: Any, plan: Plan, **options: Any
) -> History:
    """`options` are a regressor's, which here only turns the columns into features."""
    for name in "hashed", "text", "offset", "errors", "cluster":
        if options.get(name) not in (None, ()):
            raise InputError(f"`history`, `by` and `time` don't go with `{name}`. Drop one.")
    if options.get("lags") and (plan.by or plan.time):
        raise InputError("`lags` follow the file's rows, so they take no `by` or `time`.")
    options.setdefault("missing", "skip")  # even where a column starts with a long gap
    model = Regressor(RLS(l2=float(plan.rule.penalizes_products())), **options)
    feed, targets = model._feed(None, table.select(features), y, weights)
    columns, refused = feed.state.columns, feed.encoding.refused()
    gaps = feed.review(refused)
    times = as_times(table.columns[plan.time], plan.time) if plan.time else None
    order, starts = _sorted_by_group(table, plan.by, times)
    problem = replace(feed.state.problem(), tick=times and times.tick)
    sample = plan.rule.start(replace(problem, most_rows=1))
    as_linear(sample)
    sample.loss.check_targets(targets[:, 0], feed.state.target)

    given, combinations = as_dense(feed.batch(targets), problem.features), contrasts(columns)
    named = [("bias", -1), *named_features(columns)]
    shown = [j for j in range(not problem.intercept, len(named)) if combinations[j].any()]
    # A level that has yet to come, or never does, leaves the other weights as good as they were.
    numeric = {*columns.number_features()}
    is_required = np.array([named[j][1] in numeric for j in shown], np.bool_)
    require_memory(16 * len(shown) * len(order), "This history", "Use fewer features or rows.")
    results = np.empty((2 + 2 * len(shown), len(order)))
    settings = plan.delay, plan.min_rows, model._options.frequency_weights
    recorder = Recorder(*settings, combinations[shown], is_required, results)

    def roll(places: Integers) -> Mask:
        ticks = times.values[places] if times and times.tick else np.zeros(len(places), np.int64)
        most_rows = _most_rows(ticks, plan.rule.duration(), problem.tick)
        learner, batch = plan.rule.start(replace(problem, most_rows=most_rows)), given.take(places)
        if isinstance(ending := recorder.roll(unshrunk(learner), batch, ticks, places), int):
            error = plan.rule.divergence(learner, batch, ending)
            error.row = int(places[ending])
            raise error
        return ending

    # Threads take runs of groups: neighbours' rows may interleave, and so share cache lines.
    groups = [order[start:stop] for start, stop in pairwise(starts)]
    size = 1 + _TASK_ROWS * len(groups) // max(len(order), 1)
    shares = in_order(lambda k: list(map(roll, groups[k : k + size])), range(0, len(groups), size))
    names = [named[j][0] for j in shown]
    _notice_undetermined(np.reshape([*chain(*shares)], (len(groups), len(shown))), names)

    found = {"prediction": results[0], "error": targets[:, 0] - results[0]}
    for j, name, weight, error in zip(shown, names, results[1:-1:2], results[2::2], strict=True):
        if f"{name}_std_error" in found:
            raise InputError("Its results would clash with another's. Rename it.", column=name)
        found[f"{name}_weight" if j else "bias"], found[f"{name}_std_error"] = weight, error
    found["r_squared"] = results[-1]
    for name in found.keys() & plan.keys:
        raise InputError("A result has this name too. Rename the column.", column=name)
    return History(found, order[starts[1:] - 1], int(feed.learned.sum()), len(refused), gaps)


def _notice_undetermined(is_undetermined: Mask, names: list[str]) -> None:
    """Say so if most groups end with a weight that their rows don't determine."""
    if stuck := [
        name
        for name, column in zip(names, is_undetermined.T, strict=True)
        if 2 * column.sum() > len(column)
    ]:
        listed = quoted_list(stuck, 5)
        notify(
            f"At their end, most regressions can't determine {listed}, so they have NaN."
            " Look for a feature that is constant or repeats others, or for too few rows."
        )


def _most_rows(ticks: Integers, seconds: float | None, tick: float | None) -> int:
    if seconds is None or tick is None:
        return len(ticks)
    ticks = ticks - ticks[0]
    oldest = np.searchsorted(ticks, ticks - in_whole_ticks(seconds / tick), side="right")
    return int((np.arange(1, len(ticks) + 1) - oldest).max())


def _sorted_by_group(table: Table, by: list[str], times: Times | None) -> tuple[Integers, Integers]:
    """Return the rows by group and then by time, and where each group starts and the last ends."""
    order, groups = np.arange(table.length), np.zeros(table.length, np.int64)
    if times and (times.values[1:] < times.values[:-1]).any():
        order = np.argsort(times.values, kind="stable")
    for name in by:
        coded = as_groups(table.columns[name], name)
        first = {value: code for code, value in enumerate(coded.values)}  # values may repeat
        codes = np.array([first[value] for value in coded.values], np.int64)[coded.codes]
        groups = np.unique(groups, return_inverse=True)[1] if name != by[0] else groups
        groups = groups * len(coded.values) + codes
    # NumPy sorts short integers by radix.
    keys = groups.astype(np.min_scalar_type(groups.max(initial=0)))
    order = order[np.argsort(keys[order], kind="stable")]
    return order, np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))


@dataclass
class NoClock(Record):
    """Stands in for a learner that is not `Timed`."""

    @inline
    def elapse(self, now: int) -> None:
        pass


@dataclass
class Recorder(Record):
    """What is wanted of each row, and the table that takes it. Threads may share one."""

    delay: int
    min_rows: int
    frequency_weights: bool
    contrasts: Floats
    is_required: Mask
    """Whether the other coefficients are undefined while this one is not estimable."""
    results: Floats
    """The predictions, then each contrast's estimates and standard errors, and last R²."""

    def roll(self, learner: Learner, batch: Batch, ticks: Integers, places: Integers) -> Mask | int:
        """Fill in these places. Return the contrasts left undetermined, or a row that diverged."""
        covariance = None if learner.no_std_errors_reason() else covariance_of(learner)
        covariance = covariance or Covariance.of(StatsStack.start(0, 1))
        covariance.frequency_weights = self.frequency_weights
        w, variances = np.empty((1, self.contrasts.shape[1])), np.zeros(len(self.contrasts))
        clock = learner if isinstance(learner, Timed) else NoClock()
        row = _roll(self, learner, clock, covariance, batch, ticks, places, w, variances)
        return row if row < len(places) else np.isinf(variances)

    @inline
    def record(
        self, place: int, rows: float, w: Floats, variances: Floats, noise: float, r_squared: float
    ) -> None:
        is_undefined = rows < self.min_rows
        for j in range(len(variances)):
            is_undefined |= self.is_required[j] and variances[j] == math.inf
        for j in range(len(variances)):
            is_known = not is_undefined and variances[j] != math.inf
            self.results[1 + 2 * j, place] = dot(w, self.contrasts[j]) if is_known else math.nan
            self.results[2 + 2 * j, place] = np.sqrt(noise * variances[j]) if is_known else math.nan
        self.results[-1, place] = math.nan if is_undefined else r_squared


@kernel
def _roll(
    recorder: Recorder,
    learner: Learner,
    clock: Timed,
    covariance: Covariance,
    batch: Batch,
    ticks: Integers,
    places: Integers,
    w: Floats,
    variances: Floats,
) -> int:
    """Return the row that diverged, or the row count."""
    has_errors, delay = covariance.stats.size() > 0, recorder.delay
    rows, noise, r_squared = 0.0, math.nan, math.nan
    for i in range(len(places)):
        x, scores = batch.rows.row(i), batch.scores[i]
        is_known = (
            rows >= recorder.min_rows
            and is_usable(x)
            and not (has_errors and covariance.row_variance(x.values, learner.constant) == math.inf)
        )
        if is_known:
            learner.predict(x, scores)
        recorder.results[0, places[i]] = learner.loss.output(scores[0]) if is_known else math.nan
        if i >= delay:
            clock.elapse(ticks[i - delay])
            if not learner.step(batch, i - delay):
                return i - delay
        learner.all_coefficients(w)
        for j in range(len(variances) if has_errors else 0):
            variances[j] = covariance.variance(0, recorder.contrasts[j])
        rows = float(learner.rows[0])
        if has_errors:
            stats, noise = covariance.stats.of(0), covariance.noise(0)[0]
            rows = stats.row_count if covariance.has_likelihood else rows  # as a window holds them
            if covariance.has_likelihood or covariance.meat.is_kept():  # not a Kalman filter
                r_squared = 1 - stats.rss / np.float64(stats.total_squares())
        recorder.record(places[i], rows, w[0], variances, noise, r_squared)
    return len(places)
