"""The Rust extension. Each section is named for the file in `rust/python/src` that implements it.

Only what `shardflow_native` exports is public. A `Protocol` lists the attributes that Rust reads
from an argument. A `NamedTuple` is a result whose class cannot be imported at run time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike, stat_result
from typing import (
    Any,
    BinaryIO,
    Literal,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypedDict,
    final,
    type_check_only,
)

from typing_extensions import Buffer

_Path: TypeAlias = str | PathLike[str]
_Hash: TypeAlias = Literal["sha256", "blake3", "both"]

VERSION: str
# A digest of the Rust source, by which a cluster's nodes are checked to run the same code.
BUILD: str
DEBUG_BUILD: bool
# The `note` of a Parquet file whose deep check must be finished by decoding it.
UNCHECKED_PAGES: str
# A file of tokens that has no header is cut into rows of this many.
TOKENS_PER_ROW: int
# A smaller file has no entry in a seek file.
MIN_SEEKABLE_BYTES: int

# ---- errors.rs ----

class DamageError(ValueError):
    """A file's content is damaged. The message does not name the file."""

# ---- format_options.rs ----

class _FormatOptions(Protocol):
    """The keywords of `scan` that describe the files."""

    @property
    def header(self) -> bool | None: ...
    @property
    def delimiter(self) -> str | None: ...
    @property
    def skip_rows(self) -> int | None: ...
    @property
    def escape(self) -> str | None: ...
    @property
    def encoding(self) -> str | None: ...
    @property
    def field(self) -> str | None: ...
    @property
    def tokens(self) -> str | None: ...

def check_format_options(options: _FormatOptions) -> None:
    """Raise ValueError for an option that no file could be read with."""

# ---- options.rs ----

class _Options(Protocol):
    """The keywords of `scan`."""

    @property
    def hash(self) -> str: ...
    @property
    def rows(self) -> bool: ...
    @property
    def deep(self) -> bool: ...
    @property
    def format(self) -> _FormatOptions: ...
    @property
    def threads(self) -> int | None: ...
    @property
    def io(self) -> str: ...
    @property
    def io_depth(self) -> int | None: ...
    @property
    def spool(self) -> str | None: ...

# ---- scan_result.rs ----

@final
class ScanResult:
    """What a scan found out about one file.

    If the file could not be read, `error` is set and every other property but `path` is None.
    """

    @property
    def path(self) -> str:
        """The path that was scanned."""

    @property
    def size_bytes(self) -> int | None:
        """The size of the file as it is stored, in bytes."""

    @property
    def sha256(self) -> str | None:
        """The SHA-256 of the stored bytes in lower-case hex, or None if not asked for."""

    @property
    def blake3(self) -> str | None:
        """The BLAKE3 of the stored bytes in lower-case hex, or None if not asked for."""

    @property
    def row_count(self) -> int | None:
        """The number of rows, or None if they were not counted.

        They are not counted if the format has no rows, if the file is damaged or could be read in
        more than one way, or if `rows` was false.
        """

    @property
    def token_count(self) -> int | None:
        """The number of tokens in a file of tokens, or None for any other file.

        For a Megatron pair, the `.idx` file gets the counts of its `.bin` file.
        """

    @property
    def media_type(self) -> str | None:
        """The format inside any compression, such as `application/x-ndjson`."""

    @property
    def compression(self) -> str | None:
        """`gzip`, `zstd`, `xz`, `bzip2` or `lz4`, or None if the file is not compressed."""

    @property
    def schema(self) -> tuple[tuple[str, str], ...] | None:
        """The name and type of each top-level column, or None if they are not known."""

    @property
    def problem(self) -> dict[str, str] | None:
        """What is wrong with the content, as a dict with `kind` and `detail`, or None."""

    @property
    def note(self) -> str | None:
        """A remark on the count, such as that a title row was skipped or why there is none."""

    @property
    def error(self) -> OSError | None:
        """The reason why the file could not be read, or None.

        A file that changes during the scan also gets an error.
        """

    @property
    def _version(self) -> str | None:
        """The strong version of the object that was read."""

