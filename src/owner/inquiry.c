#include "nmtbpf/owner/owner.h"

#include <sys/mman.h>

#define BUDGET_NS 1000000000
#define READS_PER_CLOCK_CHECK 64
#define MAX_VARIABLE_WORDS (1 << 22)
#define MAX_ANONYMOUS_RUN 4096

void inquiry_run(struct inquiry *inquiry, const struct memory_owner *owner)
{
    inquiry->deadline_ns = thread_cpu_ns() + BUDGET_NS;
    inquiry->reads_executable = owner->may_be_executable;
    inquiry->remote = remote_create(inquiry->target);
    owner->claim(inquiry);
    remote_destroy(inquiry->remote);
}

bool inquiry_is_spent(struct inquiry *inquiry)
{
    if (++inquiry->reads % READS_PER_CLOCK_CHECK == 0)
        inquiry->spent = thread_cpu_ns() > inquiry->deadline_ns;
    return inquiry->spent;
}

void inquiry_add(struct inquiry *inquiry, struct claim claim)
{
    struct claim_list *list = &inquiry->answer->ranges;
    struct claim *last = list->claims.count ? vec_last(&list->claims) : NULL;

    claim.start = align_down(claim.start, inquiry->page_bytes);
    claim.end = align_up(claim.end, inquiry->page_bytes);
    if (last && last->category == claim.category && claim.start <= last->end &&
        claim.end >= last->start) {
        last->start = MIN(last->start, claim.start);
        last->end = MAX(last->end, claim.end);
    } else {
        vec_push(&list->claims, claim);
    }
}

bool inquiry_is_anonymous(const struct inquiry *inquiry, uint64_t start, uint64_t size)
{
    const struct vma *vma = vma_list_find(inquiry->vmas, start);

    for (int hops = 0; vma && hops < MAX_ANONYMOUS_RUN; hops++, vma++) {
        if (!vma_is_private_anonymous(vma) ||
            ((vma->prot & PROT_EXEC) && !inquiry->reads_executable))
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
    uint64_t size = count * sizeof(*words);

    return address % sizeof(*words) == 0 && inquiry_is_anonymous(inquiry, address, size) &&
           !inquiry_is_spent(inquiry) && remote_read(inquiry->remote, address, words, size);
}

void inquiry_add_aligned(struct inquiry *inquiry, const char *category, uint64_t alignment,
                         uint64_t (*size_at)(struct inquiry *inquiry, uint64_t address))
{
    uint64_t at = 0;

    vec_for_each (vma, &inquiry->vmas->vmas) {
        if (!vma->resident || !vma_is_private_anonymous(vma))
            continue;
        for (at = MAX(at, align_up(vma->start, alignment));
             at < vma->end && !inquiry_is_spent(inquiry);) {
            uint64_t size = size_at(inquiry, at);

            if (size)
                inquiry_add(inquiry,
                            (struct claim){at, at + size, category, .reach = CLAIM_ANONYMOUS});
            at = align_up(at + MAX(size, 1), alignment);
            if (!size && at < vma->end)
                at = align_up(target_next_present(inquiry->target, at, vma->end, NULL), alignment);
        }
    }
}

static void add_slots(struct inquiry *inquiry, uint64_t start, uint64_t end, size_t most,
                      struct slots *out)
{
    uint64_t words[OWNER_PAGE_BYTES / sizeof(uint64_t)] = {0};

    for (uint64_t at = start; out->slots.count < most && !inquiry_is_spent(inquiry) &&
                              (at = target_next_present(inquiry->target, at, end, NULL)) < end;) {
        uint64_t stop = MIN(align_down(at, OWNER_PAGE_BYTES) + OWNER_PAGE_BYTES, end);
        const uint64_t *word = target_read(inquiry->target, at, words, stop - at) ? words : NULL;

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
    start = align_down(start + inquiry->module->bias, inquiry->page_bytes);
    end = align_up(end + inquiry->module->bias, inquiry->page_bytes);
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
