"""All that goes to standard error: notices, errors and the progress bar."""

import os
import re
import shlex
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from typer.main import get_group

from widrow.cli.flags import app
from widrow.cli.signals import Interrupted
from widrow.display import printable
from widrow.errors import DivergenceError, InputError, Notice, SkippedRows
from widrow.memory import explaining_memory

if TYPE_CHECKING:
    from widrow.io.block import Block
Show = Callable[[float | None, str], None]
"""Takes the share of the work that is done, if that is known, and the amount in words."""


class Failure(Exception):
    """A computation that failed, already worded for the command line."""


def say(message: str) -> None:
    """Print a line, with each `option` or `option=value` that has a flag respelled as that."""

    def flag(option: re.Match[str]) -> str:
        name, value = "--" + option[1].replace("_", "-"), (option[2] or "").strip('"')
        if name not in _flags():  # such as a setting of the rule
            return option[0]
        return f"{name} {shlex.quote(value)}" if value else name

    print(printable(re.sub(r"`(\w+)(?:=([^`]+))?`", flag, message)), file=sys.stderr)


@cache
def _flags() -> set[str]:
    commands = get_group(app).commands.values()
    return {flag for command in commands for option in command.params for flag in option.opts}


@contextmanager
def reporting() -> Iterator[None]:
    """Print each notice once, and turn each expected error into a line and an exit code."""
    said = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            say(f"Note: {message}")

    for stream in sys.stdout, sys.stderr:  # a name that the terminal can't show is no error
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.simplefilter("always", Notice)
    warnings.simplefilter("ignore", SkippedRows)  # it is per block; commands count the whole file
    warnings.showwarning = show
    try:
        with explaining_memory("This", "Use fewer columns, or fewer rows at once."):
            yield
    except (InputError, OSError, Failure, Interrupted) as error:
        code, message = _ending(error)
        say(message)
        for note in _notes(error):
            print(printable(note), file=sys.stderr)
        sys.exit(code)


@contextmanager
def dying_of_signals() -> Iterator[None]:
    """End by the signal that stopped the command. A shell's loop goes on after a mere exit code."""
    try:
        yield
    except SystemExit as ending:
        if os.name == "posix" and isinstance(ending.code, int) and ending.code > 128:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            signal.signal(ending.code - 128, signal.SIG_DFL)
            signal.raise_signal(ending.code - 128)
        raise


def _notes(error: BaseException | None) -> list[str]:
    """Closing a file on a full disk fails again, which would hide what the first error noted."""
    return [] if error is None else getattr(error, "__notes__", None) or _notes(error.__context__)


def _ending(error: BaseException) -> tuple[int, str]:
    if isinstance(error, Interrupted):
        return 128 + error.args[0], f"Stopped by {signal.Signals(error.args[0]).name}."
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return 2, f"Error: {where}{error.strerror or error}."
    return 2 if isinstance(error, InputError) else 1, f"Error: {error}"


@contextmanager
def within(block: "Block") -> Iterator[None]:
    """Name the file and line of an error that knows its row in the block."""
    try:
        yield
    except InputError as error:
        if error.row is None:
            raise
        raise InputError(error.at(block.location(error.row))) from None
    except DivergenceError as error:
        raise Failure(error.at(block.location(error.row))) from None


@contextmanager
def progress_bar(doing: str) -> Iterator[Show]:
    if not sys.stderr.isatty():
        yield lambda share, amount: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(doing),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[amount]}"),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None, amount="")
        yield lambda share, amount: bar.update(
            task, total=share and 1.0, completed=share, amount=amount
        )


@contextmanager
def tracking(blocks: Iterator["Block"], doing: str) -> Iterator[Iterator["Block"]]:
    """Pass blocks through, and count each one when the next is asked for."""

    def counted(show: Show) -> Iterator["Block"]:
        rows = 0
        for block in blocks:
            yield block
            rows += block.table.length
            show(block.share_read, f"{rows:,} rows")

    with progress_bar(doing) as show:
        yield counted(show)
