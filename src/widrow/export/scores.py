"""From a row's features to its scores, and from a score to a prediction, in C.

The weights are measured from a point among the learner's rows. In the user's units, the bias and
the weight of a column with a large offset would cancel, and take the digits with them.
"""

from dataclasses import dataclass

import numpy as np

from widrow.activations import Activation, Identity, ReLU, Sigmoid, Step, Tanh
from widrow.arrays import Floats
from widrow.errors import InputError
from widrow.export.features import add_features
from widrow.export.header import Header, check_size, numerals
from widrow.losses import LogLoss, Loss, Poisson, Squared
from widrow.models.state import State
from widrow.rules.base import Rule
from widrow.rules.core.learner import Learner, LinearLearner, as_linear, predict_batch
from widrow.rules.core.rows import Batch, DenseRows
from widrow.rules.protocols import Moderated, Pairwise, pairs_of, score_scale, unshrunk
from widrow.settings import brief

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
_PAIRS = """
    static inline void ${n}_add_(double *margins, long feature, double value)
    {
        for (int m = 0; m < $outputs && feature >= 0; m++)
            margins[m] += ${n}_weights_[feature * $outputs + m] * value;
    }

    /* Each machine scores the second class of a pair. A class's score is its worst loss. */
    static inline void ${n}_scores_($parameters, double *scores)
    {
        double margins[$outputs];
        for (int m = 0; m < $outputs; m++) margins[m] = ${n}_weights_[m];
        $row
        for (int k = 0; k < $classes; k++) scores[k] = 0.0 * margins[0]; /* or NAN */
        for (int m = 0; m < $outputs; m++) {
            int loser = ${n}_pairs_[2 * m + (margins[m] <= 0)];
            if (-fabs(margins[m]) < scores[loser]) scores[loser] = -fabs(margins[m]);
        }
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
        double z[$width] = {1.0}, variances[$outputs];
        $row
        for (int k = 0; k < $outputs; k++) {
            double mean = 0.0, variance = 0.0;
            for (long i = 0; i < $width; i++) {
                double part = 0.0;
                for (long j = i; j < $width; j++) part += *doubt++ * z[j];
                mean += ${n}_weights_[i * $outputs + k] * z[i];
                variance += part * part;
            }
            scores[k] = mean;
            variances[k] = variance;
        }
        $moderate
    }
"""
_MODERATE_EACH = """for (int k = 0; k < $outputs; k++)
        scores[k] /= sqrt(1.0 + 3.141592653589793 * variances[k] / 8.0);"""
_MODERATE_SOFTMAX = """int top = 0;  /* what shrinks is the distance from the leader */
    for (int k = 1; k < $outputs; k++) top = scores[k] > scores[top] ? k : top;
    for (int k = 0; k < $outputs; k++) {
        double variance = variances[k] + variances[top], lag = scores[top] - scores[k];
        scores[k] = scores[top] - lag / sqrt(1.0 + 3.141592653589793 * variance / 8.0);
    }"""
_FIXED = {
    Identity: "v",
    Step: "v >= 0 ? 1.0 : 0.0",
    Tanh: "tanh(v)",
    ReLU: "v > 0 ? v : 0.0",
    LogLoss: "${n}_sigmoid_(v)",
    Poisson: "exp(v)",
}
_HELPERS = {
    "sigmoid": "(v >= 0 ? 1.0 : exp(v)) / (1.0 + exp(-fabs(v)))",
    "softplus": "fmax(v, 0.0) + log1p(exp(-fabs(v)))",
    "sign": "(v > 0) - (v < 0)",
}


