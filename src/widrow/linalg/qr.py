"""Householder QR of a tall matrix that comes a block of rows at a time (TSQR), by LAPACK."""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module

import numpy as np

from widrow.arrays import Floats


@cache
def _tpqrt() -> Callable[..., None]:
    """Return LAPACK's QR of a triangle on top of a block. Unlike SciPy's, it releases the GIL."""
    capsule = import_module("scipy.linalg.cython_lapack").__pyx_capi__["dtpqrt"]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return ctypes.CFUNCTYPE(None)(address)


def r_factor(blocks: Iterable[Floats], width: int) -> Floats:
    """Return R, such that RᵀR = Σ ZᵀZ. Each block is a C-contiguous Zᵀ, and is overwritten."""
    upper, panel = np.zeros((width, width), order="F"), min(width, 4 if width < 100 else 32)
    scratch = np.empty((2, panel * width))
    for part in blocks:
        sizes = part.shape[1], width, 0, panel, 0
        rows, order, zero, block, info = (ctypes.byref(ctypes.c_int(size)) for size in sizes)
        r, b, t, work = (ctypes.c_void_p(a.ctypes.data) for a in (upper, part, *scratch))
        _tpqrt()(rows, order, zero, block, r, order, b, rows, t, block, work, info)
    return np.ascontiguousarray(upper)


def joined_r_factor(first: Floats, second: Floats) -> Floats:
    """Return R for the rows behind two such factors."""
    return r_factor([first.T.copy(), second.T.copy()], len(first))
