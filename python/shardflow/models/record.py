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
    """What a manifest knows about one file. A record is immutable.

    Most files are *shards*, which hold data. A *companion* is a file that only describes the data,
    such as a README. Companions are hashed and verified, but never planned or read for rows.

    Attributes:
        path: Where the file is, relative to the manifest's `root` if it has one.
        size_bytes: The size of the file as it is stored.
        sha256: The SHA-256 of the stored bytes, in hex. It is None if only BLAKE3 was asked for.
        row_count: The number of rows. It is None if they were not counted, as in a damaged file or
            a format that has no rows.
        media_type: The format inside any compression, such as `application/x-ndjson`.
        metadata: Your own keys and values.
        blake3: The BLAKE3 of the stored bytes, in hex, if it was asked for.
        compression: `gzip`, `zstd`, `xz`, `bzip2` or `lz4` if the whole file is compressed.
        problem: If something is wrong with the file, a dict with the `kind` of problem and a
            `detail` that explains it.
        schema_id: The key of this file's columns in the manifest's `schemas`, if they are known.
        role: `"companion"` for a companion, and None for a shard.
        token_count: The number of tokens, if this is a token file.
        table_format: `delta`, `iceberg` or `hudi`, if this is a data file of such a table.
        extra: Any other keys that the record had in its file. They are saved again unchanged.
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
        """A short name for the content: the first 16 hex digits of its digest.

        The digest is the SHA-256 if there is one, and otherwise the BLAKE3. Identical files have
        the same id.
        """
        return (self.sha256 or self.blake3 or "")[:16]

    def to_dict(self) -> dict[str, Any]:
        """Return the record as a dict with the same keys as in a manifest's JSON file."""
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
        """Make a record from a dict such as `to_dict` returns.

        Raises:
            FormatError: A field is missing or has the wrong type.
        """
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
    """A range of the rows in one shard. Plans with the strategy `"exact"` are made of these.

    It has all the fields of `ShardRecord`, which still describe the whole file. In particular,
    `row_count` is not the length of the range.

    Attributes:
        row_start: The first row of the range, counted from 0.
        row_end: The row just after the range.
        repeated: True if the slice is padding, which repeats rows that the plan also has elsewhere.
    """

    row_start: int
    row_end: int
    repeated: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the slice as a dict with the same keys as in a plan's JSON file."""
        data = {**super().to_dict(), "row_start": self.row_start, "row_end": self.row_end}
        data.pop("repeated", None)
        return {**data, "repeated": True} if self.repeated else data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ShardSlice":
        """Make a slice from a dict such as `to_dict` returns.

        Raises:
            FormatError: A field is missing or has the wrong type, or the range does not lie within
                the file.
        """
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
