"""How much echo goes, judged against the truth behind each scene."""

import numpy as np
import pytest
from scipy.signal import chirp, fftconvolve, lfilter, resample_poly

import widrow as wd
from benchmarks.calls import real_calls, removed_from
from tests.scenes import needs_shared, scenes

RATE = 8000


def voice(seconds, seed=0, rate=RATE):
    """Coloured noise in syllables."""
    random, n = np.random.default_rng(seed), int(seconds * rate)
    syllables = np.sin(np.pi * (random.uniform(2, 3) * np.arange(n) / rate + random.random())) ** 2
    return lfilter([1], [1, -0.8], random.normal(size=n)) * (0.05 + syllables)


def echo_of(played, seed=0, delay=0.0, rate=RATE):
    """Through a room that rings for 0.1 s, at a power gain of about 1."""
    random, n = np.random.default_rng(seed + 100), rate // 10
    response = random.normal(size=n) * np.logspace(0, -3, n)
    response = np.r_[np.zeros(round(delay * rate)), 0.8, 0.6 * response / np.linalg.norm(response)]
    return fftconvolve(played, response)[: len(played)]


def removed(echo, left, during=slice(-RATE, None)):
    return 10 * np.log10(np.sum(echo[during] ** 2) / np.sum(left[during] ** 2))


def second(start, stop=None):
    return slice(int(start * RATE), int((stop or start + 1) * RATE))


def live(signal, reference, rate, **settings):
    canceller = wd.EchoCanceller(rate, **settings)
    return np.concatenate([canceller.process(signal, reference), canceller.flush()])


def drifted(samples, ppm):
    """As a recorder hears them whose clock is slower by so many parts in a million."""
    fine = resample_poly(samples, 32, 1, window=("kaiser", 9))
    return np.interp(np.arange(len(samples)) * 32 * (1 + ppm * 1e-6), np.arange(len(fine)), fine)


@pytest.fixture(params=[live, wd.cancel], ids=["live", "recording"])
def cancel(request):
    return request.param


WHOLE = slice(None)
PLAYED = voice(6)
ECHO = echo_of(PLAYED)
NOISE = 0.005 * np.random.default_rng(1).normal(size=len(ECHO))
HEARD = ECHO + NOISE


@needs_shared
@pytest.mark.parametrize(
    ("kind", "least"),
    {"single_talk": 17, "quiet": 17, "double_talk": 17, "path_change": 15.5, "delayed": 17}.items(),
)
def test_scenes_meet_their_targets(cancel, kind, least):
    for seed in (0, 25, 38, 141):  # the last three are the hardest of the first 200
        scene = scenes().echo(kind, seed)
        assert scene.score(cancel(scene.signal, scene.reference, scene.rate)) > least


@needs_shared
def test_a_real_recording_loses_its_echo(cancel):
    scene = scenes().recording()
    assert scene.score(cancel(scene.signal, scene.reference, scene.rate)) > 22


@needs_shared
def test_a_voice_is_not_taken_for_the_echo_of_a_like_one(cancel):
    talker, other = np.split(scenes().echo().reference, 2)
    np.testing.assert_array_equal(cancel(talker, other, 16_000), talker)


@pytest.mark.parametrize("rate", [1, 360])
def test_a_slow_signal_loses_what_a_reference_lead_picks_up(cancel, rate):
    lead, wanted = np.random.default_rng(0).normal(size=(2, 10_000)) * [[1], [0.05]]
    picked_up = np.convolve(lead, [0.5, -0.3, 0.2])[:10_000]
    cleaned = cancel(wanted + picked_up, lead, rate, tail=4 if rate == 1 else 0.256)
    assert removed(picked_up, cleaned - wanted, slice(5000, None)) > 25


@pytest.mark.parametrize("rate", [1000, 11_025, 44_100.0, 192_000])
def test_echo_goes_at_any_rate(cancel, rate):
    played = voice(4, rate=rate)
    echo = echo_of(played, rate=int(rate))
    assert removed(echo, cancel(echo, played, rate), slice(-int(rate), None)) > 30


def test_the_last_samples_are_cleaned_too(cancel):
    for length in (40_960, 40_961, 41_000):
        assert abs(cancel(ECHO[:length], PLAYED[:length], RATE)[-3:]).max() < 0.01 * ECHO.std()


