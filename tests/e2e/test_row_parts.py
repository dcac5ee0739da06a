"""Files, threads and droppable pages, against smaps."""

import os
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import made_reports as made
import services
from harness import KIB, MIB, Process, attach, build, category, nmtbpf, output, resident, wait_for
from planted import look, look_late, near, plant
from puppets import proc_bytes, started
from report_schema import validate
from terminal import Terminal


@pytest.fixture(name="target")
def holdings_target():
    with started(build("holdings.c")) as target:
        yield target


def smaps_by_path(pid):
    sums = defaultdict(Counter)
    for line in Path(f"/proc/{pid}/smaps").read_text(errors="replace").split("\n"):
        if header := re.match(r"[0-9a-f]+-\S+ (?:\S+ ){4} *(.*)", line):
            fields = sums[header[1]]
        elif line.endswith(" kB"):
            fields[line.split(":")[0]] += int(line.split()[1]) * KIB
    return sums


def clean_file(path, size):
    with open(path, "wb") as file:
        file.write(b"x" * size)
        os.fsync(file.fileno())
    return path


def file_named(report, path):
    (found,) = [file for file in report["files"] if file["path"] == str(path)]
    return found


def summary_of(tracker, *options):
    return output("report", tracker.path, *options)


def assert_rows_open_whole(report):
    for name in "Program Images", "Mapped Files", "Shared Memory":
        files = [file for file in report["files"] + report["other_files"]
                 if file["category"] == name]
        assert sum(file["resident_bytes"] + file["bss_bytes"] for file in files) \
            == near(resident(report, name), 64 * KIB), name


def test_files_are_clean_dirty_or_locked(tmp_path, target):
    read, changed, locked = (clean_file(tmp_path / name, 12 * MIB) for name in ("r", "c d", "l"))
    mappings = [(plant(target, "file", size, dirty, 0, path), size) for size, dirty, path in
                [(12 * MIB, 0, read), (4 * MIB, 0, read), (12 * MIB, 4 * MIB, changed)]]
    plant(target, "file", MIB, 0, 1, locked)
    plant(target, "bss", 20 * MIB)

    def look_with_none_dropped():
        for mapping in mappings:
            plant(target, "read_again", *mapping)
        before = smaps_by_path(target.pid)
        report, after = look(tracker, target.pid), smaps_by_path(target.pid)
        return all(after[path]["Rss"] == before[path]["Rss"] for path in after if "/" in path) \
            and after[str(read)]["Rss"] + after[str(changed)]["Rss"] == 28 * MIB and (report, after)

    with attach(tmp_path, target) as tracker:
        report, smaps = wait_for(look_with_none_dropped, "the kernel to leave the pages")
    validate(report)
    assert_rows_open_whole(report)
    assert {file["path"] for file in report["files"]} >= {path for path in smaps if "/" in path}
    for file in report["files"]:
        assert file["resident_bytes"] == smaps[file["path"]]["Rss"], file
    assert [[file_named(report, path)[key] for key in
             ("category", "mapping_count", "dirty_bytes", "clean_file_bytes")]
            for path in (read, changed, locked)] \
        == [["Mapped Files", 2, 0, 16 * MIB], ["Mapped Files", 1, 4 * MIB, 8 * MIB],
            ["Mapped Files", 1, 0, 0]]
    assert category(report, "Mapped Files")["clean_file_bytes"] == 24 * MIB
    assert file_named(report, build("holdings.c"))["bss_bytes"] == near(20 * MIB)

    brief = summary_of(tracker, "--scale", "MB")
    assert f"{changed}: resident=12MB, dirty=4MB, droppable=8MB\n" in brief
    assert "(the kernel can drop 24MB: clean file pages)\n" in brief
    assert "(1 smaller file: resident=1MB)\n" in brief and "libc.so.6:" not in brief
    assert "libc.so.6: resident=" in summary_of(tracker, "--detail")


