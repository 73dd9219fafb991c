"""The hum remover, on signals whose clean part is known."""

import pickle

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import widrow as wd
from tests.scenes import needs_shared, scenes
from widrow.errors import Notice
from widrow.signal.hum import RecordingHumRemover

RATE = 500


def hum(seconds, rate=RATE, mains=50):
    """Up to three harmonics that drift by 0.1 Hz and 20%."""
    t = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(mains + 0.1 * np.sin(t / 4)) / rate
    harmonics = [k for k in (1, 2, 3) if k * mains <= rate / 2 - 2]
    return sum((1 + 0.2 * np.sin(t / 3 + k)) * np.cos(k * phase + k**2) / k for k in harmonics)


def noise(shape, seed=0):
    return 0.03 * np.random.default_rng(seed).standard_normal(shape)


def decibels(before, after):
    return 10 * np.log10(np.mean(before**2) / np.mean(after**2))


def in_blocks(remover, blocks):
    return np.concatenate([*map(remover.process, blocks), remover.flush()])


@needs_shared
@pytest.mark.parametrize("mains", [50, 60])
@pytest.mark.parametrize(("name", "least"), [("hum", 28), ("buzz", 22)])
def test_the_scenes_are_cleaned_with_no_settings(name, least, mains):
    for seed in range(2):
        scene = getattr(scenes(), name)(seed, mains)
        assert scene.score(wd.dehum(scene.signal, scene.rate)) > least


@needs_shared
@pytest.mark.parametrize("name", ["speech_16k", "echo_far", "echo_mic", "noise_dishes_16k"])
def test_recordings_without_audible_hum_are_nearly_unchanged(name):
    signal, rate = soundfile.read(scenes().DATA / f"{name}.wav")
    assert np.std(wd.dehum(signal, rate) - signal) < 0.01 * np.std(signal)


@pytest.mark.parametrize(
    ("rate", "mains", "told"),
    [
        (128, 50, None),
        (128, 60, None),
        (250, 60, None),
        (499.7, 50, None),
        (192_000, 60, None),
        (1000, 16.7, 16.7),
        (8000, 400, 400),
    ],
)
def test_hum_is_removed_from_the_first_second_to_the_last_at_any_rate(rate, mains, told):
    added = hum(12, rate, mains)
    clean = noise(len(added))
    left = wd.dehum(clean + added, rate, mains=told) - clean
    assert min(decibels(added, second) for second in np.array_split(left, 12)) > 30


@pytest.mark.parametrize("seconds", [2, 2.5, 3.9, 10, 10.002])
def test_a_short_signal_is_clean_throughout(seconds):
    added = hum(seconds)
    assert decibels(added, wd.dehum(added, RATE)) > 35


def test_pure_hum_is_not_confused_by_its_own_leakage():
    t = np.arange(20 * 8000) / 8000
    added = np.cos(2 * np.pi * (50 * t + 0.5 * np.sin(t / 5))) * (1 + 0.3 * np.sin(t / 4))
    assert decibels(added, wd.dehum(added, 8000)) > 45


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda h, late: h * late, id="starts"),
        pytest.param(lambda h, late: h * ~late, id="stops"),
        pytest.param(lambda h, late: np.where(late, -h, h), id="is spliced"),
        pytest.param(lambda h, late: np.where(late, h, h / 5), id="grows"),
        pytest.param(lambda h, late: np.where(late, hum(25, mains=60), h), id="moves to 60 Hz"),
    ],
)
def test_hum_that_changes_midway_is_caught_within_two_seconds(change):
    steady = hum(25)
    t, clean = np.arange(len(steady)) / RATE, noise(len(steady))
    left = wd.dehum(clean + change(steady, t > 15.3), RATE) - clean
    assert decibels(steady, left[(t < 14) | (t > 17.3)]) > 30


def test_long_digital_silence_stays_silent_and_hum_after_it_is_removed():
    added = hum(10)
    cleaned = wd.dehum(np.concatenate([added, np.zeros(600 * RATE), added]), RATE)
    assert not cleaned[11 * RATE : -11 * RATE].any()
    assert decibels(added, cleaned[-8 * RATE :]) > 35


def scale(rate=4000):
    """Two octaves from G1, each note held for two seconds."""
    t = np.arange(2 * rate) / rate
    notes = 49 * 2 ** (np.arange(24) / 12)
    return np.concatenate(
        [sum(np.sin(2 * np.pi * f * k * t) / k for k in (1, 2, 3)) for f in notes]
    )


