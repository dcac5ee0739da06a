/* glibc and musl keep a thread's descriptor at the top of its stack. Wherever the version puts
 * them, it has a pointer to itself and then, side by side, the stack's address and size. */
#include "nmtbpf/ledger/thread_stacks.h"

#include "nmtbpf/base/text.h"

#include <limits.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define DESCRIPTOR_BYTES 4096
#define DESCRIPTOR_WORDS (DESCRIPTOR_BYTES / 8)
/* A descriptor is rounded to the alignment of the thread's variables. */
#define MAX_DESCRIPTOR_DEPTH (2 * DESCRIPTOR_BYTES)
#define MIN_STACK_BYTES (16 << 10)
#define USUAL_STACK_BYTES (128 << 10) /* musl's; glibc's are larger */
#define MAX_STACK_BYTES (1ULL << 36)
#define MOST_GUARD_BYTES (64 << 10)
#define MOST_SEARCHED_BYTES (256 << 10)

/* Looks for a descriptor in the page's worth of memory that ends at `end`. Returns the start of its
 * stack, or 0. */
static uint64_t add_stack(struct inquiry *inquiry, uint64_t end)
{
    uint64_t words[DESCRIPTOR_WORDS], start = end - DESCRIPTOR_BYTES;
    bool knows_itself = false;

    if (!inquiry_read(inquiry, start, words, DESCRIPTOR_WORDS))
        return 0;
    for (size_t i = 0; i + 1 < DESCRIPTOR_WORDS; i++) {
        uint64_t at = start + i * sizeof(*words), base = words[i], size = words[i + 1];

        if (knows_itself && base < at && size - MIN_STACK_BYTES < MAX_STACK_BYTES &&
            base + size - at < MAX_DESCRIPTOR_DEPTH && base % OWNER_PAGE_BYTES == 0 &&
            size % sizeof(*words) == 0 && vma_list_find(inquiry->vmas, base)) {
            inquiry_add(inquiry, (struct claim){base, align_up(base + size, inquiry->page_bytes),
                                                CATEGORY_THREAD, .reach = CLAIM_ANONYMOUS});
            return base;
        }
        knows_itself |= base == at;
    }
    return 0;
}

/* The kernel may have merged a stack with what lies above it. It also knows where glibc keeps each
 * thread's list of robust mutexes, which is in the descriptor. */
static void add_live_threads(struct inquiry *inquiry)
{
    DIR *tasks = target_open_threads(inquiry->target);

    if (!tasks)
        return;
    for (struct dirent *task; !inquiry_is_spent(inquiry) && (task = readdir(tasks));) {
        uint64_t head, size;
        int64_t tid;

        if (!parse_integer(task->d_name, 1, INT_MAX, &tid) ||
            syscall(SYS_get_robust_list, (int)tid, &head, &size) != 0 || !head)
            continue;
        /* glibc takes a stack's size as it is given, so the descriptor may lie on two pages. */
        if (!add_stack(inquiry, align_up(head, OWNER_PAGE_BYTES)))
            add_stack(inquiry, align_down(head, sizeof(head)) + DESCRIPTOR_BYTES / 2);
    }
    closedir(tasks);
}

static bool has_guard(const struct inquiry *inquiry, const struct vma *vma)
{
    return vma > inquiry->vmas->vmas.items && vma[-1].end == vma->start &&
           vma[-1].prot == PROT_NONE;
}

/* A process may have many thousands of small mappings, and each look costs system calls. */
static bool is_worth_a_look(const struct inquiry *inquiry, const struct vma *vma)
{
    return vma->resident && (vma->prot & PROT_WRITE) &&
           (has_guard(inquiry, vma) || vma->end - vma->start >= USUAL_STACK_BYTES);
}

/* A stack's size need not be a multiple of a large page, and then it ends below its mapping. */
static uint64_t add_stack_on_page(struct inquiry *inquiry, uint64_t end)
{
    uint64_t start = 0;

    for (uint64_t at = end; !start && end - at < inquiry->page_bytes; at -= DESCRIPTOR_BYTES)
        start = add_stack(inquiry, at);
    return start;
}

/* No robust list leads to a merged stack of musl's, or of a thread that has ended. Its pages are
 * the mapping's lowest, and few unless it has been deep. */
static void add_merged_stack(struct inquiry *inquiry, const struct vma *vma)
{
    if (!has_guard(inquiry, vma) || vma[-1].end - vma[-1].start > MOST_GUARD_BYTES ||
        vma->end - vma->start < USUAL_STACK_BYTES)
        return;
    for (uint64_t at = vma->start, seen = 0;
         seen < MOST_SEARCHED_BYTES && !inquiry_is_spent(inquiry); seen += inquiry->page_bytes) {
        at = target_next_present(inquiry->target, at, vma->end, NULL) + inquiry->page_bytes;
        if (at >= vma->end || add_stack_on_page(inquiry, at))
            return;
    }
}

/* This also finds the stacks that glibc keeps for later threads. Those without a guard mapping lie
 * end to end. */
static void find_stacks(struct inquiry *inquiry)
{
    vec_for_each (vma, &inquiry->vmas->vmas) {
        if (!is_worth_a_look(inquiry, vma))
            continue;

        uint64_t end = add_stack_on_page(inquiry, vma->end);

        if (!end)
            add_merged_stack(inquiry, vma);
        while (end >= vma->start + MIN_STACK_BYTES)
            end = add_stack_on_page(inquiry, end);
    }
    add_live_threads(inquiry);
}

/* One library that asks for it makes every stack executable. */
const struct memory_owner thread_stack_owner = {.claim = find_stacks, .may_be_executable = true};
