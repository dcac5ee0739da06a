#include "nmtbpf/analysis/finding_log.h"

#include "nmtbpf/base/shared.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/site_owner.h"

/* A finding that is back within this time, or this part of its own, has only flickered. */
#define FLICKER_MS 10000
#define FLICKER_PART 4
#define MOST_SITES 256

/* Times in ms are since the start of the run, since the clock on the wall may be set. */
struct entry {
    uint64_t key;
    struct past_finding past;
    const uint64_t *site_ids; /* of a counted leak */
    size_t site_count;
    int64_t first_ms, ended_ms;
    bool is_current, was_current;
};

struct finding_log {
    struct shared shared;
    VEC(struct entry) entries; /* the current ones, and then the last to end first */
    struct arena arena;
};

static void destroy(void *self)
{
    struct finding_log *log = self;

    vec_free(&log->entries);
    arena_release(&log->arena);
    free(log);
}

static uint64_t key_of(const struct finding *finding)
{
    return finding->owner && finding->kind == FINDING_LEAK
               ? frame_hash_function(finding->kind, finding->owner)
               : hash_text(finding->kind, finding->category);
}

static struct entry *find_entry(const struct finding_log *log, uint64_t key, int64_t at_ms)
{
    vec_for_each (entry, &log->entries) {
        int64_t patience_ms = MAX(FLICKER_MS, (entry->ended_ms - entry->first_ms) / FLICKER_PART);

        if (entry->key == key && (entry->is_current || at_ms - entry->ended_ms <= patience_ms))
            return entry;
    }
    return NULL;
}

static void take_words(struct entry *entry, const struct finding *finding,
                       const struct report *report, struct arena *arena)
{
    bool is_counted = finding->kind == FINDING_LEAK && !report->estimated &&
                      finding->margin_bytes <= 0 && finding->site_count <= MOST_SITES;
    size_t count = is_counted ? finding->site_count : 0;
    uint64_t *ids = arena_alloc(arena, count, sizeof(*ids));

    for (size_t i = 0; i < count; i++)
        ids[i] = report->sites.items[finding->sites[i]].id;
    entry->site_ids = ids;
    entry->site_count = count;
    entry->past.bytes = finding->bytes;
    entry->past.largest_at = report->taken_at;
    entry->past.category = finding->category;
    entry->past.text = finding->text;
}

static void add_sighting(struct finding_log *log, const struct finding *finding,
                         const struct report *report, struct arena *scratch)
{
    struct entry *entry = find_entry(log, key_of(finding), report->duration_ms);

    if (!entry) {
        vec_push(&log->entries,
                 (struct entry){.key = key_of(finding),
                                .past = {.kind = finding->kind, .first_seen_at = report->taken_at},
                                .first_ms = report->duration_ms});
        entry = vec_last(&log->entries);
    }
    if (!entry->past.text || finding->bytes > entry->past.bytes)
        take_words(entry, finding, report, scratch);
    entry->past.last_seen_at = report->taken_at;
    entry->is_current = true;
}

/* Growth that gives way to a leak has not ended: its cause has been found. */
static bool is_explained(const struct entry *entry, const struct report *report)
{
    int64_t leaked = 0;

    if (entry->is_current || !entry->was_current || entry->past.kind != FINDING_GROWTH)
        return false;
    vec_for_each (finding, &report->findings) {
        if (finding->kind == FINDING_LEAK && finding->bytes_per_second > 0 &&
            (!entry->past.category ||
             (finding->category && strcmp(finding->category, entry->past.category) == 0)))
            leaked += finding->bytes;
    }
    return leaked > entry->past.bytes / 2;
}

static int last_to_end_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return COMPARE(b->is_current, a->is_current)
               ?: COMPARE(b->ended_ms, a->ended_ms)
                      ?: COMPARE(b->past.bytes, a->past.bytes) ?: COMPARE(a->key, b->key);
}

