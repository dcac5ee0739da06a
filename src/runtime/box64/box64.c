/* box64 runs x86-64 programs on arm64, and publishes each translated block by storing its address
 * in a jump table. A stripped build still exports the assembly routines that do the storing.
 *
 * Its records change with nearly every release, and between releases. So no version number is
 * believed: a layout is taken once the blocks of the live process add up in it.
 *
 * A block runs on past the end of its function when the next one is near. It is cut there into
 * several entries, which lie side by side and share the block's identity. */
#include "../guest_names.h"
#include "block.h"
#include "cache.h"

#define MAX_LAYOUTS 16
/* One block that fits no layout may be half written. */
#define BLOCKS_TO_REFUSE 8

_Static_assert(BOX64_RECORD_BYTES <= JIT_COPY_WORDS * 8, "an event holds a record");

struct box64 {
    const struct runtime_host *host;
    const struct box64_layout *layout; /* NULL until there have been blocks */
    struct guest_names *names;
    struct box64_instructions instructions; /* of the block in hand */
    bool is_32_bit, is_refused;
};

/* Each takes the slot and then what to store in it. */
static const char *const storing_routines[] = {"arm64_lock_storeifref", "arm64_lock_store_dd",
                                               "arm64_lock_storeifref2"};

/* Written in assembly, they have no type in releases so far. */
static uint64_t find_routine(const struct runtime_module *module, const char *name)
{
    uint64_t address = adapter_symbol(module, name);

    return address ? address - module->bias : elf_file_find_label(module->file, name);
}

static void add_probes(struct runtime_module *module)
{
    if (adapter_symbol(module, "addJumpTableIfDefault64") &&
        adapter_symbol(module, "FreeDynarecMap")) {
        adapter_probe(module, "addJumpTableIfDefault64", JIT_OP_BOX64_LINK, 2, 0);
        adapter_probe(module, "FreeDynarecMap", JIT_OP_FREE, 1, 0);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(storing_routines); i++) {
        struct probe_request probe = {.family = RUNTIME_PROBE_FAMILY,
                                      .name = storing_routines[i],
                                      .vaddr = find_routine(module, storing_routines[i]),
                                      .op = JIT_OP_BOX64_LINK,
                                      .arguments = {2, 1}};

        if (probe.vaddr)
            module->probes[module->probe_count++] = probe;
    }
    /* Only the last is missing from some versions. */
    module->probes_missing = module->probe_count < ARRAY_SIZE(storing_routines) - 1;
}

static int box64_open(const struct runtime_host *host, struct runtime_module *module, void **self,
                      struct error *err)
{
    (void)err;
    if (!adapter_symbol(module, BOX64_MARKER) || !find_routine(module, *storing_routines))
        return -ENOENT;

    struct box64 *box = mem_alloc(1, sizeof(*box));

    *box = (struct box64){.host = host, .names = guest_names_create(host->target)};
    add_probes(module);
    *self = box;
    return 0;
}

static void box64_close(void *self)
{
    struct box64 *box = self;

    guest_names_destroy(box->names);
    vec_free(&box->instructions.list);
    free(box);
}

/* The entry after `piece` in its block, or NULL. */
static struct code *next_piece(const struct box64 *box, const struct code *piece)
{
    struct code *next = code_map_find(box->host->code, piece->start + piece->size, 1);

    return next && next->source == piece->source && next->identity == piece->identity ? next : NULL;
}

/* False unless all of the block is in the map. */
static bool keep_block(const struct box64 *box, const struct box64_block *block, int64_t time_ns)
{
    struct code *piece = code_map_find_object(box->host->code, block->allocation);
    uint64_t end = 0;

    for (; piece && piece->identity == block->identity; piece = next_piece(box, piece)) {
        code_map_keep(box->host->code, piece, time_ns);
        end = piece->start + piece->size;
    }
    return end == block->end;
}

static void add_piece(const struct box64 *box, const struct box64_block *block,
                      struct box64_instruction first, uint64_t end, int64_t since_ns)
{
    struct name name = {0};

    guest_names_add(box->names, first.guest_start, 0, &name);
    adapter_add(box->host,
                (struct code){.start = first.start,
                              .size = end - first.start,
                              .object = first.start == block->start ? block->allocation : 0,
                              .identity = block->identity,
                              .kind = CODE_BLOCK,
                              .name = name.text},
                since_ns);
}

/* Where the sizes of its instructions are gone, the block is one entry. */
static void add_block(struct box64 *box, const struct box64_block *block, int64_t made_ns,
                      int64_t since_ns)
{
    struct box64_instruction first = {block->guest_start, block->start};

    guest_names_refresh(box->names, made_ns);
    if (box64_block_instructions(box->host->remote, block, &box->instructions)) {
        first = box->instructions.list.items[0];

        uint64_t function_end = guest_names_function_end(box->names, first.guest_start);

        vec_for_each (next, &box->instructions.list) {
            uint64_t end = next->guest_start < function_end
                               ? function_end
                               : guest_names_function_end(box->names, next->guest_start);

            if (next->start == first.start || (end == function_end && !box->host->by_instruction))
                continue;
            add_piece(box, block, first, next->start, since_ns);
            first = *next;
            function_end = end;
        }
    }
    add_piece(box, block, first, block->end, since_ns);
}

