/* Probes keep the code map current between scans, and scans put right what probes cannot see. */
#include "nmtbpf/runtime/runtime_set.h"

#include "adapter.h"
#include "nmtbpf/base/pacer.h"
#include "nmtbpf/model/jit_summary.h"

#include <inttypes.h>

#define GENERIC_SOURCE JIT_MAX_SOURCES
#define MAX_STACK_ENTRIES (1 << 20)
/* Scans get one part in this of a core, and so do searches for names. */
#define SCAN_PACE 100

enum adapter_state {
    ADAPTER_STARTING,
    ADAPTER_RUNNING,
    ADAPTER_REFUSED, /* its runtime is of a version that is not understood */
};

struct adapter {
    const struct runtime_ops *ops;
    void *self; /* NULL if it could not be opened */
    struct runtime_host host;
    char *module;
    uint64_t bias;
    struct jit_source extent;
    _Atomic enum adapter_state state;
    struct error refusal;
    uint64_t reserved_start, reserved_end;
    bool used;
    bool unprobed; /* some probe is missing, so scans do all the work */
    bool stale;    /* events were missed */
    struct pacer scans, searches;
    int64_t missed;
};

struct named_entry {
    size_t count;
    struct frame frames[];
};

struct runtime_set {
    const struct target *target;
    struct code_map code;
    struct adapter *adapters[JIT_MAX_SOURCES];
    _Atomic size_t count; /* rises once the new adapter is whole */
    bool by_instruction, has_mappings;
    struct table tokens, addresses; /* of struct named_entry */
    struct string_pool strings;
    struct arena entries;
};

static struct adapter *adapter_at(const struct runtime_set *set, size_t source)
{
    return source < set->count ? set->adapters[source] : NULL;
}

#define for_each_adapter(each, set)                                                                \
    for (struct adapter * (each) = adapter_at(set, 0); each;                                       \
         (each) = adapter_at(set, (each)->host.source + 1))

struct runtime_set *runtime_set_create(const struct target *target, bool by_instruction)
{
    struct runtime_set *set = mem_alloc(1, sizeof(*set));

    set->target = target;
    set->by_instruction = by_instruction;
    return set;
}

void runtime_set_stop(struct runtime_set *set)
{
    while (set->count) {
        struct adapter *adapter = set->adapters[--set->count];

        if (adapter->self)
            adapter->ops->close(adapter->self);
        remote_destroy(adapter->host.remote);
        free(adapter->module);
        free(adapter);
    }
}

void runtime_set_destroy(struct runtime_set *set)
{
    runtime_set_stop(set);
    code_map_release(&set->code);
    table_release(&set->tokens);
    table_release(&set->addresses);
    pool_release(&set->strings);
    arena_release(&set->entries);
    free(set);
}

const struct code_map *runtime_set_code(const struct runtime_set *set)
{
    return &set->code;
}

static bool start_adapter(struct adapter *adapter)
{
    const struct runtime_ops *ops = adapter->ops;

    remote_forget(adapter->host.remote);

    int rc = ops->start ? ops->start(adapter->self, &adapter->refusal) : 0;

    if (!rc && ops->reserved)
        ops->reserved(adapter->self, &adapter->reserved_start, &adapter->reserved_end);
    if (rc != -EAGAIN)
        adapter->state = rc ? ADAPTER_REFUSED : ADAPTER_RUNNING;
    return !rc;
}

/* False if no runtime recognises the module. */
static bool open_adapter(struct adapter *adapter, struct runtime_module module)
{
    int rc = -ENOENT;
    uint64_t start, end;

    for (size_t i = 0; rc == -ENOENT && runtime_registry[i]; i++) {
        adapter->ops = runtime_registry[i];
        if (adapter->ops->open)
            rc = adapter->ops->open(&adapter->host, &module, &adapter->self, &adapter->refusal);
    }
    if (rc == -ENOENT)
        return false;
    elf_file_extent(module.file, &start, &end);
    adapter->extent = (struct jit_source){.start = module.bias + start, .end = module.bias + end};
    adapter->host.remote = remote_create(adapter->host.target);
    adapter->module = mem_strdup(module.name);
    adapter->bias = module.bias;
    adapter->unprobed = module.probes_missing;
    adapter->state = rc ? ADAPTER_REFUSED : ADAPTER_STARTING;
    return true;
}

