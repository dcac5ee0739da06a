/* Call sites, for --detail. */
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "objects.h"
#include "parts.h"

#define UNDER_SITE "        "
#define MOST_CALLERS 12
#define MOST_FOLDED 4

static void print_frame(FILE *out, const struct frame *frame)
{
    fputs(frame_text(frame).text, out);
    if (frame->file && frame->line)
        fprintf(out, " at %s:%u", basename(frame->file), frame->line);
    if (frame->function && frame->module)
        fprintf(out, " [%s]", frame->module);
    fputs(frame->inlined ? " (inlined)\n" : "\n", out);
}

void print_site_lead(FILE *out, const struct site *site)
{
    fputs("    ", out);
    if (site->frame_count)
        print_frame(out, site->frames[site_responsible_frame(site)]);
    else
        fprintf(out, "(%s%s)\n", site_stackless_name(site),
                site->stack == STACK_DROPPED ? ": the site table was full" : "");
}

static bool is_main(const struct frame *frame)
{
    return frame->function && strcmp(frame->function, "main") == 0;
}

/* The frames between the responsible one and the allocator. */
static void print_folded(FILE *out, const struct site *site, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct frame_text name = frame_text(site->frames[count - 1 - i]);
        bool is_shown = count <= MOST_FOLDED || i == 0 || i == count - 1;

        if (is_shown)
            fprintf(out, "%s%s", i ? " > " : UNDER_SITE "through ", name.text);
        else if (i == 1)
            fprintf(out, " > (%zu more)", count - 2);
    }
    if (count)
        fputc('\n', out);
}

void print_site_stack(FILE *out, const struct site *site, size_t most)
{
    size_t first = site_responsible_frame(site), next = first + 1;

    if (site->frame_count == 0)
        return;
    print_folded(out, site, first);
    for (; next < site->frame_count && !is_main(site->frames[next - 1]); next++) {
        if (next - first > most) {
            fprintf(out, UNDER_SITE "(%zu more frame%s)\n", site->frame_count - next,
                    plural(site->frame_count - next));
            return;
        }
        fputs(UNDER_SITE "from ", out);
        print_frame(out, site->frames[next]);
    }
    if (site->stack != STACK_COMPLETE && !is_main(site->frames[next - 1]))
        fputs(site->stack == STACK_TRUNCATED ? UNDER_SITE "(cut at --depth)\n"
                                             : UNDER_SITE "(the rest of the stack is not known)\n",
              out);
}

static void print_site(FILE *out, const struct report *report, const struct site *site,
                       const struct summary_options *options)
{
    struct notation notation = {options->scale, site_is_estimated(report, site)};

    print_site_lead(out, site);
    fprintf(out, UNDER_SITE "(%s=", KIND_NAME(site_kinds, site));
    print_blocks(out, site->live_bytes, site->live_margin_bytes, site->live_count, notation);
    fputs(", ", out);
    print_resident(out, site->resident_bytes, site->resident_margin_bytes, notation);
    fputs(") (allocated=", out);
    print_blocks(out, site->allocated_bytes, 0, site->allocated_count, notation);
    fputc(')', out);
    print_lost_part(out, site->lost_bytes, site->lost_count, options->scale);
    if (site->live_count > 0 && site->mean_age_ms >= 0)
        fprintf(out, " (mean age %s)", duration_text(site->mean_age_ms).text);
    if (site->kind == SITE_MALLOC && site->live_count > 0 && site_is_runtime_owned(site))
        fputs(" (kept by the runtime)", out);
    if (site->folded)
        fprintf(out, " (%s folded site%s)", count_text(site->folded->count).text,
                plural((size_t)site->folded->count));
    fputc('\n', out);
    print_site_stack(out, site, options->top ? MOST_CALLERS : SIZE_MAX);
}

