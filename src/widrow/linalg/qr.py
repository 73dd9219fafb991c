"""The R of a tall matrix that comes a block of rows at a time: Householder QR (TSQR), by LAPACK.

Cholesky QR is a fast path. It takes R from the Gram matrix ZᵀZ, which squares the condition number.
"""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module

import numpy as np

from widrow.arrays import Floats

_MOST_INFLATION = 1e4
"""Cholesky QR loses about as many digits as the greatest variance inflation factor has."""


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


def cholesky_r_factor(blocks: Iterable[Floats], width: int, targets: int) -> Floats | None:
    """Do as `r_factor` does, or return None if that would cost too many digits.

    The last columns are `targets`, which may be combinations of the others. Their corner of R is
    diagonal, with the length of each one's residuals, which is right to 1e-6 of the target's own.
    """
    gram, rows, is_tried = np.zeros((width, width)), 0, False
    for part in blocks:
        gram += part @ part.T
        rows += part.shape[1]
        if rows >= 4 * width and not is_tried:  # the first rows show most failures
            if _cholesky(gram, width - targets) is None:
                return None
            is_tried = True
    return _cholesky(gram, width - targets)


def _cholesky(gram: Floats, columns: int) -> Floats | None:
    from scipy.linalg import lapack  # slow to import

    lengths, upper = np.sqrt(gram.diagonal()), np.zeros_like(gram)
    used, targets = np.flatnonzero(lengths[:columns]), np.arange(columns, len(gram))
    if not len(used):
        return None
    scaled = gram[used] / lengths[used, None]
    root, has_failed = lapack.dpotrf(scaled[:, used] / lengths[used])
    inverse = lapack.dtrtri(root)[0]
    if has_failed or not np.einsum("ij,ij->i", inverse, inverse).max() <= _MOST_INFLATION:
        return None
    upper[np.ix_(used, used)] = root * lengths[used]
    upper[used, columns:] = explained = inverse.T @ scaled[:, columns:]
    residuals = gram[targets, targets] - (explained**2).sum(axis=0)
    upper[targets, targets] = np.sqrt(np.maximum(residuals, 0.0))
    return upper
