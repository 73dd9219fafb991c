"""The optimum of a smooth loss over all rows, by Newton's method with a line search."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, zip_longest

import numpy as np

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.jit.math import copy
from widrow.losses import LogLoss, Poisson, Squared
from widrow.rules.base import Progress
from widrow.rules.core.objective import WIDE_PRIOR
from widrow.rules.core.rows import Batch, as_dense
from widrow.rules.core.scalers import Centred, Scaled, Scaler
from widrow.rules.core.shards import Shards, Whole, one_blas_thread, tally
from widrow.rules.newton.hessian import Design, Sums, Whitening
from widrow.rules.newton.newton import OnlineNewton
from widrow.rules.rls.statistics import insert_rows

_SAMPLE_ROWS = 300
"""For each weight. Of many more rows, such a sample takes the search most of the way."""
_MOST_SAMPLE_STEPS = 20
_ARRIVED = 1e-17
"""A step's gain, as a share of the weights' own wᵀHw, past which the next is rounding."""
_APPROACHED = 1e-15
"""The same, for many rows. Its last step leaves rounding too, and a Hessian good to 7 digits."""
_CREPT = 1e-23
"""The same, where the curvature is a stand-in, so that steps shrink only by a steady factor."""
_FLAT = 1e-6
"""A direction's curvature, as a share of the greatest, below which a sample may have misled."""


def searches(design: Design, prior: float, varying: int, mass: float) -> list["Search"]:
    """Return one for each output. `prior` is the precision of a weight in the design's scales."""
    drawn = design.rows.sample(_SAMPLE_ROWS * len(design.centre))
    sample = drawn and replace(design, rows=drawn[0])
    basis = sample and sample.basis(varying)
    basis = basis if basis and basis.is_whole else design.basis(varying)
    found, start = [], np.zeros(len(basis.from_weights))
    for k in range(len(design.origins)):
        found.append(Search(design, k, basis, prior, mass, start))
        if drawn and sample:
            rough = Search(sample, k, basis, prior, mass, start)
            rough.hold()
            for _ in zip(range(_MOST_SAMPLE_STEPS), rough.steps(), strict=False):
                pass
            found[-1].approach(rough.w, (rough.point.hessian + rough.held) * drawn[1])
    return found


