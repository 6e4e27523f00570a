"""Puts keys into a normal form that sorts and hashes the same way in every process.

Python's own `hash` differs between processes, and values of different types cannot be sorted
together. Keys that are equal in Python, such as `1` and `1.0`, get the same normal form.
"""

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
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from hashlib import sha256
from typing import Any

from shardflow._rows.expr.nodes import Expr
from shardflow.errors import InputError

# A number for the kind of key, and then the values that order keys of that kind. The numbers feed
# the hash, so changing one moves keys to other shards.
NormalKey = tuple[Any, ...]

# A longer key is replaced by its digest, which bounds the memory of a set of key ids.
_MAX_UNHASHED_BYTES = 32
_NULL = (0,)
# By the number of the kind. NaN has one of its own.
_KIND_NAMES = (
    *("null", "number", "number", "text", "bytes", "tuple", "set", "dict", "time with a zone"),
    *("time with no zone", "date", "time of day", "duration", "UUID", "path", "enum", "dataclass"),
)


def normalize_key(key: Any) -> NormalKey:
    """Return a form that sorts as the key does, and can be compared with that of any other key."""
    # The two commonest types come first, for speed.
    if type(key) is str:
        return (3, key)
    if type(key) is int:
        return (1, key)
    if type(key).__module__ == "numpy":
        return _normalize_numpy(key)
    match key:
        case None:
            return _NULL
        case str():
            return (3, str.__str__(key))
        case numbers.Integral():
            return (1, int(key))
        case numbers.Real() | Decimal():
            return _normalize_number(key)
        case bytes() | bytearray():
            return (4, bytes(key))
        case tuple() | list():
            return (5, *map(normalize_key, key))
        case set() | frozenset():
            return (6, *sorted(map(normalize_key, key)))
        case dict():
            return (7, *sorted(map(normalize_key, key.items())))
        case datetime.datetime() if key.utcoffset() is not None:
            return (8, key.astimezone(datetime.timezone.utc).isoformat()[:-6])
        case datetime.datetime():
            return (9, key.isoformat())
        case datetime.date():
            return (10, key.isoformat())
        case datetime.time() if (offset := key.utcoffset()) is not None:
            seconds = 3600 * key.hour + 60 * key.minute + key.second
            in_utc = datetime.timedelta(0, seconds, key.microsecond) - offset
            return (17, *normalize_key(in_utc)[1:], getattr(key, "nanosecond", 0))
        case datetime.time():
            return (11, key.isoformat())
        case datetime.timedelta():
            # A subclass may be finer. The rest is in attoseconds, as for NumPy's values below.
            nanos = getattr(key, "nanosecond", 0)
            return (12, key.days, key.seconds, key.microseconds, *[nanos * 10**9] * bool(nanos))
        case uuid.UUID():
            return (13, key.int)
        case os.PathLike():
            return (14, *os.fsdecode(key).split(os.sep))
        case Expr():
            raise InputError(f"a key function returned {key!r}; give that in place of the function")
        case enum.Enum():
            return (15, type(key).__qualname__, normalize_key(key.value))
    if dataclasses.is_dataclass(key) and not isinstance(key, type):
        values = (getattr(key, field.name) for field in dataclasses.fields(key) if field.compare)
        return (16, type(key).__qualname__, *map(normalize_key, values))
    raise InputError(
        f"a {type(key).__name__} cannot be a key, as it has no hash that is the same in every "
        "process; use text, numbers, bytes, dates, or tuples of them"
    )


def has_null(normal: NormalKey) -> bool:
    """Return whether a key is None, or a tuple with None in it. In a join, it equals nothing."""
    return normal == _NULL or (normal[0] == 5 and _NULL in normal)


def key_kind(normal: NormalKey) -> str:
    """Return the name of a key's type, which is the same for any two keys that are equal."""
    if normal[0] == 5:
        return f"({', '.join(_KIND_NAMES[part[0]] for part in normal[1:])})"
    return _KIND_NAMES[normal[0]]


def is_null(normal: NormalKey) -> bool:
    """Return whether a key is None, or a tuple of only None. It is then no item's duplicate."""
    return has_null(normal) and all(part == _NULL for part in normal[1:])


def normalize_sort_value(value: Any) -> NormalKey:
    """Normalise a value of `sort_by`. It is never hashed, so a class may keep its own order."""
    if type(value) in (tuple, list):
        return (5, *map(normalize_sort_value, value))
    has_own_order = isinstance(type(value).__lt__, types.FunctionType)
    if (
        isinstance(value, numbers.Real | datetime.date | datetime.time | datetime.timedelta)
        or not has_own_order
    ):
        with contextlib.suppress(InputError):
            return normalize_key(value)
    return (99, value)


def _normalize_numpy(key: Any) -> NormalKey:
    if key.ndim:
        return (5, *map(normalize_key, key))
    plain = key.tolist()
    if key.dtype.kind in "mM" and isinstance(plain, int):
        # The unit is finer than Python's microseconds, so the rest is appended in attoseconds.
        whole = key.astype(f"{key.dtype.kind}8[us]")
        rest = int((key - whole).astype("m8[as]").astype("int64"))
        return normalize_key(whole.tolist()) + ((rest,) if rest else ())
    return _normalize_number(key) if type(plain) is type(key) else normalize_key(plain)


def _normalize_number(key: Any) -> NormalKey:
    if key != key:  # All NaNs are one key.
        return (2,)
    if key in (math.inf, -math.inf):
        return (1, float(key))
    numerator, denominator = key.as_integer_ratio()
    if denominator == 1:
        return (1, numerator)
    exact = Fraction(numerator, denominator)
    return (1, float(key) if float(key) == exact else exact)


def key_id(normal: NormalKey) -> bytes:
    """Return at most 33 bytes that are the same for two keys only if the keys are equal."""
    is_text = normal[0] == 3
    data = normal[1].encode("utf-8", "surrogatepass") if is_text else ascii(normal).encode()
    if len(data) > _MAX_UNHASHED_BYTES:
        return (b"T" if is_text else b"O") + sha256(data).digest()[:20]
    return (b"t" if is_text else b"o") + data


def integer_ids(keys: Iterable[int]) -> list[bytes | None]:
    """Return what `key_id` would for integers of up to 64 bits, several times as fast."""
    return [b"o(1, %d)" % key for key in keys]


def partition_of(identifier: bytes, num_partitions: int) -> int:
    # A CRC's bits follow patterns in the keys, so they are mixed by Fibonacci hashing.
    return (zlib.crc32(identifier) * 0x9E3779B1 & 0xFFFFFFFF) * num_partitions >> 32


def readable_key(normal: NormalKey) -> Any:
    """Return something like the key that had this normal form, for a message."""
    parts = tuple(readable_key(part) if isinstance(part, tuple) else part for part in normal[1:])
    return parts[0] if len(parts) == 1 else parts
