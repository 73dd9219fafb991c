"""widrow lessons"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from widrow.lessons import LESSONS


def lessons(
    names: Annotated[
        list[str] | None,
        Argument(metavar="NAME", help=f"By name or number: {', '.join(LESSONS)}. [default: all]"),
    ] = None,
    output: Annotated[
        str, Option("--output", "-o", metavar="FOLDER", help="Where the page and its figures go.")
    ] = "lessons",
) -> None:
    """Run the textbook's experiments, and write them up as a page with figures."""
    from widrow.cli.messages import progress_bar
    from widrow.lessons import course

    chosen = course.chosen(names or [])
    with progress_bar("Lessons") as show:
        index = course.write(Path(output), chosen, lambda share, part: show(share, part.ljust(34)))
    print(f"Open {index} in a browser.")
