"""Debian 12's compiler for arm64 and the arm64 libraries to link with, in the cache folder.
As a program, prints the folder whose bin/ has aarch64-linux-gnu-gcc and the other tools."""

import shlex

from debian import Archive, cached

TRIPLET = "aarch64-linux-gnu"
# What these need besides is there wherever the host's own gcc is.
COMPILER = (
    f"gcc-12-{TRIPLET}", f"g++-12-{TRIPLET}", f"cpp-12-{TRIPLET}", f"binutils-{TRIPLET}",
    "libgcc-12-dev-arm64-cross", "libgcc-s1-arm64-cross", "libstdc++-12-dev-arm64-cross",
    "libstdc++6-arm64-cross")
LIBRARIES = (
    "libc6-dev", "libbpf-dev", "libelf-dev", "libdw-dev", "zlib1g-dev", "liblzma-dev",
    "libbz2-dev", "libcapstone-dev", "libiberty-dev", "libncurses-dev", "libpng-dev",
    "libevent-dev", "libunistring-dev",
    # For the tests and their targets.
    "libcmocka-dev", "libjemalloc-dev", "libmimalloc-dev", "libgoogle-perftools-dev")
BINUTILS = ("ar", "nm", "objcopy", "objdump", "readelf", "strip")


def write_tool(folder, name, settings, *command):
    words = [f"{key}={shlex.quote(str(value))}" for key, value in settings.items()]
    path = folder / "bin" / f"{TRIPLET}-{name}"
    path.write_text(f'#!/bin/sh\n{" ".join(words)} exec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)


def fill(folder):
    compiler, sysroot = folder / "compiler", folder / "sysroot"
    Archive("bookworm", "amd64").unpack(COMPILER, compiler)
    arm64 = Archive("bookworm", "arm64")
    arm64.unpack(arm64.with_dependencies(LIBRARIES), sysroot)

    (folder / "bin").mkdir()
    tools = compiler / "usr/bin"
    own_libraries = {"LD_LIBRARY_PATH": compiler / "usr/lib/x86_64-linux-gnu"}
    for name in "gcc", "g++":
        write_tool(folder, name, own_libraries, tools / f"{TRIPLET}-{name}-12",
                   f"--sysroot={sysroot}")
    for name in BINUTILS:
        write_tool(folder, name, own_libraries, tools / f"{TRIPLET}-{name}")
    write_tool(folder, "pkg-config", {
        "PKG_CONFIG_SYSROOT_DIR": sysroot, "PKG_CONFIG_PATH": "",
        "PKG_CONFIG_LIBDIR": sysroot / "usr/lib" / TRIPLET / "pkgconfig"}, "pkg-config")


def toolchain():
    return cached("cross-arm64", (COMPILER, LIBRARIES, BINUTILS), fill)


if __name__ == "__main__":
    print(toolchain())
