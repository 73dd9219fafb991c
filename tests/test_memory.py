"""The check before a large allocation."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from widrow.errors import InputError
from widrow.memory import explaining_memory, require_memory

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's limits")


@linux_only
def test_more_than_the_machine_has_is_refused_with_both_sizes():
    require_memory(6e7, "This", "")
    with pytest.raises(InputError, match=r"It needs about 1,000,000.0 GB .* is available. Shrink"):
        require_memory(1e15, "It", "Shrink it.")


def under_two_gigabytes(*arguments):
    line = 'ulimit -v 2097152; OPENBLAS_NUM_THREADS=2 "$0" "$@"'
    return subprocess.run(
        ["sh", "-c", line, sys.executable, *arguments], capture_output=True, text=True
    )


@linux_only
def test_the_largest_svmlight_index_fits_in_two_gigabytes(tmp_path):
    (path := tmp_path / "a.svm").write_text("1 1:1 16777216:1\n0 2:1\n1 1:1\n")
    done = under_two_gigabytes("-m", "widrow", "learn", path, "--json")
    assert list(json.loads(done.stdout)["weights"]) == ["x1", "x2", "x16777216"]


@linux_only
def test_a_model_that_does_not_fit_says_what_it_needs():
    code = (
        "import widrow, scipy.sparse as s; widrow.Regressor().learn(s.csr_array((1, 10**8)), [1])"
    )
    assert re.search(r"needs about [4-9]\.\d GB", under_two_gigabytes("-c", code).stderr)


@linux_only
def test_a_failed_allocation_gives_its_size():
    with (
        pytest.raises(InputError, match=r"It needs over 8,000,0\d\d\.\d GB"),
        explaining_memory("It", ""),
    ):
        np.zeros(10**15)


@linux_only
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_what_is_available_under_a_cap_can_be_allocated_and_no_more(flag):
    code = (
        "import mmap; from widrow.memory import available_memory as free;"
        "mmap.mmap(-1, free() - 5_000_000, mmap.MAP_PRIVATE).close(); print('fits', flush=True);"
        "mmap.mmap(-1, free() + 5_000_000, mmap.MAP_PRIVATE); print('too')"
    )
    line = f'ulimit {flag} 300000; "$0" -c "$1"'
    done = subprocess.run(["sh", "-c", line, sys.executable, code], capture_output=True, text=True)
    assert done.stdout == "fits\n"
