/* HotSpot as an owner of memory. It reads the JVM's tables for itself, so that a scan and the JIT's
 * events share nothing. */
#include "hotspot.h"
#include "memory.h"

struct jvm {
    struct runtime_host host;
    struct string_pool tag_names;
    struct hotspot_tags tags;
    struct hotspot vm;
    struct hotspot_memory memory;
    int start_error; /* -EAGAIN until it has made its heaps */
};

static struct jvm *jvm_create(const struct inquiry *inquiry)
{
    struct runtime_module module = {.file = inquiry->module->file, .bias = inquiry->module->bias};
    struct jvm *jvm = mem_alloc(1, sizeof(*jvm));

    jvm->host.target = inquiry->target;
    jvm->vm.host = jvm->memory.host = &jvm->host;
    jvm->start_error = -EAGAIN;
    vm_structs_locate(&module, &jvm->vm.symbols);
    hotspot_read_tags(&module, &jvm->tag_names, &jvm->tags);
    if (elf_file_section_range(module.file, ".bss", &jvm->memory.statics))
        jvm->memory.statics.vaddr += module.bias;
    return jvm;
}

static void jvm_destroy(void *state)
{
    struct jvm *jvm = state;

    pool_release(&jvm->tag_names);
    vec_free(&jvm->memory.spaces.tables);
    free(jvm);
}

static int jvm_start(struct jvm *jvm)
{
    struct vm_structs structs = {0};
    int rc = hotspot_start(&jvm->vm, NULL);

    if (rc != -EAGAIN && vm_structs_read(jvm->host.remote, &jvm->vm.symbols, &structs))
        hotspot_read_memory_layout(jvm->host.remote, &structs, &jvm->memory.layout);
    vm_structs_release(&structs);
    return rc;
}

static void claim_code_heaps(const struct hotspot *vm, struct claim_list *out)
{
    for (size_t i = 0; i < vm->heap_count; i++) {
        uint64_t map = vm->heap_objects[i] + vm->layout.heap_segment_map.offset;

        adapter_claim_reservation(out, CATEGORY_CODE, vm->heaps[i].start, vm->heaps[i].end);
        adapter_claim_reservation(out, CATEGORY_CODE, vm->heaps[i].segment_map,
                                  hotspot_get(vm, map, vm->layout.space_end));
    }
}

static void jvm_claim(struct inquiry *inquiry)
{
    struct jvm *jvm = inquiry->state ? inquiry->state : jvm_create(inquiry);

    inquiry->state = jvm;
    jvm->host.remote = inquiry->remote;
    if (jvm->start_error == -EAGAIN)
        jvm->start_error = jvm_start(jvm);
    /* The regions have tables and checks of their own, so they outlast a code cache that is not
     * understood. */
    if (jvm->start_error == -EAGAIN)
        return;
    hotspot_add_regions(&jvm->memory, inquiry->vmas, &inquiry->answer->ranges);
    claim_code_heaps(&jvm->vm, &inquiry->answer->ranges);
    hotspot_add_counts(inquiry->remote, &jvm->tags, inquiry->answer);
}

static void jvm_warn(const void *state, struct report *report)
{
    const struct jvm *jvm = state;

    if (jvm->start_error != -EAGAIN && !jvm->tags.count)
        report_warn(report, "libjvm is stripped, so its malloc blocks count under libjvm and not "
                            "under the JVM's own categories; use a JDK that keeps its symbols");
    if (jvm->memory.layout.heap_has_views)
        report_warn(report,
                    "this ZGC maps its heap %d times over, and " CATEGORY_JAVA_HEAP
                    " counts each view as RSS does: the heap's own size is 1/%d of its committed "
                    "bytes",
                    Z_HEAP_VIEWS, Z_HEAP_VIEWS);
    if (jvm->memory.spaces.searched && !jvm->memory.spaces.metadata_list)
        report_warn(report,
                    "the Metaspace of this HotSpot %d was not found, so it counts under "
                    "libjvm or " CATEGORY_UNKNOWN,
                    jvm->vm.layout.version);
}

static bool holds_hotspot(const struct loaded_code *code)
{
    struct vm_structs_symbols symbols;

    return vm_structs_locate(&(struct runtime_module){.file = code->file, .bias = code->bias},
                             &symbols);
}

const struct memory_owner hotspot_owner = {
    .lives_in = holds_hotspot,
    .claim = jvm_claim,
    .pace = ASK_EVERY_SCAN,
    .warn = jvm_warn,
    .release = jvm_destroy,
};
