#include "nmtbpf/account/ended.h"

#include "nmtbpf/analysis/config.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/objects.h"

#include <inttypes.h>

struct record {
    int64_t figure;
    const struct report *holder;
};

struct ended_children {
    VEC(struct report *) kept;
    /* The highest of each figure that a limit can name, among the kept children of one likeness. */
    struct table records;
    struct table commands; /* a set, of the kept children's */
    struct arena arena;
    struct folded_children folded;
    int64_t unlike_any;
};

struct ended_children *ended_children_create(void)
{
    return mem_alloc(1, sizeof(struct ended_children));
}

void ended_children_destroy(struct ended_children *ended)
{
    vec_for_each (child, &ended->kept)
        report_release(*child);
    vec_free(&ended->kept);
    table_release(&ended->records);
    table_release(&ended->commands);
    arena_release(&ended->arena);
    free(ended);
}

/* Equal for runs of one program that ended alike. */
static uint64_t kind_of(const struct report *child)
{
    const int64_t facts[] = {child->complete,
                             child->estimated,
                             child->target.allocator_traced,
                             child->target.exit_code,
                             child->target.signal,
                             child->total.malloc.lost_count,
                             child->objects ? child->objects->unreachable.uncertain_bytes : 0};

    return hash_bytes(hash_text(0, child->target.program), facts, sizeof(facts));
}

/* And that left the same at the same sites. */
static uint64_t likeness(const struct report *child)
{
    uint64_t sum = kind_of(child);

    vec_for_each (site, &child->sites) {
        const int64_t left[] = {site->live_bytes, site->live_count, site->lost_bytes, site->stack};
        uint64_t hash = hash_bytes(hash_text(0, site->category), left, sizeof(left));

        for (size_t i = 0; i < site->frame_count; i++) {
            const struct frame *frame = site->frames[i];

            hash = hash_text(hash_text(hash, frame->function), frame->module);
        }
        sum += site->kind == SITE_MALLOC && site->live_count ? hash : 0;
    }
    return sum;
}

/* Whether any figure is a record. With `keep`, those become records, which it holds. */
static bool beats_records(struct ended_children *ended, uint64_t key, const struct usage *usage,
                          const struct report *keep)
{
    bool beats = false;

    for (const struct limit_key *limit = limit_keys; limit->name; limit++) {
        struct record own = {.figure =
                                 *(const int64_t *)((const char *)usage + limit->usage_offset),
                             .holder = keep};
        struct record *record = table_get(&ended->records, hash_text(key, limit->name));

        if (record && own.figure <= record->figure)
            continue;
        beats = true;
        if (keep && record)
            *record = own;
        else if (keep)
            table_put(&ended->records, hash_text(key, limit->name),
                      arena_copy(&ended->arena, &own, sizeof(own)));
    }
    return beats;
}

static bool stands_out(struct ended_children *ended, const struct report *child, uint64_t key,
                       bool is_kept)
{
    const struct report *keep = is_kept ? child : NULL;
    bool beats = beats_records(ended, key, &child->total, keep);

    vec_for_each (category, &child->categories)
        beats |= beats_records(ended, hash_text(key, category->name), &category->usage, keep);
    return beats;
}

static void fold(struct folded_children *folded, const struct usage *usage)
{
    folded->count++;
    folded->malloc_allocated_bytes += MAX(usage->malloc.allocated_bytes, 0);
    folded->malloc_allocated_count += MAX(usage->malloc.allocated_count, 0);
    folded->malloc_live_bytes += MAX(usage->malloc.live_bytes, 0);
    folded->peak_resident_bytes = MAX(folded->peak_resident_bytes, usage->peak_resident_bytes);
}

void ended_children_add(struct ended_children *ended, struct report *child)
{
    bool has_room = ended->kept.count < ENDED_MOST_KEPT;
    bool is_unlike = stands_out(ended, child, likeness(child), has_room);
    uint64_t command = hash_text(hash_text(0, child->target.directory), child->target.command);
    size_t always_kept =
        table_get(&ended->commands, command) ? ENDED_ALWAYS_KEPT : ENDED_KEPT_AS_TESTS;

    if (!child->target.exited || ended->kept.count < always_kept || (is_unlike && has_room)) {
        table_put(&ended->commands, command, child);
        vec_push(&ended->kept, child);
        return;
    }
    ended->unlike_any += is_unlike;
    fold(&ended->folded, &child->total);
    report_release(child);
}

void ended_children_add_worker(struct ended_children *ended, struct report *worker)
{
    struct table holders = {0};
    size_t kept = 0;

    if (ended->kept.count >= ENDED_MOST_KEPT) {
        ended_children_add(ended, worker);
        return;
    }
    vec_push(&ended->kept, worker);
    /* The others are alive, and have been let go at the end of the run. */
    if (!worker->target.exited)
        return;
    stands_out(ended, worker, kind_of(worker), true);
    table_for_each (slot, &ended->records)
        table_put(&holders, (uintptr_t)((const struct record *)slot->value)->holder, slot->value);
    for (size_t i = 0; i < ended->kept.count; i++) {
        struct report *each = ended->kept.items[i];

        if (i + ENDED_LATEST_WORKERS >= ended->kept.count || !each->target.exited ||
            table_get(&holders, (uintptr_t)each)) {
            ended->kept.items[kept++] = each;
        } else {
            fold(&ended->folded, &each->total);
            report_release(each);
        }
    }
    ended->kept.count = kept;
    table_release(&holders);
}

void ended_children_report(const struct ended_children *ended, struct report *report)
{
    vec_for_each (child, &ended->kept)
        vec_push(&report->children, report_retain(*child));
    if (!ended->folded.count)
        return;
    report->folded_children = arena_copy(&report->arena, &ended->folded, sizeof(ended->folded));
    report_warn(report, "%" PRId64 " more children have ended, and are only counted",
                ended->folded.count);
    report_add_loss(report, "child_not_kept", ended->unlike_any);
}
