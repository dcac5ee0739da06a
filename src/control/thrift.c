#include "thrift.h"

#include "nmtbpf/base/util.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define LITTLE_BYTES (128 << 10) /* where glibc starts */
#define MUCH_BYTES (32 << 20)    /* and as far as it would go */
#define LOOK_NS 1000000000LL
/* At 1 to 3 us each, some 0.2% of a core. */
#define COSTLY_FAULTS_PER_LOOK 1000
#define COSTLY_LOOKS 3
#define KEEP_NS (60 * LOOK_NS)

static void keep_freed_memory(struct thrift *thrift, bool keeps)
{
    thrift->keeps = keeps;
    mallopt(M_MMAP_THRESHOLD, keeps ? MUCH_BYTES : LITTLE_BYTES);
    mallopt(M_TRIM_THRESHOLD, keeps ? 2 * MUCH_BYTES : LITTLE_BYTES);
}

static int64_t count_faults(void)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

void thrift_start(struct thrift *thrift, int64_t now_ns)
{
    *thrift = (struct thrift){.looked_ns = now_ns, .faults = count_faults()};
    keep_freed_memory(thrift, false);
}

void thrift_tick(struct thrift *thrift, int64_t now_ns)
{
    int64_t looks = (now_ns - thrift->looked_ns) / LOOK_NS;

    if (!looks)
        return;

    int64_t faults = count_faults();
    bool is_costly = faults - thrift->faults > looks * COSTLY_FAULTS_PER_LOOK;

    thrift->looked_ns = now_ns;
    thrift->faults = faults;
    thrift->costly_looks = is_costly ? thrift->costly_looks + 1 : 0;
    if (thrift->costly_looks >= COSTLY_LOOKS)
        thrift->keep_until_ns = now_ns + KEEP_NS;
    if (thrift->keeps != (now_ns < thrift->keep_until_ns))
        keep_freed_memory(thrift, !thrift->keeps);
}

/* Not code, which may hold another tracer's breakpoints. */
static int unmap_constants(struct dl_phdr_info *file, size_t size, void *context)
{
    (void)size;
    (void)context;
    for (size_t i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
        uintptr_t start = file->dlpi_addr + segment->p_vaddr, first = align_up(start, page_size());
        uintptr_t end = (start + segment->p_filesz) / page_size() * page_size();

        if (segment->p_type == PT_LOAD && segment->p_flags == PF_R && first < end)
            madvise((void *)first, end - first, MADV_DONTNEED);
    }
    return 0;
}

void thrift_leave_start_up(void)
{
    dl_iterate_phdr(unmap_constants, NULL);
}
