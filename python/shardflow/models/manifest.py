"""`ShardManifest`, the shards of one revision of a dataset."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from shardflow.errors import FormatError
from shardflow.models.format_options import FormatOptions
from shardflow.models.record import COMPANION, ShardRecord
from shardflow.models.table import Table, from_records, to_records
from shardflow.models.type_checks import NULL, Types, require_types

SCHEMA_VERSION = "shardflow.manifest.v1"
"""The `schema_version` of a manifest in which every record has a SHA-256."""
BLAKE3_SCHEMA_VERSION = "shardflow.manifest.blake3.v1"
"""The `schema_version` of a manifest whose records have only a BLAKE3.

The format is otherwise the same, but ShardFlow ML 0.1.1 cannot read it.
"""
# Raise this whenever some file's row count changes although its bytes do not, so that `verify` can
# tell that from drift. Manifests that have no such version were counted by the rules of version 1.
COUNT_VERSION = 2

_TYPES: Types = {
    "records": (list,),
    "schema_version": (str, NULL),
    "root": (str, NULL),
    "selection": (dict, NULL),
    "schemas": (dict, NULL),
    "part": (dict, NULL),
    "missing": (list, NULL),
    "count_version": (int, NULL),
    "seek_points": (str, NULL),
}


class MissingFile(TypedDict):
    """A file that is not there, and the one whose name or content says that it should be."""

    path: str
    expected_by: str


class ShardTotals(NamedTuple):
    """The totals that a manifest or a plan states, under the keys that its file has."""

    # These two include the companions.
    shard_count: int
    total_size_bytes: int
    # None if any shard's count is unknown.
    total_rows: int | None

    @classmethod
    def of_table(cls, table: Table) -> "ShardTotals":
        totals = table.totals()
        rows = None if totals["without_rows"] else totals["known_rows"]
        return cls(len(table), totals["size_bytes"], rows)

    def check_stated(self, data: Mapping[str, Any], entries: str) -> None:
        """Raise `FormatError` if a file states other totals than its `entries` add up to."""
        for key, total in self._asdict().items():
            if data.get(key) not in (None, total):
                stated = f"{key} is {data[key]!r:.40}"
                raise FormatError(f"{stated}, but the {entries} add up to {total}")


_LATER_KEYS = ("companion_count", "missing", "seek_points", "total_tokens")
_KEYS = {*_TYPES, *ShardTotals._fields, "fingerprint", *_LATER_KEYS}


@dataclass
class ShardManifest:
    """The list of files in one revision of a dataset, with their sizes, digests and row counts.

    Get one from `build_manifest` or `load_manifest`. Such a manifest keeps its records in a compact
    table until you first use `records`. Saving, summarising, verifying, merging, comparing and
    planning are several times faster before then.

    Attributes:
        records: One `ShardRecord` for each file. `build_manifest` sorts them by path.
        schema_version: The version of the manifest's format.
        root: The folder or URL that the records' paths are relative to. If it is None, the paths
            are stored as they were given.
        selection: The inputs, filters and format options that the manifest was built with.
        schemas: Each distinct list of columns, by the `schema_id` that records refer to. A column
            is a dict with `name` and `type`.
        part: If this is one part of a larger run, a dict with its `index` and the `count` of parts.
            `merge_manifests` joins the parts.
        missing: The files that should be there but were not found, such as a gap in a numbered set.
            Each is a dict with its `path`, and with `expected_by`, the file that shows that it
            should exist.
        count_version: The version of the rules by which rows were counted. It is None in manifests
            from earlier releases.
        seek_points: The name of the seek file that lies beside the manifest, or None.
        extra: Any top-level keys that this release does not know. They are saved again unchanged.
    """

    records: list[ShardRecord]
    schema_version: str = SCHEMA_VERSION
    _: KW_ONLY
    root: str | None = None
    selection: dict[str, Any] | None = field(default=None, compare=False)
    schemas: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    part: dict[str, Any] | None = None
    missing: list[MissingFile] = field(default_factory=list)
    count_version: int | None = field(default=None, compare=False)
    seek_points: str | None = field(default=None, compare=False)
    extra: dict[str, Any] = field(default_factory=dict)
    # The absolute path or the URL that it was read from. Its data may lie beside that file.
    _file: str | None = field(default=None, compare=False, repr=False)
    # Where the seek points are, if it has been built or merged and not loaded.
    _seek_files: tuple[object, ...] = field(default=(), compare=False, repr=False)

    # Hidden from type checkers, which would otherwise accept any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            state = self.__dict__
            if name == "records":
                # The caller may edit the list, so the table is dropped. If threads race here,
                # `setdefault` gives them all the same list.
                if (table := state.get("_native_table")) is not None:
                    state.setdefault("records", to_records(table))
                    state.pop("_native_table", None)
                if "records" in state:
                    return state["records"]
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key != "_native_table"}
        return {"records": self.records} | state

    def shard_ids(self) -> list[str]:
        """Return the `shard_id` of every record, in order."""
        table = self._lazy_table()
        return [r.shard_id for r in self.records] if table is None else table.column("shard_id")

    @property
    def total_size_bytes(self) -> int:
        """The size of all the files together, including companions."""
        return self._totals().total_size_bytes

    @property
    def total_rows(self) -> int | None:
        """The number of rows in all the shards, or None if any shard has no row count."""
        return self._totals().total_rows

    @property
    def total_tokens(self) -> int | None:
        """The number of tokens in all the token files.

        It is None if there are no token files, or if any shard has no row count.
        """
        totals = self._table().totals()
        return (
            totals["known_tokens"] if totals["with_tokens"] and not totals["without_rows"] else None
        )

    @property
    def fingerprint(self) -> str:
        """One SHA-256 that identifies this revision of the dataset.

        It covers the size and digest of every file, and its path below the folder that all the
        files share. So it stays the same when the whole dataset is moved or copied.
        """
        return self._table().fingerprint()

    def to_dict(self) -> dict[str, Any]:
        """Return the manifest as a dict with the same keys as its JSON file."""
        return {**self._header(), "records": [record.to_dict() for record in self.records]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ShardManifest":
        """Make a manifest from a dict such as `to_dict` returns.

        Raises:
            FormatError: The dict is not a manifest, or its totals disagree with its records.
        """
        if not isinstance(data, Mapping) or "records" not in data:
            raise FormatError('not a manifest: it has no "records"')
        return cls._from_parts(data, None)

    # The methods below are for the rest of shardflow, and are not public.

    @classmethod
    def _from_parts(cls, data: Mapping[str, Any], table: Table | None) -> "ShardManifest":
        """Build a manifest from a file's keys. `table`, if given, replaces its `records`."""
        # In a manifest from before these keys had a meaning, they are the user's own.
        own = {} if "count_version" in data else {k: data[k] for k in _LATER_KEYS if k in data}
        data = {key: value for key, value in data.items() if key not in own}
        require_types(data, _TYPES)
        schemas = data.get("schemas") or {}
        for schema in schemas.values():
            for column in schema if isinstance(schema, list) else [None]:
                require_types(column, {"name": (str,), "type": (str,)}, "a schema's column")
        if data.get("part") is not None:
            require_types(data["part"], {"index": (int,), "count": (int,)}, "part")
        for each in data.get("missing") or ():
            require_types(each, {"path": (str,), "expected_by": (str,)}, "a missing file")
        if "/" in (data.get("seek_points") or ""):
            raise FormatError("seek_points must be the name of a file beside the manifest")
        FormatOptions.from_stored(data.get("selection") or {})
        manifest = cls(
            _parse_records(data["records"]),
            data.get("schema_version") or SCHEMA_VERSION,
            root=data.get("root"),
            selection=data.get("selection"),
            schemas=dict(schemas),
            part=data.get("part"),
            missing=list(data.get("missing") or ()),
            count_version=data.get("count_version"),
            seek_points=data.get("seek_points"),
            extra={key: data[key] for key in data.keys() - _KEYS} | own,
        )
        if table is not None:
            manifest = manifest._with_table(table)
        vars(manifest)["_stated_fingerprint"] = data.get("fingerprint")
        manifest._totals().check_stated(data, "records")
        return manifest

    def _format_options(self) -> FormatOptions:
        """Return the options that its rows were counted with, and so must be read with."""
        return FormatOptions.from_stored(self.selection or {})

    def _seek_path(self) -> str | None:
        """Return the absolute path or the URL of the seek file that a loaded manifest names."""
        if not self.seek_points or self._seek_files:
            return None
        file = self._file or os.path.abspath("manifest")
        # The manifest may be a link, or have been renamed together with its seek file.
        places = (file, os.path.realpath(file)) if os.path.islink(file) else (file,)
        paths = [os.path.join(os.path.dirname(place), self.seek_points) for place in places]
        return next(filter(os.path.exists, [*paths, f"{file}.seek"]), paths[0])

    def _was_edited(self) -> bool:
        """Return whether the fingerprint that its file states differs from that of its records."""
        stated = vars(self).get("_stated_fingerprint")
        return stated is not None and stated != self.fingerprint

    def _with_table(self, table: Table) -> "ShardManifest":
        """Return a copy of this manifest that has the records of `table`."""
        others = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "records"}
        manifest = type(self)([], **others)
        vars(manifest)["_native_table"] = table
        del manifest.records
        return manifest

    def _lazy_table(self) -> Table | None:
        """Return the native table, or None once the records are a Python list."""
        table: Table | None = vars(self).get("_native_table")
        return None if "records" in vars(self) else table

    def _table(self, *, whole: bool = False) -> Table:
        """Return the records as a table. It may lack `metadata` and `extra` unless `whole`."""
        table = self._lazy_table()
        return from_records(self.records, whole=whole) if table is None else table

    def _records_at(self, rows: Sequence[int]) -> list[ShardRecord]:
        """Return the records at these indexes, without making objects of the others."""
        table = self._lazy_table()
        return [self.records[n] for n in rows] if table is None else to_records(table.take(rows))

    def _totals(self) -> ShardTotals:
        if (table := self._lazy_table()) is not None:
            return ShardTotals.of_table(table)
        counts = [record.row_count for record in self.records if record.role != COMPANION]
        rows = None if None in counts else sum(filter(None, counts))
        return ShardTotals(len(self.records), sum(r.size_bytes for r in self.records), rows)

    def _header(self) -> dict[str, Any]:
        """Return all the keys of its file but `records`."""
        keys = ("root", "selection", "schemas", "part", "missing", "count_version", "seek_points")
        optional, table = {key: getattr(self, key) for key in keys}, self._table()
        optional["companion_count"] = self.count_version and len(table.companion_rows())
        has_tokens = self.count_version is not None and bool(table.rows_with_field("token_count"))
        return {
            **self.extra,
            **{key: value for key, value in optional.items() if value},
            **({"total_tokens": self.total_tokens} if has_tokens else {}),
            **self._totals()._asdict(),
            "schema_version": self.schema_version,
            "fingerprint": table.fingerprint(),
        }


