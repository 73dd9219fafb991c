"""The learner behind an `SVM` with a kernel."""

import math
from dataclasses import dataclass, field

import numpy as np

from widrow.arrays import Floats
from widrow.jit import inline, noinline
from widrow.persist.schema import Index, saved
from widrow.rules.core.row import inner
from widrow.rules.margins.critic import Critic
from widrow.rules.mercer.machine import Machine
from widrow.rules.mercer.metric import as_blocks, as_rows, first_rows, get_row, in_whole_blocks


def _fitted_rows(svm: "Surface") -> Index:
    return first_rows(svm.fitted, svm.room)


@dataclass(kw_only=True)
class Surface(Machine):
    """The support vectors of a fit, which stay as they are, plus a dictionary of later ones."""

    critic: Critic = field(metadata=saved("output"))
    fitted: Floats = field(metadata=saved("support_vectors", part=_fitted_rows))
    """In blocks."""
    betas: Floats = field(metadata=saved("dual_coefficients"))
    """Outputs × fitted rows."""
    _similarities: Floats
    _fixed: Floats
    """What the origin and the fit gave the last row."""
    _scores: Floats

    @noinline
    def finish(self, x: Floats, scores: Floats) -> None:
        metric = self.dictionary.basis.metric
        metric.compare(x, self.fitted, self.betas.shape[1], self._similarities)
        for k in range(len(scores)):
            self._fixed[k] = inner(self.betas[k], self._similarities)
            scores[k] = (scores[k] + self._fixed[k] + self.origin[k, 0]) * self.critic.sharpness[0]

    @inline
    def correct(self, x: Floats, targets: Floats, weight: float) -> None:
        dictionary, g, scores = self.dictionary, self._g, self._scores
        if dictionary.basis.size[0] == 0 and self.betas.shape[1]:
            self.recall()
            dictionary.look(x)
        for k in range(len(g)):
            scores[k] = dictionary.mean(k) + self._fixed[k] + self.origin[k, 0]
        self.critic.observe(scores, targets)
        for k in range(len(g)):
            g[k] = self.critic.excess(scores[k], targets[k])
        if inner(g, g) > 0:
            variance, precision = dictionary.variance(), 0.0
            for k in range(len(g)):
                g[k], own = self.critic.pull(g[k], variance, weight)
                precision = max(precision, own)
            dictionary.absorb(x, g, precision, variance)

    @noinline
    def recall(self) -> None:
        """Be as sure of the fit as its support vectors warrant, from an even sample of them."""
        count, basis = self.betas.shape[1], self.dictionary.basis
        stride = -(-count // len(self._values))
        for i in range(0, count, stride):
            largest = 0.0
            for k in range(len(self._g)):
                self._g[k], largest = 0.0, max(largest, abs(self.betas[k, i]))
            get_row(self.fitted, i, basis._x)
            self.dictionary.tell(basis._x, self._g, stride * self.critic.precision(largest))

    def place(self, rows: Floats, betas: Floats, biases: Floats) -> None:
        """Stand at a solution of the dual. Its metric then holds for good."""
        is_support = betas.any(axis=0)
        self.fitted, self.betas = as_blocks(rows[is_support]), betas[:, is_support].copy()
        self._similarities = np.zeros(in_whole_blocks(self.room))
        self.origin[:, 0], self.next_review[0] = biases, 2**62

    def expansion(self) -> tuple[Floats, Floats]:
        rows, alphas = super().expansion()
        return np.vstack([as_rows(self.fitted, self.room), rows]), np.ascontiguousarray(
            np.hstack([self.betas, alphas])
        )

    def support_vectors(self) -> Floats:
        rows = self.expansion()[0]
        fitted, later = rows[: self.room], rows[self.room :]
        known = {row.tobytes() for row in fitted} if len(later) else set()
        return np.vstack([fitted, later[[row.tobytes() not in known for row in later]]])

    def margins(self) -> Floats:
        rows, weights = self.expansion()
        squares = [w @ self.metric.sums(rows, rows, w) for w in weights]
        return np.array([square**-0.5 if square > 0 else math.inf for square in squares])

    @property
    def room(self) -> int:
        return int(self.betas.shape[1])

    @property
    def joint(self) -> bool:
        return True

    def mirror(self, k: int) -> None:
        super().mirror(k)
        self.betas[k] *= -1

    def caveat(self) -> str:
        count = len(self.support_vectors())
        return f"The function is a sum of kernels on {count:,} support vectors."