@final
class ParquetFooter:
    """What the footer of a Parquet file says about it. `parquet_footer` returns one."""

    @property
    def num_rows(self) -> int:
        """The number of rows, added up over the row groups."""

    @property
    def row_groups(self) -> int:
        """The number of row groups."""

    @property
    def columns(self) -> list[str]:
        """The names of the top-level columns."""

# ---- scanner.rs ----

@final
class Scanner:
    """Hashes and counts bytes that arrive in pieces, such as a download.

    Call `update` with each piece in order, and then `finish`. Use a scanner from one thread at a
    time.

    `name` is a file name, which is never opened. Its suffix helps to identify the format. The other
    arguments are those of `scan`.
    """

    def __new__(
        cls,
        name: _Path,
        *,
        hash: _Hash = "sha256",
        rows: bool = True,
        deep: bool = False,
        header: bool | None = None,
        delimiter: str | None = None,
        skip_rows: int | None = None,
        escape: str | None = None,
        encoding: str | None = None,
        field: str | None = None,
        tokens: Literal["uint16", "uint32", "int32", "int64"] | None = None,
    ) -> Scanner: ...
    def update(self, buffer: Buffer) -> None:
        """Scan the next piece of the stream.

        Args:
            buffer: Any contiguous buffer. A `bytes` object is not copied.

        Raises:
            ValueError: `finish` was already called, or an earlier call was interrupted.
        """

    def finish(self) -> ScanResult:
        """End the stream, and return what `scan` would for a file with these bytes.

        Raises:
            ValueError: `finish` was already called, or an earlier call was interrupted.
            OSError: There was too little memory to count the rows. Its `errno` is `ENOMEM`.
        """

# ---- scan.rs ----

def scan(
    paths: Iterable[_Path],
    *,
    hash: _Hash = "sha256",
    rows: bool = True,
    threads: int | None = None,
    io: Literal["auto", "direct", "mmap", "read"] = "auto",
    progress: Callable[[int, int], object] | None = None,
    io_depth: int | None = None,
    deep: bool = False,
    header: bool | None = None,
    delimiter: str | None = None,
    skip_rows: int | None = None,
    escape: str | None = None,
    encoding: str | None = None,
    field: str | None = None,
    tokens: Literal["uint16", "uint32", "int32", "int64"] | None = None,
) -> list[ScanResult]:
    """Hash each file and count its rows, reading it only once.

    Pass many files in one call. SHA-256 is fastest when each core hashes several files at once.

    Args:
        paths: The local files to scan. Folders, patterns and URLs are not expanded.
        hash: Which digests to compute: `"sha256"`, `"blake3"` or `"both"`.
        rows: If false, only hash the files, without decompressing them or counting rows.
        threads: How many threads hash and decompress at once. The default is the number of cores
            that this process may use.
        io: How local files are read. `"auto"` uses what the page cache already holds and bypasses
            it for the rest. `"direct"` always bypasses it. `"mmap"` and `"read"` always go through
            it.
        progress: A function that is called with the bytes read so far and the total bytes. It runs
            on the calling thread, about twenty times a second and once at the end. If it raises,
            the scan stops.
        io_depth: How many reads or requests may wait at once. The default depends on the kind of
            storage.
        deep: Also look inside the rows. This parses every line of JSON Lines and records its keys,
            checks the CRCs of Parquet pages and the digests of WARC blocks, and checks the number
            of cells in each row of CSV and TSV.
        header: Whether CSV and TSV files have a header row. By default they are taken to have one,
            but a file whose first row looks like data or like a title gets no row count.
        delimiter: The character between the cells of CSV and TSV files. By default it is detected.
        skip_rows: How many lines to skip above the table in CSV and TSV files. By default, only
            lines that are clearly a title are skipped.
        escape: The character that escapes a quote in CSV and TSV files, such as a backslash. With
            `""`, quotes are ordinary text. By default, a quote is escaped by doubling it.
        encoding: The encoding of text files that have no byte order mark. The default is UTF-8.
        field: For a `.json` file that holds one object, the key of the array of rows. With `"."`,
            the object itself is the only row.
        tokens: The integer type of the tokens in `.bin`, `.npy`, `.ds` and `.tok` files that have
            no header.

    Returns:
        One `ScanResult` for each path, in the same order. A file that cannot be read does not stop
        the scan. Its result has an `error` instead.
    """

