"""Kernels, and the choice between interpreting one and compiling it.

A kernel has a version for each combination of record *classes* and array types that it meets,
so a new setting compiles nothing. A version that is in the disk cache is always used. Any other
is interpreted until that has cost, or is about to cost, a good part of the time to compile it.
"""

import hashlib
import logging
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from time import thread_time
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from widrow import threads
from widrow.errors import InputError
from widrow.jit import cache, interpreter
from widrow.jit.functions import Reach
from widrow.jit.interpreter import mirrored
from widrow.jit.record import Kind, kind_of, packed

P = ParamSpec("P")
R = TypeVar("R")

_LEAST_SECONDS, _SECONDS_PER_BYTE = 0.5, 1 / 12_000
"""A version may be interpreted for this long, and this much more for each byte of its bytecode.

It is a heuristic, which comes to about a third of the time that compiling takes. The first part
stands for starting the compiler, so it lapses once anything has been compiled.
"""
_announced = threading.Event()


class _Order(NamedTuple):
    compiled: bool
    cached_only: bool


_forced: ContextVar[_Order | None] = ContextVar("forced", default=None)


class NotCached(BaseException):
    """A kernel would have had to compile, under `forcing(cached_only=True)`."""


@contextmanager
def forcing(*, compiled: bool, cached_only: bool = False) -> Iterator[None]:
    """Override `WIDROW_JIT` for this thread and its `in_order`. What is bound stays as it is."""
    token = _forced.set(_Order(compiled, cached_only))
    try:
        yield
    finally:
        _forced.reset(token)


def announce() -> None:
    """Say why a call is slow, once in a process."""
    if not _announced.is_set():
        _announced.set()
        later = (
            "Later runs reuse them."
            if cache.is_writable()
            else "To keep them, set NUMBA_CACHE_DIR to a folder that can be written."
        )
        logging.getLogger("widrow").warning(
            "widrow is compiling kernels for this machine. %s", later
        )


def must_compile() -> bool | None:
    """Return whether kernels are always compiled or never, or None if the work decides."""
    if os.environ.get("NUMBA_DISABLE_JIT", "") not in ("", "0"):
        return False
    if order := _forced.get():
        return order.compiled
    if (value := os.environ.get("WIDROW_JIT", "")) not in ("", "0", "1"):
        raise InputError(f"WIDROW_JIT must be 0, 1 or unset, not {value!r}.")
    return value == "1" if value else None


class kernel(Generic[P, R]):
    """A loop that Python calls. Compiled, it releases the GIL and checks no bounds."""

    releases_gil = True

    def __init__(self, function: Callable[P, R]) -> None:
        self.function, self.__module__ = function, function.__module__
        self._versions: dict[Hashable, Version] = {}

    def __reduce__(self) -> str:
        return self.function.__name__

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        version = self.version(tuple(map(kind_of, arguments)))
        result: R
        if version.machine_code and not _forced.get():
            result = version.machine_code(*map(packed, arguments))
        else:
            result = version.call(tuple(map(packed, arguments)), mirrored(arguments))
        return result

    def bind(self, *fixed: Any, then: tuple[Any, ...]) -> Callable[..., R]:
        """Fix the first arguments. The rest must be of the same kinds as `then`: nothing checks."""
        version, first = self.version(tuple(map(kind_of, (*fixed, *then)))), packed(fixed)
        if version.machine_code and not _forced.get():
            return partial(version.machine_code, *first)
        mirrors = mirrored(fixed)

        def call(*rest: Any) -> Any:
            result = version.call((*first, *rest), mirrors + mirrored(rest))
            if version.machine_code and not _forced.get() and (holder := reference()):
                # From now on the caller reaches machine code with no Python in between.
                holder.__setstate__((version.machine_code, first, None, None))  # type: ignore[attr-defined]
            return result

        reference = weakref.ref(bound := partial(call))
        return bound

    def compiles(self, *arguments: Any, seconds: float) -> bool:
        """Return whether a call would run compiled, for a fast path whose plain form is NumPy.

        If not, the caller takes the plain form, whose estimated `seconds` count as interpreting.
        """
        return self.version(tuple(map(kind_of, arguments))).compiles(seconds)

    def version(self, kinds: tuple[Kind, ...]) -> "Version":
        return self._versions.get(kinds) or self._versions.setdefault(kinds, Version(self, kinds))


class row_kernel(kernel[P, R]):
    """A kernel for one row. It keeps the GIL, which would take longer to win back than it runs."""

    releases_gil = False


class Bound(Generic[R]):
    """`kernel.bind` for an object to keep: it waits for the first call, and it pickles."""

    def __init__(self, work: kernel[..., R], *fixed: Any) -> None:
        self._work, self._fixed = work, fixed
        self._call: Callable[..., R] | None = None

    def __call__(self, *rest: Any) -> R:
        if self._call is None:
            self._call = self._work.bind(*self._fixed, then=rest)
        return self._call(*rest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self._work, *self._fixed)


class Version:
    """A kernel for one combination of kinds."""

    def __init__(self, owner: kernel[..., Any], kinds: tuple[Kind, ...]) -> None:
        self.kernel, self.kinds = owner, kinds
        self.machine_code: Callable[..., Any] | None = None
        self._name = ""
        self._credit = 0.0
        self._lock = threading.Lock()

    def call(self, for_machine: tuple[Any, ...], for_python: tuple[Any, ...]) -> Any:
        """Run the kernel one way or the other. The arguments come packed, and mirrored."""
        if (compiles := must_compile()) is False:
            return interpreter.run(self.kernel.function, for_python)
        if not self.load() and not compiles and (seconds := self._seconds_left()) > 0:
            start = thread_time()
            try:
                return interpreter.attempt(self.kernel.function, for_python, seconds)
            except Exception:  # it is too slow, or Python is stricter than machine code
                self._credit = -math.inf
            finally:
                self._credit -= thread_time() - start
        self.compile()
        assert self.machine_code
        return self.machine_code(*for_machine)

    def compiles(self, seconds: float) -> bool:
        if self.machine_code and not _forced.get():
            return True
        if (compiles := must_compile()) is not None:
            return compiles
        if not self.load():
            self._credit -= seconds
        return self.machine_code is not None or self._seconds_left() <= 0

    def _seconds_left(self) -> float:
        return self._credit + (0.0 if _announced.is_set() else _LEAST_SECONDS)

    def load(self) -> bool:
        """Look in the disk cache, the first time. Return whether there is machine code."""
        if not self._name:
            reach = Reach(self.kernel.function, self.kinds)
            key = f"{reach.digest}{self.kernel.releases_gil}{sys.implementation.cache_tag}"
            name = (
                f"{self.kernel.function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
            )
            if cache.may_hold(name):
                threads.aside(partial(self._build, name, compiles=False))
            self._name = name
            self._credit = _SECONDS_PER_BYTE * reach.size
        return self.machine_code is not None

    def compile(self) -> None:
        """Make sure that there is machine code."""
        if not self.load():
            if (order := _forced.get()) and order.cached_only:
                raise NotCached
            threads.aside(partial(self._build, self._name, compiles=True))

    def _build(self, name: str, *, compiles: bool) -> None:
        from widrow.jit import _numba

        with self._lock:
            if self.machine_code:
                return
            if stored := cache.read(name, _numba.machine()):
                self.machine_code = _numba.load(stored)
            elif compiles:
                announce()
                work = self.kernel
                code, stored = _numba.compile(work.function, self.kinds, name, work.releases_gil)
                if stored:
                    cache.write(name, _numba.machine(), stored)
                self.machine_code = code
