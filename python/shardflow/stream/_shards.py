"""The part of a manifest that a stream keeps, and sends to each DataLoader worker."""

import contextlib
import functools
import os
import weakref
from collections import deque
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from shardflow._arguments import parse_size, require_count
from shardflow._layout.partitions import partition_of, types_of_manifest
from shardflow._native import sha256_hex
from shardflow._rows.readers.contexts import require_readable
from shardflow._rows.readers.entered import can_enter
from shardflow._rows.readers.request import ReadHints, ReadRequest
from shardflow._scan import megatron
from shardflow._scan.outcome import without_rows
from shardflow._seek.chunk_cache import CHUNK_BYTES, ChunkCache
from shardflow._seek.entry import SeekEntry
from shardflow._seek.file import REMEDY, find_entry, keys_of
from shardflow._seek.source import ShardSource
from shardflow._storage.options import OptionScopes, using_scopes
from shardflow._storage.paths import StrPath
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url
from shardflow._text import count_noun
from shardflow.errors import FormatError, InputError
from shardflow.manifest.base import base_of
from shardflow.manifest.files import load_valid_manifest
from shardflow.manifest.seek_points import seek_files_of
from shardflow.models import ShardManifest, ShardRecord, ShardSlice
from shardflow.models.table import COLUMNS, Table, parse_field, to_records
from shardflow.planner.assignment import assign_shards, first_paths
from shardflow.planner.options import PlanOptions
from shardflow.stream._access import Records, ShardAccess
from shardflow.stream._scanned import scan_for_entry
from shardflow.stream._tokens import TokenAccess
from shardflow.stream.iteration import ReaderId

# The fields that a reader needs. The others, such as the metadata, are not sent to workers.
_FIELDS = ("media_type", "compression", "token_count", "schema_id")
# The space for the seek entries and the copies of shards that no cursor is using.
_KEPT_ENTRY_BYTES = 128 << 20
_BYTES_PER_ACCESS = 16 << 10
_SAMPLE_BYTES = 256 << 10


@dataclass(frozen=True, kw_only=True)
class ShardOptions:
    base_dir: StrPath | None
    scopes: OptionScopes
    columns: tuple[str, ...] | None = None
    cache: ChunkCache | None = None
    # Read the shards' tokens in rows of this many.
    seq_len: int | None = None
    # Scan a shard for its seek points when it is first read, if the manifest has none.
    makes_seek_points: bool = False


def open_cache(folder: StrPath | None, limit: int | str | None) -> ChunkCache | None:
    if folder is None:
        if limit is not None:
            raise InputError("cache_limit needs a cache_dir")
        return None
    if is_url(folder := os.fspath(folder)):
        raise InputError("cache_dir must be a folder on this machine, not a URL")
    if limit is not None:
        size = parse_size(limit) if isinstance(limit, str) else limit
        limit = require_count("cache_limit, in bytes,", size, 2 * CHUNK_BYTES)
    return ChunkCache(os.path.expanduser(folder), limit)


class RankSlices(NamedTuple):
    """One rank's part of an exact plan: the shard, first row and end of each of its slices."""

    shards: list[int]
    starts: list[int]
    ends: list[int]


