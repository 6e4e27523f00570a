"""Refuses a mistyped name in `columns`, which would otherwise just be absent from every row."""

import contextlib
import difflib
import warnings
from collections.abc import Sequence

from shardflow._rows.expr.column_paths import describe_absent
from shardflow.errors import InputError, ShardflowError, ShardflowWarning
from shardflow.stream._shards import StreamShards

# Of each source's shards that have no schema, this many are sampled, and one of each format.
_SAMPLED_SHARDS = 8
# `index --deep` records no more keys than this, so such a schema may be incomplete.
_MAX_RECORDED_KEYS = 1000


def require_columns(columns: Sequence[str], sources: Sequence[StreamShards]) -> None:
    """Raise if a column is in no schema or, where there are none, seems to be mistyped.

    JSON Lines has no schema, and a key may be in only its last row. So a key that a sample lacks
    gets only a warning, unless the sample has none of the others either, or has a similar one.
    """
    known: dict[str, None] = {}
    unknown: list[tuple[StreamShards, int]] = []
    for source in sources:
        schemas, others = source.schemas_and_other_shards(_MAX_RECORDED_KEYS)
        known.update(dict.fromkeys(schemas))
        kinds = source.kinds()
        sample = {kinds[shard]: shard for shard in others}.values()
        spread = others[:: -(-len(others) // _SAMPLED_SHARDS) or 1]
        unknown += [(source, shard) for shard in dict.fromkeys([*spread, *sample])]
    is_sampled = False
    for source, shard in unknown:
        if known.keys() >= set(columns):
            return
        # A shard that cannot be read fails when its turn comes, and in the rank that has it.
        with contextlib.suppress(ShardflowError, OSError):
            rows = source.first_rows(shard)
            known.update((key, None) for row in rows if isinstance(row, dict) for key in row)
            is_sampled = True
    if not known or (unknown and not is_sampled):
        return

    unwanted = [name.casefold() for name in known if name not in columns]
    for name in (name for name in columns if name not in known):
        if not unknown:
            raise InputError(f"no shard has a column {describe_absent(name, known)}")
        message = (
            f"the shards' first rows have no column {describe_absent(name, known)}; if only a few "
            "rows have it, index with --deep, or choose the keys with transform="
        )
        if known.keys().isdisjoint(columns) or difflib.get_close_matches(name.casefold(), unwanted):
            raise InputError(message)
        warnings.warn(message, ShardflowWarning, stacklevel=2)
