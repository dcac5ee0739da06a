/* Sites are matched by what survives a rebuild and address randomisation: their category, and the
 * names of their functions from the responsible frame out to main. Lines and offsets move with
 * every edit, so an offset counts only for a frame that has no name, in a module whose build id is
 * the same in both reports. */
#include "nmtbpf/analysis/diff.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"

#define RUST_HASH_LENGTH 19 /* "::h" and 16 digits */

struct identity {
    uint64_t key, remainder; /* of the site, and of the rows that it would be folded into */
    bool kept_by_runtime;
    bool is_blurred; /* for want of offsets, it covers sites that folding told apart */
};

struct matcher {
    struct report_diff *diff;
    struct table unchanged_modules;  /* by the hash of the name */
    struct table indexes;            /* into diff->sites or diff->categories, plus 1 */
    VEC(struct identity) identities; /* of diff->sites */
};

/* The length of a function's name without the marks that compilers add to copies and to builds. */
static size_t stable_length(const char *name)
{
    static const char *const marks[] = {".isra",  ".constprop", ".part.",      ".cold",
                                        ".llvm.", ".lto_priv",  ".localalias", ".__uniq."};
    const char *clone = strchr(name, '[') ? strstr(name, " [clone ") : NULL;
    size_t length = clone ? (size_t)(clone - name) : strlen(name);

    for (const char *dot = name; (dot = memchr(dot, '.', name + length - dot)); dot++) {
        for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
            if (starts_with(dot, marks[i]))
                return dot - name;
        }
    }
    if (length > RUST_HASH_LENGTH) {
        const char *hash = name + length - RUST_HASH_LENGTH;

        if (starts_with(hash, "::h") && strspn(hash + 3, "0123456789abcdef") == 16)
            return hash - name;
    }
    return length;
}

uint64_t hash_function_name(uint64_t seed, const char *name)
{
    return hash_bytes(seed, name, stable_length(name));
}

/* The program itself may have been renamed between the runs: app-1.0, app-1.1. */
static uint64_t hash_owner(uint64_t seed, const struct report *report, const char *name)
{
    return hash_text(seed, name && strcmp(name, report->target.program) == 0 ? "" : name);
}

static void find_unchanged_modules(struct matcher *matcher)
{
    const struct report *before = matcher->diff->before, *after = matcher->diff->after;
    struct table builds = {0};

    vec_for_each (module, &before->modules) {
        if (module->build_id)
            table_put(&builds, hash_text(0, module->build_id), module);
    }
    vec_for_each (module, &after->modules) {
        if (module->build_id && table_get(&builds, hash_text(0, module->build_id)))
            table_put(&matcher->unchanged_modules, hash_owner(0, after, module->name), module);
    }
    table_release(&builds);
}

static uint64_t hash_frame(const struct matcher *matcher, uint64_t seed,
                           const struct report *report, const struct frame *frame,
                           struct identity *identity)
{
    if (frame->function)
        return hash_function_name(seed, frame->function);

    uint64_t module = hash_owner(0, report, frame->module);
    bool unchanged = !matcher->diff->before || table_get(&matcher->unchanged_modules, module);
    uint64_t place[] = {module, unchanged ? frame->offset : 0};

    identity->is_blurred |= !unchanged;
    return hash_bytes(seed, place, sizeof(place));
}

static struct identity identify(struct matcher *matcher, const struct report *report,
                                const struct site *site)
{
    /* A function's own blocks stay apart from the buffer that its printf made. */
    struct identity identity = {.kept_by_runtime = site_is_runtime_owned(site)};
    uint64_t hash = hash_owner(site->kind << 1 | identity.kept_by_runtime, report, site->category);
    size_t first = site_responsible_frame(site);

    identity.remainder = ~hash;
    for (size_t i = first; i < site->frame_count; i++) {
        const struct frame *frame = site->frames[i];

        /* Their names depend on which debug files a machine has. */
        if (i > first && module_is_runtime(frame->module))
            continue;
        hash = hash_frame(matcher, hash, report, frame, &identity);
        if (frame->function && strcmp(frame->function, "main") == 0)
            break;
    }
    identity.key = site_is_remainder(site) ? identity.remainder : hash;
    return identity;
}

/* The index that `key` has, which is `next` if it is new. */
static size_t index_of(struct matcher *matcher, uint64_t key, size_t next)
{
    size_t known = (size_t)table_get(&matcher->indexes, key);

    if (!known)
        table_put(&matcher->indexes, key, (void *)(next + 1));
    return known ? known - 1 : next;
}

