"""Small work is interpreted and large work compiles, and the switch loses nothing."""

import _thread
import threading

import numpy as np
import pytest

from widrow.errors import InputError
from widrow.jit import _numba, interpreter, kernel, kernels


@pytest.fixture(autouse=True)
def _left_to_choose_with_an_empty_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("WIDROW_JIT", raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernels, "_LEAST_SECONDS", 0.1)
    monkeypatch.setattr(kernels, "_announced", threading.Event())
    token = kernels._forced.set(None)
    yield
    kernels._forced.reset(token)


def counter():
    @kernel
    def count(total, turns):
        for _ in range(turns):
            total[0] = total[0] * 0.5 + total[0] * 0.5 + 1

    return count


def is_compiled(work):
    return any(version.machine_code for version in work._versions.values())


def test_small_work_is_interpreted_until_it_adds_up():
    count, total, calls = counter(), np.zeros(1), 1
    bound = count.bind(total, then=(0,))
    bound(100)
    assert not is_compiled(count)
    while not is_compiled(count):
        bound(100)
        calls += 1
    bound(100)
    assert total[0] == 100 * (calls + 1)
    assert bound.func is count.version(next(iter(count._versions))).machine_code


def test_large_work_compiles_and_counts_once_and_then_small_work_uses_the_cache():
    count, later, total = counter(), counter(), np.zeros(1)
    count(total, 10**8)
    later(total, 1)
    assert total[0] == 10**8 + 1
    assert is_compiled(later)


def test_a_loop_that_cannot_be_foreseen_is_interrupted():
    @kernel
    def count(total):
        while total[0] < 1e9:
            total[0] += 1

    count(total := np.zeros(1))
    assert total[0] == 1e9


@pytest.mark.parametrize(
    ("variable", "value", "turns", "compiles"),
    [
        ("WIDROW_JIT", "1", 1, True),
        ("WIDROW_JIT", "0", 10**6, False),
        ("NUMBA_DISABLE_JIT", "1", 10**6, False),
    ],
)
def test_the_environment_forces_either_way(monkeypatch, variable, value, turns, compiles):
    monkeypatch.setenv(variable, value)
    (count := counter())(total := np.zeros(1), turns)
    assert (total[0], is_compiled(count)) == (turns, compiles)


def test_another_value_is_refused(monkeypatch):
    monkeypatch.setenv("WIDROW_JIT", "yes")
    with pytest.raises(InputError, match="must be 0, 1 or unset"):
        counter()(np.zeros(1), 1)


def test_a_trial_keeps_views_of_one_array_together():
    @kernel
    def carry(earlier, later, apart):
        for i in range(len(later)):
            later[i] = earlier[i] + apart[i]

    line = np.ones(12)
    carry(line[1:5], line[2:6], line[8:])
    assert not is_compiled(carry)
    assert line.tolist() == [1, 1, 2, 3, 4, 5, 1, 1, 1, 1, 1, 1]


def test_ctrl_c_in_a_trial_changes_nothing():
    def count(total):
        while True:
            total[0] += 1

    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        interpreter.attempt(count, (total := np.zeros(1),), 60)
    assert total[0] == 0


def test_ctrl_c_does_not_wait_for_the_compiler_and_the_kernel_still_works(monkeypatch):
    def held_up(*arguments):
        _thread.interrupt_main()
        assert has_stopped.wait(60)
        return compile(*arguments)

    compile, has_stopped, count, total = _numba.compile, threading.Event(), counter(), np.zeros(1)
    monkeypatch.setenv("WIDROW_JIT", "1")
    with monkeypatch.context() as patch:
        patch.setattr(_numba, "compile", held_up)
        with pytest.raises(KeyboardInterrupt):
            count(total, 3)
    has_stopped.set()
    count(total, 3)
    assert total[0] == 3
