#include "remarks.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/site_figures.h"
#include "nmtbpf/model/site_owner.h"

#include <fnmatch.h>
#include <inttypes.h>

#define MOST_NAMED 3
#define MOST_COMMAND_BYTES 300
/* More than an interpreter needs to start. */
#define MANY_SMALL_OBJECTS_BYTES (4 << 20)

struct remarks {
    struct arena *arena;
    VEC(const char *) warnings;
};

static int shown_length(const char *command)
{
    return (int)text_fitting_length(command, MOST_COMMAND_BYTES);
}

/* The processes that have a limit with this pairing. */
struct tally {
    int64_t count, last;
    const char *names;
};

static void count_process(struct tally *tally, const struct check_item *item, struct arena *arena)
{
    const char *old = item->baseline_command;

    if (tally->count && tally->last == item->process)
        return;
    tally->last = item->process;
    if (++tally->count == MOST_NAMED + 1)
        tally->names = arena_printf(arena, "%s, ...", tally->names);
    if (tally->count > MOST_NAMED)
        return;
    tally->names = arena_printf(arena, "%s%s'%.*s'", tally->names ?: "", tally->names ? ", " : "",
                                shown_length(item->command), item->command);
    if (old && strcmp(old, item->command) != 0)
        tally->names =
            arena_printf(arena, "%s against '%.*s'", tally->names, shown_length(old), old);
    else if (old)
        tally->names = arena_printf(arena, "%s against another run of it", tally->names);
}

static void remark_on_pairs(struct remarks *remarks, struct check_result *result)
{
    struct tally compared = {0}, fresh = {0}, passed_fresh = {0}, guessed = {0};
    struct arena *arena = remarks->arena;

    array_for_each (item, result->items, result->item_count) {
        bool passes = item->status == CHECK_PASS;

        if (item->pairing)
            count_process(&compared, item, arena);
        if (check_item_is(item, PAIRING_NEW))
            count_process(&fresh, item, arena);
        if (check_item_is(item, PAIRING_NEW) && passes)
            count_process(&passed_fresh, item, arena);
        if (check_item_is(item, PAIRING_GUESS) && passes)
            count_process(&guessed, item, arena);
    }
    result->paired_count = compared.count ? compared.count - fresh.count : FIGURE_UNKNOWN;
    result->new_count = compared.count ? fresh.count : FIGURE_UNKNOWN;
    if (guessed.count)
        vec_push(&remarks->warnings,
                 arena_printf(arena,
                              "%" PRId64 " process%s passed against a counterpart that is a guess, "
                              "so growth may have gone unseen: %s",
                              guessed.count, guessed.count == 1 ? "" : "es", guessed.names));
    if (passed_fresh.count)
        vec_push(&remarks->warnings,
                 arena_printf(
                     arena, "%" PRId64 " process%s passed as new, with no limit on growth: %s",
                     passed_fresh.count, passed_fresh.count == 1 ? "" : "es", passed_fresh.names));
}

static void remark_on_folding(struct remarks *remarks, const struct process_list *processes)
{
    vec_for_each (process, processes) {
        if ((*process)->folded_children)
            vec_push(&remarks->warnings,
                     arena_printf(remarks->arena,
                                  "%" PRId64 " processes have no report of their own, and were not "
                                  "held against the baseline; track the suite in shards",
                                  (*process)->folded_children->count));
    }
}

/* True if any of the processes is folded. */
static bool remark_on_small_sites(struct remarks *remarks, const struct process_list *processes,
                                  const char *whose, const struct check_result *result)
{
    vec_for_each (process, processes) {
        if (!report_is_folded(*process))
            continue;
        if (result->suppression_count || result->status == CHECK_FAIL)
            vec_push(&remarks->warnings,
                     arena_printf(
                         remarks->arena,
                         "the %s has its small sites folded, so %s; plain JSON has them all", whose,
                         result->suppression_count
                             ? "its figures count those that [suppress] would hide"
                             : "the figures of a site may lack a little"));
        return true;
    }
    return false;
}

