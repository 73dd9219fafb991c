"""RLS on a filter, and `fit`, against LAPACK on the matrix of delays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.signal import butter, lfilter

import widrow as wd
from tests.models.filters.naive import delayed
from tests.samples import assert_same, signal


def lstsq(x, d, taps, weights=1.0):
    roots = np.sqrt(np.where(np.isnan(d), 0, weights))
    return np.linalg.lstsq(delayed(x, taps) * roots[:, None], np.nan_to_num(d) * roots)[0]


@given(
    taps=st.integers(1, 12),
    channels=st.integers(1, 2),
    dtype=st.sampled_from([float, complex]),
    forgetting=st.sampled_from([1, 0.999, 0.95]),
    seed=st.integers(0, 999),
)
def test_rls_is_exact_once_the_line_has_filled_twice(taps, channels, dtype, forgetting, seed):
    x, d, _ = signal(80, taps, dtype, channels, seed=seed)
    run = wd.Filter(taps, wd.RLS(forgetting=forgetting)).learn(x, d, history=True)
    for n in range(2 * taps * channels + 8, 80, 7):
        w = lstsq(x[:n], d[:n], taps, forgetting ** np.arange(n)[::-1])
        assert_same(run.weights[n - 1].ravel(), w, 1e-8)
        assert_same(run.prediction[n], delayed(x, taps)[n] @ w, 1e-8)


def test_rls_is_the_textbooks_recursion():
    x, d, _ = signal(1500, 8, complex)
    w, P, outputs = np.zeros(8, complex), 1e4 * np.eye(8), []
    for row, target in zip(delayed(x, 8), d, strict=True):
        outputs.append(w @ row)
        g = P @ row.conj()
        c = 0.98 + (row @ g).real
        w, P = w + g * (target - outputs[-1]) / c, (P - np.outer(g, g.conj()) / c) / 0.98
        P = (P + P.conj().T) / 2
    got = wd.Filter(8, wd.RLS(forgetting=0.98)).learn(x, d).prediction
    assert_same(got[500:], outputs[500:])


@pytest.mark.parametrize("seed", range(10))
def test_rls_makes_no_wild_output_at_an_onset(seed):
    x, _, response = signal(9000, 32, channels=2, seed=seed)
    x[:500, 1], x[1000:8000] = 0, 0
    d = delayed(x, 32) @ response.ravel() + 0.05 * np.random.default_rng(seed).normal(size=9000)
    assert abs(wd.Filter(32, wd.RLS(forgetting=0.99)).learn(x, d).error).max() < 8


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_rls_recovers_after_silence_and_a_pure_tone(dtype):
    model, lull = wd.Filter(8, wd.RLS(forgetting=0.99)), 2_000_000
    x, d, response = signal(1500, 8, dtype)
    model.learn(x, -d)
    noise = 0.05 * np.random.default_rng(1).normal(size=lull)
    for quiet in np.zeros(lull), np.sin(0.3 * np.arange(lull)):
        heard = lfilter(-response, 1, quiet) + noise
        run = model.learn(quiet.astype(dtype), heard.astype(dtype))
        assert abs(run.error[8:]).max() < 1
        assert abs(model.weights).max() < 10
    fresh = wd.Filter(8, wd.RLS(forgetting=0.99))
    errors = [each.learn(x, lfilter(response, 1, x).astype(dtype)).error for each in (model, fresh)]
    assert_same(errors[0][1300:], errors[1][1300:], 1e-4)


def test_rls_converges_after_a_lull_as_fast_as_a_fresh_filter():
    x, d, response = signal(1000, 8)
    tone = np.r_[np.zeros(200_000), np.sin(0.3 * np.arange(200_000)), np.zeros(8)]
    model, fresh = (wd.Filter(8, wd.RLS(forgetting=0.99)) for _ in range(2))
    model.learn(tone, lfilter(response, 1, tone))
    for part in slice(0, 30), slice(30, 100), slice(100, 1000):
        gaps = [each.learn(x[part], d[part]) and each.weights - response for each in (model, fresh)]
        assert np.linalg.norm(gaps[0]) < 1.5 * np.linalg.norm(gaps[1])


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_rls_shares_out_channels_that_are_the_same(dtype):
    x, d, response = signal(3000, 4, dtype)
    model = wd.Filter(4, wd.RLS())
    assert model.learn(np.c_[x, 0.3 * x, 0 * x], d).error[100:].std() < 0.055
    assert abs(model.weights).max() < 1e-4 / np.finfo(np.float32).eps  # or it has fitted rounding
    assert_same(model.weights[0] + 0.3 * model.weights[1], response, 0.01)


@given(
    taps=st.integers(1, 20),
    channels=st.integers(1, 3),
    dtype=st.sampled_from([float, complex]),
    weights=st.sampled_from([[1], [1, 2, 0, 0.5], [0] * 30 + [1] * 99]),
    seed=st.integers(0, 99),
)
def test_fit_is_the_least_squares_filter(taps, channels, dtype, weights, seed):
    x, d, _ = signal(300, taps, dtype, channels, seed=seed)
    d[40:45], weights = np.nan, np.resize(weights, 300)
    model, w = (
        wd.Filter(taps, "NLMS()").fit(x, d, sample_weight=weights),
        lstsq(x, d, taps, weights),
    )
    assert_same(model.weights.ravel(), w, 1e-11)
    errors = (d - delayed(x, taps) @ w)[(weights > 0) & ~np.isnan(d)]
    assert (model.rows_seen, model.fit_result.converged) == (len(errors), True)
    assert model.metrics["mae"] == pytest.approx(abs(errors).mean())


def test_fit_keeps_its_digits_on_narrow_input_longer_than_a_frame():
    x, _, response = signal(20_000, 24)
    x = lfilter(*butter(3, 0.1), x)
    assert_same(wd.Filter(24).fit(x, lfilter(response, 1, x)).weights, response, 1e-8)


def test_fit_leaves_a_tap_that_no_target_sees_at_zero():
    x, d = np.eye(100)[0], np.r_[np.nan, 0.5, 0.25, np.zeros(97)]
    assert_same(wd.Filter(3).fit(x, d).weights, [0, 0.5, 0.25], 1e-5)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_fit_takes_small_weights_for_a_tone_whose_loud_part_has_no_targets(noise):
    x = np.sin(0.1 * np.arange(5000)) * np.repeat([1, 1e-4], 2500)
    d = lfilter([1, 0.5, 0.25], 1, x) + 1e-4 * noise * signal(5000, 1)[0]
    d[:2600] = np.nan
    assert_same(wd.Filter(64, "NLMS()").fit(x, d).weights, lstsq(x, d, 64), 1e-2)


@pytest.mark.parametrize(("offset", "taps"), [(1e6, 3), (1e6j, 32), (1e7, 8)])
def test_fit_sees_past_an_offset(offset, taps):
    x, _, response = signal(5000, taps)
    d = lfilter(response, 1, x + offset)
    d[:taps] = np.nan
    model = wd.Filter(taps).fit(x + offset, d)
    assert_same(model.weights, response, 1e-14 * abs(offset))
    assert model.fit_result.converged


def test_a_fit_that_stalls_says_so():
    x, d, _ = signal(5000, 4)
    d[:64] = np.nan
    with pytest.warns(wd.Notice, match="stopped short"):
        model = wd.Filter(64).fit(lfilter(*butter(6, 0.1), x), d)
    assert not model.fit_result.converged


def test_fit_takes_small_weights_where_the_input_leaves_them_open():
    x, d, _ = signal(500, 3)
    both = np.c_[x, x, 0 * x]
    assert_same(wd.Filter(3, "NLMS()").fit(both, d).weights.ravel(), lstsq(both, d, 3), 1e-3)
    assert_same(wd.Filter(9).fit(x[:4], d[:4]).weights, lstsq(x[:4], d[:4], 9), 1e-3)


@pytest.mark.parametrize("dtype", [float, complex])
def test_rls_after_fit_is_least_squares_over_all_the_samples(dtype):
    x, d, _ = signal(400, 5, dtype, 2)
    model = wd.Filter(5, wd.RLS()).fit(x[:300], d[:300])
    model.learn(x[300:], d[300:])
    assert_same(model.weights.ravel(), lstsq(x, d, 5))


@pytest.mark.parametrize(
    "rule",
    [
        "Auto()",
        "NLMS()",
        "RLS(half_life=50)",
        "AffineProjection()",
        "FrequencyLMS()",
        "ImplicitSGD()",
    ],
)
def test_learning_goes_on_from_the_fit(rule):
    x, d, response = signal(2100, 5)
    model = wd.Filter(5, rule)
    model.learn(x[:50], -d[:50])
    assert_same(model.fit(x[:2000], d[:2000]).weights, response, 0.01)
    assert abs(model.learn(x[2000:], d[2000:]).error).max() < 0.3


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("opening", [1, np.nan])
def test_the_default_fit_has_a_bias(dtype, opening):
    x, d, _ = signal(300, 5, dtype, 2)
    d = (d + 7) * np.r_[np.full(4, opening), np.ones(296)]
    model, is_given = wd.Filter(5).fit(x, d), ~np.isnan(d)
    expected = np.linalg.lstsq(np.c_[delayed(x, 5), np.ones(300)][is_given], d[is_given])[0]
    assert_same(np.append(model.weights, model.bias), expected)
    assert_same(model.predict(np.zeros((5, 2)))[-1], expected[-1])


@pytest.mark.parametrize("rule", [None, "NLMS()", "RLS()", "Newton(Huber(1))"])
@pytest.mark.parametrize("kind", ["excerpt", "impulse", "step"])
def test_fit_is_exact_whatever_came_before_the_signal(rule, kind):
    noise, _, response = signal(3000, 12)
    running = lfilter(*butter(4, 0.2), noise)
    x, start = {"excerpt": (running, 999), "impulse": (np.eye(99)[0], 0), "step": (np.ones(99), 0)}[
        kind
    ]
    model = wd.Filter(12, rule).fit(x[start:], lfilter(response, 1, x)[start:])
    assert_same(np.append(model.weights, model.bias), [*response, 0], 1e-7)
    assert model.rows_seen == len(x) - start - 11 * (kind == "excerpt")


def test_fit_finds_a_noisy_excerpt_with_large_offsets():
    x, d, response = signal(5000, 8)
    model = wd.Filter(8).fit(x[100:] + 1e6, d[100:] - 3e5)
    assert_same(model.weights, response, 0.005)
    assert (
        abs(model.learn(x[:99] + 1e6, d[:99] - 3e5, sample_weight=np.zeros(99)).error[8:]).max()
        < 0.3
    )


@pytest.mark.parametrize(
    ("rule", "l2"),
    [
        (wd.SGD(0.01, wd.Huber(0.1)), 0),
        (wd.SGD(0.01, wd.Huber(0.1), l2=0.05), 0.05),
        (wd.NLMS(0.5, wd.Correntropy(0.3)), 0),
        (wd.SGD(0.01, wd.Quartic()), 0),
        (wd.SGD(0.01, l2=0.3), 0.3),
        (wd.RLS(l2=40), 0.1),
    ],
    ids=str,
)
def test_fit_minimises_the_rules_loss_and_penalty(rule, l2):
    x, d, response = signal(400, 3)
    d[7::25] += 20 * np.sign(x[7::25])
    rows, loss = delayed(x, 3), getattr(rule, "loss", None) or wd.Squared()

    def cost(w):
        return np.mean(list(map(loss.cost, rows @ w, d))) + l2 / 2 * w @ w

    model = wd.Filter(3, rule).fit(x, d)
    assert_same(model.weights, minimize(cost, response, method="Nelder-Mead", tol=1e-9).x, 1e-5)
    assert model.fit_result.converged


def test_fit_under_absolute_loss_is_the_linear_programs_optimum():
    x, d, _ = signal(200, 3)
    d[7::25] += 20
    rows, eye = delayed(x, 3), np.eye(200)
    bounds = [(None, None)] * 3 + [(0, None)] * 400
    best = linprog(np.r_[0, 0, 0, np.ones(400)], None, None, np.c_[rows, eye, -eye], d, bounds)
    assert_same(wd.Filter(3, wd.SGD(0.01, wd.Absolute())).fit(x, d).weights, best.x[:3], 1e-3)
