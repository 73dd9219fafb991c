"""The support vector machine, against libsvm and closed forms."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import datasets, metrics, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

import widrow as wd
from tests.samples import assert_same, table
from widrow.rules.svm import smo

KERNELS = [{"kernel": "linear"}, {"kernel": "rbf"}, {"kernel": "poly", "degree": 2, "coef0": 1.0}]


def noisy(rows, seed=0, **options):
    X, y = datasets.make_classification(
        rows, 8, n_informative=5, flip_y=0.05, random_state=seed, **options
    )
    return StandardScaler().fit_transform(X), y


def dual_objective(peer, y):
    """Of a fitted `SVC` or `SVR`, whose targets these are."""
    settings = {"gamma": peer._gamma, "degree": peer.degree, "coef0": peer.coef0}
    gram = pairwise_kernels(
        peer.support_vectors_, None, peer.kernel, filter_params=True, **settings
    )
    beta = peer.dual_coef_[0]
    return beta @ y[peer.support_] - peer.epsilon * abs(beta).sum() - beta @ gram @ beta / 2


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("C", [0.1, 10])
def test_the_dual_and_the_predictions_are_libsvms(kernel, C):
    X, y = noisy(3500)
    Z = StandardScaler().fit(X[:2500]).transform(X)
    X = X * np.geomspace(1e-3, 1e3, 8) + 50
    model = wd.Classifier(wd.SVM(C, **kernel)).fit(X[:2500], y[:2500])
    peer = svm.SVC(C=C, **kernel).fit(Z[:2500], y[:2500])
    assert model.fit_result.converged
    assert model.fit_result.value == pytest.approx(dual_objective(peer, 2 * y - 1), rel=1e-4)
    assert np.mean(model.predict(X) == peer.predict(Z)) >= 0.998
    assert model.metrics["accuracy"] == np.mean(model.predict(X[:2500]) == y[:2500])


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_regression_with_weights_is_libsvms(kernel):
    X, y = datasets.make_friedman1(400, 5, noise=1, random_state=0)
    settings, weights = {"C": 3, "epsilon": 0.5, "gamma": 0.7, **kernel}, 1 + np.arange(400) % 3
    model = wd.Regressor(wd.SVM(**settings), standardize=False).fit(X, y, sample_weight=weights)
    peer = svm.SVR(**settings, tol=1e-6).fit(X, y, sample_weight=weights)
    assert model.fit_result.value == pytest.approx(dual_objective(peer, y), rel=1e-5)
    assert_same(model.predict(X), peer.predict(X), 2e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_targets_units_do_not_matter(kernel):
    X, y = datasets.make_friedman1(200, 5, noise=1, random_state=0)
    plain, moved = (wd.Regressor(wd.SVM(kernel=kernel)).fit(X, t) for t in (y, 1e6 * y + 1e9))
    assert_same((moved.predict(X) - 1e9) / 1e6, plain.predict(X), 1e-4)


@pytest.mark.parametrize("kernel", [{}, {"kernel": "poly", "degree": 1, "gamma": 1}], ids=str)
@given(angle=st.floats(0, 6), gap=st.floats(0.01, 10), seed=st.integers(0, 99))
def test_the_hard_margin_is_half_the_gap_between_the_classes(kernel, angle, gap, seed):
    random, y = np.random.default_rng(seed), np.resize([-1, 1], 30)
    across, along = gap / 2 + 0.1 + random.exponential(size=30), random.normal(size=30)
    across[:3], along[:3] = gap / 2, [-1, 0, 1]  # the second faces the middle of the other two
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    X = np.column_stack([across * y, along]) @ turn + [3, -7]
    model = wd.Classifier(wd.SVM(math.inf, **kernel), standardize=False).fit(X, y)
    assert model.margin == pytest.approx(gap / 2, rel=1e-3)
    assert_same(model.support_vectors, X[:3], 0)
    if not kernel:
        assert_same(model.weights * gap / 2, turn[0], 1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_many_classes_can_stand_one_against_the_rest_and_probabilities_agree(kernel):
    X, y = noisy(600, n_classes=4, weights=[0.6, 0.2, 0.1, 0.1])
    model = wd.Classifier(wd.SVM(kernel=kernel, multiclass="ovr")).fit(X, y)
    peer = OneVsRestClassifier(svm.SVC(kernel=kernel)).fit(X, y)
    expected = sum(dual_objective(p, 2 * (y == k) - 1) for k, p in enumerate(peer.estimators_))
    assert model.fit_result.value == pytest.approx(expected, rel=1e-4)
    assert_same(model.predict_proba(X).argmax(axis=1), model.predict(X))
    assert model.margin.shape == (4,)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_pairs_are_those_of_libsvm_and_survive_a_save(kernel, tmp_path):
    X, y = noisy(600, n_classes=4, weights=[0.6, 0.2, 0.1, 0.1])
    wd.Classifier(wd.SVM(kernel=kernel)).fit(X, y).save(tmp_path / "model")
    model = wd.load(tmp_path / "model")
    peer = svm.SVC(kernel=kernel, decision_function_shape="ovo", tol=1e-6).fit(X, y)
    wins = np.zeros((600, 4))
    for (a, b), decisions in zip(
        combinations(range(4), 2), peer.decision_function(X).T, strict=True
    ):
        wins[np.arange(600), np.where(decisions > 0, a, b)] += 1
    is_clear = wins.max(axis=1) == 3
    assert is_clear.mean() > 0.9
    assert_same(model.predict(X[is_clear]), peer.predict(X[is_clear]))
    assert_same(model.predict_proba(X).argmax(axis=1), model.predict(X))
    assert model.margin.shape == (6,)
    if kernel == "linear":  # libsvm scores a pair's first class
        assert_same(model.weights, -peer.coef_, 1e-3)
        assert_same(model.margin, 1 / np.linalg.norm(peer.coef_, axis=1), 1e-3)


@pytest.mark.parametrize(("verb", "least"), [("fit", 0.94), ("learn", 0.9)])
def test_the_middle_classes_are_found(verb, least):
    random = np.random.default_rng(0)
    y = random.integers(0, 5, 600)
    x, model = 4 * y + random.normal(size=600), wd.Classifier(wd.SVM())
    getattr(model, verb)(x, y)
    assert np.mean(model.predict(x) == y) > least


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_fit_of_two_classes_keeps_its_boundary_when_a_third_comes(kernel):
    X, y = noisy(200)
    model = wd.Classifier(wd.SVM(kernel=kernel)).fit(X, np.array(["b", "c"])[y])
    before = model.predict(X)
    model.learn_one(np.full(8, 3.0), "a")
    assert np.mean(model.predict(X) == before) > 0.9


def test_the_history_of_pairs_ends_at_the_weights():
    X, y = noisy(60, n_classes=4)
    model = wd.Classifier(wd.SVM())
    assert_same(model.learn(X, np.array([*"dbca"])[y], history=True).weights[-1], model.weights)


@pytest.mark.parametrize("rule", ["SVM()", "SVM(kernel='rbf')", "MLP()"])
def test_rows_sorted_by_class_give_a_good_model(rule):
    X, y = datasets.load_digits(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [1200])
    train = train[np.argsort(y[train], kind="stable")]
    train[[5, -1]] = train[[-1, 5]]
    model = wd.Classifier(rule)
    model.learn(X[train], y[train])
    assert np.mean(model.predict(X[test]) == y[test]) > 0.92


@pytest.mark.parametrize("C", [1, 100])
def test_probabilities_are_as_good_as_those_of_five_refits(C):
    X, y = noisy(3000)
    model = wd.Classifier(wd.SVM(C, "rbf")).fit(X[:1000], y[:1000])
    peer = CalibratedClassifierCV(svm.SVC(C=C), ensemble=False).fit(X[:1000], y[:1000])
    ours, theirs = (metrics.log_loss(y[1000:], m.predict_proba(X[1000:])) for m in (model, peer))
    assert ours < 1.05 * theirs


def test_many_rows_sorted_by_class_reach_libsvms_optimum():
    X, y = noisy(6000)
    X, y = X[np.argsort(y)], np.sort(y)
    model, peer = wd.Classifier(wd.SVM(kernel="rbf")).fit(X, y), svm.SVC().fit(X, y)
    assert model.fit_result.value == pytest.approx(dual_objective(peer, 2 * y - 1), rel=1e-5)
    assert model.metrics["accuracy"] == np.mean(model.predict(X) == y)


@pytest.mark.parametrize("kind", [wd.Classifier, wd.Regressor])
@pytest.mark.parametrize("intercept", [True, False])
def test_small_working_sets_give_the_same(kind, intercept, monkeypatch):
    (X, y), weights = noisy(400), 1 + np.arange(400) % 3
    whole, in_sets = (kind(wd.SVM(kernel="rbf"), intercept=intercept) for _ in range(2))
    whole.fit(X, y, sample_weight=weights)
    monkeypatch.setattr(smo, "LEAST_WORKING_SET", 1)
    in_sets.fit(X, y, sample_weight=weights)
    assert in_sets.fit_result.value == pytest.approx(whole.fit_result.value, rel=1e-8)
    assert_same(in_sets.predict(X), whole.predict(X), 1e-4)


@pytest.mark.parametrize("rows", [1200, 4000])
def test_a_small_c_takes_every_row_of_equal_classes_to_its_bound(rows):
    X, y = np.random.default_rng(0).normal(size=(rows, 3)), np.arange(rows) % 2
    model = wd.Classifier(wd.SVM(1e-5, "rbf")).fit(X, y)
    assert model.fit_result.converged
    assert model.fit_result.value == pytest.approx(rows * 1e-5, rel=1e-3)


def test_a_cache_of_two_columns_gives_the_same(monkeypatch):
    X, y = noisy(300)
    expected = wd.Classifier(wd.SVM(kernel="rbf")).fit(X, y).predict_proba(X)
    monkeypatch.setattr(smo, "CACHE_BYTES", 8)
    assert_same(wd.Classifier(wd.SVM(kernel="rbf")).fit(X, y).predict_proba(X), expected, 1e-6)


@pytest.mark.parametrize("kernel", [{}, {"kernel": "poly", "degree": 1, "gamma": 1, "coef0": 0}])
def test_with_no_intercept_it_is_liblinears(kernel):
    X, y = noisy(300)
    model = wd.Classifier(wd.SVM(**kernel), intercept=False, standardize=False).fit(X + 1, y)
    peer = svm.LinearSVC(loss="hinge", fit_intercept=False, tol=1e-5, max_iter=10**6).fit(X + 1, y)
    assert model.margin == pytest.approx(1 / np.linalg.norm(peer.coef_), rel=1e-3)
    assert_same(model.predict(X + 1), peer.predict(X + 1))


def test_wide_sparse_rows_are_solved_by_coordinate_descent_alone():
    X = sparse.random_array((300, 5000), density=0.01, rng=0, format="csr")
    y = np.sign(X @ np.random.default_rng(0).normal(size=5000) + 1)
    model = wd.Classifier(wd.SVM(), standardize=False).fit(X, y)
    peer = svm.SVC(kernel="linear", tol=1e-5).fit(X.toarray(), y)
    assert_same([model.bias, *model.weights], [*peer.intercept_, *peer.coef_[0]], 2e-3)
    with pytest.raises(wd.InputError, match="sparse rows"):
        model.support_vectors  # noqa: B018


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_learning_online_keeps_to_the_budget_and_nears_the_fit(kernel):
    X, y = noisy(7000)
    online, fitted = (wd.Classifier(wd.SVM(kernel=kernel, budget=100)) for _ in range(2))
    online.learn(X[:4000], y[:4000])
    fitted.fit(X[:4000], y[:4000])
    ours, best = (np.mean(m.predict(X[4000:]) == y[4000:]) for m in (online, fitted))
    assert ours > best - 0.025
    assert len(online.support_vectors) == 100 < len(fitted.support_vectors)
    assert {row.tobytes() for row in online.support_vectors} <= {row.tobytes() for row in X}
    foretold = fitted.predict(X[4000:4500])
    assert np.mean(fitted.learn(X[4000:4500], y[4000:4500]).prediction == foretold) > 0.96


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_fit_past_the_budget_is_saved_whole(kernel, tmp_path):
    X, y = table("many classes")
    model = wd.Classifier(wd.SVM(kernel=kernel, budget=5)).fit(X, y)
    model.save(tmp_path / "m")
    twin = wd.load(tmp_path / "m")
    assert_same(twin.support_vectors, model.support_vectors, 0)
    assert set(model.support_vectors[:, 0]) <= set(X.a)
    assert_same(twin.learn(X, y).probability, model.learn(X, y).probability, 0)


@pytest.mark.parametrize(
    ("rule", "scale", "message"),
    [("svm(kernel=poly, gamma=1)", 1e3, "Leave `standardize` on"), ("svm(c=inf)", 1, "finite C")],
)
def test_a_hopeless_fit_ends_and_says_so(rule, scale, message, monkeypatch):
    monkeypatch.setattr("widrow.rules.svm.svm.LEAST_WORK_LIMIT", 1e8)
    X, y = noisy(60, class_sep=0.01)
    with pytest.warns(wd.Notice, match=message):
        model = wd.Classifier(rule, standardize=False).fit(X[:, :2] * scale, y)
    assert not model.fit_result.converged


def test_columns_that_never_vary_give_the_commoner_class():
    X, y = np.full((200, 3), 3.0), np.arange(200) >= 44
    assert wd.Classifier(wd.SVM()).fit(X, y).predict(X).all()
