"""The modules of each Rust crate form no cycle, which the compiler itself would allow."""

import graphlib
import re

import pytest
from support import REPOSITORY

# Unit tests come last in a file, and may use any module.
COMMENTS_AND_TESTS = re.compile(r"//[^\n]*|#\[cfg\(test\)\].*", re.DOTALL)
INNERMOST_GROUP = re.compile(r"((?:\w+::)+)\{([^{}]*)\}")
PATH = re.compile(r"\b(?:crate|super)(?:::[\w*]+)+")


def read_modules(source):
    """Maps each module's path, as a tuple of names, to its code."""
    modules = {}
    for file in source.rglob("*.rs"):
        names = file.relative_to(source).with_suffix("").parts
        if names[-1] != "tests":
            module = names[:-1] if names[-1] in ("lib", "mod") else names
            modules[module] = COMMENTS_AND_TESTS.sub("", file.read_text())
    return modules


def expand_groups(code):
    """Rewrites `a::{b, c::{D, E}}` as `a::b, a::c::D, a::c::E`."""

    def expand(match):
        return ", ".join(match[1] + item.strip() for item in match[2].split(","))

    while INNERMOST_GROUP.search(code):
        code = INNERMOST_GROUP.sub(expand, code)
    return code


def used_modules(module, modules):
    """Yields the modules that one module names through `crate::` or `super::`."""
    for text in PATH.findall(expand_groups(modules[module])):
        path = module
        for name in text.split("::"):
            path = () if name == "crate" else path[:-1] if name == "super" else (*path, name)
        while path not in modules:
            path = path[:-1]
        yield path


def require_no_cycle(source):
    """Raises `graphlib.CycleError`, which lists the modules, if there is a cycle."""
    modules = read_modules(source)
    graph = graphlib.TopologicalSorter()
    for module in filter(None, modules):
        # A parent depends on its children, so a child may use nothing from its parent's file.
        graph.add(module[:-1], module)
        for used in set(used_modules(module, modules)) - {module}:
            # Folders count as wholes: `a::x` using `b::y` makes `a` depend on `b`.
            depth = 1
            while module[:depth] == used[:depth]:
                depth += 1
            graph.add(module[:depth], used[:depth])
    graph.prepare()


@pytest.mark.parametrize("crate", ["sha256", "core", "http", "table", "python"])
def test_no_modules_depend_on_each_other(crate):
    source = REPOSITORY / "rust" / crate / "src"
    assert (source / "lib.rs").is_file()
    require_no_cycle(source)


@pytest.mark.parametrize(
    "code",
    [
        "use crate::b::y::Thing;",
        "use crate::{c::{One, Two}, b::Thing};",
        "use super::super::b;",
        "fn f() { crate::b::run() }",
        "use super::DefinedInParent;",
        "use super::*;",
        "use crate::DefinedInRoot;",
    ],
)
def test_a_cycle_is_found(tmp_path, code):
    for name in ["lib.rs", "a/mod.rs", "a/x.rs", "b/mod.rs", "b/y.rs", "c.rs"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/y.rs").write_text("use crate::{a::Thing, c::{self, One}};")
    require_no_cycle(tmp_path)

    (tmp_path / "a/x.rs").write_text(code)
    with pytest.raises(graphlib.CycleError):
        require_no_cycle(tmp_path)
