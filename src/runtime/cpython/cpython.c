/* Its memory is found by the walker of its heap, in src/heap/pymalloc. */
#include "nmtbpf/runtime/runtime.h"

const struct runtime_ops cpython_ops = {
    .name = "cpython",
    .traits.names[WRAPPER_FUNCTION] =
        NAMES("PyMem_*", "PyObject_Calloc", "PyObject_Malloc", "PyObject_Realloc", "_PyMem_*",
              "_PyObject_Calloc", "_PyObject_Malloc", "_PyObject_Realloc"),
    .traits.names[INTERPRETER_MODULE] = NAMES("libpython*", "python*"),
    .traits.names[POOL_FUNCTION] = NAMES("_PyMem_ArenaAlloc", "_PyObject_ArenaMmap"),
    /* From 3.13 it carries a mimalloc for its objects, mostly unused. Like its other arenas, that
     * memory counts as its module's mappings. */
    .traits.exempt = {"PyObject_Malloc", "mimalloc"},
};
