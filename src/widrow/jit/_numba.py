"""Compiling with numba. All use of its private API is here, and it is imported only when needed."""

import contextlib
import hashlib
import itertools
import sys
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba import _dynfunc, types
from numba.core import cgutils, event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.imputils import impl_ret_borrowed, lower_setattr_generic
from numba.core.registry import cpu_target
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
)
from numba.extending import (
    NativeValue,
    lower_builtin,
    lower_getattr,
    lower_getattr_generic,
    models,
    overload,
    register_model,
    unbox,
)

from widrow import threads
from widrow.jit import _intrinsics, record, simd
from widrow.jit.functions import IS_INLINED, described, members, unrolled
from widrow.jit.record import Element, Kind, Record, field_names

_CODE = sys._getframe().f_code
_WORD = 8
# These two fastmath flags vectorise sums; the others would optimise isnan away.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_SETTINGS = (
    "OPT",
    "LOOP_VECTORIZE",
    "SLP_VECTORIZE",
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "USING_SVML",
)
"""numba's own settings that change the machine code."""


# Compiling and loading


@cache
def machine() -> str:
    """Return a digest of the compiler, this package's use of it, and the processor."""
    with global_compiler_lock:
        processor = cpu_target.target_context.codegen().magic_tuple()
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.version_info[:]
    settings = [getattr(numba.config, name, None) for name in _SETTINGS]
    # These two modules hold every assumption of the machine code, the packing of records too.
    own = [described(code) for code in (_CODE, _intrinsics.CODE)], simd.LINE
    return hashlib.sha256(repr((processor, versions, settings, own)).encode()).hexdigest()[:32]


def compile(
    function: Any, kinds: tuple[Kind, ...], name: str, releases_gil: bool
) -> tuple[Callable[..., Any], bytes | None]:
    """Return the machine code, and the bytes for `load` if it can work in another process."""
    signature, version = tuple(map(_numba_type, kinds)), _for_numba(function)
    version.__qualname__ = name.replace("-", "_")  # so that its symbols are unique

    def build() -> Any:
        dispatcher = numba.njit(**_OPTIONS, nogil=releases_gil)(version)
        dispatcher.compile(signature)
        return dispatcher.overloads[signature]

    with global_compiler_lock, event.install_listener("numba:run_pass", _Canceller()):
        _register_intrinsics()
        _register_functions()
        result = _with_either_pipeline(build)
        _alive.append(result)
        if result.library.has_dynamic_globals or result.environment.consts:
            return result.entry_point, None
        _, _, (object_code, bitcode) = result.library.serialize_using_object_code()
    names = result.fndesc.llvm_cpython_wrapper_name, result.fndesc.env_name, len(bitcode)
    return result.entry_point, "{} {} {}\n".format(*names).encode() + bitcode + object_code


def load(stored: bytes) -> Callable[..., Any]:
    """Link cached code. Unlike numba's own cache, this unpickles nothing and needs no typing."""
    header, _, rest = stored.partition(b"\n")
    wrapper, variable, length = header.decode().split()
    with global_compiler_lock:
        codegen, code = (
            cpu_target.target_context.codegen(),
            (rest[int(length) :], rest[: int(length)]),
        )
        library = codegen.unserialize_library((wrapper, "object", code))
        address, environment = library.get_pointer_to_function(wrapper), Environment({})
        codegen.set_env(variable, environment)
    entry_point: Callable[..., Any] = _dynfunc.make_function(
        record, "kernel", "", address, environment, (library,)
    )
    _alive.append(entry_point)
    return entry_point


_alive: list[Any] = []
"""Machine code is never unloaded, so neither is what it points to."""


class _Canceller(event.Listener):  # type: ignore[misc]
    """Stops a compilation between two passes when nobody waits for it any more."""

    def on_start(self, _: object) -> None:
        threads.stop_if_abandoned()

    def on_end(self, _: object) -> None:
        pass


# Records


def _numba_type(kind: Kind) -> Any:
    owner, parts = kind
    if issubclass(owner, Record):
        return RecordType(owner, tuple(map(_numba_type, parts)))
    if owner is tuple:
        return types.Tuple(tuple(map(_numba_type, parts)))
    if owner is np.ndarray:
        return types.Array(numba.from_dtype(parts[0]), parts[1], "C")
    return numba.typeof(owner())


class RecordType(types.Type):  # type: ignore[misc]
    """The address of a packed record. A record or a tuple within it lies there in place."""

    def __init__(self, owner: type, parts: tuple[Any, ...]) -> None:
        self.instance_class = owner
        self.members = dict(zip(field_names(owner), parts, strict=True))
        *offsets, self.size = _offsets(parts)
        self.offsets = dict(zip(self.members, offsets, strict=True))
        digest = hashlib.sha256(f"{owner.__module__}{self.members}".encode()).hexdigest()
        super().__init__(f"{owner.__qualname__}_{digest[:12]}")

    @property
    def key(self) -> Any:
        return self.instance_class, tuple(self.members.values())