struct vote {
    struct box64 *box;
    size_t blocks, fitting[MAX_LAYOUTS];
};

static void try_layouts(void *context, uint64_t stub, const void *record)
{
    struct vote *vote = context;
    struct box64_block block;
    uint64_t start;

    /* A block that is all stub shows too little. */
    memcpy(&start, record, sizeof(start));
    if (start == stub)
        return;
    vote->blocks++;
    for (size_t i = 0; i < MAX_LAYOUTS && box64_layouts[i].versions; i++)
        vote->fitting[i] +=
            box64_block_parse(&box64_layouts[i], record, &block) &&
            block.end == stub + BOX64_STUB_BYTES &&
            box64_block_instructions(vote->box->host->remote, &block, &vote->box->instructions);
}

/* box64 unmaps its blocks as it exits, which may be before its first event is read. The event's
 * copy of a record then has to do. */
static void try_layouts_on_copy(struct vote *vote, const void *record)
{
    struct box64_block block;

    vote->blocks = 1;
    for (size_t i = 0; i < MAX_LAYOUTS && box64_layouts[i].versions; i++)
        vote->fitting[i] =
            box64_block_parse(&box64_layouts[i], record, &block) && block.instruction_count;
}

/* `announced` is the record in an event, or NULL. Returns whether the layout is known. */
static bool choose_layout(struct box64 *box, const void *announced)
{
    struct vote vote = {.box = box};
    size_t best = 0;

    if (box->layout || box->is_refused)
        return box->layout;
    box64_search(box->host->target, box->host->remote, try_layouts, &vote);
    if (!vote.blocks && announced)
        try_layouts_on_copy(&vote, announced);
    for (size_t i = 1; i < MAX_LAYOUTS; i++)
        best = vote.fitting[i] > vote.fitting[best] ? i : best;
    if (vote.fitting[best] <= vote.blocks / 2) {
        box->is_refused = vote.blocks >= BLOCKS_TO_REFUSE;
        return false;
    }
    box->layout = &box64_layouts[best];
    box->is_32_bit = guest_names_is_32_bit(box->names);
    return true;
}

static bool box64_event(void *self, const struct jit_event *event)
{
    struct box64 *box = self;
    int64_t time_ns = (int64_t)event->time_ns;
    struct box64_block block;

    if (event->type == JIT_FREE) {
        struct code *piece = code_map_find_object(box->host->code, event->object);

        for (; piece; piece = next_piece(box, piece))
            code_map_free(box->host->code, piece, time_ns);
        return true;
    }
    if (!choose_layout(box, event->copy))
        return true;
    if (!box64_block_parse(box->layout, event->copy, &block))
        return false;

    /* A scan may have found what has since replaced this block. */
    const struct code *known = code_map_find(box->host->code, block.start, block.end - block.start);

    if (known && known->source == box->host->source && known->since_ns > time_ns)
        return true;
    /* A block is also stored again whenever the guest's code has been checked. */
    if (!keep_block(box, &block, time_ns))
        add_block(box, &block, time_ns, time_ns);
    return true;
}

struct scan {
    struct box64 *box;
    enum scan_depth depth;
    int64_t time_ns;
};

static void scan_block(void *context, uint64_t stub, const void *record)
{
    const struct scan *scan = context;
    struct box64_block block;

    if (box64_block_parse(scan->box->layout, record, &block) && block.live &&
        block.end == stub + BOX64_STUB_BYTES &&
        (scan->depth == SCAN_ALL || !keep_block(scan->box, &block, scan->time_ns)))
        add_block(scan->box, &block, scan->time_ns, scan->time_ns);
}

static bool box64_scan(void *self, enum scan_depth depth, int64_t time_ns)
{
    struct scan scan = {self, depth, time_ns};
    const struct runtime_host *host = scan.box->host;

    /* While the guest is surely there. */
    if (!scan.box->layout)
        guest_names_refresh(scan.box->names, time_ns);
    return depth != SCAN_UNPROBED && choose_layout(scan.box, NULL) &&
           box64_search(host->target, host->remote, scan_block, &scan);
}

static void box64_warn(const void *self, struct report *report)
{
    const struct box64 *box = self;

    if (box->is_refused)
        report_warn(report, "this box64 lays out its blocks unlike any version that nmtbpf "
                            "understands (0.3.2 to 0.4.4); its code is only counted by mapping, "
                            "without function names");
    if (box->is_32_bit)
        report_warn(report, "box64 gives a 32-bit guest some blocks from a heap of its own, which "
                            "is not traced: the malloc figures leave those out");
}

const struct runtime_ops box64_ops = {
    .name = "box64",
    .owner = &box64_cache_owner,
    .traits.exempt.marker = BOX64_MARKER,
    .open = box64_open,
    .close = box64_close,
    .warn = box64_warn,
    .event = box64_event,
    .scan = box64_scan,
};
