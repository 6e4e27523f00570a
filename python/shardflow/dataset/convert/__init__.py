"""The `convert` command's pipeline, which rewrites files as shards of even size."""
