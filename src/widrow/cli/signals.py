"""Signals that ask a command to stop, as an exception that waits while a step must stay whole."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_pending: list[int] = []
_holds: list[None] = []


class Interrupted(BaseException):
    """`args[0]` is the signal's number."""


def listen() -> None:
    sys.unraisablehook = _on_discarded
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _on_signal)
    if os.name == "posix" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, _on_signal)


@contextmanager
def surviving_broken_pipe() -> Iterator[None]:
    """Stop with an exception, and not on the spot, if the output's reader has gone."""
    usual = signal.signal(signal.SIGPIPE, signal.SIG_IGN) if os.name == "posix" else None
    try:
        yield
    except BrokenPipeError:
        if usual is None:
            raise
        raise Interrupted(_pending[0] if _pending else signal.SIGPIPE) from None
    finally:
        if usual is not None:
            signal.signal(signal.SIGPIPE, usual)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a signal until the block ends."""
    _holds.append(None)
    try:
        yield
    finally:
        _holds.pop()
    _raise_if_free()


@contextmanager
def unless_compiling() -> Iterator[None]:
    """Within `uninterrupted`, let a signal end the wait for a compiler.

    The block must change nothing if it raises.
    """
    from widrow.threads import Abandoned, abandoning_if

    try:
        with abandoning_if(lambda: bool(_pending)):
            yield
    except Abandoned:
        _holds.append(None)  # for good, as below
        raise Interrupted(_pending[0]) from None


def _on_signal(number: int, frame: FrameType | None) -> None:
    _pending.append(number)
    while frame and frame.f_code is not _on_discarded.__code__:
        frame = frame.f_back
    if frame:  # an exception would be discarded here too
        threading.Timer(0.01, _resend, [number]).start()
    else:
        _raise_if_free()


def _on_discarded(report: Any) -> None:
    """Python discards what is raised in a finaliser or a callback from C. Send the signal again."""
    if isinstance(report.exc_value, Interrupted):
        _holds.pop()
        threading.Timer(0.01, _resend, report.exc_value.args).start()
    else:
        sys.__unraisablehook__(report)


def _resend(number: int) -> None:
    if os.name == "posix":  # this also wakes the main thread from a read
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)


def _raise_if_free() -> None:
    if _pending and not _holds:
        _holds.append(None)  # for good: a second Ctrl-C must not spoil the saving
        raise Interrupted(_pending[0])
