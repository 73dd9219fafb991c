"""A loss over all the rows of a fit, with its derivatives in well-conditioned coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from widrow.arrays import Floats
from widrow.jit import Record, inline, kernel, noinline
from widrow.jit.simd import LANES, aligned_zeros, load, load_rest, padded, store, total, zeros_like
from widrow.linalg.qr import joined_r_factor, r_factor
from widrow.losses import Loss
from widrow.rules.core.rows import Batch, inner
from widrow.rules.core.shards import Shards, added
from widrow.rules.rls.batch import column_blocks

_TAME = 1e3
"""Up to this condition number, a Hessian may be summed before it is whitened."""


class Sums(NamedTuple):
    cost: float
    descent: Floats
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
    is_tame: bool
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
        is_tame = not rank or singular[0, 0] < _TAME * singular[-1, 0]
        to_weights = (directions * inverses / singular).T
        return Whitening(to_weights, directions * lengths * singular, is_tame, rank >= varying)

    def at(
        self,
        k: int,
        basis: Whitening,
        w: Floats,
        *,
        curved: bool = False,
        step: Floats | None = None,
    ) -> Sums:
        """Evaluate output k at coordinates w."""
        B, centre = np.roll(basis.to_weights, -1, 0), np.append(self.centre[1:], -self.constant)
        probe = None if step is None else B @ step
        place = Place.of(self.loss, k, self.origins[k], centre, B @ w, probe)
        work = partial(place.sums, None if basis.is_tame else B, curved)
        sums, descent, hessian = self.rows.fold(work, added)
        hessian = B.T @ hessian @ B if curved and basis.is_tame else hessian
        return Sums(sums[0], descent @ B, hessian, sums[1])


def _triangle(constant: float, centre: Floats, batch: Batch) -> Floats:
    pairs = column_blocks(batch, constant, centre, np.empty(0))
    parts = (np.multiply(part, np.sqrt(weights), out=part) for part, weights in pairs)
    return r_factor(parts, len(centre))


def _deviations(centre: Floats, batch: Batch) -> Floats:
    pairs = column_blocks(batch, 0.0, centre, np.empty(0))
    return reduce(np.add, (np.array([z @ w, np.abs(z) @ w, (z * z) @ w]) for z, w in pairs))


# One pass over dense rows at given weights: their cost, its descent and its Hessian.
#
# A few rows at a time go through three short loops. In one long loop, each row would wait on its
# own product, then on the loss, and then on the sums.

_FEW = 16
_BLOCK = 32 * _FEW
"""The rows of one product for the Hessian."""
_SHORT = 128
"""On rows no longer than this, BLAS spends half its time packing them."""


@dataclass
class Place(Record):
    """Output k's weights on the centred features and then, so that those align, the constant."""

    loss: Loss
    k: int
    origin: float
    width: int
    vectors: Floats
    """The centre, the weights, and the step whose `far_gain` is wanted, in whole lanes."""
    probes: bool

    @classmethod
    def of(
        cls, loss: Loss, k: int, origin: float, centre: Floats, w: Floats, probe: Floats | None
    ) -> "Place":
        """The centre's last number is minus the constant."""
        vectors = aligned_zeros(3, padded(len(w)))
        vectors[:, : len(w)] = centre, w, np.zeros(len(w)) if probe is None else probe
        return cls(loss, k, origin, len(w), vectors, probe is not None)

    def sums(self, whitening: Floats | None, curved: bool, batch: Batch) -> Sequence[Floats]:
        """Return the cost and `far_gain`, the descent, and the Hessian of the whitened rows."""
        width, size, count = self.width, padded(self.width), len(batch.scores)
        by_blas = curved and (whitening is not None or width > _SHORT)
        rows, sums = aligned_zeros(_BLOCK if curved else _FEW, size), np.zeros(2)
        descent, tiles = np.zeros(size), aligned_zeros(size * (curved and not by_blas), size)
        fixed = self, batch, rows, np.empty((4, _FEW)), descent, tiles, sums
        add = _add_rows.bind(*fixed, then=(0, 0))
        if not by_blas:
            add(0, count)
            upper = np.triu(tiles[:width, :width])
            return sums, descent[:width], upper + np.triu(upper, 1).T if curved else upper
        hessian = np.zeros((width if whitening is None else whitening.shape[1],) * 2)
        for start in range(0, count, _BLOCK):
            add(start, min(start + _BLOCK, count))
            part = rows[: count - start, :width]
            part = part if whitening is None else part @ whitening
            hessian += part.T @ part
        return sums, descent[:width], hessian


@inline
def _stage(x: Floats, centre: Floats, w: Floats, z: Floats) -> float:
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
    place: Place,
    batch: Batch,
    block: Floats,
    numbers: Floats,
    descent: Floats,
    tiles: Floats,
    sums: Floats,
    start: int,
    stop: int,
) -> None:
    """Add to the sums and the descent. If `block` has room, put each √(Wρ)·z there in turn."""
    centre, w, probe = place.vectors[0], place.vectors[1], place.vectors[2]
    scores, targets, slopes, curvatures = numbers[0], numbers[1], numbers[2], numbers[3]
    curved, cost = len(block) > _FEW, 0.0
    for first in range(start, stop, _FEW):
        filled = (first - start) % len(block) + min(_FEW, stop - first)
        rows = block[(first - start) % len(block) : filled]
        weights = batch.row_weights[first:]
        for r in range(len(rows)):  # a row to leave out may hold NaN, so the centre stands in
            x = batch.rows.row(first + r).values if weights[r] else centre[: place.width - 1]
            scores[r] = _stage(x, centre, w, rows[r])
            targets[r] = batch.targets[first + r, place.k] - place.origin
        for r in range(len(rows)):
            own, slope, curvature = place.loss.expanded(scores[r], targets[r])
            cost += weights[r] * own if weights[r] else 0.0
            slopes[r] = weights[r] * slope if weights[r] else 0.0
            curvatures[r] = weights[r] * curvature if weights[r] else 0.0
        _add_blend(rows, slopes, descent)
        for r in range(len(rows) if place.probes else 0):
            move = inner(probe, rows[r])
            sums[1] += curvatures[r] * move**2 if abs(move) > 0.1 else 0.0
        for r in range(len(rows) if curved else 0):
            root = math.sqrt(curvatures[r])
            for j in range(0, len(w), LANES):
                store(rows[r], j, root * load(rows[r], j))
        if filled == len(block) or first + _FEW >= stop:
            _add_tiles(block[:filled], tiles)
    sums[0] += cost


@inline
def _add_blend(rows: Floats, shares: Floats, to: Floats) -> None:
    for j in range(0, len(to), LANES):
        blend = zeros_like(to)
        for r in range(len(rows)):
            blend = blend + shares[r] * load(rows[r], j)
        store(to, j, load(to, j) + blend)


@noinline
def _add_tiles(rows: Floats, sums: Floats) -> None:
    """Add Σ z·zᵀ, on and above the diagonal. A tile of eight rows stays in registers."""
    for j in range(0, len(sums), LANES):
        for i in range(0, j + LANES, LANES):
            a = b = c = d = e = f = g = h = zeros_like(sums[0])
            for r in range(len(rows)):
                x, z = load(rows[r], j), rows[r, np.uint64(i) :]
                a, b, c, d = a + z[0] * x, b + z[1] * x, c + z[2] * x, d + z[3] * x
                e, f, g, h = e + z[4] * x, f + z[5] * x, g + z[6] * x, h + z[7] * x
            for k, tile_row in enumerate((a, b, c, d, e, f, g, h)):
                store(sums[i + k], j, load(sums[i + k], j) + tile_row)
