"""The HTML page, as a browser shows it."""

import base64
import io
import random
import re

import pytest
from PIL import Image

import made_reports as made
from harness import KIB, MIB, build, launch, wait_for
from made_families import family_report

HOSTILE = ["</script><script>document.title='owned'</script>", "<!--<script>",
           "<img src=x onerror=\"document.title='owned'\">", "a&amp;b \"quoted\" \\ 漢字"]
CELL, GUTTER = 24, 124


def usage(resident, live):
    return {"resident_bytes": resident, "committed_bytes": resident, "reserved_bytes": resident,
            "malloc": {"live_bytes": live, "live_count": 1}}


def site(category, live, *outermost_first):
    return {"category": category, "kind": "malloc", "live_bytes": live, "live_count": 1,
            "allocated_bytes": 2 * live, "allocated_count": 2, "resident_bytes": live,
            "frames": [{"function": name, "module": "app", "offset": "0x10"}
                       for name in reversed(outermost_first)]}


def report_of(sites, program="app", pid=42, **parts):
    live = {}
    for each in sites:
        live[each["category"]] = live.get(each["category"], 0) + each["live_bytes"]
    categories = [{"name": name, **usage(size, size)} for name, size in live.items()]
    categories.append({"name": "Program Images", **usage(10 * MIB, 0)})
    total = sum(live.values())
    return {"format": "nmtbpf", "version": 1, "mode": "exact", "estimated": False,
            "complete": True, "duration_ms": 2000, "categories": categories, "sites": sites,
            "target": {"pid": pid, "command": program, "program": program, "allocator": "glibc"},
            "total": usage(total + 10 * MIB, total), **parts}


def small_report(**parts):
    return report_of([site("app", 40 * MIB, "main", "serve", "parse_request"),
                      site("app", 20 * MIB, "main", "serve", "cache_insert", "xmalloc"),
                      site("libz", 30 * MIB, "main", "compress_log", "deflateInit")], **parts)


