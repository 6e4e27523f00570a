"""Keys that order and hash alike in every process. Keys that are equal in Python stay equal."""

import contextlib
import dataclasses
import datetime
import enum
import math
import numbers
import os
import types
import uuid
import zlib
from decimal import Decimal
from fractions import Fraction
from hashlib import sha256
from typing import Any

from shardflow.errors import InputError

# A rank for the kind, and then what orders that kind.
Ordered = tuple[Any, ...]

_LONGEST_PLAIN = 32


def ordered(key: Any) -> Ordered:
    """Return a form that sorts as the key does, and beside a key of any other type."""
    if type(key) is str:
        return (3, key)
    if type(key) is int:
        return (1, key)
    if type(key).__module__ == "numpy":
        return _of_numpy(key)
    match key:
        case None:
            return (0,)
        case str():
            return (3, str.__str__(key))
        case numbers.Integral():
            return (1, int(key))
        case numbers.Real() | Decimal():
            return _number(key)
        case bytes() | bytearray():
            return (4, bytes(key))
        case tuple() | list():
            return (5, *map(ordered, key))
        case set() | frozenset():
            return (6, *sorted(map(ordered, key)))
        case dict():
            return (7, *sorted(map(ordered, key.items())))
        case datetime.datetime() if key.utcoffset() is not None:
            return (8, key.astimezone(datetime.timezone.utc).isoformat()[:-6])
        case datetime.datetime():
            return (9, key.isoformat())
        case datetime.date():
            return (10, key.isoformat())
        case datetime.time():
            return (11, key.isoformat())
        case datetime.timedelta():
            nanos = getattr(key, "nanosecond", 0)
            return (12, key.days, key.seconds, key.microseconds, *[nanos * 10**9] * bool(nanos))
        case uuid.UUID():
            return (13, key.int)
        case os.PathLike():
            return (14, *os.fsdecode(key).split(os.sep))
        case enum.Enum():
            return (15, type(key).__qualname__, ordered(key.value))
    if dataclasses.is_dataclass(key) and not isinstance(key, type):
        values = (getattr(key, field.name) for field in dataclasses.fields(key) if field.compare)
        return (16, type(key).__qualname__, *map(ordered, values))
    raise InputError(
        f"a {type(key).__name__} cannot be a key, as it has no hash that is the same in every "
        "process; use text, numbers, bytes, dates, or tuples of them"
    )


def sortable(value: Any) -> Ordered:
    """Unlike a key it needs no hash, so a class may order itself as it likes."""
    if type(value) in (tuple, list):
        return (5, *map(sortable, value))
    has_own_order = isinstance(type(value).__lt__, types.FunctionType)
    if (
        isinstance(value, numbers.Real | datetime.date | datetime.time | datetime.timedelta)
        or not has_own_order
    ):
        with contextlib.suppress(InputError):
            return ordered(value)
    return (99, value)


def _of_numpy(key: Any) -> Ordered:
    if key.ndim:
        return (5, *map(ordered, key))
    plain = key.tolist()
    if key.dtype.kind in "mM" and isinstance(plain, int):  # finer than Python's own
        whole = key.astype(f"{key.dtype.kind}8[us]")
        rest = int((key - whole).astype("m8[as]").astype("int64"))
        return ordered(whole.tolist()) + ((rest,) if rest else ())
    return _number(key) if type(plain) is type(key) else ordered(plain)


def _number(key: Any) -> Ordered:
    if key != key:
        return (2,)
    if key in (math.inf, -math.inf):
        return (1, float(key))
    numerator, denominator = key.as_integer_ratio()
    if denominator == 1:
        return (1, numerator)
    exact = Fraction(numerator, denominator)
    return (1, float(key) if float(key) == exact else exact)


def identity(form: Ordered) -> bytes:
    """Return at most 33 bytes that only an equal key has."""
    is_text = form[0] == 3
    data = form[1].encode("utf-8", "surrogatepass") if is_text else ascii(form).encode()
    if len(data) > _LONGEST_PLAIN:
        return (b"T" if is_text else b"O") + sha256(data).digest()[:20]
    return (b"t" if is_text else b"o") + data


def partition(key_identity: bytes, count: int) -> int:
    # The product mixes a CRC's bits, which follow patterns in the keys.
    return (zlib.crc32(key_identity) * 0x9E3779B1 & 0xFFFFFFFF) * count >> 32
