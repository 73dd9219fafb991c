"""Explicit SIMD, for loops that are too short for LLVM to vectorise well by itself.

`load` gives a vector of one cache line, whose lanes have the array's type, real or complex.
Vectors add to, subtract from and multiply each other, and a number multiplies one from the
left. LLVM splits them to fit the processor's registers.

These are the NumPy forms, which run when a kernel is interpreted, and which check bounds.
`_intrinsics` has the compiled form of each.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LINE = 64
"""The bytes in a cache line."""
LANES = LINE // 8
"""The lanes in a vector of float64."""
Vector = Any
"""In Python it is a short array, but compiled code can't index it."""


def aligned_zeros(rows: int, columns: int, dtype: DTypeLike = float, at: int = 0) -> NDArray[Any]:
    """Return a matrix whose entry number `at` starts a cache line, so no lanes straddle two."""
    size = np.dtype(dtype).itemsize
    raw = np.zeros(rows * columns * size + LINE, np.uint8)
    start = -(raw.ctypes.data + at * size) % LINE
    return raw[start : start + rows * columns * size].view(dtype).reshape(rows, columns)


def padded(count: int, dtype: DTypeLike = float) -> int:
    """Round a count of numbers up to whole lanes."""
    return count + -count % (LINE // np.dtype(dtype).itemsize)


def lanes_of(array: NDArray[Any]) -> int:
    """Return how many of the array's numbers `load` takes."""
    return LINE // array.itemsize


def _span(array: NDArray[Any], start: Any, count: int) -> NDArray[Any]:
    span = array[start : start + count]
    if start < 0 or len(span) < count:
        raise IndexError(f"{count} lanes from index {start} are out of bounds for {len(array)}.")
    return span


def load(array: NDArray[Any], start: Any) -> Vector:
    """Return array[start : start + lanes_of(array)]."""
    return _span(array, start, LINE // array.itemsize).copy()


def load_rest(array: NDArray[Any], start: Any) -> Vector:
    """A masked load: return array[start:], which is real and too short for `load`, then zeros."""
    vector = zeros_like(array)
    count = min(max(len(array) - start, 0), len(vector))
    vector[:count] = _span(array, start, count)
    return vector


def load_widened(array: NDArray[Any], start: Any) -> Vector:
    """Return `LANES` numbers of a float32 array, as float64."""
    return _span(array, start, LANES).astype(np.float64)


def store(array: NDArray[Any], start: Any, vector: Vector) -> None:
    """Set array[start : start + lanes_of(array)]."""
    _span(array, start, LINE // array.itemsize)[:] = vector


def prefetch(array: NDArray[Any], start: Any) -> None:
    """Ask for the cache line of array[start], which may lie past the end."""


def zeros_like(array: NDArray[Any]) -> Vector:
    """Return a vector of zeros."""
    return np.zeros(LINE // array.itemsize, array.dtype)


def full_like(array: NDArray[Any], number: Any) -> Vector:
    """Broadcast the number to every lane."""
    return np.array([number], array.dtype).repeat(LINE // array.itemsize)


def shifted_in(vector: Vector, number: Any) -> Vector:
    """Return all the lanes but the first, and then the number."""
    shifted = np.empty_like(vector)
    shifted[:-1], shifted[-1] = vector[1:], number
    return shifted


def conjugate(vector: Vector) -> Vector:
    """Return the complex conjugates, which for real lanes cost nothing."""
    return vector.conjugate()


def total(vector: Vector) -> Any:
    """Return the horizontal sum of the lanes."""
    return np.add.reduce(vector)


def add_product(high: Vector, low: Vector, a: Vector, b: Any) -> tuple[Vector, Vector]:
    """Add a·b to the double-double sum high + low, in lanes of float64. `b` may be a number.

    This is one step of Dot2 (Ogita, Rump and Oishi): TwoProduct and TwoSum find the rounding
    errors exactly. Compiled code gets the product's from an FMA, and this from Dekker's split.
    """
    (a1, a2), (b1, b2), product = _split(a), _split(b), a * b
    of_product = a2 * b2 - (product - a1 * b1 - a2 * b1 - a1 * b2)
    summed = high + product
    taken = summed - high
    of_sum = (high - (summed - taken)) + (product - taken)
    return summed, low + (of_product + of_sum)


def _split(a: Any) -> tuple[Any, Any]:
    """Return two numbers of 26 bits that add up to `a`. Scaling first prevents overflow."""
    fraction, exponent = np.frexp(a)
    upper = np.ldexp(np.rint(fraction * 2.0**26), exponent - 26)
    return upper, a - upper