def sha256_file(path: _Path) -> str:
    """Return the SHA-256 of a file in lower-case hex. For many files, `scan` is faster.

    Raises:
        OSError: The file cannot be read.
    """

def sha256_hex(data: bytes) -> str:
    """Hash a short text. Importing `hashlib` for that would add 4 ms to a command's start-up."""

def blake3_file(path: _Path) -> str:
    """Return the BLAKE3 of a file in lower-case hex. A large file is hashed on every core.

    Raises:
        OSError: The file cannot be read.
    """

def count_newlines(path: _Path) -> int:
    """Return the number of line feed bytes in a file, as `wc -l` does.

    Raises:
        OSError: The file cannot be read.
    """

def parquet_footer(path: _Path) -> ParquetFooter:
    """Return the row count and the columns of a Parquet file, reading only its footer.

    Raises:
        ValueError: The footer is missing, damaged or encrypted.
        OSError: The file cannot be read.
    """

def read_method(path: _Path) -> Literal["cached", "direct", "evicting", "mapped", "remote"]:
    """Find out how `io="auto"` would read a file now. `ReadMethod` in Rust explains each."""

def kernels() -> list[str]:
    """Return the names of the SHA-256 implementations, or kernels, that this CPU can run.

    A scan chooses among them by itself. To force one, set the environment variable
    `SHARDFLOW_KERNEL` to its name.
    """

@type_check_only
class KernelRate(NamedTuple):
    kernel: str
    lanes: int
    gb_per_second: float

def kernel_speeds() -> list[KernelRate]:
    """Return the measured speed of each SHA-256 kernel that is in use, fewest lanes first."""

def default_threads() -> int:
    """Return the number of cores that this process may use."""

def expose_mapped_writes(path: str) -> bool:
    """Make later writes through a memory map change the file's times. False if they will not."""

# ---- table.rs ----

@type_check_only
class FieldGroup(NamedTuple):
    """The rows that share one value of a field."""

    text: str
    row_count: int
    first_row: int

@type_check_only
class TableDiff(NamedTuple):
    """Two tables matched by path. `differing` pairs a left row with a right row."""

    only_left: list[int]
    only_right: list[int]
    differing: list[tuple[int, int]]

class _TableTotals(TypedDict):
    """The sums of the known sizes and row counts, and how many rows lack each value.

    Rows and tokens are those of the `shards`, which are the rows that are not companions.
    """

    shards: int
    size_bytes: int
    known_rows: int
    known_tokens: int
    with_tokens: int
    without_size: int
    without_rows: int
    without_sha256: int
    without_blake3: int

@final
class Table:
    """A manifest's records as columns, with a row for each file. No method changes a table.

    The path, size, row count and digests are typed columns. Any other key is a *field*, whose
    values are JSON text, or the empty text for none.
    """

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
    def column(self, name: str) -> list[Any]:
        """Return the values of a typed column, of `shard_id` or of a field."""

    def field_names(self) -> list[str]: ...
    def groups(self, name: str) -> list[FieldGroup]:
        """Return a group for each distinct value of a field."""

    def rows_with_field(self, name: str) -> list[int]:
        """Return the rows that have a value in this field."""

    def map_field(self, name: str, change: Callable[[str], str]) -> Table:
        """Change a field, with one call for each distinct value."""

    def with_field_from(self, name: str, other: Table) -> Table:
        """Copy a field from the other table's rows of the same paths."""

    def with_numbers(self, name: str, numbers: Sequence[int]) -> Table:
        """Set a field to one number for each row."""

    def drop_field(self, name: str) -> Table: ...
    def take(self, rows: Sequence[int]) -> Table: ...
    def sorted_unique(self) -> Table:
        """Sort by path, and keep one row of each path."""

    def rebased(self, old: str, new: str) -> Table:
        """Take `old` off the front of each path, and put `new` before relative ones."""

    def common_folder(self) -> str:
        """Return the deepest folder that holds every path, with its last slash."""

    def totals(self) -> _TableTotals: ...
    def folder_totals(self) -> dict[str, _TableTotals]:
        """Add up the shards directly in each folder. The folders are sorted, and end in a slash."""

    def companion_rows(self) -> list[int]: ...
    def rows_containing(self, text: str) -> list[int]:
        """Return the rows whose path has this text in it."""

    def rows_named(self, patterns: Sequence[str]) -> list[int]:
        """Return the rows whose file name matches one of these patterns."""

    def empty_rows(self) -> list[int]:
        """Return the shards whose size or row count is 0."""

    def suspect_rows(self) -> list[int]:
        """Return the rows with an empty or repeated path, a negative number or a bad digest."""

    def rows_with_unsafe_paths(self) -> list[int]:
        """Return the rows whose path is absolute, or has `..`, NUL or a surrogate in it."""

    def duplicate_rows(self) -> list[list[int]]:
        """Return the groups of shards that have the same digest and size, except empty ones."""

    def find_rows(self, name: str, texts: Sequence[str]) -> list[int]:
        """Return the rows whose `path` or `shard_id` is one of these."""

    def rows_with_unknown(self, name: str) -> list[int]:
        """Return the rows whose `size_bytes` or `row_count` is unknown or negative."""

    def fingerprint(self) -> str: ...
    def listing_digest(self) -> str:
        """Return a SHA-256 of the paths alone, in their order."""

    def compare(self, other: Table, names: Sequence[str]) -> TableDiff:
        """Compare these typed columns. This table is the left one."""

    def json(self, start: int, stop: int, depth: int) -> bytes:
        """Return these rows as JSON objects, indented for this depth of nesting."""

