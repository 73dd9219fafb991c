"""Logistic regression online, by assumed-density filtering (ADF). For `fit`, see `irls.py`.

    P(y = 1) = σ(w·z);   w ← w + H⁻¹·z·g,   and then   H ← H + ρ·z·zᵀ

Newton's method takes g = y - σ(m) and ρ = σ(m)·(1 - σ(m)) at the mean score m, and steps with the
new H. ADF steps with the old H, and chooses g and ρ so that the Gaussian posterior has the mean and
the variance of the exact one. The two agree once the score's variance v is small. Predictions are
moderated in MacKay's way:

    P(y = 1) = σ(m/√(1 + πv/8))

`online.py` has the other symbols. With many classes, the model is multinomial (softmax)
regression, and H keeps one block for each class.

Two heuristics act on the whole posterior. `rescale` shrinks it while rows are few, and
`discriminant.py` overwrites it while they come sorted by class.
"""

import math
from copy import copy as shallow_copy
from dataclasses import dataclass, field

import numpy as np

from widrow.activations import softmax
from widrow.arrays import Floats
from widrow.jit import elements, inline, noinline
from widrow.linalg.vectors import dot
from widrow.losses import LogLoss
from widrow.persist.schema import saved
from widrow.rules.core.learner import Problem
from widrow.rules.newton import irls
from widrow.rules.newton.discriminant import Discriminant
from widrow.rules.newton.online import OnlineNewton
from widrow.rules.rls.covariance import Covariance
from widrow.rules.rls.statistics import StatsStack

_FEW_FEATURES, _ROWS_EACH = 10, 500
"""Two classes need no `rescale` with this few features, or with this many rows for each."""
_LATE_VARIANCE = 8.0
"""The prior variance of the score that a late feature adds to the first row that has it."""
_SCALE_DAMPING = 10.0
"""The curvature that log(scale) has before any row, which keeps its first steps short."""
_RECENT_SHARE = 1 / 7
"""Of a sum over all rows, what is left when row t of n counts (t/n)⁶."""


