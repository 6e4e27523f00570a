"""WebDataset samples in a tar archive."""

import itertools
import tarfile
from collections.abc import Iterator
from typing import Any

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.opening import OpenShard


def read_samples(shard: OpenShard) -> Iterator[Rows]:
    request, position = shard.request, 0
    with (
        shard.blaming(tarfile.TarError, ValueError),
        tarfile.open(fileobj=shard.stream, mode="r|", encoding="utf-8") as archive,
    ):
        for key, members in itertools.groupby(_members(archive), lambda member: member[0]):
            if request.is_done(position):
                return
            if request.overlap(position, 1):
                sample: dict[str, Any] = {"__key__": key}
                for _, suffix, member in members:
                    if suffix in sample:
                        raise request.fault(f"the sample {key} has two files that end in .{suffix}")
                    content = archive.extractfile(member)
                    sample[suffix] = content.read() if content else b""
                yield [sample]
            position += 1
    shard.finish(position)


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    """Yield each file's key and suffix. The rule is the native counter's, which checks the sum."""
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        folder, slash, name = member.name.rpartition("/")
        top, (stem, dot, suffix) = member.name.partition("/")[0], name.partition(".")
        is_metadata = len(top) >= 4 and top.startswith("__") and top.endswith("__")
        if member.isreg() and stem and dot and not is_metadata:
            yield folder + slash + stem, suffix, member
