"""Finds the globals that a user's function refers to, by reading its bytecode."""

import dis
import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Reference(NamedTuple):
    """A global, and the value that it has now."""

    module: str
    name: str
    value: Any
    # True for `config.LIMIT`, and False for a global of the function's own module.
    is_attribute: bool


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    ours = os.path.dirname(sys.modules["shardflow"].__file__ or "")
    return tuple(os.path.join(folder, "") for folder in [*folders, ours])


def is_library(module_name: str | None) -> bool:
    """Return whether a module is built in or installed, rather than the user's own code."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return file is None or file.startswith(_library_folders())


def is_user_module(value: object) -> bool:
    return isinstance(value, types.ModuleType) and not is_library(value.__name__)


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            values[name] = None
    return values


def members_of(module: types.ModuleType) -> list[Reference]:
    pairs = vars(module).items()
    return [Reference(module.__name__, n, value, True) for n, value in pairs if n[:2] != "__"]


def references_of(function: types.FunctionType) -> list[Reference]:
    """Return the globals that a function uses, and any modules of the user's in its closure.

    For `helpers.clean`, where `helpers` is such a module, only that member is returned. If the
    function uses the module in any other way, the whole module is.
    """
    module_name, closure = function.__globals__.get("__name__", ""), closure_of(function)
    found = {}
    for kind, name, *attributes in _attribute_chains(function.__code__):
        scope = closure if kind == "LOAD_DEREF" else function.__globals__
        if name not in scope or (scope is closure and not is_user_module(scope[name])):
            continue
        reference = Reference(module_name, name, scope[name], False)
        for attribute in attributes:
            module = reference.value
            if not is_user_module(module) or attribute not in vars(module):
                break
            reference = Reference(module.__name__, attribute, vars(module)[attribute], True)
        found[reference.module, reference.name, reference.is_attribute] = reference
    return [*found.values(), *_imported_in_body(function.__code__)]


def _imported_in_body(code: types.CodeType) -> Iterator[Reference]:
    """Yield the members that a function may use of the user's modules that it imports itself.

    A module that the script has not imported cannot have been changed by it, and is left alone.
    """
    instructions = list(_instructions(code))
    names = {i.argval for i in instructions if i.opname in (*_ATTRIBUTE_LOADS, "IMPORT_FROM")}
    for instruction in (each for each in instructions if each.opname == "IMPORT_NAME"):
        if (module := sys.modules.get(instruction.argval)) and is_user_module(module):
            yield from (member for member in members_of(module) if member.name in names)


def assigned_globals(function: types.FunctionType) -> set[tuple[str, str]]:
    """Return the module and name of each global that the function assigns."""
    module_name = function.__globals__.get("__name__", "")
    instructions = _instructions(function.__code__)
    return {
        (module_name, instruction.argval)
        for instruction in instructions
        if instruction.opname == "STORE_GLOBAL"
    }


def _attribute_chains(code: types.CodeType) -> list[list[str]]:
    """Return a list such as `["LOAD_GLOBAL", "a", "b", "c"]` for each expression like `a.b.c`."""
    chains: list[list[str]] = []
    in_chain = False
    for instruction in _instructions(code):
        if instruction.opname in _NAME_LOADS:
            chains.append([instruction.opname, instruction.argval])
            in_chain = True
        elif in_chain and instruction.opname in _ATTRIBUTE_LOADS:
            chains[-1].append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            in_chain = False
    return chains


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of this code, and of all the functions that are defined in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
