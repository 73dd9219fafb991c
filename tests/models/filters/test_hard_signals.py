"""Fades and sweeps, on which the equations alone blow up, and what must not be taken for them."""

import numpy as np
import pytest
from scipy.signal import butter, chirp, fftconvolve, lfilter, sosfilt

import widrow as wd
from tests.models.filters.naive import FAMILY
from tests.samples import assert_same

NORMALIZED = ["NLMS()", "PNLMS()", "AffineProjection()", "Auto()", "FrequencyLMS()"]


def heard(x):
    """Return x through a short path, with noise at -40 dB."""
    echo = lfilter([1, 0.5, 0.25], 1, x)
    return echo + 0.01 * echo.std() * np.random.default_rng(1).normal(size=len(x))


def from_rest():
    return sosfilt(butter(8, 0.05, output="sos"), np.random.default_rng(0).normal(size=20_000))


def fading_in():
    x = lfilter(*butter(3, 0.1), np.random.default_rng(0).normal(size=20_100))[100:]
    return x * np.sin(np.pi / 2 * np.minimum(np.arange(20_000) / 1600, 1)) ** 2


@pytest.mark.parametrize(
    ("rule", "make"),
    [*((rule, from_rest) for rule in NORMALIZED), *((rule, fading_in) for rule in NORMALIZED[:4])],
)
def test_the_noise_of_a_faint_opening_is_dropped(rule, make):
    d = heard(x := make())
    error = wd.Filter(64, rule).learn(x, d).error
    assert abs(error).max() < 2 * abs(d).max()
    assert error[10_000:].std() < 0.03 * d.std()


@pytest.mark.parametrize("rule", NORMALIZED)
def test_cuts_and_units_make_no_difference_to_a_fade(rule, tmp_path):
    d = heard(x := from_rest())
    model, got = wd.Filter(64, rule), []
    for part in np.split(np.arange(2000), [1, 3, 6, 21, 50, 51, 333]):
        got += model.learn(1e9 * x[part], 1e-3 * d[part]).prediction.tolist()
        model.save(tmp_path / "filter")
        model = wd.load(tmp_path / "filter")
    assert_same(1e3 * np.array(got), wd.Filter(64, rule).learn(x[:2000], d[:2000]).prediction, 1e-6)


def test_the_textbooks_rule_keeps_the_noise_of_a_fade():
    d = heard(x := from_rest()[:500])
    assert_same(
        wd.Filter(8, "NLMS(floor=0)").learn(x, d).prediction, FAMILY["NLMS(floor=0)"](x, d, 8)[0]
    )


def test_a_fade_does_not_hide_a_divergence():
    d = heard(x := fading_in())
    with pytest.raises(wd.DivergenceError):
        wd.Filter(4, wd.NLMS()).learn(x, d, sample_weight=np.full(len(x), 10))


@pytest.mark.parametrize("pole", [0, 0.99])
@pytest.mark.parametrize("taps", [1, 4, 200])
def test_nlms_is_its_equation_on_steady_input_whatever_the_target(taps, pole):
    for seed in range(10):
        x, unrelated = np.random.default_rng(seed).normal(size=(2, 1000))
        x, d = lfilter([1], [1, -pole], x)[700:], unrelated[:300]
        x[0] = x.std()  # a first sample that is tiny by chance would be a quiet opening
        assert_same(
            wd.Filter(taps, "NLMS()").learn(x, d).prediction, FAMILY["NLMS()"](x, d, taps)[0]
        )


@pytest.mark.parametrize("rule", NORMALIZED)
def test_a_tiny_first_sample_gives_no_spike(rule):
    x, d = np.random.default_rng(0).normal(size=(2, 300))
    x[0] *= 1e-9
    assert abs(wd.Filter(4, rule).learn(x, d).prediction).max() < 3 * abs(d).max()


@pytest.mark.parametrize("rule", [*NORMALIZED, "RLS()"])
@pytest.mark.parametrize("quiet", [1e-2, 1e-4, 1e-18])
def test_a_leap_after_a_quiet_opening_gives_no_spike(rule, quiet):
    x = np.random.default_rng(0).normal(size=3000) * np.repeat([quiet, 1, 1], 1000)
    d = heard(x)
    error = wd.Filter(16, rule).learn(x, d).error
    assert abs(error).max() < 2 * abs(d).max()
    assert error[2000:].std() < 0.03 * d.std()


@pytest.mark.parametrize("rule", NORMALIZED)
def test_good_weights_are_kept_when_the_input_leaps(rule):
    x = np.random.default_rng(0).normal(size=3000) * np.repeat([1, 1, 1000], 1000)
    d = lfilter([1, 0.5, 0.25], 1, x)
    assert abs(wd.Filter(4, rule).learn(x, d).error[2000:]).max() < 1e-5 * abs(d).max()


@pytest.mark.parametrize("rule", ["RLS()", "RLS(forgetting=0.999)"])
@pytest.mark.parametrize("taps", [8, 64])
def test_rls_settles_at_once_on_a_signal_that_rises_from_rest(rule, taps):
    d = heard(x := from_rest())[:2000]
    error = wd.Filter(taps, rule).learn(x[:2000], d).error
    assert abs(error).max() < 0.2 * abs(d).max()
    assert error[200:].std() < 0.013 * d.std()


@pytest.mark.parametrize("dtype", [float, np.float32, complex])
def test_frequency_lms_is_stable_on_a_swept_sine(dtype):
    x = chirp(np.arange(320_000) / 16_000, 20, 20, 7000)
    path = np.random.default_rng(0).normal(size=1024) * np.exp(-np.arange(1024) / 256)
    d = fftconvolve(x, path)[: len(x)]
    error = wd.Filter(1024, wd.FrequencyLMS()).learn(x.astype(dtype), d.astype(dtype)).error
    assert error[160_000:].std() < d[160_000:].std()


@pytest.mark.parametrize("pole", [0, 0.95])
def test_frequency_lms_is_its_equation_on_broad_input(pole):
    x, unrelated = np.random.default_rng(0).normal(size=(2, 5000))
    x = lfilter([1], [1, -pole], x)
    for d in heard(x), unrelated:
        expected = FAMILY["FrequencyLMS(block_size=4)"](x, d, 64, size=64)[0]
        assert_same(wd.Filter(64, wd.FrequencyLMS(block_size=64)).learn(x, d).prediction, expected)