def _offsets(parts: Any) -> list[int]:
    """Return where each part starts, and where the last one ends."""
    return list(itertools.accumulate(map(_size, parts), initial=0))


def _size(part: Any) -> int:
    if isinstance(part, types.BaseTuple):
        return _offsets(part)[-1]
    if isinstance(part, types.Array):
        return int(_WORD * (2 + 2 * part.ndim))
    return part.size if isinstance(part, RecordType) else _WORD


@register_model(RecordType)
class _Model(models.OpaqueModel):  # type: ignore[misc]
    def from_argument(self, builder: Any, value: Any) -> Any:
        """Tell LLVM that no store changes a field, so that it may keep them in registers."""
        if isinstance(value, ir.Argument) and "alwaysinline" not in builder.function.attributes:
            value.add_attribute("noalias")
            value.attributes.dereferenceable = self.fe_type.size
            value.attributes.align = _WORD
        return value


@unbox(RecordType)
def _address(_: RecordType, value: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.pyapi.bytes_as_string(value))


@lower_getattr_generic(RecordType)
def _field(context: Any, builder: Any, owner: RecordType, address: Any, name: str) -> Any:
    if name not in owner.members:
        return _get_element(context, builder, owner, address, name)
    return _unpacked(context, builder, owner.members[name], address, owner.offsets[name])


def _unpacked(context: Any, builder: Any, part: Any, address: Any, offset: int) -> Any:
    """Emit a read of what `record.packed` wrote at this offset."""
    address = builder.gep(address, [ir.IntType(64)(offset)], inbounds=True)
    if isinstance(part, RecordType):
        return address
    if isinstance(part, types.BaseTuple):
        places = zip(part, _offsets(part), strict=False)
        values = [_unpacked(context, builder, item, address, at) for item, at in places]
        return context.make_tuple(builder, part, values)
    if isinstance(part, types.Array):
        return _unpacked_array(context, builder, part, address)
    stored = types.int64 if part == types.boolean else part
    pointer = builder.bitcast(address, context.get_value_type(stored).as_pointer())
    return context.cast(builder, builder.load(pointer), stored, part)


_ARRAY_FIELDS = {"meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"}


def _unpacked_array(context: Any, builder: Any, part: Any, address: Any) -> Any:
    """Fill numba's array struct by its fields' names, so that their order doesn't matter."""
    model = context.data_model_manager[part]
    if set(model._fields) != _ARRAY_FIELDS or context.address_size != 8 * _WORD:
        raise RuntimeError(f"widrow doesn't know the arrays of numba {numba.__version__} here.")
    array = model.get_value_type()(None)
    starts = {"data": 0, "nitems": 1, "shape": 2, "strides": 2 + part.ndim}
    for name, start in starts.items():
        position = model.get_field_position(name)
        word = builder.gep(address, [ir.IntType(64)(_WORD * start)], inbounds=True)
        value = builder.load(builder.bitcast(word, array.type.elements[position].as_pointer()))
        array = builder.insert_value(array, value, position)
    itemsize = ir.IntType(64)(context.get_abi_sizeof(context.get_data_type(part.dtype)))
    return builder.insert_value(array, itemsize, model.get_field_position("itemsize"))


# Methods and elements. numba's belong to a kind of type, and these to a class, as in Python.


def _fields(owner: Any) -> dict[str, Any]:
    return (
        owner.members
        if isinstance(owner, RecordType)
        else dict(zip(owner.fields, owner, strict=True))
    )


def _resolve_member(owner: Any, name: str) -> Any:
    member = members(owner.instance_class).get(name)
    if isinstance(member, Element):
        if not isinstance(owner, RecordType):
            _lower_tuple_element(name)
        return _fields(owner)[member.field].dtype
    return types.BoundFunction(_methods[member], owner) if member else None


@infer_getattr
class _OfRecords(AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, owner: RecordType, name: str) -> Any:
        return owner.members[name] if name in owner.members else _resolve_member(owner, name)


@infer_getattr
class _OfNamedTuples(AttributeTemplate):  # type: ignore[misc]
    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        return None if name in owner.fields else _resolve_member(owner, name)


