"""Tells whether another machine would run the same code as this one."""

import functools
import importlib.metadata
import os
import sys
import sysconfig
import types
from hashlib import sha256
from pathlib import Path

from shardflow import _native

_PACKAGE = Path(__file__).parent.parent


@functools.cache
def source_digest() -> str:
    """Cover the Rust and the Python. Between releases, one version stands for many sources."""
    digest = sha256(_native.BUILD.encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def build() -> str:
    """Name what decides an output's bytes. A driver of any version may call this on a node."""
    version, arrow = sys.modules["shardflow"].__version__, importlib.metadata.version("pyarrow")
    return f"shardflow {version} ({source_digest()}) with pyarrow {arrow}"


def own_modules() -> dict[str, bytes]:
    """Digest the source of each imported module that is no library's."""
    libraries = (sysconfig.get_path("stdlib") + os.sep, f"{_PACKAGE}{os.sep}")
    digests = {}
    for name, module in list(sys.modules.items()):
        # A lazy module would load if it were asked for an attribute.
        path = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if name == "__main__" or not isinstance(path, str) or not path.endswith(".py"):
            continue
        if not path.startswith(libraries) and "-packages/" not in path and os.path.isfile(path):
            digests[name] = sha256(Path(path).read_bytes()).digest()
    return digests
