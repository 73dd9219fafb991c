"""Cached machine code is used only if it is whole, and is for this very code and machine."""

import os
import subprocess
import sys

import numpy as np
import pytest

from widrow.jit import _numba, cache
from widrow.jit.functions import Reach
from widrow.jit.kernels import forcing
from widrow.jit.record import kind_of

SOURCE = '''
from dataclasses import dataclass
from widrow.jit import Record, inline, kernel

OFFSET = 1.0

@inline
def shifted(x):
    """Add the offset."""
    return x + OFFSET

@dataclass
class Scale(Record):
    factor: float

    @inline
    def apply(self, x):
        return self.factor * shifted(x)

    @inline
    def unused(self):
        return 7

@kernel
def work(scale, x):
    return scale.apply(x)
'''


def defined(source=SOURCE):
    exec(source, names := {"__name__": __name__})
    return names["work"], (names["Scale"](2.0), 3.0)


def digest(source):
    work, arguments = defined(source)
    return Reach(work.function, kind_of(arguments)[1]).digest


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("OFFSET = 1.0", "OFFSET = 2.0", True),
        ("OFFSET = 1.0", "OFFSET = 1", True),
        ("x + OFFSET", "x - OFFSET", True),
        ("self.factor *", "self.factor /", True),
        ("factor: float", "factor: float\n    other: int = 0", True),
        ("Add the offset.", "Shift it.", False),
        ("OFFSET = 1.0", "# A comment.\n\nOFFSET = 1.0", False),
        ("return 7", "return 8", False),
    ],
)
def test_the_name_follows_just_what_a_kernel_reaches(old, new, matters):
    assert (digest(SOURCE.replace(old, new)) != digest(SOURCE)) == matters


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Return a function that runs the kernel as a new process would, and says if it compiled."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "chosen"))
    for variable in "HOME", "XDG_CACHE_HOME", "LOCALAPPDATA":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    compile, calls = _numba.compile, []
    monkeypatch.setattr(_numba, "compile", lambda *given: calls.append(1) or compile(*given))

    def run():
        calls.clear()
        work, arguments = defined()
        with forcing(compiled=True):
            assert work(*arguments) == 8
        return bool(calls)

    return run


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: np.random.default_rng(0).bytes(len(data)),
    ],
    ids=["empty", "cut", "one bit", "foreign"],
)
def test_a_damaged_file_is_rebuilt(compiles, tmp_path, damage):
    assert compiles()
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_another_processors_file_is_not_loaded_even_under_this_ones_name(
    compiles, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(_numba, "machine", lambda: "another")
        assert compiles()
    (theirs,) = tmp_path.rglob("*.nbc")
    theirs.with_stem(_numba.machine()).write_bytes(theirs.read_bytes())
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.skipif(os.name != "posix", reason="needs Unix permissions")
def test_a_file_that_anyone_may_write_is_not_loaded(compiles, tmp_path):
    assert compiles()
    next(tmp_path.rglob("*.nbc")).chmod(0o666)
    assert [compiles(), compiles()] == [True, False]


def test_a_warmed_read_only_folder_is_read(compiles, monkeypatch):
    assert compiles()
    monkeypatch.setattr(cache, "_is_writable", lambda folder: False)
    assert not compiles()


def test_the_users_folder_stands_in_and_without_that_it_still_works(compiles, tmp_path):
    (tmp_path / "chosen").touch()  # a file in a folder's place stops even root
    (tmp_path / "home").touch()
    assert [compiles(), compiles(), cache.is_writable()] == [True, True, False]
    (tmp_path / "home").unlink()
    assert [compiles(), compiles()] == [True, False]


def test_the_oldest_files_go_when_the_cache_is_full(compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 2500)
    for age, name in enumerate("abc"):
        cache.write(name, "machine", bytes(1000))
        os.utime(next(tmp_path.rglob(f"{name}/*.nbc")), (age, age))
    assert [cache.may_hold(name) for name in "abc"] == [False, True, True]


def test_the_stock_pipeline_stands_in_where_ours_fails(compiles, monkeypatch):
    monkeypatch.setattr(_numba, "_is_lean", True)
    monkeypatch.setattr(_numba._LinkOnlyLibrary, "__init__", None)
    assert compiles()
    assert not _numba._is_lean


def test_small_work_on_an_empty_cache_imports_no_numba_and_writes_nothing(tmp_path):
    script = "import sys, widrow as wd; wd.Regressor().learn([1, 2], [1, 2]); print(*sys.modules)"
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "WIDROW_JIT": ""}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    assert b"widrow.jit.kernels" in done.stdout.split()
    assert b"numba" not in done.stdout.split()
    assert (done.stderr, os.listdir(tmp_path)) == (b"", [])