def heap_of(occupancy, resident):
    bits = sum(1 << page for page in resident).to_bytes((len(occupancy) + 7) // 8, "little")
    return {"kind": "glibc", "name": "glibc", "used_bytes": MIB, "free_bytes": 2 * MIB,
            "sizes": [{}] * 6 + [{"used_count": 77, "used_bytes": 6160}],
            "regions": [{"start": "0x7f0000000000", "label": "main arena",
                         "occupancy": base64.b64encode(occupancy).decode(),
                         "resident": base64.b64encode(bits).decode()}]}


def share_of_width(page, name):
    return page.box(".frame", name)["width"] / page.box("#flame")["width"]


def search(page, text):
    page.press("/")
    page.type(text)
    wait_for(lambda: "Matched" in page.text("#flame-status"), "the search")


def test_frames_are_as_wide_as_their_bytes_and_zoom(show):
    page = show(small_report())
    assert share_of_width(page, "parse_request") == pytest.approx(0.4, abs=0.002)
    assert share_of_width(page, "Program Images") == pytest.approx(0.1, abs=0.002)
    page.hover(".frame", "serve")
    assert "60.0 MB (60.0% of all) in 2 sites" in page.text("#tip")

    page.click(".frame", "serve")
    assert share_of_width(page, "parse_request") == pytest.approx(2 / 3, abs=0.002)
    assert "deflateInit" not in page.text("#flame") + page.text("#sites")
    page.press("Escape")
    assert share_of_width(page, "deflateInit") == pytest.approx(0.3, abs=0.002)

    page.choose("#flame-measure", "allocated")
    assert "180.0 MB in view" in page.text("#flame-status")


def test_sites_lead_with_the_responsible_frame(show):
    page = show(small_report())
    assert "cache_insert ← serve ← main" in page.text("#sites")
    assert "xmalloc" not in page.text("main")
    page.click("#sites td", "cache_insert")
    assert [line.split()[0] for line in page.texts("#sites li")] \
        == ["xmalloc", "cache_insert", "serve", "main"]
    page.click("#flame-unfolded")
    page.click("#flame-inverted")
    assert page.box(".frame", "xmalloc")["y"] < page.box(".frame", "main")["y"]


def test_search_marks_frames_and_adds_them_up(show):
    page = show(small_report())
    search(page, "SERV")
    assert page.text("#flame-status") == "Matched: 60.0 MB (60.0%) in 2 sites."
    assert page.texts(".frame.matched") == ["serve"]
    assert len(page.texts("#sites tbody tr")) == 2


def test_findings_losses_and_warnings_come_first(show):
    page = show(small_report(
        findings=[{"kind": "leak", "bytes": MIB, "site": 2, "text": "deflateInit keeps growing"}],
        complete=False, losses={"table_full": 1234}, warnings=["stacks are missing"],
        jit={"runtime": "v8", "code_bytes": 3 * MIB, "entries": 9,
             "kinds": [{"name": "baseline", "code_bytes": 3 * MIB, "entries": 9}]}))
    assert page.box("#findings")["y"] < page.box("#flames")["y"]
    page.click("#findings summary")
    assert "table_full: 1234" in page.text("#alarms")
    for text in "keeps growing", "compress_log", "stacks are missing":
        assert text in page.text("#findings")
    assert re.search(r"baseline\s+3.0 MB\s+9", page.text("#jit"))


def test_the_chart_stacks_categories_over_time(show):
    def series(*megabytes):
        return [size * MIB for size in megabytes]

    unknown = [None] * 3
    page = show(small_report(history={
        "time_ms": [0, 1000, 2000], "resident_bytes": series(20, 50, 100),
        "malloc_live_bytes": unknown, "malloc_live_count": unknown,
        "allocated_bytes": unknown, "allocated_count": unknown,
        "categories": [{"name": name, "resident_bytes": sizes, "malloc_live_bytes": unknown}
                       for name, sizes in [("app", series(10, 35, 60)),
                                           ("libz", series(0, 5, 30))]]}))
    page.hover("#chart")
    assert page.text("#tip").split("\n") \
        == ["At 1s", "50.0 MB", "app", "35.0 MB", "libz", "5.0 MB", "Other", "10.0 MB"]
    box = page.box("#chart")
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    column = [picture.getpixel((box["right"] - 26, y))
              for y in range(int(box["top"]), int(box["bottom"]))]
    app, libz = column.count((0x56, 0xb4, 0xe9)), column.count((0xe6, 0x9f, 0))
    assert app / libz == pytest.approx(2, abs=0.1)
    page.choose("#chart-measure", "malloc_live_bytes")
    assert "not measured" in page.text("#chart")


def test_names_stay_text(show):
    sites = [site(name, MIB, "main", name) for name in ["</script>", "__proto__", *HOSTILE]]
    heap = {**heap_of(bytes(8), []), "name": HOSTILE[0], "note": HOSTILE[2]}
    page = show(report_of(sites, program=HOSTILE[0], warnings=HOSTILE, heaps=[heap], findings=[
        {"kind": "leak", "bytes": 1, "site": 0, "text": HOSTILE[2]}]))
    assert {"</script>", "__proto__", *HOSTILE} <= set(page.texts(".frame"))
    assert all(name in page.text("#findings") for name in HOSTILE)
    page.hover(".frame", "onerror")
    assert HOSTILE[2] in page.text("#tip")
    assert HOSTILE[2] in page.text("#verdict")
    assert page.value("[document.title, document.images.length, document.scripts.length]") \
        == [f"{HOSTILE[0]}, pid 42 – nmtbpf", 0, 2]


def test_each_child_can_be_shown(show):
    grandchild = report_of([site("cc1", MIB, "main", "optimise")], "cc1", 44)
    for peak, process in enumerate([child := report_of([], "gcc", 43), grandchild]):
        process["total"]["peak_resident_bytes"] = peak + 1
    root = small_report(children=[{**child, "children": [grandchild]}])
    root["total"]["peak_resident_bytes"] = 3
    page = show(root)
    assert [row.split()[:2] for row in page.texts("#processes tbody tr")] \
        == [["42", "app"], ["44", "cc1"], ["43", "gcc"]]
    page.click("#processes td", "cc1")
    assert page.text("#program") == "cc1, pid 44"
    assert "optimise" in page.text("#flame") and "serve" not in page.text("#flame")


def focused(page):
    return page.focused().split()


def test_a_family_comes_first_and_keys_lead_to_its_processes(show):
    page = show(family_report(200, name=HOSTILE[2]))
    assert page.text("#program") == "Family of app"
    assert page.texts("#tiles .tile")[0].split()[:3] == ["Pss", "610.0", "MB"]
    assert "drip leaks in every worker" in page.text("#findings")
    assert "pid 2 and 199 more: 2 stacks were cut" in page.text("#findings")
    assert page.texts("#categories tbody tr")[0].split()[:5] == "app 610.0 MB 200.0 MB".split()
    page.choose("#flame-measure", "ended")
    assert "7.0 MB in view" in page.text("#flame-status")

    assert [row.split()[0] for row in page.texts("#processes tbody tr")[:2]] == ["201", "200"]
    page.click("#processes th", "Peak resident")
    page.press("Enter")
    assert focused(page) == ["Peak", "resident"]
    page.press("Tab")
    page.press("ArrowDown")
    page.press("Enter")
    assert page.text("#program") == "app, pid 200" and not page.texts("#processes")
    page.click(".frame", "drip")
    page.press("Escape")
    assert page.text("#program") == "app, pid 200"
    page.press("Escape")
    assert (page.text("#program"), focused(page)[0]) == ("Family of app", "200")

    page.click("#process-search")
    page.type("not tracked")
    wait_for(lambda: len(page.texts("#processes tbody tr")) == 1, "the filter")
    assert page.text("#processes tbody").count(HOSTILE[2]) == 2


def test_a_peak_leads_to_the_code_behind_it(show):
    page = show(family_report(3))
    page.click("#processes button", "burst")
    assert page.text("#program") == "app, pid 4"
    assert share_of_width(page, "burst") == pytest.approx(40 / 41, abs=0.002)
    page.back()
    assert page.text("#program") == "Family of app"


def test_a_real_run_with_a_child(page, tmp_path):
    report = launch(tmp_path, "sh", "-c", 'echo big 640 | "$0"', build("watched.c"),
                    options=["--follow", "--html", tmp_path / "run.html"])
    child, = [each for each in report["children"] if each["target"]["program"] == "watched"]
    page.open(tmp_path / "run.html")
    page.click("#processes tbody td:first-child", str(child["target"]["pid"]))
    page.wait_until_drawn()
    assert page.text("#program") == f"watched, pid {child['target']['pid']}"
    assert "keep_big" in page.text("#findings")
    assert re.search(r"Verdict: .* keep_big\n.*LINE\s+\S*/watched.c:\d+",
                     page.text("#verdict"), re.S)
    page.choose("#flame-measure", "live")
    page.hover(".frame", "keep_big")
    assert "20.0 MB" in page.text("#tip")


def crowd(count):
    pick = random.Random(1)
    return [site("app", KIB, *(f"level{depth}_{pick.randrange(8)}" for depth in range(6)))
            for _ in range(count)]


def test_one_site_among_10000_can_be_found(show):
    page = show(report_of([*crowd(9_999), site("app", 64, "main", "needle")]))
    assert "10,000 sites" in page.text("#sites")
    assert page.value("document.querySelectorAll('*').length") < 5000
    search(page, "needle")
    assert page.text("#flame-status") == "Matched: 64 B (0.0%) in 1 site."
    assert "needle ← main" in page.text("#sites")


def test_small_sites_are_folded_and_the_page_says_so(show, tmp_path):
    page = show(report_of([*crowd(40_960), site("app", MIB, "main", "needle")]))
    assert (tmp_path / "page.html").stat().st_size < 2 * MIB
    assert "small sites are folded" in page.text("#findings")
    assert "40,961 sites" in page.text("#sites")
    page.choose("#flame-measure", "live")
    assert page.text("#flame-status").startswith("41.0 MB in view")
    size, count = re.search(r"([\d.]+ MB).*\(small sites, folded\) ([\d,]+) sites",
                            page.texts("#sites tbody tr")[0]).groups()
    assert size == f"{int(count.replace(',', '')) / 1024:.1f} MB"
    assert "(small sites, folded)" in page.texts(".frame")
    search(page, "needle")
    assert page.text("#flame-status") \
        == f"Matched: 1.0 MB (2.4%) in 1 site. Not searched: {count} sites folded, with {size}."


def hover_cell(page, index):
    page.hover(".map > canvas", at=(GUTTER + index * CELL + 4, 4))
    return page.text("#tip")


def test_the_heat_map_tells_what_each_page_holds(show):
    heaps = [heap_of(bytes([0, 0, 7, 100, 100]), resident=[0, 2, 3])]
    page = show({"format": "nmtbpf", "version": 1, "heaps": heaps})
    assert not page.texts("#flames, #history, #categories, #sites, #jit, #tiles .tile")
    states = ["resident, free", "not resident, free", "resident, 7% used", "resident, 100% used",
              "not resident, in use"]
    for index, state in enumerate(states):
        assert hover_cell(page, index) \
            == f"0x7f000000{index}000\nmain arena\n1 page (4.0 KB): {state}"
    assert "1-25% used: 4.0 KB" in page.text(".map .legend")
    assert re.search(r"64 B\s+77\s+6.0 KB", page.text(".sizes"))


def test_the_heat_map_zooms_to_single_pages(show):
    count = 100_000
    page = show(small_report(heaps=[heap_of(bytes([3] + [100] * (count - 1)), range(count))]))
    whole = page.text("#heaps .hint")
    assert whole.startswith("390.6 MB in view")
    for _ in range(5):
        page.click(".map > canvas", at=(GUTTER + 2, 2))
    assert hover_cell(page, 0).endswith("1 page (4.0 KB): resident, 3% used")
    page.click("#heaps button", "Later")
    assert hover_cell(page, 0).endswith("100% used")
    page.click("#heaps button", "Whole heap")
    assert page.text("#heaps .hint") == whole


def test_the_heat_map_skips_what_a_sparse_heap_never_touched(show):
    count = 16 << 20
    occupancy = bytes([100]) + bytes(count - 2) + bytes([50])
    page = show(small_report(heaps=[heap_of(occupancy, [0, count - 1])]))
    assert page.text("#heaps .hint").startswith("64.0 GB in view; one cell is 1 page.")
    assert hover_cell(page, 1).endswith("(64.0 GB): not resident, free")
    assert hover_cell(page, 2) == "0x7f0ffffff000\nmain arena\n1 page (4.0 KB): resident, 50% used"


@pytest.mark.parametrize("name", ["Session", HOSTILE[2]])
def test_a_holder_opens_into_its_types_by_keyboard_in_a_narrow_window(show, name):
    page = show(made.inspected_report(name), width=400, dark=True)
    assert re.search(r"90.0 MB\s+550,000\s+sessions \[app\]", page.text("#objects"))
    assert re.search(r"Lost\s+2.0 MB\s+21,000 blocks", page.text("#objects .figures"))
    assert not page.texts(".opened")
    page.tab_to("#objects tbody tr")
    page.press("Enter")
    for words in f"› {name}.user", f"GET /{name}", "likely made by open_session (inferred)":
        assert words in page.text(".opened")
    assert page.value("(body => body.scrollWidth <= body.clientWidth)"
                      "(document.querySelector('#objects .body'))")
    page.press("Enter")
    assert not page.texts(".opened") and "owned" not in page.value("document.title")
    assert not show(small_report()).texts("#objects")


def test_zooming_out_of_the_heat_map_stays_where_the_reader_has_gone(show):
    def in_view():
        return tuple(map(int, page.value("view.get('heap0')").split("-")))

    count = 100_000
    page = show(small_report(heaps=[heap_of(bytes([3] + [100] * (count - 1)), range(count))]))
    page.tab_to(".map > canvas")
    page.press("Enter", "Enter", "Enter")
    assert page.text("#tip").endswith("1 page (4.0 KB): resident, 3% used")
    page.press("ArrowRight")
    assert page.text("#tip").startswith("0x7f0000001000")
    page.tab_to("#heaps [data-key$=later]")
    page.press(*["Enter"] * 20)
    for is_from_link in False, True:
        first, end = in_view()
        hint = page.text("#heaps .hint")
        if is_from_link:
            page.reload()
            assert page.text("#heaps .hint") == hint
        page.click("#heaps button", "Zoom out")
        wide_first, wide_end = in_view()
        assert 0 < wide_first <= first < end <= wide_end
        assert (wide_end - wide_first) / (end - first) == pytest.approx(4, abs=0.1)