class StreamShards:
    """The shards of a manifest that has every row count. A shard is given by its index."""

    def __init__(self, given: ShardManifest | StrPath, options: ShardOptions) -> None:
        _require_whole_shards(given)
        self.scopes, self.seq_len, self._options = options.scopes, options.seq_len, options
        with using_scopes(self.scopes):
            manifest = load_valid_manifest(given)
            table, self._base = manifest._table(), base_of(manifest, options.base_dir)
            self._seek_files = seek_files_of(manifest)
        self._indexes = table.take(table.rows_named(["*.idx"]))
        self._table = without_rows(table, table.companion_rows())
        # Shards are opened over hours, during which a trainer may change its working folder.
        self._cwd = ""
        with contextlib.suppress(FileNotFoundError):
            self._cwd = os.getcwd()
        self._schemas = manifest.schemas
        self._format, self._root = manifest._format_options(), manifest.root or ""
        self._partition_types = types_of_manifest(manifest)
        if unknown := self._table.rows_with_unknown("row_count"):
            require_readable(to_records(self._table.take(unknown[:1]))[0])
            raise InputError(
                f"a stream needs every row count, but there is none for "
                f"{count_noun(len(unknown), 'shard')}: {first_paths(self._table, unknown)}; "
                "`index` says why; mend them, or leave them out of the manifest"
            )
        self.rows: list[int] = self._table.column("row_count")
        # The tokens at the ends of the files, which fill no row.
        self.dropped_tokens = 0
        if self.seq_len:
            self._cut_tokens(self.seq_len)
        self.total_rows, self.fingerprint = sum(self.rows), table.fingerprint()
        self.row_bytes = self._table.totals()["size_bytes"] // max(1, self.total_rows)
        self.is_remote = is_url(self._base.locate(""))
        self._forget_accesses()

    def _cut_tokens(self, seq_len: int) -> None:
        counts = self._table.column("token_count")
        if others := [
            shard for shard, count in enumerate(counts) if not count and self.sizes[shard]
        ]:
            raise InputError(
                f"a stream of tokens needs files of tokens, but there is no token count for "
                f"{count_noun(len(others), 'shard')}: {first_paths(self._table, others)}; index "
                "arrays and bare tokens with their type, as in --tokens uint16"
            )
        tokens = [int(count or 0) for count in counts]
        self.rows = [count // seq_len for count in tokens]
        self.dropped_tokens = sum(tokens) - seq_len * sum(self.rows)
        if any(tokens) and not any(self.rows):
            raise InputError(f"no file has {seq_len:,} tokens; the longest has {max(tokens):,}")

    def _forget_accesses(self) -> None:
        self._accesses = weakref.WeakValueDictionary[int, ShardAccess]()
        self._kept: deque[tuple[ShardAccess, int]] = deque()
        self._kept_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        def plain(table: Table) -> list[Any]:
            return [*map(table.column, COLUMNS), {name: table.column(name) for name in _FIELDS}]

        tables = {"_table": plain(self._table), "_indexes": plain(self._indexes)}
        return vars(self) | tables | {"_accesses": None, "_kept": None, "_whole": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _table=Table(*state["_table"]), _indexes=Table(*state["_indexes"]))
        del self._whole
        self._forget_accesses()

    @functools.cached_property
    def sizes(self) -> list[int]:
        return self._table.column("size_bytes")

    def kinds(self) -> list[tuple[str, str]]:
        """Return each shard's media type and compression, as JSON."""
        return list(zip(*map(self._table.column, _FIELDS[:2]), strict=True))

    def column_types(self, shard: int) -> list[str]:
        """Return the types of the shard's columns, if the manifest has them."""
        (record,) = to_records(self._table.take([shard]))
        return [column["type"] for column in self._schemas.get(record.schema_id or "", ())]

    def schemas_and_other_shards(self, most_columns: int) -> tuple[list[str], list[int]]:
        """Return the columns that the manifest knows of, and the shards that may have others."""
        names = [column["name"] for schema in self._schemas.values() for column in schema]
        whole = {key for key, schema in self._schemas.items() if len(schema) < most_columns}
        ids = self._table.column("schema_id")
        described = {each for each in set(ids) if parse_field(each) in whole}
        others = [n for n, each in enumerate(ids) if self.rows[n] and each not in described]
        return [*names, *self._partition_types], others

    def first_rows(self, shard: int) -> list[Any]:
        """Return a few rows from the shard's start, with all their columns."""
        request = replace(self.request(shard), hints=ReadHints(needs_arrow=False))
        count = min(self.rows[shard], 1 + _SAMPLE_BYTES * self.rows[shard] // self.sizes[shard])
        with using_scopes(self.scopes):
            cursor = ShardAccess(request, self.rows[shard], None).cursor(_SAMPLE_BYTES, 0)
            return list(cursor.read(0, count, count).rows())

    def seek_digest(self) -> str | None:
        """Return a digest of the shards' seek points, wherever they are stored."""
        if not self._seek_files:
            return None
        entries = (find_entry(self._seek_files, key) for key in keys_of(self._table) if key)
        return sha256_hex(b"".join(each.location.tables_checksum for each in entries if each))

    def plan(self, seed: int, epoch: int, ranks: int) -> list[RankSlices]:
        """Return each rank's slices in the exact plan of an epoch."""
        options = PlanOptions(seed, ranks, "exact", epoch, None, None, False, None)
        shares = assign_shards(ShardManifest([])._with_table(self._table), options, None, None)
        return [RankSlices(share.shards, share.starts, share.ends) for share in shares]

    def check_empty(self, reader: ReaderId, world_size: int) -> None:
        """No reader opens a shard that has no rows, so check that none has grown."""
        empty = [shard for shard, rows in enumerate(self.rows) if not rows]
        for shard in empty[reader.rank :: world_size] if reader.worker == 0 else ():
            self._locate(to_records(self._table.take([shard]))[0])

    def request(self, shard: int, *, is_whole: bool = False) -> ReadRequest:
        """Return a request for all of a shard. Raise if it is missing or its size has changed."""
        entry, columns = self._table.take([shard]), self._options.columns
        with using_scopes(self.scopes):
            source = self._source(entry, is_whole)
            if source.record.media_type == megatron.TOKENS_MEDIA_TYPE:
                rows = self._indexes.find_rows("path", [megatron.index_of(source.record.path)])
                source.index = self._source(self._indexes.take(rows), is_whole) if rows else None
        return ReadRequest(
            path=source.path,
            hints=ReadHints(
                columns=None if columns is None else frozenset(columns), needs_arrow=False
            ),
            options=self._format,
            partition=partition_of(
                os.path.join(self._root, source.record.path), self._partition_types
            ),
            expected_rows=source.record.row_count,
            source=source,
            defers_parsing=True,
        )

    def access(self, shard: int) -> ShardAccess:
        """Return the shard's one `ShardAccess`, which all its cursors share."""
        if (access := self._accesses.get(shard)) is None:
            with using_scopes(self.scopes):
                access = self._accesses[shard] = self._new_access(shard, self.request(shard))
            source = access.source
            size = _BYTES_PER_ACCESS + (source.entry.memory if source.entry else 0)
            size += source.size if source.is_whole or not source.has_ranges else 0
            self._kept.append((access, size))
            self._kept_bytes += size
            with contextlib.suppress(IndexError):  # another thread may have emptied it
                while self._kept_bytes > _KEPT_ENTRY_BYTES:
                    self._kept_bytes -= self._kept.popleft()[1]
        return access

    def read_all(self) -> Records:
        """Return all the rows of a tiny dataset. Its bytes are fetched only once."""
        parts = [each.cursor(1 << 20, 0).read(0, each.rows, each.rows) for each in self._whole]
        if self.seq_len:
            return Records(np.concatenate([part.items for part in parts]))
        pairs = [(part.parse, item) for part in parts for item in part.items]
        return Records(pairs, lambda pair: pair[0](pair[1]) if pair[0] else pair[1])

    @functools.cached_property
    def _whole(self) -> list[ShardAccess]:
        shards = [shard for shard, rows in enumerate(self.rows) if rows]
        return [self._new_access(shard, self.request(shard, is_whole=True)) for shard in shards]

    def _new_access(self, shard: int, request: ReadRequest) -> ShardAccess:
        source = request.source
        assert source
        record = source.record
        if not self.seq_len:
            is_read_from_start = not (source.entry or can_enter(request) or source.index)
            if self._options.makes_seek_points and is_read_from_start and not self._seek_files:
                source.entry = scan_for_entry(source, self._format)
            return ShardAccess(request, self.rows[shard], self._options.columns)
        token_type: str | None = None
        if record.media_type != "application/x-npy":
            token_type = self.column_types(shard)[0][len("list<") : -1]
            token_type = {"float": "float32"}.get(token_type, token_type)
        return TokenAccess(request, self.rows[shard], self.seq_len, token_type)

    def _source(self, table: Table, is_whole: bool) -> ShardSource:
        (record,), entry = to_records(table), None
        path, (key,) = self._locate(record), keys_of(table)
        if self._seek_files and key:
            if not (stored := find_entry(self._seek_files, key)):
                raise FormatError(f"{record.path}: the seek file has nothing for it; {REMEDY}")
            entry = SeekEntry(stored)
        is_checked = bool(self._seek_files) and (is_whole or not key)
        return ShardSource(
            path, record, entry, self._options.cache, is_whole or not key, is_checked
        )

    def _locate(self, record: ShardRecord) -> str:
        if refusal := self._base.refusal(record.path):
            raise FormatError(refusal)
        path = self._base.locate(record.path)
        path = path if is_url(path) else os.path.join(self._cwd, path)
        with using_scopes(self.scopes):
            store_for(path).require_size(path, record.size_bytes)
        return path


def _require_whole_shards(given: object) -> None:
    """Refuse what is easily mistaken for a manifest: slices, a plan or a folder."""
    if isinstance(given, ShardManifest):
        if given._lazy_table() is None and any(isinstance(r, ShardSlice) for r in given.records):
            raise InputError("a stream cuts the shards itself; give it the manifest, not slices")
    elif not isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"manifest must be a ShardManifest or its path, not {type(given).__name__}")
    elif not is_url(os.fsdecode(given)) and os.path.isdir(given):
        raise InputError(f"{os.fsdecode(given)} is a folder; index it, and give the manifest")
