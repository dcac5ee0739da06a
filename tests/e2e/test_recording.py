"""--record on real processes, and what report and diff tell from the folder alone."""

import json
import os
import signal
import subprocess

import pytest

import report_schema
from cgroups import limited_cgroup, move_to
from harness import MIB, Process, Tracker, ask, attach, build, functions, load, nmtbpf, wait_for
from servers import in_cgroup

ESTIMATE = 0.05  # a site's resident bytes are its share of the heap's


def snapshots(folder):
    return sorted(folder.glob("0*.json.gz"))


def events(folder, kind):
    return [event for event in ask("report", folder)["events"] if event["kind"] == kind]


def causes(event):
    return {(cause["owner"] or {}).get("function"): cause["bytes"] for cause in event["causes"]}


def grown(diff):
    return {functions(site)[0]: site["live_bytes"]["change"] for site in diff["sites"]
            if abs(site["live_bytes"]["change"]) >= MIB}


def service():
    target = Process(build("incidents.c"))
    target.read_line()
    return target


def incident(target, tracker, name, megabytes=(8, 8, 8)):
    for step in megabytes:
        target.ask(f"{name} {step}")
        tracker.snapshot()


@pytest.fixture(scope="module", name="story")
def two_incidents_and_an_oom_kill(tmp_path_factory):
    work = tmp_path_factory.mktemp("story")
    with limited_cgroup(160 * MIB) as cgroup, service() as target:
        move_to(cgroup, target.pid)
        with attach(work, target, "--record", work / "recording") as tracker:
            tracker.snapshot()
            incident(target, tracker, "open_sessions")
            incident(target, tracker, "map_tiles", (12, 12, 12))
            incident(target, tracker, "queue_uploads", (30, 30))
            target.popen.stdin.write(b"queue_uploads 999\n")
            assert target.wait() == -signal.SIGKILL
            tracker.final()
    return work / "recording"


def test_each_incident_has_its_own_cause_and_the_kill_is_told(story):
    first, second, third = events(story, "growth")
    assert causes(first) == {"open_sessions": pytest.approx(24 * MIB, rel=ESTIMATE)}
    assert causes(second) == {"map_tiles": 36 * MIB}
    assert max(causes(third), key=causes(third).get) == "queue_uploads"
    assert first["last_point"] <= second["point"] < second["last_point"] <= third["point"]
    [kill] = events(story, "oom")
    assert list(causes(kill)) == ["queue_uploads", "map_tiles", "open_sessions"]
    assert third["last_point"] == kill["point"]
    names = [row["category"] for row in ask("report", story)["categories"]]
    assert names.count("incidents") == 1
    text = nmtbpf("report", story).stdout
    places = [text.index(word) for word in ("open_sessions at incidents.c:", "map_tiles", "OOM")]
    assert places == sorted(places)


def test_snapshots_are_ordinary_reports_and_the_last_is_of_the_kill(story):
    last = snapshots(story)[-1]
    assert set(story.iterdir()) == set(snapshots(story))
    report_schema.validate(load(last))
    report_schema.validate(ask("report", story))
    assert ask("report", last)["target"]["oom_killed"]
    assert ask("report", story, "--at", "end") == ask("report", last)
    highest = max(load(path)["total"]["resident_bytes"] for path in snapshots(story))
    assert ask("report", story, "--at", "peak")["total"]["resident_bytes"] >= highest * 0.9


def test_diff_tells_which_code_grew_between_two_times(story):
    first, second, _ = events(story, "growth")
    moments = [load(path)["moment"] for path in snapshots(story)]

    def before_end(point):
        return f"-{moments[-1]['elapsed_ms'] - moments[point]['elapsed_ms']}ms"

    for event, name, megabytes in [(first, "open_sessions", 24), (second, "map_tiles", 36)]:
        assert grown(ask("diff", story, "--from", before_end(event["point"]),
                         "--to", before_end(event["last_point"]))) == {name: megabytes * MIB}
    taken_at = load(snapshots(story)[2])["taken_at"]
    assert ask("report", story, "--at", taken_at)["taken_at"] == taken_at
    late = nmtbpf("report", story, "--at", "2001-01-01T00:00:00Z")
    assert late.returncode == 1 and "outside the recording" in late.stderr


