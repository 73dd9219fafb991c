"""What the examples in docstrings and docs may take for granted."""

import gc
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import widrow

SAME_KERNELS = {"lms": "sgd", "rls": "statistics", "kalman": "statistics"}
SAME_KERNELS |= dict.fromkeys(["svm", "kernelrls", "mlp"], "nonlinear")

# For the workers: beside each other, BLAS's threads would spend longer waiting than they save.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
os.environ.setdefault("WIDROW_JIT", "1")
gc.set_threshold(200_000)  # or compiling spends much of its time searching for garbage
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _examples_run_in_a_scratch_folder(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(np=np, wd=widrow)
        folder = request.getfixturevalue("tmp_path")
        shutil.copytree(Path(__file__).parent / "examples", folder / "examples")
        request.getfixturevalue("monkeypatch").chdir(folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep tests that compile the same pieces in one process: only whole kernels are on disk."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        name, folder = str(given.get("rule", given.get("path", ""))).lower(), item.path.parent.name
        family = re.match(r"(?:.*/)?([a-z]*)", name)[1]
        if folder in ("filters", "signal") or name.endswith(("filter.npz", "complex.npz")):
            family = "signals"
        item.add_marker(pytest.mark.xdist_group(SAME_KERNELS.get(family, family) or folder))
