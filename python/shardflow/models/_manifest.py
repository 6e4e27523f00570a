"""A manifest and its records."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from shardflow.errors import FormatError

__all__ = ["SCHEMA_VERSION", "ShardManifest", "ShardRecord"]

SCHEMA_VERSION = "shardflow.manifest.v1"

_NULL = type(None)
_TYPE_NAMES = {str: "text", int: "a whole number", dict: "an object", list: "a list"}
_RECORD_TYPES: dict[str, tuple[type, ...]] = {
    "path": (str,),
    "size_bytes": (int,),
    "sha256": (str,),
    "row_count": (int, _NULL),
    "media_type": (str, _NULL),
    "metadata": (dict, _NULL),
    "compression": (str, _NULL),
    "problem": (dict, _NULL),
    "schema_id": (str, _NULL),
}
_RECORD_KEYS = {*_RECORD_TYPES, "shard_id"}
_MANIFEST_TYPES: dict[str, tuple[type, ...]] = {
    "records": (list,),
    "schema_version": (str, _NULL),
    "root": (str, _NULL),
    "selection": (dict, _NULL),
    "schemas": (dict, _NULL),
}
_TOTALS = ("shard_count", "total_size_bytes", "total_rows")
_MANIFEST_KEYS = {*_MANIFEST_TYPES, *_TOTALS, "fingerprint"}


@dataclass(frozen=True, slots=True)
class ShardRecord:
    """One file. `extra` holds keys that this version does not know, so that they survive."""

    path: str
    size_bytes: int
    sha256: str
    row_count: int | None = None
    media_type: str = "application/octet-stream"
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    _: KW_ONLY
    compression: str | None = None
    problem: dict[str, str] | None = field(default=None, hash=False)
    schema_id: str | None = None
    extra: dict[str, Any] | None = field(default=None, hash=False)

    @property
    def shard_id(self) -> str:
        """The first 16 hex digits of the digest. Identical files share it."""
        return self.sha256[:16]

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "path": self.path,
            "size_bytes": self.size_bytes,
            "sha256": self.sha256,
            "shard_id": self.shard_id,
            "row_count": self.row_count,
            "media_type": self.media_type,
            "metadata": dict(self.metadata),
        }
        if self.compression is not None:
            data["compression"] = self.compression
        if self.problem is not None:
            data["problem"] = dict(self.problem)
        if self.schema_id is not None:
            data["schema_id"] = self.schema_id
        return {**self.extra, **data} if self.extra else data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ShardRecord":
        """Raise `FormatError` if a field is missing or of the wrong type."""
        _require_types(data, _RECORD_TYPES)
        problem = data.get("problem")
        if problem is not None:
            _require_types(problem, {"kind": (str,), "detail": (str,)}, "problem")
        return cls(
            data["path"],
            data["size_bytes"],
            data["sha256"].lower(),
            data.get("row_count"),
            data.get("media_type") or "application/octet-stream",
            dict(data.get("metadata") or ()),
            compression=data.get("compression"),
            problem=problem,
            schema_id=data.get("schema_id"),
            extra={key: data[key] for key in data.keys() - _RECORD_KEYS} or None,
        )


@dataclass
class ShardManifest:
    """The shards of one revision of a dataset."""

    records: list[ShardRecord]
    schema_version: str = SCHEMA_VERSION
    _: KW_ONLY
    root: str | None = None
    selection: dict[str, Any] | None = field(default=None, compare=False)
    schemas: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)

    def shard_ids(self) -> list[str]:
        return [record.shard_id for record in self.records]

    @property
    def total_size_bytes(self) -> int:
        return sum(record.size_bytes for record in self.records)

    @property
    def total_rows(self) -> int | None:
        """None if any shard's count is."""
        counts = [record.row_count for record in self.records]
        return None if None in counts else sum(filter(None, counts))

    @property
    def fingerprint(self) -> str:
        """One SHA-256 that names this content and layout, wherever the data lies."""
        return _fingerprint(self.records)

    def to_dict(self) -> dict[str, Any]:
        optional = {"root": self.root, "selection": self.selection, "schemas": self.schemas}
        return {
            **self.extra,
            **{key: value for key, value in optional.items() if value},
            **self._totals(),
            "schema_version": self.schema_version,
            "fingerprint": self.fingerprint,
            "records": [record.to_dict() for record in self.records],
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ShardManifest":
        """Raise `FormatError` for anything but a manifest whose totals agree with its records."""
        if not isinstance(data, Mapping) or "records" not in data:
            raise FormatError('not a manifest: it has no "records"')
        _require_types(data, _MANIFEST_TYPES)
        schemas = data.get("schemas") or {}
        for columns in schemas.values():
            for column in columns if isinstance(columns, list) else [None]:
                _require_types(column, {"name": (str,), "type": (str,)}, "a schema's column")
        manifest = cls(
            _records_from(data["records"]),
            data.get("schema_version") or SCHEMA_VERSION,
            root=data.get("root"),
            selection=data.get("selection"),
            schemas=dict(schemas),
            extra={key: data[key] for key in data.keys() - _MANIFEST_KEYS},
        )
        for key, total in manifest._totals().items():
            if data.get(key) not in (None, total):
                raise FormatError(f"{key} is {data[key]!r:.40}, but the records add up to {total}")
        return manifest

    def _totals(self) -> dict[str, int | None]:
        totals = (len(self.records), self.total_size_bytes, self.total_rows)
        return dict(zip(_TOTALS, totals, strict=True))


def _records_from(items: Iterable[Any]) -> list[ShardRecord]:
    records: list[ShardRecord] = []
    try:
        for item in items:
            records.append(ShardRecord.from_dict(item))
    except FormatError as error:
        raise FormatError(f"record {len(records) + 1}: {error}") from None
    return records


def _require_types(data: Any, types: dict[str, tuple[type, ...]], within: str = "") -> None:
    where = f" in {within}" if within else ""
    if not isinstance(data, Mapping):
        raise FormatError(f"{within or 'it'} must be an object")
    for key, allowed in types.items():
        value = data.get(key)
        if type(value) not in allowed and (type(value) is bool or not isinstance(value, allowed)):
            fault = f"must be {_TYPE_NAMES[allowed[0]]}" if key in data else "is missing"
            raise FormatError(f'"{key}"{where} {fault}')


def _fingerprint(records: list[ShardRecord]) -> str:
    from hashlib import sha256

    shared = os.path.commonprefix([record.path for record in records])  # noqa: RUF071
    start = shared.rfind("/") + 1
    lines = sorted(f"{r.path[start:]}\0{r.size_bytes}\0{r.sha256.lower()}\n" for r in records)
    text = "".join(["shardflow.fingerprint.v1\n", *lines])
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
