"""Compiling ahead of time, by rehearsing each public method on a copy of the model.

The rehearsal finds the methods by their signatures, and makes up rows in each layout that the
model accepts. So it needs no list of kernels, and covers a new rule or method by itself.
"""

import copy
import gc
import inspect
import os
import pickle
import re
import subprocess
import sys
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow
from scipy import sparse

import widrow as wd
from widrow.errors import DivergenceError, InputError, notify
from widrow.io.csv.scan import scan
from widrow.io.csv.tokenize import Tokens, complete_size
from widrow.jit import cache
from widrow.jit.kernels import NotCached, announce, forcing, must_compile
from widrow.threads import cores

Rehearsal = Callable[[], object]
_ROWS, _WIDE = 60, 2_600
_MOST_CELLS = 2**22
"""A very wide model rehearses on fewer rows."""
_MOST_NAMED = 5_000
"""A model of more numeric columns than this rehearses only on matrices."""
_OPTIONS: dict[str, Any] = {"history": True, "method": "lbfgs"}
"""The arguments that make a method call other kernels."""


def compile(*models: Any) -> None:
    """Compile now every kernel that these models can call, so that no later call pauses.

    It takes regressors, classifiers and filters, and leaves them as they are. With none, it
    compiles the default ones, the echo canceller, the hum remover, the equaliser and `fit_curve`.
    Kernels that are already cached are only loaded. The rest compile on every core.
    """
    if must_compile() is False:
        notify("Nothing was compiled, since WIDROW_JIT=0 or NUMBA_DISABLE_JIT is set.")
    else:
        rehearse(uncached(models))


def uncached(models: Sequence[Any]) -> list[Rehearsal]:
    """Load the kernels that are cached, and return the rehearsals that need others."""
    rehearsals = dict.fromkeys(_for_models(models) if models else _for_defaults())
    return [rehearsal for rehearsal in rehearsals if not _is_cached(rehearsal)]


def rehearse(missing: list[Rehearsal]) -> None:
    """Compile what these rehearsals call."""
    if len(missing) > 1 and cores() > 1 and cache.is_writable() and not hasattr(sys, "frozen"):
        announce()
        _in_processes(missing)
    for rehearsal in missing:  # which loads what the processes compiled
        _run(rehearsal)


def _run(rehearsal: Rehearsal, *, cached_only: bool = False) -> None:
    with forcing(compiled=True, cached_only=cached_only), warnings.catch_warnings(action="ignore"):
        rehearsal()


def _is_cached(rehearsal: Rehearsal) -> bool:
    try:
        _run(rehearsal, cached_only=True)
    except NotCached:
        return False
    return True


def _in_processes(rehearsals: list[Rehearsal]) -> None:
    """Fill the disk cache. numba holds the GIL, so threads wouldn't do.

    `multiprocessing` would run the caller's script again, unless that guards against it.
    """
    waiting = deque(map(pickle.dumps, rehearsals))
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def feed(process: Any, take: Callable[[], bytes]) -> None:
        with suppress(IndexError, OSError):  # nothing is left, or the process has died
            while True:
                process.stdin.write(take())
                process.stdin.flush()
                if not process.stdout.read(1):
                    return

    with ThreadPoolExecutor(count := min(cores(), len(waiting))) as pool, ExitStack() as stack:
        feeding = []
        for k in range(count):
            process = subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL, **pipes)
            stack.callback(_end, process)
            # Neighbours share functions, which a process compiles once. So work from both ends.
            feeding.append(pool.submit(feed, process, waiting.pop if k % 2 else waiting.popleft))
        for future in feeding:
            future.result()


def _end(process: Any) -> None:
    process.kill()
    with suppress(OSError), process:  # which closes the pipes, and waits
        pass


def _serve() -> None:
    """Run each rehearsal that arrives on standard input, and answer it with a byte."""
    gc.set_threshold(200_000)  # or compiling spends much of its time searching for garbage
    with suppress(EOFError):
        while True:
            _run(pickle.load(sys.stdin.buffer))
            os.write(sys.stdout.fileno(), b".")


def _for_defaults() -> Iterator[Rehearsal]:
    yield from _for_models((wd.Regressor(), wd.Filter(8), wd.Classifier()))
    yield from (_cancel_echo, _remove_hum, _equalize, _roll, _fit_curve)


