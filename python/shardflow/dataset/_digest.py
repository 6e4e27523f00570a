"""A digest of a plan's functions and values, which changes when what they do may have.

A pickle will not do: it names a module's function without its code, and it varies with line numbers
and the order of sets.
"""

import copyreg
import functools
import logging
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

_PLAIN = (type(None), bool, float, complex, type(...))
_UNTELLING = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "_abc_impl"),
    *("__slotnames__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"),
)


def digest(*values: object) -> str:
    """It is random, and so matches nothing, if some value cannot be looked into."""
    try:
        return _Digester().of(values).hex()
    except Exception:
        return os.urandom(32).hex()


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    ours = os.path.dirname(os.path.dirname(__file__))
    return tuple(os.path.join(folder, "") for folder in [*folders, ours])


def _is_library(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return file is None or file.startswith(_library_folders())


def _by_name(module_name: str, name: str) -> tuple[str, str, str]:
    package = sys.modules.get(module_name.partition(".")[0])
    version = "" if module_name.startswith("shardflow.") else getattr(package, "__version__", "")
    return module_name, name, str(version)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class _Digester:
    def __init__(self) -> None:
        # Each object is kept beside its digest, so that its id is not used again.
        self._known: dict[int, tuple[object, bytes]] = {}

    def of(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _PLAIN or kind is int:
            return sha256(b"=" + (hex(value) if kind is int else repr(value)).encode()).digest()
        if kind is str or kind is bytes:
            data = b"s" + value.encode("utf-8", "surrogatepass") if kind is str else b"b" + value
            return sha256(data).digest()
        if id(value) not in self._known:
            self._known[id(value)] = (value, b"a cycle")
            parts = [self.of(part) for part in self._parts(value)]
            joined = b"".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
            self._known[id(value)] = (value, sha256(kind.__name__.encode() + joined).digest())
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if type(value) in (list, tuple, bytearray) or isinstance(value, set | frozenset):
            return value
        match value:
            case dict() | types.MappingProxyType() if type(value).__module__ == "builtins":
                return (part for pair in value.items() for part in pair)
            case types.CodeType():
                shape = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames)
                handlers = getattr(value, "co_exceptiontable", b"")
                return (value.co_code, value.co_consts, value.co_names, shape, handlers)
            case types.FunctionType():
                return self._function(value)
            case types.MethodType():
                return (value.__func__, value.__self__)
            case types.ModuleType():
                return _by_name(value.__name__, "")
            case type() if _is_library(value.__module__):
                return _by_name(value.__module__, value.__qualname__)
            case type():
                own = {k: v for k, v in vars(value).items() if k not in _UNTELLING}
                return (value.__qualname__, value.__bases__, own)
            case property():
                return (value.fget, value.fset)
            case functools.cached_property():
                return (value.func,)
            case logging.Logger() | types.GetSetDescriptorType() | types.MemberDescriptorType():
                return ()
        if hasattr(type(value), "cache_info") or isinstance(value, staticmethod | classmethod):
            return (value.__wrapped__,)
        if value is sys.stdout or value is sys.stderr:
            return ()
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return _by_name(getattr(value, "__module__", None) or "", reduced)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _function(self, function: types.FunctionType) -> Any:
        home = function.__globals__.get("__name__")
        cells = [self._contents(cell) for cell in function.__closure__ or ()]
        if home and _is_library(home):
            # A decorator's wrapper holds the user's function.
            return (_by_name(home, function.__code__.co_name), function.__qualname__, cells)
        names = list(dict.fromkeys(_names(function.__code__)))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        # Of the user's own modules, only what the function names can matter.
        modules = [v for v in [*used.values(), *cells] if isinstance(v, types.ModuleType)]
        members = []
        for module in modules:
            if not _is_library(module.__name__):
                members.append({n: vars(module)[n] for n in names if n in vars(module)})
                found = members[-1].values()
                modules += [
                    v for v in found if isinstance(v, types.ModuleType) and v not in modules
                ]
        defaults = (function.__defaults__, function.__kwdefaults__)
        return (function.__code__, defaults, cells, used, members)

    @staticmethod
    def _contents(cell: types.CellType) -> object:
        try:
            return cell.cell_contents
        except ValueError:
            return None
