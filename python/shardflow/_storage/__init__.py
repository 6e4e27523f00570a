"""Reads and writes files, on local disks and in object stores.

`registry.store_for` gives the `Store` of any path or URL. `remote` has the stores behind URLs.
"""
