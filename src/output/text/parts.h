/* What the summary, the diff and the verdict print alike. */
#pragma once

#include "../wording.h"
#include "nmtbpf/output/summary.h"

/* NMT right-aligns a category's name, and puts its further lines under the bracket. */
#define UNDER_CATEGORY "                            "
/* What prose is wrapped to, and what tables keep within where their names allow. */
#define TEXT_WIDTH 80

/* Rounded to the nearest unit, as NMT does. `bytes` is known. */
int64_t in_units(int64_t bytes, enum scale scale);
/* "1024KB", or "unknown". */
struct size_text scaled_text(int64_t bytes, enum scale scale);
/* "12", or "unknown". */
struct size_text count_text(int64_t count);

/* How a group of figures is written. */
struct notation {
    enum scale scale;
    bool estimated;
};

/* The same two, with a mark before an estimate: "~1024KB". */
struct size_text noted_size(int64_t bytes, struct notation notation);
struct size_text noted_count(int64_t count, struct notation notation);
/* "1024KB #12", or "~1024KB +/-64KB #~12". A margin or a count that is not known is left out. */
void print_blocks(FILE *out, int64_t bytes, int64_t margin, int64_t count,
                  struct notation notation);

/* "resident=1024KB", or "resident=~1024KB +/-256KB". Sampling has a margin of its own. */
void print_resident(FILE *out, int64_t bytes, int64_t margin, struct notation notation);

/* "s" unless `count` is 1. */
const char *plural(size_t count);
/* How many of `count` entries a list shows. */
size_t shown_count(const struct summary_options *options, size_t count);

/* Wraps `text` between words, beside `label` and then below its end. */
void print_wrapped(FILE *out, const char *label, const char *text);

/* An empty line, then the name and the opening bracket. */
void print_category_name(FILE *out, const char *name);
/* "1234: COMMAND" */
void print_process(FILE *out, const struct report *report);
/* "exact, glibc, 2.5s, overhead 0.3%, exited with 0" */
void print_run(FILE *out, const struct report *report);
/* Losses and warnings, a line each, after `prefix`. */
void print_caveats(FILE *out, const char *prefix, const struct report *report);
void print_findings(FILE *out, const struct report *report, const struct summary_options *options);
/* The verdict on the report and its children. */
void print_conclusion(FILE *out, const struct report *report);
/* That on an inspection alone: its largest holder, unless a finding is larger. */
void print_inspection_conclusion(FILE *out, const struct report *report);

/* The responsible frame on a line of its own. */
void print_site_lead(FILE *out, const struct site *site);
/* The lines that follow it: the folded frames, and at most `most` callers. */
void print_site_stack(FILE *out, const struct site *site, size_t most);

/* The report's sites by category, and within one the largest first. For the caller to free. */
const struct site **sort_sites(const struct report *report);
void print_category_sites(FILE *out, const struct report *report, const struct site **sorted,
                          const char *category, const struct summary_options *options);
void print_stack_coverage(FILE *out, const struct report *report);
void print_peak_sites(FILE *out, const struct report *report,
                      const struct summary_options *options);
/* A line if the peak was far above the present. */
void print_peak_note(FILE *out, const struct report *report);
/* What has changed since the report's baseline, which it has. */
void print_since_baseline(FILE *out, const struct report *report,
                          const struct summary_options *options);
/* How to get names, if the code behind a finding, or behind any site, has none. */
void print_names_hint(FILE *out, const struct report *report, bool of_all_sites);

/* A line of the swap and huge pages that there are, between `opening` and `closing`; or nothing. */
void print_pages(FILE *out, const char *opening, const char *closing, const struct usage *usage,
                 int64_t hugetlb_bytes, enum scale scale);
void print_unknown_regions(FILE *out, const struct report *report,
                           const struct summary_options *options);
void print_cgroup(FILE *out, const struct report *report, const char *own_label, enum scale scale);
