"""Scans objects in a store, and files or objects on a cluster's nodes.

`driver` decides what to read and collects the results. `objects` hands objects to the extension,
in this process or, through `batches`, on many nodes. `reported` takes a store's word instead.
"""
