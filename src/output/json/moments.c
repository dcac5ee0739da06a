/* The moment with which a snapshot begins. */
#include "nmtbpf/output/recording_json.h"
#include "shape.h"

#define LARGEST_AMOUNT (1LL << 52)
#define LARGEST_MOMENT_BYTES (1 << 20)

static void write_amount(struct json_writer *json, const struct field *field, const void *object)
{
    figure_codec.write(json, field, object);
}

static void read_amount(struct loader *loader, const struct field *field, void *object)
{
    figure_codec.read(loader, field, object);
    if (MEMBER(uint64_t, object, field->offset) > LARGEST_AMOUNT)
        json_reject(loader->json, "out of range");
}

/* A figure that is never unknown or negative. */
static const struct codec amount_codec = {.write = write_amount, .read = read_amount};

static const struct field holding_fields[] = {
    FIELD(struct holding, category, text, .required = true),
    FIELD(struct holding, bytes, amount),
    FIELD(struct holding, margin_bytes, amount),
    FIELD(struct holding, owner, frame),
    FIELD(struct holding, caller, frame),
    FIELD(struct holding, pool, flag),
    FIELD(struct holding, mapped, flag),
};
static const struct shape holding_shape = SHAPE(struct holding, holding_fields);

static const struct field holdings_fields[] = {
    LIST(struct holdings, items, count, holding_shape),
    FIELD(struct holdings, unlisted_bytes, amount),
};
static const struct shape holdings_shape = SHAPE(struct holdings, holdings_fields);

static const struct field finding_fields[] = {
    FIELD(struct moment_finding, text, text, .required = true),
    FIELD(struct moment_finding, category, text),
    FIELD(struct moment_finding, owner, frame),
    FIELD(struct moment_finding, bytes, amount),
};
static const struct shape finding_shape = SHAPE(struct moment_finding, finding_fields);

static const struct field ending_fields[] = {
    FIELD(struct moment_ending, pid, amount),
    FIELD(struct moment_ending, program, text, .required = true),
    FIELD(struct moment_ending, at_ms, amount),
    FIELD(struct moment_ending, how, text, .required = true),
    FIELD(struct moment_ending, oom_killed, flag),
    FIELD(struct moment_ending, peak_resident_bytes, amount),
    FIELD(struct moment_ending, sites, object, .shape = &holdings_shape),
    FIELD(struct moment_ending, finding, text),
};
static const struct shape ending_shape = SHAPE(struct moment_ending, ending_fields);

static const struct field moment_fields[] = {
    FIELD(struct moment, run, amount, .required = true),
    FIELD(struct moment, at_ms, amount, .required = true),
    FIELD(struct moment, elapsed_ms, amount, .required = true),
    FIELD(struct moment, is_last, flag),
    FIELD(struct moment, trigger, text),
    FIELD(struct moment, pid, amount),
    FIELD(struct moment, program, text, .required = true),
    FIELD(struct moment, process_count, amount),
    FIELD(struct moment, ended_count, amount),
    FIELD(struct moment, estimated, flag),
    FIELD(struct moment, complete, flag),
    FIELD(struct moment, shared, flag),
    FIELD(struct moment, resident_bytes, amount, .required = true),
    FIELD(struct moment, swap_bytes, amount),
    FIELD(struct moment, limit_bytes, figure),
    FIELD(struct moment, highest_bytes, amount),
    FIELD(struct moment, highest_at_ms, amount),
    FIELD(struct moment, categories, object, .shape = &holdings_shape),
    FIELD(struct moment, sites, object, .shape = &holdings_shape),
    FIELD(struct moment, at_peak, object, .shape = &holdings_shape),
    LIST(struct moment, findings, finding_count, finding_shape),
    LIST(struct moment, endings, ending_count, ending_shape),
};
static const struct shape moment_shape = SHAPE(struct moment, moment_fields);

int snapshot_write_json(FILE *out, const void *context, struct error *err)
{
    const struct snapshot_document *document = context;
    struct json_writer json = {.out = out};

    (void)err;
    json_begin_object(&json, NULL);
    shape_write(&json, "moment", &moment_shape, document->moment);
    report_write_members(&json, document->report);
    json_end_object(&json);
    fputc('\n', out);
    return 0;
}

struct moment_store {
    struct loader *loader;
};

struct moment_store *moment_store_create(void)
{
    struct moment_store *store = mem_alloc(1, sizeof(*store));

    store->loader = shape_loader_open(NULL);
    return store;
}

void moment_store_destroy(struct moment_store *store)
{
    if (store)
        shape_loader_close(store->loader);
    free(store);
}

static bool is_within_bounds(const struct moment *moment)
{
    return moment->categories.count <= MOMENT_MAX_CATEGORIES &&
           moment->sites.count <= MOMENT_MAX_SITES &&
           moment->finding_count <= MOMENT_MAX_FINDINGS &&
           moment->ending_count <= MOMENT_MAX_ENDINGS;
}

int moment_read_json(int fd, struct moment_store *store, struct moment *moment, struct error *err)
{
    struct json_reader json;

    json_reader_open(&json, fd, LARGEST_MOMENT_BYTES);
    store->loader->json = &json;
    *moment = (struct moment){0};
    json_enter_object(&json);
    if (strcmp(json_next_key(&json) ?: "", "moment") != 0)
        json_reject(&json, "it does not begin with a moment");
    shape_read(store->loader, &moment_shape, moment);
    if (!is_within_bounds(moment))
        json_reject(&json, "its lists are too long");

    int rc = json.error ? fail(err, -EINVAL, "%s", json.cause.text) : 0;

    store->loader->json = NULL;
    json_reader_close(&json);
    return rc;
}
