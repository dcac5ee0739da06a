/* A finding's holder is the one under which its sites' blocks were found. Where it has no site, or
 * no block of one was seen, it is the holder that grows as fast as the finding does. */
#include "leak.h"

#include "nmtbpf/analysis/holders.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/growth_summary.h"
#include "nmtbpf/model/heap_summary.h"
#include "nmtbpf/model/row_parts.h"

/* One pass over a busy heap misses a few pointers, so fewer blocks say nothing of all. */
#define MIN_UNHELD_BLOCKS 3
#define UNHELD_PERCENT 90
/* By how much two rates of one cause may differ: they are measured over different times. */
#define RATE_TOLERANCE 2
/* Of a finding of growth, for a holder to be worth naming. */
#define NAMED_PERCENT 20
#define NAMED_HOLDERS 3
#define LEAST_SINCE_MS 2000
/* A busy holder differs by less from one inspection to the next, and so may have any rate. */
#define LEAST_MATCHED_BYTES (64 << 10)

const char unheld_advice[] =
    "`nmtbpf inspect -p PID` tells whether they are lost, and their types.";

/* Some blocks that have one holder, or one type under it. */
struct held {
    const char *holder, *type;
    int64_t count, bytes;
};

/* By their ids. */
static struct table index_sites(const struct report *report, const struct finding *finding)
{
    struct table sites = {0};

    for (size_t i = 0; i < finding->site_count; i++)
        table_put(&sites, report->sites.items[finding->sites[i]].id, (void *)finding);
    return sites;
}

/* Of the blocks of `sites`: the holder with the most or, under `within`'s, the type. */
static struct held find_largest(const struct inspection *inspection, const struct table *sites,
                                const struct held *within, int64_t *all_bytes)
{
    struct table sums = {0};
    struct arena arena = {0};
    struct held largest = {0};

    for (size_t i = 0; i < inspection->objects.share_count; i++) {
        const struct site_share *share = &inspection->objects.shares[i];

        if (!table_get(sites, share->site_id) || (within && share->holder != within->holder))
            continue;

        uint64_t key = hash_text(0, within ? share->type : share->holder);
        struct held *sum = table_get(&sums, key) ?: arena_alloc(&arena, 1, sizeof(*sum));

        *sum = (struct held){share->holder, share->type, sum->count + share->count,
                             sum->bytes + share->bytes};
        table_put(&sums, key, sum);
        *all_bytes += share->bytes;
        largest = sum->bytes > largest.bytes ? *sum : largest;
    }
    table_release(&sums);
    arena_release(&arena);
    return largest;
}

static bool is_size(const char *type)
{
    return type && *type >= '0' && *type <= '9';
}

/* The size of a single buffer is soon out of date. */
static const char *telling_type(const char *type, int64_t count)
{
    return count == 1 && is_size(type) ? NULL : type;
}

/* " as Session", or " in blocks of 48 B". */
static const char *describe_type(struct arena *arena, const char *type)
{
    if (!type)
        return "";
    return arena_printf(arena, is_size(type) ? " in blocks of %s" : " as %s", type);
}

static void say_holder(struct report *report, struct finding *finding, const char *holder,
                       const char *type)
{
    struct arena *arena = &report->arena;

    finding->holder = holder;
    finding->text =
        holder ? arena_printf(arena, "%s; held by %s%s", finding->text, holder,
                              describe_type(arena, type))
               : arena_printf(arena, "%s; no pointer to these blocks was found", finding->text);
}

static int64_t rate_of(const struct holder_trends *trends, const struct rising_holder *holder)
{
    return holder->grown_bytes * 1000 / trends->span_ms;
}

static bool is_alike(int64_t rate, int64_t other)
{
    return rate <= RATE_TOLERANCE * other && other <= RATE_TOLERANCE * rate;
}

/* A full cache whose entries one line renews has more of that line's blocks than a young leak. */
static bool is_outgrown(const struct holder_trends *trends, const char *path, int64_t leak_rate)
{
    bool another_fits = false;

    for (size_t i = 0; i < trends->rising_count; i++) {
        const struct rising_holder *holder = &trends->rising[i];

        if (holder->path && strcmp(holder->path, path) == 0 &&
            RATE_TOLERANCE * rate_of(trends, holder) >= leak_rate)
            return false;
        another_fits |= holder->path && RATE_TOLERANCE * rate_of(trends, holder) >= leak_rate;
    }
    return another_fits;
}

