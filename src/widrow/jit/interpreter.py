"""Running a kernel as plain Python, with the arithmetic of compiled code.

Python's floats raise where machine code gives inf or NaN, and they let a float32 stay one. So
what runs is a twin of each function: the same bytecode, file and lines, but its floats are
NumPy's float64, and its `math` is NumPy's. Debuggers and coverage tools see the source as usual.
"""

import builtins
import cmath
import ctypes
import math
import threading
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import cache, partial
from time import thread_time
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.jit.functions import IS_INLINED, is_named_tuple, members, names_in
from widrow.jit.record import Record, field_names

_MOST_BYTES = 1 << 25
"""Arrays of more than this in all are large work, and not worth copying for a trial."""
_SAMPLE_SECONDS = 0.02
"""How long a loop is watched before the time that it will take is extrapolated."""
_PATIENCE = 2
"""The timer runs on the wall clock, so it allows for sharing the processor."""
_SHORT = 8
"""Loops of up to this many turns aren't watched."""


class TooSlow(Exception):
    """A trial would take longer than it may."""


class _Clock(threading.local):
    deadline = math.inf


_clock = _Clock()


def run(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Call a kernel's function, on arguments that have been through `mirrored`."""
    with np.errstate(all="ignore"):
        return _plain(_twin_function(function)(*arguments))


def attempt(function: Any, arguments: tuple[Any, ...], seconds: float) -> Any:
    """As `run`, but raise `TooSlow` as soon as it is clear that `seconds` won't be enough.

    The trial works on copies of the arrays. So if it raises, as on Ctrl-C, nothing has changed.
    """
    arrays = {id(array): array for array in _arrays_in(arguments) if array.size}
    copies = _copies(list(arrays.values()))
    before = {key: copy.tobytes() for key, copy in copies.items()}
    mirrors = mirrored(arguments, copies)
    result = copy_context().run(_within, seconds, partial(run, function, mirrors))
    changes = [
        (_bytes(arrays[key]), _bytes(copy), _bytes(copy) != np.frombuffer(before[key], np.uint8))
        for key, copy in copies.items()
        if copy.tobytes() != before[key]
    ]
    try:
        _commit(changes)
    except BaseException:  # Ctrl-C must not leave half of an update
        _commit(changes)
        raise
    return result


def _within(seconds: float, work: Callable[[], Any]) -> Any:
    """Do the work, or raise `TooSlow`. A timer interrupts whatever `_range` doesn't foresee."""
    ident, pending = ctypes.c_ulong(threading.get_ident()), threading.Lock()
    raise_in = partial(ctypes.pythonapi.PyThreadState_SetAsyncExc, ident)

    def interrupt() -> None:
        if pending.acquire(blocking=False):
            raise_in(ctypes.py_object(TooSlow))

    timer = threading.Timer(_PATIENCE * seconds, interrupt)
    timer.daemon = True
    try:
        timer.start()
        return foreseeing(seconds, work)
    finally:
        timer.cancel()
        if not pending.acquire(blocking=False):  # it has fired, and must not arrive any later
            timer.join()
            raise_in(None)


def foreseeing(seconds: float, work: Callable[[], Any]) -> Any:
    """Do the work, but raise `TooSlow` from a loop over a range that would end too late."""
    try:
        _clock.deadline = thread_time() + seconds
        return work()
    finally:
        _clock.deadline = math.inf


def _commit(changes: list[Any]) -> None:
    """Write only what changed, since other threads may be filling other parts of an array."""
    for array, copy, is_changed in changes:
        np.copyto(array, copy, where=is_changed)


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _arrays_in(values: Any) -> Iterator[NDArray[Any]]:
    for value in values:
        if isinstance(value, np.ndarray):
            yield value
        elif isinstance(value, _Mirror | tuple):
            yield from _arrays_in(value if isinstance(value, tuple) else vars(value).values())


def _copies(arrays: list[NDArray[Any]]) -> dict[int, NDArray[Any]]:
    """Return a copy of each array, by its id. The copies overlap just as the arrays do."""
    places = sorted((array.ctypes.data, k) for k, array in enumerate(arrays))
    offsets, size, end = {}, 0, 0
    for address, k in places:
        if address >= end:
            size, end = size + -size % 16 + address % 16, address
        offsets[k] = size - (end - address)
        growth = max(address + arrays[k].nbytes - end, 0)
        size, end = size + growth, end + growth
    if size > _MOST_BYTES:
        raise TooSlow
    memory, copies = np.empty(size, np.uint8), {}
    for k, array in enumerate(arrays):
        copy = copies[id(array)] = np.ndarray(array.shape, array.dtype, memory, offsets[k])
        copy[...] = array
    return copies


def _range(*limits: Any) -> Any:
    """`range` for kernels. A trial sees here, early, that a loop will take too long."""
    turns = range(*limits)
    return turns if len(turns) <= _SHORT or _clock.deadline == math.inf else _watched(turns)


def _watched(turns: range) -> Iterator[int]:
    """Yield the turns, and extrapolate the loop's time whenever their count has doubled."""
    yield from turns[:_SHORT]
    start, done = thread_time(), _SHORT
    while done < len(turns):
        yield from turns[done : 2 * done]
        done, now = 2 * done, thread_time()
        left = (now - start) / (done - _SHORT) * (len(turns) - done)
        if now + (left if now - start > _SAMPLE_SECONDS else 0.0) > _clock.deadline:
            raise TooSlow


class _Mirror:
    """A record as interpreted code sees it: its fields as they stood, and twins of its methods."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or not hasattr(type(self), name):
            raise AttributeError(f"A kernel can't assign the field {name!r}. Use an `Element`.")
        super().__setattr__(name, value)


def mirrored(value: Any, copies: dict[int, NDArray[Any]] | None = None) -> Any:
    """Return an argument as an interpreted kernel takes it, with any of these copies swapped in."""
    if isinstance(value, np.ndarray):
        return copies.get(id(value), value) if copies else value
    if type(value) is tuple:
        return tuple([mirrored(part, copies) for part in value])
    if isinstance(value, Record):
        mirror, names = _twin(type(value))(), field_names(type(value))
    elif isinstance(value, _Mirror):
        mirror, names = type(value)(), tuple(vars(value))
    else:
        return _NUMBERS[type(value)](value) if type(value) in _NUMBERS else value
    vars(mirror).update({name: mirrored(getattr(value, name), copies) for name in names})
    return mirror


def _plain(result: Any) -> Any:
    """Return Python's own numbers, as compiled code does."""
    if isinstance(result, tuple):
        return tuple(map(_plain, result))
    return result.item() if isinstance(result, np.generic) else result


def _total_function(function: Any) -> Callable[..., Any]:
    """Return a function of `math` that gives inf or NaN where the original raises."""

    def call(x: Any) -> Any:
        try:
            return np.float64(function(x))
        except (ValueError, OverflowError):
            from scipy import special

            return getattr(special, function.__name__.replace("lgamma", "gammaln"))(x)

    return call


_NUMBERS: dict[type, Any] = {float: np.float64, complex: np.complex128}
_UFUNCS = "exp expm1 log log1p log2 log10 sqrt pow hypot copysign fmod sin cos tan sinh cosh tanh"
_STAND_INS: dict[Any, Any] = {
    getattr(module, name): getattr(np, name)
    for module in (math, cmath)
    for name in f"{_UFUNCS} asin acos atan atan2 asinh acosh atanh".split()
    if hasattr(module, name)
}
_STAND_INS |= {f: _total_function(f) for f in (math.erf, math.erfc, math.gamma, math.lgamma)}
_BUILTINS = vars(builtins) | {"float": np.float64, "range": _range}
_twins: dict[Any, Any] = {}
_lock = threading.RLock()


def _twin(value: Any) -> Any:
    """Return what interpreted code uses in place of a global or a constant."""
    if type(value) in _NUMBERS:
        return _NUMBERS[type(value)](value)
    if type(value) is tuple:
        return tuple(map(_twin, value))
    if isinstance(value, CodeType):
        return value.replace(co_consts=_twin(value.co_consts))
    if isinstance(value, ModuleType):
        return _twin_module(value) if value in (math, cmath) else value
    if isinstance(value, FunctionType):
        return _twin_function(value) if value in IS_INLINED else value
    if is_named_tuple(value) or (isinstance(value, type) and issubclass(value, Record)):
        return _twin_class(value)
    return _STAND_INS.get(value, value) if type(value) is type(math.exp) else value


@cache
def _twin_module(module: ModuleType) -> SimpleNamespace:
    return SimpleNamespace(**{name: _twin(value) for name, value in vars(module).items()})


def _twin_function(function: FunctionType) -> Any:
    with _lock:
        if function not in _twins:
            code, scope = function.__code__, function.__globals__
            names = {"__builtins__": _BUILTINS, "__name__": function.__module__}
            given = _twin(function.__defaults__), function.__closure__
            _twins[function] = FunctionType(_twin(code), names, None, *given)
            try:
                names |= {name: _twin(scope[name]) for name in names_in(code) if name in scope}
            except BaseException:  # after Ctrl-C, no twin may stay half made
                _twins.clear()
                raise
        return _twins[function]


def _twin_class(owner: type) -> Any:
    with _lock:
        if owner not in _twins:
            base = _Mirror if issubclass(owner, Record) else owner
            twin = _twins[owner] = type(owner.__name__, (base,), {})
            try:
                for name, member in members(owner).items():
                    setattr(twin, name, _twin(member))
            except BaseException:
                _twins.clear()
                raise
        return _twins[owner]
