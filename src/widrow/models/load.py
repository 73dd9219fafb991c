"""Opening a saved model."""

import os
from typing import NamedTuple

from widrow.errors import InputError
from widrow.models.classifier import Classifier
from widrow.models.filter import Filter
from widrow.models.regressor import Regressor
from widrow.persist import file

MODELS: dict[str, type[Regressor | Classifier]] = {"regress": Regressor, "classify": Classifier}


def load(path: str | os.PathLike[str]) -> Regressor | Classifier | Filter:
    """Return the model that `save` wrote, ready to go on as if it had never stopped."""
    header, arrays = file.read(path)
    with file.as_damage(path):
        kind = Filter if header["task"] == Filter.task else MODELS[header["task"]]
        return kind._from_file(header, arrays)


class Notes(NamedTuple):
    """What `widrow learn` records of its input, in the header of a model file."""

    rows_read: int | None = None
    """How many rows the model covers, if the run that saved it did not end."""
    units: dict[str, str] | None = None
    empty_columns: list[str] | None = None
    """The columns to learn from once they have values."""


def read_notes(path: str) -> Notes:
    header = file.read_header(path)
    count, units, empty = map(header.get, Notes._fields)
    return Notes(
        count if isinstance(count, int) else None,
        {name: str(unit) for name, unit in units.items()} if isinstance(units, dict) else None,
        list(map(str, empty)) if isinstance(empty, list) else None,
    )


def load_for_tables(path: str) -> Regressor | Classifier:
    """Open a model that is to be given a table."""
    model = load(path)
    if isinstance(model, Filter):
        raise InputError(f"{path} holds a Filter, which takes signals. Open it with widrow.load.")
    return model
