"""Any rule for tables on a delay line: each window is a row. Real, and in double precision."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.jit import inline, kernel
from widrow.jit.math import Samples, copy
from widrow.persist.schema import saved
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.learner import Learner, LinearLearner, Problem, as_linear, predict_batch
from widrow.rules.core.rows import Batch, DenseRow, DenseRows, Rows
from widrow.rules.fir.base import FilterLearner, FilterSpec, Span
from widrow.rules.sgd.descent import Descent
from widrow.settings import brief


@dataclass
class Windows(Rows):
    """The rows of a line of interleaved samples, which overlap."""

    line: Floats
    width: int
    channels: int

    @inline
    def row(self, i: int) -> DenseRow:
        return DenseRow(self.line[i * self.channels : i * self.channels + self.width])

    def part(self, start: int, stop: int) -> "Windows":
        return Windows(self.line[start * self.channels :], self.width, self.channels)


@dataclass(init=False)
class TappedDelayWrapper(FilterLearner):
    """A learner, and one row to hand it."""

    learner: Learner = field(metadata=saved("learner"))
    _batch: Batch
    _coefficients: Floats

    def __init__(self, spec: FilterSpec, rule: Rule, start: Samples | None) -> None:
        if spec.dtype.kind == "c":
            raise InputError(
                f"{brief(rule)} takes only real signals. For complex ones use NLMS(), RLS()"
                " or another rule of the filter family."
            )
        if part := rule.filter_only():
            raise InputError(f"{part} can't be used with this rule's other settings. Leave it out.")
        first = None if start is None else np.insert(start, 0, 0.0)[None]
        problem = Problem(
            spec.width,
            intercept=False,
            standardize=not rule.takes_start,
            start=first,
            capacity=spec.capacity,
        )
        super().__init__(spec.in_double())
        self.weights[:] = 0.0 if start is None else start
        self.learner, self._coefficients = rule.start(problem), problem.zeros()
        row = DenseRows(np.zeros((1, spec.width)))
        self._batch = Batch(row, np.zeros((1, 1)), np.zeros(1), np.zeros((1, 1)))

    @inline
    def adapt(self, span: Span) -> int:
        batch = self._batch
        for n in range(len(span.outputs)):
            copy(span.window(n, len(self.weights)).values, batch.rows.row(0).values)
            batch.targets[0, 0], batch.row_weights[0] = span.targets[n], span.weight(n)
            if not (self.learner.step(batch, 0) and batch.scores[0, 0] == batch.scores[0, 0]):
                return n
            span.outputs[n] = self.learner.loss.output(batch.scores[0, 0])
        self.refresh()
        return len(span.outputs)

    @inline
    def refresh(self) -> None:
        self.learner.all_coefficients(self._coefficients)
        copy(self._coefficients[0, 1:], self.weights)

    @property
    def is_convolution(self) -> bool:
        """Whether its output is Σ w·x."""
        return isinstance(self.learner, LinearLearner) and self.learner.loss.in_target_units

    def check_state(self) -> None:
        self.learner.check_state()

    def check_linear(self) -> None:
        as_linear(self.learner)

    def check_targets(self, targets: Samples) -> None:
        self.learner.loss.check_targets(targets, None)

    def stable_step(self, x: Samples, targets: Samples, sample_weights: Floats) -> float:
        if not isinstance(self.learner, Descent):
            return math.nan
        return self.learner.stable_step(self._over(x, targets.astype(float), sample_weights), 0)

    def apply(self, x: Samples) -> Samples:
        batch = self._over(x, np.empty(0), np.empty(0))
        predict_batch(self.learner, batch)
        _output(self.learner, batch.scores[:, 0])
        return batch.scores[:, 0]

    def fit(self, rule: Rule, x: Samples, targets: Floats, weights: Floats) -> Iterator[Progress]:
        """Run the rule's own fit on each whole window."""
        epochs = Epochs(count=None, shuffle=True, seed=0)
        yield from rule.fit(self.learner, self._over(x, targets, weights), epochs)
        _refresh(self)

    def _over(self, x: Samples, targets: Floats, weights: Floats) -> Batch:
        rows = Windows(x.ravel(), len(self.weights), self.channels)
        return Batch(rows, targets.reshape(-1, 1), weights, np.empty((len(x) - self.lookback, 1)))


@kernel
def _output(learner: Learner, scores: Floats) -> None:
    for n in range(len(scores)):
        scores[n] = learner.loss.output(scores[n])


@kernel
def _refresh(wrapper: TappedDelayWrapper) -> None:
    wrapper.refresh()
