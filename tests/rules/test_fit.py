"""`fit` against scikit-learn's solvers."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn import linear_model

import widrow as wd

RANDOM = np.random.default_rng(0)
UNITS = RANDOM.normal(size=(600, 3))
SCALE, OFFSET = np.array([1e-3, 1, 1e3]), np.array([0, 50, 0])
X = UNITS * SCALE + OFFSET
SCORE = UNITS @ [1, -0.5, 0.2] + 0.5
Y = SCORE + RANDOM.normal(size=600)
BITS = SCORE + RANDOM.logistic(size=600) > 0
WEIGHTS = RANDOM.uniform(0.5, 2, 600)


def logistic(y):
    peer = linear_model.LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12)
    return peer.fit(UNITS, y, sample_weight=WEIGHTS)


def test_newton_fits_the_maximum_likelihood_weights():
    model, peer = wd.Classifier().fit(X, BITS, sample_weight=WEIGHTS), logistic(BITS)
    np.testing.assert_allclose(model.weights * SCALE, peer.coef_[0], rtol=1e-8)
    assert model.bias + model.weights @ OFFSET == pytest.approx(peer.intercept_[0], rel=1e-8)
    assert model.fit_result.converged


def test_newton_fits_many_classes_one_against_the_rest():
    labels = np.digitize(Y, [0, 1])
    model = wd.Classifier(wd.Newton(multiclass="ovr")).fit(X, labels, sample_weight=WEIGHTS)
    expected = [logistic(labels == k).coef_[0] for k in range(3)]
    np.testing.assert_allclose(model.weights * SCALE, expected, rtol=1e-7)


def test_newton_fits_counts():
    counts = np.random.default_rng(1).poisson(np.exp(SCORE + 5))
    peer = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    model = wd.Regressor(wd.Newton(wd.Poisson())).fit(X, counts)
    np.testing.assert_allclose(model.predict(X), peer.fit(UNITS, counts).predict(UNITS), rtol=1e-8)


def test_newton_fits_hubers_loss():
    rows = np.column_stack([np.ones(600), UNITS])
    peer = optimize.minimize(lambda w: special.huber(0.5, Y - rows @ w).sum(), np.zeros(4)).x
    model = wd.Regressor(wd.Newton(wd.Huber(0.5))).fit(X, Y + 1e6)
    np.testing.assert_allclose(model.weights * SCALE, peer[1:], atol=1e-5)


def test_separable_classes_give_a_working_classifier_and_a_notice():
    with pytest.warns(wd.Notice, match="no finite optimum"):
        model = wd.Classifier().fit(X, SCORE > 0)
    assert np.mean(model.predict(X) == (SCORE > 0)) > 0.995
    assert not model.fit_result.converged


def test_newton_goes_on_from_its_fit():
    model = wd.Classifier().fit(X[:400], BITS[:400])
    model.learn(X[400:], BITS[400:])
    whole = wd.Classifier().fit(X, BITS)
    np.testing.assert_allclose(model.weights * SCALE, whole.weights * SCALE, atol=0.02)
    assert model.rows_seen == 600


@pytest.mark.parametrize(
    ("rule", "tolerance"),
    [
        (wd.RLS(), 1e-12),
        (wd.Newton(), 1e-12),
        (wd.SGD(0.3, batch_size=None), 1e-6),
        (wd.SGD(0.1, batch_size=None, momentum=0.9), 1e-6),
        (wd.LMS(0.001), 0.03),  # stochastic steps end within a standard error, which is 0.04
        (wd.ImplicitSGD(), 1e-9),
    ],
    ids=str,
)
def test_fit_forgets_and_reaches_least_squares(rule, tolerance):
    model = wd.Regressor(rule).fit(X[:50], -Y[:50], epochs=1).fit(X, Y, sample_weight=WEIGHTS)
    peer = linear_model.LinearRegression().fit(UNITS, Y, WEIGHTS)
    np.testing.assert_allclose(model.weights * SCALE, peer.coef_, atol=tolerance)
    assert model.fit_result.converged
    assert model.rows_seen == 600
    assert model.metrics["mae"] == pytest.approx(np.abs(Y - model.predict(X)).mean())


def test_full_batch_penalties_reach_the_elastic_net():
    model = wd.Regressor(wd.SGD(0.2, batch_size=None, l1=0.3, l2=0.1), standardize=False)
    peer = linear_model.ElasticNet(alpha=0.4, l1_ratio=0.75, tol=1e-12).fit(UNITS, Y)
    np.testing.assert_allclose(model.fit(UNITS, Y).weights, peer.coef_, atol=1e-6)
    assert model.weights[2] == 0


def test_the_seed_settles_the_shuffle():
    def weights(seed):
        return wd.Regressor(wd.LMS(0.01)).fit(X, Y, epochs=2, seed=seed).weights.tolist()

    assert weights(1) == weights(1) != weights(2)


def test_a_full_batch_rule_cannot_stream():
    model = wd.Regressor(wd.SGD(0.1, batch_size=None)).fit(X, Y, epochs=1)
    for call in lambda: model.learn(X, Y), lambda: model.learn_one(X[0], 1.0):
        with pytest.raises(wd.InputError, match="can only fit"):
            call()


@pytest.mark.parametrize("step_size", [wd.Geometric(0.001, 0.99), 1e-9])
def test_a_stall_far_from_the_optimum_is_not_convergence(step_size):
    with pytest.warns(wd.Notice, match="short of the optimum"):
        assert not wd.Regressor(wd.LMS(step_size)).fit(X, Y).fit_result.converged


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (UNITS + np.array([1e7, 0, 0]), {"standardize": False}),
        (UNITS @ [[1, 1, 0], [0, 1e-7, 0], [0, 0, 1]], {}),
        (UNITS[:, [0, 1, 2, 0]], {}),
    ],
)
def test_newton_fits_offset_and_dependent_columns(rows, options):
    result = wd.Classifier(**options).fit(rows, BITS).fit_result
    assert result.value == pytest.approx(wd.Classifier().fit(X, BITS).fit_result.value, rel=1e-7)
    assert result.converged


def test_one_huge_value_on_the_right_side_is_not_separation():
    model = wd.Classifier().fit(np.vstack([UNITS, [1e8, 0, 0]]), np.append(BITS, True))
    np.testing.assert_allclose(model.weights, wd.Classifier().fit(UNITS, BITS).weights, rtol=1e-6)


def test_a_level_with_one_class_only_has_no_finite_optimum():
    with pytest.warns(wd.Notice, match="no finite optimum"):
        wd.Classifier().fit(np.column_stack([X, BITS & (np.arange(600) < 20)]), BITS)


def test_newton_fits_huge_counts():
    model = wd.Regressor(wd.Newton(wd.Poisson())).fit(UNITS, np.exp(SCORE + 20).round())
    np.testing.assert_allclose(model.weights, [1, -0.5, 0.2], atol=1e-8)


def test_a_wild_feature_outside_the_sample_overflows_no_fit_of_counts():
    random = np.random.default_rng(0)
    x = random.normal(size=30_000)
    counts = random.poisson(np.exp(x))
    x[100] = 500
    model = wd.Regressor(wd.Newton(wd.Poisson())).fit(x, counts)
    errors = counts - np.exp(model.bias + model.weights * x)
    np.testing.assert_allclose([errors.sum(), errors @ x], 0, atol=1e-6)


def test_a_robust_fit_ignores_a_wild_target_in_any_row():
    spoiled, model = np.append(1e20, Y[1:]), wd.Regressor(wd.Newton(wd.Huber(1.0)))
    expected = model.fit(UNITS, np.append(100, Y[1:])).weights
    np.testing.assert_allclose(model.fit(UNITS, spoiled).weights, expected, atol=1e-6)
