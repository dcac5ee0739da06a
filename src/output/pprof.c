/* Writes profile.proto of github.com/google/pprof. A message's repeated fields may come in any
 * order, so each string, function, location and mapping is written when it is first met. */
#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/peak.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/output/profiles.h"
#include "overview.h"
#include "wording.h"

#include <zlib.h>

#define GZIP_WINDOW_BITS (15 + 16)
#define FLUSH_BYTES (64 * 1024)

/* Field numbers. */
/* clang-format off */
enum {
    PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_MAPPING, PROFILE_LOCATION, PROFILE_FUNCTION,
    PROFILE_STRING, PROFILE_TIME = 9, PROFILE_DURATION, PROFILE_PERIOD_TYPE, PROFILE_PERIOD,
    PROFILE_COMMENT, PROFILE_DEFAULT_SAMPLE_TYPE,
    SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL,
    MAPPING_ID = 1, MAPPING_LIMIT = 3, MAPPING_FILE = 5, MAPPING_BUILD_ID, MAPPING_HAS_FUNCTIONS,
    MAPPING_HAS_INLINE_FRAMES = 10,
    LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE,
    FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_FILE = 4,
};
/* clang-format on */

struct message {
    uint8_t *items;
    size_t count, capacity;
};

struct profile {
    FILE *out;
    z_stream zip;
    struct message pending;
    /* Numbers, from 1, by the hash of what they stand for. */
    struct table strings, mappings, functions, locations;
    struct table frames; /* locations by the address of a frame, which is quicker to find */
    struct table comments;
    const struct report *process;
    bool has_left; /* so that nothing of the process is in use */
};

static void put_varint(struct message *message, uint64_t value)
{
    vec_reserve(message, message->count + 10);
    for (; value >= 0x80; value >>= 7)
        message->items[message->count++] = value | 0x80;
    message->items[message->count++] = value;
}

static void put_number(struct message *message, unsigned field, uint64_t value)
{
    put_varint(message, field << 3);
    put_varint(message, value);
}

static void put_bytes(struct message *message, unsigned field, const void *data, size_t size)
{
    put_varint(message, field << 3 | 2);
    put_varint(message, size);
    vec_reserve(message, message->count + size);
    if (size)
        memcpy(message->items + message->count, data, size);
    message->count += size;
}

/* Frees `inner`. */
static void put_message(struct message *outer, unsigned field, struct message *inner)
{
    put_bytes(outer, field, inner->items, inner->count);
    vec_free(inner);
}

/* A ValueType, a Label or a Line: a message of the numbers 1 and 2. */
static void put_pair(struct message *outer, unsigned field, uint64_t first, uint64_t second)
{
    struct message pair = {0};

    put_number(&pair, 1, first);
    put_number(&pair, 2, second);
    put_message(outer, field, &pair);
}

static void compress_pending(struct profile *profile, int flush)
{
    uint8_t chunk[16384];

    profile->zip.next_in = profile->pending.items;
    profile->zip.avail_in = profile->pending.count;
    do {
        profile->zip.next_out = chunk;
        profile->zip.avail_out = sizeof(chunk);
        deflate(&profile->zip, flush);
        fwrite(chunk, 1, sizeof(chunk) - profile->zip.avail_out, profile->out);
    } while (profile->zip.avail_out == 0);
    profile->pending.count = 0;
}

/* Sets `number` to that of `key`. True if it is new. */
static bool assign_number(struct table *table, uint64_t key, uint64_t *number)
{
    *number = (uint64_t)table_get(table, key);
    if (*number)
        return false;
    *number = table->count + 1;
    table_put(table, key, (void *)*number);
    return true;
}

static uint64_t string_index(struct profile *profile, const char *text)
{
    uint64_t index;

    if (!text || !*text)
        return 0;
    if (assign_number(&profile->strings, hash_text(0, text), &index))
        put_bytes(&profile->pending, PROFILE_STRING, text, strlen(text));
    return index;
}

static uint64_t mapping_id(struct profile *profile, const char *module)
{
    const struct report_module *file = NULL;
    struct message mapping = {0};
    uint64_t id;

    if (!assign_number(&profile->mappings, hash_text(0, module), &id))
        return id;
    vec_for_each (known, &profile->process->modules) {
        if (module && strcmp(known->name, module) == 0)
            file = known;
    }
    put_number(&mapping, MAPPING_ID, id);
    put_number(&mapping, MAPPING_LIMIT, INT64_MAX);
    put_number(&mapping, MAPPING_FILE,
               string_index(profile, file && file->path ? file->path : module));
    put_number(&mapping, MAPPING_BUILD_ID, string_index(profile, file ? file->build_id : NULL));
    /* Or pprof would look for the files, to name the addresses itself. */
    for (unsigned has = MAPPING_HAS_FUNCTIONS; has <= MAPPING_HAS_INLINE_FRAMES; has++)
        put_number(&mapping, has, true);
    put_message(&profile->pending, PROFILE_MAPPING, &mapping);
    return id;
}

