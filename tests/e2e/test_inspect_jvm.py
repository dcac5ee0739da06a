"""`nmtbpf inspect` names the Java classes that hold native blocks."""

import json

import pytest

from harness import KIB, MIB, nmtbpf
from jit_support import JDKS, SYSTEM_JDK, extra, java_version, running
from jvm_support import NMT_ON, memory_target, plant

READERS, INFLATERS, SESSIONS = 64, 200, 300


def variant(jdk, collector, *flags):
    return pytest.param(*jdk.values, collector, flags, id=" ".join([jdk.id, collector, *flags]),
                        marks=pytest.mark.runtimes)


def inspected(folder, target):
    done = nmtbpf("inspect", "-p", target.pid, "--json", folder / "inspection.json")
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return json.loads((folder / "inspection.json").read_text())["objects"]


@pytest.mark.parametrize("jdk, collector, flags", [
    *(pytest.param(*jdk.values, "G1", [], id=jdk.id, marks=jdk.marks) for jdk in JDKS),
    variant(extra("openjdk-8"), "Parallel"),
    variant(extra("openjdk-8"), "ConcMarkSweep", "-XX:-UseCompressedOops"),
    variant(extra("openjdk-11"), "Serial", NMT_ON),
    variant(JDKS[0], "Z"),
    variant(JDKS[0], "Shenandoah"),
    variant(extra("openjdk-21"), "G1", "-Xmx40g", "-Xms128m"),
    variant(extra("openjdk-25"), "Z"),
    variant(extra("openjdk-25"), "Serial", "-XX:+UseCompactObjectHeaders"),
    variant(extra("debian-openjdk-26"), "G1", "-XX:+UseCompactObjectHeaders", NMT_ON)])
def test_native_blocks_are_under_the_classes_that_hold_them(jdk, collector, flags, tmp_path):
    """The readers' garbage makes the collector move what came before, and leave copies behind."""
    command = memory_target(jdk, "-XX:MaxDirectMemorySize=1g", *flags, collector=collector)
    with running(*command) as target:
        plant(target, sessions=SESSIONS, inflaters=INFLATERS, readers=READERS)
        objects = inspected(tmp_path, target)
    holders = {holder["path"]: holder for holder in objects["holders"]}

    def assert_holds(path, count, size, strays=0):
        blocks = [each for each in holders[path]["types"]
                  if 0 <= each["bytes"] / each["count"] - size <= 4 * KIB + 32]
        assert 0 <= count - sum(each["count"] for each in blocks) <= strays, holders[path]
        assert holders[path]["kind"] == "managed"

    assert objects["holders"][0]["path"] == "java.nio.DirectByteBuffer"
    assert_holds("java.nio.DirectByteBuffer", READERS, 4 * MIB)
    # An old word in the JVM's blocks can outrank the one pointer in zlib's large state.
    assert_holds("java.util.zip.Inflater" + " or Deflater" * (java_version(jdk) == 8), INFLATERS,
                 32 * KIB, strays=INFLATERS // 20)
    assert_holds("MemoryTarget$Session.handle", SESSIONS, 10_000)
    assert_holds("MemoryTarget$Session.buffer", SESSIONS, 20_000)
    assert_holds("long[]", SESSIONS, 30_000)
    assert_holds("MemoryTarget.sharedHandle", 1, MIB)
    assert objects["unreachable"]["bytes"] < 64 * KIB


def test_a_busy_jvm_loses_nothing(tmp_path):
    with running(*memory_target(SYSTEM_JDK, "-XX:+BackgroundCompilation")) as target:
        plant(target, direct=5, busy=1)
        objects = inspected(tmp_path, target)
    buffers, = [each for each in objects["holders"] if each["path"] == "java.nio.DirectByteBuffer"]
    assert buffers["bytes"] >= 5 * MIB and objects["unreachable"]["bytes"] < 64 * KIB
