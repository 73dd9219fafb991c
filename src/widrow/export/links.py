"""The step from a score to a prediction, in C."""

from widrow.activations import Activation, Identity, ReLU, Sigmoid, Step, Tanh
from widrow.errors import InputError
from widrow.export.header import Header
from widrow.losses import LogLoss, Loss, Poisson, Squared
from widrow.settings import brief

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
