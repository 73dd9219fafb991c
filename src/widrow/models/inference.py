"""A state's estimates with their errors, and intervals for its predictions."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any, cast

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import InputError, quoted
from widrow.features.columns import Columns
from widrow.features.report import contrasts, features_by_input, named_features, remark_on_unlisted
from widrow.losses import Poisson
from widrow.models.backtest import Backtest
from widrow.models.batch import EncodedBatch
from widrow.models.forecast import impulse_response
from widrow.models.state import State
from widrow.rules.core.learner import predict_batch
from widrow.rules.core.rows import dense_parts
from widrow.rules.protocols import HasCovariance, RemembersRows, covariance_of, pairs_of, unshrunk
from widrow.rules.rls.covariance import Covariance
from widrow.settings import brief
from widrow.summary import Summary, half_widths

_MOST_RANKED = 2_000
_ENOUGH_ORIGINS = 400


def summarize(state: State, estimates: Floats, outputs: Any, title: str) -> Summary:
    """`estimates` are as the user reads them, and `outputs` are the learner's behind their rows."""
    columns, learner, labels = state.columns, state.learner, state.labels
    first, named = int(not columns.options.intercept), named_features(columns)
    names = ["(bias)", *(name for name, _ in named)][first:]
    estimates, unlisted = np.split(estimates, [first + len(names)], axis=-1)
    classes = [labels.places[k] for k in labels.order()] if labels else []
    classes = classes[len(classes) == 2 :]
    if pairs_of(learner):
        classes = [f"{b} against {a}" for a, b in combinations(classes, 2)]
    has_r_squared = isinstance(learner, HasCovariance) and not labels
    summary = Summary(
        names=names,
        estimates=estimates[..., first:].copy(),
        std_errors=np.full(estimates[..., first:].shape, np.nan),
        r_squared=cast(HasCovariance, learner).r_squared() if has_r_squared else math.nan,
        _title=title,
        _groups=tuple(f"weight for {label}" for label in classes) or ("weight",),
        _classes=tuple(classes),
    )
    remarks = [remark_on_unlisted(columns, unlisted), reason := _no_errors_reason(state)]
    if covariance := _covariance(state):
        summary = _with_errors(summary, state, covariance, np.atleast_1d(outputs).astype(int))
        remarks += [] if reason else _remarks(summary, state, covariance)
    places = {feature: 1 - first + k for k, (_, feature) in enumerate(named)}
    return replace(
        summary,
        _by_column=_placed(features_by_input(columns), places),
        _levels=_placed(_lists_of_levels(columns), places),
        _remark=" ".join(filter(None, remarks)),
    )


def _placed(features: Mapping[str, Iterable[int]], places: dict[int, int]) -> dict[str, list[int]]:
    return {k: sorted(places[j] for j in each if j in places) for k, each in features.items()}


def _lists_of_levels(columns: Columns) -> dict[str, Iterable[int]]:
    return {"*".join(t.columns): t.features() for t in columns.indicators() if t.is_listed}


def _with_errors(summary: Summary, state: State, covariance: Covariance, outputs: Any) -> Summary:
    """Add the rank, and the error bars if they are valid."""
    shown = contrasts(state.columns)[-len(summary.names) :]
    is_reference, names = ~shown.any(axis=1), np.array(summary.names, object)
    by_output = [covariance.variances(int(k), shown) for k in outputs]
    variances, (_, noise, freedom, rank) = np.array([each[0] for each in by_output]), by_output[0]
    summary = replace(
        summary,
        rank=rank,
        dependent=names[np.isinf(variances).any(axis=0)].tolist(),
        _references=frozenset(names[is_reference]),
    )
    if _no_errors_reason(state):
        return summary
    stats, residuals = covariance.stats.of(0), state.residuals
    rows = stats.weight_sum if covariance.frequency_weights else stats.row_count
    # A label has no precision of its own, so its weights count as if they averaged 1.
    mean_weight = stats.weight_sum / rows if state.labels else 1.0
    is_known = np.isfinite(variances) & ~is_reference
    root = np.array([covariance.whiten(int(k), shown) for k in outputs])
    if state.columns.options.is_robust:
        root = root @ _square_root(residuals.meat)
        variances = (root**2).sum(axis=-1)
        is_known &= freedom > 0 and residuals.clusters != 1
        freedom = residuals.clusters - 1 if residuals.clusters and covariance.has_noise else freedom
    else:
        meat, variances = covariance.whitened_meat(), variances * (noise * mean_weight)
        root = (root if meat is None else root @ _square_root(meat)) * np.sqrt(noise * mean_weight)
    dispersion, is_fit = noise, residuals.fit_rows == state.learner.rows[0]
    if not covariance.has_noise:
        left = rows - rank if is_fit and rows > rank else math.nan
        dispersion = residuals.chi_square / mean_weight / left
    return replace(
        summary,
        std_errors=np.sqrt(np.where(is_known, variances, np.nan)).reshape(summary.estimates.shape),
        degrees_of_freedom=float(freedom),
        noise=math.sqrt(noise) if covariance.has_noise else math.nan,
        dispersion=float(dispersion),
        log_likelihood=_log_likelihood(state, covariance, rows) / float(mean_weight),
        _root=root,
        _is_joint=len(outputs) == 1 or state.learner.joint,
    )


