"""A slip on the command line destroys no file."""

import os
from pathlib import Path

import pytest

TABLE = "x,y\n1,2\n2,4.5\n3,6\n"
posix = pytest.mark.skipif(os.name != "posix", reason="needs links and /dev/fd")


@pytest.fixture
def run(widrow):
    for name in "a.csv", "z.csv":
        Path(name).write_text(TABLE)
    Path("notes.py").write_text("print(1)\n")
    Path("p.png").write_bytes(b"\x89PNG\r\n")
    widrow("learn", "z.csv", "--target=y", "--save=m.npz")
    return lambda line: widrow(*line.split())


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "learn --target y --save a.csv z.csv",
        "learn --target y --predictions a.csv z.csv",
        "learn z.csv --target y --history m.npz",
        "learn z.csv --target y --save p.png",
        "learn z.csv --target y --save new --predictions ./new",
        "learn z.csv --resume m.npz --predictions m.npz",
        "learn *.csv --target y --predictions z.csv",
        "predict m.npz z.csv -o notes.py",
        "export m.npz -o a.csv",
        "dehum z.csv --rate 250 --column y -o m.npz",
    ],
)
def test_an_output_replaces_no_input_and_no_file_of_another_kind(run, line):
    before = contents()
    outcome = run(line)
    assert (outcome.code, contents()) == (2, before)
    assert "Write to another file" in outcome.err


@pytest.mark.parametrize(
    "line",
    [
        "learn z.csv --target y --save m.npz --predictions p.csv.gz --history h.parquet",
        "learn z.csv --resume m.npz --save m.npz",
        "predict m.npz z.csv -o " + "表" * 82 + ".csv",
        "export m.npz -o model.inc",
    ],
    ids=range(4),
)
def test_a_command_can_be_run_again(run, line):
    assert (run(line).code, run(line).code) == (0, 0)


@posix
def test_an_input_is_known_by_any_name(run, monkeypatch):
    run("learn z.csv --target y --predictions p.csv")
    os.link("p.csv", "hard.csv")
    os.symlink("p.csv", "soft.csv")
    with open("p.csv") as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        for name in "hard.csv", "soft.csv", "-":
            assert "already in use" in run(f"learn {name} --target error --predictions p.csv").err


@posix
def test_a_descriptor_is_written_to_and_its_file_is_kept(run):
    with open("a.csv", "a") as file:
        os.symlink(f"/dev/fd/{file.fileno()}", "link")
        assert run("predict m.npz z.csv -o link").code == 0
        assert "already in use" in run("predict m.npz a.csv -o link").err
    assert Path("a.csv").read_text().startswith(f"{TABLE}prediction\n")
