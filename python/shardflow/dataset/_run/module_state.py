"""Finds where the user's modules, which a worker imports afresh, are not as the driver has them."""

import contextlib
import functools
import importlib
import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Any

from shardflow.dataset._resume.digest import Digester
from shardflow.dataset._resume.references import Reference, assigned_by, is_own_module

# A digest for each module and name.
ModuleState = dict[tuple[str, str], bytes]


class _Shallow(Digester):
    """Lists the globals that it meets, rather than digest them."""

    def __init__(self) -> None:
        super().__init__()
        self.met: list[tuple[Any, list[Reference]]] = []

    def beyond(self, owner: Any, references: list[Reference]) -> Any:
        self.met.append((owner, references))
        return ()

    def attempt(self, value: Any) -> bytes:
        with contextlib.suppress(Exception):
            return self.of(value)
        return b""


def module_state(*values: object) -> ModuleState:
    """Digest the globals that these will find by import, not by pickle."""
    state: ModuleState = {}
    assigned: set[tuple[str, str]] = set()
    pending, seen = [(Reference("", "", values, False), False)], set()
    while pending:
        reference, is_imported = pending.pop()
        if (place := (reference.module, reference.name, is_imported)) in seen:
            continue
        seen.add(place)
        digester = _Shallow()
        found = digester.attempt(reference.value)
        if is_imported and _is_plain_source(reference.module):
            state[reference.module, reference.name] = found
        for owner, references in digester.met:
            own = _definition(owner)
            pending += [(own, True)] if own else []
            pending += [(r, is_imported or bool(own) or r.is_attribute) for r in references]
            if isinstance(owner, types.FunctionType):
                assigned |= assigned_by(owner)
    # What the functions set themselves, such as a model loaded at first use, is meant to differ.
    return {place: found for place, found in state.items() if place not in assigned}


def differences(state: ModuleState) -> list[str]:
    return [".".join(place) for place, found in state.items() if _as_imported(*place) != found]


@functools.cache
def _as_imported(module: str, name: str) -> bytes | None:
    """Remembered, as the tasks may go on to change it."""
    with contextlib.suppress(ImportError, AttributeError):
        return _Shallow().attempt(getattr(importlib.import_module(module), name))
    return None


def _definition(owner: Any) -> Reference | None:
    """Return where a worker will look a function or class up, unless it is sent whole."""
    name, module = getattr(owner, "__qualname__", "<"), getattr(owner, "__module__", "__main__")
    scope, top = getattr(sys.modules.get(module), "__dict__", {}), name.partition(".")[0]
    is_importable = "<" not in name and module != "__main__" and top in scope
    return Reference(module, top, scope[top], True) if is_importable else None


def _is_plain_source(name: str) -> bool:
    """An import hook, such as pytest's, gives the driver other bytecode than the workers."""
    module = sys.modules.get(name)
    is_plain = type(getattr(module, "__loader__", None)) is SourceFileLoader
    return is_plain and name != "__main__" and is_own_module(module)