def _for_models(models: Sequence[Any]) -> Iterator[Rehearsal]:
    streams = {wd.EchoCanceller: _cancel_echo, wd.HumRemover: _remove_hum, wd.Equalizer: _equalize}
    for model in models:
        if isinstance(model, wd.Filter):
            dtypes = np.float64, np.float32, np.complex128, np.complex64
            yield from (partial(_filter, model, dtype) for dtype in dtypes)
        elif isinstance(model, wd.Regressor | wd.Classifier):
            yield from (partial(_table_model, model, layout) for layout in _layouts(model))
            yield _cut_text
        elif type(model) in streams:
            yield streams[type(model)]
        else:
            raise InputError(
                f"`compile` takes models, and not a {type(model).__name__}. Give it one such as"
                " Regressor(rule), or what `load` returns."
            )


def _columns(model: Any) -> dict[str, str]:
    """Return the model's columns and their uses. A new model's settings may name some."""
    if model.input_columns:
        return dict(model.input_columns)
    named: dict[Any, str] = {}
    for setting, value in model.settings.items():
        is_column = setting in ("offset", "cluster", "series") and value is not None
        is_list = setting in ("categorical", "hashed", "text", "interactions")
        for name in np.array(value if is_column or is_list else [], object).ravel():
            stem, _, part = str(name).rpartition(".")
            if part in ("hour", "weekday"):
                named[stem] = "date"
            elif setting in ("offset", "interactions"):
                named.setdefault(name, "numeric")
            elif named.get(name) != "date":
                named[name] = "categorical"
    start = np.atleast_2d(model.settings["start"] or [])
    count = start.shape[1] - model.settings["intercept"] if start.size else 3
    count = max([count, *(name + 1 for name in named if isinstance(name, int))])
    columns = {f"x{j}": named.pop(j, "numeric") for j in range(count)} | named
    return {name: use for name, use in columns.items() if not re.fullmatch(r"lag\d+", name)}


def _layouts(model: Any) -> list[str]:
    uses = list(_columns(model).values())
    if any(use != "numeric" for use in uses):
        return ["table"]
    matrices = ["double", "single", "sparse"]
    if not model.input_columns:  # the width may yet choose the rule, and the kernels
        return ["table", *matrices, "wide double", "wide sparse"]
    return matrices if len(uses) > _MOST_NAMED else ["table", *matrices]


