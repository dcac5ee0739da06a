"""The Closure Compiler's native images, which tests/runtimes.mk fetches."""

import fcntl
import struct
import termios
from pathlib import Path

from harness import BUILD, KIB, run, wait_for

# GraalVM for JDK 25 and 24, with one reservation and static musl; then for JDK 21, 22.3 and 19,
# whose chunks all differ.
STATIC = ["20261109.0.0", "20250820.0.0"]
WITH_TABLES = [*STATIC, "20250415.0.0", "20240317.0.0"]
OLDEST = "20200101.0.0"
SOURCE = "".join(f"window.f{n}=function(a){{return a*{n}+'text number {n}'}};\n"
                 for n in range(4000))
FLAGS = ["-Xmn16m", "-O", "WHITESPACE_ONLY"]


def stripped_copy(version, tmp_path_factory):
    """The body of a fixture."""
    path = tmp_path_factory.mktemp(version + "-") / "compiler"
    run("strip", "-o", path, BUILD / "runtimes" / f"closure-{version}" / "compiler")
    yield path
    path.unlink()


def bytes_in(pipe):
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, b"    "))[0]


def is_at_rest(pid):
    return all(stat.read_text().rsplit(")")[-1].split()[0] == "S"
               for stat in Path(f"/proc/{pid}/task").glob("*/stat"))


def compile_until_output_blocks(process):
    process.popen.stdin.write(SOURCE.encode())
    process.popen.stdin.close()
    wait_for(lambda: bytes_in(process.popen.stdout) > 48 * KIB, "the output to fill its pipe")
    wait_for(lambda: is_at_rest(process.pid), "the compiler to block")
