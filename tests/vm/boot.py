"""Boots a guest under QEMU's software emulation, with no network device, to run one command.

The guest gets a copy of the checkout, and cannot write to the host: its disk is thrown away."""

import re
import select
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path

import compilers
import guests
from debian import output

ROOT = guests.HERE.parents[1]
# Linux would otherwise spend seconds of emulated time on these.
FAST_BOOT = "mitigations=off cryptomgr.notests nokaslr init_on_alloc=0 no_timer_check audit=0"
EXIT_LINE = re.compile(rb"\0guest-exit (\d+)\n")
KERNEL_TROUBLE = re.compile(r"Kernel panic|Oops|kernel BUG|WARNING: CPU")
FAILED_TO_RUN = 125


def copy_checkout(guest, tree, more_paths):
    """The tests and docs, with the guest's static binary where `make` leaves the program."""
    for name in "tests", "docs", "demo", "packaging":
        shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pytest.ini", tree)
    (tree / "build").mkdir()
    program = ROOT / "build" / guest.machine / "nmtbpf"
    if program.exists():
        output(compilers.tool_for(guest, "strip"), "-g", "-o", tree / "build/nmtbpf", program)
    for path in more_paths:
        copy = tree / (path.relative_to(ROOT) if path.is_relative_to(ROOT) else path.name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, copy, dirs_exist_ok=True)
        else:
            shutil.copy(path, copy)


def pack(run, tree, command, compiler_names):
    """What the initrd unpacks over the disk."""
    def as_root(entry):
        entry.uid = entry.gid = 0
        return entry

    own = run / "guest"
    shutil.copytree(guests.HERE / "guest", own)
    (own / "command").write_text(f"cd {shlex.quote(str(tree))}\nexec {shlex.join(command)}\n")
    (own / "bin").mkdir()
    for name in compiler_names:
        (own / "bin" / name).symlink_to("../compile")
    (own / "bin/nmtbpf").symlink_to(tree / "build/nmtbpf")
    with tarfile.open(run / "files.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(own, "guest", filter=as_root)
        archive.add(tree, filter=as_root)


def qemu_command(guest, run, options, ports):
    kernel = guests.kernel(guest)
    command = [
        f"qemu-system-{guest.machine}", "-nodefaults", "-nic", "none", "-display", "none",
        "-no-reboot", "-accel", "tcg,thread=single", *guest.hardware,
        "-smp", options.cpus, "-m", options.memory,
        "-kernel", kernel / "vmlinuz", "-initrd", kernel / "initrd",
        "-append", f"console={guest.console} loglevel=5 panic=-1 {FAST_BOOT}",
        "-serial", f"file:{run}/console", "-device", "virtio-serial-pci"]
    for image in guests.disk(guest, options.packages), run / "files.tar":
        command += ["-drive", f"if=virtio,format=raw,snapshot=on,file={image}"]
    for name, port in ports.items():
        command += ["-chardev", f"socket,id={name},fd={port.fileno()}",
                    "-device", f"virtserialport,chardev={name},name={name}"]
    return list(map(str, command))


def relay(channel, seconds):
    """Shows the command's output. Returns its exit status, or None if it does not get that far."""
    deadline = time.monotonic() + seconds
    held = b""
    while select.select([channel], [], [], max(0, deadline - time.monotonic()))[0]:
        if not (received := channel.recv(65536)):
            break
        held += received
        end = EXIT_LINE.search(held)
        # The exit line may come in pieces.
        shown = end.start() if end else held.rfind(b"\0", -20) % (len(held) + 1)
        sys.stdout.buffer.write(held[:shown])
        sys.stdout.buffer.flush()
        held = held[shown:]
        if end:
            return int(end.group(1))
    return None


def verdict(guest, status, console):
    log = console.read_text(errors="replace") if console.exists() else ""
    if status is not None and not KERNEL_TROUBLE.search(log):
        return status
    what = "stopped, or ran past --timeout" if status is None else "reported a fault in its kernel"
    print(f"\nThe guest {guest.name} {what}. Its console:\n{log[-8000:]}", file=sys.stderr)
    return FAILED_TO_RUN


def run_in(guest, command, options):
    """Returns the command's exit status."""
    tools = compilers.compilers_for(guest)
    ours, theirs = {}, {}
    for name in "output", "compiler":
        ours[name], theirs[name] = socket.socketpair()
    with tempfile.TemporaryDirectory(prefix="nmtbpf-guest-", dir="/tmp") as folder:
        run = Path(folder).resolve()
        tree = run / "checkout"
        copy_checkout(guest, tree, options.add)
        pack(run, tree, command, tools)
        # QEMU must not outlive this process, however that ends.
        qemu = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *qemu_command(guest, run, options, theirs)],
            stdin=subprocess.DEVNULL, pass_fds=[port.fileno() for port in theirs.values()])
        try:
            for port in theirs.values():
                port.close()
            threading.Thread(target=compilers.serve, args=(ours["compiler"], tools, tree),
                             daemon=True).start()
            status = relay(ours["output"], options.timeout)
        finally:
            qemu.kill()
            qemu.wait()
        return verdict(guest, status, run / "console")
