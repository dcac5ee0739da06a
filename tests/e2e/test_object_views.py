"""Types, holders and lost blocks in the outputs, from made reports."""

import json

import made_reports as made
from harness import nmtbpf, output
from made_reports import holder, save, typed
from report_schema import validate


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def saved_again(folder, report):
    output("report", save(folder, "in.json", report), "-q", "--json", folder / "out.json")
    again = json.loads((folder / "out.json").read_text())
    validate(again)
    return again


def test_objects_and_holders_are_kept(tmp_path):
    report = made.inspected_report()
    report["findings"] = [{"kind": "unreachable", "bytes": 1, "text": "x", "holder": "sessions"}]
    again = saved_again(tmp_path, report)
    assert contains(again["objects"], report["objects"])
    assert contains(again["findings"], report["findings"])
    assert saved_again(tmp_path, made.report())["objects"] is None


def test_an_inspection_keeps_its_own_fields(tmp_path):
    report = made.inspection(made.objects(holder("cache", typed("Entry", 2, 96))))
    again = saved_again(tmp_path, report)
    assert again.keys() == {*report, "taken_at"} and contains(again, report)


def test_a_maker_must_be_one_of_the_sites(tmp_path):
    report = made.inspection(made.objects(holder("cache", typed("Entry", 2, 96, maker=0))))
    done = nmtbpf("report", save(tmp_path, "bad.json", report))
    assert done.returncode == 1 and "site 0 of 0" in done.stderr


def show(folder, report, *options):
    return output("report", save(folder, "in.json", report), *options)


def inspection(name="Session"):
    found = made.inspected_report(name)["objects"]
    del found["holders"][0]["types"][0]["maker"]
    return made.inspection(found)


def test_an_inspection_leads_from_holders_to_types_and_lost_blocks(tmp_path):
    text = show(tmp_path, inspection())
    assert "91% of the bytes have a type, and 98% a holder" in text
    assert "lost=2048KB #21000, perhaps lost=8KB #3\n         2 pages are in swap\n" in text
    assert ("   92160KB  90%    550000  sessions [app]\n"
            "   61440KB  60%    200000    Session\n"
            "                               via std::unordered_map<int, Session> node\n"
            "   24576KB  24%    150000    std::string buffer\n"
            "                               via std::unordered_map<int, Session> node\n"
            "                                 > Session.user\n"
            '                               "GET /Session"\n') in text
    assert "    8192KB   8%      2048    4096 B (zeros)\n" in text
    lost = text[text.index("Lost: the first"):]
    assert lost.index("2048KB   2%      1000  Order") < lost.index("1024KB   1%      1000  Order")
    assert "Verdict: sessions holds the most\n  Size:   90.0 MB in 550000 blocks, 90%" in text


def test_top_sums_up_what_it_leaves_out(tmp_path):
    text = show(tmp_path, inspection(), "--top", "1")
    assert "   30720KB  30%    350000    (2 smaller types)\n" in text
    assert "    8192KB   8%      2048  (1 smaller holder)\n" in text
    assert "worker" not in text


def test_long_names_are_shortened_in_the_brief_text_alone(tmp_path):
    name = "app::Cache<app::Key<unsigned long, 128ul>, app::Value<std::vector<char> >, app::Lru>"
    text = show(tmp_path, inspection(name))
    assert max(map(len, text.splitlines())) <= 80 and "app::Cache<app::Key<" in text
    assert f"  {name}\n" in show(tmp_path, inspection(name), "--detail")


def test_a_small_loss_never_shows_as_none_and_no_search_as_no_loss(tmp_path):
    held = holder("cache", typed("Entry", 2, 1 << 20))
    assert "lost=48B #1" in show(
        tmp_path, made.inspection(made.objects(held, lost=[typed("48 B", 1, 48)])))
    text = show(tmp_path, made.inspection(made.objects(held, count=None, bytes=None)))
    assert "lost blocks are left to `nmtbpf inspect`" in text and "Lost:" not in text
    assert "Lost:   nothing\n" in show(tmp_path, made.inspection(made.objects(held)))


def test_the_row_of_old_blocks_opens_into_their_holders_and_types(tmp_path):
    report = made.inspected_report()
    under = " " * 28
    text = show(tmp_path, report)
    assert (f"{under}held by sessions: 76800KB\n"
            f"{under}  likely made by open_session (inferred)\n"
            f"{under}held by stack of thread worker: 8192KB\n"
            f"{under}of type Session: 51200KB\n") in text
    assert "of type Order" not in text and "via" not in text
    detailed = show(tmp_path, report, "--detail")
    assert "of type Order: 1024KB" in detailed and "> Session.user" in detailed


