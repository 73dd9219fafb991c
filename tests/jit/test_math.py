"""The polynomials that stand in for the C library are as accurate."""

import numpy as np

from widrow.jit.math import decay, log_one_plus


def test_decay_is_the_exponential_to_rounding():
    x = np.append(np.linspace(0, 30, 500), np.geomspace(1e-20, 200, 100))
    np.testing.assert_allclose(list(map(decay, x)), np.exp(-x), rtol=3e-14)


def test_the_logarithm_keeps_its_digits_near_one():
    x = np.append(np.linspace(0, 1, 500), np.geomspace(1e-100, 1, 100))
    np.testing.assert_allclose(list(map(log_one_plus, x)), np.log1p(x), rtol=1e-15)
