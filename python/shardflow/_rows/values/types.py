"""The types of value that a record can hold and Python lacks: maps, and times with nanoseconds.

pyarrow gives pandas' types for such times, and only if pandas is installed. With types of our own,
a value is the same either way.
"""

import datetime as dt
import operator
from collections.abc import Callable
from typing import Any

# Values of these types are immutable and hold no others, so they need no copying or conversion.
SCALAR_TYPES = frozenset(
    {type(None), bool, int, float, str, bytes, dt.datetime, dt.date, dt.timedelta}
)

_MICROSECOND = dt.timedelta(microseconds=1)
_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.timezone.utc)


class Map(dict[Any, Any]):
    """A value of a map column. A table writer stores it as a map, and other dicts as structs."""


def _comparison_method(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def method(self: "_WithNanos", other: Any) -> Any:
        standard_type = type(self).__bases__[-1]
        if not isinstance(other, standard_type):
            return NotImplemented
        return compare(split_nanos(self), split_nanos(other))

    return method


def _arithmetic_method(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: "_WithNanos", other: Any) -> Any:
        base, nanos = map(combine, split_nanos(self), split_nanos(other))
        return with_nanos(base + nanos // 1000 * _MICROSECOND, nanos % 1000)

    return method


class _WithNanos:
    """A mixin that adds `nanosecond`, from 1 to 999, to a type of the `datetime` module.

    Comparisons, `+`, `-` and pickling take it into account. Other methods see only microseconds.
    """

    nanosecond = 0

    __eq__, __ne__ = _comparison_method(operator.eq), _comparison_method(operator.ne)
    __lt__, __le__ = _comparison_method(operator.lt), _comparison_method(operator.le)
    __gt__, __ge__ = _comparison_method(operator.gt), _comparison_method(operator.ge)
    __add__ = __radd__ = _arithmetic_method(operator.add)
    __sub__ = _arithmetic_method(operator.sub)
    __rsub__ = _arithmetic_method(lambda right, left: left - right)

    def __hash__(self) -> int:
        return hash(split_nanos(self)[0])

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return with_nanos, split_nanos(self)

    def __repr__(self) -> str:
        return f"({split_nanos(self)[0]!r} + {self.nanosecond} ns)"


class _WithNanosInIsoFormat(_WithNanos):
    def isoformat(self, *arguments: Any, **options: Any) -> str:
        """Give nine decimal places, unless the caller passes a `timespec` or any keyword."""
        base = split_nanos(self)[0]
        # A datetime takes `sep` before `timespec`, and a time does not.
        timespec = arguments[1:] if isinstance(self, dt.datetime) else arguments
        if options or timespec:
            return str(base.isoformat(*arguments, **options))
        seconds, _, rest = base.isoformat(*arguments, timespec="microseconds").partition(".")
        return f"{seconds}.{rest[:6]}{self.nanosecond:03}{rest[6:]}"


class NanoDatetime(_WithNanosInIsoFormat, dt.datetime):
    def astimezone(self, tz: dt.tzinfo | None = None) -> Any:
        return with_nanos(split_nanos(self)[0].astimezone(tz), self.nanosecond)


class NanoTime(_WithNanosInIsoFormat, dt.time):
    pass


class NanoTimedelta(_WithNanos, dt.timedelta):
    def __bool__(self) -> bool:
        return any(split_nanos(self))


def _copy_as(value: Any, datetime: type[Any], time: type[Any], timedelta: type[Any]) -> Any:
    """Copy the value, down to its microseconds, into whichever of the three classes fits it."""
    if isinstance(value, dt.timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    clock = (value.hour, value.minute, value.second, value.microsecond, value.tzinfo)
    if isinstance(value, dt.time):
        return time(*clock, fold=value.fold)
    return datetime(value.year, value.month, value.day, *clock, fold=value.fold)


def split_nanos(value: Any) -> tuple[Any, int]:
    """Split a time of ours or of pandas into a standard one and the nanoseconds left over."""
    nanos = getattr(value, "nanosecond", getattr(value, "nanoseconds", None))
    if nanos is None:
        return value, 0
    return _copy_as(value, dt.datetime, dt.time, dt.timedelta), nanos


def with_nanos(base: Any, nanos: int) -> Any:
    """Undo `split_nanos`. A value with no nanoseconds keeps its standard type."""
    if not nanos:
        return base
    value = _copy_as(base, NanoDatetime, NanoTime, NanoTimedelta)
    value.nanosecond = nanos
    return value


def add(left: Any, right: Any) -> Any:
    """Return `left + right`, without letting a standard datetime drop the other's nanoseconds."""
    return right.__radd__(left) if isinstance(right, _WithNanos) else left + right


def subtract(left: Any, right: Any) -> Any:
    """Return `left - right`, with the same care as `add`."""
    return right.__rsub__(left) if isinstance(right, _WithNanos) else left - right


def timedelta_from_nanos(nanos: int) -> Any:
    return with_nanos(nanos // 1000 * _MICROSECOND, nanos % 1000)


def datetime_from_nanos(nanos: int, zone: dt.tzinfo | None = None) -> Any:
    since_epoch = nanos // 1000 * _MICROSECOND
    base = _EPOCH + since_epoch if zone is None else (_UTC_EPOCH + since_epoch).astimezone(zone)
    return with_nanos(base, nanos % 1000)


def time_from_nanos(nanos: int) -> Any:
    return with_nanos((_EPOCH + nanos // 1000 * _MICROSECOND).time(), nanos % 1000)
