#include "leak.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"

#include <inttypes.h>

const char *describe_place(struct arena *arena, const struct frame *frame)
{
    if (!frame->file || !frame->line)
        return arena_strdup(arena, frame_text(frame).text);
    return arena_printf(arena, "%s at %s:%u", frame_text(frame).text, basename(frame->file),
                        frame->line);
}

/* A script's libraries and extensions are many, and their functions' names alone say little. */
const char *describe_callee(struct arena *arena, const struct frame *owner,
                            const struct frame *frame)
{
    if (!frame_is_interpreted(owner))
        return arena_strdup(arena, frame_text(frame).text);
    if (frame->line || !frame->module || !frame->function)
        return describe_place(arena, frame);
    return arena_printf(arena, "%s in %.*s", frame_text(frame).text,
                        (int)strcspn(frame->module, "."), frame->module);
}

/* "compress_reply at leaky.c:27, through deflateInit2_," */
static const char *describe_owner(struct arena *arena, const struct leak *leak)
{
    struct site_owner owner = leak->cause.owner;

    if (!owner.frame)
        return "Code without a stack";
    if (leak->cause.kind == CAUSE_POOL)
        return arena_printf(arena, "The pool of %s", describe_place(arena, owner.frame));

    const char *text = describe_place(arena, owner.frame);
    const struct frame *client = !leak->has_one_caller         ? NULL
                                 : owner.client                ? owner.client
                                 : leak->cause.has_tidy_caller ? owner.caller
                                                               : NULL;

    if (leak->has_other_lines)
        text = arena_printf(arena, "%s and other lines", text);
    if (owner.through)
        text = arena_printf(arena, "%s, through %s", text,
                            describe_callee(arena, owner.frame, owner.through));
    if (owner.within)
        text = arena_printf(arena, "%s and on to %s", text,
                            describe_callee(arena, owner.frame, owner.within));
    if (client)
        text = arena_printf(arena, "%s, for %s", text, describe_place(arena, client));
    return owner.through || client ? arena_printf(arena, "%s,", text) : text;
}

/* " (1.5 MB resident)", or "". */
static const char *describe_resident(struct arena *arena, const struct leak *leak)
{
    if (figure_is_nearly_all(leak->resident_bytes, leak->live_bytes))
        return "";
    return arena_printf(arena, " (%s resident)", size_text(leak->resident_bytes).text);
}

static const char *describe_estimate(struct arena *arena, const struct leak *leak)
{
    const struct leak_suspect *growth = &leak->growth;

    return arena_printf(arena,
                        "holds about %s%s, rising by %s/s (give or take %s/s) for %s so far; "
                        "estimated from %" PRId64 " surviving samples",
                        size_text(leak->bytes).text, describe_resident(arena, leak),
                        size_text(growth->bytes_per_second).text,
                        size_text(growth->margin_bytes_per_second).text,
                        duration_text(growth->for_ms).text, growth->survivors);
}

/* " in 190 blocks and 1 mapping" */
static const char *describe_blocks(struct arena *arena, const struct leak *leak)
{
    const char *text = "";

    for (enum site_kind kind = 0; kind < SITE_OTHER; kind++) {
        int64_t count = leak->live_counts[kind];

        if (count > 0)
            text = arena_printf(arena, "%s %s %" PRId64 " %s%s", text, *text ? "and" : "in", count,
                                leak->cause.kind == CAUSE_POOL ? "chunk" : site_kinds[kind].words,
                                count == 1 ? "" : "s");
    }
    return text;
}

static const char *describe_count(struct arena *arena, const struct leak *leak, bool at_exit)
{
    const char *text = arena_printf(arena, "%s %s%s", at_exit ? "left" : "holds",
                                    size_text(leak->live_bytes).text, describe_blocks(arena, leak));

    if (leak->site_count > 1)
        text = arena_printf(arena, "%s from %zu sites", text, leak->site_count);
    text = arena_printf(arena, "%s%s%s", text, describe_resident(arena, leak),
                        at_exit ? " at exit" : "");
    if (leak->mean_age_ms >= 0)
        text = arena_printf(arena, "%s, %s old on average", text,
                            duration_text((int64_t)leak->mean_age_ms).text);
    if (leak->growth.for_ms)
        text = arena_printf(arena, "%s, rising by %s/s for %s%s", text,
                            size_text(leak->growth.bytes_per_second).text,
                            duration_text(leak->growth.for_ms).text, at_exit ? "" : " so far");
    return text;
}

static const char *describe_workers(struct arena *arena, const struct leak *leak)
{
    const struct leak_suspect *growth = &leak->growth;

    return arena_printf(arena,
                        "adds %s/s to each worker until it ends: %s in all, and seen to rise in "
                        "%" PRId64 " workers, for %s on average",
                        size_text(growth->worker_bytes_per_second).text,
                        size_text(leak->bytes).text, growth->workers,
                        duration_text(growth->for_ms).text);
}

const char *leak_text(struct report *report, const struct leak *leak, bool at_exit)
{
    static const char *const remarks[] = {
        [CAUSE_PLAIN] = "",
        [CAUSE_LIKE_POOL] = "; one size for unrelated callers, as a pool's chunks would be",
        [CAUSE_POOL] = "; whoever needed a new chunk need not be who fills the pool",
        [CAUSE_NEW_POOLS] = "; these are whole pools that it made, with their contents",
    };
    struct arena *arena = &report->arena;

    return arena_printf(arena, "%s %s%s", describe_owner(arena, leak),
                        leak->growth.workers     ? describe_workers(arena, leak)
                        : leak->growth.survivors ? describe_estimate(arena, leak)
                                                 : describe_count(arena, leak, at_exit),
                        remarks[leak->cause.kind]);
}

static const char *remedy(const struct leak *leak)
{
    if (!leak->cause.owner.frame)
        return "See the warnings for why these blocks have no stack.";
    if (leak->cause.kind == CAUSE_POOL)
        return "Look for what is taken from this pool and never given back, or for a pool that is "
               "never cleared. --detail lists who needed its chunks, bystanders included.";
    if (leak->cause.kind == CAUSE_NEW_POOLS)
        return "Destroy each pool, or release what owns it, once it is done with.";
    if (leak->cause.kind == CAUSE_LIKE_POOL)
        return "If this function hands out parts of its blocks, look for who keeps those; if not, "
               "free them. --detail lists its callers.";
    if (leak->site->category && strcmp(leak->site->category, CATEGORY_THREAD) == 0)
        return "Join or detach the threads that start here; one that has ended keeps its stack "
               "until then.";
    if (leak->growth.for_ms && leak->live_count == 1 && leak->allocated_count > 1)
        return "This is one buffer that keeps being enlarged: bound it, or empty it.";
    if (leak->cause.owner.through)
        return "Release what this call returns, or bound whatever keeps it. --detail shows the "
               "whole stack.";
    return "Free what is allocated here, or bound whatever keeps it. --detail shows the callers.";
}

const char *leak_advice(struct report *report, const struct leak *leak, bool at_exit)
{
    const struct frame *owner = leak->cause.owner.frame;

    return arena_printf(
        &report->arena, "%s%s%s", remedy(leak),
        owner && !owner->line && owner->module
            ? arena_printf(&report->arena, " Debug information for %s would give the line.",
                           owner->module)
            : "",
        leak->growth.workers ? " Only the workers' short lives bound it, unless it is a cache that "
                               "takes longer than those to fill."
        : at_exit || report->target.oom_killed
            ? ""
            : " It has only risen so far, as a cache or a batch that is still filling would: if "
              "it may be one, watch for longer.");
}
