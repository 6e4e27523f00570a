"""Keeps the inputs' folders apart if the pattern has `{dir}`, and refuses to mix their splits."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardflow._layout.partitions import infer_types
from shardflow._rows.task import FileContext
from shardflow._storage.urls import is_url, redact_url
from shardflow.dataset._plan.listing import SourceListing
from shardflow.dataset._plan.output_patterns import pattern_fields
from shardflow.dataset._resume.existing import stamp_if_present
from shardflow.dataset.convert._options import ConvertOptions
from shardflow.errors import InputError

# The words by which Hugging Face's `datasets` knows a split, in a folder's name or a file's.
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
# The Hub names a file after its split, whatever that is called.
_HUB_FILE = r"(?s).*/data/(\w+)-[0-9]{5}-of-[0-9]{5}[^/]*"


def output_folders(paths: Iterable[str], options: ConvertOptions) -> dict[str, str]:
    """Return what `{dir}` stands for, for each input. It is empty if the pattern has none."""
    has_dir = "dir" in pattern_fields(options.output_pattern)
    relative = _relative_paths(paths)
    return {path: os.path.dirname(name) if has_dir else "" for path, name in relative.items()}


def _relative_paths(paths: Iterable[str]) -> dict[str, str]:
    """Return each file's path below the folder that they all share."""
    whole = {path: _absolute(path) for path in paths}
    shared = os.path.commonprefix(list(whole.values()))  # noqa: RUF071
    return {path: each[shared.rfind("/") + 1 :] for path, each in whole.items()}


def _absolute(path: str) -> str:
    return redact_url(path) if is_url(path) else os.path.abspath(path)


def without_folder_columns(
    contexts: Mapping[str, FileContext], folders: Mapping[str, str], wanted: Iterable[str]
) -> dict[str, FileContext]:
    """Drop the partition columns that the outputs' folders will give, unless they are named."""
    kept = infer_types(set(folders.values()), "").keys() - wanted
    return {
        path: replace(each, partition=tuple(c for c in each.partition if c.name not in kept))
        for path, each in contexts.items()
    }


def require_splits_apart(listing: SourceListing, options: ConvertOptions) -> None:
    """Raise if files of different splits would go to the same outputs."""
    if options.merge_splits:
        return
    relative = _relative_paths(shard.item for shard in listing.inputs)
    folders = output_folders(relative, options)
    saved = _saved_splits(relative)
    examples: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for path, name in relative.items():
        if split := saved.get(os.path.dirname(path)) or _split_in_name(path, name, options.columns):
            examples[folders[path]].setdefault(split, name)
    for splits in (splits for splits in examples.values() if len(splits) > 1):
        one, other, *_ = splits.values()
        remedy = "convert each with --include"
        if os.path.dirname(one) != os.path.dirname(other):
            remedy = f"put {{dir}} in the output pattern, or {remedy}"
        raise InputError(
            f"the inputs hold several splits, such as {one} and {other}, whose rows would be "
            f"mixed; {remedy}, or pass --merge-splits"
        )


def _saved_splits(paths: Iterable[str]) -> dict[str, str]:
    """Return the split of each folder that `DatasetDict.save_to_disk` has written."""
    folders = {os.path.dirname(path) for path in paths if path.endswith(".arrow")}
    parents = {os.path.dirname(folder) for folder in folders}
    saved = {each for each in parents if stamp_if_present(os.path.join(each, "dataset_dict.json"))}
    return {each: os.path.basename(each) for each in folders if os.path.dirname(each) in saved}


def _split_in_name(path: str, relative: str, columns: tuple[str, ...] | None) -> str | None:
    # A folder such as `split=test` becomes a column, so its rows can still be told apart.
    parts = (name.partition("=") for name in relative.split("/"))
    names = "/".join(
        value or key for key, _, value in parts if not value or key not in (columns or [key])
    ).lower()
    if match := re.fullmatch(_HUB_FILE, _absolute(path)):
        return match[1]
    return next(filter(None, map(_SPLIT_WORDS.get, re.findall("[a-z]+", names))), None)
