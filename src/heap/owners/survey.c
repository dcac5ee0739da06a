#include "owner.h"

#include <sys/mman.h>

/* Each owner gets at most one part in this of the time. */
#define SURVEY_PACE 200
/* Of processor time, for one owner. What it has found by then stands. */
#define BUDGET_NS 1000000000
#define MAX_VARIABLE_WORDS (1 << 22)
#define MAX_ANONYMOUS_RUN 4096

static const struct memory_owner *const owners[] = {&stack_owner,   &jemalloc_owner, &musl_owner,
                                                    &cpython_owner, &v8_owner,       &go_owner};

struct answer {
    struct owned_ranges found;
    int64_t next_ns;
};

struct survey {
    struct answer answers[ARRAY_SIZE(owners)];
};

struct survey *survey_create(void)
{
    return mem_alloc(1, sizeof(struct survey));
}

void survey_destroy(struct survey *survey)
{
    for (size_t i = 0; i < ARRAY_SIZE(owners); i++)
        vec_free(&survey->answers[i].found.ranges);
    free(survey);
}

void inquiry_add(struct inquiry *inquiry, struct owned_range range)
{
    struct owned_range *last =
        inquiry->found->ranges.count ? vec_last(&inquiry->found->ranges) : NULL;

    range.start = align_down(range.start, HEAP_PAGE_BYTES);
    range.end = align_up(range.end, HEAP_PAGE_BYTES);
    range.read_ns = inquiry->began_ns;
    if (last && last->category == range.category && range.start <= last->end &&
        range.end >= last->start) {
        last->start = MIN(last->start, range.start);
        last->end = MAX(last->end, range.end);
    } else {
        vec_push(&inquiry->found->ranges, range);
    }
}

bool inquiry_is_anonymous(const struct inquiry *inquiry, uint64_t start, uint64_t size)
{
    const struct vma *vma = vma_list_find(inquiry->vmas, start);

    for (int hops = 0; vma && hops < MAX_ANONYMOUS_RUN; hops++, vma++) {
        if (!vma_is_private_anonymous(vma) || (vma->prot & PROT_EXEC))
            break;
        if (size <= vma->end - start)
            return true;
        if (vma == vec_last(&inquiry->vmas->vmas) || vma[1].start != vma->end)
            break;
    }
    return false;
}

bool inquiry_read(struct inquiry *inquiry, uint64_t address, uint64_t *words, size_t count)
{
    size_t size = count * sizeof(*words);
    const void *bytes = address % sizeof(*words) || !inquiry_is_anonymous(inquiry, address, size)
                            ? NULL
                            : reader_peek(&inquiry->reader, address, size);

    if (bytes)
        memcpy(words, bytes, size);
    return bytes;
}

range_list inquiry_find_aligned(struct inquiry *inquiry, uint64_t alignment,
                                uint64_t (*size_at)(struct inquiry *inquiry, uint64_t address))
{
    range_list found = {0};
    uint64_t at = 0;

    vec_for_each (vma, &inquiry->vmas->vmas) {
        if (!vma->resident || !vma_is_private_anonymous(vma) ||
            vma->end - vma->start > MAX_SEARCHED_BYTES)
            continue;
        for (at = MAX(at, align_up(vma->start, alignment));
             at < vma->end && !inquiry->reader.failure;) {
            uint64_t size = size_at(inquiry, at);

            if (size)
                vec_push(&found, (struct heap_range){at, at + size});
            at = align_up(at + MAX(size, 1), alignment);
        }
    }
    return found;
}

static void add_slots(struct inquiry *inquiry, uint64_t start, uint64_t end, size_t most,
                      struct slots *out)
{
    struct reader *reader = &inquiry->reader;

    for (uint64_t at = start;
         out->slots.count < most && (at = reader_skip_absent(reader, at, end)) < end;) {
        uint64_t stop = MIN(align_down(at, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES, end);
        const uint64_t *word = reader_peek(reader, at, stop - at);

        for (; word && at < stop && out->slots.count < most; at += sizeof(*word), word++) {
            if (*word)
                vec_push(&out->slots, (struct slot){at, *word});
        }
        at = stop;
    }
}

struct slots inquiry_slots(struct inquiry *inquiry, uint64_t start, uint64_t end, size_t most)
{
    struct slots found = {0};

    if ((start | end) % sizeof(uint64_t) == 0)
        add_slots(inquiry, start, end, most, &found);
    return found;
}

struct slots inquiry_roots(struct inquiry *inquiry)
{
    struct slots all = {0};
    uint64_t start, end;
    size_t kept = 0;

    elf_file_extent(inquiry->module->file, &start, &end);
    start = align_down(start + inquiry->module->bias, HEAP_PAGE_BYTES);
    end = align_up(end + inquiry->module->bias, HEAP_PAGE_BYTES);
    vec_for_each (vma, &inquiry->vmas->vmas) {
        if (vma->start < end && vma->end > start && (vma->prot & PROT_WRITE))
            add_slots(inquiry, MAX(vma->start, start), MIN(vma->end, end), MAX_VARIABLE_WORDS,
                      &all);
    }
    vec_for_each (slot, &all.slots) {
        if (slot->value % sizeof(uint64_t) == 0 && slot->value - start >= end - start &&
            inquiry_is_anonymous(inquiry, slot->value, 1))
            all.slots.items[kept++] = *slot;
    }
    all.slots.count = kept;
    return all;
}

static void ask(const struct memory_owner *owner, struct inquiry inquiry)
{
    struct heap_source source = heap_source_of_process(inquiry.target, inquiry.vmas);
    int64_t deadline = thread_cpu_ns() + BUDGET_NS;
    struct heap_walk_options options = {.context = &deadline, .keep_going = heap_keep_budget};

    reader_init(&inquiry.reader, &source, &options);
    owner->find(&inquiry);
    reader_release(&inquiry.reader);
}

static void renew(const struct memory_owner *owner, struct inquiry inquiry,
                  const struct survey_modules *modules, struct answer *answer)
{
    int64_t cpu_before = thread_cpu_ns();

    answer->found.ranges.count = 0;
    inquiry.found = &answer->found;
    inquiry.began_ns = now_ns();
    if (!owner->lives_in)
        ask(owner, inquiry);
    vec_for_each (module, &modules->modules) {
        inquiry.module = module;
        if (owner->lives_in && owner->lives_in(module))
            ask(owner, inquiry);
    }
    answer->next_ns = inquiry.began_ns + (thread_cpu_ns() - cpu_before) * SURVEY_PACE;
}

void survey_run(struct survey *survey, const struct target *target, const struct vma_list *vmas,
                const struct survey_modules *modules, bool fresh, struct owned_ranges *out)
{
    for (size_t i = 0; i < ARRAY_SIZE(owners) && page_size() == HEAP_PAGE_BYTES; i++) {
        struct answer *answer = &survey->answers[i];
        bool settled = owners[i]->once && answer->found.ranges.count;

        if (!settled && (fresh || now_ns() >= answer->next_ns))
            renew(owners[i], (struct inquiry){.target = target, .vmas = vmas}, modules, answer);
        vec_for_each (range, &answer->found.ranges)
            vec_push(&out->ranges, *range);
    }
}
