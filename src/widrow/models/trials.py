"""Learning curves, averaged over independent trials on every core."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.errors import InputError
from widrow.io.objects import as_table
from widrow.jit.math import squared
from widrow.models.filter import Filter
from widrow.models.tabular import Model
from widrow.settings import instance, whole
from widrow.threads import in_order

Trial = Callable[[np.random.Generator], Sequence[Any]]


@dataclass(frozen=True, eq=False, kw_only=True)
class LearningCurve:
    """How well a model predicts rows that it hasn't seen, against the number that it has."""

    trials: int
    rows: Integers = field(repr=False)
    error: Floats = field(repr=False)
    """The mean squared error; for a classifier, the share of wrong labels."""
    std_error: Floats = field(repr=False)
    """Of that mean."""
    training_error: Floats | None = field(default=None, repr=False)
    """Given `rows`: the same measure, of the model at each count on the rows that it learned."""
    _classifies: bool = field(default=False, repr=False)


def learning_curve(
    model: Filter | Model,
    trial: Trial,
    *,
    rows: Iterable[int] | None = None,
    trials: int = 200,
    seed: int = 0,
) -> LearningCurve:
    """Let a copy of `model` learn each of many random trials, and average its errors.

    `trial` takes a NumPy generator and returns the `x` and `y` for `learn`, and the error is that
    on each next row. Given `rows`, it returns `x, y, x_test, y_test`, and the model is scored on
    the test rows and on its training rows once it has learned each of those counts. `trial` is
    called from several threads, and the same `seed` gives the same curve.

    >>> def trial(random):
    ...     x = random.normal(size=300)
    ...     return x, np.convolve(x, [1, 0.5])[:300] + 0.1 * random.normal(size=300)
    >>> curve = learning_curve(wd.Filter(2, wd.LMS(0.02)), trial)
    >>> round(float(curve.error[250:].mean()), 2)
    0.01
    """
    instance(Filter | Model, "a model, such as Filter(32)")("model", model)
    instance(Callable, "a function that takes a generator and returns x and y")("trial", trial)
    seed, trials = whole(0)("seed", seed), whole(2)("trials", trials)
    counts = None if rows is None else _counts(rows, model)

    def errors_of(number: int) -> Floats:
        given = trial(np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[number])))
        size = len(given) if isinstance(given, tuple | list) else 0
        if counts is None:
            if size != 2:
                raise InputError("`trial` must return two things: x and y. Four go with `rows`.")
            return _errors(model, copy.copy(model).learn(*given).prediction, given[1])[None]
        if size != 4:
            raise InputError("With `rows`, `trial` must return x, y, x_test and y_test.")
        return _tested(copy.copy(model), counts, *given)

    mean, std_error = _averaged(in_order(errors_of, range(trials)))
    return LearningCurve(
        trials=trials,
        rows=np.arange(mean.shape[1]) if counts is None else counts,
        error=mean[0],
        std_error=std_error[0],
        training_error=None if counts is None else mean[1],
        _classifies=model.task == "classify",
    )


def _counts(rows: Iterable[int], model: Filter | Model) -> Integers:
    if isinstance(model, Filter) or model.settings.get("lags"):
        raise InputError(
            "A filter, or a model with `lags`, is tested on its next row. Drop `rows`."
        )
    listed = instance(Iterable, "counts of rows, such as range(100, 2001, 100)")("rows", rows)
    counts = np.array([whole(1)("rows", count) for count in listed], np.int64)
    if not len(counts) or (np.diff(counts) <= 0).any():
        raise InputError("`rows` must hold one count or more, each above the one before.")
    return counts


def _tested(model: Any, counts: Integers, x: Any, y: Any, x_test: Any, y_test: Any) -> Floats:
    """Return the test and the training errors after each count of rows."""
    if len(y) < counts[-1]:
        raise InputError(f"`rows` goes up to {counts[-1]:,}, but `trial` gave {len(y):,} rows.")
    errors, x_test = np.empty((2, len(counts))), as_table(x_test)
    for k, (start, stop) in enumerate(pairwise([0, *counts.tolist()])):
        model.learn(_cut(x, start, stop), y[start:stop])
        for kind, (X, targets) in enumerate([(x_test, y_test), (_cut(x, 0, stop), y[:stop])]):
            errors[kind, k] = np.nanmean(_errors(model, model.predict(X), targets))
    return errors


def _cut(x: Any, start: int, stop: int) -> Any:
    return {k: v[start:stop] for k, v in x.items()} if isinstance(x, Mapping) else x[start:stop]


def _errors(model: Filter | Model, predictions: NDArray[Any], y: Any) -> Floats:
    targets = np.asarray(y).reshape(-1)
    if len(targets) != len(predictions):
        raise InputError(f"`trial` gave {len(predictions):,} rows, but {len(targets):,} targets.")
    if model.task == "classify":
        return np.array(predictions != targets, float)
    return np.asarray(squared(targets.astype(np.result_type(predictions, float)) - predictions))


def _averaged(results: Iterator[Floats]) -> tuple[Floats, Floats]:
    """Return the mean and its standard error, by Welford's update."""
    mean, count = next(results), 1
    squares = np.zeros_like(mean)
    for count, errors in enumerate(results, 2):
        if errors.shape != mean.shape:
            raise InputError(f"`trial` gave {mean.size:,} rows, then {errors.size:,}. Keep to one.")
        deviation = errors - mean
        mean += deviation / count
        squares += deviation * (errors - mean)
    return mean, np.sqrt(squares / (count * (count - 1)))
