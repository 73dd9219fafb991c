"""Sequential minimal optimisation (SMO), with the second-order working-set selection of Fan, Chen
and Lin (2005). `dual.py` gives the symbols. Each step takes the pair

    i = argmax of the slope over I_up
    j = argmax of (slopeᵢ − slopeⱼ)²/a over I_low,  where a = Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ

and moves βᵢ up and βⱼ down by (slopeᵢ − slopeⱼ)/a, clipped to the bounds.
"""

from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, kernel, noinline
from widrow.rules.kernel_methods.functions import ScaledKernel, as_blocks, in_whole_blocks
from widrow.rules.svm.dual import Dual, Solver

CACHE_BYTES = 2**27
LEAST_WORKING_SET = 1_000
"""The least number of rows that a working set takes from each end."""
_INNER_TOLERANCE = 0.3
"""A working set is solved down to this share of the whole problem's violation."""
_GROWTH = 1.1
"""Of each working set over the last, so that a problem which they don't suit soon outgrows them."""
_STEPS = 200
"""The least number of steps between two attempts to shrink."""
_SHRINK = 0.6
"""Shrinking empties the cache, so it waits until no more than this share of the rows is left."""
_PLACE = 2**24 - 1


class SMO(Solver):
    """SMO with shrinking: rows outside the active set are left out, and checked at the end.

    While the active set is very large, a heuristic solves only for a working set: the worst
    violators and the free rows. Those fit in the processor's cache, and one sweep updates the rest.
    """

    def __init__(self, kernel_function: ScaledKernel, rows: Floats) -> None:
        self._kernel, self._rows, self._diagonal = (
            kernel_function,
            rows,
            kernel_function.diagonal(rows),
        )
        width = in_whole_blocks(len(rows))
        self._memory = np.empty(max(min(CACHE_BYTES // 8, width * width), 2 * width))

    def solve(self, dual: Dual, tolerance: float, work: float) -> bool:
        count = max(LEAST_WORKING_SET, len(self._rows) // 12)
        while (violation := dual.kkt_violation()) > tolerance and work > 0:
            active, goal = dual.active_set(), tolerance
            if active.sum() > 3 * count:
                active &= dual.working_set(count) | dual.free()
                goal, count = max(tolerance, _INNER_TOLERANCE * violation), int(_GROWTH * count)
            work -= self._shrinking_run(dual, np.flatnonzero(active), goal, work)
        return dual.kkt_violation() <= tolerance

    def gram(self, places: Integers, others: Integers) -> Floats:
        return self._kernel.gram(self._rows[places], self._rows[others])

    def work_limit(self) -> float:
        return 200.0 * len(self._rows) ** 2

    def _shrinking_run(self, dual: Dual, active: Integers, tolerance: float, work: float) -> float:
        """Solve for ever fewer of these rows, then update the others. Return the work."""
        shrunk = [(np.delete(np.arange(len(dual.beta)), active), dual.beta.copy())]
        spent = len(dual.beta) + 1e5
        while True:
            part = dual.part(active)
            pairs, steps = self._pairs(active, part), max(_STEPS, 200_000 // len(active))
            run = _run.bind(pairs, then=(steps, tolerance))
            while not (is_done := run(steps, tolerance) or spent > work):
                spent += 2 * steps * (len(active) + 50)
                if (stays := part.active_set()).mean() < _SHRINK:
                    break
            dual.take(active, part)
            if is_done or not stays.any():
                return spent + sum(self._unshrink(dual, *rest) for rest in shrunk)
            shrunk.append((active[~stays], dual.beta.copy()))
            active = active[stays]

    def _unshrink(self, dual: Dual, places: Integers, beta: Floats) -> float:
        """Update residuals that were last right at this β. Return the work."""
        moved = np.flatnonzero(change := dual.beta - beta)
        rows = self._rows
        dual.residuals[places] -= self._kernel.weighted_sums(
            rows[places], rows[moved], change[moved]
        )
        return 2.0 * len(places) * len(moved)

    def _pairs(self, active: Integers, part: Dual) -> "PairStep":
        rows, width = self._rows[active], in_whole_blocks(len(active))
        slots = min(len(self._memory) // width, width)
        cache = self._memory[: slots * width].reshape(slots, width)
        books = np.full(len(rows), -1), np.full(slots, -1), np.zeros(slots + 1, np.int64)
        columns = KernelCache(self._kernel, rows, as_blocks(rows), cache, *books)
        return PairStep(part, columns, self._diagonal[active])


@dataclass
class KernelCache(Record):
    """A least-recently-used cache of the columns of K."""

    kernel_function: ScaledKernel
    rows: Floats
    blocks: Floats
    cache: Floats
    slots: Integers
    """Of each row in the cache, or -1."""
    owners: Integers
    last_used: Integers
    """For each slot, and then the clock."""

    @noinline
    def slot(self, i: int) -> int:
        """Return where column i is. The column that was asked for before it stays too."""
        if self.slots[i] < 0:
            oldest = 0
            for slot in range(len(self.owners)):
                oldest = slot if self.last_used[slot] < self.last_used[oldest] else oldest
            if self.owners[oldest] >= 0:
                self.slots[self.owners[oldest]] = -1
            self.slots[i], self.owners[oldest] = oldest, i
            self.kernel_function.evaluate(
                self.rows[i], self.blocks, len(self.rows), self.cache[oldest]
            )
        self.last_used[-1] += 1
        self.last_used[self.slots[i]] = self.last_used[-1]
        return int(self.slots[i])


@inline
def _sort_key(value: float, place: int) -> int:
    """Return a whole number that sorts as `value` does, to eight digits, and ends in `place`.

    The greatest of these names the best row, and unlike a search for that row it vectorises.
    """
    bits = np.float64(value).view(np.int64)
    return int(((bits ^ (2**63 - 1) if bits < 0 else bits) & ~_PLACE) | place)


@dataclass
class PairStep(Record):
    """The selection and the step, on the active rows."""

    dual: Dual
    columns: KernelCache
    diagonal: Floats

    @inline
    def maximal_violating_pair(self, middle: float) -> tuple[int, int]:
        """Return the rows at m(α) and M(α). Subtracting `middle`, near both, keeps digits."""
        r, up, down = self.dual.residuals, self.dual.up, self.dual.down
        top = bottom = -(2**63 - 1)
        for t in range(len(r)):
            top = max(top, _sort_key((r[t] - middle) + up[t], t))
            bottom = max(bottom, _sort_key((middle - r[t]) - down[t], t))
        return top & _PLACE, bottom & _PLACE

    @inline
    def second_order_partner(self, i: int, column: Floats) -> int:
        """Return the row j whose step with row i gains most."""
        r, down, diagonal, best = self.dual.residuals, self.dual.down, self.diagonal, 0
        m_up, own = r[i] + self.dual.up[i], diagonal[i] * (1 + 1e-12) + 1e-300
        for t in range(len(r)):
            gap = max(m_up - r[t] - down[t], 0.0)
            best = max(best, _sort_key(gap * gap / abs(own + diagonal[t] - 2 * column[t]), t))
        return best & _PLACE

    @inline
    def step_pair(self, i: int) -> None:
        dual, cache = self.dual, self.columns.cache
        first = cache[self.columns.slot(i)]
        j = self.second_order_partner(i, first)
        second, r = cache[self.columns.slot(j)], dual.residuals
        # The curvature is the header's a. The tiny terms keep it positive for equal rows.
        curvature = abs(self.diagonal[i] * (1 + 1e-12) + 1e-300 + self.diagonal[j] - 2 * first[j])
        step = (r[i] + dual.up[i] - r[j] - dual.down[j]) / curvature
        step = min(step, dual.limit(i, 1.0) - dual.beta[i], dual.beta[j] - dual.limit(j, -1.0))
        change_i, change_j = dual.move(i, step), dual.move(j, -step)
        for t in range(len(r)):
            r[t] -= change_i * first[t] + change_j * second[t]

    @inline
    def step_alone(self, i: int, slope: float) -> None:
        """Without a bias there is no constraint on Σβ, so one row can move by itself."""
        column, r = self.columns.cache[self.columns.slot(i)], self.dual.residuals
        change = self.dual.move(i, slope / (self.diagonal[i] + 1e-100))
        for t in range(len(r)):
            r[t] -= change * column[t]


@kernel
def _run(pairs: PairStep, steps: int, tolerance: float) -> bool:
    """Take up to so many steps. Return whether the rows are within `tolerance`."""
    dual, middle = pairs.dual, 0.0
    for _ in range(steps):
        i, i_low = pairs.maximal_violating_pair(middle)
        m_up, m_low = dual.residuals[i] + dual.up[i], dual.residuals[i_low] + dual.down[i_low]
        if not dual.has_bias:
            m_up, m_low = max(m_up, 0.0), min(m_low, 0.0)
        if not m_up - m_low > 0.99 * tolerance:
            return True
        if dual.has_bias:
            pairs.step_pair(i)
        else:
            pairs.step_alone(i if m_up > -m_low else i_low, m_up if m_up > -m_low else m_low)
        middle = (m_up + m_low) / 2 if abs(m_up + m_low) < np.inf else middle
    return False
