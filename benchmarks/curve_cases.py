"""Curves with known answers: NIST's problems, and seeded families at random scales."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import widrow as wd
from benchmarks.scenes import SHARED

NIST = SHARED / "data" / "nist"


class Certified(NamedTuple):
    name: str
    model: str
    x: dict[str, Any]
    y: Any
    starts: list[dict[str, float]]
    params: Any
    std_errors: Any
    rss: float

    def is_reached_by(self, rss: float) -> bool:
        """Lanczos1's residuals are so small that rounding y shows in their third digit."""
        return bool(abs(rss - self.rss) <= 1e-6 * self.rss + 1e-28 * (self.y @ self.y))


def nist_problems() -> list[Certified]:
    files = (json.loads(path.read_text()) for path in sorted(NIST.glob("*.json")))
    return [_certified(file) for file in files if file["start1"]]


def _certified(file: dict[str, Any]) -> Certified:
    x, y, params, errors = (
        np.array(file[key], float) for key in ("x", "y", "certified_params", "certified_std_errors")
    )
    starts = [{f"b{k}": float(v) for k, v in enumerate(file[s], 1)} for s in ("start1", "start2")]
    columns = dict(zip(file["predictors"], x.T, strict=True))
    y = np.log(y) if file["response_transform"] else y
    rss = float(file["certified_rss"])
    return Certified(file["name"], file["model"], columns, y, starts, params, errors, rss)


def digits(found: Any, certified: Any) -> float:
    """Return the fewest correct digits among these numbers, up to the 11 that are certified."""
    error = np.nan_to_num(np.abs(np.array([*found]) / certified - 1), nan=1).max()
    return float(np.log10(1 / np.clip(error, 1e-11, 1)))


Truth = Callable[[Callable[[float, float], float], float, float], dict[str, float]]
"""From a uniform draw and the sizes of x and y, gives the true parameters."""

FAMILIES: dict[str, tuple[str, Truth]] = {
    "exponential": (
        "a*exp(-b*x) + c",
        lambda u, X, Y: {"a": Y * u(0.5, 2), "b": 10 ** u(0, 1.3) / X, "c": Y * u(-1, 1)},
    ),
    "logistic": (
        "a/(1 + exp(-k*(x - m))) + c",
        lambda u, X, Y: {"a": Y, "k": u(6, 60) / X, "m": X * u(0.2, 0.8), "c": Y * u(-1, 1)},
    ),
    "Gaussian peak": (
        "a*exp(-(x - m)^2/(2*s^2)) + c",
        lambda u, X, Y: {"a": Y, "m": X * u(0.1, 0.9), "s": X * u(0.01, 0.2), "c": Y * u(-1, 1)},
    ),
    "power law": (
        "a*x^b",
        lambda u, X, Y: {"b": (b := u(-1.5, 3)), "a": Y / X**b},
    ),
    "Michaelis-Menten": (
        "v*x/(k + x)",
        lambda u, X, Y: {"v": Y * u(0.5, 2), "k": X * 10 ** u(-1.7, 0)},
    ),
    "damped sine": (
        "a*exp(-b*x)*sin(w*x + p) + c",
        lambda u, X, Y: {"a": Y, "b": u(0.5, 6) / X, "w": u(10, 120) / X, "p": u(-3, 3), "c": Y},
    ),
    "cycles on a trend": (
        "a*sin(2*pi*x/t + p) + b*x + c",
        lambda u, X, Y: {
            "a": Y,
            "t": X / u(10, 80),
            "p": u(-3, 3),
            "b": u(-20, 20) * Y / X,
            "c": Y,
        },
    ),
}


def family_case(family: str, seed: int) -> tuple[str, Any, Any, dict[str, float]]:
    """Return a formula, x, y and the truth. x is even or random, and x and y have any size."""
    model, truth = FAMILIES[family]
    random = np.random.default_rng([seed, *family.encode()])
    x_size, y_size = 10 ** random.uniform(-6, 6, 2)
    count = int(random.choice([200, 400, 2000] if "sin" in model else [30, 100, 1000]))
    x = x_size * (np.linspace(0.01, 1, count) if seed % 2 else random.uniform(0.01, 1, count))
    params = truth(random.uniform, x_size, y_size)
    clean = wd.Formula(model)(params | {"x": x})
    noise = random.uniform(0.01, 0.1) * (y_size if "sin" in model else np.ptp(clean))
    return model, x, clean + random.normal(0, noise, count), params


PEAKS = {
    "Gaussian": "a{0}*exp(-(x - c{0})^2/(2*w{0}^2))",
    "Lorentzian": "a{0}/(1 + ((x - c{0})/w{0})^2)",
}


def spectrum(shape: str, peaks: int, seed: int) -> tuple[str, Any, Any, dict[str, float]]:
    """Return a formula, x, y and the truth, for overlapping peaks on a baseline."""
    random = np.random.default_rng([seed, peaks, *shape.encode()])
    x, truth = np.linspace(1000, 1800, 400), {"b": 0.1}
    model = "b + " + " + ".join(PEAKS[shape].format(k) for k in range(peaks))
    centres = 1400 + (np.arange(peaks) - (peaks - 1) / 2) * random.uniform(55, 80)
    for k, centre in enumerate(centres + random.uniform(-10, 10, peaks)):
        truth |= {f"a{k}": random.uniform(0.3, 1), f"c{k}": centre, f"w{k}": random.uniform(15, 30)}
    return model, x, wd.Formula(model)(truth | {"x": x}) + random.normal(0, 0.01, 400), truth


DOSE_RESPONSE = "bottom + (top - bottom)/(1 + (x/ic50)^hill)"


def dose_response(x: Any, bottom: Any, hill: Any, ic50: Any, top: Any) -> Any:
    return bottom + (top - bottom) / (1 + (x / ic50) ** hill)


def plate(wells: int, seed: int = 0) -> tuple[Any, Any, Any]:
    """Return 12 doses in threefold steps, each well's responses, and its true parameters."""
    random, doses = np.random.default_rng(seed), 1e-4 / 3.0 ** np.arange(12)[::-1]
    truth = random.uniform([0, 0.6, -8, 80], [15, 2, -5.5, 120], (wells, 4))
    truth[:, 2] = 10 ** truth[:, 2]
    noise = random.normal(0, 3, (wells, 12))
    return doses, dose_response(doses, *truth.T[:, :, None]) + noise, truth


def coverage(trials: int) -> dict[str, float]:
    """Simulate a dose curve of 24 points. Return how often each 95% interval holds the truth."""
    random, x = np.random.default_rng(0), np.repeat(np.geomspace(0.01, 100, 8), 3)
    truth, hits = {"bottom": 10, "hill": 1, "ic50": 1, "top": 100}, []
    for _ in range(trials):
        y = dose_response(x, **truth) + random.normal(0, 5, len(x))
        fit = wd.fit_curve(DOSE_RESPONSE, x, y, start=truth)
        checks = {
            "profile_intervals": (fit._intervals(["ic50"], 0.95)["ic50"], 1),  # one of its four
            "derived": (fit.derived("log(ic50)")[2:], 0),
            "invert": (fit.invert(55)[2:], 1),
            "confidence_band": (fit.confidence_band(1), 55),
            "prediction_band": (fit.prediction_band(1), random.normal(55, 5)),
        }
        hits.append([low < true < high for (low, high), true in checks.values()])
    return dict(zip(checks, np.mean(hits, axis=0).tolist(), strict=True))
