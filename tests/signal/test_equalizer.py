"""The equaliser recovers what was sent."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly

import widrow as wd
from tests.scenes import needs_shared, scenes

QAM = np.array([complex(i, q) for i in (-3, -1, 1, 3) for q in (-3, -1, 1, 3)])


def sent_and_received(points=QAM, count=3000, lead=25, noise=0.1, turn=0.0, seed=0):
    random = np.random.default_rng(seed)
    sent = random.choice(points, count)
    paths = np.array([0.3, 1, 0.55, 0.3, 0.15]) * np.exp(2j * np.pi * random.random(5))
    arrived = np.convolve(sent, np.r_[np.zeros(lead), paths])
    arrived *= np.exp(2j * np.pi * turn * np.arange(len(arrived)))
    return sent, arrived + noise * random.normal(size=(len(arrived), 2)) @ [1, 1j]


@needs_shared
def test_the_channel_scene_has_under_one_error_in_a_thousand():
    for scene in map(scenes().channel, range(20)):
        symbols = wd.equalize(scene.received, scene.training, scene.constellation)
        assert len(symbols) == len(scene.received) - scene.delay
        assert scene.score(symbols) < 0.001


@pytest.mark.parametrize(
    "channel",
    [{}, {"noise": 0, "count": 50_000}, {"lead": 4000}, {"lead": 0}, {"turn": 5e-5}],
    ids=str,
)
@pytest.mark.parametrize("level", [1, 1e-9])
def test_sixteen_points_come_through_five_paths(channel, level):
    sent, received = sent_and_received(**channel)
    assert wd.equalize(level * received, sent[:200], QAM)[: len(sent)].tolist() == sent.tolist()


def test_the_symbols_keep_the_constellations_type():
    points = np.float32([-1, 1])
    sent, received = sent_and_received(points)
    symbols = wd.equalize(received.astype(np.complex64), sent[:100], points)[:3000]
    assert (symbols.dtype, symbols.tolist()) == (np.float32, sent.tolist())


@given(cuts=st.lists(st.integers(0, 700), max_size=8), max_delay=st.sampled_from([30, 4096]))
def test_live_blocks_of_any_size_equal_one_call(cuts, max_delay):
    sent, received = sent_and_received(count=600, noise=0.2)
    live, parts = wd.Equalizer(sent[:150], QAM, max_delay=max_delay), []
    for block in np.split(received, sorted(cuts)):
        parts.append(live.process(block))
        live = pickle.loads(pickle.dumps(live))
    rest = live.flush()
    assert len(rest) == (live.latency if max_delay == 30 else len(received) - 26)
    expected = wd.equalize(received, sent[:150], QAM, max_delay=max_delay)
    assert np.concatenate([*parts, rest]).tolist() == expected.tolist()


def test_a_bad_block_changes_nothing_and_flush_starts_afresh():
    sent, received = sent_and_received()
    live = wd.Equalizer(sent[:200], QAM, max_delay=99)
    for _ in range(2):
        first = live.process(received[:1000])
        with pytest.raises(wd.InputError, match="At row 1: received is nan"):
            live.process([0, np.nan])
        assert live.delay == 26
        assert [*first, *live.process(received[1000:]), *live.flush()][:3000] == sent.tolist()


@pytest.mark.parametrize("frame", [200, 1000])
def test_the_first_of_many_frames_is_found(frame):
    sent = np.tile(sent_and_received(count=frame)[0], 4)
    received = np.convolve(sent, [0, 0.3j, 1, -0.5]) * np.linspace(1, 1.2, len(sent) + 3)
    assert wd.equalize(received, sent[:200], QAM)[: len(sent)].tolist() == sent.tolist()


def test_training_on_another_scale_gets_a_notice():
    sent, received = sent_and_received()
    with pytest.warns(wd.Notice, match="same scale"):
        wd.equalize(received[:260], sent[:200], QAM / 10**0.5)


@pytest.mark.parametrize("level", [1, 2.2], ids=["inner points", "like power"])
def test_training_need_not_use_the_whole_constellation(level):
    sent = sent_and_received()[0]
    sent[:200] = level * (np.sign(sent[:200].real) + 1j * np.sign(sent[:200].imag))
    received = np.convolve(sent, [0.3j, 1, -0.5])
    assert wd.equalize(received, sent[:200], QAM)[:3000].tolist() == sent.tolist()


@pytest.mark.parametrize("length", [24, 32, 40])
def test_short_training_that_works_gets_no_notice(length):
    points = np.array([1, 1j, -1, -1j])
    for seed in range(5):
        sent, received = sent_and_received(points, 500, noise=0.02, seed=seed)
        assert wd.equalize(received, sent[:length], points)[:500].tolist() == sent.tolist()


def test_training_that_is_not_there_gets_a_notice():
    sent, received = sent_and_received(lead=5000)
    with pytest.warns(wd.Notice, match="max_delay"):
        wd.equalize(received, sent[:200], QAM)
    assert wd.equalize(received, sent[:200], QAM, max_delay=6000)[:3000].tolist() == sent.tolist()


@pytest.mark.parametrize(
    ("received", "training", "points", "message"),
    [
        (np.ones(50), np.ones(99), QAM, "fewer than the 99"),
        ([], np.ones(99), QAM, "fewer than the 99"),
        (np.ones(500), np.ones(5), QAM, "at least 24 symbols"),
        (np.ones(500), np.ones(99), [1, 1], "distinct points"),
        (np.zeros(500), np.ones(99), QAM, "silent"),
        (np.ones((500, 2)), np.ones(99), QAM, "one channel"),
    ],
)
def test_bad_input_gets_a_message(received, training, points, message):
    with pytest.raises(wd.InputError, match=message):
        wd.equalize(received, training, points)


@pytest.mark.parametrize("turn", [-5e-3, 1e-3, 5e-3])
@pytest.mark.parametrize("known", [100, 200, 1000])
def test_a_carrier_offset_is_followed(turn, known):
    sent, received = sent_and_received(turn=turn)
    assert wd.equalize(received, sent[:known], QAM)[:3000].tolist() == sent.tolist()


def test_a_carrier_that_glides_is_followed():
    sent, received = sent_and_received()
    received *= np.exp(2j * np.pi * 0.002 / 3000 * np.arange(len(received)) ** 2)
    assert wd.equalize(received, sent[:200], QAM)[:3000].tolist() == sent.tolist()


@pytest.mark.parametrize("period", [2, 3, 8])
@pytest.mark.parametrize("late", [0, 1, 2])
def test_fractional_spacing_needs_no_symbol_timing(period, late):
    sent, received = sent_and_received(turn=2e-3, noise=0.05, count=1000)
    received = resample_poly(received, 4 * period, 1)[late * period :: 4]
    symbols = wd.equalize(received, sent[:200], QAM, samples_per_symbol=period)
    assert symbols[:1000].tolist() == sent.tolist()
    live = wd.Equalizer(sent[:200], QAM, max_delay=300, samples_per_symbol=period)
    parts = [*map(live.process, np.array_split(received, 101))]
    assert len(received) - live.delay - period * sum(map(len, parts)) <= live.latency
    assert np.concatenate([*parts, live.flush()]).tolist() == symbols.tolist()


@pytest.mark.parametrize("points", [QAM, np.array([-3.0, 3.0])], ids=["16-QAM", "BPSK"])
@pytest.mark.parametrize("factor", [0, np.exp(0.15j * np.arange(1000))], ids=["ends", "retuned"])
def test_a_loss_of_lock_gets_one_notice_that_says_where(points, factor):
    sent, received = sent_and_received(points)
    received[-1000:] *= factor
    live = wd.Equalizer(sent[:200], points, max_delay=99)
    with pytest.warns(wd.Notice, match=r"lost lock shortly before symbol 2,[01]\d\d") as notices:
        list(map(live.process, np.array_split(received, 50)))
    assert len(notices) == 1
