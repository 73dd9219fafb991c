"""Formula computes what was typed, differentiates it, and refuses everything else."""

import math
import pickle
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import widrow as wd
from widrow.formula.functions import ARGUMENTS, SYMBOLIC

ORACLES = vars(math) | {"abs": abs, "min": min, "max": max, "ln": math.log, "sign": np.sign}
TEXTS = st.recursive(
    st.sampled_from(["x", "y", "2", "0.3", "pi", "17"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner),
        st.builds("{} / (2 + sin({}))".format, inner, inner),
        st.builds("-{}".format, inner),
        st.builds("{}({})".format, st.sampled_from(["cos", "tanh", "atan"]), inner),
        st.builds(
            "(2 + cos({}))^{}".format, inner, st.sampled_from(["3", "-2", "0.5", "x", "y^2"])
        ),
    ),
    max_leaves=8,
)


def differences(f, point, step=1e-5):
    return np.array([(f(point + h) - f(point - h)) / (2 * step) for h in step * np.eye(len(point))])


@given(TEXTS, st.floats(0.1, 1), st.floats(0.1, 1))
def test_a_formula_agrees_with_python_and_with_differences(text, x, y):
    text += " + x*y"
    f, point = wd.Formula(text), np.array([x, y])
    expected = eval(text.replace("^", "**"), ORACLES | {"x": x, "y": y})
    assert f(point) == pytest.approx(expected, rel=1e-9, abs=1e-9)
    for exact, rough in (f.gradient, f), (f.hessian, f.gradient):
        np.testing.assert_allclose(exact(point), differences(rough, point), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in SYMBOLIC if name != "voigt"])
def test_each_function_has_its_value_and_slope(name):
    point = np.array(
        [0.4, 0.7] if name in ARGUMENTS else [1.4 if "acosh" in name.replace("rc", "") else 0.4]
    )
    f = wd.Formula(f"{name}(x, y)" if name in ARGUMENTS else f"{name}(x)")
    oracle = ORACLES.get(name) or ORACLES[name.replace("arc", "a")]
    assert f(point) == pytest.approx(oracle(*point), rel=1e-14)
    np.testing.assert_allclose(f.gradient(point), differences(f, point), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "value"),
    [("-x^2", -9), ("2^x^2", 512), ("2*x^2+1", 19), ("2^-x", 0.125), ("x²−2·x", 3), ("007*x", 21)],
)
def test_signs_bind_as_on_paper(text, value):
    assert wd.Formula(text)([3]) == value


def test_any_name_is_a_variable():
    f = wd.Formula("E + I*N + lambda*gamma(gamma) + τ*`Dose (nM)` + None + e + `pi`*pi")
    point = {"E": 1, "I": 2, "N": 3, "lambda": 4, "gamma": 5, "τ": 6, "Dose (nM)": 7}
    point |= {"None": 8, "e": 9, "pi": 10}
    assert f.variables == tuple(sorted(point))
    assert f(point) == pytest.approx(1 + 6 + 96 + 42 + 8 + 9 + 10 * math.pi)


def test_the_slope_along_a_direction_is_greatest_along_the_gradient():
    f = wd.Formula("2.5*x^2 - 3*x*y + 2.5*y^2 + 2*x + 2*y")
    assert f.directional_derivative([2, -1], [15, -9]) == pytest.approx(math.hypot(15, 9))
    assert f.directional_derivative([2, -1], {"x": 9, "y": 15}) == pytest.approx(0, abs=1e-14)
    with pytest.raises(wd.InputError, match="not all 0"):
        f.directional_derivative([2, -1], [0, 0])


def test_arrays_broadcast_even_where_a_derivative_is_constant():
    f, x = wd.Formula("a*x + b"), np.arange(3.0)
    np.testing.assert_array_equal(f.gradient({"a": 2, "b": 1, "x": x}), [x, [1] * 3, [2] * 3])
    assert f.hessian({"a": 2, "b": 1, "x": x}).shape == (3, 3, 3)


def test_removable_singularities_have_their_limits():
    np.testing.assert_array_equal(wd.Formula("x^b").gradient({"x": 0, "b": 2.5}), [0, 0])
    v = np.array([-1000, 0, 1000.0])
    slopes = wd.Formula("1/(1 + exp(-v))").gradient([v])[0]
    np.testing.assert_allclose(slopes, special.expit(v) * special.expit(-v))