def test_long_lists_are_cut_and_summed(tmp_path, target):
    for i in range(300):
        (tmp_path / f"f{i}").write_bytes(bytes(8 * KIB))
        plant(target, "file", 8 * KIB if i < 256 else 4 * KIB, 0, 1, tmp_path / f"f{i}")
    plant(target, "threads", 1100, 16 * KIB, 4 * KIB, "idle")
    with attach(tmp_path, target) as tracker:
        report = look(tracker, target.pid)
    validate(report)
    assert_rows_open_whole(report)
    (others,) = report["other_files"]
    assert (others["category"], others["count"], others["resident_bytes"]) \
        == ("Mapped Files", 44, 44 * 4 * KIB)
    assert (len(report["threads"]), report["thread_totals"]["count"]) == (1024, 1101)
    assert report["thread_totals"]["stack_resident_bytes"] == resident(report, "Thread")

    detail = summary_of(tracker, "--detail", "--top", 2)
    shown = sum(thread["stack_resident_bytes"] for thread in report["threads"][:2])
    rest = resident(report, "Thread") - shown
    assert f"(298 smaller files: resident={254 * 8 + 44 * 4}KB)\n" in detail
    assert f"(1099 more threads: stack resident={rest // KIB}KB)\n" in detail


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_each_thread_has_its_own_stack(tmp_path, compiler):
    def start(guard):
        return {plant(target, "threads", 1, size, guard, f"uses {size // MIB}\033"): size
                for size in (MIB, 3 * MIB, 2 * MIB)}

    with started(build("holdings.c", compiler=compiler)) as target:
        sizes = start(4 * KIB)
        # Sizes that are no multiple of a page, and put the descriptor at each place on one.
        sizes |= {plant(target, "threads", 1, size, 4 * KIB, "uses 0\033"): size
                  for size in range(256 * KIB, 260 * KIB, 512)}
        with attach(tmp_path, target) as tracker:
            sizes |= start(4 * KIB) | (start(0) if compiler == "gcc" else {})
            report, smaps = look(tracker, target.pid), smaps_by_path(target.pid)
        tids = sorted(map(int, os.listdir(f"/proc/{target.pid}/task")))
    threads = {thread["tid"]: thread for thread in report["threads"]}
    assert sorted(threads) == tids and report["thread_totals"]["count"] == len(tids)
    assert threads[target.pid]["stack_resident_bytes"] == smaps["[stack]"]["Rss"]
    for tid, size in sizes.items():
        assert threads[tid]["name"] == f"uses {size // MIB}?"
        assert threads[tid]["stack_resident_bytes"] == near(size, 64 * KIB)
    assert f"(thread #{len(tids)})\n" in summary_of(tracker)


@pytest.mark.parametrize("kept, freed", [(8, 200), (40, 24)])
def test_lazily_freed_pages_are_their_owners(tmp_path, target, kept, freed):
    rules = tmp_path / "rules.ini"
    rules.write_text("[category kept]\nfunction = map_kept*\n"
                     "[category freed]\nfunction = map_given_up*\n")
    with attach(tmp_path, target, "--config", rules) as tracker:
        plant(target, "lazy", kept * MIB, freed * MIB)
        report = look(tracker, target.pid)
        lazy = proc_bytes(target.pid, "smaps_rollup", "LazyFree")
    assert report["total"]["lazy_free_bytes"] == near(lazy) and lazy == near(freed * MIB, MIB)
    assert resident(report, "freed") == freed * MIB
    assert category(report, "freed")["lazy_free_bytes"] == near(lazy, MIB)
    assert category(report, "kept")["lazy_free_bytes"] == near(0, MIB)
    assert re.search(r"\(the kernel can drop \d+MB: lazily freed pages\)",
                     summary_of(tracker, "--scale", "MB"))


def test_shared_pages_count_in_part(tmp_path, target):
    plant(target, "bss", 32 * MIB)
    plant(target, "share")
    plant(target, "threads", 1, 8 * MIB, 4 * KIB, "own")
    report = look_late(tmp_path, target)
    pss, clean, dirty = (proc_bytes(target.pid, "smaps_rollup", field)
                         for field in ("Pss", "Private_Clean", "Private_Dirty"))
    assert report["total"]["pss_bytes"] == near(pss, 512 * KIB)
    assert report["total"]["private_bytes"] == near(clean + dirty, 512 * KIB)
    for key in "pss_bytes", "private_bytes":
        assert sum(row[key] for row in report["categories"]) == report["total"][key]
        assert category(report, "Thread")[key] == near(8 * MIB)
    assert category(report, "Program Images")["pss_bytes"] == near(16 * MIB, MIB)
    assert category(report, "Program Images")["private_bytes"] == near(0, MIB)


def bloat(report):
    return [finding for finding in report["findings"] if finding["kind"] == "bloat"]


@pytest.mark.parametrize("dense, sparse, stride",
                         [(0, 50, 2), (60, 60, 1), (40, 20, 100), (50, 0, 1)])
def test_nearly_empty_huge_pages(tmp_path, target, dense, sparse, stride):
    plant(target, "huge", dense, MIB, 1)
    plant(target, "huge", sparse, 4 * KIB, stride)
    huge = proc_bytes(target.pid, "smaps_rollup", "AnonHugePages")
    assert huge == (dense + sparse) * 2 * MIB, "the host gives no transparent huge pages"
    found = bloat(look_late(tmp_path, target))
    assert proc_bytes(target.pid, "smaps_rollup", "AnonHugePages") == huge
    assert len(found) == bool(sparse)
    for finding in found:
        assert finding["bytes"] == near(sparse * (2 * MIB - 4 * KIB), finding["margin_bytes"])
        assert finding["margin_bytes"] < huge / 6
        assert "madvise(MADV_HUGEPAGE)" in finding["text"]


