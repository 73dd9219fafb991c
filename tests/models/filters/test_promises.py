"""What every model promises, for every rule on a filter."""

import copy
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widrow as wd
from tests.samples import assert_same, every_filter_rule, signal

FAMILY = [
    "Auto()",
    "NLMS()",
    "RLS(forgetting=0.95)",
    "AffineProjection()",
    "FrequencyLMS(block_size=4)",
]


def awkward(dtype=float, channels=2, seed=0):
    """Return signals with a silence and missing targets, and weights among which is 0."""
    x, d, _ = signal(200, 6, dtype, channels, seed=seed)
    x[80:120], d[50:53], d[0] = 0, np.nan, np.nan
    return x, d, np.resize([1, 0.5, 0, 1.5, 1], len(d))


def spans(cuts, count):
    return [slice(*pair) for pair in itertools.pairwise([0, *sorted(cuts), count])]


def assert_same_filter(got, expected, tolerance=1e-9):
    assert got.rows_seen == expected.rows_seen
    assert_same(got.weights, expected.weights, tolerance)
    assert got.bias == pytest.approx(expected.bias, abs=tolerance)
    assert got.metrics == pytest.approx(expected.metrics, rel=tolerance)


@every_filter_rule
def test_chunks_with_saving_between_equal_one_call(rule, tmp_path):
    x, d, weights = awkward()
    whole, cut, got = wd.Filter(6, rule), wd.Filter(6, rule), []
    expected = whole.learn(x, d, sample_weight=weights).prediction
    for part in spans([0, 1, 2, 7, 7, 101, 123], len(d)):
        got += cut.learn(x[part], d[part], sample_weight=weights[part]).prediction.tolist()
        cut.save(tmp_path / "filter")
        cut = wd.load(tmp_path / "filter")
    assert_same(got, expected)
    assert_same_filter(cut, whole)


@every_filter_rule
def test_one_sample_at_a_time_equals_one_call_and_its_history(rule):
    x, d, _ = awkward(channels=1)
    whole, single, got, weights = wd.Filter(6, rule), wd.Filter(6, rule), [], []
    expected = whole.learn(x, d).prediction
    for sample, target in zip(x, d, strict=True):
        foreseen = single.predict_one(sample)
        got.append(single.learn_one(sample, target))
        weights.append(single.weights)
        assert foreseen == pytest.approx(got[-1], abs=1e-9)
    assert_same(got, expected)
    assert_same_filter(single, whole)
    assert_same(wd.Filter(6, rule).learn(x, d, history=True).weights, weights)


@given(
    rule=st.sampled_from(FAMILY),
    cuts=st.lists(st.integers(0, 200), max_size=8),
    channels=st.integers(1, 3),
    seed=st.integers(0, 99),
)
def test_any_cuts_of_a_complex_signal_equal_one_call(rule, cuts, channels, seed):
    x, d, _ = awkward(complex, channels, seed)
    whole, cut = wd.Filter(6, rule), wd.Filter(6, rule)
    got = [cut.learn(x[part], d[part]).prediction for part in spans(cuts, len(d))]
    assert_same(np.concatenate(got), whole.learn(x, d).prediction, 1e-8)
    assert_same_filter(cut, whole, 1e-8)


@every_filter_rule
def test_an_output_depends_on_nothing_later(rule):
    x, d, _ = awkward()
    expected = wd.Filter(6, rule).learn(x, d).prediction[:142]
    x[142:], d[141:] = -x[142:], 2.0
    assert_same(wd.Filter(6, rule).learn(x, d).prediction[:142], expected, 1e-13)


