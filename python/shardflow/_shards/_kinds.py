"""Tells shards from what lies beside them."""

from shardflow.models._record import OTHER_MEDIA_TYPE, ShardRecord


def is_shard(record: ShardRecord) -> bool:
    """False for a card, a marker or a document such as `dataset_info.json`. True if damaged."""
    is_other = record.media_type in (OTHER_MEDIA_TYPE, "application/json")
    return record.row_count is not None or bool(record.problem) or not is_other
