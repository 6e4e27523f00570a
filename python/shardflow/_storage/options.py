"""Decides which `storage_options` each URL gets, so that a secret reaches only its own store.

The options in force are a context variable, which follows a call into its threads. Code that starts
workers sends them the result of `scope_options()`, and they enter `using_scopes`.
"""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from shardflow._storage.urls import bucket_of, is_url, outer_archive, redact_url
from shardflow.errors import InputError

T = TypeVar("T")

StorageOptions = Mapping[str, Any]

# The schemes of each kind of store that has several, with fsspec's own name for it first.
_ALIASES = (("s3", "s3a"), ("gcs", "gs"), ("https", "http"), ("abfs", "az", "abfss"))
# With these schemes, each host is a separate store with its own logins.
PER_HOST_SCHEMES = ("https", "http", "ftp", "sftp", "ssh", "smb", "webhdfs")
_NON_SECRET_HEADERS = {"accept", "accept-language", "user-agent"}


class _Recipient(NamedTuple):
    """A store that asks for options."""

    # The first of its scheme's aliases.
    scheme: str
    # Such as "s3://", or "https://example.com" where each host is a store.
    name: str


class ScopedOptions:
    """One `storage_options` argument, and the stores that it is for.

    The options are divided into sections. Those nested under a scheme, a host or a bucket, as in
    `{"hf": {"token": ...}}`, are for that alone. The rest, in the section "", are bound
    to the first store that asks for them. If a second store asks for a secret, that is an error.

    Args:
        urls: Their stores ask first.
        prefixes: The options apply only to URLs below one of these. "" stands for all URLs.
        skip_other_stores: Give a second store nothing, instead of raising.
        is_shared: The object is copied to workers, each of which could be asked by a different
            store first. So a secret that `urls` leave unbound and that suits several is an error.
    """

    def __init__(
        self,
        options: StorageOptions,
        urls: Iterable[str] = (),
        prefixes: Sequence[str] = ("",),
        *,
        skip_other_stores: bool = False,
        is_shared: bool = False,
    ) -> None:
        if not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
        self._sections = {_section_key(k): v for k, v in options.items() if _is_section(k, v)}
        top_level = {k: v for k, v in options.items() if not _is_section(k, v)}
        if top_level or not options:
            self._sections[""] = top_level
        self._prefixes = prefixes
        # The first store that each section went to.
        self._recipients: dict[str, _Recipient] = {}
        # The two flags take effect only once `urls` have been bound.
        self._skip_other_stores = self._is_shared = False
        for url in urls:
            self.select(url)
        self._skip_other_stores, self._is_shared = skip_other_stores, is_shared

    def match_length(self, url: str) -> int:
        """Return the length of the longest prefix that holds this redacted URL, or -1."""
        matches = (prefix for prefix in self._prefixes if url.startswith(prefix))
        # A prefix must end at a slash, or at the @ before a revision. "s3:" holds every bucket.
        return max((len(p) for p in matches if not p or url[len(p) :][:1] in "/@"), default=-1)

    def select(self, url: str) -> dict[str, Any] | None:
        """Return the options for this URL's store, if any, and bind them to that store."""
        aliases = scheme_aliases(scheme := url.partition(":")[0])
        name = _section_key(url) if scheme in PER_HOST_SCHEMES else f"{aliases[0]}://"
        places = dict.fromkeys(("", *aliases, name, _section_key(url)))
        keys = [key for key in places if key in self._sections]
        keys = [key for key in keys if self._bind(key, _Recipient(aliases[0], name))]
        return {k: v for key in keys for k, v in self._sections[key].items()} if keys else None

    def _bind(self, key: str, store: _Recipient) -> bool:
        """Return whether this store gets the section `key`. Raise if that is ambiguous."""
        options, is_per_host = self._sections[key], store.scheme in PER_HOST_SCHEMES
        has_secret = any(_may_be_secret(*option) for option in options.items())
        # Several kinds of store take a "token". Any other option is refused by the wrong kind.
        suits_several = key != store.name if is_per_host else not key and "token" in options
        if self._is_shared and key not in self._recipients and suits_several and has_secret:
            raise InputError(
                f"{store.name}: the job computes its URLs, so there is no telling which store the "
                f"storage options are for; {_remedy(store.name, options, is_per_host)}"
            )
        first = self._recipients.setdefault(key, store)
        is_same_kind = first.scheme == store.scheme
        if first.name == store.name:
            return True
        if self._skip_other_stores:
            return is_same_kind and not has_secret
        if not has_secret:
            return True
        raise InputError(
            f"the storage options could be for {first.name} or for {store.name}; "
            f"{_remedy(store.name, options, is_per_host and is_same_kind)}"
        )


