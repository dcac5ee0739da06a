/* The one reader of the target's memory. Looking must change nothing, so each page is taken from
 * where it already is:
 *
 *   in RAM                 /proc/PID/mem; process_vm_readv would pin the page, which un-shares it
 *   untouched, anonymous   nowhere: it is zeros
 *   in a file, not mapped  the file, through a descriptor of our own
 *   in swap                not at all
 *
 * /proc/PID/mem also reads PROT_NONE pages and devices, so the mapping is checked first. The kernel
 * never lets a read of it wait for a userfaultfd, so a range that was registered a moment ago gets
 * no event either. */
#include "handle.h"
#include "memory_view.h"
#include "nmtbpf/target/opener.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>

#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_SWAPPED (1ULL << 62)
#define PAGEMAP_FILE (1ULL << 61)
#define PAGEMAP_FRAME ((1ULL << 55) - 1)
#define PAGEMAP_BATCH 2048
#define FIRST_BATCH 16
#define LAZY_SAMPLES 64
#define PAGES_PER_LAZY_SAMPLE 64 /* at least, so that they cost about as much as smaps does */
#define RENEWALS_PER_READ 2      /* the mappings, and then their flags */

/* PAGEMAP_SCAN, from Linux 6.7, which older headers lack. */
struct scan_request {
    uint64_t size, flags, start, end, walk_end, ranges, range_count, max_pages;
    uint64_t inverted, required, any_of, returned;
};

struct scan_range {
    uint64_t start, end, categories;
};

#define SCAN_PAGES _IOWR('f', 16, struct scan_request)
#define SCAN_PRESENT_OR_SWAPPED (1 << 3 | 1 << 4)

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
    size_t huge = huge_page_size();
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

/* Returns 0, or -ESRCH if the view's address space has gone. */
static int read_entries(const struct memory_view *view, uint64_t address, size_t count,
                        uint64_t *entries)
{
    if (view->pagemap_fd < 0)
        return view->pagemap_fd == -ENOENT ? -ESRCH : view->pagemap_fd;

    ssize_t got = pread(view->pagemap_fd, entries, count * sizeof(*entries),
                        (off_t)(address / page_size() * sizeof(*entries)));

    if (got < 0)
        return -errno;
    /* The file also ends at the top of the address space. */
    if (!got && pread(view->pagemap_fd, entries, sizeof(*entries), 0) <= 0)
        return -ESRCH;
    memset((char *)entries + got, 0, count * sizeof(*entries) - got);
    return 0;
}

static int read_states(const struct target *target, struct memory_view **view, uint64_t start,
                       size_t count, uint8_t *states)
{
    uint64_t entries[PAGEMAP_BATCH], huge_pages = pages_per_huge_page();
    int rc = read_entries(*view, start, count, entries);

    if (rc == -ESRCH && memory_view_renew(target, view, DOUBT_CONTRADICTED))
        rc = read_entries(*view, start, count, entries);
    for (size_t i = 0; !rc && i < count; i++)
        states[i] = state_of(target, entries[i], huge_pages);
    return rc;
}

int target_page_states(const struct target *target, uint64_t start, size_t pages, uint8_t *states)
{
    AUTO_VIEW struct memory_view *view = memory_view_acquire(target);
    int rc = 0;

    for (size_t done = 0; !rc && done < pages; done += PAGEMAP_BATCH)
        rc = read_states(target, &view, start + done * page_size(),
                         MIN(pages - done, PAGEMAP_BATCH), states + done);
    return rc;
}

/* Such a page is anonymous, but no longer has swap behind it. */
double target_lazy_share(const struct target *target, uint64_t start, uint64_t end)
{
    AUTO_VIEW struct memory_view *view = memory_view_acquire(target);
    uint64_t pages = (end - start) / page_size(), resident = 0, lazy = 0;
    uint64_t samples = MIN(pages / PAGES_PER_LAZY_SAMPLE, LAZY_SAMPLES);
    AUTO_CLOSE int frames = samples ? open("/proc/kpageflags", O_RDONLY | O_CLOEXEC) : -1;

    for (uint64_t i = 0; frames >= 0 && i < samples; i++) {
        uint64_t at = start + (2 * i + 1) * pages / (2 * samples) * page_size(), entry, flags;

        if (read_entries(view, at, 1, &entry) || !(entry & PAGEMAP_FRAME) ||
            state_of(target, entry, pages_per_huge_page()) != PAGE_RESIDENT ||
            pread(frames, &flags, sizeof(flags),
                  (off_t)((entry & PAGEMAP_FRAME) * sizeof(flags))) <= 0)
            continue;
        resident++;
        lazy += (flags >> KPF_ANON & 1) && !(flags >> KPF_SWAPBACKED & 1);
    }
    return resident ? (double)lazy / (double)resident : -1;
}

