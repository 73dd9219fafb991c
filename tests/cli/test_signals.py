"""A signal stops a command, wherever it lands."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SWALLOWED = """
import ctypes, signal, time
from widrow.cli import signals

signals.listen()
try:
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
    time.sleep(30)
except signals.Interrupted:
    print("stopped")
"""


def test_a_signal_inside_a_callback_from_c_is_not_lost():
    done = subprocess.run([sys.executable, "-c", SWALLOWED], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("stopped\n", "")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_command_before_the_kernel_that_learns_has_compiled(tmp_path):
    rides = Path(__file__).parents[2] / "examples" / "rides.csv"
    command = [sys.executable, "-m", "widrow", "learn", rides, "--target=fare"]
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "WIDROW_JIT": "1"}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        assert any("compiling" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "Stopped by SIGINT.\n"
    assert not list(tmp_path.rglob("learn_rows*"))
