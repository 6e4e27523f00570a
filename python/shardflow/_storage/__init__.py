"""Paths, URLs, storage options and atomic writes, on disks and in object stores."""
