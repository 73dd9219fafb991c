"""The default filter, which chooses its own step."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import widrow as wd
from tests.models.filters.naive import delayed
from tests.samples import assert_same, signal
from tests.streams import SHARED, needs_shared


def decibels(before, after):
    return 10 * np.log10(np.sum(np.abs(before) ** 2) / np.sum(np.abs(after) ** 2))


def test_it_is_as_quick_as_a_large_step_and_as_quiet_as_a_small_one():
    x, d, response = signal(12_000, 32)
    flip = np.repeat([1, -1], 6000)
    clean = lfilter(response, 1, x) * flip

    def excess(rule):
        squares = (wd.Filter(32, rule).learn(x, d * flip).prediction - clean) ** 2
        return squares[:1000].mean(), squares[5000:6000].mean(), squares[6000:7000].mean()

    (start, settled, change), fast, slow = map(excess, [None, wd.NLMS(0.5), wd.NLMS(0.02)])
    assert start < 2 * fast[0] < slow[0] / 5
    assert settled < fast[1] / 10
    assert change < 2 * fast[2] < slow[2] / 5


@given(
    taps=st.integers(1, 20),
    channels=st.integers(1, 3),
    dtype=st.sampled_from([float, complex]),
    seed=st.integers(0, 99),
)
def test_each_output_is_that_of_the_weights_and_bias_before_it(taps, channels, dtype, seed):
    x, d, _ = signal(300, taps, dtype, channels, seed=seed)
    run = wd.Filter(taps).learn(x + 2, d - 5, history=True)
    outputs = (delayed(x + 2, taps)[1:] * run.weights[:-1].reshape(299, -1)).sum(1) + run.bias[:-1]
    assert_same(run.prediction[taps + 1 :], outputs[taps:])
    assert_same(wd.Filter(taps).learn(x + 2, d - 5).prediction, run.prediction)


@pytest.mark.parametrize("dtype", [float, complex])
def test_units_and_offsets_make_no_difference(dtype):
    x, d, _ = signal(1500, 8, dtype, 3)
    plain, moved = wd.Filter(8), wd.Filter(8)
    units, expected = np.array([1e-6, 1, 1e4]), plain.learn(x, d).prediction
    got = moved.learn((x + np.array([1e4, -3, 50])) * units, 100 * (d + 1e4)).prediction
    assert_same(got[1:] / 100 - 1e4, expected[1:], 1e-7)
    assert_same(moved.weights * units[:, None] / 100, plain.weights, 1e-7)


def test_single_precision_is_kept_beside_an_offset():
    x, d, response = signal(4000, 8, np.float32)
    model = wd.Filter(8)
    run = model.learn(x + 2048, d + 1024)
    assert run.error.dtype == model.weights.dtype == np.float32
    assert_same(model.weights, response, 0.02)
    assert run.error[2000:].std() < 0.055


def test_only_the_ratios_of_sample_weights_matter():
    x, d, _ = signal(600, 4)
    weights = np.resize([1, 0.3, 0, 0.8], 600)
    runs = [wd.Filter(4).learn(x, d, sample_weight=k * weights) for k in (1, 1e6)]
    assert_same(runs[0].prediction, runs[1].prediction)


def test_it_begins_at_the_start_that_it_is_given():
    x, _, response = signal(300, 4)
    d = lfilter(response, 1, x)
    assert_same(wd.Filter(4, start=response).learn(x, d).prediction, d)


def test_it_adds_next_to_nothing_to_an_unrelated_target():
    x, d = np.random.default_rng(0).normal(size=(2, 10_000))
    assert decibels(d, wd.Filter(32).learn(x, d).error) > -0.1


def test_a_line_enhancer_needs_no_step_size():
    tone, noise = np.sin(0.3 * np.arange(20_000)), np.random.default_rng(0).normal(0, 0.7, 20_000)
    out = wd.Filter(32).learn(np.r_[0, (tone + noise)[:-1]], tone + noise).prediction
    assert decibels(noise[10_000:], (out - tone)[10_000:]) > 10


@needs_shared
def test_noise_is_cancelled_without_harm_to_the_voice():
    import soundfile

    voice = soundfile.read(SHARED / "data/signals/speech_16k.wav")[0][:160_000]
    noise, _, response = signal(160_000, 32)
    heard = lfilter(response / np.linalg.norm(response), 1, noise * voice.std())
    assert decibels(voice, wd.Filter(32).learn(noise, voice + heard).error - voice) > 17


@needs_shared
@pytest.mark.parametrize(("rule", "least"), [(None, 5), ("NLMS()", 3), ("FrequencyLMS()", 0)])
def test_a_filter_does_not_amplify_real_calls(rule, least):
    import soundfile

    removed = []
    for path in sorted((SHARED / "data/echo").glob("*_mic.flac")):
        far_path = path.with_name(path.name.replace("_mic", "_far"))
        mic, far = (soundfile.read(each, 64_000)[0] for each in (path, far_path))
        error = wd.Filter(2048, rule).learn(far, mic).error
        assert abs(error).max() < 2.5 * abs(mic).max()
        removed.append(decibels(mic, error))
    assert np.median(removed) > least
