"""Finds the globals of the user's modules that differ between the driver and a worker.

A worker imports those modules afresh, so it does not see an assignment such as `config.LIMIT = 5`
that the driver made at run time.
"""

import contextlib
import functools
import importlib
import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Any

from shardflow.dataset._resume.digest import Digester
from shardflow.dataset._resume.references import Reference, assigned_globals, is_user_module
from shardflow.errors import InputError

# The digest of each global, by its module and name.
ModuleState = dict[tuple[str, str], bytes]


class _ShallowDigester(Digester):
    """Collects the globals that a value refers to, and leaves them out of its digest."""

    def __init__(self) -> None:
        super().__init__()
        # Each function, class or module that was met, with the globals that it refers to.
        self.referrers: list[tuple[Any, list[Reference]]] = []

    def follow_references(self, owner: Any, references: list[Reference]) -> Any:
        self.referrers.append((owner, references))
        return ()

    def digest_or_empty(self, value: Any) -> bytes:
        with contextlib.suppress(Exception):
            return self.digest(value)
        return b""


def capture_module_state(*values: object) -> ModuleState:
    """In the driver, digest the globals that these values will get by import and not by pickle."""
    state: ModuleState = {}
    assigned: set[tuple[str, str]] = set()
    # Each reference is paired with whether a worker gets it by import.
    pending, visited = [(Reference("", "", values, False), False)], set()
    while pending:
        reference, is_imported = pending.pop()
        if (key := (reference.module, reference.name, is_imported)) in visited:
            continue
        visited.add(key)
        digester = _ShallowDigester()
        digest = digester.digest_or_empty(reference.value)
        if is_imported and _is_plain_user_module(reference.module):
            state[reference.module, reference.name] = digest
        for owner, references in digester.referrers:
            if definition := _importable_definition(owner):
                pending.append((definition, True))
            owner_is_imported = is_imported or definition is not None
            pending += [(each, owner_is_imported or each.is_attribute) for each in references]
            if isinstance(owner, types.FunctionType):
                assigned |= assigned_globals(owner)
    # A global that the functions set themselves, such as a lazily loaded model, is meant to differ.
    return {name: digest for name, digest in state.items() if name not in assigned}


def require_same_globals(state: ModuleState) -> None:
    """In a worker, raise if a global is not as the driver has it, as the rows would differ too."""
    differing = [".".join(name) for name in sorted(state) if _imported_digest(*name) != state[name]]
    if differing:
        raise InputError(
            f"the workers import modules afresh, and so have another {', '.join(differing[:5])} "
            "than the script; pass such values in a closure or with Context.put, or use "
            "executor='inline'"
        )


@functools.cache
def _imported_digest(module: str, name: str) -> bytes | None:
    """Digest a global as it was before the first task, since tasks may go on to change it."""
    with contextlib.suppress(ImportError, AttributeError):
        return _ShallowDigester().digest_or_empty(getattr(importlib.import_module(module), name))
    return None


def _importable_definition(owner: Any) -> Reference | None:
    """Return where a worker will look a function or class up, or None if it is sent by value."""
    name, module = getattr(owner, "__qualname__", "<"), getattr(owner, "__module__", "__main__")
    scope, outermost = getattr(sys.modules.get(module), "__dict__", {}), name.partition(".")[0]
    # The names of lambdas and of local definitions have angle brackets.
    is_importable = "<" not in name and module != "__main__" and outermost in scope
    return Reference(module, outermost, scope[outermost], True) if is_importable else None


def _is_plain_user_module(name: str) -> bool:
    """Leave out what an import hook such as pytest's has loaded, as workers get other bytecode."""
    module = sys.modules.get(name)
    is_plain = type(getattr(module, "__loader__", None)) is SourceFileLoader
    return is_plain and name != "__main__" and is_user_module(module)
