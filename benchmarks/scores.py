"""How good the default is on wide rows, in one pass."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression

import widrow as wd


def on_wide_rows(rows: int = 100_000, features: int = 1_000) -> Iterator[list[str]]:
    """Yield the test loss of one pass of `ImplicitSGD` beside that of the batch optimum."""
    random = np.random.default_rng(0)
    units = random.normal(size=(rows + 50_000, features))
    score = units @ random.normal(size=features) * 2 / np.sqrt(features)
    X, train, test = units * np.logspace(-3, 3, features), slice(rows), slice(rows, None)

    y, model = score + random.normal(size=len(X)), wd.Regressor(wd.ImplicitSGD())
    model.learn(X[train], y[train])
    answers = (
        model.predict(X[test]),
        LinearRegression().fit(units[train], y[train]).predict(units[test]),
    )
    yield _compared("squared error", *(np.mean((y[test] - a) ** 2) for a in answers))

    y, classifier = score + random.logistic(size=len(X)) > 0, wd.Classifier(wd.ImplicitSGD())
    classifier.learn(X[train], y[train])
    peer = LogisticRegression(C=1e9, tol=1e-8).fit(units[train], y[train])
    chances = classifier.predict_proba(X[test]), peer.predict_proba(units[test])
    yield _compared("log loss", *(-np.log(np.where(y[test], *p.T[::-1])).mean() for p in chances))


def _compared(name: str, ours: float, best: float) -> list[str]:
    return [name, f"{ours:.4f}", f"{best:.4f}", f"{ours / best - 1:.1%}"]
