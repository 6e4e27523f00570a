"""Decides which of a job's `storage_options` each URL gets.

A context, each source and each write can have options of their own. They hold credentials, so each
set is tied to the store that it was given for before any request could carry it to another.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardflow._rows.readers.loader import as_spec
from shardflow._storage.options import (
    OptionScopes,
    ScopedOptions,
    StorageOptions,
    narrowest_options,
    scope_options,
    using_scopes,
)
from shardflow._storage.urls import bucket_of, is_url, is_web, outer_archive, redact_url
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.sources import FileSource, GlobSource, ManifestSource, PlanSource
from shardflow.manifest import load_manifest


def resolve_scopes(
    dataset: ops.Pipeline, default: StorageOptions | None = None, spill_dir: str | None = None
) -> OptionScopes:
    """Return the scopes to run a dataset in. `default` is the context's `storage_options`."""
    pipelines = list(_with_joined(dataset))
    sources = [pipeline.source for pipeline in pipelines]
    # The URLs that each manifest or plan points to, by the id of its source.
    data_urls: dict[int, list[str]] = {}

    def scopes() -> OptionScopes:
        return (*scope_options(), *_job_scopes(pipelines, data_urls, default, spill_dir))

    if default is not None or any(_options_of(source) is not None for source in sources):
        indexed = [source for source in sources if isinstance(source, ManifestSource | PlanSource)]
        # What needs no request is learned first, so that it limits the options for the requests.
        for source in indexed:
            if source.base_dir is not None or not _source_urls(source):
                data_urls[id(source)] = _data_urls(source)
        with using_scopes(scopes()):
            data_urls |= {id(s): _data_urls(s) for s in indexed if id(s) not in data_urls}
    return scopes()


def _job_scopes(
    pipelines: list[ops.Pipeline],
    data_urls: Mapping[int, list[str]],
    default: StorageOptions | None,
    spill_dir: str | None,
) -> list[ScopedOptions]:
    """Return the scopes in rising priority: of those that fit a URL equally well, the last wins."""
    specific: list[ScopedOptions] = []
    # The context's options, and those of a local source, serve the URLs that have none.
    general = [] if default is None else [default]
    without_options = _urls(spill_dir)
    for pipeline in reversed(pipelines):
        source, options = pipeline.source, _options_of(pipeline.source)
        urls = _source_urls(source) + data_urls.get(id(source), [])
        if options is None:
            without_options += urls + (_listed_buckets(pipeline) if default else [])
        elif not urls:
            general.append(options)
        else:
            # The main source's options reach anywhere, and a joined source's only its own buckets.
            widest = [""] if pipeline is pipelines[0] else map(_bucket, urls)
            prefixes = [*widest, *map(_literal_prefix, urls)]
            specific.append(ScopedOptions(options, urls, prefixes, skip_other_stores=True))
    for op in (op for each in pipelines for op in each.operations if isinstance(op, ops.WriteOp)):
        if op.storage_options is None and not general:
            continue
        urls = _urls(op.pattern(0, 1) if callable(op.pattern) else op.pattern, op.manifest)
        if op.storage_options is None:
            without_options += urls
        elif urls:
            prefixes = [os.path.dirname(redact_url(url).partition("{")[0]) for url in urls]
            if callable(op.pattern):  # It may put other shards in other folders.
                prefixes += map(_bucket, urls)
            specific.append(
                ScopedOptions(op.storage_options, urls, prefixes, skip_other_stores=True)
            )
    uncovered = [url for url in without_options if narrowest_options(specific, url) is None]
    return [*(ScopedOptions(options, uncovered, is_shared=True) for options in general), *specific]


def _with_joined(dataset: ops.Pipeline) -> Iterator[ops.Pipeline]:
    """Yield the dataset, and every dataset that is joined or appended to it."""
    yield dataset
    for op in dataset.operations:
        for other in ops.other_pipelines(op):
            yield from _with_joined(other)


def _options_of(source: object) -> StorageOptions | None:
    return source.storage_options if isinstance(source, FileSource) else None


def _source_urls(source: object) -> list[str]:
    """Return the URL of the source's pattern, manifest or plan, if it has one."""
    match source:
        case GlobSource(path) | ManifestSource(str(path)) | PlanSource(str(path)):
            return _urls(path)
    return []


def _data_urls(source: ManifestSource | PlanSource) -> list[str]:
    """Return the URLs under which the files of a manifest or a plan lie."""
    from shardflow.planner import load_plan

    if source.base_dir is not None:
        return _urls(source.base_dir)
    document: Any = source.plan if isinstance(source, PlanSource) else source.manifest
    if isinstance(document, str):
        if not is_url(document) and os.path.exists(document) and not os.path.isfile(document):
            return []  # It is a pipe, which can be read only once.
        if isinstance(source, PlanSource):
            document = load_plan(document, source.worker_id)
        else:
            document = load_manifest(document)
    if document.root:
        return _urls(document.root)
    # The `plan` command writes whole URLs, and no root.
    if isinstance(source, PlanSource):
        paths = [record.path for record in document.records]
    else:
        paths = document._table().column("path")
    return _urls(*{bucket_of(path) for path in paths if is_url(path)})


def _listed_buckets(pipeline: ops.Pipeline) -> list[str]:
    """Return the buckets that the items of a `from_list` source name.

    Web addresses may be in a list for any reason, so they count only if a step loads files.
    """
    items = pipeline.source if isinstance(pipeline.source, list | tuple) else ()
    buckets = set(map(bucket_of, _urls(*(spec.path for spec in map(as_spec, items) if spec))))
    is_loaded = any(isinstance(op, ops.LoadFileOp) for op in pipeline.operations)
    return sorted(bucket for bucket in buckets if is_loaded or not is_web(bucket))


def _urls(*paths: Any) -> list[str]:
    """Keep the paths that are URLs. A member of an archive counts as the archive."""
    outer = (outer_archive(os.fspath(path)) for path in paths if path)
    return [path for path in outer if is_url(path)]


def _bucket(url: str) -> str:
    """Return the bucket without any Hugging Face revision, which a listing replaces by a commit."""
    bucket = bucket_of(redact_url(url))
    return bucket.partition("@")[0] if bucket.startswith("hf://") else bucket


def _literal_prefix(pattern: str) -> str:
    """Return the folder that holds all of a pattern's matches, or the path if it is no pattern."""
    if pattern.startswith("hf://"):
        return _bucket(pattern)
    literal, *rest = re.split(r"[*?[{]", redact_url(pattern), maxsplit=1)
    return os.path.dirname(literal) if rest else literal.rstrip("/")
