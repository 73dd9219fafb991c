"""Robust errors, offsets and the summary's other figures equal statsmodels'."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import signal

import widrow as wd
from tests.cli.conftest import widrow  # noqa: F401  (a fixture)

FAMILIES = {
    "squared": (wd.Regressor, None, None),
    "logit": (wd.Classifier, None, sm.families.Binomial()),
    "poisson": (wd.Regressor, "newton(poisson)", sm.families.Poisson()),
}
every_family = pytest.mark.parametrize("family", FAMILIES)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-6)


def frame_for(family, rows=120, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(1000, 1, rows), "k": random.choice([*"abc"], rows)})
    frame = frame.assign(firm=random.integers(0, 15, rows), t=random.uniform(-1, 1, rows))
    score = 0.5 * (frame.x - 1000) + (frame.k == "b") + frame.t + 0.3 * np.sin(frame.firm)
    y = {
        "squared": score + random.normal(size=rows) * (1.2 + frame.t),
        "logit": 1 * (score + random.logistic(size=rows) > 0),
        "poisson": random.poisson(np.exp(score)),
    }
    return frame.assign(y=y[family], w=random.integers(1, 4, rows))


def fits(family, frame, *, covariance=None, weights=None, **options):
    kind, rule, peer_family = FAMILIES[family]
    columns = ["x", "k", *(options[role] for role in ("cluster", "offset") if role in options)]
    model = kind(rule, **options).fit(frame[columns], frame.y, sample_weight=weights)
    offset, covariance = frame.t * ("offset" in options), covariance or {}
    if peer_family:
        return model, smf.glm("y ~ x + k", frame, family=peer_family, offset=offset).fit(
            tol=1e-13, **covariance
        )
    weights = 1.0 if weights is None else weights
    return model, smf.wls("y ~ x + k", frame.assign(y=frame.y - offset), weights=weights).fit(
        use_t=True, **covariance
    )


NAMES = {"(bias)": "Intercept", "x": "x", "k=b": "k[T.b]", "k=c": "k[T.c]"}


def assert_same_summary(summary, peer):
    table, theirs = summary.to_frame().loc[[*NAMES]], [*NAMES.values()]
    figures = [peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()]
    assert_close(table, pd.concat(figures, axis=1).loc[theirs])
    covariance = pd.DataFrame(summary.covariance, summary.names, summary.names)
    assert_close(covariance.loc[[*NAMES], [*NAMES]], peer.cov_params().loc[theirs, theirs])
    wald = peer.wald_test("k[T.b], k[T.c], x", scalar=True)
    assert_close(summary.test("k", "x"), [wald.statistic, wald.pvalue])


@every_family
@pytest.mark.parametrize("errors", [None, "hc1", "hac", "cluster"])
def test_the_summary_equals_statsmodels(family, errors):
    frame = frame_for(family)
    options, settings = {
        "hac": ({"errors": "hac"}, {"maxlags": 4}),
        "cluster": ({"cluster": "firm"}, {"groups": frame.firm}),
    }.get(errors, ({"errors": errors}, {}))
    covariance = errors and {"cov_type": errors, "cov_kwds": settings}
    weights = frame.w if family == "squared" else None
    model, peer = fits(family, frame, covariance=covariance, weights=weights, **options)
    summary = pickle.loads(pickle.dumps(model.summary()))
    assert_same_summary(summary, peer)
    dispersion = peer.scale if family == "squared" else peer.pearson_chi2 / peer.df_resid
    assert_close([summary.log_likelihood, summary.aic], [peer.llf, peer.aic])
    assert_close(summary.dispersion, dispersion)
    assert_close(model.predict(frame[["x", "k"]]), model.predict(frame))


@every_family
def test_hc3_divides_each_score_by_one_less_its_leverage(family):
    model, peer = fits(family, frame_for(family), errors="hc3")
    if family == "squared":
        expected = peer.HC3_se
    else:
        left = 1 - peer.get_influence().hat_matrix_diag
        spread = (peer.model.score_obs(peer.params) / left[:, None]) @ peer.cov_params()
        expected = np.sqrt((spread**2).sum())
    assert_close(model.summary().to_frame().std_error[[*NAMES]], expected[[*NAMES.values()]])


@every_family
@pytest.mark.parametrize("options", [{"errors": "hc3"}, {"errors": "hc1"}, {"cluster": "firm"}])
def test_frequency_weights_give_the_summary_of_repeated_rows(family, options):
    (kind, rule, _), frame = FAMILIES[family], frame_for(family, 60)
    repeated, columns = frame.loc[frame.index.repeat(frame.w)], ["x", "firm"]
    counted = kind(rule, frequency_weights=True, **options)
    got = counted.fit(frame[columns], frame.y, sample_weight=frame.w).summary()
    expected = kind(rule, **options).fit(repeated[columns], repeated.y).summary()
    assert_close(got.to_frame(), expected.to_frame())
    assert_close([got.aic, got.dispersion], [expected.aic, expected.dispersion])


@every_family
def test_an_offset_is_added_to_the_score(family):
    frame = frame_for(family)
    model, peer = fits(family, frame, offset="t")
    assert_same_summary(model.summary(), peer)
    predictions = model.predict_proba(frame)[:, 1] if family == "logit" else model.predict(frame)
    assert_close(predictions, peer.fittedvalues + frame.t * (family == "squared"))
    row = frame.loc[7, ["x", "k", "t"]].to_dict()
    assert_close(model.predict_one(row), model.predict(frame)[7])
    online = type(model)(model.rule, offset="t")
    online.learn(frame[["x", "k", "t"]], frame.y)
    assert abs(online.weights[0] - model.weights[0]) < 0.5 * peer.bse["x"]
    assert abs(online.weights[2] - model.weights[2]) < 0.5 * peer.bse["k[T.b]"]
    with pytest.raises(wd.InputError, match='row 3, column "t": The offset is nan'):
        model.predict(frame.assign(t=frame.t.mask(frame.index == 3)))


def test_robust_errors_last_through_a_save_and_lapse_on_more_rows(tmp_path):
    frame = frame_for("squared")
    model, peer = fits("squared", frame, covariance={"cov_type": "HC1"}, errors="hc1")
    model = wd.Regressor(errors="hc1")
    model.learn(frame[["x", "k"]], frame.y)
    model.save(tmp_path / "m")
    assert_same_summary((model := wd.load(tmp_path / "m")).summary(), peer)
    model.learn_one({"x": 1000, "k": "a"}, 1)
    assert np.isnan(model.summary().std_errors).all()
    assert "second pass" in str(model.summary())
    with pytest.raises(wd.InputError, match="no robust errors"):
        wd.Regressor("rls(window=9)", errors="hc1")


@every_family
@pytest.mark.parametrize("flags", [["--errors", "hac"], ["--cluster", "firm", "--offset", "t"]])
def test_the_command_streams_to_the_errors_of_a_fit(family, flags, widrow):  # noqa: F811
    frame = frame_for(family).sort_values("k")  # so that the levels come in later blocks
    frame.assign(x=frame.x.mask(frame.index == 9)).to_csv("rows.csv", index=False)
    rule = ["--rule", rule] if (rule := FAMILIES[family][1]) else []
    learn = "learn", "rows.csv", "--target", "y", "--features", "x,k", "--json", *rule, *flags
    streamed = widrow(*learn, "--save", "m.npz", "--checkpoint-every", "50")
    got, expected = json.loads(streamed.out), json.loads(widrow(*learn, "--batch").out)
    assert got["std_errors"].pop("k=a") is expected["std_errors"].pop("k=a") is None
    assert got["std_errors"] == pytest.approx(expected["std_errors"], rel=1e-6)
    assert got["weights"] == pytest.approx(expected["weights"], rel=1e-6)
    assert got["aic"] == pytest.approx(expected["aic"], rel=1e-6)
    assert wd.load("m.npz").summary().std_errors[1] == got["std_errors"]["x"]


def test_a_short_wide_fit_takes_its_clusters_from_the_first_column_as_from_the_last():
    random, groups = np.random.default_rng(0), np.arange(380) % 20
    X, y = random.normal(size=(380, 220)), random.random(380) < 0.5
    probabilities = []
    for place, rows in (0, np.c_[groups, X]), (220, np.c_[X, groups]):
        with pytest.warns(wd.Notice, match="no finite optimum"):
            model = wd.Classifier(cluster=place).fit(rows, y)
        assert "20 clusters" in str(model.summary())
        probabilities.append(model.predict_proba(rows))
    np.testing.assert_allclose(*probabilities)


@pytest.mark.parametrize("errors", ["hc1", "hc3", "hac", "cluster"])
def test_robust_intervals_cover_95_times_in_100(errors):
    random, groups, hits = np.random.default_rng(0), np.arange(1000) // 10, []
    model = wd.Regressor(**({"cluster": "g"} if errors == "cluster" else {"errors": errors}))
    for _ in range(1000):
        x, noise = signal.lfilter([1], [1, -0.4 * (errors == "hac")], random.normal(size=(2, 1000)))
        if errors == "cluster":
            x, noise = [x, noise] + random.normal(size=(2, 100))[:, groups]
        low, high = model.fit({"x": x, "g": groups}, x + noise * abs(x)).summary().intervals()
        hits.append(low[1] < 1 < high[1])
    assert 0.93 < np.mean(hits) < 0.97


@pytest.mark.parametrize("verb", ["fit", "learn"])
@pytest.mark.parametrize(
    ("fault", "remark"),
    [
        ("none", ""),
        ("heavy tails", ""),
        ("autocorrelated", 'errors="hac"'),
        ("grows", 'goes with "x1", so these error bars may mislead. Pass `errors="hc3"`'),
        ("at both ends", 'goes with "x1"'),
    ],
)
def test_the_summary_names_what_the_residuals_break(verb, fault, remark):
    random = np.random.default_rng(0)
    X, noise = random.uniform(1, 10, (400, 3)), random.normal(size=400)
    noise = {
        "heavy tails": random.standard_t(2, 400),
        "autocorrelated": signal.lfilter([1], [1, -0.6], noise),
        "grows": noise * X[:, 1],
        "at both ends": noise * (X[:, 1] - 5.5),
    }.get(fault, noise)
    getattr(model := wd.Regressor(), verb)(X, 5 * X[:, 0] + noise)
    said = model.summary()._remark
    assert remark in said
    assert bool(said) == bool(remark)


def test_overdispersed_counts_are_named():
    random = np.random.default_rng(0)
    x, model = random.normal(size=200), wd.Regressor("newton(poisson)")
    assert not model.fit(x, random.poisson(np.exp(2 + x / 2))).summary()._remark
    counts = random.poisson(np.exp(2 + x / 2) * random.gamma(2, 0.5, 200))
    assert "overdispersed" in model.fit(x, counts).summary()._remark


@pytest.mark.parametrize("size", [1500, 500, 10])
@pytest.mark.parametrize(("row", "value"), [(1234, 9999), (700, -999)])
def test_one_row_that_decides_a_weight_is_named(size, row, value):
    X = np.random.default_rng(0).normal(50, 10, (1500, 3))
    X[:, 0], X[row, 2] = np.arange(1500) == 900, value  # a flag that is set once is no fault
    model, y = wd.Regressor(), X[:, 1]

    def learn():
        for i in range(0, 1500, size):
            (model.fit if size == 1500 else model.learn)(X[i : i + size], y[i : i + size])

    with pytest.warns(wd.Notice, match=f'"x2": row {row:,}, counted from 0, has {value} ') as said:
        learn()
    assert len(said) == 1


def test_a_long_list_of_levels_is_folded_when_printed():
    random = np.random.default_rng(0)
    X = {"shop": np.arange(90) % 30, "x": random.normal(size=90)}
    summary = wd.Regressor(categorical=["shop"]).fit(X, random.normal(size=90)).summary()
    assert "(25 more of shop)" in str(summary)
    assert len(str(summary).splitlines()) < 15
    assert len(summary.to_frame()) == 32
    with pytest.raises(wd.InputError, match='no column "shoe"'):
        summary.test("shoe")


def test_a_softmax_has_statsmodels_likelihood_and_joint_test():
    frame = frame_for("squared").assign(y=lambda frame: np.digitize(frame.y, [0, 1]))
    summary = wd.Classifier().fit(frame[["t", "k"]], frame.y).summary()
    peer = smf.mnlogit("y ~ t + k", frame).fit(disp=False, tol=1e-12)
    wald = peer.wald_test(np.eye(8)[[1, 2, 5, 6]], scalar=True)
    assert_close([*summary.test("k"), summary.aic], [wald.statistic, wald.pvalue, peer.aic])
    assert_close(summary.to_frame().loc[(2, "t"), "std_error"], peer.bse.loc["t"].iloc[1])


@pytest.mark.filterwarnings("ignore::widrow.errors.SkippedRows")
@pytest.mark.parametrize("verb", ["learn", "fit"])
def test_one_target_that_decides_the_weights_is_named(verb):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    is_ninth = np.arange(200) == 9
    y = np.where(is_ninth, 9999, 2 * x + noise)
    y[3] = np.nan
    with pytest.warns(wd.Notice, match="row 9, counted from 0, has a target"):
        getattr(wd.Regressor(), verb)(x, y)
    getattr(wd.Regressor(), verb)(x, y, sample_weight=np.where(is_ninth, 1e-9, 1))
    getattr(wd.Regressor(), verb)(x, is_ninth * 1.0)  # a rare event