@dataclass
class Search:
    """One output's search, in the basis's coordinates."""

    design: Design
    k: int
    basis: Whitening
    prior: float
    mass: float
    w: Floats

    def __post_init__(self) -> None:
        self.is_from_sample = False
        self.is_held, self.held = False, np.zeros((len(self.w), len(self.w)))
        self.point = Sums(np.inf, self.w, self.held, 0.0)

    def hold(self) -> None:
        """Start again under the prior, for want of a finite optimum. `held` is its Hessian."""
        B = self.basis.to_weights * self.design.scales[:, None]
        self.w, self.is_held, self.held = np.zeros(len(self.w)), True, self.prior * B.T @ B
        self.is_from_sample = False

    def disown_sample(self) -> None:
        """Start again from zero, in the basis of all the rows.

        A sample knows little of a rare level, and may throw its weight so far that no curvature
        is left to bring it back. The other weights' gain hides that from the line search.
        """
        self.basis = self.design.basis(0)
        self.w = np.zeros(len(self.basis.from_weights))
        self.__post_init__()

    @np.errstate(all="ignore")  # a wild row that the sample lacks may overflow the first step
    def approach(self, w: Floats, hessian: Floats) -> None:
        """Take BFGS steps, which need no Hessian of all the rows, for as long as they gain fast."""
        point, inverse, last_gain = self._at(w), _inverse(hessian), np.inf
        self.w, self.is_from_sample = w if np.isfinite(point.cost) else self.w, True
        while np.isfinite(point.cost):
            step = inverse @ point.descent
            gain = float(step @ point.descent)
            if gain * gain <= 0.1 * _APPROACHED * (w @ hessian @ w) * last_gain < np.inf:
                self.w = w + step  # at this rate the next gain needs no looking at
                return
            trial = self._at(w + step)
            change = point.descent - trial.descent
            if not (0 < gain < last_gain / 4 and _is_lower(trial, point, 0) and step @ change > 0):
                return
            across = np.eye(len(w)) - np.outer(step, change) / (step @ change)
            inverse = across @ inverse @ across.T + np.outer(step, step) / (step @ change)
            self.w = w = w + step
            point, last_gain = trial, gain

    def steps(self) -> Iterator[float]:
        """Yield the cost after each step. `point` has the last Hessian, without the prior's."""
        self.point, first_gain, last_gain = self._at(self.w, curved=True), 0.0, np.inf
        arrived = _APPROACHED if self.is_from_sample else _ARRIVED
        arrived = arrived if self.design.loss in (Squared(), LogLoss(), Poisson()) else _CREPT
        while True:
            point = self.point
            if self.is_from_sample and _has_flat_direction(point.hessian):
                self.disown_sample()
                yield from self.steps()
                return
            hessian = point.hessian + self.held
            step = _inverse(hessian) @ point.descent
            gain = float(step @ point.descent)
            is_hidden = gain <= 1e-13 * abs(point.cost)  # by the cost's rounding
            if not self.is_held and self._runs_off(step, gain, is_hidden):
                self.hold()
                yield from self.steps()
                return
            if gain <= arrived * max(first_gain, float(self.w @ hessian @ self.w)):
                self.w = self.w + step
                if not is_hidden:  # on a close fit, that little may be most of the cost
                    self.point = point._replace(cost=self._at(self.w).cost)
                yield self.point.cost
                return
            size = 1.0
            trial = self._at(self.w + step, curved=True)
            while not _is_lower(trial, point, 0 if is_hidden else 1e-4 * size * gain):
                if (size := size / 2) < 1e-100:
                    yield point.cost
                    return
                trial = self._at(self.w + size * step)
            self.w = self.w + size * step
            self.point = trial if size == 1 else self._at(self.w, curved=True)
            yield trial.cost
            if gain >= last_gain and (is_hidden or size < 1e-9):
                return
            first_gain, last_gain = first_gain or (gain if size == 1 else 0.0), gain

    def weights(self) -> Floats:
        """Return the bias and weights on the centred rows."""
        return self.basis.to_weights @ self.w

    def curvature_rows(self) -> Floats:
        """Return R, such that RᵀR is the Hessian in those weights."""
        values, vectors = np.linalg.eigh(self.point.hessian)
        return np.asarray((vectors * np.sqrt(values.clip(0))).T @ self.basis.from_weights)

    def _runs_off(self, step: Floats, gain: float, is_hidden: bool) -> bool:
        """Whether the step gains nothing, and that from scores which it still moves far."""
        is_flat = is_hidden or gain < 1e-10 * self.mass
        if self.design.loss.in_target_units or not is_flat or np.linalg.norm(step) < 1e-3:
            return False
        return self.design.at(self.k, self.basis, self.w, step=step).far_gain > gain / 2 > 0

    def _at(self, w: Floats, *, curved: bool = False) -> Sums:
        with np.errstate(all="ignore"):  # a step too far overflows, and is then cut short
            point = self.design.at(self.k, self.basis, w, curved=curved)
            pull = self.held @ w
            return point._replace(
                cost=point.cost + float(w @ pull) / 2, descent=point.descent - pull
            )


def _is_lower(trial: Sums, point: Sums, by: float) -> bool:
    """By 0 means no higher than rounding."""
    return trial.cost <= (point.cost - by if by else point.cost + 1e-12 * abs(point.cost))


def _has_flat_direction(hessian: Floats) -> bool:
    curvatures = np.linalg.eigvalsh(hessian)
    return bool((curvatures <= _FLAT * curvatures.max(initial=0)).any())


def _inverse(hessian: Floats) -> Floats:
    return np.asarray(np.linalg.pinv(hessian, rcond=1e-15, hermitian=True), float)


# Taking a fresh `OnlineNewton` to the maximum-likelihood weights, so that it can go on from there.

_MOST_STEPS = 700
_NO_OPTIMUM = (
    "The weights have no finite optimum: the features separate some of the rows perfectly."
    " A weak prior holds them, so predictions work, but their size means little."
)


def fit(learner: OnlineNewton, rows: Shards) -> Iterator[Progress]:
    """Step every output until it has converged, yielding after each round."""
    with one_blas_thread():
        yield from _rounds(learner, rows)