def test_rows_open_in_the_live_view(tmp_path, target):
    path = clean_file(tmp_path / "orders.db", 20 * MIB)
    start = plant(target, "file", 20 * MIB, 0, 0, path)
    tid = plant(target, "threads", 1, 8 * MIB, 4 * KIB, "worker")
    plant(target, "hold", 3, MIB, 0, 0, "frame")
    with Terminal(tmp_path) as terminal:
        def see(pattern):
            def is_shown(screen):
                plant(target, "read_again", start, 20 * MIB)
                return re.search(pattern, screen)

            terminal.wait_until(is_shown, pattern)

        terminal.start("-p", target.pid)
        see(">Mapped Files")
        terminal.press("Enter")
        see(r"20.0 MB +0 +20.0 MB +\S*/orders.db")
        terminal.press("Enter")
        terminal.wait_for("SITES IN Mapped Files")
        terminal.press("Left", "Left", "Down", "Enter")
        see(rf"2 THREADS\n> +8.0 MB +{tid} +worker")
        terminal.press("BTab")
        see(r"3.0 MB +3 +/memfd:frame \(deleted\)")
        terminal.press("q")
        terminal.wait_for_prompt()


def test_saved_rows_in_the_summary_and_on_the_page(tmp_path, page):
    name = "<img src=x onerror=alert(1)>"
    saved = made.save(tmp_path, "rows.json", made.add_row_parts(made.report(), name))
    done = nmtbpf("report", saved, "--detail", "--scale", "MB", "--html", tmp_path / "page.html")
    for line in ["the kernel can drop 31MB: clean file pages=28MB, lazily freed=3MB",
                 "(7 smaller files: resident=1MB)", "4322 fibre: stack resident=unknown",
                 "(9 more threads: stack resident=2MB)", "ended threads: resident=1MB)",
                 "Outside Rss: page tables=1MB, steady",
                 "socket buffers=9MB #12, shrinking by 2.0 KB/s", "(others): 6MB #5"]:
        assert f"{line}\n" in done.stdout

    def rows(section):
        return [row.split("\t") for row in page.texts(f"#{section} tbody tr")]

    page.open(tmp_path / "page.html")
    page.click("#categories tbody tr", "Mapped Files")
    assert page.text("#files button") == "Show all categories"
    assert rows("files") == [["30.0 MB", "2.0 MB", "28.0 MB", "Mapped Files", f"/db/{name}"],
                             ["1.0 MB", "0 B", "–", "Mapped Files", "(7 smaller files)"]]
    assert [row[1:3] for row in rows("threads")] == [
        [name, "3.0 MB"], ["(9 more threads)", "2.0 MB"],
        ["(other stacks, as of ended threads)", "1.0 MB"], ["fibre", "–"]]
    assert [row[:4] for row in rows("outside")[2:]] == [
        ["Memfds and unlinked tmpfs files", "50.0 MB", "25", "+4.0 MB/s"],
        ["44.0 MB", "20", f"/memfd:{name}"], ["6.0 MB", "5", "(others)"]]
    assert not page.errors() and not page.value("document.images.length")


SQLITE = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("create table doc (body)")
db.executemany("insert into doc values (zeroblob(3000))", [()] * 6000)
db.commit()
db.execute("pragma mmap_size = 1000000000")
print(db.execute("select sum(length(hex(body))) from doc").fetchone(), flush=True)
input()
"""


def test_sqlite_reads_a_file_that_the_kernel_can_drop(tmp_path):
    path = tmp_path / "orders.db"
    with Process(sys.executable, "-c", SQLITE, path) as target:
        target.read_line()
        with attach(tmp_path, target) as tracker:
            report = look(tracker, target.pid)
    assert_rows_open_whole(report)
    assert report["files"][0]["path"] == str(path)
    assert report["files"][0]["clean_file_bytes"] == pytest.approx(path.stat().st_size, rel=0.1)
    assert re.search(rf"{path}: resident=(\d+KB), dirty=0KB, droppable=\1\n", summary_of(tracker))


def test_the_threads_and_files_of_redis(tmp_path):
    with services.redis(tmp_path) as target:
        report = look_late(tmp_path, target)
        names = {int(task.name): (task / "comm").read_text().strip()
                 for task in Path(f"/proc/{target.pid}/task").iterdir()}
    assert_rows_open_whole(report)
    assert {thread["tid"]: thread["name"] for thread in report["threads"]} == names
    assert sum(thread["stack_resident_bytes"] for thread in report["threads"]) \
        == resident(report, "Thread")
    assert not bloat(report)
