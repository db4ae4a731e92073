"""Reading text as a column's type, and writing values back as text.

Only unambiguous spellings are read: ISO 8601 times, and numbers without separators between thousands.
"""

import base64
import json
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# These mean the same to everyone, and lose nothing as a number: no leading zero, no plus, not too many digits.
PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
PLAIN_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,20})?(?:[eE][+-]?[0-9]{1,2})?")
DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TIME = r"[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?"
_ZONE = r"(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"
INSTANT = re.compile(DATE.pattern + _TIME + _ZONE)

_TIMESTAMP = re.compile(f"{DATE.pattern}(?:{_TIME}{_ZONE}?)?")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?")
_SPELLING_MATTERS = re.compile(r"\+|-?0[0-9]")
_BELOW_MICROSECONDS = re.compile(r"\.[0-9]{6}0*[1-9]")
_NOT_FINITE = ("nan", "inf", "-inf", "infinity", "-infinity")
_FLOAT_DIGITS = 19
_FLOAT32_MAX = 3.4028234663852886e38

Parser = Callable[[str], tuple[Any, bool]]
"""Gives the value and whether it says all that the text did. Raises ValueError or ArithmeticError for a misfit."""


def parser_for(target: pa.DataType, time_zone: str) -> Parser:
    if pa.types.is_integer(target):
        return partial(_integer, 1 << (target.bit_width - 1))
    if pa.types.is_floating(target):
        return partial(_float, _FLOAT32_MAX if target.bit_width == 32 else math.inf)
    if pa.types.is_decimal(target):
        context = Context(prec=target.precision, traps=[Inexact, InvalidOperation])
        return partial(_decimal, Decimal(1).scaleb(-target.scale), context)
    if pa.types.is_timestamp(target):
        return partial(_timestamp, time_zone if target.tz else None)
    return _PARSERS.get(target, _nothing)


def _number(text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return Decimal(text)


def _integer(bound: int, text: str) -> tuple[int, bool]:
    number = _number(text)
    if not -bound <= number < bound or number != int(number):
        raise ValueError(text)
    return int(number), not _SPELLING_MATTERS.match(text)


def _float(bound: float, text: str) -> tuple[float, bool]:
    if text.lower() in _NOT_FINITE:
        return float(text), True
    number = _number(text)
    value = float(number)
    if abs(value) >= bound:
        raise ValueError(text)
    whole = text.lstrip("-").isdecimal()
    exact = value == number or (not whole and value != 0 and len(number.as_tuple().digits) <= _FLOAT_DIGITS)
    return value, exact and not _SPELLING_MATTERS.match(text)


def _decimal(step: Decimal, context: Context, text: str) -> tuple[Decimal, bool]:
    return _number(text).quantize(step, context=context), not _SPELLING_MATTERS.match(text)


def _timestamp(time_zone: str | None, text: str) -> tuple[datetime, bool]:
    """`time_zone` is None for a column of wall-clock times."""
    if not _TIMESTAMP.fullmatch(text):
        raise ValueError(text)
    value = datetime.fromisoformat(text)
    if value.tzinfo:
        if time_zone is None:
            raise ValueError(text)
        value = value.astimezone(UTC)
    elif time_zone not in (None, "UTC", "Etc/UTC"):
        # Arrow, unlike zoneinfo, refuses the hour that a change of clocks skips or repeats.
        value = pc.assume_timezone(pa.scalar(value), time_zone).cast(pa.timestamp("us")).as_py()
    return value, not _BELOW_MICROSECONDS.search(text)


def _date(text: str) -> tuple[date, bool]:
    value, _ = _timestamp(None, text)
    if value.time() != time.min:
        raise ValueError(text)
    return value.date(), True


def _boolean(text: str) -> tuple[bool, bool]:
    return bool(("false", "true").index(text.lower())), True


def _binary(text: str) -> tuple[bytes, bool]:
    return base64.b64decode(text, validate=True), True


def _nothing(text: str) -> tuple[None, bool]:
    raise ValueError(text)


_PARSERS: dict[pa.DataType, Parser] = {pa.bool_(): _boolean, pa.date32(): _date, pa.binary(): _binary}


def to_text(value: Any) -> str:
    """A string as it is, and anything else as JSON would spell it."""
    if isinstance(value, str):
        return _encodable(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, dict | list | tuple | bool | float):
        return to_json(value)
    return str(value)


def to_json(value: Any) -> str:
    """Unlike `json.dumps`, this writes a Decimal as a number, with all its digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(to_text(key))}:{to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    plain = value is None or isinstance(value, str | int | float)
    return _encodable(_encode(value if plain else to_text(value)))


_encode = json.JSONEncoder(ensure_ascii=False).encode


def _encodable(text: str) -> str:
    """JSON allows half of a surrogate pair and UTF-8 does not, so it stays an escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
