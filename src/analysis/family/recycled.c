#include "recycled.h"

#include "../leak.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/traits.h"

#include <inttypes.h>

/* In all workers together. */
#define NOTABLE_SITE_BYTES (16 << 10)
/* In each: less than this is pages that are touched late. */
#define NOTABLE_GROWTH_BYTES (1 << 20)

void program_vote(struct program_votes *program, const struct process_life *life)
{
    const struct series_point *points = life->anonymous->points;
    struct life_curve curve = {.count = life->anonymous->slots.count,
                               .mean_age_ms = FIGURE_UNKNOWN};

    for (size_t i = 0; i < curve.count; i++)
        curve.points[i] = (struct series_point){points[i].at_ms, points[i].amount - points->amount};
    life_vote(&program->votes, life, &curve);
}

/* What the risers have gained at their late pace, and so without their warm-up. */
static int64_t steady_bytes(const struct life_votes *votes)
{
    return MIN((int64_t)(life_votes_pace(votes) * (double)votes->lived_ms / 1000), votes->bytes);
}

static bool keeps_rising(const struct joined_site *joined)
{
    const struct site *site = &joined->ended;

    return steady_bytes(&joined->votes) >= NOTABLE_SITE_BYTES &&
           life_votes_accuse(&joined->votes) &&
           !(site->kind == SITE_MMAP && own_heap_next_step(site->category));
}

/* Native code that frees it all in the end may be building one result. A script has no say in that.
 */
static bool is_let_go(const struct joined_site *joined)
{
    const struct site *site = &joined->ended;

    return joined->votes.freeing_workers > joined->votes.workers / 2 &&
           !frame_is_interpreted(site->frames[site_responsible_frame(site)]);
}

static struct leak_suspect suspect_of(const struct report *family, const struct joined_site *joined)
{
    const struct life_votes *votes = &joined->votes;
    const struct site *site = &family->sites.items[joined->index];
    int64_t bytes = MAX(site->live_bytes, site->live_bytes - site->ended_bytes + votes->bytes);

    return (struct leak_suspect){
        .site_id = site->id,
        .kind = site->kind,
        .bytes_per_second = bytes * 1000 / MAX(family->duration_ms, 1),
        .for_ms = votes->lived_ms / votes->workers,
        .workers = votes->workers,
        .worker_bytes_per_second = (int64_t)life_votes_pace(votes),
        .bytes = bytes,
    };
}

static bool grows_notably(const struct life_votes *votes)
{
    return life_votes_accuse(votes) && steady_bytes(votes) / votes->workers >= NOTABLE_GROWTH_BYTES;
}

static void add_growth(struct report *family, const char *program, const struct life_votes *votes,
                       const struct joined_site *largest)
{
    struct arena *arena = &family->arena;
    const char *cause = "";

    if (largest && life_votes_pace(&largest->votes) >= life_votes_pace(votes) / 2)
        cause = arena_printf(
            arena, "; most of it comes from %s, and is freed as the worker ends",
            describe_place(arena, largest->ended.frames[site_responsible_frame(&largest->ended)]));
    vec_push(&family->findings,
             (struct finding){
                 .kind = FINDING_GROWTH,
                 .bytes = steady_bytes(votes),
                 .resident_bytes = FIGURE_UNKNOWN,
                 .site = FIGURE_UNKNOWN,
                 .bytes_per_second = steady_bytes(votes) * 1000 / MAX(family->duration_ms, 1),
                 .age_ms = FIGURE_UNKNOWN,
                 .process_count = votes->workers,
                 .text = arena_printf(arena,
                                      "Each worker of %s grows by %s/s until it ends: %" PRId64
                                      " have grown by %s in %s, on average%s",
                                      program, size_text((int64_t)life_votes_pace(votes)).text,
                                      votes->workers,
                                      size_text(steady_bytes(votes) / votes->workers).text,
                                      duration_text(votes->lived_ms / votes->workers).text, cause),
                 .advice =
                     "Only the workers' short lives bound it. Let one live for longer, to see "
                     "whether it levels off and what holds it.",
             });
}

static void judge_program(struct report *family, const joined_site_list *sites,
                          const struct program_votes *program)
{
    const struct life_votes *votes = &program->votes;
    const struct joined_site *largest = NULL;
    leak_suspect_list suspects = {0};
    double explained = 0;

    vec_for_each (each, sites) {
        const struct joined_site *joined = *each;

        if (joined->program != program->program || !keeps_rising(joined))
            continue;
        if (!is_let_go(joined)) {
            vec_push(&suspects, suspect_of(family, joined));
            explained += life_votes_pace(&joined->votes);
        } else if (!largest || joined->votes.bytes > largest->votes.bytes) {
            largest = joined;
        }
    }
    family->target.program = program->program;
    report_add_leaks(family, &suspects, NULL, NULL);
    vec_free(&suspects);
    if (grows_notably(votes) && explained < life_votes_pace(votes) / 3)
        add_growth(family, program->program, votes, largest);
    else if (largest && grows_notably(&largest->votes))
        add_growth(family, program->program, &largest->votes, largest);
}

void report_add_recycled(struct report *family, const joined_site_list *sites,
                         const struct table *programs)
{
    struct table accused = {0};

    vec_for_each (joined, sites) {
        if (keeps_rising(*joined))
            table_put(&accused, (uintptr_t)(*joined)->program, *joined);
    }
    table_for_each (slot, programs) {
        const struct program_votes *program = slot->value;

        if (table_get(&accused, (uintptr_t)program->program) || life_votes_accuse(&program->votes))
            judge_program(family, sites, program);
    }
    table_release(&accused);
}
