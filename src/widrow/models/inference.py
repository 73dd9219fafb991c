"""A state's estimates with their errors, and intervals for its predictions."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.features.report import contrasts, features_by_input, named_features, remark_on_unlisted
from widrow.models.batch import EncodedBatch
from widrow.models.forecast import compounded_noise
from widrow.models.state import State
from widrow.rules.core.learner import predict_batch
from widrow.rules.core.rows import dense_parts
from widrow.rules.protocols import HasCovariance, RemembersRows, covariance_of, pairs_of, unshrunk
from widrow.rules.rls.covariance import Covariance
from widrow.settings import brief
from widrow.summary import Summary, half_widths

_MOST_RANKED = 2_000
_LABELS = "Least squares on labels has no error bars. Newton has them after a fit."


def summarize(state: State, estimates: Floats, outputs: Any, title: str) -> Summary:
    """`estimates` are as the user reads them, and `outputs` are the learner's behind their rows."""
    columns, learner, labels = state.columns, state.learner, state.labels
    first = int(not columns.options.intercept)
    names = ["(bias)", *(name for name, _ in named_features(columns))][first:]
    estimates, slots = np.split(estimates, [first + len(names)], axis=-1)
    groups = ["weight"]
    if labels:
        classes = [labels.places[k] for k in labels.order()]
        groups = [f"weight for {label}" for label in classes[len(classes) == 2 :]]
        if pairs_of(learner):
            groups = [f"weight for {b} against {a}" for a, b in combinations(classes, 2)]
    errors, caveat = np.full(estimates.shape, np.nan), _caveat(state)
    r_squared = learner.r_squared() if isinstance(learner, HasCovariance) else math.nan
    found: dict[str, Any] = {"r_squared": math.nan if labels else r_squared}
    if evidence := _covariance(state):
        blends, rows = contrasts(columns), errors.reshape(-1, estimates.shape[-1])
        is_reference = np.count_nonzero(blends, axis=1) == 0
        for k, row in zip(np.atleast_1d(outputs), rows, strict=True):
            variances, noise, freedom, found["rank"] = evidence.variances(int(k), blends)
            if labels and not evidence.frequency_weights:  # a label has no precision of its own
                noise *= evidence.stats.of(0).weight_sum / evidence.stats.of(0).count
            is_known = np.isfinite(variances) & ~is_reference
            row[is_known] = math.nan if caveat else np.sqrt(noise * variances[is_known])
        found["_references"] = frozenset(np.array(names, object)[is_reference[first:]])
        found["dependent"] = np.array(names, object)[np.isinf(variances[first:])].tolist()
        if not caveat:
            found["degrees_of_freedom"] = freedom
            caveat = " ".join(_remarks(evidence, freedom, bool(np.isnan(variances).any())))
            found["noise"] = math.sqrt(noise) if evidence.has_noise else math.nan
    if unlisted := remark_on_unlisted(columns, slots):
        caveat = f"{unlisted} {caveat}"
    return Summary(
        names=names,
        estimates=estimates[..., first:].copy(),
        std_errors=errors[..., first:],
        _title=title,
        _groups=tuple(groups),
        _remark=caveat,
        **found,
    )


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


def prediction_intervals(feed: EncodedBatch, level: float) -> tuple[Floats, Floats]:
    """Return the low and high ends for each row. They lie about the unshrunk prediction."""
    learner, rule = unshrunk(feed.state.learner), brief(feed.state.rule)
    covariance = _covariance(feed.state)
    if not learner.loss.in_target_units:
        raise InputError(f"{rule} gives no intervals: they need the plain squared loss.")
    if covariance is None or learner.no_std_errors_reason():
        raise InputError(f"{rule} gives no intervals. {learner.no_std_errors_reason()}")
    reaches = [half_widths(np.empty(0), 1.0, level)]
    growth = compounded_noise(feed.state, feed.cells.timeline, feed.count)
    predict_batch(learner, batch := feed.batch(np.empty((feed.count, 1))))
    for start, part in dense_parts(batch, learner.dense_width, 1):
        rows = np.insert(part.matrix, 0, learner.constant, axis=1)
        variances, noise, freedom, _ = covariance.variances(0, rows)
        variances += growth[start : start + len(rows)]
        reaches.append(half_widths(np.sqrt(noise * variances), freedom, level))
    reach = np.concatenate(reaches)
    reach[feed.encoding.is_novel()] = math.inf
    return batch.scores[:, 0] - reach, batch.scores[:, 0] + reach


def _covariance(state: State) -> Covariance | None:
    covariance = covariance_of(state.learner)
    if covariance:
        covariance.frequency_weights = state.columns.options.frequency_weights
    return covariance


def _caveat(state: State) -> str:
    evidence = covariance_of(state.learner)
    is_misfit = state.labels is not None and evidence is not None and evidence.has_noise
    return state.learner.no_std_errors_reason() or _LABELS * is_misfit


def _remarks(evidence: Covariance, freedom: float, has_faded: bool) -> Iterator[str]:
    stats = evidence.stats.of(0)
    if math.isnan(freedom):
        yield "There are too few rows to measure the noise, so there are no error bars."
    elif has_faded:
        yield (
            "A weight with no error bar has all but stopped learning: of late its feature has"
            " hardly varied."
        )
    if stats.log_weight_sum and evidence.frequency_weights:
        yield "Each sample weight counts as that many rows."
    elif stats.log_weight_sum:
        yield (
            "The sample weights are precisions, so each row counts once. If they are counts of"
            " rows, pass `frequency_weights=True`."
        )
