"""Every lesson runs, with fewer trials and pixels, and finds what theory says it should."""

import ast
import builtins
import html
import json
import re
import symtable
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pytest import approx  # noqa: PT013

import widrow as wd
from widrow.lessons import LESSONS, course, pictures, topics


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, average = tmp_path_factory.mktemp("lessons"), wd.learning_curve

    def labelled(draw):
        def check(figure, *arguments):
            figure.set_layout_engine("none")  # which takes longer than the drawing
            drawn = draw(figure, *arguments)
            assert all(ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)
            return drawn

        return check

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wd, "learning_curve", lambda *a, **k: average(*a, **k | {"trials": 4}))
        for name in "DPI", "FILM_DPI":
            patch.setattr(pictures, name, 30)
        for name in "still", "film":
            patch.setattr(pictures, name, labelled(getattr(pictures, name)))
        course.write(folder, list(LESSONS), lambda share, part: None)
    return folder


@pytest.fixture(scope="module")
def page(folder):
    return (folder / "index.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def results(folder):
    return json.loads((folder / "results.json").read_bytes(), parse_constant=pytest.fail)


def code_of(page, name):
    lesson = re.search(f'<article id="{name}">.*?</article>', page, re.DOTALL)[0]
    blocks = re.findall("<pre.*?</pre>", lesson, re.DOTALL)
    return html.unescape(re.sub("<.*?>", "", "\n".join(blocks)))


def test_the_page_uses_every_file_of_its_folder_and_nothing_else(folder, page):
    links = set(re.findall(r'(?:href|src|srcset)="(?!data:)(.*?)"', page))
    anchors = {f"#{name}" for name in re.findall(r' id="(.*?)"', page)}
    assert links | {"index.html"} == {path.name for path in folder.iterdir()} | anchors
    assert not re.search(r"url\(|@import|<script|\bnan\b", re.sub('"data:.*?"', "", page))


@pytest.mark.parametrize(("name", "frames"), [("gradient", 51), ("stochastic", 65)])
def test_an_animation_has_a_frame_for_each_step_and_ends_at_its_still(folder, name, frames):
    stem = folder / f"04-{name}-descent"
    with Image.open(f"{stem}.gif") as film, Image.open(f"{stem}.png") as still:
        assert film.n_frames == frames
        first = np.asarray(film.convert("RGB"), float)
        film.seek(frames - 1)
        last = np.asarray(film.convert("RGB"), float)
        assert abs(last - np.asarray(still)).mean() < abs(last - first).mean() / 2


@pytest.mark.parametrize("name", LESSONS)
def test_the_code_shown_defines_every_name_that_it_uses(page, name):
    def free_names(scope):
        own = {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
        return own.union(*map(free_names, scope.get_children()))

    top = symtable.symtable(code_of(page, name), name, "exec")
    defined = {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned()}
    assert free_names(top) - defined - set(dir(builtins)) - {"np"} == {"wd"}


def test_the_code_shown_gives_the_numbers_shown(page, results):
    names = {"np": np, "wd": wd}
    exec(code_of(page, "least-squares"), names)
    found = results["least-squares"]
    assert found["weight"] == names["w"]
    assert [found["lowest"], names["w"]] == approx([np.polyfit(names["x"], names["d"], 1)[0]] * 2)
    assert found["normal_equations"] == approx([names["b"], names["w"]])
    assert found["overlaps"] == approx([0, 0], abs=1e-10)
    assert f"{names['w']:.4f}" in page


def test_the_lessons_use_the_public_interface_alone():
    paths = list(Path(topics.__file__).parent.glob("[a-z]*.py"))
    assert sorted(path.stem.replace("_", "-") for path in paths) == sorted(LESSONS)
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.ImportFrom):
            assert not re.match(r"widrow\.(?!lessons|arrays)", node.module)
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))


def test_the_figures_that_have_a_closed_form(results):
    surface, steps, newton = results["surface"], results["step-size"], results["newton"]
    assert [surface["minimum"], *surface["at"], *surface["curvatures"]] == approx(
        [-2, -1, -1, 2, 8]
    )
    assert [steps["limit"], steps["best_step"]] == approx([0.25, 0.2])
    assert results["activations"]["strongest_at"] == approx(-np.log(2), abs=1e-5)
    assert results["row-gradients"]["lms"] == approx(22.98 / 11.4, abs=0.02)
    ends = [newton[key] for key in ("root", "edge", "plain_end", "guarded_end")]
    assert ends == approx([np.log(2), 1.391745, 0, np.pi], abs=1e-6)
    assert (np.diff(np.abs(newton["flung"])) > 0).all()