/* A large report's frames are all over its memory, and waiting for each in turn is slow. */
static void prefetch_after(const struct site *site)
{
    for (size_t i = 0; i < site[2].frame_count; i++)
        __builtin_prefetch(site[2].frames[i]);
    for (size_t i = 0; i < site[1].frame_count; i++) {
        uintptr_t name = (uintptr_t)site[1].frames[i]->function;

        __builtin_prefetch((const void *)name);
        __builtin_prefetch((const void *)(name + CACHE_LINE_BYTES));
    }
}

static void add_sites(struct matcher *matcher, const struct report *report, bool is_after)
{
    struct report_diff *diff = matcher->diff;

    vec_for_each (site, &report->sites) {
        if (vec_last(&report->sites) - site >= 2)
            prefetch_after(site);

        struct identity identity = identify(matcher, report, site);
        size_t index = index_of(matcher, identity.key, diff->sites.count);

        if (index == diff->sites.count) {
            vec_push(&diff->sites, (struct site_change){
                                       .site = site, .kept_by_runtime = identity.kept_by_runtime});
            vec_push(&matcher->identities, identity);
        }

        struct site_change *change = &diff->sites.items[index];
        struct site_figures *sum = is_after ? &change->after : &change->before;
        struct site_figures own = site_figures_of(site);
        struct site_member member = {site, is_after, change->members};

        change->members = arena_copy(&diff->arena, &member, sizeof(member));
        /* The lines that are shown should be those of the site that holds most. */
        if (is_after && site->live_bytes >= sum->live_bytes)
            change->site = site;
        site_figures_add(sum, &own);
    }
}

static bool has_side(const struct site_change *change, bool is_after)
{
    for (const struct site_member *member = change->members; member; member = member->next) {
        if (member->is_after == is_after)
            return true;
    }
    return false;
}

/* The most of a change's sites that one report may have put in the rows of `remainder`. */
static struct site_figures most_hidden(const struct site_change *remainder, bool is_after,
                                       bool is_blurred, bool at_peak)
{
    struct site_figures most = {0};

    for (const struct site_member *row = remainder->members; row; row = row->next) {
        struct site_figures whole = site_figures_of(row->site);

        for (size_t i = 0; row->is_after == is_after && i < SITE_FIGURE_COUNT; i++)
            most.all[i] = is_blurred ? MAX(figure_add(most.all[i], whole.all[i]), most.all[i])
                                     : MAX(most.all[i], row->site->folded->most.all[i]);
    }
    return at_peak ? (struct site_figures){.live_bytes = most.at_peak_bytes} : most;
}

/* False if folding alone may explain the change. */
static bool allow_for_folding(struct report_diff *diff, struct site_change *change,
                              const struct site_change *remainder, bool is_blurred)
{
    struct site_figures margin = {0}, hidden[2] = {0};
    struct site_figures sides[] = {change->before, change->after};
    bool at_peak = diff->after->is_at_peak, is_exact = true, is_sure = false;

    for (int side = 0; side < 2; side++) {
        if (is_blurred || !has_side(change, side))
            hidden[side] = most_hidden(remainder, side, is_blurred, at_peak);
    }
    for (size_t i = 0; i < (at_peak ? 1 : SITE_FIGURE_COUNT); i++) {
        int64_t size = figure_magnitude(figure_subtract(sides[1].all[i], sides[0].all[i]));

        margin.all[i] = MAX(hidden[0].all[i], hidden[1].all[i]);
        is_exact &= !margin.all[i];
        is_sure |= size - size / 2 > margin.all[i];
        for (int side = 0; side < 2; side++) {
            if (hidden[side].all[i] && size - size / 2 <= margin.all[i])
                sides[side].all[i] = FIGURE_UNKNOWN;
        }
    }
    if (!is_exact && is_sure) {
        change->before = sides[0];
        change->after = sides[1];
        change->margin = arena_copy(&diff->arena, &margin, sizeof(margin));
    }
    return is_exact || is_sure;
}

