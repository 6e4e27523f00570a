"""The operations that a `Dataset` lists. They are plain descriptions, which `_run` carries out."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Protocol

from shardflow._rows.expr.nodes import Expr
from shardflow._rows.readers.loader import Loader
from shardflow._rows.writers.options import WriteOptions
from shardflow._rows.writers.registry import OutputFormat
from shardflow._storage.options import StorageOptions

# Refuses a mistaken count before the driver tries to hold something for each shard.
MAX_SHARDS = 1_000_000

Function = Callable[..., Any]
# An output path with fields to fill in, or a function of a shard's index and the number of shards.
Pattern = str | Callable[[int, int], Any]


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """The base of all operations. Its `repr`, which `explain` shows, leaves out the defaults."""

    def __repr__(self) -> str:
        values = ((each, getattr(self, each.name)) for each in fields(self) if each.repr)
        shown = (f"{f.name}={_short_repr(value)}" for f, value in values if value is not f.default)
        return f"{type(self).__name__}({', '.join(shown)})"


class Pipeline(Protocol):
    """What planning and running need of a `Dataset`, whose own module imports them."""

    @property
    def source(self) -> Any: ...

    @property
    def operations(self) -> list[Op]: ...


def _short_repr(value: object) -> str:
    return getattr(value, "__name__", None) or f"{value!r:.200}"


@dataclass(frozen=True, eq=False, repr=False)
class MapOp(Op):
    """The step that `Dataset.map` adds."""

    fn: Function


@dataclass(frozen=True, eq=False, repr=False)
class FlatMapOp(Op):
    """The step that `Dataset.flat_map` adds."""

    fn: Function


@dataclass(frozen=True, eq=False, repr=False)
class FilterOp(Op):
    """The step that `Dataset.filter` adds."""

    predicate: Function | Expr


@dataclass(frozen=True, eq=False, repr=False)
class SelectOp(Op):
    """The step that `Dataset.select` adds."""

    columns: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class FillColumnsOp(Op):
    """Like `SelectOp`, but a column that a record lacks is added as null. `convert` uses it."""

    columns: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class TakePerShardOp(Op):
    """The step that `Dataset.take_per_shard` adds."""

    n: int


@dataclass(frozen=True, eq=False, repr=False)
class WindowOp(Op):
    """The step that `Dataset.window` adds."""

    size: int


@dataclass(frozen=True, eq=False, repr=False)
class WindowByOp(Op):
    """The step that `Dataset.window_by` adds."""

    fn: Function
    initial_state: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class MapShardOp(Op):
    """The step that `Dataset.map_shard` adds."""

    fn: Function


@dataclass(frozen=True, eq=False, repr=False)
class MapBatchesOp(Op):
    """The step that `Dataset.map_batches` adds."""

    fn: Function


@dataclass(frozen=True, eq=False, repr=False)
class LoadFileOp(Op):
    """The step that `Dataset.load_file` and the other `load_` methods add."""

    loader: Loader
    columns: tuple[str, ...] | None = None
    approx_shard_bytes: int | None = None
    path_column: str | None = None

    def __repr__(self) -> str:
        hints = self.loader.hints
        columns = self.columns if hints.columns is None else sorted(hints.columns)
        shown = {"columns": columns, "skipping_by": hints.filters, "path_column": self.path_column}
        details = (f", {name}={value!r}" for name, value in shown.items() if value)
        return f"LoadFileOp(format={self.loader.format!r}{''.join(details)})"


@dataclass(frozen=True, eq=False, repr=False)
class ReshardOp(Op):
    """The step that `Dataset.reshard` adds."""

    num_shards: int


@dataclass(frozen=True, eq=False, repr=False)
class GroupByOp(Op):
    """The step that `Dataset.group_by` adds."""

    key: Function
    reducer: Function
    sort_by: Function | None = None
    num_output_shards: int | None = None
    combiner: Function | None = None


@dataclass(frozen=True, eq=False, repr=False)
class DeduplicateOp(Op):
    """The step that `Dataset.deduplicate` adds."""

    key: Function
    num_output_shards: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ReduceOp(Op):
    """The step that `Dataset.reduce` adds."""

    local_reducer: Function
    global_reducer: Function


@dataclass(frozen=True, eq=False, repr=False)
class CountOp(Op):
    """The step that `Dataset.count` adds."""


@dataclass(frozen=True, eq=False, repr=False)
class JoinOp(Op):
    """The step that `Dataset.sorted_merge_join` adds."""

    right: Pipeline
    left_key: Function
    right_key: Function
    combiner: Function | None = None
    how: Literal["inner", "left"] = "inner"


@dataclass(frozen=True, eq=False, repr=False)
class ShuffleOp(Op):
    """The step that `Dataset.shuffle` adds."""

    seed: int
    num_output_shards: int | None = None


# The names of a join's key columns, or a function that gives the key.
JoinKey = tuple[str, ...] | Function
JoinKind = Literal["inner", "left", "anti"]


@dataclass(frozen=True, eq=False, repr=False)
class HashJoinOp(Op):
    """The step that `Dataset.join` adds."""

    right: Pipeline = field(repr=False)
    on: JoinKey
    right_on: JoinKey
    how: JoinKind = "inner"
    suffix: str = "_right"
    num_output_shards: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ConcatOp(Op):
    """The step that `Dataset.concat` adds."""

    others: tuple[Pipeline, ...]


def other_pipelines(op: Op) -> tuple[Pipeline, ...]:
    """Return the datasets that an operation takes besides its own."""
    if isinstance(op, JoinOp | HashJoinOp):
        return (op.right,)
    return op.others if isinstance(op, ConcatOp) else ()


@dataclass(frozen=True, eq=False, repr=False)
class WatchColumnsOp(Op):
    """Notes whether the rows have the columns that later steps name. The compiler adds it."""

    # Tells it from the others of its job.
    number: int
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class WriteOp(Op):
    """The step that `Dataset.write_jsonl` and the other `write_` methods add."""

    format: OutputFormat
    pattern: Pattern
    options: WriteOptions = field(default=None, repr=False)
    skip_existing: bool = False
    manifest: str | None = None
    storage_options: StorageOptions | None = field(default=None, repr=False)
    overwrite: bool = False
