"""`nmtbpf check` and `nmtbpf limits` on suites of many processes."""

import json
import re
import random
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from harness import KIB, MIB, nmtbpf
from made_reports import frame, save, site
from report_schema import validate
from suites import process, suite

GROWTH = "[total]\nprocess = t*\nmalloc_peak = +2%\n"
LENIENT = GROWTH + "new_programs = pass\n"
LEAKS = "[total]\nprocess = t*\nmalloc_live = 0\n"


@pytest.fixture
def check(tmp_path):
    """Takes a report or a list of shards. Returns what -q says, and the verdict."""
    def files(prefix, run):
        shards = run if isinstance(run, list) else [run]
        return [save(tmp_path, f"{prefix}{i}.json", shard) for i, shard in enumerate(shards)]

    def run(new, config, status, old=[]):
        baselines = [word for path in files("old", old) for word in ("--baseline", path)]
        done = nmtbpf("check", *files("new", new), "-q", *baselines,
                      "--config", save(tmp_path, "limits.ini", config),
                      *(word for kind in ("json", "markdown", "junit")
                        for word in (f"--{kind}", tmp_path / f"verdict.{kind}")))
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout, json.loads((tmp_path / "verdict.json").read_text())["check"]
    return run


def same_commands(*sizes):
    return suite(*(process("./t", size) for size in sizes))


def test_runs_with_one_command_line_are_paired_by_their_figures(check):
    sizes = list(range(1000, 1200, 10))
    assert check(same_commands(*reversed(sizes)), GROWTH, 0, same_commands(*sizes))[0] == ""
    # By rank alone, each would seem to have grown by 1%.
    _, verdict = check(same_commands(*sizes[1:], 1105), GROWTH, 3, same_commands(*sizes))
    assert [(limit["actual"], limit["baseline"]) for limit in verdict["limits"]
            if limit["status"] == "fail"] == [(1105, 1000)]


def test_a_guess_never_passes_silently(check):
    said, verdict = check(same_commands(1001, 9001), GROWTH, 0, same_commands(9000, 1000))
    assert "1 process passed against a counterpart that is a guess" in said
    assert [limit["pairing"] for limit in verdict["limits"]] == ["own", "guess"]
    check(same_commands(1100, 9001), GROWTH, 3, same_commands(9000, 1000))
    said, _ = check(suite(process("./t b", 1001)), LENIENT, 0, suite(process("./t a", 1000)))
    assert "'./t b' against './t a'" in said
    check(suite(process("./t b", 2000)), LENIENT, 3, suite(process("./t a", 1000)))


@pytest.mark.parametrize("command, size, strict, words", [
    ("./t added", 500, 0, "a guess"), ("./t added", 5000, 4, "under another name"),
    ("./t added", 50000, 3, "over by"), ("./t2", 1, 4, "new_programs = pass")])
def test_a_test_in_place_of_another_passes_only_as_new(check, command, size, strict, words):
    old = suite(process("./t large", 9000), process("./t small", 1000))
    new = suite(process("./t large", 9000), process(command, size))
    assert words in check(new, GROWTH, strict, old)[0]
    assert command in check(new, LENIENT, 0, old)[0]
    check(new, LENIENT + "malloc_live_count = 0\n", 3, old)


def test_removed_and_renamed_tests_pass_quietly(check):
    old = suite(process("./t a", 10), process("./t b", 20), process("./t2", 30))
    said, verdict = check(suite(process("./t a", 10), process("./t c", 20)), GROWTH, 0, old)
    assert (said, verdict["paired_count"], verdict["gone_count"]) == ("", 2, 1)


def test_folded_processes_are_not_taken_to_have_passed(check):
    new = suite(process("./t", 10), folded_children={"count": 40})
    assert "40 processes have no report" in check(new, GROWTH, 0, same_commands(10))[0]


