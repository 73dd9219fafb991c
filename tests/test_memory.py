"""The check before a large allocation."""

import subprocess
import sys

import pytest

from widrow.errors import InputError
from widrow.memory import require_memory

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's limits")


@linux_only
def test_more_than_the_machine_has_is_refused_with_both_sizes():
    require_memory(6e7, "This", "")
    with pytest.raises(InputError, match=r"It needs about 1,000,000.0 GB .* is available. Shrink"):
        require_memory(1e15, "It", "Shrink it.")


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
