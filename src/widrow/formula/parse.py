"""From a formula's text to tokens, and on to a sympy expression. Nothing of the text is run."""

import ast
import difflib
import itertools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import sympy

from widrow.errors import InputError, quoted
from widrow.formula import functions
from widrow.formula.evaluate import value_of

MOST_TOKENS = 1000

_TOKEN = re.compile(
    r"""(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)
      | (?P<sign>\*\*|[<>=!]=|[-+*/^(),−×·²³<>≤≥])
      | (?P<name>[^\W\d²³][^\W²³]*)
      | `(?P<quoted>[^`]+)`
      | (?P<other>\S)""",
    re.VERBOSE,
)
_SIGNS = {"^": "**", "−": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">="}
_SUPERSCRIPTS = {"²": "2", "³": "3"}
_REMEDIES = {
    ".": "Write exp, not np.exp, and put a name that holds a dot in backticks.",
    "`": "A name in backticks needs one at each end.",
    **dict.fromkeys("=~", "Give only the right side of the equation."),
    "&": "To join comparisons, multiply them: (x > a)*(x < b).",
    **dict.fromkeys("[]{}", "Use round brackets."),
}


class Token(NamedTuple):
    kind: str
    text: str
    place: int


def mistake(text: str, place: int, problem: str) -> InputError:
    """Word an error that points at a character of a formula."""
    rest = " ".join(text[place : place + 24].replace("`", "'").split())
    more = "..." if len(text) > place + 24 else ""
    where = f"character {place + 1}, {quoted(rest + more)}" if rest else "its end"
    return InputError(f"In the formula, at {where}: {problem}")


def tokens_of(text: str) -> list[Token]:
    """Split a formula, and check that operands, operators and brackets come in a valid order."""
    tokens: list[Token] = []
    for match in itertools.islice(_TOKEN.finditer(text), MOST_TOKENS + 1):
        kind, place = str(match.lastgroup), match.start()
        word = match[kind]
        if kind == "other" or (kind == "name" and not word.isidentifier()):
            remedy = _REMEDIES.get(word, "Use + - * / ^, and put an unusual name in backticks.")
            raise mistake(text, place, f"This has no meaning here. {remedy}")
        if kind == "sign" and word in _SUPERSCRIPTS:
            if text[place - 1 : place] in _SUPERSCRIPTS or re.match(
                r"\s*(\^|\*\*)", text[place + 1 :]
            ):
                raise mistake(text, place, "Write this power with ^.")
            tokens += [Token("sign", "**", place), Token("number", _SUPERSCRIPTS[word], place)]
        else:
            tokens.append(Token(kind, _SIGNS.get(word, word) if kind == "sign" else word, place))
    if len(tokens) > MOST_TOKENS:
        problem = f"It has over {MOST_TOKENS:,} names, numbers and signs. Write a function instead."
        raise mistake(text, tokens[MOST_TOKENS].place, problem)
    _check_order(text, tokens)
    return tokens


def _check_order(text: str, tokens: list[Token]) -> None:
    opened: list[tuple[int, bool]] = []  # each open bracket's place, and whether it is a call's
    wants_operand, follows_name = True, False
    for kind, word, place in tokens:
        sign = word if kind == "sign" else None
        if wants_operand and sign not in (None, "(", "+", "-"):
            raise mistake(text, place, "A number or a name is missing before this.")
        if not wants_operand and (sign is None or (sign == "(" and not follows_name)):
            raise mistake(text, place, "An operator is missing before this. To multiply, write *.")
        if sign == "," and not (opened and opened[-1][1]):
            raise mistake(text, place, "A comma only parts arguments. Write decimals with a point.")
        if sign == "(":
            opened.append((place, follows_name))
        elif sign == ")":
            if not opened:
                raise mistake(text, place, "This bracket was never opened.")
            opened.pop()
        wants_operand, follows_name = sign not in (None, ")"), kind == "name"
    if wants_operand:
        raise mistake(text, len(text), "A number or a name is missing.")
    if opened:
        raise mistake(text, opened[-1][0], "This bracket is never closed.")


MOST_DEPTH = 32
_WIDTH = 6  # Python sees each token padded to this, so that a node's column names its token
_TOO_DEEP = f"It nests over {MOST_DEPTH} levels deep. Write a function instead."


