"""The library's speed through its public interface, with every check on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDRegressor

import widrow as wd
from benchmarks.limits import reading
from benchmarks.measure import Race, check_same, race
from widrow.rules.registry import RULES, parse_rule

STEP = 0.001


def dense(rows: int, features: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, features))
    return X, X @ random.normal(size=features) + random.normal(size=rows)


def lms_pass(work: str, X: Any, y: Any) -> Race:
    intercept = not sparse.issparse(X)  # scikit-learn damps the bias's step on sparse rows

    def ours() -> Any:
        model = wd.Regressor(wd.LMS(STEP), standardize=False, intercept=intercept)
        model.learn(X, y)
        return model.weights

    def theirs() -> Any:
        one_epoch = {"max_iter": 1, "tol": None, "shuffle": False, "fit_intercept": intercept}
        peer = SGDRegressor(penalty=None, learning_rate="constant", eta0=STEP, **one_epoch)
        return peer.fit(X, y).coef_

    a, b = race(ours, theirs)
    check_same(a.result, b.result, 1e-4 if X.dtype == np.float32 else 1e-9)
    limit = reading(X.data, X.indices, y) if sparse.issparse(X) else reading(X, y)
    return Race(work, "scikit-learn `SGDRegressor`", a.seconds, b.seconds, limit, len(y))


def sparse_rows(rows: int, features: int, per_row: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    columns = random.integers(0, features, rows * per_row, np.int32)
    starts = np.arange(0, rows * per_row + 1, per_row, np.int32)
    X = sparse.csr_matrix((random.normal(size=len(columns)), columns, starts), (rows, features))
    X.sum_duplicates()
    return X, X @ random.normal(size=features) + random.normal(size=rows)


def races(scale: int) -> Iterator[Race]:
    X, y = dense(1_000_000 * scale, 50)
    yield lms_pass("raw `LMS`, one pass, 1M × 50", X, y)
    X, y = X.astype(np.float32), y.astype(np.float32)
    yield lms_pass("the same in float32", X, y)
    del X, y
    for rows, per_row in (1_000_000, 10), (1_000_000, 30), (300_000, 100):
        work = f"the same, {rows:,} sparse rows with {per_row} of 100,000"
        yield lms_pass(work, *sparse_rows(rows * scale, 100_000, per_row))


def rule_costs(rows: int = 200_000) -> Iterator[list[str]]:
    """Yield each registered rule's time for a standardised row of 20 features."""
    X, y = dense(rows, 20)
    for text in (texts[0] for texts in RULES.values() if not parse_rule(texts[0]).filter_only()):
        times = race(
            lambda text=text: wd.Regressor(text).learn(X, y),
            lambda text=text: wd.Classifier(text).learn(X, y > 0),
            rounds=3,
        )
        yield [f"`{text}`", *(f"{timed.seconds / rows * 1e9:,.0f}" for timed in times)]
