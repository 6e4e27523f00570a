"""Decides which of a job's `storage_options` each URL gets."""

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
from shardflow.dataset._plan.sources import GlobSource, ManifestSource, PlanSource
from shardflow.manifest import load_manifest


def access_of(
    dataset: ops.Pipeline, default: StorageOptions | None = None, spill_dir: str | None = None
) -> OptionScopes:
    """Tie each set of options to its store, or refuse, before any is sent to a second one."""
    pipelines = list(_joined(dataset))
    sources = [pipeline.source for pipeline in pipelines]
    # Where each manifest's or plan's data is, by the source's id.
    data: dict[int, list[str]] = {}

    def in_force() -> OptionScopes:
        return (*scope_options(), *_grants(pipelines, data, default, spill_dir))

    if default is not None or any(_options(source) is not None for source in sources):
        held = [source for source in sources if _document(source) is not None]
        # What can be learned without a request comes first.
        data |= {id(s): _data_urls(s) for s in held if not _named_urls(s) or s.base_dir is not None}
        with using_scopes(in_force()):
            data |= {id(source): _data_urls(source) for source in held if id(source) not in data}
    return in_force()


def _grants(
    pipelines: list[ops.Pipeline],
    data: Mapping[int, list[str]],
    default: StorageOptions | None,
    spill_dir: str | None,
) -> list[ScopedOptions]:
    """Of those that fit a URL equally well, the last wins."""
    found: list[ScopedOptions] = []
    # For every store that has no options of its own: the context's, and a local source's.
    general = [] if default is None else [default]
    unserved = _urls(spill_dir)
    for pipeline in reversed(pipelines):
        source, options = pipeline.source, _options(pipeline.source)
        urls = _named_urls(source) + data.get(id(source), [])
        if options is None:
            unserved += urls + (_listed_urls(pipeline) if default else [])
        elif not urls:
            general.append(options)
        else:
            wider = [""] if pipeline is pipelines[0] else map(_top, urls)
            found.append(
                ScopedOptions(options, urls, [*wider, *map(_folder, urls)], skip_other_stores=True)
            )
    for op in (op for each in pipelines for op in each.operations if isinstance(op, ops.WriteOp)):
        if op.storage_options is None and not general:
            continue
        pattern = op.pattern(0, 1) if callable(op.pattern) else op.pattern
        urls = _urls(pattern, op.manifest)
        if op.storage_options is None:
            unserved += urls
        elif urls:
            places = [os.path.dirname(redact_url(url).partition("{")[0]) for url in urls]
            # A function may put other shards in other folders.
            places += map(_top, urls) if callable(op.pattern) else ()
            found.append(ScopedOptions(op.storage_options, urls, places, skip_other_stores=True))
    unserved = [url for url in unserved if narrowest_options(found, url) is None]
    return [*(ScopedOptions(options, unserved, is_shared=True) for options in general), *found]


def _joined(dataset: ops.Pipeline) -> Iterator[ops.Pipeline]:
    yield dataset
    for op in dataset.operations:
        if isinstance(op, ops.JoinOp):
            yield from _joined(op.right)


def _options(holder: object) -> StorageOptions | None:
    return getattr(holder, "storage_options", None)


def _document(source: object) -> Any:
    """Return a source's manifest or plan, which may be a file's name."""
    if isinstance(source, ManifestSource):
        return source.manifest
    return source.plan if isinstance(source, PlanSource) else None


def _data_urls(source: ManifestSource | PlanSource) -> list[str]:
    from shardflow.planner import load_plan

    if source.base_dir is not None:
        return _urls(source.base_dir)
    held = _document(source)
    if isinstance(held, str):
        if not is_url(held) and os.path.exists(held) and not os.path.isfile(held):
            return []  # a pipe can be read only once
        if isinstance(source, PlanSource):
            held = load_plan(held, source.worker_id)
        else:
            held = load_manifest(held)
    if held.root:
        return _urls(held.root)
    # The `plan` command gives whole URLs, and no root.
    is_plan = isinstance(source, PlanSource)
    paths = [record.path for record in held.records] if is_plan else held._table().column("path")
    return _urls(*{bucket_of(path) for path in paths if is_url(path)})


def _named_urls(source: object) -> list[str]:
    if isinstance(source, GlobSource):
        return _urls(source.pattern)
    return _urls(file) if isinstance(file := _document(source), str) else []


def _listed_urls(pipeline: ops.Pipeline) -> list[str]:
    """Web addresses may be in a list for any reason, so they count only if they are loaded."""
    items = pipeline.source if isinstance(pipeline.source, list | tuple) else ()
    tops = set(map(bucket_of, _urls(*(spec.path for spec in map(as_spec, items) if spec))))
    is_loaded = any(isinstance(op, ops.LoadFileOp) for op in pipeline.operations)
    return sorted(top for top in tops if is_loaded or not is_web(top))


def _urls(*paths: Any) -> list[str]:
    named = (outer_archive(os.fspath(path)) for path in paths if path)
    return [path for path in named if is_url(path)]


def _top(url: str) -> str:
    """Without a revision, which is replaced by its commit."""
    top = bucket_of(redact_url(url))
    return top.partition("@")[0] if top.startswith("hf://") else top


def _folder(pattern: str) -> str:
    """Return what all matches lie in, or are."""
    if pattern.startswith("hf://"):
        return _top(pattern)
    literal, *rest = re.split(r"[*?[{]", redact_url(pattern), maxsplit=1)
    return os.path.dirname(literal) if rest else literal.rstrip("/")
