"""Lets a package import its names on first use, so that a command pays only for what it needs."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(
    namespace: dict[str, Any], *modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a `__getattr__` and a `__dir__`. Each name in `__all__` is sought in these modules."""
    package = namespace["__name__"]

    def find(name: str) -> Any:
        if name in modules:
            return import_module(f"{package}.{name}")
        if name in namespace["__all__"]:
            for module in (import_module(f".{module}", package) for module in modules):
                if hasattr(module, name):
                    return namespace.setdefault(name, getattr(module, name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*namespace, *namespace["__all__"]})
