"""The multilayer perceptron, against finite differences and scikit-learn."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import datasets, model_selection
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widrow as wd
from benchmarks.shapes import classic_spirals, spirals
from tests.samples import assert_same, matrix, model_for, table
from widrow.rules.core.learner import Problem
from widrow.rules.mlp.objective import NetworkObjective


def scores_of(layers, X, activation=np.tanh):
    for biases, weights in layers[:-1]:
        X = activation(X @ weights.T + biases)
    return X @ layers[-1][1].T + layers[-1][0]


def central_differences(f, point):
    return np.array([f(point + h) - f(point - h) for h in 1e-6 * np.eye(len(point))]) / 2e-6


def flat(layers):
    return np.concatenate([np.append(*layer) for layer in layers])


def shaped(point, like):
    parts = iter(np.split(point, np.cumsum([a.size for layer in like for a in layer])))
    return [[next(parts).reshape(a.shape) for a in layer] for layer in like]


def test_a_step_of_learn_is_down_the_rows_gradient():
    X, y = matrix("number")
    model = wd.Regressor(wd.MLP((4, 6, 3), step_size=0.01), standardize=False)
    model.learn(X[:-1], y[:-1])
    before = model.layers

    def loss(point):
        return 2 * (scores_of(shaped(point, before), X[-1])[0] - y[-1]) ** 2 / 2

    model.learn(X[-1:], y[-1:], sample_weight=[2])
    gradient = central_differences(loss, flat(before))
    assert np.count_nonzero(gradient) > 50
    assert_same((flat(before) - flat(model.layers)) / 0.01, gradient, 1e-7)


@pytest.mark.parametrize(
    "activation", [wd.Tanh(), wd.ReLU(), wd.Activation("v/(1+abs(v))")], ids=str
)
@pytest.mark.parametrize(
    ("loss", "outputs"),
    [(wd.LogLoss(), 3), (wd.LogLoss(), 1), (wd.Squared(), 1), (wd.Poisson(), 1)],
)
def test_the_gradient_of_a_fit_matches_finite_differences(activation, loss, outputs):
    random = np.random.default_rng(0)
    problem = Problem(features=3, outputs=outputs)
    network = wd.MLP((4, 3), activation=activation, loss=loss).start(problem)
    targets = np.eye(3)[random.integers(0, 3, 20), :outputs].copy()
    cost = NetworkObjective(network, random.normal(size=(20, 3)), targets, random.random(20))
    cost.l2, point = 0.5, 0.5 * random.normal(size=len(network.parameters()))
    assert_same(cost.gradient(point), central_differences(cost.value, point), 1e-7)


@pytest.mark.parametrize("task", ["number", "many classes"])
def test_the_layers_give_the_predictions_from_the_users_columns(task):
    X, y = table(task)
    model = model_for(task, wd.MLP((5, 4))).fit(X, y, epochs=20)
    X = X.dropna()
    rows = np.column_stack([X.a, *(X.shop == shop for shop in sorted(set(X.shop))), X.b])
    scores = scores_of(model.layers, rows)
    if task == "number":
        assert_same(model.predict(X), scores[:, 0])
    else:
        assert_same(model.predict_proba(X), special.softmax(scores, axis=1))


def test_every_seed_learns_exclusive_or():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert all(wd.Classifier(wd.MLP(seed=s)).fit(X, y).predict(X).tolist() == y for s in range(10))


def test_nine_seeds_of_ten_learn_two_spirals():
    others, truth = spirals(1000, 99)
    models = (wd.Classifier(wd.MLP(seed=seed)).fit(*spirals(400, seed)) for seed in range(10))
    assert sum(np.mean(model.predict(others) == truth) > 0.98 for model in models) >= 9


def test_rows_too_sparse_to_foretell_each_other_are_learned_with_a_notice():
    with pytest.warns(wd.Notice, match="memorised"):
        assert wd.Classifier(wd.MLP()).fit(*classic_spirals()).metrics["accuracy"] > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("load", [datasets.load_digits, datasets.load_breast_cancer])
def test_it_is_as_accurate_as_scikit_learns(load):
    (X, y), ours, theirs = load(return_X_y=True), 0, 0
    for fitted, held in model_selection.KFold(3, shuffle=True, random_state=0).split(X):
        peer = make_pipeline(StandardScaler(), MLPClassifier(random_state=0))
        theirs += sum(peer.fit(X[fitted], y[fitted]).predict(X[held]) == y[held])
        ours += sum(wd.Classifier(wd.MLP()).fit(X[fitted], y[fitted]).predict(X[held]) == y[held])
    assert (ours - theirs) / len(y) > -0.005


@pytest.mark.parametrize(
    ("rows", "search", "limit"), [(600, "L-BFGS", 1.3), (8000, "The search", 1.1)]
)
def test_noisy_rows_are_not_overfitted_and_learn_goes_on_from_there(rows, search, limit):
    X, y = datasets.make_friedman1(rows + 1000, 10, noise=1, random_state=0)
    model = wd.Regressor(wd.MLP()).fit(X[:rows], 1e6 * y[:rows])
    assert model.fit_result.message.startswith(search)
    assert np.std(model.predict(X[rows:]) / 1e6 - y[rows:]) < limit
    assert model.learn(X[rows:], 1e6 * y[rows:]).metrics["rmse"] / 1e6 < 1.05 * limit


@pytest.mark.parametrize("loss", [wd.Poisson(), wd.Quantile(0.5)], ids=str)
@pytest.mark.parametrize("unit", [1, 1e6])
def test_other_losses_are_penalised_alike_in_any_units(loss, unit):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (600, 3))
    means = np.exp(4 + X[:, 0] * X[:, 1])
    y = unit * random.poisson(means * random.gamma(30, 1 / 30, 600))
    model = wd.Regressor(wd.MLP(8, loss=loss)).fit(X[:300], y[:300])
    assert np.std(model.predict(X[300:]) / unit - means[300:]) < 0.4 * means.std()


def test_a_fit_searches_only_the_features_that_sparse_rows_use():
    X, y = matrix("number", 40)
    wide = sparse.hstack([sparse.csr_array((40, 200_000)), X], "csr")
    rule = wd.MLP(2, l2=1)
    narrow, model = (wd.Regressor(rule).fit(rows, y) for rows in (sparse.csr_array(X), wide))
    assert model.fit_result.message.startswith("BFGS")
    assert_same(model.predict(wide), narrow.predict(sparse.csr_array(X)), 0.02)


def test_noise_alone_gives_a_flat_answer():
    random = np.random.default_rng(0)
    model = wd.Regressor(wd.MLP()).fit(random.normal(size=(300, 10)), random.normal(size=300))
    assert model.predict(random.normal(size=(300, 10))).std() < 0.25


def test_one_pass_with_no_step_size_learns_a_product():
    X = np.random.default_rng(0).normal(size=(4000, 2)) * [1e-3, 1e5]
    y = X[:, 0] * X[:, 1] > 0
    assert np.mean(wd.Classifier(wd.MLP()).learn(X, y).prediction[-500:] == y[-500:]) > 0.95


def test_a_method_of_minimize_lowers_the_same_cost():
    X, y = matrix("number", 60)
    own, other = (wd.Regressor(wd.MLP(2, l2=3)).fit(X, y, method=m) for m in (None, "newton"))
    assert other.fit_result.converged
    assert own.fit_result.value == pytest.approx(other.fit_result.value, rel=1e-2)


def test_a_step_that_blows_up_names_a_stable_one():
    X, y = matrix("number")
    with pytest.raises(wd.DivergenceError, match=r"step_size=1.0 is too large") as caught:
        wd.Regressor(wd.MLP(step_size=1), standardize=False).learn(X, y)
    stable = wd.Regressor(wd.MLP(step_size=caught.value.step_size), standardize=False)
    assert stable.learn(X, y).metrics["mae"] < stable.baseline["mae"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mlp(hidden=())", "from 1 to 16 layers"),
        ("mlp(hidden=(32, 0))", "whole number, from 1 to 4,096"),
        ("mlp(activation=step)", "no slope"),
    ],
)
def test_bad_settings_get_a_message(text, message):
    with pytest.raises(wd.InputError, match=message):
        wd.Regressor(text)


@pytest.mark.parametrize("rows", [1_000, 10_000])
def test_a_fast_wave_is_fitted_from_few_rows_or_many(rows):
    x = np.random.default_rng(0).uniform(0, 50, rows + 500)
    model = wd.Regressor(wd.MLP()).fit(x[:rows], np.sin(x[:rows]))
    assert np.std(model.predict(x[rows:]) - np.sin(x[rows:])) < 0.05


def test_a_fit_that_cannot_be_held_says_how_much_memory_it_needs(monkeypatch):
    monkeypatch.setattr("widrow.memory.available_memory", lambda: 2e8)
    with pytest.raises(wd.InputError, match=r"needs about [\d.]+ GB"):
        wd.Regressor(wd.MLP((2500, 2500))).fit([1, 2, 3], [1, 2, 3])
    wide = sparse.eye_array(20_000, format="csr")
    with pytest.raises(wd.InputError, match=r"needs about [\d.]+ GB"):
        wd.Regressor(wd.KernelRLS()).fit(wide, np.arange(20_000))
