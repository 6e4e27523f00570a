"""`--storage-option`, which every command has."""

import json
import re
from typing import Any

import typer
from typer.core import TyperOption

from shardflow.storage._options import using

_SECRET = re.compile("key|secret|token|pass|headers|name|id$", re.IGNORECASE)


def storage_option() -> TyperOption:
    return TyperOption(
        param_decls=["--storage-option"],
        metavar="KEY=VALUE",
        multiple=True,
        expose_value=False,
        callback=_apply,
        help="For URLs, as in anon=true or s3.endpoint_url=URL. Repeatable.",
    )


def _apply(context: Any, _: object, pairs: tuple[str, ...] | None) -> None:
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        *outer, name = key.split(".")
        level = options
        for part in outer:
            level = level.setdefault(part, {}) if isinstance(level, dict) else level
        if not (name and equals and isinstance(level, dict)):
            # It is not repeated, as it may be a secret.
            raise typer.BadParameter("each must be KEY=VALUE, and a key may have only one value")
        level[name] = _value(key, text)
    if options:
        context.with_resource(using(options))


def _value(key: str, text: str) -> Any:
    """A number or an object is JSON, but a secret that is all digits stays text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, dict) or not _SECRET.search(key) else text
