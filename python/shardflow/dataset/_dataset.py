"""`Dataset`, which records a source and the operations on it. `Context` runs them."""

import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from shardflow._arguments import column_names, require_choice, require_count
from shardflow._rows.expr.nodes import ColumnExpr, Expr
from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.request import OnError
from shardflow._rows.writers.options import WriteOptions, table_options, token_options
from shardflow._rows.writers.registry import OutputFormat
from shardflow._scan.selection import Filters
from shardflow._storage.options import StorageOptions, using_scopes
from shardflow._storage.paths import StrPath
from shardflow._storage.urls import normalize_url
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.ops import Function
from shardflow.dataset._plan.output_patterns import pattern_fields
from shardflow.dataset._plan.sources import (
    CachedIterator,
    GlobSource,
    ManifestSource,
    PlanSource,
    Verify,
)
from shardflow.errors import InputError
from shardflow.models.format_options import FormatKeywords, format_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from shardflow.models import ShardManifest
    from shardflow.planner import WorkerPlan

OutputPattern = StrPath | Callable[[int, int], StrPath]
Key = str | Iterable[str] | Expr | Function

_PATH_COLUMN = "__file_path"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Dataset:
    """A source, and the operations to run on it. Each method returns a new one, and does no I/O.

    Every item of the source is a shard. Run it with `Context().execute(ds)`, or iterate over it.
    """

    source: Any
    _operations: tuple[ops.Op, ...]

    def __init__(self, source: Any, operations: Iterable[ops.Op] = ()) -> None:
        reusable = CachedIterator(source) if isinstance(source, Iterator) else source
        object.__setattr__(self, "source", reusable)
        object.__setattr__(self, "_operations", tuple(operations))

    @property
    def operations(self) -> list[ops.Op]:
        return list(self._operations)

    def __repr__(self) -> str:
        source = (
            f"{len(self.source):,} items"
            if isinstance(self.source, list)
            else type(self.source).__name__
        )
        return f"Dataset({source}, {self.operations})"

    def __iter__(self) -> Iterator[Any]:
        """Stream the items. The steps after the last shuffle or write run in this thread."""
        from shardflow.dataset._context import Context

        return Context()._stream(self)

    def explain(self) -> str:
        """Print the optimised plan, and return it. The source is listed, but nothing is run."""
        from shardflow.dataset._plan.storage_options import resolve_scopes
        from shardflow.dataset._run.compiler import compile_pipeline, describe_stages

        with using_scopes(resolve_scopes(self)):
            print(text := describe_stages(compile_pipeline(self)))
        return text

    # Sources

    @staticmethod
    def from_list(items: Iterable[Any]) -> "Dataset":
        """Make a shard of each item."""
        return Dataset(list(_require_iterable(items)))

    @staticmethod
    def from_iterable(items: Iterable[Any]) -> "Dataset":
        """Like `from_list`, but the items are not read until the dataset is run."""
        return Dataset(_require_iterable(items))

    @staticmethod
    def from_files(
        pattern: StrPath,
        empty_glob_ok: bool = False,
        *,
        exclude: Iterable[str] | str = (),
        hidden: bool = False,
        as_shard: Iterable[str] | str = (),
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """Make a shard of each path that matches `*`, `**`, `?`, `[...]` and braces, sorted.

        No match, or a name in braces that is missing, is an error unless `empty_glob_ok`. A
        wildcard takes no bookkeeping and no companions. `build_manifest` describes the keywords.
        """
        filters = Filters.of(hidden or None, exclude=exclude, as_shard=as_shard)
        return Dataset(
            GlobSource(os.fspath(pattern), empty_glob_ok, filters, storage_options=storage_options)
        )

    @staticmethod
    def from_manifest(
        manifest: "ShardManifest | StrPath",
        *,
        base_dir: StrPath | None = None,
        verify: Verify = "size",
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """Make a shard of the path of each of a manifest's shards, without listing any folder.

        `verify` is `none`, `size`, or `content`, which checks each digest before the shard is used.
        """
        require_choice("verify", verify, Verify)
        return Dataset(
            ManifestSource(
                _normalize_path(manifest),
                _normalize_path(base_dir),
                verify,
                storage_options=storage_options,
            )
        )

    @staticmethod
    def from_plan(
        plan: "WorkerPlan | StrPath",
        *,
        base_dir: StrPath | None = None,
        verify: Verify = "size",
        worker_id: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """Like `from_manifest`. A shard that the plan has cut is an `InputFileSpec`, not a path.

        `worker_id` picks from a file that has every worker's plan.
        """
        require_choice("verify", verify, Verify)
        return Dataset(
            PlanSource(
                _normalize_path(plan),
                _normalize_path(base_dir),
                verify,
                worker_id,
                storage_options=storage_options,
            )
        )

    # Loading

    def load_file(
        self,
        columns: Iterable[str] | None = None,
        approx_shard_bytes: int | None = None,
        include_file_paths: bool = False,
        file_path_column: str = _PATH_COLUMN,
        *,
        on_error: OnError = "raise",
        **format: "Unpack[FormatKeywords]",
    ) -> "Dataset":
        """Read each path's records, in any format that `index` counts.

        Records that are already loaded pass through, and can be given their path.

        Args:
            columns: Keep these, in this order.
            approx_shard_bytes: Cut Parquet files between row groups, by uncompressed size.
            include_file_paths: Add each record's path last, as `file_path_column`.
            on_error: `skip` drops bad lines and rows, and counts and reports them.
            format: `header`, `delimiter`, `skip_rows`, `escape`, `encoding`, `field` and `tokens`,
                as for `shardflow_native.scan`. A manifest supplies those that it was made with.
        """
        loader = Loader(on_error=on_error, options=format_options(format))
        return self._load(loader, columns, approx_shard_bytes, include_file_paths, file_path_column)

    def load_parquet(
        self,
        columns: Iterable[str] | None = None,
        approx_shard_bytes: int | None = None,
        include_file_paths: bool = False,
        file_path_column: str = _PATH_COLUMN,
        *,
        batch_mode: bool = False,
    ) -> "Dataset":
        """Like `load_file`. With `batch_mode`, each row group is one item, a RecordBatch."""
        loader = Loader(format="parquet", whole_groups=batch_mode)
        return self._load(loader, columns, approx_shard_bytes, include_file_paths, file_path_column)

    def load_jsonl(
        self,
        include_file_paths: bool = False,
        file_path_column: str = _PATH_COLUMN,
        *,
        on_error: OnError = "raise",
        encoding: str | None = None,
    ) -> "Dataset":
        """Like `load_file`, for JSON Lines under any name."""
        loader = Loader(
            format="jsonl", on_error=on_error, options=format_options({"encoding": encoding})
        )
        return self._load(loader, None, None, include_file_paths, file_path_column)

    def load_vortex(
        self,
        columns: Iterable[str] | None = None,
        include_file_paths: bool = False,
        file_path_column: str = _PATH_COLUMN,
    ) -> "Dataset":
        """Like `load_file`, for Vortex under any name."""
        loader = Loader(format="vortex")
        return self._load(loader, columns, None, include_file_paths, file_path_column)

    # Within a shard

    def map(self, fn: Function) -> "Dataset":
        """Replace each item by `fn(item)`."""
        return self._then(ops.MapOp(_function(fn)))

    def flat_map(self, fn: Function) -> "Dataset":
        """Replace each item by all the items of `fn(item)`."""
        return self._then(ops.FlatMapOp(_function(fn)))

    def filter(self, predicate: Function | Expr) -> "Dataset":
        """Keep the items that pass. An expression runs on Arrow, and can skip whole row groups."""
        return self._then(
            ops.FilterOp(predicate if isinstance(predicate, Expr) else _function(predicate))
        )

    def select(self, *columns: str) -> "Dataset":
        """Keep these keys, in this order. A record may lack some, but not all the inputs."""
        return self._then(ops.SelectOp(column_names(columns)))

    def take_per_shard(self, n: int) -> "Dataset":
        """Keep the first `n` items of each shard."""
        return self._then(ops.TakePerShardOp(require_count("n", n, least=0)))

    def window(self, size: int) -> "Dataset":
        """Gather each shard's items into lists. The last may be short."""
        return self._then(ops.WindowOp(require_count("size", size)))

    def window_by(self, fn: Function, initial_state: Any = None) -> "Dataset":
        """Gather items into lists, where `fn(state, item)` returns `(keep_going, state)`.

        If `keep_going` is false and the list is not empty, the item starts a new list instead, and
        `fn` is called for it again with the initial state.
        """
        return self._then(ops.WindowByOp(_function(fn), initial_state))

    def map_shard(self, fn: Function) -> "Dataset":
        """Replace each shard, even an empty one, by `fn(iterator, ShardInfo)`."""
        return self._then(ops.MapShardOp(_function(fn)))

    def map_batches(self, fn: Function) -> "Dataset":
        """`fn` takes and returns a `pyarrow.RecordBatch`. Later steps see its rows."""
        return self._then(ops.MapBatchesOp(_function(fn)))

    # Across shards

    def reshard(self, num_shards: int | None) -> "Dataset":
        """Cut the items, in order, into shards whose counts differ by at most one.

        With None, the dataset is returned as it is.
        """
        count = _shard_count("num_shards", num_shards)
        return self if count is None else self._then(ops.ReshardOp(count))

    def group_by(
        self,
        key: str | Expr | Function,
        *,
        reducer: Function,
        sort_by: Function | Expr | None = None,
        num_output_shards: int | None = None,
        combiner: Function | None = None,
    ) -> "Dataset":
        """Call `reducer(key, iterator)` for each key. Each output shard is sorted by key.

        A returned iterator is flattened; anything else is one item. `combiner` is like `reducer`,
        and may run on any part of a key's items before they are moved.
        """
        return self._then(
            ops.GroupByOp(
                _key_function(key),
                _function(reducer),
                None if sort_by is None else _function(sort_by),
                _shard_count("num_output_shards", num_output_shards),
                None if combiner is None else _function(combiner),
            )
        )

    def deduplicate(
        self, key: str | Expr | Function, num_output_shards: int | None = None
    ) -> "Dataset":
        """Keep the first item of each key, and all whose key is null, in the input's order."""
        count = _shard_count("num_output_shards", num_output_shards)
        return self._then(ops.DeduplicateOp(_key_function(key), count))

    def shuffle(self, seed: int, num_output_shards: int | None = None) -> "Dataset":
        """Put all the items in a random order, which depends only on the seed and the input."""
        if isinstance(seed, bool) or not hasattr(seed, "__index__"):
            raise TypeError(f"seed must be a whole number, not {seed!r:.80}")
        count = _shard_count("num_output_shards", num_output_shards)
        return self._then(ops.ShuffleOp(operator.index(seed), count))

    def concat(self, *others: "Dataset") -> "Dataset":
        """Put the shards of other datasets after this one's."""
        if not isinstance(self, Dataset):
            raise TypeError("write first.concat(second), or Dataset.concat(*datasets)")
        return self._then(ops.ConcatOp(tuple(map(_require_dataset, others))))

    def join(
        self,
        right: "Dataset",
        on: Key,
        how: ops.JoinKind = "inner",
        *,
        right_on: Key | None = None,
        suffix: str = "_right",
        num_output_shards: int | None = None,
    ) -> "Dataset":
        """Match records by key. The sides may have any shards, in any order.

        Args:
            on: A column's name, a list of names, an expression, or a function that gives the key.
                A null key matches nothing.
            how: `inner` gives each matching pair, merged. `left` also gives the records that match
                nothing, with None in the right side's columns. `anti` gives only those, unchanged.
            right_on: The right side's key, if it differs.
            suffix: Is added to a column of the right side whose name the left side has too.
            num_output_shards: By default, as many as the left side has.
        """
        require_choice("how", how, ops.JoinKind)
        keys = _join_key(on), _join_key(on if right_on is None else right_on)
        count = _shard_count("num_output_shards", num_output_shards)
        if how == "anti" and isinstance(keys[1], tuple):
            right = _require_dataset(right).select(*keys[1])  # No other column need be read.
        return self._then(ops.HashJoinOp(_require_dataset(right), *keys, how, suffix, count))

    def reduce(self, local_reducer: Function, global_reducer: Function | None = None) -> "Dataset":
        """Reduce each shard to a value, and those values to one item.

        Each reducer takes an iterator. By default, `local_reducer` is used for both.
        """
        second = local_reducer if global_reducer is None else global_reducer
        return self._then(ops.ReduceOp(_function(local_reducer), _function(second)))

    def count(self) -> "Dataset":
        """Reduce the dataset to one item, which is the number of items."""
        return self._then(ops.CountOp())

    def sorted_merge_join(
        self,
        right: "Dataset",
        left_key: Function | Expr,
        right_key: Function | Expr,
        combiner: Function | None = None,
        how: Literal["inner", "left"] = "inner",
    ) -> "Dataset":
        """Join shard i with shard i. Both must be sorted by key, as `group_by` leaves them.

        It is an error if a key lies in different shards on the two sides. A null key matches
        nothing. `combiner(left, right)` gets None for a missing right. By default dicts merge, and
        the right wins.
        """
        require_choice("how", how, Literal["inner", "left"])
        combine = None if combiner is None else _function(combiner)
        return self._then(
            ops.JoinOp(
                _require_dataset(right), _function(left_key), _function(right_key), combine, how
            )
        )

    # Writing

    def write_jsonl(
        self,
        pattern: OutputPattern,
        skip_existing: bool = False,
        *,
        overwrite: bool = False,
        manifest: StrPath | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """Write a file for each shard, atomically. The items are then those paths.

        Args:
            pattern: Text with `{shard}`, `{total}`, `{basename}` or `{stem}`, or a function of the
                index and the total. The suffix picks the compression.
            skip_existing: Skip an output whose receipt shows that it is whole, and came from this
                input and these steps.
            overwrite: Also replace or remove files of the pattern that this job did not write.
                Without it they are refused. An input is refused in any case.
            manifest: Save the outputs' manifest here.
        """
        return self._write(
            "jsonl", pattern, None, skip_existing, overwrite, manifest, storage_options
        )

    def write_parquet(
        self,
        pattern: OutputPattern,
        schema: Any = None,
        skip_existing: bool = False,
        *,
        as_json: Iterable[str] = (),
        on_error: OnError = "raise",
        overwrite: bool = False,
        manifest: StrPath | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """Like `write_jsonl`. All the files get one schema.

        Args:
            schema: A `pyarrow.Schema`. By default, one is inferred that loses nothing.
            as_json: Store these columns as JSON text, which can hold values of mixed types.
            on_error: `skip` drops each record that no table could hold, and counts and reports it.
        """
        options = table_options(schema, as_json, on_error)
        return self._write(
            "parquet", pattern, options, skip_existing, overwrite, manifest, storage_options
        )

    def write_vortex(
        self,
        pattern: OutputPattern,
        schema: Any = None,
        skip_existing: bool = False,
        *,
        as_json: Iterable[str] = (),
        on_error: OnError = "raise",
        overwrite: bool = False,
        manifest: StrPath | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """Like `write_parquet`."""
        options = table_options(schema, as_json, on_error)
        return self._write(
            "vortex", pattern, options, skip_existing, overwrite, manifest, storage_options
        )

    def write_tokens(
        self,
        pattern: OutputPattern,
        skip_existing: bool = False,
        *,
        column: str = "tokens",
        dtype: Any = "int32",
        overwrite: bool = False,
        manifest: StrPath | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """Like `write_jsonl`, for Megatron's `.bin` with its `.idx`. Each item is one sequence.

        Args:
            pattern: Names the `.bin`. That suffix is added to text that has none.
            column: Has each record's tokens. An item may also be a list or an array of them.
            dtype: A name such as `uint16`, or NumPy's type. A token that does not fit is an error.
        """
        if not callable(pattern) and not re.search(r"\.\w+$", text := os.fspath(pattern)):
            pattern = f"{text}.bin"
        options = token_options(column, dtype)
        return self._write(
            "tokens", pattern, options, skip_existing, overwrite, manifest, storage_options
        )

    def write_binary(
        self,
        pattern: OutputPattern,
        skip_existing: bool = False,
        *,
        overwrite: bool = False,
        manifest: StrPath | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """Like `write_jsonl`, for items that are bytes. They are written end to end."""
        return self._write(
            "binary", pattern, None, skip_existing, overwrite, manifest, storage_options
        )

    def _then(self, op: ops.Op) -> "Dataset":
        return Dataset(self.source, (*self._operations, op))

    def _write(
        self,
        format: OutputFormat,
        pattern: OutputPattern,
        options: WriteOptions,
        skip_existing: bool,
        overwrite: bool,
        manifest: StrPath | None,
        storage_options: StorageOptions | None,
    ) -> "Dataset":
        op = ops.WriteOp(
            format,
            _checked_pattern(pattern),
            options,
            skip_existing=skip_existing,
            manifest=_normalize_path(manifest),
            storage_options=storage_options,
            overwrite=overwrite,
        )
        return self._then(op)

    def _load(
        self,
        loader: Loader,
        columns: Iterable[str] | None,
        shard_bytes: int | None,
        include_paths: bool,
        path_column: str,
    ) -> "Dataset":
        return self._then(
            ops.LoadFileOp(
                loader,
                None if columns is None else column_names(columns),
                None if shard_bytes is None else require_count("approx_shard_bytes", shard_bytes),
                path_column if include_paths else None,
            )
        )


def _checked_pattern(pattern: OutputPattern) -> ops.Pattern:
    if callable(pattern):
        return pattern
    text = normalize_url(os.fspath(pattern))
    if "dir" in pattern_fields(text):
        raise InputError(f"{text}: only `convert` takes {{dir}}; write each folder in its own job")
    return text


def _normalize_path(value: Any) -> Any:
    """Normalise a path or URL, and return any other value as it is."""
    return normalize_url(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def _function(value: object) -> Function:
    if isinstance(value, Expr):
        return value.evaluate
    if not callable(value):
        raise TypeError(f"a function is needed, not {value!r:.80}")
    return value


def _key_function(key: str | Expr | Function) -> Function:
    return _function(ColumnExpr(key) if isinstance(key, str) else key)


def _join_key(key: Key) -> ops.JoinKey:
    if isinstance(key, ColumnExpr):
        return (key.name,)
    if isinstance(key, Expr) or callable(key):
        return _function(key)
    if not (names := column_names([key] if isinstance(key, str) else key)):
        raise InputError("a join needs at least one column to match")
    return names


def _require_dataset(value: object) -> Dataset:
    if not isinstance(value, Dataset):
        raise TypeError(f"a Dataset is needed, not {value!r:.80}")
    return value


def _shard_count(name: str, count: int | None) -> int | None:
    return None if count is None else require_count(name, count, most=ops.MAX_SHARDS)


def _require_iterable(items: Iterable[Any]) -> Iterable[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"a dataset's source must hold items, unlike {items!r:.80}")
    return items
