"""widrow evaluate"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from widrow.cli import flags
from widrow.cli.outputs import check_outputs
from widrow.errors import InputError

if TYPE_CHECKING:
    from widrow.io.block import Dialect


@flags.reads_tables
def evaluate(
    model_file: flags.ModelFile,
    files: flags.Files,
    target: Annotated[
        str | None, Option(metavar="COL", help="[default: the one that the model learned]")
    ] = None,
    plot: Annotated[
        str | None,
        Option(metavar="OUT", help="Draw ROC and calibration, or residuals: .png, .pdf or .svg."),
    ] = None,
    json: flags.AsJson = False,
    on_error: flags.OnError = flags.Policy.stop,
    *,
    dialect: "Dialect",
) -> None:
    """Score a saved model's predictions against a file's targets, and learn nothing."""
    from widrow.cli.messages import within
    from widrow.cli.run import report
    from widrow.cli.run.columns import Target
    from widrow.cli.run.saved import SavedModel
    from widrow.models.classifier import Classifier

    check_outputs([(plot, "a picture")], [model_file, *files])
    if plot is not None:
        from widrow.plot import canvas
        from widrow.plot.evaluation import FIGURE

        canvas.picture_format(plot)
    saved = SavedModel(model_file)
    model, evaluation = saved.model, saved.model._new_evaluation(saved.state)
    with saved.reader(files, dialect, target or model.target_name) as reader:
        if (wanted := target or reader.sparse_target or model.target_name) is None:
            raise InputError("The model's target had no name. Name its column with `target`.")
        truth = Target(reader.find(wanted), model.task)
        if isinstance(model, Classifier):
            truth.follow(model.classes.tolist(), is_told=True)
        for block, X in saved.blocks(reader, on_error, target=truth.name):
            with within(block):
                feed, answers = model._answer(X)
                targets = truth.read(block.table).columns[truth.name]
                model._add_to_evaluation(evaluation, feed, answers, targets)
            saved.go_past(X, answers[:, 0])
            evaluation.skipped += block.rows_read - block.table.length
    evaluation._checked()
    print(report.evaluation_as_json(evaluation, model.task) if json else evaluation)
    if plot is not None:
        canvas.save(plot, evaluation.plot, **FIGURE)