def _element_pointer(context: Any, builder: Any, owner: Any, value: Any, name: str) -> Any:
    element = members(owner.instance_class).get(name)
    if not isinstance(element, Element):
        raise numba.TypingError(f"A kernel can't assign the field {name!r}. Use an `Element`.")
    kind = _fields(owner)[element.field]
    field = context.get_getattr(owner, element.field)(context, builder, owner, value, element.field)
    array, index = context.make_array(kind)(context, builder, field), ir.IntType(64)(element.index)
    return kind.dtype, cgutils.get_item_pointer(context, builder, kind, array, [index])


def _get_element(context: Any, builder: Any, owner: Any, value: Any, name: str) -> Any:
    return context.unpack_value(builder, *_element_pointer(context, builder, owner, value, name))


@cache
def _lower_tuple_element(name: str) -> None:
    """numba has its own generic reader for named tuples, so each name must override that."""

    @lower_getattr(types.BaseNamedTuple, name)
    def get(context: Any, builder: Any, owner: Any, value: Any) -> Any:
        if name not in owner.fields:
            return _get_element(context, builder, owner, value, name)
        field = builder.extract_value(value, owner.fields.index(name))
        return impl_ret_borrowed(context, builder, _fields(owner)[name], field)


@lower_setattr_generic(RecordType)
@lower_setattr_generic(types.BaseNamedTuple)
def _set_element(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (owner, given), (value, number) = signature.args, arguments
    dtype, pointer = _element_pointer(context, builder, owner, value, name)
    context.pack_value(builder, dtype, context.cast(builder, number, given, dtype), pointer)


_methods: dict[Any, type] = {}


def _register_functions() -> None:
    """Tell numba of the functions that have been marked since the last call."""
    for function in [function for function in list(IS_INLINED) if function not in _methods]:
        _methods[function] = _registered(function)


def _registered(function: Any) -> type:
    """Let compiled code call the function. Return the template for `record.name(...)`."""
    options = _OPTIONS | {"forceinline": IS_INLINED[function], "pipeline_class": _pipeline}
    overload(function, options, strict=False)(lambda *_, **__: _for_numba(function))

    def callee(context: Any, arguments: Any, named: Any) -> tuple[Any, Any]:
        kind = context.resolve_value_type(function)
        return kind, kind.get_call_type(context, arguments, named)

    class Call(AbstractTemplate):  # type: ignore[misc]
        key = (RecordType, function)

        def generic(self, arguments: Any, named: Any) -> Any:
            return callee(self.context, (self.this, *arguments), named)[1].as_method()

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call = context.get_function(*callee(context.typing_context, signature.args, {}))
        context.add_linking_libs(getattr(call, "libs", ()))
        return call(builder, arguments)

    lower_builtin(Call.key, types.VarArg(types.Any))(emit)
    return Call


def _for_numba(function: Any) -> FunctionType:
    """Return a copy of the function, in which `unrolled` is numba's `literal_unroll`."""
    scope = function.__globals__
    if _unrolls(function):
        scope = scope | {"unrolled": numba.literal_unroll}
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__qualname__ = function.__qualname__
    return copy


def _unrolls(function: Any) -> bool:
    return unrolled.__name__ in function.__code__.co_names


@cache
def _register_intrinsics() -> None:
    cpu_target.typing_context.refresh()
    for function, intrinsic in _intrinsics.INTRINSICS.items():
        infer_global(function, cpu_target.typing_context.resolve_value_type(intrinsic))


# A quicker pipeline. numba optimises each function that it compiles, together with all that it
# calls, and turns it into machine code. Only a kernel's own code ever runs, so for calls six deep
# that is the same work six times. This takes them only as far as LLVM's intermediate form.

_IDLE_PASSES = "with_lifting", "inline_closure_likes", "inline_inlinables", "literal_unroll"
"""They walk the whole function in search of what hardly any of ours holds."""
_is_lean = all(
    hasattr(JITCodeLibrary, name) for name in ("_optimize_final_module", "_finalize_final_module")
)


def _pipeline(*arguments: Any, **named: Any) -> Any:
    return (_LeanCompiler if _is_lean else Compiler)(*arguments, **named)


def _with_either_pipeline(build: Callable[[], Any]) -> Any:
    """Fall back on numba's stock pipeline, which gives the same results, if ours doesn't fit."""
    global _is_lean
    if not _is_lean:
        return build()
    with contextlib.suppress(Exception):
        return build()
    _is_lean = False
    try:
        return build()
    except BaseException:  # the fault is the kernel's
        _is_lean = True
        raise


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LeanCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        if not _unrolls(self.state.func_id.func):
            pipeline.passes = [s for s in pipeline.passes if s[0].name() not in _IDLE_PASSES]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library = _LinkOnlyLibrary(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers find a function by its entry point, which may be any unique builtin.
        entry_point = object().__sizeof__
        state.targetctx.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)
