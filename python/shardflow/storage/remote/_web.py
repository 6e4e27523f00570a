"""Files on any web server."""

from collections.abc import Mapping

from shardflow.storage._options import StorageOptions
from shardflow.storage.remote._backend import Backend, Body, Entry, PastEnd
from shardflow.storage.remote._transport import Transport


class Web(Backend):
    name = "HTTP"
    known_options = ("headers",)
    can_list = has_ranges = False

    def __init__(self, options: StorageOptions) -> None:
        super().__init__(options)
        self._transport = Transport()
        given = {key: str(value) for key, value in options.get("headers", {}).items()}
        self._headers = {"Accept-Encoding": "identity", **given}

    def stat(self, url: str) -> Entry:
        # An address that is signed for GET refuses HEAD.
        try:
            body = self.get(url, 0, 1, None)
        except PastEnd:
            body = self.get(url, 0, None, None)
        body.close()
        return body.entry

    def get(self, url: str, start: int, stop: int | None, version: str | None) -> Body:
        return self._transport.get(url, url, self._headers, (start, stop), _version)


def _version(headers: Mapping[str, str]) -> str | None:
    modified = headers.get("Last-Modified")
    return headers.get("ETag") or (modified and f"W/{modified}")
