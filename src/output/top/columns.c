#include "../headroom_wording.h"
#include "../live/figures.h"
#include "../wording.h"
#include "table.h"

#include <inttypes.h>

const struct top_column_look top_columns[TOP_COLUMNS] = {
    [TOP_PID] = {.titles = {"PID", "PROCS"}, .width = 8, .ascends = true},
    [TOP_USER] = {{"USER", NULL}, 9, {72}, .is_text = true, .ascends = true},
    [TOP_MEMORY] = {.titles = {"RSS", "CHARGE"}, .width = 7},
    [TOP_GROWTH] = {.titles = {"GROWTH", "GROWTH"}, .width = 9},
    [TOP_TIME] = {{"FULL-IN", "FULL-IN"}, 8, {50, 50}, .ascends = true},
    [TOP_ROOM] = {{"ROOM", "ROOM"}, 6, {60, 60}, .ascends = true},
    [TOP_HELD] = {.titles = {"ANON", "HELD"}, .width = 6, .needs_width = {90, 66}},
    [TOP_LIMIT] = {.titles = {"LIMIT", "LIMIT"}, .width = 6, .needs_width = {110, 72}},
    [TOP_SWAP] = {.titles = {"SWAP", "SWAP"}, .width = 6, .needs_width = {100, 100}},
    [TOP_PEAK] = {.titles = {"PEAK", NULL}, .width = 6, .needs_width = {120}},
    [TOP_KILLS] = {.titles = {NULL, "KILLS"}, .width = 6, .needs_width = {0, 90}},
    [TOP_NAME] = {.titles = {"COMMAND", "CGROUP"}, .is_text = true, .ascends = true},
};

static struct size_text number_text(const char *prefix, int64_t number)
{
    struct size_text out = {"-"};

    if (number != FIGURE_UNKNOWN)
        snprintf(out.text, sizeof(out.text), "%s%" PRId64, prefix, number);
    return out;
}

static struct size_text growth_text(const struct host_entry *entry)
{
    struct size_text out;

    if (entry->trend == TREND_GROWING || entry->trend == TREND_SHRINKING)
        snprintf(out.text, sizeof(out.text), "%.20s/s",
                 change_figure(entry->bytes_per_second, true).text);
    else
        snprintf(out.text, sizeof(out.text), "%s",
                 entry->trend == TREND_STEADY     ? "steady"
                 : entry->trend == TREND_UNSTEADY ? "varies"
                                                  : "-");
    return out;
}

static struct size_text user_text(const struct host_entry *entry)
{
    struct size_text out = {""};

    if (!entry->user || !*entry->user || strchr(entry->user, ' '))
        return number_text("", entry->uid);
    memcpy(out.text, entry->user, text_fitting_length(entry->user, sizeof(out.text) - 1));
    return out;
}

struct size_text top_cell(const struct host_entry *entry, enum top_column column,
                          enum host_entry_kind among)
{
    const int64_t bytes[TOP_COLUMNS] = {
        [TOP_MEMORY] = entry->memory_bytes, [TOP_ROOM] = entry->limit.room,
        [TOP_HELD] = entry->held_bytes,     [TOP_LIMIT] = entry->limit.limit,
        [TOP_SWAP] = entry->swap_bytes,     [TOP_PEAK] = entry->peak_bytes,
    };
    int64_t left_ms = entry->limit.time_to_limit_ms;

    switch (column) {
    case TOP_PID:
        return entry->kind != among ? (struct size_text){""}
                                    : number_text("", MAX(entry->pid, entry->process_count));
    case TOP_USER:
        return user_text(entry);
    case TOP_GROWTH:
        return growth_text(entry);
    case TOP_TIME:
        return left_ms == FIGURE_UNKNOWN ? (struct size_text){"-"} : duration_text(left_ms);
    case TOP_KILLS:
        return number_text("", entry->oom_kills);
    default:
        return bytes_figure(bytes[column], true);
    }
}

char *top_name(const struct host_entry *entry)
{
    if (entry->problem)
        return mem_printf("%s%s(%s)", entry->name ?: "", entry->name ? " " : "", entry->problem);
    return mem_strdup(entry->command ?: entry->name);
}

char *top_outlook_text(const struct host_entry *entry)
{
    struct headroom limit = entry->limit;
    bool has_time = limit.time_to_limit_ms != FIGURE_UNKNOWN;

    limit.growth_per_minute = limit.time_to_limit_ms = FIGURE_UNKNOWN;

    AUTO_FREE char *room = limit.kind ? headroom_text(&limit) : NULL;
    AUTO_FREE char *trend = entry->trend == TREND_UNKNOWN ? mem_strdup("no trend yet")
                            : entry->trend == TREND_UNSTEADY
                                ? mem_strdup("it varies, with no trend")
                                : mem_printf("%s for %s", rate_text(entry->bytes_per_second).text,
                                             duration_text(entry->trend_span_ms).text);

    if (entry->problem || !room)
        return mem_strdup(entry->problem ?: trend);
    return mem_printf("%s; %s%s%s%s", trend, has_time ? "full in " : "",
                      has_time ? duration_text(entry->limit.time_to_limit_ms).text : "",
                      has_time ? ", with " : "", room);
}
