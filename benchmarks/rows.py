"""One row at a time: the plain row beside its peers, and each unusual row beside a plain one."""

import copy
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import padasip
from river import linear_model, optim

import widrow as wd
from benchmarks.library import STEP, dense
from benchmarks.limits import doing
from benchmarks.measure import Limit, Race, check_same, race

_FIRST_ROWS = 100


def _dicts(X: Any) -> list[dict[str, Any]]:
    return [dict(zip("abcdefghij", x, strict=True)) for x in X.tolist()]


def _with_lms(stream: Any, intercept: bool = True) -> Any:
    model = wd.Regressor(wd.LMS(STEP), standardize=False, intercept=intercept)
    for x, d in stream:
        model.learn_one(x, d)
    return model.weights


def _with_river(stream: Any) -> Any:  # its squared loss has no ½
    peer = linear_model.LinearRegression(optim.SGD(STEP / 2), intercept_lr=STEP / 2)
    for x, d in stream:
        peer.predict_one(x)
        peer.learn_one(x, d)
    return list(peer.weights.values())


def plain_rows(rows: int) -> Iterator[Race]:
    X, y = dense(rows, 10)
    arrays, dicts = (list(zip(x, y.tolist(), strict=True)) for x in (X, _dicts(X)))

    def with_padasip() -> Any:
        peer = padasip.filters.FilterLMS(10, mu=STEP, w="zeros")
        for x, d in arrays:
            peer.adapt(d, x)
        return peer.w

    def idle(x: Any, d: float) -> None:
        pass

    limit = doing("an empty call", lambda: [idle(x, d) for x, d in arrays])
    for kind, name, mine, theirs in (
        ("arrays", "padasip `adapt`", partial(_with_lms, arrays, False), with_padasip),
        ("dicts", "river", partial(_with_lms, dicts), partial(_with_river, dicts)),
    ):
        a, b = race(mine, theirs)
        check_same(a.result, b.result)
        work = f"`learn_one` with `LMS`, 50,000 {kind} of 10"
        yield Race(work, name, a.seconds, b.seconds, limit, rows)


def word_dicts(rows: int) -> Iterator[Race]:
    """Rows of 15 words, from a vocabulary that keeps growing."""
    ids = np.random.default_rng(0).zipf(1.2, (rows, 15)) % 100_000
    stream = [({f"w{k}": 1 for k in row}, float(3 in row)) for row in ids.tolist()]

    def by_default() -> None:
        model = wd.Regressor()
        for x, d in stream:
            model.learn_one(x, d)

    limit = doing("a look-up of each word", lambda: [[x[k] for k in x] for x, _ in stream])
    lms, default, river = race(partial(_with_lms, stream), by_default, partial(_with_river, stream))
    check_same(np.sort(lms.result), np.sort(river.result))
    yield Race("the same, dicts of 15 words", "river", lms.seconds, river.seconds, limit, rows)
    yield Race("those, by default", "river", default.seconds, river.seconds, limit, rows)


def unusual_rows(rows: int) -> Iterator[Race]:
    X, y = dense(rows, 10)
    whole, targets = _dicts(X), y.tolist()
    gaps, unknown = ([x | change for x in whole] for change in ({"c": None}, {"z": 1.0}))
    flagged = [x | {f"flag{k}": 1} for k, x in enumerate(whole[:_FIRST_ROWS])]

    def calling(make: Callable[[], Any], method: str, stream: list[Any]) -> Callable[[], None]:
        """Return the calls, for a model that has learned its first rows."""
        model = make()
        labels = y > 0 if isinstance(model, wd.Classifier) else y
        model.learn(whole[:_FIRST_ROWS], labels[:_FIRST_ROWS])

        def calls() -> None:
            call = getattr(copy.copy(model), method)
            for x, d in zip(stream, targets, strict=False):
                call(x, d) if method == "learn_one" else call(x)

        return calls

    filling = partial(wd.Regressor, missing="mean")
    for work, make, method, stream in (
        ("`learn_one` by default, a gap to fill", filling, "learn_one", gaps),
        ("the same, a gap that skips the row", wd.Regressor, "learn_one", gaps),
        ("the same, a new key", wd.Regressor, "learn_one", flagged),
        ("`predict_one`, an unknown key", wd.Regressor, "predict_one", unknown),
        ("`predict_proba_one`", wd.Classifier, "predict_proba_one", whole),
    ):
        plain = calling(make, method.replace("_proba", ""), whole)
        ours, usual = race(calling(make, method, stream), plain)
        seconds = usual.seconds * len(stream) / rows
        limit = Limit("a plain row", seconds)
        yield Race(work, "itself, on a plain row", ours.seconds, seconds, limit, len(stream))


def races(scale: int) -> Iterator[Race]:
    with warnings.catch_warnings(action="ignore", category=wd.Notice):
        found = [*plain_rows(50_000 * scale), *word_dicts(50_000 * scale)]
        found += unusual_rows(20_000 * scale)
    return iter(found)
