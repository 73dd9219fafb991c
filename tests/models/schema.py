"""List every key of the model file: the header's, and each array's with its kind and axes.

Run `python -m tests.models.schema` to rewrite `schema.txt`. A key that is new needs a default,
and one that has gone or changed needs a migration.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import widrow as wd
from tests.models.make_saved import CASES, model_before, path_for
from widrow.features.kinds import KINDS as TERMS
from widrow.persist.migrate import VERSION

PINNED = Path(__file__).with_name("schema.txt")
KINDS = {"f": "float", "c": "complex", "i": "integer", "u": "unsigned", "b": "boolean"}


def header_keys(entries, path):
    for key, value in entries.items():
        if isinstance(value, dict):
            yield from header_keys(value, f"{path}.{key}")
        elif key != "terms":
            yield f"{path}.{key}"


def model_of(rule, form):
    """Open a saved file if there is one, since to learn would compile every rule."""
    paths = (path_for(rule, form, version) for version in range(1, VERSION + 1))
    path = next(filter(Path.exists, paths), None)
    return wd.load(path) if path else model_before(rule, form)


def lines():
    found = {f"terms.{kind.kind}.{key}" for kind in TERMS for key in kind().to_saved()}
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            model_of(*case).save(path := Path(folder, "model.npz"))
            with np.load(path) as archive:
                arrays = dict(archive)
            found |= set(header_keys(json.loads(arrays.pop("header").item()), "header"))
            arrays = {key: a for key, a in arrays.items() if not key.startswith("terms.")}
            found |= {f"{key} {KINDS[a.dtype.kind]} {a.ndim}d" for key, a in arrays.items()}
    # A filter may wrap any learner, whose keys are then the same as in a table's model.
    return [f"version {VERSION}", *sorted({s.replace("filter.learner", "learner") for s in found})]


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n", encoding="utf-8")