/* The latest half stay, and of the others the largest. */
static void drop_surplus(struct finding_log *log)
{
    struct entry *ended = log->entries.items;

    if (log->entries.count <= MOST_PAST_FINDINGS)
        return;
    while (ended < log->entries.items + log->entries.count && ended->is_current)
        ended++;
    while (log->entries.items + log->entries.count - ended > MOST_PAST_FINDINGS) {
        struct entry *last = vec_last(&log->entries), *least = last;

        for (struct entry *each = last; each >= ended + MOST_PAST_FINDINGS / 2; each--)
            least = each->past.bytes < least->past.bytes ? each : least;
        memmove(least, least + 1, (last - least) * sizeof(*least));
        log->entries.count--;
    }
}

const struct finding_log *finding_log_advance(const struct finding_log *log,
                                              const struct report *report)
{
    if (!report->findings.count && (!log || !log->entries.count || !log->entries.items->is_current))
        return shared_retain(log);

    struct finding_log *next = mem_alloc(1, sizeof(*next));
    struct arena scratch = {0};
    size_t kept = 0;

    next->shared = SHARED(destroy);
    for (size_t i = 0; log && i < log->entries.count; i++) {
        struct entry entry = log->entries.items[i];

        entry.ended_ms = entry.is_current ? report->duration_ms : entry.ended_ms;
        entry.was_current = entry.is_current;
        entry.is_current = false;
        vec_push(&next->entries, entry);
    }
    vec_for_each (finding, &report->findings)
        add_sighting(next, finding, report, &scratch);
    vec_for_each (entry, &next->entries) {
        if (!is_explained(entry, report))
            next->entries.items[kept++] = *entry;
    }
    next->entries.count = kept;
    vec_sort(&next->entries, last_to_end_first);
    drop_surplus(next);
    vec_for_each (entry, &next->entries) {
        entry->past.text = arena_strdup(&next->arena, entry->past.text);
        entry->past.category = arena_strdup(&next->arena, entry->past.category);
        entry->site_ids =
            arena_copy(&next->arena, entry->site_ids, entry->site_count * sizeof(uint64_t));
    }
    arena_release(&scratch);
    return next;
}

/* The report's own sites, by the ids of those of the findings that have ended. */
static struct table find_sites(const struct finding_log *log, const struct report *report)
{
    struct table wanted = {0}, found = {0};

    vec_for_each (entry, &log->entries) {
        for (size_t i = 0; !entry->is_current && !report->estimated && i < entry->site_count; i++)
            table_put(&wanted, entry->site_ids[i], entry);
    }
    for (size_t i = 0; wanted.count && i < report->sites.count; i++) {
        if (table_get(&wanted, report->sites.items[i].id))
            table_put(&found, report->sites.items[i].id, &report->sites.items[i]);
    }
    table_release(&wanted);
    return found;
}

static int64_t held_bytes(const struct entry *entry, const struct table *sites)
{
    int64_t bytes = entry->site_count ? 0 : FIGURE_UNKNOWN;

    for (size_t i = 0; i < entry->site_count; i++) {
        const struct site *site = table_get(sites, entry->site_ids[i]);

        bytes =
            figure_add(bytes, site ? figure_subtract(site->live_bytes, MAX(site->ended_bytes, 0))
                                   : FIGURE_UNKNOWN);
    }
    return bytes;
}

void report_add_past(struct report *report, const struct finding_log *log)
{
    const struct finding_log *now = finding_log_advance(log, report);

    if (!now)
        return;

    struct table sites = find_sites(now, report);

    vec_for_each (finding, &report->findings) {
        const struct entry *entry = find_entry(now, key_of(finding), report->duration_ms);

        finding->first_seen_at = entry ? entry->past.first_seen_at : 0;
    }
    vec_for_each (entry, &now->entries) {
        struct past_finding past = entry->past;

        if (entry->is_current)
            continue;
        past.text = arena_strdup(&report->arena, past.text);
        past.category = arena_strdup(&report->arena, past.category);
        past.held_bytes = held_bytes(entry, &sites);
        vec_push(&report->past_findings, past);
    }
    table_release(&sites);
    shared_release(now);
}