@pytest.mark.parametrize(
    "signal",
    [
        pytest.param(noise(60 * 4000), id="noise"),
        pytest.param(np.zeros(20_000), id="silence"),
        pytest.param(np.full(20_000, 0.1), id="constant"),
        pytest.param(scale() + noise(48 * 4000), id="held notes"),
        pytest.param(np.rint(9000 * np.sin(np.arange(20_000) * np.pi * 0.35)), id="rounded tone"),
    ],
)
def test_a_signal_without_hum_is_unchanged(signal):
    np.testing.assert_array_equal(wd.dehum(signal, 4000), signal)


@pytest.mark.parametrize(("gain", "offset"), [(1e-200, 0), (1e90, 0), (1, 1e6)])
def test_level_and_offset_do_not_matter(gain, offset):
    signal = hum(12) + noise(12 * RATE)
    cleaned = wd.dehum(gain * signal + offset, RATE)
    np.testing.assert_allclose((cleaned - offset) / gain, wd.dehum(signal, RATE), atol=1e-7)


def test_a_leap_in_level_leaves_the_output_finite_and_clean():
    added = hum(30)
    cleaned = wd.dehum(added * np.repeat([1e-99, 1e99], 15 * RATE), RATE)
    assert np.isfinite(cleaned).all()
    assert decibels(added, cleaned[20 * RATE :] / 1e99) > 35


def test_each_channel_is_cleaned_on_its_own():
    signal = noise((12 * RATE, 3)) + np.column_stack([hum(12), hum(12, mains=60), 0 * hum(12)])
    alone = np.column_stack([wd.dehum(channel, RATE) for channel in signal.T])
    np.testing.assert_array_equal(wd.dehum(signal, RATE), alone)


@pytest.mark.parametrize(
    ("given", "returned"), [(np.float32, np.float32), (np.int16, float), (float, float)]
)
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_shape_and_precision_are_kept_and_the_input_is_not_touched(given, returned, shape):
    signal = (17_000 * hum(4)).astype(given).reshape(shape)
    signal.flags.writeable = False
    cleaned = wd.dehum(signal, RATE)
    assert (cleaned.shape, cleaned.dtype) == (signal.shape, returned)
    np.testing.assert_allclose(cleaned, wd.dehum(signal.astype(float), RATE), atol=0.01)


@pytest.mark.parametrize("kind", [wd.HumRemover, RecordingHumRemover])
@given(cuts=st.lists(st.integers(0, 13 * RATE), max_size=12), saved=st.integers(0, 12))
def test_cuts_and_pickling_do_not_matter(kind, cuts, saved):
    signal = noise((13 * RATE, 2)) + np.column_stack([hum(13), hum(13) * (np.arange(6500) > 2600)])
    blocks, remover = np.split(signal, sorted(cuts)), kind(RATE)
    first = [remover.process(block) for block in blocks[:saved]]
    rest = in_blocks(pickle.loads(pickle.dumps(remover)), blocks[saved:])
    whole = in_blocks(kind(RATE), [signal])
    np.testing.assert_allclose(np.concatenate([*first, rest]), whole, rtol=0, atol=1e-12)


def test_the_live_remover_has_no_delay_and_reports_the_frequency():
    signal, remover = np.sin(2 * np.pi * 60.2 * np.arange(5 * RATE) / RATE), wd.HumRemover(RATE)
    assert (remover.latency, remover.frequency, len(remover.process([]))) == (0, None, 0)
    cleaned = np.concatenate([remover.process([sample]) for sample in signal])
    np.testing.assert_array_equal(cleaned[: 2 * RATE], signal[: 2 * RATE])
    assert decibels(signal, cleaned[2 * RATE :]) > 50
    assert remover.frequency == pytest.approx(60.2, abs=0.005)
    remover.process(noise(20 * RATE))
    assert remover.frequency is None


def test_a_stream_after_a_flush_starts_afresh():
    remover, signal = wd.HumRemover(RATE), hum(4, mains=60)
    in_blocks(remover, [np.column_stack([hum(5), hum(5)])])
    np.testing.assert_array_equal(remover.process(signal), wd.HumRemover(RATE).process(signal))


def test_hindsight_removes_more_than_the_live_remover():
    added, clean = hum(30), noise(30 * RATE)
    live, whole = wd.HumRemover(RATE).process(clean + added), wd.dehum(clean + added, RATE)
    assert decibels((live - clean)[5 * RATE :], (whole - clean)[5 * RATE :]) > 4


