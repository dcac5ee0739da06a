/* Everything here goes by the names in frames alone, so it works on a saved report too. */
#include "nmtbpf/model/folding.h"

#include "interpreted.h"
#include "known_names.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/site_figures.h"

#include <inttypes.h>

#define MIN_WARNED_PERCENT 1
/* An interpreter ends with some of its heap still mapped: half of this after importing pandas. */
#define ORDINARY_POOL_BYTES (64 << 20)

/* For a stack with no code of the program's own in sight. */
static size_t most_telling_frame(const struct site *site)
{
    /* A template that the program instantiated may have swallowed the function that it calls. */
    for (size_t i = site->frame_count; i-- > 0;) {
        const struct frame *frame = site->frames[i];

        if (frame->function && !module_is_runtime(frame->module) && strstr(frame->function, "::"))
            return i;
    }
    for (size_t i = 0; i < site->frame_count; i++) {
        if (!frame_is_wrapper(site->frames[i]))
            return i;
    }
    return 0;
}

/* A stripped file may still know the names and sources of a runtime's code. Nameless code that the
 * runtime calls in there is its libraries'. Returns the index of that caller, or else `first`. */
static size_t past_nameless_libraries(const struct site *site, size_t first)
{
    const char *module = site->frames[first]->module;

    for (size_t i = first; module && i < site->frame_count; i++) {
        const struct frame *frame = site->frames[i];

        if (!frame->module || strcmp(frame->module, module) != 0)
            break;
        if (frame->function)
            return i > first && frame->file && frame_is_platform(frame) ? i : first;
    }
    return first;
}

size_t site_asking_frame(const struct site *site)
{
    for (size_t i = 0; i < site->frame_count; i++) {
        i = past_nameless_libraries(site, i);
        if (!frame_is_library(site->frames[i]) && !frame_is_wrapper(site->frames[i]))
            return i;
    }
    return most_telling_frame(site);
}

size_t site_responsible_frame(const struct site *site)
{
    size_t line = site_interpreted_lead(site);

    return line < site->frame_count ? line : site_asking_frame(site);
}

bool site_is_runtime_owned(const struct site *site)
{
    size_t i = 0;

    if (site->folded)
        return site->folded->kept_by_runtime;
    for (; i < site->frame_count; i++) {
        const struct frame *frame = site->frames[i];

        if (frame_keeps_blocks(frame))
            return true;
        if (frame_calls_main(frame))
            return false;
        if (!frame_is_library(frame) && !frame_is_wrapper(frame))
            break;
    }
    return site_ends_in_private_work(site, i) || site_loads_library(site) ||
           site_is_interpreters_own(site);
}

/* Whether the mappings were asked for by the program, rather than by its allocator. */
static bool site_maps_for_itself(const struct site *site)
{
    size_t responsible = site_asking_frame(site);

    /* Only mmap itself may lie beneath the program's own code. */
    for (size_t i = 0; i < responsible; i++) {
        if (!name_has_role(site->frames[i]->function, RUNTIME_FUNCTION))
            return false;
    }
    return site->frame_count > 0 && !frame_is_library(site->frames[responsible]) &&
           !frame_is_wrapper(site->frames[responsible]);
}

bool site_is_machine_structure(const struct site *site)
{
    return site->frame_count && frame_is_machine_structure(site->frames[site_asking_frame(site)]);
}

bool site_is_runtime_heap(const struct site *site)
{
    traits_for_each (traits) {
        const char *heap = (*traits)->own_heap.category;

        if (heap && site->kind == SITE_MMAP && strcmp(heap, site->category) == 0)
            return true;
    }
    return false;
}

bool site_is_left_by_runtime(const struct site *site)
{
    if (site->kind == SITE_MMAP &&
        (name_has_role(site->category, RUNTIME_CATEGORY) || !site_maps_for_itself(site) ||
         ((site->resident_bytes >= 0 ? site->resident_bytes : site->live_bytes) <
              ORDINARY_POOL_BYTES &&
          site_interpreters_pool(site))))
        return true;
    return site_is_runtime_owned(site) || site_is_machine_structure(site);
}

struct frame_text frame_text(const struct frame *frame)
{
    struct frame_text result;

    if (!frame->function) {
        snprintf(result.text, sizeof(result.text), "%.200s%s0x%" PRIx64,
                 frame->module ? frame->module : "", frame->module ? "+" : "", frame->offset);
    } else {
        bool fits = strnlen(frame->function, sizeof(result.text)) < sizeof(result.text);
        size_t most = sizeof(result.text) - (fits ? 1 : sizeof("..."));

        snprintf(result.text, sizeof(result.text), "%.*s%s",
                 (int)text_fitting_length(frame->function, most), frame->function,
                 fits ? "" : "...");
    }
    return result;
}

static int64_t add_capped(int64_t total, int64_t bytes)
{
    return bytes <= 0 ? total : total + MIN(bytes, INT64_MAX - total);
}

static struct stack_coverage measure_coverage(const struct report *report, bool live)
{
    struct stack_coverage coverage = {0};

    vec_for_each (site, &report->sites) {
        int64_t bytes = live ? site->live_bytes : site->allocated_bytes;

        if (site->kind != SITE_MALLOC)
            continue;
        coverage.bytes = add_capped(coverage.bytes, bytes);
        if (site->stack == STACK_TRUNCATED)
            coverage.truncated = add_capped(coverage.truncated, bytes);
        else if (site->stack != STACK_COMPLETE)
            coverage.missing = add_capped(coverage.missing, bytes);
    }
    return coverage;
}

struct stack_coverage report_live_stack_coverage(const struct report *report)
{
    return measure_coverage(report, true);
}

struct stack_coverage report_allocated_stack_coverage(const struct report *report)
{
    return measure_coverage(report, false);
}

static double percent_of(int64_t part, int64_t whole)
{
    return whole > 0 ? 100 * (double)part / (double)whole : 0;
}

void report_warn_of_missing_stacks(struct report *report)
{
    struct stack_coverage live = report_live_stack_coverage(report);
    struct stack_coverage allocated = report_allocated_stack_coverage(report);
    double live_missing = percent_of(live.missing, live.bytes);
    double allocated_missing = percent_of(allocated.missing, allocated.bytes);
    double truncated = percent_of(live.truncated, live.bytes);

    if (MAX(live_missing, allocated_missing) >= MIN_WARNED_PERCENT)
        report_warn(report,
                    "%.0f%% of live malloc bytes (%.0f%% of all allocated) lack a full stack; "
                    "build the code where those stacks end with -fasynchronous-unwind-tables or "
                    "-fno-omit-frame-pointer",
                    live_missing, allocated_missing);
    if (truncated >= MIN_WARNED_PERCENT)
        report_warn(report,
                    "%.0f%% of live malloc bytes have a stack that was cut short; raise --depth to "
                    "see their outer callers",
                    truncated);
}
