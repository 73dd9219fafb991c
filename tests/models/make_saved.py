"""Write a small model file for each registered rule that lacks one in the present format.

Run `python -m tests.models.make_saved`. Files that exist stand for what users have saved:
never rewrite one that a release could have written.
"""

import json
import re
from pathlib import Path

from scipy import sparse

from tests.samples import RULE_TEXTS, matrix, model_for, table
from widrow.io.model_file import VERSION

SAVED = Path(__file__).with_name("saved")
FORMS = {
    "regressor": ("number", {"degree": 2, "missing": "mean"}),
    "classifier": ("many classes", {}),
    "sparse": ("two classes", {}),
}


def rows_for(form):
    """Return the rows before the save, and those after it."""
    X, y = (matrix if form == "sparse" else table)(FORMS[form][0], 90)
    X = sparse.csr_array(X) if form == "sparse" else X
    return (X[:61], y[:61]), (X[61:], y[61:])


def path_for(rule, form):
    return SAVED / f"v{VERSION}" / f"{re.sub(r'[^a-z0-9]+', '_', rule.lower())}{form}.npz"


def main():
    for rule in RULE_TEXTS:
        for form, (task, options) in FORMS.items():
            if (path := path_for(rule, form)).exists():
                continue
            path.parent.mkdir(exist_ok=True)
            model, (before, after) = model_for(task, rule, **options), rows_for(form)
            model.learn(*before)
            model.save(path)
            model.learn(*after)
            ending = {"weights": model.weights.tolist(), "metrics": model.metrics}
            path.with_suffix(".json").write_text(json.dumps(ending) + "\n")


if __name__ == "__main__":
    main()
