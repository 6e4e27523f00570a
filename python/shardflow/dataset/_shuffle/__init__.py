"""Moves items between shards, through spill files."""
