"""Kernels: loops over records that run compiled or as Python. See `docs/architecture.md`."""

from widrow.jit.functions import inline, noinline, unrolled
from widrow.jit.kernels import Bound, kernel, row_kernel
from widrow.jit.record import Element, Record, elements

__all__ = [
    "Bound",
    "Element",
    "Record",
    "elements",
    "inline",
    "kernel",
    "noinline",
    "row_kernel",
    "unrolled",
]
