"""Tells the files that describe a dataset from those that hold its data."""

import bisect
import functools
import re

from shardflow._native import format_from_suffix
from shardflow._scan.probe import Probe
from shardflow._text import strip_bom
from shardflow.models.table import Table

# Enough to see a second line of JSON Lines, unless the first is very long.
_PEEK_BYTES = 1 << 20
# A `.json` file with one of these as its name's last word describes the data, if it is one object.
_DESCRIBING_WORDS = (
    *("args", "config", "croissant", "features", "index", "info", "manifest", "map", "meta"),
    *("metadata", "schema", "state", "stats", "summary", "tokenizer", "vocab"),
)
# A list of objects under one of these keys is rows, whatever the file's name.
_ROWS = rb'"(data|rows|examples|annotations|items)"\s*:\s*\[\s*\{'
# Files that serve others: the patterns of their names, the end of the name that the other file does
# not share, and what its name may end in instead.
_SERVING = (
    (
        ("*.idx", "*.index", "*.tfindex", "*.mds.*", "*.ds.metadata", "*.ds.loss"),
        r"\.[^.]*",
        ("", ".bin", ".jsonl", ".rec", ".tar", ".tfrecord", ".tfrecords"),
    ),
    # Dolma lists where each document lies among the tokens.
    (("part-*-*.csv.gz",), r"\.csv\.gz", (".npy",)),
    # TensorFlow Datasets lists the names of the labels.
    (("*.labels.txt",), "[^/]*", ("features.json",)),
)


@functools.cache
def _names() -> list[str]:
    """Return the patterns of the names that are companions wherever they are."""
    common = ("README", "LICENSE", "LICENCE")
    documents = [
        *(spell(name) for name in common for spell in (str.upper, str.lower, str.title)),
        *("CHANGELOG", "CITATION", "COPYING", "DATASHEET", "NOTICE"),
    ]
    lists = ["CHECKSUM", *(f"{name}SUM" for name in ("MD5", "SHA1", "SHA256", "SHA512", "B3"))]
    lists = [
        spell(name + s) for name in lists for s in ("", "S") for spell in (str.upper, str.lower)
    ]
    return [
        *(name + end for name in documents for end in ("", ".md", ".rst", ".txt", ".cff", ".pdf")),
        *(f"{name}{mark}*" for name in common for mark in "-_."),
        *(name + end for name in lists for end in ("", ".txt", ".asc", ".sig")),
        *("md5.txt", "*.md5", "*.sha1", "*.sha256", "*.sha512", "*.b3", "*.crc"),
        *("_SUCCESS", "SUCCESS", "*.SUCCESS", "*.success", "_DONE", "DONE", "*.done"),
        *("_started_*", "_committed_*", "_metadata", "_common_metadata"),
        *("*[-_]LICENSE", "*[-_]LICENSE.md", "*[-_]LICENSE.txt", "bagit.txt", "bag-info.txt"),
        *("meta.pkl", "dataset_info.json", "dataset_infos.json", "dataset_dict.json"),
    ]


def paths_named(files: Table, *patterns: str) -> list[str]:
    return files.take(files.rows_named(patterns)).column("path")


def find_companions(files: Table, probe: Probe, known: set[str]) -> set[str]:
    """Return the companions among these sorted files, with those that are `known` already."""
    found = known | set(filter(_cannot_have_rows, paths_named(files, *_names())))
    found |= _beside_their_subject(files)
    found |= _checksum_lists(files, probe, found)
    patterns = (f"{start}{word}.json" for word in _DESCRIBING_WORDS for start in ("", "*[-_.]"))
    documents = files.take(files.rows_named(["*.json"]))  # saves a search for each pattern
    if candidates := [path for path in paths_named(documents, *patterns) if path not in found]:
        unsure = found.union(candidates)
        shards = [path for path in files.column("path") if path not in unsure]
        found |= _describing_objects(candidates, shards, probe)
    return found


def _cannot_have_rows(path: str) -> bool:
    """Rule out a name such as `LICENSE_PLATES.csv` or `README_001.txt`."""
    name = path.rpartition("/")[2]
    media_type, compression = format_from_suffix(name)
    if media_type == "application/json":
        return name.startswith("dataset_")
    if media_type == "text/plain":
        return not (compression or re.search("[0-9]{3}[.]", name))
    return media_type is None


def _beside_their_subject(files: Table) -> set[str]:
    """Return the indexes of other files, and the compressed copies of unpacked MDS shards."""
    subjects = {
        path: [re.sub(f"{own_end}$", "", path) + end for end in ends]
        for patterns, own_end, ends in _SERVING
        for path in paths_named(files, *patterns)
    }
    # img2dataset writes each tar's samples again, without their images, as Parquet.
    for stem in (path.removesuffix("_stats.json") for path in paths_named(files, "*_stats.json")):
        subjects[f"{stem}.parquet"] = [f"{stem}.tar", f"{stem}.tfrecord"]
    wanted = [*subjects, *(subject for each in subjects.values() for subject in each)]
    present = set(files.take(files.find_rows("path", wanted)).column("path"))
    return present & {path for path, each in subjects.items() if not present.isdisjoint(each)}


def _checksum_lists(files: Table, probe: Probe, known: set[str]) -> set[str]:
    """Return the files that are named for a digest, and begin as `sha256sum` writes."""
    words = ("md5", "sha1", "sha256", "sha512", "checksum")
    named = paths_named(
        files, *(f"*{spell(w)}*" for w in words for spell in (str.lower, str.upper))
    )
    paths = [path for path in named if path not in known and _cannot_have_rows(path)]
    starts = zip(paths, probe.read_starts(paths, 256), strict=True)
    return {path for path, start in starts if re.match(rb"[0-9a-fA-F]{32,128} [ *]?\S", start)}


def _describing_objects(candidates: list[str], shards: list[str], probe: Probe) -> set[str]:
    """Return the candidates that hold one object, unless the shards near them do so too."""
    if not shards:
        return set()
    nearest = {}
    for path in candidates:
        folder = path[: path.rfind("/") + 1]
        first = shards[min(bisect.bisect_left(shards, folder), len(shards) - 1)]
        nearest[path] = first if first.startswith(folder) else shards[0]
    unread = [*candidates, *{path for path in nearest.values() if path.endswith(".json")}]
    objects, describing = set(), set()
    for start in range(0, len(unread), 64):  # bounds the bytes that are held
        paths = unread[start : start + 64]
        for path, text in zip(paths, probe.read_starts(paths, _PEEK_BYTES), strict=True):
            if _is_one_object(text):
                objects.add(path)
                if not re.search(_ROWS, text):
                    describing.add(path)
    return {path for path in candidates if path in describing and nearest[path] not in objects}


def _is_one_object(start: bytes) -> bool:
    text = strip_bom(start).lstrip()
    return text.startswith(b"{") and not re.search(rb"\}\s*\n\{", text)