def _square_root(matrix: Floats) -> Floats:
    """Return R, such that RRᵀ is this positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(np.where(values > 1e-14 * values.max(), values, 0.0)))


def _log_likelihood(state: State, covariance: Covariance, rows: float) -> float:
    stats, residuals = covariance.stats.of(0), state.residuals
    if not covariance.has_likelihood or covariance.stats.size() > 1:
        return math.nan
    if covariance.has_noise:  # Gaussian, at the maximum-likelihood variance
        precisions = 0.0 if covariance.frequency_weights else stats.log_weight_sum
        with np.errstate(divide="ignore"):
            return float(precisions - rows * (np.log(2 * math.pi * stats.rss / rows) + 1)) / 2
    if isinstance(state.learner.loss, Poisson):
        is_fit = residuals.fit_rows == state.learner.rows[0]
        return float(residuals.log_likelihood) if is_fit else math.nan
    return float(-stats.rss / 2)  # a fit under log loss leaves the deviance there


def summarize_used(state: State, estimates: Floats, outputs: Any, title: str) -> Summary:
    """As `summarize`, for a matrix so wide that only the columns with a weight are named."""
    used = np.flatnonzero(np.atleast_2d(estimates)[:, 1:].any(axis=0))
    narrow = copy.copy(state)
    narrow.columns = state.columns.copy()
    narrow.columns.widen(len(used))
    summary = summarize(narrow, estimates[..., np.append(0, 1 + used)], outputs, title)
    names = ["(bias)"] * state.columns.options.intercept + [f"x{j}" for j in used.tolist()]
    remark = f"Of {state.columns.features:,} features, those with a weight of 0 are not listed."
    places = {name: [k] for k, name in enumerate(names)}
    return replace(summary, names=names, _by_column=places, _remark=f"{remark} {summary._remark}")


def remark_on(state: State, title: str) -> Summary:
    """Return the summary of a learner that has no weights, with its columns' importances if any."""
    summary = Summary._of_remark(title, state.learner.no_std_errors_reason())
    if not isinstance(state.learner, RemembersRows):
        return summary
    groups = features_by_input(state.columns) if state.columns.matrix_width <= _MOST_RANKED else {}
    importances = state.learner.importances([*groups.values()])
    order, names = np.argsort(-importances, kind="stable"), list(groups)
    return replace(
        summary,
        names=[names[k] for k in order],
        estimates=importances[order] / (importances.sum() or 1.0),
        std_errors=np.full(len(names), np.nan),
        _heading="column",
        _groups=("importance",),
    )


def forecast_offsets(feed: EncodedBatch, level: float) -> Floats | None:
    """Return rows × (low, high) from a backtest, as distances from the forecasts.

    Return None if there are no lags, or while least squares does better by its formula.
    """
    state = feed.state
    if not (state.recent_rows and feed.cells.timeline):
        return None
    has_formula = state.learner.loss.in_target_units and not state.learner.no_std_errors_reason()
    if len((backtest := Backtest(state)).origins) < _ENOUGH_ORIGINS and has_formula:
        return None
    response, horizons = _response(feed)
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = backtest.quantiles(response, level)[horizons]
    offsets *= state.recent_rows.scale_of(feed.cells.timeline.series)[:, None]
    is_unknown = np.isnan(offsets).any(axis=1) | (feed.encoding.is_novel() & has_formula)
    offsets[is_unknown] = -math.inf, math.inf
    return offsets


def _response(feed: EncodedBatch) -> tuple[Floats, Integers]:
    """Return the lags' impulse response, and each row's horizon."""
    lags, line = feed.state.columns.lags, feed.cells.timeline
    if not (lags and line):
        return np.ones(1), np.zeros(feed.count, np.int64)
    batch = feed.batch(np.full((feed.count, 1), np.nan))
    return impulse_response(feed.state, batch, line), lags.horizons(line)


