"""Finds shards, and hashes and counts them, for `index` and `verify`."""
