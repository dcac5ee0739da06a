"""A pytest plug-in for the guests: which of the end-to-end tests they run. A guest starts nmtbpf
many times more slowly than a host does, and has no valgrind, heaptrack, JVM or browser."""

import platform
from fnmatch import fnmatchcase

import pytest

# For each file, globs of its tests' names. One that starts with ! takes tests out again.
SUITES = {
    "short": {
        "kernel": ["doctor_*"],
        "malloc": ["the_whole_family*", "threads_allocate*(default)", "a_full_block_table*",
                   "a_launch_sees_a_later_library*(default)"],
        "mappings": ["reserve_commit_touch*(default)"],
        "stacks": ["every_kind_of_frame*(gcc)"],
        "lifecycle": ["a_forked_child*(default)", "a_strict_seccomp*(default)", "a_gate_opens*"],
        "bursts": ["bursts_do_not_provoke*"],
        "python_frames": ["the_depth_counts*"],
    },
    "core": {
        "python_frames": ["frames_are_those*", "rules_match*"],
        "kernel": ["*", "!the_programs_fit*"],
        "malloc": ["*", "!real_programs_agree*"],
        "tables": ["*", "!sites_that_spill*"],
        "mappings": ["*"],
        "stacks": ["every_kind_of_frame*", "!*(clang)", "!*musl)"],
        "lifecycle": ["*", "!kill_9*"],
        "bursts": ["bursts_do_not_provoke*"],
        "containers": ["the_documented_capabilities*(default)", "a_launch_inside_a_pid_namespace"],
        "accounting": ["earlier_memory*(exact)", "stacks_from*glibc)", "a_static_program*"],
        "heap_glibc": ["totals_and_pages*", "reclaimable_is*", "no_page_is_faulted_in"],
        "cgroup": ["the_gap*", "sharing*"],
        "evidence": ["the_report_of_an_oom_kill*(burst)"],
        "paging": ["*"],
    },
    "x86": {
        "stacks": ["every_kind_of_frame*musl)"],
        "scattered": ["with_huge_pages*(0)"],
        "jit_others": ["qemu_blocks_agree*"],
        "allocators": ["the_malloc_family(default-*malloc)", "a_target_that_leaves_new*(*c)"],
    },
    "arm64": {
        "arm64": ["*"],
        "allocators": ["the_malloc_family(default-jemalloc)", "the_malloc_family(default-tcmalloc)",
                       "a_target_that_leaves_new*(jemalloc)", "a_target_that_leaves_new*(glibc)"],
        "box64": ["*"],
    },
}


def pytest_addoption(parser):
    parser.addoption("--suite", action="append", choices=SUITES, default=[])


def pytest_configure(config):
    config.option.markexpr = "not runtimes"


def chosen_files(config):
    return [(f"test_{name}.py", globs) for suite in config.option.suite
            for name, globs in SUITES[suite].items()]


def pytest_ignore_collect(collection_path, config):
    """The other files import what a guest does not have."""
    return collection_path.is_file() and collection_path.name not in dict(chosen_files(config))


def matches(item, glob):
    """Round brackets stand for the square ones of a test's parameters."""
    return fnmatchcase(item.name.replace("[", "(").replace("]", ")"), f"test_{glob}")


def choose(items, file, globs):
    in_file, chosen = [item for item in items if item.path.name == file], set()
    for glob in globs:
        found = {item for item in in_file if matches(item, glob.lstrip("!"))}
        if not found:
            raise pytest.UsageError(f"{__file__}: {glob} matches no test in {file}")
        chosen = chosen - found if glob.startswith("!") else chosen | found
    return chosen


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    chosen = {item for file, globs in chosen_files(config) for item in choose(items, file, globs)}
    if platform.release().startswith("6.1."):  # where classic uprobes are the default
        chosen = {item for item in chosen if not matches(item, "*[(-]classic[)-]*")}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


def pytest_runtest_logreport(report):
    """The summary may be half an hour away."""
    if report.failed:
        print(f"\n{report.longreprtext[-3000:]}\n{report.capstderr[-1000:]}", flush=True)
