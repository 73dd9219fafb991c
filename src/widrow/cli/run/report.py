"""What the commands output: reports as text or JSON, and the columns written for each row."""

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from widrow import display
from widrow.display import known
from widrow.errors import InputError, plural
from widrow.features.one_hot import level_name
from widrow.features.report import named_features
from widrow.io.objects import as_column
from widrow.io.table import Coded, Table, as_coded
from widrow.models.classifier import Classifier
from widrow.models.evaluation import METRICS, Evaluation, score_table
from widrow.models.filter import Filter
from widrow.models.regressor import Regressor
from widrow.models.rolling import History, Plan
from widrow.models.run import Run
from widrow.models.tabular import MOST_NAMED, Model
from widrow.settings import brief

if TYPE_CHECKING:
    from widrow.summary import Summary

_SHOWN_GROUPS = 20

Columns = dict[str, NDArray[Any]]


def as_json(model: Model) -> str:
    """With many classes, the bias and each weight are lists in the order of `classes`."""
    report: dict[str, Any] = {
        "task": model.task,
        "rule": brief(model.rule),
        "target": model.target_name,
        "rows": model.rows_seen,
        "skipped": model.rows_skipped,
        "metrics": finite(model.metrics),
        "recent_metrics": finite(model.recent_metrics),
        "baseline": finite(model.baseline),
    }
    if isinstance(model, Classifier):
        report["classes"] = model.classes.tolist()
    report["bias"] = report["weights"] = None
    if model._state and model._state.columns.matrix_width > MOST_NAMED and model.rows_seen:
        used, first = model.summary(), int(model.settings["intercept"])
        report["bias"] = np.asarray(model.bias).tolist()
        report["weights"] = dict(
            zip(used.names[first:], used.estimates.T[first:].tolist(), strict=True)
        )
    elif (weights := getattr(model, "weights", None)) is not None:
        names = [name for name, _ in named_features(model._state.columns)] if model._state else []
        report["bias"] = np.asarray(model.bias).tolist()
        report["weights"] = dict(zip(names, weights.T[: len(names)].tolist(), strict=False))
    if model.rows_seen:
        summary = model.summary()
        for key, values in ("std_errors", summary.std_errors), ("p_values", summary.p_values):
            cells = np.where(np.isfinite(values), values, np.array(None)).T.tolist()
            has_any = np.isfinite(summary.std_errors).any()
            report[key] = dict(zip(summary.names, cells, strict=True)) if has_any else None
        figures = "r_squared", "log_likelihood", "aic", "dispersion"
        report |= finite({name: getattr(summary, name) for name in figures})
        report |= {"rank": summary.rank, "dependent": summary.dependent}
        report["remark"] = summary._remark or None
        if summary._groups == ("importance",):
            report["importances"] = dict(
                zip(summary.names, summary.estimates.tolist(), strict=True)
            )
        if model.settings["delay"] and isinstance(model, Regressor) and report["weights"]:
            report["groups"] = [_as_group(summary)]
    return json.dumps(report, indent=2)


def _as_group(summary: "Summary") -> dict[str, Any]:
    """Return the weights as `--delay` reports them in a rolling regression of one group."""
    figures: dict[str, float] = {}
    for name, weight, error in zip(
        summary.names, summary.estimates, summary.std_errors, strict=True
    ):
        keys = ("bias", "bias") if name == "(bias)" else (f"{name}_weight", name)
        figures |= {keys[0]: weight, f"{keys[1]}_std_error": error}
    return {"by": {}, **finite(figures | {"r_squared": summary.r_squared})}


