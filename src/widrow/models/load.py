"""Opening a saved model."""

import os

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


def rows_read(path: str) -> int | None:
    """Return how many rows of its input a model covers, if the run that saved it did not end."""
    count = file.read_header(path).get("rows_read")
    return count if isinstance(count, int) else None


def load_for_tables(path: str) -> Regressor | Classifier:
    """Open a model that is to be given a table."""
    model = load(path)
    if isinstance(model, Filter):
        raise InputError(f"{path} holds a Filter, which takes signals. Open it with widrow.load.")
    return model
