"""Categories from config rules."""

from harness import build, category
from puppets import attached, launched, live, second_module


def config(folder, text):
    path = folder / "rules.ini"
    path.write_text(text)
    return "--config", path


def test_the_innermost_function_wins_at_any_depth(tmp_path):
    rules = config(tmp_path, "[category Parser]\nfunction = parse_*\n"
                             "[category Lexer]\nfunction = lex_*\n")
    with attached(tmp_path, build("allocs.c"), *rules, "--depth", 4) as (target, tracker):
        target.ask("parse")
        target.ask("hold 1 7")
        report = tracker.snapshot()
        # Called directly, inlined, and 100 frames up.
        assert live(category(report, "Parser")) == (100 + 1000 + 10000, 3)
        assert live(category(report, "Lexer")) == (10, 1)
        assert live(category(report, "allocs")) == (7, 1)
        target.ask("release")
        figures = category(tracker.stop(), "Parser")["malloc"]
    assert (figures["live_bytes"], figures["peak_bytes"], figures["count_at_peak"]) == (0, 11100, 3)


def test_a_module_rule_covers_a_library_that_is_loaded_later(tmp_path):
    rules = config(tmp_path, "[category Plugins]\nmodule = libsec*\n")
    with launched(tmp_path, *rules, "--", build("allocs.c")) as tracker:
        assert live(category(tracker.snapshot(), "Plugins")) == (0, 0)
        tracker.ask(f"plugin {second_module()}")
        assert live(category(tracker.snapshot(), "Plugins")) == (777, 1)


def test_a_thread_rule_follows_a_renamed_thread(tmp_path):
    rules = config(tmp_path, "[category Workers]\nthread = work*-[0-9], a-very-long-thread-name-*\n"
                             "[category Lexer]\nfunction = lex_*\n")
    with attached(tmp_path, build("allocs.c"), *rules) as (target, tracker):
        for name, size in [("worker-1", 1), ("worker-x", 2), ("work-7", 4), ("my-worker-1", 8),
                           ("a-very-long-thread-name-3", 16)]:
            target.ask(f"name {name}")
            target.ask(f"hold 1 {size}")
        assert live(category(tracker.snapshot(), "Workers")) == (21, 3)
        target.ask("parse")
        assert live(category(tracker.stop(), "Lexer")) == (10, 1)
