/* The report's own fields, and the document around it. */
#include "nmtbpf/analysis/small_sites.h"
#include "nmtbpf/model/family.h"
#include "nmtbpf/model/growth_summary.h"
#include "nmtbpf/model/heap_summary.h"
#include "nmtbpf/model/objects.h"
#include "nmtbpf/output/report_json.h"
#include "shape.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#define FORMAT_NAME "nmtbpf"
#define PRETTY_DEPTH 2 /* a line for each category and each site */

static const struct field malloc_fields[] = {
    FIELD(struct malloc_usage, live_bytes, figure),
    FIELD(struct malloc_usage, live_margin_bytes, figure),
    FIELD(struct malloc_usage, live_count, figure),
    FIELD(struct malloc_usage, peak_bytes, figure),
    FIELD(struct malloc_usage, count_at_peak, figure),
    FIELD(struct malloc_usage, peak_at_ms, figure),
    FIELD(struct malloc_usage, allocated_bytes, figure),
    FIELD(struct malloc_usage, allocated_count, figure),
    FIELD(struct malloc_usage, lost_bytes, figure),
    FIELD(struct malloc_usage, lost_count, figure),
};
static const struct shape malloc_shape = SHAPE(struct malloc_usage, malloc_fields);

static const struct field mmap_fields[] = {
    FIELD(struct mmap_usage, reserved_bytes, figure),
    FIELD(struct mmap_usage, committed_bytes, figure),
    FIELD(struct mmap_usage, resident_bytes, figure),
    FIELD(struct mmap_usage, peak_reserved_bytes, figure),
    FIELD(struct mmap_usage, peak_committed_bytes, figure),
};
static const struct shape mmap_shape = SHAPE(struct mmap_usage, mmap_fields);

/* The fields of a struct usage that lies `base` bytes into its object. */
#define USAGE_FIELD(base, member, kind, ...)                                                       \
    {                                                                                              \
        .key = #member, .codec = &kind##_codec, .offset = (base) + offsetof(struct usage, member), \
        __VA_ARGS__                                                                                \
    }
#define USAGE_FIELDS(base)                                                                         \
    USAGE_FIELD(base, reserved_bytes, figure), USAGE_FIELD(base, committed_bytes, figure),         \
        USAGE_FIELD(base, resident_bytes, figure),                                                 \
        USAGE_FIELD(base, resident_margin_bytes, figure),                                          \
        USAGE_FIELD(base, peak_committed_bytes, figure),                                           \
        USAGE_FIELD(base, peak_resident_bytes, figure), USAGE_FIELD(base, swap_bytes, figure),     \
        USAGE_FIELD(base, huge_page_bytes, figure), USAGE_FIELD(base, pss_bytes, figure),          \
        USAGE_FIELD(base, private_bytes, figure), USAGE_FIELD(base, clean_file_bytes, figure),     \
        USAGE_FIELD(base, lazy_free_bytes, figure),                                                \
        USAGE_FIELD(base, malloc, object, .shape = &malloc_shape),                                 \
        USAGE_FIELD(base, mmap, object, .shape = &mmap_shape)

static const struct field usage_fields[] = {USAGE_FIELDS(0)};
static const struct shape usage_shape = SHAPE(struct usage, usage_fields);

static const struct field category_fields[] = {
    FIELD(struct category, name, text, .required = true),
    USAGE_FIELDS(offsetof(struct category, usage)),
};
static const struct shape category_shape = SHAPE(struct category, category_fields);

/* A figure that only a family has: it is left out unless the one at `other_offset` is above 0. */
static void write_joined(struct json_writer *json, const struct field *field, const void *object)
{
    if (MEMBER(int64_t, object, field->other_offset) > 0)
        figure_codec.write(json, field, object);
}

static void read_joined(struct loader *loader, const struct field *field, void *object)
{
    figure_codec.read(loader, field, object);
}

