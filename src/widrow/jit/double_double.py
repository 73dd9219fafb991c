"""Sums of products in twice the working precision, after Ogita, Rump and Oishi.

A sum is a pair of lanes, high and low. Each step finds its own rounding error exactly,
which it can only if the compiler neither reorders nor fuses it: hence the raw instructions.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from widrow.jit.simd import LANES, spread

_AS_WRITTEN = ("nsz",)  # numba adds its own fast-math flags to an instruction that has none


@intrinsic
def add_product(_: Any, high: Any, low: Any, a: Any, b: Any) -> Any:
    """Return the high and low parts of high + low + a·b, for lanes of float64.

    `b` may be a number.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        high, low, a, b = arguments
        if signature.args[3] != signature.args[2]:
            b = spread(context, builder, b, signature.args[3], signature.args[2])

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
