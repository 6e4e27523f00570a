"""The manual's examples run, and its links lead somewhere."""

import re

import manual
import pytest
from support import REPOSITORY


@pytest.mark.parametrize("example", list(manual.examples(needing_services=False)))
def test_example(example, cli):
    manual.follow(example, manual.furnish())


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_example_manifest_is_current(cli, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    assert cli("index", "examples/data").out == (REPOSITORY / "examples/manifest.json").read_text()
