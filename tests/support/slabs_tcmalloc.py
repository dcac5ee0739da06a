"""The builds of gperftools' tcmalloc."""

from functools import partial

from slab_heaps import RUNTIMES, Build

tcmalloc = partial(Build, "tcmalloc", remedy="MallocExtension_ReleaseFreeMemory()")


def from_conda(version, library="tcmalloc_minimal", **options):
    folder = RUNTIMES / f"gperftools-{version}" / "lib"
    return tcmalloc(f"{version}-{library}", (f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l{library}"),
                    runtimes=True, **options)


BUILDS = [
    tcmalloc("debian", ("-ltcmalloc_minimal",), thorough=True),
    tcmalloc("linked-in-stripped-mmap",
             ("-s", "-Wl,--exclude-libs,ALL", "-l:libtcmalloc_minimal.a", "-lstdc++", "-lm"),
             env={"TCMALLOC_SKIP_SBRK": "true"}),
    from_conda("2.9.1"),
    from_conda("2.17.2", "tcmalloc"),
    from_conda("2.18.1", thorough=True, env={"TCMALLOC_SKIP_SBRK": "true"}),
]