# ---- plan.rs ----

class _ShardRange(Protocol):
    """A range of the data rows of one shard."""

    @property
    def shard(self) -> int: ...
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...

class _PlanRequest(Protocol):
    """What to divide, and how. A shard is given by its index in the table."""

    @property
    def strategy(self) -> str: ...
    @property
    def seed(self) -> bytes | Sequence[int]:
        """The hash's prefix or, for `shuffle`, the state of Python's random generator."""

    @property
    def worker_count(self) -> int: ...
    @property
    def worker_id(self) -> int | None:
        """The one worker whose share is wanted, or None for all."""

    @property
    def left_out(self) -> Sequence[int]:
        """The shards not to plan whole."""

    @property
    def ranges(self) -> Sequence[_ShardRange]:
        """The parts of those shards to plan all the same."""

    @property
    def total_rows(self) -> int:
        """What an exact plan's ranges must add up to, after dropping or padding."""

@final
class WorkerShare:
    """One worker's shards in order. Only an exact plan has `starts` and `ends`."""

    @property
    def shards(self) -> list[int]: ...
    @property
    def starts(self) -> list[int]: ...
    @property
    def ends(self) -> list[int]: ...
    @property
    def repeats(self) -> int:
        """How many of the last entries are padding."""

@final
class TablePlan:
    """The shares that were asked for, and figures that cover all the workers."""

    @property
    def shares(self) -> list[WorkerShare]: ...
    @property
    def loads(self) -> list[int]:
        """The rows or bytes of every worker."""

    @property
    def cut_shards(self) -> int: ...

def plan_table(table: Table, request: _PlanRequest) -> TablePlan: ...

# ---- walk.rs ----

# The reason given for a file whose name no manifest can hold.
NOT_UTF8: str

class _FilterPatterns(Protocol):
    """A path must match one of `include`, if there are any, and none of `exclude`."""

    @property
    def include(self) -> Sequence[str]: ...
    @property
    def exclude(self) -> Sequence[str]: ...

class _BookkeepingPatterns(Protocol):
    """A name is left out if it matches one of `names`, and none of `wanted`."""

    @property
    def names(self) -> Sequence[str]: ...
    @property
    def wanted(self) -> Sequence[str]: ...

class _WalkRoot(Protocol):
    """A folder to walk. If there are `patterns`, only what matches one is found."""

    @property
    def folder(self) -> str: ...
    @property
    def patterns(self) -> Sequence[str]: ...
    @property
    def filter_prefix(self) -> str:
        """The path that the filters see before the names below the folder."""

    @property
    def filters(self) -> _FilterPatterns: ...
    @property
    def bookkeeping(self) -> _BookkeepingPatterns: ...

@final
class FolderWalk:
    """The files below the base, and the other paths, each with a reason."""

    @property
    def files(self) -> Table: ...
    @property
    def left_out(self) -> list[str]:
        """The files and folders that are bookkeeping."""

    @property
    def skipped(self) -> list[tuple[str, str]]: ...
    @property
    def unreadable(self) -> list[tuple[str, str]]: ...