def test_the_narrowest_section_gives_a_program_its_limit(check):
    run = suite(process("./t_a", 10), process("./t_big", 10), process("./top", 10),
                process("./helper", 10))
    sections = ["[program t_big]\nmalloc_peak = 13\n", "[program t_*]\nmalloc_peak = 12\n",
                "[total]\nprocess = t*\nmalloc_peak = 11\n", "[program h*, z]\nmalloc_peak = 14\n"]
    for order in sections, sections[::-1]:
        said, verdict = check(run, "".join(order), 0)
        assert {limit["program"]: limit["allowed"] for limit in verdict["limits"]} == {
            "t_a": 12, "t_big": 13, "top": 11, "helper": 14}
        assert len(verdict["limits"]) == 4 and "[program z] (line" in said
    assert "[program t_a] malloc_peak = 9" in check(run, "[program t_a]\nmalloc_peak = 9", 3)[0]
    check(run, "[program nothing]\nmalloc_peak = 9", 4)


def test_suppressions_hide_known_leaks_and_are_counted(check):
    start = frame("__libc_start_main", "libc")
    known = [site("app", 100, "grow", "Cache::init(int)", "main", start, count=4),
             site("libssl", 50, frame(None, "libssl"), "main", start)]
    config = LEAKS + "[suppress]\nfunction = Cache::init\nmodule = libssl, libc, libz.so.1\n"
    said, verdict = check(suite(process("./t a", *known), process("./t b", known[0])), config, 0)
    assert [(entry["bytes"], entry["count"], entry["process_count"])
            for entry in verdict["suppressions"]] == [(200, 8, 2), (50, 1, 1), (0, 0, 0), (0, 0, 0)]
    assert said.count("is unused") == 2 and "cut at '.so'" in said
    assert "Suppressed by function = Cache::init (line 5): 200 B in 8 blocks, in 2 pro" in said
    said, _ = check(suite(process("./t", *known, site("app", 7, "lose", "main", start))), config, 3)
    assert "7 against 0" in said and "grow" not in said
    check(suite(process("./t", *known)), config + "[total]\nmalloc_peak = 149\n", 3)


def test_a_suppression_does_not_give_room_in_the_baseline(check):
    config = "[total]\nprocess = t\nmalloc_live = +0\n[suppress]\nfunction = known\n"
    old = suite(process("./t", site("app", 900, "known", "main")))
    check(suite(process("./t", site("app", 5000, "known", "main"))), config, 0, old)
    check(suite(process("./t", 1)), config, 3, old)


def test_two_faults_are_two_causes_and_a_lost_tree_is_one(check):
    def tree(nodes, names):
        return [site("app", nodes, frame("new_node", line=5), "parse", "main"),
                site("app", names, frame("new_name", line=9), "parse", "main")]

    run = suite(process("./t 1", *tree(100, 50)), process("./t 2", *tree(100, 120)),
                process("./t 3", *tree(300, 10)),
                process("./t 4", site("app", 8, frame("open_log", line=70), "main")))
    said, verdict = check(run, LEAKS + "malloc_live_count = 0\n", 3)
    assert [(cause["owner"]["function"], cause["amount"], len(cause["tests"]))
            for cause in verdict["causes"]] == [("new_node", 500, 3), ("open_log", 8, 1)]
    assert [(other["where"], other["amount"]) for other in verdict["causes"][0]["others"]] == [
        ("new_name (app.c:9) < parse < main", 180)]
    assert [limit["cause"] for limit in verdict["limits"]] == [0] * 6 + [1] * 2
    assert said.count("FAIL  ") == 2


def test_the_line_that_grew_is_told_from_its_neighbours(check):
    def run(*lines):
        return suite(*(process(f"./t {name}", *(site("app", size, frame("load", line=line), "main")
                                                for line, size in lines)) for name in "ab"))

    _, verdict = check(run((14, 9000), (20, 700), (31, 40)), GROWTH, 3, run((10, 9000), (25, 40)))
    assert [cause["owner"]["line"] for cause in verdict["causes"]] == [20]


