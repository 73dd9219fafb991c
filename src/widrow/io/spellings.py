"""Merging the labels or levels of a file that differ only in case or in surrounding spaces."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from itertools import islice

from widrow.errors import notify, quoted
from widrow.io.table import Coded, coded_from

_MOST = 50_000
"""A column with more distinct values holds IDs, and remembering them would fill memory."""
_LONGEST = 1_000
"""Longer text is no label, and patterns would take much memory to match it."""
_SHORT_WORDS = {"no", "ok", "on", "up", "in", "ja", "si", "sí", "da"}
_INITIALS = [{"y", "n"}, {"t", "f"}, {"m", "f"}]
_TOKEN = re.compile(r"[^\W_]+")
_WORD = re.compile(r"[^\W\d_]{3,}\d*")
_GENOTYPE = re.compile(r"(?:([a-z])\1+)+", re.IGNORECASE)
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.(\d+))?")


class Spellings:
    """Gives each value of one column the spelling that it first had.

    `known` are the levels of a saved model. They come first, and each stays as it is.
    """

    def __init__(self, name: str, known: Iterable[str] = ()) -> None:
        self._name, self._has_said = name, False
        self._spellings = {level: level for level in known}
        self._by_key = {_key(level): level for level in reversed(self._spellings)}
        self._numbers = {Decimal(k): k for k in self._spellings if _NUMBER.fullmatch(k)}
        self._is_fixed_point = _is_fixed_point(self._numbers.values())

    def unified(self, column: Coded) -> Coded:
        new = [
            k for k, v in enumerate(column.values) if type(v) is str and v not in self._spellings
        ]
        if new and len(self._spellings) < _MOST:
            first = column.first_rows()
            self._add(
                [column.values[k] for k in sorted(new, key=first.item) if first[k] < len(column)]
            )
        values = [self._spellings.get(v, v) if type(v) is str else v for v in column.values]
        if values == column.values:
            return column
        merged = coded_from(values)
        return replace(column, codes=merged.codes[column.codes], values=merged.values)

    def _add(self, texts: list[str]) -> None:
        keys = [*map(_key, texts)]
        has_ids = sum(not _is_usual_case(t) for t in texts if " " not in t) > 5 + len(texts) / 4
        seen = {key.lower() for key in (*keys, *islice(self._by_key, 10))}
        is_initials = any(seen == pair for pair in _INITIALS)
        is_padded = bool(self._numbers) and (self._is_fixed_point or _is_fixed_point(texts))
        for text, key in zip(texts, keys, strict=True):
            spelling = text.strip()
            if is_padded and _NUMBER.fullmatch(spelling):  # a price of 19.90 is the level 19.9
                spelling = self._numbers.get(Decimal(spelling), spelling)
            elif spelling not in self._spellings and not has_ids:
                key = key.swapcase() if is_initials and key.swapcase() in self._by_key else key
                spelling = self._by_key.setdefault(key, spelling)
                if spelling != text.strip() and not self._has_said:
                    self._has_said = True
                    notify(
                        f"Column {quoted(self._name)} has both {quoted(spelling)} and"
                        f" {quoted(text)}. Spellings that differ only in case or spaces are one."
                    )
            self._spellings[text] = self._spellings.get(spelling, spelling)


def _key(text: str) -> str:
    """Fold the case of words, and not of codes, in which it may matter: Aa, mW or x7Kq.

    This is a heuristic. Text is words if it has three letters in a row in one of the usual cases.
    """
    text = text.strip()
    if len(text) > _LONGEST or not any(map(_is_word, _TOKEN.findall(text))):
        return text
    text = unicodedata.normalize("NFKC", text)
    return _TOKEN.sub(lambda t: t[0] if _is_code(t[0]) else t[0].casefold(), text)


def _is_word(token: str) -> bool:
    return token.lower() in _SHORT_WORDS or (bool(_WORD.fullmatch(token)) and not _is_code(token))


def _is_code(token: str) -> bool:
    if _GENOTYPE.fullmatch(token) or re.search(r"\d[^\W\d]+\d", token):
        return True
    is_brand = len(token) > 4 and re.fullmatch(r"[A-Z]?[a-z]+[A-Z][a-z]+", token)  # as in iPhone
    return not (_is_usual_case(token) or is_brand)


def _is_usual_case(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.capitalize(), text.title())


def _is_fixed_point(texts: Iterable[str]) -> bool:
    """Whether all are numbers with the same count of decimals, and that is not 0."""
    decimals = {len(found[1] or "") if (found := _NUMBER.fullmatch(t)) else 0 for t in texts}
    return len(decimals) == 1 and 0 not in decimals
