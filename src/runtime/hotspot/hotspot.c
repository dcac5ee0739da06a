/* HotSpot keeps all code in up to three CodeHeaps: runs of blocks, each holding one CodeBlob.
 * Probes announce compiled methods and adapters. Other stubs are only found by walking. */
#include "hotspot.h"

#define MAX_BLOCKS CODE_MAP_MAX_ENTRIES
#define FREE_SEGMENT 0xff
#define MAX_HOPS_IN_A_HEADER 16
#define HIGHEST_C1_LEVEL 3
#define LAST_VERSION_WITHOUT_MIRROR 8

static void find_tag_categories(const struct runtime_module *module, uint16_t *ids)
{
    struct string_pool names = {0};
    struct hotspot_tags tags = {0};

    hotspot_read_tags(module, &names, &tags);
    for (size_t i = 0; i < tags.count; i++)
        ids[i] = module->find_category(module->context, tags.names[i]);
    pool_release(&names);
}

static int hotspot_open(const struct runtime_host *host, struct runtime_module *module, void **self,
                        struct error *err)
{
    struct hotspot vm = {.host = host};

    (void)err;
    if (!vm_structs_locate(module, &vm.symbols))
        return -ENOENT;
    adapter_probe(module, "_ZN9CodeCache6commitEP8CodeBlob", JIT_OP_JAVA_COMMIT, 1, 0);
    adapter_probe(module, "_ZN9CodeCache4freeEP8CodeBlob", JIT_OP_FREE, 1, 0);
    if (module->find_category)
        find_tag_categories(module, vm.tag_categories);
    *self = memcpy(mem_alloc(1, sizeof(vm)), &vm, sizeof(vm));
    return 0;
}

static struct vm_field blob_field(const struct hotspot_layout *l, enum java_blob_field field)
{
    const struct vm_field fields[BLOB_FIELDS] = {
        [BLOB_SIZE] = l->blob_size,
        [BLOB_CODE_BEGIN] = l->code_begin.size ? l->code_begin : l->code_offset,
        [BLOB_CODE_END] = l->code_end.size ? l->code_end : l->data_offset,
        [BLOB_NAME] = l->blob_name,
        [BLOB_METHOD] = l->nmethod_method,
        [BLOB_LEVEL] = l->nmethod_level,
        [BLOB_COMPILE_ID] = l->nmethod_compile_id,
    };

    return fields[field];
}

static void hotspot_describe(const void *self, bool started, struct jit_layout *frames)
{
    const struct hotspot *vm = self;
    const struct hotspot_layout *l = &vm->layout;

    memcpy(frames->tag_categories, vm->tag_categories, sizeof(vm->tag_categories));
    if (!started)
        return;
    memcpy(frames->hotspot.heaps, vm->heaps, sizeof(vm->heaps));
    frames->hotspot.interpreter = vm->interpreter;
    frames->hotspot.segment_shift = vm->segment_shift;
    frames->hotspot.block_header_size = l->block_header_size;
    frames->hotspot.frame_size_offset = l->blob_frame_size.offset;
    frames->hotspot.compile_id_offset = l->nmethod_compile_id.offset;
    frames->hotspot.source = vm->host->source;
    frames->hotspot.without_mirror = l->version <= LAST_VERSION_WITHOUT_MIRROR;
    for (int i = 0; i < BLOB_FIELDS; i++)
        frames->hotspot.blob_fields[i] = blob_field(l, i).offset;
    frames->hotspot.pool_size = l->pool_size;
    frames->hotspot.method_const = l->method_const.offset;
    frames->hotspot.const_pool = l->const_pool.offset;
    frames->hotspot.const_name = l->const_name.offset;
    frames->hotspot.const_signature = l->const_signature.offset;
    frames->hotspot.pool_holder = l->pool_holder.offset;
    frames->hotspot.class_name = l->class_name.offset;
}