def _table_model(model: Any, layout: str) -> None:
    columns, random = _columns(model), np.random.default_rng(0)
    width = _WIDE if layout.startswith("wide") and model.settings["degree"] == 1 else len(columns)
    shape = max(min(_ROWS, _MOST_CELLS // width), 3), width
    if layout == "table":
        X: Any = _made_up_dicts(columns, shape[0])
    elif layout.endswith("sparse"):
        X = sparse.random_array(shape, density=min(9 / width, 0.7), format="csr", rng=random)
    else:
        X = random.random(shape, np.float32 if layout == "single" else np.float64)
    rows = [X[[i]] if sparse.issparse(X) else X[i] for i in range(3)]
    for y in _targets(model, shape[0]):
        _call_everything(model, X, y, list(zip(rows, y.tolist(), strict=False)))
        unknown = y.copy()
        unknown[len(y) // 2] = None
        for name in "learn", "fit", "predict":  # what is missing takes kernels of its own
            _call(copy.deepcopy(model), name, {"X": X, "y": unknown}, {})
            _call(copy.deepcopy(model), name, {"X": _with_a_gap(X, columns), "y": y}, {})


def _made_up_dicts(columns: dict[str, str], count: int) -> list[dict[str, Any]]:
    if set(columns.values()) == {"numeric"}:  # a dict may yet bring a column of text
        columns = columns | {"a new key": "categorical"}
    random = np.random.default_rng(0)

    def cell(use: str) -> Any:
        if use == "date":
            return datetime(2200, 1, 1, 12)  # never before a learned date, which `lags` refuse
        return random.random() if use == "numeric" else "abc"[random.integers(3)]

    return [{name: cell(use) for name, use in columns.items()} for _ in range(count)]


def _with_a_gap(X: Any, columns: dict[str, str]) -> Any:
    X = X.copy()
    if isinstance(X, list):
        X[-1] = X[-1] | {name: np.nan for name, use in columns.items() if use == "numeric"}
    else:
        (X.data if sparse.issparse(X) else X)[-1] = np.nan
    return X


def _targets(model: Any, count: int) -> Iterator[Any]:
    """Yield numbers that every loss accepts; or the model's labels, and then a new one too."""
    if isinstance(model, wd.Regressor):
        yield np.random.default_rng(1).uniform(0.1, 0.9, count)
        return
    labels = model.classes.tolist() or [0, 1]
    yield np.resize(np.array(labels, object), count)
    if len(labels) < 3:
        steps = ["a", "b"] if isinstance(labels[0], str) else [1, 2]
        new = [max(labels) + step for step in steps]
        yield np.resize(np.array(labels + new, object), count)


def _filter(model: Any, dtype: Any) -> None:
    channels = len(model.feature_names) // model.taps
    x = np.random.default_rng(0).normal(0, 0.01, (4 * _ROWS, channels)).astype(dtype)
    # A filter keeps the widest type that it has met, but one that is fitted again starts afresh.
    _call_everything(model, x, x[:, 0], [(x[n], x[n, 0]) for n in range(3)])


def _call_everything(model: Any, X: Any, y: Any, rows: list[tuple[Any, Any]]) -> None:
    """Call each public method and property, on a copy that has learned and one that is fitted."""
    names = [name for name in dir(model) if not name.startswith("_")]
    for first in "learn", "fit":
        twin = copy.deepcopy(model)
        with tempfile.TemporaryDirectory() as folder:
            given = {"X": X, "x": X, "y": y, "other": twin, "path": os.path.join(folder, "model")}
            for name in [first, *(name for name in names if name != "fit")]:
                for row, target in rows if name.endswith("_one") else [(X, y)]:
                    _call(twin, name, given | {"x": row, "y": target}, {})
            with suppress(InputError):
                wd.load(given["path"])
        for option, value in _OPTIONS.items():
            _call(copy.deepcopy(model), first, given, {option: value})


def _call(model: Any, name: str, given: dict[str, Any], options: dict[str, Any]) -> None:
    """A model may refuse a method or a layout, and then it calls no kernels for that."""
    with suppress(InputError, DivergenceError):
        if inspect.ismethod(member := getattr(model, name, None)):
            parameters = inspect.signature(member).parameters
            needed = [p.name for p in parameters.values() if p.default is p.empty]
            if {*needed} <= given.keys() and options.keys() <= parameters.keys():
                brief = {"epochs": 2} if "epochs" in parameters else {}
                member(*(given[name] for name in needed), **options, **brief)


def _cut_text() -> None:
    """The command's reader has a kernel for plain text, and two for what Arrow can't parse."""
    scan(b"1,a\n", ",", ".", 2, [0], [1])
    complete_size(line := b'"a", b\n', ",")
    Tokens.of(line, ",", 2)


def _cancel_echo() -> None:
    for dtype in np.float64, np.float32:
        played = np.random.default_rng(0).normal(size=16_000).astype(dtype)
        wd.cancel(np.roll(played, 9) / 2, played, 8_000)
        wd.EchoCanceller(8_000).process(np.roll(played, 9) / 2, played)


def _remove_hum() -> None:
    hum = np.sin(2 * np.pi * 50 * np.arange(5_000) / 500)
    wd.dehum(hum, 500)
    wd.HumRemover(500).process(hum)


def _equalize() -> None:
    for points in np.array([-1, 1]), np.array([-1, 1, -1j, 1j]):
        sent = np.random.default_rng(0).choice(points, 500)
        wd.equalize(np.convolve(sent, [1, 0.3]), sent[:100], points)


def _fit_curve() -> None:
    wd.fit_curve("a*x", [1.0, 2.0], [1.0, 2.0], start={"a": 1})


def _roll() -> None:
    x, y = np.random.default_rng(0).random((2, _ROWS))
    for rule in None, wd.RLS(window=9):
        wd.rolling(pyarrow.table({"x": x, "y": y}), "y", "x", rule)
