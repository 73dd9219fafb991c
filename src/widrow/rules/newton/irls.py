"""Maximum likelihood by Newton's method, also called iteratively reweighted least squares (IRLS).

    w ← w + H⁻¹·Zᵀg,   H = ZᵀRZ,   R = diag(ρ)

For logistic regression g = y - p and ρ = p·(1 - p). A line search shortens a step that would
raise the cost. `hessian.py` works out the sums, in coordinates where ZᵀZ is the identity.

Under separation some directions have no finite optimum. The others go to their limits, as in R's
glm, and a weak prior holds the separated ones alone. If next to no rows overlap, those limits mean
nothing either. Then a prior holds every weight, and MacKay's evidence approximation sets its
precision α:

    α ← γ/‖w‖²,   γ = tr((H + α·I)⁻¹H), the number of weights that the rows determine
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.jit import kernel
from widrow.losses import LogLoss, Poisson, Squared
from widrow.optimize.directions import bfgs_update
from widrow.rules.base import Progress
from widrow.rules.core.learner import Learner
from widrow.rules.core.newton_cg import NO_OPTIMUM, conjugate_gradients
from widrow.rules.core.objective import WIDE_PRIOR
from widrow.rules.core.rows import Batch
from widrow.rules.core.scalers import Centred, Scaled, Scaler
from widrow.rules.core.shards import Shards, tally
from widrow.rules.newton.hessian import Design, Likelihood, Multinomial, Sums, Whitening

MOST_JOINT = 1_500
"""The most weights of a softmax for which its whole Hessian is formed."""
_MOST_STEPS = 700
_MOST_HESSIAN_WORK = 5e10
"""Of a softmax's Hessian, in rows × weights², for one to be formed at each step."""
_SAMPLE_ROWS = 300
"""For each weight. Of many more rows, such a sample takes the search most of the way."""
_MOST_SAMPLE_STEPS = 20
_TOLERANCE = 1e-17
"""A step's gain, as a share of the weights' own wᵀHw, past which the next is rounding."""
_SAMPLED_TOLERANCE = 1e-15
"""The same, for many rows. Its last step leaves rounding too, and a Hessian good to 7 digits."""
_LINEAR_TOLERANCE = 1e-23
"""The same, where the curvature is a stand-in, so that convergence is only linear."""
_FLAT = 1e-6
"""A direction's curvature, as a share of the greatest, below which a sample may have misled."""
_FEW_WEIGHTS = 10
"""So few seldom separate classes by chance, and keep the weak prior."""
_FEW_SHORT_STEPS, _MOST_SHORT_STEPS = 5, 50
"""A heuristic. Classes count as separated once the line search has cut this many steps short: a
few while they are `_is_memorised`, or the most in all."""