static uint64_t function_id(struct profile *profile, const struct frame *frame)
{
    uint64_t id, parts[] = {frame->function ? string_index(profile, frame->function)
                                            : string_index(profile, frame_text(frame).text),
                            string_index(profile, frame->file)};
    struct message function = {0};

    if (!assign_number(&profile->functions, hash_bytes(0, parts, sizeof(parts)), &id))
        return id;
    put_number(&function, FUNCTION_ID, id);
    put_number(&function, FUNCTION_NAME, parts[0]);
    put_number(&function, FUNCTION_FILE, parts[1]);
    put_message(&profile->pending, PROFILE_FUNCTION, &function);
    return id;
}

/* A script's line has none, and Grafana Alloy takes stacks with equal addresses for one. */
static uint64_t address_of(const struct frame *frame)
{
    return frame->offset ?: hash_text(hash_text(frame->line, frame->function), frame->file) >> 16;
}

/* A location is one return address: `count` frames, all but the last of them inlined. */
static uint64_t location_id(struct profile *profile, const struct frame *const *frames,
                            size_t count)
{
    uint64_t key = hash_bytes(0, frames, count * sizeof(*frames));
    uint64_t id = (uint64_t)table_get(&profile->frames, key);
    struct message location = {0};

    if (id)
        return id;
    put_number(&location, LOCATION_MAPPING, mapping_id(profile, frames[0]->module));
    put_number(&location, LOCATION_ADDRESS, address_of(frames[0]));
    for (size_t i = 0; i < count; i++)
        put_pair(&location, LOCATION_LINE, function_id(profile, frames[i]), frames[i]->line);
    if (assign_number(&profile->locations, hash_bytes(0, location.items, location.count), &id)) {
        put_number(&location, LOCATION_ID, id);
        put_message(&profile->pending, PROFILE_LOCATION, &location);
    }
    vec_free(&location);
    table_put(&profile->frames, key, (void *)id);
    return id;
}

static void put_label(struct profile *profile, struct message *sample, const char *key,
                      const char *text)
{
    uint64_t key_index = string_index(profile, key);

    put_pair(sample, SAMPLE_LABEL, key_index, string_index(profile, text));
}

static void put_sample(struct profile *profile, const struct site *site, const char *pid)
{
    static const struct frame no_stack = {.function = "[no stack]"},
                              folded = {.function = "[small sites, folded]"};
    const struct frame *const no_frames[] = {site->folded ? &folded : &no_stack};
    const int64_t figures[] = {site->allocated_count, site->allocated_bytes,
                               profile->has_left ? 0 : site->live_count,
                               profile->has_left ? 0 : site->live_bytes};
    struct message sample = {0}, locations = {0}, values = {0};

    for (size_t first = 0, i = 0; i < site->frame_count; i++) {
        if (site->frames[i]->inlined && i + 1 < site->frame_count)
            continue;
        put_varint(&locations, location_id(profile, site->frames + first, i + 1 - first));
        first = i + 1;
    }
    if (site->frame_count == 0)
        put_varint(&locations, location_id(profile, no_frames, 1));
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
        put_varint(&values, MAX(figures[i], 0));
    put_message(&sample, SAMPLE_LOCATIONS, &locations);
    put_message(&sample, SAMPLE_VALUES, &values);
    put_label(profile, &sample, "category", site->category);
    put_label(profile, &sample, "program", profile->process->target.program);
    put_label(profile, &sample, "pid", pid);
    if (profile->process->estimated)
        put_label(profile, &sample, "estimated", "true");
    put_message(&profile->pending, PROFILE_SAMPLE, &sample);
    if (profile->pending.count >= FLUSH_BYTES)
        compress_pending(profile, Z_NO_FLUSH);
}

static void put_comment(struct profile *profile, const char *text)
{
    uint64_t number;

    if (assign_number(&profile->comments, hash_text(0, text), &number))
        put_number(&profile->pending, PROFILE_COMMENT, string_index(profile, text));
}

