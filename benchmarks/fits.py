"""Batch fits and rolling regressions, beside scikit-learn, glum and statsmodels."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from scipy import special
from sklearn.linear_model import LogisticRegression
from statsmodels.regression.rolling import RollingOLS

import widrow as wd
from benchmarks.library import dense
from benchmarks.limits import multiplying
from benchmarks.measure import Race, check_same, race

SAME_LOSS = 1e-9
"""A peer's mean log loss may be this far above the optimum."""


def logistic(rows: int, correlation: float) -> Race:
    """Each peer gets the loosest tolerance that reaches the loss, and the fastest one counts."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 50))
    for j in range(1, 50):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    y = (X @ random.normal(size=50) / 4 + random.logistic(size=len(X)) > 0).astype(int)

    def loss(bias: Any, weights: Any) -> float:
        return float(-special.log_expit((2 * y - 1) * (bias + X @ weights.ravel())).mean())

    ours = wd.Classifier().fit(X, y)
    enough, peers = loss(ours.bias, ours.weights) + SAME_LOSS, {}
    makers = {
        f"scikit-learn `{solver}`": partial(
            LogisticRegression, C=np.inf, solver=solver, max_iter=999
        )
        for solver in ("lbfgs", "newton-cholesky")
    }
    makers["glum"] = lambda tol: GeneralizedLinearRegressor(family="binomial", gradient_tol=tol)
    for name, make in makers.items():
        for power in range(2, 12):
            peer = make(tol=10.0**-power).fit(X, y)
            if loss(peer.intercept_, peer.coef_) <= enough:
                peers[name] = lambda make=make, tol=10.0**-power: make(tol=tol).fit(X, y)
                break
    mine, *theirs = race(lambda: wd.Classifier().fit(X, y), *peers.values())
    seconds, name = min((timed.seconds, name) for name, timed in zip(peers, theirs, strict=True))
    columns = f"neighbours correlated {correlation}" if correlation else "independent columns"
    one_hessian = multiplying(rows * 51**2 / 2, on_all_cores=True)
    return Race(f"logistic fit, 500,000 × 50, {columns}", name, mine.seconds, seconds, one_hessian)


def stocks(groups: int, rows: int) -> pd.DataFrame:
    """Return the groups' rows, interleaved."""
    X, y = dense(groups * rows, 3)
    return pd.DataFrame(X, columns=[*"abc"]).assign(y=y, stock=np.tile(np.arange(groups), rows))


def rolling(groups: int, rows: int = 2_000, window: int = 250) -> Race:
    """statsmodels gets only the first groups, as ready arrays: its time for each is the same."""
    frame = stocks(groups, rows)
    X, y = frame[[*"abc"]].to_numpy(), frame["y"].to_numpy()
    arrays = [(y[k::groups].copy(), np.insert(X[k::groups], 0, 1, 1)) for k in range(10)]

    def theirs() -> Any:
        fits = (RollingOLS(*group, window=window).fit() for group in arrays)
        return [(fit.params, fit.bse) for fit in fits]

    ours = partial(wd.rolling, frame, "y", [*"abc"], wd.RLS(window=window), by="stock")
    a, b = race(ours, theirs)
    for column, figures in zip(("c_weight", "c_std_error"), b.result[0], strict=True):
        check_same(a.result[column].to_numpy()[::groups][window:], figures[window:, 3])
    work = f"rolling betas and errors, 500 groups × {rows:,} rows × 3"
    limit = multiplying(len(y) * 4**3, on_all_cores=True)
    return Race(work, "statsmodels `RollingOLS`", a.seconds, b.seconds * groups / 10, limit)


def races(scale: int) -> Iterator[Race]:
    yield logistic(500_000 * scale, 0)
    yield logistic(500_000 * scale, 0.9)
    yield rolling(500 * scale)
