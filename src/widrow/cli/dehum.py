"""widrow dehum"""

import sys
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from widrow.cli import flags
from widrow.cli.outputs import check_outputs
from widrow.errors import InputError

if TYPE_CHECKING:
    from widrow.io.block import Dialect

_TABLES = {".csv", ".tsv", ".txt", ".dat", ".parquet", ".xlsx"}


@flags.reads_tables
def dehum(
    file: Annotated[str, Argument(metavar="FILE", help="WAV, FLAC or CSV. - is standard input.")],
    output: Annotated[
        str,
        Option("--output", "-o", metavar="OUT", help="A .wav or .flac; for a table, a .csv or -."),
    ],
    mains: Annotated[
        float | None, Option(metavar="HZ", help="The hum's frequency. [default: 50 or 60]")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="A table's columns to clean. [default: its one numeric column]"),
    ] = None,
    rate: Annotated[
        float | None, Option(metavar="HZ", help="A table's rows a second.", show_default=False)
    ] = None,
    as_float: flags.AsFloat = False,
    json: flags.AsJson = False,
    *,
    dialect: "Dialect",
) -> None:
    """Remove mains hum from a sound file, or from columns of a table."""
    from widrow.cli.run.audio import dehum_sound, dehum_table, in_words
    from widrow.signal.hum import shortest_searched

    if json and output == "-":
        raise InputError("`json` and `output` can't share standard output. Name a file.")
    of_tables = {"column": column, "rate": rate, **vars(dialect)}
    given = [name for name, value in of_tables.items() if value is not None]
    is_table = _is_table(file, output, has_table_options=bool(given))
    check_outputs([(output, "a table" if is_table else "sound")], [file])
    if is_table:
        if rate is None:
            raise InputError("A table doesn't state its rate. Pass its rows a second as `rate`.")
        if as_float:
            raise InputError("`float` is for sound files, and this is a table. Leave it out.")
        figures = dehum_table(file, output, flags.listed(column), rate, mains, dialect)
    elif given:
        raise InputError(f"`{given[0]}` is for tables, and {file} is a sound file. Leave it out.")
    else:
        figures = dehum_sound(file, output, mains, as_float)

    found = figures["relative_db"] is not None
    if json:
        text = dumps({"found": found} | figures, indent=2)
    elif found:
        near = f" at {figures['frequency']:.1f} Hz" if figures["frequency"] else ""
        text = f"Removed hum{near}. {in_words(figures)}"
    elif figures["samples"] < shortest_searched(figures["rate"]):
        text = "The signal was copied without a search for hum."
    else:
        text = "No hum was found, so the signal is unchanged."
    print(text, file=sys.stderr if output == "-" else sys.stdout)


def _is_table(file: str, output: str, *, has_table_options: bool) -> bool:
    """Go by the input's name; failing that, by what is asked for."""
    from widrow.io.audio import names_sound

    if names_sound(file):
        return False
    return has_table_options or any(Path(p).suffix.lower() in _TABLES for p in (file, output))
