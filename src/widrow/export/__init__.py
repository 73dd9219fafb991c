"""A trained model as one C99 header, which needs only the standard library."""

from widrow.errors import InputError
from widrow.export.filters import write_filter
from widrow.export.header import Header
from widrow.export.tables import write_model
from widrow.models.filter import Filter
from widrow.models.tabular import Model
from widrow.settings import instance, switch

__all__ = ["c_header"]


def c_header(model: Model | Filter, name: str = "model", *, learn: bool = False) -> str:
    """Return C that predicts as the model does now. Every name in it begins with `name`.

    With `learn`, an `LMS` or `NLMS` filter goes on adapting there.

    >>> from widrow.export import c_header
    >>> model = wd.Regressor().fit({"km": [1, 2, 4]}, [5, 7, 11])
    >>> "double fare_predict(const double *numbers)" in c_header(model, "fare")
    True
    """
    instance(Model | Filter, "a Regressor, a Classifier or a Filter")("model", model)
    if switch("learn", learn) and not isinstance(model, Filter):
        raise InputError("Only a Filter can go on learning in C. Leave out `learn`.")
    if not (model.rows_seen or learn):
        raise InputError("The model has learned no rows, so there is nothing to export.")
    header = Header(name)
    if isinstance(model, Filter):
        write_filter(header, model, learn)
    else:
        write_model(header, model)
    return header.text()
