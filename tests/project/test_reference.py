"""Every public name, command and option is described, and is in the generated reference."""

import ast
import importlib
import inspect
import re
import runpy
import sys
import types
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support import REPOSITORY

import shardflow
import shardflow_native
from shardflow.cli._app import _build_app

PYTHON = REPOSITORY / "python"
HOOKS = types.SimpleNamespace(**runpy.run_path(str(REPOSITORY / "docs/hooks.py")))
COMMANDS = _build_app(None).commands
# These have an `__all__` only for the rest of shardflow.
PRIVATE_MODULES = ("shardflow.dataset.convert", "shardflow.models.table")


def public_modules():
    for path in sorted(PYTHON.rglob("*.py")):
        name = ".".join(path.relative_to(PYTHON).with_suffix("").parts).removesuffix(".__init__")
        if "._" not in name and name not in PRIVATE_MODULES and "\n__all__ = " in path.read_text():
            yield name


MODULES = list(public_modules())


@pytest.fixture
def load(monkeypatch):
    """Return a function that imports a module, and that needs no PyTorch for `shardflow.torch`."""
    torch = types.SimpleNamespace(IterableDataset=object, get_worker_info=None, distributed=None)
    with monkeypatch.context() as patch:
        for name in ("torch", "torch.distributed", "torch.utils", "torch.utils.data"):
            patch.setitem(sys.modules, name, torch)
        patch.setattr("os.register_at_fork", lambda **_: None)
        datasets = types.SimpleNamespace(**runpy.run_path(str(PYTHON / "shardflow/torch.py")))
    return lambda name: datasets if name == "shardflow.torch" else importlib.import_module(name)


def undescribed(name, value):
    """Yield the names of this function or class, and of its members, that have no description."""
    # A dataclass or a named tuple with no docstring is given its signature as one.
    if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}("):
        yield name
    if not inspect.isclass(value) or name.endswith("Op"):  # the fields of steps are private
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith(("shardflow", "<run"))]
    listed = "\n".join(base.__doc__ or "" for base in ours)
    for base in ours:
        fields = inspect.get_annotations(base)
        for member in {*vars(base), *fields}:
            if member.startswith("_"):
                continue
            if member in fields:
                is_described = re.search(rf"^\s+{member}: \S", listed, re.MULTILINE)
            else:
                is_described = getattr(base, member).__doc__
            if not is_described:
                yield f"{name}.{member}"


def described_constants():
    """Return the names whose assignment is followed by a docstring, in any module."""
    found = set()
    for path in PYTHON.rglob("*.py"):
        found.update(re.findall(r'^(\w+) = .*\n"""', path.read_text(), re.MULTILINE))
    return found


def test_the_modules_are_found():
    assert {"shardflow", "shardflow.torch", "shardflow.dataset.expr", "shardflow_native"} < {
        *MODULES
    }


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name, load):
    module, missing = load(name), []
    assert module.__doc__
    for each in module.__all__:
        if callable(value := getattr(module, each)):
            missing += undescribed(each, value)
        elif each not in described_constants():
            missing.append(each)
    assert missing == []


def test_a_missing_docstring_is_noticed():
    class Bare(shardflow.DoctorCheck):
        __module__ = "shardflow.doctor"
        field: int

        def method(self): ...

    assert {*undescribed("Bare", Bare)} == {"Bare", "Bare.field", "Bare.method"}


@pytest.mark.parametrize("name", shardflow_native.__all__)
def test_the_native_stub_has_docstrings_too(name):
    """The site reads the stub, while `help()` shows the comments in the Rust source."""
    stub = ast.parse((PYTHON / "shardflow_native/_native.pyi").read_text())
    (node,) = (each for each in stub.body if getattr(each, "name", None) == name)
    members = [each for each in node.body if not getattr(each, "name", "_").startswith("_")]
    assert [each.name for each in (node, *members) if not ast.get_docstring(each)] == []


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_is_on_a_page(name, load):
    pages = "".join(map(Path.read_text, (REPOSITORY / "docs/reference").rglob("*.md")))
    shown = set(re.findall(r"^::: (\S+)", pages, re.MULTILINE))
    module = load(name)

    def is_shown(each):
        # A name that several modules export is shown once, under any of them.
        homes = (home for home in MODULES if f"{home}.{each}" in shown)
        return any(getattr(load(home), each) is getattr(module, each) for home in homes)

    assert [each for each in module.__all__ if not is_shown(each)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_has_help(name):
    command = COMMANDS[name]
    assert command.help.partition("\b")[0].strip()
    assert [each.name for each in command.params if not each.help] == []


def test_every_command_and_option_is_on_the_page():
    assert HOOKS.COMMANDS_MARKER in (REPOSITORY / "docs/reference/commands.md").read_text()
    _, *parts = re.split(r"^## (.*)", HOOKS.describe_commands(), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(sections) == list(COMMANDS)
    for name, command in COMMANDS.items():
        for each in command.params:
            spelling = each.opts[0] if each.param_type_name == "option" else each.metavar
            assert re.search(rf"^\| `{re.escape(spelling)}[ `]", sections[name], re.MULTILINE)


def test_help_stays_text_in_markdown():
    text = r"<b> | *a* _b_ {c} [d](e) '\' &amp; `xargs -0` --dry-run"
    table = f"| A |\n|---|\n| {HOOKS.as_markdown(text)} |"
    assert (
        r"<td>&lt;b&gt; | *a* _b_ {c} [d](e) '\' &amp;amp; "
        "<code>xargs -0</code> <code>--dry-run</code></td>"
    ) in MarkdownIt().enable("table").render(table)


@pytest.mark.parametrize(
    ("page", "link", "on_the_site"),
    [
        ("changelog.md", "docs/guides/ci.md#usage", "guides/ci.md#usage"),
        ("contributing.md", "CHANGELOG.md", "changelog.md"),
        ("index.md", "../CONTRIBUTING.md", "contributing.md"),
        ("guides/ci.md", "../../examples/train.py", "../examples/train.py"),
        ("guides/ci.md", "../../examples/absent.py", "../../examples/absent.py"),
        ("guides/ci.md", "../concepts.md", "../concepts.md"),
    ],
)
def test_links_out_of_the_docs_folder_work_on_the_site(page, link, on_the_site):
    assert HOOKS.relink(f"[a]({link})", page) == f"[a]({on_the_site})"
