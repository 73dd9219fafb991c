"""`Auto` on the league: 19 real streams, from their raw columns, with no settings.

The peers' losses come with the league's data. Times are taken here, in one run and on one thread.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from river import forest

import widrow as wd
from benchmarks.scenes import shared_module

_FOREST_ROWS = 500
"""The forest is timed on the first rows alone. That flatters it, since its trees then are small."""
_HORIZON = 24


def _streams() -> Iterator[tuple[str, Any, Any, Any]]:
    league = shared_module("league")
    for name, entry in league.STREAMS.items():
        yield name, entry, *league.load(name)


def _model(entry: Any, rule: wd.Auto | None) -> Any:
    return (wd.Regressor if entry["task"] == "regress" else wd.Classifier)(rule)


def _loss(model: Any, X: Any, y: Any) -> float:
    with warnings.catch_warnings(action="ignore", category=wd.Notice):
        run = model.learn(X, y)
    league = shared_module("league")
    if isinstance(model, wd.Regressor):
        return float(league.loss(run.prediction, y))
    return float(league.loss(run.probability, y, model.classes))


def scores() -> Iterator[list[str]]:
    """Yield each stream's best peer, and the losses of `Auto` and the linear default over its."""
    ratios = []
    for name, entry, X, y in _streams():
        peer, best = min(entry["peers"].items(), key=lambda pair: pair[1])
        ratios.append([_loss(_model(entry, rule), X, y) / best for rule in (wd.Auto(), None)])
        yield [name, f"{len(y):,}", peer, f"{best:,.5g}", *map(_ratio, ratios[-1])]
    yield ["geometric mean", "", "", "", *map(_ratio, np.exp(np.log(ratios).mean(axis=0)))]


def _ratio(ratio: float) -> str:
    return f"{ratio:.3f}" if ratio < 1 else f"**{ratio:.3f}**"


def _for_peers(entry: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Give a date's parts as numbers, and text as categories."""
    numbers, codes = shared_module("league").as_arrays(X, entry["date"])
    levels = pd.DataFrame(codes).astype("category").add_prefix("c")
    frame = pd.DataFrame(numbers).add_prefix("x").join(levels)
    return frame, y.to_numpy(float) if entry["task"] == "regress" else pd.factorize(y)[0]


def _lightgbm(entry: Any) -> Any:
    kind = lightgbm.LGBMRegressor if entry["task"] == "regress" else lightgbm.LGBMClassifier
    return kind(verbose=-1, n_jobs=1)


def _refit_lightgbm(entry: Any, X: Any, y: Any) -> None:
    """Fit on all earlier rows at 50, 100 … 3,200 rows, and then every 2,000."""
    cuts = [
        cut for cut in (*(50 * 2 ** np.arange(7)), *range(5_200, len(y), 2_000)) if cut < len(y)
    ]
    for start, stop in pairwise([*cuts, len(y)]):
        _lightgbm(entry).fit(X[:start], y[:start]).predict(X[start:stop])


def _run_forest(entry: Any, X: Any, y: Any) -> None:
    model = (forest.ARFRegressor if entry["task"] == "regress" else forest.ARFClassifier)(seed=0)
    for x, target in zip(X.astype(float).fillna(0).to_dict("records"), y.tolist(), strict=True):
        model.predict_one(x)
        model.learn_one(x, target)


def _microseconds(work: Callable[[], Any], rows: int) -> float:
    start = time.process_time()
    work()
    return (time.process_time() - start) / rows * 1e6


def speeds() -> Iterator[list[str]]:
    """Yield the medians over the streams: of the time for a row, and of its ratio to `Auto`'s."""
    times = []
    for _, entry, X, y in _streams():
        frame, targets = _for_peers(entry, X, y)
        first = frame[:_FOREST_ROWS], targets[:_FOREST_ROWS]
        _model(entry, wd.Auto()).learn(X, y)  # which compiles, or loads from the cache
        times.append(
            [
                _microseconds(partial(_model(entry, wd.Auto()).learn, X, y), len(y)),
                _microseconds(partial(_refit_lightgbm, entry, frame, targets), len(y)),
                _microseconds(partial(_run_forest, entry, *first), _FOREST_ROWS),
            ]
        )
    names, table = ("`Auto`", "LightGBM, refitted", "river's adaptive forest"), np.array(times)
    for name, own in zip(names, table.T, strict=True):
        yield [name, f"{np.median(own):,.0f}", f"{np.median(own / table[:, 0]):.1f}×"]


def fits() -> Iterator[list[str]]:
    """Yield the loss of `fit` and of LightGBM on a fifth of each stream that is in no order."""
    for name, entry, X, y in _streams():
        if entry["ordered"]:
            continue
        frame, y = _for_peers(entry, X, y)
        train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 4 // 5])
        losses = []
        for model, rows in (_model(entry, wd.Auto()), X), (_lightgbm(entry), frame):
            model.fit(rows.iloc[train], y[train])
            if entry["task"] == "regress":
                losses.append(np.sqrt(np.mean((model.predict(rows.iloc[test]) - y[test]) ** 2)))
            else:
                chances = model.predict_proba(rows.iloc[test])[range(len(test)), y[test]]
                losses.append(-np.log(chances).mean())
        yield [name, *(f"{loss:,.5g}" for loss in losses), _ratio(losses[0] / losses[1])]


def coverage() -> Iterator[list[str]]:
    """Yield how often each regression's intervals held the target, 1 to 24 rows ahead."""
    for name, entry, X, y in _streams():
        if entry["task"] != "regress":
            continue
        model, held = _model(entry, wd.Auto()), []
        for start in range(0, len(y), _HORIZON):
            rows, targets = X[start : start + _HORIZON], y.to_numpy()[start : start + _HORIZON]
            if start >= 10 * _HORIZON:
                ends = (model.predict_interval(rows, level) for level in (0.9, 0.95))
                held.append([(low <= targets) & (targets <= high) for low, high in ends])
            model.learn(rows, targets)
        yield [name, *(f"{share:.1%}" for share in np.hstack(held).mean(axis=1))]