def test_growth_that_no_line_explains_accuses_none(check):
    old, new = (suite(*(process(f"./t {name}", size) for name in "ab")) for size in (1000, 1010))
    for child in new["children"]:
        child["total"]["peak_resident_bytes"] = MIB
    said, verdict = check(new, "[total]\nprocess = t\nresident_peak = +10%\n", 3, old)
    assert "no one line explains" in said and "work" not in said
    assert [(cause["owner"], len(cause["tests"])) for cause in verdict["causes"]] == [(None, 2)]


def test_shards_are_judged_together_however_they_were_dealt(tmp_path, check):
    def shards(folder, *hands, grown=None):
        return [suite(*(process(f"/{folder}{i}/t /{folder}{i}/{name}", size + 500 * (name == grown))
                        for name, size in hand.items())) for i, hand in enumerate(hands)]

    old = shards("a", {"x": 100, "y": 2000}, {"z": 30000})
    hands = {"z": 30000, "x": 100}, {"y": 2000}
    config = GROWTH + "[program t]\nmalloc_live = 1 MB\n"
    assert check(shards("b", *hands), config, 0, old)[0] == ""
    joined = json.loads((tmp_path / "verdict.json").read_text())
    validate(joined)
    for baseline in old, joined:
        assert "/c1/t /c1/y" in check(shards("c", *hands, grown="y"), config, 3, baseline)[0]
    lossy = shards("b", *hands)
    lossy[1].update(complete=False, losses={"child_not_tracked": 1})
    assert "child_not_tracked" in check(lossy, config, 4, old)[0]


@pytest.mark.parametrize("words, status, message", [
    ("check a b --config c --json a", 2, "would replace the input"),
    ("check a a --config c", 2, "given twice"),
    ("check a --config c --baseline b c", 2, "is 'c' part of the baseline?"),
    ("check a missing --config c", 1, "cannot read missing"),
    ("report a --junit x", 1, "has no verdict"),
    ("--markdown x -- true", 2, "need --config"),
    ("limits", 2, "use: nmtbpf limits"),
    ("limits a b", 2, "different rules"),
    ("limits estimated", 4, "track with --mode exact")])
