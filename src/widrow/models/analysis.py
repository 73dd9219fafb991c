"""What theory says of a filter, given a sample of its input."""

import math
from typing import Any

import numpy as np

from widrow.errors import InputError
from widrow.io.samples import as_samples
from widrow.jit.math import Samples
from widrow.losses import Squared
from widrow.models.filter import MOST_WEIGHTS
from widrow.rules.base import Rule
from widrow.rules.fir.step_control import window_energies
from widrow.rules.fir.wiener import correlation_matrix
from widrow.rules.registry import chosen_rule
from widrow.rules.rls.rls import RLS
from widrow.rules.sgd.lms import LMS
from widrow.rules.sgd.nlms import NLMS
from widrow.settings import brief, whole

MOST_EIGENVALUES = 4_096


def max_step_size(x: Any, taps: int) -> float:
    """Return 2/max‖x‖²: below this step, no update of `LMS` on `x` can enlarge the weights' error.

    LMS usually blows up at one to four times this. The textbook's 2/(taps·power) is not safe,
    least of all on speech, whose level varies.

    >>> max_step_size([1, 3, 1, 0, 2], taps=2)
    0.2
    """
    return float(2 / window_energies(_checked(x, taps), taps).max())


def misadjustment(x: Any, taps: int, rule: Rule | str | None = None) -> float:
    """Predict a settled filter's excess error power, as a share of the noise power.

    With r the eigenvalues of the input's correlation R, and μ the step size:

        LMS     S/(1 - S), where S = Σ μr/(2 - 2μr); infinite if it would not settle
        NLMS    μ/(2 - μ) · tr R · mean(1/‖x‖²), with ‖x‖² held above its floor
        RLS     weights · (1 - forgetting)/(1 + forgetting)

    The theory is for input whose statistics hold still. None is `NLMS()`.

    >>> x = np.random.default_rng(0).normal(size=100_000)
    >>> round(misadjustment(x, 32, wd.LMS(0.001)), 3)
    0.016
    """
    samples, rule = _checked(x, taps), chosen_rule(rule, NLMS())
    if len(samples) < 2 * taps:
        raise InputError(f"x has {len(samples):,} samples. Give it many more than the {taps} taps.")
    match rule:
        case LMS(step_size=float(step)):
            return _of_lms(step * _eigenvalues(samples, taps))
        case NLMS(step_size=float(step)) if rule.loss == Squared():
            energies = window_energies(samples, taps)[taps - 1 :]
            energies = energies[energies > 0]
            held = np.maximum(energies, rule.floor * energies.mean())
            spread = energies.mean() * np.mean(energies / held / held)
            return float(step / (2 - step) * spread)
        case RLS():
            return (
                taps
                * len(samples.T)
                * (1 - rule._forgetting_factor)
                / (1 + rule._forgetting_factor)
            )
    raise InputError(
        f"There is no formula here for {brief(rule)}, only for RLS, and for LMS and NLMS with a"
        " constant step. Measure it with learning_curve."
    )


def _of_lms(steps: Samples) -> float:
    total = float(np.sum(steps / (2 - 2 * steps))) if steps.max() < 1 else math.inf
    return total / (1 - total) if total < 1 else math.inf


def _eigenvalues(x: Samples, taps: int) -> Samples:
    if taps * x.shape[1] > MOST_EIGENVALUES:
        raise InputError(
            f"The formula for LMS takes up to {MOST_EIGENVALUES:,} weights."
            " For small steps it is step_size · taps · power / 2."
        )
    return np.linalg.eigvalsh(correlation_matrix(x, taps), UPLO="U")


def _checked(x: Any, taps: int) -> Samples:
    whole(1, MOST_WEIGHTS)("taps", taps)
    samples = as_samples("x", x)
    if not samples.any():
        raise InputError("x is silent, or empty. Pass a stretch of the filter's real input.")
    return samples.reshape(len(samples), -1).astype(np.result_type(samples, float), copy=False)
