"""The genetic search: differential evolution (DE/rand/1/bin), with self-adapting rates (jDE)."""

import math

import numpy as np

from widrow.arrays import Floats
from widrow.optimize.objective import Objective
from widrow.optimize.result import History, Stop


class DifferentialEvolution:
    """Points in a box. In each generation every member has a child, which replaces it if no worse.

    A child crosses its parent with a mutant: one other member, plus a multiple of the difference
    between two more. So mutations shrink as the population gathers, in any units. Each member
    carries its own rates of mutation and crossover, and good rates live on with their children.
    """

    def __init__(
        self, objective: Objective, low: Floats, high: Floats, start: Floats | None, seed: int
    ) -> None:
        self._objective, self._low, self._high = objective, low, high
        self._random = np.random.default_rng(seed)
        count = min(70 + 4 * len(low), 200)
        # A Latin hypercube: each of `count` slices of each axis gets one member.
        slices = self._random.permuted(np.tile(np.arange(count), (len(low), 1)), axis=1).T
        shares = (slices + self._random.random(slices.shape)) / count
        self._members = np.clip(low + shares * (high - low), low, high)
        if start is not None:
            self._members[0] = start
        self._values = self._evaluate(self._members)
        self._rates = self._fresh_rates()

    def evolve(self, history: History, max_generations: int) -> Stop:
        """Breed until the members agree, adding each generation's best to the history."""
        finite = self._values[self._values < math.inf]
        typical = np.median(finite) if len(finite) else math.inf
        for _ in range(max_generations):
            self._breed()
            history.add(*self.best())
            best, spread = self._values.min(), np.ptp(self._values)
            # As in a local search, 1 stands in for f's scale only if that asks for more.
            if spread < 1e-6 * min(typical - best, 1.0) or (
                spread <= 1e-13 * abs(best) and best < typical
            ):
                return Stop("The population gathered at one minimum.", converged=True)
        return Stop(
            f"The population had not gathered after {max_generations:,} generations, so there may"
            " be a lower minimum. Raise `max_iterations`, or narrow the `bounds`."
        )

    def first(self) -> tuple[Floats, float]:
        """Return the first member and its value: before any breeding, the start."""
        return self._members[0].copy(), float(self._values[0])

    def best(self) -> tuple[Floats, float]:
        fittest = self._values.argmin()
        return self._members[fittest].copy(), float(self._values[fittest])

    def _breed(self) -> None:
        random, parents = self._random, self._members
        count, size = parents.shape
        rates = np.where(random.random((count, 2)) < 0.1, self._fresh_rates(), self._rates)
        others = np.argpartition(random.random((count, count)) + np.eye(count), (0, 1, 2))[:, :3]
        base, plus, minus = parents[others.T]
        mutants = base + rates[:, :1] * (plus - minus)
        crosses = random.random((count, size)) < rates[:, 1:]
        crosses[np.arange(count), random.integers(size, size=count)] = True
        children = np.where(crosses, mutants, parents)
        inside = np.clip(children, self._low, self._high)
        children = np.where(children == inside, children, (parents + inside) / 2)
        values = self._evaluate(children)
        wins = values <= self._values
        parents[wins], self._values[wins], self._rates[wins] = (
            children[wins],
            values[wins],
            rates[wins],
        )

    def _fresh_rates(self) -> Floats:
        """Return each member's multiple for a mutation, and its chance of crossing each axis."""
        return self._random.uniform((0.1, 0.0), 1.0, (len(self._members), 2))

    def _evaluate(self, points: Floats) -> Floats:
        return np.array([self._objective.value(x) for x in points])
