/* One touch makes a whole huge page resident. The kernel does not say which parts were touched, but
 * the others are still zeros. So some huge pages are chosen, and some parts of each are read. */
#include "inventory_part.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"

#include <math.h>

/* Some 10 ms at most, and a margin of at most an eighth. */
#define MAX_PAGES 64
#define MIN_PAGES 8
#define MAX_PLACES 4096
#define PARTS_READ 32
/* A page is nearly empty if at most an eighth of its parts hold anything. */
#define MOST_PARTS_USED (PARTS_READ / 8)
/* Less is not worth a change of the program. */
#define NOTABLE_BYTES (16 << 20)
#define NOTABLE_PERCENT 10
#define DEVIATIONS 1.96
#define GOLDEN_SECTION 0.618034

/* The aligned places of one mapping at which a huge page may be. */
struct stretch {
    const struct vma *vma;
    uint64_t first, end; /* in one numbering over all mappings */
};

typedef VEC(struct stretch) stretch_list;

struct sample {
    int64_t huge_bytes, resident_bytes; /* of the whole process */
    size_t pages, sparse, sparse_by_advice;
    double sum, sum_of_squares; /* of each page's empty share, which is 0 unless it is sparse */
};

static stretch_list list_stretches(const struct vma_list *vmas, struct sample *sample)
{
    stretch_list list = {0};
    uint64_t size = huge_page_size(), places = 0;

    vec_for_each (vma, &vmas->vmas) {
        sample->resident_bytes += (int64_t)vma->resident;
        if (!vma->huge || !vma_is_private_anonymous(vma) ||
            vma->end / size <= align_up(vma->start, size) / size)
            continue;

        uint64_t first = places;

        places += vma->end / size - align_up(vma->start, size) / size;
        sample->huge_bytes += (int64_t)vma->huge;
        vec_push(&list, (struct stretch){vma, first, places});
    }
    return list;
}

static int compare_with_stretch(const void *key, const void *element)
{
    uint64_t place = *(const uint64_t *)key;
    const struct stretch *stretch = element;

    return place < stretch->first ? -1 : place >= stretch->end;
}

/* 0 unless the page is nearly empty. What cannot be read counts as used. */
static double empty_share(const struct target *target, uint64_t start)
{
    uint64_t part = page_size(), span = huge_page_size() / PARTS_READ;
    AUTO_FREE char *bytes = mem_alloc(part, 1);
    int used = 0;

    for (uint64_t at = start; at < start + huge_page_size(); at += span) {
        /* At no fixed place in its span, which a program's own stride could always hit or miss. */
        uint64_t offset = hash_bytes(0, &at, sizeof(at)) % (span / part) * part;

        used += !target_read(target, at + offset, bytes, part) || bytes[0] ||
                memcmp(bytes, bytes + 1, part - 1) != 0;
        if (used > MOST_PARTS_USED)
            return 0;
    }
    return 1 - (double)used / PARTS_READ;
}

/* Its multiples come to each place once, and the first few are spread evenly among them. */
static uint64_t stride_for(uint64_t places)
{
    for (uint64_t stride = (uint64_t)((double)places * GOLDEN_SECTION);; stride++) {
        uint64_t divisor = places;

        for (uint64_t rest = stride, next; rest; divisor = rest, rest = next)
            next = divisor % rest;
        if (divisor == 1)
            return stride;
    }
}

/* Every place is as likely to be tried as any other, and so is every huge page. */
static void take_sample(const struct target *target, const stretch_list *list,
                        struct sample *sample)
{
    uint64_t size = huge_page_size(), places = vec_last(list)->end, stride = stride_for(places);

    for (uint64_t i = 0; i < MIN(places, MAX_PLACES) && sample->pages < MAX_PAGES; i++) {
        uint64_t place = i * stride % places;
        const struct stretch *stretch =
            bsearch(&place, list->items, list->count, sizeof(*stretch), compare_with_stretch);
        uint64_t start = align_up(stretch->vma->start, size) + (place - stretch->first) * size;

        if (!target_has_huge_page(target, start))
            continue;

        double share = empty_share(target, start);

        sample->pages++;
        sample->sparse += share > 0;
        sample->sparse_by_advice += share > 0 && stretch->vma->wants_huge;
        sample->sum += share;
        sample->sum_of_squares += share * share;
    }
}

static void judge(const struct sample *sample, struct report *found)
{
    double count = (double)sample->pages, all = (double)sample->huge_bytes;
    double mean = sample->sum / count, variance = sample->sum_of_squares / count - mean * mean;
    double unseen = MAX(1 - count * (double)huge_page_size() / all, 0);
    /* A sample that is all alike still leaves room for 3 in its count to differ. And the parts that
     * were not read leave room for about one. */
    double doubt = MAX(DEVIATIONS * sqrt(MAX(variance, 0) / count), 3 / count) * sqrt(unseen) +
                   mean / PARTS_READ;
    int64_t bytes = (int64_t)(mean * all), margin = (int64_t)(doubt * all);
    const char *cure =
        2 * sample->sparse_by_advice > sample->sparse
            ? "The program or its allocator asks for them with madvise(MADV_HUGEPAGE): leave that "
              "out for buffers that are sparsely used"
            : "The host gives them unasked: use madvise(MADV_NOHUGEPAGE) on sparse buffers or "
              "prctl(PR_SET_THP_DISABLE), or set transparent_hugepage/enabled to madvise";

    if (bytes - margin < MAX(NOTABLE_BYTES, sample->resident_bytes * NOTABLE_PERCENT / 100))
        return;
    vec_push(&found->findings,
             (struct finding){
                 .kind = FINDING_BLOAT,
                 .bytes = bytes,
                 .resident_bytes = bytes,
                 .margin_bytes = margin,
                 .site = FIGURE_UNKNOWN,
                 .bytes_per_second = FIGURE_UNKNOWN,
                 .age_ms = FIGURE_UNKNOWN,
                 .text = arena_printf(&found->arena,
                                      "about %s is zeros in transparent huge pages that are nearly "
                                      "empty (%zu of %zu sampled). Small pages would save that, "
                                      "unless the program wrote the zeros. %s.",
                                      size_text(bytes).text, sample->sparse, sample->pages, cure),
             });
}

static void measure(const struct inventory_input *input, struct report *found)
{
    struct sample sample = {0};
    stretch_list list = list_stretches(input->vmas, &sample);

    if (list.count &&
        sample.huge_bytes >= MAX(NOTABLE_BYTES, sample.resident_bytes * NOTABLE_PERCENT / 100))
        take_sample(input->target, &list, &sample);
    if (sample.pages >= MIN(MIN_PAGES, sample.huge_bytes / huge_page_size()) && sample.sparse)
        judge(&sample, found);
    vec_free(&list);
}

const struct inventory_part huge_pages_part = {500, measure, NULL};
