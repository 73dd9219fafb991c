"""widrow predict"""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Option

from widrow.cli import flags
from widrow.cli.messages import say, within
from widrow.cli.outputs import PREDICTIONS, check_outputs
from widrow.errors import InputError, plural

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
    on_error: flags.OnError = flags.Policy.stop,
    *,
    dialect: "Dialect",
) -> None:
    """Predict each row of a file with a saved model, and learn nothing."""
    from widrow.cli.messages import tracking
    from widrow.cli.run.columns import kinds_for, known_to
    from widrow.cli.run.report import count_missing, predicted
    from widrow.io.reader import Reader, RowFilter
    from widrow.io.table import position_names
    from widrow.io.writer import writing
    from widrow.models.load import load_for_tables, read_notes
    from widrow.models.regressor import Regressor
    from widrow.models.tabular import at_model_width, takes_matrix

    if interval and level is None:  # people write the level straight after --interval
        is_level = len(files) > 1 and re.fullmatch(r"0?\.\d+", files[-1])
        level = float(files.pop()) if is_level else 0.95
    check_outputs([(output, PREDICTIONS)], [model_file, *files])
    model = load_for_tables(model_file)
    if not model.rows_seen:
        raise InputError(f"{model_file} has learned no rows, so it has nothing to predict with.")
    wanted = "x0" if takes_matrix(model) else next(iter(model.input_columns), None)
    row_filter, unanswered = RowFilter(on_error == flags.Policy.skip), 0
    reader = Reader(files, wanted, dialect, "Fix the cell.", is_live=True)
    with reader, writing(output) as write:
        sparse = reader.sparse_target is not None and takes_matrix(model)
        names = list(kinds := {} if sparse else kinds_for(model))
        if names and names == position_names(len(reader.kinds)) and names[0] not in reader.kinds:
            say("Note: The model learned from an array, so it takes the columns in their order.")
            kinds = dict(zip(reader.kinds, kinds.values(), strict=True))
        known = known_to(model, read_notes(model_file))
        blocks = reader.blocks(kinds, row_filter, known, sparse=sparse)
        with tracking(blocks, "Predicting") as blocks:
            for block in blocks:
                with within(block):
                    X = block.table
                    X = at_model_width(model, X, grows=False) if sparse else X.renamed(names)
                    columns = predicted(model, X, level)
                if isinstance(model, Regressor):
                    model._take_as_targets(X, columns["prediction"])
                write(block.realign(columns))
                unanswered += count_missing(columns["prediction"])
    if unanswered:
        say(f"Note: The prediction is empty for {plural(unanswered, 'row')} with a missing number.")
