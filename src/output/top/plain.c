/* For scripts: a row is a line, and each figure one word. */
#include "../json/shape.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/output/top.h"
#include "table.h"

#define FORMAT_VERSION 1

static void print_list(FILE *out, const struct host_snapshot *snapshot, enum host_entry_kind kind)
{
    struct top_rows rows = {0};

    top_arrange(snapshot, &(struct top_order){.kind = kind, .sort = TOP_MEMORY}, &rows);
    for (size_t i = 0; rows.list.count && i <= rows.list.count; i++) {
        const struct host_entry *entry = i ? rows.list.items[i - 1].entry : NULL;
        AUTO_FREE char *name = entry ? top_name(entry) : NULL;

        fputs(entry ? "" : "\n", out);
        for (enum top_column column = 0; column < TOP_NAME; column++) {
            const struct top_column_look *look = &top_columns[column];

            if (look->titles[kind])
                fprintf(out, "%*s ", (look->is_text ? -1 : 1) * (look->width - 1),
                        entry ? top_cell(entry, column, kind).text : look->titles[kind]);
        }
        fprintf(out, "%s\n", name ?: top_columns[TOP_NAME].titles[kind]);
    }
    vec_free(&rows.list);
}

void top_print(FILE *out, const struct host_snapshot *snapshot)
{
    AUTO_FREE char *outlook = top_outlook_text(&snapshot->whole);

    fprintf(out, "Host, as of %s, watched for %s: %s\n",
            time_text(snapshot->taken_at, TIME_LOCAL).text,
            duration_text(snapshot->duration_ms).text, outlook);
    vec_for_each (warning, &snapshot->warnings)
        fprintf(out, "Warning: %s\n", *warning);
    print_list(out, snapshot, HOST_CGROUP);
    print_list(out, snapshot, HOST_PROCESS);
}

static void put_outlook(struct json_writer *json, const struct host_entry *entry)
{
    static const char *const trends[] = {[TREND_STEADY] = "steady",
                                         [TREND_UNSTEADY] = "varies",
                                         [TREND_GROWING] = "growing",
                                         [TREND_SHRINKING] = "shrinking"};

    json_put_figure(json, "swap_bytes", entry->swap_bytes);
    json_put_text(json, "trend", trends[entry->trend]);
    json_put_figure(json, "trend_ms", entry->trend_span_ms);
    json_put_figure(json, "bytes_per_second", entry->bytes_per_second);
    json_put_figure(json, "time_to_limit_ms", entry->limit.time_to_limit_ms);
    if (entry->limit.kind)
        shape_write(json, "headroom", &headroom_shape, &entry->limit);
    else
        json_put_text(json, "headroom", NULL);
}

static void put_process(struct json_writer *json, const struct host_entry *entry)
{
    json_put_figure(json, "pid", entry->pid);
    json_put_figure(json, "parent_pid", entry->parent_pid);
    json_put_figure(json, "uid", entry->uid);
    json_put_text(json, "user", entry->user);
    json_put_text(json, "name", entry->name);
    json_put_text(json, "command", entry->command);
    json_put_text(json, "cgroup", entry->cgroup ? entry->cgroup->name : NULL);
    json_put_text(json, "problem", entry->problem);
    json_put_figure(json, "resident_bytes", entry->memory_bytes);
    json_put_figure(json, "peak_resident_bytes", entry->peak_bytes);
    json_put_figure(json, "anonymous_bytes", entry->held_bytes);
}

static void put_cgroup(struct json_writer *json, const struct host_entry *entry)
{
    json_put_text(json, "path", entry->name);
    json_put_figure(json, "process_count", entry->process_count);
    json_put_figure(json, "oom_kills", entry->oom_kills);
    json_put_figure(json, "charged_bytes", entry->memory_bytes);
    json_put_figure(json, "held_bytes", entry->held_bytes);
}

static void put_list(struct json_writer *json, const char *key,
                     const struct host_snapshot *snapshot, enum host_entry_kind kind)
{
    struct top_rows rows = {0};

    top_arrange(snapshot, &(struct top_order){.kind = kind, .sort = TOP_MEMORY}, &rows);
    json_begin_array(json, key);
    vec_for_each (row, &rows.list) {
        json_begin_object(json, NULL);
        (kind == HOST_PROCESS ? put_process : put_cgroup)(json, row->entry);
        put_outlook(json, row->entry);
        json_end_object(json);
    }
    json_end_array(json);
    vec_free(&rows.list);
}

int top_write_json(FILE *out, const void *context, struct error *err)
{
    const struct host_snapshot *snapshot = context;
    struct json_writer json = {.out = out, .pretty_depth = 2};

    (void)err;
    json_begin_object(&json, NULL);
    json_put_text(&json, "format", "nmtbpf-top");
    json_put_figure(&json, "version", FORMAT_VERSION);
    json_put_text(&json, "taken_at", time_text(snapshot->taken_at, TIME_RFC3339).text);
    json_put_figure(&json, "duration_ms", snapshot->duration_ms);
    shape_write_list(&json, "warnings", &text_shape, snapshot->warnings.items,
                     snapshot->warnings.count);
    json_begin_object(&json, "host");
    json_put_figure(&json, "total_bytes", snapshot->total_bytes);
    json_put_figure(&json, "swap_total_bytes", snapshot->swap_total_bytes);
    json_put_figure(&json, "held_bytes", snapshot->whole.held_bytes);
    put_outlook(&json, &snapshot->whole);
    json_end_object(&json);
    put_list(&json, "cgroups", snapshot, HOST_CGROUP);
    put_list(&json, "processes", snapshot, HOST_PROCESS);
    json_end_object(&json);
    fputc('\n', out);
    return 0;
}