uint64_t huge_page_size(void)
{
    return pages_per_huge_page() * page_size();
}

bool target_has_huge_page(const struct target *target, uint64_t start)
{
    AUTO_VIEW struct memory_view *view = memory_view_acquire(target);
    uint64_t entries[PAGEMAP_BATCH], pages = pages_per_huge_page();

    /* Most places that have none are told by their first page. */
    if (read_entries(view, start, 1, entries) || (entries[0] & PAGEMAP_FRAME) % pages ||
        state_of(target, entries[0], pages) != PAGE_RESIDENT ||
        read_entries(view, start, MIN(pages, PAGEMAP_BATCH), entries))
        return false;

    uint64_t first = entries[0] & PAGEMAP_FRAME;

    for (size_t i = 0; i < MIN(pages, PAGEMAP_BATCH); i++) {
        if (!(entries[i] & PAGEMAP_PRESENT) || (first && (entries[i] & PAGEMAP_FRAME) != first + i))
            return false;
    }
    return true;
}

/* Moves `at` over what has no pages, at the cost of the page tables that exist. False if the kernel
 * cannot. */
static bool skip_hole(const struct memory_view *view, uint64_t *at, uint64_t end)
{
    struct scan_range found = {.start = end};
    struct scan_request request = {.size = sizeof(request),
                                   .start = *at,
                                   .end = align_up(end, page_size()),
                                   .ranges = (uintptr_t)&found,
                                   .range_count = 1,
                                   .max_pages = 1,
                                   .any_of = SCAN_PRESENT_OR_SWAPPED,
                                   .returned = SCAN_PRESENT_OR_SWAPPED};

    if (ioctl(view->pagemap_fd, SCAN_PAGES, &request) < 0)
        return false;
    *at = found.start;
    return true;
}

uint64_t target_next_present(const struct target *target, uint64_t start, uint64_t end,
                             bool *left_out)
{
    AUTO_VIEW struct memory_view *view = memory_view_acquire(target);
    uint64_t page = page_size(), at = align_down(start, page);
    uint8_t states[PAGEMAP_BATCH];

    for (size_t most = FIRST_BATCH; at < end; most = MIN(2 * most, PAGEMAP_BATCH)) {
        size_t count = MIN(most, (end - at - 1) / page + 1);

        if (read_states(target, &view, at, count, states))
            break;
        for (size_t i = 0; i < count; i++, at += page) {
            if (states[i] != PAGE_ABSENT)
                return MAX(at, start);
        }
        if (at < end && !skip_hole(view, &at, end) && at - start >= TARGET_EDGE_BYTES &&
            end - at > TARGET_EDGE_BYTES) {
            at = align_up(end - TARGET_EDGE_BYTES, page);
            if (left_out)
                *left_out = true;
        }
    }
    return end;
}

/* How much of the range comes before its first page in swap. Shared memory swaps behind the back of
 * the page tables, but a page of it that is neither in RAM nor a hole can only be there. */
static size_t before_swap(struct target_file *file, uint64_t offset, size_t size)
{
    struct sysinfo host;
    struct statfs system;
    AUTO_CLOSE int fd =
        sysinfo(&host) || host.freeswap == host.totalswap ? -1 : target_file_reader(file);

    if (fd < 0 || fstatfs(fd, &system) || system.f_type != TMPFS_MAGIC)
        return size;

    uint64_t page = page_size(), base = align_down(offset, page), at = base;
    size_t length = align_up(offset + size, page) - base;
    AUTO_FREE uint8_t *in_core = mem_alloc(length / page, 1);
    void *untouched = mmap(NULL, length, PROT_NONE, MAP_SHARED, fd, (off_t)base);

    if (untouched != MAP_FAILED) {
        mincore(untouched, length, in_core);
        munmap(untouched, length);
    }
    while (at < base + length &&
           ((in_core[(at - base) / page] & 1) || lseek(fd, (off_t)at, SEEK_DATA) != (off_t)at))
        at += page;
    return MIN(MAX(at, offset) - offset, size);
}

