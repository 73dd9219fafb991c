"""Opening a saved model."""

import os

from widrow.errors import InputError
from widrow.io import model_file
from widrow.models.classifier import Classifier
from widrow.models.regressor import Regressor
from widrow.models.storage import restore

MODELS: dict[str, type[Regressor | Classifier]] = {"regress": Regressor, "classify": Classifier}


def load(path: str | os.PathLike[str]) -> Regressor | Classifier:
    """Return the model that `save` wrote, ready to go on as if it had never stopped."""
    header, arrays = model_file.read(path)
    try:
        model = MODELS[header["task"]](**header["settings"])
        model._skipped = int(header["skipped"])
        if header["state"] is not None:
            if (header["state"]["labels"] is None) != isinstance(model, Regressor):
                raise ValueError("its labels don't fit its task")
            model._state = restore(header["state"], arrays, model._options)
    except (KeyError, TypeError, ValueError, AttributeError, MemoryError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is damaged: {reason}. Restore it from a copy.") from None
    return model