static const struct codec joined_codec = {.write = write_joined, .read = read_joined};

#define JOINED(type, member, mark) FIELD(type, member, joined, .other_offset = offsetof(type, mark))

/* A part that few have: it is left out unless it is there. */
static void write_rare(struct json_writer *json, const struct field *field, const void *object)
{
    if (MEMBER(const void *, object, field->offset))
        pointer_codec.write(json, field, object);
}

static void read_rare(struct loader *loader, const struct field *field, void *object)
{
    pointer_codec.read(loader, field, object);
}

static const struct codec rare_codec = {.write = write_rare, .read = read_rare};

#define MOST(member)                                                                               \
    FIELD_AS("most_" #member, struct folded_sites, most.member, figure, .required = true)

static const struct field folded_sites_fields[] = {
    FIELD(struct folded_sites, count, figure, .required = true),
    FIELD(struct folded_sites, kept_by_runtime, flag),
    MOST(live_bytes),
    MOST(live_count),
    MOST(allocated_bytes),
    MOST(allocated_count),
    MOST(resident_bytes),
    MOST(at_peak_bytes),
    MOST(lost_bytes),
    MOST(lost_count),
};
static const struct shape folded_sites_shape = SHAPE(struct folded_sites, folded_sites_fields);

static const struct field site_fields[] = {
    FIELD(struct site, category, text, .required = true),
    KIND(struct site, site_kinds, SITE_OTHER),
    FIELD(struct site, live_bytes, figure),
    FIELD(struct site, live_margin_bytes, figure),
    FIELD(struct site, live_count, figure),
    FIELD(struct site, allocated_bytes, figure),
    FIELD(struct site, allocated_count, figure),
    FIELD(struct site, resident_bytes, figure),
    FIELD(struct site, resident_margin_bytes, figure),
    FIELD(struct site, at_peak_bytes, figure),
    FIELD(struct site, lost_bytes, figure),
    FIELD(struct site, lost_count, figure),
    FIELD(struct site, mean_age_ms, figure),
    FIELD(struct site, stack, choice, .kinds = stack_states, .fallback = STACK_BROKEN),
    LIST(struct site, frames, frame_count, frame_pointer_shape),
    JOINED(struct site, process_count, process_count),
    JOINED(struct site, ended_bytes, process_count),
    JOINED(struct site, ended_count, process_count),
    FIELD(struct site, folded, rare, .shape = &folded_sites_shape),
};
static const struct shape site_shape = SHAPE(struct site, site_fields);

static const struct field finding_fields[] = {
    KIND(struct finding, finding_kinds, FINDING_OTHER),
    FIELD(struct finding, bytes, figure),
    FIELD(struct finding, margin_bytes, figure),
    FIELD(struct finding, resident_bytes, figure),
    FIELD(struct finding, category, text),
    FIELD(struct finding, holder, text),
    FIELD(struct finding, owner, frame),
    FIELD(struct finding, pool, flag),
    FIELD(struct finding, site, figure),
    LIST(struct finding, sites, site_count, figure_shape),
    FIELD(struct finding, bytes_per_second, figure),
    FIELD(struct finding, margin_bytes_per_second, figure),
    FIELD(struct finding, age_ms, figure),
    FIELD(struct finding, first_seen_at, time),
    FIELD(struct finding, text, text, .required = true),
    FIELD(struct finding, advice, text),
    JOINED(struct finding, process_count, process_count),
    JOINED(struct finding, pid, pid),
};
static const struct shape finding_shape = SHAPE(struct finding, finding_fields);

static const struct field past_finding_fields[] = {
    KIND(struct past_finding, finding_kinds, FINDING_OTHER),
    FIELD(struct past_finding, first_seen_at, time),
    FIELD(struct past_finding, largest_at, time),
    FIELD(struct past_finding, last_seen_at, time),
    FIELD(struct past_finding, bytes, figure),
    FIELD(struct past_finding, held_bytes, figure),
    FIELD(struct past_finding, category, text),
    FIELD(struct past_finding, text, text, .required = true),
};
static const struct shape past_finding_shape = SHAPE(struct past_finding, past_finding_fields);

static const struct field rule_fields[] = {
    FIELD(struct rule, category, text, .required = true),
    KIND(struct rule, rule_kinds, RULE_OTHER),
    FIELD(struct rule, pattern, text, .required = true),
    FIELD(struct rule, matched, flag),
};
static const struct shape rule_shape = SHAPE(struct rule, rule_fields);

static const struct field module_fields[] = {
    FIELD(struct report_module, name, text, .required = true),
    FIELD(struct report_module, path, text),
    FIELD(struct report_module, build_id, text),
};
static const struct shape module_shape = SHAPE(struct report_module, module_fields);

/* Where a file does not say, `allocator` alone tells whether one was traced. */
static void clear_traced(const struct field *field, void *object)
{
    MEMBER(bool, object, field->offset) = true;
}

static const struct codec traced_codec = {shape_write_flag, shape_read_flag, clear_traced};

static const struct field target_fields[] = {
    FIELD(struct report_target, pid, figure, .required = true),
    FIELD(struct report_target, command, text),
    FIELD(struct report_target, directory, text),
    FIELD(struct report_target, program, text),
    FIELD(struct report_target, allocator, text),
    FIELD(struct report_target, runtime, text),
    FIELD(struct report_target, allocator_traced, traced),
    FIELD(struct report_target, from_start, flag),
    FIELD(struct report_target, forked, flag),
    FIELD(struct report_target, exited, flag),
    FIELD(struct report_target, exit_code, figure),
    FIELD(struct report_target, signal, figure),
    FIELD(struct report_target, oom_killed, flag),
    FIELD(struct report_target, unseen_ms, figure),
};
static const struct shape target_shape = SHAPE(struct report_target, target_fields);

static void write_losses(struct json_writer *json, const struct field *field, const void *object)
{
    const struct report *report = object;

    json_begin_object(json, field->key);
    vec_for_each (loss, &report->losses)
        json_put_figure(json, loss->cause, loss->count);
    json_end_object(json);
}

static void read_losses(struct loader *loader, const struct field *field, void *object)
{
    struct report *report = object;

    (void)field;
    json_enter_object(loader->json);
    for (const char *key; (key = json_next_key(loader->json));) {
        const char *cause = pool_intern(&loader->strings, key);

        /* Keys are written as they are. */
        if (strpbrk(cause, "\"\\"))
            json_reject(loader->json, "a cause has a quote or a backslash");
        vec_push(&report->losses, (struct loss){cause, json_take_integer(loader->json)});
    }
}

static const struct codec losses_codec = {write_losses, read_losses, NULL};

static void write_children(struct json_writer *json, const struct field *field, const void *object);
static void read_children(struct loader *loader, const struct field *field, void *object);

static const struct codec children_codec = {write_children, read_children, NULL};

static void write_baseline(struct json_writer *json, const struct field *field, const void *object);
static void read_baseline(struct loader *loader, const struct field *field, void *object);

static const struct codec baseline_codec = {.write = write_baseline, .read = read_baseline};

#define TAKEN_AT_FIELD FIELD(struct report, taken_at, time)
#define WARNINGS_FIELD FIELD(struct report, warnings, vec, .shape = &text_shape)
#define FINDINGS_FIELD FIELD(struct report, findings, vec, .shape = &finding_shape)
#define PAST_FINDINGS_FIELD FIELD(struct report, past_findings, vec, .shape = &past_finding_shape)
#define HEAPS_FIELD LIST(struct report, heaps, heap_count, heap_shape)
#define OBJECTS_FIELD FIELD(struct report, objects, pointer, .shape = &objects_shape)

static const struct field growth_fields[] = {
    FIELD(struct report_growth, bytes, figure),
    FIELD(struct report_growth, explained_bytes, figure),
    FIELD(struct report_growth, bytes_per_second, figure),
};
static const struct shape growth_shape = SHAPE(struct report_growth, growth_fields);

static const struct field folded_fields[] = {
    FIELD(struct folded_children, count, figure),
    FIELD(struct folded_children, malloc_allocated_bytes, figure),
    FIELD(struct folded_children, malloc_allocated_count, figure),
    FIELD(struct folded_children, malloc_live_bytes, figure),
    FIELD(struct folded_children, peak_resident_bytes, figure),
};
static const struct shape folded_shape = SHAPE(struct folded_children, folded_fields);

#define MEMBERS_FIELD(member) FIELD_AS(#member, struct report, members.member, figure)

static const struct field family_fields[] = {
    MEMBERS_FIELD(process_count),
    MEMBERS_FIELD(ended_count),
    MEMBERS_FIELD(ended_allocated_bytes),
    MEMBERS_FIELD(ended_allocated_count),
    MEMBERS_FIELD(peak_pss_bytes),
    MEMBERS_FIELD(peak_pss_margin_bytes),
    MEMBERS_FIELD(peak_pss_at_ms),
    MEMBERS_FIELD(peak_process_count),
    FIELD(struct report, duration_ms, figure),
    FIELD(struct report, estimated, flag),
    FIELD(struct report, losses, losses),
    FIELD(struct report, total, object, .shape = &usage_shape, .required = true),
    FIELD(struct report, categories, vec, .shape = &category_shape),
    FIELD(struct report, cgroup, pointer, .shape = &cgroup_shape),
    FINDINGS_FIELD,
    PAST_FINDINGS_FIELD,
    FIELD(struct report, sites, vec, .shape = &site_shape),
    FIELD(struct report, history, history),
};
static const struct shape family_shape = SHAPE(struct report, family_fields);

static void write_family(struct json_writer *json, const struct field *field, const void *object)
{
    const struct report *report = object;

    json->pretty_depth++;
    if (report->family)
        shape_write(json, field->key, &family_shape, report->family);
    else
        json_put_text(json, field->key, NULL);
    json->pretty_depth--;
}

static void read_family(struct loader *loader, const struct field *field, void *object)
{
    struct report *report = object;

    (void)field;
    report->family = report_create();
    shape_read(loader, &family_shape, report->family);
}

static const struct codec family_codec = {.write = write_family, .read = read_family};

static const struct field report_fields[] = {
    FIELD(struct report, target, object, .shape = &target_shape, .required = true),
    TAKEN_AT_FIELD,
    FIELD(struct report, trigger, text),
    FIELD(struct report, started_at, text),
    FIELD(struct report, duration_ms, figure),
    FIELD(struct report, resident_sampled_at_ms, figure),
    FIELD(struct report, mode, text, .required = true),
    FIELD(struct report, estimated, flag, .required = true),
    FIELD(struct report, estimated_since_ms, figure),
    FIELD(struct report, bursts, figure),
    FIELD_AS("overhead_percent", struct report, overhead_ppm, percent),
    FIELD_AS("max_overhead_percent", struct report, max_overhead_ppm, percent),
    FIELD(struct report, probe_hit_ns, figure),
    FIELD(struct report, complete, flag, .required = true),
    FIELD(struct report, losses, losses),
    WARNINGS_FIELD,
    FIELD(struct report, check, pointer, .shape = &check_shape),
    FIELD(struct report, total, object, .shape = &usage_shape, .required = true),
    FIELD(struct report, categories, vec, .shape = &category_shape, .required = true),
    FIELD(struct report, hugetlb_bytes, figure),
    FIELD(struct report, unknown_regions, vec, .shape = &unknown_region_shape),
    LIST(struct report, own_heaps, own_heap_count, own_heap_shape),
    LIST(struct report, files, file_count, file_shape),
    LIST(struct report, other_files, other_file_count, other_files_shape),
    LIST(struct report, threads, listed_thread_count, thread_shape),
    FIELD(struct report, thread_totals, pointer, .shape = &thread_totals_shape),
    FIELD(struct report, outside_rss, pointer, .shape = &outside_rss_shape),
    FIELD(struct report, cgroup, pointer, .shape = &cgroup_shape),
    FIELD(struct report, mapping_count, figure),
    FIELD(struct report, mapping_limit, figure),
    LIST(struct report, headroom, headroom_count, headroom_shape),
    FIELD(struct report, failed_allocations, pointer, .shape = &failed_allocations_shape),
    FIELD(struct report, outside_malloc, pointer, .shape = &outside_malloc_shape),
    FINDINGS_FIELD,
    PAST_FINDINGS_FIELD,
    FIELD(struct report, jit, pointer, .shape = &jit_shape),
    FIELD(struct report, rules, vec, .shape = &rule_shape),
    FIELD(struct report, modules, vec, .shape = &module_shape),
    FIELD(struct report, sites, vec, .shape = &site_shape, .required = true),
    HEAPS_FIELD,
    OBJECTS_FIELD,
    FIELD(struct report, history, history),
    FIELD(struct report, growth, pointer, .shape = &growth_shape),
    FIELD(struct report, set, pointer, .shape = &set_shape),
    FIELD(struct report, folded_children, pointer, .shape = &folded_shape),
    FIELD(struct report, family, family),
    FIELD(struct report, children, children),
    FIELD(struct report, baseline, baseline),
};
static const struct shape report_shape = SHAPE(struct report, report_fields);

static const struct field heap_report_fields[] = {TAKEN_AT_FIELD, WARNINGS_FIELD, FINDINGS_FIELD,
                                                  HEAPS_FIELD, OBJECTS_FIELD};
static const struct shape heap_report_shape = SHAPE(struct report, heap_report_fields);

static void write_members(struct json_writer *json, const struct shape *shape, const void *report)
{
    json_put_text(json, "format", FORMAT_NAME);
    json_put_figure(json, "version", REPORT_FORMAT_VERSION);
    shape_write_fields(json, shape, report);
}

void report_write_members(struct json_writer *json, const struct report *report)
{
    write_members(json, &report_shape, report);
}

static void write_report(struct json_writer *json, const char *key, const struct shape *shape,
                         const void *report)
{
    json_begin_object(json, key);
    write_members(json, shape, report);
    json_end_object(json);
}

static void write_children(struct json_writer *json, const struct field *field, const void *object)
{
    const struct report *report = object;

    json_begin_array(json, field->key);
    json->pretty_depth += 2;
    vec_for_each (child, &report->children)
        write_report(json, NULL, &report_shape, *child);
    json->pretty_depth -= 2;
    json_end_array(json);
}

static void write_baseline(struct json_writer *json, const struct field *field, const void *object)
{
    const struct report *report = object;

    json->pretty_depth++;
    if (report->baseline)
        write_report(json, field->key, &report_shape, report->baseline);
    json->pretty_depth--;
}

int report_write_json(FILE *out, const void *context, struct error *err)
{
    const struct report *report = context;
    struct frame_texts frames = {0};
    struct json_writer json = {.out = out, .pretty_depth = PRETTY_DEPTH, .frames = &frames};

    (void)err;
    write_report(&json, NULL, report->heaps_alone ? &heap_report_shape : &report_shape, report);
    frame_texts_release(&frames);
    fputc('\n', out);
    return 0;
}

int report_write_folded_json(FILE *out, const void *context, struct error *err)
{
    struct report *folded = report_fold(context, ROOM_TO_SEND);
    int rc = report_write_json(out, folded, err);

    report_release(folded);
    return rc;
}

/* What a document says that it is. */
struct label {
    bool is_ours;
    int64_t version;
};

/* True if the member was part of the label. */
static bool read_label(struct json_reader *json, const char *key, struct label *label)
{
    if (strcmp(key, "format") == 0) {
        const char *format = json_take_text(json);

        label->is_ours = format && strcmp(format, FORMAT_NAME) == 0;
    } else if (strcmp(key, "version") == 0) {
        label->version = json_take_integer(json);
    } else {
        return false;
    }
    return true;
}

static void complete_target(struct loader *loader, struct report_target *target)
{
    if (!target->command)
        target->command = "";
    if (!target->program) {
        char *first_word = arena_strdup(&loader->strings.arena, target->command);

        first_word[strcspn(first_word, " ")] = '\0';
        target->program = basename(first_word);
    }
    target->exited |= target->exit_code != FIGURE_UNKNOWN || target->signal != FIGURE_UNKNOWN;
}

static void check_site_index(struct loader *loader, const struct report *report, int64_t site)
{
    if (site != FIGURE_UNKNOWN && (uint64_t)site >= report->sites.count)
        json_reject(loader->json, "it refers to site %" PRId64 " of %zu", site,
                    report->sites.count);
}

static void complete_finding(struct loader *loader, const struct report *report,
                             struct finding *finding)
{
    check_site_index(loader, report, finding->site);
    if (!finding->site_count && finding->site != FIGURE_UNKNOWN) {
        finding->sites = arena_copy(&loader->strings.arena, &finding->site, sizeof(finding->site));
        finding->site_count = 1;
    }
    for (size_t i = 0; i < finding->site_count; i++)
        check_site_index(loader, report, MAX(finding->sites[i], -1));
}

static void check_makers(struct loader *loader, const struct report *report,
                         const struct object_types *types)
{
    for (size_t i = 0; i < types->count; i++)
        check_site_index(loader, report, types->items[i].maker);
}

static void check_objects(struct loader *loader, const struct report *report)
{
    const struct object_summary *objects = report->objects;

    check_makers(loader, report, &objects->types);
    check_makers(loader, report, &objects->unreachable.types);
    check_makers(loader, report, &objects->unreachable.roots);
    for (size_t i = 0; i < objects->holder_count; i++)
        check_makers(loader, report, &objects->holders[i].types);
}

/* Gives the report what outputs rely on and a file may lack. */
static void complete_report(struct loader *loader, struct report *report)
{
    complete_target(loader, &report->target);
    if (!report->started_at)
        report->started_at = "";
    vec_for_each (loss, &report->losses)
        report->complete &= loss->count == 0;
    vec_for_each (site, &report->sites)
        site->id = site - report->sites.items;
    vec_for_each (finding, &report->findings)
        complete_finding(loader, report, finding);
    for (size_t i = 0; i < report->heap_count; i++) {
        struct heap_summary *heap = (struct heap_summary *)&report->heaps[i];

        if (!heap->name && heap->kind)
            heap->name = heap->kind->name;
        for (size_t pin = 0; pin < heap->pin_count; pin++)
            check_site_index(loader, report, heap->pins[pin].site);
    }
    if (report->objects)
        check_objects(loader, report);
    if (report->family) {
        family_complete(report);
        complete_report(loader, report->family);
    }
}

/* Always returns a report, which is whole unless `json` has an error. */
static struct report *read_report(struct loader *loader, struct label *label)
{
    struct json_reader *json = loader->json;
    struct report *report = report_create();
    bool has_heaps = false, has_more = false;
    uint64_t seen = 0;

    shape_clear(&report_shape, report);
    json_enter_object(json);
    for (const char *key; (key = json_next_key(json));) {
        if (read_label(json, key, label))
            continue;
        has_heaps |= strcmp(key, "heaps") == 0;
        has_more |= !strcmp(key, "total") || !strcmp(key, "mode") || !strcmp(key, "children");
        shape_read_member(loader, &report_shape, key, report, &seen);
    }
    report->heaps_alone = has_heaps && !has_more && json->depth == 0;
    if (!report->heaps_alone)
        shape_require(loader, &report_shape, seen);
    if (!json->error) {
        complete_report(loader, report);
        report_sort(report);
    }
    report->storage = shared_retain(loader);
    return report;
}

static void read_children(struct loader *loader, const struct field *field, void *object)
{
    struct report *report = object;

    (void)field;
    json_enter_array(loader->json);
    while (json_next_item(loader->json))
        vec_push(&report->children, read_report(loader, &(struct label){0}));
}

static void read_baseline(struct loader *loader, const struct field *field, void *object)
{
    struct report *report = object;

    (void)field;
    report->baseline = read_report(loader, &(struct label){0});
}

/* A value that makes no sense may be a sign of another format or version, or of a cut: the rest of
 * the file tells. */
static enum json_error read_on(struct json_reader *json, struct label *label)
{
    while (json->error == JSON_UNEXPECTED && json->depth > 0) {
        json_resume_at_top(json);
        for (const char *key; (key = json_next_key(json));) {
            if (!read_label(json, key, label))
                json_skip(json);
        }
    }
    return json->error ? json->error : JSON_UNEXPECTED;
}

static int judge_document(struct json_reader *json, struct label *label, struct error *err)
{
    struct error cause = json->cause;
    int64_t line = json->line;
    enum json_error error = json->error == JSON_UNEXPECTED ? read_on(json, label) : json->error;

    if (error == JSON_UNREADABLE)
        return fail(err, -EIO, "%s", json->cause.text);
    if (json->bytes_read == 0)
        return fail(err, -EINVAL, "it is empty; save a report with --json");
    if (label->is_ours && label->version > REPORT_FORMAT_VERSION)
        return fail(err, -ENOTSUP,
                    "it is a version %" PRId64 " report, and this nmtbpf reads version %d; "
                    "use a newer nmtbpf",
                    label->version, REPORT_FORMAT_VERSION);
    if (error == JSON_TRUNCATED)
        return fail(err, -EINVAL, "it is truncated after %" PRId64 " bytes; copy or save it again",
                    json->bytes_read);
    if (!label->is_ours && error == JSON_MALFORMED)
        return fail(err, -EINVAL,
                    "it is not an nmtbpf report: line %" PRId64
                    " is not JSON (%s); give a file of --json, as it was saved or in gzip",
                    line, cause.text);
    if (!label->is_ours)
        return fail(err, -EINVAL, "it is not an nmtbpf report; save one with --json");
    if (error)
        return fail(err, -EINVAL, "it is damaged at line %" PRId64 " (%s); copy or save it again",
                    line, cause.text);
    if (label->version < 1)
        return fail(err, -EINVAL, "it has no valid \"version\"; save it again with --json");
    return 0;
}

int report_read_json(int fd, struct report **out, struct error *err)
{
    struct json_reader json;
    struct label label = {0};
    struct stat info;

    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > JSON_MAX_BYTES)
        return fail(err, -EFBIG, "it is larger than 4 GiB");
    json_reader_open(&json, fd, JSON_MAX_BYTES);

    struct loader *loader = shape_loader_open(&json);
    struct report *report = read_report(loader, &label);

    shape_loader_close(loader);
    json_expect_end(&json);

    int rc = judge_document(&json, &label, err);

    json_reader_close(&json);
    if (rc)
        report_release(report);
    else
        *out = report;
    return rc;
}

int report_load(const char *path, struct report **out, struct error *err)
{
    bool is_stdin = strcmp(path, "-") == 0;
    AUTO_CLOSE int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return fail_errno(err, "cannot read %s", path);

    int rc = report_read_json(fd, out, err);

    if (rc)
        error_prefix(err, "cannot read %s", is_stdin ? "stdin" : path);
    return rc;
}
