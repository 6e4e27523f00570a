"""The `storage_options` in force, which follow a call into its threads and workers."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from shardflow._storage.urls import bucket_of, is_url, outer_archive, redact_url
from shardflow.errors import InputError

T = TypeVar("T")

StorageOptions = Mapping[str, Any]

# The schemes of each kind of store that has several, with fsspec's own name for it first.
_ALIASES = (("s3", "s3a"), ("gcs", "gs"), ("https", "http"), ("abfs", "az", "abfss"))
# In these, each host is a store of its own, with its own logins.
_HOSTED = ("https", "http", "ftp", "sftp", "ssh", "smb", "webhdfs")
_PUBLIC_HEADERS = {"accept", "accept-language", "user-agent"}


class ScopedOptions:
    """Options, and the stores that they were given for.

    Those under a scheme or a host are for that. The others are for the store of `urls` or, with no
    `urls`, for the first that asks. Another store is then refused or, with `yields`, passed over.
    `is_shared` is for workers, which could each be asked by a different store first.
    """

    def __init__(
        self,
        options: StorageOptions,
        urls: Iterable[str] = (),
        places: Sequence[str] = ("",),
        *,
        yields: bool = False,
        is_shared: bool = False,
    ) -> None:
        if not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
        self._sections = {_section(k): v for k, v in options.items() if _is_section(k, v)}
        plain = {k: v for k, v in options.items() if not _is_section(k, v)}
        if plain or not options:
            self._sections[""] = plain
        self._places = places
        # The first store that each section went to, as its kind and its name.
        self._owners: dict[str, tuple[str, str]] = {}
        self._yields = self._is_shared = False
        for url in urls:
            self.offer(url)
        self._yields, self._is_shared = yields, is_shared

    def fit(self, url: str) -> int:
        """Return the length of the longest of its places that holds this public URL, or -1."""
        starts = (place for place in self._places if url.startswith(place))
        # A revision follows an @. A place that is only "s3:" holds every bucket.
        return max((len(p) for p in starts if not p or url[len(p) :][:1] in "/@"), default=-1)

    def offer(self, url: str) -> dict[str, Any] | None:
        """Return what is for this URL's store, if anything is."""
        schemes = schemes_like(scheme := url.partition(":")[0])
        store = _section(url) if scheme in _HOSTED else f"{schemes[0]}://"
        keys = [k for k in ("", *schemes, store) if k in self._sections]
        keys = [key for key in keys if self._may_go(key, schemes[0], store)]
        return {k: v for key in keys for k, v in self._sections[key].items()} if keys else None

    def _may_go(self, key: str, kind: str, store: str) -> bool:
        options, is_hosted = self._sections[key], kind in _HOSTED
        is_public = all(_is_public(*pair) for pair in options.items())
        # Any other option is refused by the kinds that it is not for.
        fits_several = key != store if is_hosted else not key and "token" in options
        if self._is_shared and key not in self._owners and fits_several and not is_public:
            raise InputError(
                f"{store}: the job computes its URLs, so there is no telling which store the "
                f"storage options are for; {_remedy(store, options, is_hosted)}"
            )
        first_kind, first = self._owners.setdefault(key, (kind, store))
        if first == store or (is_public and (first_kind == kind or not self._yields)):
            return True
        if self._yields:
            return False
        raise InputError(
            f"the storage options could be for {first} or for {store}; "
            f"{_remedy(store, options, is_hosted and first_kind == kind)}"
        )


# In order of precedence, from the lowest.
OptionScopes = tuple[ScopedOptions, ...]

_access: contextvars.ContextVar[OptionScopes] = contextvars.ContextVar("access", default=())


def schemes_like(scheme: str) -> tuple[str, ...]:
    return next((names for names in _ALIASES if scheme in names), (scheme,))


def _section(key: str) -> str:
    return bucket_of(redact_url(key)).lower() if is_url(key) else key


def _is_section(key: str, value: object) -> bool:
    if not isinstance(value, Mapping) or key in ("headers", "token") or key.endswith("_kwargs"):
        return False
    if is_url(key) or key == "hf" or any(key in names for names in _ALIASES):
        return True
    import fsspec

    return key in fsspec.registry or key in fsspec.available_protocols()


def _is_public(name: str, value: Any) -> bool:
    if name == "headers" and isinstance(value, Mapping):
        return {header.lower() for header in value} <= _PUBLIC_HEADERS
    return name == "anon"


def _remedy(store: str, options: StorageOptions, by_host: bool) -> str:
    name = min(options)
    if by_host:
        return f'put them under their host, as in {store}={{"{name}": ...}}'
    return f"put them under a scheme, as in {store.partition(':')[0]}.{name}"


def scope_options(options: StorageOptions | None = None, *paths: object) -> OptionScopes:
    """Return what is in force, with these added for the store of those paths that are URLs."""
    if options is None:
        return _access.get()
    names = (outer_archive(os.fspath(p)) for p in paths if isinstance(p, str | os.PathLike))
    return (*_access.get(), ScopedOptions(options, filter(is_url, names)))


@contextlib.contextmanager
def using_scopes(given: OptionScopes) -> Iterator[None]:
    token = _access.set(given)
    try:
        yield
    finally:
        _access.reset(token)


def using_options(options: StorageOptions | None) -> contextlib.AbstractContextManager[None]:
    return using_scopes(scope_options(options))


def iterate_with_scopes(given: OptionScopes, make: Callable[[], Iterable[T]]) -> Iterator[T]:
    """A generator's own `with` block would leak into its caller between items."""
    if not (given or _access.get()):
        yield from make()
        return
    context = contextvars.copy_context()
    context.run(_access.set, given)
    rest, end = iter(context.run(make)), object()
    try:
        while (item := context.run(next, rest, end)) is not end:
            yield item  # type: ignore[misc]
    finally:
        context.run(getattr(rest, "close", lambda: None))


def narrowest_options(grants: Sequence[ScopedOptions], url: str) -> StorageOptions | None:
    """The grant for the narrowest place wins, and then the last."""
    url = redact_url(url)
    for grant in sorted(grants, key=lambda grant: grant.fit(url))[::-1]:
        if grant.fit(url) >= 0 and (options := grant.offer(url)) is not None:
            return options
    return None


def options_for(url: str) -> StorageOptions:
    return (narrowest_options(grants, url) or {}) if (grants := _access.get()) else {}