def adopt(learner: OnlineNewton, batch: Batch, row_weights: Floats, is_optimum: bool) -> None:
    """Build the belief around the weights that it was placed at."""
    features = learner.dense_width
    rows = Whole(replace(as_dense(batch, features), row_weights=row_weights), features)
    design, means, _ = _prepared(learner, rows)
    basis, found = design.basis(0), []
    for k, theta in enumerate(learner.factors.thetas):
        w = basis.from_weights @ np.append(theta[0] + theta @ means, theta[1:])
        found.append(Search(design, k, basis, 0.0, 0.0, w))
        found[-1].point = design.at(k, basis, w, curved=True)
    _settle(learner, found, means, is_optimum)


def _rounds(learner: OnlineNewton, rows: Shards) -> Iterator[Progress]:
    rows = rows.measured(learner.scaler, learner.dense_width)
    if learner.anchored:
        learner.origin[:, 0] = np.median(rows.fold(_middle, np.append))
    design, means, varying = _prepared(learner, rows)
    mass = float(learner.optimum.of(0).weight_sum)

    found, steps = searches(design, min(learner.prior, WIDE_PRIOR), varying, mass), 0
    for _ in islice(zip_longest(*(search.steps() for search in found)), _MOST_STEPS):
        cost, steps = sum(search.point.cost for search in found) / mass, steps + 1
        for search, theta in zip(found, learner.factors.thetas, strict=True):
            theta[:] = search.weights()  # while U is the identity, θ is the weights
            theta[0] -= theta @ means
        yield Progress(cost)

    is_optimum = steps < _MOST_STEPS and not any(search.is_held for search in found)
    _settle(learner, found, means, is_optimum)
    if is_optimum:
        yield Progress(cost, converged=True, message="Newton's step fell to rounding.")
    else:
        gave_up = f"Newton did not converge in {steps} steps."
        yield Progress(cost, message=_NO_OPTIMUM if steps < _MOST_STEPS else gave_up, notice=True)


def _middle(batch: Batch) -> Floats:
    """Only a regressor is anchored, so there is one target."""
    targets = batch.targets[batch.row_weights > 0, 0]
    return np.median(targets, keepdims=True) if len(targets) else targets


def _tally(batch: Batch) -> Floats:
    return tally(batch.row_weights)


def _prepared(learner: OnlineNewton, rows: Shards) -> tuple[Design, Floats, int]:
    """Count the measured rows in. Return their design, the shifted means, and how many vary."""
    shift, means, variances = statistics = np.zeros((3, 1 + learner.dense_width))
    _describe(learner.scaler, statistics)
    mass, count, fractions = counts = rows.fold(_tally, operator.add)
    variances[0], learner.rows[0] = learner.constant, count
    for k in range(len(learner.origin)):
        learner.optimum.of(k).shift[:], learner.optimum.totals[k, -3:] = shift, counts
    origins, has_units = learner.origin[:, 0].copy(), isinstance(learner.scaler, Scaled)
    design = Design(rows, learner.loss, learner.constant, shift + means, origins, has_units)
    if isinstance(learner.scaler, Centred) and (fractions or mass != count):
        # A scaler counts each row once, but here a weight of 2 must do as a second row would.
        design = replace(design, centre=design.centre + design.deviations()[0] / mass)
    return design, design.centre - shift, int(np.count_nonzero(variances))


def _settle(learner: OnlineNewton, found: list[Search], means: Floats, is_optimum: bool) -> None:
    """Give the belief the prior and the rows' curvature, and leave its weights where they are."""
    factors, weights = learner.factors, learner.factors.thetas.copy()
    rows = np.array([search.curvature_rows() for search in found])
    rows += rows[..., :1] * means
    for k, search in enumerate(found):
        insert_rows(learner.optimum, k, rows[k], np.zeros(rows.shape[1]))
        learner.optimum.of(k).rss = 2 * search.point.cost
    _insert(learner, rows)
    for k, w in enumerate(weights):
        factors.thetas[k] = factors.of(k).unit_upper() @ w
    learner.fitted_at[:] = learner.rows[0], learner.rows[0] if is_optimum else -1


@kernel
def _describe(scaler: Scaler, out: Floats) -> None:
    for j in range(1, out.shape[1]):
        out[0, j], out[1, j] = scaler.shift_of(j - 1), scaler.mean_of(j - 1)
        out[2, j] = scaler.variance(j - 1)


@kernel
def _insert(learner: OnlineNewton, rows: Floats) -> None:
    for j in range(len(learner.applied)):
        learner.add_prior(j)
    for k in range(len(rows)):
        for row in rows[k]:
            copy(row, learner._z)
            learner.factors.of(k).update(learner._z, learner._z, 0.0, 1.0)
