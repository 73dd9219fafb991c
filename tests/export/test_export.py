"""An exported header, compiled, predicts as its model does."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.signal import lfilter

import widrow as wd
from tests.cli.conftest import widrow  # noqa: F401  (a fixture)
from tests.export.c import answers, needs_gcc, number, output_of
from tests.samples import assert_same, every_rule, every_task, matrix, model_for, signal, table
from widrow.export import c_header
from widrow.export import header as header_module
from widrow.export.header import Header
from widrow.export.scores import add_output

pytestmark = needs_gcc

AWKWARD = [
    *("*/ oops /*", 'say "hi"', "back\\", "two\nlines", "what??/", "année", "温度", "\x7f1"),
    *("int", "class", "a b", "a-b", "a_b", "a_b_11", "${n}", "%s", "9", "_", "NAN"),
]


def assert_exports(folder, model, frame, tolerance=1e-12):
    got, expected = answers(folder, model, c_header(model), frame), model.predict(frame)
    if isinstance(model, wd.Classifier):
        places = {label: k for k, label in enumerate(model.classes)}
        expected = np.array([places.get(label, -1) for label in expected])
    assert_same(got[:, 0], expected, tolerance)
    if "log_loss" in model.metrics:
        assert_same(got[:, 1:], model.predict_proba(frame), tolerance)


def new_rows():
    """With missing numbers, a missing category and one that was never learned."""
    X, _ = table("number", 80, seed=1)
    X.loc[3, "shop"], X.loc[4, "shop"] = None, "kiosk"
    return X


@every_task
@pytest.mark.parametrize("options", [{}, {"degree": 3, "missing": "mean"}], ids=str)
def test_a_model_that_learned_a_stream(task, options, tmp_path):
    model = model_for(task, **options)
    model.learn(*table(task))
    assert_exports(tmp_path, model, new_rows(), 1e-9)


@pytest.mark.parametrize("task", ["two classes", "many classes"])
def test_a_fitted_classifier_needs_only_its_weights(task, tmp_path):
    model = wd.Classifier().fit(*table(task))
    assert "doubt" not in c_header(model)
    assert_exports(tmp_path, model, new_rows())


@every_rule
def test_every_rule_is_exported_or_has_no_weights(rule, tmp_path):
    model = wd.Classifier(rule)
    model.learn(*table("many classes"))
    if hasattr(model, "weights"):
        assert_exports(tmp_path, model, new_rows()[:25], 1e-9)
    else:
        with pytest.raises(wd.InputError, match="not linear in its features"):
            c_header(model)


@pytest.mark.parametrize("task", ["number", "two classes"])
def test_interactions_of_every_kind(task, tmp_path):
    (X, y), rows = table(task), new_rows()
    for frame in X, rows:
        frame["side"] = np.where(frame["a"] > 15, "high", "low")
    pairs = [("shop", "side"), ("b", "shop"), ("side", "a"), ("a", "b")]
    model = model_for(task, interactions=pairs)
    model.learn(X, y)
    assert_exports(tmp_path, model, rows, 1e-9)


def test_lags_and_the_parts_of_dates_are_inputs(tmp_path):
    y = np.random.default_rng(0).normal(size=400)
    X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=401, freq="h")})
    model = wd.Regressor(categorical=["when"], lags=[1, 24]).fit(X[:400], y)
    body = f"""
        double numbers[M_NUMBERS];
        const char *categories[M_CATEGORIES];
        numbers[M_NUMBER_lag1] = {number(y[-1])};
        numbers[M_NUMBER_lag24] = {number(y[-24])};
        categories[M_CATEGORY_when_hour] = "{400 % 24}";
        categories[M_CATEGORY_when_weekday] = "{400 // 24 % 7}";
        printf("%.17g", m_predict(numbers, categories));"""
    got = float(output_of(tmp_path, {"m": c_header(model, "m")}, body))
    assert got == pytest.approx(model.predict(X[400:])[0], abs=1e-12)


def test_a_model_of_sparse_rows(tmp_path):
    (X, y), model = matrix("number"), wd.Regressor()
    model.learn(sparse.csr_array(X), y)
    got = answers(tmp_path, model, c_header(model), pd.DataFrame(X, columns=model.feature_names))
    assert_same(got[:, 0], X @ model.weights + model.bias, 1e-12)


def test_levels_that_share_a_weight_are_missing_or_are_numbers(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"id": random.integers(0, 12, 99), "sky": random.choice(["", "é", "z"], 99)})
    with pytest.warns(wd.Notice, match="over 5 levels"):
        model = wd.Regressor(categorical=["id"], max_levels=5).fit(X, random.normal(size=99))
    assert_exports(tmp_path, model, X.replace("", None))


@pytest.mark.parametrize("degree", [1, 2])
def test_a_large_offset_costs_no_digits(degree, tmp_path):
    random = np.random.default_rng(0)
    t = random.integers(0, 64, 200) / 8
    exact = 0.3 * t + (degree - 1) * 0.7 * t**2
    X = pd.DataFrame({"time": 1e13 + t})
    model = wd.Regressor(degree=degree).fit(X, exact)
    assert_same(answers(tmp_path, model, c_header(model), X)[:, 0], exact, 1e-12)


def test_each_link_and_activation(tmp_path):
    formulas = [
        "v/(1 + abs(v)) + sign(v)*max(v, 0.3) - min(v, 1)^3",
        "exp(v)/(1 + exp(v)) + log(1 + exp(v))",
        "erf(v) + atan2(v, 2) + asinh(v)/pi + sqrt(1 + v^2) + gamma(2 + sin(v))",
    ]
    named = [wd.Identity(), wd.Step(), wd.Sigmoid(2.5), wd.Tanh(), wd.ReLU()]
    activations, v = [*named, *map(wd.Activation, formulas)], np.array([-800, -1.5, 0, 0.25, 700])
    cases = [(wd.Squared(activation), activation(v)) for activation in activations]
    cases += [(wd.Poisson(), np.exp(v)), (wd.LogLoss(), wd.Sigmoid()(v)), (wd.Huber(1), v)]
    headers = {f"link{k}": Header(f"link{k}") for k in range(len(cases))}
    for header, (loss, _) in zip(headers.values(), cases, strict=True):
        add_output(header, loss)
    body = "".join(f'printf("%.17g ", {name}_output_({x}));' for name in headers for x in v)
    got = output_of(tmp_path, {name: header.text() for name, header in headers.items()}, body)
    assert_same(np.array(got.split(), float), np.concatenate([y for _, y in cases]), 1e-14)


def test_a_regressor_predicts_through_its_link(tmp_path):
    X = pd.DataFrame({"x": np.linspace(0, 2, 50)})
    model = wd.Regressor(wd.Newton(wd.Poisson())).fit(X, np.exp(1 + X["x"]))
    assert_same(answers(tmp_path, model, c_header(model), X)[:, 0], np.exp(1 + X["x"]))


def test_names_levels_and_labels_stay_text(tmp_path):
    random, count = np.random.default_rng(0), len(AWKWARD)
    X = pd.DataFrame(random.normal(size=(5 * count, count)), columns=AWKWARD)
    X["*/"] = random.permutation(AWKWARD * 5)
    model = wd.Classifier()
    model.learn(X, pd.Series(AWKWARD * 5, name="*/"))
    assert_exports(tmp_path, model, X, 1e-9)
    body = f"""
        for (int j = 0; j < {count}; j++) printf("%s|%s|", m_number_name(j), m_label(j));
        printf("%s|%d %d %d", m_category_name(0), M_NUMBER_annee, M_NUMBER_int, M_NUMBER_a_b_11);
    """
    *pairs, category, places = output_of(tmp_path, {"m": c_header(model, "m")}, body).split("|")
    assert (pairs[::2], pairs[1::2], category) == (AWKWARD, sorted(AWKWARD), "*/")
    assert places == "5 8 11"


@pytest.mark.parametrize(
    ("dtype", "taps", "channels"),
    [(float, 1, 1), (float, 4, 3), (np.float32, 5, 1), (complex, 5, 1), (np.complex64, 4, 3)],
)
def test_a_filter_is_its_convolution(dtype, taps, channels, tmp_path):
    x, d, _ = signal(40, taps, dtype, channels)
    model, is_complex = wd.Filter(taps).fit(x, d), np.iscomplexobj(x)
    suffix = "f" * (x.real.dtype == np.float32)

    def spell(z):
        real, imaginary = number(z.real) + suffix, number(z.imag) + suffix
        return f"{{{real}, {imaginary}}}" if is_complex else real

    body = f"""
        const fir_sample x[] = {{{", ".join(map(spell, x.ravel()))}}};
        fir_state state;
        fir_reset(&state);
        for (int n = 0; n < 40; n++) {{
            const fir_sample y = fir_step(&state, {"&" * (channels > 1)}x[n * FIR_CHANNELS]);
            printf("%.17g %.17g %d\\n", {"y.re, y.im" if is_complex else "y, 0.0"}, (int)sizeof y);
        }}"""
    got = np.loadtxt(output_of(tmp_path, {"fir": c_header(model, "fir")}, body).splitlines())
    lines = zip(np.atleast_2d(model.weights), x.reshape(40, -1).T, strict=True)
    expected = sum(lfilter(weights, 1, channel) for weights, channel in lines) + model.bias
    assert_same(got[:, 0] + 1j * got[:, 1], expected, 50 * np.finfo(dtype).eps)
    assert got[0, 2] == x.itemsize


def test_two_models_go_in_one_program_unless_they_have_one_name(tmp_path):
    double, triple = (wd.Regressor().fit([0, 1], [0, slope]) for slope in (2, 3))
    headers = {"a": c_header(double, "a"), "b": c_header(triple, "b")}
    body = 'const double x = 5; printf("%g %g", a_predict(&x), b_predict(&x));'
    assert output_of(tmp_path, headers, body) == "10 15"
    with pytest.raises(AssertionError, match="redefinition"):
        output_of(tmp_path, {"a": headers["a"], "b": c_header(triple, "a")}, "")


def test_a_model_of_no_columns_compiles_on_its_own(tmp_path):
    header = c_header(wd.Regressor().fit(np.empty((2, 0)), [1, 4]))
    assert output_of(tmp_path, {"m": header}, 'printf("%g", model_predict(NULL));') == "2.5"


def test_what_c_cannot_hold_is_refused(monkeypatch):
    lonely, hashed = wd.Classifier(), wd.Regressor(hashed=["id"])
    hashed.learn({"id": ["a", "b"]}, [1, 2])
    lonely.learn([1], ["only"])
    for model, name, message in [
        (wd.Regressor(), "model", "learned no rows"),
        (hashed, "model", "`hashed`"),
        (lonely, "model", "only one class"),
        (wd.Regressor().fit({"a\0b": [1, 2]}, [1, 2]), "model", "has a NUL"),
        (wd.Regressor().fit({"note": ["x", "y" * 5000]}, [1, 2]), "model", "over 4,095 bytes"),
        (wd.Regressor().fit([1, 2], [1, 2]), "x */", "`name` must be"),
        ("model.npz", "model", "must be a Regressor"),
    ]:
        with pytest.raises(wd.InputError, match=message):
            c_header(model, name)
    monkeypatch.setattr(header_module, "MOST_NUMBERS", 5)
    with pytest.raises(wd.InputError, match="would hold 6 numbers"):
        c_header(wd.Regressor().fit(*matrix("number")))


def test_the_command_names_the_header_after_its_file(widrow, tmp_path):  # noqa: F811
    model = wd.Regressor().fit(*table("number"))
    model.save("2024 sales.npz")
    assert widrow("export", "2024 sales.npz", "-o", "my-shop.h") == (0, "", "")
    assert (tmp_path / "my-shop.h").read_text() == c_header(model, "my_shop")
    assert widrow("export", "2024 sales.npz").out == c_header(model, "model_2024_sales")
    assert widrow("export", "2024 sales.npz", "--name", "till").out == c_header(model, "till")
    refused = widrow("export", "2024 sales.npz", "-o", "my-shop.h", "--name", "9")
    assert (refused.code, refused.err[:21]) == (2, "Error: --name must be")
    assert widrow("export", "2024 sales.npz", "-o", "2024 sales.npz").code == 2


def test_flags_of_missing_numbers(tmp_path):
    model = wd.Regressor(missing="indicator").fit(*table("number"))
    assert "b=(missing)" in model.feature_names
    assert_exports(tmp_path, model, new_rows(), 1e-9)
