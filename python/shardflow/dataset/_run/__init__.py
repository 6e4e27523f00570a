"""Compiles a pipeline into stages, and runs them.

The *driver* is the process that called `execute`. It cuts the operations into *stages* at each
shuffle, reduction, join and write. A *task* runs one shard of one stage in a worker: an *opener*
makes the shard's first chunks, the stage's *steps* transform them, and a *sink* consumes them.
"""