@every_filter_rule
def test_predict_and_copies_leave_a_filter_as_it_was(rule):
    x, d, _ = awkward()
    model, untouched = wd.Filter(6, rule), wd.Filter(6, rule)
    model.learn(x[:60], d[:60])
    twins = [copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert_same(model.predict(x[60:]), copy.copy(model).learn(x[60:], None).prediction)
    expected = untouched.learn(x, d).prediction[60:]
    for each in [*twins, model]:
        assert_same(each.learn(x[60:], d[60:]).prediction, expected)


@every_filter_rule
def test_a_bad_sample_is_named_and_changes_nothing(rule):
    x, d, _ = awkward()
    model, bad = wd.Filter(6, rule), x.copy()
    model.learn(x[:60], d[:60])
    bad[70, 1] = np.nan
    with pytest.raises(wd.InputError, match="At row 10: x is nan in channel 1"):
        model.learn(bad[60:], d[60:])
    expected = wd.Filter(6, rule).learn(x, d).prediction[60:]
    assert_same(model.learn(x[60:], d[60:]).prediction, expected)


@pytest.mark.parametrize(
    "rule",
    [
        wd.LMS,
        lambda step: wd.SGD(step, wd.Quartic()),
        lambda step: wd.SGD(step, l2=50),
        lambda step: wd.SGD(step, sign_data=True),
        lambda step: wd.SGD(step, momentum=0.5),
        lambda step: wd.BlockLMS(step, 4),
    ],
)
def test_divergence_names_a_stable_step_and_changes_nothing(rule):
    x, d, _ = signal(3000, 8)
    x[100:] *= 30
    model, untouched = wd.Filter(8, rule(0.02)), wd.Filter(8, rule(0.02))
    model.learn(x[:50], d[:50])
    with pytest.raises(wd.DivergenceError, match="too large for this input") as raised:
        model.learn(x[50:], d[50:])
    assert 50 <= raised.value.row < 200
    untouched.learn(x[:90], d[:90])
    model.learn(x[50:90], d[50:90])
    assert_same_filter(model, untouched)
    assert wd.Filter(8, rule(raised.value.step_size)).learn(x, d).metrics["rmse"] < 10


def test_one_sample_that_diverges_changes_nothing():
    model = wd.Filter(2, wd.LMS(0.1))
    model.learn([1, 2], [1, 1])
    twin = copy.copy(model)
    with pytest.raises(wd.DivergenceError, match="at row 2"):
        model.learn_one(1e6, 1.0)
    assert model.learn_one(1.0, 2.0) == twin.learn_one(1.0, 2.0)
    assert_same_filter(model, twin, 0)


def test_nlms_diverges_only_if_weights_take_its_step_past_2():
    x, d, _ = signal(2000, 4)
    with pytest.raises(wd.DivergenceError, match=r"less than 0\.1, or scale down `sample_weight`"):
        wd.Filter(4, wd.NLMS()).learn(x, d, sample_weight=np.full(2000, 10))
    x[:20] *= 1e-12  # noise over nearly nothing: huge weights, from which it recovers
    assert abs(wd.Filter(4, wd.NLMS()).learn(x, d).error[-100:]).max() < 0.5


def test_the_rule_that_diverged_is_not_the_remedy():
    x, d, _ = signal(2000, 4)
    with pytest.raises(wd.DivergenceError, match="or the default rule"):
        wd.Filter(4, wd.NLMS(wd.SearchThenConverge(5, 1e6))).learn(x, d)


@pytest.mark.parametrize("rule", FAMILY)
def test_outputs_before_any_target_are_no_divergence(rule):
    x, d, _ = signal(300, 4)
    fitted = wd.Filter(4, rule).fit(x, d)
    assert_same(fitted.predict(x), copy.copy(fitted).learn(x, None).prediction)
    assert_same(fitted.predict([0, 0])[0], fitted.learn([0, 0], [0, 0]).prediction[0])


def test_a_start_far_from_the_targets_is_no_divergence():
    x = signal(2000, 2)[0]
    model = wd.Filter(2, wd.LMS(0.05), start=[1e9, -1e9])
    assert model.learn(x, np.zeros(2000)).prediction[0] == 1e9 * x[0]
    assert abs(model.weights).max() < 1e-9


@pytest.mark.parametrize("verb", ["learn", "fit"])
def test_the_matrix_of_delays_is_never_built(verb):
    x, d, _ = signal(200_000, 4)
    getattr(wd.Filter(256), verb)(x, d)  # so that no import is counted
    tracemalloc.start()
    getattr(wd.Filter(256), verb)(x, d)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * x.nbytes
