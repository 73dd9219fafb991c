"""A kernel means the same, interpreted or compiled."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

import widrow as wd
from tests.samples import (
    ALL_RULES,
    RULE_TEXTS,
    assert_same,
    assert_same_model,
    model_for,
    signal,
    table,
)
from widrow.jit import Element, Record, elements, inline, kernel, simd, unrolled
from widrow.jit.kernels import forcing
from widrow.jit.simd import add_product, load, store, zeros_like


@pytest.fixture(params=[False, True], ids=["interpreted", "compiled"])
def _either_way(request):
    with forcing(compiled=request.param):
        yield


either_way = pytest.mark.usefixtures("_either_way")


@dataclass
class Numbers(Record):
    zero: float
    single: np.ndarray


@kernel
def misbehave(numbers, huge, out):
    out[0], out[1], out[2] = 1 / numbers.zero, 0.0 / float(len(out) - len(out)), huge**3.0
    out[3], out[4], out[5] = math.exp(huge), math.sqrt(-huge), math.log(numbers.zero)
    out[6], out[7] = numbers.single[0] * 1e30, (-huge) ** 0.5
    return len(out), out[0] > 0, out[6]


@either_way
def test_arithmetic_gives_inf_and_nan_and_widens_a_single():
    out, inf, nan = np.empty(8), math.inf, math.nan
    result = misbehave(Numbers(0.0, np.float32([2.0**100])), 1e200, out)
    np.testing.assert_array_equal(out, [inf, nan, inf, inf, nan, -inf, 2.0**100 * 1e30, nan])
    assert [type(value) for value in result] == [int, bool, float]


class View(NamedTuple):
    numbers: np.ndarray
    last = Element("numbers", 2)


@dataclass
class Mean(Record):
    sums: np.ndarray
    count, total = elements("sums", 2)

    @inline
    def add(self, x):
        self.count += 1
        self.total += x
        View(self.sums).last = x


@dataclass
class Peak(Record):
    factor: int
    peaks: np.ndarray
    peak = Element("peaks", 0)

    @inline
    def add(self, x):
        self.peak = max(self.peak, self.factor * x)


@dataclass
class Chain(Record):
    parts: tuple
    gain: float

    @inline
    def add(self, x):
        for part in unrolled(self.parts):
            part.add(self.gain * x)


@kernel
def add_all(chain, values):
    for i in range(len(values)):
        chain.add(values[i])


@either_way
def test_a_record_holds_a_tuple_of_records_that_name_their_elements():
    mean, peak = Mean(np.zeros(3)), Peak(10, np.zeros(1, np.int64))
    add_all(Chain((mean, peak), 2.0), np.array([1.0, 5.0, 3.0]))
    assert (mean.count, mean.total, View(mean.sums).last, peak.peak) == (3, 18, 6, 100)


@kernel
def dot_twice_as_exactly(a, b, out):
    high = low = zeros_like(a)
    for j in range(0, len(a), 8):
        high, low = add_product(high, low, load(a, j), load(b, j))
    store(out, 0, high)
    store(out, 8, low)


@either_way
@pytest.mark.parametrize("scale", [1.0, 1e305])
def test_double_double_sums_are_exact_to_thirty_digits(scale):
    (a, b), out = np.random.default_rng(0).normal(size=(2, 64)), np.empty(16)
    dot_twice_as_exactly(a := a * scale, b := b / scale, out)
    exact = sum(Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True))
    assert abs(sum(map(Fraction, out)) - exact) < 1e-28


def test_interpreted_code_checks_bounds():
    with forcing(compiled=False):
        with pytest.raises(IndexError):
            add_all(Chain((Mean(np.zeros(2)),), 1.0), np.ones(1))
        with pytest.raises(IndexError, match="8 lanes from index 8"):
            dot_twice_as_exactly(np.ones(15), np.ones(15), np.empty(16))
        with pytest.raises(IndexError):
            simd.store(np.empty(16), -8, np.ones(8))


def both_ways(work):
    with forcing(compiled=False):
        interpreted = work()
    with forcing(compiled=True):
        return interpreted, work()


@pytest.mark.compiles
@pytest.mark.parametrize("rule", RULE_TEXTS)
@pytest.mark.parametrize("task", ["number", "many classes"])
def test_every_rule_agrees_on_a_table(task, rule):
    def work():
        model = model_for(task, rule)
        return model, model.learn(*table(task, 120)).prediction

    (model, got), (twin, expected) = both_ways(work)
    tolerance = 1e-5 if rule == "Auto()" else 1e-8  # its network is in single precision
    assert_same(got, expected, tolerance)
    assert_same_model(model, twin, tolerance)


@pytest.mark.compiles
@pytest.mark.parametrize("rule", sorted({*ALL_RULES} - {*RULE_TEXTS} | {"NLMS()", "RLS()"}))
@pytest.mark.parametrize("dtype", [float, complex])
def test_every_filter_agrees(rule, dtype):
    x, y, _ = signal(200, 11, dtype)
    got, expected = both_ways(lambda: wd.Filter(11, rule).learn(x, y).prediction)
    assert_same(got, expected)
