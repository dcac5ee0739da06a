/* A process's sites as a report shows them. Naming is the slow part, so it happens once for each
 * site, and only when something will show the names. */
#include "internal.h"

_Static_assert((int)WALK_BROKEN == (int)STACK_BROKEN && (int)WALK_DROPPED == (int)STACK_DROPPED,
               "one order");

struct named_stack {
    const struct frame **frames; /* NULL until it has been named */
    size_t count;
};

/* Sites are named in the order of their ids, so a page at a time they stay in the cache. */
struct named_page {
    struct named_stack stacks[SITE_SLOT_MASK + 1];
};

/* A site's part of the mapping table. */
struct mapped_share {
    int64_t bytes, count;
    double age_ms_sum;
    int64_t last_made_ns;
};

struct site_listing {
    struct process *process;
    struct report *report;
    struct table shares; /* from a site's key to struct mapped_share */
    struct arena arena;
    uint64_t block_clock_ms;
};

static void sum_mappings(struct site_listing *listing, const struct mapping_list *mappings)
{
    int64_t now = now_ns();

    vec_for_each (mapping, &mappings->mappings) {
        if (!mapping->site)
            continue;

        struct mapped_share *share = table_get(&listing->shares, mapping->site);

        if (!share) {
            share = arena_alloc(&listing->arena, 1, sizeof(*share));
            table_put(&listing->shares, mapping->site, share);
        }
        share->bytes += (int64_t)(mapping->end - mapping->start);
        /* The pieces of one call's mapping count as one. */
        if (share->last_made_ns != mapping->made_ns) {
            share->last_made_ns = mapping->made_ns;
            share->count++;
            share->age_ms_sum += (double)(now - mapping->made_ns) / 1e6;
        }
    }
}

static void fill_mapping_site(const struct site_listing *listing, struct site *site)
{
    const struct mapped_share *share = table_get(&listing->shares, site->id);

    if (!share)
        return;
    site->live_bytes = share->bytes;
    site->live_count = share->count;
    site->mean_age_ms = (int64_t)(share->age_ms_sum / (double)share->count);
}

static void fill_malloc_site(const struct site_listing *listing,
                             const struct site_counters *counters, struct site *site)
{
    /* The counters are copied while they change, so a free may be in and its allocation not. */
    site->live_bytes = MAX((int64_t)(counters->allocated_bytes - counters->freed_bytes), 0);
    site->live_count = MAX((int64_t)(counters->allocated_count - counters->freed_count), 0);
    if (site->live_count && listing->block_clock_ms <= UINT32_MAX) {
        uint64_t born = counters->born_ms_sum / site->live_count;

        site->mean_age_ms = (int64_t)(listing->block_clock_ms - MIN(born, listing->block_clock_ms));
    }
}

static int64_t resident_bytes(const struct residency *residency, const struct site *site)
{
    if (!residency)
        return FIGURE_UNKNOWN;

    const struct site_residency *measured = table_get(&residency->sites, site->id);
    int64_t small = site->kind == SITE_MALLOC ? site->live_bytes : 0;

    if (measured)
        small = MAX(small - measured->large_bytes, 0);
    return MIN((int64_t)((double)small * residency->small_share) +
                   (measured ? measured->resident : 0),
               site->live_bytes);
}

static void add_site(void *context, uint64_t key, const struct site_counters *counters)
{
    struct site_listing *listing = context;
    const char *category = categories_name(listing->process->categories, counters->category);
    struct site site = {
        .id = key,
        .category = category ? category : CATEGORY_UNKNOWN,
        .kind = counters->is_mapping ? SITE_MMAP : SITE_MALLOC,
        .stack = (enum stack_state)counters->end,
        .allocated_bytes = (int64_t)counters->allocated_bytes,
        .allocated_count = (int64_t)counters->allocated_count,
        .mean_age_ms = FIGURE_UNKNOWN,
    };

    if (!site.allocated_count)
        return; /* its calls failed, or the first is still under way */
    if (counters->is_mapping)
        fill_mapping_site(listing, &site);
    else
        fill_malloc_site(listing, counters, &site);
    site.resident_bytes = resident_bytes(listing->process->residency, &site);
    vec_push(&listing->report->sites, site);
}

