"""The fastest path through a large CSV: one pass that splits the lines and parses their numbers.

It takes only unquoted text whose numbers are short decimals, and is tested against Arrow's parser,
which takes whatever this refuses. A number is m / 10ᵏ for whole m < 2⁵³ and k ≤ 18. Both are exact
as floats, so the one division rounds correctly (Clinger's fast path).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers
from widrow.io.arrow import as_arrow, strings_over
from widrow.io.chunks import count_lines
from widrow.jit import kernel

_SKIPPED, _TEXT = -1, -2
_LF, _MINUS, _ZERO, _NINE = b"\n-09"
_DIVISORS = np.array([[float(sign * 10**k) for k in range(19)] for sign in (1, -1)])
_ARROW_SECONDS_PER_BYTE = 1e-8


def scan(
    data: bytes, separator: str, point: str, width: int, numeric: list[int], textual: list[int]
) -> dict[int, Any] | None:
    """Return the numbers, or Arrow's strings, of these columns. Return None to refuse the text."""
    rows, roles = count_lines(data), np.full(width, _SKIPPED)
    roles[numeric], roles[textual] = range(len(numeric)), _TEXT
    if b'"' in data or rows * width > len(data):
        return None
    numbers, spans = np.empty((len(numeric), rows)), np.zeros(2 * rows * len(textual) + 1, np.int32)
    text = np.frombuffer(data, np.uint8)
    arguments = text, ord(separator), ord(point), roles, _DIVISORS, numbers, spans
    if not _scan.compiles(*arguments, seconds=len(data) * _ARROW_SECONDS_PER_BYTE):
        return None
    if not _scan(*arguments):
        return None
    columns: dict[int, Any] = dict(zip(numeric, numbers, strict=True))
    strings = strings_over(data, spans)  # every second one is a cell
    for k, j in enumerate(sorted(textual)):
        columns[j] = strings.take(as_arrow(np.arange(2 * k + 1, len(strings), 2 * len(textual))))
    return columns


@kernel
def _scan(
    data: NDArray[np.uint8],
    separator: int,
    point: int,
    roles: Integers,
    divisors: Floats,
    numbers: Floats,
    spans: NDArray[np.int32],
) -> bool:
    """A column's role is its row of `numbers`, or `_TEXT` or `_SKIPPED`."""
    one = np.uint64(1)  # an unsigned index needs no test for counting from the end
    i, span = np.uint64(0), 1
    for row in range(numbers.shape[1]):
        for j in range(len(roles)):
            start = i
            if roles[j] < 0:
                while data[i] != separator and data[i] != _LF:
                    i += one
                if roles[j] == _TEXT:
                    spans[span], spans[span + 1], span = start, i, span + 2
            else:
                is_negative = np.uint64(data[i] == _MINUS)
                first = i = i + is_negative
                mantissa = decimals = np.int64(0)
                while _ZERO <= data[i] <= _NINE:
                    mantissa, i = 10 * mantissa + np.int64(data[i]) - _ZERO, i + one
                digits = np.int64(i - first)
                if data[i] == point:
                    first = i = i + one
                    while _ZERO <= data[i] <= _NINE:
                        mantissa, i = 10 * mantissa + np.int64(data[i]) - _ZERO, i + one
                    decimals = np.int64(i - first)
                if i == start:
                    numbers[roles[j], row] = np.nan
                elif 0 < digits + decimals <= 18 and mantissa < 2**53:
                    numbers[roles[j], row] = mantissa / divisors[is_negative, decimals]
                else:
                    return False
            if data[i] != (separator if j + 1 < len(roles) else _LF):
                return False
            i += one
    return True
