"""The step from a score to a prediction, in C."""

from typing import Any

from widrow.activations import Activation, Identity, ReLU, Sigmoid, Step, Tanh
from widrow.errors import InputError
from widrow.export.header import Header, numerals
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
_CIRCULAR = "sin", "cos", "tan", "sinh", "cosh", "tanh"
_FUNCTIONS = {
    **{name: name for name in ("exp", "expm1", "log", "log1p", "atan2", "erf", "erfc")},
    **{arc + name: arc + name for name in _CIRCULAR for arc in ("", "a")},
    **{"Pow": "pow", "power": "pow", "gamma": "tgamma"},
    **{"absolute": "fabs", "minimum": "fmin", "maximum": "fmax"},
    **{"_Sigmoid": "${n}_sigmoid_", "_Softplus": "${n}_softplus_", "sign": "${n}_sign_"},
}
"""By sympy's name."""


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
    from widrow.formula.codegen import overflow_free  # sympy is slow to import

    return _printed(overflow_free(link.formula._expression))


def _printed(node: Any) -> str:
    """Print a checked formula of one variable. Nothing of the user's text is in it."""
    from widrow.formula.evaluate import value_of

    if node.is_Atom:
        value = value_of(node)
        return "v" if value is None else f"({numerals(value)[0]})"
    parts = [_printed(argument) for argument in node.args]
    if node.is_Add or node.is_Mul:
        return f"({(' + ' if node.is_Add else ' * ').join(parts)})"
    if (name := type(node).__name__) not in _FUNCTIONS:
        raise InputError(f"The activation needs {name}, which C lacks. Write it another way.")
    return f"{_FUNCTIONS[name]}({', '.join(parts)})"