# All the options in force. Later ones take precedence.
OptionScopes = tuple[ScopedOptions, ...]

_scopes: contextvars.ContextVar[OptionScopes] = contextvars.ContextVar("scopes", default=())


def scheme_aliases(scheme: str) -> tuple[str, ...]:
    """Return all the schemes for the same kind of store, with fsspec's own name first."""
    return next((names for names in _ALIASES if scheme in names), (scheme,))


def _section_key(key: str) -> str:
    return bucket_of(redact_url(key)).lower() if is_url(key) else key


def _is_section(key: str, value: object) -> bool:
    """Return whether an item is a scheme or a host with its options, rather than one option."""
    if not isinstance(value, Mapping) or key in ("headers", "token") or key.endswith("_kwargs"):
        return False
    if is_url(key) or key == "hf" or any(key in names for names in _ALIASES):
        return True
    import fsspec

    return key in fsspec.registry or key in fsspec.available_protocols()


def _may_be_secret(name: str, value: Any) -> bool:
    if name == "headers" and isinstance(value, Mapping):
        return any(header.lower() not in _NON_SECRET_HEADERS for header in value)
    return name != "anon"


def _remedy(store: str, options: StorageOptions, by_host: bool) -> str:
    name = min(options)
    if by_host:
        return f'put them under their host, as in {store}={{"{name}": ...}}'
    return f"put them under a scheme, as in {store.partition(':')[0]}.{name}"


def scope_options(options: StorageOptions | None = None, *paths: object) -> OptionScopes:
    """Return the scopes in force, plus `options` bound to the store of any URLs in `paths`."""
    if options is None:
        return _scopes.get()
    names = (outer_archive(os.fspath(p)) for p in paths if isinstance(p, str | os.PathLike))
    return (*_scopes.get(), ScopedOptions(options, filter(is_url, names)))


@contextlib.contextmanager
def using_scopes(scopes: OptionScopes) -> Iterator[None]:
    """Put exactly these scopes in force for the block."""
    token = _scopes.set(scopes)
    try:
        yield
    finally:
        _scopes.reset(token)


def using_options(options: StorageOptions | None) -> contextlib.AbstractContextManager[None]:
    """Add these options to those in force, for the block."""
    return using_scopes(scope_options(options))


def iterate_with_scopes(scopes: OptionScopes, make: Callable[[], Iterable[T]]) -> Iterator[T]:
    """Yield the items of `make()`, with these scopes in force only while an item is produced.

    A `with using_scopes(...)` inside a generator would also apply to its caller between items.
    """
    if not (scopes or _scopes.get()):
        yield from make()
        return
    context = contextvars.copy_context()
    context.run(_scopes.set, scopes)
    items, end = iter(context.run(make)), object()
    try:
        while (item := context.run(next, items, end)) is not end:
            yield item  # type: ignore[misc]
    finally:
        context.run(getattr(items, "close", lambda: None))


def narrowest_options(scopes: Sequence[ScopedOptions], url: str) -> StorageOptions | None:
    """Return a URL's options from the scope with the longest prefix. The last wins a tie."""
    url = redact_url(url)
    for scope in sorted(scopes, key=lambda scope: scope.match_length(url))[::-1]:
        if scope.match_length(url) >= 0 and (options := scope.select(url)) is not None:
            return options
    return None


def options_for(url: str) -> StorageOptions:
    """Return the options in force for a URL."""
    return (narrowest_options(scopes, url) or {}) if (scopes := _scopes.get()) else {}