@dataclass(init=False)
class OnlineLogistic(OnlineNewton):
    """Two classes; or many, each against the rest."""

    moderates: bool
    rescales: bool
    discriminant: Discriminant = field(metadata=saved("discriminant", default=0))
    totals: Floats = field(metadata=saved("totals", default="fresh"))
    features_used, log_scale, scale_curvature, recent_moderation, weight_sum = elements("totals", 5)
    class_counts: Floats = field(metadata=saved("class_counts", default=0))
    """1 × classes."""

    def __init__(self, problem: Problem, is_ovr: bool = False) -> None:
        super().__init__(problem, LogLoss())
        self.moderates, self.rescales = True, not is_ovr
        self.discriminant = Discriminant(problem, is_wanted=problem.intercept and not is_ovr)
        self.totals = np.array([0.0, 0.0, 0.0, 1.0, 0.0])
        self.class_counts = np.zeros((1, max(problem.outputs, 2)))

    @inline
    def update_posterior(self, targets: Floats, weight: float) -> None:
        for k in range(len(targets)):
            sign, v = 2 * targets[k] - 1, self._v[k]
            slope, nu = matched_moments(sign * self._m[k], v)  # of the score of the true class
            g = sign * slope
            rho = nu / (1 - nu * v)  # so that 1/v′ = 1/v + ρ
            self.newton_step(k, g, rho, weight)
        if self.is_rescaling():
            gradient, curvature = self.scale_derivatives(targets)
            self.rescale(weight * gradient, weight * curvature)

    @inline
    def moderate(self, scores: Floats) -> None:
        for k in range(len(scores)):
            scores[k] *= moderation(self._v[k])

    @inline
    def is_moderating(self) -> bool:
        return bool(self.moderates and self.fitted_at != self.rows[0])

    # A heuristic. While there are few rows for each weight, the classes are separable by chance,
    # the wide prior lets the weights grow large, and ADF is slow to shrink them again. So the
    # whole posterior is scaled, by Newton steps on scores that had not seen their labels.

    @inline
    def is_rescaling(self) -> bool:
        return self.rescales and self.features_used > max(_FEW_FEATURES, self.rows[0] / _ROWS_EACH)

    @inline
    def scale_derivatives(self, targets: Floats) -> tuple[float, float]:
        """Return the negative gradient and the curvature of the row's loss in log(scale)."""
        factor = self.note_moderation(self._v[0])
        score, loss = self._m[0] * factor, self.loss
        spread = (self._m[0] - self._offset[0] - self.base_score(0)) * factor
        gradient = loss.negative_gradient(score, targets[0]) * spread
        return gradient, loss.curvature(score, 0.0) * spread**2

    @inline
    def base_score(self, k: int) -> float:
        """Return the score that the classes' shares alone would give output k."""
        counts = self.class_counts[0]
        rest = counts[0] + 1 if len(self._m) == 1 else self.rows[0] / len(counts) + 1
        return self.constant * math.log((counts[k + (len(self._m) == 1)] + 1) / rest)

    @noinline
    def rescale(self, gradient: float, curvature: float) -> None:
        """Take a damped step on log(scale), which stays at or below 0. Row t counts t⁶."""
        self.scale_curvature = self.scale_curvature * (1 - 1 / self.rows[0]) ** 6 + curvature
        damped = _SCALE_DAMPING + self.scale_curvature + abs(gradient)
        step = min(gradient / damped, -self.log_scale)
        self.log_scale, factor = self.log_scale + step, math.exp(step)
        for k in range(len(self._m) if step else 0):
            _, pivots, theta = self.factors.of(k)
            for j in range(len(theta)):
                theta[j], pivots[j] = theta[j] * factor, pivots[j] / factor**2
            theta[0] += (1 - factor) * self.base_score(k)

    @inline
    def trust_scale(self) -> None:
        """Take the scale's curvature from the posterior, whose weights come from all the rows."""
        self.scale_curvature = 0.0
        for k in range(len(self._m)):
            for j in range(1, self.factors.thetas.shape[1]):
                pivot, theta = self.factors.diagonals[k, j], self.factors.thetas[k, j]
                self.scale_curvature += _RECENT_SHARE * pivot * theta**2

    @inline
    def note_moderation(self, v: float) -> float:
        """Return `moderation`, and keep its mean over the last 50 rows or so."""
        factor = moderation(v)
        self.recent_moderation += (factor - self.recent_moderation) / min(self.rows[0], 50)
        return factor

    @inline
    def after_row(self, targets: Floats, weight: float) -> None:
        k = int(targets[0]) if len(targets) == 1 else _argmax(targets)
        self.class_counts[0, k] += 1
        self.weight_sum += weight * self.weight_unit[0]
        if self.discriminant.is_kept() and self._offset[0]:  # it has no place for an offset
            self.discriminant.drop()
        if self.discriminant.is_kept():
            self.discriminant.add(self._row, k, weight)
            if self.discriminant.is_sorted():
                self.discriminant.write_posterior(self.factors)
                self.trust_scale()

    @inline
    def on_first_use(self, j: int) -> None:
        """A heuristic: hold a late feature's first effect on the score to a few units.

        It is usually a rare level or word. Its variance is tiny, so the prior on its standardised
        weight would let one row set that to hundreds. The further the posterior has had to shrink,
        the less such features tell, and the tighter the prior.
        """
        if self.rescales and self.features_used > _FEW_FEATURES and self.rows[0] > 2:
            self.add_ridge(j, self._row[1 + j] ** 2 / (_LATE_VARIANCE * math.exp(self.log_scale)))

    @inline
    def after_prior(self, j: int, growth: float) -> None:
        self.features_used += self.prior_variances[j] == 0 and growth > 0
        if self.discriminant.is_kept():
            self.discriminant.add_ridge(j, growth)

    def take_fit(self, fit: irls.Fit) -> None:
        self.discriminant.drop()
        self.weight_sum = fit.counts[0]
        self.class_counts[:] = fit.counts[1] / self.class_counts.size
        super().take_fit(fit)
        curvatures = self.factors.diagonals * self.factors.thetas**2
        self.scale_curvature = _RECENT_SHARE * curvatures[:, 1:].sum()

    def negate_output(self, k: int) -> None:
        super().negate_output(k)
        if len(self.origin) == 1:
            self.class_counts[0] = self.class_counts[0, ::-1].copy()
            self.discriminant.swap_classes()

    def unmoderated(self) -> "OnlineLogistic":
        view = shallow_copy(self)
        view.moderates = False
        return view

    def variance_roots(self, shift: Floats, features: list[int]) -> Floats:
        from scipy.linalg import solve_triangular  # LAPACK is slow to import

        reference = self.reference_row()
        to_own = np.eye(1 + len(shift))[:, [0, *(1 + feature for feature in features)]]
        to_own[:, 0] = self.constant, *(shift if reference is None else shift - reference)
        triangles = []
        for upper, pivots in zip(self.factors.uppers, self.factors.diagonals, strict=True):
            rows = solve_triangular(upper[:, : len(upper)], to_own, trans="T", unit_diagonal=True)
            scales = np.divide(1, np.sqrt(pivots), out=np.zeros(len(pivots)), where=pivots > 0)
            triangles.append(np.linalg.qr(rows * scales[:, None], mode="r"))
        return np.array(triangles)


