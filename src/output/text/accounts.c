/* Memory beside the categories' figures: swap, huge pages, Unknown's regions and the cgroup. */
#include "parts.h"

#include <inttypes.h>

#define UNDER_CGROUP "        "
#define BRIEF_REGIONS 3
#define PARTS_IN_A_LINE 3

void print_pages(FILE *out, const char *opening, const char *closing, const struct usage *usage,
                 int64_t hugetlb_bytes, enum scale scale)
{
    const struct {
        const char *label;
        int64_t bytes;
    } figures[] = {{"swapped", usage->swap_bytes},
                   {"resident in huge pages", usage->huge_page_bytes},
                   {"hugetlb, beside resident", hugetlb_bytes}};
    bool any = false;

    for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
        if (figures[i].bytes <= 0)
            continue;
        fprintf(out, "%s%s=%s", any ? ", " : opening, figures[i].label,
                scaled_text(figures[i].bytes, scale).text);
        any = true;
    }
    if (any)
        fprintf(out, "%s\n", closing);
}

void print_unknown_regions(FILE *out, const struct report *report,
                           const struct summary_options *options)
{
    size_t most = options->detail ? shown_count(options, report->unknown_regions.count)
                                  : MIN(report->unknown_regions.count, BRIEF_REGIONS);

    for (size_t i = 0; i < most; i++) {
        const struct unknown_region *region = &report->unknown_regions.items[i];

        if (region->resident_bytes < 0 || in_units(region->resident_bytes, options->scale) == 0)
            continue;
        fprintf(out, UNDER_CATEGORY "[0x%" PRIx64 " - 0x%" PRIx64 "] %s resident=%s", region->start,
                region->end, region->permissions ? region->permissions : "?",
                scaled_text(region->resident_bytes, options->scale).text);
        if (region->swap_bytes > 0)
            fprintf(out, ", swapped=%s", scaled_text(region->swap_bytes, options->scale).text);
        fprintf(out, "%s%s\n", region->name ? " " : "", region->name ? region->name : "");
    }
}

void print_cgroup(FILE *out, const struct report *report, const char *own_label, enum scale scale)
{
    const struct cgroup_charge *cgroup = report->cgroup;
    struct cgroup_parts parts = cgroup_parts(cgroup);
    struct sentence outlook =
        report->target.exited ? (struct sentence){""} : cgroup_outlook_text(cgroup);

    fprintf(out, "Cgroup: %s\n" UNDER_CGROUP "charged=%s", cgroup->path ? cgroup->path : "?",
            scaled_text(cgroup->charged_bytes, scale).text);
    if (cgroup->limit_bytes > 0 && cgroup->charged_bytes >= 0)
        fprintf(out, ", %.0f%% of limit=%s",
                100.0 * (double)cgroup->charged_bytes / (double)cgroup->limit_bytes,
                scaled_text(cgroup->limit_bytes, scale).text);
    else if (cgroup->limit_bytes == FIGURE_UNKNOWN)
        fputs(", no limit", out);
    if (cgroup->room_bytes >= 0)
        fprintf(out, ", room=%s", scaled_text(cgroup->room_bytes, scale).text);
    if (cgroup->swap_bytes > 0)
        fprintf(out, "; swapped=%s", scaled_text(cgroup->swap_bytes, scale).text);
    if (cgroup->oom_kills > 0)
        fprintf(out, "; %" PRId64 " OOM kill%s", cgroup->oom_kills, plural(cgroup->oom_kills));
    for (size_t i = 0; i < CGROUP_PART_COUNT; i++)
        fprintf(out, "%s%s=%s", i % PARTS_IN_A_LINE ? ", " : "\n" UNDER_CGROUP,
                i ? parts.items[i].label : own_label,
                scaled_text(parts.items[i].bytes, scale).text);
    fprintf(out, "%s%s\n", *outlook.text ? "\n" UNDER_CGROUP : "", outlook.text);
}
