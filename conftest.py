"""What the examples in docstrings and docs may take for granted."""

import gc
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import widrow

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
