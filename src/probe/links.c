/* Attaching and detaching uprobes. Every one is tied to a process: an unfiltered probe on libc
 * would trap every process on the host. */
#include "internal.h"

#include <fcntl.h>
#include <sys/syscall.h>

/* The part of union bpf_attr that BPF_LINK_CREATE reads for a uprobe multi-link. */
struct multi_link_attr {
    uint32_t program_fd, target_fd, attach_type, link_flags;
    uint64_t path, offsets, ref_counter_offsets, cookies;
    uint32_t count, flags, pid, padding;
};

int multi_link_create(const struct multi_link *link)
{
    struct multi_link_attr attr = {
        .program_fd = link->program_fd,
        .attach_type = ATTACH_UPROBE_MULTI,
        .path = (uintptr_t)link->path,
        .offsets = (uintptr_t)link->offsets,
        .cookies = (uintptr_t)link->cookies,
        .count = link->count,
        .pid = link->pid,
    };

    return shielded_call(SYS_bpf, BPF_LINK_CREATE, (long)&attr, sizeof(attr));
}

static int attach_multi(const struct bpf_program *program, const struct probe_group *group,
                        const char *path, pid_t pid, struct link_set *set)
{
    int fd = multi_link_create(&(struct multi_link){
        .program_fd = bpf_program__fd(program),
        .path = path,
        .offsets = group->offsets.items,
        .cookies = group->cookies.items,
        .count = group->offsets.count,
        .pid = pid,
    });

    if (fd < 0)
        return fd;
    vec_push(&set->links, (struct probe_link){.fd = fd});
    return 0;
}

static int attach_classic(const struct bpf_program *program, const struct probe_group *group,
                          const char *path, pid_t tid, struct link_set *set)
{
    for (size_t i = 0; i < group->offsets.count; i++) {
        LIBBPF_OPTS(bpf_uprobe_opts, options, .bpf_cookie = group->cookies.items[i]);
        struct bpf_link *link =
            bpf_program__attach_uprobe_opts(program, tid, path, group->offsets.items[i], &options);

        if (!link)
            return -errno;
        vec_push(&set->links, (struct probe_link){.fd = -1, .classic = link});
    }
    return 0;
}

int probes_attach(struct probes *probes, const struct probe_plan *plan, int fd, pid_t pid,
                  pid_t tid, struct link_set *set, struct error *err)
{
    static const char *const suffixes[] = {[PROBE_EXIT] = "exit", [PROBE_ENTRY] = "entry"};
    AUTO_FREE char *path = mem_printf("/proc/self/fd/%d", fd);

    /* A multi-link can be tied to a main thread alone. */
    bool multi = probes->options.features.multi_link && tid == pid;
    const struct bpf_object *object = multi ? probes->bpf->obj : classic_programs(probes);

    if (tid <= 0)
        return fail(err, -EINVAL, "a probe needs a process");
    if (!object)
        return fail_errno(err, "cannot load the programs for classic uprobes");
    vec_for_each (group, &plan->groups) {
        AUTO_FREE char *name = mem_printf("%s_%s", group->family, suffixes[group->kind]);
        const struct bpf_program *program = bpf_object__find_program_by_name(object, name);

        if (!program)
            return fail(err, -ENOENT, "there is no BPF program %s", name);

        int rc = multi ? attach_multi(program, group, path, tid, set)
                       : attach_classic(program, group, path, tid, set);

        if (rc == -EINVAL)
            return fail(err, rc,
                        "the kernel refused a probe; another tracer may hold the same "
                        "function (see dmesg), so stop it and try again");
        if (rc == -EACCES && !multi)
            return fail(err, rc,
                        "no permission to set classic uprobes, which are needed here; run nmtbpf "
                        "with sudo, or give it CAP_SYS_ADMIN");
        if (rc)
            return fail(err, rc, "cannot set a probe: %s", error_text(-rc));
    }
    return 0;
}

static void close_link(void *argument)
{
    struct probe_link *link = argument;
    /* The probes go with the last descriptor. */
    int last = link->classic ? fcntl(bpf_link__fd(link->classic), F_DUPFD_CLOEXEC, 0) : link->fd;

    bpf_link__destroy(link->classic);
    shielded_call(SYS_close, last, 0, 0);
}

void probes_detach(struct probes *probes, struct link_set *set)
{
    /* Entries first: they were attached last. */
    while (set->links.count) {
        struct probe_link *link = mem_alloc(1, sizeof(*link));

        *link = set->links.items[--set->links.count];
        run_in_background(probes, close_link, link);
    }
    vec_free(&set->links);
}

struct cleaning {
    const struct bpf_program *program;
    struct probe_group group;
    int fd;
    pid_t pid;
};

/* Closing any link makes the kernel look again at which processes want those breakpoints. */
static void attach_and_close(void *argument)
{
    struct cleaning *cleaning = argument;
    AUTO_FREE char *path = mem_printf("/proc/self/fd/%d", cleaning->fd);
    struct link_set set = {0};

    if (attach_multi(cleaning->program, &cleaning->group, path, cleaning->pid, &set) == 0)
        close_link(set.links.items);
    vec_free(&set.links);
    vec_free(&cleaning->group.offsets);
    cleanup_close(&cleaning->fd);
}

void probes_clean_children(struct probes *probes, const struct probe_plan *plan, int fd, pid_t pid)
{
    if (!probes->options.features.multi_link || !plan->groups.count)
        return;

    struct cleaning *cleaning = mem_alloc(1, sizeof(*cleaning));

    *cleaning = (struct cleaning){probes->bpf->progs.idle_entry,
                                  .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .pid = pid};
    vec_for_each (group, &plan->groups) {
        vec_for_each (offset, &group->offsets)
            vec_push(&cleaning->group.offsets, *offset);
    }
    run_in_background(probes, attach_and_close, cleaning);
}
