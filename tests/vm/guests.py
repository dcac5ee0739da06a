"""The guests: a Debian kernel, and a disk of Debian packages, both kept in the cache folder."""

import lzma
import os
import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from debian import Archive, cached, output

HERE = Path(__file__).resolve().parent
MODULES = ("virtio_pci", "virtio_blk", "virtio_console", "crc32c_generic", "ext4")
PACKAGES = (
    "base-files", "base-passwd", "bash", "dash", "coreutils", "findutils", "grep", "sed", "tar",
    "util-linux", "mount", "procps", "iproute2", "libc-bin", "libstdc++6", "python3",
    "python3-pytest", "python3-jsonschema", "libjemalloc2", "musl", "sqlite3")
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
}


@dataclass(frozen=True)
class Guest:
    name: str
    architecture: str  # as Debian spells it
    machine: str  # as QEMU and the compiler do
    kernel_suite: str
    suite: str
    packages: tuple
    hardware: tuple
    console: str
    kernel_package: str = ""  # if it is not the one for clouds


def x86_guest(name, kernel_suite):
    # Without AVX, glibc chooses string functions that are much cheaper to emulate. QEMU 7.2's
    # cmpxchg16b garbles the flags, which crashes Linux 6.12.
    return Guest(name, "amd64", "x86_64", kernel_suite, "bookworm",
                 (*PACKAGES, "libmimalloc2.0", "libtcmalloc-minimal4"),
                 ("-machine", "q35,sata=off,smbus=off,i8042=off", "-cpu", "Westmere,-cx16"),
                 "ttyS0")


# Debian 13's code signs its return addresses, so the processor has to know how.
ARM64 = Guest("arm64", "arm64", "aarch64", "trixie", "trixie",
              (*PACKAGES, "libmimalloc3", "libtcmalloc-minimal4t64", "binutils", "box64",
               "linux-perf"),
              ("-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off,sme=off"), "ttyAMA0")

GUESTS = {guest.name: guest for guest in (
    x86_guest("6.1", "bookworm"),
    x86_guest("6.12", "bookworm-backports"),
    ARM64,
    replace(ARM64, name="arm64-16k", kernel_package="linux-image-arm64-16k"),
)}


def modules_in_order(tree):
    """MODULES, each after those that it needs, as {name: code}. Built-in ones have no file."""
    files = {path.name.split(".")[0].replace("-", "_"): path for path in tree.rglob("*.ko*")}
    ordered = {}

    def add(name):
        if name in files and name not in ordered:
            code = files[name].read_bytes()
            code = lzma.decompress(code) if files[name].suffix == ".xz" else code
            for needed in re.search(rb"\0depends=([^\0]*)", code).group(1).decode().split(","):
                add(needed.replace("-", "_"))
            ordered[name] = code

    for name in MODULES:
        add(name)
    return ordered


def kernel(guest):
    """A folder with `vmlinuz`, and an `initrd` that mounts the disk."""
    def fill(folder):
        unpacked, initrd = folder / "unpacked", folder / "initrd.d"
        archive = Archive(guest.kernel_suite, guest.architecture)
        package = guest.kernel_package or f"linux-image-cloud-{guest.architecture}"
        archive.unpack(archive.dependencies(package), unpacked)
        Archive(guest.suite, guest.architecture).unpack(["busybox-static"], unpacked)
        shutil.copy(next(unpacked.glob("boot/vmlinuz-*")), folder / "vmlinuz")
        (initrd / "modules").mkdir(parents=True)
        shutil.copy(next(unpacked.rglob("bin/busybox")), initrd)
        shutil.copy(HERE / "guest/initrd-init", initrd / "init")
        for number, (name, code) in enumerate(modules_in_order(unpacked).items()):
            (initrd / "modules" / f"{number:02}-{name}.ko").write_bytes(code)
        names = "\n".join(str(path.relative_to(initrd)) for path in sorted(initrd.rglob("*")))
        output("cpio", "--create", "--format=newc", "--owner=0:0", "-O", folder / "initrd",
               input=names, cwd=initrd)
        shutil.rmtree(unpacked)
        shutil.rmtree(initrd)

    recipe = (guest.kernel_suite, MODULES, (HERE / "guest/initrd-init").read_text())
    return cached(f"kernel-{guest.name}", recipe, fill)


def merge_usr(root):
    """Debian 13 has /bin and its like only as links, and leaves making them to the installer."""
    for name in "bin", "sbin", "lib":
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")


def compile_python(guest, root):
    """Leaves bytecode for what pytest imports, which would otherwise be made on every boot."""
    environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": f"{root}/lib/{guest.machine}"
                   f"-linux-gnu:{root}/usr/lib/{guest.machine}-linux-gnu"}
    loader = ([root / "lib64/ld-linux-x86-64.so.2"] if guest.architecture == "amd64" else
              [f"qemu-{guest.machine}", "-L", root])
    output(*loader, root / "usr/bin/python3", "-c",
           "import hashlib, json, jsonschema, random, select, subprocess, pdb, pytest;"
           "pytest.main(['-p', 'no:cacheprovider', '--rootdir=.', '.'])",
           cwd=root / "tmp", env=environment)


def disk(guest, more_packages=()):
    """An ext4 image. A boot never changes it."""
    packages = sorted({*guest.packages, *more_packages})

    def fill(folder):
        root = folder / "root"
        archive = Archive(guest.suite, guest.architecture)
        archive.unpack(archive.with_dependencies(packages), root)
        merge_usr(root)
        for name, text in FILES.items():
            (root / name).write_text(text)
        compile_python(guest, root)
        mke2fs = shutil.which("mke2fs", path="/usr/sbin:/sbin") or "mke2fs"
        output(mke2fs, "-t", "ext4", "-O", "^has_journal,^metadata_csum", "-b", "4096", "-d", root,
               folder / "disk.img", "4G")
        shutil.rmtree(root)

    return cached(f"disk-{guest.suite}-{guest.architecture}", (packages, FILES), fill) / "disk.img"


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(kernel(GUESTS[name]), disk(GUESTS[name]))
