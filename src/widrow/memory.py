"""Refusing work that can't fit in memory, before any of it is allocated."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from widrow.errors import InputError

_SMALL = 50_000_000
"""Fewer bytes than this are not worth asking the system about."""


class NotEnoughMemory(InputError):
    """The input is sound, and would work with more memory."""


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise unless `size` more bytes can be had. `what` and `remedy` begin and end the message."""
    if size > _SMALL and size > (free := available_memory()):
        raise NotEnoughMemory(
            f"{what} needs about {_in_words(size)} of memory, and {_in_words(free)} is available."
            f" {remedy}"
        )


@contextmanager
def explaining_memory(what: str, remedy: str) -> Iterator[None]:
    """The net under `require_memory`: turn a failed allocation into an error that gives sizes."""
    try:
        yield
    except MemoryError as error:
        shape, dtype = getattr(error, "shape", None), getattr(error, "dtype", None)  # NumPy's
        held = _figures("/proc/self/status").get("VmSize", 0)
        limit = held + available_memory()
        least = max(held + (math.prod(shape) * dtype.itemsize if shape and dtype else 0), limit)
        sizes = f"over {_in_words(least)} of memory, and this process may have {_in_words(limit)}"
        problem = f"{what} needs {sizes if math.isfinite(limit) else 'more memory than there is'}."
        raise NotEnoughMemory(f"{problem} {remedy}") from None


def available_memory() -> float:
    """Return the bytes left under the tightest of the machine's, cgroup's and process's limits.

    Only Linux reports all three. Elsewhere this is the machine's memory, or infinity.
    """
    machine, process = _figures("/proc/meminfo"), _figures("/proc/self/status")
    if "MemAvailable" not in machine:
        is_known = "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ())
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if is_known else math.inf
    import resource

    left = [machine["MemAvailable"] + machine.get("SwapFree", 0), _left_in_cgroup()]
    for kind, used in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(limit - process.get(used, 0))
    return max(min(left), 0)


def _left_in_cgroup() -> float:
    """A container, or a cluster's job, is limited by its own group and by each above it."""
    left, root = math.inf, Path("/sys/fs/cgroup")
    with suppress(OSError):
        own = root / Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        for group in own, *own.parents:
            with suppress(OSError, ValueError, KeyError):  # without a limit, the file says "max"
                limit = int((group / "memory.max").read_text())
                left = min(left, limit - _figures(group / "memory.stat")["anon"])
    return left


def _figures(path: str | Path) -> dict[str, int]:
    """Read one of Linux's files of names and sizes, in bytes."""
    with suppress(OSError):
        found = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", Path(path).read_text(), re.MULTILINE)
        return {name: int(size) * (1024 if in_kb else 1) for name, size, in_kb in found}
    return {}


def _in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