def walk_folders(base: str, roots: Sequence[_WalkRoot], options: _Options) -> FolderWalk: ...
def filter_paths(paths: Sequence[str], filters: _FilterPatterns) -> list[bool]:
    """Return whether each path passes. A pattern that matches a folder covers all that is in it."""

def find_bookkeeping(paths: Sequence[str], patterns: _BookkeepingPatterns) -> list[bool]:
    """Return whether each relative path is left out, or lies in a folder that is."""

def match_paths(patterns: Sequence[str], paths: Sequence[str]) -> list[bool]:
    """Return whether each whole path matches one of the patterns."""

def are_files(paths: Sequence[str]) -> list[bool]:
    """Return whether each path is a regular file, checking many at once."""

# ---- scan_table.rs ----

class _FileSet(Protocol):
    """See `shardflow._scan.options.FileSet`. `excluded` must not be a URL here."""

    @property
    def table(self) -> Table: ...
    @property
    def base(self) -> str: ...
    @property
    def just_listed(self) -> bool: ...
    @property
    def excluded(self) -> stat_result | str | None: ...

class _CacheSettings(Protocol):
    """See `shardflow._scan.options.CacheSettings`."""

    @property
    def folder(self) -> str: ...
    @property
    def scope(self) -> str: ...
    @property
    def job(self) -> str: ...
    @property
    def reuse(self) -> bool: ...

@final
class TableScan:
    """The results of a scan, how many came from the cache, and why it could not be written."""

    def __new__(cls, table: Table, reused: int, cache_error: str | None) -> TableScan: ...
    @property
    def table(self) -> Table:
        """`schema_id` holds the columns themselves. There may be fields `note` and `error`."""

    @property
    def reused(self) -> int: ...
    @property
    def cache_error(self) -> str | None: ...

def scan_table(
    files: _FileSet,
    options: _Options,
    progress: Callable[[int, int], object] | None,
    cache: _CacheSettings | None,
) -> TableScan: ...
def stat_table(files: _FileSet, options: _Options, try_open: bool) -> Table:
    """Return only the sizes, and an `error` field as `scan_table` does."""

# ---- manifest.rs ----

@type_check_only
class JsonManifest(NamedTuple):
    """`header` has each key but `records`, with its value as JSON text."""

    header: list[tuple[str, str]]
    table: Table

@type_check_only
class ParquetManifest(NamedTuple):
    """`header` is a JSON object of all the keys but `records`."""

    header: str
    table: Table

def parse_json_manifest(data: bytes) -> JsonManifest:
    """Raise ValueError with two arguments: the fault, and whether any parser would fail too."""

def parse_parquet_manifest(data: bytes) -> ParquetManifest: ...
def encode_parquet_manifest(table: Table, header: str) -> bytes: ...
def compress(name: str, pieces: Iterable[bytes]) -> bytes:
    """Compress with `gzip` or `zstd`."""

def decompress(name: str, data: bytes, limit: int) -> bytes:
    """Return at most the first `limit` bytes."""

def prefer_huge_pages(buffer: bytes) -> None:
    """Ask the system to back a large buffer with huge pages."""

# ---- download.rs ----

class _Entry(Protocol):
    @property
    def url(self) -> str: ...
    @property
    def size(self) -> int | None: ...
    @property
    def version(self) -> str | None: ...

@final
class Connections:
    """The connections to a `Backend`'s store. A forked child must make its own."""

    def __new__(cls, backend: object) -> Connections: ...
    def probe(self, url: str, name: str) -> tuple[int | None, str | None, bool]:
        """Request one byte. Return the size, the version, and whether the server heeds ranges."""

@final
class Download:
    """A range of an object, all of one version. Errors call it `name`.

    It resumes after a broken connection. If the object changes, it raises `OSError` with ESTALE.
    """

    def __new__(
        cls, connections: Connections, entry: _Entry, name: str, start: int, stop: int | None
    ) -> Download: ...
    @property
    def size(self) -> int | None:
        """The size of the whole object, once a reply has told it."""

    @property
    def version(self) -> str | None: ...
    @property
    def position(self) -> int: ...
    def read(self, limit: int) -> bytes:
        """Return `limit` bytes, unless the range ends first. With 0, only send the request."""

    def again(self) -> Download:
        """Return a new download of the same range and version."""

    def require_same(self, other: Download) -> None:
        """Raise unless the two have returned the same bytes."""

    def close(self) -> None: ...