/* False if the inspection has met none of its blocks, or those say nothing of its growth. */
static bool name_by_blocks(struct report *report, const struct holder_trends *trends,
                           struct finding *finding)
{
    const struct inspection *inspection = trends->inspection;
    struct table sites = index_sites(report, finding);
    int64_t all = 0, under_holder = 0;
    struct held holder = find_largest(inspection, &sites, NULL, &all);
    struct held type = find_largest(inspection, &sites, &holder, &under_holder);

    table_release(&sites);
    if (holder.holder && is_outgrown(trends, holder.holder, finding->bytes_per_second))
        return false;
    if (holder.holder
            ? holder.bytes > all / 2
            : holder.count >= MIN_UNHELD_BLOCKS && holder.bytes >= all / 100 * UNHELD_PERCENT)
        say_holder(report, finding, holder.holder,
                   type.bytes > under_holder / 2 ? telling_type(type.type, type.count) : NULL);
    return all > 0;
}

static const char *main_type(const struct rising_holder *holder)
{
    return holder->type && holder->type_grown_bytes > holder->grown_bytes / 2
               ? telling_type(holder->type->name, holder->type->count)
               : NULL;
}

/* Only if no other holder, and no other finding, has such a rate. */
static void name_by_rate(struct report *report, const struct holder_trends *trends,
                         struct finding *leak)
{
    const struct rising_holder *match = NULL;
    size_t matches = 0;

    for (size_t i = 0; i < trends->rising_count; i++) {
        if (is_alike(rate_of(trends, &trends->rising[i]), leak->bytes_per_second)) {
            match = &trends->rising[i];
            matches++;
        }
    }
    vec_for_each (other, &report->findings)
        matches += match && other != leak && other->bytes_per_second > 0 &&
                   is_alike(other->bytes_per_second, rate_of(trends, match));
    if (matches == 1 && match && match->path && match->grown_bytes >= LEAST_MATCHED_BYTES)
        say_holder(report, leak, match->path, main_type(match));
}

/* The heap that is no malloc's and has the finding's category, or NULL. */
static const struct own_heap *own_heap_of(const struct report *report,
                                          const struct finding *finding)
{
    for (size_t i = 0; finding->category && i < report->own_heap_count; i++) {
        if (strcmp(report->own_heaps[i].category, finding->category) == 0)
            return &report->own_heaps[i];
    }
    return NULL;
}

/* Whether the growth is in a heap that inspections cover. What is outside Rss has no advice. */
static bool is_inspected(const struct report *report, const struct finding *growth)
{
    return growth->category ? own_heap_of(report, growth) != NULL : growth->advice != NULL;
}

/* "; remember at app.py:6 made some of its blocks", or "". Even where no probe sees the objects
 * being made, the container that takes them is enlarged now and then. */
static const char *describe_maker(struct report *report, const char *path)
{
    for (size_t i = 0; report->objects && i < report->objects->holder_count; i++) {
        const struct object_holder *holder = &report->objects->holders[i];

        for (size_t j = 0; strcmp(holder->path, path) == 0 && j < holder->types.count; j++) {
            const struct frame *maker = object_type_maker(report, &holder->types.items[j]);

            if (maker)
                return arena_printf(&report->arena, "; %s made some of the blocks of %s",
                                    describe_place(&report->arena, maker), path);
        }
    }
    return "";
}

/* Whether its growth is that of a leak which has been named already. */
static bool is_taken(const struct report *report, const struct holder_trends *trends,
                     const struct rising_holder *holder)
{
    int64_t rate = 0;

    vec_for_each (finding, &report->findings) {
        if (finding->kind == FINDING_LEAK && finding->holder && holder->path &&
            strcmp(finding->holder, holder->path) == 0)
            rate += MAX(finding->bytes_per_second, 0);
    }
    return RATE_TOLERANCE * rate >= rate_of(trends, holder);
}

static const char *describe_gain(struct arena *arena, const struct rising_holder *holder)
{
    if (!holder->type || is_size(holder->type->name) || main_type(holder))
        return describe_type(arena, main_type(holder));
    return arena_printf(arena, " as %s and other types", holder->type->name);
}

/* Two inspections may both fall on the rise of a batch. The process has then grown far less. */
static bool has_not_lasted(const struct report *report, const struct finding *growth, int64_t rate)
{
    return report->growth &&
           rate > RATE_TOLERANCE * MAX(report->growth->bytes_per_second, growth->bytes_per_second);
}

/* They may also fall on two teeth of a saw. The heaps then fall by as much as the holder seems to
 * have gained, and have not kept its pace since. */
