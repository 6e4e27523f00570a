"""MkDocs hooks that generate the command reference, and bring in files from outside `docs/`."""

import html
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardflow.cli._app import _build_app

if TYPE_CHECKING:
    from mkdocs.config.defaults import MkDocsConfig
    from mkdocs.structure.files import Files
    from mkdocs.structure.pages import Page

COMMANDS_MARKER = "<!-- commands -->"

_REPOSITORY = Path(__file__).resolve().parents[1]
# The site's path for each file from outside `docs/`, by its path in the repository.
_OUTSIDE_FILES = {"CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"} | {
    f"examples/{path.name}": f"examples/{path.name}"
    for path in (_REPOSITORY / "examples").iterdir()
    if path.is_file() and path.suffix != ".md"
}
_LINK_PATH = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
# In a help text, these are set as code: what is in backticks, and the name of a flag.
_CODE = re.compile(r"`([^`]+)`|(?<![\w-])(--[a-z][a-z-]*)")


def on_files(files: "Files", config: "MkDocsConfig") -> "Files":
    # Imported here, so that the tests can use this module without MkDocs.
    from mkdocs.structure.files import File

    for source, target in _OUTSIDE_FILES.items():
        files.append(File.generated(config, target, abs_src_path=str(_REPOSITORY / source)))
    return files


def on_page_markdown(markdown: str, page: "Page", **_: object) -> str:
    if COMMANDS_MARKER in markdown:
        markdown = markdown.replace(COMMANDS_MARKER, describe_commands())
    return relink(markdown, page.file.src_uri)


def relink(markdown: str, page: str) -> str:
    """Turn links that work in the repository into links that work on this page of the site.

    A link to a file that the site lacks is left as it is, for MkDocs to report.
    """
    sources = {target: source for source, target in _OUTSIDE_FILES.items()}
    folder = posixpath.dirname(sources.get(page, f"docs/{page}"))

    def replace(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(folder, link[0]))
        if path in _OUTSIDE_FILES:
            return posixpath.relpath(_OUTSIDE_FILES[path], posixpath.dirname(page))
        return path.removeprefix("docs/") if page in sources else link[0]

    return _LINK_PATH.sub(replace, markdown)


def describe_commands() -> str:
    """Return a table of the commands and a section for each, made from their `--help`."""
    app = _build_app(None)
    lines = ["| Command | What it does |", "|---|---|"]
    for name, command in app.commands.items():
        summary = command.help.partition("\n\n")[0]
        lines.append(f"| [`{name}`](#{name}) | {as_markdown(summary)} |")
    lines += ["", "These options go in place of a command:", "", *_table("Option", app.params)]
    for name, command in app.commands.items():
        lines += _section(name, command)
    return "\n".join(lines)


def as_markdown(text: str) -> str:
    """Return a help text as one line of Markdown, in which no character is taken for markup."""
    text, pieces, end = " ".join(text.split()), [], 0
    for code in _CODE.finditer(text):
        pieces += [_escape(text[end : code.start()]), _code(code[1] or code[2])]
        end = code.end()
    return "".join([*pieces, _escape(text[end:])])


def _section(name: str, command: Any) -> Iterator[str]:
    description, _, example = command.help.partition("\b\nExample:")
    usage = command.collect_usage_pieces(command.context_class(command))
    yield from ("", f"## {name}", "")
    for paragraph in description.strip().split("\n\n"):
        yield from (as_markdown(paragraph), "")
    yield from ('```text title="Usage"', " ".join(["shardflow", name, *usage]), "```", "")
    yield from ('```sh title="Example"', example.strip(), "```", "")
    for kind in ("argument", "option"):
        if parameters := [each for each in command.params if each.param_type_name == kind]:
            yield from _table(kind.capitalize(), parameters)


def _table(heading: str, parameters: list[Any]) -> Iterator[str]:
    yield from (f"| {heading} | Meaning | Default |", "|---|---|---|")
    for parameter in parameters:
        # A default that is worked out at run time is described at the end of the help.
        meaning, _, described = parameter.help.partition(" Default: ")
        meaning = as_markdown(meaning)
        if choices := getattr(parameter.type, "choices", None):
            meaning += f"<br>Choices: {', '.join(map(_code, choices))}."
        yield f"| {_spelling(parameter)} | {meaning} | {_default(parameter, described)} |"
    yield ""


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return _code(parameter.metavar)
    value = "" if parameter.is_flag else f" {parameter.metavar or 'CHOICE'}"
    return "<br>".join(_code(flag + value) for flag in (*parameter.opts, *parameter.secondary_opts))


def _default(parameter: Any, described: str) -> str:
    if parameter.required:
        return "*required*"
    if parameter.default is None or parameter.default is False:
        return as_markdown(described.removesuffix("."))
    return _code(str(parameter.default))


def _code(text: str) -> str:
    return f"`{text}`"


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_{}\[\]|]", r"\\\g<0>", html.escape(text, quote=False))
