#include "nmtbpf/analysis/growth.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/row_parts.h"

#include <inttypes.h>

#define MIN_RISE_BYTES (256 * 1024)
#define MAX_PLACES 4096
#define HEAPS_KEY 1

static const struct series_plan plan = {.first_slot_ms = 250};

struct followed {
    const char *category;
    int64_t last_bytes, change_bytes, grown_bytes;
    char place[sizeof(((struct grown_part *)0)->place)];
};

struct growth_watch {
    struct series sizes;
    struct series_point first, last;
    struct table parts;  /* of struct followed, by the address of the category's name */
    struct table places; /* likewise, by a hash of the file or the address */
    struct arena arena;
};

struct growth_watch *growth_watch_create(void)
{
    return mem_alloc(1, sizeof(struct growth_watch));
}

void growth_watch_destroy(struct growth_watch *watch)
{
    table_release(&watch->parts);
    table_release(&watch->places);
    arena_release(&watch->arena);
    free(watch);
}

static struct followed *follow(struct growth_watch *watch, struct table *table, uint64_t key,
                               const char *category)
{
    struct followed *followed = table_get(table, key);

    if (!followed) {
        followed = arena_alloc(&watch->arena, 1, sizeof(*followed));
        followed->category = category;
        table_put(table, key, followed);
    }
    return followed;
}

static bool is_unknown(const struct followed *part)
{
    return part->category && strcmp(part->category, CATEGORY_UNKNOWN) == 0;
}

static struct followed *find_largest_gain(const struct growth_watch *watch)
{
    struct followed *largest = table_get(&watch->parts, HEAPS_KEY);

    table_for_each (slot, &watch->parts) {
        struct followed *part = slot->value;

        largest = part->change_bytes > largest->change_bytes ? part : largest;
    }
    return largest;
}

/* What leaves Unknown because its owner has been found is no growth of the owner's, unless it came
 * there during the run. */
static void take_changes(struct growth_watch *watch)
{
    struct followed *unknown = NULL;

    table_for_each (slot, &watch->parts) {
        struct followed *part = slot->value;
        int64_t now = part->change_bytes;

        part->change_bytes = watch->sizes.slots.count ? now - part->last_bytes : 0;
        part->last_bytes = now;
        unknown = is_unknown(part) ? part : unknown;
    }
    while (unknown && unknown->change_bytes + MAX(unknown->grown_bytes, 0) < 0) {
        struct followed *owner = find_largest_gain(watch);
        int64_t bytes =
            MIN(-unknown->change_bytes - MAX(unknown->grown_bytes, 0), owner->change_bytes);

        if (bytes <= 0)
            break;
        owner->change_bytes -= bytes;
        unknown->change_bytes += bytes;
    }
    table_for_each (slot, &watch->parts) {
        struct followed *part = slot->value;

        part->grown_bytes += part->change_bytes;
        part->change_bytes = 0;
    }
}

/* A report lists only the largest places, so one that is new to it has grown by an unknown part. */
static void observe_place(struct growth_watch *watch, uint64_t key, const char *category,
                          const char *name, int64_t bytes)
{
    if (!category || (watch->places.count >= MAX_PLACES && !table_get(&watch->places, key)))
        return;

    struct followed *place = follow(watch, &watch->places, key, category);

    place->grown_bytes += *place->place ? bytes - place->last_bytes : 0;
    place->last_bytes = bytes;
    snprintf(place->place, sizeof(place->place), "%.*s",
             (int)text_fitting_length(name, sizeof(place->place) - 1), name);
}

static const char *lasting_name(const struct report *report, const char *category)
{
    const struct category *found = report_find_category(report, category);

    return found ? found->name : NULL;
}

static void observe_places(struct growth_watch *watch, const struct report *report)
{
    array_for_each (file, report->files, report->file_count)
        observe_place(watch, hash_text(0, file->path), lasting_name(report, file->category),
                      file->path, file->resident_bytes + file->swap_bytes);
    vec_for_each (region, &report->unknown_regions) {
        AUTO_FREE char *name = mem_printf("the mapping at 0x%" PRIx64 "%s%s", region->start,
                                          region->name ? " " : "", region->name ?: "");

        observe_place(watch, region->start, lasting_name(report, CATEGORY_UNKNOWN), name,
                      region->resident_bytes + region->swap_bytes);
    }
}

void growth_watch_observe(struct growth_watch *watch, const struct report *report)
{
    struct followed *heaps = follow(watch, &watch->parts, HEAPS_KEY, NULL);

    if (report->total.resident_bytes == FIGURE_UNKNOWN ||
        (watch->sizes.slots.count && report->resident_sampled_at_ms <= watch->last.at_ms))
        return;
    vec_for_each (category, &report->categories) {
        const struct usage *usage = &category->usage;
        int64_t all = usage->resident_bytes + usage->swap_bytes;
        /* Swap is not told apart, so it goes where the committed bytes are. */
        bool swap_is_mapped = usage->mmap.committed_bytes > usage->committed_bytes / 2;
        int64_t mapped = usage->mmap.resident_bytes + (swap_is_mapped ? usage->swap_bytes : 0);

        follow(watch, &watch->parts, (uintptr_t)category->name, category->name)->change_bytes =
            mapped;
        heaps->change_bytes += all - mapped;
    }
    take_changes(watch);
    observe_places(watch, report);
    watch->last = (struct series_point){report->resident_sampled_at_ms,
                                        report->total.resident_bytes + report->total.swap_bytes};
    if (!watch->sizes.slots.count)
        watch->first = watch->last;
    series_add(&watch->sizes, plan, watch->last);
}

static void name_place(const struct growth_watch *watch, struct grown_part *part)
{
    int64_t most = part->bytes / 2;

    table_for_each (slot, &watch->places) {
        const struct followed *place = slot->value;

        if (place->category == part->category && place->grown_bytes > most) {
            most = place->grown_bytes;
            memcpy(part->place, place->place, sizeof(part->place));
        }
    }
}

void growth_watch_evidence(const struct growth_watch *watch, struct growth_evidence *evidence)
{
    struct grown_part *parts = evidence->parts;

    evidence->bytes = watch->last.amount - watch->first.amount;
    evidence->span_ms = watch->last.at_ms - watch->first.at_ms;
    evidence->rise = series_judge_rise(&watch->sizes, 1, MIN_RISE_BYTES);
    table_for_each (slot, &watch->parts) {
        const struct followed *followed = slot->value;
        struct grown_part part = {followed->category, followed->grown_bytes, ""};

        if (!part.category)
            parts[0] = part;
        for (size_t i = 1; part.category && i < GROWN_PARTS; i++) {
            struct grown_part other = parts[i];

            if (part.bytes > other.bytes) {
                parts[i] = part;
                part = other;
            }
        }
    }
    for (size_t i = 1; i < GROWN_PARTS; i++)
        name_place(watch, &parts[i]);
}
