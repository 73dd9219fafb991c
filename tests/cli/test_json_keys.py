"""Scripts rely on these keys. A release may add to them, and never take one away."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import widrow as wd

SCORES = "task rule rows skipped metrics"
MODEL = f"{SCORES} target baseline bias weights std_errors p_values r_squared rank dependent remark"
SIGNAL = "found removed_db relative_db samples channels rate"
KEYS = {
    "learn rows.csv --target y": MODEL,
    "learn rows.csv --target side": f"{MODEL} classes",
    "learn rows.csv --target y --by side": f"{SCORES} target groups",
    "show filter.npz": f"{SCORES} bias weights",
    "fit rows.csv y~a*x": "params std_errors correlations rss rows converged message",
    "cancel noise.wav played.wav -o out.wav": f"{SIGNAL} clipped delay drift",
    "dehum noise.wav -o out.wav": f"{SIGNAL} clipped frequency",
    "dehum rows.csv --column y --rate 500 -o out.csv": f"{SIGNAL} columns frequency",
}


@pytest.mark.parametrize("command", KEYS)
def test_a_report_has_its_keys(widrow, command):
    x, noise = np.random.default_rng(0).normal(0, 0.1, (2, 100))
    rows = {"x": x, "y": x + noise, "side": np.where(noise > 0, "left", "right")}
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    soundfile.write("noise.wav", noise, 8000)
    soundfile.write("played.wav", x, 8000)
    wd.Filter(2).save("filter.npz")
    assert widrow(*command.split(), "--json").json.keys() >= {*KEYS[command].split()}
