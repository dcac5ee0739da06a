/* A timeline's points, and the rows that moved most. */
#include "events.h"
#include "nmtbpf/base/table.h"

struct candidate {
    const struct holding *holding; /* its latest */
    int64_t least, most;
    size_t count;             /* of the points that list it */
    int64_t *bytes, *margins; /* once it has been chosen */
};

typedef VEC(struct candidate *) candidate_list;

static int64_t movement(const struct candidate *candidate)
{
    return candidate->most - candidate->least;
}

static int most_moved_first(const void *left, const void *right)
{
    const struct candidate *a = *(struct candidate *const *)left;
    const struct candidate *b = *(struct candidate *const *)right;

    return COMPARE(movement(b), movement(a)) ?: COMPARE(b->most, a->most);
}

static const struct holdings *list_of(const struct recorded *snapshot, bool of_sites)
{
    return of_sites ? &snapshot->moment.sites : &snapshot->moment.categories;
}

static struct timeline_row row_of(const struct candidate *chosen, struct arena *arena)
{
    const struct holding *holding = chosen->holding;
    const struct frame *frames[] = {holding->owner, holding->caller};
    struct site site = {.category = holding->category,
                        .kind = holding->mapped ? SITE_MMAP : SITE_MALLOC,
                        .stack = STACK_TRUNCATED,
                        .frames = arena_copy(arena, frames, sizeof(frames)),
                        .frame_count = !holding->owner   ? 0
                                       : holding->caller ? 2
                                                         : 1};

    return (struct timeline_row){.category = holding->category,
                                 .site = arena_copy(arena, &site, sizeof(site)),
                                 .bytes = chosen->bytes,
                                 .margin_bytes = chosen->margins};
}

/* `each` gets the candidate of every holding of every snapshot, in order. */
static candidate_list gather(const struct recording *recording, bool of_sites, candidate_list *each,
                             struct arena *arena)
{
    struct table by_key = {0};
    candidate_list all = {0};

    vec_for_each (snapshot, &recording->snapshots) {
        const struct holdings *list = list_of(snapshot, of_sites);

        vec_for_each (item, list) {
            uint64_t key = holding_key(item);
            struct candidate *candidate = table_get(&by_key, key);

            if (!candidate) {
                candidate = arena_alloc(arena, 1, sizeof(*candidate));
                candidate->least = item->bytes;
                table_put(&by_key, key, candidate);
                vec_push(&all, candidate);
            }
            candidate->holding = item;
            candidate->least = MIN(candidate->least, item->bytes);
            candidate->most = MAX(candidate->most, item->bytes);
            candidate->count++;
            vec_push(each, candidate);
        }
    }
    vec_for_each (candidate, &all) {
        if ((*candidate)->count < recording->snapshots.count)
            (*candidate)->least = 0;
    }
    table_release(&by_key);
    vec_sort(&all, most_moved_first);
    return all;
}

static void add_rows(struct timeline *timeline, const struct recording *recording, bool of_sites)
{
    struct arena *arena = &timeline->arena;
    candidate_list each = {0}, all = gather(recording, of_sites, &each, arena);
    size_t count = recording->snapshots.count, next = 0;

    all.count = MIN(all.count, of_sites ? TIMELINE_MAX_SITES : TIMELINE_MAX_CATEGORIES);
    vec_for_each (place, &all) {
        struct candidate *chosen = *place;

        chosen->bytes = arena_alloc(arena, count, sizeof(int64_t));
        chosen->margins = arena_alloc(arena, count, sizeof(int64_t));
        for (size_t i = 0; i < count; i++)
            chosen->bytes[i] = list_of(&recording->snapshots.items[i], of_sites)->unlisted_bytes
                                   ? FIGURE_UNKNOWN
                                   : 0;
        if (of_sites)
            vec_push(&timeline->sites, row_of(chosen, arena));
        else
            vec_push(&timeline->categories,
                     (struct timeline_row){.category = chosen->holding->category,
                                           .bytes = chosen->bytes});
    }
    for (size_t point = 0; point < count; point++) {
        const struct holdings *list = list_of(&recording->snapshots.items[point], of_sites);

        for (size_t i = 0; i < list->count && next < each.count; i++) {
            const struct candidate *candidate = each.items[next++];

            if (candidate->bytes) {
                candidate->bytes[point] = list->items[i].bytes;
                candidate->margins[point] = list->items[i].margin_bytes;
            }
        }
    }
    vec_free(&each);
    vec_free(&all);
}

void timeline_init(struct timeline *timeline, const struct recording *recording)
{
    const struct recorded *first = recording->snapshots.items;
    int64_t run = 0;

    *timeline =
        (struct timeline){.folder = recording->folder, .peak_point = recording_peak(recording)};
    timeline->peak_bytes = moment_height(&first[timeline->peak_point].moment);
    timeline->peak_at_ms = first[timeline->peak_point].moment.highest_at_ms;
    vec_for_each (snapshot, &recording->snapshots) {
        const struct moment *moment = &snapshot->moment;

        run += snapshot > first && snapshot[-1].moment.run != moment->run;
        timeline->is_shared |= moment->shared;
        vec_push(&timeline->points, (struct timeline_point){
                                        .file = snapshot->file,
                                        .at_ms = moment->at_ms,
                                        .elapsed_ms = moment->elapsed_ms - first->moment.elapsed_ms,
                                        .run = run,
                                        .pid = moment->pid,
                                        .resident_bytes = moment->resident_bytes,
                                        .swap_bytes = moment->swap_bytes,
                                        .limit_bytes = moment->limit_bytes,
                                        .unlisted_bytes = moment->sites.unlisted_bytes,
                                        .estimated = moment->estimated,
                                        .complete = moment->complete,
                                    });
    }
    vec_for_each (warning, &recording->warnings)
        vec_push(&timeline->warnings, *warning);
    add_rows(timeline, recording, false);
    add_rows(timeline, recording, true);
    timeline_add_events(timeline, recording);
}

void timeline_release(struct timeline *timeline)
{
    vec_free(&timeline->points);
    vec_free(&timeline->categories);
    vec_free(&timeline->sites);
    vec_free(&timeline->events);
    vec_free(&timeline->warnings);
    arena_release(&timeline->arena);
}
