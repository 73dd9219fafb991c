"""Numbers that are written with a currency sign or a unit, and durations."""

import re
from collections import Counter
from collections.abc import Callable

SECONDS = "seconds"
"""The unit of a column of durations, however each one is written."""

_CURRENCY = (
    r"(?:[A-Z]{1,2})?\$|[¢-¥\u20a0-\u20c0฿元円]|kr\.?|zł|Kč|Ft|Rs\.?|Rp|RM|Fr\.|USD|EUR|GBP|JPY|CNY"
    r"|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|ZAR|KRW|SGD|HKD|AED|SAR|ILS|IDR"
)
_DIGITS = r"\.?\d[\d.,'\u2019\s]*?(?:[eE][-+]?\d+)?"
_MEASURE = re.compile(
    rf"([-+\u2212(]?)\s?({_CURRENCY})?\s?([-+\u2212(]?{_DIGITS}[-)]?)"
    rf"(\s?)({_CURRENCY}|sq\.? \w+|fl\.? oz|(?:[%‰°/]|[^\W\d_])[\w%°/²³·^]{{0,15}})?(\)?)"
)
_KNOWN = re.compile(
    rf"(?:{_CURRENCY}).*|[%‰]|°[CF]?|[kKmµμnc]?(?:[gm][²³23]?|l)|[kKmµμMG](?:Wh?|V|A|J|N|L|Ω)"
    r"|[khMG]?(?:Pa|Hz)|[kKMGT]i?B|m?bar|psi|lbs?|oz|ft|in|inch(?:es)?|mi|miles?|yd|gal|k?cal|dB"
    r"|KG|ppm|[rb]pm|[mk]ph|mpg|hp|cc|\w+/(?:h|s|[dm]?[lL]|m[²³23])|months?|years?|yrs?|sq.*"
)
_ORDINALS = {"st", "nd", "rd", "th"}

_IN_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3} | {
    spelling: seconds
    for spellings, seconds in [
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("week weeks", 604_800),
    ]
    for spelling in spellings.split()
}
_PART = re.compile(r"(\d[\d.,]*) ?([a-zµμ]+|[A-Za-z]{3,}),? ?")
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_ISO = re.compile(r"P(?:(\d+)D)?(?:T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?(?<!P)")


def split_unit(cell: str) -> tuple[str, str]:
    """Return a cell's number, as text, and its unit. A cell with no unit comes back whole."""
    if not (found := _MEASURE.fullmatch(cell)):
        return cell, ""
    sign, currency, digits, _, unit, closing = found.groups("")
    return sign + digits + closing, currency + unit


def unit_key(unit: str) -> str:
    """Return what the spellings of one unit share, as kg and KG do, or month and months."""
    is_cased = len(unit) < 2 or unit.endswith(("b", "B")) or re.match("[mM].?[A-Z]", unit)
    return unit if is_cased and unit.lower() != "lb" else re.sub(r"(?<=\w\w)s$", "", unit.lower())


def infer_unit(cells: list[str]) -> str:
    """Return the unit of a column that is mostly measurements, and else "".

    This is a heuristic, since 12A may be a seat and 4G a network. Known units count even when
    they are mixed, which is then an error. Any other counts only if every cell has it, and it
    is a separate word or follows a fraction; or if it is one of a few that follow many different
    fractions, as in 1.2K and 3.4M.
    """
    durations = [cell for cell in cells if _parts(cell.lstrip("-")) or _CLOCK.fullmatch(cell)]
    may_be_metres = all(re.fullmatch(r"[-\d., ]+m", cell) for cell in durations)
    if len(durations) > len(cells) / 2 and not may_be_metres:
        return SECONDS
    found = [m for m in map(_MEASURE.fullmatch, cells) if m and (m[2] or m[5])]
    units = Counter((m[2] or "") + (m[5] or "") for m in found)
    is_known = sum(count for unit, count in units.items() if _KNOWN.fullmatch(unit))
    is_uniform = len(found) == len(cells) - cells.count("0") and len({*map(unit_key, units)}) == 1
    is_measured = any(m[4] or re.search(r"[.,]\d", m[3]) for m in found)
    fractions = {m[3] for m in found if re.search(r"[.,]\d", m[3])}
    is_mixed = len(units) <= 4 and len(fractions) > max(min(len(cells) / 2, 100), 20)
    is_sure = is_known > len(cells) / 2 or (is_mixed and len(found) > len(cells) / 2)
    if is_sure or (is_uniform and is_measured and not _ORDINALS & {*units}):
        return units.most_common(1)[0][0]
    return ""


def seconds_in(cell: str, number: Callable[[str], float]) -> float | None:
    """Read 1:30:00, 1h 30m, PT1H30M or "0 days 01:30:00". Return None for anything else."""
    if clock := _CLOCK.fullmatch(cell):
        days, sign, hours, minutes, seconds = clock.groups("0")
        time = int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
        return int(days) * 86_400 + (-time if sign else time)
    if not (parts := _parts(cell.removeprefix("-"))):
        return None
    total = sum(number(digits) * _IN_SECONDS[unit] for digits, unit in parts)
    return -total if cell.startswith("-") else total


def _parts(cell: str) -> list[tuple[str, str]]:
    """Return the numbers and units of a duration such as 1h 30m, or none if it isn't one."""
    if iso := _ISO.fullmatch(cell):
        return [(digits, unit) for digits, unit in zip(iso.groups(), "dhms", strict=True) if digits]
    if len(cell) > 60 or not cell[:1].isdigit() or _PART.sub("", cell):
        return []
    parts = [(digits, unit.lower()) for digits, unit in _PART.findall(cell)]
    return parts if all(unit in _IN_SECONDS for _, unit in parts) else []
