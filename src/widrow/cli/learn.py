"""widrow learn"""

import sys
from enum import StrEnum
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from widrow.cli import flags
from widrow.errors import InputError

if TYPE_CHECKING:
    from widrow.io.block import Dialect

_SHOWN_WEIGHTS = 100


class Task(StrEnum):
    regress = "regress"
    classify = "classify"


class Missing(StrEnum):
    skip = "skip"
    mean = "mean"
    error = "error"


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, show_default=False)


@flags.reads_tables
def learn(
    files: flags.Files,
    target: Annotated[str | None, _text("COL", "The column to predict.")] = None,
    features: Annotated[list[str] | None, _text("A,B", "Learn from only these columns.")] = None,
    ignore: Annotated[list[str] | None, _text("A,B", "Leave these columns out.")] = None,
    categorical: Annotated[
        list[str] | None,
        _text("A,B", "Columns whose numbers are categories. Dates give an hour and a weekday."),
    ] = None,
    interactions: Annotated[list[str] | None, _text("A:B,C:D", "Cross these columns.")] = None,
    hashed: Annotated[list[str] | None, _text("A,B", "Columns of many levels, like IDs.")] = None,
    lags: Annotated[list[str] | None, _text("N,M", "Add the targets of N rows before.")] = None,
    task: Annotated[
        Task | None, Option(help="[default: classify for text, true/false, 0/1 and ±1]")
    ] = None,
    rule: Annotated[
        str | None, _text("CALL", 'As in "rls(half_life=500)". [default: needs no tuning]')
    ] = None,
    save: Annotated[str | None, _text("MODEL", "Write the model here.")] = None,
    resume: Annotated[str | None, _text("MODEL", "Go on from a saved model.")] = None,
    checkpoint_every: Annotated[
        int | None, Option(metavar="N", min=1, help="Save after each N rows, too.")
    ] = None,
    skip_rows: Annotated[
        int, Option(metavar="N", min=0, help="Pass over the rows that an earlier run covered.")
    ] = 0,
    predictions: Annotated[
        str | None, _text("OUT", "Write each row's prediction: .csv, .parquet or -.")
    ] = None,
    plot: Annotated[
        str | None, _text("OUT", "Draw the error along the rows: .png, .pdf or .svg.")
    ] = None,
    json: flags.AsJson = False,
    batch: Annotated[
        bool, Option("--batch", help="Read the whole table and fit it, in any order of rows.")
    ] = False,
    method: Annotated[
        str | None, _text("NAME", "For --batch: bfgs, lbfgs, newton, gradient or genetic.")
    ] = None,
    epochs: Annotated[
        int | None, _text("N", "For --batch with a gradient rule. [default: until converged]")
    ] = None,
    shuffle: Annotated[bool | None, Option(help="Those epochs. [default: yes]")] = None,
    seed: Annotated[int | None, _text("N", "Of that shuffling. [default: 0]")] = None,
    history: Annotated[
        str | None, _text("OUT", "Write each row's weights and standard errors.")
    ] = None,
    by: Annotated[list[str] | None, _text("A,B", "A regression for each group.")] = None,
    time: Annotated[
        str | None, _text("COL", "Order the rows by this. Allows \"rls(window='30d')\".")
    ] = None,
    delay: Annotated[int | None, _text("N", "A target is known N rows later. [default: 0]")] = None,
    sample_weight: Annotated[str | None, _text("COL", "The column of row weights.")] = None,
    degree: Annotated[
        int | None, _text("N", "Add products of up to N numeric columns. [default: 1]")
    ] = None,
    max_levels: Annotated[
        int | None, _text("N", "Later levels of a column share a weight. [default: 100]")
    ] = None,
    missing: Annotated[
        Missing | None, Option(help="What a missing number does. [default: skip]")
    ] = None,
    intercept: Annotated[bool | None, Option(help="Learn a bias. [default: yes]")] = None,
    standardize: Annotated[
        bool | None, Option(help="If not, the rule gets the raw numbers. [default: yes]")
    ] = None,
    start: Annotated[
        list[str] | None, _text("B,W,...", "A gradient rule's first bias and weights.")
    ] = None,
    classes: Annotated[list[str] | None, _text("A,B", "Every label; another is an error.")] = None,
    on_error: flags.OnError = flags.Policy.stop,
    *,
    dialect: "Dialect",
) -> None:
    """Predict each row of a file, then learn it. Print the scores and the weights."""
    from widrow.cli.run import report
    from widrow.cli.run.learn import Chart, learn_files
    from widrow.cli.run.report import RollingResult
    from widrow.cli.run.request import Request

    if [json, predictions == "-", history == "-"].count(True) > 1:
        raise InputError("`json`, `predictions` and `history` can't share standard output.")
    if save == "-":
        raise InputError("`save` needs the name of a file.")
    flags.check_outputs([predictions, history, plot], [*files, resume])
    flags.check_outputs([save], [*files, predictions, history, plot])
    fitting = {"method": method, "epochs": epochs, "shuffle": shuffle, "seed": seed}
    fitting = {name: value for name, value in fitting.items() if value is not None}
    for name in () if batch else fitting:
        raise InputError(f"`{name}` goes with `batch`. Add that, or drop this.")
    rolling = {"by": by, "time": time, "delay": delay}
    rolls = [name for name, value in rolling.items() if value is not None]
    _refuse_pairs(["batch"] * batch, {"resume": resume, "history": history, **rolling})
    _refuse_pairs(rolls, {"save": save, "resume": resume, "classes": classes})
    if checkpoint_every is not None:
        _refuse_pairs(["checkpoint_every"], {"batch": batch or None, "history": history, **rolling})
        if save is None:
            raise InputError("`checkpoint_every` needs `save`, to name the file.")
    _refuse_pairs(["batch"] * batch + rolls, {"plot": plot})
    chart = Chart(plot)
    settings = {
        "rule": rule,
        "degree": degree,
        "max_levels": max_levels,
        "lags": [int(k) if k.isdecimal() else k for k in flags.listed(lags)] or None,
        "missing": missing and missing.value,
        "intercept": intercept,
        "standardize": standardize,
        "start": flags.listed(start) or None,
        "classes": flags.listed(classes) or None,
    }
    outcome = learn_files(
        Request(
            files=files,
            dialect=dialect,
            skips_bad_rows=on_error == flags.Policy.skip,
            skip_rows=skip_rows,
            save=save,
            checkpoint_every=checkpoint_every,
            target=target,
            task=task and task.value,
            features=flags.listed(features),
            ignore=flags.listed(ignore),
            categorical=flags.listed(categorical),
            interactions=flags.listed(interactions),
            hashed=flags.listed(hashed),
            sample_weight=sample_weight,
            settings={name: value for name, value in settings.items() if value is not None},
            resume=resume,
            predictions=predictions,
            history=history,
            fitting=fitting if batch else None,
            by=flags.listed(by),
            time=time,
            delay=delay,
            watch=chart.add,
        )
    )
    if isinstance(outcome, RollingResult):
        text = outcome.as_json() if json else outcome.as_text()
    else:
        chart.save(outcome)
        text = report.as_json(outcome) if json else report.as_text(outcome, _SHOWN_WEIGHTS)
    print(text, file=sys.stderr if "-" in (predictions, history) else sys.stdout)


def _refuse_pairs(given: list[str], others: dict[str, Any]) -> None:
    for name, other in product(given, (name for name in others if others[name] is not None)):
        raise InputError(f"`{name}` doesn't go with `{other}`. Drop one of them.")
