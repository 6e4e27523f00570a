"""A digest of a plan's functions and values, which changes when what they do may have.

A pickle will not do: it names a module's function without its code, and it varies with line numbers
and the order of sets.
"""

import contextlib
import copyreg
import functools
import logging
import pickle
import struct
import sys
import threading
import types
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from shardflow.dataset._resume.references import (
    Reference,
    closure_of,
    is_library,
    is_own_module,
    members_of,
    references_of,
)
from shardflow_native import sha256_file

_PLAIN = (type(None), bool, float, complex, type(...))
_EMPTY = (
    *(logging.Logger, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(type(threading.Lock()), type(threading.RLock()), threading.local),
)
_UNTELLING = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "_abc_impl"),
    *("__slotnames__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"),
)
_LARGE = 64


def digest(*values: object) -> str:
    """Raises whatever pickling does, if some value cannot be looked into."""
    return Digester().of(values).hex()


class Digester:
    def __init__(self) -> None:
        # Each object is kept beside its digest, so that its id is not used again.
        self._known: dict[int, tuple[object, bytes]] = {}

    def of(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _PLAIN or kind is int:
            return sha256(b"=" + (hex(value) if kind is int else repr(value)).encode()).digest()
        if kind is str:
            return sha256(b"s" + value.encode("utf-8", "surrogatepass")).digest()
        if kind is bytes or kind is bytearray:
            return sha256(b"b" + sha256(value).digest()).digest()
        if id(value) not in self._known:
            self._known[id(value)] = (value, b"a cycle")
            joined = _of_plain_data(value)
            if joined is None:
                parts = [self.of(part) for part in self._parts(value)]
                joined = b"".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
            self._known[id(value)] = (value, sha256(kind.__name__.encode() + joined).digest())
        return self._known[id(value)][1]

    def beyond(self, owner: Any, references: list[Reference]) -> Any:
        """Return the parts that stand for what a function, class or module of the user's names."""
        return [(reference.name, reference.value) for reference in references]

    def _parts(self, value: Any) -> Any:
        if type(value) in (list, tuple) or isinstance(value, set | frozenset):
            return value
        if isinstance(value, _EMPTY) or value is sys.stdout or value is sys.stderr:
            return ()
        match value:
            case dict() | types.MappingProxyType() if type(value).__module__ == "builtins":
                return (part for pair in value.items() for part in pair)
            case types.CodeType():
                shape = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames)
                handlers = getattr(value, "co_exceptiontable", b"")
                return (value.co_code, value.co_consts, value.co_names, shape, handlers)
            case types.FunctionType():
                return self._function(value)
            case types.MethodType() | types.BuiltinMethodType() if home := _exporter(value):
                return _by_name(home, value.__name__)
            case types.MethodType():
                return (value.__func__, value.__self__)
            case types.ModuleType() if is_own_module(value):
                return (value.__name__, self.beyond(value, members_of(value)))
            case types.ModuleType():
                return _by_name(value.__name__, "")
            case type() if is_library(value.__module__):
                return _by_name(value.__module__, value.__qualname__)
            case type():
                own = {k: v for k, v in vars(value).items() if k not in _UNTELLING}
                return (value.__qualname__, value.__bases__, own, self.beyond(value, []))
            case property():
                return (value.fget, value.fset)
            case functools.cached_property():
                return (value.func,)
            case struct.Struct():
                return (value.format,)
        if hasattr(type(value), "cache_info") or isinstance(value, staticmethod | classmethod):
            return (value.__wrapped__,)
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return _by_name(getattr(value, "__module__", None) or "", reduced)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _function(self, function: types.FunctionType) -> Any:
        home = function.__globals__.get("__name__")
        cells = list(closure_of(function).values())
        if home and is_library(home):
            # A decorator's wrapper holds the user's function.
            return (_by_name(home, function.__code__.co_name), function.__qualname__, cells)
        defaults = (function.__defaults__, function.__kwdefaults__)
        held = [cell for cell in cells if not is_own_module(cell)]
        named = self.beyond(function, references_of(function))
        return (function.__code__, defaults, held, vars(function), named)


def _exporter(method: Any) -> str | None:
    """Name the library that offers this as a function, as `random` does a hidden generator's."""
    home = type(method.__self__).__module__
    is_offered = getattr(sys.modules.get(home), method.__name__, None) is method
    return home if is_offered and is_library(home) else None


def _by_name(module_name: str, name: str) -> tuple[str, str, str]:
    return module_name, name, _version(module_name)


@functools.cache
def _version(module_name: str) -> str:
    package = module_name.partition(".")[0]
    if package == "shardflow" or package in sys.stdlib_module_names:
        return ""
    if version := getattr(sys.modules.get(package), "__version__", None):
        return str(version)
    with contextlib.suppress(OSError):
        return sha256_file(getattr(sys.modules.get(module_name), "__file__", None) or "")
    return ""


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, _: object) -> Any:
        raise ValueError("it is not plain data")


def _of_plain_data(value: Any) -> bytes | None:
    """Digest a large vocabulary or table at the speed of pickling."""
    if type(value) not in (list, tuple, dict, set, frozenset) or len(value) < _LARGE:
        return None
    if isinstance(value, set | frozenset):
        if set(map(type, value)) not in ({str}, {int}, {bytes}):
            return None
        value = sorted(value)
    state = sha256()
    # In protocol 3 a set needs its class, and so is refused. `fast` leaves out objects' identity.
    pickler = _PlainPickler(types.SimpleNamespace(write=state.update), 3)
    pickler.fast = True
    try:
        pickler.dump(value)
    except (ValueError, OverflowError, RecursionError):
        return None
    return state.digest()