void site_list_fill(struct process *process, const struct mapping_list *mappings,
                    struct report *report)
{
    struct probes *probes = process->tracker->probes;
    struct site_listing listing = {process, report, .block_clock_ms = probes_now_ms(probes)};

    sum_mappings(&listing, mappings);
    vec_reserve(&report->sites, probes_site_numbers(&process->bpf));

    int rc = probes_for_each_site(probes, &process->bpf, add_site, &listing);

    if (rc) {
        report_add_loss(report, "sites_unreadable", 1);
        report_warn(report, "cannot read the table of sites: %s", strerror(-rc));
    }
    table_release(&listing.shares);
    arena_release(&listing.arena);
}

/* BPF stores an absolute address for a library that it met before its tables were loaded. */
static uint64_t relative_to_module(struct process *process, uint64_t address)
{
    uint64_t entry = address;

    pthread_mutex_lock(&process->tracker->lock);
    vec_for_each (code, &process->code) {
        if (code->module && address > code->start && address <= code->end)
            entry = (uint64_t)code->module->id << FRAME_MODULE_SHIFT | (address - code->bias);
    }
    pthread_mutex_unlock(&process->tracker->lock);
    return entry;
}

static size_t resolve_outside_files(struct process *process, uint64_t entry,
                                    const struct frame **frames)
{
    bool named;
    size_t count = jit_watch_resolve(process->jit, entry, frames, &named);
    const struct frame *listed = named ? NULL : perf_names_find(process->perf_names, entry);

    if (!listed)
        return count;
    *frames = listed;
    return 1;
}

static size_t resolve(struct process *process, uint64_t entry, const struct frame **frames)
{
    if (!(entry >> FRAME_MODULE_SHIFT))
        entry = relative_to_module(process, entry);

    uint64_t id = entry >> FRAME_MODULE_SHIFT;
    const struct module *module =
        id <= PROBES_MAX_MODULES ? process->tracker->modules.by_id[id] : NULL;

    if (!module)
        return resolve_outside_files(process, entry, frames);
    return symbolizer_resolve(module->symbolizer, entry & FRAME_ADDRESS_MASK, frames);
}

static struct named_stack name_stack(struct process *process, uint64_t site)
{
    uint64_t entries[MAX_FRAMES];
    size_t entry_count = probes_take_stack(process->tracker->probes, site, entries);
    VEC(const struct frame *) all = {0};

    for (size_t i = 0; i < entry_count; i++) {
        const struct frame *frames;
        size_t count = resolve(process, entries[i], &frames);

        for (size_t inner = 0; inner < count; inner++)
            vec_push(&all, &frames[inner]);
    }

    struct named_stack stack = {.frames = arena_alloc(&process->tracker->stack_arena,
                                                      MAX(all.count, 1), sizeof(*all.items))};

    vec_for_each (frame, &all)
        stack.frames[stack.count++] = *frame;
    vec_free(&all);
    return stack;
}

void site_list_name(struct site *site, void *context)
{
    struct process *process = context;
    struct named_page *page = table_get(&process->stacks, site->id & ~SITE_SLOT_MASK);

    if (!page) {
        page = arena_alloc(&process->tracker->stack_arena, 1, sizeof(*page));
        table_put(&process->stacks, site->id & ~SITE_SLOT_MASK, page);
    }

    struct named_stack *stack = &page->stacks[site->id & SITE_SLOT_MASK];

    if (!stack->frames)
        *stack = name_stack(process, site->id);
    site->frames = stack->frames;
    site->frame_count = stack->count;
}
