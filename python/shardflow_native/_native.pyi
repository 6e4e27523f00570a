from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Literal, TypeAlias, final

from typing_extensions import Buffer

_Path: TypeAlias = str | PathLike[str]
_Reasons: TypeAlias = list[tuple[str, str]]

_DEBUG_BUILD: bool

@final
class ScanResult:
    """What one read of a shard showed. If `error` is set, all else but `path` is None."""

    @property
    def path(self) -> str: ...
    @property
    def size_bytes(self) -> int | None: ...
    @property
    def sha256(self) -> str | None:
        """The digest of the stored bytes, in lower-case hex."""

    @property
    def blake3(self) -> str | None:
        """None, as SHA-256 is the only hash that can be asked for."""

    @property
    def row_count(self) -> int | None:
        """None if the format has no rows, the shard is damaged, or `rows` was false."""

    @property
    def media_type(self) -> str | None:
        """The type of the content, inside any compression."""

    @property
    def compression(self) -> str | None:
        """`gzip`, `zstd`, `xz`, `bzip2`, `lz4` or None."""

    @property
    def schema(self) -> tuple[tuple[str, str], ...] | None:
        """The name and type of each top-level column of Parquet, Arrow, CSV and TSV."""

    @property
    def problem(self) -> dict[str, str] | None:
        """`kind` and `detail`, if the shard was read but cannot be trusted."""

    @property
    def note(self) -> str | None:
        """A choice made in counting, such as a title row skipped, that a user should hear of."""

    @property
    def error(self) -> OSError | None:
        """Why the file could not be read, or that it changed while it was."""

@final
class ParquetFooter:
    @property
    def num_rows(self) -> int:
        """The sum over the row groups."""

    @property
    def row_groups(self) -> int:
        """The number of row groups."""

    @property
    def columns(self) -> list[str]:
        """The names of the top-level columns."""

@final
class Scanner:
    """Scans a stream as `scan` would a file called `name`. Use it from one thread at a time."""

    def __new__(
        cls,
        name: _Path,
        *,
        hash: Literal["sha256"] = "sha256",
        rows: bool = True,
        deep: bool = False,
        header: bool = True,
    ) -> Scanner: ...
    def update(self, buffer: Buffer) -> None:
        """Take the next bytes. Any contiguous buffer will do; `bytes` is not copied."""

    def finish(self) -> ScanResult:
        """End the stream. After this, either method raises ValueError."""

def scan(
    paths: Iterable[_Path],
    *,
    hash: Literal["sha256"] = "sha256",
    rows: bool = True,
    threads: int | None = None,
    io: Literal["auto", "mmap", "read"] = "auto",
    progress: Callable[[int, int], object] | None = None,
    io_depth: int | None = None,
    deep: bool = False,
    header: bool = True,
) -> list[ScanResult]:
    """Hash and count each file in one read, and return the results in input order.

    Pass many files at once: the speed comes from hashing several on each core.

    Args:
        paths: Regular files. One that cannot be read gets an `error` and spares the rest.
        hash: The digest to compute.
        rows: False to hash without decompressing or counting.
        threads: The most threads that compute at once; by default, the cores allowed.
        io: `auto` maps large files on local disks and reads the rest.
        progress: Called on this thread with bytes done and bytes in all, about twenty times a
            second and once at the end. An exception from it stops the scan.
        io_depth: The most threads that wait on storage at once; by default `threads`, and at
            least 16 on network and FUSE file systems.
        deep: Also check that every JSON line parses.
        header: False if CSV and TSV files have no header row.
    """

def sha256_file(path: _Path) -> str:
    """Return one file's SHA-256 in hex, or raise OSError."""

def count_newlines(path: _Path) -> int:
    """Return the number of LF bytes, as `wc -l` does, or raise OSError."""

def parquet_footer(path: _Path) -> ParquetFooter:
    """Read only the footer. Raise ValueError if it is missing, damaged or encrypted."""

def kernels() -> list[str]:
    """Return the SHA-256 kernels that this CPU can run. `SHARDFLOW_KERNEL=name` forces one."""

def _gears() -> list[tuple[str, int, float]]:
    """Return the kernel, lanes and GB/s of each width in use, narrowest first."""

def _default_threads() -> int: ...
def _walk(
    roots: Sequence[tuple[str, Sequence[str], Sequence[str], Sequence[str]]],
    threads: int | None,
    io_depth: int | None,
) -> tuple[list[str], _Reasons, _Reasons]:
    """List each (folder, patterns, include, exclude); return files, skipped and unreadable."""

def _admit(paths: Sequence[str], include: Sequence[str], exclude: Sequence[str]) -> list[bool]:
    """Return whether each relative path passes the filters."""