uint64_t hotspot_code_begin(const struct hotspot *vm, uint64_t blob)
{
    if (vm->layout.code_begin.size)
        return hotspot_get(vm, blob, vm->layout.code_begin);
    return blob + hotspot_get(vm, blob, vm->layout.code_offset);
}

bool hotspot_blob_name(const struct hotspot *vm, uint64_t blob, char name[MAX_BLOB_NAME])
{
    return remote_string(vm->host->remote, hotspot_get(vm, blob, vm->layout.blob_name), name,
                         MAX_BLOB_NAME);
}

static bool is_nmethod_name(const struct hotspot *vm, uint64_t address)
{
    char name[MAX_BLOB_NAME];

    return address && (address == vm->nmethod_name ||
                       (remote_string(vm->host->remote, address, name, sizeof(name)) &&
                        (strcmp(name, "nmethod") == 0 || strcmp(name, "native nmethod") == 0)));
}

bool hotspot_is_nmethod(const struct hotspot *vm, uint64_t blob)
{
    return is_nmethod_name(vm, hotspot_get(vm, blob, vm->layout.blob_name));
}

/* All but the name. Returns false for a blob that is not yet constructed. */
static bool describe_fields(const struct hotspot *vm, uint64_t blob,
                            const uint64_t fields[BLOB_FIELDS], struct code *code)
{
    uint64_t begin = fields[BLOB_CODE_BEGIN] + (vm->layout.code_begin.size ? 0 : blob);
    uint64_t end = fields[BLOB_CODE_END] + (vm->layout.code_end.size ? 0 : blob);
    uint64_t level = fields[BLOB_LEVEL];

    if (begin <= blob || end < begin || end > blob + fields[BLOB_SIZE])
        return false;
    *code = (struct code){.start = begin, .size = end - begin, .object = blob};
    if (is_nmethod_name(vm, fields[BLOB_NAME])) {
        code->kind = !level ? CODE_NATIVE_WRAPPER : level <= HIGHEST_C1_LEVEL ? CODE_C1 : CODE_C2;
        code->identity = fields[BLOB_METHOD] ^ fields[BLOB_COMPILE_ID] << 40;
    } else {
        code->kind = vm->interpreter - begin < code->size ? CODE_INTERPRETER : CODE_STUB;
        code->identity = fields[BLOB_NAME];
    }
    return true;
}

/* Likewise from memory, where the blob may also have been freed. */
static bool describe(const struct hotspot *vm, uint64_t blob, struct code *code)
{
    const struct hotspot_layout *l = &vm->layout;
    uint64_t block = blob - l->block_header_size, fields[BLOB_FIELDS];

    for (int i = 0; i < BLOB_FIELDS; i++)
        fields[i] = hotspot_get(vm, blob, blob_field(l, i));
    return hotspot_get(vm, block, l->block_used) &&
           fields[BLOB_SIZE] <= hotspot_get(vm, block, l->block_length) << vm->segment_shift &&
           describe_fields(vm, blob, fields, code);
}

static bool is_method(const struct code *code)
{
    return code->kind != CODE_STUB && code->kind != CODE_INTERPRETER;
}

static void find_heaps(struct hotspot *vm)
{
    const struct hotspot_layout *l = &vm->layout;
    uint64_t array = hotspot_get(vm, 0, l->heaps);
    uint64_t count = l->only_heap.size ? 1 : hotspot_get(vm, array, l->array_length);
    uint64_t items =
        l->only_heap.size ? l->only_heap.offset : hotspot_get(vm, array, l->array_data);

    for (size_t i = 0; i < count && count <= JIT_MAX_CODE_HEAPS; i++) {
        uint64_t heap = remote_u64(vm->host->remote, items + i * sizeof(uint64_t));

        vm->heap_objects[vm->heap_count++] = heap;
        vm->heaps[i] = (struct jit_code_heap){
            .start = hotspot_get(vm, heap + l->heap_memory.offset, l->space_start),
            .end = hotspot_get(vm, heap + l->heap_memory.offset, l->space_end),
            .segment_map = hotspot_get(vm, heap + l->heap_segment_map.offset, l->space_start),
        };
        vm->segment_shift = hotspot_get(vm, heap, l->heap_segment_shift);
    }
}

