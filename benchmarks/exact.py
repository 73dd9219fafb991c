"""`RLS`, `Kalman` and least squares, beside polars-ols, statsmodels and scikit-learn."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import polars_ols  # noqa: F401  (adds the least_squares namespace to polars)
from sklearn.linear_model import LinearRegression
from statsmodels.tsa.statespace.kalman_filter import MEMORY_CONSERVE, KalmanFilter

import widrow as wd
from benchmarks.library import dense
from benchmarks.limits import multiplying
from benchmarks.measure import Race, check_same, race

WIDE_PEER_ROWS, KALMAN_PEER_ROWS = 200, 20_000
"""A slow peer gets only the first rows: its time for each row is the same."""
DRIFT = 0.001


def with_polars_ols(frame: Any, mode: str = "predictions") -> Any:
    options = {"add_intercept": True, "initial_state_covariance": 1e6, "mode": mode}
    return frame.select(pl.col("y").least_squares.rls(*frame.columns[:-1], **options))


def rls(features: int, rows: int) -> Race:
    X, y = dense(rows, features)
    frame = pl.DataFrame(X).with_columns(y=y)
    a, b = race(lambda: wd.Regressor().learn(X, y).prediction, partial(with_polars_ols, frame))
    # Its predictions have seen their own row's target, so use the row before's weights.
    w = with_polars_ols(frame[:9000], "coefficients").to_series().struct.unnest().to_numpy()[999:-1]
    check_same(a.result[1000:9000], (w[:, :-1] * X[1000:9000]).sum(axis=1) + w[:, -1], 1e-6)
    work, limit = f"`RLS`, 300,000 × {features}", multiplying(rows * (1 + features) ** 2)
    return Race(work, "polars-ols", a.seconds, b.seconds, limit, rows)


def wide_rls(features: int, scale: int) -> Race:
    X, y = dense(rows := 20_000 * scale, features)
    frame = pl.DataFrame(X[:WIDE_PEER_ROWS], orient="row").with_columns(y=y[:WIDE_PEER_ROWS])
    a, b = race(lambda: wd.Regressor().learn(X, y).prediction, partial(with_polars_ols, frame))
    check_same(a.result[-1:], LinearRegression().fit(X[:-1], y[:-1]).predict(X[-1:]))
    work, limit = f"`RLS`, 20,000 × {features:,}", multiplying(rows * (1 + features) ** 2)
    theirs, share = (
        b.seconds * rows / WIDE_PEER_ROWS,
        f"{limit.seconds / a.seconds:.0%} of the limit",
    )
    return Race(work, "polars-ols", a.seconds, theirs, limit, rows, share)


def with_statsmodels(X: Any, y: Any) -> Any:
    identity = np.eye(width := 1 + X.shape[1])
    peer = KalmanFilter(1, width, conserve_memory=MEMORY_CONSERVE)
    peer.bind(y.copy())
    peer["design"], peer["obs_cov"] = np.c_[np.ones(len(y)), X].T[None], np.eye(1)
    peer["transition"], peer["selection"], peer["state_cov"] = identity, identity, DRIFT * identity
    peer.initialize_approximate_diffuse()
    return peer.filter().predicted_state[:, -1]


def kalman(features: int, rows: int) -> Race:
    X, y = dense(rows, features)
    first = X[:KALMAN_PEER_ROWS], y[:KALMAN_PEER_ROWS]
    ours, plain, peer = race(
        lambda: wd.Regressor(wd.Kalman(DRIFT)).learn(X, y),
        lambda: wd.Regressor(wd.RLS()).learn(X, y),
        partial(with_statsmodels, *first),
    )
    raw = wd.Regressor(wd.Kalman(DRIFT), standardize=False).fit(*first)
    check_same([raw.bias, *raw.weights], peer.result)
    work, limit = f"`Kalman`, 300,000 × {features}", multiplying(rows * (1 + features) ** 2)
    theirs = peer.seconds * rows / KALMAN_PEER_ROWS
    remark = f"{ours.seconds / plain.seconds:.1f} times `RLS`'s time"
    return Race(work, "statsmodels", ours.seconds, theirs, limit, rows, remark)


def least_squares(rows: int) -> Race:
    X, y = dense(rows, 50)
    a, b = race(lambda: wd.Regressor().fit(X, y), lambda: LinearRegression().fit(X, y))
    check_same(a.result.weights, b.result.coef_)
    peer, gram = "scikit-learn `LinearRegression`", multiplying(rows * 52**2 / 2, on_all_cores=True)
    return Race("least squares, 1M × 50", peer, a.seconds, b.seconds, gram)


def races(scale: int) -> Iterator[Race]:
    yield rls(8, 300_000 * scale)
    yield rls(32, 300_000 * scale)
    yield wide_rls(200, scale)
    yield wide_rls(1000, scale)
    yield kalman(20, 300_000 * scale)
    yield least_squares(1_000_000 * scale)
