"""Functions that yield the records of one file. Use them alone, or in `Dataset.flat_map`.

The compression is detected as `index` detects it, and a whole file gives as many records as `index`
counts. The file is read as you iterate. If it is damaged, you get a `FormatError` that names the
file and, for a bad record, its line.
"""

import errno
import fnmatch
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from shardflow._rows.readers.loader import InputFile, Loader, as_spec
from shardflow._rows.readers.request import InputFileSpec, OnError
from shardflow._rows.task import record_read
from shardflow._storage.options import StorageOptions, iterate_with_scopes, scope_options
from shardflow._storage.registry import store_for
from shardflow.errors import FormatError
from shardflow.models.format_options import FormatKeywords, format_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "InputFileSpec",
    "load_file",
    "load_jsonl",
    "load_parquet",
    "load_vortex",
    "load_zip_members",
]


def load_file(
    source: InputFile,
    *,
    on_error: OnError = "raise",
    storage_options: StorageOptions | None = None,
    **format: "Unpack[FormatKeywords]",
) -> Iterator[Any]:
    """Yield the records of a file in any format whose rows `index` can count.

    Args:
        source: A path or URL, or an `InputFileSpec` to read only some rows or columns.
        on_error: What to do with a record of a text format that cannot be parsed. `"raise"` raises
            `FormatError`, and `"skip"` drops the record with a warning. A file that cannot be read
            to its end, such as a truncated gzip file, raises in either case.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.
        **format: Options for files that could be read in more than one way: `header`, `delimiter`,
            `skip_rows`, `escape`, `encoding`, `field` and `tokens`. `shardflow_native.scan`
            describes each.
    """
    return _load(Loader(on_error=on_error, options=format_options(format)), source, storage_options)


def load_jsonl(
    source: InputFile,
    *,
    on_error: OnError = "raise",
    encoding: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Iterator[Any]:
    """Yield the value on each line of a JSON Lines file, whatever the file's name.

    The arguments are those of `load_file`.
    """
    options = format_options({"encoding": encoding})
    return _load(
        Loader(format="jsonl", on_error=on_error, options=options), source, storage_options
    )


def load_parquet(
    source: InputFile, *, storage_options: StorageOptions | None = None
) -> Iterator[Any]:
    """Yield each row of a Parquet file as a dict, whatever the file's name.

    The arguments are those of `load_file`.
    """
    return _load(Loader(format="parquet"), source, storage_options)


def load_vortex(
    source: InputFile, *, storage_options: StorageOptions | None = None
) -> Iterator[Any]:
    """Yield each row of a Vortex file as a dict, whatever the file's name.

    The arguments are those of `load_file`. This needs the `vortex` extra.
    """
    return _load(Loader(format="vortex"), source, storage_options)


def load_zip_members(
    source: InputFile, pattern: str = "*", *, storage_options: StorageOptions | None = None
) -> Iterator[dict[str, Any]]:
    """Yield each file in a zip archive, as a dict with its `filename` and its `content` in bytes.

    Args:
        source: The path or URL of the archive.
        pattern: Yield only the files whose names match this pattern. Here `*` also matches `/`.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Raises:
        FormatError: The archive is damaged or encrypted.
    """
    return iterate_with_scopes(
        scope_options(storage_options),
        lambda: _read_zip_members(_require_spec(source).path, pattern),
    )


def _read_zip_members(path: str, pattern: str) -> Iterator[dict[str, Any]]:
    import zipfile

    record_read(path)
    with store_for(path).open(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    if not member.is_dir() and fnmatch.fnmatchcase(member.filename, pattern):
                        yield {"filename": member.filename, "content": archive.read(member)}
        except Exception as error:  # zipfile and each codec have errors of their own
            if failure := getattr(file, "failure", None):
                raise failure from None
            # A damaged offset makes a seek fail with EINVAL.
            is_storage = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
            if is_storage or isinstance(error, MemoryError):
                raise
            cause = "it is encrypted" if "password" in str(error) else error
            raise FormatError(f"{path}: cannot be read as a zip archive: {cause}") from error


def _require_spec(source: InputFile) -> InputFileSpec:
    spec = as_spec(source)
    if spec is None:
        raise TypeError(f"a reader takes a path or an InputFileSpec, not {source!r:.80}")
    return spec


def _load(loader: Loader, source: InputFile, options: StorageOptions | None) -> Iterator[Any]:
    def records() -> Iterator[Any]:
        yield from loader.load_records(_require_spec(source))

    return records() if options is None else iterate_with_scopes(scope_options(options), records)
