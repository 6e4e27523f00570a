"""Reads, filters and writes the rows of shards, for pipelines, streams and `head`.

In this package a *batch* is always a `pyarrow.RecordBatch`. Importing pyarrow, NumPy or msgspec is
a large part of a short job, so a module that every job loads imports them inside functions.
"""