/* Steps back through the segment map, as the unwinder does. 0 if no block holds the address. */
static uint64_t find_blob(const struct hotspot *vm, const struct jit_code_heap *heap,
                          uint64_t address)
{
    uint64_t segment = (address - heap->start) >> vm->segment_shift;
    uint8_t distance;

    for (int hops = 0; hops < MAX_HOPS_IN_A_HEADER && address >= heap->start && address < heap->end;
         hops++, segment -= distance) {
        if (!remote_read(vm->host->remote, heap->segment_map + segment, &distance, 1))
            break;
        if (!distance)
            return heap->start + (segment << vm->segment_shift) + vm->layout.block_header_size;
    }
    return 0;
}

/* The proof that the tables mean what they are taken to: through the heaps, the segment map, a
 * block and a blob, they must lead from the interpreter's code to its name. */
static bool leads_to_interpreter(const struct hotspot *vm)
{
    if (vm->segment_shift < 4 || vm->segment_shift > 16)
        return false;
    for (size_t i = 0; i < vm->heap_count; i++) {
        uint64_t blob = find_blob(vm, &vm->heaps[i], vm->interpreter);
        char name[MAX_BLOB_NAME];
        struct code code;

        if (blob && describe(vm, blob, &code) && code.kind == CODE_INTERPRETER &&
            hotspot_blob_name(vm, blob, name) && strcmp(name, "Interpreter") == 0)
            return true;
    }
    return false;
}

int hotspot_start(void *self, struct error *err)
{
    struct hotspot *vm = self;
    const struct hotspot_layout *l = &vm->layout;
    int rc = vm->layout_read ? 0 : hotspot_read_layout(vm, err);

    if (rc)
        return rc;
    vm->layout_read = true;

    /* The interpreter is made after the heaps, and before any Java code runs. */
    vm->interpreter = hotspot_get(vm, hotspot_get(vm, 0, l->interpreter), l->interpreter_code);
    if (!vm->interpreter)
        return -EAGAIN;
    remote_forget(vm->host->remote);
    find_heaps(vm);
    if (leads_to_interpreter(vm))
        return 0;
    vm->heap_count = 0;
    return fail(err, -ENOTSUP, "the code cache of this HotSpot %d is not as its tables describe it",
                l->version);
}

static bool add_named(const struct hotspot *vm, struct code code, int64_t time_ns)
{
    uint64_t method = hotspot_get(vm, code.object, vm->layout.nmethod_method);
    struct name name = {0};

    if (is_method(&code) ? !hotspot_method_signature(vm, method, &name)
                         : !hotspot_blob_name(vm, code.object, name.text))
        return false;
    code.name = name.text;
    adapter_add(vm->host, code, time_ns);
    return true;
}

/* False unless the probe's copy has the whole name. */
static bool add_copied(struct hotspot *vm, const struct jit_event *event)
{
    uint64_t fields[BLOB_FIELDS] = {0};
    struct name name = {0};
    struct code code;

    for (int i = 0; i < BLOB_FIELDS; i++)
        memcpy(&fields[i], &event->java.fields[i], blob_field(&vm->layout, i).size);
    if (!describe_fields(vm, event->object, fields, &code) ||
        !(is_method(&code)
              ? hotspot_copied_signature(vm, &event->java, &name)
              : remote_string(vm->host->remote, fields[BLOB_NAME], name.text, MAX_BLOB_NAME)))
        return false;
    if (is_method(&code))
        vm->nmethod_name = fields[BLOB_NAME];
    code.name = name.text;
    adapter_add(vm->host, code, (int64_t)event->time_ns);
    return true;
}

