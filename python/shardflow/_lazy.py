"""Lets a package import its names on first use, so that a command pays only for what it needs."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(
    namespace: dict[str, Any], *modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a `__getattr__` and a `__dir__` for the package whose globals are `namespace`.

    A name in its `__all__` is sought in each of `modules`, which are imported one at a time
    until it is found. The modules themselves become attributes too.
    """
    package = namespace["__name__"]

    def get_attribute(name: str) -> Any:
        if name in modules:
            return import_module(f"{package}.{name}")
        if name in namespace["__all__"]:
            for module_name in modules:
                module = import_module(f".{module_name}", package)
                if hasattr(module, name):
                    return namespace.setdefault(name, getattr(module, name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get_attribute, lambda: sorted({*namespace, *namespace["__all__"]})
