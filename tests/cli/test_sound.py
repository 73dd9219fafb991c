"""dehum and cancel on sound files."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter, resample_poly

import widrow as wd
from widrow.io.audio import reading_sound, writing_sound
from widrow.io.resample import resampled

RATE = 8000


def humming(seconds=3, channels=1):
    t = np.arange(int(seconds * RATE))[:, None] / RATE
    noise = np.random.default_rng(0).normal(0, 0.02, (len(t), channels))
    return noise + 0.2 * np.sin(2 * np.pi * 50.1 * t + np.arange(channels))


def echoing(seconds=10):
    """Save mic.wav, and return the reference that it echoes."""
    random = np.random.default_rng(0)
    reference = resample_poly(random.normal(0, 0.1, seconds * RATE // 2), 2, 1)
    echo = lfilter(random.normal(0, 0.2, 200) * 0.97 ** np.arange(200), 1, reference)
    soundfile.write("mic.wav", echo + random.normal(0, 1e-4, len(echo)), RATE, "DOUBLE")
    return reference


def read(name):
    return soundfile.read(name, always_2d=True)[0]


def test_dehum_gives_what_the_library_gives_and_reports_the_fall_in_level(widrow):
    signal = humming(25, channels=2) + 0.3
    soundfile.write("in.wav", signal, RATE, "DOUBLE")
    report = widrow("dehum", "in.wav", "-o", "out.wav", "--json").json
    cleaned = read("out.wav")
    np.testing.assert_allclose(cleaned, wd.dehum(signal, RATE), rtol=0, atol=1e-12)
    before, after, taken = (x.var(axis=0).sum() for x in (signal, cleaned, signal - cleaned))
    assert report == {
        "found": True,
        "frequency": 50.1,
        "removed_db": pytest.approx(10 * np.log10(before / after)),
        "relative_db": pytest.approx(10 * np.log10(taken / after)),
        "samples": len(signal),
        "channels": 2,
        "rate": RATE,
        "clipped": 0,
    }
    words = f"Removed hum at 50.1 Hz. The overall level fell by {report['removed_db']:.1f} dB."
    assert words in widrow("dehum", "in.wav", "-o", "out.wav").out


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        *(("in.wav", s) for s in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW")),
        *((name, "PCM_24") for name in ("in.flac", "in.aiff", "in.w64")),
    ],
)
def test_a_file_without_hum_keeps_every_sample_and_its_format(widrow, name, subtype):
    soundfile.write(name, np.random.default_rng(0).uniform(-1, 1, (3 * RATE, 2)), RATE, subtype)
    output = name.replace("in", "out")
    assert widrow("dehum", name, "-o", output) == (
        0,
        "No hum was found, so the signal is unchanged.\n",
        "",
    )
    assert soundfile.info(output).subtype == subtype
    np.testing.assert_array_equal(read(output), read(name))


def test_a_file_too_short_to_search_is_not_said_to_have_no_hum(widrow):
    soundfile.write("in.wav", humming(1), RATE)
    _, out, err = widrow("dehum", "in.wav", "-o", "out.wav")
    assert out == "The signal was copied without a search for hum.\n"
    assert "finding hum takes 2 s" in err


def test_samples_are_rounded_to_the_nearest_step_and_tags_are_kept(widrow):
    with soundfile.SoundFile("in.wav", "w", RATE, 1, "FLOAT") as file:
        file.title = "Take 2"
        file.write(humming())
    assert "will be PCM_24" in widrow("dehum", "in.wav", "-o", "out.flac").err
    assert np.abs(read("out.flac") - wd.dehum(read("in.wav"), RATE)).max() <= 2.0**-24
    with soundfile.SoundFile("out.flac") as file:
        assert file.title == "Take 2"


def test_output_above_full_scale_is_announced_and_can_be_kept(widrow):
    signal = humming()
    signal[np.argsort(signal[:, 0])[:3]] = 0.99  # with the hum's trough gone, these reach 1.19
    soundfile.write("in.wav", signal, RATE, "PCM_16")
    outcome = widrow("dehum", "in.wav", "-o", "out.wav", "--json")
    assert outcome.json["clipped"] == 3
    assert "3 of the samples in out.wav are clipped" in outcome.err
    assert widrow("dehum", "in.wav", "-o", "float.wav", "--float").err == ""
    assert read("float.wav").max() > 1.1
    np.testing.assert_allclose(read("out.wav"), read("float.wav").clip(max=1), atol=2**-15)


def test_a_wav_of_unknown_length_is_read_from_a_pipe(widrow, pipe_in):
    soundfile.write("in.wav", humming(), RATE)
    data = bytearray(Path("in.wav").read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    assert widrow("dehum", "in.wav", "-o", "out.wav").code == 0
    pipe_in(data)
    assert widrow("dehum", "-", "-o", "piped.wav").code == 0
    np.testing.assert_array_equal(read("piped.wav"), read("out.wav"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("dehum absent.wav -o out.wav", "absent.wav: No such file"),
        ("dehum text.wav -o out.wav", "text.wav is not a sound file"),
        ("dehum empty.wav -o out.wav", "empty.wav is empty"),
        ("dehum header.wav -o out.wav", "header.wav has no samples"),
        *(
            (f"dehum cut.{kind} -o out.wav", f"cut.{kind} is cut short")
            for kind in ("wav", "flac", "aiff", "w64", "rf64")
        ),
        ("dehum nan.wav -o out.wav", "nan.wav, sample 70,000 (8.750 s): The sample is nan in"),
        ("dehum in.wav -o out.xyz", "can't be written to out.xyz"),
        ("dehum in.wav -o -", "can't be written to standard output"),
        ("dehum in.wav -o in.wav", "in.wav is already in use"),
        ("dehum in.wav -o out.flac --float", "can't hold floats"),
        ("dehum wide.wav -o out.flac", "number of channels (9)"),
        ("dehum in.wav -o out.wav --rate 8000", "--rate is for tables"),
        ("dehum in.wav -o out.wav --mains 5", "--mains must be"),
        ("cancel in.wav nan.wav -o out.wav", "nan.wav, sample 70,000"),
        ("cancel in.wav header.wav -o out.wav", "header.wav has no samples"),
        ("cancel in.wav out.wav -o out.wav", "out.wav is already in use"),
        ("cancel in.wav in.wav -o out.wav --tail 0", "--tail must be"),
        ("dehum slow.wav -o out.wav", "slow.wav: Finding hum at 50 Hz takes a rate of 104 Hz"),
        ("cancel fast.wav in.wav -o out.wav", "The rate of fast.wav must be"),
        ("cancel in.wav wide.wav -o out.wav", "wide.wav has 9 channels"),
        ("cancel - - -o out.wav", "Only one"),
    ],
)
def test_bad_input_is_named_and_leaves_the_output_as_it_was(widrow, arguments, words):
    signal = humming(9, channels=2)
    soundfile.write("in.wav", signal, RATE)
    soundfile.write("slow.wav", signal[:500], 100)
    soundfile.write("fast.wav", signal[:500], 400_000)
    soundfile.write("header.wav", signal[:0], RATE)
    soundfile.write("wide.wav", humming(channels=9), RATE)
    for cut in (Path(word) for word in arguments.split() if word.startswith("cut.")):
        soundfile.write(cut, signal, RATE)
        cut.write_bytes(cut.read_bytes()[:100_000])
    signal[70_000, 1] = np.nan
    soundfile.write("nan.wav", signal, RATE, "FLOAT")
    for name, text in ("text.wav", "a,b\n1,2\n"), ("empty.wav", ""), ("out.wav", "old"):
        Path(name).write_text(text)
    files = sorted(os.listdir())
    code, out, err = widrow(*arguments.split())
    assert (code, out) == (2, "")
    assert words in err
    assert (sorted(os.listdir()), Path("out.wav").read_text()) == (files, "old")


def test_cancel_gives_what_the_library_gives(widrow):
    reference = echoing()
    soundfile.write("far.wav", reference, RATE, "DOUBLE")
    outcome = widrow("cancel", "mic.wav", "far.wav", "-o", "out.wav", "--tail=0.064", "--json")
    signal, cleaned = read("mic.wav")[:, 0], read("out.wav")[:, 0]
    np.testing.assert_allclose(cleaned, wd.cancel(signal, reference, RATE, tail=0.064), atol=1e-9)
    assert outcome.json["removed_db"] == pytest.approx(10 * np.log10(signal.var() / cleaned.var()))
    assert (outcome.json["found"], outcome.err) == (True, "")


@pytest.mark.parametrize(
    ("rate", "seconds", "notices"),
    [
        (44_100, 10, ["resampled from 44,100 Hz to the 8,000 Hz"]),
        (RATE, 8, ["far.wav ends 2 s before mic.wav"]),
        (RATE, 12, ["far.wav is longer than mic.wav"]),
        (11_025, 12, ["resampled", "longer"]),
    ],
)
def test_a_reference_of_another_rate_or_length_is_brought_into_line(widrow, rate, seconds, notices):
    reference = resample_poly(np.resize(echoing(), seconds * RATE), rate, RATE)
    soundfile.write("far.wav", reference, rate, "FLOAT")
    lines = widrow("cancel", "mic.wav", "far.wav", "-o", "out.wav").err.splitlines()
    assert all(words in line for words, line in zip(notices, lines, strict=True))
    signal, cleaned, settled = read("mic.wav"), read("out.wav"), slice(6 * RATE, 7 * RATE)
    assert cleaned.shape == signal.shape
    assert cleaned[settled].std() < 0.1 * signal[settled].std()


def test_cancel_gives_the_delay_and_does_not_blame_the_files_order(widrow):
    reference = echoing()
    soundfile.write("far.wav", reference, RATE)
    soundfile.write("loud.wav", read("mic.wav")[:, 0] + 0.8 * reference[::-1], RATE)
    assert "comes first" not in widrow("cancel", "mic.wav", "far.wav", "-o", "out.wav").out
    out = widrow("cancel", "loud.wav", "far.wav", "-o", "out.wav").out
    assert out.startswith("Removed echo")
    assert "s after its reference" in out
    assert "That is little" in out
    assert "comes first" not in out


def test_cancel_says_when_the_reference_explains_nothing(widrow):
    soundfile.write("far.wav", echoing()[::-1], RATE)
    out = widrow("cancel", "mic.wav", "far.wav", "-o", "out.wav").out
    assert "No echo was found" in out
    assert "comes first" in out


@pytest.mark.parametrize(("rate", "new_rate"), [(44_100, 16_000), (8000, 48_000), (48_000, 16_000)])
@pytest.mark.parametrize("length", [1, 150_001])
def test_resampling_in_blocks_is_resampling_the_whole(rate, new_rate, length):
    signal = np.random.default_rng(0).normal(size=(length, 2))
    blocks = list(resampled(np.array_split(signal, 7), rate, new_rate))
    whole = resample_poly(signal, new_rate, rate)
    np.testing.assert_allclose(np.concatenate(blocks), whole, atol=1e-12)


@pytest.mark.parametrize("subtype", ["ULAW", "ALAW"])
def test_a_sample_that_is_clipped_keeps_its_sign(tmp_path, subtype):
    soundfile.write(source := str(tmp_path / "a.wav"), np.zeros(9), 8000, subtype)
    with reading_sound(source) as like, writing_sound(source, like, as_float=False) as writer:
        writer.write(np.array([[-1.0], [0.99]]))
    assert soundfile.read(source)[0] == pytest.approx([-1, 1], abs=0.03)


@pytest.mark.parametrize("output", ["b.wav", "b.aiff", "b.flac", "b.w64"])
@pytest.mark.parametrize(("source", "comment"), [("a.mp3", ""), ("a.flac", "é" * 10_000)], ids="01")
def test_blank_and_long_tags_leave_a_file_that_opens(widrow, source, comment, output):
    with soundfile.SoundFile(source, "w", 16_000, 1) as file:
        file.title = "Interview"
        if comment:
            file.comment = comment
        file.write(np.zeros(4000))
    assert widrow("dehum", source, "-o", output).code == 0
    with soundfile.SoundFile(output) as file:
        assert file.title == "Interview" * (output != "b.w64")
        assert file.comment[:500] == comment[:500] * (output != "b.w64")


def test_the_loudspeaker_of_each_channel_is_kept(widrow):
    soundfile.write("a.wav", np.zeros((400, 2)), 8000, format="WAVEX")
    data, centre_and_subwoofer = Path("a.wav").read_bytes(), (4 + 8).to_bytes(4, "little")
    Path("a.wav").write_bytes(data[:40] + centre_and_subwoofer + data[44:])
    widrow("dehum", "a.wav", "-o", "b.wav")
    assert "Channel Mask  : 0xC " in soundfile.info("b.wav").extra_info


@pytest.mark.parametrize("container", ["WAV", "AIFF", "RF64", "W64", "AU"])
def test_a_file_that_is_cut_short_is_known_behind_long_tags(widrow, container):
    with soundfile.SoundFile("a", "w", 8000, 1, format=container) as file:
        for tag in ("title", "artist", "comment") * (container not in ("W64", "AU")):
            setattr(file, tag, "x" * 1501)
        file.write(np.zeros(4000))
    assert widrow("dehum", "a", "-o", "b.wav").code == 0
    Path("a").write_bytes(Path("a").read_bytes()[:-100])
    assert "cut short" in widrow("dehum", "a", "-o", "b.wav").err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "widrow", "dehum", "--help"]
    log = subprocess.run(command, capture_output=True, check=True, text=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "widrow.cli.cancel" in imported
    assert not imported & {"numpy", "numba", "scipy", "rich", "soundfile"}
