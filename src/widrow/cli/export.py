"""widrow export"""

from pathlib import Path
from typing import Annotated

from typer import Option

from widrow.cli import flags
from widrow.cli.outputs import check_outputs


def export(
    model_file: flags.ModelFile,
    output: Annotated[str, Option("--output", "-o", metavar="OUT", help="A .h file, or -.")] = "-",
    name: Annotated[
        str | None,
        Option(metavar="WORD", help="Begins each name in the header. [default: from OUT or MODEL]"),
    ] = None,
    learn: Annotated[
        bool, Option("--learn", help="Let an LMS or NLMS filter go on adapting in C.")
    ] = False,
) -> None:
    """Write a saved model as one C99 header that predicts."""
    from widrow.export import c_header
    from widrow.export.header import name_from
    from widrow.models.load import load
    from widrow.persist.atomic import replacing

    check_outputs([(output, "a C header")], [model_file])
    if name is None:
        name = name_from(Path(model_file if output == "-" else output).stem)
    header = c_header(load(model_file), name, learn=learn)
    if output == "-":
        print(header, end="")
    else:
        with replacing(output) as file:
            file.write(header.encode("ascii"))
