/* The page is the files of page/ around one block of data. The data holds each process's report as
 * --json writes it, except that sites and heap pages, which would be most of that, are packed. */
#include "nmtbpf/output/html.h"

#include "heat/grid.h"
#include "nmtbpf/analysis/small_sites.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/output/json_writer.h"
#include "nmtbpf/output/report_json.h"
#include "overview.h"
#include "page/words.h"

#include <zlib.h>

#define INCLUDE(file) ".incbin \"src/output/page/" file "\"\n"
#define EMBED(name, files)                                                                         \
    __asm__(".pushsection .rodata\n" #name ":\n" files ".byte 0\n.popsection")

EMBED(page_style, INCLUDE("page.css"));
EMBED(page_body, INCLUDE("body.html"));
/* clang-format off */
EMBED(page_script,
      INCLUDE("common.js") INCLUDE("address.js") INCLUDE("table.js") INCLUDE("verdict.js")
      INCLUDE("overview.js") INCLUDE("accounts.js") INCLUDE("headroom.js") INCLUDE("rows.js")
      INCLUDE("chart.js") INCLUDE("span.js") INCLUDE("recording.js") INCLUDE("flame.js")
      INCLUDE("sites.js") INCLUDE("objects.js") INCLUDE("family.js") INCLUDE("heap.js")
      INCLUDE("live.js") INCLUDE("main.js"));
/* clang-format on */
extern const char page_style[], page_body[], page_script[];

/* The policy makes the browser itself refuse any request, but a live page's to its own server. */
#define PAGE_HEAD                                                                                  \
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"                              \
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:; "   \
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'%s\">\n"                                 \
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"                   \
    "<link rel=\"icon\" href=\"data:,\">\n<title>nmtbpf</title>\n"

struct page {
    struct json_writer json;
    VEC(const struct frame *) frames;
    struct table frame_numbers; /* by address: the index in `frames`, plus one */
};

static int64_t frame_index(struct page *page, const struct frame *frame)
{
    uintptr_t number = (uintptr_t)table_get(&page->frame_numbers, (uintptr_t)frame);

    if (!number) {
        vec_push(&page->frames, frame);
        number = page->frames.count;
        table_put(&page->frame_numbers, (uintptr_t)frame, (void *)number);
    }
    return (int64_t)number - 1;
}

/* In the order that unpackSite reads. */
static void put_site(struct page *page, const struct site *site, bool is_joined)
{
    struct json_writer *json = &page->json;
    const int64_t figures[] = {
        site->kind,
        site->stack,
        site->live_bytes,
        site->live_count,
        site->allocated_bytes,
        site->allocated_count,
        site->resident_bytes,
        site->mean_age_ms,
        site->live_margin_bytes,
        site->at_peak_bytes,
        site->resident_margin_bytes,
        (int64_t)site_responsible_frame(site),
        site->folded ? site->folded->count : 0,
    };

    json_begin_array(json, NULL);
    json_put_text(json, NULL, site->category);
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
        json_put_figure(json, NULL, figures[i]);
    json_begin_array(json, NULL);
    for (size_t i = 0; i < site->frame_count; i++)
        json_put_figure(json, NULL, frame_index(page, site->frames[i]));
    json_end_array(json);
    if (is_joined) {
        json_put_figure(json, NULL, site->process_count);
        json_put_figure(json, NULL, site->ended_bytes);
    }
    json_end_array(json);
}

static void put_frame(struct json_writer *json, const struct frame *frame)
{
    json_begin_object(json, NULL);
    json_put_text(json, "name", frame->function ? frame->function : frame_text(frame).text);
    json_put_text(json, "module", frame->module);
    if (frame->file) {
        json_put_text(json, "file", frame->file);
        json_put_figure(json, "line", frame->line);
    }
    if (frame->inlined)
        json_put_bool(json, "inlined", true);
    json_end_object(json);
}

/* The pages of all regions, one after another, deflated. */
static int put_pages(struct json_writer *json, const struct heap_summary *heap, struct error *err)
{
    z_stream stream = {0};
    int status = deflateInit(&stream, Z_BEST_SPEED);
    size_t room = deflateBound(&stream, heap_page_count(heap));
    AUTO_FREE uint8_t *packed = mem_resize(NULL, room, 1);

    stream.next_out = packed;
    stream.avail_out = (uInt)MIN(room, UINT_MAX);
    for (size_t i = 0; status == Z_OK && i < heap->region_count; i++) {
        stream.next_in = (Bytef *)heap->regions[i].pages;
        stream.avail_in = (uInt)heap->regions[i].page_count;
        if (stream.avail_in)
            status = deflate(&stream, Z_NO_FLUSH);
    }
    if (status == Z_OK)
        status = deflate(&stream, Z_FINISH);
    json_put_bytes(json, "pages", packed, stream.total_out);
    deflateEnd(&stream);
    return status == Z_STREAM_END ? 0 : fail(err, -EFBIG, "cannot pack the pages of a heap");
}

static int put_map(struct json_writer *json, const struct heap_summary *heap, struct error *err)
{
    json_begin_object(json, NULL);
    json_begin_array(json, "regions");
    for (size_t i = 0; i < heap->region_count; i++) {
        json_begin_object(json, NULL);
        json_put_address(json, "start", heap->regions[i].start);
        json_put_text(json, "label", heap->regions[i].label);
        json_put_figure(json, "count", (int64_t)heap->regions[i].page_count);
        json_end_object(json);
    }
    json_end_array(json);
    int rc = put_pages(json, heap, err);

    json_end_object(json);
    return rc;
}

/* Without its children and its family. It is not to be released. */
static struct report alone(const struct report *report)
{
    struct report copy = {0};

    /* Another thread may be changing what comes after the arena. */
    memcpy(&copy, report, offsetof(struct report, arena));
    copy.children.count = 0;
    copy.family = copy.baseline = NULL;
    return copy;
}

/* As a string, which keeps it from ending the <script> that it stands in. */
static int put_summary(struct json_writer *json, const struct report *report, struct error *err)
{
    AUTO_FREE struct heap_summary *heaps = mem_alloc(report->heap_count, sizeof(*heaps));
    mem_text text = {0};
    FILE *stream = mem_text_open(&text);
    struct report slim = alone(report);

    slim.sites.count = slim.modules.count = 0;
    slim.heaps_alone = false;
    slim.heaps = heaps;
    for (size_t i = 0; i < report->heap_count; i++) {
        heaps[i] = report->heaps[i];
        heaps[i].region_count = 0;
    }
    int rc = report_write_json(stream, &slim, err);

    fclose(stream);
    json_put_text(json, "report", text.items);
    vec_free(&text);
    return rc;
}

static void put_members(struct json_writer *json, const struct family_members *members)
{
    json_begin_object(json, "members");
    json_put_figure(json, "running", members->process_count);
    json_put_figure(json, "ended", members->ended_count);
    json_put_figure(json, "peakMargin", members->peak_pss_margin_bytes);
    json_put_figure(json, "peakAt", members->peak_pss_at_ms);
    json_put_figure(json, "atPeak", members->peak_process_count);
    json_end_object(json);
}

/* The view that the page opens with has the verdict on the `whole` run; for others that is NULL. */
static int put_process(struct page *page, const char *key, const struct report *report,
                       const struct report *whole, struct error *err)
{
    struct json_writer *json = &page->json;
    struct report own = alone(report);

    json_begin_object(json, key);
    put_process_words(json, report, whole ?: &own);
    if (report_is_family(report))
        put_members(json, &report->members);
    int rc = put_summary(json, report, err);

    json_begin_array(json, "packedSites");
    vec_for_each (site, &report->sites)
        put_site(page, site, report_is_family(report));
    json_end_array(json);
    json_begin_array(json, "maps");
    for (size_t i = 0; rc == 0 && i < report->heap_count; i++)
        rc = put_map(json, &report->heaps[i], err);
    json_end_array(json);
    json_end_object(json);
    return rc;
}

static int put_data(FILE *stream, const struct report *whole, bool is_live, struct error *err)
{
    struct report *report = report_fold(whole, ROOM_TO_SEND);
    struct page page = {.json.out = stream};
    struct json_writer *json = &page.json;
    struct process_list processes = report_processes(report);
    struct report *family = report->family ? family_overview(report) : NULL;

    json_begin_object(json, NULL);
    int rc = family ? put_process(&page, "family", family, whole, err) : 0;

    json_put_bool(json, "live", is_live);
    put_run_words(json, whole);
    if (rc == 0 && whole->timeline)
        rc = put_timeline(json, whole->timeline, err);
    json_begin_array(json, "processes");
    for (size_t i = 0; rc == 0 && i < processes.count; i++)
        rc = put_process(&page, NULL, processes.items[i], i || family ? NULL : whole, err);
    json_end_array(json);
    json_begin_array(json, "frames");
    vec_for_each (frame, &page.frames)
        put_frame(json, *frame);
    json_end_array(json);
    json_begin_array(json, "stackEndings");
    for (const struct kind *state = stack_states; state->name; state++)
        json_put_text(json, NULL, state->words);
    json_end_array(json);
    json_put_text(json, "remainderName",
                  site_stackless_name(&(struct site){.folded = &(struct folded_sites){0}}));
    json_begin_array(json, "heats");
    for (size_t i = 0; i < HEAT_COUNT; i++) {
        json_begin_object(json, NULL);
        json_put_text(json, "label", heat_looks[i].label);
        json_put_figure(json, "rgb", heat_looks[i].rgb);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
    report_release(family);
    report_release(report);
    vec_free(&processes);
    vec_free(&page.frames);
    table_release(&page.frame_numbers);
    return rc;
}

static int write_page(FILE *stream, const struct report *report, bool is_live, struct error *err)
{
    fprintf(stream,
            PAGE_HEAD "<style>\n%s</style>\n%s<script id=\"data\" type=\"application/json\">",
            is_live ? "; connect-src 'self'" : "", page_style, page_body);
    int rc = put_data(stream, report, is_live, err);

    fprintf(stream, "</script>\n<script>\n\"use strict\";\n%s</script>\n</html>\n", page_script);
    return rc;
}

int html_write(FILE *stream, const void *report, struct error *err)
{
    return write_page(stream, report, false, err);
}

int html_write_live(FILE *stream, const void *report, struct error *err)
{
    return write_page(stream, report, true, err);
}
