"""Search directions: steepest descent, Newton, BFGS and L-BFGS.

g, H    the gradient and the Hessian
s, y    the last step, and the change in g that it made
sy      s·y, which is positive where f is convex along s
"""

from collections import deque

import numpy as np

from widrow.arrays import Floats, Mask
from widrow.optimize.objective import Objective, Point
from widrow.optimize.result import Stop


class Direction:
    """Turns the gradient into a descent direction, and learns from the steps that follow."""

    length = 1.0
    """The multiple of a proposal to try first."""
    longest = 1.0
    """The multiple within which the minimum is thought to lie."""
    needs_restarts = False
    """Whether it keeps the scaling of its last restart, which therefore goes out of date."""

    def restart(self, curvatures: Floats) -> None:
        """Forget what was learned, and take these positive numbers for the diagonal of H."""
        self._curvatures = curvatures

    def propose(self, point: Point, free: Mask) -> Floats:
        """Return the direction's entries for the variables that no bound holds."""
        raise NotImplementedError

    def learn(self, s: Floats, y: Floats) -> None:
        """Note that a step of s changed the gradient by y."""


class Steepest(Direction):
    """-∇f. With `rescales`, axes whose curvatures differ a thousandfold get units of their own."""

    def __init__(self, *, rescales: bool) -> None:
        self.needs_restarts, self.longest = rescales, 0.0
        self._short_lengths: deque[float] = deque(maxlen=5)

    def restart(self, curvatures: Floats) -> None:
        softest = curvatures.min()
        is_scaled = self.needs_restarts and curvatures.max() > 1e3 * softest
        self._curvatures = curvatures if is_scaled else np.ones(len(curvatures))
        self.length = 1.0 if is_scaled else 1 / softest
        self.longest = max(self.longest, self.length)
        self._short_lengths.clear()

    def propose(self, point: Point, free: Mask) -> Floats:
        return -(point.gradient / self._curvatures)[free]

    def learn(self, s: Floats, y: Floats) -> None:
        """Choose between Barzilai and Borwein's two lengths. Short steps make long ones safe."""
        if (sy := s @ y) > 0:
            long, short = s @ (self._curvatures * s) / sy, sy / (y @ (y / self._curvatures))
            self._short_lengths.append(float(short))
            is_mixed = self.needs_restarts and short < 0.8 * long
            self.length = float(min(self._short_lengths) if is_mixed else long)
            self.longest = max(self.longest, float(long))


class NewtonDirection(Direction):
    """-H⁻¹∇f. If `guarded`, H's eigenvalues are made positive, so that the way is always down."""

    def __init__(self, objective: Objective, *, guarded: bool) -> None:
        self._objective, self._guarded = objective, guarded

    def propose(self, point: Point, free: Mask) -> Floats:
        hessian, gradient = self._objective.hessian(point)[np.ix_(free, free)], point.gradient[free]
        if not self._guarded:
            try:
                step = np.linalg.solve(hessian, gradient) if gradient.any() else gradient
            except np.linalg.LinAlgError:
                raise Stop("Newton's step diverged: the Hessian is singular here.") from None
            return -np.asarray(step, np.float64)
        floor = 1e-14 if self._objective.knows_hessian else 1e-8
        return -_positive_inverse(hessian, self._curvatures[free], floor, floor) @ gradient


class BFGS(Direction):
    """-G∇f, where G is an estimate of H⁻¹ that each step corrects, so that G·y = s."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def restart(self, curvatures: Floats) -> None:
        hessian = self._objective.rough_hessian()
        self._inverse = (
            np.diag(1 / curvatures)
            if hessian is None
            else _positive_inverse(hessian, curvatures, 1e-5, 1.0)
        )

    def propose(self, point: Point, free: Mask) -> Floats:
        direction = -self._inverse @ (point.gradient * free)
        if not free.all():  # the inverse of a block of H is a Schur complement in H⁻¹
            held = self._inverse[:, ~free]
            units = np.sqrt(np.abs(held[~free].diagonal()))
            if np.isfinite(block := held[~free] / units / units[:, None]).all():
                pull = np.linalg.lstsq(block, direction[~free] / units)[0] / units
                direction -= held @ pull
        return direction[free]

    def learn(self, s: Floats, y: Floats) -> None:
        self._inverse = bfgs_update(self._inverse, s, y)


def bfgs_update(inverse: Floats, s: Floats, y: Floats) -> Floats:
    """Return (I - s·yᵀ/sy)·G·(I - y·sᵀ/sy) + s·sᵀ/sy, or G itself unless sy is positive."""
    if not (sy := s @ y) > 0:
        return inverse
    predicted = inverse @ y
    half = np.outer(s * (1 + y @ predicted / sy) / 2 - predicted, s / sy)
    return inverse + (half + half.T)


class LimitedBFGS(Direction):
    """L-BFGS, by the two-loop recursion. Time and memory are linear in the variables."""

    def restart(self, curvatures: Floats) -> None:
        super().restart(curvatures)
        self._steps: deque[tuple[Floats, Floats]] = deque(maxlen=15)

    def propose(self, point: Point, free: Mask) -> Floats:
        kept = slice(None) if free.all() else free
        pairs = ((s[kept], y[kept]) for s, y in self._steps)
        steps = [(s, y, sy) for s, y in pairs if (sy := s @ y) > 0]
        direction, initial, alphas = -point.gradient[kept], 1 / self._curvatures[kept], []
        for s, y, sy in reversed(steps):
            alphas.append(s @ direction / sy)
            direction -= alphas[-1] * y
        if steps:
            _, y, sy = steps[-1]
            initial *= sy / (y @ (initial * y))
        direction *= initial
        for s, y, sy in steps:
            direction += (alphas.pop() - y @ direction / sy) * s
        return direction

    def learn(self, s: Floats, y: Floats) -> None:
        self._steps.append((s, y))


def _positive_inverse(hessian: Floats, curvatures: Floats, floor: float, instead: float) -> Floats:
    """Invert H with its eigenvalues' signs dropped, in units that make its diagonal 1.

    Eigenvalues below `floor` are only the error in H, and `instead` takes their place.
    """
    diagonal = np.abs(hessian.diagonal())
    units = np.sqrt(np.where(diagonal > 0, diagonal, curvatures))
    if not np.isfinite(scaled := hessian / units / units[:, None]).all():
        return np.diag(1 / curvatures)
    scaled += np.diag(diagonal == 0)
    eigenvalues, axes = np.linalg.eigh(scaled)
    sizes, axes = np.abs(eigenvalues), axes / units[:, None]
    inverse: Floats = axes / np.where(sizes > floor, sizes, instead) @ axes.T
    return inverse
