"""Reads WebDataset tar archives. Consecutive files that share a key form one sample."""

import itertools
import tarfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.shard import OpenShard


class _SampleFile(NamedTuple):
    """A file named `d/a.seg.png` has the key `d/a` and the suffix `seg.png`, in lower case."""

    key: str
    suffix: str
    member: tarfile.TarInfo


def read_samples(shard: OpenShard) -> Iterator[Rows]:
    request, position = shard.request, shard.position
    with (
        shard.translating_errors(tarfile.TarError, ValueError),
        tarfile.open(fileobj=shard.stream, mode="r|", encoding="utf-8") as archive,
    ):
        for key, files in itertools.groupby(_sample_files(archive), lambda file: file.key):
            if request.is_done(position):
                return
            if request.overlap(position, 1):
                sample: dict[str, Any] = {"__key__": key}
                for _, suffix, member in files:
                    if suffix in sample:
                        raise request.fault(f"the sample {key} has two files that end in .{suffix}")
                    content = archive.extractfile(member)
                    sample[suffix] = content.read() if content else b""
                yield [sample]
            position += 1
    shard.finish(position)


def _sample_files(archive: tarfile.TarFile) -> Iterator[_SampleFile]:
    """Yield the files that belong to samples, by the same rule as `index` counts them."""
    while member := archive.next():
        # tarfile would otherwise keep every header in memory.
        archive.members.clear()  # type: ignore[attr-defined]
        folder, slash, name = member.name.rpartition("/")
        stem, dot, suffix = name.partition(".")
        root = member.name.partition("/")[0]
        is_metadata = len(root) >= 4 and root.startswith("__") and root.endswith("__")
        if member.isreg() and stem and dot and not is_metadata:
            yield _SampleFile(folder + slash + stem, suffix.lower(), member)
