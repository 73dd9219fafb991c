"""The functions of `simd` as LLVM vector instructions. Each is documented there."""

import operator
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from widrow.jit import simd
from widrow.jit.simd import LANES, LINE

CODE = sys._getframe().f_code
INTRINSICS: dict[Any, Any] = {}
"""By the function of `simd` that each replaces."""
_FUSE = ("contract",)
_AS_WRITTEN = ("nsz",)  # numba adds its own fast-math flags to an instruction that has none
_INDEX = ir.IntType(32)


def _replaces_namesake(definition: Any) -> None:
    INTRINSICS[getattr(simd, definition.__name__)] = intrinsic(definition)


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


@_replaces_namesake
def lanes_of(_: Any, array: Any) -> Any:
    count = 8 * LINE // array.dtype.bitwidth
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@_replaces_namesake
def load(_: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _Lanes(array.dtype)(array, types.intp), emit


@_replaces_namesake
def load_rest(_: Any, array: Any, start: Any) -> Any:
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


@_replaces_namesake
def load_widened(_: Any, array: Any, start: Any) -> Any:
    kind = _Lanes(types.float64)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        half = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        address = builder.bitcast(_address(context, builder, signature, arguments), half)
        return builder.fpext(builder.load(address, align=4), kind.vector)

    return kind(array, types.intp), emit


@_replaces_namesake
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _Lanes(array.dtype)), emit


@_replaces_namesake
def prefetch(_: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [ir.PointerType(ir.IntType(8)), *[_INDEX] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for_reading, keep, is_data = map(_INDEX, (0, 3, 1))
        builder.call(hint, [builder.bitcast(address, kind.args[0]), for_reading, keep, is_data])

    return types.void(array, types.intp), emit


@_replaces_namesake
def zeros_like(_: Any, array: Any) -> Any:
    kind = _Lanes(array.dtype)
    return kind(array), lambda *_: kind.vector(None)


@_replaces_namesake
def full_like(_: Any, array: Any, number: Any) -> Any:
    kind = _Lanes(array.dtype)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _broadcast(context, builder, arguments[1], number, kind)

    return kind(array, number), emit


@_replaces_namesake
def shifted_in(_: Any, lanes: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        count, first = lanes.vector.count, 1 + lanes.is_complex
        places = ir.VectorType(_INDEX, count)([*range(first, first + count)])
        last = _broadcast(context, builder, arguments[1], number, lanes)
        return builder.shuffle_vector(arguments[0], last, places)

    return lanes(lanes, number), emit


@_replaces_namesake
def conjugate(_: Any, lanes: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _negated_at(builder, arguments[0], 1) if lanes.is_complex else arguments[0]

    return lanes(lanes), emit


@_replaces_namesake
def total(_: Any, lanes: Any) -> Any:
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


@_replaces_namesake
def add_product(_: Any, high: Any, low: Any, a: Any, b: Any) -> Any:
    """Raw instructions, since the compiler must neither reorder nor fuse these steps."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        high, low, a, b = arguments
        if signature.args[3] != signature.args[2]:
            b = _broadcast(context, builder, b, signature.args[3], signature.args[2])

        def plus(x: Any, y: Any) -> Any:
            return builder.fadd(x, y, flags=_AS_WRITTEN)

        def minus(x: Any, y: Any) -> Any:
            return builder.fsub(x, y, flags=_AS_WRITTEN)

        kind = ir.FunctionType(a.type, [a.type] * 3)
        fused = builder.module.declare_intrinsic(f"llvm.fma.v{LANES}f64", fnty=kind)
        product = builder.fmul(a, b, flags=_AS_WRITTEN)
        of_product = builder.call(fused, [a, b, builder.fneg(product)], fastmath=_AS_WRITTEN)
        total = plus(high, product)
        taken = minus(total, high)
        of_sum = plus(minus(high, minus(total, taken)), minus(product, taken))
        pair = total, plus(low, plus(of_product, of_sum))
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(high, 2)(high, low, a, b), emit


def _broadcast(context: Any, builder: Any, number: Any, given: Any, kind: _Lanes) -> Any:
    """Emit lanes that each hold the number."""
    number = context.cast(builder, number, given, kind.number)
    parts = [builder.extract_value(number, j) for j in (0, 1)] if kind.is_complex else [number]
    vector = kind.vector(None)
    for j, part in enumerate(parts):
        vector = builder.insert_element(vector, part, _INDEX(j))
    return _picked(builder, vector, (j % len(parts) for j in range(kind.vector.count)))


def _multiply(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (a, b), (left, kind) = arguments, signature.args
    a = a if left == kind else _broadcast(context, builder, a, left, kind)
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
