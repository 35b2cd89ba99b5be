"""What a config key may be. A class states it on its constructor, as in `lr: Positive`."""

import math
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from sefl_lightning.core.errors import require


class Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]


def number(wanted: str, holds: Callable[[float], bool]) -> Rule:
    return Rule(wanted, lambda v: type(v) in (int, float) and math.isfinite(v) and holds(v))


def whole(least: int, most: int = 2**31 - 1) -> Rule:
    wanted = f"a whole number from {least}" + (f" to {most:,}" if most < 2**31 - 1 else " up")
    return Rule(wanted, lambda value: type(value) is int and least <= value <= most)


def one_of(*options: str) -> Rule:
    return Rule("one of " + ", ".join(options), lambda value: value in options)


def or_null(rule: Rule) -> Rule:
    return Rule(f"{rule.wanted}, or null", lambda value: value is None or rule.holds(value))


def list_of(rule: Rule, least: int = 1, most: float = math.inf) -> Rule:
    return Rule(
        f"a list in which each entry is {rule.wanted}",
        lambda v: isinstance(v, list) and least <= len(v) <= most and all(map(rule.holds, v)),
    )


def range_of(rule: Rule) -> Rule:
    pair = list_of(rule, 2, 2)
    return Rule(f"[lowest,highest], each {rule.wanted}", lambda v: pair.holds(v) and v[0] <= v[1])


ANY_NUMBER = number("a number", lambda _: True)
POSITIVE = number("a number above 0", lambda value: value > 0)
NOT_NEGATIVE = number("a number from 0 up", lambda value: value >= 0)
FRACTION = number("a number from 0 to 1", lambda value: 0 <= value <= 1)
BELOW_ONE = number("a number from 0 to below 1", lambda value: 0 <= value < 1)
ABOVE_ZERO = number("a number above 0 and at most 1", lambda value: 0 < value <= 1)
DECIBELS = number("a number from -200 to 200", lambda value: abs(value) <= 200)
FLAG = Rule("true or false", lambda value: isinstance(value, bool))
PATH = Rule("a path", lambda value: isinstance(value, str | int) and value != "")

Number = Annotated[float, ANY_NUMBER]
Positive = Annotated[float, POSITIVE]
NotNegative = Annotated[float, NOT_NEGATIVE]
Fraction = Annotated[float, FRACTION]
BelowOne = Annotated[float, BELOW_ONE]
AboveZero = Annotated[float, ABOVE_ZERO]
Decibels = Annotated[float, DECIBELS]
Count = Annotated[int, whole(1)]
Whole = Annotated[int, whole(0)]
Flag = Annotated[bool, FLAG]
PathKey = Annotated[str, PATH]


def rule_of(annotation: Any) -> Rule | None:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next((part for part in parts if isinstance(part, Rule)), None)
    inner = rule_of(parts[0]) if parts else None
    if inner and origin in (Union, UnionType) and parts[1:] == (type(None),):
        return or_null(inner)
    return list_of(inner) if inner and origin is list else None


def check_value(key: str, value: Any, rule: Rule) -> None:
    require(rule.holds(value), f"{key} is {value!r}. Set it to {rule.wanted}.")
