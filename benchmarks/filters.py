"""`Filter.learn` beside the per-sample filters of Python, and liquid-dsp."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import adafilt
import numpy as np
import padasip
import pyroomacoustics
from numpy.lib.stride_tricks import sliding_window_view

import widrow as wd
from benchmarks import liquid
from benchmarks.limits import multiplying
from benchmarks.measure import Race, Timed, check_same, race
from benchmarks.scenes import scenes

SAMPLES = 400_000
PEER_SAMPLES = 20_000
"""The Python peers get only the start of the signal: their time for each sample is the same."""


def signal(taps: int, count: int, dtype: Any = float) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    x, response = random.normal(size=count), random.normal(size=taps) / np.sqrt(taps)
    d = np.convolve(x, response)[:count] + 0.1 * random.normal(size=count)
    return x.astype(dtype), d.astype(dtype)


def with_padasip(kind: Any, settings: Any, verb: str, rows: Any, d: list[float]) -> Any:
    peer = kind(rows.shape[1], w="zeros", **settings)
    if verb == "run":
        peer.run(d, rows)
    else:
        for row, target in zip(rows, d, strict=True):
            peer.adapt(target, row)
    return peer.w


def with_adafilt(taps: int, step: float, normalized: bool, x: list[float], d: list[float]) -> Any:
    peer = adafilt.LMSFilter(taps, step, normalized=normalized, epsilon_power=0)
    for sample, target in zip(x, d, strict=True):
        peer.adapt(sample, target - peer.filt(sample))
    return peer.w


def with_pyroomacoustics(taps: int, x: list[float], d: list[float]) -> Any:
    peer = pyroomacoustics.adaptive.NLMS(taps, 0.5)
    for sample, target in zip(x, d, strict=True):
        peer.update(sample, target)
    return peer.w


def python_peers(taps: int, rule: Any, x: Any, d: Any) -> dict[str, Any]:
    """padasip's matrix of delayed samples is made beforehand, and not charged to it."""
    rows = sliding_window_view(np.pad(x, (taps - 1, 0)), taps)[:, ::-1].copy()
    x, d, filters, peers = x.tolist(), d.tolist(), padasip.filters, {}
    if isinstance(rule, wd.RLS):
        kind, settings = filters.FilterRLS, {"mu": rule.forgetting}
    elif normalized := isinstance(rule, wd.NLMS):
        kind, settings = filters.FilterNLMS, {"mu": rule.step_size, "eps": 0}
        peers["pyroomacoustics"] = partial(with_pyroomacoustics, taps, x, d)
    else:
        kind, settings = filters.FilterLMS, {"mu": rule.step_size}
    if not isinstance(rule, wd.RLS):
        peers["adafilt"] = partial(with_adafilt, taps, rule.step_size, normalized, x, d)
    for verb in "adapt", "run":
        peers[f"padasip `{verb}`"] = partial(with_padasip, kind, settings, verb, rows, d)
    return peers


def learned(taps: int, rule: Any, x: Any, d: Any) -> Any:
    model = wd.Filter(taps, rule)
    model.learn(x, d)
    return model.weights


def against_python(taps: int, rule: Any, count: int) -> Race:
    x, d = signal(taps, count)
    start = x[:PEER_SAMPLES], d[:PEER_SAMPLES]
    peers = python_peers(taps, rule, *start)
    ours, *theirs = race(partial(learned, taps, rule, x, d), *peers.values(), rounds=5)
    for timed in theirs:
        check_same(learned(taps, rule, *start), timed.result, 1e-8)
    fastest: tuple[str, Timed] = min(zip(peers, theirs, strict=True), key=lambda p: p[1].seconds)
    seconds = fastest[1].seconds * count / PEER_SAMPLES
    work = f"`{type(rule).__name__}` filter, {taps:,} taps"
    limit = multiplying(count * taps * (taps if isinstance(rule, wd.RLS) else 2))
    return Race(work, fastest[0], ours.seconds, seconds, limit, count)


def against_liquid(taps: int, rule: Any, count: int) -> Race:
    """`eqlms` is NLMS. It begins differently, so the outputs are compared at its end."""
    x, d = signal(taps, count, np.float32)
    peer = partial(liquid.eqlms(taps, 0.5), x[:SAMPLES], d[:SAMPLES])
    ours, theirs = race(lambda: wd.Filter(taps, rule).learn(x, d).prediction, peer, rounds=5)
    if isinstance(rule, wd.NLMS):
        check_same(ours.result[:SAMPLES][-1000:], theirs.result[-1000:], 1e-3)
    work = f"`{type(rule).__name__}` filter, {taps:,} taps, float32"
    limit, seconds = multiplying(2 * count * taps, np.float32), theirs.seconds * count / SAMPLES
    return Race(work, "liquid-dsp `eqlms`", ours.seconds, seconds, limit, count)


def against_nlms(taps: int, count: int) -> Race:
    """The default runs two filters, so its peer is one of them."""
    x, d = signal(taps, count)
    ours, theirs = race(*(partial(learned, taps, rule, x, d) for rule in (None, wd.NLMS())))
    work, limit = f"default filter, {taps:,} taps", multiplying(4 * count * taps)
    return Race(work, "widrow's `NLMS`", ours.seconds, theirs.seconds, limit, count)


def races(scale: int) -> Iterator[Race]:
    for against in [against_python] + [against_liquid] * bool(liquid.LIBRARY):
        for taps in 32, 256, 1024:
            yield against(taps, wd.LMS(0.1 / taps), SAMPLES * scale)
            yield against(taps, wd.NLMS(), SAMPLES * scale)
    for taps in 8, 32:
        yield against_python(taps, wd.RLS(forgetting=0.99), SAMPLES * scale)
    for taps in 32, 1024:
        yield against_nlms(taps, SAMPLES * scale)


def rule_costs() -> Iterator[list[str]]:
    """Yield each kind of filter's time for a sample, at three lengths."""
    x, d = signal(1, 100_000)
    texts = "Auto()", "NLMS()", "PNLMS()", "AffineProjection()", "BlockLMS(1e-4)", "FrequencyLMS()"
    for text in texts:
        times = race(*(partial(learned, taps, text, x, d) for taps in (32, 256, 4096)), rounds=3)
        yield [f"`{text}`", *(f"{timed.seconds / len(x) * 1e9:,.0f}" for timed in times)]


def scores(seeds: int = 20) -> Iterator[list[str]]:
    """Yield the equaliser's line of the table of scenes."""
    channels = map(scenes().channel, range(seeds))
    rates = [c.score(wd.equalize(c.received, c.training, c.constellation)) for c in channels]
    yield ["`channel`, symbol errors", f"{np.median(rates):.2%}", f"{max(rates):.2%}", ""]
