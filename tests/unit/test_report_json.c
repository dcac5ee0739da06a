#include "../../src/output/json/reader.h"
#include "nmtbpf/heap/heap.h"
#include "nmtbpf/output/report_json.h"
#include "unit.h"

#include <sys/mman.h>

struct text {
    char *data;
    size_t size;
};

static struct text to_json(const struct report *report)
{
    struct text text;
    FILE *out = open_memstream(&text.data, &text.size);

    assert_int_equal(report_write_json(out, report, NULL), 0);
    fclose(out);
    return text;
}

/* NULL if it is refused. */
static struct report *from_json(const char *data, size_t size, struct error *err)
{
    AUTO_CLOSE int fd = memfd_create("report", 0);
    struct report *report = NULL;

    assert_int_equal(pwrite(fd, data, size, 0), size);
    return report_read_json(fd, &report, err) ? NULL : report;
}

static const char *random_name(uint64_t *seed, struct arena *arena)
{
    static const char *const pieces[] = {"a", "::",        "\"", "\\", "}",
                                         "{", "</script>", "é",  "😀",  " "};
    const char *name = "";

    for (uint64_t count = random_below(seed, 6); count--;)
        name = arena_printf(arena, "%s%s", name, pieces[random_below(seed, ARRAY_SIZE(pieces))]);
    return name;
}

static int64_t random_figure(uint64_t *seed)
{
    const int64_t edges[] = {0, FIGURE_UNKNOWN, INT64_MAX, -INT64_MAX, (1LL << 53) + 1};

    return random_below(seed, 2) ? edges[random_below(seed, ARRAY_SIZE(edges))]
                                 : (int64_t)random_below(seed, 1 << 30);
}

static struct usage random_usage(uint64_t *seed)
{
    int64_t figures[sizeof(struct usage) / sizeof(int64_t)];
    struct usage usage;

    for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
        figures[i] = random_figure(seed);
    memcpy(&usage, figures, sizeof(usage));
    return usage;
}

static struct site random_site(uint64_t *seed, struct arena *arena)
{
    size_t count = random_below(seed, 5);
    const struct frame **frames = arena_alloc(arena, count, sizeof(*frames));

    for (size_t i = 0; i < count; i++) {
        struct frame frame = {.function = random_below(seed, 3) ? random_name(seed, arena) : NULL,
                              .module = random_below(seed, 2) ? "libz" : NULL,
                              .offset = random_below(seed, 2) ? UINT64_MAX : 0,
                              .line = random_below(seed, 2),
                              .inlined = random_below(seed, 2)};

        frames[i] = arena_copy(arena, &frame, sizeof(frame));
    }
    return (struct site){.category = random_name(seed, arena),
                         .kind = random_below(seed, 2),
                         .stack = random_below(seed, 4),
                         .live_bytes = random_figure(seed),
                         .frames = frames,
                         .frame_count = count};
}

static void add_random_heap(uint64_t *seed, struct report *report)
{
    struct heap_summary *heap = arena_alloc(&report->arena, 1, sizeof(*heap));
    struct heap_region region = {
        .start = 4096, .label = "arena", .page_count = random_below(seed, 40)};
    uint8_t *pages = arena_alloc(&report->arena, region.page_count, 1);

    for (size_t i = 0; i < region.page_count; i++)
        pages[i] = random_below(seed, 101) | (random_below(seed, 2) ? HEAP_PAGE_RESIDENT : 0);
    region.pages = pages;
    *heap = (struct heap_summary){.kind = heap_kind_named("glibc"),
                                  .name = "glibc",
                                  .regions = arena_copy(&report->arena, &region, sizeof(region)),
                                  .region_count = 1};
    heap->sizes[random_below(seed, HEAP_SIZE_CLASSES)].free_count = 1;
    report->heaps = heap;
    report->heap_count = 1;
}

static struct report *random_report(uint64_t *seed, size_t site_count)
{
    struct report *report = report_create();

    report->mode = "exact";
    report->started_at = "2026-01-01T00:00:00Z";
    report->target.command = report->target.program = random_name(seed, &report->arena);
    report->total = random_usage(seed);
    report_add_loss(report, "table_full", (int64_t)random_below(seed, 2));
    report_warn(report, "%s", random_name(seed, &report->arena));
    vec_push(&report->categories, (struct category){"libz", random_usage(seed)});
    for (size_t i = 0; i < site_count; i++)
        vec_push(&report->sites, random_site(seed, &report->arena));
    add_random_heap(seed, report);
    return report;
}

static void assert_same_text(const char *a, const char *b)
{
    assert_int_equal(a == NULL, b == NULL);
    if (a && b)
        assert_string_equal(a, b);
}

