"""`ShardRecord`, one file in a manifest, and `ShardSlice`, a range of a file's rows."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from shardflow.errors import FormatError
from shardflow.models.type_checks import NULL, Types, require_types

OTHER_MEDIA_TYPE = "application/octet-stream"
# The `role` of a file that describes the data, such as a README.
COMPANION = "companion"
# The kind of problem of a file that is sound in itself, but not what its folder's listing says.
INCONSISTENT = "inconsistent"

_TYPES: Types = {
    "path": (str,),
    "size_bytes": (int,),
    "sha256": (str, NULL),
    "blake3": (str, NULL),
    "row_count": (int, NULL),
    "media_type": (str, NULL),
    "metadata": (dict, NULL),
    "compression": (str, NULL),
    "problem": (dict, NULL),
    "schema_id": (str, NULL),
}
# These keys are left out of a file where they are None. The types of the last three are not
# checked, as a user may have given an older manifest such keys. Only our values have a meaning.
OPTIONAL_KEYS = ("compression", "schema_id", "role", "token_count", "table_format")
RECORD_KEYS = {*_TYPES, *OPTIONAL_KEYS, "shard_id"}
TABLE_FORMATS = ("delta", "iceberg", "hudi")

_SLICE_KEYS = {"row_start", "row_end", "repeated"}
_SLICE_TYPES: Types = {"row_start": (int,), "row_end": (int,), "row_count": (int,)}


@dataclass(frozen=True)
class ShardRecord:
    """One file in a manifest.

    `sha256` is None only if `blake3` alone was asked for. `role` is `companion` for a file that
    describes the data, and None for a shard. `extra` holds the keys that this version does not
    know, so that saving the record does not lose them.
    """

    path: str
    size_bytes: int
    sha256: str | None
    row_count: int | None = None
    media_type: str = OTHER_MEDIA_TYPE
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    _: KW_ONLY
    blake3: str | None = None
    compression: str | None = None
    problem: dict[str, str] | None = field(default=None, hash=False)
    schema_id: str | None = None
    role: str | None = None
    token_count: int | None = None
    table_format: str | None = None
    extra: dict[str, Any] | None = field(default=None, hash=False)

    @property
    def shard_id(self) -> str:
        """The first 16 hex digits of the SHA-256, or else the BLAKE3. Identical files share it."""
        return (self.sha256 or self.blake3 or "")[:16]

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
        if self.sha256 is None:
            del data["sha256"]
        if self.blake3 is not None:
            data["blake3"] = self.blake3
        if self.problem is not None:
            data["problem"] = dict(self.problem)
        for key in OPTIONAL_KEYS:
            if (value := getattr(self, key)) is not None:
                data[key] = value
        return {**self.extra, **data} if self.extra else data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ShardRecord":
        """Raise `FormatError` if a field is missing or of the wrong type."""
        require_types(data, _TYPES)
        sha256, blake3, problem = data.get("sha256"), data.get("blake3"), data.get("problem")
        if sha256 is None and blake3 is None:
            require_types(data, {"sha256": (str,)})
        if problem is not None:
            require_types(problem, {"kind": (str,), "detail": (str,)}, "problem")
        return cls(
            data["path"],
            data["size_bytes"],
            sha256 and sha256.lower(),
            data.get("row_count"),
            data.get("media_type") or OTHER_MEDIA_TYPE,
            dict(data.get("metadata") or ()),
            blake3=blake3 and blake3.lower(),
            compression=data.get("compression"),
            problem=problem,
            schema_id=data.get("schema_id"),
            role=data.get("role"),
            token_count=data.get("token_count"),
            table_format=data.get("table_format"),
            extra={key: data[key] for key in data.keys() - RECORD_KEYS} or None,
        )


@dataclass(frozen=True, kw_only=True)
class ShardSlice(ShardRecord):
    """The rows of one file from `row_start` up to, but not including, `row_end`.

    `row_count` is still the whole file's. `repeated` rows are padding, and are in the plan twice.
    """

    row_start: int
    row_end: int
    repeated: bool = False

    def to_dict(self) -> dict[str, Any]:
        data = {**super().to_dict(), "row_start": self.row_start, "row_end": self.row_end}
        data.pop("repeated", None)
        return {**data, "repeated": True} if self.repeated else data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ShardSlice":
        """Raise `FormatError` also for a range that is not within the file."""
        require_types(data, _SLICE_TYPES)
        start, end, count = data["row_start"], data["row_end"], data["row_count"]
        if not 0 <= start <= end <= count:
            raise FormatError(f"rows {start} to {end} are not within the shard's {count}")
        record = ShardRecord.from_dict({key: data[key] for key in data.keys() - _SLICE_KEYS})
        return slice_of(record, start, end, data.get("repeated") is True)


def slice_of(record: ShardRecord, start: int, end: int, repeated: bool) -> ShardSlice:
    # The constructor of a frozen dataclass would take several times as long.
    part = object.__new__(ShardSlice)
    vars(part).update(vars(record), row_start=start, row_end=end, repeated=repeated)
    return part


def is_shard(record: ShardRecord) -> bool:
    """Return whether a file is a shard in a format that has rows. A damaged one counts."""
    if record.role == COMPANION:
        return False
    is_other = record.media_type in (OTHER_MEDIA_TYPE, "application/json")
    return record.row_count is not None or bool(record.problem) or not is_other
