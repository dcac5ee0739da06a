/* Probes keep the code map current between scans, and scans put right what probes cannot see. */
#include "nmtbpf/runtime/runtime_set.h"

#include "adapter.h"
#include "nmtbpf/model/jit_summary.h"

#include <inttypes.h>

#define GENERIC_SOURCE JIT_MAX_SOURCES
#define MAX_STACK_ENTRIES (1 << 20)
/* The pause after a scan, in multiples of what it took: at most 1% of a core goes on them. */
#define SCAN_PAUSE_FACTOR 100

struct adapter {
    const struct runtime_ops *ops;
    void *self; /* NULL once it has given up */
    struct runtime_host host;
    const char *module;
    uint64_t bias;
    bool started, used;
    bool unprobed; /* some probe is missing, so scans do all the work */
    bool stale;    /* events were missed */
    int64_t next_scan_ns, next_search_ns, missed;
};

struct named_entry {
    size_t count;
    struct frame frames[];
};

struct runtime_set {
    const struct target *target;
    struct remote *remote; /* NULL until there is an adapter */
    struct code_map code;
    struct adapter adapters[JIT_MAX_SOURCES];
    size_t count;
    struct jit_layout layout;
    bool by_instruction, layout_changed, has_mappings;
    uint64_t reserved_start, reserved_end;
    const char *refused; /* a runtime of a version that is not understood */
    const char *refusal;
    struct table tokens, addresses; /* of struct named_entry */
    struct frame_store *store;
};

#define for_each_adapter(adapter, set)                                                             \
    for (__typeof__(*(set)->adapters) *(adapter) = (set)->adapters;                                \
         (adapter) < (set)->adapters + (set)->count; (adapter)++)

struct runtime_set *runtime_set_create(const struct target *target, struct frame_store *store)
{
    struct runtime_set *set = mem_alloc(1, sizeof(*set));

    set->target = target;
    set->store = store;
    return set;
}

void runtime_set_destroy(struct runtime_set *set)
{
    if (!set)
        return;
    for_each_adapter (adapter, set)
        if (adapter->self)
            adapter->ops->close(adapter->self);
    remote_destroy(set->remote);
    code_map_release(&set->code);
    table_release(&set->tokens);
    table_release(&set->addresses);
    free(set);
}

void runtime_set_by_instruction(struct runtime_set *set, bool wanted)
{
    set->by_instruction = wanted;
}

const struct code_map *runtime_set_code(const struct runtime_set *set)
{
    return &set->code;
}

static void refuse(struct runtime_set *set, const struct runtime_ops *ops, const struct error *why)
{
    set->refused = ops->name;
    set->refusal = pool_intern(&set->store->strings, why->text);
}

static void add_adapter(struct runtime_set *set, const struct runtime_module *module,
                        const char *name, bool probed)
{
    struct adapter *adapter = &set->adapters[set->count];
    uint64_t start, end;

    if (!set->remote)
        set->remote = remote_create(set->target);
    adapter->host.remote = set->remote;
    adapter->module = pool_intern(&set->store->strings, name);
    adapter->bias = module->bias;
    adapter->unprobed = module->probes_missing || !probed;
    elf_file_extent(module->file, &start, &end);
    set->layout.sources[set->count++] =
        (struct jit_source){.start = module->bias + start, .end = module->bias + end};
    set->layout_changed = true;
}

struct runtime_tags runtime_set_add_module(struct runtime_set *set, struct elf_file *file,
                                           uint64_t bias, const char *name, bool probed)
{
    struct runtime_tags tags = {0};
    int rc = -ENOENT;

    /* A file's code may be in several mappings. */
    for_each_adapter (adapter, set)
        if (adapter->bias == bias && strcmp(adapter->module, name) == 0)
            return tags;
    for (size_t i = 0; rc == -ENOENT && runtime_registry[i] && set->count < JIT_MAX_SOURCES; i++) {
        struct adapter *adapter = &set->adapters[set->count];
        struct runtime_module module = {.file = file, .bias = bias};
        struct error why;

        if (!runtime_registry[i]->open)
            continue;
        *adapter = (struct adapter){.ops = runtime_registry[i],
                                    .host = {set->target, NULL, &set->code, set->count,
                                             &set->store->strings, set->by_instruction}};
        rc = adapter->ops->open(&adapter->host, &module, &adapter->self, &why);
        if (!rc)
            add_adapter(set, &module, name, probed);
        else if (rc != -ENOENT)
            refuse(set, adapter->ops, &why);
        for (; !rc && tags.count < module.tag_count; tags.count++)
            tags.names[tags.count] = module.tags[tags.count];
    }
    return tags;
}

void runtime_set_tag_categories(struct runtime_set *set, const uint16_t ids[RUNTIME_MAX_TAGS])
{
    memcpy(set->layout.tag_categories, ids, sizeof(set->layout.tag_categories));
    set->layout_changed = true;
}

bool runtime_set_has_adapters(const struct runtime_set *set)
{
    return set->count != 0;
}

bool runtime_set_is_starting(const struct runtime_set *set)
{
    for_each_adapter (adapter, set)
        if (adapter->self && !adapter->started)
            return true;
    return false;
}