def parse(text: str) -> tuple[sympy.Expr, dict[str, sympy.Symbol]]:
    """Return the expression, and the symbol of each variable, in the order that they appear."""
    parser = _Parser(text)
    return parser.convert(parser.tree(), 0), parser.symbols


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens = text, tokens_of(text)
        self.symbols: dict[str, sympy.Symbol] = {}

    def tree(self) -> ast.expr:
        """Parse with every name and number hidden, so that none can be a word of Python's."""
        words = (token.text if token.kind == "sign" else "_" for token in self._tokens)
        try:
            return ast.parse("".join(word.ljust(_WIDTH) for word in words), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):  # the order is checked, but not depth
            raise mistake(self._text, self._tokens[0].place, _TOO_DEEP) from None

    def convert(self, node: ast.expr, depth: int) -> sympy.Expr:
        if depth > MOST_DEPTH:
            raise self._mistake(node, _TOO_DEEP)
        expression = self._build(node, lambda inner: self.convert(inner, depth + 1))
        value = value_of(expression)
        numbers = [value] if value is not None else map(value_of, expression.atoms(sympy.Number))
        if expression.has(sympy.zoo) or not all(math.isfinite(n or 0) for n in numbers):
            raise self._mistake(node, "This is undefined, or is a number beyond 1e308.")
        return expression if value is None else functions.constant(value)

    def _build(self, node: ast.expr, inner: Callable[[ast.expr], sympy.Expr]) -> sympy.Expr:
        match node:
            case ast.UnaryOp(op, operand):
                return -inner(operand) if isinstance(op, ast.USub) else inner(operand)
            case ast.BinOp(left, ast.Pow(), right):
                base, exponent = inner(left), inner(right)
                return base**exponent if exponent.is_Number else functions.power(base, exponent)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                terms = _chain(node, ast.Add, ast.Sub)
                return functions.add(
                    *(-inner(t) if is_minus else inner(t) for t, is_minus in terms)
                )
            case ast.BinOp():
                parts = _chain(node, ast.Mult, ast.Div)
                return sympy.Mul(*(inner(f) ** (-1 if is_undone else 1) for f, is_undone in parts))
            case ast.Compare(left, operators, rest):
                sides = itertools.pairwise(map(inner, [left, *rest]))
                tests = (functions.COMPARISONS[type(op).__name__] for op in operators)
                return sympy.Mul(*(test(a - b) for test, (a, b) in zip(tests, sides, strict=True)))
            case ast.Call(args=arguments):
                return self._function(node)(*map(inner, arguments))
        return self._operand(node)

    def _function(self, call: ast.Call) -> Callable[..., sympy.Expr]:
        name = self._token(call).text
        if name not in functions.SYMBOLIC:
            close = difflib.get_close_matches(name.lower(), functions.SYMBOLIC, n=1, cutoff=0.65)
            hint = f"Did you mean {close[0]}?" if close else "To multiply, write *."
            raise self._mistake(call, f"There is no function {quoted(name)}. {hint}")
        if len(call.args) != (count := functions.ARGUMENTS.get(name, 1)):
            takes = "one argument", "two arguments", "three arguments: x - centre, sigma and gamma"
            raise self._mistake(call, f"{name} takes {takes[count - 1]}.")
        return functions.SYMBOLIC[name]

    def _operand(self, node: ast.expr) -> sympy.Expr:
        kind, word, _ = self._token(node)
        if kind == "number":
            digits = word.lower().partition("e")[0].strip("0.")
            if math.isinf(value := float(word)) or (digits and not value):
                raise self._mistake(node, "A number's size must be from 1e-308 to 1e308.")
            return functions.constant(value)
        if kind == "name" and word in ("pi", "π"):
            return functions.constant(math.pi)
        return self.symbols.setdefault(word, sympy.Symbol(f"v{len(self.symbols)}"))

    def _token(self, node: ast.expr) -> Token:
        return self._tokens[node.col_offset // _WIDTH]

    def _mistake(self, node: ast.expr, problem: str) -> InputError:
        return mistake(self._text, self._token(node).place, problem)


def _chain(node: ast.expr, join: type, undo: type) -> list[tuple[ast.expr, bool]]:
    """Flatten a - b + c, or a / b * c, marking what is taken away. Length is not depth."""
    parts = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, (join, undo)):
        parts.append((node.right, isinstance(node.op, undo)))
        node = node.left
    return [(node, False), *reversed(parts)]
