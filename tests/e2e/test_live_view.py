"""The live view, in tmux, on a real process."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from cgroups import limited_cgroup, move_to
from harness import KIB, MIB, Process, build, category, load, nmtbpf, wait_for
from puppets import breakpoints_in
from report_schema import validate
from terminal import PROMPT, Terminal

COLOUR = re.compile(rb"\x1b\[(\d+;)*([349][0-8]|10\d)(;\d+)*m")


@pytest.fixture
def terminal(tmp_path):
    with Terminal(tmp_path) as opened:
        yield opened


@pytest.fixture
def target():
    with Process(build("watched.c")) as process:
        process.ask("hello")
        yield process


def watch(terminal, target, *options, env=()):
    terminal.start("--mode", "exact", "-i", "200ms", *options, "-p", target.pid, env=env)
    return terminal.wait_for("CATEGORY", "Total", "q Quit")


def row(screen, text):
    """The words of the last row that holds `text`; the header's alerts may name it too."""
    lines = [line[1:].split() for line in screen.splitlines() if text in line]
    return lines[-1] if lines else []


def selected(screen):
    return next((line for line in screen.splitlines() if line.startswith(">")), "")


def wait_for_selected(terminal, text):
    return terminal.wait_until(lambda screen: text in selected(screen), f"{text} to be selected")


def wait_for_malloc(terminal, *figures):
    """The MALLOC and COUNT of the target's own category."""
    return terminal.wait_until(
        lambda screen: any(tuple(line[1:].split()[4:6]) == figures and line[1:8] == "watched"
                           for line in screen.splitlines()), figures)


def assert_restored(terminal):
    terminal.wait_for_prompt()
    flags = [terminal.ask(name) for name in ("alternate_on", "cursor_flag", "keypad_cursor_flag")]
    assert flags == ["0", "1", "0"]


def test_from_a_category_to_a_stack_and_back(terminal, target):
    screen = watch(terminal, target)
    assert re.match(rf" nmtbpf  {target.pid} .*at [\d:]{{8}}  glibc  exact  overhead <?[\d.]+%"
                    r"  0:00:\d\d\n RSS +[\d.]+ MB", screen)
    assert row(screen, "CATEGORY") \
        == "CATEGORY ▾RESIDENT COMMIT RESERVE MALLOC COUNT PEAK CHANGE TREND".split()
    target.ask("big 640")
    assert "allocs/s" in wait_for_malloc(terminal, "20.0M", "640")
    wait_for_selected(terminal, "watched")
    terminal.wait_until(lambda screen: re.search("▁.*▇", selected(screen)), "a rising trend")

    terminal.press("Enter")
    assert re.search(r"keep_big:\d+ ← main", selected(terminal.wait_for("1 SITE IN watched")))
    terminal.press("Enter")
    screen = terminal.wait_for("20.0 MB live in 640 blocks", "STACK")
    assert re.search(r"0 \* keep_big +watched.c:\d+\n +1 +main", screen)
    terminal.press("Escape")
    terminal.wait_for("1 SITE IN watched")
    terminal.press("Left")
    terminal.wait_for("CATEGORY", "Total")


def test_sorting_and_filtering(terminal, target):
    watch(terminal, target)
    target.ask("big 100")
    target.ask("small 5000")
    wait_for_malloc(terminal, "3.60M", "5,100")
    terminal.press("2")
    wait_for_selected(terminal, "keep_big")
    terminal.press("s", "s")
    assert "▾COUNT" in wait_for_selected(terminal, "keep_small")
    terminal.press("r")
    assert "▴COUNT" in wait_for_selected(terminal, "keep_big")

    terminal.type("/SMALL")
    terminal.wait_for("Filter: SMALL", "1 SITE\n", "keep_small")
    terminal.type("q")
    terminal.wait_for("No site matches")
    terminal.press("BSpace", "Enter")
    terminal.wait_for("1 SITE\n", "Esc Clear")
    terminal.press("Escape")
    terminal.wait_for("2 SITES")

    terminal.type("1/images")
    assert "Thread" not in wait_for_selected(terminal, "Program Images")


def test_pause_and_baseline(terminal, target):
    watch(terminal, target)
    target.ask("big 320")
    wait_for_malloc(terminal, "10.0M", "320")
    terminal.press("m", "p")
    paused = terminal.wait_for("PAUSED")
    assert row(paused, ">watched")[7] == "+10.0M"
    target.ask("big 32")
    terminal.wait_for("p Resume")  # the note that `m` left is gone
    terminal.press("b")
    terminal.wait_for("Baseline set")
    assert row(terminal.wait_for("p Resume"), ">watched")[4:8] == ["10.0M", "320", "10.0M", "0"]
    terminal.press("p")
    assert row(wait_for_malloc(terminal, "11.0M", "352"), ">watched")[7] == "+1.00M"


