"""A program that publishes blocks as box64 does. It is also the smallest JIT with names."""

from contextlib import contextmanager

from harness import build
from jit_support import running

# The fields of each release's dynablock_t after its first two pointers, with their sizes in bytes.
FLAGS = "size:4 hash:4 done:1 gone:1 dirty:1 bits:1"
GUEST = "x64_addr:8 x64_size:8"
RETURNS = "callret_size:4 isize:4 arch_size:8 instsize:8 arch:8 callrets:8 jmpnext:8"
ENTRIES = ("callret_size:4 isize:4 arch_size:4 sep_size:4 instsize:8 arch:8 callrets:8 sep:8 "
           "jmpnext:8")
READ = "native_size:8 x64_readaddr:8 prefixsize:4"
RECORDS = {
    "0.3.2": f"previous:8 {GUEST} {FLAGS} isize:4 instsize:8 jmpnext:8",
    "0.3.4": f"previous:8 {GUEST} {FLAGS} isize:4 instsize:8 arch:8 arch_size:8 jmpnext:8",
    "0.3.6": f"previous:8 {GUEST} {FLAGS} {RETURNS}",
    "0.3.8": f"previous:8 {GUEST} native_size:8 {FLAGS} {RETURNS}",
    "0.4.0": f"previous:8 in_used:4 tick:4 {GUEST} native_size:8 prefixsize:4 {FLAGS} {RETURNS}",
    "0.4.2": f"previous:8 in_used:4 tick:4 {GUEST} {READ} {FLAGS} {ENTRIES}",
    "0.4.4": f"in_used:4 tick:4 {GUEST} {READ} {FLAGS} {ENTRIES}",
}
EARLIER = 10
BLOCK_BYTES = 112  # 96 of code, a pointer and a stub


@contextmanager
def stand_in(record, *flags, guest=None, blocks=EARLIER, **options):
    offsets, at = {}, 16
    for name, size in (field.split(":") for field in record.split()):
        offsets[name] = at + -at % int(size)
        at = offsets[name] + int(size)
    wanted = "x64_addr x64_size size done gone isize instsize jmpnext".split()
    program = build("jit/box64_stand_in.c", *flags)
    arguments = [offsets[name] for name in wanted]
    with running(guest or program, *arguments, executable=program, **options) as target:
        assert target.read_line() == "0"
        yield target, [int(target.ask(f"publish {number}")) for number in range(blocks)]
