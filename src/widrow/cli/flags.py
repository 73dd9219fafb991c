"""The parser, the flags that several commands share, and checks on what they are given."""

import csv
import functools
import inspect
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from widrow.errors import InputError

if TYPE_CHECKING:
    from widrow.io.block import Dialect

Command = Callable[..., None]

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class Policy(StrEnum):
    stop = "stop"
    skip = "skip"


class DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"
    ymd = "ymd"


ModelFile = Annotated[str, Argument(metavar="MODEL", help="A model that learn --save wrote.")]
Files = Annotated[
    list[str],
    Argument(
        metavar="FILE",
        help="CSV, Parquet, Arrow, JSON, Excel, SVMlight, or a folder. - is standard input.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]
AsFloat = Annotated[bool, Option("--float", help="Write sound as 32-bit floats, which never clip.")]
Keep = Annotated[
    list[str] | None, Option(metavar="A,B", help="Copy these input columns beside the predictions.")
]
OnError = Annotated[Policy, Option(help="What a row that can't be read does.")]


def expanding(name: str, make: Callable[..., Any]) -> Callable[[Command], Command]:
    """Replace a command's parameter with the flags that `make` takes, and pass it the result."""
    group = inspect.signature(make).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            given[name] = make(**{flag: given.pop(flag) for flag in group})
            command(**given)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        every = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *group.values())]
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in every}
        return run

    return decorate


def _dialect(
    separator: Annotated[
        str | None, Option(metavar="CHAR", help="Between fields, or tab. [default: worked out]")
    ] = None,
    decimal: Annotated[str | None, Option(metavar=". or ,", help="[default: worked out]")] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of text files. [default: UTF-8]")
    ] = None,
    names: Annotated[
        list[str] | None, Option(metavar="A,B", help="The columns of a file without a header.")
    ] = None,
    no_header: Annotated[
        bool, Option("--no-header", help="There is no header: call them x0, x1 and so on.")
    ] = False,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="Of a workbook. [default: the first that fits]")
    ] = None,
    date_order: Annotated[
        DateOrder | None, Option(help="Of dates such as 01/02/03. [default: worked out]")
    ] = None,
) -> "Dialect":
    from widrow.io.block import Dialect

    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n' or separator > "~"):
        raise InputError('`separator` must be one ASCII character, or "tab".')
    if decimal not in (None, ".", ","):
        raise InputError('`decimal` must be "." or ",".')
    columns = tuple(listed(names)) if names or no_header else None
    return Dialect(separator, decimal, encoding, sheet, columns, date_order and date_order.value)


reads_tables = expanding("dialect", _dialect)


def listed(values: Iterable[str] | None) -> list[str]:
    """Split flags at commas. An item that holds a comma goes in double quotes."""
    lines = (value.replace("\n", " ").replace("\r", " ") for value in values or ())
    return [item.strip() for row in csv.reader(lines) for item in row if item.strip()]