def test_saving(terminal, target, tmp_path):
    def save_as(name):
        terminal.press("w")
        terminal.wait_for(f"Save as: nmtbpf-{target.pid}-")
        terminal.run(name)

    watch(terminal, target)
    target.ask("big 10")
    wait_for_malloc(terminal, "320K", "10")
    (tmp_path / "kept.json").write_text("precious")
    save_as("kept.json")
    terminal.wait_for("Replace")
    assert (tmp_path / "kept.json").read_text() == "precious"
    terminal.press("y")
    terminal.wait_for("Saved kept.json")
    report = json.loads((tmp_path / "kept.json").read_text())
    assert category(report, "watched")["malloc"]["live_bytes"] == 320 * KIB

    save_as("page.html")
    terminal.wait_for("Saved page.html")
    assert re.match(r"<!DOCTYPE html>.*keep_big", (tmp_path / "page.html").read_text(), re.S)
    save_as("missing/report.json")
    terminal.wait_for("Not saved", "missing")
    save_as("-")
    terminal.wait_for("Not saved: - is not a plain file")


def changes_in(text):
    return re.search(r"Since the baseline.*?(?=\nVerdict)", text, re.S)[0].split()


def test_saved_reports_and_the_summary_keep_the_baseline(terminal, target, tmp_path):
    watch(terminal, target, "--json", "last.json")
    target.ask("big 320")
    wait_for_malloc(terminal, "10.0M", "320")
    terminal.press("b")
    terminal.wait_for("Baseline set")
    target.ask("big 32")
    wait_for_malloc(terminal, "11.0M", "352")
    terminal.press("w")
    terminal.wait_for("Save as")
    terminal.run("now.json.gz")
    terminal.wait_for("Saved now.json.gz")
    terminal.press("q")
    terminal.wait_for_prompt()
    validate(load(tmp_path / "now.json.gz"))
    now, last = (nmtbpf("report", tmp_path / name).stdout for name in ("now.json.gz", "last.json"))
    for text in now, last:
        assert re.search(r"changed:\s+keep_big .*\s+\(malloc=11264KB \+1024KB #352 \+32\)", text)
    assert changes_in(terminal.screen("-J", "-S", "-")) == changes_in(last)


def test_help_and_resizing(terminal, target):
    watch(terminal, target)
    terminal.press("?")
    terminal.wait_for("set the baseline", "not known")
    terminal.press("q")
    terminal.wait_for("CATEGORY")
    for width, height, text in (140, 40, " MB"), (20, 5, "small"), (50, 12, "RESIDENT"):
        terminal.tmux("resize-window", "-x", width, "-y", height)
        terminal.wait_until(
            lambda screen: text in screen and (width < 40 or (
                len(screen.splitlines()[0]) == width - 1
                and screen.splitlines()[height - 1].endswith("q Quit"))), f"{width}x{height}")


def test_a_leak_is_in_plain_sight(terminal, target):
    watch(terminal, target)
    target.ask("drip")
    terminal.wait_until(lambda screen: re.search(r"\n LEAK .*drip", screen), "the finding")
    terminal.press("3", "Enter")
    terminal.wait_for("0 * drip")


def test_the_heat_map_follows_the_heap(terminal, target):
    def cells(screen, mark):
        return sum(line[16:].count(mark) for line in screen.splitlines()
                   if re.match(r" +(0x[0-9a-f]+|main arena) ", line))

    watch(terminal, target, env=["NO_COLOR=1"])
    terminal.press("4")
    terminal.wait_for("HEAP: glibc", "resident, free", "not resident, free")
    target.ask("big 640")
    terminal.wait_until(lambda screen: cells(screen, "█") > 200, "full pages")
    target.ask("scatter 40000")
    terminal.wait_until(lambda screen: cells(screen, "░") > 200, "sparse pages")
    target.ask("trim")
    terminal.wait_until(lambda screen: cells(screen, "•") > 200, "pages that were given back")