def as_text(model: Model, most_weights: int | None = None) -> str:
    """Lay out the scores beside the baseline's, then the summary."""
    title = display.printable(model._title())
    if not model.rows_seen:
        return title
    fitted = model._state.rows_fitted if model._state else 0
    heading = "on the training rows" if fitted == model.rows_seen else "partly on training rows"
    heading = heading if fitted else "model"
    baseline = "class shares" if isinstance(model, Classifier) else "running mean"
    columns = {
        heading: model.metrics,
        "recent rows": model.recent_metrics,
        baseline: model.baseline,
    }
    if fitted == model.rows_seen:
        del columns["recent rows"]
    summary = model.summary()
    listing = summary._listing(folds=most_weights is not None)[:most_weights]
    parts = [title, display.as_text(score_table(columns)), summary._body(listing)]
    if hidden := len(summary.names) - sum(isinstance(line, int) for line in listing):
        parts.append(f"There are {hidden:,} more weights. --json, or widrow show, lists them all.")
    return "\n\n".join(parts)


def evaluation_as_json(evaluation: Evaluation, task: str) -> str:
    """The rows and columns of `confusion` are in the order of `classes`."""
    report: dict[str, Any] = {"task": task, "rows": evaluation.rows, "skipped": evaluation.skipped}
    report |= {"metrics": finite(evaluation.metrics), "baseline": finite(evaluation.baseline)}
    if evaluation.classes is not None and evaluation.confusion is not None:
        report |= {
            "classes": evaluation.classes.tolist(),
            "confusion": evaluation.confusion.tolist(),
        }
        for key, shares in ("precision", evaluation.precision), ("recall", evaluation.recall):
            report[key] = {level_name(k): known(share) for k, share in (shares or {}).items()}
    return json.dumps(report, indent=2)


def filter_as_json(model: Filter) -> str:
    """A complex weight is a list of its real and imaginary parts."""
    weights = _taps(model)
    values = {
        name: [w.real, w.imag] if isinstance(w, complex) else w for name, w in weights.items()
    }
    report = {"task": model.task, "rule": brief(model.rule), "rows": model.rows_seen, "skipped": 0}
    report |= {"metrics": finite(model.metrics), "bias": model.bias}
    report["weights"] = values or None
    return json.dumps(report, indent=2)


def filter_as_text(model: Filter) -> str:
    title = f"Filter of {model.taps:,} taps with {brief(model.rule)}"
    scores = [[METRICS[key], display.figure(value)] for key, value in model.metrics.items()]
    weights = [[name, display.figure(weight)] for name, weight in _taps(model).items()]
    tables = [[["score", "model"], *scores]] * bool(model.rows_seen)
    tables += [[["tap", "weight"], *weights]] * bool(weights)
    return "\n\n".join(
        [f"{title}: {model.rows_seen:,} samples learned", *map(display.as_text, tables)]
    )


def _taps(model: Filter) -> dict[str, Any]:
    weights = getattr(model, "weights", np.empty(0))
    return dict(zip(model.feature_names, weights.ravel().tolist(), strict=False))


def finite(metrics: dict[str, float]) -> dict[str, float | None]:
    return {key: known(value) for key, value in metrics.items()}


@dataclass(frozen=True)
class RollingResult:
    target: str
    plan: Plan
    history: History
    keys: Columns

    def as_json(self) -> str:
        groups = [
            {"by": dict(zip(self.plan.by, key, strict=True)), **finite(figures)}
            for key, figures in self._last()
        ]
        report = {"task": "regress", "rule": brief(self.plan.rule), "target": self.target}
        counts = {"rows": self.history.learned, "skipped": self.history.refused}
        return json.dumps(
            {**report, **counts, "metrics": finite(self._metrics()), "groups": groups}, indent=2
        )

    def as_text(self) -> str:
        last, by = self._last(), self.plan.by
        groups = f" in {len(last):,} groups" if by else ""
        title = f'Rolling regression of "{self.target}" with {brief(self.plan.rule)}'
        scores = [[METRICS[key], display.figure(value)] for key, value in self._metrics().items()]
        names = [name for name in last[0][1] if not name.endswith("_std_error")]
        lines = [[", ".join(by) or "row", *names]]
        for key, figures in last[:_SHOWN_GROUPS]:
            label = ", ".join(cell or "(missing)" for cell in key) or "last"
            lines.append([label, *(display.figure(figures[name]) for name in names)])
        more = f"... and {len(last) - _SHOWN_GROUPS:,} more. --json lists them all."
        parts = [
            display.printable(f"{title}: {plural(self.history.learned, 'row')}{groups}"),
            display.as_text([["score", "out of sample"], *scores]),
            "The weights at the last row:",
            display.as_text(lines),
        ]
        return "\n\n".join(parts + [more] * (len(last) > _SHOWN_GROUPS))

    def _metrics(self) -> dict[str, float]:
        errors = self.history.columns["error"]
        errors = errors[~np.isnan(errors)]
        count = len(errors) or math.nan
        return {
            "mae": float(np.abs(errors).sum() / count),
            "rmse": math.sqrt(errors @ errors / count),
        }

    def _last(self) -> list[tuple[list[str | None], dict[str, float]]]:
        figures = dict(list(self.history.columns.items())[2:])
        return [
            ([self.keys[k][i] for k in self.plan.by], {k: float(v[i]) for k, v in figures.items()})
            for i in self.history.last_rows
        ]


