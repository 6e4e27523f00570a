"""Functions that yield a file's records. Use them alone, or in `flat_map`.

The format and the compression are detected as `index` detects them, and a whole file gives as many
records as `index` counts. Damage raises a `FormatError` that names the file, and any bad line.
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
    """Read any format that `index` counts.

    Args:
        source: A path, or an `InputFileSpec`.
        on_error: `skip` drops bad lines and rows, with a warning. A damaged file still raises.
        storage_options: The options for the store that holds the file.
        format: `header`, `delimiter`, `skip_rows`, `escape`, `encoding`, `field` and `tokens`, as
            for `shardflow_native.scan`.
    """
    return _load(Loader(on_error=on_error, options=format_options(format)), source, storage_options)


def load_jsonl(
    source: InputFile,
    *,
    on_error: OnError = "raise",
    encoding: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Iterator[Any]:
    """Read JSON Lines, whatever the file's name. Values come back as written."""
    options = format_options({"encoding": encoding})
    return _load(
        Loader(format="jsonl", on_error=on_error, options=options), source, storage_options
    )


def load_parquet(
    source: InputFile, *, storage_options: StorageOptions | None = None
) -> Iterator[Any]:
    """Read Parquet, whatever the file's name."""
    return _load(Loader(format="parquet"), source, storage_options)


def load_vortex(
    source: InputFile, *, storage_options: StorageOptions | None = None
) -> Iterator[Any]:
    """Read Vortex, whatever the file's name."""
    return _load(Loader(format="vortex"), source, storage_options)


def load_zip_members(
    source: InputFile, pattern: str = "*", *, storage_options: StorageOptions | None = None
) -> Iterator[dict[str, Any]]:
    """Yield `{"filename", "content"}` for each file whose name matches. `*` matches `/` too."""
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