def test_the_tail_sets_how_late_an_arrival_may_be(cancel):
    heard = PLAYED + 0.5 * np.r_[np.zeros(RATE // 3), PLAYED[: -(RATE // 3)]]
    assert removed(heard, cancel(heard, PLAYED, RATE, tail=0.3)) < 10
    assert removed(heard, cancel(heard, PLAYED, RATE, tail=0.35)) > 20


@pytest.mark.parametrize("reference", [voice(6, 5), np.zeros(6 * RATE), np.ones(6 * RATE)])
def test_a_signal_with_no_echo_comes_back_as_it_was(cancel, reference):
    np.testing.assert_array_equal(cancel(HEARD, reference, RATE), HEARD)


def test_a_near_talker_is_kept_and_the_echo_stays_cancelled(cancel):
    near = NOISE + 2 * voice(6, 7) * (np.arange(len(ECHO)) > 3 * RATE)
    assert removed(ECHO, cancel(ECHO + near, PLAYED, RATE) - near, second(3, 6)) > 25


@pytest.mark.parametrize(("louder", "played_louder"), [(1e-9, 2e9), (1e90, 1e-30), (1e-30, 1e90)])
def test_levels_do_not_matter(cancel, louder, played_louder):
    cleaned = cancel(louder * HEARD, played_louder * PLAYED, RATE)
    np.testing.assert_allclose(cleaned / louder, cancel(HEARD, PLAYED, RATE), atol=1e-8)


def test_offsets_pass_through_and_do_no_harm(cancel):
    assert removed(ECHO, cancel(HEARD + 128, PLAYED + 128, RATE) - NOISE - 128) > 35


@pytest.mark.parametrize("delay", [0, 0.05, 0.3, 0.48])
def test_the_delay_is_found_and_costs_no_tail(delay):
    echo, canceller = echo_of(PLAYED, delay=delay), wd.EchoCanceller(RATE, tail=0.128)
    assert canceller.delay is None
    cleaned = np.r_[canceller.process(echo + NOISE, PLAYED), canceller.flush()]
    assert canceller.delay == delay
    assert removed(echo, cleaned - NOISE) > 35


CHANGES = {
    "another room": (ECHO, -echo_of(PLAYED, 1)),
    "louder": (ECHO, 5 * ECHO),
    "plugged in": (0 * ECHO, ECHO),
    "later": (ECHO, echo_of(PLAYED, delay=0.4)),
    "earlier": (echo_of(PLAYED, delay=0.4), ECHO),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_recovers_from_a_change(cancel, change):
    echo, noise = np.concatenate(CHANGES[change]), np.tile(NOISE, 2)
    assert removed(echo, cancel(echo + noise, np.tile(PLAYED, 2), RATE) - noise, second(9)) > 25


def test_it_stops_subtracting_once_the_echo_is_gone(cancel):
    near = voice(6, 7)
    cleaned = cancel(np.r_[HEARD, near], np.tile(PLAYED, 2), RATE)
    np.testing.assert_array_equal(cleaned[-5 * RATE :], near[RATE:])


PAUSES = {
    "digital silence": (np.zeros(30 * RATE), np.zeros(30 * RATE)),
    "only the near end talks": (voice(30, 7), 1e-5 * voice(30, 8)),
    "a muted microphone": (np.zeros(31 * RATE), np.r_[voice(30, 8), np.zeros(RATE)]),
    "a glitch in the reference": (NOISE[: 2 * RATE], 1e4 * (np.arange(2 * RATE) == 500)),
}


@pytest.mark.parametrize("pause", PAUSES)
def test_the_path_is_remembered_through_a_pause(cancel, pause):
    heard, played = PAUSES[pause]
    cleaned = cancel(np.r_[HEARD, heard, HEARD], np.r_[PLAYED, played, PLAYED], RATE)
    assert removed(ECHO, cleaned[-len(ECHO) :] - NOISE, second(0, 0.5)) > 25


def test_a_muted_microphone_stays_silent(cancel):
    cleaned = cancel(np.r_[HEARD, np.zeros(RATE)], np.r_[PLAYED, PLAYED[:RATE]], RATE)
    assert not cleaned[-RATE:].any()


def test_a_pure_tone_keeps_it_stable(cancel):
    tone = np.sin(2 * np.pi * 440 * np.arange(60 * RATE) / RATE)
    noise = np.resize(NOISE, len(tone))
    assert removed(echo_of(tone), cancel(echo_of(tone) + noise, tone, RATE) - noise) > 40


def test_each_microphone_is_cancelled_on_its_own(cancel):
    heard = np.column_stack([HEARD, echo_of(PLAYED, 1, delay=0.2)])
    alone = [cancel(channel, PLAYED, RATE) for channel in heard.T]
    np.testing.assert_allclose(cancel(heard, PLAYED, RATE).T, alone, atol=1e-10)


def test_each_loudspeaker_has_its_own_path(cancel):
    right = voice(6, 3)
    echo = ECHO + echo_of(right, 1)
    assert removed(echo, cancel(echo + NOISE, np.c_[PLAYED, right], RATE) - NOISE) > 30


@pytest.mark.parametrize("other", [PLAYED, 0 * PLAYED], ids=["dual mono", "silent"])
def test_a_channel_that_adds_nothing_changes_nothing(cancel, other):
    cleaned = cancel(HEARD, np.c_[PLAYED, other], RATE)
    np.testing.assert_allclose(cleaned, cancel(HEARD, PLAYED, RATE), atol=1e-3)


@needs_shared
def test_real_calls_lose_their_echo_and_none_grows_louder():
    for cancel, least in (live, 10), (wd.cancel, 13.5):
        scores = [removed_from(mic, cancel(mic, far, 16_000)) for mic, far in real_calls()]
        assert np.median(scores) > least
        assert min(scores) > 0


@needs_shared
def test_a_talker_over_real_calls_is_not_harmed():
    talker, scores = scenes().echo().reference, []
    for mic, far in real_calls():
        near = talker[: len(mic)] * (np.arange(len(mic)) % 96_000 > 48_000)
        near *= mic.std() / near.std()
        scores.append(removed_from(mic, wd.cancel(mic + near, far, 16_000) - near))
    assert np.median(scores) > 12.5


@pytest.mark.parametrize("ppm", [-500, -20, 0, 100, 500])
def test_drift_is_measured_and_compensated(ppm):
    played = lfilter([1, 2, 1], 1, voice(10))
    echo, canceller = drifted(echo_of(played, delay=0.03), ppm), wd.EchoCanceller(RATE)
    assert removed(echo, canceller.process(echo, played), second(8)) > 30
    assert canceller.drift == pytest.approx(ppm, abs=2)
    assert canceller.delay == pytest.approx(0.03 - 10e-6 * ppm, abs=0.001)
    assert removed(echo, wd.cancel(echo, played, RATE), second(0, 9)) > 30


def test_the_response_is_the_path_from_lag_zero():
    path, canceller = echo_of(np.eye(1, 4000)[0], delay=0.2), wd.EchoCanceller(RATE)
    assert (canceller.response, canceller.drift) == (None, 0)
    canceller.process(echo_of(PLAYED, delay=0.2) + NOISE, PLAYED)
    assert np.linalg.norm(canceller.response[:2500] - path[:2500]) < 0.1
    canceller.flush()
    canceller.process(np.c_[HEARD, HEARD, -2 * HEARD], np.c_[voice(6, 3), PLAYED])
    expected = [[0, 0.8], [0, 0.8], [0, -1.6]]
    np.testing.assert_allclose(canceller.response[..., 0], expected, atol=0.03)


def test_a_recording_is_clean_from_its_first_sample():
    assert removed(ECHO, wd.cancel(HEARD, PLAYED, RATE) - NOISE, second(0, 0.1)) > 30


@pytest.mark.parametrize("delay", [-4, -0.02, 1.5, 5.5])
def test_a_recordings_delay_is_found_either_way(delay):
    played, lag = voice(20), round(delay * RATE)
    echo = np.roll(np.r_[echo_of(played), np.zeros(6 * RATE)], lag)[: len(played)]
    assert removed(echo, wd.cancel(echo, played, RATE), WHOLE) > 30


@pytest.mark.parametrize(("first", "then"), [(0.05, 0.04), (0.05, 0.051), (0.3, 0.02), (0.1, 2)])
@pytest.mark.parametrize("moment", [9, 20.5])
def test_a_jump_in_a_long_recording_spoils_only_the_moment(first, then, moment):
    played = voice(32)
    before, after = (echo_of(played, delay=delay) for delay in (first, then))
    echo = np.r_[before[: int(moment * RATE)], after[int(moment * RATE) :]]
    left = wd.cancel(echo, played, RATE)
    assert min(removed(echo, left, second(t)) for t in range(1, 32) if abs(t - moment) > 1.2) > 25


def test_the_live_canceller_follows_a_small_jump_to_an_earlier_arrival():
    echo = np.r_[echo_of(PLAYED, delay=0.1), echo_of(PLAYED, delay=0.085)]
    assert removed(echo, live(echo, np.tile(PLAYED, 2), RATE), second(10)) > 25


def test_a_sweep_is_followed(cancel):
    played = chirp(np.arange(6 * RATE) / RATE, 20, 6, 3900, "log")
    echo = lfilter(np.random.default_rng(0).normal(size=256) * np.logspace(0, -3, 256), 1, played)
    assert removed(echo, cancel(echo + NOISE, played, RATE) - NOISE, second(0.5, 6)) > 18
    np.testing.assert_array_equal(cancel(HEARD, played, RATE), HEARD)


def test_loudspeakers_may_be_in_unlike_units(cancel):
    played = np.c_[PLAYED, voice(6, 3)]
    echo = ECHO + echo_of(played[:, 1], 1)
    assert removed(echo, cancel(echo + NOISE, played * [1e3, 1e-4], RATE) - NOISE) > 30


def test_a_loudspeaker_that_only_hissed_does_no_harm_when_it_starts():
    other = voice(6, 3) * np.where(np.arange(6 * RATE) < 4 * RATE, 1e-5, 1)
    left = live(HEARD, np.c_[PLAYED, other], RATE) - NOISE
    assert removed(ECHO, left, second(4, 4.5)) > 15


@needs_shared
@pytest.mark.parametrize("pitches", [(220, 220), (150, 300), (140, 280), (100, 400)])
def test_a_voice_is_not_taken_for_the_echo_of_a_tone_at_its_pitch(cancel, pitches):
    talker = scenes().echo().reference
    tone = chirp(np.arange(len(talker)) / 16_000, pitches[0], 20, pitches[1])
    np.testing.assert_array_equal(cancel(talker, tone, 16_000), talker)