bool runtime_set_add_module(struct runtime_set *set, const struct runtime_module *module)
{
    /* A file's code may be in several mappings. */
    for_each_adapter (adapter, set)
        if (adapter->bias == module->bias && strcmp(adapter->module, module->name) == 0)
            return false;

    struct adapter *adapter = mem_alloc(1, sizeof(*adapter));

    adapter->host =
        (struct runtime_host){set->target, NULL, &set->code, set->count, set->by_instruction};
    adapter->scans = adapter->searches = (struct pacer){.one_part_in = SCAN_PACE};
    if (set->count == JIT_MAX_SOURCES || !open_adapter(adapter, *module)) {
        free(adapter);
        return false;
    }
    /* A runtime that is already running has its frames walked from the first probe on. */
    if (adapter->state == ADAPTER_STARTING)
        start_adapter(adapter);
    set->adapters[set->count] = adapter;
    set->count++;
    return adapter->state != ADAPTER_REFUSED;
}

bool runtime_set_is_starting(const struct runtime_set *set)
{
    for_each_adapter (adapter, set)
        if (adapter->state == ADAPTER_STARTING)
            return true;
    return false;
}

struct jit_layout runtime_set_layout(const struct runtime_set *set)
{
    struct jit_layout layout = {0};

    for_each_adapter (adapter, set) {
        layout.sources[adapter->host.source] = adapter->extent;
        if (adapter->self && adapter->ops->describe)
            adapter->ops->describe(adapter->self, adapter->state == ADAPTER_RUNNING, &layout);
    }
    return layout;
}

bool runtime_set_start(struct runtime_set *set)
{
    bool started = false;

    for_each_adapter (adapter, set)
        if (adapter->state == ADAPTER_STARTING)
            started |= start_adapter(adapter);
    return started;
}

/* Takes the frames, or failing those the name of the code at `pc`. */
static struct named_entry *name_entry(struct runtime_set *set, struct runtime_frames *found,
                                      uint64_t pc)
{
    const struct code *code = code_map_find(&set->code, pc - 1, 1);

    if (!found->frames.count)
        adapter_add_frame(found, code ? code->name : NULL, NULL, 0);

    size_t count = found->frames.count;
    struct named_entry *entry =
        arena_alloc(&set->entries, 1, sizeof(*entry) + count * sizeof(struct frame));

    vec_for_each (frame, &found->frames) {
        frame->offset = pc;
        entry->frames[entry->count++] = *frame;
    }
    vec_free(&found->frames);
    return entry;
}

static void name_token(struct runtime_set *set, const struct adapter *adapter,
                       const struct jit_event *event)
{
    struct runtime_frames found = {.strings = &set->strings};

    if (table_get(&set->tokens, event->object) || set->tokens.count >= MAX_STACK_ENTRIES)
        return;
    if (adapter->ops->name_frame)
        adapter->ops->name_frame(adapter->self, event, &found);
    table_put(&set->tokens, event->object, name_entry(set, &found, event->copy[JIT_FRAME_PC]));
}

void runtime_set_handle(struct runtime_set *set, const struct jit_event *events, size_t count)
{
    for_each_adapter (adapter, set)
        remote_forget(adapter->host.remote);
    for (size_t i = 0; i < count; i++) {
        const struct jit_event *event = &events[i];
        struct adapter *adapter = adapter_at(set, event->source);

        /* What comes before the start is found by the first scan. */
        if (!adapter || adapter->state != ADAPTER_RUNNING || !adapter->ops->event)
            continue;
        if (event->type == JIT_FRAME) {
            name_token(set, adapter, event);
        } else {
            adapter->used = true;
            adapter->missed += !adapter->ops->event(adapter->self, event);
        }
    }
}

