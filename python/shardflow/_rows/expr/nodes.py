"""Expressions over a record's columns, with one meaning in every format.

`evaluate` defines that meaning. A missing key is null, and null follows SQL's three-valued logic.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from shardflow._rows.values import nanoseconds
from shardflow._rows.values.python import plain


class Expr:
    """Made by `col` and `lit`, and combined with comparisons, `+ - * /` and `& | ~`."""

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        """Return the value for one record. None is null."""
        raise NotImplementedError

    def is_null(self) -> "Expr":
        return _IsNull(self, True)

    def is_not_null(self) -> "Expr":
        return _IsNull(self, False)

    def is_in(self, values: Iterable[Any]) -> "Expr":
        """As in SQL, it is null for a null, and for no match where the values hold a null."""
        if isinstance(values, str | bytes):
            raise TypeError("is_in takes a list of values, not one string")
        if isinstance(values, Expr):
            raise TypeError(f"is_in takes a list of values, not {values!r}")
        listed = plain(tuple(plain(values)))
        if any(issubclass(kind, Expr) for kind in set(map(type, listed))):
            raise TypeError("is_in takes plain values, not expressions")
        is_unordered = isinstance(values, set | frozenset)
        return _IsIn(self, tuple(sorted(listed, key=repr)) if is_unordered else listed)

    def __getitem__(self, name: str) -> "Expr":
        """A field of a nested record, or a map's value for that key, or null."""
        if not isinstance(name, str):
            raise TypeError(f"a field's name must be text, not {name!r}")
        return _Field(self, name)

    def __invert__(self) -> "Expr":
        return _Not(self)

    def __eq__(self, other: object) -> "Expr":  # type: ignore[override]
        return _binary("==", self, other)

    def __ne__(self, other: object) -> "Expr":  # type: ignore[override]
        return _binary("!=", self, other)

    def __lt__(self, other: object) -> "Expr":
        return _binary("<", self, other)

    def __le__(self, other: object) -> "Expr":
        return _binary("<=", self, other)

    def __gt__(self, other: object) -> "Expr":
        return _binary(">", self, other)

    def __ge__(self, other: object) -> "Expr":
        return _binary(">=", self, other)

    def __add__(self, other: object) -> "Expr":
        return _binary("+", self, other)

    def __radd__(self, other: object) -> "Expr":
        return _binary("+", other, self)

    def __sub__(self, other: object) -> "Expr":
        return _binary("-", self, other)

    def __rsub__(self, other: object) -> "Expr":
        return _binary("-", other, self)

    def __mul__(self, other: object) -> "Expr":
        return _binary("*", self, other)

    def __rmul__(self, other: object) -> "Expr":
        return _binary("*", other, self)

    def __truediv__(self, other: object) -> "Expr":
        return _binary("/", self, other)

    def __rtruediv__(self, other: object) -> "Expr":
        return _binary("/", other, self)

    def __and__(self, other: object) -> "Expr":
        return _binary("&", self, other)

    def __rand__(self, other: object) -> "Expr":
        return _binary("&", other, self)

    def __or__(self, other: object) -> "Expr":
        return _binary("|", self, other)

    def __ror__(self, other: object) -> "Expr":
        return _binary("|", other, self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __bool__(self) -> bool:
        # Sets and dicts ask this of two keys with one hash.
        if (
            isinstance(self, _Binary)
            and self.symbol == "=="
            and repr(self.left) == repr(self.right)
        ):
            return True
        raise TypeError(
            f"{self!r} is neither true nor false until it meets a record: use & | ~ for "
            "`and`, `or` and `not`, is_in for `in`, and two comparisons for a < b < c"
        )

    def _columns(self) -> Iterator[str]:
        """Yield the names of the top-level columns that it reads."""
        for part in (getattr(self, each.name) for each in fields(self)):  # type: ignore[arg-type]
            if isinstance(part, Expr):
                yield from part._columns()


@dataclass(frozen=True, eq=False)
class _Column(Expr):
    name: str

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        try:
            return record.get(self.name)
        except AttributeError:
            raise TypeError(f"{self!r} needs a dict, not {record!r:.80}") from None

    def __repr__(self) -> str:
        return f"col({self.name!r})"

    def _columns(self) -> Iterator[str]:
        yield self.name


@dataclass(frozen=True, eq=False)
class _Literal(Expr):
    value: Any

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        return self.value

    def __repr__(self) -> str:
        return f"lit({self.value!r})"


@dataclass(frozen=True, eq=False)
class _Field(Expr):
    parent: Expr
    name: str

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        value = self.parent.evaluate(record)
        return value.get(self.name) if isinstance(value, dict) else None

    def __repr__(self) -> str:
        return f"{self.parent!r}[{self.name!r}]"


@dataclass(frozen=True, eq=False)
class _Binary(Expr):
    symbol: str
    left: Expr
    right: Expr

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        left, right = self.left.evaluate(record), self.right.evaluate(record)
        try:
            if self.symbol in "&|":
                decisive = self.symbol == "|"
                sides = (_truth(left), _truth(right))
                return decisive if decisive in sides else None if None in sides else not decisive
            return None if left is None or right is None else _OPERATORS[self.symbol](left, right)
        except TypeError:
            raise TypeError(
                f"{self!r} cannot be applied to {left!r:.40} and {right!r:.40}"
            ) from None

    def __repr__(self) -> str:
        return f"({self.left!r} {self.symbol} {self.right!r})"


@dataclass(frozen=True, eq=False)
class _Not(Expr):
    operand: Expr

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        value = _truth(self.operand.evaluate(record))
        return None if value is None else not value

    def __repr__(self) -> str:
        return f"~{self.operand!r}"


@dataclass(frozen=True, eq=False)
class _IsNull(Expr):
    operand: Expr
    wanted: bool

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        return (self.operand.evaluate(record) is None) is self.wanted

    def __repr__(self) -> str:
        return f"{_grouped(self.operand)}.{'is_null' if self.wanted else 'is_not_null'}()"


@dataclass(frozen=True, eq=False)
class _IsIn(Expr):
    operand: Expr
    values: tuple[Any, ...]
    _set: frozenset[Any] | tuple[Any, ...] = field(init=False)

    def __post_init__(self) -> None:
        # NaN equals nothing, though `in` would find the very same object.
        values = tuple(value for value in self.values if value == value)
        try:
            object.__setattr__(self, "_set", frozenset(values))
        except TypeError:
            object.__setattr__(self, "_set", values)

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        value = self.operand.evaluate(record)
        if value is None:
            return None
        found = value in (self.values if isinstance(value, list | dict) else self._set)
        return found or (None if None in self._set else False)

    def __repr__(self) -> str:
        return f"{_grouped(self.operand)}.is_in({list(self.values)!r})"


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": nanoseconds.add,
    "-": nanoseconds.subtract,
    "*": operator.mul,
    "/": lambda left, right: None if right == 0 else left / right,
}


def _truth(value: Any) -> bool | None:
    return None if value is None else bool(value)


def _grouped(expr: Expr) -> str:
    return f"({expr!r})" if isinstance(expr, _Not) else repr(expr)


def _binary(symbol: str, left: object, right: object) -> Expr:
    return _Binary(symbol, lit(left), lit(right))


def col(name: str) -> Expr:
    """A top-level column. A dot is part of the name: `col("a")["b"]` reaches inside."""
    if not isinstance(name, str):
        raise TypeError(f"a column's name must be text, not {name!r}")
    return _Column(name)


def lit(value: Any) -> Expr:
    """A constant. One of NumPy, Arrow or pandas becomes the Python value that a reader gives."""
    return value if isinstance(value, Expr) else _Literal(plain(value))


def to_pyarrow_expr(expr: Expr) -> Any:
    """Return a `pyarrow.compute.Expression`. Unlike ours, it fails on a missing column or a map."""
    from shardflow._rows.expr.arrow import as_expression

    return as_expression(expr)