static void put_process(struct profile *profile, const struct report *process)
{
    AUTO_FREE char *pid = mem_printf("%lld", (long long)process->target.pid);
    const struct malloc_usage *total = &process->total.malloc;
    struct site rest = {.category = CATEGORY_UNKNOWN,
                        .live_bytes = total->live_bytes,
                        .live_count = total->live_count,
                        .allocated_bytes = total->allocated_bytes,
                        .allocated_count = total->allocated_count};

    profile->process = process;
    mapping_id(profile, process->target.program); /* pprof takes the first for the program */
    vec_for_each (site, &process->sites) {
        if (site->kind != SITE_MALLOC)
            continue;
        put_sample(profile, site, pid);
        rest.live_bytes = figure_subtract(rest.live_bytes, MAX(site->live_bytes, 0));
        rest.live_count = figure_subtract(rest.live_count, MAX(site->live_count, 0));
        rest.allocated_bytes = figure_subtract(rest.allocated_bytes, MAX(site->allocated_bytes, 0));
        rest.allocated_count = figure_subtract(rest.allocated_count, MAX(site->allocated_count, 0));
    }
    if (MAX(rest.live_bytes, rest.live_count) > 0 ||
        MAX(rest.allocated_bytes, rest.allocated_count) > 0)
        put_sample(profile, &rest, pid);
    if (process->is_at_peak && !report_has_peak(process))
        put_comment(profile, PEAK_NEEDS ": the figures are unknown, not zero");
    else if (total->live_bytes == FIGURE_UNKNOWN)
        put_comment(profile, "malloc was not traced: the figures are unknown, not zero");
    if (process->is_at_peak)
        put_comment(profile, "inuse_space is that of the peak; inuse_objects has no sites");
    if (process->estimated)
        put_comment(profile, "the figures are estimates from sampling");
    if (!process->complete)
        put_comment(profile, "events were lost, so figures may be wrong");
    vec_for_each (warning, &process->warnings)
        put_comment(profile, *warning);
}

/* Or the difference of two profiles would fall with each worker that is folded. */
static void put_folded(struct profile *profile, const struct report *report)
{
    const struct folded_children *folded = report->folded_children;

    profile->process = report;
    put_sample(profile,
               &(struct site){.category = CATEGORY_UNKNOWN,
                              .allocated_bytes = folded->malloc_allocated_bytes,
                              .allocated_count = folded->malloc_allocated_count},
               "folded");
}

static void put_value_type(struct profile *profile, unsigned field, const char *type,
                           const char *unit)
{
    uint64_t type_index = string_index(profile, type);

    put_pair(&profile->pending, field, type_index, string_index(profile, unit));
}

/* It has no duration: to Parca, a profile with one is the change over that time. */
static void put_header(struct profile *profile, const struct report *report, int64_t time_ms,
                       const char *first_type)
{
    put_bytes(&profile->pending, PROFILE_STRING, "", 0);
    put_value_type(profile, PROFILE_SAMPLE_TYPE, "alloc_objects", "count");
    put_value_type(profile, PROFILE_SAMPLE_TYPE, "alloc_space", "bytes");
    put_value_type(profile, PROFILE_SAMPLE_TYPE, "inuse_objects", "count");
    put_value_type(profile, PROFILE_SAMPLE_TYPE, "inuse_space", "bytes");
    put_value_type(profile, PROFILE_PERIOD_TYPE, "space", "bytes");
    put_number(&profile->pending, PROFILE_PERIOD, 1);
    put_number(&profile->pending, PROFILE_DEFAULT_SAMPLE_TYPE, string_index(profile, first_type));
    if (time_ms)
        put_number(&profile->pending, PROFILE_TIME, (uint64_t)time_ms * 1000000);
    if (report->taken_at) {
        AUTO_FREE char *taken =
            mem_printf("as of %s", time_text(report->taken_at, TIME_RFC3339).text);

        put_comment(profile, taken);
    }
    if (!report->heaps_alone && report->overhead_ppm >= 0) {
        AUTO_FREE char *run = mem_printf("mode %s, overhead %s", report->mode,
                                         overhead_text(report->overhead_ppm).text);

        put_comment(profile, run);
    }
}

static int write_profile(FILE *out, const struct report *report, int64_t time_ms,
                         const char *first_type, struct error *err)
{
    struct profile profile = {.out = out};

    if (deflateInit2(&profile.zip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, 8,
                     Z_DEFAULT_STRATEGY))
        return fail(err, -ENOMEM, "cannot compress the profile: out of memory");

    struct process_list processes = report_processes(report);

    put_header(&profile, report, time_ms, first_type);
    vec_for_each (process, &processes) {
        profile.has_left = process_has_left(report, *process);
        put_process(&profile, *process);
    }
    if (report->set && report->folded_children)
        put_folded(&profile, report);
    compress_pending(&profile, Z_FINISH);
    deflateEnd(&profile.zip);
    vec_free(&processes);
    vec_free(&profile.pending);
    table_release(&profile.strings);
    table_release(&profile.mappings);
    table_release(&profile.functions);
    table_release(&profile.locations);
    table_release(&profile.frames);
    table_release(&profile.comments);
    return 0;
}

int pprof_write(FILE *out, const void *context, struct error *err)
{
    const struct report *report = context;

    return write_profile(out, report, report->taken_at, "inuse_space", err);
}

int pprof_serve_heap(FILE *out, const void *report, struct error *err)
{
    return write_profile(out, report, wall_ms(), "inuse_space", err);
}

int pprof_serve_allocs(FILE *out, const void *report, struct error *err)
{
    return write_profile(out, report, wall_ms(), "alloc_space", err);
}
