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

void program_vote(struct program_votes *program, const struct report *process,
                  const struct series *anonymous)
{
    struct series_point points[SERIES_POINTS];

    for (size_t i = 0; i < anonymous->slots.count; i++)
        points[i] = (struct series_point){
            anonymous->points[i].at_ms, anonymous->points[i].amount - anonymous->points[0].amount};
    life_vote(&program->votes, &(struct life_curve){points, anonymous->slots.count,
                                                    life_length_ms(process), FIGURE_UNKNOWN});
}

static double pace_of(const struct life_votes *votes)
{
    return 1000 * (double)votes->bytes / (double)MAX(votes->lived_ms, 1);
}

static bool keeps_rising(const struct joined_site *joined)
{
    const struct site *site = &joined->ended;

    return joined->votes.bytes >= NOTABLE_SITE_BYTES && life_votes_accuse(&joined->votes) &&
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
        .worker_bytes_per_second = (int64_t)pace_of(votes),
        .bytes = bytes,
    };
}

static void add_growth(struct report *family, const struct program_votes *program,
                       const struct joined_site *largest)
{
    const struct life_votes *votes = &program->votes;
    struct arena *arena = &family->arena;
    const char *cause = "";

    if (largest && pace_of(&largest->votes) >= pace_of(votes) / 2)
        cause = arena_printf(
            arena, "; most of it comes from %s, and is freed as the worker ends",
            describe_place(arena, largest->ended.frames[site_responsible_frame(&largest->ended)]));
    vec_push(&family->findings,
             (struct finding){
                 .kind = FINDING_GROWTH,
                 .bytes = votes->bytes,
                 .resident_bytes = FIGURE_UNKNOWN,
                 .site = FIGURE_UNKNOWN,
                 .bytes_per_second = votes->bytes * 1000 / MAX(family->duration_ms, 1),
                 .age_ms = FIGURE_UNKNOWN,
                 .process_count = votes->workers,
                 .text = arena_printf(arena,
                                      "Each worker of %s grows by %s/s until it ends: %" PRId64
                                      " have grown by %s in %s, on average%s",
                                      program->program, size_text((int64_t)pace_of(votes)).text,
                                      votes->workers, size_text(votes->bytes / votes->workers).text,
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
            explained += pace_of(&joined->votes);
        } else if (!largest || joined->votes.bytes > largest->votes.bytes) {
            largest = joined;
        }
    }
    family->target.program = program->program;
    report_add_leaks(family, &suspects, NULL, NULL);
    vec_free(&suspects);
    if (life_votes_accuse(votes) && votes->bytes / votes->workers >= NOTABLE_GROWTH_BYTES &&
        explained < pace_of(votes) / 3)
        add_growth(family, program, largest);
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
