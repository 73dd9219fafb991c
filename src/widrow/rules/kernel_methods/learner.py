"""What the learners with a kernel share: a dictionary, in units that follow the features'."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import DivergenceError, InputError, quoted
from widrow.jit import inline, noinline
from widrow.losses import Loss
from widrow.persist.schema import saved
from widrow.rules.base import Rule
from widrow.rules.core.learner import Nonlinear, Problem
from widrow.rules.core.rows import Batch, Row, as_dense, inner, is_usable
from widrow.rules.core.scalers import Centred
from widrow.rules.kernel_methods.dictionary import Dictionary
from widrow.rules.kernel_methods.functions import Metric, Named, Similarity, as_rows, get_row
from widrow.settings import not_negative, optional, positive, validate, whole

# Irrational, so that whole-number data can't tie with them.
_STALE_VARIANCE, _STALE_GAMMA = math.exp(0.7), math.exp(0.25)
_WARM_UP = 12


@dataclass(init=False)
class Machine(Nonlinear):
    """A subclass writes `correct`."""

    dictionary: Dictionary = field(metadata=saved("dictionary"))
    scaler: Centred = field(metadata=saved("scaler"))
    standardize: bool
    chooses_gamma: bool
    next_review: Integers = field(metadata=saved("next_rescale"))
    """The row count at which the metric is next held against the features' statistics."""
    _g: Floats
    _values: Floats

    def __init__(self, problem: Problem, loss: Loss, rule: "KernelRule") -> None:
        super().__init__(problem, loss)
        self.dictionary = rule.empty_dictionary(problem)
        self.scaler = Centred.start(problem.features)
        self.standardize = problem.standardize
        self.chooses_gamma = rule.kernel != "linear" and rule.gamma is None
        self.next_review = np.zeros(1, np.int64)
        self._g = np.zeros(problem.outputs)
        self._values = np.zeros((rule.budget, problem.outputs))

    def correct(self, x: Floats, targets: Floats, weight: float) -> None:
        """Learn the row that the dictionary has looked at."""
        raise NotImplementedError

    @inline
    def finish(self, x: Floats, scores: Floats) -> None:
        """Turn the dictionary's means into scores."""
        for k in range(len(scores)):
            scores[k] += self.origin[k, 0]

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.dictionary.look(x.values)
        for k in range(len(scores)):
            scores[k] = self.dictionary.mean(k)
        self.finish(x.values, scores)

    @inline
    def predict_all(self, batch: Batch) -> None:
        dictionary = self.dictionary
        dictionary.solve()  # each row then costs O(budget), and not its square
        alphas, similarities = dictionary._alphas, dictionary._phi
        for i in range(len(batch.scores)):
            x, scores = batch.rows.row(i), batch.scores[i]
            if not is_usable(x):
                scores[:] = math.nan
                continue
            dictionary.basis.compare(x.values, similarities)
            for k in range(len(scores)):
                scores[k] = inner(alphas[k, : dictionary.basis.size[0]], similarities)
            self.finish(x.values, scores)

    @inline
    def is_diverging(self, x: Row, targets: Floats, gain: float, scores: Floats) -> bool:
        return not self.dictionary.is_sound()

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        has_moved = self.standardize and self.wake()
        if self.rows[0] >= self.next_review[0]:
            # A review may cost as much as learning `budget` rows, so that many pass between two.
            self.next_review[0] = self.rows[0] + 1 + min(self.rows[0] // 4, len(self._values))
            if self.is_stale():
                self.retell()
                has_moved = True
        if has_moved:
            self.dictionary.look(x.values)
        self.correct(x.values, targets, weight)

    @inline
    def wake(self) -> bool:
        """Give units to features that vary for the first time. The stored rows agree on those."""
        metric, has_moved = self.dictionary.basis.metric, False
        for j in range(len(metric.centre)):
            if metric.precisions[j] == 0 and self.scaler.squares[j] > 1e-300:
                metric.precisions[j], metric.centre[j] = self.precision(j), self.scaler.shift[j]
                has_moved = True
        return has_moved

    @inline
    def precision(self, j: int) -> float:
        variance = self.scaler.variance(j)
        return (1 / variance if variance > 1e-300 else 0.0) if self.standardize else 1.0

    @noinline
    def gamma(self, share: float) -> float:
        """Return the rule's own, or this share of one over the rows' total variance."""
        total = 0.0
        for j in range(len(self.scaler.squares) * self.chooses_gamma):
            total += self.precision(j) * self.scaler.squares[j] / self.scaler.count[0]
        return share / total if total > 1e-300 else float(self.dictionary.basis.metric.gamma[0])

    @inline
    def caution(self) -> float:
        """Return a share for `gamma`. A few rows can make a scale far too small by chance, and a
        power of the dot product would then throw the next prediction far out."""
        uses_dot = self.dictionary.basis.metric.similarity.uses()[0]
        return float(min(self.rows[0] / _WARM_UP, 1.0) ** 4) if uses_dot else 1.0

    @noinline
    def is_stale(self) -> bool:
        metric = self.dictionary.basis.metric
        ratio = metric.gamma[0] / self.gamma(self.caution())
        is_stale = not 1 / _STALE_GAMMA < ratio < _STALE_GAMMA
        for j in range(len(metric.centre) * self.standardize):
            drift = (self.scaler.shift[j] - metric.centre[j]) + self.scaler.means[j]
            ratio = metric.precisions[j] * self.scaler.variance(j)
            is_stale |= ratio > 0 and not 1 / _STALE_VARIANCE < ratio < _STALE_VARIANCE
            is_stale |= metric.similarity.uses()[0] and metric.precisions[j] * drift**2 > math.e / 9
        return bool(is_stale)

    @inline
    def adopt_units(self, share: float) -> None:
        """Set the metric from the features' statistics. The dictionary must be empty."""
        metric = self.dictionary.basis.metric
        metric.gamma[0] = self.gamma(share)
        for j in range(len(metric.centre) * self.standardize):
            metric.precisions[j] = self.precision(j)
            metric.centre[j] = self.scaler.shift[j] + self.scaler.means[j]

    @noinline
    def retell(self) -> None:
        """Start afresh in today's units, and learn the stored rows' values as they stand."""
        dictionary, basis = self.dictionary, self.dictionary.basis
        count, basis.size[0] = basis.size[0], 0
        for i in range(count):
            for k in range(len(self._g)):
                self._values[i, k] = inner(basis.lower[i, : i + 1], dictionary.means[k])
        self.adopt_units(self.caution())
        for i in range(count):  # a row's new place is never after its old one
            get_row(basis.blocks, i, basis._x)
            dictionary.tell(basis._x, self._values[i], dictionary.masses[i])

    @property
    def metric(self) -> Metric:
        return self.dictionary.basis.metric

    @property
    def dense_width(self) -> int:
        return len(self.scaler.shift)

    def expansion(self) -> tuple[Floats, Floats]:
        """Return the rows that the function is made of, and outputs × their weights."""
        basis = self.dictionary.basis
        size = int(basis.size[0])
        alphas = np.linalg.solve(basis.lower[:size, :size].T, self.dictionary.means[:, :size].T)
        return as_rows(basis.blocks, size), alphas.T.astype(float, order="C")

    def parameters(self) -> Floats:
        return self.expansion()[1].ravel()

    def negate_output(self, k: int) -> None:
        self.origin[k] *= -1
        self.dictionary.means[k] *= -1

    def add_class(self, k: int) -> None:
        self.origin[k, 0] = self.loss.negative  # as every row so far would have taught it

    def check_state(self) -> None:
        if not 0 <= self.dictionary.basis.size[0] < len(self.dictionary.masses):
            raise ValueError("its dictionary is past its budget")


# What the rules with a kernel share: its settings, and the checks on them.

NAMES = {"linear": "linear", "polynomial": "polynomial", "poly": "polynomial", "rbf": "rbf"}
MOST_BUDGET = 4_000
MOST_FEATURES = 20_000
_BIAS = 10.0
"""The prior variance of the bias, beside 1 for the RBF kernel's own part."""
_SAMPLE = 200


class KernelRule(Rule):
    """A subclass is a dataclass with these fields."""

    kernel: str
    gamma: float | None
    degree: int
    coef0: float
    budget: int

    def __post_init__(self) -> None:
        validate(
            self,
            kernel=_name_or_formula,
            gamma=optional(positive),
            degree=whole(1, 20),
            coef0=not_negative,
            budget=whole(1, MOST_BUDGET),
        )

    def empty_dictionary(self, problem: Problem) -> Dictionary:
        if problem.features > MOST_FEATURES:
            raise InputError(
                f"A kernel takes up to {MOST_FEATURES:,} features, not {problem.features:,}."
                " Use a linear `rule`, such as SVM() or ImplicitSGD()."
            )
        gamma = 1.0 if self.kernel == "linear" else self.gamma
        precision = float(not problem.standardize)
        metric = Metric.start(self._similarity(), gamma or 1.0, problem.features, precision)
        return Dictionary.start(metric, _BIAS * problem.intercept, self.budget, problem.outputs)

    def settle(self, learner: Machine, batch: Batch) -> tuple[Floats, Floats, Any]:
        """Take the units from all rows. Return those to learn, their weights and their places."""
        batch = as_dense(batch, learner.dense_width)
        places, weights = batch.learnable()
        rows = batch.matrix[places]
        learner.scaler.settle(rows, weights)
        learner.adopt_units(1.0)
        learner.rows[0] = learner.next_review[0] = len(rows)
        sample = rows[np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]]
        self._check_sample(learner.metric.matrix(sample, sample), learner.metric.diagonal(rows))
        return rows, weights, places

    def diverged(self, row: int, stable_step: float, other_rule: str) -> DivergenceError:
        if self.kernel not in NAMES:
            return DivergenceError(type(self).__name__, row, f"the {self._unsound()}")
        return super().diverged(row, stable_step, other_rule)

    def _similarity(self) -> Similarity:
        named = {"linear": Named(1), "polynomial": Named(self.degree, self.coef0), "rbf": Named()}
        return named.get(self.kernel) or _written(self.kernel)

    def _check_sample(self, gram: Floats, diagonal: Floats) -> None:
        if not (np.abs(gram).max() < 1e150 and np.abs(diagonal).max() < 1e150):
            raise InputError(
                f"The kernel {quoted(self.kernel)} overflows or has no value on these rows."
                " Check the formula, lower `gamma` or `degree`, or leave `standardize` on."
            )
        eigenvalues = np.linalg.eigvalsh(gram)
        if eigenvalues[0] < -1e-9 * eigenvalues[-1] or diagonal.min() < 0:
            raise InputError(f"The {self._unsound()}")

    def _unsound(self) -> str:
        return (
            f"kernel {quoted(self.kernel)} fails Mercer's condition on these rows: their matrix"
            ' must be finite, with no negative eigenvalue. Use one such as "exp(-distance)".'
        )


def _name_or_formula(name: str, value: Any) -> str:
    if not (isinstance(value, str) or type(value).__name__ == "Formula"):
        raise InputError(
            f'`{name}` must be a name such as "rbf", or a formula such as "exp(-distance)",'
            f" not {value!r}: a model file can't hold a function."
        )
    if (text := str(value).strip()).lower() in NAMES:
        return NAMES[text.lower()]
    _written(text)
    return text


@lru_cache
def _written(text: str) -> Similarity:
    from widrow.rules.kernel_methods.written import similarity_of  # it loads sympy

    return similarity_of(text, list(NAMES))
