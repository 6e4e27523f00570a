from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, BinaryIO, Literal, TypeAlias, final

from typing_extensions import Buffer

_Path: TypeAlias = str | PathLike[str]
_Reasons: TypeAlias = list[tuple[str, str]]
_Hash: TypeAlias = Literal["sha256", "blake3", "both"]
# The include and exclude patterns.
_Filters: TypeAlias = tuple[Sequence[str], Sequence[str]]

DEBUG_BUILD: bool
NOT_UTF8: str
VERSION: str
BUILD: str

@final
class ScanResult:
    """What one read of a shard showed. If `error` is set, all else but `path` is None."""

    @property
    def path(self) -> str: ...
    @property
    def size_bytes(self) -> int | None: ...
    @property
    def sha256(self) -> str | None:
        """The SHA-256 of the stored bytes, in lower-case hex, if it was asked for."""

    @property
    def blake3(self) -> str | None:
        """Their BLAKE3, likewise."""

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
        hash: _Hash = "sha256",
        rows: bool = True,
        deep: bool = False,
        header: bool = True,
    ) -> Scanner: ...
    def update(self, buffer: Buffer) -> None:
        """Take the next bytes. Any contiguous buffer will do; `bytes` is not copied."""

    def finish(self) -> ScanResult:
        """End the stream. After this, either method raises ValueError.

        Raises OSError with `errno.ENOMEM` if there was too little memory to count it.
        """

