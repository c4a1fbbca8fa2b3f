"""The report as headless Chromium shows it."""

import shutil
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import hgr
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
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "report.html").as_uri())
        assert all(url.startswith(("data:", tmp_path.as_uri())) for url in requests)
        assert not errors
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    return run


def families(count):
    """Numbers that each follow one of four hidden factors."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(4, 300))
    columns = {f"g{j % 4} n{j}": factors[j % 4] + rng.normal(size=300) / 2 for j in range(count)}
    return pl.DataFrame(columns)


def smallest_text(page):
    """The height on the screen of the smallest letters in any picture."""
    return page.evaluate(
        "Math.min(...[...document.querySelectorAll('svg text')].map(t => {"
        "const m = t.getScreenCTM();"
        "return parseFloat(getComputedStyle(t).fontSize) * Math.hypot(m.a, m.b)}))"
    )


def test_the_example_shows_every_part(open_report):
    page = open_report()
    assert page.locator("h2").all_inner_texts() == [
        "Findings", "Direct links", "Every pair", "What predicts species", "Strongest pairs",
        "Columns",
    ]  # fmt: skip
    assert "Kristen Gorman" in page.locator("header").inner_text()
    assert page.locator(".findings dd").first.inner_text().startswith("species is best predicted")
    assert page.locator(".heat td").count() == 64
    assert smallest_text(page) >= 11


def test_a_link_a_cell_and_a_row_each_open_their_picture(open_report):
    page = open_report()
    detail, names = page.locator("#detail"), page.locator(".heat tbody th").all_inner_texts()
    link = page.locator(".graph [data-pair]").last
    link.click(force=True)
    assert link.text_content().strip().startswith(detail.locator("h3").inner_text())
    assert "The link is direct." in detail.inner_text()
    page.keyboard.press("Escape")
    assert detail.is_hidden()

    def cell(x, y):
        return page.locator(".heat tbody tr").nth(names.index(x)).locator("td").nth(names.index(y))

    cell("species", "island").click()
    # Of nine cells four have no penguins, and the legend has one more white box.
    assert detail.locator("rect[fill='#ffffff']").count() == 5
    assert {"Gentoo", "Biscoe"} <= set(detail.locator("text").all_text_contents())
    page.keyboard.press("Escape")
    cell("year", "sex").click()
    assert "No relation" in detail.inner_text()
    page.keyboard.press("Escape")
    row = page.locator("#section-5 tbody tr").first
    row.click()
    assert detail.locator("h3").inner_text() == " and ".join(row.inner_text().split()[:2])


def test_search_filters_and_headings_sort(open_report):
    page = open_report()
    pairs = page.locator("#section-5 table")
    for _ in range(2):
        pairs.locator("th", has_text="correlation").click()
    values = [*map(float, pairs.locator("td:nth-child(5)").all_inner_texts())]
    assert values == sorted(values) != sorted(values, reverse=True)
    page.fill("#search", "ISLAND")
    shown = pairs.locator("tbody tr:visible").all_inner_texts()
    assert 0 < len(shown) < len(values)
    assert all("island" in row for row in shown)
    assert page.locator(".graph .found text").text_content() == "island"
    assert page.locator("#detail tr[data-pair]").count() == len(shown)


@pytest.mark.parametrize("count", [10, 80, 300])
def test_many_columns_stay_readable_and_cluster(open_report, count):
    page = open_report(families(count))
    labels = page.locator(".heat tbody th")
    groups = [text[:2] for text in labels.all_inner_texts()]
    assert len(groups) == count
    assert sum(a != b for a, b in pairwise(groups)) == 3
    first, second = (labels.nth(i).bounding_box() for i in (0, 1))
    assert min(second["y"] - first["y"], smallest_text(page)) >= 11
    assert page.locator(".graph").evaluate("e => e.scrollWidth <= e.clientWidth")
    page.locator(".heat tbody tr").last.locator("td").nth(count - 2).click()
    assert page.locator("#detail svg").count() == 1


def test_the_page_works_in_a_notebooks_frame(browser):
    page = browser.new_page(offline=True)
    page.set_content(hgr.report(hgr.example())._repr_html_())
    inside = page.frame_locator("iframe")
    inside.locator("nav a", has_text="Every pair").click()
    inside.locator(".heat tbody th").first.click()
    assert "related to" in inside.locator("#detail").inner_text()


def test_names_and_labels_stay_text(open_report, capsys):
    codes = np.random.default_rng(0).integers(len(HOSTILE), size=300)
    frame = pl.DataFrame(
        {name: np.array(HOSTILE)[(codes + j) % 6] for j, name in enumerate(HOSTILE)}
    )
    page = open_report(frame, "--target", HOSTILE[0], "--header-row", "1")
    assert page.title() == "table.csv"
    assert page.locator("script").count() == 2  # the page's own, and its data
    page.locator(".heat td").nth(1).click()
    assert set(page.locator("#detail text").all_text_contents()) >= {"$a$", "</svg><b>x"}
    assert page.locator("b:not([data-column])").count() == 0
    assert page.locator("h2").nth(3).inner_text() == f"What predicts {HOSTILE[0]}"
    assert {"$a$", "[red]", "</svg><b>x"} <= set(page.locator("svg text").all_text_contents())
    assert "[red]" in capsys.readouterr().out
