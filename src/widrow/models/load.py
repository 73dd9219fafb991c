"""Opening a saved model."""

import os
from typing import Any

import numpy as np

from widrow.errors import InputError
from widrow.models.classifier import Classifier
from widrow.models.filter import Filter
from widrow.models.regressor import Regressor
from widrow.models.storage import restore, restore_filter
from widrow.persist import file
from widrow.persist.schema import Arrays

MODELS: dict[str, type[Regressor | Classifier]] = {"regress": Regressor, "classify": Classifier}
_FILTER_TYPES = ("float32", "float64", "complex64", "complex128")


def load(path: str | os.PathLike[str]) -> Regressor | Classifier | Filter:
    """Return the model that `save` wrote, ready to go on as if it had never stopped."""
    header, arrays = file.read(path)
    with file.as_damage(path):
        return (_filter if header["task"] == Filter.task else _table_model)(header, arrays)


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


def _table_model(header: dict[str, Any], arrays: Arrays) -> Regressor | Classifier:
    model = MODELS[header["task"]](**header["settings"])
    model._skipped = int(header["skipped"])
    if header["state"] is not None:
        if (header["state"]["labels"] is None) != isinstance(model, Regressor):
            raise ValueError("its labels don't fit its task")
        model._state = restore(header["state"], arrays, model._options)
    return model


def _filter(header: dict[str, Any], arrays: Arrays) -> Filter:
    model, state = Filter(**header["settings"], start=arrays.get("start")), header["state"]
    if state is not None:
        if state["dtype"] not in _FILTER_TYPES or not state["channels"] > 0:
            raise ValueError("its signals can't be")
        form = state["channels"], np.dtype(state["dtype"]), state["names"]
        fresh = model._new_state(*form, capacity=int(state["capacity"]))
        model._state = restore_filter(fresh, arrays)
    return model
