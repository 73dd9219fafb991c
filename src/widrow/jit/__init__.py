"""Kernels: loops that numba compiles, over records. `docs/architecture.md` gives their rules."""

from widrow.jit.kernels import Bound, inline, kernel, noinline, row_kernel
from widrow.jit.record import Record

__all__ = ["Bound", "Record", "inline", "kernel", "noinline", "row_kernel"]