def test_damaged_and_foreign_files_are_named_and_passed_over(story, tmp_path):
    folder = tmp_path / "copy"
    subprocess.run(["cp", "-r", story, folder], check=True)
    cut, flipped, linked, piped, *whole = snapshots(folder)
    os.truncate(cut, cut.stat().st_size - 9)
    data = bytearray(flipped.read_bytes())
    data[len(data) // 2] ^= 1
    flipped.write_bytes(data)
    linked.unlink()
    linked.symlink_to(story / linked.name)
    piped.unlink()
    os.mkfifo(piped)
    (folder / "notes\x1b.txt").write_text("mine")
    done = nmtbpf("report", folder, "--json", "-")
    assert [point["file"] for point in json.loads(done.stdout)["points"]] == [
        path.name for path in whole]
    for name in (cut.name, flipped.name, linked.name, piped.name, "notes?.txt"):
        assert f"{name} is passed over" in done.stderr
    empty = nmtbpf("report", tmp_path)
    assert empty.returncode == 1 and "has no snapshots" in empty.stderr


def test_a_restart_carries_on_and_gives_no_false_difference(tmp_path):
    folder = tmp_path / "recording"
    with service() as target:
        with attach(tmp_path, target, "--record", folder) as tracker:
            tracker.snapshot()
            incident(target, tracker, "open_sessions", [20])
            second = nmtbpf("--record", folder, "-p", target.pid)
            assert second.returncode == 1 and "already recording" in second.stderr
        before = snapshots(folder)  # after SIGKILL
        (tmp_path / "victim").write_text("mine")
        (folder / ".nmtbpf-partial").symlink_to(tmp_path / "victim")
        with attach(tmp_path, target, "--record", folder) as tracker:
            tracker.snapshot()
            incident(target, tracker, "map_tiles", [10])
            tracker.stop()
    assert snapshots(folder)[:len(before)] == before
    assert (tmp_path / "victim").read_text() == "mine"
    assert [list(causes(event)) for event in events(folder, "growth")] == [
        ["open_sessions"], ["map_tiles"]]
    diff = ask("diff", folder, remark="(?s).*span has 2 runs.*")
    assert [grown(part) for part in (*diff["earlier_runs"], diff)] == [
        {"open_sessions": 20 * MIB}, {"map_tiles": 10 * MIB}]


def test_thinning_deletes_only_what_was_written_there(story, tmp_path):
    folder = tmp_path / "recording"
    folder.mkdir()
    old = snapshots(story)[1]
    mine = {"before-deploy.json.gz": old.read_bytes(), old.name: b"not that",
            "9" + old.name[1:]: old.read_bytes()}
    for name, data in mine.items():
        (folder / name).write_bytes(data)
    with service() as target, attach(tmp_path, target, "--record", folder, "--keep", "64KiB",
                                     stderr=subprocess.DEVNULL) as tracker:
        for _ in range(20):
            tracker.snapshot()
        tracker.stop()
    assert {name: (folder / name).read_bytes() for name in mine} == mine
    kept = [path for path in snapshots(folder) if path.name not in mine]
    assert sum(path.stat().st_size for path in kept) <= 64 * 1024
    assert 2 < len(kept) < 20 and load(kept[-1])["moment"]["is_last"]


def test_another_users_symlink_is_not_followed_to_the_folder(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "private")
    os.lchown(tmp_path / "link", 65534, 65534)
    for path in ("link", "link/below"):
        done = nmtbpf("--record", tmp_path / path, "--", "true")
        assert done.returncode == 125 and "another user's symlink" in done.stderr
    assert not list((tmp_path / "private").iterdir())


def test_a_cgroups_service_is_recorded_through_its_oom_kill_and_restart(tmp_path):
    folder = tmp_path / "recording"

    def tracked(report):
        return [each["target"]["pid"] for each in (report, *report["children"])]

    with limited_cgroup(100 * MIB) as cgroup, \
            Process(*in_cgroup(cgroup, build("incidents.c"))) as first:
        first.read_line()
        with Tracker(tmp_path, "--mode", "exact", "--record", folder,
                     "--cgroup", cgroup) as tracker:
            tracker.snapshot()
            incident(first, tracker, "open_sessions", (30, 30))
            first.popen.stdin.write(b"open_sessions 999\n")
            first.wait()
            wait_for(lambda: tracker.latest()["target"]["oom_killed"], "a save at the kill")
            assert events(folder, "oom")
            with Process(*in_cgroup(cgroup, build("incidents.c"))) as second:
                second.read_line()
                wait_for(lambda: second.pid in tracked(tracker.snapshot()), "the new process")
                incident(second, tracker, "map_tiles", (20, 20))
                tracker.stop()
    [kill] = events(folder, "oom")
    assert f"(pid {first.pid})" in kill["text"]
    assert kill["causes"][0]["owner"]["function"] == "open_sessions"
    growth = events(folder, "growth")
    assert "open_sessions" in causes(growth[0]) and list(causes(growth[-1])) == ["map_tiles"]
    diff = ask("diff", folder, "--from", "peak", remark="(?s).*1 of the family's processes ended.*")
    assert grown(diff)["map_tiles"] == 40 * MIB and grown(diff)["open_sessions"] <= -60 * MIB
    assert diff["total"]["malloc"]["allocated_bytes"]["change"] >= 0


@pytest.mark.parametrize("args, words", [
    ("--keep 1GiB -p 1", "--keep needs --record"), ("--record x --keep 5 -p 1", "16 KiB or more"),
    ("--record x --keep 5furlongs -p 1", "such as 64MiB"), ("--at 14:05 -p 1", "needs a recording"),
    ("diff a.json b.json --from -10m", "need a recording"), ("diff . --at peak", "--from and --to"),
    ("report . --at noon", "such as 14:05")])
def test_bad_usage_names_the_cure(tmp_path, args, words):
    done = nmtbpf(*args.split(), cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr
