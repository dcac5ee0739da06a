#include "nmtbpf/analysis/family.h"

#include "nmtbpf/model/figure.h"

/* Processes peak at different moments, and what is lost is known of the ended alone. */
static const struct usage no_usage = {
    .peak_committed_bytes = FIGURE_UNKNOWN,
    .peak_resident_bytes = FIGURE_UNKNOWN,
    .malloc = {.peak_bytes = FIGURE_UNKNOWN,
               .count_at_peak = FIGURE_UNKNOWN,
               .peak_at_ms = FIGURE_UNKNOWN,
               .lost_bytes = FIGURE_UNKNOWN,
               .lost_count = FIGURE_UNKNOWN},
    .mmap = {.peak_reserved_bytes = FIGURE_UNKNOWN, .peak_committed_bytes = FIGURE_UNKNOWN},
};

struct report *family_create(void)
{
    struct report *family = report_create();

    family->total = no_usage;
    return family;
}

static void add_usage(struct usage *to, const struct usage *usage)
{
    int64_t sums[sizeof(*to) / sizeof(int64_t)], figures[ARRAY_SIZE(sums)];

    memcpy(sums, to, sizeof(sums));
    memcpy(figures, usage, sizeof(figures));
    for (size_t i = 0; i < ARRAY_SIZE(sums); i++)
        sums[i] = figure_add(sums[i], figures[i]);
    memcpy(to, sums, sizeof(sums));
}

void family_add_usage(struct report *family, const struct report *process)
{
    /* It died before its first scan, and that has yet to be told. */
    if (process->total.resident_bytes == FIGURE_UNKNOWN)
        return;
    family->members.process_count++;
    family->estimated |= process->estimated;
    family->anonymous_pss_bytes += process->anonymous_pss_bytes;
    add_usage(&family->total, &process->total);
    vec_for_each (category, &process->categories) {
        struct category *sum = (struct category *)report_find_category(family, category->name);

        if (!sum) {
            vec_push(&family->categories,
                     (struct category){arena_strdup(&family->arena, category->name), no_usage});
            sum = vec_last(&family->categories);
        }
        add_usage(&sum->usage, &category->usage);
    }
}
