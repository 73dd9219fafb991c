"""The model that the flags of `widrow learn` ask for, or their agreement with a saved one."""

import inspect
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from widrow.cli.learn import Request
from widrow.errors import InputError, quoted
from widrow.features.dates import date_parts
from widrow.io.block import find_column
from widrow.io.reader import Reader
from widrow.io.values import Kind, as_label
from widrow.models.load import MODELS
from widrow.models.tabular import Model


def column_settings(request: Request, reader: Reader) -> dict[str, Any]:
    """Return the model's arguments that name columns, spelled as the file spells those."""
    settings: dict[str, Any] = {
        name: reader.find(value) if isinstance(value, str) else list(map(reader.find, value))
        for name, value in request.given(*request.column_flags).items()
    }
    return settings | {"interactions": [_pair(text, reader.kinds) for text in request.interactions]}


def declared_kinds(request: Request, reader: Reader) -> dict[str, Kind]:
    """Return how to read each column that an argument of the model names."""
    kinds: dict[str, Kind] = {}
    for flag, value in request.given(*request.column_flags).items():
        for name in map(reader.find, [value] if isinstance(value, str) else value):
            is_date = flag == "categorical" and reader.kinds[name] == "date"
            kinds[name] = "date" if is_date else request.column_flags[flag]
    return kinds


def new_model(task: str, settings: dict[str, Any]) -> Model:
    for name in settings.keys() - inspect.signature(MODELS[task]).parameters.keys():
        (other,) = MODELS.keys() - {task}
        raise InputError(f'`{name}` goes with `task="{other}"`.')
    for name in settings.keys() & {"lags", "classes"}:
        settings = settings | {name: list(map(as_label, settings[name]))}
    return MODELS[task](**settings)


def check_agreement(request: Request, reader: Reader, saved: Model) -> None:
    """The first command's flags may be repeated with --resume, but not changed."""
    kept = saved.settings | {"rule": saved.rule}
    asked = new_model(saved.task, {"rule": saved.rule} | request.settings).settings
    if getattr(asked["rule"], "multiclass", "") is None and hasattr(saved.rule, "multiclass"):
        # Left open, it is the model's own: a format 1 file gains "ovr", which no flag asked for.
        asked["rule"] = replace(asked["rule"], multiclass=saved.rule.multiclass)
    changed = [name for name in request.settings if asked[name] != kept[name]]
    if request.task not in (None, saved.task):
        changed.append("task")
    if request.names_columns and saved.input_columns:
        uses = {reader.find(name): use for name, use in saved.input_columns.items()}
        named = column_settings(request, reader)
        features = map(reader.find, request.features)
        given = {name for name in features if name in uses or reader.kinds[name] != "date"}
        given |= declared_kinds(request, reader).keys()  # a date is left out unless it is declared
        if request.features and given != {*uses}:
            changed.append("features")
        if any(reader.find(name) in uses for name in request.ignore):
            changed.append("ignore")
        if any(uses.get(name, "numeric") == "numeric" for name in named.pop("categorical", ())):
            changed.append("categorical")
        if any(uses.get(name) != "hashed" for name in named.pop("hashed", ())):
            changed.append("hashed")
        for name, value in named.items():
            old = saved.settings[name]
            if value and (value != old if isinstance(value, str) else {*value} != {*old}):
                changed.append(name)
    if changed:
        raise InputError(
            f"`{changed[0]}` differs from what {request.resume} was made with."
            " Drop that flag, or start afresh without `resume`."
        )


def _pair(text: str, columns: Iterable[str]) -> tuple[str, str]:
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