def prediction_intervals(feed: EncodedBatch, level: float) -> tuple[Floats, Floats]:
    """Return the low and high ends for each row. They lie about the unshrunk prediction."""
    learner, rule = unshrunk(feed.state.learner), brief(feed.state.rule)
    covariance = _covariance(feed.state)
    if not learner.loss.in_target_units:
        raise InputError(f"{rule} gives no intervals: they need the plain squared loss.")
    if covariance is None or learner.no_std_errors_reason():
        raise InputError(f"{rule} gives no intervals. {learner.no_std_errors_reason()}")
    reaches = [half_widths(np.empty(0), 1.0, level)]
    response, horizons = _response(feed)
    with np.errstate(over="ignore"):
        growth = np.cumsum(response**2)[horizons]
    predict_batch(learner, batch := feed.batch(np.zeros((feed.count, 1))))
    for start, part in dense_parts(batch, learner.dense_width, 1):
        rows = np.insert(part.matrix, 0, learner.constant, axis=1)
        variances, noise, freedom, _ = covariance.variances(0, rows)
        variances += growth[start : start + len(rows)]
        reaches.append(half_widths(np.sqrt(noise * variances), freedom, level))
    reach = np.concatenate(reaches)
    reach[feed.encoding.is_novel()] = math.inf
    centres = feed.with_offsets(batch).scores[:, 0]
    return centres - reach, centres + reach


def _covariance(state: State) -> Covariance | None:
    covariance = covariance_of(state.learner)
    if covariance:
        covariance.frequency_weights = state.columns.options.frequency_weights
    return covariance


def _no_errors_reason(state: State) -> str:
    learner, covariance = state.learner, covariance_of(state.learner)
    if reason := learner.no_std_errors_reason():
        return reason
    if state.labels and covariance and covariance.has_noise:
        return "Least squares on labels has no error bars. Newton has them after a fit."
    if state.columns.options.is_robust and len(learner.origin) > 1:
        return "There are robust errors for two classes only. Drop `errors` and `cluster`."
    if state.columns.options.is_robust and state.residuals.meat_rows != learner.rows[0]:
        return "Robust errors take a second pass over all the rows. For them, fit the rows at once."
    return ""


def _remarks(summary: Summary, state: State, covariance: Covariance) -> Iterator[str]:
    options, stats, clusters = (
        state.columns.options,
        covariance.stats.of(0),
        state.residuals.clusters,
    )
    unlisted = {*summary.dependent, *summary._references}
    missing = np.array(summary.names)[np.isnan(np.atleast_2d(summary.std_errors)[-1])]
    if clusters == 1:
        yield "All the rows are in one cluster, so there are no error bars."
    elif math.isnan(summary.degrees_of_freedom):
        yield "There are too few rows to measure the noise, so there are no error bars."
    elif covariance.meat.is_kept() and not unlisted.issuperset(missing):
        yield "A weight with no error bar has a feature that has hardly varied of late."
    elif clusters:
        name = quoted(state.columns.roles["cluster"])
        yield f"The errors allow for {int(clusters):,} clusters of {name}."
    elif options.errors:
        yield f"The errors are robust ones ({options.errors.upper()})."
    if summary.dependent and not covariance.has_noise:
        yield "A feature that separates some rows has no finite optimum, and is listed too."
    if stats.log_weight_sum and covariance.frequency_weights:
        yield "Each sample weight counts as that many rows."
    elif stats.log_weight_sum and (covariance.has_noise or state.labels):
        yield (
            "The sample weights are precisions, so each row counts once. If they are counts of"
            " rows, pass `frequency_weights=True`."
        )
    if not summary.r_squared > 1 - 1e-14:  # the residuals of an exact fit are only rounding
        yield from _diagnoses(summary, state, covariance)


def _diagnoses(summary: Summary, state: State, covariance: Covariance) -> Iterator[str]:
    """Say which assumptions of these error bars the residuals plainly break."""
    options, residuals = state.columns.options, state.residuals
    if options.cluster is not None or options.errors == "hac":
        return
    if correlation := residuals.autocorrelation():
        yield (
            f"The residuals are autocorrelated ({correlation:.2f} from one row to the next), so"
            ' these error bars are wrong. For rows in time order pass `errors="hac"`, and for rows'
            " in groups, `cluster`."
        )
    elif options.errors:
        return
    elif isinstance(state.learner.loss, Poisson):
        beyond_chance = 1 + 5 * math.sqrt(2 / covariance.stats.of(0).row_count)
        if summary.dispersion > max(1.3, beyond_chance):
            yield (
                f"The counts are overdispersed: they vary {summary.dispersion:.3g} times as much as"
                ' Poisson\'s would, so these error bars are too narrow. Pass `errors="hc1"`.'
            )
    elif covariance.has_noise and (row := residuals.unequal_by()) is not None:
        names = {1 + feature: quoted(name) for name, feature in named_features(state.columns)}
        cause = names.get(row, "the prediction")
        yield (
            f"The residuals are of unequal size (heteroscedastic), which goes with {cause},"
            ' so these error bars may mislead. Pass `errors="hc3"`.'
        )
