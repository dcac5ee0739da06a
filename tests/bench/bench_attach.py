"""How long attaching and detaching take, and what other processes notice of nmtbpf."""

import tempfile
import time
from statistics import median

from harness import Process, Tracker, attach, build
from puppets import PROBE_PATHS, started
from results import Results
from rigs import each_us

ROUNDS = 5
SCRIPT = "console.log(0); process.stdin.resume()"
JAVA = """class Idle {
    public static void main(String[] arguments) throws Exception {
        System.out.println(0);
        System.in.read();
    }
}"""


def attach_and_detach(folder, target, *options, env=None):
    """Seconds from nmtbpf's start to its ready file, and from Ctrl-C to its exit."""
    def once():
        began = time.monotonic()
        with Tracker(folder, *options, "-p", target.pid, env=env) as tracker:
            ready = time.monotonic()
            report = tracker.stop()
            assert report["target"]["allocator"] == "glibc"
            return ready - began, time.monotonic() - ready

    return map(median, zip(*(once() for _ in range(ROUNDS))))


def measure_small(results, folder):
    with started(build("pairs.c")) as target:
        for name, options in [("by default", []), ("in --mode exact", ["--mode", "exact"])]:
            ready, gone = attach_and_detach(folder, target, *options)
            results.at_most(f"attach {name}", ready, 0.5, "s")
            results.at_most(f"detach {name}", gone, 1, "s")
        # The fallback for older kernels. Each probe is a link, and the kernel closes one at a time.
        ready, gone = attach_and_detach(folder, target, env=PROBE_PATHS["classic"])
        results.show("attach, forced to classic uprobes", ready, "s")
        results.show("detach, forced to classic uprobes", gone, "s")


def measure_large(results, folder):
    with open(f"{folder}/Idle.java", "w") as source:
        source.write(JAVA)
    # Given a source file, the JVM runs javac, and so has thousands of compiled methods to be read.
    for command in (["java", source.name], ["node", "-e", SCRIPT]):
        with Process(*command) as target:
            assert target.read_line() == "0"
            ready, gone = attach_and_detach(folder, target, "--perf-map", f"{folder}/perf.map")
        results.at_most(f"attach to {command[0]}", ready, 2, "s")
        results.at_most(f"detach from {command[0]}", gone, 1, "s")


def measure_bystander(results, folder):
    """The bystander maps the very libc that is probed."""
    works = {"a malloc/free pair": ("pairs", 300_000, 1, 4),
             "a system call": ("system_calls", 50_000), "starting a process": ("spawn", 10)}

    def time_works(bystander):
        return [min(each_us(bystander, *work) for _ in range(7)) for work in works.values()]

    alone, beside = [], []
    with started(build("pairs.c")) as target, started(build("pairs.c")) as bystander:
        for _ in range(2 * ROUNDS):
            alone.append(time_works(bystander))
            with attach(folder, target) as tracker:
                beside.append(time_works(bystander))
                tracker.stop()
    for name, without, with_nmtbpf in zip(works, zip(*alone), zip(*beside)):
        results.show(f"another process, {name}", min(without), "us")
        results.at_most("  while nmtbpf is attached", min(with_nmtbpf) / min(without), 1.1, "x")


def main():
    results = Results("Attaching, detaching, and other processes")
    with tempfile.TemporaryDirectory() as folder:
        measure_small(results, folder)
        measure_large(results, folder)
        measure_bystander(results, folder)
    results.finish()


if __name__ == "__main__":
    main()