def scan(
    paths: Iterable[_Path],
    *,
    hash: _Hash = "sha256",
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
        hash: The digests to compute. Threads that have no file of their own share a BLAKE3.
        rows: False to hash without decompressing or counting.
        threads: The most threads that compute at once; by default, the cores allowed.
        io: `auto` maps large files on local disks and reads the rest.
        progress: Called on this thread with bytes done and bytes in all, about twenty times a
            second and once at the end. An exception from it stops the scan.
        io_depth: The most threads that wait on storage at once; by default `threads`, and at
            least 32 on network and FUSE file systems.
        deep: Also check that every JSON line parses.
        header: False if CSV and TSV files have no header row.
    """

def sha256_file(path: _Path) -> str:
    """Return one file's SHA-256 in hex, or raise OSError."""

def blake3_file(path: _Path) -> str:
    """Return one file's BLAKE3 in hex, computed on every core, or raise OSError."""

def count_newlines(path: _Path) -> int:
    """Return the number of LF bytes, as `wc -l` does, or raise OSError."""

def parquet_footer(path: _Path) -> ParquetFooter:
    """Read only the footer. Raise ValueError if it is missing, damaged or encrypted."""

def kernels() -> list[str]:
    """Return the SHA-256 kernels that this CPU can run. `SHARDFLOW_KERNEL=name` forces one."""

def kernel_speeds() -> list[tuple[str, int, float]]:
    """Return the kernel, lanes and GB/s of each width in use, narrowest first."""

def default_threads() -> int: ...
def expose_mapped_writes(path: str) -> bool:
    """Make later writes through a memory map change the file's times. False if they will not."""

@final
class Table:
    """Records as columns. Keys other than the path, size, rows and digests are fields, whose values
    are JSON text, or the empty text for none. No method changes a table."""

    def __new__(
        cls,
        paths: Sequence[str],
        sizes: Sequence[int | None],
        rows: Sequence[int | None],
        sha256: Sequence[str | None],
        blake3: Sequence[str | None],
        fields: Mapping[str, Sequence[str]],
    ) -> Table: ...
    @staticmethod
    def of_paths(paths: Sequence[str]) -> Table: ...
    @staticmethod
    def concat(tables: Sequence[Table]) -> Table: ...
    def __len__(self) -> int: ...
    def column(self, name: str) -> list[Any]: ...
    def field_names(self) -> list[str]: ...
    def groups(self, name: str) -> list[tuple[str, int, int]]:
        """Return each of a field's values, how many rows have it, and the first of them."""

    def having(self, name: str) -> list[int]: ...
    def mapped(self, name: str, change: Callable[[str], str]) -> Table:
        """Change a field, with one call for each distinct value."""

    def adopting(self, name: str, other: Table) -> Table:
        """Take a field from the other table's rows of the same paths."""

    def without(self, name: str) -> Table: ...
    def take(self, rows: Sequence[int]) -> Table: ...
    def sorted_unique(self) -> Table: ...
    def rebased(self, old: str, new: str) -> Table:
        """Take `old` off the front of each path, and put `new` before relative ones."""

    def common_folder(self) -> str: ...
    def totals(self) -> dict[str, int]: ...
    def empty(self) -> list[int]: ...
    def irregular(self) -> list[int]:
        """Return the rows that validation may find fault with."""

    def unusual_paths(self) -> list[int]:
        """Return the rows whose path may leave a folder, or be no name at all."""

    def identical(self) -> list[list[int]]: ...
    def fingerprint(self) -> str: ...
    def listing_digest(self) -> str: ...
    def compare(
        self, other: Table, names: Sequence[str]
    ) -> tuple[list[int], list[int], list[tuple[int, int]]]:
        """By path, return the rows only here, only there, and with a value that differs there."""

    def among(self, name: str, texts: Sequence[str]) -> list[int]:
        """Return the rows whose `path` or `shard_id` is one of these."""

    def uncounted(self, name: str) -> list[int]:
        """Return the rows whose `size_bytes` or `row_count` is unknown or negative."""

    def with_numbers(self, name: str, numbers: Sequence[int]) -> Table: ...
    def plan(
        self,
        strategy: str,
        chance: bytes | Sequence[int],
        workers: int,
        worker: int | None,
        left_out: Sequence[int],
        parts: Sequence[tuple[int, int, int]],
        rows: int,
    ) -> tuple[list[tuple[list[int], list[int], list[int], int]], list[int], int]:
        """Share out all rows but `left_out`, and the (row, start, end) `parts` of some that are.

        `chance` is the hash's prefix or, for `shuffle`, the generator's state. An exact plan's
        ranges add up to `rows`. Return the rows, starts, ends and number of repeats of one worker
        or each; every worker's load; and how many records are cut.
        """

    def json(self, start: int, stop: int, depth: int) -> bytes: ...

def walk_folders(
    base: str,
    roots: Sequence[tuple[str, Sequence[str], str, _Filters]],
    threads: int | None,
    io_depth: int | None,
) -> tuple[Table, _Reasons, _Reasons]:
    """List each (folder, patterns, lead, filters); return files, skipped and unreadable."""

def filter_paths(paths: Sequence[str], filters: _Filters) -> list[bool]: ...
def match_paths(patterns: Sequence[str], paths: Sequence[str]) -> list[bool]: ...
def are_files(paths: Sequence[str]) -> list[bool]: ...
def scan_table(
    files: Table,
    base: str,
    request: object,
    progress: Callable[[int, int], object] | None,
    cache: tuple[str, str, str, bool] | None,
    excluded: tuple[int, int] | None,
    listed: bool,
) -> tuple[Table, int, str | None]:
    """Return the records, how many the cache gave, and why it could not be written.

    `schema_id` holds the columns themselves, and there may be the fields `note` and `error`.
    """

def stat_table(files: Table, base: str, request: object, open: bool) -> Table: ...
def prefer_huge_pages(buffer: bytes) -> None: ...
def parse_json_manifest(data: bytes) -> tuple[list[tuple[str, str]], Table]:
    """Raise ValueError with the fault, and whether a more lenient parser would fail too."""

def parse_parquet_manifest(data: bytes) -> tuple[str, Table]: ...
def encode_parquet_manifest(table: Table, header: str) -> bytes: ...
def compress(name: str, pieces: Iterable[bytes]) -> bytes: ...
def decompress(name: str, data: bytes, limit: int) -> bytes: ...

@final
class Sha256:
    @staticmethod
    def update_all(lanes: Sequence[tuple[Sha256, bytes]]) -> None: ...
    def hexdigest(self) -> str: ...

@final
class RowCounter:
    """A `Scanner` that leaves the SHA-256 to the caller, and keeps no bytes for a footer."""

    def __new__(
        cls, name: str, blake3: bool, rows: bool, deep: bool, header: bool
    ) -> RowCounter: ...
    def update(self, bytes: bytes) -> int:
        """Return the memory that decompression holds."""

    def finish(self, size: int, last: Callable[[int], bytes]) -> ScanResult:
        """`last` gives that many bytes from the end."""

class DamageError(ValueError):
    """A shard's problem, in words that do not name the file."""

@final
class RecordReader:
    """One shard's bytes or records, unpacked and counted as in a scan."""

    def __new__(cls, file: BinaryIO, name: str, suffix: str, header: bool) -> RecordReader:
        """`suffix` stands in for the name's own, if it is that of a format."""

    @property
    def media_type(self) -> str | None: ...
    @property
    def compression(self) -> str | None: ...
    @property
    def column_names(self) -> list[bytes]: ...
    @property
    def problem(self) -> str | None:
        """Known only once all is unpacked."""

    def read(self, most: int) -> bytes: ...
    def take(self, most: int) -> tuple[list[Any], list[int]] | None:
        """Return records' texts or cells, and their lines. None asks for `learn_quoting`."""

    def skip(self, most: int) -> int | None: ...
    def learn_quoting(self, other: RecordReader) -> None:
        """Use up another reader of the same file."""

    def finish(self) -> tuple[int | None, str | None]:
        """Read to the end, and return a scan's count and note."""

def format_from_suffix(name: str) -> tuple[str | None, str | None]:
    """Return the media type and the compression that the suffixes stand for."""

@final
class TextColumn:
    def __iter__(self) -> Iterator[str | None]: ...
    def compress(self, mask: bytes) -> TextColumn: ...

@final
class PageReader:
    def read(self, count: int) -> list[Any] | TextColumn: ...

@final
class ParquetPages:
    """A Parquet file's flat columns. `end` is its footer and all after it."""

    def __new__(
        cls, end: bytes, size: int, read_at: Callable[[int, int], bytes]
    ) -> ParquetPages: ...
    def columns(self) -> list[tuple[str, int | None]]:
        """Return each name, with its leaf if it can be read here."""

    def entry(self, key: str) -> str | None: ...
    def groups(self, leaves: Sequence[int]) -> list[tuple[int, int]]:
        """Return each row group's rows, and the unpacked bytes of these leaves."""

    def bounds(self, group: int, leaf: int) -> tuple[Iterable[Any], int | None] | None:
        """Return the least and the greatest value, and the nulls."""

    def column(self, group: int, leaf: int) -> PageReader: ...

@final
class Compressor:
    @staticmethod
    def for_name(name: str) -> Compressor | None: ...
    def pack(self, bytes: bytes) -> bytes: ...
    def finish(self) -> bytes: ...

def encode_json_lines(column: object, rows: int) -> bytes | None:
    """Return None if some text is not UTF-8."""
