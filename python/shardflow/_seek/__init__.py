"""Seek points, which let a reader start anywhere in a shard and check what it reads.

The *seek file* lies beside a manifest, and has an *entry* for each shard. An entry has a checksum
for each *page* of the stored bytes, *points* at which decompression can begin, and *marks* at which
rows begin. A scan writes entries to a *spool*. `docs/formats/seek.md` specifies the format.
"""