void runtime_set_events_lost(struct runtime_set *set)
{
    for_each_adapter (adapter, set)
        adapter->stale = true;
}

static void charge_since(struct pacer *pacer, int64_t began_ns)
{
    int64_t now = now_ns();

    pacer_charge(pacer, now, now - began_ns);
}

static void scan(struct runtime_set *set, struct adapter *adapter, bool fresh)
{
    int64_t began = now_ns();
    uint64_t version = set->code.version;

    remote_forget(adapter->host.remote);
    if (!fresh && !pacer_is_due(&adapter->scans, began)) {
        adapter->ops->scan(adapter->self, SCAN_UNPROBED, began);
        return;
    }
    if (adapter->ops->scan(adapter->self,
                           adapter->stale || adapter->unprobed ? SCAN_ALL : SCAN_CHANGES, began)) {
        code_map_sweep(&set->code, adapter->host.source, began);
        adapter->stale = false;
    }
    adapter->used |= set->code.version != version;
    charge_since(&adapter->scans, began);
    /* Names were thrown away, and must be found before the map is written. */
    if (adapter->unprobed)
        adapter->searches = (struct pacer){.one_part_in = SCAN_PACE};
}

void runtime_set_scan(struct runtime_set *set, bool fresh)
{
    for_each_adapter (adapter, set)
        if (adapter->state == ADAPTER_RUNNING && adapter->ops->scan)
            scan(set, adapter, fresh);
}

void runtime_set_find_names(struct runtime_set *set, bool fresh)
{
    for_each_adapter (adapter, set) {
        int64_t began = now_ns();

        if (adapter->state != ADAPTER_RUNNING || !adapter->ops->find_names ||
            (!fresh && !pacer_is_due(&adapter->searches, began)))
            continue;
        remote_forget(adapter->host.remote);
        adapter->ops->find_names(adapter->self);
        charge_since(&adapter->searches, began);
        if (adapter->unprobed)
            charge_since(&adapter->scans, began);
    }
}

/* Room that a runtime has made for code, and may not have used yet. */
static bool is_room_of(const struct adapter *adapter, const struct jit_mapping *mapping)
{
    if (adapter->state != ADAPTER_RUNNING)
        return adapter->state == ADAPTER_STARTING;
    return (mapping->start >= adapter->reserved_start && mapping->start < adapter->reserved_end) ||
           (!mapping->resident && adapter->ops->scan &&
            (adapter->used || !adapter->ops->often_unused));
}

/* Freed code claims a mapping too, unless another module is known to have made that since. */
static bool is_accounted_for(const struct runtime_set *set, const struct jit_mapping *mapping)
{
    const struct code *code;

    for_each_adapter (adapter, set)
        if (is_room_of(adapter, mapping))
            return true;
    for (uint64_t at = mapping->start;
         at < mapping->end && (code = code_map_find(&set->code, at, mapping->end - at));
         at = code->start + code->size)
        if (code->source != GENERIC_SOURCE &&
            (!code->freed || !mapping->module ||
             strcmp(mapping->module, set->adapters[code->source]->module) == 0))
            return true;
    return false;
}

void runtime_set_mappings(struct runtime_set *set, const struct jit_mapping_list *list)
{
    struct runtime_host generic = {.code = &set->code, .source = GENERIC_SOURCE};
    int64_t now = now_ns();

    vec_for_each (mapping, &list->mappings) {
        struct name name = {0};

        if (is_accounted_for(set, mapping))
            continue;
        name_printf(&name, "JIT code of %s", mapping->module ? mapping->module : "unknown origin");
        adapter_add(&generic,
                    (struct code){.start = mapping->start,
                                  .size = mapping->end - mapping->start,
                                  .kind = CODE_MAPPING,
                                  .name = name.text},
                    now);
        set->has_mappings = true;
    }
    if (set->code.live[CODE_MAPPING].entries)
        code_map_sweep(&set->code, GENERIC_SOURCE, now);
}

