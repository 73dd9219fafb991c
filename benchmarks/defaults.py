"""One pass of the default models, beside river's, Vowpal Wabbit's and each other's."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import vowpalwabbit
from river import linear_model, preprocessing

import widrow as wd
from benchmarks.library import dense
from benchmarks.limits import multiplying
from benchmarks.measure import Race, check_same, race

FEATURES = 20
RIVER_ROWS = 20_000
"""river gets only the first rows, as ready dicts: its time for each row is the same."""


def with_river(rows: list[dict[int, float]], y: list[Any]) -> None:
    classifies = isinstance(y[0], bool)
    linear = linear_model.LogisticRegression if classifies else linear_model.LinearRegression
    model = preprocessing.StandardScaler() | linear()
    predict = model.predict_proba_one if classifies else model.predict_one
    for x, target in zip(rows, y, strict=True):
        predict(x)
        model.learn_one(x, target)


def with_vowpal_wabbit(path: Path, options: str) -> int:
    """After its first run, it reads its own binary cache of the file."""
    model = vowpalwabbit.Workspace(f"--quiet --cache_file {path}.cache -d {path} {options}")
    count = model.get_weighted_examples()
    model.finish()
    return round(count)


def one_pass(kind: Any, X: Any, y: Any, folder: Path) -> Iterator[Race]:
    classifies, path = kind is wd.Classifier, folder / kind.__name__
    numbers = (pl.format(f"{j}:{{}}", pl.Series(X[:, j]).round(4)) for j in range(FEATURES))
    named = (number.alias(str(j)) for j, number in enumerate(numbers))
    lines = pl.select(pl.Series("y", np.where(y, 1, -1) if classifies else y), pl.lit("|"), *named)
    lines.write_csv(path, include_header=False, separator=" ")
    dicts = [dict(enumerate(x)) for x in X[:RIVER_ROWS].tolist()]
    ours, river, wabbit = race(
        lambda: kind().learn(X, y),
        partial(with_river, dicts, y[:RIVER_ROWS].tolist()),
        partial(with_vowpal_wabbit, path, "--loss_function logistic" * classifies),
    )
    assert wabbit.result == len(y)
    work = f"default `{kind.__name__}`, one pass, 300,000 × {FEATURES}"
    limit = multiplying(len(y) * (1 + FEATURES) ** 2)
    yield Race(work, "river", ours.seconds, river.seconds * len(y) / RIVER_ROWS, limit, len(y))
    yield Race(work, "Vowpal Wabbit, from its cache", ours.seconds, wabbit.seconds, limit, len(y))


def classes_and_numbers(X: Any, y: Any) -> Race:
    """The classifier should take at most twice the regressor's time."""
    labels = y > 0
    a, b = race(lambda: wd.Classifier().learn(X, labels), lambda: wd.Regressor().learn(X, y))
    work, limit = "the same", multiplying(len(y) * (1 + FEATURES) ** 2)
    return Race(work, "the default `Regressor`", a.seconds, b.seconds, limit, len(y))


def many_levels(rows: int) -> Race:
    """`learn` should take at most 3 times as long as `fit`."""
    random = np.random.default_rng(0)
    codes, effects = random.integers(0, 100, (10, rows)), random.normal(size=(10, 100))
    X = {f"c{j}": [f"level{k}" for k in column] for j, column in enumerate(codes)}
    y = np.take_along_axis(effects, codes, axis=1).sum(axis=0) + random.normal(size=rows)

    def learn() -> Any:
        model = wd.Regressor()
        model.learn(X, y)
        return model

    a, b = race(learn, lambda: wd.Regressor().fit(X, y))
    check_same(a.result.predict(X), b.result.predict(X), 1e-6)
    work = "default `Regressor`, one pass, 10,000 rows of ten text columns with 100 levels"
    return Race(work, "its own `fit`", a.seconds, b.seconds, multiplying(rows * 1001**2))


def races(scale: int) -> Iterator[Race]:
    X, y = dense(300_000 * scale, FEATURES)
    with tempfile.TemporaryDirectory() as folder:
        yield from one_pass(wd.Regressor, X, y, Path(folder))
        yield from one_pass(wd.Classifier, X, y > 0, Path(folder))
    yield classes_and_numbers(X, y)
    yield many_levels(10_000 * scale)