static void settle_folded_sites(struct matcher *matcher)
{
    struct report_diff *diff = matcher->diff;
    size_t kept = 0;

    for (size_t i = 0; i < diff->sites.count; i++) {
        const struct identity *identity = &matcher->identities.items[i];
        size_t place = (size_t)table_get(&matcher->indexes, identity->remainder);
        struct site_change *change = &diff->sites.items[i];
        struct site_change *remainder = place ? &diff->sites.items[place - 1] : NULL;

        if (!remainder || !change->site->frame_count ||
            allow_for_folding(diff, change, remainder, identity->is_blurred))
            continue;
        site_figures_add(&remainder->before, &change->before);
        site_figures_add(&remainder->after, &change->after);
        change->site = NULL;
    }
    vec_for_each (change, &diff->sites) {
        if (change->site)
            diff->sites.items[kept++] = *change;
    }
    diff->sites.count = kept;
}

struct usage usage_of_absent_category(const struct report *report)
{
    int64_t figures[sizeof(struct usage) / sizeof(int64_t)];
    struct usage usage = {0};

    if (!report)
        return usage;
    memcpy(figures, &report->total, sizeof(figures));
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
        figures[i] = figures[i] == FIGURE_UNKNOWN ? FIGURE_UNKNOWN : 0;
    memcpy(&usage, figures, sizeof(usage));
    return usage;
}

static void add_categories(struct matcher *matcher, const struct report *report, bool is_after)
{
    struct report_diff *diff = matcher->diff;
    struct category_change absent = {.before = usage_of_absent_category(diff->before),
                                     .after = usage_of_absent_category(diff->after)};

    vec_for_each (category, &report->categories) {
        uint64_t key = hash_owner(0, report, category->name);
        size_t index = index_of(matcher, key, diff->categories.count);

        if (index == diff->categories.count)
            vec_push(&diff->categories, absent);

        struct category_change *change = &diff->categories.items[index];

        change->name = category->name;
        *(is_after ? &change->after : &change->before) = category->usage;
    }
}

static int64_t change_size(int64_t before, int64_t after)
{
    return figure_magnitude(figure_subtract(after, before));
}

static int64_t category_change_size(const struct category_change *change)
{
    return MAX(change_size(change->before.resident_bytes, change->after.resident_bytes),
               change_size(change->before.malloc.live_bytes, change->after.malloc.live_bytes));
}

static int largest_category_change_first(const void *left, const void *right)
{
    const struct category_change *a = left, *b = right;
    int order = COMPARE(category_change_size(b), category_change_size(a));

    if (!order)
        order = COMPARE(b->after.resident_bytes, a->after.resident_bytes);
    return order ? order : strcmp(a->name, b->name);
}

/* What a site holds. A mapping's live bytes may be a mere reservation. */
static int64_t held_change_size(const struct site_change *change)
{
    if (change->site->kind == SITE_MMAP)
        return change_size(change->before.resident_bytes, change->after.resident_bytes);
    return change_size(change->before.live_bytes, change->after.live_bytes);
}

static int largest_site_change_first(const void *left, const void *right)
{
    const struct site_change *a = left, *b = right;
    int order = COMPARE(held_change_size(b), held_change_size(a));

    if (!order)
        order = COMPARE(change_size(b->before.allocated_bytes, b->after.allocated_bytes),
                        change_size(a->before.allocated_bytes, a->after.allocated_bytes));
    return order;
}

void report_diff_init(struct report_diff *diff, const struct report *before,
                      const struct report *after)
{
    struct matcher matcher = {.diff = diff};

    *diff = (struct report_diff){.before = before, .after = after};
    if (before) {
        find_unchanged_modules(&matcher);
        add_categories(&matcher, before, false);
    }
    add_categories(&matcher, after, true);
    table_release(&matcher.indexes);
    if (before)
        add_sites(&matcher, before, false);
    add_sites(&matcher, after, true);
    if (before)
        settle_folded_sites(&matcher);
    vec_free(&matcher.identities);
    table_release(&matcher.indexes);
    table_release(&matcher.unchanged_modules);
    vec_sort(&diff->categories, largest_category_change_first);
    vec_sort(&diff->sites, largest_site_change_first);
    if (before && before->objects && after->objects)
        object_diff_init(&diff->objects, before->objects, after->objects);
}

void report_diff_release(struct report_diff *diff)
{
    vec_free(&diff->categories);
    vec_free(&diff->sites);
    object_diff_release(&diff->objects);
    arena_release(&diff->arena);
}

bool report_diff_is_tracked(const struct report_diff *diff)
{
    return !diff->before->heaps_alone && !diff->after->heaps_alone;
}
