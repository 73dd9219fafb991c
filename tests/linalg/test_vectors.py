"""The SIMD dot and axpy equal NumPy's, at lengths on both sides of a whole vector."""

import numpy as np
import pytest

from widrow.jit import kernel
from widrow.linalg.vectors import axpy, dot, vdot


@kernel
def products_then_axpy(gain, x, y):
    products = dot(x, y), vdot(x, y)
    axpy(gain, x, y)
    return products


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_dot_and_axpy_equal_numpys(dtype):
    for length in range(35):
        parts = np.random.default_rng(length).normal(size=(2, 2, length + 1))
        x, y = (parts[0] + 1j * parts[1] if dtype is np.complex128 else parts[0]).astype(dtype)
        x = x[:-1]
        expected = [x @ y[:-1], np.vdot(x, y[:-1]), *(y[:-1] + 3 * x.conj()), y[-1]]
        np.testing.assert_allclose([*products_then_axpy(dtype(3), x, y), *y], expected, atol=1e-5)
