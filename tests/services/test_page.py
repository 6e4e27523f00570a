"""The HTML report in headless Chromium. Screenshots go to build/screenshots."""

import os
import random
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import REPOSITORY, json_lines, parquet_bytes, write

from shardflow import ShardManifest, save_manifest
from shardflow.models.table import Table

ODD = "<img src=x onerror=alert(1)>&amp;<!--<script>'\"é日本\x1b.jsonl"
ODD_SHOWN = ODD.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("google-chrome") or shutil.which("chromium")
    assert program, "install Chromium, as with `apt-get install chromium`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, cli):
    """Make a report and open it. It may ask for no other file, and raise no error or dialog."""
    page, surprises = browser.new_page(viewport={"width": 1200, "height": 900}), []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda each: surprises.append(each))
    page.on("request", lambda each: each.url.endswith("/report.html") or surprises.append(each))

    def open_report(*arguments):
        cli("report", *arguments, "-o", "report.html")
        assert os.path.getsize("report.html") < 5_000_000
        page.goto(Path("report.html").resolve().as_uri())
        expect(page.get_by_role("searchbox")).to_be_enabled(timeout=90_000)
        return page

    yield open_report
    page.close()
    assert surprises == []


def rows(page, section="shards"):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator(f"#{section} tbody tr").evaluate_all(script)


def found(page, words):
    page.get_by_role("searchbox").fill(words)
    return rows(page)


def test_every_section(cli, opened):
    chance = random.Random(0)
    for n in range(130):
        count = int(chance.lognormvariate(6, 0.8))
        write(f"d/{('web', 'web', 'code')[n % 3]}/{n:03}.jsonl", json_lines(count, n))
    cli("index", "d", "-o", "old.json")
    shutil.copy("d/web/000.jsonl", "d/copy.jsonl")
    write("d/web/001.jsonl", json_lines(9000))
    write(f"d/</script>{ODD}", '{"a":')
    write("d/t/a.parquet", parquet_bytes({ODD: [1]}))
    write("d/t/b.parquet", parquet_bytes({ODD: ["x"]}))
    cli("index", "d", "-o", "m.json")
    given = ("--manifest", "m.json", "--checkpoint", "c.json")
    cli("mark", *given, *sorted(Path("d/code").iterdir()))
    cli("mark", *given, "--failed", ODD, "d/copy.jsonl")
    cli("plan", *given[:2], "--seed", 1, "--worker-count", 4, "--all-workers", "-o", "p.json")
    page = opened(*given, "--baseline", "old.json", "--plan", "p.json")

    assert ["Shards", "134"] in rows(page, "totals")
    for histogram in ("shard-sizes", "rows-in-a-shard"):
        assert sum(int(row[1]) for row in rows(page, histogram)) == 134
    assert rows(page, "folders-by-size")[0][:2] == ["d/web/", "87"]
    assert rows(page, "problems")[0][:2] == [f"d/</script>{ODD_SHOWN}", "truncated"]
    assert rows(page, "identical-shards")[0][0] == "d/copy.jsonl, d/web/000.jsonl"
    assert rows(page, "schema-drift")[0][0] == ODD_SHOWN
    assert rows(page, "difference")[0] == ["Files", "130", "134", "+4"]
    assert [row[0] for row in rows(page, "changed")] == ["d/web/001.jsonl"]
    assert [row[1] for row in rows(page, "worker-load")] == ["34", "34", "33", "33"]
    assert rows(page, "progress")[0][:4] == ["Shards", "43", "134", "32%"]
    assert rows(page, "failures") == [["d/copy.jsonl", "1", ODD_SHOWN]]
    assert page.locator("img").count() == 0

    shots = REPOSITORY / "build/screenshots"
    page.screenshot(path=shots / "wide.png", full_page=True)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 400, "height": 800})
    page.screenshot(path=shots / "narrow-dark.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 400

    assert len(rows(page)) == 100
    page.get_by_role("button", name="Show more").click()
    assert [row[0] for row in rows(page)[1:]] == cli("index", "d").paths[1:]
    page.get_by_role("button", name="Rows").click()
    assert rows(page)[0] == ["d/web/001.jsonl", "251 kB", "9,000", "application/x-ndjson", ""]
    assert [row[0] for row in found(page, "TRUNCATED É日")] == [f"d/</script>{ODD_SHOWN}"]
    assert found(page, ".*") == []
    expect(page.get_by_role("status")).to_have_text("0 of 134 match")


def test_no_shards(opened):
    save_manifest(ShardManifest([]), "m.json")
    expect(opened("--manifest", "m.json").get_by_role("status")).to_have_text("0 of 0 match")


@pytest.mark.parametrize("names", ["numbered", "random"])
def test_a_million_shards(names, opened):
    chance, count = random.Random(0), 1_000_000
    digests = [chance.randbytes(32).hex() for _ in range(count)]
    paths = [f"train/{n // 1000:04}/part-{n:07}.jsonl.zst" for n in range(count)]
    paths = paths if names == "numbered" else sorted(f"{d[:32]}.jsonl" for d in digests)
    sizes = [1234, *(int(chance.lognormvariate(18, 1)) for _ in range(count - 1))]
    counts = [size // chance.randrange(1500, 2500) for size in sizes]
    problems = ['{"kind": "corrupt", "detail": "x"}', *[""] * (count - 1)]
    fields = {"problem": problems, "media_type": ['"application/x-ndjson"'] * count}
    table = Table(paths, sizes, counts, digests, [None] * count, fields)
    save_manifest(ShardManifest([])._with_table(table), "m.parquet")

    page = opened("--manifest", "m.parquet")
    assert ["Shards", "1,000,000"] in rows(page, "totals")
    assert [row[:2] for row in found(page, "corrupt")] == [[paths[0], "≈ 1.2 kB"]]
    wanted = paths[-1 if names == "numbered" else sizes.index(max(sizes))]
    assert [row[0] for row in found(page, wanted)] == [wanted]
    is_partial = "of 1,000,000 shards are listed" in page.locator("#shards p").inner_text()
    assert is_partial == (names == "random")
