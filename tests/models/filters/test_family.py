"""Each rule of the filter family is its equation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import widrow as wd
from tests.models.filters.naive import FAMILY, delayed
from tests.samples import assert_same, signal

TUNING_FREE = ["Auto()", "NLMS()", "PNLMS()", "AffineProjection()", "FrequencyLMS()", "RLS()"]


def with_pauses(taps, dtype, channels, seed=0):
    x, d, _ = signal(403, taps, dtype, channels, seed=seed)
    x[100:150] *= 0.01
    x[200:260] = 0
    return x, d


def check(rule, taps, dtype, channels, tolerance, seed=0):
    x, d = with_pauses(taps, dtype, channels, seed)
    model = wd.Filter(taps, rule)
    run, (outputs, weights) = model.learn(x, d), FAMILY[rule](x, d, taps)
    assert run.prediction.dtype == run.error.dtype == model.weights.dtype == dtype
    assert_same(run.prediction, outputs, tolerance)
    assert_same(run.error, d - outputs, tolerance)
    assert_same(model.weights.ravel(), weights, tolerance)


@pytest.mark.parametrize("rule", FAMILY)
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_rule_is_its_naive_loop(rule, dtype):
    for taps, channels in (5, 1), (19, 1), (7, 3):
        check(rule, taps, dtype, channels, 1e-9)


@pytest.mark.parametrize("loss", [wd.Quartic(), wd.Huber(0.3), wd.Correntropy(2)], ids=str)
@pytest.mark.parametrize("size", [0.1, 3.0])
def test_a_loss_turns_with_a_complex_error(loss, size):
    turn = np.exp(2j)
    assert loss.influence(size * turn) == pytest.approx(loss.negative_gradient(0.0, size) * turn)


@pytest.mark.parametrize(
    ("rule", "dtype"),
    [
        *((rule, np.float32) for rule in ("LMS(0.01)", "NLMS()", "FrequencyLMS(block_size=4)")),
        *((rule, np.complex64) for rule in ("SGD(0.01, l2=0.3)", "AffineProjection(3, 0.5)")),
    ],
)
def test_single_precision_is_kept(rule, dtype):
    check(rule, 19, dtype, 2, 2e-5)


@given(
    rule=st.sampled_from(["NLMS()", "SGD(0.01, l2=0.3)", "PNLMS()", "FrequencyLMS(block_size=4)"]),
    taps=st.integers(1, 40),
    channels=st.integers(1, 3),
    seed=st.integers(0, 99),
)
def test_any_length_of_line_is_the_naive_loop(rule, taps, channels, seed):
    check(rule, taps, float, channels, 1e-9, seed)


def test_a_signal_longer_than_a_span_is_the_naive_loop():
    x, d, _ = signal(3000, 1100)
    assert_same(wd.Filter(1100, "NLMS()").learn(x, d).prediction, FAMILY["NLMS()"](x, d, 1100)[0])


@pytest.mark.parametrize("response", [[1, 0.5, 0.25], [1 + 1j, 0.5j]], ids=["real", "complex"])
@pytest.mark.parametrize("rule", [*TUNING_FREE, "LMS(0.05)", "BlockLMS(0.5, 8)"])
def test_the_weights_are_lfilters(rule, response):
    x = signal(4000, 1, np.array(response).dtype)[0]
    model = wd.Filter(len(response), rule)
    model.learn(x, lfilter(response, 1, x))
    assert_same(model.weights, response)


@pytest.mark.parametrize("rule", TUNING_FREE)
@pytest.mark.parametrize("level", [1e-3, 1e-40, 1e40])
def test_a_rule_that_needs_no_tuning_ignores_the_level(rule, level):
    x, d = with_pauses(12, float, 1)
    expected = wd.Filter(12, rule).learn(x, d).prediction
    assert_same(wd.Filter(12, rule).learn(x * level, d * level).prediction / level, expected, 1e-7)


def test_a_quiet_passage_after_a_loud_one_keeps_its_digits():
    x, d, _ = signal(600, 16)
    x[:300], d[:300] = 1e9 * x[:300], 1e9 * d[:300]
    got, expected = wd.Filter(16, "NLMS(floor=0)").learn(x, d), FAMILY["NLMS(floor=0)"](x, d, 16)
    assert_same(got.prediction[320:], expected[0][320:], 1e-6)


@pytest.mark.parametrize(
    ("rule", "standardize"), [("SGD(0.01, momentum=0.5)", False), ("ImplicitSGD()", True)]
)
def test_a_rule_for_tables_learns_each_window_as_a_row(rule, standardize):
    x, d, _ = signal(300, 4, channels=2)
    model, table = wd.Filter(4, rule), wd.Regressor(rule, intercept=False, standardize=standardize)
    assert_same(model.learn(x, d).prediction, table.learn(delayed(x, 4), d).prediction)
    assert_same(model.weights.ravel(), table.weights)
