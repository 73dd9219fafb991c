"""The negative log-likelihood of all rows, with its gradient and Hessian, for `irls.py`.

    cost = Σ W·L(w·z, y);   gradient = Σ W·g·z;   H = Σ W·ρ·z·zᵀ

W is a row's weight, g = -∂L/∂v and ρ = ∂²L/∂v². So `gradient` points downhill. The rows z are
whitened first, so that nearly dependent features cost no digits.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from widrow.activations import softmax
from widrow.arrays import Floats
from widrow.jit import Record, inline, kernel, noinline
from widrow.jit.simd import LANES, aligned_zeros, load, load_rest, padded, store, total, zeros_like
from widrow.linalg.qr import joined_r_factor, r_factor
from widrow.linalg.vectors import dot
from widrow.losses import Loss
from widrow.rules.core.rows import Batch
from widrow.rules.core.shards import Shards, added
from widrow.rules.rls.batch import column_blocks

_MOST_CONDITION = 1e3
"""Up to this condition number, a Hessian may be summed before it is whitened."""


class Sums(NamedTuple):
    cost: float
    gradient: Floats
    hessian: Floats
    """Empty, unless it was asked for."""
    far_gain: float
    """The part of a step's sᵀHs that comes from scores which it moves by over 0.1."""


class Whitening(NamedTuple):
    """Combinations of the centred features that are orthonormal over the rows.

    In them nearly dependent features cost no digits, and dependent ones get the least norm.
    """

    to_weights: Floats
    """(1 + features) × rank."""
    from_weights: Floats
    is_well_conditioned: bool
    is_whole: bool
    """Whether the rank is as high as the features that vary allow."""