static void assert_same_sites(const struct report *a, const struct report *b)
{
    assert_int_equal(a->sites.count, b->sites.count);
    for (size_t i = 0; i < a->sites.count; i++) {
        const struct site *old = &a->sites.items[i], *new = &b->sites.items[i];

        assert_string_equal(old->category, new->category);
        assert_true(old->live_bytes == new->live_bytes && old->stack == new->stack);
        assert_int_equal(old->frame_count, new->frame_count);
        for (size_t f = 0; f < old->frame_count; f++) {
            assert_same_text(old->frames[f]->function, new->frames[f]->function);
            assert_same_text(old->frames[f]->module, new->frames[f]->module);
            assert_int_equal(old->frames[f]->offset, new->frames[f]->offset);
            assert_int_equal(old->frames[f]->line, new->frames[f]->line);
            assert_int_equal(old->frames[f]->inlined, new->frames[f]->inlined);
        }
    }
}

/* The large ones put every kind of token across the end of the reader's buffer. */
static void reports_survive_a_round_trip(void **state)
{
    (void)state;
    uint64_t seed = 7;

    for (int round = 0; round < 200; round++) {
        struct report *report = random_report(&seed, round % 10 ? 5 : 4000);
        struct error err;

        vec_push(&report->children, random_report(&seed, 3));

        struct text first = to_json(report);
        struct report *loaded = from_json(first.data, first.size, &err);

        if (!loaded)
            fail_msg("%s", err.text);

        struct text second = to_json(loaded);
        const struct heap_region *region = report->heaps->regions;

        assert_string_equal(first.data, second.data);
        assert_memory_equal(&report->total, &loaded->total, sizeof(report->total));
        assert_memory_equal(report->heaps->sizes, loaded->heaps->sizes,
                            sizeof(report->heaps->sizes));
        assert_memory_equal(region->pages, loaded->heaps->regions->pages, region->page_count);
        assert_same_sites(report, loaded);
        assert_same_sites(report->children.items[0], loaded->children.items[0]);
        free(first.data);
        free(second.data);
        report_release(report);
        report_release(loaded);
    }
}

static void every_cut_is_called_truncated(void **state)
{
    (void)state;
    struct report *report = random_report(&(uint64_t){3}, 4);
    struct text text = to_json(report);

    for (size_t size = 1; size < text.size - 1; size++) {
        struct error err = {""};

        if (from_json(text.data, size, &err) || !strstr(err.text, "truncated"))
            fail_msg("cut at %zu: \"%s\"", size, err.text);
    }
    free(text.data);
    report_release(report);
}

static void damage_never_crashes_the_reader(void **state)
{
    (void)state;
    static const char marks[] = "{}[]\",:\\-0nu\xff";
    uint64_t seed = 5;
    struct report *report = random_report(&seed, 4);
    struct text text = to_json(report);
    size_t refused = 0;

    for (int round = 0; round < 3000; round++) {
        AUTO_FREE char *damaged = mem_strdup(text.data);

        for (uint64_t edits = 1 + random_below(&seed, 3); edits--;)
            damaged[random_below(&seed, text.size)] = marks[random_below(&seed, sizeof(marks))];

        struct report *loaded = from_json(damaged, text.size, NULL);

        if (loaded)
            free(to_json(loaded).data);
        refused += !loaded;
        report_release(loaded);
    }
    assert_in_range(refused, 1000, 2999);
    free(text.data);
    report_release(report);
}

static void escapes_are_decoded_and_cleaned(void **state)
{
    (void)state;
    static const char text[] = "{\"format\":\"nmtbpf\",\"version\":1,\"heaps\":[],\"warnings\":"
                               "[\"\\u00e9\\ud83d\\ude00\\/\\u001b[2J\\n\\u0000\xff\\ud83dx\"]}";
    struct report *report = from_json(text, strlen(text), NULL);

    if (!report)
        fail_msg("refused");
    assert_string_equal(report->warnings.items[0], "é😀/?[2J?"
                                                   "?"
                                                   "?"
                                                   "?"
                                                   "?"
                                                   "?x");
    report_release(report);
}

static void the_limit_is_on_unpacked_bytes(void **state)
{
    const int64_t limit = 1 << 20;
    AUTO_CLOSE int fd = memfd_create("packed", 0);
    gzFile packed = gzdopen(dup(fd), "w");
    struct json_reader json;

    (void)state;
    for (int64_t i = 0; i < 8 * limit; i += 1024)
        gzprintf(packed, "%1024s", "");
    gzputs(packed, "{}");
    assert_int_equal(gzclose(packed), Z_OK);
    assert_in_range(lseek(fd, 0, SEEK_END), 1, limit / 8);
    lseek(fd, 0, SEEK_SET);
    json_reader_open(&json, fd, limit);
    assert_int_equal(json_peek(&json), '\0');
    assert_int_equal(json.error, JSON_UNREADABLE);
    assert_in_range(json.bytes_read, limit, 2 * limit);
    json_reader_close(&json);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reports_survive_a_round_trip),
        cmocka_unit_test(every_cut_is_called_truncated),
        cmocka_unit_test(damage_never_crashes_the_reader),
        cmocka_unit_test(escapes_are_decoded_and_cleaned),
        cmocka_unit_test(the_limit_is_on_unpacked_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
