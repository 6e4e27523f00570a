"""What a function or module refers to, as far as its bytecode shows."""

import dis
import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


class Reference(NamedTuple):
    module: str
    name: str
    value: Any
    # As in `config.LIMIT`, rather than a global of the function's own.
    is_attribute: bool


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    ours = os.path.dirname(sys.modules["shardflow"].__file__ or "")
    return tuple(os.path.join(folder, "") for folder in [*folders, ours])


def is_library(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return file is None or file.startswith(_library_folders())


def is_own_module(value: object) -> bool:
    return isinstance(value, types.ModuleType) and not is_library(value.__name__)


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            values[name] = None
    return values


def members_of(module: types.ModuleType) -> list[Reference]:
    pairs = vars(module).items()
    return [Reference(module.__name__, n, value, True) for n, value in pairs if n[:2] != "__"]


def references_of(function: types.FunctionType) -> list[Reference]:
    """Of the user's own modules, only the members that are named, if that is all it does."""
    home, closure = function.__globals__.get("__name__", ""), closure_of(function)
    found = {}
    for kind, name, *attributes in _chains(function.__code__):
        scope = closure if kind == "LOAD_DEREF" else function.__globals__
        if name not in scope or (scope is closure and not is_own_module(scope[name])):
            continue
        reference = Reference(home, name, scope[name], False)
        for attribute in attributes:
            module = reference.value
            if not is_own_module(module) or attribute not in vars(module):
                break
            reference = Reference(module.__name__, attribute, vars(module)[attribute], True)
        found[reference.module, reference.name, reference.is_attribute] = reference
    return list(found.values())


def assigned_by(function: types.FunctionType) -> set[tuple[str, str]]:
    home = function.__globals__.get("__name__", "")
    steps = _instructions(function.__code__)
    return {(home, step.argval) for step in steps if step.opname == "STORE_GLOBAL"}


def _chains(code: types.CodeType) -> list[list[str]]:
    """Return each load's kind and name, and the attributes that are then taken in turn."""
    chains: list[list[str]] = []
    is_open = False
    for step in _instructions(code):
        if step.opname in _LOADS:
            chains.append([step.opname, step.argval])
            is_open = True
        elif is_open and step.opname in _ATTRIBUTES:
            chains[-1].append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            is_open = False
    return chains


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
