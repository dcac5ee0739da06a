/* Loading the programs, the slots of processes, and the event ring. Nothing is pinned: when nmtbpf
 * dies, however it dies, the kernel removes every probe and map. */
#include "internal.h"

#include "nmtbpf/probe/syscalls.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define SPARE_DESCRIPTORS 8 /* for BTF and libbpf's trials, beside maps, programs and links */
/* No block has it, and its slot is not free yet. */
#define DYING_EPOCH UINT32_MAX

int print_when_debugging(enum libbpf_print_level level, const char *format, va_list args)
{
    if (level == LIBBPF_DEBUG || !getenv("NMTBPF_DEBUG"))
        return 0;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    return vfprintf(stderr, format, args);
#pragma GCC diagnostic pop
}

static int configure(struct probes *probes, struct error *err)
{
    const struct probes_options *options = &probes->options;
    struct probes_bpf *bpf = probes->bpf;
    struct bpf_program *program;
    struct stat pid_namespace;

    if (stat("/proc/self/ns/pid", &pid_namespace))
        return fail_errno(err, "mount /proc for this pid namespace; /proc/self/ns/pid");
    bpf->rodata->settings = (struct probe_settings){
        .start_ns = now_ns(),
        .page_bytes = page_size(),
        .pid_namespace = pid_namespace.st_ino,
        .depth = options->depth,
        .has_frame_rules = options->has_frame_rules,
        .thread_rules = options->thread_rule_count,
    };
    bpf_map__set_max_entries(bpf->maps.slots, options->max_processes);
    bpf_map__set_max_entries(bpf->maps.processes, options->max_processes);
    bpf_map__set_max_entries(bpf->maps.blocks, MIN(options->max_blocks, FIRST_TABLE_BLOCKS));
    bpf_map__set_value_size(bpf->maps.stacks, options->depth * sizeof(uint64_t));
    bpf_map__set_value_size(bpf->maps.stacks_spill, options->depth * sizeof(uint64_t));
    bpf_program__set_autoattach(bpf->progs.list_descriptors, false);
    bpf_program__set_autoattach(bpf->progs.list_threads, false);
    for (program = NULL; (program = bpf_object__next_program(bpf->obj, program));) {
        if (options->features.multi_link && bpf_program__type(program) == BPF_PROG_TYPE_KPROBE)
            bpf_program__set_expected_attach_type(program, ATTACH_UPROBE_MULTI);
    }
    return 0;
}

static int forward_event(void *context, void *data, size_t size)
{
    struct probes *probes = context;

    if (size == sizeof(struct event))
        probes->handle_event(probes->event_context, data);
    else
        block_tables_grow(probes);
    return 0;
}

static int connect_maps(struct probes *probes, struct error *err)
{
    struct probes_bpf *bpf = probes->bpf;
    size_t bytes = probes->options.max_processes * sizeof(struct process_state);
    void *states =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(bpf->maps.processes), 0);

    if (states == MAP_FAILED)
        return fail_errno(err, "cannot map the counters");
    probes->states = states;
    probes->states_bytes = bytes;
    block_tables_start(probes);
    probes->ring = ring_buffer__new(bpf_map__fd(bpf->maps.events), forward_event, probes, NULL);
    if (!probes->ring)
        return fail_errno(err, "cannot open the event ring");
    for (uint32_t i = 0; i < probes->options.thread_rule_count; i++) {
        if (bpf_map_update_elem(bpf_map__fd(bpf->maps.thread_rules), &i,
                                &probes->options.thread_rules[i], BPF_ANY))
            return fail_errno(err, "cannot load the thread rules");
    }
    return 0;
}

