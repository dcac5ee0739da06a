"""The host's end of guest/compile."""

import subprocess
from pathlib import Path

import cross


def tool_for(guest, name):
    """The host's compiler, or one of binutils, for this guest's architecture."""
    if guest.architecture == "amd64":
        return name
    return cross.toolchain() / "bin" / f"{cross.TRIPLET}-{name}"


def compilers_for(guest):
    """What each compiler's name in the guest stands for on the host."""
    own = {name: tool_for(guest, name) for name in ("gcc", "g++")}
    musl = {"musl-gcc": "musl-gcc"} if guest.architecture == "amd64" else {}
    return own | musl | {"x86_64-linux-gnu-gcc": "gcc", "x86_64-linux-gnu-g++": "g++"}


def words(stream):
    word = bytearray()
    while byte := stream.read(1):
        if byte == b"\0":
            yield word.decode()
            word.clear()
        else:
            word += byte


def compile_in(tree, folder, compiler, args):
    """Returns the exit status, the compiler's messages and the program."""
    program = Path(folder, args[args.index("-o") + 1]) if "-o" in args[:-1] else None
    if not program or not program.resolve().is_relative_to(tree):
        return 1, f"The host compiles for this guest: give -o, and a path in {tree}\n".encode(), b""
    program.parent.mkdir(parents=True, exist_ok=True)
    try:
        done = subprocess.run([compiler, *args], cwd=folder, stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT)
    except OSError as error:
        return 127, f"On the host: {error}\n".encode(), b""
    return done.returncode, done.stdout, b"" if done.returncode else program.read_bytes()


def serve(channel, compilers, tree):
    """Answers the guest until it is gone."""
    incoming = words(channel.makefile("rb"))
    for count in incoming:
        folder, name, *args = (next(incoming) for _ in range(int(count)))
        status, messages, program = compile_in(tree, folder, compilers[name], args)
        channel.sendall(f"{status} {len(messages)} {len(program)}\n".encode() + messages + program)
