"""The live canceller's promises: cuts, types, errors, copies and memory."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widrow as wd
from widrow.signal.echo import RecordingEchoCanceller

RATE = 2000
PLAYED = np.random.default_rng(0).normal(size=(5 * RATE + 7, 2))
HEARD = np.roll(PLAYED, 600, axis=0) @ [[1, 0.2], [0.5, -1]] + 0.01 * PLAYED[::-1]


@cache
def in_one_call():
    return finish(wd.EchoCanceller(RATE), 0)


def finish(canceller, start):
    return np.concatenate([canceller.process(HEARD[start:], PLAYED[start:]), canceller.flush()])


def assert_ends_like_one_call(cleaned):
    np.testing.assert_allclose(cleaned, in_one_call()[-len(cleaned) :], rtol=0, atol=1e-10)


@given(st.lists(st.integers(0, 40) | st.integers(0, 3000), max_size=30))
def test_cuts_do_not_matter(sizes):
    canceller, pieces, held, cuts = wd.EchoCanceller(RATE), [], 0, np.cumsum(sizes, dtype=int)
    for heard, played in zip(np.split(HEARD, cuts), np.split(PLAYED, cuts), strict=True):
        pieces.append(canceller.process(heard, played))
        held += len(heard) - len(pieces[-1])
        assert 0 <= held <= canceller.latency
    np.testing.assert_allclose(np.vstack([*pieces, canceller.flush()]), in_one_call(), atol=1e-10)
    assert canceller.delay == 0.3


def test_the_caller_may_reuse_its_buffers():
    canceller, heard, played = wd.EchoCanceller(RATE), HEARD[:5001].copy(), PLAYED[:5001].copy()
    canceller.process(heard, played)
    np.testing.assert_array_equal([heard, played], [HEARD[:5001], PLAYED[:5001]])
    heard[:], played[:] = 9, 9
    assert_ends_like_one_call(finish(canceller, 5001))


def test_a_flush_ends_the_stream_and_the_next_starts_afresh():
    canceller = wd.EchoCanceller(RATE)
    canceller.process(HEARD[:5001, 0], PLAYED[:5001, 1])
    assert [len(canceller.flush()), len(canceller.flush())] == [5001 % 32, 0]
    assert_ends_like_one_call(finish(canceller, 0))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_goes_on_by_itself(duplicate):
    canceller = wd.EchoCanceller(RATE)
    canceller.process(HEARD[:1501], PLAYED[:1501])
    for each in (duplicate(canceller), canceller):
        assert_ends_like_one_call(finish(each, 1501))


def test_a_recording_in_blocks_equals_one_call():
    heard, played = np.tile(HEARD, (11, 1)), np.tile(PLAYED, (11, 1))
    canceller = RecordingEchoCanceller(RATE)
    pieces = map(canceller.process, np.array_split(heard, 37), np.array_split(played, 37))
    cleaned = np.vstack([*pieces, canceller.flush()])
    np.testing.assert_allclose(cleaned, wd.cancel(heard, played, RATE), atol=1e-10)


@pytest.mark.parametrize("kind", [wd.EchoCanceller, RecordingEchoCanceller])
def test_memory_is_flat(kind):
    canceller, sizes = kind(RATE), []
    for _ in range(4):
        canceller.process(np.tile(HEARD, (8, 1)), np.tile(PLAYED, (8, 1)))
        sizes.append(len(pickle.dumps(canceller)))
    assert sizes[-1] < 1.01 * sizes[0]


@pytest.mark.parametrize(
    ("given", "returned"), [("f4", "f4"), ("f8", "f8"), ("f2", "f8"), ("i2", "f8"), ("i4", "f8")]
)
def test_single_precision_is_kept_and_the_rest_becomes_double(given, returned):
    heard, played = (5000 * HEARD).astype(given), (5000 * PLAYED).astype(given)
    cleaned = wd.cancel(heard, played, RATE)
    assert cleaned.dtype == returned
    exact = wd.cancel(heard.astype(float), played.astype(float), RATE)
    np.testing.assert_allclose(cleaned, exact, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [(0,), (0, 2), (1,), (31, 1), (33, 3)])
def test_short_signals_keep_their_shape(shape):
    heard = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    cleaned = wd.cancel(heard, PLAYED[: len(heard)], RATE)
    np.testing.assert_array_equal(cleaned, heard, strict=True)


def test_an_empty_block_needs_no_channels():
    canceller = wd.EchoCanceller(RATE)
    assert canceller.process([], []).shape == (0,)
    canceller.process(HEARD[:99], PLAYED[:99])
    assert canceller.process([], []).shape == (0, 2)
    assert_ends_like_one_call(finish(canceller, 99))


@pytest.mark.parametrize(
    ("heard", "played", "message"),
    [
        (HEARD[:2], [[0, 0], [0, np.nan]], "row 1: reference is nan in channel 1"),
        ([[np.inf, 0]], PLAYED[:1], "row 0: signal is inf"),
        (1j * HEARD, PLAYED, "signal is complex"),
        (HEARD[:1000], PLAYED[:999], "signal has 1,000 samples and reference has 999"),
        (HEARD[:50, 0], PLAYED[:50], r"signal has shape \(50,\), but .* \(n, 2\)"),
        (HEARD[:50], PLAYED[:50, :1], r"reference has shape \(50, 1\), but .* \(n, 2\)"),
        (HEARD[:50], np.ones((50, 9)), "reference has 9 channels"),
    ],
)
def test_a_bad_block_is_refused_and_changes_nothing(heard, played, message):
    canceller = wd.EchoCanceller(RATE)
    canceller.process(HEARD[:5001], PLAYED[:5001])
    with pytest.raises(wd.InputError, match=message):
        canceller.process(heard, played)
    assert_ends_like_one_call(finish(canceller, 5001))


@pytest.mark.parametrize(
    "setting", [{"rate": 0}, {"rate": 1e6}, {"rate": "8000"}, {"tail": 0}, {"tail": 256}]
)
def test_settings_are_checked(setting):
    with pytest.raises(wd.InputError, match=f"`{next(iter(setting))}` must be a number of"):
        wd.EchoCanceller(**{"rate": RATE} | setting)