def test_what_the_lessons_say_of_descent_holds(results):
    excess = np.array(list(results["descent"]["excess_cost"].values()))
    assert (np.diff(excess[:, 0]) > 0).all()
    assert (np.diff(excess[:, -1]) < 0).all()
    slow, right, wild = results["step-size"]["excess"]
    assert right < 1e-4 < 1 < slow < 10 < wild
    errors = results["step-size"]["errors"]
    assert errors["geometric"][-1] == approx(errors["geometric"][-3])
    assert min(errors, key=lambda name: errors[name][-1]) == "search, then converge"
    newton, genetic = results["newton"], results["genetic"]
    assert newton["steps"]["Newton"] < newton["steps"]["BFGS"] < 100
    assert 1000 < newton["steps"]["gradient descent"] < 10_000
    assert newton["nlms_error"] > 1.5 * newton["rls_error"]
    assert genetic["genetic"]["x"] == approx([2.5, 0.5], abs=0.1)
    assert genetic["BFGS"]["x"] == approx(genetic["Newton"]["x"], abs=1e-4)
    assert genetic["BFGS"]["value"] > 10 * genetic["genetic"]["value"]


def test_what_the_lessons_say_of_classifiers_holds(results):
    noisy = results["perceptron"]["mean_error"]
    assert noisy["perceptron"] > 3 * noisy["LMS"]
    for curves in results["boundaries"].values():
        delta, default = curves["delta rule"], curves["default rule"]
        assert delta["rows"] == list(range(100, 2001, 100))
        assert default["error"][-1] < delta["error"][-1] < delta["error"][0] / 3
    stall, saturation = results["puzzles"]["stall"], results["puzzles"]["saturation"]
    assert stall["geometric"][-1] == stall["geometric"][-4] > 2 * stall["search, then converge"][-1]
    raw, standardised, default = saturation["error"].values()
    assert raw > 0.35 > 0.05 > standardised > 0.003 > default
    assert saturation["saturated_share"] > 0.9
    beyond = results["beyond"]
    assert beyond["margin"] == approx(beyond["clearance"]["svm"], rel=0.01)
    assert beyond["margin"] > beyond["clearance"]["perceptron"]
    assert max(beyond["kernel_errors"].values()) < 0.03
    assert beyond["spiral_errors"]["network"] < 0.03 < 0.3 < beyond["spiral_errors"]["conic"]


def test_what_the_lessons_say_of_filters_holds(results):
    settled, changed = results["adaptive-filter"]["noise_left"].values()
    assert max(settled["small step"], settled["Auto"]) < settled["large step"] - 8
    assert max(changed["large step"], changed["Auto"]) < changed["small step"] - 8
    gains = results["adaptive-filter"]["enhancement"]
    assert min(gains["small step"], gains["Auto"]) > gains["large step"] + 5


def test_each_part_on_the_way_to_auto_helps_as_the_lesson_says(results):
    neuron, basis, layers, replay, mixer, auto = results["auto"]["errors"].values()
    once, replayed = results["auto"]["within_days"]
    assert neuron > 1.2 * basis > 2 * layers
    assert replayed < 0.95 * once
    assert min(layers, replay) > 1.2 * mixer > 1.2 * auto > 1.2 * 5


def test_a_lesson_by_name_or_number_gives_the_same_files_each_time(widrow, monkeypatch, results):
    monkeypatch.setattr(pictures, "DPI", 30)
    written = []
    for name in "row-gradients", "03":
        outcome = widrow("lessons", name)
        assert (outcome.code, "index.html" in outcome.out) == (0, True)
        written.append({path.name: path.read_bytes() for path in Path("lessons").iterdir()})
    assert written[0] == written[1]
    assert json.loads(written[0]["results.json"]) == {"row-gradients": results["row-gradients"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["newtons"], "They are least-squares, surface"),
        (["99"], 'no lesson "99"'),
        (["-o", "."], "index.html is not from widrow"),
        (["-o", "index.html"], "is a file"),
    ],
)
def test_the_command_refuses_before_it_writes(widrow, arguments, message):
    Path("index.html").write_text("mine")
    outcome = widrow("lessons", *arguments)
    assert (outcome.code, message in outcome.err) == (2, True)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
