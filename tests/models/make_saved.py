"""Write a small model file for each registered rule that lacks one in the present format.

Run `python -m tests.models.make_saved`. Files that exist stand for what users have saved:
never rewrite one that a release could have written.
"""

import json
import re
from pathlib import Path

import numpy as np
from scipy import sparse

import widrow as wd
from tests.samples import (
    EVERY_OPTION,
    FILTER_RULES,
    RULE_TEXTS,
    matrix,
    model_for,
    signal,
    table,
    visits,
)
from widrow.persist.migrate import VERSION

SAVED = Path(__file__).with_name("saved")
FORMS = {
    "regressor": ("number", {"degree": 2, "missing": "mean"}),
    "classifier": ("many classes", {}),
    "sparse": ("two classes", {}),
    "fitted": ("many classes", {}),
    "fittednumber": ("number", {}),
    "plain": ("number", {}),
    "columns": ("number", EVERY_OPTION),
    "raw": ("number", {"standardize": False, "start": [0.5, 1, -1, 0, 0, 2]}),
    "unbiased": ("many classes", {"intercept": False}),
    "listed": ("many classes", {"classes": ["yes", "no", "maybe", "never"]}),
    "lone": ("two classes", {}),
    "late": ("number", {"delay": 3, "lags": [4], "series": "shop", "missing": "indicator"}),
    "lateclasses": ("many classes", {"delay": 3}),
    "text": ("many classes", {"text": ["shop"]}),
    "fittedrobust": ("number", {"errors": "hc1", "offset": "a", "frequency_weights": True}),
}
CASES = [
    *((rule, form) for rule in RULE_TEXTS for form in ("regressor", "classifier")),
    *((rule, "sparse") for rule in ("RLS()", "Newton()", "ImplicitSGD()", "SVM()")),
    *((rule, "fitted") for rule in RULE_TEXTS if rule.startswith(("SVM", "KernelRLS", "MLP"))),
    *((rule, "filter") for rule in FILTER_RULES),
    *((rule, "complex") for rule in ("NLMS()", "RLS()")),
    ('Newton(Squared(Activation("9*v/(1+abs(v))")))', "plain"),
    ("ImplicitSGD()", "columns"),
    ("SGD(0.1, l1=0.001, l2=0.01)", "sparse"),
    ("SGD(0.1, l2=0.01, average=True)", "sparse"),
    ("LMS(0.01)", "raw"),
    ("RLS()", "unbiased"),
    ("RLS()", "fitted"),
    ("Newton()", "fitted"),
    ("Newton()", "fittednumber"),
    ("Newton()", "listed"),
    ("Newton()", "lone"),
    ("MLP(hidden=(3, 6, 4))", "regressor"),
    ("NLMS()", "single"),
    ("SVM(kernel='rbf', budget=30)", "fittedfilter"),
    *((rule, form) for rule in ("RLS()", "Auto()") for form in ("late", "text")),
    *((rule, "lateclasses") for rule in ("Newton()", "Auto()")),
    *((rule, "secondary") for rule in ("NLMS()", "Auto()")),
    ("Auto()", "complex"),
    ("Auto()", "fitted"),
    ("RLS()", "fittedrobust"),
    ("Newton(Quantile(0.9))", "plain"),
    ("Newton(Huber(1))", "plain"),
    ("Newton(multiclass='ovr')", "classifier"),
]


def rows_for(form):
    """Return the rows before the save, and those after it."""
    if form == "columns":
        X, y = visits(90)
    elif form in FORMS:
        X, y = (matrix if form in ("sparse", "plain", "raw") else table)(FORMS[form][0], 90)
        X = sparse.csr_array(X) if form == "sparse" else X
        if form == "lone":  # the second class comes only after the save
            y[:61] = "yes"
    else:
        dtype = {"complex": complex, "single": np.float32}.get(form, float)
        X, y, _ = signal(90, 5, dtype, channels=2)
    return (X[:61], y[:61]), (X[61:], y[61:])


def path_for(rule, form, version=VERSION):
    return SAVED / f"v{version}" / f"{re.sub(r'[^a-z0-9]+', '_', rule.lower())}{form}.npz"


def numbers_after(model, rows):
    """Learn the rows, and return the weights as JSON can hold them; or the errors, if none."""
    run = model.learn(*rows)
    if not hasattr(model, "weights"):
        return (
            np.nan_to_num(run.error if run.error is not None else run.prediction == rows[1]) * 1.0
        )
    if model.weights.size > 10_000:  # of hashed slots, those in use and their places
        return np.array([np.flatnonzero(model.weights), model.weights[model.weights != 0]])
    return np.ascontiguousarray(model.weights, np.result_type(model.weights, float)).view(float)


def model_before(rule, form):
    """Return the model as it is at the save."""
    task, options = FORMS.get(form, (None, {}))
    start = np.full((2, 5), 0.1) if form == "single" else None
    ends = {"start": start, "secondary_path": [0, 0.9, -0.4] if form == "secondary" else None}
    model = model_for(task, rule, **options) if task else wd.Filter(5, rule, **ends)
    (model.fit if form.startswith("fitted") else model.learn)(*rows_for(form)[0])
    return model


def main():
    for rule, form in CASES:
        if (path := path_for(rule, form)).exists():
            continue
        path.parent.mkdir(exist_ok=True)
        model, after = model_before(rule, form), rows_for(form)[1]
        model.save(path)
        ending = {"numbers": numbers_after(model, after).tolist(), "metrics": model.metrics}
        path.with_suffix(".json").write_text(json.dumps(ending) + "\n")


if __name__ == "__main__":
    main()
