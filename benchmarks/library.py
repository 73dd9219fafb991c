"""The library's speed through its public interface, with every check on."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import padasip
from river import linear_model, optim
from scipy import sparse
from sklearn.linear_model import SGDRegressor

import widrow as wd
from benchmarks.limits import doing, reading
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


def one_at_a_time(rows: int) -> Iterator[Race]:
    X, y = dense(rows, 10)
    arrays = list(zip(X, y.tolist(), strict=True))
    dicts = [(dict(zip("abcdefghij", x.tolist(), strict=True)), d) for x, d in arrays]

    def ours(stream: Any, intercept: bool) -> Any:
        model = wd.Regressor(wd.LMS(STEP), standardize=False, intercept=intercept)
        for x, d in stream:
            model.learn_one(x, d)
        return model.weights

    def with_padasip() -> Any:
        peer = padasip.filters.FilterLMS(10, mu=STEP, w="zeros")
        for x, d in arrays:
            peer.adapt(d, x)
        return peer.w

    def with_river() -> Any:  # its squared loss has no ½
        peer = linear_model.LinearRegression(optim.SGD(STEP / 2), intercept_lr=STEP / 2)
        for x, d in dicts:
            peer.predict_one(x)
            peer.learn_one(x, d)
        return list(peer.weights.values())

    def idle(x: Any, d: float) -> None:
        pass

    limit = doing("an empty call", lambda: [idle(x, d) for x, d in arrays])
    for kind, name, mine, theirs in (
        ("arrays", "padasip `adapt`", partial(ours, arrays, False), with_padasip),
        ("dicts", "river", partial(ours, dicts, True), with_river),
    ):
        a, b = race(mine, theirs)
        check_same(a.result, b.result)
        work = f"`learn_one` with `LMS`, 50,000 {kind} of 10"
        yield Race(work, name, a.seconds, b.seconds, limit, rows)


def word_dicts(rows: int) -> Race:
    """Rows of 15 words, from a vocabulary that keeps growing."""
    ids = np.random.default_rng(0).zipf(1.2, (rows, 15)) % 100_000
    stream = [({f"w{k}": 1 for k in row}, float(3 in row)) for row in ids.tolist()]

    def ours() -> Any:
        model = wd.Regressor(wd.LMS(STEP), standardize=False)
        for x, d in stream:
            model.learn_one(x, d)
        return np.sort(model.weights)

    def with_river() -> Any:
        peer = linear_model.LinearRegression(optim.SGD(STEP / 2), intercept_lr=STEP / 2)
        for x, d in stream:
            peer.predict_one(x)
            peer.learn_one(x, d)
        return np.sort(list(peer.weights.values()))

    limit = doing("a look-up of each word", lambda: [[x[k] for k in x] for x, _ in stream])
    a, b = race(ours, with_river)
    check_same(a.result, b.result)
    return Race("the same, dicts of 15 words", "river", a.seconds, b.seconds, limit, rows)


def row_with_a_gap(rows: int) -> Race:
    X, y = dense(rows, 10)
    whole = [
        (dict(zip("abcdefghij", x, strict=True)), d) for x, d in zip(X.tolist(), y, strict=True)
    ]
    gapped = whole[:100] + [(x | {"c": None}, d) for x, d in whole[100:]]

    def learn(stream: Any) -> None:
        model = wd.Regressor(missing="mean")
        for x, d in stream:
            model.learn_one(x, d)

    a, b = race(partial(learn, gapped), partial(learn, whole))
    limit = doing("a row with no gap", partial(learn, whole))
    work = "`learn_one` by default, dicts of 10 with a gap to fill"
    return Race(work, "itself, with no gap", a.seconds, b.seconds, limit, rows)


def races(scale: int) -> Iterator[Race]:
    X, y = dense(1_000_000 * scale, 50)
    yield lms_pass("raw `LMS`, one pass, 1M × 50", X, y)
    X, y = X.astype(np.float32), y.astype(np.float32)
    yield lms_pass("the same in float32", X, y)
    del X, y
    for rows, per_row in (1_000_000, 10), (1_000_000, 30), (300_000, 100):
        work = f"the same, {rows:,} sparse rows with {per_row} of 100,000"
        yield lms_pass(work, *sparse_rows(rows * scale, 100_000, per_row))
    yield from one_at_a_time(50_000 * scale)
    yield word_dicts(50_000 * scale)
    yield row_with_a_gap(50_000 * scale)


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