static bool hotspot_event(void *self, const struct jit_event *event)
{
    struct hotspot *vm = self;
    struct code_map *map = vm->host->code;
    struct code code;

    if (event->type == JIT_FREE) {
        code_map_free(map, code_map_find_object(map, event->object), (int64_t)event->time_ns);
        return true;
    }
    return add_copied(vm, event) ||
           (describe(vm, event->object, &code) && add_named(vm, code, (int64_t)event->time_ns));
}

/* The JVM goes on allocating meanwhile. Returns false if that led the walk astray. */
static bool walk_heap(const struct hotspot *vm, size_t index, enum scan_depth depth,
                      int64_t time_ns)
{
    const struct hotspot_layout *l = &vm->layout;
    const struct jit_code_heap *heap = &vm->heaps[index];
    uint64_t space = vm->heap_objects[index] + l->heap_memory.offset;
    uint64_t end = hotspot_get(vm, space, l->space_committed_end);
    uint64_t segments = (end - heap->start) >> vm->segment_shift, segment = 0;

    if (end < heap->start || end > heap->end)
        return false;
    for (size_t blocks = 0; segment < segments && blocks < MAX_BLOCKS; blocks++) {
        uint64_t block = heap->start + (segment << vm->segment_shift);
        uint8_t mark;
        struct code code;

        /* Asked first, so that no page past the last block is touched. */
        if (!remote_read(vm->host->remote, heap->segment_map + segment, &mark, 1))
            return false;
        if (mark == FREE_SEGMENT)
            return true;

        uint64_t length = hotspot_get(vm, block, l->block_length);

        if (!length || length > segments - segment)
            return false;
        if (describe(vm, block + l->block_header_size, &code) &&
            !adapter_keep(vm->host, &code, depth, time_ns))
            add_named(vm, code, now_ns());
        segment += length;
    }
    return segment == segments;
}

static bool hotspot_scan(void *self, enum scan_depth depth, int64_t time_ns)
{
    const struct hotspot *vm = self;
    bool whole = depth != SCAN_UNPROBED;

    for (size_t i = 0; i < vm->heap_count; i++) {
        bool only_stubs = vm->heap_count > 1 && vm->interpreter >= vm->heaps[i].start &&
                          vm->interpreter < vm->heaps[i].end;

        if (depth != SCAN_UNPROBED || only_stubs)
            whole &= walk_heap(vm, i, depth, time_ns);
    }
    return whole;
}

static void hotspot_reserved(void *self, uint64_t *start, uint64_t *end)
{
    const struct hotspot *vm = self;

    *start = vm->heaps[0].start;
    *end = vm->heaps[0].end;
    for (size_t i = 1; i < vm->heap_count; i++) {
        *start = MIN(*start, vm->heaps[i].start);
        *end = MAX(*end, vm->heaps[i].end);
    }
}

const struct runtime_ops hotspot_ops = {
    .name = "hotspot",
    .owner = &hotspot_owner,
    .guide = &hotspot_guide,
    .traits.names[WRAPPER_FUNCTION] =
        NAMES("AllocateHeap", "ReallocateHeap", "os::malloc", "os::realloc", "os::strdup"),
    .traits.own_heap = {CATEGORY_JAVA_HEAP,
                        "A Java heap grows towards -Xmx even without a leak; compare two "
                        "runs of `jcmd PID GC.class_histogram`."},
    .traits.names[MACHINE_MODULE] = NAMES("libjimage", "libjvm"),
    .traits.names[MACHINE_SERVICE] = NAMES("Unsafe_*"),
    .traits.names[RUNTIME_CATEGORY] = NAMES(CATEGORY_JAVA_HEAP),
    .traits.names[PLATFORM_FUNCTION] = NAMES("com.sun.*", "java.*", "javax.*", "jdk.*", "sun.*"),
    .open = hotspot_open,
    .close = free,
    .start = hotspot_start,
    .describe = hotspot_describe,
    .event = hotspot_event,
    .scan = hotspot_scan,
    .reserved = hotspot_reserved,
    .name_frame = hotspot_name_frame,
};
