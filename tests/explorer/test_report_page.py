"""The report's layout in a browser, and its agreement with the explorer."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import shapespace as ss
from shapespace.plots import assign_group_colours
from shapespace.report import page as report_page
from shapespace.report.blocks import Section, TableBlock
from shapespace.study.reporting import build_report_content
from shapespace.study.stages import SECTION_NAMES
from tests.explorer.helpers import LAPTOP_VIEWPORT

A4_TEXT_WIDTH = 672  # CSS pixels between the margins of the print style
LONG_NAMES = ("Blebbistatin 10 µM + siKIF1C knock-down", "2026-03-04_plate_12/wild_type_untreated")

FIND_OVERFLOWING_TABLES = """() => [...document.querySelectorAll("table")]
  .filter((table) => table.offsetWidth > table.parentNode.clientWidth + 1)
  .map((table) => table.textContent.slice(0, 200))"""
FIND_BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const range = document.createRange(), brokenWords = [];
  while (walker.nextNode()) {
    if (!walker.currentNode.parentNode.closest("table")) continue;
    for (const word of walker.currentNode.data.matchAll(/knock-down|[A-Za-z0-9.]+/g)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => box.top));
      if (lines.size > 1) brokenWords.push(word[0]);
    }
  }
  return brokenWords;
}"""


@contextmanager
def open_report(browser, path, width=LAPTOP_VIEWPORT["width"]):
    with browser.new_context(viewport=LAPTOP_VIEWPORT | {"width": width}) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        yield page


@pytest.fixture(scope="module")
def report_path(experiment_directory):
    return experiment_directory / "study" / "report.html"


@pytest.fixture(scope="module")
def tables_path(experiment_directory, tmp_path_factory):
    """A report with all tables of the study under long group names, and one of 30 columns."""
    content = build_report_content(ss.Study.open(experiment_directory / "study"))

    def lengthen_names(cells):
        return [
            cell.replace("knock-down", LONG_NAMES[0]).replace("control", LONG_NAMES[1])
            for cell in cells
        ]

    sections = filter(None, (report_page.build_section(name, content) for name in SECTION_NAMES))
    tables = [
        replace(block, header=lengthen_names(block.header), rows=[*map(lengthen_names, block.rows)])
        for section in sections
        for block in section.blocks
        if isinstance(block, TableBlock)
    ]
    header = ["Feature", *(f"Coordinate {index}" for index in range(30))]
    tables.append(TableBlock("Wide", header, [["Solidity", *["−0.53"] * 30]]))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(report_page, "build_section", lambda *_: Section("a", "A", tables))
        html = report_page.render_report(content, [report_page.render_section("a", content)])
    path = tmp_path_factory.mktemp("tables") / "report.html"
    path.write_text(html, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("width", "media"), [(1366, "screen"), (1180, "screen"), (A4_TEXT_WIDTH, "print")]
)
def test_no_table_overflows_and_no_word_breaks(browser, report_path, tables_path, width, media):
    for path in report_path, tables_path:
        with open_report(browser, path, width) as page:
            page.emulate_media(media=media)
            page.evaluate("document.querySelectorAll('details').forEach((d) => (d.open = true))")
            assert page.locator("table:visible").count() > 15
            assert page.evaluate(FIND_OVERFLOWING_TABLES) == []
            assert page.evaluate(FIND_BROKEN_WORDS) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_first_screen_holds_the_answer_and_sections_open_from_the_contents(browser, report_path):
    with open_report(browser, report_path) as page:
        figure_box = page.locator("#overview img").bounding_box()
        assert figure_box["y"] + figure_box["height"] < LAPTOP_VIEWPORT["height"]
        expect(page.locator("#overview")).to_contain_text("the groups", ignore_case=True)
        expect(page.locator("#overview")).to_contain_text("the outlines", ignore_case=True)
        assert page.evaluate("document.documentElement.scrollHeight") < 2500
        expect(page.locator("#dynamics")).to_be_hidden()
        page.get_by_role("link", name="Dynamics").click()
        expect(page.locator("#dynamics img").first).to_be_in_viewport()
        expect(page.get_by_role("link", name="Overview")).to_be_in_viewport()


def test_collapsed_sections_are_printed(browser, report_path):
    with open_report(browser, report_path) as page:
        page.emulate_media(media="print")
        elements = page.locator("img, table, h2")
        assert elements.count() > 50
        assert elements.evaluate_all("(all) => all.every((element) => element.checkVisibility())")


def test_explorer_has_the_order_and_colours_of_the_report(open_view, client, study):
    study.update(control="knock-down")
    page = open_view("map")
    legend = client.get("map/legend", params={"column": "condition"}).json()
    assert legend["names"] == study.comparison.groups == ["knock-down", "control"]
    actual = page.evaluate(
        """async () => {
          const url = performance.getEntries().find(({ name }) => name.includes("colours.js")).name;
          const { getCategoryColour } = await import(url);
          return Array.from({ length: 20 }, (_, index) => getCategoryColour(index));
        }"""
    )
    assert actual == list(assign_group_colours(map(str, range(20))).values())
