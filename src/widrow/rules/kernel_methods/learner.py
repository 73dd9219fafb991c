"""What `KernelRLS` and the kernel `SVM` share: the settings, and a sparse Gaussian process.

A kernel must see standardised rows, but on a stream the features' scales keep changing. The
heuristic here holds the scaling fixed, checks it at growing intervals, and when it has gone stale
rebuilds the dictionary under the new scaling, from the function's own values at the stored rows.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.errors import DivergenceError, InputError, quoted
from widrow.jit import inline, noinline
from widrow.losses import Loss
from widrow.memory import require_memory
from widrow.persist.schema import saved
from widrow.rules.base import Rule
from widrow.rules.core.learner import Nonlinear, Problem
from widrow.rules.core.rows import Batch, DenseRows, Row, as_dense, inner, is_usable
from widrow.rules.core.scalers import Centred
from widrow.rules.kernel_methods.dictionary import SparseGP
from widrow.rules.kernel_methods.functions import (
    NAMES,
    KernelFunction,
    ScaledKernel,
    StandardKernel,
    as_rows,
    formula_kernel,
    get_row,
)
from widrow.settings import not_negative, optional, positive, validate, whole

# The ratios at which a scale is stale. They are irrational, so whole-number data can't tie.
_STALE_VARIANCE, _STALE_GAMMA = math.exp(0.7), math.exp(0.25)
_WARM_UP = 12


@dataclass(init=False)
class KernelLearner(Nonlinear):
    """Base of the learners with a kernel. A subclass writes `update_posterior`."""

    gp: SparseGP = field(metadata=saved("dictionary"))
    scaler: Centred = field(metadata=saved("scaler"))
    standardize: bool
    chooses_gamma: bool
    next_rescale: Integers = field(metadata=saved("next_rescale"))
    """The row count at which the scaling is next checked."""
    _latents: Floats
    """For each output, the latent function's value at the present row."""
    _values: Floats

    def __init__(self, problem: Problem, loss: Loss, rule: "KernelRule") -> None:
        super().__init__(problem, loss)
        self.gp = rule.prior(problem)
        self.scaler = Centred.start(problem.features)
        self.standardize = problem.standardize
        self.chooses_gamma = rule.kernel != "linear" and rule.gamma is None
        self.next_rescale = np.zeros(1, np.int64)
        self._latents = np.zeros(problem.outputs)
        self._values = np.zeros((rule.budget, problem.outputs))

    def update_posterior(self, x: Floats, targets: Floats, weight: float) -> None:
        """Learn the row that `gp` has just projected."""
        raise NotImplementedError

    @inline
    def write_scores(self, x: Floats, means: Floats, scores: Floats) -> None:
        """Turn the posterior means, which it may overwrite, into scores."""
        for k in range(len(scores)):
            scores[k] = means[k] + self.origin[k, 0]

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        self.gp.project(x.values)
        for k in range(len(self._latents)):
            self._latents[k] = self.gp.mean(k)
        self.write_scores(x.values, self._latents, scores)

    @inline
    def predict_all(self, batch: Batch) -> None:
        gp = self.gp
        gp.solve_alphas()  # each row then costs O(budget), and not its square
        alphas, kernel_values = gp._alphas, gp._phi
        for i in range(len(batch.scores)):
            x, scores = batch.rows.row(i), batch.scores[i]
            if not is_usable(x):
                scores[:] = math.nan
                continue
            gp.basis.evaluate(x.values, kernel_values)
            for k in range(len(self._latents)):
                self._latents[k] = inner(alphas[k, : gp.basis.size[0]], kernel_values)
            self.write_scores(x.values, self._latents, scores)

    @inline
    def is_diverging(self, x: Row, targets: Floats, gain: float, scores: Floats) -> bool:
        return not self.gp.meets_mercer()

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        self.scaler.measure(x)
        has_moved = self.standardize and self.scale_new_features()
        if self.rows[0] >= self.next_rescale[0]:
            # A rebuild costs as much as learning `budget` rows, so up to that many pass first.
            self.next_rescale[0] = self.rows[0] + 1 + min(self.rows[0] // 4, len(self._values))
            if self.is_stale():
                self.rebuild_dictionary()
                has_moved = True
        if has_moved:
            self.gp.project(x.values)
        self.update_posterior(x.values, targets, weight)

    @inline
    def scale_new_features(self) -> bool:
        """Scale the features that vary for the first time. All stored rows are equal in those,
        so their Gram matrix stands. Return whether there were any."""
        kernel, has_moved = self.gp.basis.kernel, False
        for j in range(len(kernel.centre)):
            if kernel.precisions[j] == 0 and self.scaler.squares[j] > 1e-300:
                kernel.precisions[j], kernel.centre[j] = self.precision(j), self.scaler.shift[j]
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
        return share / total if total > 1e-300 else float(self.gp.basis.kernel.gamma[0])

    @inline
    def gamma_warm_up(self) -> float:
        """Return a factor on gamma, (rows/12)⁴ up to 1. This is a heuristic: a scale from a few
        rows can be far too small, and a power of the dot product would then explode."""
        uses_dot = self.gp.basis.kernel.function.uses()[0]
        return float(min(self.rows[0] / _WARM_UP, 1.0) ** 4) if uses_dot else 1.0

    @noinline
    def is_stale(self) -> bool:
        kernel = self.gp.basis.kernel
        ratio = kernel.gamma[0] / self.gamma(self.gamma_warm_up())
        is_stale = not 1 / _STALE_GAMMA < ratio < _STALE_GAMMA
        for j in range(len(kernel.centre) * self.standardize):
            drift = (self.scaler.shift[j] - kernel.centre[j]) + self.scaler.means[j]
            ratio = kernel.precisions[j] * self.scaler.variance(j)
            is_stale |= ratio > 0 and not 1 / _STALE_VARIANCE < ratio < _STALE_VARIANCE
            is_stale |= kernel.function.uses()[0] and kernel.precisions[j] * drift**2 > math.e / 9
        return bool(is_stale)

    @inline
    def rescale(self, share: float) -> None:
        """Set the kernel from the features' statistics. The dictionary must be empty."""
        kernel = self.gp.basis.kernel
        kernel.gamma[0] = self.gamma(share)
        for j in range(len(kernel.centre) * self.standardize):
            kernel.precisions[j] = self.precision(j)
            kernel.centre[j] = self.scaler.shift[j] + self.scaler.means[j]

    @noinline
    def rebuild_dictionary(self) -> None:
        """Empty the dictionary, rescale, and observe the function's old values at its rows."""
        gp, basis = self.gp, self.gp.basis
        count, basis.size[0] = basis.size[0], 0
        for i in range(count):
            for k in range(len(self._latents)):
                self._values[i, k] = inner(basis.cholesky[i, : i + 1], gp.means[k])
        self.rescale(self.gamma_warm_up())
        for i in range(count):  # a row's new place is never after its old one
            get_row(basis.blocks, i, basis._x)
            gp.observe(basis._x, self._values[i], gp.row_precisions[i])

    @property
    def kernel(self) -> ScaledKernel:
        return self.gp.basis.kernel

    @property
    def dense_width(self) -> int:
        return len(self.scaler.shift)

    def expansion(self) -> tuple[Floats, Floats]:
        """Return the rows that the function is made of, and outputs × their weights."""
        basis = self.gp.basis
        size = int(basis.size[0])
        alphas = np.linalg.solve(basis.cholesky[:size, :size].T, self.gp.means[:, :size].T)
        return as_rows(basis.blocks, size), alphas.T.astype(float, order="C")

    def parameters(self) -> Floats:
        return self.expansion()[1].ravel()

    def negate_output(self, k: int) -> None:
        self.origin[k] *= -1
        self.gp.means[k] *= -1

    def add_class(self, k: int) -> None:
        self.origin[k, 0] = self.loss.negative  # as every row so far would have taught it

    def check_state(self) -> None:
        if not 0 <= self.gp.basis.size[0] < len(self.gp.row_precisions):
            raise ValueError("its dictionary is past its budget")


MOST_BUDGET = 4_000
MOST_FEATURES = 20_000
_BIAS = 10.0
"""The prior variance of the bias, beside 1 for the RBF kernel's own part."""
_SAMPLE = 200


class KernelRule(Rule):
    """Base of the rules with a kernel. A subclass is a dataclass with these fields."""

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

    def prior(self, problem: Problem) -> SparseGP:
        if problem.features > MOST_FEATURES:
            raise InputError(
                f"A kernel takes up to {MOST_FEATURES:,} features, not {problem.features:,}."
                " Use a linear `rule`, such as SVM() or ImplicitSGD()."
            )
        stored, budget = self.budget + problem.capacity, self.budget + 1
        cells = stored * (problem.features + 3 * problem.outputs) + 2 * budget**2
        require_memory(8 * cells, f"A dictionary of {stored:,} rows", "Lower `budget`.")
        gamma = 1.0 if self.kernel == "linear" else self.gamma
        precision = float(not problem.standardize)
        kernel = ScaledKernel.start(self._function(), gamma or 1.0, problem.features, precision)
        return SparseGP.start(kernel, _BIAS * problem.intercept, self.budget, problem.outputs)

    def prepare_fit(self, learner: KernelLearner, batch: Batch) -> tuple[Floats, Floats, Integers]:
        """Scale the kernel by all rows. Return those to learn, their weights and their places."""
        count, width = len(batch.scores), learner.dense_width
        require_memory(  # the rows written out, the learned ones, and two working copies
            8 * (4 - isinstance(batch.rows, DenseRows)) * count * width,
            f"Fitting a kernel to {count:,} rows of {width:,} features, zeros included,",
            "Fit a sample and learn the rest, or use a linear `rule`.",
        )
        batch = as_dense(batch, width)
        places, weights = batch.learnable()
        rows = batch.matrix[places]
        learner.scaler.settle(rows, weights)
        learner.rescale(1.0)
        learner.rows[0] = learner.next_rescale[0] = len(rows)
        sample = rows[np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]]
        self._check_sample(learner.kernel.gram(sample, sample), learner.kernel.diagonal(rows))
        return rows, weights, places

    def diverged(self, row: int, stable_step: float, other_rule: str) -> DivergenceError:
        if self.kernel not in NAMES:
            return DivergenceError(type(self).__name__, row, f"the {self._mercer_failure()}")
        return super().diverged(row, stable_step, other_rule)

    def _function(self) -> KernelFunction:
        named = {
            "linear": StandardKernel(1),
            "polynomial": StandardKernel(self.degree, self.coef0),
            "rbf": StandardKernel(),
        }
        return named.get(self.kernel) or formula_kernel(self.kernel)

    def _check_sample(self, gram: Floats, diagonal: Floats) -> None:
        if not (np.abs(gram).max() < 1e150 and np.abs(diagonal).max() < 1e150):
            raise InputError(
                f"The kernel {quoted(self.kernel)} overflows or has no value on these rows."
                " Check the formula, cholesky `gamma` or `degree`, or leave `standardize` on."
            )
        eigenvalues = np.linalg.eigvalsh(gram)
        if eigenvalues[0] < -1e-9 * eigenvalues[-1] or diagonal.min() < 0:
            raise InputError(f"The {self._mercer_failure()}")

    def _mercer_failure(self) -> str:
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
    formula_kernel(text)
    return text
