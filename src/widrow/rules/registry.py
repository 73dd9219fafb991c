"""Every rule by name, for the command line, model files, the shared tests and the benchmarks."""

import ast
import difflib
import inspect
import math
from typing import Any

import widrow
from widrow.errors import InputError, quoted
from widrow.rules.base import Rule
from widrow.rules.kernel_methods.functions import NAMES
from widrow.settings import brief, instance

_EXAMPLES = (
    "SGD(0.01)",
    "SGD(InverseTime(0.2), batch_size=4, momentum=0.5, l1=0.001, l2=0.01, average=True)",
    "SGD(InverseTime(0.2), l1=0.001, l2=0.01)",
    "LMS(0.01)",
    "Delta(0.1)",
    "Perceptron()",
    "NLMS()",
    "RLS()",
    "RLS(half_life=50)",
    "RLS(window=40)",
    "RLS(l2=2)",
    "Kalman(0.001)",
    "Newton()",
    "ImplicitSGD()",
    "SVM()",
    "SVM(kernel='rbf', budget=30)",
    "KernelRLS(budget=30)",
    "MLP(hidden=(8, 5))",
    "Auto()",
    "AffineProjection()",
    "PNLMS()",
    "BlockLMS(0.1, 8)",
    "FrequencyLMS(block_size=4)",
)
"""Each rule, with settings that work on standardised rows. Tests and benchmarks run them all."""

RULES = {
    name: tuple(text for text in _EXAMPLES if text.startswith(f"{name}("))
    for name in (text.partition("(")[0] for text in _EXAMPLES)
}
"""The examples by their rule's public name. A rule is imported only when it is used."""
_PARTS: tuple[type, ...] = (
    *(widrow.Activation, widrow.Identity, widrow.ReLU, widrow.Sigmoid, widrow.Step, widrow.Tanh),
    *(widrow.Absolute, widrow.Correntropy, widrow.Huber, widrow.Quartic, widrow.Squared),
    *(widrow.Hinge, widrow.LogLoss, widrow.Poisson, widrow.Quantile),
    *(widrow.Geometric, widrow.InverseTime, widrow.SearchThenConverge, widrow.VariableStep),
)
"""The activations, losses and schedules that a rule's text may name."""
_CONSTANTS = {"true": True, "false": False, "none": None, "inf": math.inf, **NAMES}
_LONGEST = 1_000


def chosen_rule(given: Rule | str | None, default: Rule, start: object = None) -> Rule:
    """Check a model's `rule` argument, and that it can begin at the model's `start`."""
    rule = default if given is None else parse_rule(given) if isinstance(given, str) else given
    instance(Rule, f"a rule, such as {brief(default)}")("rule", rule)
    if start is not None and not rule.takes_start:
        raise InputError(f"`start` is for gradient rules such as LMS, not {brief(rule)}.")
    return rule


def check_for_tables(rule: Rule) -> None:
    """Raise if only a `Filter` can take the rule."""
    if part := rule.filter_only():
        raise InputError(f"{part} is for a Filter, and not for tables. Use another `rule`.")


def spelled(rule: Rule) -> str:
    """Return the text that `parse_rule` turns back into this rule."""
    if (name := type(rule).__name__) not in RULES or getattr(widrow, name) is not type(rule):
        raise InputError(f"{name} is not in the registry, so it could not be loaded.")
    return repr(rule)


def parse_rule(text: str) -> Rule:
    """Build a rule from its call, in any letter case. Nothing in the text is run.

    >>> parse_rule("sgd(0.1, huber(2), average=true)") == wd.SGD(0.1, wd.Huber(2), average=True)
    True
    """
    try:
        if len(text) > _LONGEST:
            raise InputError(f"A rule may have up to {_LONGEST:,} characters.")
        rule = _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        rule = None
    if not isinstance(rule, Rule):
        raise InputError(
            f'{quoted(text)} is not a rule. Write a call such as "rls(half_life=500)",'
            f" of one of {', '.join(RULES)}."
        )
    return rule


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() | str() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as size)):
            return -size
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return tuple(map(_value, parts))
        case ast.Name(id=name) if name.lower() in _CONSTANTS:
            return _CONSTANTS[name.lower()]
        case ast.Name(id=name):
            return _call(name, [], {})
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
            named = {str(keyword.arg).lower(): _value(keyword.value) for keyword in keywords}
            return _call(name, [_value(argument) for argument in arguments], named)
    raise SyntaxError


def _call(name: str, arguments: list[Any], named: dict[str, Any]) -> Any:
    known = {public.lower(): public for public in (*RULES, *(part.__name__ for part in _PARTS))}
    key = name.lower().replace("_", "")
    if key not in known:
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {known[close[0]]}? " if close else ""
        raise InputError(
            f"There is no rule, loss or schedule {quoted(name)}. {hint}Rules: {', '.join(RULES)}."
        )
    signature = inspect.signature(kind := getattr(widrow, known[key]))
    spellings = {setting.lower(): setting for setting in signature.parameters}
    named = {spellings.get(setting, setting): value for setting, value in named.items()}
    try:
        signature.bind(*arguments, **named)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no settings"
        raise InputError(f"{kind.__name__}: {error}. It takes {takes}.") from None
    return kind(*arguments, **named)