class IRLS:
    """Newton's method on one likelihood. `point` has the sums at `w`, with no prior's Hessian."""

    def __init__(self, likelihood: Likelihood, prior: float, mean_weight: float) -> None:
        """`prior` is the precision of a weight in the design's scales, should one be needed."""
        self.likelihood, self.prior, self.mean_weight = likelihood, prior, mean_weight
        self.w, self.is_from_sample = np.zeros(likelihood.size), False
        self.point = Sums(np.inf, self.w, np.empty(0), 0.0)
        self.held: Floats | None = None
        """The directions that the prior holds, as columns. Only those then move."""
        self.limit: Sums | None = None
        """Under separation, the sums as those directions go to infinity."""

    def steps(self) -> Iterator[float]:
        """Yield the cost after each step."""
        self.point, first_gain, last_gain = self._at(self.w, curved=True), 0.0, np.inf
        tolerance = _SAMPLED_TOLERANCE if self.is_from_sample else _TOLERANCE
        loss, patience = self.likelihood.design.loss, _MOST_SHORT_STEPS
        if loss not in (Squared(), LogLoss(), Poisson()):
            tolerance = _LINEAR_TOLERANCE
        while True:
            point = self.point
            if self.is_from_sample and _has_flat_direction(point.hessian):
                self._discard_sample()
                yield from self.steps()
                return
            hessian = self.posterior_hessian()
            step = _solve(hessian, point.gradient, self.held)  # H⁻¹·Zᵀg
            gain = float(step @ point.gradient)  # Newton's decrement, squared
            is_hidden = gain <= 1e-13 * abs(point.cost)  # by the cost's rounding
            if self.held is None and (patience <= 0 or self._is_separated(step, gain, is_hidden)):
                yield from self._steps_under_prior(gain if patience > 0 else np.inf)
                return
            if gain <= tolerance * max(first_gain, float(self.w @ hessian @ self.w)):
                self.w = self.w + step
                if not is_hidden:  # on a close fit, that little may be most of the cost
                    self.point = point._replace(cost=self._at(self.w).cost)
                yield self.point.cost
                return
            size, trial = self._line_search(step, 0.0 if is_hidden else gain)
            self.w, self.point = self.w + size * step, trial
            yield trial.cost
            if size == 0 or (gain >= last_gain and (is_hidden or size < 1e-9)):
                return
            first_gain, last_gain = first_gain or (gain if size == 1 else 0.0), gain
            if size < 1 and loss == LogLoss():
                is_memorised = self._is_memorised(len(step))
                patience -= _MOST_SHORT_STEPS // _FEW_SHORT_STEPS if is_memorised else 1

    def _line_search(self, step: Floats, gain: float) -> tuple[float, Sums]:
        """Halve the step until it meets Armijo's condition. Return its size, and the sums there."""
        size, trial = 1.0, self._at(self.w + step, curved=True)
        while not _is_lower(trial, self.point, 1e-4 * size * gain):
            if (size := size / 2) < 1e-100:
                return 0.0, self.point
            trial = self._at(self.w + size * step)
        return size, trial if size == 1 else self._at(self.w + size * step, curved=True)

    def posterior_hessian(self) -> Floats:
        if self.held is None:
            return self.point.hessian
        return self.point.hessian + self.prior * self.likelihood.prior_hessian

    def _at(self, w: Floats, *, curved: bool = False) -> Sums:
        with np.errstate(all="ignore"):  # a step too far overflows, and is then cut short
            point = self.likelihood.at(w, curved=curved)
            if self.held is None:
                return point
            pull = self.prior * self.likelihood.prior_times(w)
            return point._replace(
                cost=point.cost + float(w @ pull) / 2, gradient=point.gradient - pull
            )

    def _is_separated(self, step: Floats, gain: float, is_hidden: bool) -> bool:
        """Whether the step gains nothing, and that from scores which it still moves far."""
        is_flat = is_hidden or gain < 1e-11 * self.mean_weight
        if self.likelihood.design.loss.in_target_units or not is_flat:
            return False
        is_long = np.linalg.norm(step) > 1e-3
        return bool(is_long and self.likelihood.at(self.w, step=step).far_gain > gain / 2 > 0)

    def _is_memorised(self, weights: int) -> bool:
        """Whether classes have under one unit of loss left for each of so many weights."""
        is_small = self.point.cost < self.mean_weight * max(weights, 1)
        return is_small and self.likelihood.design.loss == LogLoss()

    def _steps_under_prior(self, gain: float) -> Iterator[float]:
        """Start the separated directions again from 0. Their curvature is at most the gain."""
        curvatures, directions = np.linalg.eigh(self.point.hessian)
        is_flat = curvatures <= max(10 * gain / self.mean_weight, curvatures[0])
        is_flat |= self._is_memorised(int(np.sum(~is_flat)))
        self.held, self.limit, self.is_from_sample = directions[:, is_flat], self.point, False
        self.w = self.w - self.held @ (self.w @ self.held)
        if is_flat.all() and len(is_flat) > _FEW_WEIGHTS:
            yield from self._choose_prior(self.steps)
        yield from self.steps()

    def _choose_prior(self, steps: Callable[[], Iterator[float]]) -> Iterator[float]:
        """Weaken the prior from a standard deviation of 1, for as long as the evidence grows."""
        weakest, self.prior = self.prior, self.prior / WIDE_PRIOR
        while self.prior > weakest:
            last = np.inf
            for cost in steps():
                yield cost
                if last - cost < 1e-3 * cost:
                    break
                last = cost
            length = float(self.w @ self.likelihood.prior_times(self.w))
            wanted = min(self.mean_weight, 1.0) * self._determined() / length
            if not wanted < 0.8 * self.prior:
                return
            self.prior = max(wanted, weakest)

    def _determined(self) -> float:
        """Return γ. If the whole Hessian is too large, each class's own block stands in."""
        likelihood, hessian = self.likelihood, self.point.hessian
        if hessian.size:
            return float(np.trace(np.linalg.solve(self.posterior_hessian(), hessian)))
        assert isinstance(likelihood, Multinomial)
        blocks = likelihood.blocks(self.w)[1:]
        shares = np.linalg.solve(blocks + self.prior * likelihood.prior_block, blocks)
        return float(np.einsum("kjj", shares).sum())

    # A fast path for many rows: solve a sample, and close in by quasi-Newton steps.

    @np.errstate(all="ignore")  # a wild row that the sample lacks may overflow the first step
    def start_from(self, sample: Shards, rows_each: float) -> None:
        """Take BFGS steps, which need no Hessian of all the rows, for as long as they gain fast."""
        design = replace(self.likelihood.design, rows=sample)
        rough = IRLS(replace(self.likelihood, design=design), self.prior, self.mean_weight)
        rough.held = np.eye(len(self.w))
        for earlier, cost in pairwise(islice(rough.steps(), _MOST_SAMPLE_STEPS)):
            if earlier - cost < 1e-4 * abs(cost):  # the sample's own error is far larger
                break
        w, hessian = rough.w, rough.posterior_hessian() * rows_each
        point, inverse, last_gain = self._at(w), _inverse(hessian), np.inf
        self.w, self.is_from_sample = w if np.isfinite(point.cost) else self.w, True
        while np.isfinite(point.cost):
            step = inverse @ point.gradient
            gain = float(step @ point.gradient)
            if gain * gain <= 0.1 * _SAMPLED_TOLERANCE * (w @ hessian @ w) * last_gain < np.inf:
                self.w = w + step  # at this rate the next gain is below the tolerance
                return
            trial = self._at(w + step)
            change = point.gradient - trial.gradient
            if not (0 < gain < last_gain / 4 and _is_lower(trial, point, 0) and step @ change > 0):
                return
            self.w = w = w + step
            inverse, point, last_gain = bfgs_update(inverse, step, change), trial, gain

    def _discard_sample(self) -> None:
        """Start again from zero, in the basis of all the rows.

        A sample knows little of a rare level, and may throw its weight so far that no curvature
        is left to bring it back. The other weights' gain hides that from the line search.
        """
        self.likelihood = replace(self.likelihood, basis=self.likelihood.design.basis(0))
        self.w, self.is_from_sample = np.zeros(self.likelihood.size), False

    def truncated_steps(self) -> Iterator[float]:
        """Do as `steps` does for a large softmax, by conjugate gradients and under the prior."""
        self.held = np.empty((0, 0))
        for cost in self._conjugate_gradient_steps():
            yield cost
            if self._is_memorised(len(self.w)):
                self.limit, self.w = self.point, np.zeros(len(self.w))
                yield from self._choose_prior(self._conjugate_gradient_steps)
                yield from self._conjugate_gradient_steps()
                return

    def _conjugate_gradient_steps(self) -> Iterator[float]:
        """Each class's own block of the Hessian is the preconditioner."""
        likelihood = self.likelihood
        assert isinstance(likelihood, Multinomial)
        while True:
            blocks = likelihood.blocks(self.w)[1:] + self.prior * likelihood.prior_block
            inverses, point = np.asarray(np.linalg.inv(blocks), float), self._at(self.w)

            def times(s: Floats) -> Floats:
                return likelihood.hessian_times(self.w, s) + self.prior * likelihood.prior_times(s)

            def precondition(r: Floats, inverses: Floats = inverses) -> Floats:
                return np.ravel(inverses @ r.reshape(len(inverses), -1, 1))

            step, _ = conjugate_gradients(times, precondition, point.gradient, 0.03, 0.0, 200)
            gain, size = float(step @ point.gradient), 1.0
            while not _is_lower(trial := self._at(self.w + size * step), point, 1e-4 * size * gain):
                if (size := size / 2) * gain < 1e-15 * point.cost:
                    size, trial = 0.0, point
                    break
            self.w, self.point = self.w + size * step, trial
            yield trial.cost
            if size == 0 or gain <= 1e-11 * trial.cost:
                return


