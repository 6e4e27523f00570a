"""`FormatOptions`: what the user says of files whose bytes could be read in more than one way."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from shardflow._native import check_format_options
from shardflow.errors import FormatError, InputError
from shardflow.models.type_checks import NULL, Types, require_types

TokenType = Literal["uint16", "uint32", "int32", "int64"]

_TYPES: Types = {
    "header": (bool, NULL),
    "skip_rows": (int, NULL),
    **dict.fromkeys(("delimiter", "escape", "encoding", "field", "tokens"), (str, NULL)),
}


class FormatKeywords(TypedDict, total=False):
    """The fields of `FormatOptions`, as the keywords of a public function."""

    header: bool | None
    delimiter: str | None
    skip_rows: int | None
    escape: str | None
    encoding: str | None
    field: str | None
    tokens: TokenType | None


class FormatOptions(NamedTuple):
    """`shardflow_native.scan` describes each option. One that is None has not been given."""

    header: bool | None = None
    delimiter: str | None = None
    skip_rows: int | None = None
    escape: str | None = None
    encoding: str | None = None
    field: str | None = None
    tokens: TokenType | None = None

    @classmethod
    def from_stored(cls, data: Mapping[str, Any]) -> "FormatOptions":
        """Take the options among the keys of a JSON object. Raise `FormatError` for a bad one."""
        require_types(data, _TYPES)
        try:
            return cls(*map(data.get, cls._fields)).checked()
        except InputError as error:
            raise FormatError(str(error)) from None

    def checked(self) -> "FormatOptions":
        try:
            check_format_options(self)
        except (ValueError, OverflowError) as error:
            raise InputError(str(error)) from None
        return self

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def over(self, fallback: "FormatOptions") -> "FormatOptions":
        """Return these options, with those of `fallback` where none is given."""
        return fallback._replace(**self.given())


NO_OPTIONS = FormatOptions()


def format_options(keywords: FormatKeywords) -> FormatOptions:
    """Check the keywords that a public function was given beside its own."""
    if unknown := keywords.keys() - set(FormatOptions._fields):
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    return FormatOptions(**keywords).checked()