/* The most that an interpreter has mapped for itself, which is where its small objects are. */
static int64_t interpreters_bytes(const struct report *process)
{
    int64_t bytes = 0;

    vec_for_each (category, &process->categories) {
        if (frame_is_interpreter(&(struct frame){.module = category->name}))
            bytes = MAX(bytes, category->usage.mmap.peak_committed_bytes);
    }
    return bytes;
}

static void remark_on_small_objects(struct remarks *remarks, const struct process_list *processes,
                                    const struct check_result *result)
{
    const struct report *most = NULL;
    int64_t most_bytes = MANY_SMALL_OBJECTS_BYTES;

    vec_for_each (process, processes) {
        int64_t bytes = interpreters_bytes(*process);

        most = bytes > most_bytes ? *process : most;
        most_bytes = MAX(most_bytes, bytes);
    }
    for (size_t i = 0; most && i < result->item_count; i++) {
        const struct check_item *item = &result->items[i];

        if (item->pid != most->target.pid || item->status != CHECK_PASS ||
            !strstr(item->key, "malloc"))
            continue;
        vec_push(&remarks->warnings,
                 arena_printf(remarks->arena,
                              "%s mapped %s for its small objects, which %s leaves out; launch it "
                              "with --small-objects, or limit resident_peak",
                              item->program, size_text(most_bytes).text, item->key));
        return;
    }
}

static bool names_any(const char *glob, const struct table *programs)
{
    if (table_get(programs, hash_text(0, glob)))
        return true;
    table_for_each (slot, programs) {
        if (fnmatch(glob, slot->value, 0) == 0)
            return true;
    }
    return false;
}

/* No error, since removing a test must not break the build. */
static void remark_on_programs(struct remarks *remarks, const struct config *config,
                               const struct process_list *processes)
{
    struct table programs = {0}, tried = {0};

    vec_for_each (process, processes) {
        const char *program = (*process)->target.program;

        table_put(&programs, hash_text(0, program), (void *)program);
    }
    vec_for_each (limit, &config->limits) {
        if (!limit->program || table_get(&tried, hash_text(0, limit->program)))
            continue;
        table_put(&tried, hash_text(0, limit->program), limit);
        if (!names_any(limit->program, &programs))
            vec_push(&remarks->warnings,
                     arena_printf(remarks->arena,
                                  "[program %s] (line %d) matches no program that was tracked",
                                  limit->program, limit->line));
    }
    table_release(&programs);
    table_release(&tried);
}

static void remark_on_suppressions(struct remarks *remarks, const struct check_result *result)
{
    for (size_t i = 0; i < result->suppression_count; i++) {
        const struct check_suppression *entry = &result->suppressions[i];
        bool is_file = strcmp(entry->key, "module") == 0 &&
                       (strstr(entry->pattern, ".so") || strchr(entry->pattern, '/'));

        if (!entry->process_count)
            vec_push(&remarks->warnings,
                     arena_printf(remarks->arena,
                                  "[suppress] %s = %s (line %" PRId64 ") is unused: it hid nothing "
                                  "from a limit on what is left at exit%s",
                                  entry->key, entry->pattern, entry->line,
                                  is_file ? "; a module is its file's name, cut at '.so'" : ""));
    }
}

void add_remarks(const struct config *config, const struct process_list *processes,
                 const struct process_list *olds, struct check_result *result, struct arena *arena)
{
    struct remarks remarks = {.arena = arena};

    remark_on_pairs(&remarks, result);
    if (result->paired_count != FIGURE_UNKNOWN)
        remark_on_folding(&remarks, processes);
    remark_on_small_objects(&remarks, processes, result);
    remark_on_programs(&remarks, config, processes);
    remark_on_small_sites(&remarks, olds, "baseline", result);
    if (!remark_on_small_sites(&remarks, processes, "run", result))
        remark_on_suppressions(&remarks, result);
    result->warning_count = remarks.warnings.count;
    result->warnings = arena_copy(arena, remarks.warnings.items,
                                  remarks.warnings.count * sizeof(*remarks.warnings.items));
    vec_free(&remarks.warnings);
}
