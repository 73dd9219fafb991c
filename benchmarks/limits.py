"""The least time that this machine could take for a piece of work."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from benchmarks.measure import Limit, race
from widrow.jit import kernel
from widrow.jit.kernels import forcing
from widrow.jit.simd import aligned_zeros, lanes_of, load, total
from widrow.threads import cores

_STEPS = 2_000_000


def doing(name: str, work: Callable[[], Any]) -> Limit:
    return Limit(name, race(work)[0].seconds)


def reading(*arrays: Any) -> Limit:
    """One core's time to add up these arrays' bytes."""
    words = [array.reshape(-1).view(np.uint32) for array in arrays]
    return doing("one read", lambda: list(map(_summed, words)))


def multiplying(count: float, dtype: Any = float, *, on_all_cores: bool = False) -> Limit:
    """The time for this many multiply-adds on numbers that are in registers already."""
    return Limit("multiply-adds", count / _rate(np.dtype(dtype)) / (cores() if on_all_cores else 1))


@numba.njit
def _summed(words: Any) -> Any:
    result = np.uint32(0)
    for j in range(len(words)):
        result = np.uint32(result + words[j])
    return result


@cache
def _rate(dtype: Any) -> float:
    numbers = aligned_zeros(1, 256, dtype)[0]
    numbers[:] = np.linspace(0.1, 0.9, len(numbers))
    with forcing(compiled=True):
        seconds = race(lambda: _multiply_add(numbers))[0].seconds
    return 8 * _STEPS * (64 // dtype.itemsize) / seconds


@kernel
def _multiply_add(x: Any) -> Any:
    """Eight chains of vectors, so that no multiply-add waits on another."""
    n = lanes_of(x)
    a, b, c, d = load(x, 0), load(x, n), load(x, 2 * n), load(x, 3 * n)
    e, f, g, h = load(x, 4 * n), load(x, 5 * n), load(x, 6 * n), load(x, 7 * n)
    m = load(x, 8 * n)
    for _ in range(_STEPS):
        a, b, c, d = a * m + m, b * m + m, c * m + m, d * m + m
        e, f, g, h = e * m + m, f * m + m, g * m + m, h * m + m
    return total(a + b + c + d + e + f + g + h)