ssize_t target_read_backing(struct target_file *file, uint64_t offset, void *buffer, size_t size)
{
    size_t safe = before_swap(file, offset, size);

    return safe ? target_file_read(file, offset, buffer, safe) : -EINSWAP;
}

static ssize_t read_unmapped(const struct target *target, const struct vma *vma, uint64_t address,
                             void *buffer, size_t size)
{
    AUTO_CLOSE_FILE struct target_file *file = NULL;

    if (!vma->inode || target_open_mapped(target, vma, &file))
        return -EFAULT;

    ssize_t got = target_read_backing(file, vma->offset + (address - vma->start), buffer, size);

    if (got <= 0)
        return got == -EINSWAP ? got : -EFAULT;

    /* A file's last page ends in zeros. */
    size_t padded = MIN(size, align_up(address + got, page_size()) - address);

    memset((char *)buffer + got, 0, padded - got);
    return (ssize_t)padded;
}

static ssize_t read_resident(const struct memory_view *view, uint64_t address, void *buffer,
                             size_t size)
{
    if (view->mem_fd < 0)
        return view->mem_fd;

    ssize_t got = pread(view->mem_fd, buffer, size, (off_t)address);

    return got > 0 ? got : got ? -EFAULT : -ESRCH;
}

static bool is_anonymous(const struct vma *vma)
{
    return vma_is_private_anonymous(vma) || strcmp(vma->path, "[stack]") == 0;
}

/* `entry` is that of the page to be read, and `vma` what the view has there. */
static enum doubt doubt_about(const struct vma *vma, uint64_t entry, enum page_state state)
{
    if (!vma || !(vma->prot & PROT_READ))
        return state == PAGE_ABSENT ? DOUBT_POSSIBLE : DOUBT_CONTRADICTED;
    if (!is_anonymous(vma))
        return vma->nature == VMA_UNKNOWN ? DOUBT_FLAGS : DOUBT_NONE;
    return state == PAGE_RESIDENT && (entry & PAGEMAP_FILE) ? DOUBT_CONTRADICTED : DOUBT_NONE;
}

/* Reads the first run of pages that are alike, within one mapping. */
static ssize_t read_run(const struct target *target, const struct memory_view *view,
                        uint64_t address, void *buffer, size_t size, enum doubt *doubt)
{
    const struct vma *vma = vma_list_find(&view->maps, address);
    uint64_t entries[PAGEMAP_BATCH], page = page_size(), huge_pages = pages_per_huge_page();
    uint64_t skipped = address % page;

    size = MIN(size, vma ? vma->end - address : 1);

    size_t count = MIN((skipped + size - 1) / page + 1, PAGEMAP_BATCH), alike = 1;
    int rc = read_entries(view, address, count, entries);

    *doubt = rc == -ESRCH ? DOUBT_CONTRADICTED : DOUBT_NONE;
    if (rc)
        return rc;

    enum page_state state = state_of(target, entries[0], huge_pages);

    *doubt = doubt_about(vma, entries[0], state);
    if (*doubt || !vma || vma->nature == VMA_OFF_LIMITS)
        return -EFAULT;
    while (alike < count && state_of(target, entries[alike], huge_pages) == state &&
           !((entries[alike] ^ entries[0]) & PAGEMAP_FILE))
        alike++;
    size = MIN(size, alike * page - skipped);
    if (state != PAGE_ABSENT)
        return state == PAGE_RESIDENT ? read_resident(view, address, buffer, size) : -EINSWAP;
    if (!is_anonymous(vma))
        return read_unmapped(target, vma, address, buffer, size);
    memset(buffer, 0, size);
    return (ssize_t)size;
}

ssize_t target_read_some(const struct target *target, uint64_t address, void *buffer, size_t size)
{
    AUTO_VIEW struct memory_view *view = memory_view_acquire(target);
    enum doubt doubt;
    ssize_t got = read_run(target, view, address, buffer, size, &doubt);

    for (int i = 0; i < RENEWALS_PER_READ && doubt; i++) {
        enum doubt before = doubt;

        if (!memory_view_renew(target, &view, doubt))
            break;
        got = read_run(target, view, address, buffer, size, &doubt);
        if (doubt == before)
            break;
    }
    return got;
}
