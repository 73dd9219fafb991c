"""Activations from formulas, on arrays and in the kernels."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize, special

import widrow as wd
from widrow.formula.functions import ARGUMENTS, SYMBOLIC
from widrow.jit import kernel
from widrow.rules.registry import parse_rule
from widrow.settings import brief

SOFTSIGN = "9*v/(1+abs(v))"
V = np.array([-1e4, -800, -30, -0.7, 0, 0.4, 30, 800, 1e4])
random = np.random.default_rng(0)
X, TRUE = random.normal(size=(600, 2)), np.array([0.5, 1, -2])
ROWS = np.c_[np.ones(600), X]


def softsign(v):
    return 9 * v / (1 + np.abs(v))


Y = softsign(ROWS @ TRUE) + 0.1 * random.normal(size=600)


def bell(v):
    return special.expit(v) * special.expit(-v)


@pytest.mark.parametrize(
    ("formula", "output", "gain"),
    [
        (SOFTSIGN, softsign, lambda v: 9 / (1 + np.abs(v)) ** 2),
        ("1/(1 + exp(-v))", special.expit, bell),
        ("exp(2*x)/(1 + exp(2*x))", lambda v: special.expit(2 * v), lambda v: 2 * bell(2 * v)),
        ("2/(2 + 2*exp(-v))", special.expit, bell),
        ("log(1 + exp(v))", lambda v: np.logaddexp(0, v), special.expit),
        ("3*v", lambda v: 3 * v, lambda v: np.full_like(v, 3)),
    ],
)
def test_values_and_slopes_hold_at_zero_and_far_out(formula, output, gain):
    activation = wd.Activation(formula)
    np.testing.assert_allclose(activation(V), output(V), rtol=1e-13, strict=True)
    np.testing.assert_allclose(activation.derivative(V), gain(V), rtol=1e-8, strict=True)


@kernel
def compiled(activation, v):
    return activation.output(v), activation.gain(v)


def test_every_function_of_a_formula_compiles():
    def call(name):
        return f"{name}(v/9 + {1.5 if 'cosh' in name else 0.5}{', 0.52' * (name in ARGUMENTS)})"

    calls = (call(name) for name in SYMBOLIC if name != "voigt")
    formula = wd.Formula(" + ".join([*calls, "v*(v > 0)", "(v <= 0.4)", "2^v", "(1 + v)^-1.5"]))
    expected = formula([0.3]), *formula.gradient([0.3])
    activation = wd.Activation(formula)
    assert compiled(activation, 0.3) == pytest.approx(expected, rel=1e-8)
    assert (activation(0.3), activation.derivative(0.3)) == pytest.approx(expected, rel=1e-8)


def test_it_is_a_value_that_can_be_spelled_and_pickled():
    rule = wd.Delta(0.1, wd.Activation(SOFTSIGN))
    assert parse_rule(brief(rule)) == parse_rule(repr(rule)) == rule
    assert pickle.loads(pickle.dumps(rule)) == rule
    assert {parse_rule('delta(0.1, activation("9 * x / (abs(x) + 1)"))')} == {rule}
    assert rule.activation not in (wd.Activation("8*v/(1+abs(v))"), wd.Sigmoid())


def test_a_formula_that_is_a_half_at_zero_takes_classes_as_0_and_1():
    assert wd.Squared(wd.Activation("1/(1+exp(-v))")).negative == 0
    assert wd.Squared(wd.Activation(SOFTSIGN)).negative == -1


@pytest.mark.parametrize(
    ("formula", "message"),
    [("a*v", "one variable"), ("2", "has none"), ("log(v)", "no value"), ("v.real", "character 2")],
)
def test_a_formula_that_will_not_do_gets_a_message(formula, message):
    with pytest.raises(wd.InputError, match=message):
        wd.Activation(formula)


def test_the_delta_rule_is_its_equation_and_a_second_process_compiles_nothing():
    w = np.zeros(3)
    for x, d in zip(ROWS, Y, strict=True):
        w += 0.002 * (d - softsign(w @ x)) * 9 / (1 + abs(w @ x)) ** 2 * x
    rule = f"delta(0.002, activation('{SOFTSIGN}'))"
    model = wd.Regressor(rule, standardize=False)
    model.learn(X, Y)
    np.testing.assert_allclose([model.bias, *model.weights], w, rtol=1e-10)

    script = f'import widrow; widrow.Regressor("{rule}", standardize=False).learn([1.0], [1.0])'
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert done.stderr == b""


def test_newton_learns_the_neuron_on_the_fly_and_each_method_fits_it():
    best = optimize.least_squares(lambda w: softsign(ROWS @ w) - Y, TRUE, gtol=1e-14).x
    model = wd.Regressor(wd.Newton(wd.Squared(wd.Activation(SOFTSIGN))))
    model.learn(X, Y)
    np.testing.assert_allclose([model.bias, *model.weights], best, atol=0.02)
    for method in "bfgs", "genetic":
        np.testing.assert_allclose(model.fit(X, Y, method=method).fit_result.x, best, atol=1e-6)


def test_a_score_outside_the_domain_is_named():
    model = wd.Regressor(
        wd.Delta(0.1, wd.Activation("log(1 + v)")), standardize=False, start=[0, 1]
    )
    with pytest.raises(wd.InputError, match="At row 1: The activation has no value"):
        model.predict([1.0, -5.0])
