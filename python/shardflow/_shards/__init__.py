"""Finds and reads shards, for indexing and for verifying."""
