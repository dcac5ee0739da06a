/* BPF reads the frames (bpf/cpython.bpf.h), and this names them. The interpreter's memory is found
 * by the walker of its heap, in src/heap/pymalloc. */
#include "../script_functions.h"
#include "build.h"
#include "lines.h"
#include "objects.h"

#include "nmtbpf/model/site_owner.h"

/* The evaluator is on the stack without a frame for a moment at its start and its end. */
#define MISFITS_ALLOWED 16

struct cpython {
    const struct runtime_host *host;
    struct cpython_build build;
    struct script_host file;
    struct script_functions functions;
    int64_t misfits;
};

static struct code_span span_of(const struct runtime_module *module, const char *function)
{
    struct elf_symbol symbol = {0};

    elf_file_find_symbol(module->file, function, &symbol);
    return (struct code_span){module->bias + symbol.vaddr, symbol.size};
}

static int cpython_open(const struct runtime_host *host, struct runtime_module *module, void **self,
                        struct error *err)
{
    struct cpython python = {.host = host};
    int rc = cpython_build_read(module->file, module->bias, &python.build, err);
    uint64_t start, end;

    if (rc)
        return rc;
    elf_file_extent(module->file, &start, &end);
    python.file = (struct script_host){
        .code = {module->bias + start, end - start},
        .evaluator = {span_of(module, CPYTHON_EVALUATOR),
                      span_of(module, CPYTHON_EVALUATOR ".cold")},
        .source = host->source,
        .stands_alone = frame_is_interpreter(&(struct frame){.module = module->name}),
    };
    *self = memcpy(mem_alloc(1, sizeof(python)), &python, sizeof(python));
    return 0;
}

static void cpython_close(void *self)
{
    script_functions_release(&((struct cpython *)self)->functions);
    free(self);
}

/* One that has no thread yet runs its first lines within moments, so it is not waited for: BPF
 * checks each thread and each function before it uses them. */
static int cpython_start(void *self, struct error *err)
{
    const struct cpython *python = self;
    int rc = cpython_build_check(&python->build, python->host->remote, err);

    return rc == -EAGAIN ? 0 : rc;
}

static void cpython_describe(const void *self, bool started, struct jit_layout *layout)
{
    const struct cpython *python = self;

    if (!started)
        return;
    layout->script_host = python->file;
    layout->python = python->build.layout;
}

static bool cpython_event(void *self, const struct jit_event *event)
{
    struct cpython *python = self;

    if (event->type == JIT_SCRIPT_PIECE)
        script_functions_add(&python->functions, event, python->host->remote);
    python->misfits += event->type == JIT_SCRIPT_MISFIT;
    return true;
}

static uint32_t find_line(const void *context, const struct script_function *function,
                          uint64_t position)
{
    const struct cpython *python = context;
    __auto_type table = function->parts[SCRIPT_LINES];

    /* A table of 3.9's does not show that it was cut. */
    if (python->build.minor == 9 &&
        (table.filled < table.size || table.size == MAX_SCRIPT_PART_BYTES))
        return 0;
    return cpython_find_line(
        (struct line_table){python->build.minor, table.bytes, table.filled, function->first_line},
        position);
}

static void cpython_name_frame(void *self, const struct jit_event *event,
                               struct runtime_frames *out)
{
    const struct cpython *python = self;

    script_functions_name(&python->functions, event, find_line, python, out);
}

static void cpython_warn(const void *self, struct report *report)
{
    const struct cpython *python = self;

    if (python->misfits > (python->functions.by_id.count ? MISFITS_ALLOWED : 0))
        report_warn(report,
                    "the threads or frames of this Python 3.%u are not all laid out as in its "
                    "releases, so some stacks have only native frames",
                    python->build.minor);
    if (python->functions.is_full)
        report_warn(report, "Python has run more functions than nmtbpf keeps the names of, so the "
                            "latest have none");
}

const struct runtime_ops cpython_ops = {
    .name = "cpython",
    .traits.names[WRAPPER_FUNCTION] =
        NAMES("PyMem_*", "PyObject_Calloc", "PyObject_Malloc", "PyObject_Realloc", "_PyMem_*",
              "_PyObject_Calloc", "_PyObject_Malloc", "_PyObject_Realloc"),
    .traits.names[INTERPRETER_MODULE] = NAMES("libpython*", "python*"),
    .traits.names[PLATFORM_FILE] = NAMES("<__array_function__ *", "<attrs *", "<frozen *"),
    .traits.names[PLATFORM_MARK] = NAMES("/lib/python3.", "/lib64/python3."),
    .traits.names[PACKAGE_MARK] = NAMES("/dist-packages/", "/site-packages/"),
    .traits.names[MODULE_BODY] = NAMES("<module>"),
    .traits.names[MAIN_MARK] = NAMES("/__main__.py"),
    .traits.names[LOADER_FILE] = NAMES("<frozen importlib*"),
    .traits.names[RECYCLING_MODULE] = NAMES("_multiarray_umath*"), /* numpy */
    .traits.names[KEEPING_FUNCTION] = NAMES(
        "PyType_Ready", "Py_FinalizeEx", "Py_InitializeFromConfig", "arena_map_get", "new_arena"),
    .traits.names[POOL_FUNCTION] =
        NAMES("_PyMem_ArenaAlloc", "_PyObject_ArenaMmap", "arena_map_get", "new_arena"),
    /* From 3.13 it carries a mimalloc for its objects, mostly unused. Like its other arenas, that
     * memory counts as its module's mappings. */
    .traits.exempt = {"PyObject_Malloc", "mimalloc"},
    .guide = &cpython_guide,
    .often_unused = true,
    .open = cpython_open,
    .close = cpython_close,
    .start = cpython_start,
    .describe = cpython_describe,
    .warn = cpython_warn,
    .event = cpython_event,
    .name_frame = cpython_name_frame,
};