def test_memory_is_flat():
    remover, signal = wd.HumRemover(RATE), hum(300)
    remover.process(signal[: 5 * RATE])
    size = len(pickle.dumps(remover))
    remover.process(signal[5 * RATE :])
    assert len(pickle.dumps(remover)) < 1.01 * size


@pytest.mark.parametrize(
    ("block", "words"),
    [([0.0, np.inf], "row 1.*inf"), ([1j], "complex"), (np.ones((4, 2)), r"\(n,\).*same channels")],
)
def test_a_bad_block_leaves_the_remover_as_it_was(block, words):
    signal, remover = hum(6), wd.HumRemover(RATE)
    first = remover.process(signal[:1700])
    with pytest.raises(wd.InputError, match=words):
        remover.process(block)
    cleaned = np.concatenate([first, remover.process(signal[1700:])])
    np.testing.assert_array_equal(cleaned, wd.HumRemover(RATE).process(signal))


@pytest.mark.parametrize("seconds", [0, 1.9])
def test_a_signal_too_short_to_search_is_returned_with_a_notice(seconds):
    with pytest.warns(Notice, match="takes 2 s"):
        np.testing.assert_array_equal(wd.dehum(hum(seconds), RATE), hum(seconds))


def test_a_rate_that_holds_only_50_hz_gets_a_notice():
    with pytest.warns(Notice, match="only 50 Hz"):
        assert decibels(hum(9, 110), wd.dehum(hum(9, 110), 110)) > 30


@pytest.mark.parametrize(
    ("rate", "mains", "words"),
    [
        (100, None, "104 Hz or more"),
        (500, 400, "804 Hz or more"),
        (np.nan, None, "`rate`"),
        (2e6, None, "`rate`"),
        (500, 5, "`mains`"),
        (500, "50", "`mains`"),
    ],
)
def test_settings_out_of_range_are_refused(rate, mains, words):
    with pytest.raises(wd.InputError, match=words):
        wd.dehum(hum(3), rate, mains=mains)


@pytest.mark.parametrize(("rate", "mains", "width"), [(30_000, 50.02, 1e-4), (30_000, 59.9, 5e-5)])
def test_sharp_pulses_lose_their_high_harmonics(rate, mains, width):
    since = (np.arange(6 * rate) / rate * mains % 1 - 0.5) / mains / width
    pulses, clean = -0.6 * since * np.exp(-(since**2) / 2), noise(6 * rate)
    assert decibels(pulses, wd.dehum(clean + pulses, rate) - clean) > 15


def test_a_high_harmonic_that_starts_later_is_taken_in():
    t = np.arange(20 * 8000) / 8000
    added = np.sin(2 * np.pi * 50.1 * t) + np.sin(2 * np.pi * 70 * 50.1 * t) * (t > 5)
    clean = noise(len(t))
    assert decibels(added, (wd.dehum(clean + added, 8000) - clean)[t > 13]) > 30


ROWS = np.arange(20 * RATE)
GAPS = {
    "scattered": noise(len(ROWS), 1) > 0.04,
    "lost packets": ROWS % 700 < 100,
    "at both ends": (ROWS < 3 * RATE) | (ROWS > 19 * RATE),
}


@pytest.mark.parametrize("name", GAPS)
def test_gaps_stay_gaps_and_the_rest_is_cleaned(name):
    added, clean, is_gap = hum(20), noise(len(ROWS)) + 7, GAPS[name]
    signal = np.column_stack([np.where(is_gap, np.nan, clean + added), np.full(len(ROWS), np.nan)])
    cleaned = wd.dehum(signal, RATE)
    np.testing.assert_array_equal(np.isnan(cleaned), np.isnan(signal))
    assert decibels(added, (cleaned[:, 0] - clean)[~is_gap]) > 30
    whole = in_blocks(wd.HumRemover(RATE), [signal])
    np.testing.assert_array_equal(in_blocks(wd.HumRemover(RATE), np.array_split(signal, 33)), whole)


def test_a_probe_may_have_1024_channels():
    signal = hum(2, 128)[:, None] * np.linspace(1, 2, 1024)
    assert decibels(signal, wd.dehum(signal, 128)) > 25
    with pytest.raises(wd.InputError, match="1,025 channels"):
        wd.dehum(np.zeros((5, 1025)), 128)
