#include "nmtbpf/analysis/unsharing.h"

#include "nmtbpf/base/text.h"

/* Any worker copies some megabytes of its parent's interpreter and heap as it warms up. */
#define NOTABLE_BYTES (16 << 20)
#define NOTABLE_PART 10
#define NOTABLE_STEP_BYTES (64 << 10)

static bool is_notable(const struct unsharing *watch)
{
    return watch->copied_bytes >= MAX(NOTABLE_BYTES, watch->last.resident_bytes / NOTABLE_PART);
}

void unsharing_observe(struct unsharing *watch, struct sharing_sample sample)
{
    const struct sharing_sample *last = &watch->last;
    bool was_notable = is_notable(watch);
    int64_t grown = sample.resident_bytes - last->resident_bytes;
    int64_t gain = sample.private_bytes - last->private_bytes - MAX(grown, 0);
    /* A page also becomes private when the others let go of it, but that takes no fault here. */
    int64_t faulted = MAX(sample.faulted_bytes - last->faulted_bytes - MAX(grown, 0), 0);
    int64_t copied = MIN(gain, faulted + watch->spare_faulted_bytes);

    /* Pages that are freed need not be those that were copied; a new fork shares them again. */
    if (copied < 0)
        copied = MIN(copied - MIN(grown, 0), 0);
    if (watch->has_sample) {
        watch->spare_faulted_bytes =
            MIN(faulted + watch->spare_faulted_bytes - MAX(copied, 0), faulted);
        if (watch->copied_bytes < NOTABLE_STEP_BYTES)
            watch->since_ms = last->at_ms;
        if (copied >= NOTABLE_STEP_BYTES)
            watch->until_ms = sample.at_ms;
        watch->copied_bytes = MIN(MAX(watch->copied_bytes + copied, 0), sample.private_bytes);
    }
    watch->has_sample = true;
    watch->last = sample;
    if (!was_notable)
        watch->notable_ms = sample.at_ms;
}

void unsharing_report(const struct unsharing *watch, struct report *report)
{
    int64_t bytes = watch->copied_bytes, span_ms = MAX(watch->until_ms - watch->since_ms, 1);
    int64_t shared = watch->last.resident_bytes - watch->last.private_bytes;

    /* An interpreter writes to all its objects as it ends. */
    if (!is_notable(watch) || (report->target.exited && !report->target.oom_killed &&
                               watch->notable_ms > report->duration_ms / 3 * 2))
        return;
    vec_push(
        &report->findings,
        (struct finding){
            .kind = FINDING_UNSHARED,
            .bytes = bytes,
            .resident_bytes = bytes,
            .site = FIGURE_UNKNOWN,
            .bytes_per_second =
                watch->until_ms == watch->last.at_ms ? bytes * 1000 / span_ms : FIGURE_UNKNOWN,
            .age_ms = FIGURE_UNKNOWN,
            .text = arena_printf(&report->arena,
                                 "Pages shared with %s since a fork are being copied as they are "
                                 "written to: %s became private in %s, which Rss does not show, "
                                 "and %s is still shared",
                                 report->target.forked ? "the parent" : "its children",
                                 size_text(bytes).text, duration_text(span_ms).text,
                                 size_text(shared).text),
            .advice = "Keep what workers only read apart from what is written. Reference counts "
                      "and garbage collectors write to objects that are only read: hold such data "
                      "in a few large arrays, or in shared memory.",
        });
}
