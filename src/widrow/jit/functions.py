"""The functions and methods that kernels may call, and a digest of all that one kernel reaches."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from widrow.jit.record import Element, Kind, Record, field_names

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

IS_INLINED: dict[Any, bool] = {}
"""Every function that kernels may call, and whether it is compiled into its callers."""


def inline(function: F) -> F:
    """Let kernels call this function, or this method of a record or named tuple."""
    IS_INLINED[function] = True
    return function


def noinline(function: F) -> F:
    """As `inline`, but callers get no copy of it, so a large function compiles sooner."""
    IS_INLINED[function] = False
    return function


def unrolled(records: tuple[T, ...]) -> Iterable[T]:
    """Loop over records of different classes, as in `for term in unrolled(self.terms)`.

    The loop's body is compiled once for each class. Such loops can't be nested in one function.
    """
    return records


@cache
def members(owner: type) -> dict[str, Any]:
    """Return the methods and `Element`s of a class that kernels may use."""
    found = {name: value for base in owner.__mro__[::-1] for name, value in vars(base).items()}
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, Element) or (inspect.isfunction(value) and value in IS_INLINED)
    }


def names_in(code: CodeType) -> list[str]:
    """Return the globals and attributes that the code refers to."""
    inner = (names_in(value) for value in code.co_consts if isinstance(value, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


class Reach:
    """All that decides a kernel's machine code: the bytecode, constants and classes it can reach.

    It is read from the objects in memory, so it describes the code that runs, whatever has
    happened to the files since. Paths, line numbers, comments and docstrings don't count.
    """

    def __init__(self, function: Any, kinds: tuple[Kind, ...]) -> None:
        self._functions: dict[Any, int] = {}
        self._classes: dict[type, int] = {}
        self._names: set[str] = set()
        self._lines = [repr([self._kind(kind) for kind in kinds])]
        self._function(function)
        # A method may be called if any code that is reached has its name.
        done: set[tuple[type, str]] = set()
        while pending := [
            (owner, name)
            for owner in self._classes
            for name in sorted(members(owner).keys() & self._names)
            if (owner, name) not in done
        ]:
            done.update(pending)
            for owner, name in pending:
                member = self._value(members(owner)[name])
                self._lines.append(repr((self._classes[owner], name, member)))
        self.digest = hashlib.sha256("\n".join(self._lines).encode()).hexdigest()
        self.size = sum(len(function.__code__.co_code) for function in self._functions)
        """The bytes of bytecode, which predict how long compiling takes."""

    def _kind(self, kind: Kind) -> Any:
        owner, parts = kind
        return self._value(owner), parts if owner is np.ndarray else list(map(self._kind, parts))

    def _function(self, function: FunctionType) -> int:
        if function not in self._functions:
            self._functions[function] = len(self._functions)
            code, scope = function.__code__, function.__globals__
            self._names.update(names := names_in(code))
            used = [(name, self._value(scope[name], names)) for name in names if name in scope]
            cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
            given = self._value((function.__defaults__, cells), names)
            name = function.__module__, function.__qualname__, IS_INLINED.get(function)
            self._lines.append(repr((name, described(code, function.__doc__), used, given)))
        return self._functions[function]

    def _value(self, value: Any, names: Iterable[str] = ()) -> Any:
        if inspect.isfunction(value) and value in IS_INLINED:
            return "function", self._function(value)
        if is_named_tuple(value) or (isinstance(value, type) and issubclass(value, Record)):
            self._classes.setdefault(value, len(self._classes))
            fields = getattr(value, "_fields", field_names(value))
            defaults = self._value(tuple(getattr(value, "_field_defaults", {}).values()))
            return value.__module__, value.__qualname__, fields, defaults
        if isinstance(value, ModuleType):
            used = [name for name in names if name in vars(value)]
            others = [name for name in names if name not in used]
            return value.__name__, [(name, self._value(vars(value)[name], others)) for name in used]
        if isinstance(value, tuple):
            return self._value(type(value)), [self._value(part, names) for part in value]
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, Element):
            return value.field, value.index
        if isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | None):
            return value
        return getattr(value, "__module__", None), getattr(value, "__name__", type(value).__name__)


def described(code: CodeType, docstring: str | None = None) -> Any:
    """Return what the code does, without where it stands."""
    constants = list(_constants(code))
    if docstring is not None and constants[0] == docstring:
        constants[0] = None
    return code.co_code, code.co_exceptiontable, code.co_argcount, code.co_names, constants


def _constants(code: CodeType) -> Iterator[Any]:
    for value in code.co_consts:
        if isinstance(value, frozenset):  # whose order differs between processes
            yield sorted(map(repr, value))
        else:
            yield described(value) if isinstance(value, CodeType) else value
