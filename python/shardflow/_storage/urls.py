"""Parses, joins and redacts URLs. Nothing here makes a request."""

import os
import re

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_ZIP = "zip://"


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def normalize_url(path: str) -> str:
    """Return a URL in the form used inside shardflow, to which a name can be added with a slash.

    `file://PATH` becomes `PATH`, and fsspec's `zip://NAME::ARCHIVE` becomes `zip://ARCHIVE!/NAME`.
    A model on the Hub loses its `models/`.
    """
    if not is_url(path):
        return path
    scheme, _, rest = path.partition("://")
    if (scheme := scheme.lower()) == "file":
        return rest
    if scheme == "hf":
        rest = rest.removeprefix("models/")
    if scheme == "zip" and "::" in rest and not re.search("!(/|$)", rest):
        name, _, archive = rest.partition("::")
        archive = normalize_url(archive)
        archive = archive if is_url(archive) else os.path.abspath(archive)
        return f"{_ZIP}{archive}!/{name.lstrip('/')}"
    return f"{scheme}://{rest}"


def split_zip(url: str) -> tuple[str, str]:
    """Split a normalised `zip://` URL into the archive and the name inside it."""
    archive, _, name = (url.removeprefix(_ZIP) + "/").partition("!/")
    return archive.removesuffix("/"), name[:-1]


def outer_archive(path: str) -> str:
    """Return the archive that a path is in, or else the path itself."""
    path = normalize_url(path)
    return outer_archive(split_zip(path)[0]) if path.startswith(_ZIP) else path


def redact_url(path: str) -> str:
    """Return a URL without any password or signature, so that it can be shown or stored.

    A web address loses its whole query, and keeps only the escapes for "%", "#" and "?".
    """
    if "://" not in path or not is_url(path := normalize_url(path)):
        return path
    if path.startswith(_ZIP):
        archive, name = split_zip(path)
        return f"{_ZIP}{redact_url(archive)}!{name and '/'}{name}"
    if not is_web(path):
        return re.sub(r"(?<=://)[^/:@]*:[^/]*@", "", path, count=1) if "@" in path else path
    from urllib.parse import unquote

    plain = unquote(re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", path)[0], count=1))
    return plain.replace("%", "%25").replace("#", "%23").replace("?", "%3F")


def name_below(folder: str, part: str) -> str:
    """Turn part of a redacted URL below `folder` into a file name. `join_url` reverses this."""
    if not is_web(folder):
        return part
    return part.replace("%3F", "?").replace("%23", "#").replace("%25", "%")


def join_url(folder: str, name: str) -> str:
    """Add a file name to a URL. In a web address it is escaped, and goes before the query."""
    if not is_web(folder):
        return os.path.join(folder, name)
    from urllib.parse import quote

    address, mark, query = folder.partition("?")
    return os.path.join(address, quote(name, errors="surrogateescape")) + mark + query


def bucket_of(url: str) -> str:
    """Return the start of a URL that names its bucket, host, Hub repository or archive."""
    if url.startswith(_ZIP):
        return f"{_ZIP}{split_zip(url)[0]}!"
    repository = re.match(
        r"hf://((datasets|spaces)/)?[^/]*/?[^/@]*(@(refs/(convert|pr)/)?[^/]*)?", url
    )
    return repository[0] if repository else "/".join(url.split("/")[:3])
