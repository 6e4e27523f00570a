"""URLs as text. Each is kept in a form to which a name can be added with a slash."""

import os
import re

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_ZIP = "zip://"


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def normalize_url(path: str) -> str:
    """Make `file://` a plain path, and fsspec's `zip://NAME::ARCHIVE` `zip://ARCHIVE!/NAME`."""
    if not is_url(path):
        return path
    scheme, _, rest = path.partition("://")
    if (scheme := scheme.lower()) == "file":
        return rest
    if scheme == "zip" and "::" in rest and not re.search("!(/|$)", rest):
        name, _, archive = rest.partition("::")
        archive = normalize_url(archive)
        archive = archive if is_url(archive) else os.path.abspath(archive)
        return f"{_ZIP}{archive}!/{name.lstrip('/')}"
    return f"{scheme}://{rest}"


def split_zip(url: str) -> tuple[str, str]:
    """Return the archive, and the name inside it."""
    archive, _, name = (url.removeprefix(_ZIP) + "/").partition("!/")
    return archive.removesuffix("/"), name[:-1]


def outer_archive(path: str) -> str:
    """Return the archive that a path is in, or else the path itself."""
    path = normalize_url(path)
    return outer_archive(split_zip(path)[0]) if path.startswith(_ZIP) else path


def redact_url(path: str) -> str:
    """Drop any password or signature. A web address keeps only the escapes that it needs."""
    if "://" not in path or not is_url(path := normalize_url(path)):
        return path
    if path.startswith(_ZIP):
        archive, name = split_zip(path)
        return f"{_ZIP}{redact_url(archive)}!{name and '/'}{name}"
    if not is_web(path):
        return re.sub(r"(?<=://)[^/:@]*:[^/]*@", "", path, count=1)
    from urllib.parse import unquote

    plain = unquote(re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", path)[0], count=1))
    return plain.replace("%", "%25").replace("#", "%23").replace("?", "%3F")


def name_below(folder: str, part: str) -> str:
    """Spell a part of a public URL as a disk would. `join_url` undoes it."""
    if not is_web(folder):
        return part
    return part.replace("%3F", "?").replace("%23", "#").replace("%25", "%")


def join_url(folder: str, name: str) -> str:
    if not is_web(folder):
        return os.path.join(folder, name)
    from urllib.parse import quote

    address, mark, query = folder.partition("?")
    return os.path.join(address, quote(name, errors="surrogateescape")) + mark + query


def bucket_of(url: str) -> str:
    """Return the bucket, host, repository or archive."""
    if url.startswith(_ZIP):
        return f"{_ZIP}{split_zip(url)[0]}!"
    repository = re.match(
        r"hf://((datasets|spaces)/)?[^/]*/?[^/@]*(@(refs/(convert|pr)/)?[^/]*)?", url
    )
    return repository[0] if repository else "/".join(url.split("/")[:3])
