"""The kernel takes the steps of the plain form."""

import numpy as np
import pytest

import widrow as wd
from widrow.curves import fast
from widrow.jit.kernels import must_compile

X = np.linspace(0, 3, 300)


@pytest.mark.skipif(
    must_compile() is False, reason="with no compiling there is only the plain form"
)
@pytest.mark.parametrize(
    "model",
    [
        "c + a/(1 + (b/x)^c)",
        "a*sin(b*x) + c*cos(x/b) + tan(c*x/9) + atan(a*x) + tanh(b*x)",
        "a*sqrt(b + x) + abs(c*x - 1) + max(a*x, 1) + min(b*x, 1)",
        "(x > 1)*a*log(b*x) + expm1(-c*x) + log1p(a*x) + erf(b*x) + erfc(c*x)",
    ],
)
@pytest.mark.parametrize(
    "options", [{}, {"sigma": 1 + X, "bounds": {"a": (0, 1.9)}, "fixed": {"c": 1.4}}]
)
def test_it_ends_where_the_plain_form_does(model, options, monkeypatch):
    y = wd.Formula(model)({"a": 2, "b": 0.8, "c": 1.5, "x": X}) + 0.01 * np.sin(99 * X)
    start, descend, found = {"a": 1.5, "b": 0.7, "c": 1.4}, fast.descend, []
    monkeypatch.setattr(fast, "descend", lambda *given: found.append(descend(*given)))
    fit = wd.fit_curve(model, X, y, start=start, **options)
    if found[0] is None:
        pytest.skip("this little work isn't compiled unless WIDROW_JIT=1")
    plain = fit._solution.minimum
    assert found[0].converged
    np.testing.assert_allclose(found[0].x, plain.x, rtol=1e-7)
    np.testing.assert_allclose(found[0].triangle, plain.triangle, rtol=1e-5)
