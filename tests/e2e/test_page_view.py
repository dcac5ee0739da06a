"""The page by keyboard, in a narrow window, and from its address."""

import io

import pytest
from PIL import Image

import made_reports as made
from harness import MIB, wait_for
from made_families import family_report
from made_reports import frame, site


def history():
    def series(*megabytes):
        return [size * MIB for size in megabytes]

    figures = {"resident_bytes": series(10, 20, 60), "malloc_live_bytes": series(1, 2, 6)}
    return {"time_ms": [0, 500, 1500], **figures, "categories": [{"name": "app", **figures}],
            **dict.fromkeys(["malloc_live_count", "allocated_bytes", "allocated_count"], [0] * 3)}


def served_report(*more):
    parse = {**frame("parse", line=7), "file": "src/grammar.c"}
    return made.report(site("app", 40 * MIB, parse, "serve", "main", count=4),
                       site("app", 20 * MIB, "cache", "serve", "main", count=90), *more,
                       history=history())


def picture(page):
    """What the controls say, and what the graphs and tables show."""
    return (page.value("[...document.querySelectorAll('[id$=measure], #flames input')]"
                       ".map(each => each.type === 'checkbox' ? each.checked : each.value)"),
            page.value("document.querySelector('#chart').textContent"),
            page.text("#program, #flame, #flame-status, #sites"))


def test_a_link_a_reload_and_back_keep_the_view(page, show):
    show(served_report())
    first = picture(page)
    page.choose("#chart-measure", "malloc_live_bytes")
    page.choose("#flame-measure", "count")
    page.click("#flame-unfolded")
    page.click("#sites th", "Live")
    unzoomed = picture(page)
    page.click(".frame", "cache")
    chosen = picture(page)
    assert "90 in view" in chosen[2] and "6 MB" in chosen[1] and chosen[1] != first[1]

    address = page.value("location.href")
    page.reload()
    assert picture(page) == chosen
    page.visit("Page.navigate", url="about:blank")
    page.visit("Runtime.evaluate", expression="history.back()")
    page.wait_until_drawn()
    assert picture(page) == chosen
    page.back()
    assert picture(page) == unzoomed
    page.open(address)
    assert picture(page) == chosen


@pytest.mark.parametrize("fragment", [
    "pid=__proto__&flame=peak&chart=x&zoom=app&zoom=nowhere&sort-sites=-&files=1&heap0=9-1", "%%%"])
def test_an_address_that_does_not_fit_gives_what_it_can(show, fragment):
    page = show(served_report())
    page.open(f"{page.value('location.href')}#{fragment}")
    assert picture(page)[0][:2] == ["resident_bytes", "resident"]
    assert len(page.texts("#sites tbody tr")) == 2


def test_a_process_has_an_address(show):
    page = show(family_report(3))
    plain = page.value("location.href")
    for fragment in "pid=3&flame=peak", "process-9-peak":
        page.open(f"{plain}#{fragment}")
        assert page.text("#program") == "app, pid 3" and "burst" in page.texts(".frame")


def test_search_finds_a_source_file(show):
    page = show(served_report())
    page.press("/")
    page.type("Grammar.c")
    wait_for(lambda: "Matched" in page.text("#flame-status"), "the search")
    assert page.texts(".frame.matched") == ["parse"]
    page.reload()
    assert page.text("#flame-status") == "Matched: 40.0 MB (66.7%) in 1 site."
    page.press("Escape")
    assert not page.texts(".frame.matched")


def test_the_graphs_work_by_keyboard(show):
    page = show(served_report())
    page.tab_to("#chart svg")
    page.press("ArrowLeft")
    assert page.text("#tip").split("\n")[:2] == ["At 500ms", "20.0 MB"]
    page.tab_to(".frame")
    page.press(*["ArrowDown"] * 4, "ArrowRight")
    assert page.focused() == "cache" and "20.0 MB" in page.text("#tip")
    page.press("Enter")
    assert page.focused() == "cache" and "parse" not in page.texts(".frame")
    page.press("ArrowUp", "Escape")
    assert page.focused() == "serve" and "parse" in page.texts(".frame")
    page.press("Tab")
    assert page.value("document.activeElement.closest('section').id") == "categories"
    page.press("Tab", "Enter")
    assert page.focused() == "app" and page.value("location.hash") == "#zoom=app"


def test_tab_crosses_a_long_table_in_three_steps(show):
    page = show(served_report(*(site("app", MIB - i, f"f{i}", "main") for i in range(200))))
    page.tab_to("#sites th")
    page.press("ArrowRight", "ArrowRight", " ")
    assert page.focused() == "Blocks" and "cache" in page.texts("#sites tbody tr")[0]
    page.press("Tab", "ArrowDown", " ")
    assert "src/grammar.c:7" in page.text("#sites .stack")
    page.press("ArrowDown")
    assert "f0 " in page.focused()
    page.press("Tab", "Enter")
    assert "f13 " in page.focused() and page.texts("#sites .stack")
    page.press("End")
    assert "f72 " in page.focused()
    assert page.tab_to("#text summary") == 2
    page.press("Tab", "Tab", shift=True)
    assert "f72 " in page.focused()


@pytest.mark.parametrize("report", [
    family_report(30), made.add_row_parts(served_report(site("app", MIB, "long" * 60, "main")))],
    ids=["family", "process"])
def test_a_narrow_dark_window_shows_the_code(show, report):
    page = show(report, width=360, dark=True)
    assert page.value("document.documentElement.scrollWidth <= innerWidth")
    assert page.value("(body => body.scrollWidth <= body.clientWidth)"
                      "(document.querySelector('#sites .body'))")
    shades = Image.open(io.BytesIO(page.screenshot())).convert("L").histogram()
    assert sum(shades[:64]) > 0.6 * sum(shades)
