"""How good the defaults are: each row is predicted, then learned, with nothing tuned."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import vowpalwabbit
from river import linear_model, preprocessing
from sklearn.linear_model import LinearRegression, LogisticRegression

import widrow as wd
from benchmarks.measure import check_same
from benchmarks.streams import FOLDER, STREAMS, Stream


def with_widrow(stream: Stream, X: Any, y: Any) -> Any:
    kind = wd.Classifier if stream.classifies else wd.Regressor
    run = kind(categorical=stream.categorical).learn(X, y)
    answers = run.probability[:, 1] if stream.classifies else run.prediction
    metric = "log_loss" if stream.classifies else "mae"
    check_same(run.metrics[metric], loss(stream, answers, y))
    return answers


def with_river(model: Any, stream: Stream, rows: list[dict[str, float]], y: Any) -> Any:
    answers = []
    for x, target in zip(rows, y.tolist(), strict=True):
        answers.append(
            model.predict_proba_one(x)[True] if stream.classifies else model.predict_one(x)
        )
        model.learn_one(x, bool(target) if stream.classifies else target)
    return np.array(answers)


def with_vowpal_wabbit(stream: Stream, rows: list[dict[str, float]], y: Any) -> Any:
    options = " --loss_function logistic --link logistic" * stream.classifies
    model, answers = vowpalwabbit.Workspace("--quiet" + options), []
    for x, target in zip(rows, (2 * y - 1 if stream.classifies else y).tolist(), strict=True):
        features = "| " + " ".join(f"f{j}:{value}" for j, value in enumerate(x.values()))
        answers.append(model.predict(features))
        model.learn(f"{target} {features}")
    return np.array(answers)


def loss(stream: Stream, answers: Any, y: Any) -> float:
    if stream.classifies:
        return float(-np.log(np.where(y == 1, answers, 1 - answers).clip(1e-15)).mean())
    return float(np.abs(y - answers).mean())


def on_streams() -> Iterator[list[str]]:
    """Yield widrow's score, its worst change under other units, and each peer's score."""
    for name, stream in STREAMS.items():
        table = pd.read_csv(FOLDER / f"{name}.csv")
        X, y = table[stream.numeric + stream.categorical], table[stream.target].to_numpy()
        rows = pd.get_dummies(X, columns=stream.categorical).astype(float).to_dict("records")
        linear = (
            linear_model.LogisticRegression if stream.classifies else linear_model.LinearRegression
        )
        bayesian = linear_model.BayesianLinearRegression()
        answers = [
            with_widrow(stream, X, y),
            with_river(preprocessing.StandardScaler() | linear(), stream, rows, y),
            None if stream.classifies else with_river(bayesian, stream, rows, y),
            with_vowpal_wabbit(stream, rows, y),
        ]
        changed = (X.assign(**{k: c}) for k in stream.numeric for c in (X[k] * 1e6, X[k] + 1e9))
        losses = np.array([loss(stream, with_widrow(stream, other, y), y) for other in changed])
        change = np.abs(losses / loss(stream, answers[0], y) - 1).max()
        ours, *peers = ("" if a is None else _spelled(stream, a, y) for a in answers)
        yield [name, ours, *peers, f"{change:.0e}"]


def _spelled(stream: Stream, answers: Any, y: Any) -> str:
    value = loss(stream, answers, y)
    if stream.classifies:
        return f"{value:.3f}, {np.mean((answers > 0.5) == y):.1%}"
    return f"{value:.4g}" if value < 1e6 else "diverges"


def on_wide_rows(rows: int = 100_000, features: int = 1_000) -> Iterator[list[str]]:
    """Yield the test loss of one default pass beside that of the batch optimum."""
    random = np.random.default_rng(0)
    units = random.normal(size=(rows + 50_000, features))
    score = units @ random.normal(size=features) * 2 / np.sqrt(features)
    X, train, test = units * np.logspace(-3, 3, features), slice(rows), slice(rows, None)

    y, model = score + random.normal(size=len(X)), wd.Regressor()
    model.learn(X[train], y[train])
    answers = (
        model.predict(X[test]),
        LinearRegression().fit(units[train], y[train]).predict(units[test]),
    )
    yield _compared("squared error", *(np.mean((y[test] - a) ** 2) for a in answers))

    y, classifier = score + random.logistic(size=len(X)) > 0, wd.Classifier()
    classifier.learn(X[train], y[train])
    peer = LogisticRegression(C=1e9, tol=1e-8).fit(units[train], y[train])
    chances = classifier.predict_proba(X[test]), peer.predict_proba(units[test])
    yield _compared("log loss", *(-np.log(np.where(y[test], *p.T[::-1])).mean() for p in chances))


def _compared(name: str, ours: float, best: float) -> list[str]:
    return [name, f"{ours:.4f}", f"{best:.4f}", f"{ours / best - 1:.1%}"]
