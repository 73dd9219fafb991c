"""What docs/architecture.md says of the code holds."""

import ast
import importlib
import re
import textwrap
from pathlib import Path

import numpy as np

import widrow as wd
from tests.samples import matrix
from widrow.export import c_header
from widrow.features.kinds import KINDS

PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_imports_point_up_the_layout():
    rows = re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE)
    order = [name for row in rows for name in re.findall(r"`(\w+)", row)]
    package, imports = Path(wd.__file__).parent, set()
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("widrow."):
                imports.add((part, node.module.split(".")[1]))
    assert ("models", "rules") in imports
    assert [(a, b) for a, b in imports if a[0] != "_" and order.index(a) < order.index(b)] == []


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
