"""A cache line of numbers as one value, for loops too short for LLVM to vectorise well by itself.

In a kernel, `load` gives lanes of its array's type, real or complex. They add to, subtract
from and multiply lanes, and a number multiplies them from the left. LLVM splits them to fit
whatever vectors the processor has.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LINE = 64
"""Bytes."""
LANES = LINE // 8
"""Of float64."""
_FUSE = ("contract",)
_INDEX = ir.IntType(32)


def aligned_zeros(rows: int, columns: int, dtype: DTypeLike = float, at: int = 0) -> NDArray[Any]:
    """Return a matrix whose entry number `at` starts a cache line, so no lanes straddle two."""
    size = np.dtype(dtype).itemsize
    raw = np.zeros(rows * columns * size + LINE, np.uint8)
    start = -(raw.ctypes.data + at * size) % LINE
    return raw[start : start + rows * columns * size].view(dtype).reshape(rows, columns)


def padded(count: int, dtype: DTypeLike = float) -> int:
    """Round a count of numbers up to whole lanes."""
    return count + -count % (LINE // np.dtype(dtype).itemsize)


class _Lanes(types.Type):  # type: ignore[misc]
    """A complex number takes two places of the vector: its real part, then its imaginary."""

    def __init__(self, number: Any) -> None:
        super().__init__(f"Lanes({number})")
        self.number, self.is_complex = number, isinstance(number, types.Complex)
        bits = number.bitwidth // (1 + self.is_complex)
        part = ir.FloatType() if bits == 32 else ir.DoubleType()
        self.vector = ir.VectorType(part, 8 * LINE // bits)


@register_model(_Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, kind.vector)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, arguments[0]).data
    vector = _Lanes(array.dtype).vector
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _picked(builder: Any, vector: Any, places: Any) -> Any:
    mask = list(places)
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(mask))(mask))


def _negated_at(builder: Any, vector: Any, part: int) -> Any:
    """Negate the real parts (0) or the imaginary ones (1)."""
    count = vector.type.count
    mask = ir.VectorType(_INDEX, count)([j + count * (j % 2 == part) for j in range(count)])
    return builder.shuffle_vector(vector, builder.fneg(vector), mask)


@intrinsic
def lanes_of(_: Any, array: Any) -> Any:
    """Return how many of the array's numbers `load` takes."""
    count = 8 * LINE // array.dtype.bitwidth
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Return array[start : start + lanes_of(array)]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def load_rest(_: Any, array: Any, start: Any) -> Any:
    """Return array[start:], which is real and too short for `load`, and then zeros."""
    kind = _Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size, vector = context.make_array(array)(context, builder, arguments[0]).nitems, kind.vector
        places = ir.VectorType(_INDEX, vector.count)([*range(vector.count)])
        left = builder.trunc(builder.sub(size, arguments[1]), _INDEX)
        left = _picked(builder, builder.insert_element(places, left, _INDEX(0)), [0] * vector.count)
        address = _address(context, builder, signature, arguments)
        given = address, _INDEX(4), builder.icmp_signed("<", places, left), vector(None)
        name = f"llvm.masked.load.v{vector.count}f{array.dtype.bitwidth}.p0"
        masked = ir.FunctionType(vector, [value.type for value in given])
        return builder.call(builder.module.declare_intrinsic(name, fnty=masked), given)

    return kind(array, types.intp), emit


@intrinsic
def load_widened(_: Any, array: Any, start: Any) -> Any:
    """Return `LANES` numbers of a float32 array, as float64."""
    kind = _Lanes(types.float64)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        half = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        address = builder.bitcast(_address(context, builder, signature, arguments), half)
        return builder.fpext(builder.load(address, align=4), kind.vector)

    return kind(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Set array[start : start + lanes_of(array)]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _Lanes(array.dtype)), emit


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Ask for the cache line of array[start], which may lie past the end."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [ir.PointerType(ir.IntType(8)), *[_INDEX] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for_reading, keep, is_data = map(_INDEX, (0, 3, 1))
        builder.call(hint, [builder.bitcast(address, kind.args[0]), for_reading, keep, is_data])

    return types.void(array, types.intp), emit


