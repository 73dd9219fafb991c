"""Work that is shared among the cores gives what one core would."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import statsmodels.api as sm
from threadpoolctl import threadpool_info, threadpool_limits

import widrow as wd
from tests.samples import assert_same
from widrow.rules.core.shards import one_blas_thread
from widrow.threads import cpu_quota, in_order


@pytest.fixture(autouse=True)
def _three_cores(monkeypatch):
    monkeypatch.setattr("widrow.threads.cores", lambda: 3)


def test_results_come_in_order_and_an_error_stops_the_rest():
    started = []

    def work(k):
        started.append(k)
        return 1 / (k - 50)

    assert list(in_order(work, range(50))) == [1 / (k - 50) for k in range(50)]
    with pytest.raises(ZeroDivisionError):
        list(in_order(work, range(1000)))
    assert max(started) < 60


def test_work_keeps_the_callers_error_state():
    with np.errstate(over="ignore"):  # as a fit's trial step does, which may go too far
        assert list(in_order(np.exp, [0.0, 1e3, 1e4])) == [1.0, np.inf, np.inf]


@pytest.mark.parametrize(("kind", "peer"), [(wd.Regressor, sm.OLS), (wd.Classifier, sm.Logit)])
def test_a_fit_in_shares_is_statsmodels_though_some_have_no_row(kind, peer, monkeypatch):
    monkeypatch.setattr("widrow.rules.core.shards._SHARE_CELLS", 1000)
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 9)) + 100
    y = (X[:, 0] - X[:, 8] + random.logistic(size=3000) > 0) * 1.0
    X[:250, 3], y[1000:1400] = np.nan, np.nan
    got = kind().fit(X, y).summary()
    expected = peer(y, sm.add_constant(X), missing="drop").fit(disp=False)
    assert_same(got.estimates, expected.params, 1e-8)
    assert_same(got.std_errors, expected.bse, 1e-7)
    monkeypatch.setattr("widrow.threads.cores", lambda: 1)
    assert kind().fit(X, y).summary().estimates.tolist() == got.estimates.tolist()


def test_each_channel_is_cleaned_as_if_alone():
    random = np.random.default_rng(0)
    played, noise = random.normal(size=20_000), 0.1 * random.normal(size=(20_000, 3))
    heard = noise + np.outer(played, [1, 0.5, 0]) + np.sin(np.arange(20_000) * np.pi / 40)[:, None]
    for clean in (lambda x: wd.cancel(x, played, 4000)), (lambda x: wd.dehum(x, 4000)):
        assert_same(clean(heard), np.column_stack(list(map(clean, heard.T))), 1e-12)


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, np.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("3:cpu,cpuacct:/pod", {"cpu,cpuacct/cpu.cfs_quota_us": "50000"}, 0.5),
        ("3:cpu,cpuacct:/pod", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, np.inf),
    ],
)
def test_a_containers_quota_is_read_from_either_version_of_cgroups(tmp_path, groups, files, quota):
    files = files | {"cpu,cpuacct/cpu.cfs_period_us": "100000", "../../../proc/self/cgroup": groups}
    for name, text in files.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert cpu_quota(tmp_path) == quota


def test_fits_that_overlap_in_threads_leave_blas_as_it_was():
    first_is_in, second_is_in = threading.Event(), threading.Event()

    def first():
        with one_blas_thread():
            first_is_in.set()
            second_is_in.wait()

    def second(other):
        first_is_in.wait()
        with one_blas_thread():
            second_is_in.set()
            other.result()

    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with one_blas_thread():
        pass
    with ThreadPoolExecutor(1) as setter:  # a thread that ends gives up its hold on the limit
        limits = setter.submit(threadpool_limits, 2, "blas").result()
    with ThreadPoolExecutor(2) as pool:
        pool.submit(second, pool.submit(first)).result()
    after = counts()
    limits.restore_original_limits()
    assert after == {2}
