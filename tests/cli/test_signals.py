"""A signal stops a command, wherever it lands."""

import subprocess
import sys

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
