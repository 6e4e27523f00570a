"""A reader for each format of shard. `registry` lists them, and says how to add one."""