def test_jit_code_has_a_row_and_a_tab(terminal):
    script = """console.log("up"); setInterval(() => {
        const made = new Function("a", `return a * ${Math.random()}`);
        for (let i = 0; i < 30000; i++) made(i);
    }, 50)"""
    with Process("node", "-e", script) as node:
        node.read_line()
        watch(terminal, node, "--perf-map", "code.map")
        terminal.press(re.search(r"(\d) JIT", terminal.wait_for("of v8 code in"))[1])
        screen = terminal.wait_for("KIND OF CODE", "optimized", "code.map")
        assert row(screen, "Total")[1:3] == row(screen, "of v8 code")[1:3]


def test_a_limited_cgroup_has_a_row_and_a_tab(terminal):
    with limited_cgroup(200 * MIB) as cgroup, Process(build("watched.c")) as target:
        move_to(cgroup, target.pid)
        target.ask("big 1600")
        watch(terminal, target)
        terminal.wait_until(lambda screen: re.search(r"cgroup +5\d\.\d MB .*200\.0 MB", screen),
                            "the charge")
        terminal.press("5")
        screen = terminal.wait_for("CGROUP:", cgroup.name)
        assert 50 <= float(row(screen, "this process")[2]) < 52
        assert row(screen, "Limit")[1:3] == ["200.0", "MB"]


def test_unknown_opens_to_its_regions(terminal):
    script = "import mmap; m = mmap.mmap(-1, 50 << 20, 2); m.write(b'x' * len(m)); print(); input()"
    with Process("/usr/bin/python3", "-uc", script) as python:
        python.read_line()
        watch(terminal, python)
        wait_for_selected(terminal, "Unknown")
        terminal.press("Enter")
        assert re.match(r"> +5\d\.\d MB +5\d\.\d MB +0  0x\w+ rw-p",
                        selected(terminal.wait_for("NO KNOWN OWNER")))


def test_lost_events_are_in_plain_sight(terminal, target):
    watch(terminal, target, "--max-blocks", 1024)
    target.ask("small 20000")
    terminal.wait_for("LOSS Events were lost", "block_table_full", "WARNING")


def visit_every_pane(terminal, target):
    target.ask("big 100")
    terminal.wait_for("3.12M")
    for key, text in ("2", "SITE"), ("Enter", "STACK"), ("3", "FINDINGS"), ("4", "HEAP: glibc"):
        terminal.press(key)
        terminal.wait_for(text)
    terminal.press("q")
    assert_restored(terminal)
    wait_for(lambda: terminal.log.read_bytes().rstrip().endswith(PROMPT.encode()), "the log")
    return terminal.log.read_bytes()


@pytest.mark.parametrize("env, colour, utf8", [
    ("LANG=xx_XX.UTF-8", True, True),
    ("NO_COLOR=1", False, True),
    ("LC_ALL=C", True, False),
    ("TERM=vt100 LANG=", False, False),
])
def test_colour_and_utf8_only_where_wanted(terminal, target, env, colour, utf8):
    watch(terminal, target, env=env.split())
    sent = visit_every_pane(terminal, target)
    assert (bool(COLOUR.search(sent)), not sent.isascii()) == (colour, utf8)


def test_control_characters_never_reach_the_terminal(terminal, tmp_path):
    attack = "\x1b]0;owned\a\x9b"
    program = tmp_path / f"a{attack}"
    subprocess.run(["objcopy", "--strip-debug", "--redefine-sym", f"keep_big=keep{attack}",
                    build("watched.c"), program], check=True)
    with Process(program, attack) as target:
        target.ask("hello")
        watch(terminal, target)
        sent = visit_every_pane(terminal, target)
    assert b"keep?]0;owned?" in sent and b"a?]0;owned?" in sent
    assert b"\x1b]0" not in sent and b"\xc2\x9b" not in sent
    assert "owned" not in terminal.ask("pane_title")


@pytest.mark.parametrize("key", ["q", "C-c"])
def test_the_view_stays_when_the_target_exits(terminal, target, key):
    watch(terminal, target)
    target.ask("big 64")
    target.ask("exit 7")
    terminal.wait_for("The target exited")
    wait_for_malloc(terminal, "2.00M", "64")
    terminal.press("2")
    terminal.wait_for("keep_big")
    terminal.press(key)
    assert_restored(terminal)
    assert "Total:" in terminal.screen("-S", "-")


def run_checking_modes(terminal, target, *options):
    """Starts the view from sh, since bash would mend the terminal's modes itself."""
    terminal.run("sh")
    terminal.run("ulimit -c 0; stty -g > before")
    watch(terminal, target, *options)


