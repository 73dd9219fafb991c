"""From a raw row to the network's inputs.

A number gives its squashed standard score, and two piecewise-linear bases on its rank, of 6 and
32 intervals; or a flag if it is missing. A level, a word or a number that recurs picks an
embedding. On a stream, a row also has a *context*: the latest targets, and how far each number is
from its running mean.

Each of those parts of each column is multiplied by a gate, for automatic relevance determination.
As a heuristic, the gates descend the loss only on rows that the network has not yet learned, so
they close on whatever it merely memorises.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widrow.arrays import Floats, Integers, Mask
from widrow.jit import Record, elements, inline, noinline
from widrow.persist.schema import saved
from widrow.rules.auto.memory import FIXED_POINT, RECENT_TARGETS, Memory
from widrow.rules.auto.network import UNITS, Network
from widrow.rules.auto.numbers import Codes, Quantiles, Shorts, Singles, f32, squash
from widrow.rules.core.learner import RawLayout
from widrow.rules.core.replay import Random
from widrow.rules.core.rows import Row

_COARSE, _FINE = 6, 32
# The rows of the first layer: the bias, a flag for the context, the recent targets, and then these
# for each number in turn.
FIRST_NUMBER_ROW = 2 + RECENT_TARGETS
_SCORE_ROW, _DEVIATION_ROW, _MISSING_ROW, _COARSE_ROW = range(4)
_FINE_ROW = _COARSE_ROW + _COARSE + 1
ROWS_PER_NUMBER = _FINE_ROW + _FINE + 1
# Gate 0 is idle. Number j and source j of indicators share the next GATES_PER_COLUMN·j onward.
_SCORE_GATE, _COARSE_GATE, _FINE_GATE, _CODE_GATE, _DEVIATION_GATE, _LEVEL_GATE = range(1, 7)
GATES_PER_COLUMN = 6
_GATE_STEP, _GATE_MEMORY, _LEAST_GATE, _MOST_GATE = 0.005, 200, 0.1, 3.0
_MOST_CODES, _MOST_LEVELS = 6_144, 20_480
_LEVEL_ROOM = 512
"""Room for levels grows by so many at a time, so that a new one seldom moves the tables."""
_MEAN_RATE, _DEVIATION_GAIN = 0.05, 3.0


@dataclass(init=False)
class Encoder(Record):
    """`load` a row to the memory's spare slot, `store` it if it is learned, and `encode` slots."""

    memory: Memory = field(metadata=saved("memory"))
    quantiles: Quantiles = field(metadata=saved("quantiles"))
    codes: Codes = field(metadata=saved("codes"))
    last_values: Floats = field(metadata=saved("last_values"))
    mean_offsets: Floats = field(metadata=saved("mean_offsets"))
    """Each number's running mean, less its last value."""
    embedding_of: Shorts = field(metadata=saved("feature_embeddings"))
    """Of each feature that is an indicator, or 0 until a learned row has had it."""
    gate_of: NDArray[np.int32] = field(metadata=saved("embedding_gates"))
    level_of: Shorts = field(metadata=saved("embedding_levels"))
    """Of each embedding: how many levels and words came before it."""
    counters: Integers = field(metadata=saved("counters"))
    codes_seen, levels_seen, gate_steps = elements("counters", 3)
    gates: Singles = field(metadata=saved("gates"))
    gate_powers: Singles = field(metadata=saved("gate_powers"))
    most_codes: int
    _roles: NDArray[np.int32]
    """Of each feature: its place among the numbers, or the complement of its source's."""
    _scores: Singles
    """The squashed scores of the row that was last encoded."""
    _plain_scores: Singles
    _ranks: Singles
    _gate_gradients: Singles
    _code_slots: Integers
    """Where `codes` holds each number of the loaded row, or would."""

    def __init__(self, layout: RawLayout, capacity: int) -> None:
        self._roles, numbers = layout.roles, int(layout.roles.max(initial=-1)) + 1
        indicators, sources = len(layout.roles) - numbers, -int(layout.roles.min(initial=0))
        self.memory = Memory(capacity, numbers, layout.indicators_per_row)
        self.quantiles, self.codes = Quantiles(numbers), Codes(numbers)
        self.last_values, self.mean_offsets = np.zeros((2, numbers))
        self.most_codes = min(1_024 * numbers, _MOST_CODES)
        embeddings = 1 + self.most_codes + min(indicators + -indicators % _LEVEL_ROOM, _MOST_LEVELS)
        self.embedding_of = np.zeros(len(layout.roles), np.int16)
        self.gate_of, self.level_of = np.zeros(embeddings, np.int32), np.zeros(embeddings, np.int16)
        self.counters, self._scores = np.zeros(3, np.int64), np.zeros(numbers, f32)
        self._code_slots = np.zeros(numbers, np.int64)
        self._plain_scores, self._ranks = np.zeros((2, numbers), f32)
        self.gates = np.ones(1 + GATES_PER_COLUMN * max(numbers, sources), f32)
        self.gate_powers, self._gate_gradients = np.zeros((2, len(self.gates)), f32)

    def new_network(self, outputs: int, seed: int, curvature: float) -> Network:
        numbers, levels = len(self._scores), self.memory.levels.shape[1]
        tables = FIRST_NUMBER_ROW + ROWS_PER_NUMBER * numbers, len(self.gate_of)
        entries = FIRST_NUMBER_ROW + 6 * numbers, numbers + levels
        return Network(tables, entries, outputs, seed, curvature)

    @inline
    def load(self, x: Row) -> None:
        """Put a row in the spare slot. What no learned row has had is left out."""
        memory, slot, count = self.memory, self.memory.capacity, 0
        memory.numbers[slot, :], memory.levels[slot, :] = 0.0, 0
        for entry in range(len(x.values)):
            feature, value = x.feature(entry), x.values[entry]
            if self._roles[feature] >= 0:
                memory.numbers[slot, self._roles[feature]] = value
            elif self.embedding_of[feature] and abs(value) > 0 and count < memory.levels.shape[1]:
                amount = math.copysign(min(math.log2(1 + abs(value)), 8.0), value)
                memory.levels[slot, count] = self.embedding_of[feature]
                memory.amounts[slot, count], count = round(amount * FIXED_POINT), count + 1
        self.look_up_numbers()

    def gates_of(self, features: Integers) -> Integers:
        """Return a gate that stands for each number and source among these features."""
        roles = np.unique(self._roles[features])
        is_number = roles >= 0
        columns = np.where(is_number, roles, ~roles)
        parts = np.where(is_number, _SCORE_GATE, _LEVEL_GATE)
        return np.asarray(GATES_PER_COLUMN * columns + parts, np.int64)

    @inline
    def load_blend(self, slot: int, donor: int, is_donated: Mask) -> None:
        """Load a remembered row, with a donor's cells in the columns whose gates are marked."""
        memory, new, count = self.memory, self.memory.capacity, 0
        for j in range(len(self._scores)):
            row = donor if is_donated[GATES_PER_COLUMN * j + _SCORE_GATE] else slot
            memory.numbers[new, j], memory.codes[new, j] = (
                memory.numbers[row, j],
                memory.codes[row, j],
            )
        memory.levels[new, :] = 0
        for donates in range(2):
            row = donor if donates else slot
            for i in range(memory.levels.shape[1]):
                level = memory.levels[row, i]
                if (
                    level
                    and is_donated[self.gate_of[level]] == donates
                    and count < memory.levels.shape[1]
                ):
                    memory.levels[new, count], memory.amounts[new, count] = (
                        level,
                        memory.amounts[row, i],
                    )
                    count += 1

    @noinline
    def look_up_numbers(self) -> None:
        memory, quantiles, slot = self.memory, self.quantiles, self.memory.capacity
        for j in range(len(self._scores)):
            x, code, deviation = memory.numbers[slot, j], 0, f32(0)
            if not math.isnan(x):
                self._code_slots[j] = self.codes.slot(j, x)
                code = self.codes.embeddings[j, self._code_slots[j]]
                mean = quantiles.score(j, self.last_values[j], self.mean_offsets[j])
                deviation = squash(quantiles.score(j, x)) - squash(mean)
            memory.codes[slot, j], memory.deviations[slot, j] = (
                code,
                np.rint(deviation * FIXED_POINT),
            )

    @inline
    def admit(self, x: Row, network: Network, random: Random) -> bool:
        """Give weights to what is new in the loaded row. Return whether it had a new level."""
        has_new = False
        for entry in range(len(x.values)):
            feature = x.feature(entry)
            is_indicator = self._roles[feature] < 0 and abs(x.values[entry]) > 0
            if is_indicator and self.embedding_of[feature] == 0:
                self.embedding_of[feature] = self.new_level(network, ~self._roles[feature])
                has_new = True
        if has_new:
            self.load(x)
        self.admit_numbers(network, random)
        return has_new

    @noinline
    def new_level(self, network: Network, source: int) -> int:
        """Return an embedding for a new level. When there is no more room, levels share them."""
        self.levels_seen += 1
        if self.levels_seen > _MOST_LEVELS:
            embedding = 1 + self.levels_seen % (network.current.used[0] - 1)
            return int(embedding)
        embedding = self.new_embedding(network, GATES_PER_COLUMN * source + _LEVEL_GATE)
        self.level_of[embedding] = self.levels_seen - 1
        return embedding

    @inline
    def new_embedding(self, network: Network, gate: int) -> int:
        embedding = int(min(network.current.used[0], len(self.gate_of) - 1))
        network.current.used[0] = network.average.used[0] = embedding + 1
        self.gate_of[embedding] = gate
        return embedding

    @noinline
    def admit_numbers(self, network: Network, random: Random) -> None:
        numbers, codes, started = self.memory.numbers[self.memory.capacity], self.codes, 0
        for j in range(len(numbers)):
            started += self.quantiles.counts[j] > 0 or not math.isnan(numbers[j])
        for j in range(len(numbers)):
            x = numbers[j]
            if math.isnan(x):
                continue
            if self.quantiles.counts[j] == 0:
                self.memory.numbers[: min(self.memory.count, self.memory.capacity), j] = math.nan
                row, self.last_values[j] = FIRST_NUMBER_ROW + ROWS_PER_NUMBER * j + _SCORE_ROW, x
                for i in range(UNITS):
                    w = (2 * random.uniform() - 1) * math.sqrt(3 / max(started, 4))
                    network.current.bases[row, i] = network.average.bases[row, i] = w
            self.quantiles.observe(j, x)
            rate = max(_MEAN_RATE, 1 / self.quantiles.counts[j])
            self.mean_offsets[j] = (1 - rate) * (self.mean_offsets[j] - (x - self.last_values[j]))
            self.last_values[j], slot = x, self._code_slots[j]
            if codes.observe(j, x, slot) and self.codes_seen < self.most_codes:
                self.codes_seen += 1
                embedding = self.new_embedding(network, GATES_PER_COLUMN * j + _CODE_GATE)
                codes.embeddings[j, slot] = self.memory.codes[self.memory.capacity, j] = embedding

    @noinline
    def encode(self, slot: int, network: Network) -> None:
        """Write a remembered row to the network's inputs, without its context."""
        memory, gates, bases, embedded = self.memory, self.gates, network.bases, network.embedded
        numbers, n, e = memory.numbers[slot], bases.put(0, 0, f32(1), 0), 0
        scores = self._plain_scores
        # Short loops with no branch let the processor work on several columns at once.
        for j in range(len(numbers)):
            scores[j] = 0 if math.isnan(numbers[j]) else self.quantiles.score(j, numbers[j])
        for j in range(len(numbers)):
            self._ranks[j] = self.quantiles.rank(j, scores[j])
        for j in range(len(numbers)):
            self._scores[j] = squash(scores[j])
        for j in range(len(numbers)):
            row, gate = FIRST_NUMBER_ROW + ROWS_PER_NUMBER * j, GATES_PER_COLUMN * j
            if math.isnan(numbers[j]) or self.quantiles.counts[j] == 0:
                n = bases.put(n, row + _MISSING_ROW, f32(1), 0) - (self.quantiles.counts[j] == 0)
                continue
            rank = self._ranks[j]
            value = f32(0.5) * self._scores[j] * gates[gate + _SCORE_GATE]
            n = bases.put(n, row + _SCORE_ROW, value, gate + _SCORE_GATE)
            n = self.put_hats(
                network, n, row + _COARSE_ROW, _COARSE, rank, 1.0, gate + _COARSE_GATE
            )
            n = self.put_hats(network, n, row + _FINE_ROW, _FINE, rank, 0.5, gate + _FINE_GATE)
            code, value = memory.codes[slot, j], f32(0.5) * gates[gate + _CODE_GATE]
            e = embedded.put(e, code, value, gate + _CODE_GATE) - (code == 0)
        for i in range(memory.levels.shape[1]):
            level = memory.levels[slot, i]
            if level == 0:
                break
            amount = f32(memory.amounts[slot, i]) * f32(1 / FIXED_POINT)
            e = embedded.put(e, level, amount * gates[self.gate_of[level]], self.gate_of[level])
        bases.count, embedded.count = n, e

    @inline
    def put_hats(
        self,
        network: Network,
        n: int,
        row: int,
        intervals: int,
        rank: np.float32,
        height: float,
        gate: int,
    ) -> int:
        """Add the two hat functions of a piecewise-linear basis that are above 0 at a rank."""
        position, top = rank * f32(intervals), f32(height) * self.gates[np.uint64(gate)]
        left = int(min(f32(intervals - 1), max(f32(0), position)))
        share = top * (position - f32(left))
        n = network.bases.put(n, row + left, top - share, gate)
        return network.bases.put(n, row + left + 1, share, gate)

    @noinline
    def add_context(self, slot: int, recent: Floats, network: Network) -> None:
        """Add the encoded row's context to the network's inputs."""
        bases = network.bases
        n = bases.put(bases.count, 1, f32(0.5), 0)
        for i in range(RECENT_TARGETS):
            n = bases.put(n, 2 + i, f32(recent[i]), 0)
        for j in range(len(self._scores)):
            row, gate = (
                FIRST_NUMBER_ROW + ROWS_PER_NUMBER * j,
                GATES_PER_COLUMN * j + _DEVIATION_GATE,
            )
            value = f32(self.deviation(slot, j)) * self.gates[gate]
            n = bases.put(n, row + _DEVIATION_ROW, value, gate) - (value == 0)
        bases.count = n

    @inline
    def deviation(self, slot: int, j: int) -> float:
        return float(self.memory.deviations[slot, j] * (_DEVIATION_GAIN / FIXED_POINT))

    @noinline
    def update_gates(self, network: Network) -> None:
        """Take an RMSprop step on the gates' logarithms, after a backward pass on an unseen row."""
        gradients, powers = self._gate_gradients, self.gate_powers
        gradients[:] = 0
        network.bases.add_gate_gradients(network.current.bases, network._delta1, gradients)
        network.embedded.add_gate_gradients(network.current.embeddings, network._delta1, gradients)
        self.gate_steps += 1
        share = f32(1 / min(self.gate_steps, _GATE_MEMORY))
        for i in range(len(powers)):
            powers[i] += share * (gradients[i] * gradients[i] + f32(1e-20) - powers[i])
            step = f32(_GATE_STEP) * gradients[i] / np.sqrt(powers[i])
            gate = self.gates[i] * (f32(1) + step + f32(0.5) * step * step)
            self.gates[i] = min(max(gate, f32(_LEAST_GATE)), f32(_MOST_GATE))

    def check_state(self, levels: int) -> None:
        memory, embeddings = self.memory, len(self.gate_of)
        self.codes.check_state()
        indices: list[tuple[Any, int]] = [
            (self.gate_of, len(self.gates)),
            (self.level_of, max(levels, 1)),
        ]
        indices += [(a, embeddings) for a in (self.embedding_of, self.codes.embeddings)]
        indices += [(memory.codes, embeddings), (memory.levels, embeddings)]
        is_sound = all(a.min(initial=0) >= 0 and a.max(initial=0) < end for a, end in indices)
        taken = np.count_nonzero(self.embedding_of)
        if not (
            is_sound and self.levels_seen == taken and min(self.counters.min(), memory.count) >= 0
        ):
            raise ValueError("an index of its inputs is out of range")
