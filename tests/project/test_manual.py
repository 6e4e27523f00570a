"""The manual's examples print what it shows. `make docs` checks the links inside the site."""

import re

import manual
import pytest
from support import REPOSITORY, write


@pytest.mark.parametrize("page", manual.pages(lambda needs: not needs), ids=manual.name_of)
def test_page(page):
    manual.follow(page)


@pytest.mark.parametrize(
    ("example", "fault"),
    [
        ("```console\n$ echo one\ntwo\n```\n", "but printed:\none"),
        ("```console\n$ echo one; echo two\none\n```\n", "but printed:\none\ntwo"),
        ("```console\n$ false\n```\n", "exited with 1"),
        ("```console\n$ false | cat\n```\n", "exited with 1"),
        ("```console\n$ false\n$ echo $?\n2\n```\n", "but printed:\n1"),
        ("```python\nprint(1)\n```\n", "but printed:\n1"),
        ('```python\nprint(1)\n```\n\n```text title="Output"\n2\n```\n', "but printed:\n1"),
    ],
)
def test_a_wrong_example_fails(example, fault, tmp_path, monkeypatch):
    monkeypatch.delenv("UPDATE_MANUAL", raising=False)
    monkeypatch.setattr(manual, "REPOSITORY", tmp_path)
    with pytest.raises(AssertionError) as raised:
        manual.follow(write(tmp_path / "page.md", example))
    assert fault in re.sub(r"\n +", "\n", str(raised.value))


def test_only_commands_that_install_or_start_things_are_left_unrun():
    setting_up = r"(#|make|pip|docker|ray start|python3 -m venv|source|sudo apt-get|cargo install)"
    unrun = [
        line
        for page in manual.PAGES
        if page.name != "CONTRIBUTING.md"
        for language, title, code in manual.BLOCK.findall(page.read_text())
        if language in ("sh", "bash", "") and not title
        for line in code.splitlines()
        if not re.match(setting_up, line)
    ]
    assert unrun == []


@pytest.mark.parametrize("page", sorted(REPOSITORY.glob("*.md")), ids=manual.name_of)
def test_links_outside_the_site(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_example_manifest_is_current(cli, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    assert cli("index", "examples/data").out == (REPOSITORY / "examples/manifest.json").read_text()
