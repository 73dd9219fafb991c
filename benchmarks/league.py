"""`Auto` on the league: 19 real streams, from their raw columns, with no settings.

The peers' losses come with the league's data. Times are taken here, in one run and on one thread.
"""

import csv
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from river import forest

import widrow as wd
from benchmarks.measure import output_and_peak
from benchmarks.scenes import shared_module
from benchmarks.streams import FOLDER

_FOREST_ROWS = 500
"""The forest is timed on the first rows alone. That flatters it, since its trees then are small."""
_HORIZON, _SAMPLED_ROWS, _TIMED_ROWS = 24, 2_000, 2_000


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
    """Yield how often each regression's 90% and 95% intervals held the target.

    That is first for the next row, on a sample of the rows, and then for 1 to 24 rows ahead.
    """
    for name, entry, X, y in _streams():
        if entry["task"] != "regress":
            continue
        model, y = _model(entry, wd.Auto()), y.to_numpy()
        sample = {*np.random.default_rng(0).permutation(len(y))[:_SAMPLED_ROWS].tolist()}
        held: dict[int, list[Any]] = {1: [], _HORIZON: []}
        for i, x in enumerate(X.to_dict("records")):
            for count, is_due in (1, i in sample), (_HORIZON, i % _HORIZON == 0):
                if is_due and i >= 10 * _HORIZON:
                    rows, targets = X[i : i + count], y[i : i + count]
                    ends = (model.predict_interval(rows, level) for level in (0.9, 0.95))
                    held[count].append([(lo <= targets) & (targets <= hi) for lo, hi in ends])
            model.learn_one(x, y[i])
        yield [name, *(f"{s:.1%}" for hits in held.values() for s in np.hstack(hits).mean(axis=1))]


def _mixed_rows(rows: int, columns: int, first: int = 0) -> tuple[Any, Any]:
    """Return numbers, codes and categories, with a column of IDs that never stop being new."""
    random = np.random.default_rng(first)
    X = pd.DataFrame(random.normal(size=(rows, columns - 3)).round(3)).add_prefix("x")
    X["code"], X["shop"] = random.integers(500, size=rows), random.choice([*"ABCDEFGH"], rows)
    X["user"] = [f"u{k}" for k in random.integers(first + 1 + np.arange(rows))]
    return X, X["x0"] * X["x1"] + X["code"] % 7 + (X["shop"] < "D") + random.normal(size=rows)


def _slowest_row(make: Callable[[], Any], X: Any, y: Any) -> float:
    """Return the milliseconds of the slowest `learn_one`, each at its best of three runs."""
    times = np.zeros((3, len(y)))
    rows = [*zip(X.to_dict("records"), y.tolist(), strict=True)]
    for run in times:
        model = make()
        for i, (x, target) in enumerate(rows):
            start = time.thread_time()
            model.learn_one(x, target)
            run[i] = time.thread_time() - start
    return float(times.min(axis=0).max() * 1e3)


def limits() -> Iterator[list[str]]:
    """Yield the log loss on text, the size of a wide model, and the slowest rows."""
    path, names = FOLDER / "sms.tsv", ["label", "message"]
    sms = pd.read_csv(path, sep="\t", names=names, quoting=csv.QUOTE_NONE)
    loss = _loss(wd.Classifier(wd.Auto(), text=["message"]), sms[["message"]], sms["label"])
    yield ["log loss on the SMS Spam Collection, as `text`", f"{loss:.4f}"]

    X, y = _mixed_rows(50_000, 100)
    (model := wd.Regressor(wd.Auto())).learn(X, y)
    with tempfile.TemporaryDirectory() as folder:
        for keep_rows in True, False:
            model.save(file := Path(folder, "model.npz"), keep_rows=keep_rows)
            size = f"{file.stat().st_size / 1e6:.1f} MB"
            yield [f"a saved model of 100 columns, with `keep_rows={keep_rows}`", size]

    on_text = partial(wd.Classifier, wd.Auto(), text=["message"])
    cases = [("text", on_text, sms[["message"]], sms["label"])]
    cases += [("100 columns", partial(wd.Regressor, wd.Auto()), X[:10_000], y[:10_000])]
    for name, *case in cases:
        yield [f"the slowest `learn_one`, on {name}", f"{_slowest_row(*case):.1f} ms"]
    slowest, name = max(
        (_slowest_row(partial(_model, entry, wd.Auto()), X[:_TIMED_ROWS], y[:_TIMED_ROWS]), name)
        for name, entry, X, y in _streams()
    )
    yield [f"the slowest `learn_one` of the league, on {name}", f"{slowest:.1f} ms"]


def memory(sizes: tuple[int, ...] = (1_000_000, 3_000_000, 10_000_000)) -> Iterator[list[str]]:
    """Yield the command's peak memory on ever longer files, in which half the IDs are new."""
    with tempfile.TemporaryDirectory() as folder:
        path, flags = f"{folder}/rows.csv", ("--target", "y", "--rule", "auto", "--json")
        for start, stop in pairwise((0, *sizes)):
            X, y = _mixed_rows(stop - start, 6, start)
            X.assign(y=y.round(3)).to_csv(path, mode="a", header=not start, index=False)
            command = sys.executable, "-m", "widrow", "learn", path, *flags
            if not start:
                output_and_peak(*command)  # which compiles
            yield [f"peak memory on {stop:,} rows", f"{output_and_peak(*command)[1]:.0f} MB"]
