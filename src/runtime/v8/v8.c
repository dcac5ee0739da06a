/* V8 makes all its code in one function, and tells of a move by relocating the code. Baseline and
 * regexp code is announced first by its compiler, since only that knows what it is for. */
#include "v8.h"

#define BUILD_CODE "_ZN2v88internal7Factory11CodeBuilder13BuildInternalEb"
#define MAX_THREADS 65536

/* What a thread has said that it is compiling. */
struct announcement {
    uint64_t shared;
    char *pattern;
    uint32_t flags;
};

static bool read_constants(const struct runtime_module *module, struct v8 *v8)
{
    int32_t word_size;

    if (!adapter_constant(module, "v8dbg_TaggedSize", &word_size) || word_size != V8_WORD ||
        !adapter_constant(module, "v8dbg_CodeKindBaseline", &v8->baseline_kind) ||
        !adapter_constant(module, "v8dbg_type_Code__CODE_TYPE", &v8->code_type) ||
        !adapter_constant(module, "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE",
                          &v8->shared_type) ||
        !adapter_constant(module, "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE", &v8->scope_type) ||
        !adapter_constant(module, "v8dbg_type_Script__SCRIPT_TYPE", &v8->script_type))
        return false;
    if (!adapter_constant(module, "v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE",
                          &v8->stream_type))
        v8->stream_type = v8->code_type;
    return adapter_constant(module, "v8dbg_type_IrRegExpData__IR_REG_EXP_DATA_TYPE",
                            &v8->regexp_holder_type) ||
           adapter_constant(module, "v8dbg_type_FixedArray__FIXED_ARRAY_TYPE",
                            &v8->regexp_holder_type);
}

static void request_probes(struct runtime_module *module, const struct v8_version *version)
{
    adapter_probe_result(module, BUILD_CODE, JIT_OP_V8_BUILT);
    adapter_probe(module, version->build_baseline, JIT_OP_V8_BASELINE, 1, 0);
    adapter_probe(module, version->get_regexp_code, JIT_OP_V8_REGEXP, 2,
                  version->regexp_tag ? 3 : 0);
    adapter_probe(module, version->relocate, JIT_OP_V8_RELOCATE, 1,
                  version->relocate_delta_argument);
}

static int v8_open(const struct runtime_host *host, struct runtime_module *module, void **self,
                   struct error *err)
{
    struct v8 v8 = {.host = host};
    struct name known = {0};
    int32_t major, minor;

    if (!adapter_constant(module, "_ZN2v88internal7Version6major_E", &major) ||
        !adapter_constant(module, "_ZN2v88internal7Version6minor_E", &minor))
        return -ENOENT;
    v8.version = v8_find_version(major, minor);
    v8_list_versions(&known);
    if (!v8.version)
        return fail(err, -ENOTSUP,
                    "V8 %d.%d is not a version that nmtbpf understands (those of node %s)", major,
                    minor, known.text);
    if (!read_constants(module, &v8))
        return fail(err, -ENOTSUP, "this V8 %d.%d is not built the way that node builds it", major,
                    minor);
    request_probes(module, v8.version);
    *self = memcpy(mem_alloc(1, sizeof(v8)), &v8, sizeof(v8));
    return 0;
}

static void announcement_destroy(struct announcement *announcement)
{
    if (announcement)
        free(announcement->pattern);
    free(announcement);
}

static void v8_close(void *self)
{
    struct v8 *v8 = self;

    table_for_each (slot, &v8->announced)
        announcement_destroy(slot->value);
    table_release(&v8->announced);
    v8_forget_scripts(v8);
    free(v8);
}

static void v8_describe_frames(const void *self, bool started, struct jit_layout *layout)
{
    const struct v8 *v8 = self;

    (void)started;
    layout->v8.shared_offset = v8->version->function_shared;
    layout->v8.shared_type = v8->shared_type;
    layout->v8.name_offset = v8->version->shared_name;
    layout->v8.source = v8->host->source;
}

static void announce(struct v8 *v8, const struct jit_event *event)
{
    announcement_destroy(table_remove(&v8->announced, event->thread));
    if (v8->announced.count == MAX_THREADS)
        return;

    struct announcement *announcement = mem_alloc(1, sizeof(*announcement));
    struct name pattern = {0};

    /* A pattern that did not fit the copy is left to the search: it may have moved already. */
    if (event->type == JIT_FUNCTION)
        announcement->shared = event->object;
    else if (v8_add_copied_string(v8, event->copy, sizeof(event->copy), &pattern))
        announcement->pattern = mem_strdup(pattern.text);
    announcement->flags = event->detail;
    table_put(&v8->announced, event->thread, announcement);
}

static void publish(struct v8 *v8, const struct jit_event *event)
{
    struct announcement *announced = table_remove(&v8->announced, event->thread);
    struct v8_code code;

    memcpy(&code, event->copy, sizeof(code));

    struct code entry = v8_describe(v8, event->object, &code);

    if (announced && entry.kind == CODE_REGEXP)
        v8_add_regexp(v8, entry, announced->pattern, announced->flags, (int64_t)event->time_ns);
    else
        v8_add_code(v8, entry, &code, announced ? announced->shared : 0, (int64_t)event->time_ns);
    announcement_destroy(announced);
}

static bool v8_event(void *self, const struct jit_event *event)
{
    struct v8 *v8 = self;
    struct code_map *map = v8->host->code;

    if (event->type == JIT_PUBLISH)
        publish(v8, event);
    else if (event->type == JIT_MOVE)
        code_map_move(map, code_map_find_object(map, event->object - event->detail),
                      (int64_t)event->detail, (int64_t)event->time_ns);
    else
        announce(v8, event);
    return true;
}

const struct runtime_ops v8_ops = {
    .name = "v8",
    .owner = &v8_owner,
    .traits.own_heap = {CATEGORY_V8_HEAP,
                        "Compare two heap snapshots in Chrome's DevTools; node writes "
                        "them with --heapsnapshot-signal, or under --inspect."},
    .traits.names[INTERPRETER_MODULE] = NAMES("libnode", "node", "nodejs"),
    .traits.names[PLATFORM_FILE] = NAMES("node:*"),
    .traits.names[PLATFORM_MARK] = NAMES("/node_modules/"),
    .open = v8_open,
    .close = v8_close,
    .describe = v8_describe_frames,
    .event = v8_event,
    .scan = v8_scan,
    .find_names = v8_find_names,
    .name_frame = v8_name_frame,
};
