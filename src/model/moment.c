#include "nmtbpf/model/moment.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/site_owner.h"

/* A sum, which shows the line of its largest part. */
struct tally {
    struct holding holding;
    int64_t largest_bytes;
};

typedef VEC(struct tally) tally_list;

uint64_t holding_key(const struct holding *holding)
{
    uint64_t key = hash_text(holding->owner && holding->mapped, holding->category);

    return frame_hash_function(frame_hash_function(key, holding->owner), holding->caller);
}

const struct frame *frame_in_brief(const struct frame *frame, struct arena *arena)
{
    if (!frame)
        return NULL;

    struct frame *brief = arena_copy(arena, frame, sizeof(*frame));

    brief->function = frame->function ? arena_strdup(arena, frame_text(frame).text) : NULL;
    brief->file = frame->file ? basename(frame->file) : NULL;
    return brief;
}

static int64_t most_of(const struct holding *holding)
{
    return holding->bytes + holding->margin_bytes;
}

static int largest_first(const void *left, const void *right)
{
    const struct tally *a = left, *b = right;

    return COMPARE(most_of(&b->holding), most_of(&a->holding));
}

/* Takes the list. */
static struct holdings keep_largest(tally_list *all, size_t most, struct arena *arena)
{
    size_t count = MIN(all->count, most);
    struct holding *items = arena_alloc(arena, count, sizeof(*items));
    struct holdings kept = {.items = items, .count = count};

    vec_sort(all, largest_first);
    for (size_t i = 0; i < count; i++) {
        items[i] = all->items[i].holding;
        items[i].owner = frame_in_brief(items[i].owner, arena);
        items[i].caller = frame_in_brief(items[i].caller, arena);
    }
    if (count < all->count)
        kept.unlisted_bytes = most_of(&all->items[count].holding);
    vec_free(all);
    return kept;
}

struct holdings report_largest_categories(const struct report *report, struct arena *arena)
{
    tally_list all = {0};

    vec_for_each (category, &report->categories) {
        const struct usage *usage = &category->usage;
        struct holding holding = {
            .category = category->name,
            .bytes = MAX(usage->resident_bytes, 0) + MAX(usage->swap_bytes, 0),
            .margin_bytes = MAX(usage->resident_margin_bytes, 0),
            .mapped = !starts_with(category->name, "Malloc ") &&
                      MAX(usage->malloc.live_bytes, 0) <= MAX(usage->resident_bytes, 0) / 2,
        };

        if (holding.bytes)
            vec_push(&all, (struct tally){.holding = holding});
    }
    return keep_largest(&all, MOMENT_MAX_CATEGORIES, arena);
}

/* Whoever needed a pool's new chunk need not be who fills it, so a pool has no caller. */
static struct holding holding_of(const struct report *report, const struct site *site)
{
    struct holding holding = {.category = site->category, .mapped = site->kind == SITE_MMAP};
    const struct frame *pool = site->frame_count ? site_maker(site).pool : NULL;
    struct site_owner owner = pool ? (struct site_owner){.frame = pool}
                                   : site_owner(report, site, site_responsible_frame(site));

    holding.owner = owner.frame;
    holding.caller = owner.client ?: owner.caller;
    holding.pool = pool;
    return holding;
}

static struct holding held_now(const struct report *report, const struct site *site)
{
    int64_t resident = MIN(site->resident_bytes, site->live_bytes);
    int64_t margin = MAX(site->resident_margin_bytes, 0);

    /* What came after the last scan of a process casts doubt on all its sites, but was counted. */
    if (report->target.exited && margin && resident >= site->live_bytes - margin) {
        resident = site->live_bytes;
        margin = 0;
    }
    if (site->resident_bytes == FIGURE_UNKNOWN)
        resident = site->kind == SITE_MALLOC ? site->live_bytes : 0;
    return (struct holding){.bytes = MAX(resident, 0),
                            .margin_bytes = MAX(margin, site->live_margin_bytes)};
}

static struct holdings join_sites(const struct report *report, bool at_peak, size_t most,
                                  struct arena *arena)
{
    struct table places = {0};
    tally_list all = {0};

    vec_for_each (site, &report->sites) {
        struct holding held = at_peak ? (struct holding){.bytes = MAX(site->at_peak_bytes, 0)}
                                      : held_now(report, site);

        /* Whoever ran when a runtime's heap needed another page need not be who fills it. */
        if (!most_of(&held) || !site->frame_count || site_is_runtime_heap(site))
            continue;

        struct holding holding = holding_of(report, site);
        uint64_t key = holding_key(&holding);
        size_t place = (size_t)table_get(&places, key);

        if (!place) {
            vec_push(&all, (struct tally){.holding = holding});
            table_put(&places, key, (void *)(place = all.count));
        }

        struct tally *tally = &all.items[place - 1];

        if (held.bytes > tally->largest_bytes) {
            tally->largest_bytes = held.bytes;
            tally->holding.owner = holding.owner;
            tally->holding.caller = holding.caller;
        }
        tally->holding.bytes += held.bytes;
        tally->holding.margin_bytes += held.margin_bytes;
    }
    table_release(&places);
    return keep_largest(&all, most, arena);
}

struct holdings report_largest_sites(const struct report *report, size_t most, struct arena *arena)
{
    return join_sites(report, false, most, arena);
}

struct holdings report_sites_at_peak(const struct report *report, size_t most, struct arena *arena)
{
    return join_sites(report, true, most, arena);
}