def test_constants_keep_their_digits_and_their_places():
    assert wd.Formula("exp(x - 900.5)")([901.5]) == math.e
    assert wd.Formula("0.1*(x - 1700000000)")([1700000001]) == 0.1
    assert wd.Formula("0.30000000000000004*x")([1]) == 0.1 + 0.2
    assert wd.Formula("(2*x)^1e12")([0.5]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a*exq(x)", "character 3.*Did you mean exp"),
        ("a + 2x", "character 6.*operator is missing"),
        ("a(x + 1)", r"character 1.*write \*"),
        ("a*(x + 1", "character 3.*never closed"),
        ("a*x) + 1", "character 4.*never opened"),
        ("a*x +", "its end"),
        ("", "its end"),
        ("x // 2", "character 4"),
        ("1,5*x", "character 2.*point"),
        ("log(x, 2)", "one argument"),
        ("np.exp(x)", "character 3.*not np.exp"),
        ("y = a*x", "right side"),
        ("x⁴", "no meaning"),
        ("x + 9^9^9^9", "character 7.*beyond 1e308"),
        ("(x - x + 9)^9^9", "beyond 1e308"),
        ("((((2*x)^16)^16)^16)^16", "beyond 1e308"),
        ("1e999*x", "character 1.*1e308"),
        ("x/(1 - 1)", "undefined"),
        ("x*sqrt(-1)", "character 3.*undefined"),
        ("sin(" * 40 + "x" + ")" * 40, "32 levels"),
        ("(" * 400 + "x" + ")" * 400, "32 levels"),
        ("x+" * 100_000 + "x", "character 1001.*over 1,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_pointed_at(text, message):
    with pytest.raises(wd.InputError, match=message):
        wd.Formula(text)


@pytest.mark.parametrize(
    "text", ["open('ran', 'w')", "x.__class__", "(lambda: 1)()", "[x for x in y]", "exit(1)", "x;y"]
)
def test_python_is_refused(text):
    with pytest.raises(wd.InputError, match="In the formula"):
        wd.Formula(text)


@given(st.lists(st.sampled_from([*"xy0129.+-*/^(),` e", "exp(", "max(", "log("]), max_size=9))
def test_any_text_is_a_formula_or_an_input_error(parts):
    with suppress(wd.InputError):
        f = wd.Formula("".join(parts))
        assert f.gradient([0.5] * len(f.variables)).shape == (len(f.variables),)


def test_a_long_sum_is_not_deep():
    assert wd.Formula(" + ".join(f"{k}*x" for k in range(200)))([1]) == 199 * 100


@pytest.mark.parametrize(
    "point", [{"x": 1}, [1], [1, 2, 3], ["a", "b"], [1j, 1], [[1, 2], [1, 2, 3]]]
)
def test_a_wrong_point_is_refused(point):
    with pytest.raises(wd.InputError, match="The point"):
        wd.Formula("x*y")(point)


def test_a_formula_pickles():
    assert pickle.loads(pickle.dumps(wd.Formula("abs(x)^b")))({"x": -2, "b": 3}) == 8


@pytest.mark.parametrize(
    ("text", "x", "value", "slope"),
    [
        ("erfc(-x)", -6, special.erfc(6), 2 * math.exp(-36) / math.sqrt(math.pi)),
        ("(1 + erf(x))/2", -6, special.erfc(6) / 2, math.exp(-36) / math.sqrt(math.pi)),
        ("tanh(x)", 25, 1, math.cosh(25) ** -2),
        (
            "exp(x^2)*erfc(x)",
            30,
            special.erfcx(30),
            60 * special.erfcx(30) - 2 / math.sqrt(math.pi),
        ),
    ],
)
def test_functions_keep_their_tails(text, x, value, slope):
    f = wd.Formula(text)
    assert (f([x]), *f.gradient([x])) == pytest.approx((value, slope), rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "text", ["x > 1", "x >= 1", "x < 1", "x <= 1", "x == 1", "x != 1", "0 < x <= 1"]
)
def test_a_comparison_is_one_or_zero(text):
    expected = [eval(text, {"x": x}) for x in (0, 1, 2)]
    np.testing.assert_array_equal(wd.Formula(text)([[0, 1, 2, np.nan]]), [*expected, np.nan])


def test_a_false_comparison_hides_where_its_term_is_undefined():
    f = wd.Formula("(x > 1)*sqrt(x - 1)")
    np.testing.assert_array_equal([f([[0, 5]]), *f.gradient([[0, 5]])], [[0, 2], [0, 0.25]])


@given(st.floats(-40, 40), st.sampled_from([1e-6, 0.1, 1, 3]), st.floats(0.05, 3))
def test_voigt_is_scipys_with_exact_slopes(x, sigma, gamma):
    f, point = wd.Formula("voigt(a, b, c)"), np.array([x, sigma, gamma])
    assert f(point) == special.voigt_profile(*point)
    np.testing.assert_allclose(
        f.gradient(point), differences(f, point, 1e-6), 1e-5, 1e-7 * f(point)
    )
