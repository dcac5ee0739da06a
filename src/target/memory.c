/* The target's memory, and which pages of it are in RAM. */
#include "handle.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_SWAPPED (1ULL << 62)
#define PAGEMAP_FRAME ((1ULL << 55) - 1)
#define PAGEMAP_BATCH 2048

static ssize_t read_through(pid_t tid, uint64_t address, void *buffer, size_t size)
{
    struct iovec local = {buffer, size}, remote = {(void *)address, size};
    ssize_t got = process_vm_readv(tid, &local, 1, &remote, 1, 0);

    return got < 0 ? -errno : got;
}

ssize_t target_read_some(const struct target *target, uint64_t address, void *buffer, size_t size)
{
    ssize_t got = read_through(target->pid, address, buffer, size);

    return got == -ESRCH ? read_through(target_live_thread(target), address, buffer, size) : got;
}

bool target_read(const struct target *target, uint64_t address, void *buffer, size_t size)
{
    return target_read_some(target, address, buffer, size) == (ssize_t)size;
}

static uint64_t pages_per_huge_page(void)
{
    return page_size() / sizeof(uint64_t);
}

/* The frame that reading the untouched `page` of this process maps. */
static uint64_t frame_after_read(int pagemap, const volatile char *page)
{
    uint64_t entry;

    (void)*page;
    if (pread(pagemap, &entry, sizeof(entry), (uintptr_t)page / page_size() * sizeof(entry)) < 0)
        return 0;
    return entry & PAGEMAP_PRESENT ? entry & PAGEMAP_FRAME : 0;
}

/* A page that was only read maps a shared zero page: present in pagemap, but no part of Rss. */
void target_find_zero_frames(struct target *target)
{
    size_t huge = pages_per_huge_page() * page_size();
    AUTO_CLOSE int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    char *area = mmap(NULL, 3 * huge, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (area == MAP_FAILED)
        return;

    char *aligned = (char *)align_up((uintptr_t)area, huge);

    madvise(aligned, huge, MADV_NOHUGEPAGE);
    madvise(aligned + huge, huge, MADV_HUGEPAGE);
    target->zero_frame = frame_after_read(pagemap, aligned);

    /* The second page tells the huge zero page from the small one, and from none. */
    uint64_t first = frame_after_read(pagemap, aligned + huge);

    if (first && frame_after_read(pagemap, aligned + huge + page_size()) == first + 1)
        target->huge_zero_frame = first;
    munmap(area, 3 * huge);
}

static enum page_state state_of(const struct target *target, uint64_t entry, uint64_t huge_pages)
{
    uint64_t frame = entry & PAGEMAP_FRAME;

    if (!(entry & PAGEMAP_PRESENT))
        return entry & PAGEMAP_SWAPPED ? PAGE_SWAPPED : PAGE_ABSENT;
    if (frame && (frame == target->zero_frame ||
                  (target->huge_zero_frame && frame - target->huge_zero_frame < huge_pages)))
        return PAGE_ABSENT;
    return PAGE_RESIDENT;
}

int target_page_states(const struct target *target, uint64_t start, size_t pages, uint8_t *states)
{
    AUTO_CLOSE int pagemap = target_open_proc(target, "pagemap");
    uint64_t entries[PAGEMAP_BATCH], huge_pages = pages_per_huge_page();

    if (pagemap < 0)
        return pagemap;
    for (size_t done = 0; done < pages;) {
        ssize_t got = pread(pagemap, entries, MIN(pages - done, PAGEMAP_BATCH) * sizeof(*entries),
                            (start / page_size() + done) * sizeof(*entries));

        if (got <= 0)
            return got < 0 ? -errno : -ESRCH;
        for (size_t i = 0; i < got / sizeof(*entries); i++)
            states[done++] = state_of(target, entries[i], huge_pages);
    }
    return 0;
}
