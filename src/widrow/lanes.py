"""Eight float64 values as one, for loops too short for LLVM to vectorise well by itself.

In a kernel, `load` gives lanes, which add to, subtract from and multiply lanes, and which
a number multiplies from the left. LLVM splits them to fit whatever vectors the processor has.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from widrow.compiled import Floats

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSE = ("contract",)


def aligned_zeros(rows: int, columns: int, *, at: int = 0) -> Floats:
    """Return a matrix whose entry number `at` starts a cache line, so no lanes straddle two."""
    flat = np.zeros(rows * columns + LANES)
    start = (-flat.ctypes.data // flat.itemsize - at) % LANES
    return flat[start : start + rows * columns].reshape(rows, columns)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Return array[start : start + LANES]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Set array[start : start + LANES]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def zeros(_: Any) -> Any:
    """Return lanes of 0."""
    return _lanes(), lambda *_: _VECTOR(None)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        number = _VECTOR.element
        kind = ir.FunctionType(number, [number, _VECTOR])
        add = builder.module.declare_intrinsic(f"llvm.vector.reduce.fadd.v{LANES}f64", fnty=kind)
        return builder.call(add, [number(-0.0), *arguments], fastmath=("reassoc",))

    return types.float64(lanes), emit


def _define(operation: Any, left: Any, instruction: str) -> None:
    @type_callable(operation)
    def infer(_: Any) -> Any:
        return lambda a, b: _lanes if (a, b) == (left, _lanes) else None

    @lower_builtin(operation, left, _lanes)
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        a, b = arguments
        if left != _lanes:
            first = builder.insert_element(_VECTOR(None), a, ir.IntType(32)(0))
            a = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return getattr(builder, instruction)(a, b, flags=_FUSE)


_define(operator.add, _lanes, "fadd")
_define(operator.sub, _lanes, "fsub")
_define(operator.mul, types.float64, "fmul")
_define(operator.mul, _lanes, "fmul")
