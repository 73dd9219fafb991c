"""Activations, losses and schedules against closed forms and finite differences."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import optimize, special

import widrow as wd
from widrow.jit import kernel
from widrow.losses import implicit_step

V = np.array([-3.0, -0.4, 0.3, 2.0])
SMOOTH = [wd.Squared(), wd.LogLoss(), wd.Huber(0.5), wd.Poisson()]
OTHERS = [wd.Hinge(), wd.Quantile(0.8), wd.Absolute(), wd.Quartic(), wd.Correntropy(2)]


@pytest.mark.parametrize(
    ("activation", "formula"),
    [
        (wd.Identity(), lambda v: v),
        (wd.Sigmoid(2.5), lambda v: special.expit(2.5 * v)),
        (wd.Tanh(), np.tanh),
        (wd.ReLU(), lambda v: v.clip(0)),
    ],
)
def test_an_activation_and_its_derivative_match_the_formula(activation, formula):
    np.testing.assert_allclose(activation(V), formula(V), rtol=1e-14)
    difference = (formula(V + 1e-6) - formula(V - 1e-6)) / 2e-6
    np.testing.assert_allclose(activation.derivative(V), difference, atol=1e-8)


def test_the_conventions_at_zero():
    assert wd.Step()([-1e-300, 0]).tolist() == [0, 1]
    assert wd.Step().derivative([-1, 0, 1]).tolist() == [1, 1, 1]
    assert wd.ReLU().derivative(0) == 1


def test_the_sigmoid_keeps_both_tails_without_overflow():
    assert wd.Sigmoid()([-1e4, 1e4]).tolist() == [0, 1]
    np.testing.assert_allclose(wd.Sigmoid().derivative([-50, 50]), np.exp(-50), rtol=1e-14)


@pytest.mark.parametrize("loss", [*SMOOTH, *OTHERS, wd.Squared(wd.Tanh())])
@pytest.mark.parametrize("v", V)
def test_descent_is_minus_the_slope_of_the_cost(loss, v):
    difference = (loss.cost(v - 1e-6, 1.0) - loss.cost(v + 1e-6, 1.0)) / 2e-6
    assert loss.negative_gradient(v, 1.0) == pytest.approx(difference, abs=1e-7)


@kernel
def compiled_step(loss, m, v, y):
    return implicit_step(loss, m, v, y)


@pytest.mark.parametrize("loss", SMOOTH)
@example(m=-11.0, v=723.0, y=1.0)
@given(m=st.floats(-20, 20), v=st.floats(1e-6, 1e4), y=st.floats(0, 1))
def test_the_implicit_step_lands_where_a_root_finder_does(loss, m, v, y):
    score = optimize.brentq(
        lambda u: u - m - v * loss.negative_gradient(u, y), -100, 100, xtol=1e-14
    )
    assert m + v * compiled_step(loss, m, v, y) == pytest.approx(score, abs=1e-9)


def test_schedules_start_at_update_zero():
    k = np.arange(4)
    np.testing.assert_allclose(wd.Geometric(6, 0.5)(k), [6, 3, 1.5, 0.75])
    np.testing.assert_allclose(wd.InverseTime(6)(k), [6, 3, 2, 1.5])
    np.testing.assert_allclose(wd.SearchThenConverge(6, 2)(k), [6, 4, 3, 2.4])