def _is_lower(trial: Sums, point: Sums, by: float) -> bool:
    """By 0 means no higher than rounding."""
    return trial.cost <= (point.cost - by if by else point.cost + 1e-12 * abs(point.cost))


def _has_flat_direction(hessian: Floats) -> bool:
    curvatures = np.linalg.eigvalsh(hessian)
    return bool((curvatures <= _FLAT * curvatures.max(initial=0)).any())


def _inverse(hessian: Floats) -> Floats:
    return np.asarray(np.linalg.pinv(hessian, rcond=1e-15, hermitian=True), float)


def _solve(hessian: Floats, gradient: Floats, within: Floats | None) -> Floats:
    """Return Newton's step, confined to the span of the columns of `within` if it is given."""
    from scipy.linalg import cho_factor, cho_solve  # LAPACK is slow to import

    if within is not None and within.shape[1] < len(within):
        return within @ _solve(within.T @ hessian @ within, gradient @ within, None)
    try:  # Cholesky's method is the faster by far, but fails on a singular Hessian
        factor = cho_factor(hessian, check_finite=False)
        if len(hessian) and factor[0].diagonal().min() ** 2 > 1e-13 * hessian.max():
            return np.asarray(cho_solve(factor, gradient, check_finite=False))
    except np.linalg.LinAlgError:
        pass
    return _inverse(hessian) @ gradient