bool runtime_set_knows(const struct runtime_set *set, uint64_t entry)
{
    const struct code *code = code_map_find(&set->code, entry - 1, 1);

    return table_get(&set->tokens, entry) || (code && code->kind != CODE_MAPPING);
}

size_t runtime_set_resolve(struct runtime_set *set, uint64_t entry, const struct frame **frames)
{
    static const struct frame unknown;
    struct named_entry *named = table_get(&set->tokens, entry);

    if (!(entry & JIT_FRAME_TOKEN)) {
        const struct code *code = code_map_find(&set->code, entry - 1, 1);
        uint64_t key = hash_text(entry, code ? code->name : NULL);

        named = table_get(&set->addresses, key);
        if (!named && set->addresses.count < MAX_STACK_ENTRIES) {
            named = name_entry(set, &(struct runtime_frames){.strings = &set->strings}, entry);
            table_put(&set->addresses, key, named);
        }
    }
    *frames = named ? named->frames : &unknown;
    return named ? named->count : 1;
}

static int compare_kinds(const void *left, const void *right)
{
    const struct jit_kind *a = left, *b = right;

    return a->code_bytes != b->code_bytes ? COMPARE(b->code_bytes, a->code_bytes)
                                          : strcmp(a->name, b->name);
}

static struct jit_summary *summarise(const struct code_map *code, const char *runtime,
                                     struct arena *arena)
{
    struct jit_summary *summary = arena_alloc(arena, 1, sizeof(*summary));
    struct jit_kind *kinds = arena_alloc(arena, CODE_KIND_COUNT, sizeof(*kinds));

    *summary = (struct jit_summary){.runtime = runtime, .kinds = kinds};
    for (int kind = 0; kind < CODE_KIND_COUNT; kind++) {
        const struct code_total *live = &code->live[kind];

        if (live->entries)
            kinds[summary->kind_count++] =
                (struct jit_kind){code_kind_name(kind), live->bytes, live->entries};
        summary->code_bytes += live->bytes;
        summary->entries += live->entries;
    }
    qsort(kinds, summary->kind_count, sizeof(*kinds), compare_kinds);
    return summary;
}

static void warn_about(const struct adapter *adapter, struct report *report)
{
    if (adapter->ops->warn)
        adapter->ops->warn(adapter->self, report);
    if (adapter->unprobed)
        report_warn(report,
                    "%s cannot be probed for new JIT code; scans find it later, and miss code that "
                    "lives briefly",
                    adapter->module);
    if (adapter->missed)
        report_warn(report,
                    "%" PRId64 " pieces of JIT code have no name: %s freed them before they could "
                    "be read, or described them in an unknown form",
                    adapter->missed, adapter->module);
}

/* Of several runtimes, one with a JIT has the summary to give. */
static int rank_of(const struct adapter *adapter)
{
    return 2 * !adapter->ops->often_unused + (adapter->ops->scan != NULL);
}

struct jit_summary *runtime_set_report(const struct runtime_set *set, struct report *report)
{
    const struct adapter *chief = NULL;
    const char *refused = NULL;

    for_each_adapter (adapter, set) {
        if (adapter->state == ADAPTER_REFUSED) {
            refused = adapter->ops->name;
            report_warn(report, "%s; %s", adapter->refusal.text,
                        adapter->ops->scan
                            ? "its code is only counted by mapping, without function names"
                            : "stacks have only native frames");
        }
        if (adapter->state != ADAPTER_RUNNING || (adapter->ops->often_unused && !adapter->used))
            continue;
        warn_about(adapter, report);
        if (!chief || rank_of(adapter) > rank_of(chief))
            chief = adapter;
    }
    if (set->code.dropped)
        report_warn(report, "%" PRId64 " pieces of JIT code are not counted: the limit is %d",
                    set->code.dropped, CODE_MAP_MAX_ENTRIES);
    report->target.runtime = chief ? chief->ops->name : refused;
    if (chief && !chief->ops->scan)
        chief = NULL;
    if (!chief && !set->has_mappings)
        return NULL;
    return summarise(&set->code, chief ? chief->ops->name : "generic", &report->arena);
}
