"""Python's times with nanoseconds, so that a value is the same whether or not pandas is there."""

import datetime as dt
import operator
from collections.abc import Callable
from typing import Any

_MICROSECOND = dt.timedelta(microseconds=1)
_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.timezone.utc)


def _comparing(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def method(self: "Nanos", other: Any) -> Any:
        if not isinstance(other, type(self).__bases__[-1]):
            return NotImplemented
        return compare(split(self), split(other))

    return method


def _adding(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: "Nanos", other: Any) -> Any:
        coarse, nanos = map(combine, split(self), split(other))
        return joined(coarse + nanos // 1000 * _MICROSECOND, nanos % 1000)

    return method


class Nanos:
    """Comparisons, `+`, `-` and pickling heed `nanosecond`. Other methods see microseconds."""

    nanosecond = 0

    __eq__, __ne__ = _comparing(operator.eq), _comparing(operator.ne)
    __lt__, __le__ = _comparing(operator.lt), _comparing(operator.le)
    __gt__, __ge__ = _comparing(operator.gt), _comparing(operator.ge)
    __add__ = __radd__ = _adding(operator.add)
    __sub__, __rsub__ = _adding(operator.sub), _adding(lambda right, left: left - right)

    def __hash__(self) -> int:
        return hash(split(self)[0])

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return joined, split(self)

    def __repr__(self) -> str:
        return f"({split(self)[0]!r} + {self.nanosecond} ns)"


class _Clock(Nanos):
    def isoformat(self, *arguments: Any, **options: Any) -> str:
        if options or arguments[isinstance(self, dt.datetime) :]:
            return str(split(self)[0].isoformat(*arguments, **options))
        whole, _, rest = (
            split(self)[0].isoformat(*arguments, timespec="microseconds").partition(".")
        )
        return f"{whole}.{rest[:6]}{self.nanosecond:03}{rest[6:]}"


class NanoDatetime(_Clock, dt.datetime):
    def astimezone(self, tz: dt.tzinfo | None = None) -> Any:
        return joined(split(self)[0].astimezone(tz), self.nanosecond)


class NanoTime(_Clock, dt.time):
    pass


class NanoTimedelta(Nanos, dt.timedelta):
    def __bool__(self) -> bool:
        return any(split(self))


def _copied(value: Any, moment: type[Any], time: type[Any], span: type[Any]) -> Any:
    if isinstance(value, dt.timedelta):
        return span(value.days, value.seconds, value.microseconds)
    clock = (value.hour, value.minute, value.second, value.microsecond, value.tzinfo)
    if isinstance(value, dt.time):
        return time(*clock, fold=value.fold)
    return moment(value.year, value.month, value.day, *clock, fold=value.fold)


def split(value: Any) -> tuple[Any, int]:
    """Return a value of Python's own type, and the nanoseconds after it. It takes pandas' too."""
    nanos = getattr(value, "nanosecond", getattr(value, "nanoseconds", None))
    if nanos is None:
        return value, 0
    return _copied(value, dt.datetime, dt.time, dt.timedelta), nanos


def joined(coarse: Any, nanos: int) -> Any:
    if not nanos:
        return coarse
    value = _copied(coarse, NanoDatetime, NanoTime, NanoTimedelta)
    value.nanosecond = nanos
    return value


def add(left: Any, right: Any) -> Any:
    """A plain datetime on the left would answer first, and drop the nanoseconds."""
    return right.__radd__(left) if isinstance(right, Nanos) else left + right


def subtract(left: Any, right: Any) -> Any:
    return right.__rsub__(left) if isinstance(right, Nanos) else left - right


def duration_of(nanos: int) -> Any:
    return joined(nanos // 1000 * _MICROSECOND, nanos % 1000)


def moment_of(nanos: int, zone: dt.tzinfo | None = None) -> Any:
    since = nanos // 1000 * _MICROSECOND
    coarse = _EPOCH + since if zone is None else (_UTC_EPOCH + since).astimezone(zone)
    return joined(coarse, nanos % 1000)


def time_of(nanos: int) -> Any:
    return joined((_EPOCH + nanos // 1000 * _MICROSECOND).time(), nanos % 1000)