@dataclass(frozen=True)
class Design:
    """Dense rows, as the constant and then x less `centre[1:]`. Those to leave out weigh 0."""

    rows: Shards
    loss: Loss
    constant: float
    centre: Floats
    origins: Floats
    has_units: bool
    """Whether each feature is measured by its own spread."""

    def deviations(self) -> Floats:
        """Return the weighted sums of each centred feature, of its size and of its square."""
        return self.rows.fold(partial(_deviations, self.centre), np.add)

    @cached_property
    def scales(self) -> Floats:
        """The size of the constant and of each feature: Σz²/Σ|z|, weighted.

        That is near the standard deviation of most columns, but doesn't vanish for a rare level.
        Unlike a scaler's, it doesn't depend on which row came first.
        """
        scales = np.ones(len(self.centre))
        if self.has_units:
            _, sizes, squares = self.deviations()
            scales = np.divide(squares, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        scales[0] = self.constant
        return scales

    def basis(self, varying: int) -> Whitening:
        upper = self.rows.fold(partial(_triangle, self.constant, self.centre), joined_r_factor)
        lengths = np.linalg.norm(upper, axis=0)  # scaling first keeps the rank free of units
        inverses = np.divide(1, lengths, out=np.zeros(len(lengths)), where=lengths > 0)
        _, singular, directions = np.linalg.svd(upper * inverses)
        # Inputs with a large offset arrive already rounded.
        rounding = 16 * np.finfo(float).eps * np.abs(self.centre) * lengths[0] * inverses
        is_kept = singular > 1e-12 * singular[0] + np.abs(directions) @ rounding
        singular, directions, rank = (
            singular[is_kept, None],
            directions[is_kept],
            int(is_kept.sum()),
        )
        is_well_conditioned = not rank or singular[0, 0] < _MOST_CONDITION * singular[-1, 0]
        to_weights = (directions * inverses / singular).T
        return Whitening(
            to_weights, directions * lengths * singular, is_well_conditioned, rank >= varying
        )


@dataclass(frozen=True)
class Likelihood:
    """Output k's cost, as a function of its coordinates w in the basis."""

    design: Design
    basis: Whitening
    k: int

    @property
    def free_outputs(self) -> int:
        """The number of outputs whose weights are in w."""
        return 1

    @property
    def size(self) -> int:
        return self.free_outputs * len(self.basis.from_weights)

    def at(self, w: Floats, *, curved: bool = False, step: Floats | None = None) -> Sums:
        """Return the sums at w: the Hessian if `curved`, and the `far_gain` of a `step`."""
        design, B = self.design, np.roll(self.basis.to_weights, -1, 0)
        centre, probe = (
            np.append(design.centre[1:], -design.constant),
            None if step is None else B @ step,
        )
        accumulator = Accumulator.of(
            design.loss, self.k, design.origins[self.k], centre, B @ w, probe
        )
        whitens_last = self.basis.is_well_conditioned
        sums, gradient, hessian = design.rows.fold(
            partial(accumulator.sums, None if whitens_last else B, curved), added
        )
        hessian = B.T @ hessian @ B if curved and whitens_last else hessian
        return Sums(sums[0], gradient @ B, hessian, sums[1])

    def weights(self, w: Floats) -> Floats:
        """Return outputs × (1 + features), on the centred rows."""
        return (self.basis.to_weights @ w)[None]

    def coordinates(self, weights: Floats) -> Floats:
        """Return w, from every output's weights."""
        return np.asarray(self.basis.from_weights @ weights[self.k])

    @cached_property
    def prior_block(self) -> Floats:
        """The Hessian of half the squared length of an output's standardised weights."""
        standardized = self.basis.to_weights * self.design.scales[:, None]
        return standardized.T @ standardized

    @property
    def prior_hessian(self) -> Floats:
        return self.prior_block

    def prior_times(self, w: Floats) -> Floats:
        return self.prior_block @ w


@dataclass(frozen=True)
class Multinomial(Likelihood):
    """The softmax's cost. Class 0 scores 0, and w holds the coordinates of each other class.

    Block (k, l) of the Hessian has ρ = p[k]·(δ[k, l] - p[l]). The prior is on the weights less
    their mean over the classes, so that it treats class 0 as any other.
    """

    @property
    def free_outputs(self) -> int:
        return len(self.design.origins) - 1

    def at(self, w: Floats, *, curved: bool = False, step: Floats | None = None) -> Sums:
        probe = None if step is None else self._by_class(step)
        sums, gradient, hessian = self._sum(partial(_softmax_sums, curved, probe), w)
        return Sums(sums[0], gradient[1:].ravel(), hessian, sums[1])

    def blocks(self, w: Floats) -> Floats:
        """Return the Hessian's diagonal blocks, that of class 0 included."""
        return self._sum(_softmax_blocks, w)[0]

    def hessian_times(self, w: Floats, step: Floats) -> Floats:
        return self._sum(partial(_softmax_product, self._by_class(step)), w)[0][1:].ravel()

    def weights(self, w: Floats) -> Floats:
        return self._by_class(w) @ self.basis.to_weights.T

    def coordinates(self, weights: Floats) -> Floats:
        return np.ravel((weights[1:] - weights[0]) @ self.basis.from_weights.T)

    @cached_property
    def prior_hessian(self) -> Floats:
        count = self.free_outputs
        return np.asarray(np.kron(np.eye(count) - 1 / (count + 1), self.prior_block), float)

    def prior_times(self, w: Floats) -> Floats:
        by_class = self._by_class(w)
        return np.ravel((by_class - by_class.mean(axis=0))[1:] @ self.prior_block)

    def _by_class(self, w: Floats) -> Floats:
        rank = len(self.basis.from_weights)
        return np.append(np.zeros(rank), w).reshape(1 + self.free_outputs, rank)

    def _sum(
        self, work: "Callable[[SoftmaxRows], Sequence[Floats]]", w: Floats
    ) -> Sequence[Floats]:
        design = self.design
        fixed = work, design.constant, design.centre, self.basis.to_weights, self._by_class(w)
        return design.rows.fold(partial(_over_blocks, *fixed), added)


class SoftmaxRows(NamedTuple):
    z: Floats
    weights: Floats
    """As a column."""
    targets: Floats
    p: Floats
    cost: float


def _over_blocks(
    work: Callable[[SoftmaxRows], Sequence[Floats]],
    constant: float,
    centre: Floats,
    whitening: Floats,
    w: Floats,
    batch: Batch,
) -> Sequence[Floats]:
    """Add up what `work` makes of the batch, a block of whitened rows at a time."""

    def block(start: int) -> Sequence[Floats]:
        places = start + np.flatnonzero(batch.row_weights[start : start + _BLOCK])
        z = (batch.matrix[places] - centre[1:]) @ whitening[1:] + constant * whitening[0]
        weights, targets, p = batch.row_weights[places], batch.targets[places], z @ w.T
        cost = _to_probabilities(p, targets, weights)
        return work(SoftmaxRows(z, weights[:, None], targets, p, cost))

    return reduce(added, map(block, range(0, len(batch.scores) or 1, _BLOCK)))


@kernel
def _to_probabilities(scores: Floats, targets: Floats, weights: Floats) -> float:
    """Take the softmax of each row, and return the weighted sum of their cross-entropies."""
    cost = 0.0
    for i in range(len(scores)):
        own = dot(targets[i], scores[i])
        cost += weights[i] * (softmax(scores[i]) - own)
    return cost


def _softmax_sums(curved: bool, step: Floats | None, rows: SoftmaxRows) -> Sequence[Floats]:
    z, weights, targets, p, cost = rows
    far_gain, hessian = 0.0, np.empty(0)
    if step is not None:
        moves = _about_mean(z @ step.T, p)
        far_gain = float((weights * p * moves**2)[np.abs(moves) > 0.1].sum())
    if curved:
        count, rank = p.shape[1] - 1, z.shape[1]
        outer = ((np.sqrt(weights) * p[:, 1:])[:, :, None] * z[:, None]).reshape(
            len(z), count * rank
        )
        hessian, diagonal = -(outer.T @ outer), np.arange(count)
        hessian.reshape(count, rank, count, rank)[diagonal, :, diagonal] = _softmax_blocks(rows)[0][
            1:
        ]
    return np.array([cost, far_gain]), (weights * (targets - p)).T @ z, hessian


def _softmax_blocks(rows: SoftmaxRows) -> Sequence[Floats]:
    scaled = (rows.z * roots[:, None] for roots in np.sqrt(rows.weights * rows.p * (1 - rows.p)).T)
    return [np.array([z.T @ z for z in scaled])]


def _softmax_product(step: Floats, rows: SoftmaxRows) -> Sequence[Floats]:
    return [(rows.weights * rows.p * _about_mean(rows.z @ step.T, rows.p)).T @ rows.z]


def _about_mean(moves: Floats, p: Floats) -> Floats:
    """A softmax feels only how its scores move about their mean under p."""
    return np.asarray(moves - (p * moves).sum(axis=1, keepdims=True))


def _triangle(constant: float, centre: Floats, batch: Batch) -> Floats:
    pairs = column_blocks(batch, constant, centre, np.empty(0))
    parts = (np.multiply(part, np.sqrt(weights), out=part) for part, weights in pairs)
    return r_factor(parts, len(centre))


def _deviations(centre: Floats, batch: Batch) -> Floats:
    pairs = column_blocks(batch, 0.0, centre, np.empty(0))
    return reduce(np.add, (np.array([z @ w, np.abs(z) @ w, (z * z) @ w]) for z, w in pairs))


# One output's sums over dense rows, in one pass. This is a fast path, in SIMD.
#
# A few rows at a time go through three short loops. In one long loop, each row would wait on its
# own product, then on the loss, and then on the sums.

_FEW = 16
_BLOCK = 32 * _FEW
"""The rows of one product for the Hessian, by BLAS."""
_CACHED = 4 * _FEW
"""The same for `add_outer_products`, whose rows should stay in the L1 cache."""
_SHORT = 128
"""On rows no longer than this, BLAS spends half its time packing them."""


@dataclass
class Accumulator(Record):
    """Output k's weights on the centred features and then, so that those align, the constant."""

    loss: Loss
    k: int
    origin: float
    width: int
    vectors: Floats
    """The centre, the weights, and the step whose `far_gain` is wanted, padded for SIMD."""
    probes: bool

    @classmethod
    def of(
        cls, loss: Loss, k: int, origin: float, centre: Floats, w: Floats, probe: Floats | None
    ) -> "Accumulator":
        """The centre's last number is minus the constant."""
        vectors = aligned_zeros(3, padded(len(w)))
        vectors[:, : len(w)] = centre, w, np.zeros(len(w)) if probe is None else probe
        return cls(loss, k, origin, len(w), vectors, probe is not None)

    def sums(self, whitening: Floats | None, curved: bool, batch: Batch) -> Sequence[Floats]:
        """Return the cost and `far_gain`, the gradient, and the Hessian of the whitened rows."""
        width, size, count = self.width, padded(self.width), len(batch.scores)
        by_blas = curved and (whitening is not None or width > _SHORT)
        rows = aligned_zeros(_BLOCK if by_blas else _CACHED if curved else _FEW, size)
        sums = np.zeros(2)
        gradient, tiles = np.zeros(size), aligned_zeros(size * (curved and not by_blas), size)
        fixed = self, batch, rows, np.empty((4, _FEW)), gradient, tiles, sums
        add = _add_rows.bind(*fixed, then=(0, 0))
        if not by_blas:
            add(0, count)
            upper = np.triu(tiles[:width, :width])
            return sums, gradient[:width], upper + np.triu(upper, 1).T if curved else upper
        hessian = np.zeros((width if whitening is None else whitening.shape[1],) * 2)
        for start in range(0, count, _BLOCK):
            add(start, min(start + _BLOCK, count))
            part = rows[: count - start, :width]
            part = part if whitening is None else part @ whitening
            hessian += part.T @ part
        return sums, gradient[:width], hessian


@inline
def _load_row(x: Floats, centre: Floats, w: Floats, z: Floats) -> float:
    """Write x and then zeros, less the centre, to z. Return w·z."""
    whole, products = len(x) & -LANES, zeros_like(w)
    for j in range(0, whole, LANES):
        lanes = load(x, j) - load(centre, j)
        store(z, j, lanes)
        products = products + lanes * load(w, j)
    lanes = load_rest(x, whole) - load(centre, whole)
    store(z, whole, lanes)
    return float(total(products + lanes * load(w, whole)))


@kernel
def _add_rows(
    accumulator: Accumulator,
    batch: Batch,
    block: Floats,
    numbers: Floats,
    gradient: Floats,
    tiles: Floats,
    sums: Floats,
    start: int,
    stop: int,
) -> None:
    """Add to the sums and the gradient. If `block` has room, put each √(Wρ)·z there in turn."""
    centre, w, probe = accumulator.vectors[0], accumulator.vectors[1], accumulator.vectors[2]
    scores, targets, slopes, curvatures = numbers[0], numbers[1], numbers[2], numbers[3]
    curved, cost = len(block) > _FEW, 0.0
    for first in range(start, stop, _FEW):
        filled = (first - start) % len(block) + min(_FEW, stop - first)
        rows = block[(first - start) % len(block) : filled]
        weights = batch.row_weights[first:]
        for r in range(len(rows)):  # a row to leave out may hold NaN, so the centre stands in
            x = batch.rows.row(first + r).values if weights[r] else centre[: accumulator.width - 1]
            scores[r] = _load_row(x, centre, w, rows[r]) + batch.offset(first + r)
            targets[r] = batch.targets[first + r, accumulator.k] - accumulator.origin
        for r in range(len(rows)):
            own, slope, curvature = accumulator.loss.expanded(scores[r], targets[r])
            cost += weights[r] * own if weights[r] else 0.0
            slopes[r] = weights[r] * slope if weights[r] else 0.0
            curvatures[r] = weights[r] * curvature if weights[r] else 0.0
        _add_weighted_sum(rows, slopes, gradient)
        for r in range(len(rows) if accumulator.probes else 0):
            move = dot(probe, rows[r])
            sums[1] += curvatures[r] * move**2 if abs(move) > 0.1 else 0.0
        for r in range(len(rows) if curved else 0):
            root = math.sqrt(curvatures[r])
            for j in range(0, len(w), LANES):
                store(rows[r], j, root * load(rows[r], j))
        if filled == len(block) or first + _FEW >= stop:
            add_outer_products(block[:filled], tiles)
    sums[0] += cost


@inline
def _add_weighted_sum(rows: Floats, shares: Floats, to: Floats) -> None:
    for j in range(0, len(to), LANES):
        weighted = zeros_like(to)
        for r in range(len(rows)):
            weighted = weighted + shares[r] * load(rows[r], j)
        store(to, j, load(to, j) + weighted)


@noinline
def add_outer_products(rows: Floats, sums: Floats) -> None:
    """Add Σ z·zᵀ, on and above the diagonal. A tile of four rows stays in registers."""
    for j in range(0, len(sums), LANES):
        for i in range(0, j + LANES, 4):
            a = b = c = d = zeros_like(sums[0])
            for r in range(len(rows)):
                x, z = load(rows[r], j), rows[r, np.uint64(i) :]
                a, b, c, d = a + z[0] * x, b + z[1] * x, c + z[2] * x, d + z[3] * x
            for k, tile_row in enumerate((a, b, c, d)):
                store(sums[i + k], j, load(sums[i + k], j) + tile_row)
