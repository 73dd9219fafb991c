"""Scores of a model's predictions on rows that it does not learn, in flat memory."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from widrow import display
from widrow.arrays import Floats, Integers
from widrow.errors import InputError, plural
from widrow.io.table import Coded
from widrow.models.labels import Labels, check_count, label_array
from widrow.models.metrics import area_under_roc

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRICS = {
    "mae": "mean absolute error",
    "rmse": "root mean squared error",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "area under the ROC curve",
}
_SAMPLE, _CHANCE_BINS, _MOST_CONFUSED = 5_000, 500, 12


def score_table(columns: dict[str, dict[str, float]]) -> display.Lines:
    """Set some metrics side by side, under their headings."""
    lines = [["score", *columns]]
    for key in next(iter(columns.values())):
        spell = _percent if key == "accuracy" else display.figure
        lines.append([METRICS[key], *(spell(each[key]) for each in columns.values())])
    return lines


def _percent(share: float) -> str:
    return f"{share:.2%}" if share == share else ""


class Evaluation:
    """What `evaluate` returns. A regressor's has None for all that is about classes."""

    rows: int = 0
    """The number of rows that were scored: those with both a prediction and a target."""
    skipped: int = 0
    """The number of other rows."""
    classes: NDArray[Any] | None = None
    """The model's labels and any others that the rows have, sorted."""
    confusion: Integers | None = None
    """The count of rows for each true class (down) and predicted class (across)."""
    _baseline_name: str

    @property
    def metrics(self) -> dict[str, float]:
        """As a model's `metrics`."""
        return self._metrics(0)

    @property
    def baseline(self) -> dict[str, float]:
        """The `metrics` of always predicting the mean, or the class shares, of the learned rows."""
        return self._metrics(1)

    @property
    def precision(self) -> dict[Any, float] | None:
        """For each class, the share of its predictions that were right. NaN if it had none."""
        return self._share_right(axis=0)

    @property
    def recall(self) -> dict[Any, float] | None:
        """For each class, the share of its rows that were found. NaN if it had none."""
        return self._share_right(axis=1)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the ROC curve beside the calibration, or the residuals. Returns the first axes."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join([self._title(), *map(display.as_text, self._tables())])

    def _repr_html_(self) -> str:
        return "".join([f"<p>{self._title()}</p>", *map(display.as_html, self._tables())])

    def _title(self) -> str:
        skipped = f", {self.skipped:,} without a prediction or a target" * bool(self.skipped)
        return f"{plural(self.rows, 'row')} scored{skipped}"

    def _tables(self) -> list[display.Lines]:
        return [score_table({"model": self.metrics, self._baseline_name: self.baseline})]

    def _metrics(self, of_baseline: int) -> dict[str, float]:
        raise NotImplementedError

    def _share_right(self, axis: int) -> dict[Any, float] | None:
        if self.classes is None or self.confusion is None:
            return None
        with np.errstate(invalid="ignore"):
            shares = self.confusion.diagonal() / self.confusion.sum(axis)
        return dict(zip(self.classes.tolist(), shares.tolist(), strict=True))

    def _count(self, is_scored: NDArray[np.bool_]) -> None:
        self.rows += int(is_scored.sum())
        self.skipped += int((~is_scored).sum())

    def _checked(self) -> "Evaluation":
        if not self.rows:
            raise InputError("There is nothing to score: no row has all its numbers and a target.")
        return self


class RegressionEvaluation(Evaluation):
    """Keeps sums of the errors, and a uniform sample of the rows to draw."""

    _baseline_name = "learned mean"

    def __init__(self, mean: float) -> None:
        self._mean, self._sums = mean, np.zeros((2, 2))
        self._random = np.random.default_rng(0)
        self._sample = np.empty((4, 0))
        """The rows with the least random keys: key, place, prediction and error."""

    def add(self, predictions: Floats, targets: Floats) -> None:
        is_scored = ~np.isnan(targets - predictions)
        places = 1 + self.rows + self.skipped + np.flatnonzero(is_scored)
        self._count(is_scored)
        predictions, targets = predictions[is_scored], targets[is_scored]
        errors = np.array([targets - predictions, targets - self._mean])
        self._sums += np.column_stack([np.abs(errors).sum(axis=1), np.square(errors).sum(axis=1)])
        rows = np.hstack(
            [self._sample, [self._random.random(len(places)), places, predictions, errors[0]]]
        )
        is_many = rows.shape[1] > _SAMPLE
        self._sample = rows[:, np.argpartition(rows[0], _SAMPLE)[:_SAMPLE]] if is_many else rows

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        from widrow.plot.evaluation import draw_residuals

        return draw_residuals(ax, *self._sample[1:])

    def _metrics(self, of_baseline: int) -> dict[str, float]:
        absolute, squared = (self._sums[of_baseline] / self.rows).tolist()
        return {"mae": absolute, "rmse": math.sqrt(squared)}


