/* A process seen from outside: its /proc files, its mappings and its memory. Only ever read.
 * Every function may be called from several threads at once. */
#pragma once

#include "nmtbpf/base/arena.h"
#include "nmtbpf/base/error.h"
#include "nmtbpf/base/vec.h"

#include <dirent.h>
#include <sys/types.h>

struct target;

/* Refuses, naming the cure: no such process, a thread id, a kernel thread, a 32-bit process, and
 * one that this user may not inspect. The handle stays with that process if its pid is reused. */
int target_open(pid_t pid, struct target **out, struct error *err);
/* For a further process of a set. The two share what is known of the host, such as which file
 * systems have stalled, so that the set waits for each only once; and so their warnings on files.
 */
int target_open_beside(const struct target *first, pid_t pid, struct target **out,
                       struct error *err);
void target_close(struct target *target);

pid_t target_pid(const struct target *target);
/* Becomes readable once the process has exited. */
int target_pidfd(const struct target *target);
bool target_has_exited(const struct target *target);
/* The pid, or another thread's id once the main thread has gone. */
pid_t target_live_thread(const struct target *target);
/* /proc/PID/task, for the caller to close; or NULL. */
DIR *target_open_threads(const struct target *target);
/* The oldest live thread other than `except`, or 0. */
pid_t target_other_thread(const struct target *target, pid_t except);

/* A file of /proc/PID, whole and NUL-terminated, for the caller to free. NULL on failure. */
char *target_read_proc(const struct target *target, const char *name, size_t *size);
/* Opens a file of /proc/PID for reading. Returns the descriptor or -errno. */
int target_open_proc(const struct target *target, const char *name);

struct target_status {
    pid_t namespace_pid; /* the pid as the process itself sees it */
    uid_t file_uid;      /* who owns the files that it makes */
    gid_t file_gid;
    int64_t threads, resident_bytes, peak_resident_bytes, page_table_bytes;
    int64_t anonymous_bytes;
    int64_t hugetlb_bytes; /* negative if the kernel does not say */
};

int target_read_status(const struct target *target, struct target_status *status);
/* Whether it has run no program since its fork. */
bool target_is_forked(const struct target *target);
/* Of all its threads, since its fork. */
int64_t target_minor_faults(const struct target *target);
/* When the process began, on the wall clock and to a second or two; 0 if unknown. */
time_t target_start_time(const struct target *target);
/* As target_read_proc of "cmdline"; also NULL while the arguments are in swap. */
char *target_read_arguments(const struct target *target, size_t *size);
/* The command line on one line, and the executable's file name: cleaned, for the caller to free. */
char *target_command(const struct target *target);
char *target_program(const struct target *target);
/* Likewise the working directory; NULL if it cannot be read. */
char *target_directory(const struct target *target);

/* Mappings */

enum vma_nature {
    VMA_UNKNOWN, /* only smaps tells */
    VMA_ORDINARY,
    VMA_OFF_LIMITS, /* a device's, or registered with a userfaultfd */
};

struct vma {
    uint64_t start, end, offset, inode;
    dev_t device;
    int prot; /* PROT_* */
    bool shared;
    bool loaded;      /* one of the mappings that a loader makes of a program or a library */
    const char *path; /* as the kernel gives it, not cleaned; "" for anonymous memory */
    /* In bytes, from target_read_smaps alone. */
    uint64_t resident, anonymous, swapped, huge, pss, unshared, dirty, lazy_free;
    enum vma_nature nature;
    bool locked, wants_huge; /* by mlock, and by MADV_HUGEPAGE */
};

struct vma_list {
    VEC(struct vma) vmas; /* by address, without overlaps */
    struct arena arena;
};

/* Both fill an empty list, and give -ESRCH once the process has no memory left. Reading smaps
 * walks the page tables under the target's mmap lock: pace it by what it costs. */
int target_read_maps(const struct target *target, struct vma_list *list, struct error *err);
int target_read_smaps(const struct target *target, struct vma_list *list, struct error *err);
/* The lowest mappings alone: up to the first of which `is_last` says so. */
int target_read_maps_until(const struct target *target, struct vma_list *list,
                           bool (*is_last)(void *context, const struct vma *vma), void *context);
/* Reads the text of either file. */
int vma_list_parse(FILE *text, struct vma_list *list);
const struct vma *vma_list_find(const struct vma_list *list, uint64_t address);
void vma_list_release(struct vma_list *list);
/* And readable. */
bool vma_is_private_anonymous(const struct vma *vma);

/* Memory */

#define EINSWAP ENODATA

/* No read un-shares, faults in or swaps in a page, or reaches a mapping that is PROT_NONE or
 * VMA_OFF_LIMITS. Untouched memory reads as it would to the target: as zeros, or as its file.
 *
 * Reads from 1 to `size` bytes, as far as the pages are alike. Returns how many, or -errno:
 * -EINSWAP for a page in swap, -EFAULT for any other that cannot be read, -ESRCH if the process has
 * gone. */
ssize_t target_read_some(const struct target *target, uint64_t address, void *buffer, size_t size);

/* All of it or false. */
static inline bool target_read(const struct target *target, uint64_t address, void *buffer,
                               size_t size)
{
    ssize_t got = 0;

    for (size_t done = 0; done < size && got >= 0; done += got)
        got = target_read_some(target, address + done, (char *)buffer + done, size - done);
    return got >= 0;
}

struct target_file;

/* As target_file_read, but it stops at shared memory that is in swap, as target_read_some does. */
ssize_t target_read_backing(struct target_file *file, uint64_t offset, void *buffer, size_t size);

enum page_state {
    PAGE_ABSENT, /* never touched, given back, or the shared zero page */
    PAGE_RESIDENT,
    PAGE_SWAPPED,
};

/* One enum page_state a page, from the page-aligned `start`. Returns 0 or -errno. */
int target_page_states(const struct target *target, uint64_t start, size_t pages, uint8_t *states);

/* Which share of the resident pages of [start, end) was given up with MADV_FREE, by a sample of
 * them. Negative if that cannot be told, as without CAP_SYS_ADMIN. */
double target_lazy_share(const struct target *target, uint64_t start, uint64_t end);

/* Of a transparent huge page. */
uint64_t huge_page_size(void);
/* Whether one is mapped at the aligned `start`. Without CAP_SYS_ADMIN, small pages pass for one if
 * all are resident. */
bool target_has_huge_page(const struct target *target, uint64_t start);

#define TARGET_EDGE_BYTES (4ULL << 30)

/* The first address in [start, end) on a page that is not absent, or `end`. Its cost does not grow
 * with the range. Before Linux 6.7 that means looking only within TARGET_EDGE_BYTES of either end;
 * it then sets `left_out`, which may be NULL. */
uint64_t target_next_present(const struct target *target, uint64_t start, uint64_t end,
                             bool *left_out);
