"""A reader for each format of shard."""