def predicted(model: Model, table: Table, level: float | None = None) -> dict[str, NDArray[Any]]:
    """For `predict`: the prediction, with its interval or each class's probability."""
    feed, answers = model._answer(table)
    columns = {"prediction": _spelled(model, model._predictions(feed.state, answers))}
    if level is not None:
        if not isinstance(model, Regressor):
            raise InputError("`interval` is for a model of numbers, and this one classifies.")
        columns["low"], columns["high"] = model.predict_interval(table, level)
    if isinstance(model, Classifier) and "log_loss" in model.metrics:
        chances = model._probabilities(feed, answers)
        columns |= zip(_probability_names(model), chances.T, strict=True)
    return columns


def progressive(model: Model, run: Run) -> dict[str, NDArray[Any]]:
    """For `learn`: the prediction, with its error, or the label and the probabilities."""
    columns = {"prediction": _spelled(model, run.prediction)}
    if run.error is not None:
        columns["error"] = run.error
    if run.probability is not None:
        columns["confidence"] = np.fmax.reduce(run.probability, axis=1, initial=np.nan)
    if run._labels is not None:
        columns["label"] = spelled_labels(run._labels)
    if run.probability is not None:
        columns |= zip(_probability_names(model), run.probability.T, strict=False)
    return columns


def with_all_classes(model: Model, columns: Columns) -> Columns:
    """Give rows of `progressive` a probability of 0 for each class that has come since."""
    if "confidence" not in columns:
        return columns
    last = [*columns].index("label")
    chances = {k: columns.get(k, 0 * columns["confidence"]) for k in _probability_names(model)}
    return dict([*columns.items()][: last + 1]) | chances


def _probability_names(model: Any) -> list[str]:
    return [f"probability_{label}" for label in model.classes.tolist()]


def weights_of(model: Model, run: Run) -> dict[str, NDArray[Any]]:
    """Return a run's history, with a column for each class too if there are many."""
    assert run.weights is not None
    assert run.bias is not None
    traces = np.concatenate([run.bias[..., None], run.weights], axis=-1)
    names = ["bias", *(f"{name}_weight" for name in model.feature_names)]
    if traces.ndim == 2:
        return dict(zip(names, traces.T, strict=True))
    labels = getattr(model, "classes", [])
    return {f"{k}_{c}": traces[:, i, j] for i, c in enumerate(labels) for j, k in enumerate(names)}


def count_missing(column: NDArray[Any]) -> int:
    return int(np.count_nonzero((column != column) | np.equal(column, np.array(None))))


def _spelled(model: Model, predictions: NDArray[Any]) -> NDArray[Any]:
    """Write labels as text, so that 1 doesn't become 1.0 in a block with a gap."""
    if not isinstance(model, Classifier):
        return predictions
    return spelled_labels(as_coded(as_column(predictions, "prediction")[1], None))


def spelled_labels(column: Coded) -> NDArray[Any]:
    names = np.array([level_name(label) or None for label in column.values], object)
    return names.take(column.codes)
