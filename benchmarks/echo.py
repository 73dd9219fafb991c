"""The echo canceller beside Speex's, at the same tail: time taken, and decibels removed."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import widrow as wd
from benchmarks import speex
from benchmarks.calls import RATE, real_calls, removed_from
from benchmarks.limits import multiplying
from benchmarks.measure import Race, race
from benchmarks.scenes import scenes
from benchmarks.streams import FOLDER

TAIL = 0.256
SEEDS = range(20)


def speex_score(scene: Any, frame: int) -> float:
    """Score Speex against inputs that went through its own DC filter, which is no fault."""
    reference, _ = speex.as_16_bit(scene.reference)
    signal, gain = speex.as_16_bit(scene.signal)
    run = partial(speex.cancel, rate=scene.rate, tail=TAIL, frame=frame)
    filtered = {
        name: run(np.round(gain * getattr(scene, name)).astype(np.int16), 0 * reference) / gain
        for name in ("signal", "clean")
        if hasattr(scene, name)
    }
    return dataclasses.replace(scene, **filtered).score(run(signal, reference) / gain)


def live(signal: Any, reference: Any, rate: int) -> Any:
    canceller = wd.EchoCanceller(rate)
    return np.concatenate([canceller.process(signal, reference), canceller.flush()])


OURS = {"`cancel`": wd.cancel, "`EchoCanceller`": live}


def speex_on_call(microphone: Any, far: Any, frame: int) -> float:
    (signal, gain), (reference, _) = speex.as_16_bit(microphone), speex.as_16_bit(far)
    return removed_from(microphone, speex.cancel(signal, reference, RATE, TAIL, frame) / gain)


def scores() -> Iterator[list[str]]:
    """Yield each scene, widrow's median and worst, and Speex's median at its better frame."""
    frames = speex.FRAMES if speex.LIBRARY else ()

    def rows(name: str, takes: list[Any], ours: Any, theirs: Any) -> Iterator[list[str]]:
        medians = [np.median([theirs(take, frame) for take in takes]) for frame in frames]
        peer = f"Speex {max(medians):.1f}" if medians else ""
        for label, cancel in OURS.items():
            found = [ours(take, cancel) for take in takes]
            yield [f"{name}, {label}", f"{np.median(found):.1f}", f"{min(found):.1f}", peer]

    yield from rows(
        "real calls",
        real_calls(),
        lambda call, cancel: removed_from(call[0], cancel(*call, RATE)),
        lambda call, frame: speex_on_call(*call, frame),
    )
    kinds = {kind: map(partial(scenes().echo, kind), SEEDS) for kind in scenes().ECHO_KINDS}
    for name, takes in (kinds | {"recording": [scenes().recording()]}).items():
        yield from rows(
            f"`{name}`",
            list(takes),
            lambda scene, cancel: scene.score(cancel(scene.signal, scene.reference, scene.rate)),
            speex_score,
        )


def races(scale: int) -> Iterator[Race]:
    if not (speex.LIBRARY and FOLDER.is_dir()):
        return
    scene = scenes().echo("double_talk")
    (signal, _), (reference, _) = map(speex.as_16_bit, (scene.signal, scene.reference))
    inputs = np.tile(signal, scale), np.tile(reference, scale), scene.rate
    offline, causal, *theirs = race(
        *(partial(cancel, *inputs) for cancel in OURS.values()),
        *(partial(speex.cancel, *inputs, TAIL, frame) for frame in speex.FRAMES),
    )
    fastest = min(timed.seconds for timed in theirs)
    count, partitions = len(inputs[0]), TAIL * scene.rate / 256
    for label, ours, passes in zip(OURS, (offline, causal), (2, 1), strict=True):
        limit = multiplying(passes * 2 * 4 * partitions * count)  # two complex products a weight
        yield Race(
            f"{label}, 16 kHz, the default tail", "Speex", ours.seconds, fastest, limit, count
        )
