"""widrow predict"""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Option

from widrow.cli import flags
from widrow.cli.messages import say, within
from widrow.cli.outputs import PREDICTIONS, check_outputs
from widrow.errors import plural

if TYPE_CHECKING:
    from widrow.io.block import Dialect


@flags.reads_tables
def predict(
    model_file: flags.ModelFile,
    files: flags.Files,
    output: Annotated[
        str, Option("--output", "-o", metavar="OUT", help="A .csv or .parquet file, or -.")
    ] = "-",
    interval: Annotated[
        bool, Option("--interval", help="Add the low and high ends of a prediction interval.")
    ] = False,
    level: Annotated[
        float | None, Option(metavar="P", help="The chance that it holds. [default: 0.95]")
    ] = None,
    keep: flags.Keep = None,
    on_error: flags.OnError = flags.Policy.stop,
    *,
    dialect: "Dialect",
) -> None:
    """Predict each row of a file with a saved model, and learn nothing."""
    from widrow.cli.run.report import count_missing, predicted
    from widrow.cli.run.saved import SavedModel
    from widrow.io.writer import writing

    if interval and level is None:  # people write the level straight after --interval
        is_level = len(files) > 1 and re.fullmatch(r"0?\.\d+", files[-1])
        level = float(files.pop()) if is_level else 0.95
    check_outputs([(output, PREDICTIONS)], [model_file, *files])
    saved, unanswered = SavedModel(model_file), 0
    with saved.reader(files, dialect) as reader, writing(output) as write:
        for block, X in saved.blocks(reader, on_error, keep=flags.listed(keep)):
            with within(block):
                columns = predicted(saved.model, X, level)
            saved.go_past(X, columns["prediction"])
            write(block.realign(columns))
            unanswered += count_missing(columns["prediction"])
    if unanswered:
        say(f"Note: The prediction is empty for {plural(unanswered, 'row')} with a missing number.")