const struct jit_layout *runtime_set_start(struct runtime_set *set)
{
    bool changed = set->layout_changed;

    for_each_adapter (adapter, set) {
        const struct runtime_ops *ops = adapter->ops;
        struct error why;

        if (!adapter->self || adapter->started)
            continue;
        remote_forget(set->remote);

        int rc = ops->start ? ops->start(adapter->self, &set->layout, &why) : 0;

        adapter->started = rc == 0;
        changed |= adapter->started;
        if (rc == 0 && ops->reserved)
            ops->reserved(adapter->self, &set->reserved_start, &set->reserved_end);
        if (rc && rc != -EAGAIN) {
            refuse(set, ops, &why);
            ops->close(adapter->self);
            adapter->self = NULL;
        }
    }
    set->layout_changed = false;
    return changed ? &set->layout : NULL;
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
        arena_alloc(&set->store->arena, 1, sizeof(*entry) + count * sizeof(struct frame));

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
    struct runtime_frames found = {.strings = &set->store->strings};

    if (table_get(&set->tokens, event->object) || set->tokens.count >= MAX_STACK_ENTRIES)
        return;
    if (adapter->ops->name_frame)
        adapter->ops->name_frame(adapter->self, event, &found);
    table_put(&set->tokens, event->object, name_entry(set, &found, event->copy[JIT_FRAME_PC]));
}

void runtime_set_handle(struct runtime_set *set, const struct jit_event *events, size_t count)
{
    if (set->remote)
        remote_forget(set->remote);
    for (size_t i = 0; i < count; i++) {
        const struct jit_event *event = &events[i];
        struct adapter *adapter = event->source < set->count ? &set->adapters[event->source] : NULL;

        /* What comes before the start is found by the first scan. */
        if (!adapter || !adapter->started || !adapter->ops->event)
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

static int64_t pause_after(int64_t began_ns)
{
    int64_t now = now_ns();

    return now + (now - began_ns) * SCAN_PAUSE_FACTOR;
}

static void scan(struct runtime_set *set, struct adapter *adapter, bool fresh)
{
    int64_t began = now_ns();
    uint64_t version = set->code.version;

    remote_forget(set->remote);
    if (!fresh && began < adapter->next_scan_ns) {
        adapter->ops->scan(adapter->self, SCAN_UNPROBED, began);
        return;
    }
    if (adapter->ops->scan(adapter->self,
                           adapter->stale || adapter->unprobed ? SCAN_ALL : SCAN_CHANGES, began)) {
        code_map_sweep(&set->code, adapter->host.source, began);
        adapter->stale = false;
    }
    adapter->used |= set->code.version != version;
    adapter->next_scan_ns = pause_after(began);
    /* Names were thrown away, and must be found before the map is written. */
    if (adapter->unprobed)
        adapter->next_search_ns = 0;
}

void runtime_set_scan(struct runtime_set *set, bool fresh)
{
    for_each_adapter (adapter, set)
        if (adapter->started && adapter->ops->scan)
            scan(set, adapter, fresh);
}

void runtime_set_find_names(struct runtime_set *set, bool fresh)
{
    for_each_adapter (adapter, set) {
        int64_t began = now_ns();

        if (!adapter->started || !adapter->ops->find_names ||
            (!fresh && began < adapter->next_search_ns))
            continue;
        remote_forget(set->remote);
        adapter->ops->find_names(adapter->self);
        adapter->next_search_ns = pause_after(began);
        if (adapter->unprobed)
            adapter->next_scan_ns = MAX(adapter->next_scan_ns, adapter->next_search_ns);
    }
}

static bool has_adapter_at_work(const struct runtime_set *set)
{
    for_each_adapter (adapter, set)
        if (adapter->self && adapter->ops->scan && (adapter->used || !adapter->ops->often_unused))
            return true;
    return false;
}

/* Freed code claims a mapping too, unless another module is known to have made that since. */
static bool is_accounted_for(const struct runtime_set *set, const struct jit_mapping *mapping)
{
    const struct code *code;

    if ((mapping->start >= set->reserved_start && mapping->start < set->reserved_end) ||
        (!mapping->resident && has_adapter_at_work(set)))
        return true;
    for (uint64_t at = mapping->start;
         at < mapping->end && (code = code_map_find(&set->code, at, mapping->end - at));
         at = code->start + code->size)
        if (code->source != GENERIC_SOURCE &&
            (!code->freed || !mapping->module ||
             strcmp(mapping->module, set->adapters[code->source].module) == 0))
            return true;
    /* Room that a runtime has made for code, and not used yet. */
    for_each_adapter (adapter, set)
        if (adapter->self && !adapter->started)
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
            named =
                name_entry(set, &(struct runtime_frames){.strings = &set->store->strings}, entry);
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

struct jit_summary *runtime_set_report(const struct runtime_set *set, struct report *report)
{
    const struct adapter *chief = NULL;

    if (set->refusal)
        report_warn(report, "%s; its code is only counted by mapping, without function names",
                    set->refusal);
    for_each_adapter (adapter, set) {
        if (!adapter->started || (adapter->ops->often_unused && !adapter->used))
            continue;
        warn_about(adapter, report);
        if (!chief || (chief->ops->often_unused && !adapter->ops->often_unused))
            chief = adapter;
    }
    if (set->code.dropped)
        report_warn(report, "%" PRId64 " pieces of JIT code are not counted: the limit is %d",
                    set->code.dropped, CODE_MAP_MAX_ENTRIES);
    report->target.runtime = chief ? chief->ops->name : set->refused;
    if (chief && !chief->ops->scan)
        chief = NULL;
    if (!chief && !set->has_mappings)
        return NULL;
    return summarise(&set->code, chief ? chief->ops->name : "generic", &report->arena);
}