/* libbpf takes a trial that fails for a feature that the kernel lacks, and then fails otherwise. */
static bool lacks_descriptors(const struct bpf_object_skeleton *parts)
{
    int needed = parts->map_cnt + 2 * parts->prog_cnt + SPARE_DESCRIPTORS;
    AUTO_CLOSE int lowest = open("/", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int highest = fcntl(lowest, F_DUPFD_CLOEXEC, lowest + needed);

    return highest < 0;
}

static int load(struct probes *probes, struct error *err)
{
    libbpf_set_print(print_when_debugging);
    probes->bpf = probes_bpf__open();
    if (!probes->bpf)
        return fail_errno(err, "cannot read the built-in BPF programs");

    int rc = configure(probes, err);

    if (rc)
        return rc;
    rc = probes_bpf__load(probes->bpf);
    /* This attaches the tracepoints alone: the uprobes name no file. */
    if (!rc)
        rc = probes_bpf__attach(probes->bpf);
    if (rc && !is_shortage(-rc) && lacks_descriptors(probes->bpf->skeleton))
        rc = -EMFILE;
    if (is_shortage(-rc))
        return fail(err, rc, "cannot load the BPF programs: %s", error_text(-rc));
    if (rc)
        return fail(err, rc,
                    "the kernel refused the BPF programs (%s); nmtbpf needs Linux 6.1 or later, "
                    "and NMTBPF_DEBUG=1 shows the kernel's reason",
                    strerror(-rc));
    return connect_maps(probes, err);
}

static int share_maps(const struct bpf_object *from, const struct bpf_object *to)
{
    int rc = 0;

    for (struct bpf_map *map = NULL; !rc && (map = bpf_object__next_map(to, map));) {
        /* libbpf fills the settings in itself, and cannot fill a map that is frozen. */
        if (!strstr(bpf_map__name(map), ".rodata"))
            rc = bpf_map__reuse_fd(map, bpf_object__find_map_fd_by_name(from, bpf_map__name(map)));
    }
    return rc;
}

struct probes_bpf *load_copy(const struct probes *probes, const char *only)
{
    struct probes_bpf *copy = probes_bpf__open();

    if (!copy)
        return NULL;
    *copy->rodata = *probes->bpf->rodata;
    for (struct bpf_program *program = NULL;
         only && (program = bpf_object__next_program(copy->obj, program));)
        bpf_program__set_autoload(program, strcmp(bpf_program__name(program), only) == 0);

    int rc = share_maps(probes->bpf->obj, copy->obj);

    if (rc || (rc = probes_bpf__load(copy))) {
        probes_bpf__destroy(copy);
        errno = -rc;
        return NULL;
    }
    return copy;
}

const struct bpf_object *classic_programs(struct probes *probes)
{
    if (!probes->options.features.multi_link)
        return probes->bpf->obj;
    pthread_mutex_lock(&probes->loading);
    if (!probes->classic)
        probes->classic = load_copy(probes, NULL);

    const struct bpf_object *object = probes->classic ? probes->classic->obj : NULL;

    pthread_mutex_unlock(&probes->loading);
    return object;
}

int probes_create(const struct probes_options *options, struct probes **out, struct error *err)
{
    struct probes *probes = mem_alloc(1, sizeof(*probes));

    probes->options = *options;
    probes->slot_epochs = mem_alloc(options->max_processes, sizeof(*probes->slot_epochs));
    pthread_mutex_init(&probes->loading, NULL);
    pthread_mutex_init(&probes->lock, NULL);
    pthread_cond_init(&probes->job_done, NULL);

    int rc = load(probes, err);

    if (rc) {
        probes_destroy(probes);
        return rc;
    }
    *out = probes;
    return 0;
}

void probes_destroy(struct probes *probes)
{
    if (!probes)
        return;
    probes_wait_settled(probes);
    block_tables_release(probes);
    ring_buffer__free(probes->ring);
    if (probes->states)
        munmap(probes->states, probes->states_bytes);
    probes_bpf__destroy(probes->syscalls);
    probes_bpf__destroy(probes->classic);
    probes_bpf__destroy(probes->bpf);
    free((void *)probes->slot_epochs);
    free(probes);
}

struct bpf_object *probes_object(const struct probes *probes)
{
    return probes->bpf->obj;
}

int64_t probes_started_ns(const struct probes *probes)
{
    return (int64_t)probes->bpf->rodata->settings.start_ns;
}

bool probes_use_multi_links(const struct probes *probes)
{
    return probes->options.features.multi_link;
}

int probes_add_process(struct probes *probes, pid_t pid, struct tracked_process *process)
{
    uint32_t slot = 0;

    while (slot < probes->options.max_processes && probes->slot_epochs[slot])
        slot++;
    if (slot == probes->options.max_processes)
        return -ENOSPC;
    memset(&probes->states[slot], 0, sizeof(struct process_state));
    if (bpf_map_update_elem(bpf_map__fd(probes->bpf->maps.slots), &pid, &slot, BPF_ANY))
        return -errno;
    probes->slot_epochs[slot] = ++probes->last_epoch;
    *process = (struct tracked_process){pid, slot, probes->last_epoch, &probes->states[slot]};
    return 0;
}

void probes_enable(const struct tracked_process *process, bool enabled)
{
    process->state->epoch = enabled ? process->epoch : 0;
}

void probes_release_pid(struct probes *probes, const struct tracked_process *process)
{
    int slots = bpf_map__fd(probes->bpf->maps.slots);
    uint32_t slot;

    if (!bpf_map_lookup_elem(slots, &process->pid, &slot) && slot == process->slot)
        bpf_map_delete_elem(slots, &process->pid);
}

void probes_remove_process(struct probes *probes, const struct tracked_process *process)
{
    probes_untrace_syscalls(probes, process);
    probes->slot_epochs[process->slot] = DYING_EPOCH;
    tables_forget_process(probes, process);
    probes->slot_epochs[process->slot] = 0;
}

int probes_event_fd(const struct probes *probes)
{
    return ring_buffer__epoll_fd(probes->ring);
}

void probes_consume_events(struct probes *probes, event_handler handle, void *context)
{
    probes->handle_event = handle;
    probes->event_context = context;
    ring_buffer__consume(probes->ring);
}
