"""The nodes of an expression tree, and their value for one record.

`evaluate` defines what an expression means in every format, and `expr.arrow` must agree with it.
A missing key is null, and null follows SQL's three-valued logic.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shardflow._rows.values.python import to_python
from shardflow._rows.values.types import add, subtract


class Expr(ABC):
    """A computation on the columns of a record, such as `(col("a") + 1 > 5) & col("b").is_null()`.

    Start with `col` or `lit`, and combine them with comparisons and `+`, `-`, `*` and `/`. Write
    `&`, `|` and `~` for and, or and not. Python's own `and`, `or` and `not` raise `TypeError`.

    Values behave as they do in Python, except for null, which is None or a missing column. As in
    SQL, arithmetic or a comparison with null gives null, and a filter drops the record. Division by
    zero gives null too.
    """

    @abstractmethod
    def evaluate(self, record: Mapping[str, Any]) -> Any:
        """Return the value of the expression for one record. None stands for null."""

    def is_null(self) -> "Expr":
        """Return an expression that is true where this one is null."""
        return IsNullExpr(self, True)

    def is_not_null(self) -> "Expr":
        """Return an expression that is true where this one is not null."""
        return IsNullExpr(self, False)

    def is_in(self, values: Iterable[Any]) -> "Expr":
        """Return an expression that is true where this one equals one of `values`.

        As in SQL, the result is null if this one is null, or if nothing matches and `values` holds
        None.
        """
        if isinstance(values, str | bytes):
            raise TypeError("is_in takes a list of values, not one string")
        if isinstance(values, Expr):
            raise TypeError(f"is_in takes a list of values, not {values!r}")
        listed = to_python(tuple(to_python(values)))
        if any(issubclass(cls, Expr) for cls in set(map(type, listed))):
            raise TypeError("is_in takes plain values, not expressions")
        # A set's order varies between runs, but an expression's repr and digest must not.
        is_unordered = isinstance(values, set | frozenset)
        return IsInExpr(self, tuple(sorted(listed, key=repr)) if is_unordered else listed)

    def __getitem__(self, name: str) -> "Expr":
        """Return an expression for a field of a nested record, or for a key of a map.

        A field or key that is missing gives null.
        """
        if not isinstance(name, str):
            raise TypeError(f"a field's name must be text, not {name!r}")
        return FieldExpr(self, name)

    def __invert__(self) -> "Expr":
        return NotExpr(self)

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
        # Sets and dicts evaluate `bool(a == b)` for keys with equal hashes, so that must work.
        if (
            isinstance(self, BinaryExpr)
            and self.symbol == "=="
            and repr(self.left) == repr(self.right)
        ):
            return True
        raise TypeError(
            f"{self!r} is neither true nor false until it meets a record: use & | ~ for "
            "`and`, `or` and `not`, is_in for `in`, and two comparisons for a < b < c"
        )


@dataclass(frozen=True, eq=False)
class ColumnExpr(Expr):
    name: str

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        try:
            return record.get(self.name)
        except AttributeError:
            raise TypeError(f"{self!r} needs a dict, not {record!r:.80}") from None

    def __repr__(self) -> str:
        return f"col({self.name!r})"


@dataclass(frozen=True, eq=False)
class LiteralExpr(Expr):
    value: Any

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        return self.value

    def __repr__(self) -> str:
        return f"lit({self.value!r})"


@dataclass(frozen=True, eq=False)
class FieldExpr(Expr):
    parent: Expr
    name: str

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        value = self.parent.evaluate(record)
        return value.get(self.name) if isinstance(value, dict) else None

    def __repr__(self) -> str:
        return f"{self.parent!r}[{self.name!r}]"


@dataclass(frozen=True, eq=False)
class BinaryExpr(Expr):
    symbol: str
    left: Expr
    right: Expr

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        left, right = self.left.evaluate(record), self.right.evaluate(record)
        try:
            if self.symbol in "&|":
                # One true side decides `|`, and one false side `&`, even if the other is null.
                decisive = self.symbol == "|"
                sides = (_as_bool(left), _as_bool(right))
                return decisive if decisive in sides else None if None in sides else not decisive
            return None if left is None or right is None else OPERATORS[self.symbol](left, right)
        except TypeError:
            raise TypeError(
                f"{self!r} cannot be applied to {left!r:.40} and {right!r:.40}"
            ) from None

    def __repr__(self) -> str:
        return f"({self.left!r} {self.symbol} {self.right!r})"


@dataclass(frozen=True, eq=False)
class NotExpr(Expr):
    operand: Expr

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        value = _as_bool(self.operand.evaluate(record))
        return None if value is None else not value

    def __repr__(self) -> str:
        return f"~{self.operand!r}"


@dataclass(frozen=True, eq=False)
class IsNullExpr(Expr):
    operand: Expr
    expects_null: bool

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        return (self.operand.evaluate(record) is None) is self.expects_null

    def __repr__(self) -> str:
        method = "is_null" if self.expects_null else "is_not_null"
        return f"{_parenthesize(self.operand)}.{method}()"


@dataclass(frozen=True, eq=False)
class IsInExpr(Expr):
    operand: Expr
    values: tuple[Any, ...]
    # The values as a set, if they can be hashed.
    _lookup: frozenset[Any] | tuple[Any, ...] = field(init=False)

    def __post_init__(self) -> None:
        # NaN equals nothing, but `in` would match it by identity, so it is left out.
        values = tuple(value for value in self.values if value == value)
        try:
            object.__setattr__(self, "_lookup", frozenset(values))
        except TypeError:
            object.__setattr__(self, "_lookup", values)

    def evaluate(self, record: Mapping[str, Any]) -> Any:
        value = self.operand.evaluate(record)
        if value is None:
            return None
        found = value in (self.values if isinstance(value, list | dict) else self._lookup)
        return found or (None if None in self._lookup else False)

    def __repr__(self) -> str:
        return f"{_parenthesize(self.operand)}.is_in({list(self.values)!r})"


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": add,
    "-": subtract,
    "*": operator.mul,
    "/": lambda left, right: None if right == 0 else left / right,
}


def _as_bool(value: Any) -> bool | None:
    return None if value is None else bool(value)


def _parenthesize(expr: Expr) -> str:
    return f"({expr!r})" if isinstance(expr, NotExpr) else repr(expr)


def _binary(symbol: str, left: object, right: object) -> Expr:
    return BinaryExpr(symbol, lit(left), lit(right))


def col(name: str) -> Expr:
    """Return an expression for the top-level column with this name.

    A dot is part of the name. For a nested field, write `col("a")["b"]`.
    """
    if not isinstance(name, str):
        raise TypeError(f"a column's name must be text, not {name!r}")
    return ColumnExpr(name)


def lit(value: Any) -> Expr:
    """Return an expression for a constant.

    A NumPy, Arrow or pandas value is converted to the Python value that a reader would give.
    """
    return value if isinstance(value, Expr) else LiteralExpr(to_python(value))


def referenced_columns(expr: Expr) -> set[str]:
    """Return the names of the top-level columns that the expression reads."""
    if isinstance(expr, ColumnExpr):
        return {expr.name}
    children = (part for part in vars(expr).values() if isinstance(part, Expr))
    return set().union(*map(referenced_columns, children))
