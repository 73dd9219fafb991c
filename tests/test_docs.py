"""The manual's commands run and print what it shows, and its links lead somewhere.

Its Python sessions run as doctests, and the architecture's recipes in `test_architecture`.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.cli.conftest import widrow  # noqa: F401  (a fixture)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
NEEDS_THE_NETWORK = ("pip install ", "uv export ", 'flags="--no-hashes ')

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


class Block(NamedTuple):
    kind: str
    text: str


def blocks_of(page):
    return [Block(kind, text) for _, kind, text in FENCE.findall(page.read_text("utf-8"))]


def prose_of(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def output_of(command):
    if not shutil.which(program := command.split()[0]):
        pytest.skip(f"no {program}")
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture
def shell(widrow, monkeypatch):  # noqa: F811
    """Run a line beside a copy of the examples, and return what it prints."""
    shutil.copytree(ROOT / "examples", "examples")

    def run(line):
        source, _, command = line.rpartition(" | ")
        if not command.startswith("widrow "):
            return output_of(line).decode()
        source = source.replace("tail -n +1 -f", "tail -n +1")  # or it would never end
        Path("piped").write_bytes(output_of(source) if source else b"")
        with Path("piped").open() as piped:
            monkeypatch.setattr("sys.stdin", piped)
            outcome = widrow(*shlex.split(command, comments=True)[1:])
        assert outcome.code == 0, f"{line}\n{outcome.err}"
        return outcome.out

    return run


@every_page
def test_every_block_runs_or_is_what_the_last_command_printed(page, shell):
    blocks, printed = blocks_of(page), None
    assert not re.search("```|~~~", prose_of(page))
    for place, (kind, text) in enumerate(blocks):
        if kind == "sh":
            for line in text.splitlines():
                printed = None if line.startswith(NEEDS_THE_NETWORK) else shell(line)
        elif kind == "text":
            assert text == printed
        elif kind == "dockerfile":  # `.ci/wheel` takes the same steps
            assert "widrow compile" in text
        elif kind == "c":
            name = re.match(r"/\* (\w+\.c) \*/", text)[1]
            assert f"cc {name}" in blocks[place + 1].text
            Path(name).write_text(text, "utf-8")
        else:
            is_a_recipe = page.stem == "architecture"
            assert kind == "python", f"Nothing runs this block:\n{text}"
            assert text.startswith(">>> ") or is_a_recipe, f"This is no doctest:\n{text}"


@every_page
def test_a_session_imports_what_the_doctests_are_given(page):
    session = "".join(text for _, text in blocks_of(page) if text.startswith(">>> "))
    for used, imported in ("np", "numpy as np"), ("wd", "widrow as wd"):
        before = re.split(rf"\b{used}\.", session)[0]
        assert before == session or imported in before


@every_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.is_file(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\((docs/\w+\.md)", prose_of(PAGES[0]))
    assert {ROOT / name for name in linked} == set(PAGES[1:])
