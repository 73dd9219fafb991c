"""A start on a line of symmetry leads to a saddle point, which is no minimum."""

import numpy as np
import pytest
from scipy import optimize

import widrow as wd


@pytest.mark.parametrize(
    ("f", "start", "least"),
    [
        (lambda p: (p[0] * p[1] - 1) ** 2 + 0.1 * (p @ p), [1, -1], 0.19),
        ("x^4 + y^4 - x*y + 0.2*(x^2 + y^2)", [2, -2], -0.045),
        ("x^4 + y^4 - 4*x*y", [2, -2], -2),
    ],
)
def test_the_search_goes_on_past_a_saddle(f, start, least):
    result = wd.minimize(f, start)
    assert (result.converged, result.value) == (True, pytest.approx(least))


@pytest.mark.parametrize("method", ["bfgs", "newton", "lbfgs"])
@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("x^3", 1),
        ("atan(x)", 0),
        ("1 + exp(-x)", 0),
        ("x^5 + y^2", [1, 1]),
        ("(x + y)^3 + (x - y)^2", [1, 0.5]),
    ],
)
def test_an_inflection_or_an_asymptote_is_no_minimum(text, start, method):
    formula = wd.Formula(text)
    assert not wd.minimize(formula, start, method=method).converged
    assert not wd.minimize(lambda x: formula(x), start, method=method).converged


def test_the_floor_of_a_narrow_valley_is_followed_to_its_end():
    t = np.linspace(0, 1.15, 24)

    def decays(p):
        return p[0::2] @ np.exp(-np.outer(p[1::2], t))

    y = decays(np.array([0.0951, 1, 0.8607, 3, 1.5576, 5])).round(4)
    result = wd.minimize(lambda p: np.sum((decays(p) - y) ** 2), [0.5, 0.7, 3.6, 4.2, 4, 6.3])
    least = 2 * optimize.least_squares(lambda p: decays(p) - y, result.x, gtol=None).cost
    assert result.value == pytest.approx(least, rel=1e-3)
