"""The flags of `widrow learn`. Each is one field of `Request`.

A field that has the name of a model's argument is passed to the model, so a new argument needs
only its line here. If it names columns, its type says how they are read, as `TextColumns` does.
"""

import inspect
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Option

from widrow.cli import flags
from widrow.cli.outputs import PREDICTIONS, check_outputs
from widrow.errors import InputError

if TYPE_CHECKING:
    from widrow.io.block import Dialect
    from widrow.io.values import Kind

TextColumns = Annotated[list[str], "text"]
"""For one column of numbers, the type would be `Annotated[str | None, "number"]`."""


class Task(StrEnum):
    regress = "regress"
    classify = "classify"


class Missing(StrEnum):
    skip = "skip"
    mean = "mean"
    indicator = "indicator"
    error = "error"


def _flag(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, show_default=False)


def _list(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, show_default=False, default_factory=list)


@dataclass(kw_only=True)
class Request:
    files: flags.Files
    target: Annotated[str | None, _flag("COL", "The column to predict.")] = None
    features: Annotated[list[str], _list("A,B", "Learn from only these columns.")]
    ignore: Annotated[list[str], _list("A,B", "Leave these columns out.")]
    categorical: Annotated[
        TextColumns,
        _list("A,B", "Columns whose numbers are categories. Dates give an hour and a weekday."),
    ]
    interactions: Annotated[list[str], _list("A:B,C:D", "Cross these columns.")]
    hashed: Annotated[TextColumns, _list("A,B", "Columns of many levels, like IDs.")]
    text: Annotated[TextColumns, _list("A,B", "Columns of free text, learned as words.")]
    lags: Annotated[list[str], _list("N,M", "Add the targets of N rows before.")]
    series: Annotated[
        Annotated[str | None, "text"], _flag("COL", "Each of its values keeps its own lags.")
    ] = None
    delay: Annotated[
        int | None, _flag("N", "A target is known, and learned, N rows later. [default: 0]")
    ] = None
    task: Annotated[
        Task | None, Option(help="[default: classify for text, true/false, 0/1 and ±1]")
    ] = None
    rule: Annotated[
        str | None, _flag("CALL", 'As in "rls(half_life=500)". [default: needs no tuning]')
    ] = None
    save: Annotated[str | None, _flag("MODEL", "Write the model here.")] = None
    keep_rows: Annotated[
        bool | None, Option(help="Save the rows that auto remembers, too. [default: yes]")
    ] = None
    resume: Annotated[str | None, _flag("MODEL", "Go on from a saved model.")] = None
    checkpoint_every: Annotated[
        int | None, Option(metavar="N", min=1, help="Save after each N rows, too.")
    ] = None
    skip_rows: Annotated[
        int, Option(metavar="N", min=0, help="Pass over the rows that an earlier run covered.")
    ] = 0
    predictions: Annotated[
        str | None, _flag("OUT", "Write each row's prediction: .csv, .parquet or -.")
    ] = None
    keep: flags.Keep = None
    plot: Annotated[
        str | None, _flag("OUT", "Draw the error along the rows: .png, .pdf or .svg.")
    ] = None
    json: flags.AsJson = False
    batch: Annotated[
        bool, Option("--batch", help="Read the whole table and fit it, in any order of rows.")
    ] = False
    method: Annotated[
        str | None, _flag("NAME", "For --batch: bfgs, lbfgs, newton, gradient or genetic.")
    ] = None
    epochs: Annotated[
        int | None, _flag("N", "For --batch with a gradient rule. [default: until converged]")
    ] = None
    shuffle: Annotated[bool | None, Option(help="Those epochs. [default: yes]")] = None
    seed: Annotated[int | None, _flag("N", "Of that shuffling. [default: 0]")] = None
    history: Annotated[
        str | None, _flag("OUT", "Write each row's weights and standard errors.")
    ] = None
    by: Annotated[list[str], _list("A,B", "A regression for each group.")]
    time: Annotated[
        str | None, _flag("COL", "Order the rows by this. Allows \"rls(window='30d')\".")
    ] = None
    min_rows: Annotated[int | None, _flag("N", "Give no rolling results on fewer rows.")] = None
    sample_weight: Annotated[str | None, _flag("COL", "The column of row weights.")] = None
    frequency_weights: Annotated[
        bool | None, Option(help="The weights are counts of rows. [default: they are precisions]")
    ] = None
    offset: Annotated[
        Annotated[str | None, "number"], _flag("COL", "Add this to the score, as a log exposure.")
    ] = None
    errors: Annotated[
        str | None, _flag("KIND", "Robust errors: hc1, hc3 or hac. Reads the file again.")
    ] = None
    cluster: Annotated[
        Annotated[str | None, "text"], _flag("COL", "Errors that allow for these groups of rows.")
    ] = None
    degree: Annotated[
        int | None, _flag("N", "Add products of up to N numeric columns. [default: 1]")
    ] = None
    max_levels: Annotated[
        int | None, _flag("N", "Rarer levels of a column share a weight. [default: by the rule]")
    ] = None
    missing: Annotated[
        Missing | None, Option(help="What a missing number does. [default: skip]")
    ] = None
    intercept: Annotated[bool | None, Option(help="Learn a bias. [default: yes]")] = None
    standardize: Annotated[
        bool | None, Option(help="If not, the rule gets the raw numbers. [default: yes]")
    ] = None
    start: Annotated[list[str], _list("B,W,...", "A gradient rule's first bias and weights.")]
    classes: Annotated[list[str], _list("A,B", "Every label; another is an error.")]
    on_error: flags.OnError = flags.Policy.stop
    dialect: "Dialect"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list) and name != "files":
                setattr(self, name, flags.listed(value))
            elif isinstance(value, StrEnum):
                setattr(self, name, value.value)
        self._check_combinations()
        tables = [(path, PREDICTIONS) for path in (self.predictions, self.history)]
        outputs = [*tables, (self.plot, "a picture")]
        check_outputs(outputs, [*self.files, self.resume])
        check_outputs([*outputs, (self.save, "a model")], self.files)  # it may replace `resume`

    def given(self, *names: str) -> dict[str, Any]:
        """Return those of these flags that were given."""
        return {k: v for k, v in vars(self).items() if k in names and v not in (None, [])}

    @cached_property
    def column_flags(self) -> dict[str, "Kind"]:
        """The given arguments of the model that name columns, with how to read those."""
        kinds = {f.name: k for f in fields(self) for k in get_args(f.type) if isinstance(k, str)}
        return {name: kinds[name] for name in self.given(*kinds)}  # type: ignore[misc]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The other arguments of the model that were given."""
        from widrow.models.load import MODELS

        names = {name for model in MODELS.values() for name in inspect.signature(model).parameters}
        return self.given(*names - {*self.column_flags, "interactions"})

    @property
    def fitting(self) -> dict[str, Any]:
        """The arguments of `fit` that were given."""
        return self.given("method", "epochs", "shuffle", "seed")

    @property
    def rolling(self) -> list[str]:
        """The given flags that ask for a rolling regression, which leaves no single model."""
        return list(self.given("by", "time", "min_rows"))

    @property
    def names_columns(self) -> bool:
        """Whether a flag names any feature."""
        return bool(self.features or self.ignore or self.interactions or self.column_flags)

    def _check_combinations(self) -> None:
        if [self.json, self.predictions == "-", self.history == "-"].count(True) > 1:
            raise InputError("`json`, `predictions` and `history` can't share standard output.")
        if self.save == "-":
            raise InputError("`save` needs the name of a file.")
        if self.keep and self.predictions is None and self.history is None:
            raise InputError("`keep` copies columns to `predictions`. Add that, or drop this.")
        for name in () if self.batch else self.fitting:
            raise InputError(f"`{name}` goes with `batch`. Add that, or drop this.")
        batch = ["batch"] * self.batch
        for first, second in [
            *product(batch, [*self.given("resume", "history"), *self.rolling]),
            *product(self.rolling, self.given("save", "resume", "classes")),
            *product(
                self.given("checkpoint_every"), [*batch, *self.given("history"), *self.rolling]
            ),
            *product(batch + self.rolling, self.given("plot")),
        ]:
            raise InputError(f"`{first}` doesn't go with `{second}`. Drop one of them.")
        if self.checkpoint_every is not None and self.save is None:
            raise InputError("`checkpoint_every` needs `save`, to name the file.")