def test_the_maker_of_a_holders_new_blocks_is_not_named_for_its_old_ones(tmp_path):
    report = made.inspected_report()
    sessions = report["objects"]["holders"][0]
    sessions["types"][0]["before_attach_bytes"] = sessions["before_attach_bytes"] // 4
    text = show(tmp_path, report)
    assert "held by sessions" in text and "likely made by" not in text


def test_blocks_of_unknown_age_are_not_passed_off_as_old(tmp_path):
    report = made.inspected_report()
    report["objects"] = made.objects(holder("cache", typed("Entry", 2, 1 << 20)))
    assert "of the whole heap, old and new:)\n" + " " * 28 + "held by cache: 1024KB" \
        in show(tmp_path, report)


def diff(folder, old, new, *options):
    return output("diff", save(folder, "old.json", old), save(folder, "new.json", new), *options)


def sessions(count):
    return holder("sessions", typed("Session", count, count * 1024), typed("Table", 1, 4096))


def test_a_diff_tells_which_holders_and_types_grew(tmp_path):
    steady = holder("config", typed("Option", 5, 5120))
    old = made.objects(sessions(100), steady, holder("queue", typed("Job", 8, 8192)))
    new = made.objects(sessions(400), steady, holder("log", typed("Line", 2, 64)),
                       lost=[typed("Job", 8, 8192)])
    text = diff(tmp_path, made.inspection(old), made.inspection(new))
    assert "Objects: 417KB +300KB #416 +302\n         lost=8KB +8KB #8 +8\n" in text
    assert ("     +300KB       +300      404KB  sessions\n"
            "     +300KB       +300      400KB    Session\n"
            "       -8KB         -8        0KB  queue (gone)\n"
            "       -8KB         -8        0KB    Job (gone)\n"
            "       +64B         +2        64B  log (new)\n") in text
    assert "config" not in text and "Table" not in text and "Total" not in text
    assert "No type or holder changed" in diff(tmp_path, *[made.inspection(old)] * 2)

    pair = made.report(objects=old), made.inspection(new)
    saved = json.loads(diff(tmp_path, *pair, "--json", "-"))
    grown = saved["objects"]["holders"][0]
    assert (grown["path"], grown["count"]) == ("sessions", {"old": 101, "new": 401, "change": 300})
    assert grown["types"][0]["bytes"]["change"] == saved["objects"]["types"][0]["bytes"]["change"]
    assert saved["objects"]["unreachable"]["bytes"]["change"] == 8192 and "total" not in saved


def test_what_a_long_list_left_out_is_not_called_new(tmp_path):
    rest = {**holder("(others)", typed("Small", 900, 900 << 10)), "is_rest": True}
    old = made.objects(sessions(96), rest)
    new = made.objects(holder("cache", typed("Entry", 500, 500 << 10)), sessions(96),
                       holder("flags", typed("Flag", 50, 50 << 10)))
    text = diff(tmp_path, made.inspection(old), made.inspection(new))
    assert "     +400KB                 500KB  cache (at least)\n" in text
    assert "flags" not in text and "(others)" not in text


def test_a_diff_says_when_objects_are_older_than_their_report(tmp_path):
    old, new = (made.report(objects=made.objects(sessions(count))) for count in (100, 400))
    new["duration_ms"] = 45000
    text = diff(tmp_path, old, new)
    assert "the new objects are older than their report (as of 45.0s earlier)\n" in text
    assert "the old objects" not in text


def test_tracked_reports_are_compared_in_full(tmp_path):
    old, new = (made.report(made.site("app", count << 10, "open", "main"),
                            objects=made.objects(sessions(count)),
                            children=[made.report(made.site("sh", count, "run"), program="sh")])
                for count in (100, 400))
    text = diff(tmp_path, old, new, "--json", tmp_path / "diff.json")
    assert text.index("Sites that changed") < text.index("+300KB       +300      404KB  sessions")
    saved = json.loads((tmp_path / "diff.json").read_text())
    assert saved["total"]["malloc"]["live_bytes"] == saved["sites"][0]["live_bytes"] \
        == saved["categories"][0]["resident_bytes"] \
        == {"old": 100 << 10, "new": 400 << 10, "change": 300 << 10}
    assert saved["sites"][0]["frames"][0]["function"] == "open"
    assert [(child["program"], child["objects"]) for child in saved["children"]] == [("sh", None)]


def test_a_diff_refuses_what_it_cannot_compare_and_keeps_its_inputs(tmp_path):
    found = save(tmp_path, "found.json", made.inspection(made.objects(sessions(1))))
    done = nmtbpf("diff", save(tmp_path, "plain.json", made.report()), found)
    assert done.returncode == 1 and "plain.json has no types or holders" in done.stderr
    other = save(tmp_path, "other.json", made.inspection(made.objects(sessions(2))))
    for path in found, other:
        done = nmtbpf("diff", found, other, "--json", path)
        assert done.returncode == 2 and "would replace the input" in done.stderr