def assert_modes_restored(terminal, status):
    assert_restored(terminal)
    terminal.run("echo status=$?; stty -g > after; echo done=1$((1))")
    assert f"status={status}\n" in terminal.wait_for("done=11")
    assert (terminal.folder / "after").read_text() == (terminal.folder / "before").read_text()


@pytest.mark.parametrize("way_out", ["q", "C-c", signal.SIGTERM, signal.SIGHUP], ids=str)
def test_leaving_restores_the_terminal_and_prints_the_summary(terminal, target, way_out):
    run_checking_modes(terminal, target)
    if isinstance(way_out, str):
        terminal.press(way_out)
    else:
        os.kill(terminal.foreground_pid(), way_out)
    assert_modes_restored(terminal, 0)
    assert "Total:" in terminal.screen("-S", "-")
    assert target.ask("hello") == "ok"


@pytest.mark.parametrize("crash", [signal.SIGSEGV, signal.SIGABRT], ids=str)
def test_a_crash_restores_the_terminal(terminal, target, crash):
    run_checking_modes(terminal, target)
    os.kill(terminal.foreground_pid(), crash)
    assert_modes_restored(terminal, 128 + crash)


def test_ctrl_z_gives_the_terminal_back_until_fg(terminal, target):
    run_checking_modes(terminal, target)
    probes = breakpoints_in(target.pid)
    terminal.press("C-z")
    assert_modes_restored(terminal, 128 + signal.SIGTSTP)
    wait_for(lambda: not breakpoints_in(target.pid), "the probes to go")
    terminal.run("bg")
    wait_for(lambda: breakpoints_in(target.pid) >= probes, "all the probes to come back")
    target.ask("big 32")
    terminal.run("echo still=$((1))")
    terminal.wait_for("still=1")
    assert_restored(terminal)
    terminal.run("fg")
    wait_for_malloc(terminal, "1.00M", "32")
    terminal.press("Down")
    terminal.wait_until(lambda screen: re.search(r"CATEGORY.*\n .*\n>", screen), "the second row")


def test_q_cancels_attaching(terminal, target):
    terminal.start("-p", target.pid)
    wait_for(lambda: b"Attaching" in terminal.log.read_bytes(), "the view")
    terminal.press("q")
    assert_restored(terminal)
    assert target.ask("big 1") == "ok"


def test_a_terminal_that_goes_away_ends_the_run(terminal, target, tmp_path):
    watch(terminal, target, "--json", "last.json", "--save-every", "24h")
    stat = Path(f"/proc/{terminal.foreground_pid()}/stat")
    terminal.close()

    def has_ended():
        try:
            return ") Z " in stat.read_text()
        except OSError:
            return True

    wait_for(has_ended, "nmtbpf to end")
    assert json.loads((tmp_path / "last.json").read_text())["target"]["pid"] == target.pid


def test_errors_wait_until_the_view_has_closed(terminal, target, tmp_path):
    (tmp_path / "gone").mkdir()
    watch(terminal, target, "--json", "gone/report.json", "--save-every", "24h")
    (tmp_path / "gone").rmdir()
    os.kill(terminal.foreground_pid(), signal.SIGUSR1)
    target.ask("big 32")
    wait_for_malloc(terminal, "1.00M", "32")
    assert b"nmtbpf: " not in terminal.log.read_bytes()
    terminal.press("q")
    assert_restored(terminal)
    assert re.search("nmtbpf: .*report.json", terminal.screen("-J", "-S", "-"))


def test_a_terminal_that_cannot_show_the_view_gets_summaries(terminal, target):
    terminal.start("-d", "1s", "-p", target.pid, env=["TERM=dumb"])
    terminal.wait_until(lambda _: "Total:" in terminal.screen("-S", "-"), "a summary")
    assert b"Attaching" not in terminal.log.read_bytes()


def test_the_mouse(terminal, target):
    watch(terminal, target)
    terminal.click("CATEGORY")
    terminal.wait_for("▴CATEGORY")
    terminal.click("COMMIT")
    terminal.wait_for("▾COMMIT")
    terminal.click("Thread ")
    wait_for_selected(terminal, "Thread ")
    for _ in range(5):
        terminal.mouse(64, 5, 10)
    terminal.wait_until(lambda screen: re.search(r"CATEGORY.*\n>", screen), "the first row")
    terminal.click("2 Sites")
    terminal.wait_for("SITES")
    terminal.click("q Quit")
    assert_restored(terminal)
    assert terminal.ask("mouse_any_flag") == "0"
