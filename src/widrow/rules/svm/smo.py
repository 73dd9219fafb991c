"""Sequential minimal optimisation, with the second-order selection of Fan, Chen and Lin (2005)."""

from dataclasses import dataclass

import numpy as np

from widrow.arrays import Floats, Integers
from widrow.jit import Record, inline, kernel, noinline
from widrow.rules.kernel_methods.functions import Metric, as_blocks, in_whole_blocks
from widrow.rules.svm.dual import Dual, Solver

CACHE_BYTES = 2**27
FOREMOST = 1_000
"""The least number of rows that a working set takes from each end."""
_ROUGHLY = 0.3
"""A working set is solved down to this share of the whole problem's violation."""
_GROWTH = 1.1
"""Of each working set over the last, so that a problem which they don't suit soon outgrows them."""
_STEPS = 200
"""Between two looks at which rows are still in play."""
_SHRINK = 0.6
"""Shrinking empties the cache, so it waits until no more than this share of the rows is left."""
_PLACE = 2**24 - 1


class SMO(Solver):
    """Moves two rows' β at a time. Rows that seem settled are left out, and checked at the end.

    While very many are unsettled, it moves only a *working set*: the worst, and those on the
    margin. They stay in the processor's cache, and the others catch up in one sweep.
    """

    def __init__(self, metric: Metric, rows: Floats) -> None:
        self._metric, self._rows, self._diagonal = metric, rows, metric.diagonal(rows)
        width = in_whole_blocks(len(rows))
        self._memory = np.empty(max(min(CACHE_BYTES // 8, width * width), 2 * width))

    def improve(self, dual: Dual, tolerance: float, work: float) -> bool:
        count = max(FOREMOST, len(self._rows) // 12)
        while (violation := dual.violation()) > tolerance and work > 0:
            active, goal = dual.unsettled(), tolerance
            if active.sum() > 3 * count:
                active &= dual.foremost(count) | dual.free()
                goal, count = max(tolerance, _ROUGHLY * violation), int(_GROWTH * count)
            work -= self._shrinking_run(dual, np.flatnonzero(active), goal, work)
        return dual.violation() <= tolerance

    def gram(self, places: Integers, others: Integers) -> Floats:
        return self._metric.matrix(self._rows[places], self._rows[others])

    def patience(self) -> float:
        return 200.0 * len(self._rows) ** 2

    def _shrinking_run(self, dual: Dual, active: Integers, tolerance: float, work: float) -> float:
        """Solve for ever fewer of these rows, then update the others. Return the work."""
        resting = [(np.delete(np.arange(len(dual.beta)), active), dual.beta.copy())]
        spent = len(dual.beta) + 1e5
        while True:
            part = dual.part(active)
            pairs, steps = self._pairs(active, part), max(_STEPS, 200_000 // len(active))
            run = _run.bind(pairs, then=(steps, tolerance))
            while not (is_done := run(steps, tolerance) or spent > work):
                spent += 2 * steps * (len(active) + 50)
                if (unsettled := part.unsettled()).mean() < _SHRINK:
                    break
            dual.take(active, part)
            if is_done or not unsettled.any():
                return spent + sum(self._catch_up(dual, *rest) for rest in resting)
            resting.append((active[~unsettled], dual.beta.copy()))
            active = active[unsettled]

    def _catch_up(self, dual: Dual, places: Integers, beta: Floats) -> float:
        """Update residuals that were last right at this β. Return the work."""
        moved = np.flatnonzero(change := dual.beta - beta)
        rows = self._rows
        dual.residuals[places] -= self._metric.sums(rows[places], rows[moved], change[moved])
        return 2.0 * len(places) * len(moved)

    def _pairs(self, active: Integers, part: Dual) -> "Pairs":
        rows, width = self._rows[active], in_whole_blocks(len(active))
        slots = min(len(self._memory) // width, width)
        cache = self._memory[: slots * width].reshape(slots, width)
        books = np.full(len(rows), -1), np.full(slots, -1), np.zeros(slots + 1, np.int64)
        columns = Columns(self._metric, rows, as_blocks(rows), cache, *books)
        return Pairs(part, columns, self._diagonal[active])


@dataclass
class Columns(Record):
    """The columns of K, of which a cache keeps those that were used last."""

    metric: Metric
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
            self.metric.compare(self.rows[i], self.blocks, len(self.rows), self.cache[oldest])
        self.last_used[-1] += 1
        self.last_used[self.slots[i]] = self.last_used[-1]
        return int(self.slots[i])


@inline
def _ranked(value: float, place: int) -> int:
    """Return a whole number that sorts as `value` does, to eight digits, and ends in `set_weights`.

    The greatest of these names the best row, and unlike a search for that row it vectorises.
    """
    bits = np.float64(value).view(np.int64)
    return int(((bits ^ (2**63 - 1) if bits < 0 else bits) & ~_PLACE) | place)


@dataclass
class Pairs(Record):
    dual: Dual
    columns: Columns
    diagonal: Floats

    @inline
    def extremes(self, middle: float) -> tuple[int, int]:
        """Return the rows of the greatest rise and the least fall, which are about `middle`."""
        r, up, down = self.dual.residuals, self.dual.up, self.dual.down
        top = bottom = -(2**63 - 1)
        for t in range(len(r)):
            top = max(top, _ranked((r[t] - middle) + up[t], t))
            bottom = max(bottom, _ranked((middle - r[t]) - down[t], t))
        return top & _PLACE, bottom & _PLACE

    @inline
    def partner(self, i: int, column: Floats) -> int:
        """Return the row whose fall gains most, beside row i's rise."""
        r, down, diagonal, best = self.dual.residuals, self.dual.down, self.diagonal, 0
        rise, own = r[i] + self.dual.up[i], diagonal[i] * (1 + 1e-12) + 1e-300
        for t in range(len(r)):
            slope = max(rise - r[t] - down[t], 0.0)
            best = max(best, _ranked(slope * slope / abs(own + diagonal[t] - 2 * column[t]), t))
        return best & _PLACE

    @inline
    def step_pair(self, i: int) -> None:
        dual, cache = self.dual, self.columns.cache
        first = cache[self.columns.slot(i)]
        j = self.partner(i, first)
        second, r = cache[self.columns.slot(j)], dual.residuals
        curvature = abs(self.diagonal[i] * (1 + 1e-12) + 1e-300 + self.diagonal[j] - 2 * first[j])
        step = (r[i] + dual.up[i] - r[j] - dual.down[j]) / curvature
        step = min(step, dual.limit(i, 1.0) - dual.beta[i], dual.beta[j] - dual.limit(j, -1.0))
        rise, fall = dual.move(i, step), dual.move(j, -step)
        for t in range(len(r)):
            r[t] -= rise * first[t] + fall * second[t]

    @inline
    def step_alone(self, i: int, slope: float) -> None:
        column, r = self.columns.cache[self.columns.slot(i)], self.dual.residuals
        change = self.dual.move(i, slope / (self.diagonal[i] + 1e-100))
        for t in range(len(r)):
            r[t] -= change * column[t]


@kernel
def _run(pairs: Pairs, steps: int, tolerance: float) -> bool:
    """Take up to so many steps. Return whether the rows are within `tolerance`."""
    dual, middle = pairs.dual, 0.0
    for _ in range(steps):
        i, j = pairs.extremes(middle)
        rise, fall = dual.residuals[i] + dual.up[i], dual.residuals[j] + dual.down[j]
        if not dual.has_bias:
            rise, fall = max(rise, 0.0), min(fall, 0.0)
        if not rise - fall > 0.99 * tolerance:
            return True
        if dual.has_bias:
            pairs.step_pair(i)
        else:
            pairs.step_alone(i if rise > -fall else j, rise if rise > -fall else fall)
        middle = (rise + fall) / 2 if abs(rise + fall) < np.inf else middle
    return False
