"""From a row's features to its scores, in C."""

import numpy as np

from widrow.export.features import add_features
from widrow.export.header import Header, numerals
from widrow.export.linear import Linear
from widrow.models.state import State

_PLAIN = """
    static inline void ${n}_add_(double *scores, long feature, double value)
    {
        for (int k = 0; k < $outputs && feature >= 0; k++)
            scores[k] += ${n}_weights_[feature * $outputs + k] * value;
    }

    static inline void ${n}_scores_($parameters, double *scores)
    {
        for (int k = 0; k < $outputs; k++) scores[k] = ${n}_weights_[k];
        $row
    }
"""
_CAUTIOUS = """
    static inline void ${n}_add_(double *z, long feature, double value)
    {
        if (feature >= 0) z[feature] = value;
    }

    /* A score leans toward 0 by its variance, which is the squared length of doubt times z. */
    static inline void ${n}_scores_($parameters, double *scores)
    {
        const double *doubt = ${n}_doubt_;
        double z[$width] = {1.0};
        $row
        for (int k = 0; k < $outputs; k++) {
            double mean = 0.0, variance = 0.0;
            for (long i = 0; i < $width; i++) {
                double part = 0.0;
                for (long j = i; j < $width; j++) part += *doubt++ * z[j];
                mean += ${n}_weights_[i * $outputs + k] * z[i];
                variance += part * part;
            }
            scores[k] = mean / sqrt(1.0 + 3.141592653589793 * variance / 8.0);
        }
    }
"""


def add_scores(header: Header, state: State, outputs: list[int], parameters: str) -> None:
    """Add `scores_`, which writes the scores of these outputs for a row."""
    features, entries = add_features(header, state)
    linear, width = Linear.of(state, features), 1 + len(features)
    if len(linear.shift):
        header.add_list("double ${n}_shift_[]", numerals(linear.shift))
    header.add_list("double ${n}_weights_[]", numerals(linear.weights[outputs].T))
    if linear.doubt is not None:
        rows, places = np.triu_indices(width)
        header.add_list("double ${n}_doubt_[]", numerals(linear.doubt[outputs][:, rows, places]))

    code, sink = (_PLAIN, "scores") if linear.doubt is None else (_CAUTIOUS, "z")
    lines = [
        f"for (int j = 0; j < {repeats}; j++)\n        " * bool(repeats)
        + f"${{n}}_add_({sink}, {feature}, {value});"
        for repeats, feature, value in entries
    ]
    row = "\n    ".join(lines) or "(void)numbers;"
    header.add(code, parameters=parameters, row=row, outputs=len(outputs), width=width)
