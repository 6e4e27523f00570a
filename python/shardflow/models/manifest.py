"""The shards of one revision of a dataset."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any

from shardflow.errors import FormatError
from shardflow.models.record import ShardRecord
from shardflow.models.table import Table, from_records, to_records
from shardflow.models.type_checks import NULL, Types, require_types

SCHEMA_VERSION = "shardflow.manifest.v1"
# The same format, but with no SHA-256, which ShardFlow ML 0.1.1 could not read.
BLAKE3_SCHEMA_VERSION = "shardflow.manifest.blake3.v1"

_TYPES: Types = {
    "records": (list,),
    "schema_version": (str, NULL),
    "root": (str, NULL),
    "selection": (dict, NULL),
    "schemas": (dict, NULL),
    "part": (dict, NULL),
}
_TOTALS = ("shard_count", "total_size_bytes", "total_rows")
_KEYS = {*_TYPES, *_TOTALS, "fingerprint"}


@dataclass
class ShardManifest:
    """The shards of one revision of a dataset.

    One that was loaded or built keeps its records as columns until `records` is first used, so
    saving, summarising, verifying and comparing make no object for each.
    """

    records: list[ShardRecord]
    schema_version: str = SCHEMA_VERSION
    _: KW_ONLY
    root: str | None = None
    selection: dict[str, Any] | None = field(default=None, compare=False)
    schemas: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    part: dict[str, Any] | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    # The absolute path or the URL that it was read from, beside which its data may lie.
    _file: str | None = field(default=None, compare=False, repr=False)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            state = self.__dict__
            if name == "records":
                # The list may change from now on, so the columns must go. Threads may race here.
                if (columns := state.get("_columns")) is not None:
                    state.setdefault("records", to_records(columns))
                    state.pop("_columns", None)
                if "records" in state:
                    return state["records"]
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return {"records": self.records} | {k: v for k, v in vars(self).items() if k != "_columns"}

    def shard_ids(self) -> list[str]:
        columns = self._unopened()
        return [r.shard_id for r in self.records] if columns is None else columns.column("shard_id")

    @property
    def total_size_bytes(self) -> int:
        return self._totals()[1]

    @property
    def total_rows(self) -> int | None:
        """None if any shard's count is."""
        return self._totals()[2]

    @property
    def fingerprint(self) -> str:
        """One SHA-256 that names this content and layout, wherever the data lies."""
        return self._table().fingerprint()

    def to_dict(self) -> dict[str, Any]:
        return {**self._header(), "records": [record.to_dict() for record in self.records]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ShardManifest":
        """Raise `FormatError` for anything but a manifest whose totals agree with its records."""
        if not isinstance(data, Mapping) or "records" not in data:
            raise FormatError('not a manifest: it has no "records"')
        return cls._from_parts(data, None)

    @classmethod
    def _from_parts(cls, data: Mapping[str, Any], columns: Table | None) -> "ShardManifest":
        require_types(data, _TYPES)
        schemas = data.get("schemas") or {}
        for listed in schemas.values():
            for column in listed if isinstance(listed, list) else [None]:
                require_types(column, {"name": (str,), "type": (str,)}, "a schema's column")
        if data.get("part") is not None:
            require_types(data["part"], {"index": (int,), "count": (int,)}, "part")
        manifest = cls(
            _records_from(data["records"]),
            data.get("schema_version") or SCHEMA_VERSION,
            root=data.get("root"),
            selection=data.get("selection"),
            schemas=dict(schemas),
            part=data.get("part"),
            extra={key: data[key] for key in data.keys() - _KEYS},
        )
        if columns is not None:
            manifest = manifest._holding(columns)
        vars(manifest)["_stated_fingerprint"] = data.get("fingerprint")
        for key, total in zip(_TOTALS, manifest._totals(), strict=True):
            if data.get(key) not in (None, total):
                raise FormatError(f"{key} is {data[key]!r:.40}, but the records add up to {total}")
        return manifest

    def _has_headers(self) -> bool:
        """Return whether its tables were counted as having a header row."""
        return (self.selection or {}).get("header") is not False

    def _was_edited(self) -> bool:
        """Return whether its file's fingerprint is not that of its records."""
        stated = vars(self).get("_stated_fingerprint")
        return stated is not None and stated != self.fingerprint

    def _holding(self, columns: Table) -> "ShardManifest":
        """Return a manifest with these records, and all else from this one."""
        others = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "records"}
        manifest = type(self)([], **others)
        vars(manifest)["_columns"] = columns
        del manifest.records
        return manifest

    def _unopened(self) -> Table | None:
        columns: Table | None = vars(self).get("_columns")
        return None if "records" in vars(self) else columns

    def _table(self, *, whole: bool = False) -> Table:
        columns = self._unopened()
        return from_records(self.records, whole=whole) if columns is None else columns

    def _at(self, rows: Sequence[int]) -> list[ShardRecord]:
        columns = self._unopened()
        return (
            [self.records[n] for n in rows] if columns is None else to_records(columns.take(rows))
        )

    def _totals(self) -> tuple[int, int, int | None]:
        if (columns := self._unopened()) is not None:
            totals = columns.totals()
            rows = None if totals["without_rows"] else totals["known_rows"]
            return len(columns), totals["size_bytes"], rows
        counts = [record.row_count for record in self.records]
        rows = None if None in counts else sum(filter(None, counts))
        return len(self.records), sum(record.size_bytes for record in self.records), rows

    def _header(self) -> dict[str, Any]:
        """Return all keys but `records`."""
        optional = {key: getattr(self, key) for key in ("root", "selection", "schemas", "part")}
        return {
            **self.extra,
            **{key: value for key, value in optional.items() if value},
            **dict(zip(_TOTALS, self._totals(), strict=True)),
            "schema_version": self.schema_version,
            "fingerprint": self.fingerprint,
        }


def version_for(table: Table) -> str:
    return BLAKE3_SCHEMA_VERSION if table.totals()["without_sha256"] else SCHEMA_VERSION


def digests_of(table: Table) -> list[str]:
    """Return the digests that every record has, the faster first."""
    totals = table.totals()
    return [name for name in ("blake3", "sha256") if not totals[f"without_{name}"]]


def _records_from(items: Iterable[Any]) -> list[ShardRecord]:
    records: list[ShardRecord] = []
    try:
        for item in items:
            records.append(ShardRecord.from_dict(item))
    except FormatError as error:
        raise FormatError(f"record {len(records) + 1}: {error}") from None
    return records
