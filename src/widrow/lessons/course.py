"""Running lessons, and writing their folder."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from matplotlib import style

from widrow.errors import InputError, quoted
from widrow.lessons import LESSONS, markup, pictures
from widrow.lessons.page import Page
from widrow.persist.atomic import replacing


def chosen(names: Sequence[str]) -> list[str]:
    """Return the lessons of these names or numbers, in order. None is all of them."""
    known = {key: name for k, name in enumerate(LESSONS, 1) for key in (name, str(k))}
    keys = {given: given.lower().replace("_", "-").lstrip("0") for given in names}
    for given in (given for given, key in keys.items() if key not in known):
        raise InputError(f"There is no lesson {quoted(given)}. They are {', '.join(LESSONS)}.")
    return [name for name in LESSONS if not names or name in map(known.get, keys.values())]


def write(folder: Path, names: list[str], show: Callable[[float, str], None]) -> Path:
    """Run the lessons, and only then replace the folder's files. Return the page's path."""
    index = folder / "index.html"
    _check(folder, index)
    pages, done, total = [], 0, sum(LESSONS[name] for name in names)
    with style.context(["default", pictures.STYLE]):
        for name in names:
            pages.append(_taught(name, partial(show, done / total)))
            done += LESSONS[name]
        files = {index.name: markup.document(pages).encode()}
    files["results.json"] = json.dumps({p.name: p.results for p in pages}, indent=2).encode()
    for page in pages:
        files |= page.files
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)
    return index


def _taught(name: str, announce: Callable[[str], None]) -> Page:
    topic = import_module(f"widrow.lessons.topics.{name.replace('-', '_')}")
    page = Page(name, list(LESSONS).index(name) + 1, topic.TITLE, topic.LEAD, announce)
    topic.teach(page)
    return page


def _check(folder: Path, index: Path) -> None:
    """Find out first that the folder can be written, and that nothing of the user's is lost."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} can't be written. Name another folder.")
    is_ours = index.is_file() and markup.SIGNATURE.encode() in index.read_bytes()
    for path in index, folder / "results.json":
        if path.exists() and not is_ours:
            raise InputError(f"{path} is not from widrow, and would be lost. Name another folder.")
