"""Follows a page of the manual as a reader would: in one terminal, from top to bottom.

CONTRIBUTING.md says how each kind of block is treated.
"""

import contextlib
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from support import REPOSITORY, with_our_programs

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
# What the manual calls the reader's working folder.
HOME = "/home/you"

BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```\n', re.S | re.M)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
TIMING = re.compile(r"; [\d.]+ \w?B in \d+\.\d s \(.*?/s\)")


class Step(NamedTuple):
    """A command, and the place in its page of the output that it should have."""

    command: str
    start: int
    end: int


def name_of(page):
    return str(page.relative_to(REPOSITORY))


def steps_of(text):
    blocks = list(BLOCK.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        language, title, code = block.groups()
        nothing = (block.end(), block.end())
        if language == "console":
            assert code.startswith("$ "), code
            for each in COMMAND.finditer(text, *block.span(3)):
                yield Step(each[1], *each.span(2))
        elif title and title != "Output":
            yield Step(f"printf %s {shlex.quote(code)} > {title}", *nothing)
        elif language == "python":
            has_output = following and following[2] == "Output"
            output = following.span(3) if has_output else nothing
            yield Step(f"printf %s {shlex.quote(code)} > .example.py; python .example.py", *output)


def needs(page):
    """What the page's examples cannot run without, apart from shardflow."""
    commands = "\n".join(step.command for step in steps_of(page.read_text()))
    signs = {
        "torch": r"import torch|from torch|shardflow\.torch|torchrun ",
        "s3": "s3://",
        "hub": "hf://",
        "ray": r"executor[ =]\"?ray",
        "slurm": r"\b(sbatch|srun) ",
    }
    return {need for need, sign in signs.items() if re.search(sign, commands)}


def pages(wanted):
    """The pages that have examples, and whose needs `wanted` accepts."""
    return [page for page in PAGES if any(steps_of(page.read_text())) and wanted(needs(page))]


def follow(page, stand_ins=None):
    """Run the page's examples, and fail if any prints other than the page shows.

    `stand_ins` gives the real text for each placeholder, such as a bucket's name.
    """
    text = page.read_text()
    steps = list(steps_of(text))
    with tempfile.TemporaryDirectory() as folder:
        stand_ins = {**(stand_ins or {}), HOME: os.path.realpath(folder)}
        Path(folder, "examples").symlink_to(REPOSITORY / "examples")
        if page.parent.name in ("guides", "reference", "formats") or "troubleshooting" in page.name:
            start_as_the_tutorial_does(folder)
        commands = [replace_all(step.command, stand_ins) for step in steps]
        results = run_in_a_terminal(commands, folder)

    faults, shown_as = [], {real: shown for shown, real in stand_ins.items()}
    after = [*commands[1:], ""]
    for step, (output, status), following in reversed(
        list(zip(steps, results, after, strict=True))
    ):
        output, shown = replace_all(output, shown_as), text[step.start : step.end]
        place = f"{name_of(page)}:{text.count(chr(10), 0, step.start)}: {step.command[-200:]}"
        if status and following != "echo $?":
            faults.append(f"{place}\nexited with {status}, which the page does not show:\n{output}")
        elif not matches(shown, output):
            if os.environ.get("UPDATE_MANUAL") and text[step.start - 4 : step.start] != "```\n":
                text = text[: step.start] + output.lstrip("\n") + text[step.end :]
                page.write_text(text)
            else:
                faults.append(f"{place}\nshould print:\n{shown}but printed:\n{output}")
    assert not faults, "\n".join(reversed(faults))


def start_as_the_tutorial_does(folder):
    for command in (
        ["examples/make_corpus.py", "corpus"],
        ["-m", "shardflow", "index", "corpus", "-o", "corpus.json"],
    ):
        subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)


def matches(shown, output):
    """Compare, apart from timings and white space. `...` in the page stands for any text."""

    def tidy(text):
        # A warning is folded only if the work is slow enough to get a progress bar.
        return " ".join(TIMING.sub("", text).split())

    return re.fullmatch(".*".join(map(re.escape, tidy(shown).split("..."))), tidy(output), re.S)


def run_in_a_terminal(commands, folder):
    """Return what each command printed, and its exit code."""
    report = r"""_code=$?; printf '\0%s\0' $_code; (exit $_code)"""
    script = "".join(f"{command}\n{report}\n" for command in commands)
    environment = with_our_programs(TERM="dumb", COLUMNS="100", LC_ALL="C.UTF-8", PWD=folder)
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    command, printed = ["timeout", "400", "bash", "-o", "pipefail", "-c", script], b""
    with subprocess.Popen(
        command, cwd=folder, env=environment, start_new_session=True, **streams
    ) as shell:
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO
            while printed.count(b"\0") < 2 * len(commands) and (more := os.read(ours, 1 << 16)):
                printed += more
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    os.close(ours)
    # Ray sends colour codes even to a terminal that has no colours.
    plain = re.sub(r"\x1b\[[\d;]*m", "", printed.decode())
    parts = re.sub(r" *\r\n", "\n", plain).split("\0")
    assert len(parts) == 2 * len(commands) + 1, f"the shell ended early:\n{parts[-1]}"
    return list(zip(parts[::2], map(int, parts[1::2]), strict=False))


def replace_all(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text
