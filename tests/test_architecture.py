"""What docs/architecture.md says of the code holds."""

import ast
import builtins
import importlib
import re
import textwrap
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np

import widrow as wd
from tests.samples import matrix
from widrow.export import c_header
from widrow.features.kinds import KINDS

PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")


def imports():
    """Return each module's imports from the package, lazy ones and those for types included."""
    package, found = Path(wd.__file__).parent, {}
    paths = {
        ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    for module, path in paths.items():
        found[module] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith("widrow."):
                source = node.module.removeprefix("widrow").lstrip(".")
                names = (f"{source}.{alias.name}".lstrip(".") for alias in node.names)
                found[module] |= {name if name in paths else source for name in names} - {""}
    return found


def test_imports_point_up_the_layout():
    layout = PAGE.partition("## Layout")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", layout, re.MULTILINE)
    levels = {
        name.replace("/", "."): k
        for k, row in enumerate(rows)
        for name in re.findall(r"`([\w/]+?)/?`", row)
    }

    def level(module):
        return levels[module] if module in levels else level(module[: module.rindex(".")])

    pairs = [(a, b) for a, others in imports().items() for b in others if a[0] != "_"]
    assert ("rules.sgd.lms", "rules.core.learner") in pairs
    assert [(a, b) for a, b in pairs if level(a) < level(b)] == []


def test_no_module_imports_itself_through_others():
    graph = imports()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_the_page_names_only_classes_and_files_that_exist():
    package, prose = Path(wd.__file__).parent, re.sub("```.*?```", "", PAGE, flags=re.DOTALL)
    words = {
        word
        for path in package.rglob("*.py")
        for word in re.findall(r"\w+", path.read_text("utf-8"))
    }
    assert set(re.findall(r"`([A-Z][a-z]+(?:[A-Z][a-z]*)*)`", prose)) <= words | set(dir(builtins))
    table = prose.partition("## What is public")[0]
    assert [
        name
        for name in re.findall(r"`(\S+/\S+\.py)`", table)
        if not (package / "rules" / name).exists()
    ] == []


def test_the_example_rule_is_its_equation(tmp_path, monkeypatch):
    source = textwrap.dedent(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    (tmp_path / "sign.py").write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    model = wd.Regressor(importlib.import_module("sign").SignLMS(0.01), standardize=False)
    (X, y), w = matrix("number"), np.zeros(6)
    for x, d in zip(np.column_stack([np.ones(len(y)), X]), y, strict=True):
        w += 0.01 * np.sign(d - w @ x) * x
    model.learn(X, y)
    np.testing.assert_allclose([model.bias, *model.weights], w, atol=1e-12)


def test_the_example_term_is_a_column_made_by_hand(tmp_path, monkeypatch):
    source = re.search(r"## Adding a kind of feature.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]
    (tmp_path / "durations.py").write_text(textwrap.dedent(source), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    original = list(KINDS)
    KINDS.insert(0, importlib.import_module("durations").Duration)
    try:
        minutes, y = np.arange(12) ** 2 % 7, np.arange(12.0)
        waits = minutes.astype("m8[m]")
        wd.Regressor(degree=2).fit({"wait": waits[:6]}, y[:6]).save(tmp_path / "m")
        model = wd.load(tmp_path / "m")
        for wait, target in zip(waits[6:].tolist(), y[6:], strict=True):
            model.learn_one({"wait": wait}, target)
    finally:
        KINDS[:] = original
    by_hand = wd.Regressor(degree=2).fit({"wait.minutes": minutes}, y)
    assert model.feature_names == by_hand.feature_names
    np.testing.assert_allclose(model.weights, by_hand.weights)
    assert "M_NUMBER_wait_minutes" in c_header(model, "m")
