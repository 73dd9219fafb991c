"""The one way to build a kernel: numba functions over records, kept in the disk cache.

A `Record` is a dataclass of numbers, arrays and other records. Compiled code reads its
fields and calls its `@inline` methods as Python would. A `@kernel` is compiled once for
each combination of record *classes* that it meets, so a new setting compiles nothing.

Compiled code can't allocate: that spares it all reference counting. Scratch space is a
field of a record, a number that changes lives in an array, and a piece that returns an
array wraps it in a named tuple.
"""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

import numba
from numba.core import event
from numba.extending import register_jitable

from widrow.jit._numba import PieceCompiler, register_method
from widrow.jit.record import Record, kind_of, numba_type, packed

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")

# These two fastmath flags vectorise sums; the others would optimise isnan away.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_WORDS = {f"widrow.{name}" for name in ("errors", "settings", "display")}
"""No kernel draws on these modules, so a reworded message compiles nothing again."""


def inline(function: F) -> F:
    """Let compiled code call this function, or this method of a record or named tuple."""
    return _registered(function, forceinline=True)


def noinline(function: F) -> F:
    """A large piece that is called and not copied into its callers, so they compile sooner."""
    return _registered(function, forceinline=False)


def _registered(function: F, *, forceinline: bool) -> F:
    register_jitable(**_OPTIONS, forceinline=forceinline, pipeline_class=PieceCompiler)(function)
    if function.__qualname__ != function.__name__:
        register_method(function)
    return function


class kernel(Generic[P, R]):
    """A compiled function that Python calls. It releases the GIL and checks no bounds."""

    _releases_gil = True

    def __init__(self, function: Callable[P, R]) -> None:
        self._function, self.__module__ = function, function.__module__
        self._versions: dict[Hashable, Any] = {}

    def __reduce__(self) -> str:
        return self._function.__name__

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        return self._entry_point(arguments)(*map(packed, arguments))

    def bind(self, *fixed: Any, then: tuple[Any, ...]) -> Callable[..., R]:
        """Fix the first arguments. The rest must be of the same kinds as `then`: nothing checks."""
        return partial(self._entry_point((*fixed, *then)), *map(packed, fixed))

    def _entry_point(self, arguments: tuple[Any, ...]) -> Callable[..., R]:
        kinds = tuple(map(kind_of, arguments))
        if kinds not in self._versions:
            self._versions[kinds] = _build(self._function, kinds, self._releases_gil)
        entry_point: Callable[..., R] = self._versions[kinds].entry_point
        return entry_point


class row_kernel(kernel[P, R]):
    """A kernel for one row. It keeps the GIL, which would take longer to win back than it runs."""

    _releases_gil = False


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


def _build(function: Any, kinds: tuple[Any, ...], releases_gil: bool) -> Any:
    """Load `function` for these kinds from the disk cache, or compile it."""
    signature = tuple(map(numba_type, kinds))
    # numba watches only the kernel's own file, but names its cache after __qualname__:
    # a digest there notices an edit to any piece. One file for each signature also keeps
    # processes that compile at the same time from overwriting each other's index.
    modules = _with_imports({function.__module__, *_modules_of(kinds)})
    digest = hashlib.sha256(repr(kinds).encode() + b"".join(map(_source, sorted(modules))))
    version = FunctionType(function.__code__, function.__globals__)
    version.__qualname__ = f"{function.__qualname__}_{digest.hexdigest()[:16]}"
    options = _OPTIONS | {"nogil": releases_gil}
    with event.install_listener("numba:compile", _Announcer()):
        try:
            dispatcher = numba.njit([signature], cache=True, **options)(version)
        except (RuntimeError, OSError):  # no cache folder can be written
            dispatcher = numba.njit([signature], **options)(version)
    return dispatcher.overloads[signature]


def _modules_of(kinds: tuple[Any, ...]) -> Iterator[str]:
    for owner, parts in kinds:
        if issubclass(owner, Record):
            yield from (base.__module__ for base in owner.__mro__ if issubclass(base, Record))
            yield from _modules_of(parts)


def _with_imports(modules: set[str]) -> set[str]:
    """Add each of widrow's modules that these take a function or a class from."""
    found = modules.union(*map(_imports, modules))
    return found if found == modules else _with_imports(found)


@cache
def _imports(module: str) -> frozenset[str]:
    values = vars(sys.modules[module]).values()
    names = (v.__module__ for v in values if inspect.isfunction(v) or inspect.isclass(v))
    return frozenset(name for name in names if name.startswith("widrow.")) - _WORDS


@cache
def _source(module: str) -> bytes:
    path = getattr(sys.modules[module], "__file__", None)
    return Path(path).read_bytes() if path else b""


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says why the first call is slow, once in a process."""

    has_spoken = False

    def on_start(self, _: object) -> None:
        if not _Announcer.has_spoken:
            _Announcer.has_spoken = True
            logging.getLogger("widrow").warning(
                "widrow is compiling kernels for this machine. Later runs reuse them."
            )

    def on_end(self, _: object) -> None:
        pass
