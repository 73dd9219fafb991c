"""A filter whose output reaches the error through a secondary path."""

import copy

import numpy as np
import pytest
from scipy.signal import lfilter

import widrow as wd
from tests.models.filters.naive import delayed
from tests.samples import assert_same, signal

PATH = [0, 0, 0, -0.9, 0.4, 0.2]


def through_the_path(count, dtype=float, channels=1):
    x, d, response = signal(count, 4, dtype, channels)
    return x, lfilter(PATH, 1, d), response


@pytest.mark.parametrize(("dtype", "channels"), [(float, 1), (complex, 2)])
def test_lms_is_the_textbooks_fxlms(dtype, channels):
    x, d, _ = through_the_path(300, dtype, channels)
    rows, filtered = delayed(x, 4), delayed(lfilter(PATH, 1, x, axis=0), 4)
    w, outputs, errors = np.zeros(4 * channels, dtype), np.zeros(len(PATH), dtype), []
    for n in range(300):
        outputs = np.r_[w @ rows[n], outputs[:-1]]
        errors.append(d[n] - outputs @ PATH)
        w += 0.01 * errors[-1] * filtered[n].conj()
    model = wd.Filter(4, wd.LMS(0.01), secondary_path=PATH)
    assert_same(model.learn(x, d).error, errors)
    assert_same(model.weights.ravel(), w)


@pytest.mark.parametrize("rule", [None, "NLMS(0.05)", "RLS()"])
def test_the_noise_is_cancelled_beyond_the_path(rule):
    x, d, response = through_the_path(3000)
    model = wd.Filter(4, rule, secondary_path=PATH)
    assert model.learn(x, d).error[2000:].std() < 0.06
    assert_same(model.weights, response, 0.03)


def test_cuts_saving_and_predicting_agree_with_one_call(tmp_path):
    x, d, _ = through_the_path(200)
    whole, cut, got = (*(wd.Filter(4, secondary_path=PATH) for _ in range(2)), [])
    for part in np.split(np.arange(200), [1, 3, 90]):
        assert_same(cut.predict(x[part]), copy.copy(cut).learn(x[part], None).prediction)
        got += cut.learn(x[part], d[part]).prediction.tolist()
        cut.save(tmp_path / "filter")
        cut = wd.load(tmp_path / "filter")
    assert_same(got, whole.learn(x, d).prediction)
    assert cut.settings["secondary_path"] == PATH


@pytest.mark.parametrize("start", [0, 100])
def test_fit_takes_the_path_into_account_and_learning_goes_on(start):
    x, _, response = signal(400, 4)
    d = lfilter(PATH, 1, lfilter(response, 1, x))
    model = wd.Filter(4, secondary_path=PATH).fit(x[start:300], d[start:300])
    assert_same(model.weights, response)
    assert_same(model.learn(x[300:], d[300:]).prediction, d[300:])


def test_a_step_that_the_delay_makes_unstable_is_named():
    x, d, _ = through_the_path(5000)
    with pytest.raises(wd.DivergenceError) as raised:
        wd.Filter(4, wd.LMS(0.5), secondary_path=PATH).learn(x, d)
    model = wd.Filter(4, wd.LMS(raised.value.step_size), secondary_path=PATH)
    assert model.learn(x, d).error[4000:].std() < 0.1


@pytest.mark.parametrize("path", [[], [0, 0], [[1, 2], [3, 4]], [1, np.nan], "abc"])
def test_a_path_that_is_no_list_of_taps_is_refused(path):
    with pytest.raises(wd.InputError, match="secondary_path"):
        wd.Filter(4, secondary_path=path)
