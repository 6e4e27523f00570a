"""What the backends that speak HTTP tell the extension, which makes their downloads."""

import contextlib
import glob
import os
import re
import ssl
import urllib.request
from abc import abstractmethod
from collections.abc import Mapping
from typing import Literal, NamedTuple

from shardflow._storage.remote.backend import Backend
from shardflow._storage.remote.errors import error_for_status

CONNECT_TIMEOUT_SECONDS = 5.0
READ_TIMEOUT_SECONDS = 30.0


class Route(NamedTuple):
    """How to request the objects whose URLs begin with `prefix`. It is used for half a minute."""

    # If it does not end in a slash, it is the URL of the only object that this route is for.
    prefix: str
    # The address that stands for the prefix.
    address: str
    dialect: Literal["etag", "gcs", "hub", "web"]
    headers: dict[str, str]
    query: str = ""
    # The access key's id, the secret and the region, if requests are to be signed for S3.
    signer: tuple[str, str, str] | None = None
    # Part of every version, or all of it on the Hub.
    version: str = ""


class HttpSettings(NamedTuple):
    # The files of the authorities to trust.
    authorities: list[str]
    connect_timeout: float
    read_timeout: float
    verifies: bool = True
    # The files of this client's own certificate and key.
    identity: tuple[str, str] | None = None


class HttpBackend(Backend):
    """The extension calls these methods, from any thread."""

    @abstractmethod
    def route(self, url: str) -> Route:
        """Return the way to an object. Like `stat`, this makes one attempt."""

    def http_settings(self) -> HttpSettings:
        return HttpSettings(authorities(), CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)

    def proxy(self, scheme: str, host: str) -> str | None:
        proxy = urllib.request.getproxies().get(scheme)
        return None if not proxy or urllib.request.proxy_bypass(host) else with_scheme(proxy)

    def refusal(self, url: str, status: int, headers: Mapping[str, str], body: bytes) -> Exception:
        """Return the exception for a reply that is not an object's content."""
        code = re.search(rb"<Code>(\w+)</Code>", body)
        return error_for_status(url, status, code[1].decode() if code else "", headers)


def with_scheme(address: str, scheme: str = "http") -> str:
    return (address if "://" in address else f"{scheme}://{address}").rstrip("/")


def authorities(chosen: str | None = None) -> list[str]:
    """Return the files of the authorities that the user has chosen, or else of the system's."""
    chosen = chosen or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    system = ssl.get_default_verify_paths()
    has_folder = not system.cafile or system.openssl_capath_env in os.environ
    places = [chosen] if chosen else [system.cafile, system.capath if has_folder else None]
    if not chosen and system.openssl_cafile_env not in os.environ:
        with contextlib.suppress(ImportError):
            import certifi

            places.append(certifi.where())
    return [
        file
        for place in filter(None, places)
        for file in (glob.glob(f"{glob.escape(place)}/*") if os.path.isdir(place) else [place])
    ]
