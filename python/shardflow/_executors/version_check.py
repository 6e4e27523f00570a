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
    """Hash shardflow's Rust and Python sources, which can differ within one version number."""
    digest = sha256(_native.BUILD.encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def describe_build() -> str:
    """Name the versions that decide an output's bytes.

    A driver of any version may call this on a node, so its name and its module must not change.
    """
    version, arrow = sys.modules["shardflow"].__version__, importlib.metadata.version("pyarrow")
    return f"shardflow {version} ({source_digest()}) with pyarrow {arrow}"


def user_module_digests() -> dict[str, bytes]:
    """Hash the source of each imported module that is not part of an installed library."""
    libraries = (sysconfig.get_path("stdlib") + os.sep, f"{_PACKAGE}{os.sep}")
    digests = {}
    for name, module in list(sys.modules.items()):
        # Subclasses are skipped, because a lazy module would load if asked for an attribute.
        path = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if name == "__main__" or not isinstance(path, str) or not path.endswith(".py"):
            continue
        if not path.startswith(libraries) and "-packages/" not in path and os.path.isfile(path):
            digests[name] = sha256(Path(path).read_bytes()).digest()
    return digests
