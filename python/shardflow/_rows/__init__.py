"""Reads, filters and writes the rows of shards, for pipelines, streams and `head`."""
