"""The options of the writers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from shardflow._arguments import column_names, require_choice
from shardflow._rows.readers.request import OnError

# The integer types that a Megatron index can name.
TokenType = Literal["uint8", "int8", "uint16", "int16", "int32", "int64"]


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to write Parquet or Vortex."""

    # A `pyarrow.Schema`, or None to infer one.
    schema: Any = None
    # The columns whose values are stored as JSON text.
    as_json: tuple[str, ...] = ()
    # `skip` drops each record that no table could hold.
    on_error: OnError = "raise"
    # Set if the file will be given a schema in common with others, which may mend its own.
    is_provisional: bool = False


@dataclass(frozen=True, kw_only=True)
class TokenOptions:
    """How to write Megatron's files."""

    column: str
    dtype: TokenType


WriteOptions = TableOptions | TokenOptions | None


def table_options(schema: Any, as_json: Iterable[str], on_error: OnError) -> TableOptions:
    """Check the arguments of a public function."""
    # The name is compared so that pyarrow need not be imported.
    if schema is not None and type(schema).__name__ != "Schema":
        raise TypeError(f"schema must be a pyarrow.Schema, not {schema!r:.80}")
    require_choice("on_error", on_error, OnError)
    names = column_names([as_json] if isinstance(as_json, str) else as_json)
    return TableOptions(schema=schema, as_json=names, on_error=on_error)


def token_options(column: str, dtype: Any) -> TokenOptions:
    """Check the arguments of a public function. `dtype` is a name, or a NumPy type or dtype."""
    name: Any = getattr(dtype, "__name__", str(dtype))
    require_choice("dtype", name, TokenType)
    return TokenOptions(column=column_names([column])[0], dtype=name)