@intrinsic
def zeros_like(_: Any, array: Any) -> Any:
    """Return lanes of 0."""
    kind = _Lanes(array.dtype)
    return kind(array), lambda *_: kind.vector(None)


@intrinsic
def full_like(_: Any, array: Any, number: Any) -> Any:
    """Return lanes that each hold the number."""
    kind = _Lanes(array.dtype)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return spread(context, builder, arguments[1], number, kind)

    return kind(array, number), emit


@intrinsic
def shifted_in(_: Any, lanes: Any, number: Any) -> Any:
    """Return all the lanes but the first, and then the number."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        count, first = lanes.vector.count, 1 + lanes.is_complex
        places = ir.VectorType(_INDEX, count)([*range(first, first + count)])
        last = spread(context, builder, arguments[1], number, lanes)
        return builder.shuffle_vector(arguments[0], last, places)

    return lanes(lanes, number), emit


@intrinsic
def conjugate(_: Any, lanes: Any) -> Any:
    """Return the complex conjugates, which for real lanes cost nothing."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _negated_at(builder, arguments[0], 1) if lanes.is_complex else arguments[0]

    return lanes(lanes), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        sums, parts = arguments[0], 1 + lanes.is_complex
        while (count := sums.type.count) > parts:
            halves = range(count // 2), range(count // 2, count)
            sums = builder.fadd(*(_picked(builder, sums, half) for half in halves))
        numbers = [builder.extract_element(sums, _INDEX(j)) for j in range(parts)]
        if not lanes.is_complex:
            return numbers[0]
        number = context.make_complex(builder, lanes.number)
        number.real, number.imag = numbers
        return number._getvalue()

    return lanes.number(lanes), emit


def spread(context: Any, builder: Any, number: Any, given: Any, kind: _Lanes) -> Any:
    """Emit lanes that each hold the number."""
    number = context.cast(builder, number, given, kind.number)
    parts = [builder.extract_value(number, j) for j in (0, 1)] if kind.is_complex else [number]
    vector = kind.vector(None)
    for j, part in enumerate(parts):
        vector = builder.insert_element(vector, part, _INDEX(j))
    return _picked(builder, vector, (j % len(parts) for j in range(kind.vector.count)))


def _multiply(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (a, b), (left, kind) = arguments, signature.args
    a = a if left == kind else spread(context, builder, a, left, kind)
    if not kind.is_complex:
        return builder.fmul(a, b, flags=_FUSE)
    places = range(kind.vector.count)
    real = _picked(builder, a, (j & ~1 for j in places))
    imaginary = _negated_at(builder, _picked(builder, a, (j | 1 for j in places)), 0)
    swapped = _picked(builder, b, (j ^ 1 for j in places))
    products = builder.fmul(real, b, flags=_FUSE), builder.fmul(imaginary, swapped, flags=_FUSE)
    return builder.fadd(*products, flags=_FUSE)


def _define(operation: Any, left: Any, emit: Any) -> None:
    def result(a: Any, b: Any) -> Any:
        fits = isinstance(a, left) and isinstance(b, _Lanes) and (left is not _Lanes or a == b)
        return b if fits else None

    type_callable(operation)(lambda _: result)
    lower_builtin(operation, left, _Lanes)(emit)


_define(operator.add, _Lanes, lambda _, builder, __, pair: builder.fadd(*pair, flags=_FUSE))
_define(operator.sub, _Lanes, lambda _, builder, __, pair: builder.fsub(*pair, flags=_FUSE))
_define(operator.mul, _Lanes, _multiply)
_define(operator.mul, types.Number, _multiply)
