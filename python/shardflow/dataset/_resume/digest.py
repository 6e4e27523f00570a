"""Digests a pipeline's functions and values, so that a later run can tell whether they changed.

The user's own code is digested by its bytecode and all that it refers to, and a library's by its
name and version. Hashing a pickle would not do: a pickle names a module's function without its
code, and varies with line numbers and the order of sets.
"""

import contextlib
import copyreg
import functools
import inspect
import logging
import pickle
import re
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
    is_user_module,
    members_of,
    references_of,
)
from shardflow_native import sha256_file

_SCALAR_TYPES = (type(None), bool, float, complex, type(...))
# The state of these cannot affect a result, or cannot be inspected, so only their type counts.
_OPAQUE_TYPES = (
    *(logging.Logger, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(type(threading.Lock()), type(threading.RLock()), threading.local),
)
# These attributes of a class say nothing about what it does, or are digested in another form.
_IGNORED_CLASS_ATTRIBUTES = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "_abc_impl"),
    *("__slotnames__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"),
)
# A container this long may be a vocabulary or a table, so pickling it whole is tried first.
_MIN_LENGTH_TO_PICKLE = 64


def digest(*values: object) -> str:
    """Return a hex digest. If a value cannot be inspected, raise whatever pickling it would."""
    return Digester().digest(values).hex()


class Digester:
    """Digests a value recursively, and each object in it only once."""

    def __init__(self) -> None:
        # Each object is kept beside its digest, so that no other object can get its id.
        self._cache: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _SCALAR_TYPES or kind is int:
            return sha256(b"=" + (hex(value) if kind is int else repr(value)).encode()).digest()
        if kind is str:
            return sha256(b"s" + value.encode("utf-8", "surrogatepass")).digest()
        if kind is bytes or kind is bytearray:
            return sha256(b"b" + sha256(value).digest()).digest()
        if id(value) not in self._cache:
            self._cache[id(value)] = (value, b"a cycle")
            joined = _digest_plain_data(value)
            if joined is None:
                parts = [self.digest(part) for part in self._parts(value)]
                joined = b"".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
            self._cache[id(value)] = (value, sha256(kind.__name__.encode() + joined).digest())
        return self._cache[id(value)][1]

    def follow_references(self, owner: Any, references: list[Reference]) -> Any:
        """Return what to digest for the globals that a user's function, class or module uses."""
        return [(reference.name, reference.value) for reference in references]

    def _parts(self, value: Any) -> Any:
        """Return the values whose digests make up this one's."""
        if type(value) in (list, tuple) or isinstance(value, set | frozenset):
            return value
        if isinstance(value, _OPAQUE_TYPES) or value is sys.stdout or value is sys.stderr:
            return ()
        match value:
            case dict() | types.MappingProxyType() if type(value).__module__ == "builtins":
                return (part for pair in value.items() for part in pair)
            case types.CodeType():
                shape = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames)
                handlers = getattr(value, "co_exceptiontable", b"")
                return (value.co_code, value.co_consts, value.co_names, shape, handlers)
            case types.FunctionType():
                return self._function_parts(value)
            case types.MethodType() | types.BuiltinMethodType() if (
                module_name := _exporting_library(value)
            ):
                return _by_name(module_name, value.__name__)
            case types.MethodType():
                return (value.__func__, value.__self__)
            case types.ModuleType() if is_user_module(value):
                return (value.__name__, self.follow_references(value, members_of(value)))
            case types.ModuleType():
                return _by_name(value.__name__, "")
            case type() if is_library(value.__module__):
                return _by_name(value.__module__, value.__qualname__)
            case type():
                own = {k: v for k, v in vars(value).items() if k not in _IGNORED_CLASS_ATTRIBUTES}
                own["__annotations__"] = _field_types(value)
                return (value.__qualname__, value.__bases__, own, self.follow_references(value, []))
            case property():
                return (value.fget, value.fset)
            case functools.cached_property():
                return (value.func,)
            case struct.Struct():
                return (value.format,)
        if hasattr(type(value), "cache_info") or isinstance(value, staticmethod | classmethod):
            return (value.__wrapped__,)
        # Any other object is digested by the state that pickle would save.
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return _by_name(getattr(value, "__module__", None) or "", reduced)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _function_parts(self, function: types.FunctionType) -> Any:
        module_name = function.__globals__.get("__name__")
        cells = list(closure_of(function).values())
        if module_name and is_library(module_name):
            # The closure counts, as a library's decorator keeps the user's function in it.
            return (_by_name(module_name, function.__code__.co_name), function.__qualname__, cells)
        defaults = (function.__defaults__, function.__kwdefaults__)
        captured = [cell for cell in cells if not is_user_module(cell)]
        used_globals = self.follow_references(function, references_of(function))
        return (function.__code__, defaults, captured, vars(function), used_globals)


def _field_types(cls: type) -> str:
    """Spell a class's annotations, from which a dataclass or a model may take its behaviour."""
    return re.sub(" at 0x[0-9a-f]+", "", repr(inspect.get_annotations(cls)))


def _exporting_library(method: Any) -> str | None:
    """Return the library that exports this bound method as if it were a function, if any.

    `random.shuffle` is such a method. Its object's state differs in every run, and must not count.
    """
    module_name = type(method.__self__).__module__
    is_exported = getattr(sys.modules.get(module_name), method.__name__, None) is method
    return module_name if is_exported and is_library(module_name) else None


def _by_name(module_name: str, name: str) -> tuple[str, str, str]:
    return module_name, name, _version(module_name)


@functools.cache
def _version(module_name: str) -> str:
    """Return a third-party library's version or, if it has none, the digest of the module."""
    package = module_name.partition(".")[0]
    if package == "shardflow" or package in sys.stdlib_module_names:
        return ""
    if version := getattr(sys.modules.get(package), "__version__", None):
        return str(version)
    with contextlib.suppress(OSError):
        return sha256_file(getattr(sys.modules.get(module_name), "__file__", None) or "")
    return ""


class _PlainPickler(pickle.Pickler):
    """Refuses everything but the basic types, which pickle without calling this hook."""

    def reducer_override(self, _: object) -> Any:
        raise ValueError("it is not plain data")


def _digest_plain_data(value: Any) -> bytes | None:
    """Digest a long container of basic values at the speed of pickling, or else return None."""
    if type(value) not in (list, tuple, dict, set, frozenset) or len(value) < _MIN_LENGTH_TO_PICKLE:
        return None
    if isinstance(value, set | frozenset):
        if set(map(type, value)) not in ({str}, {int}, {bytes}):
            return None
        value = sorted(value)
    state = sha256()
    # Protocol 3 refuses a nested set, whose order would vary. `fast` turns off the memo, so that
    # equal values give equal bytes whether or not they are the same object.
    pickler = _PlainPickler(types.SimpleNamespace(write=state.update), 3)
    pickler.fast = True
    try:
        pickler.dump(value)
    except (ValueError, OverflowError, RecursionError):
        return None
    return state.digest()
