#include "nmtbpf/ledger/ledger.h"

static void add_times(struct pages *to, struct pages pages, int sign)
{
    to->resident += sign * pages.resident;
    to->swapped += sign * pages.swapped;
    to->huge += sign * pages.huge;
    to->pss += sign * pages.pss;
    to->unshared += sign * pages.unshared;
    to->clean_file += sign * pages.clean_file;
    to->lazy_free += sign * pages.lazy_free;
}

void pages_add(struct pages *to, struct pages pages)
{
    add_times(to, pages, 1);
}

struct pages pages_of_vma(const struct vma *vma)
{
    /* A changed page of a private mapping is anonymous, and is clean if it is also in swap. */
    uint64_t of_file = vma->resident - MIN(vma->resident, MAX(vma->anonymous, vma->dirty));
    bool can_drop = vma->inode && !vma->locked && vma->nature != VMA_OFF_LIMITS;

    return (struct pages){
        .resident = (int64_t)vma->resident,
        .swapped = (int64_t)vma->swapped,
        .huge = (int64_t)MIN(vma->huge, vma->resident),
        .pss = (int64_t)MIN(vma->pss, vma->resident),
        .unshared = (int64_t)MIN(vma->unshared, vma->resident),
        .clean_file = can_drop ? (int64_t)of_file : 0,
        .lazy_free = vma->locked ? 0 : (int64_t)MIN(vma->lazy_free, vma->resident),
    };
}

/* How much of a trait goes with `taken` of `resident` bytes, so that both sides can hold theirs. */
static int64_t fit(int64_t wanted, int64_t trait, int64_t taken, int64_t resident)
{
    return MAX(MIN(MAX(wanted, trait - (resident - taken)), MIN(trait, taken)), 0);
}

static int64_t part_of(int64_t trait, int64_t taken, int64_t resident)
{
    return trait && resident > 0 ? (int64_t)((__int128)trait * taken / resident) : 0;
}

struct pages pages_take_like(struct pages *from, struct pages like, int64_t resident,
                             int64_t swapped)
{
    int64_t all = from->resident, bytes = MAX(MIN(resident, all), 0);
    struct pages taken = {
        .resident = bytes,
        .swapped = MAX(MIN(swapped, from->swapped), 0),
        .huge = fit(part_of(like.huge, bytes, like.resident), from->huge, bytes, all),
        .pss = fit(part_of(like.pss, bytes, like.resident), from->pss, bytes, all),
        .unshared = fit(part_of(like.unshared, bytes, like.resident), from->unshared, bytes, all),
        .clean_file =
            fit(part_of(like.clean_file, bytes, like.resident), from->clean_file, bytes, all),
        .lazy_free = fit(like.lazy_free - (like.resident - bytes), from->lazy_free, bytes, all),
    };

    add_times(from, taken, -1);
    return taken;
}

struct pages pages_take(struct pages *from, int64_t resident, int64_t swapped)
{
    return pages_take_like(from, *from, resident, swapped);
}

void pages_find_lazy(const struct target *target, const struct mapping *part, struct pages *taken,
                     struct pages *left)
{
    int64_t lazy = taken->lazy_free + left->lazy_free, all = taken->resident + left->resident;
    double share = lazy && lazy < all && taken->resident
                       ? target_lazy_share(target, part->start, part->end)
                       : -1;

    if (share < 0)
        return;
    taken->lazy_free = fit((int64_t)(share * (double)taken->resident), lazy, taken->resident, all);
    left->lazy_free = lazy - taken->lazy_free;
}

void pages_describe(const struct pages *pages, struct usage *usage)
{
    usage->huge_page_bytes = pages ? pages->huge : FIGURE_UNKNOWN;
    usage->pss_bytes = pages ? pages->pss : FIGURE_UNKNOWN;
    usage->private_bytes = pages ? pages->unshared : FIGURE_UNKNOWN;
    usage->clean_file_bytes = pages ? pages->clean_file : FIGURE_UNKNOWN;
    usage->lazy_free_bytes = pages ? pages->lazy_free : FIGURE_UNKNOWN;
}
