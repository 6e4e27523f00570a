"""The whole Rust extension, including the names that `shardflow_native` does not make public."""

from shardflow_native._native import *  # noqa: F403
