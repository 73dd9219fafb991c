"""After a call has learned its rows: robust errors, diagnostics, and rows that decide a weight."""

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import notify, quoted
from widrow.features.report import named_features
from widrow.jit import kernel
from widrow.linalg.minimum_norm import column_scales
from widrow.models.batch import EncodedBatch
from widrow.models.sandwich import Sandwich
from widrow.models.state import State
from widrow.rules.core.learner import as_linear, predict_batch
from widrow.rules.core.rows import Batch, dense_parts, is_usable
from widrow.rules.protocols import covariance_of, unshrunk
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.statistics import StatsStack

_FEW_ROWS = 30


def reviewable(state: State) -> Covariance | None:
    """Return the covariance, if it is that of one output's optimum over all the rows alike."""
    learner = state.learner
    if len(state.residuals.moments) == 0 or len(learner.origin) > 1:
        return None
    covariance = None if learner.no_std_errors_reason() else covariance_of(learner)
    return None if covariance and state.labels and covariance.has_noise else covariance


def review_fit(feed: EncodedBatch, batch: Batch) -> None:
    """The batch has every row, with the fitted learner's scores."""
    if covariance := reviewable(state := feed.state):
        sample_residuals(state, batch)
        if not covariance.has_noise:
            state.residuals.add_fit(state.learner.loss, batch)
            state.residuals.fit_rows = state.learner.rows[0]
        _notice_dominant_rows(feed, batch, covariance, 0)
        _make_robust(feed, batch, covariance)


def review_stream(
    feed: EncodedBatch, targets: Floats, predictions: Floats, rows_before: int
) -> None:
    """Each of a regressor's predictions is from before its row was learned."""
    if covariance := reviewable(state := feed.state):
        batch = feed.batch(targets)
        batch.scores = (predictions - batch.offsets if len(batch.offsets) else predictions)[:, None]
        # The errors of the first rows are mostly those of the weights.
        settling = max(_FEW_ROWS + 3 * state.columns.features - rows_before, 0)
        sample_residuals(state, batch.part(min(settling, feed.count), feed.count))
        _notice_dominant_rows(feed, batch, covariance, rows_before)
        if state.columns.options.is_robust and not feed.cells.has_learned:
            predict_batch(unshrunk(state.learner), batch := feed.batch(targets))
            _make_robust(feed, batch, covariance)


def sample_residuals(state: State, batch: Batch) -> None:
    if len(batch.scores) >= _FEW_ROWS:
        shift = as_linear(state.learner).reference_row()
        shift = np.zeros(state.columns.features) if shift is None else shift
        has_counts = state.columns.options.frequency_weights
        state.residuals.sample(state.learner.loss, batch, shift, has_counts=has_counts)


def _make_robust(feed: EncodedBatch, batch: Batch, covariance: Covariance) -> None:
    if feed.state.columns.options.is_robust:
        sandwich = Sandwich(feed.state, covariance)
        sandwich.add(batch, feed.clusters())
        sandwich.finish()


def _notice_dominant_rows(
    feed: EncodedBatch, batch: Batch, covariance: Covariance, rows_before: int
) -> None:
    """Name each row that holds most of a numeric column's variance, and so decides its weight."""
    columns, stats, count = feed.state.columns, covariance.stats.of(0), len(batch.scores)
    if not feed.state.rule.can_merge() or stats.row_count < _FEW_ROWS:
        return
    if covariance.has_noise and count >= _FEW_ROWS:
        _notice_dominant_target(batch, stats.rss, rows_before)
    features = np.array([*columns.numeric.values()] or range(columns.matrix_width), np.int64)
    sums = np.zeros((5, len(features)))
    sizes, shares, rows, changes, _ = sums
    scratch = np.zeros((2, 1 + columns.features))
    # Such a row leaves the others well within a standard deviation of the mean. A sample shows
    # whether any column is like that, which spares most large batches a pass.
    for stride in dict.fromkeys([max(count // 512, 1), 1]):
        _measure_deviations(covariance.stats, batch, features, stride, scratch, sums)
        if not ((sizes < 0.72) | (shares > 0.5)).any():
            return
    # A flag that has been set only once is no fault. Its row has all of the variance but 1/rows.
    varies = (
        changes >= 10 if count >= _FEW_ROWS else shares < (1 - 1 / stats.row_count) * (1 - 1e-9)
    )
    for j in np.flatnonzero((shares > 0.5) & varies)[:3]:
        name = next(name for name, feature in named_features(columns) if feature == features[j])
        row = int(rows[j])
        value = next(dense_parts(batch.part(row, row + 1), columns.features, 1))[1].matrix[0]
        centres = dict(zip(columns.numeric, columns.numbers.centres(), strict=True))
        notify(
            f"One row all but decides the weight of {quoted(name)}: row {rows_before + row:,},"
            f" counted from 0, has {value[features[j]] + centres.get(name, 0):g} there, far from"
            " all the others. If that is a mistake or a code, fix it or mark it as missing."
        )


def _notice_dominant_target(batch: Batch, rss: float, rows_before: int) -> None:
    """Name a target that holds nearly all of both the targets' and the residuals' squares."""
    targets = batch.targets[:, 0]
    heaviest = batch.row_weights.max() if len(batch.row_weights) else 1.0
    with np.errstate(all="ignore"):
        if not heaviest * (np.fmax.reduce(targets) - np.fmin.reduce(targets)) ** 2 > 0.9 * rss:
            return  # a fast path: no target is far enough from the others
        rows, weights = batch.learnable()
        if len(rows) < _FEW_ROWS:
            return
        squares = weights * (targets[rows] - np.average(targets[rows], weights=weights)) ** 2
        # A square far above the residuals' sum is one that the features explain.
        is_dominant = 0.9 * max(squares.sum(), rss) < squares.max() < 2 * rss
    if is_dominant and len(np.unique(targets[rows])) >= 10:  # a rare event is no fault
        row = rows[squares.argmax()]
        notify(
            f"One row all but decides the weights: row {rows_before + row:,}, counted from 0, has"
            " a target far from all the others. If that is a mistake or a code, fix it or mark it"
            " as missing. If not, `Newton` with a `Huber` loss resists such rows."
        )


@kernel
def _measure_deviations(
    stack: StatsStack, batch: Batch, features: Integers, stride: int, scratch: Floats, out: Floats
) -> None:
    """Over every `stride`th row, write five figures for each of these features.

    They are its mean absolute deviation, in standard deviations; the greatest share of its sum of
    squares that one row has; that row; how often its value changed; and its last deviation.
    """
    stats, z, scales, weight_sum = stack.of(0), scratch[0], scratch[1], 0.0
    column_scales(stats.factor, True, scales)
    out[:] = 0.0
    for i in range(0, len(batch.scores), stride):
        x, weight = batch.rows.row(i), batch.weight(i)
        if weight > 0 and is_usable(x):
            x.minus(stats.shift[1:], z[1:])
            weight_sum += weight
            for j in range(len(features)):
                k = 1 + features[j]
                deviation = (z[k] - stats.factor.upper[0, k]) * scales[k]
                out[0, j] += weight * abs(deviation)
                if weight * deviation**2 > out[1, j]:
                    out[1, j], out[2, j] = weight * deviation**2, i
                out[3, j], out[4, j] = out[3, j] + (deviation != out[4, j]), deviation
    for j in range(len(features)):
        is_constant = scales[1 + features[j]] == 0 or weight_sum == 0
        out[0, j] = 1.0 if is_constant else out[0, j] / weight_sum * np.sqrt(stats.weight_sum)