static bool may_be_sawtooth(const struct report *report, const struct holder_trends *trends,
                            const struct rising_holder *holder)
{
    int64_t grown = -trends->inspection->objects.bytes, since_ms = 0;

    for (size_t i = 0; i < report->heap_count; i++) {
        grown += report->heaps[i].used_bytes;
        since_ms = MAX(since_ms, report->heaps[i].walked_at_ms - trends->at_ms);
    }
    return trends->fallen_bytes > holder->grown_bytes / 2 &&
           (since_ms < LEAST_SINCE_MS ||
            RATE_TOLERANCE * grown < rate_of(trends, holder) * since_ms / 1000);
}

/* Returns whether the first that it names has most of the growth. */
static bool name_in_growth(struct report *report, const struct holder_trends *trends,
                           struct finding *growth)
{
    struct arena *arena = &report->arena;
    size_t named = 0;
    bool is_explained = false;

    for (size_t i = 0; i < trends->rising_count && named < NAMED_HOLDERS; i++) {
        const struct rising_holder *holder = &trends->rising[i];
        /* Blocks that only move from one holder to another are no growth. */
        int64_t rate = MIN(rate_of(trends, holder), trends->grown_bytes * 1000 / trends->span_ms);

        if (rate <= 0 || rate < growth->bytes_per_second / 100 * NAMED_PERCENT ||
            is_taken(report, trends, holder) || has_not_lasted(report, growth, rate) ||
            may_be_sawtooth(report, trends, holder))
            continue;
        growth->text = arena_printf(arena, "%s%s %s %s %s/s%s", growth->text, named ? "," : ";",
                                    holder->path ?: "blocks to which no pointer was found",
                                    holder->path ? "gains" : "gain", size_text(rate).text,
                                    describe_gain(arena, holder));
        if (named++ || RATE_TOLERANCE * rate < growth->bytes_per_second)
            continue;
        is_explained = true;
        growth->holder = holder->path;
        growth->advice = holder->path
                             ? arena_printf(arena,
                                            "Bound %s, or take out of it what is done with. "
                                            "--detail shows what it holds.",
                                            holder->path)
                             : unheld_advice;
    }
    if (growth->holder)
        growth->text =
            arena_printf(arena, "%s%s", growth->text, describe_maker(report, growth->holder));
    return is_explained;
}

/* The mappings of such a heap are its arenas. What fills them says more than who mapped them. */
static void explain_arenas(struct report *report, const struct holder_trends *trends,
                           struct finding *pool)
{
    struct finding growth = {
        .kind = FINDING_GROWTH,
        .bytes = pool->bytes,
        .resident_bytes = pool->resident_bytes,
        .site = FIGURE_UNKNOWN,
        .category = pool->category,
        .bytes_per_second = pool->bytes_per_second,
        .age_ms = FIGURE_UNKNOWN,
        .text = arena_printf(
            &report->arena, "The %s heap of %s has grown by %s, and has only risen so far (%s/s)",
            own_heap_of(report, pool)->kind, pool->category, size_text(finding_weight(pool)).text,
            size_text(pool->bytes_per_second).text),
    };

    if (name_in_growth(report, trends, &growth))
        *pool = growth;
}

static bool is_rising_arenas(const struct report *report, const struct finding *finding)
{
    return finding->pool && finding->bytes_per_second > 0 && own_heap_of(report, finding) &&
           report->sites.items[finding->site].kind == SITE_MMAP;
}

void report_name_holders(struct report *report, const struct holder_trends *trends)
{
    vec_for_each (finding, &report->findings) {
        if (is_rising_arenas(report, finding) ||
            (finding->kind == FINDING_GROWTH && own_heap_of(report, finding)))
            finding->advice =
                "These are the interpreter's small objects. `nmtbpf inspect -p PID` names who "
                "holds them, and a longer -p on one process alone can name the line.";
    }
    if (!trends)
        return;
    vec_for_each (finding, &report->findings) {
        if (finding->kind == FINDING_LEAK && finding->site_count && !finding->holder &&
            !name_by_blocks(report, trends, finding) && finding->bytes_per_second > 0 &&
            report->sites.items[finding->site].kind == SITE_MALLOC)
            name_by_rate(report, trends, finding);
    }
    vec_for_each (finding, &report->findings) {
        if (finding->kind == FINDING_GROWTH && is_inspected(report, finding))
            name_in_growth(report, trends, finding);
        else if (is_rising_arenas(report, finding))
            explain_arenas(report, trends, finding);
    }
}
