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
    """A description of a pipeline: a source of items, and the steps to apply to them.

    Start with `from_files`, `from_manifest`, `from_plan` or `from_list`, and add steps by calling
    methods. Each step returns a new `Dataset`. Nothing is read or written until you pass the
    dataset to `Context.execute` or iterate over it.

    Each item of the source starts a shard of its own, and shards are processed in parallel.

    Args:
        source: An iterable of items, or a `GlobSource`.
        operations: The steps to start with, such as another dataset's `operations`.

    Attributes:
        source: The items, or the description of the files, that the pipeline starts from.
    """

    source: Any
    _operations: tuple[ops.Op, ...]

    def __init__(self, source: Any, operations: Iterable[ops.Op] = ()) -> None:
        reusable = CachedIterator(source) if isinstance(source, Iterator) else source
        object.__setattr__(self, "source", reusable)
        object.__setattr__(self, "_operations", tuple(operations))

    @property
    def operations(self) -> list[ops.Op]:
        """The steps that have been added so far, in order, such as a `MapOp` for each `map`."""
        return list(self._operations)

    def __repr__(self) -> str:
        source = (
            f"{len(self.source):,} items"
            if isinstance(self.source, list)
            else type(self.source).__name__
        )
        return f"Dataset({source}, {self.operations})"

    def __iter__(self) -> Iterator[Any]:
        """Run the pipeline, and yield its items one at a time.

        The steps after the last shuffle or write run in the calling thread. Any earlier steps run
        on the workers of a default `Context`.
        """
        from shardflow.dataset._context import Context

        return Context()._stream(self)

    def explain(self) -> str:
        """Print the stages that the pipeline would run, and return the same text.

        The text shows which columns and filters reach each reader. The source's files are listed,
        but no step is run.
        """
        from shardflow.dataset._plan.storage_options import resolve_scopes
        from shardflow.dataset._run.compiler import compile_pipeline, describe_stages

        with using_scopes(resolve_scopes(self)):
            print(text := describe_stages(compile_pipeline(self)))
        return text

    # Sources

    @staticmethod
    def from_list(items: Iterable[Any]) -> "Dataset":
        """Start a pipeline with one shard for each of these items."""
        return Dataset(list(_require_iterable(items)))

    @staticmethod
    def from_iterable(items: Iterable[Any]) -> "Dataset":
        """Start a pipeline as `from_list` does, but take the items only when it is run."""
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
        """Start a pipeline with one shard for each file that matches a pattern.

        The items are the files' paths, in sorted order. Add `load_file` to read their rows. A
        wildcard passes over other tools' working files, and over companions, which are files such
        as a README that only describe the data.

        Args:
            pattern: A file, a folder or a URL, or a pattern with `*`, `**`, `?`, `[...]` and
                braces.
            empty_glob_ok: Allow the pattern to match nothing, and a name in braces to be missing.
                By default, either raises `MissingInputError` when the pipeline runs.
            exclude: Leave out the files and folders that match one of these patterns.
            hidden: Also take other tools' working files, such as names that begin with a dot.
            as_shard: Take the files that match one of these patterns even if they look like
                companions.
            storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.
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
        """Start a pipeline with one shard for each shard of a manifest.

        The items are the files' paths. Add `load_file` to read their rows. No folder is listed, and
        companions are left out.

        Args:
            manifest: A manifest, or its path or URL.
            base_dir: The folder or URL that the manifest's paths are relative to. By default it is
                found as in `verify_manifest`.
            verify: How to check each file against its record before it is used. `"size"` compares
                the size, `"content"` reads the file an extra time to compare its digest, and
                `"none"` checks nothing.
            storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.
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
        """Start a pipeline with one shard for each entry of a worker's plan.

        The item for a whole file is its path. The item for a range of rows is an `InputFileSpec`.
        `load_file` reads both.

        Args:
            plan: A plan, or its path or URL.
            base_dir: The folder or URL that the plan's paths are relative to.
            verify: How to check each file before it is used, as in `from_manifest`.
            worker_id: Whose plan to use, if the file has the plans of several workers.
            storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.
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
        """Replace each path with the records in that file.

        The format and the compression are detected as `index` detects them. An item may also be an
        `InputFileSpec`. Items that are already records pass through.

        Args:
            columns: Keep only these columns, in this order.
            approx_shard_bytes: Split each Parquet file into shards of about this many uncompressed
                bytes, cutting between row groups. This works only directly after the source.
            include_file_paths: Add a last column with the path of the file that each record came
                from.
            file_path_column: The name of that column.
            on_error: What to do with a record of a text format that cannot be parsed. `"raise"`
                fails the job. `"skip"` drops it with a warning, and adds to the counter
                `shardflow/records_skipped`.
            **format: Options for files that could be read in more than one way: `header`,
                `delimiter`, `skip_rows`, `escape`, `encoding`, `field` and `tokens`.
                `shardflow_native.scan` describes each. If the source is a manifest, the defaults
                are the options that it was built with.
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
        """Replace each path with its records, reading the file as Parquet whatever its name.

        The other arguments are those of `load_file`.

        Args:
            batch_mode: Give one `pyarrow.RecordBatch` for each row group, instead of one dict for
                each row.
        """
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
        """Replace each path with its records, reading the file as JSON Lines whatever its name.

        The arguments are those of `load_file`.
        """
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
        """Replace each path with its records, reading the file as Vortex whatever its name.

        The arguments are those of `load_file`. This needs the `vortex` extra.
        """
        loader = Loader(format="vortex")
        return self._load(loader, columns, None, include_file_paths, file_path_column)

    # Within a shard

    def map(self, fn: Function) -> "Dataset":
        """Replace each item with `fn(item)`."""
        return self._then(ops.MapOp(_function(fn)))

    def flat_map(self, fn: Function) -> "Dataset":
        """Replace each item with all the items that `fn(item)` returns or yields."""
        return self._then(ops.FlatMapOp(_function(fn)))

    def filter(self, predicate: Function | Expr) -> "Dataset":
        """Keep only the items for which the predicate is true.

        Args:
            predicate: A function of one item, or an expression such as `col("score") > 0.5`. An
                expression directly after a loader is faster, because whole row groups of Parquet
                can be skipped unread.
        """
        return self._then(
            ops.FilterOp(predicate if isinstance(predicate, Expr) else _function(predicate))
        )

    def select(self, *columns: str) -> "Dataset":
        """Keep only these columns of each record, in this order.

        A record that lacks one of the columns stays without it. A column that no record has at all
        is taken for a typing mistake, and fails the job.
        """
        return self._then(ops.SelectOp(column_names(columns)))

    def take_per_shard(self, n: int) -> "Dataset":
        """Keep the first `n` items of each shard."""
        return self._then(ops.TakePerShardOp(require_count("n", n, least=0)))

    def window(self, size: int) -> "Dataset":
        """Group each shard's items into lists of `size` items. The last list may be shorter."""
        return self._then(ops.WindowOp(require_count("size", size)))

    def window_by(self, fn: Function, initial_state: Any = None) -> "Dataset":
        """Group each shard's items into lists, and let a function decide where each list ends.

        For example, this makes lists that hold at most 1,000 characters of text, unless one item
        alone is longer:

        ```python
        ds.window_by(lambda n, text: (n + len(text) <= 1000, n + len(text)), 0)
        ```

        Args:
            fn: Is called as `fn(state, item)`, and returns `(fits, new_state)`. If `fits` is true,
                or the current list is empty, the item joins that list. Otherwise it starts a new
                list, and `fn` is called for it again with `initial_state`.
            initial_state: The state at the start of each list.
        """
        return self._then(ops.WindowByOp(_function(fn), initial_state))

    def map_shard(self, fn: Function) -> "Dataset":
        """Replace all the items of each shard with those that a function returns or yields.

        Use this for work that needs some setup for each shard, such as loading a model.

        Args:
            fn: Is called as `fn(items, info)`, with an iterator over the shard's items and a
                `ShardInfo`. It is called for empty shards too.
        """
        return self._then(ops.MapShardOp(_function(fn)))

    def map_batches(self, fn: Function) -> "Dataset":
        """Transform the records many at a time, as Arrow data.

        Args:
            fn: Takes a `pyarrow.RecordBatch` and returns one. Later steps see the rows of the
                result as single records.
        """
        return self._then(ops.MapBatchesOp(_function(fn)))

    # Across shards

    def reshard(self, num_shards: int | None) -> "Dataset":
        """Divide the items evenly among a new number of shards, keeping their order.

        Args:
            num_shards: How many shards to make. Their numbers of items differ by at most one. With
                None, the dataset is returned unchanged.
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
        """Gather the items that have the same key, and replace each group with a reducer's result.

        Within each output shard, the groups are sorted by key.

        Args:
            key: A column's name, an expression, or a function that returns an item's key.
            reducer: Is called once for each key, as `reducer(key, items)`, where `items` is an
                iterator. If it returns an iterator, as a generator does, each of its values becomes
                an item. Any other result, even a list, becomes one item.
            sort_by: A function or an expression by which to sort the items of each group. By
                default they keep the order of the input.
            num_output_shards: How many shards to make. By default their number stays the same.
            combiner: A function that is called like `reducer`, on any part of a group, before the
                items are sent between workers. Use it to send less, as with partial sums. Its
                results take the place of those items.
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
        """Keep only the first item with each key.

        Items whose key is None are all kept. Each output shard has its items in the order of the
        input.

        Args:
            key: A column's name, an expression, or a function that returns an item's key.
            num_output_shards: How many shards to make. By default their number stays the same.
        """
        count = _shard_count("num_output_shards", num_output_shards)
        return self._then(ops.DeduplicateOp(_key_function(key), count))

    def shuffle(self, seed: int, num_output_shards: int | None = None) -> "Dataset":
        """Put all the items in a random order, across shards.

        Args:
            seed: Decides the order. The same seed and input give the same order, with any number of
                workers or output shards.
            num_output_shards: How many shards to make. By default their number stays the same.
        """
        if isinstance(seed, bool) or not hasattr(seed, "__index__"):
            raise TypeError(f"seed must be a whole number, not {seed!r:.80}")
        count = _shard_count("num_output_shards", num_output_shards)
        return self._then(ops.ShuffleOp(operator.index(seed), count))

    def concat(self, *others: "Dataset") -> "Dataset":
        """Append the shards of other datasets to those of this one, in the order given."""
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
        """Match this dataset's records with those of another that have the same key.

        Neither side needs to be sorted or sharded in any particular way. Put the smaller dataset on
        the right.

        Args:
            right: The other dataset.
            on: The key: a column's name, a list of names, an expression, or a function of a record.
                A key that is None matches nothing.
            how: `"inner"` gives one merged record for each matching pair. `"left"` also gives each
                left record that matches nothing, with None in the right side's columns. `"anti"`
                gives only the left records that match nothing, unchanged.
            right_on: The key of the right side, if it is not the same as `on`.
            suffix: If both sides have a column that is not a key, this is added to the name of the
                right side's.
            num_output_shards: How many shards to make. The default is the number on the left side.
        """
        require_choice("how", how, ops.JoinKind)
        keys = _join_key(on), _join_key(on if right_on is None else right_on)
        count = _shard_count("num_output_shards", num_output_shards)
        if how == "anti" and isinstance(keys[1], tuple):
            right = _require_dataset(right).select(*keys[1])  # No other column need be read.
        return self._then(ops.HashJoinOp(_require_dataset(right), *keys, how, suffix, count))

    def reduce(self, local_reducer: Function, global_reducer: Function | None = None) -> "Dataset":
        """Reduce the whole dataset to a single item, in two rounds.

        For example, `reduce(sum)` adds up a dataset of numbers.

        Args:
            local_reducer: Takes an iterator over the items of one shard, and returns one value.
            global_reducer: Takes an iterator over those values, and returns the final item. By
                default, `local_reducer` is used again.
        """
        second = local_reducer if global_reducer is None else global_reducer
        return self._then(ops.ReduceOp(_function(local_reducer), _function(second)))

    def count(self) -> "Dataset":
        """Reduce the whole dataset to a single item, which is the number of items that it had.

        Like any step, this returns a `Dataset`. The number is
        `Context().execute(ds.count()).results[0]`.
        """
        return self._then(ops.CountOp())

    def sorted_merge_join(
        self,
        right: "Dataset",
        left_key: Function | Expr,
        right_key: Function | Expr,
        combiner: Function | None = None,
        how: Literal["inner", "left"] = "inner",
    ) -> "Dataset":
        """Join two datasets that are already sharded and sorted by key in the same way.

        Each shard is joined with the right side's shard of the same number. To prepare the sides,
        give both a `group_by` with the same key and the same `num_output_shards`. The job fails if
        a key is in different shards on the two sides. For any other datasets, use `join`.

        Args:
            right: The other dataset.
            left_key: A function or an expression that gives the key of a left item. A key that is
                None matches nothing.
            right_key: The same for a right item.
            combiner: Is called as `combiner(left, right)`, and returns the joined item. By default
                the two dicts are merged, and the right one wins where both have a column.
            how: `"inner"` gives only the matching pairs. `"left"` also gives each left item that
                matches nothing, for which `combiner` gets None as `right`.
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
        """Write each shard to a JSON Lines file. The items of the result are the files' paths.

        Each file is written atomically. It also gets a *receipt*, in a `.shardflow` folder beside
        it, which records the input and the steps that it came from.

        Args:
            pattern: The path or URL of each file, such as `"out/{shard:05d}.jsonl.gz"`. `{shard}`
                is the shard's number, `{total}` is the number of shards, `{basename}` is `shard_0`,
                `shard_1` and so on, and `{stem}` is the input file's name without its format's
                suffixes. You can also give a function of the shard's number and the total. The
                suffix chooses the compression.
            skip_existing: Do not redo a shard if its receipt shows that its file is complete, and
                came from the same input and the same steps. Use this to resume a job.
            overwrite: Allow the job to replace or remove files that fit the pattern but that it did
                not write. By default, such files stop the job before it starts. An input is never
                replaced.
            manifest: Save a manifest of the written files at this path.
            storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.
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
        """Write each shard to a Parquet file. The items of the result are the files' paths.

        All the files get the same schema. The other arguments are those of `write_jsonl`.

        Args:
            schema: The `pyarrow.Schema` to write. By default, one is inferred that can hold every
                record.
            as_json: Store these columns as JSON text. Use it for a column whose values have mixed
                types.
            on_error: What to do with a record that no table could hold, such as one with a list of
                mixed types. `"raise"` fails the job. `"skip"` drops the record with a warning, and
                counts it.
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
        """Write each shard to a Vortex file. The items of the result are the files' paths.

        The arguments are those of `write_parquet`. This needs the `vortex` extra.
        """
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
        """Write each shard as a `.bin` file of tokens with its `.idx` file, in Megatron's format.

        Each item becomes one sequence. No end-of-text token is added. The other arguments are those
        of `write_jsonl`.

        Args:
            pattern: The path of each `.bin` file, as in `write_jsonl`. If it is text with no
                suffix, `.bin` is added.
            column: The column that holds each record's tokens. An item may also be a plain list or
                array of tokens.
            dtype: The integer type to store, as a name such as `"uint16"` or as a NumPy type. A
                token that does not fit in it fails the job.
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
        """Write each shard's items, which must be bytes, to one file with nothing between them.

        The items of the result are the files' paths. The arguments are those of `write_jsonl`.
        """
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
