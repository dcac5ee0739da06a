#include "nmtbpf/probe/threads.h"

#include "internal.h"
#include "threads.skel.h"

/* The kernel's own limit on process ids. */
#define MAX_THREADS (4 << 20)

struct thread_lister {
    struct threads_bpf *bpf; /* NULL where the program is that of the probes */
    const struct bpf_program *program;
    struct thread_record held;
};

struct thread_lister *thread_lister_create(const struct probes *probes)
{
    libbpf_set_print(print_when_debugging);

    struct threads_bpf *bpf = probes ? NULL : threads_bpf__open_and_load();

    if (!probes && !bpf)
        return NULL;

    struct thread_lister *lister = mem_alloc(1, sizeof(*lister));

    lister->bpf = bpf;
    lister->program = probes ? probes->bpf->progs.list_threads : bpf->progs.list_threads;
    return lister;
}

void thread_lister_destroy(struct thread_lister *lister)
{
    if (lister)
        threads_bpf__destroy(lister->bpf);
    free(lister);
}

void thread_lister_hold(struct thread_lister *lister, const struct thread_record *thread)
{
    if (lister && thread)
        lister->held = *thread;
}

static void put_at_rest(struct thread_record *record, const struct thread_record *held)
{
    memcpy(record->registers, held->registers, sizeof(record->registers));
    record->stack_pointer = held->stack_pointer;
    record->red_zone_bytes = record->ran_ns = record->is_running = 0;
}

bool thread_lister_list(const struct thread_lister *lister, pid_t pid, thread_records *threads)
{
    int fd = lister ? open_iterator(lister->program, pid) : -1;
    AUTO_FCLOSE FILE *records = fd < 0 ? NULL : fdopen(fd, "r");
    struct thread_record record;

    threads->count = 0;
    if (!records) {
        cleanup_close(&fd);
        return false;
    }
    while (threads->count < MAX_THREADS && fread(&record, sizeof(record), 1, records)) {
        if (record.tid == lister->held.tid)
            put_at_rest(&record, &lister->held);
        vec_push(threads, record);
    }
    return feof(records) && threads->count;
}
