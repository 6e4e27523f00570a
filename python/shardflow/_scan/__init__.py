"""Finds shards, and hashes and counts them, for `index` and `verify`.

A *stored* path is spelled as a manifest has it: in UTF-8, and usually relative to a *base*, which
is a folder or a URL. A *local* path is one that this process can open.
"""
