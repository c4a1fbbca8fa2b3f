"""The report as headless Chromium shows it."""

import shutil

import numpy as np
import polars as pl
import pytest

from hgr.cli.main import main

HOSTILE = [
    "<script>document.title='hacked'</script>",
    "=1+1",
    "$a$",
    "[red]",
    "</svg><b>x",
    "$\\x$",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the dev extra")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        started = driver.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield started
        started.close()


@pytest.fixture
def open_report(browser, tmp_path):
    def run(frame=None, *options):
        if frame is not None:
            frame.write_csv(tmp_path / "table.csv")
        source = "--example" if frame is None else str(tmp_path / "table.csv")
        main(["report", source, "-o", str(tmp_path / "report.html"), *options])
        page, requests, errors = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert all(url.startswith(("data:", tmp_path.as_uri())) for url in requests)
        assert not errors
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    return run


def test_the_example_shows_every_part(open_report):
    page = open_report()
    assert page.locator("h2").all_inner_texts() == [
        "What depends on what", "Strongest pairs", "What predicts species", "Columns"
    ]  # fmt: skip
    assert "Kristen Gorman" in page.locator("header").inner_text()
    assert page.locator(".heat td").count() == 64
    assert page.locator(".panels svg").count() == 8
    assert page.locator(".panels h3").first.inner_text() == "flipper_length_mm and species"
    assert page.locator(".panels svg").first.bounding_box()["width"] > 400


def test_two_hundred_columns_stay_readable_and_cluster(open_report):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(4, 300))
    frame = pl.DataFrame(
        {f"g{j % 4} n{j}": factors[j % 4] + rng.normal(size=300) / 2 for j in range(200)}
    )
    labels = open_report(frame).locator(".heat tbody th")
    groups = [text[:2] for text in labels.all_inner_texts()]
    assert len(groups) == 200
    assert sum(a != b for a, b in zip(groups, groups[1:], strict=False)) == 3  # noqa: RUF007
    assert labels.first.evaluate("e => parseFloat(getComputedStyle(e).fontSize)") >= 11
    first, second = (labels.nth(i).bounding_box() for i in (0, 1))
    assert second["y"] - first["y"] >= 11


def test_names_and_labels_stay_text(open_report, capsys):
    codes = np.random.default_rng(0).integers(len(HOSTILE), size=300)
    frame = pl.DataFrame(
        {name: np.array(HOSTILE)[(codes + j) % 6] for j, name in enumerate(HOSTILE)}
    )
    page = open_report(frame, "--target", HOSTILE[0], "--header-row", "1")
    assert page.title() == "table.csv"
    assert page.locator("script, b").count() == 0
    assert page.locator("h2").nth(2).inner_text() == f"What predicts {HOSTILE[0]}"
    assert {"$a$", "[red]", "</svg><b>x"} <= set(page.locator("svg text").all_text_contents())
    assert "[red]" in capsys.readouterr().out
