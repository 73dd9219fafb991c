"""What one label says about a Gaussian score: assumed-density filtering for log loss."""

import math

from widrow.jit import inline

# The sigmoid as a mixture of normal CDFs (Monahan and Stefanski): the share and slope of each.
_MIXTURE = ((0.25220, 0.90793), (0.58522, 0.57778), (0.16258, 0.36403))


@inline
def matched_moments(m: float, v: float, y: float) -> tuple[float, float]:
    """Return g and ρ: after `y`, a score N(m, v) has mean m + v·g and precision 1/v + ρ."""
    sign = 2 * y - 1
    in_tail = sign * m < -v / 2  # there σ(u) = exp(u)·σ(-u) keeps the mixture accurate
    g, nu = _log_evidence(-sign * m - v if in_tail else sign * m, v)
    return sign * (1 - g if in_tail else g), nu / (1 - nu * v)


@inline
def _log_evidence(m: float, v: float) -> tuple[float, float]:
    """Return the slope in m of log E[σ(u)] for u ~ N(m, v), and minus its curvature."""
    evidence = first = second = 0.0
    for share, slope in _MIXTURE:
        k = slope / math.sqrt(1 + slope * slope * v)
        r = max(k * m, -30.0)
        density = share * k * math.exp(-r * r / 2) / math.sqrt(2 * math.pi)
        evidence += share * math.erfc(-r / math.sqrt(2.0)) / 2
        first += density
        second += density * k * r
    g = first / evidence
    return g, g * g + second / evidence
