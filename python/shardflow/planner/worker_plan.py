"""`WorkerPlan`, one worker's shards, and its JSON form."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, get_args

from shardflow.errors import FormatError
from shardflow.models import ShardRecord, ShardSlice
from shardflow.models.format_options import FormatOptions
from shardflow.models.manifest import ShardTotals
from shardflow.models.type_checks import NULL, Types, require_types
from shardflow.planner.options import PLAN_VERSION, Remainder, Strategy

_OPTIONAL_KEYS: Types = {
    "strategy": (str, NULL),
    "epoch": (int, NULL),
    "stable": (bool, NULL),
    "batch_size": (int, NULL),
    "remainder": (str, NULL),
    "dropped_rows": (int, NULL),
    "repeated_rows": (int, NULL),
    "cut_shards": (int, NULL),
    "imbalance": (float, int, NULL),
    "fingerprint": (str, NULL),
    "root": (str, NULL),
    "has_headers": (bool, NULL),
    "format_options": (dict, NULL),
    "partitions": (list, NULL),
    "seek_points": (str, NULL),
}
_EXACT_ONLY_KEYS = ("dropped_rows", "repeated_rows", "cut_shards")


@dataclass(frozen=True)
class WorkerPlan:
    """The shards that one worker should read, and the arguments that they were planned with.

    Attributes:
        seed: The seed that the plan was made with.
        worker_count: How many workers share the job.
        worker_id: The number of this worker, counted from 0.
        records: This worker's shards, in the order to read them. With the strategy `"exact"`, each
            is a `ShardSlice`.
        strategy: How the work was divided. `build_worker_plan` describes the strategies.
        epoch: The epoch that the plan is for.
        stable: Whether all the work was divided before the finished work was left out.
        batch_size: The number of rows in a batch, if the plan was made of whole batches.
        remainder: `"drop"` or `"pad"`, if the plan was made of whole batches.
        dropped_rows: How many rows were left out to make whole batches, over all workers.
        repeated_rows: How many rows were repeated to make whole batches, over all workers.
        cut_shards: How many shards were cut into ranges of rows, over all workers.
        imbalance: The busiest worker's load divided by the mean load, so 1.0 is perfectly even. The
            load is in rows for `"rows"` and `"exact"`, and otherwise in bytes.
        fingerprint: The fingerprint of the manifest that the plan was made from.
        root: The folder or URL that the records' paths are relative to. If it is None, use the
            paths as they are.
        has_headers: False if CSV and TSV files were indexed as having no header row.
        format_options: Any other format options that the files were indexed with, such as
            `delimiter`.
        partitions: The `name` and `type` of each column that comes from `key=value` folders.
        seek_points: For an exact plan, the path of the manifest's seek file, if it has one.
    """

    seed: int
    worker_count: int
    worker_id: int
    records: list[ShardRecord]
    _: KW_ONLY
    strategy: Strategy = "shuffle"
    epoch: int = 0
    stable: bool = False
    batch_size: int | None = None
    remainder: Remainder | None = None
    dropped_rows: int = 0
    repeated_rows: int = 0
    cut_shards: int = 0
    imbalance: float | None = field(default=None, compare=False)
    fingerprint: str | None = field(default=None, compare=False)
    root: str | None = None
    has_headers: bool | None = None
    format_options: dict[str, Any] | None = None
    partitions: list[dict[str, str]] | None = None
    seek_points: str | None = field(default=None, compare=False)
    # Where its manifest was read from. The data may lie beside that file.
    _manifest_file: str | None = field(default=None, compare=False, repr=False)
    # Where the seek points are, if its manifest had not been saved.
    _seek_files: tuple[object, ...] = field(default=(), compare=False, repr=False)

    def shard_ids(self) -> list[str]:
        """Return the `shard_id` of each of this worker's records, in order."""
        return [record.shard_id for record in self.records]

    @property
    def total_size_bytes(self) -> int:
        """The total size of this worker's shards. A slice counts as its whole file."""
        return sum(record.size_bytes for record in self.records)

    @property
    def total_rows(self) -> int | None:
        """The number of rows that this worker reads, or None if any shard has no row count."""
        counts = [
            r.row_end - r.row_start if isinstance(r, ShardSlice) else r.row_count
            for r in self.records
        ]
        return None if None in counts else sum(filter(None, counts))

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as a dict with the same keys as its JSON file."""
        shards = [record.to_dict() for record in self.records]
        return self._to_document(shards, self._totals())

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "WorkerPlan":
        """Make a plan from a dict such as `to_dict` returns.

        Raises:
            FormatError: The dict is not a plan, or its totals disagree with its shards.
        """
        if not isinstance(data, Mapping) or "shards" not in data:
            raise FormatError('not a plan: it has no "shards"')
        if (version := data.get("plan_version", PLAN_VERSION)) != PLAN_VERSION:
            raise FormatError(f"its version is {version!r:.60}; this reads {PLAN_VERSION}")
        require_types(data, {"shards": (list,), "worker_count": (int,), "worker_id": (int,)})
        require_types(data, _OPTIONAL_KEYS)
        if type(data.get("seed")) is not int:  # only the seed may exceed 63 bits
            require_types(data, {"seed": (int,)})
        if not 0 <= data["worker_id"] < data["worker_count"]:
            raise FormatError(f"there is no worker {data['worker_id']} of {data['worker_count']}")
        for key, names in (("strategy", Strategy), ("remainder", Remainder)):
            if data.get(key) not in (None, *get_args(names)):
                raise FormatError(f"unknown {key} {data[key]!r:.40}")

        FormatOptions.from_stored(data.get("format_options") or {})
        for column in data.get("partitions") or ():
            require_types(column, {"name": (str,), "type": (str,)}, "a partition")
            if column["type"] not in ("int64", "string"):
                raise FormatError(f"a partition has the unknown type {column['type']!r:.40}")

        # In other plans, a key such as `row_start` is the user's own.
        kind = ShardSlice if data.get("strategy") == "exact" else ShardRecord
        records: list[ShardRecord] = []
        try:
            for shard in data["shards"]:
                records.append(kind.from_dict(shard))
        except FormatError as error:
            raise FormatError(f"shard {len(records) + 1}: {error}") from None
        stated = {key: data[key] for key in _OPTIONAL_KEYS if data.get(key) is not None}
        plan = cls(data["seed"], data["worker_count"], data["worker_id"], records, **stated)
        plan._totals().check_stated(data, "shards")
        return plan

    def _format_options(self) -> FormatOptions:
        return FormatOptions.from_stored(
            {"header": self.has_headers, **(self.format_options or {})}
        )

    def _totals(self) -> ShardTotals:
        return ShardTotals(len(self.records), self.total_size_bytes, self.total_rows)

    def _to_document(self, shards: object, totals: ShardTotals) -> dict[str, Any]:
        """Return the plan's JSON keys. `shards` is a list of dictionaries, or a native table."""
        keys = (
            key for key in _OPTIONAL_KEYS if self.strategy == "exact" or key not in _EXACT_ONLY_KEYS
        )
        return {
            "seed": self.seed,
            "worker_count": self.worker_count,
            "worker_id": self.worker_id,
            **totals._asdict(),
            "shards": shards,
            "plan_version": PLAN_VERSION,
            **{key: value for key in keys if (value := getattr(self, key)) is not None},
        }