def test_slips_are_refused(tmp_path, words, status, message):
    rules = [{"category": "A", "kind": "function", "pattern": "f", "matched": True}]
    for name, content in {"a": same_commands(1), "b": suite(rules=rules), "c": LEAKS,
                          "estimated": process("./t", 1, estimated=True)}.items():
        save(tmp_path, name, content)
    done = nmtbpf(*words.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr, done.stderr


class Rendered(HTMLParser):
    """Markdown as GitHub's library renders it, raw HTML included."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.code, self.prose, self.in_code = set(), [], "", False
        self.feed(subprocess.run(["cmark-gfm", "--unsafe", "-e", "table", "-e", "autolink", "-e",
                                  "strikethrough", path], capture_output=True, text=True,
                                 check=True).stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.in_code |= tag == "code"

    def handle_endtag(self, tag):
        self.in_code &= tag != "code"

    def handle_data(self, data):
        if self.in_code:
            self.code.append(data)
        else:
            self.prose += data


@pytest.mark.parametrize("text", [
    "<script>alert(1)</script> ]]> &amp; \"' \uffff", "a | b `c` \\| ``` www.example.org",
    "[x](http://example.org) ![y](z) **b** ~~s~~", "@someone #12 _i_ *e* :tada: $x$"])
def test_users_text_stays_text(tmp_path, check, text):
    leak = site(text, 10, {**frame(text, line=3), "file": text}, "main")
    run = suite(process(f"./t 1 {text}", leak), process(f"./t 2 {text}", leak),
                process(f"./t 3 {text}", site("app", 0, "f"), complete=False), process("./t 4"))
    check(run, LEAKS + "[suppress]\nfunction = <b>`x`\n", 3)
    page = Rendered(tmp_path / "verdict.markdown")
    assert page.tags <= {"h2", "h3", "p", "ul", "li", "code", "strong"}
    assert {f"./t {number} {text}" for number in (1, 2, 3)} <= set(page.code)
    assert not set(page.prose) & set("@#<`|*_[") and "FAIL" in page.prose

    root = ElementTree.parse(tmp_path / "verdict.junit").getroot()
    assert [root[0].get(key) for key in ("tests", "failures", "errors")] == ["4", "2", "1"]
    shown = text.replace("\uffff", "?")
    assert [(case.get("name"), case[0].tag) for case in root.iter("testcase")] == [
        (f"./t 1 {shown}", "failure"), (f"./t 2 {shown}", "failure"), (f"./t 3 {shown}", "error"),
        ("./t 4", "system-out")]
    assert f"> {shown}" in next(root.iter("failure")).text


def test_the_page_tells_a_suite_by_cause(tmp_path, check, page):
    check(suite(process("./t <a>", 1024), process("./t b", 2048)),
          LEAKS + "[suppress]\nfunction = gone\n", 3)
    nmtbpf("report", tmp_path / "verdict.json", "--html", tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    assert re.search(r"FAIL\s+work left 3.0 KB at exit, in 2 tests"
                     r".*2.0 KB  ./t b\n.*1.0 KB  ./t <a>",
                     page.text("#limits"), re.S)
    assert "gone (line 5) is unused" in page.text("#limits") and not page.errors()


def test_a_large_verdict_fits_a_comment_and_is_the_same_when_saved(tmp_path, check):
    def case(number):
        stack = (f"f{number % 60}_{depth}{'&' * 300}" for depth in range(20))
        return process(f"./t {number} {'<' * 900}", site("app", 1, *stack),
                       losses={f"cause_{number}": 1} if number >= 300 else {})

    run = suite(*map(case, range(340)))
    said, _ = check(run, LEAKS + "malloc_peak = 9\n", 3)
    assert "and 50 more causes" in said and len(said.splitlines()) < 250
    assert len((tmp_path / "verdict.markdown").read_text()) < 65536
    for kind in "markdown", "junit":
        again = nmtbpf("report", tmp_path / "verdict.json", f"--{kind}", "-")
        assert again.stdout == (tmp_path / f"verdict.{kind}").read_text()


def test_proposed_limits_leave_room_for_the_spread_alone(tmp_path, check):
    dice = random.Random(21)
    rules = [{"category": "Ann's code", "kind": "function", "pattern": "f(a; b)", "matched": True}]

    def run(steady=100 * KIB):
        return suite(process("./steady", steady), process("./odd[1],;#x", 10),
                     process("./noisy", dice.randrange(MIB, 2 * MIB)),
                     process("./mapper", 8 * MIB, mode="maps"), rules=rules)

    runs = [run() for _ in range(8)]
    paths = [save(tmp_path, f"run{i}.json", report) for i, report in enumerate(runs)]
    for old, options in ([], []), (runs[0], ["--baseline", paths[0]]):
        config = nmtbpf("limits", *paths, *options).stdout
        assert config.count("resident_peak") == 1 and "[program make]" not in config
        for _ in range(5):
            assert check(run(), config, 0, old)[0] == ""
        assert "[program steady] malloc_peak" in check(run(115 * KIB), config, 3, old)[0]


def test_proposed_limits_on_steady_counts_let_no_large_test_hide_a_function(tmp_path, check):
    def run(*more, noise=0):
        steady, noisy = (site("app", 50000, "work", "main", count=10000 + extra)
                         for extra in (0, noise))
        return suite(process("./steady", steady, *more), process("./noisy", noisy))

    def propose(*runs):
        paths = [save(tmp_path, f"run{i}.json", report) for i, report in enumerate((run(), *runs))]
        return nmtbpf("limits", *paths[1:], "--baseline", paths[0]).stdout

    config = propose(run(), run(noise=1))
    check(run(noise=100), config, 0, run())
    leak, calls = site("app", 8, "lose", "main"), site("app", 0, "copy", "main")
    for added in leak, {**calls, "live_count": 0, "allocated_count": 40}:
        _, verdict = check(run(added), config, 3, run())
        assert verdict["causes"][0]["owner"]["function"] == added["frames"][0]["function"]
        check(run(added), propose(run()), 0, run())  # two runs may agree by chance
