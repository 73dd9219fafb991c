"""Bad lines, signals, kill -9 and full disks lose nothing, and the run can be finished."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widrow as wd
from widrow.cli import signals
from widrow.io import chunks

RANDOM = np.random.default_rng(0)
ROWS = [
    f"{RANDOM.normal():.3f},{'NA' if k % 50 == 9 else k},{RANDOM.choice(['a', 'b'])},"
    f"{'' if k % 70 == 5 else round(RANDOM.normal(), 3)}\n"
    for k in range(600)
]
HEADER = "u,v,shop,y\n"
BAD = ["1,2O,a,3\n", "1,2,a\n", "1,2,a,3,4\n", '1,2,"a,3\n', "1,inf,a,3\n", "1,2,a,high\n"]
LEARN = ("learn", "rows.csv", "--target", "y", "--json")
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and select")


@pytest.fixture
def unbroken(widrow, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK", 2999)
    monkeypatch.setattr(chunks, "SAMPLE_ROWS", 10)
    write(ROWS)
    return widrow(*LEARN, "--predictions=whole.csv").json


def write(rows):
    Path("rows.csv").write_bytes("".join([HEADER, *rows]).encode(errors="surrogateescape"))


def assert_same(report, expected, more_skipped=0):
    assert report["rows"] == expected["rows"]
    assert report["skipped"] == expected["skipped"] + more_skipped
    for key in "weights", "metrics", "r_squared":
        assert report[key] == pytest.approx(expected[key], rel=1e-9)


def printed_command(message):
    return shlex.split(next(line for line in message.splitlines() if "widrow learn" in line))[1:]


@pytest.mark.parametrize("bad", [*BAD, "1,2,caf\udce9,3\n"])
def test_a_bad_line_saves_the_rows_above_it_and_the_printed_command_finishes(widrow, unbroken, bad):
    write([*ROWS[:400], "\n", bad, *ROWS[401:]])
    outcome = widrow(*LEARN, "--save", "my model", "--predictions=p.csv")
    assert outcome.code == 2
    assert "line 403" in outcome.err
    assert "covers the first 400 rows" in outcome.err
    write(ROWS)
    assert_same(widrow(*printed_command(outcome.err)).json, unbroken)
    parts = pd.concat(map(pd.read_csv, ["p.csv", "p-after-400.csv"]))
    np.testing.assert_allclose(parts, pd.read_csv("whole.csv"), atol=1e-9)
    assert "unfinished" not in widrow("show", "my model").err


@pytest.mark.parametrize("flags", [[], ["--checkpoint-every=100"]])
def test_a_fresh_run_that_fails_leaves_the_old_model_and_can_be_finished(widrow, unbroken, flags):
    write(ROWS[:50])
    widrow(*LEARN, "--save=m.npz")
    old, command = Path("m.npz").read_bytes(), [*LEARN, "--save=m.npz", *flags]
    for row in 250, 450:
        write([*ROWS[:row], BAD[0]])
        command = printed_command(widrow(*command).err)
        assert Path("m.npz").read_bytes() == old
        assert f"first {row} rows" in widrow("show", "m-unfinished.npz").err
    write(ROWS)
    assert widrow(*command).code == 0
    assert_same(widrow("show", "m.npz", "--json").json, unbroken)
    assert not (flags and Path("m-unfinished.npz").exists())


def test_a_guessed_classifier_resumes_past_bad_rows_as_it_began(widrow):
    rows = [f"{k % 7},{k % 3},a,{'?!' if k == 40 else int(k % 7 > 2)}\n" for k in range(60)]
    write(rows)
    expected = widrow(*LEARN, "--on-error=skip").json
    again = printed_command(widrow(*LEARN, "--save=m").err)
    assert widrow(*again, "--on-error=skip").json["metrics"] == pytest.approx(expected["metrics"])


def test_bad_rows_can_be_counted_and_passed_over(widrow, unbroken):
    rows, places = list(ROWS), [0, 1, 200, 300, 301, 605]
    for place, bad in zip(places, BAD, strict=True):
        rows.insert(place, bad)
    write(rows)
    outcome = widrow(*LEARN, "--on-error=skip", "--predictions=p.csv", "--save=m")
    assert_same(outcome.json, unbroken, more_skipped=6)
    assert 'line 2, column "v": "2O" is not a number' in outcome.err
    assert "Skipped 6 bad rows" in outcome.err
    written = pd.read_csv("p.csv")
    assert written.loc[places].isna().all(axis=None)
    np.testing.assert_allclose(written.drop(places), pd.read_csv("whole.csv"), atol=1e-9)
    batch = widrow(*LEARN, "--on-error=skip", "--batch", "--predictions=p.csv").json
    assert batch["weights"] == pytest.approx(unbroken["weights"])
    assert len(pd.read_csv("p.csv")) == 606
    assert widrow("predict", "m", "rows.csv", "--on-error=skip").out.count("\n") == 607


def test_whole_numbers_that_turn_to_decimals_late_stay_numbers(widrow, unbroken):
    write([f"{k},{k % 3},a,{2 * k}\n" for k in [*range(1500), 0.25]])
    assert widrow(*LEARN, "--json").json["weights"]["u"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--checkpoint-every=5", "needs --save"),
        ("--checkpoint-every=5 --save=m --batch", "doesn't go with --batch"),
        ("--skip-rows=601", "more than all 600 rows"),
        ("--skip-rows=600 --batch", "nothing to fit"),
        ("--predictions=p.xlsx", "not written as .xlsx"),
    ],
)
def test_flags_that_cannot_work_are_refused(widrow, flags, message):
    write(ROWS)
    assert message in widrow(*LEARN, *flags.split()).err


@posix
def test_a_full_disk_leaves_the_old_model(widrow, unbroken):
    import resource

    widrow(*LEARN, "--save=m")
    old, limits = Path("m").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2, limits[1]))
    try:
        outcome = widrow(*LEARN, "--save=m", "--checkpoint-every=100")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.code == 2
    assert "m-unfinished: File too large" in outcome.err
    assert (Path("m").read_bytes(), sorted(os.listdir())) == (old, ["m", "rows.csv", "whole.csv"])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_output_is_named_and_the_model_is_kept(widrow):
    write(ROWS[:20])
    outcome = widrow(*LEARN, "--save=m", "--predictions=/dev/full")
    assert outcome.code == 2
    assert "/dev/full: No space left on device.\nSaved m, which covers" in outcome.err


@posix
@pytest.mark.parametrize("stop", ["SIGTERM", "SIGHUP"])
def test_a_signal_in_mid_block_waits_for_its_end(widrow, unbroken, monkeypatch, stop):
    def learn_through_a_signal(*arguments, **options):
        signal.raise_signal(signal.Signals[stop])
        return learn(*arguments, **options)

    learn = wd.Regressor.learn
    with monkeypatch.context() as patch, ExitStack() as handlers:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            handlers.callback(signal.signal, number, signal.signal(number, signal.SIG_DFL))
        patch.setattr(wd.Regressor, "learn", learn_through_a_signal)
        patch.setattr(signals, "_pending", [])
        patch.setattr(signals, "_holds", [])
        signals.listen()
        outcome = widrow(*LEARN, "--save=m")
    assert outcome.code == 128 + signal.Signals[stop]
    assert 0 < wd.load("m").rows_seen < 200
    assert_same(widrow(*printed_command(outcome.err)).json, unbroken)


def started(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-m", "widrow", *arguments]
    return subprocess.Popen(command, text=True, bufsize=1, env=env, **pipes)


@posix
@pytest.mark.parametrize("stop", ["SIGINT", "SIGPIPE"])
def test_a_live_pipe_answers_each_line_and_a_signal_saves(widrow, unbroken, stop):
    with started("learn", "-", "--target=y", "--predictions=-", "--save=m") as process:
        process.stdin.write(HEADER + ROWS[0])
        lines = [process.stdout.readline(), process.stdout.readline()]
        for row in ROWS[1:11]:
            process.stdin.write(row)
            lines.append(process.stdout.readline())
        if stop == "SIGPIPE":
            process.stdout.close()
            process.stdin.write(ROWS[11])
        else:
            process.stdin.write(ROWS[11])
            process.stdout.readline()
            process.send_signal(signal.Signals[stop])
        assert process.wait(60) == -signal.Signals[stop]  # which alone ends a shell's loop
        assert re.search(f"{stop}.\n.* covers the first 12 rows", process.stderr.read())
    Path("p.csv").write_text("".join(lines))
    np.testing.assert_allclose(pd.read_csv("p.csv"), pd.read_csv("whole.csv")[:11], atol=1e-9)
    assert_same(widrow(*LEARN, "--resume=m", "--skip-rows=12").json, unbroken)


@posix
def test_after_kill_the_checkpoint_is_whole_and_says_where_to_go_on(widrow, unbroken):
    with started("learn", "-", "--target=y", "--save=m", "--checkpoint-every=3") as process:
        process.stdin.write("".join([HEADER, *ROWS]))
        while process.poll() is None and not (Path("m").exists() and wd.load("m").rows_seen > 20):
            time.sleep(0.01)
        process.kill()
    count = widrow("show", "m").err.split("--skip-rows ")[1].split()[0]
    assert int(count) % 3 == 0
    assert f"--skip-rows {count}" in widrow(*LEARN, "--resume=m").err
    assert_same(widrow(*LEARN, "--resume=m", f"--skip-rows={count}").json, unbroken)