def scan_footer(
    name: str, options: _Options, head: bytes, size: int, read: Callable[[int, int], bytes]
) -> ScanResult:
    """Count a format that has a footer, with no digest. `read` takes an offset and a length."""

# ---- scan_each.rs ----

class _Observer(Protocol):
    @property
    def copies(self) -> bool: ...
    @property
    def hears_all(self) -> bool: ...
    def copy_of(self, index: int) -> object:
        """Return where to copy the bytes: `path`, `target`, `size` and `is_lasting`."""

    def ended(self, index: int, result: ScanResult) -> None: ...

def scan_each(
    inputs: tuple[object, Sequence[tuple[_Entry, str, int, bool]]] | Sequence[str],
    options: _Options,
    observer: _Observer,
    progress: Callable[[int, int], object] | None,
    cache: _CacheSettings | None,
) -> tuple[list[ScanResult], int, str | None]:
    """Scan paths, or a backend's objects, each with its name, its likely size and `has_ranges`.

    Returns the results, how many came from the cache, and why that could not be written.
    """

# ---- result_cache.rs ----

@final
class ResultCache:
    """The scans' cache. A key is a name, a size, and a text that changes when the bytes do."""

    def __new__(cls, settings: _CacheSettings, options: _Options) -> ResultCache: ...
    def look_up(self, wanted: Sequence[tuple[str, int, str]]) -> list[ScanResult | None]: ...
    def record(self, results: Sequence[tuple[tuple[str, int, str], object]]) -> None:
        """Write `FileResult`s at once, so that they outlast a kill."""

    def close(self) -> str | None:
        """End a job that has run to completion, and return why the cache could not be written."""

    def discard(self) -> None:
        """End the job, and forget all its results."""

# ---- reader.rs ----

@type_check_only
class RecordTexts(NamedTuple):
    """Each record and its line number. It is bytes, a list of cells, or what is wrong with them."""

    records: list[Any]
    lines: list[int]

@type_check_only
class RowCount(NamedTuple):
    """The number of records, and the `note` that a scan would give."""

    rows: int
    note: str | None

@type_check_only
class SuffixFormat(NamedTuple):
    media_type: str | None
    compression: str | None

@final
class RecordReader:
    """Reads one shard as bytes or as records, decompressing and counting as a scan does."""

    def __new__(
        cls, file: BinaryIO, name: str, suffix: str, options: _FormatOptions
    ) -> RecordReader:
        """If `suffix` names a format, it overrides the suffix of `name`."""

    @property
    def media_type(self) -> str | None: ...
    @property
    def compression(self) -> str | None: ...
    @property
    def column_names(self) -> list[bytes]: ...
    @property
    def problem(self) -> str | None:
        """What is wrong with the shard. It is known only once all has been decompressed."""

    def read(self, limit: int) -> bytes:
        """Return up to `limit` decompressed bytes."""

    def take(self, limit: int) -> RecordTexts | None:
        """Return up to `limit` records, or None if `learn_quoting` must be called first."""

    def skip(self, limit: int) -> int | None:
        """Like `take`, but return only how many records there were."""

    def learn_quoting(self, other: RecordReader) -> None:
        """Find out whether a TSV file's quotes are plain text, by using up another reader of it."""

    def finish(self) -> RowCount:
        """Read to the end, and count all the rows. Raise `DamageError` if there is no count."""

def parse_example(record: bytes) -> dict[str, list[Any]] | None:
    """Decode a `tf.train.Example` or `SequenceExample`. Return None for any other record."""

def format_from_suffix(name: str) -> SuffixFormat:
    """Return the format that a file name's suffixes stand for."""

# ---- seek.rs ----

def page_checksums(data: bytes, page_bytes: int) -> bytes:
    """Return the four bytes of each page's CRC-32C. The last page may be short."""

def seek_keys(table: Table, digests: Sequence[str]) -> list[bytes]:
    """Return the key in a seek file of each row, given its digest."""