@dataclass(init=False)
class OnlineSoftmax(OnlineLogistic):
    """Many classes: P(k) = exp(w[k]·z)/Σexp(w·z). After a fit, class 0's weights are 0."""

    _p: Floats

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._p = np.zeros(problem.outputs)

    @noinline
    def update_posterior(self, targets: Floats, weight: float) -> None:
        """The true class beats its rivals, which are taken as one Gaussian score: a heuristic.

        The margin over them gives g and ν, as for two classes. With κ for `moderation`, rival k
        bears its share q of that step, and adds the softmax's own curvature q·(1 - q):

            g[k] = -g·q;   ν[k] = q²·ν + g·q·(1 - q)·κ
        """
        m, v, q, true = self._m, self._v, self._p, _argmax(targets)
        gradient, curvature = self.scale_derivatives(targets)
        for k in range(len(q)):
            q[k] = -math.inf if k == true else (m[k] - m[true]) * moderation(v[k] + v[true])
        margin, rival_variance = -softmax(q), dot(q, v)
        variance = v[true] + rival_variance
        g, nu = matched_moments(margin / moderation(variance), variance)
        for k in range(len(q)):
            nu_k = q[k] * (q[k] * nu + g * (1 - q[k]) * moderation(v[k] + rival_variance))
            g_k, nu_k = (g, nu) if k == true else (-g * q[k], nu_k)
            if abs(g_k) * (1 + v[k]) > 1e-12:  # most of many classes are far from the row
                nu_k = min(nu_k, 0.95 / v[k]) if v[k] else nu_k
                self.newton_step(k, g_k, nu_k / (1 - nu_k * v[k]), weight)
        self.rescale(weight * gradient, weight * curvature)

    @inline
    def moderate(self, scores: Floats) -> None:
        """Shrink each class's distance from the leader, by the variance of that distance."""
        m, v, top = self._m, self._v, _argmax(self._m)
        for k in range(len(scores)):
            scores[k] = m[top] + (m[k] - m[top]) * moderation(v[k] + v[top])

    @inline
    def scale_derivatives(self, targets: Floats) -> tuple[float, float]:
        p, v, top = self._p, self._v, _argmax(self._m)
        self.note_moderation(2 * v[top])
        self.moderate(p)
        softmax(p)
        gradient = mean = square = 0.0
        lead = self._m[top] - self.base_score(top)
        for k in range(len(p)):
            spread = (self._m[k] - self.base_score(k) - lead) * moderation(v[k] + v[top])
            gradient += (targets[k] - p[k]) * spread
            mean, square = mean + p[k] * spread, square + p[k] * spread**2
        return gradient, max(square - mean**2, 0.0)

    def add_class(self, k: int) -> None:
        super().add_class(k)
        if k == 2:  # scores of ∓m/2, each with half the variance, keep the odds of two classes
            self.factors.thetas[:2] /= 2
            self.factors.diagonals[:2] *= 2

    def empty_hessian(self, problem: Problem) -> StatsStack:
        """A fit leaves one Hessian, in the weights of every class but the first."""
        return StatsStack.start(int(problem.capacity > 0), problem.capacity)

    def take_fit(self, fit: irls.Fit) -> None:
        size = self.factors.thetas[1:].size * fit.has_errors
        self.fit_hessian = StatsStack.start(int(size > 0), size)
        super().take_fit(fit)

    def covariance(self) -> Covariance | None:
        if (joint := super().covariance()) is None:
            return None
        shift = self.reference_row()
        shift = np.zeros(self.dense_width) if shift is None else shift
        return SoftmaxCovariance(**vars(joint), shift=np.append(0.0, shift))

    def no_std_errors_reason(self) -> str:
        if self.fitted_at == self.rows[0] and self.factors.thetas[1:].size > irls.MOST_JOINT:
            return f"A softmax with over {irls.MOST_JOINT:,} weights has no error bars."
        return super().no_std_errors_reason()

    @property
    def capacity(self) -> int:
        return int(self.fit_hessian.uppers.shape[1])

    @property
    def joint(self) -> bool:
        return True


