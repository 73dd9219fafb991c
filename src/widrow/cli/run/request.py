"""What `widrow learn` was asked for, and the model that this makes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from widrow.errors import InputError, quoted
from widrow.io.block import Dialect, find_column
from widrow.io.reader import Reader
from widrow.io.values import as_label
from widrow.models.features.columns import date_parts
from widrow.models.load import MODELS
from widrow.models.run import Run
from widrow.models.tables.model import Model


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command's flags."""

    files: list[str]
    dialect: Dialect
    skips_bad_rows: bool
    skip_rows: int
    save: str | None
    checkpoint_every: int | None
    target: str | None
    task: str | None
    features: list[str]
    ignore: list[str]
    categorical: list[str]
    interactions: list[str]
    """Each as A:B."""
    hashed: list[str]
    sample_weight: str | None
    settings: dict[str, Any]
    """The model's arguments that were given."""
    resume: str | None
    predictions: str | None
    history: str | None
    fitting: dict[str, Any] | None
    """The arguments of `fit` that were given, or None to learn row by row."""
    by: list[str]
    time: str | None
    delay: int | None
    watch: Callable[[Run], None]
    """Takes each run of rows as it is learned."""

    @property
    def rolls(self) -> bool:
        """Whether no one model could learn the rows as they come."""
        return bool(self.by) or self.time is not None or self.delay is not None

    @property
    def names_columns(self) -> bool:
        """Whether a flag names any feature."""
        return any([self.features, self.ignore, self.categorical, self.hashed, self.interactions])


def column_settings(request: Request, reader: Reader) -> dict[str, list[Any]]:
    """Return the model's arguments that name columns, spelled as the file spells those."""
    return {
        "categorical": list(map(reader.find, request.categorical)),
        "interactions": [pair_named(text, reader.kinds) for text in request.interactions],
        "hashed": list(map(reader.find, request.hashed)),
    }


def new_model(task: str, settings: dict[str, Any]) -> Model:
    if "lags" in settings and task != "regress":
        raise InputError('`lags` goes with `task="regress"`.')
    if "classes" in settings:
        if task != "classify":
            raise InputError('`classes` goes with `task="classify"`.')
        settings = settings | {"classes": list(map(as_label, settings["classes"]))}
    return MODELS[task](**settings)


def check_agreement(request: Request, reader: Reader, saved: Model) -> None:
    """The first command's flags may be repeated with --resume, but not changed."""
    kept = saved.settings | {"rule": saved.rule}
    asked = new_model(saved.task, {"rule": saved.rule} | request.settings).settings
    changed = [name for name in request.settings if asked[name] != kept[name]]
    if request.task not in (None, saved.task):
        changed.append("task")
    if request.names_columns and saved.input_columns:
        uses = {reader.find(name): use for name, use in saved.input_columns.items()}
        named = column_settings(request, reader)
        given = {*map(reader.find, request.features), *named["categorical"], *named["hashed"]}
        if request.features and given != {*uses}:
            changed.append("features")
        if any(reader.find(name) in uses for name in request.ignore):
            changed.append("ignore")
        if any(uses.get(name, "numeric") == "numeric" for name in named["categorical"]):
            changed.append("categorical")
        if any(uses.get(name) != "hashed" for name in named["hashed"]):
            changed.append("hashed")
        crossed = {*saved.settings["interactions"]}
        if request.interactions and {*named["interactions"]} != crossed:
            changed.append("interactions")
    if changed:
        raise InputError(
            f"`{changed[0]}` differs from what {request.resume} was made with."
            " Drop that flag, or start afresh without `resume`."
        )


def pair_named(text: str, columns: Iterable[str]) -> tuple[str, str]:
    """Read A:B. Either may be a part of a date, or a lag, or hold a colon of its own."""
    names = list(columns)
    lags = re.findall(r"\blag\d+\b", text.lower())
    made = [*lags, *(part for name in names for part in date_parts(name))]
    fault = InputError(f"`interactions` takes two columns, as in A:B, not {quoted(text)}.")
    for colon in re.finditer(":", text):
        first, second = text[: colon.start()], text[colon.end() :]
        try:
            return _find(first, names, made), _find(second, names, made)
        except InputError as error:
            fault = error if text.count(":") == 1 else fault
    raise fault


def _find(name: str, given: list[str], made: list[str]) -> str:
    try:
        return find_column(name.strip(), given)
    except InputError as error:
        try:
            return find_column(name.strip(), made)
        except InputError:
            raise error from None
