"""A batch's rows a block at a time, and Householder's QR factorisation of such blocks."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module

import numpy as np

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.jit.simd import aligned_zeros
from widrow.rules.core.rows import Batch, dense_parts, is_usable

_ROWS = 1544  # not a power of two, or a block's columns would share cache sets


def blocks(
    batch: Batch, constant: float, shift: Floats, origins: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield columns × rows, and the rows' weights. The next block overwrites them.

    The columns are the constant, x less `shift[1:]`, and targets less `origins`, where a target
    past the batch's own is -1. A row that isn't learned, or is past the end, is all zeros.
    """
    columns, weights = aligned_zeros(len(shift) + len(origins), _ROWS), aligned_zeros(1, _ROWS)[0]
    for _, part in dense_parts(batch, len(shift) - 1, _ROWS):
        stage = _stage.bind(part, constant, shift, origins, columns, weights, then=(0,))
        for start in range(0, len(part.scores), _ROWS):
            stage(start)
            yield columns, weights


@cache
def _tpqrt() -> Callable[..., None]:
    """Return LAPACK's QR of a triangle on top of a block. Unlike SciPy's, it releases the GIL."""
    capsule = import_module("scipy.linalg.cython_lapack").__pyx_capi__["dtpqrt"]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return ctypes.CFUNCTYPE(None)(address)


def triangle(parts: Iterator[Floats], width: int) -> Floats:
    """Return R, such that RᵀR = Σ part·partᵀ. Spoils the parts, which are C-contiguous."""
    upper, panel = np.zeros((width, width), order="F"), min(width, 4 if width < 100 else 32)
    scratch = np.empty((2, panel * width))
    for part in parts:
        sizes = part.shape[1], width, 0, panel, 0
        rows, order, zero, block, info = (ctypes.byref(ctypes.c_int(size)) for size in sizes)
        r, b, t, work = (ctypes.c_void_p(a.ctypes.data) for a in (upper, part, *scratch))
        _tpqrt()(rows, order, zero, block, r, order, b, rows, t, block, work, info)
    return np.ascontiguousarray(upper)


def stacked(first: Floats, second: Floats) -> Floats:
    """Return the triangle of the rows of two triangles."""
    return triangle(iter([first.T.copy(), second.T.copy()]), len(first))


@kernel
def _stage(
    batch: Batch,
    constant: float,
    shift: Floats,
    origins: Floats,
    columns: Floats,
    weights: Floats,
    start: int,
) -> None:
    features, targets = columns[1 : len(shift)], columns[len(shift) :]
    for r in range(len(weights)):
        i = start + r
        is_learned = i < len(batch.scores) and is_usable(batch.rows.row(i))
        weights[r] = batch.weight(i) if is_learned else 0.0
        if weights[r] == 0:
            columns[:, r] = 0.0
            continue
        x, y = batch.rows.row(i).values, batch.targets[i]
        columns[0, r] = constant
        for j in range(len(x)):
            features[j, r] = x[j] - shift[1 + j]
        for k in range(len(origins)):
            targets[k, r] = (y[k] if k < len(y) else -1.0) - origins[k]