@final
class Unpacker:
    """Decompresses from a seek point, given its window and the used bits of its first byte."""

    def __new__(cls, codec: str, window: bytes, used_bits: int) -> Unpacker: ...
    def feed(self, data: bytes) -> None: ...
    def read(self, limit: int) -> bytes:
        """Return up to `limit` bytes, or none if more must be fed."""

@final
class BlockSplitter:
    """Splits the text between marks into records, given the framing and settings of an entry."""

    def __new__(cls, framing: int, settings: str) -> BlockSplitter: ...
    @property
    def column_names(self) -> list[bytes]: ...
    def split(self, text: bytes, is_first: bool) -> Spans | list[Any]:
        """Return records as `RecordReader.take` does. A first block has any header."""

@final
class Spans:
    """The records of a block of text, each of which is copied out only as it is iterated."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Spans: ...
    def __iter__(self) -> Iterator[bytes]: ...
    def take(self, indices: bytes) -> Spans:
        """Return the records at these indices, which are the bytes of an int64 array."""

# ---- tracks.rs ----

@final
class Tracks:
    """Takes a row for each slot, step after step. A slot is a first track and a number of them.

    A track yields windows. Each is an iterable of rows, or a tuple of `Spans` and two parsers, of
    which the second is given any record that the first raises for.
    """

    def __new__(
        cls, tracks: Sequence[Iterator[Any]], slots: Sequence[tuple[int, int]]
    ) -> Tracks: ...
    def take(self, count: int) -> list[Any]: ...

# ---- parquet_pages.rs ----

@type_check_only
class ParquetColumn(NamedTuple):
    """`leaf` is the column's index, or None if `ParquetPages` cannot read it."""

    name: str
    leaf: int | None

@type_check_only
class RowGroupSize(NamedTuple):
    rows: int
    uncompressed_bytes: int

@type_check_only
class ColumnBounds(NamedTuple):
    min_and_max: Iterable[Any]
    null_count: int | None

@final
class TextColumn:
    """Strings that stay in Rust until they are iterated, so that a writer can skip Python."""

    def __iter__(self) -> Iterator[str | None]: ...
    def compress(self, mask: bytes) -> TextColumn:
        """Keep the values whose byte in the mask is not 0, as `itertools.compress` does."""

@final
class PageReader:
    """Reads one column of one row group."""

    def read(self, count: int) -> list[Any] | TextColumn: ...

@final
class ParquetPages:
    """A Parquet file's flat columns. `end` is the file from the start of its footer."""

    def __new__(
        cls, end: bytes, size: int, read_at: Callable[[int, int], bytes]
    ) -> ParquetPages: ...
    def columns(self) -> list[ParquetColumn]: ...
    def entry(self, key: str) -> str | None:
        """Return a value of the footer's key-value metadata."""

    def groups(self, leaves: Sequence[int]) -> list[RowGroupSize]:
        """Return the size of each row group, counting the bytes of these columns only."""

    def bounds(self, group: int, leaf: int) -> ColumnBounds | None:
        """Return the footer's statistics for one column of one row group."""

    def column(self, group: int, leaf: int) -> PageReader: ...

# ---- writer.rs ----

@final
class Compressor:
    @staticmethod
    def for_name(name: str) -> Compressor | None:
        """Return the compressor that a file name's suffix asks for, if it asks for one."""

    def compress(self, bytes: bytes) -> bytes: ...
    def finish(self) -> bytes: ...

class _JsonColumn(Protocol):
    """A column laid out as an Arrow array is."""

    @property
    def layout(self) -> Literal["written", "bools", "integers", "texts", "lists", "objects"]:
        """A `written` column has a buffer for each row, which holds its JSON text."""

    @property
    def validity(self) -> bytes:
        """A bit for each row, which is 0 for a null. It is empty if there are no nulls."""

    @property
    def offset(self) -> int: ...
    @property
    def buffers(self) -> Sequence[bytes]: ...
    @property
    def children(self) -> Sequence[tuple[str, _JsonColumn | TextColumn]]:
        """The named members of an object, or the one column of a list's items."""

def encode_json_lines(column: _JsonColumn, rows: int) -> bytes | None:
    """Encode each row as a line of JSON. Return None if some text is not UTF-8."""
