"""What widrow raises, and what it warns with.

Messages put options in backticks, so that the command line can respell them as flags.
"""

import os
import sys
import warnings
from collections.abc import Iterable
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class InputError(ValueError):
    """The data, a file or a setting can't be used. `row` counts from 0 within the call."""

    def __init__(self, problem: str, *, row: int | None = None, column: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.row = None if row is None else int(row)
        self.column = column

    def __str__(self) -> str:
        return self.at(None if self.row is None else f"At row {self.row}")

    def at(self, place: str | None) -> str:
        """Word the error for a caller that has its own name for the row."""
        where = [] if place is None else [place]
        if self.column is not None:
            where.append(f'{"column" if where else "Column"} "{self.column}"')
        return f"{', '.join(where)}: {self.problem}" if where else self.problem


class NoSuchPart(InputError, AttributeError):
    """The model's rule has no such thing, as a network has no `weights`. `hasattr` is false."""


class DivergenceError(ArithmeticError):
    """A rule blew up at `row`. `step_size` is a stable one, if the rule has a step size."""

    def __init__(self, rule: str, row: int, remedy: str, step_size: float | None = None) -> None:
        super().__init__(rule, row, remedy, step_size)
        self.rule = rule
        self.row = int(row)
        self.remedy = remedy
        self.step_size = step_size

    def __str__(self) -> str:
        return self.at(f"row {self.row}")

    def at(self, place: str) -> str:
        """Word the error for a caller that has its own name for the row."""
        return f"{self.rule} diverged at {place}: {self.remedy}"


class Notice(UserWarning):
    """The call worked, but did something that the user should know of."""


class SkippedRows(Notice):
    """A call skipped most of its rows."""


def notify(message: str, kind: type[Notice] = Notice) -> None:
    """Warn from the user's own line, however deep in widrow the caller is."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)


def quoted(value: object) -> str:
    """Show a cell in a message, cut to a readable length."""
    text = str(value)
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def quoted_list(values: Iterable[object], most: int = 20) -> str:
    """Show the first few of some names in a message."""
    names = list(values)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