static int by_category_and_size(const void *left, const void *right)
{
    const struct site *a = *(const struct site *const *)left;
    const struct site *b = *(const struct site *const *)right;
    int order = a->category == b->category ? 0 : strcmp(a->category, b->category);

    if (!order)
        order = COMPARE(MAX(b->resident_bytes, 0), MAX(a->resident_bytes, 0));
    if (!order)
        order = COMPARE(b->live_bytes, a->live_bytes);
    if (!order)
        order = COMPARE(b->allocated_bytes, a->allocated_bytes);
    return order ? order : COMPARE(a, b);
}

const struct site **sort_sites(const struct report *report)
{
    const struct site **sorted = mem_alloc(report->sites.count, sizeof(*sorted));

    for (size_t i = 0; i < report->sites.count; i++)
        sorted[i] = &report->sites.items[i];
    qsort(sorted, report->sites.count, sizeof(*sorted), by_category_and_size);
    return sorted;
}

/* The index of the first site whose category compares to `category` as `least` or more. */
static size_t first_site(const struct site **sorted, size_t count, const char *category, int least)
{
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(sorted[middle]->category, category) < least)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void print_category_sites(FILE *out, const struct report *report, const struct site **sorted,
                          const char *category, const struct summary_options *options)
{
    size_t first = first_site(sorted, report->sites.count, category, 0);
    size_t count = first_site(sorted, report->sites.count, category, 1) - first;
    size_t shown = shown_count(options, count);
    struct notation notation = {.scale = options->scale};
    int64_t resident = 0;

    for (size_t i = 0; i < shown; i++) {
        fputc('\n', out);
        print_site(out, report, sorted[first + i], options);
    }
    for (size_t i = shown; i < count; i++) {
        resident = figure_add(resident, sorted[first + i]->resident_bytes);
        notation.estimated |= site_is_estimated(report, sorted[first + i]) ||
                              sorted[first + i]->resident_margin_bytes > 0;
    }
    if (shown < count)
        fprintf(out, "\n    (%zu more site%s, resident=%s; --top lists more)\n", count - shown,
                plural(count - shown), noted_size(resident, notation).text);
}

static void print_share(FILE *out, const char *what, struct stack_coverage coverage)
{
    double missing = 100.0 * (double)coverage.missing / (double)coverage.bytes;
    double truncated = 100.0 * (double)coverage.truncated / (double)coverage.bytes;

    if (coverage.bytes <= 0)
        return;
    fprintf(out, "Stacks: %s%.1f%% of %s malloc bytes lack a full stack",
            missing + truncated > 0 && missing + truncated < 0.1 ? "under " : "",
            missing + truncated > 0 ? MAX(missing + truncated, 0.1) : 0, what);
    if (truncated >= 0.05)
        fprintf(out, " (%.1f%% were cut at --depth)", truncated);
    fputc('\n', out);
}

void print_stack_coverage(FILE *out, const struct report *report)
{
    print_share(out, "live", report_live_stack_coverage(report));
    print_share(out, "all allocated", report_allocated_stack_coverage(report));
}

/* The file whose debug symbols would name the site's responsible code; NULL if it has a name. */
static const char *module_lacking_name(const struct site *site)
{
    const struct frame *frame =
        site->frame_count ? site->frames[site_responsible_frame(site)] : NULL;

    return frame && !frame->function && !module_is_runtime(frame->module) ? frame->module : NULL;
}

void print_names_hint(FILE *out, const struct report *report, bool of_all_sites)
{
    const struct site *largest = NULL;

    vec_for_each (finding, &report->findings) {
        if (!largest && finding->site >= 0 && (size_t)finding->site < report->sites.count &&
            module_lacking_name(&report->sites.items[finding->site]))
            largest = &report->sites.items[finding->site];
    }
    for (size_t i = 0; of_all_sites && i < report->sites.count; i++) {
        const struct site *site = &report->sites.items[i];

        if ((!largest || site->resident_bytes > largest->resident_bytes) &&
            module_lacking_name(site))
            largest = site;
    }
    if (largest)
        fprintf(out,
                "Names: %s is stripped; install its debug symbols, or set DEBUGINFOD_URLS and keep "
                "it with sudo --preserve-env=DEBUGINFOD_URLS\n",
                module_lacking_name(largest));
}