def version_for(table: Table) -> str:
    """Return the `schema_version` of a manifest with these records."""
    return BLAKE3_SCHEMA_VERSION if table.totals()["without_sha256"] else SCHEMA_VERSION


def digests_of(table: Table) -> list[str]:
    """Return the digests that every record has, the faster first."""
    totals = table.totals()
    missing = {"blake3": totals["without_blake3"], "sha256": totals["without_sha256"]}
    return [name for name, count in missing.items() if not count]


def _parse_records(items: Iterable[Any]) -> list[ShardRecord]:
    records: list[ShardRecord] = []
    try:
        for item in items:
            records.append(ShardRecord.from_dict(item))
    except FormatError as error:
        raise FormatError(f"record {len(records) + 1}: {error}") from None
    return records


def require_manifest(value: object) -> None:
    """Raise `TypeError` for anything else, which is most often the manifest's path."""
    if not isinstance(value, ShardManifest):
        kind = type(value).__name__
        raise TypeError(f"expected a ShardManifest, as from load_manifest, not {kind}")


def describe_missing(missing: Sequence[MissingFile]) -> str:
    """Name the first few missing files in one line."""
    shown = ", ".join(each["path"] for each in missing[:5])
    more = f" and {len(missing) - 5:,} more" if missing[5:] else ""
    owners = {each["expected_by"] for each in missing}
    others = " and others" if len(owners) > 1 else ""
    return f"missing: {shown}{more} (expected by {missing[0]['expected_by']}{others})"
