"""Parses `--storage-option`, and puts the options in force for the whole command."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import typer
from typer.core import TyperOption

from shardflow._storage.options import scope_options, using_scopes
from shardflow._storage.urls import is_url

# Under a key like these, a value stays text even if it looks like a number.
_TEXT_KEYS = re.compile(
    "key|secret|token|pass|headers|name|id$|profile|project|user|account|requester_pays",
    re.IGNORECASE,
)
# These parameters may hold a URL that is never opened, so it does not say which store is meant.
_NOT_OPENED = ("storage_option", "shards", "patterns", "include", "exclude", "name", "failed")


class _StorageOption(TyperOption):
    def handle_parse_result(self, ctx: Any, opts: Mapping[str, Any], args: list[str]) -> Any:
        """Unlike a callback, this sees every argument, and so every store that is named."""
        if options := _parse_pairs(opts.get("storage_option") or ()):
            given = (value for name, value in opts.items() if name not in _NOT_OPENED)
            paths = (p for v in given for p in (v if isinstance(v, list | tuple) else [v]))
            ctx.with_resource(using_scopes(scope_options(options, *paths)))
        return super().handle_parse_result(ctx, opts, args)


def storage_option() -> TyperOption:
    return _StorageOption(
        param_decls=["--storage-option"],
        metavar="KEY=VALUE",
        multiple=True,
        expose_value=False,
        help="A credential or other setting for URLs, such as anon=true or s3.endpoint_url=URL. "
        "Can be repeated.",
    )


def _parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. Dots in a key, unless it is a URL, make nested dicts."""
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        *outer, name = [key] if is_url(key) else key.split(".")
        level = options
        for part in outer:
            level = level.setdefault(part, {}) if isinstance(level, dict) else level
        if not (name and equals and isinstance(level, dict)):
            # The message does not quote the pair, as it may hold a secret.
            fault = "each must be KEY=VALUE, and a key may have only one value"
            raise typer.BadParameter(fault, param_hint="'--storage-option'")
        level[name] = _parse_value(key, text)
    return options


def _parse_value(key: str, text: str) -> Any:
    """Parse a value as JSON if it is JSON, and otherwise keep it as text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, dict) or not _TEXT_KEYS.search(key) else text
