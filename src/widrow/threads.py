"""Sharing independent work among the cores. Kernels release the GIL, so threads are enough."""

import atexit
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_FEW_SAMPLES = 8_000
_reasons: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("reasons", default=())
"""One test for each caller up the chain, of whether it has stopped waiting."""


class Abandoned(BaseException):
    """Ends work in a thread whose result nobody waits for."""


def cores() -> int:
    """Return how many this process may use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(count or 1, cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """Return how many cores' time Linux allows this container or service, or infinity."""
    mount, quota = root / "sys/fs/cgroup", math.inf
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)  # version 2 of cgroups lists no controllers
        group = Path(name.lstrip("/"))
        for folder in (mount / controllers / path for path in (group, *group.parents)):
            files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
            match " ".join(_text(folder / file) for file in files).split():
                case [allowed, period] if allowed.isdigit():  # no limit is "max" or -1
                    quota = min(quota, int(allowed) / int(period))
    return quota


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def in_order(
    work: Callable[[T], R], items: Sequence[T], *, samples: float = math.inf
) -> Iterator[R]:
    """Yield each item's result. Every core stays busy, and only a few results wait in memory.

    `samples` is an item's length, if it may be too short to repay starting the threads.
    """
    threads, ahead = 1 if samples < _FEW_SAMPLES else min(cores(), len(items)), deque[Future[R]]()
    if threads < 2:
        yield from map(work, items)
        return
    is_over = threading.Event()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                ahead.append(pool.submit(_context(is_over).run, work, item))
                if len(ahead) > 2 * threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            is_over.set()
            pool.shutdown(cancel_futures=True)


def aside(work: Callable[[], R]) -> R:
    """Wait for long work in another thread, so that Ctrl-C is never held up or lost inside it.

    Python runs signal handlers only in the main thread, between two of its own instructions,
    and discards what they raise in a callback from C. The work should `stop_if_abandoned`.
    """
    result, is_over = Future[R](), threading.Event()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=_context(is_over).run, args=[run], daemon=True)
    try:
        thread.start()
        while not wait([result], timeout=0.05).done:
            stop_if_abandoned()
        thread.join()
        return result.result()
    finally:
        is_over.set()
        if not result.done() and thread.is_alive():  # C++ code must not outlive its libraries
            atexit.register(thread.join)


def stop_if_abandoned() -> None:
    """Raise `Abandoned` if whoever asked for this thread's work has stopped waiting for it."""
    if any(is_over() for is_over in _reasons.get()):
        raise Abandoned


@contextmanager
def abandoning_if(is_over: Callable[[], bool]) -> Iterator[None]:
    """Make each wait in `aside` raise `Abandoned` as soon as this test is true."""
    token = _reasons.set((*_reasons.get(), is_over))
    try:
        yield
    finally:
        _reasons.reset(token)


def _context(is_over: threading.Event) -> Context:
    """Return the caller's context, which has `np.errstate`, for use in another thread."""
    context = copy_context()
    context.run(_reasons.set, (*_reasons.get(), is_over.is_set))
    return context