@dataclass(kw_only=True)
class SoftmaxCovariance(Covariance):
    """Takes one class's contrasts to the joint covariance of all classes but the first."""

    shift: Floats

    def to_joint(self, k: int, contrasts: Floats) -> Floats:
        """Return contrasts of class k's weights as those of all the weights."""
        by_class = np.zeros(
            (len(contrasts), 1 + self.stats.uppers.shape[1] // len(self.shift), len(self.shift))
        )
        by_class[:, k] = contrasts - contrasts[:, :1] * self.shift
        return by_class[:, 1:].reshape(len(contrasts), -1)

    def variances(self, k: int, contrasts: Floats) -> tuple[Floats, float, float, int]:
        variances, noise, freedom, rank = super().variances(0, self.to_joint(k, contrasts))
        return variances if k else np.full(len(variances), np.nan), noise, freedom, rank

    def whiten(self, k: int, contrasts: Floats) -> Floats:
        return super().whiten(0, self.to_joint(k, contrasts))


@inline
def moderation(v: float) -> float:
    """Return κ, such that E[σ(u)] is about σ(κ·m) for u ~ N(m, v)."""
    return 1 / math.sqrt(1 + math.pi * v / 8)


@inline
def _argmax(values: Floats) -> int:
    best = 0
    for k in range(len(values)):
        best = k if values[k] > values[best] else best
    return best


@noinline
def matched_moments(m: float, v: float) -> tuple[float, float]:
    """Return g and ν: once y = 1 is seen, a score N(m, v) has mean m + v·g and variance v - v²·ν.

    They are the slope and minus the curvature in m of log E[σ(u)], for u ~ N(m, v).
    """
    in_tail = m < -v / 2  # there σ(u) = exp(u)·σ(-u) keeps the mixture accurate
    mean, evidence, first, second = -m - v if in_tail else m, 0.0, 0.0, 0.0
    for share, slope in _MIXTURE:
        k = slope / math.sqrt(1 + slope * slope * v)
        r = max(k * mean, -30.0)
        bell = math.exp(-r * r / 2)
        tail, density = bell * scaled_tail(abs(r)), share * k * bell / math.sqrt(2 * math.pi)
        evidence += share * (tail if r < 0 else 1 - tail)
        first += density
        second += density * k * r
    g = first / evidence
    return 1 - g if in_tail else g, g * g + second / evidence


@inline
def scaled_tail(x: float) -> float:
    """Return exp(x²/2)·P(N(0, 1) > x), for x from 0 to 30. This is much quicker than `erfc`."""
    inverse = 1 / (x + 5)
    t = (x - 5) * inverse
    power, a, b, c, d = (t * t) * (t * t), 0.0, 0.0, 0.0, 0.0
    for terms in _TAIL:  # Horner's rule in t⁴, four times over, so that no sum waits long
        a, b = a * power + terms[0], b * power + terms[1]
        c, d = c * power + terms[2], d * power + terms[3]
    return ((a * t + b) * (t * t) + (c * t + d)) * inverse


# The sigmoid as a mixture of normal CDFs (Monahan and Stefanski): the share and slope of each.
_MIXTURE = ((0.25220, 0.90793), (0.58522, 0.57778), (0.16258, 0.36403))
# The Chebyshev interpolant of (x + 5)·scaled_tail(x), by powers of t from the 19th down.
_TAIL = (
    (-1.472071694e-08, -5.334770259e-08, 5.980575676e-08, 4.2745389626e-07),
    (-3.5470669186e-07, -2.77119804321e-06, 3.99037651025e-06, 1.668412462312e-05),
    (-4.976560549806e-05, -5.937695650461e-05, 0.00054489952857145, -0.00079786913788394),
    (-0.00299337681061326, 0.02079506677065747, -0.06911863870492811, 0.16502036617198326),
    (-0.31353315667130116, 0.49530561596994305, -0.6653825028900572, 0.7691930497500631),
)
