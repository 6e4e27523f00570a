"""What a conversion is to write."""

import re
from dataclasses import dataclass

from shardflow._native import format_from_suffix
from shardflow._rows.readers.request import OnError
from shardflow._rows.writers.registry import MEDIA_TYPES, TABLE_FORMATS, OutputFormat
from shardflow.dataset._plan.output_patterns import pattern_fields
from shardflow.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """A bad pattern is refused at once, so before any input is indexed."""

    # Its suffix picks the format and the compression.
    output_pattern: str
    # Roughly the most bytes that one output may take on disk.
    shard_size: int
    # The columns to keep, in order. None keeps them all.
    columns: tuple[str, ...] | None = None
    # The columns that a table is to hold as JSON text.
    as_json: tuple[str, ...] = ()
    # `skip` drops the records that cannot be read, or that no table could hold.
    on_error: OnError = "raise"
    merge_splits: bool = False
    # Where to save the manifest of the outputs.
    manifest: str | None = None
    overwrite: bool = False
    workers: int | None = None

    def __post_init__(self) -> None:
        pattern = self.output_pattern
        if "stem" in pattern_fields(pattern):
            raise InputError(f"{pattern}: an output may hold several inputs, so it has no stem")
        if re.search(r"[^/]\{dir|\{dir(?!\}/)", pattern):
            raise InputError(f"{pattern}: {{dir}} stands for folders, as in out/{{dir}}/a.parquet")
        if self.output_format() not in TABLE_FORMATS and self.as_json:
            raise InputError("--as-json is for Parquet and Vortex; JSON Lines can hold any value")

    def output_format(self) -> OutputFormat:
        media_type, _ = format_from_suffix(self.output_pattern)
        for name, media_types in MEDIA_TYPES.items():
            if media_type in media_types and media_type != "text/plain":
                return name
        suffixes = ".parquet, .vortex or .jsonl, which may be followed by .gz, .zst or the like"
        raise InputError(f"{self.output_pattern}: the output must end in {suffixes}")
