"""How the tests run kernels, and what the examples in docstrings and docs may take for granted.

A bare `pytest` is the quick run: it interprets, and takes a few cases of each parametrised test.
With paths or `-k` it compiles, and takes every case. So does WIDROW_JIT=1, and WIDROW_JIT=0 takes
every case interpreted. Interpreting checks bounds, and skips a test that is too large for it.
"""

import gc
import hashlib
import os
import re
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import widrow
from widrow.jit import interpreter
from widrow.jit.kernels import forcing

SAME_KERNELS = {"lms": "sgd", "rls": "statistics", "kalman": "statistics"}
SAME_KERNELS |= dict.fromkeys(["svm", "kernelrls", "mlp"], "nonlinear")

# For the workers: beside each other, BLAS's threads would spend longer waiting than they save.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
CHOSEN = os.environ.get("WIDROW_JIT")
QUICK_CASES = 2
QUICK_SECONDS, SECONDS = 0.5, 20
"""How long one test may spend in interpreted kernels."""
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore Ctrl-C
gc.set_threshold(200_000)  # or compiling spends much of its time searching for garbage
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def is_quick(config):
    return not (CHOSEN or config.option.file_or_dir or config.option.keyword)


def compiles(config):
    return CHOSEN != "0" and not is_quick(config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Run the kernels of the test and its fixtures one way, so that results repeat to the bit."""
    if compiles(item.config) or item.path.parent.name == "jit":  # those tests choose for themselves
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("WIDROW_JIT", "1" if compiles(item.config) else "0")
            return (yield)
    run, left = interpreter.run, QUICK_SECONDS if is_quick(item.config) else SECONDS

    def limited(*arguments):
        nonlocal left
        start = time.thread_time()
        try:
            if left > 0:
                return interpreter.foreseeing(left, partial(run, *arguments))
        except interpreter.TooSlow:
            pass
        finally:
            left -= time.thread_time() - start
        pytest.skip("too large to interpret, so it needs WIDROW_JIT=1")

    with forcing(compiled=False), pytest.MonkeyPatch.context() as patch:
        patch.delenv("WIDROW_JIT", raising=False)  # or a process that it starts could crawl
        patch.setattr(interpreter, "run", limited)
        return (yield)


@pytest.fixture(autouse=True)
def _examples_run_in_a_scratch_folder(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(np=np, wd=widrow)
        folder = request.getfixturevalue("tmp_path")
        shutil.copytree(Path(__file__).parent / "examples", folder / "examples")
        request.getfixturevalue("monkeypatch").chdir(folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if compiles(config):
        group_by_kernels(items)
        return
    if is_quick(config):
        kept = a_few_cases_of_each(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]
    for item in items:
        if item.get_closest_marker("compiles") or item.name == "compiling.md":
            item.add_marker(pytest.mark.skip("it compiles, so it needs WIDROW_JIT=1"))


def a_few_cases_of_each(items):
    """The choice is the same in every run, and differs between tests, so each rule gets some."""
    cases = {}
    for item in sorted(items, key=lambda item: hashlib.sha256(item.nodeid.encode()).digest()):
        cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
    return {item for group in cases.values() for item in group[:QUICK_CASES]}


def group_by_kernels(items):
    """Keep tests that compile the same functions in one process: only whole kernels are on disk."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        name, folder = str(given.get("rule", given.get("path", ""))).lower(), item.path.parent.name
        family = re.match(r"(?:.*/)?([a-z]*)", name)[1]
        if folder in ("filters", "signal") or name.endswith(("filter.npz", "complex.npz")):
            family = "signals"
        item.add_marker(pytest.mark.xdist_group(SAME_KERNELS.get(family, family) or folder))