@dataclass(frozen=True)
class Linear:
    """For z = (1, features - shift), output k scores weights[k]·z / √(1 + π‖doubt[k]·z‖²/8)."""

    shift: Floats
    weights: Floats
    doubt: Floats | None
    """Upper triangles, if the learner's scores lean toward 0 where it is unsure."""

    @classmethod
    def of(cls, state: State, features: list[int]) -> "Linear":
        """Take the `features` in this order. Numbers and products come first, and alone shift."""
        shifted = len(state.columns.number_features())
        learner, coefficients = state.learner, state.coefficients()
        check_size(coefficients.size, "Use fewer columns or classes.")
        reference, doubt = as_linear(learner).reference_row(), None
        shift = np.zeros(state.columns.features) if reference is None else reference.copy()
        shift[features[shifted:]] = 0.0
        if isinstance(learner, Moderated) and learner.is_moderating():
            size = coefficients.size * (coefficients.shape[1] + 3) // 2
            check_size(size, "Use fit or `batch`, after which a model needs only its weights.")
            doubt, learner = learner.variance_roots(shift, features), learner.unmoderated()
        scores = np.zeros((1, learner.outputs))
        predict_batch(unshrunk(learner), Batch(DenseRows(shift[None]), scores, np.empty(0), scores))
        if isinstance(learner, Pairwise) and learner.pairs():
            scores = score_scale(learner) * learner.last_decisions()[None]
        slopes = score_scale(learner) * coefficients[:, 1:][:, features]
        weights = np.column_stack([scores[0], slopes])
        return cls(shift[features[:shifted]], weights, doubt)


def check_linear(learner: Learner, rule: Rule) -> None:
    if not isinstance(learner, LinearLearner):
        raise InputError(
            f"{brief(rule)} is not linear in its features, so it can't be exported."
            " Use a linear `rule`; `degree` and `interactions` let it curve."
        )


def add_scores(header: Header, state: State, outputs: list[int], parameters: str) -> None:
    """Add `scores_`, which writes the scores of these outputs for a row."""
    features, entries = add_features(header, state)
    linear, width = Linear.of(state, features), 1 + len(features)
    code, sink = (_PLAIN, "scores") if linear.doubt is None else (_CAUTIOUS, "z")
    classes = len(outputs)
    if pairs := pairs_of(state.learner):
        header.add_list(
            "int ${n}_pairs_[]", [str(outputs.index(k)) for pair in pairs for k in pair]
        )
        code, sink, outputs = _PAIRS, "margins", list(range(len(pairs)))
    if len(linear.shift):
        header.add_list("double ${n}_shift_[]", numerals(linear.shift))
    header.add_list("double ${n}_weights_[]", numerals(linear.weights[outputs].T))
    if linear.doubt is not None:
        rows, places = np.triu_indices(width)
        header.add_list("double ${n}_doubt_[]", numerals(linear.doubt[outputs][:, rows, places]))

    lines = [
        f"for (int j = 0; j < {repeats}; j++)\n        " * bool(repeats)
        + f"${{n}}_add_({sink}, {feature}, {value});"
        for repeats, feature, value in entries
    ]
    row = "\n    ".join(lines) or "(void)numbers;"
    moderate = _MODERATE_SOFTMAX if state.learner.joint else _MODERATE_EACH
    moderate = moderate.replace("$outputs", str(len(outputs)))
    header.add(
        code,
        parameters=parameters,
        row=row,
        moderate=moderate,
        outputs=len(outputs),
        width=width,
        classes=classes,
    )


def add_output(header: Header, loss: Loss) -> None:
    """Add `output_(v)`."""
    expression = "v" if type(loss).output is Loss.output else _expression(loss)
    for helper in _HELPERS:
        if f"_{helper}_(" in expression:
            add_helper(header, helper)
    _add_function(header, "output", expression)


def add_helper(header: Header, name: str) -> None:
    _add_function(header, name, _HELPERS[name])


def _add_function(header: Header, name: str, expression: str) -> None:
    header.add(f"static inline double ${{n}}_{name}_(double v)\n{{\n    return {expression};\n}}")


def _expression(link: Loss | Activation) -> str:
    if isinstance(link, Squared):
        return _expression(link.activation)
    if isinstance(link, Sigmoid):
        return f"${{n}}_sigmoid_({link.slope!r} * v)"
    if type(link) in _FIXED:
        return _FIXED[type(link)]
    if not (isinstance(link, Activation) and hasattr(link, "formula")):
        raise InputError(f"{brief(link)} is written in Python, so it can't be exported.")
    from widrow.formula.codegen import c_source  # sympy is slow to import

    return c_source(link.formula._expression)
