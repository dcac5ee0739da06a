"""The builds of mimalloc."""

from slab_heaps import RUNTIMES, Build

REMEDY = "mi_collect(true)"
PREFIXED = ("-Dmalloc=mi_malloc", "-Dfree=mi_free", "-Dmalloc_usable_size=mi_usable_size")


def conda_flags(version):
    root = RUNTIMES / f"mimalloc-{version}"
    return (f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lmimalloc")


def conda(version, **options):
    """conda-forge's leave malloc alone, so each lives beside glibc's."""
    return Build("mimalloc", version, (*PREFIXED, *conda_flags(version)), runtimes=True,
                 remedy=REMEDY, **options)


BUILDS = [
    Build("mimalloc", "debian", ("-lmimalloc",), thorough=True, remedy=REMEDY),
    # 3.1 cannot visit the pages that it abandons once they are full.
    conda("3.1.5", thorough=True, env={"MIMALLOC_PAGE_FULL_RETAIN": "-1"}),
    conda("3.2.8"), conda("3.3.2"), conda("3.4.1", thorough=True),
]
