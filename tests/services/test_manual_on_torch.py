"""The manual's pages that need PyTorch."""

import os

import manual
import pytest
from support import write


@pytest.mark.parametrize("page", manual.pages(lambda needs: "torch" in needs), ids=manual.name_of)
def test_page(page, tmp_path, monkeypatch):
    # PyTorch's environment sees the package, but does not have the command.
    write(tmp_path / "shardflow", '#!/bin/sh\nexec python -m shardflow "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    manual.follow(page)
