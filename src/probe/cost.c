/* What probes cost. The programs time themselves; the trap around them differs tenfold between
 * kernels and machines, so nmtbpf times it on probes in its own code. */
#include "internal.h"
#include "traps.h"

#include <fcntl.h>
#include <link.h>

#define ROUNDS 9
#define ROUND_NS 150000
#define CALLS_BETWEEN_CLOCKS 8

struct offset_search {
    uintptr_t address;
    uint64_t offset;
};

/* The program comes first, and is the only object that is asked. */
static int find_offset(struct dl_phdr_info *program, size_t size, void *context)
{
    struct offset_search *search = context;

    (void)size;
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        uint64_t into = search->address - program->dlpi_addr - segment->p_vaddr;

        if (segment->p_type == PT_LOAD && into < segment->p_filesz)
            search->offset = segment->p_offset + into;
    }
    return 1;
}

static uint64_t file_offset(void (*function)(void))
{
    struct offset_search search = {.address = (uintptr_t)function};

    dl_iterate_phdr(find_offset, &search);
    return search.offset;
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

/* The median of several rounds, since any one may be preempted. */
static int64_t time_call(void (*function)(void))
{
    int64_t rounds[ROUNDS];

    for (size_t round = 0; round < ROUNDS; round++) {
        int64_t began = now_ns(), calls = 0, took = 0;

        for (; took < ROUND_NS; took = now_ns() - began) {
            for (int i = 0; i < CALLS_BETWEEN_CLOCKS; i++, calls++)
                function();
        }
        rounds[round] = took / calls;
    }
    qsort(rounds, ROUNDS, sizeof(*rounds), by_value);
    return rounds[ROUNDS / 2];
}

int probes_measure_traps(struct probes *probes, struct trap_costs *costs, struct error *err)
{
    AUTO_CLOSE int self = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    uint64_t offsets[] = {file_offset(trap_emulated), file_offset(trap_stepped)}, cookies[2] = {0};
    struct probe_group group = {IDLE_FAMILY, PROBE_ENTRY, {offsets, 2, 2}, {cookies, 2, 2}};
    struct probe_plan plan = {.groups = {&group, 1, 1}};
    struct link_set links = {0};

    if (self < 0)
        return fail_errno(err, "cannot open nmtbpf's own program");

    int rc = probes_attach(probes, &plan, self, getpid(), getpid(), &links, err);

    if (!rc)
        *costs = (struct trap_costs){time_call(trap_emulated), time_call(trap_stepped)};
    probes_detach(probes, &links);
    return rc;
}

struct probe_cost probes_cost(const struct tracked_process *process, const struct trap_costs *traps)
{
    struct cost_meter meter = process->state->meter;
    int64_t hits = (int64_t)meter.hits;

    return (struct probe_cost){
        .hits = hits,
        .ns = hits * traps->emulated_ns +
              (int64_t)meter.stepped_hits * MAX(traps->stepped_ns - traps->emulated_ns, 0) +
              (int64_t)meter.timed_ns * TIMED_HIT_SPACING,
        /* Most end in a comparison of the size, which adds about a quarter to the trap. */
        .detours_ns = (int64_t)meter.detours * traps->emulated_ns * 5 / 4,
        .frees = (int64_t)meter.frees,
    };
}