def _root(hessian: Floats, flat: int = 0) -> Floats:
    """Return R, such that RᵀR is the Hessian without its `flat` flattest directions."""
    curvatures, directions = np.linalg.eigh(hessian)
    return np.asarray((directions * np.sqrt(curvatures.clip(0))).T[flat:])


class Hessian(NamedTuple):
    """What gives a likelihood's standard errors."""

    root: Floats
    energies: Floats
    """What to add to each column's, for the rank test to ignore the noise of a separated one."""
    cost: float


class Fit:
    """A learner's fit: one search for a softmax, or else one for each output.

    Its weights and Hessians are on the constant, and then the features less `shift`.
    """

    def __init__(self, learner: Learner, scaler: Scaler, rows: Shards, prior: float) -> None:
        """The scaler has measured the rows."""
        self.shift, means, variances = statistics = np.zeros((3, 1 + learner.dense_width))
        _describe(scaler, statistics)
        mass, count, log_weights = self.counts = rows.fold(_tally, operator.add)
        origins, has_units = learner.origin[:, 0].copy(), isinstance(scaler, Scaled)
        design = Design(
            rows, learner.loss, learner.constant, self.shift + means, origins, has_units
        )
        if isinstance(scaler, Centred) and (log_weights or mass != count):
            # A scaler counts each row once, but here a weight of 2 must do as a second row would.
            design = replace(design, centre=design.centre + design.deviations()[0] / mass)
        self._design, self._means = design, design.centre - self.shift
        self._is_joint, self._prior, self._steps, self.has_errors = (
            learner.joint,
            prior * min(mass / count, 1.0),
            0,
            False,
        )
        self._varying = int(np.count_nonzero(variances[1:]) + learner.constant)
        self._joint_size = learner.joint * (len(origins) - 1) * len(means)

    def steps(self) -> Iterator[float]:
        """Step every search until it has converged. Yield the mean cost after each round."""
        design, size = self._design, self._joint_size
        is_large = size > MOST_JOINT or self.counts[1] * size**2 > _MOST_HESSIAN_WORK
        drawn = None if is_large else design.rows.sample(_SAMPLE_ROWS * (size or len(self.shift)))
        basis = drawn and replace(design, rows=drawn[0]).basis(self._varying)
        self._start(basis if basis and basis.is_whole else design.basis(self._varying))
        if drawn:
            for search in self._searches:
                search.start_from(*drawn)
        rounds = (s.truncated_steps() if is_large else s.steps() for s in self._searches)
        for _ in islice(zip_longest(*rounds), _MOST_STEPS):
            self._steps += 1
            yield self._cost()
        is_held = is_large and self._searches[0].limit is not None
        self.has_errors = self._steps < _MOST_STEPS and size <= MOST_JOINT and not is_held

    def adopt(self, weights: Floats, is_optimum: bool) -> None:
        """Take weights that another optimiser has found."""
        self._start(self._design.basis(0))
        centred = np.column_stack([weights[:, 0] + weights @ self._means, weights[:, 1:]])
        for search in self._searches:
            search.w = search.likelihood.coordinates(centred)
        self.has_errors = is_optimum and self._joint_size <= MOST_JOINT

    def weights(self) -> Floats:
        """Return each output's bias and weights."""
        weights = np.vstack([search.likelihood.weights(search.w) for search in self._searches])
        weights[:, 0] -= weights @ self._means
        return weights

    def block_roots(self) -> Floats:
        """Return a root of each output's own block of the Hessian."""
        roots = []
        for search in self._searches:
            likelihood = search.likelihood
            if isinstance(likelihood, Multinomial):
                blocks = list(likelihood.blocks(search.w))
            else:
                blocks = [self._curved(search).hessian]
            roots += [_root(block) @ self._to_rows(likelihood) for block in blocks]
        return np.array(roots)

    def hessians(self) -> Iterator[Hessian]:
        """Yield each search's. A softmax's is in the weights of every class but the first."""
        for search in self._searches if self.has_errors else ():
            point, to_rows = search.limit or self._curved(search), self._to_rows(search.likelihood)
            flat = search.held.shape[1] if search.limit and search.held is not None else 0
            root = _root(point.hessian, flat)
            by_class = (
                root.reshape(len(root), search.likelihood.free_outputs, len(to_rows)) @ to_rows
            )
            energies = np.tile(np.square(to_rows).sum(axis=0), by_class.shape[1]) * 1e8 * bool(flat)
            yield Hessian(by_class.reshape(len(root), len(energies)), energies, point.cost)

    def ending(self) -> Progress:
        if self._steps == _MOST_STEPS:
            message = f"Newton did not converge in {_MOST_STEPS} steps."
            return Progress(self._cost(), message=message, notice=True)
        if not any(search.limit for search in self._searches):
            return Progress(self._cost(), converged=True, message="Newton's step fell to rounding.")
        features = sorted({j for search in self._searches for j in self._separated(search)})
        return Progress(self._cost(), message=NO_OPTIMUM, notice=True, features=tuple(features))

    def _separated(self, search: IRLS) -> list[int]:
        """Return the features that only separated rows have, unless all rows are separated."""
        if not search.limit or search.held is None or search.held.shape[1] == len(search.held):
            return []
        to_rows = self._to_rows(search.likelihood)
        columns = (to_rows + to_rows[:, :1] * self.shift)[:, 1:]  # the raw features, whitened
        count, sizes = search.likelihood.free_outputs, np.square(columns).sum(axis=0)
        held = search.held.reshape(count, len(columns), -1).transpose(0, 2, 1) @ columns
        # For some blend of the classes, such a feature lies wholly in the separated directions.
        shares = np.linalg.eigvalsh(np.einsum("kaj,laj->jkl", held, held))[:, -1]
        return list(map(int, np.flatnonzero(shares > (1 - 1e-9) * sizes + 1e-300)))

    def _start(self, basis: Whitening) -> None:
        design, outputs = self._design, range(1 if self._is_joint else len(self._design.origins))
        kind, mean_weight = (
            Multinomial if self._is_joint else Likelihood,
            self.counts[0] / self.counts[1],
        )
        self._searches = [IRLS(kind(design, basis, k), self._prior, mean_weight) for k in outputs]

    def _cost(self) -> float:
        return float(sum(search.point.cost for search in self._searches) / self.counts[0])

    def _to_rows(self, likelihood: Likelihood) -> Floats:
        """Return the matrix that turns a whitened row into a shifted one."""
        rows = likelihood.basis.from_weights
        return rows + rows[:, :1] * self._means

    @staticmethod
    def _curved(search: IRLS) -> Sums:
        """Return the search's sums, with the Hessian."""
        if not search.point.hessian.size:
            search.point = search.likelihood.at(search.w, curved=True)
        return search.point


def median_target(rows: Shards) -> float:
    """Return the median of the shards' medians, of a regressor's one target."""
    return float(np.median(rows.fold(_median, np.append)))


def _median(batch: Batch) -> Floats:
    targets = batch.targets[batch.row_weights > 0, 0]
    return np.median(targets, keepdims=True) if len(targets) else targets


def _tally(batch: Batch) -> Floats:
    return tally(batch.row_weights)


@kernel
def _describe(scaler: Scaler, out: Floats) -> None:
    for j in range(1, out.shape[1]):
        out[0, j], out[1, j] = scaler.shift_of(j - 1), scaler.mean_of(j - 1)
        out[2, j] = scaler.variance(j - 1)