class ClassEvaluation(Evaluation):
    """Keeps the confusion matrix, and histograms of the scores and the probabilities."""

    _baseline_name = "class shares"

    def __init__(self, labels: Labels, counts: Floats, *, has_probabilities: bool) -> None:
        """`counts` are the learned rows of each class."""
        self._labels, self._has_probabilities = labels, has_probabilities
        self._places = {k: place for place, k in enumerate(labels.places) if k is not None}
        self._shares = (counts + 1) / (counts + 1).sum()
        self._confusion = np.zeros((len(counts), len(counts)), np.int64)
        self._log_loss = 0.0
        bins = 1 << 17 if labels.outputs == 1 else 1 << 10
        self._histograms = np.zeros((labels.outputs, 2, bins))
        """For each output, the rows of other classes and of its own, by `_bins` of their score."""
        self._calibration = np.zeros((3, _CHANCE_BINS))
        """By probability: the rows, the sum of their probabilities, and how many came true."""

    def add(self, answers: Floats, scores: Floats, column: Coded) -> None:
        """`answers` are those of a `ClassScorer`. A label that the model lacks is always wrong."""
        known, column = len(self._shares), self._labels.respelled(column)
        for label in (column.values[code] for code in np.unique(column.codes)):
            if label is not None and label not in self._places:
                self._places[label] = len(self._confusion)
                check_count(len(self._confusion) - known)
                self._confusion = np.pad(self._confusion, (0, 1))
        truth = np.array([self._places.get(k, -1) for k in column.values], np.intp)[column.codes]
        self._count(is_scored := (truth >= 0) & ~np.isnan(answers[:, 0]))
        truth, answers, scores = truth[is_scored], answers[is_scored], scores[is_scored]
        chosen, chances = answers[:, 0].astype(np.intp), answers[:, 1:]
        np.add.at(self._confusion, (truth, chosen), 1)
        if self._has_probabilities:
            rows, logs = np.flatnonzero(truth < known), np.log(chances.clip(1e-300))
            self._log_loss -= logs[rows, truth[rows]].sum()
            if known > 2:
                scores = logs - np.log1p(-chances.clip(max=1 - 1e-16))
            judged = chosen if known > 2 else np.ones_like(chosen)
            chance = chances[np.arange(len(judged)), judged]
            bins = np.minimum(chance * _CHANCE_BINS, _CHANCE_BINS - 1).astype(np.intp)
            for sums, values in zip(
                self._calibration, (None, chance, truth == judged), strict=True
            ):
                sums += np.bincount(bins, values, _CHANCE_BINS)
        for k, histogram in enumerate(self._histograms):
            is_own = truth == (k if known > 2 else 1)
            np.add.at(histogram, (is_own.astype(int), _bins(scores[:, k], histogram.shape[1])), 1)
        labels = Labels(list(self._places))
        ordered = [labels.places[k] for k in labels.order()]
        order = [self._places[label] for label in ordered]
        self.classes, self.confusion = label_array(ordered), self._confusion[np.ix_(order, order)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        from widrow.plot.evaluation import draw_classes

        names = self._labels.places[-len(self._histograms) :]
        curves = {
            f"{name} (AUC {area_under_roc(histogram):.3f})": histogram
            for name, histogram in zip(names, self._histograms, strict=True)
            if histogram.any(axis=1).all()
        }
        if not curves:
            raise InputError("An ROC curve needs rows of two classes, and these have one.")
        event = f'"{names[0]}"' if len(names) == 1 else "the predicted class"
        return draw_classes(ax, curves, self._calibration, event)

    def _metrics(self, of_baseline: int) -> dict[str, float]:
        counts = self._confusion.sum(axis=1)[: len(self._shares)]
        right, log_loss, histogram = self._confusion.trace(), self._log_loss, self._histograms[0]
        if of_baseline:
            right, log_loss = counts[self._shares.argmax()], -counts @ np.log(self._shares)
            histogram = histogram.sum(axis=1, keepdims=True)
        metrics = {"accuracy": float(right / self.rows)}
        if self._has_probabilities:
            metrics["log_loss"] = float(log_loss / counts.sum()) if counts.any() else math.nan
        return metrics | ({"auc": area_under_roc(histogram)} if len(counts) == 2 else {})

    def _tables(self) -> list[display.Lines]:
        precision, recall, confusion = self.precision, self.recall, self.confusion
        assert precision and recall and confusion is not None  # noqa: PT018
        shown = len(confusion) if len(confusion) <= _MOST_CONFUSED else 0
        lines = [
            ["true class", "rows", "precision", "recall", *[f"as {k}" for k in recall][:shown]]
        ]
        for label, row in zip(recall, confusion.tolist(), strict=True):
            shares = _percent(precision[label]), _percent(recall[label])
            lines.append([str(label), f"{sum(row):,}", *shares, *(f"{n:,}" for n in row[:shown])])
        return [*super()._tables(), lines]


def _bins(scores: Floats, count: int) -> Integers:
    """Return bins that are even in asinh(1000·score), and so suit scores of any scale."""
    places = count / 2 * (1 + np.arcsinh(1e3 * scores) / 16)
    return places.clip(0, count - 1).astype(np.int64)
