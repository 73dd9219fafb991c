"""widrow show"""

from widrow.cli.flags import AsJson, ModelFile
from widrow.errors import plural


def show(model_file: ModelFile, json: AsJson = False) -> None:
    """Print a saved model's scores and weights."""
    from widrow.cli.messages import say
    from widrow.cli.run import report
    from widrow.models.filter import Filter
    from widrow.models.load import load, read_notes

    model = load(model_file)
    if count := read_notes(model_file).rows_read:
        say(
            f"Note: This model covers the first {plural(count, 'row')} of an unfinished run."
            f" To go on, add `resume={model_file}` `skip_rows={count}` to that command."
        )
    if isinstance(model, Filter):
        print(report.filter_as_json(model) if json else report.filter_as_text(model))
    else:
        print(report.as_json(model) if json else report.as_text(model))
