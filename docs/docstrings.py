"""A Griffe extension that prepares signatures and docstrings for the Python reference.

It writes out type aliases, which a reader could not look up, hides the private fields of
dataclasses, and turns each public name in backticks into a link.
"""

import copy
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

_REFERENCE = Path(__file__).resolve().parent / "reference"
# A module is shown without its members, and has no heading to link to.
_DOCUMENTED_NAME = re.compile(r"^::: (\S+)$(?!\s+options:\s+members: false)", re.MULTILINE)
_NAME_IN_BACKTICKS = re.compile(r"`([\w.]+)`")


class PrepareReference(griffe.Extension):
    def __init__(self) -> None:
        pages = (page.read_text() for page in _REFERENCE.rglob("*.md"))
        paths = [path for page in pages for path in _DOCUMENTED_NAME.findall(page)]
        self._paths = {path: path for path in paths}
        for path in paths:
            # A name like `scan` is also a word, and the `load_` readers are also methods.
            name = path.rpartition(".")[2]
            if not (name.isalpha() and name.islower()) and ".readers." not in path:
                self._paths[name] = path

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        # Griffe would make the dataclasses' `__init__` only after this hook.
        griffe.DataclassesExtension().on_package(pkg=pkg)
        for each in _walk(pkg):
            if each.docstring:
                each.docstring.value = self._link(each.docstring.value, each.name)
            if isinstance(each, griffe.Attribute) and each.parent and each.parent.is_class:
                each.annotation = _expand(each.annotation, pkg)
                each.labels.discard("writable")  # the only setters are there to refuse
            if isinstance(each, griffe.Class) and "__new__" in each.members:
                # A class from Rust has no `__init__`, which is where its signature is sought.
                each.members["__init__"] = each.members["__new__"]
            if isinstance(each, griffe.Function):
                public = [p for p in each.parameters if not p.name.startswith("_")]
                each.parameters = griffe.Parameters(*public)
                for parameter in public:
                    parameter.annotation = _expand(parameter.annotation, pkg)

    def _link(self, text: str, own_name: str) -> str:
        def replace(code: re.Match[str]) -> str:
            name, dot, member = (
                (code[1], "", "") if code[1] in self._paths else code[1].partition(".")
            )
            if name not in self._paths or code[1] == own_name:
                return code[0]
            return f"[{code[0]}][{self._paths[name]}{dot}{member}]"

        return _NAME_IN_BACKTICKS.sub(replace, text)


def _walk(parent: griffe.Object) -> Iterator[griffe.Object]:
    yield parent
    for member in parent.members.values():
        if isinstance(member, griffe.Object):
            yield from _walk(member)


def _expand(annotation: Any, package: griffe.Module) -> Any:
    """Return the annotation with each of the package's type aliases replaced by its value."""
    if isinstance(annotation, list):
        return [_expand(each, package) for each in annotation]
    if isinstance(annotation, griffe.ExprName | griffe.ExprAttribute):
        if not annotation.canonical_path.startswith(f"{package.name}."):
            return annotation
        value = getattr(package.modules_collection[annotation.canonical_path], "value", None)
        is_alias = isinstance(value, griffe.Expr) and not isinstance(value, griffe.ExprCall)
        return _expand(value, package) if is_alias else annotation
    if isinstance(annotation, griffe.ExprBinOp):
        return _union(_expand(annotation.left, package), _expand(annotation.right, package))
    if isinstance(annotation, griffe.Expr):
        annotation = copy.copy(annotation)
        for field in dataclasses.fields(annotation):
            setattr(annotation, field.name, _expand(getattr(annotation, field.name), package))
    return annotation


def _union(left: Any, right: Any) -> Any:
    """Return `left | right`, nested so that it is shown without parentheses."""
    if isinstance(right, griffe.ExprBinOp):
        return _union(_union(left, right.left), right.right)
    return griffe.ExprBinOp(left, "|", right)
