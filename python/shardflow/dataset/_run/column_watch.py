"""Finds the mistakes about columns that only the records of a whole stage can show.

Each task notes which of the named columns its rows had. The driver raises once all the shards of
the stage have run, if some had rows and none had the column.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, NativeColumns, is_batch
from shardflow._rows.expr.column_paths import describe_absent, paths_of
from shardflow._rows.values.types import Map
from shardflow.dataset._plan.ops import WatchColumnsOp
from shardflow.errors import InputError

# A key is a kind, a watch's number and a column's name, with colons between. For the kind `column`,
# the value is None if the column may be there, and otherwise some of the names that the rows had.
# For `clash`, see `note_clash`. A shard with no rows adds no entry.
ColumnSightings = dict[str, list[str] | None]

_MAX_OTHER_NAMES = 50


def watch_columns(op: WatchColumnsOp, chunks: Chunks, sightings: ColumnSightings) -> Chunks:
    """Pass the chunks on. Once every column has been seen, their rows are not looked at."""
    absent = set(op.names)
    others: dict[str, None] | None = None

    def see(record_or_schema: Any) -> None:
        nonlocal others
        if others is None:
            # A later step may stop reading, so nothing is known to be absent until the end.
            sightings.update(dict.fromkeys(f"column:{op.number}:{name}" for name in op.names))
            others = {}
        found = paths_of(record_or_schema, absent)
        absent.difference_update(found)
        if len(others) < _MAX_OTHER_NAMES:
            others.update(dict.fromkeys(sorted(found)[:_MAX_OTHER_NAMES]))

    def watching(items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if absent:
                see(item if isinstance(item, dict) else dict.fromkeys(op.names, Map()))
            yield item

    for chunk in chunks:
        if is_batch(chunk.rows):
            if absent and (chunk.rows.num_columns or chunk.rows.num_rows):
                see(chunk.rows.schema)
        elif isinstance(chunk.rows, NativeColumns):
            see(chunk.rows.columns)
        elif absent:
            chunk = Chunk(watching(chunk.rows), chunk.path, chunk.earlier_schema)
        yield chunk
    if others is not None:
        sightings.update({f"column:{op.number}:{name}": list(others) for name in absent})


def add_sightings(total: ColumnSightings, sightings: ColumnSightings) -> None:
    for key, others in sightings.items():
        known = total.get(key, [])
        if others is None or known is None:
            total[key] = None
        else:
            total[key] = list(dict.fromkeys(known + others))[:_MAX_OTHER_NAMES]


def note_clash(sightings: ColumnSightings, number: int, name: str, is_taken: bool) -> None:
    """Note whether a join's left records have a column of the same name as one of the right's."""
    add_sightings(sightings, {f"clash:{number}:{name}": [str(is_taken)]})


def require_sighted(total: ColumnSightings) -> None:
    for key, seen in sorted(total.items()):
        kind, _, name = key.split(":", 2)
        if kind == "column" and seen is not None:
            raise InputError(f"no record has a column {describe_absent(name, seen)}")
        if kind == "clash" and len(seen or ()) > 1:
            raise InputError(
                f"a join's right side has a column {name!r}, and so have only some records of its "
                "left side, so their values could not be told apart; drop or rename one of them"
            )
