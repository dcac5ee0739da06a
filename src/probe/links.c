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

static struct multi_link_attr describe(const struct multi_link *link)
{
    return (struct multi_link_attr){
        .program_fd = link->program_fd,
        .attach_type = ATTACH_UPROBE_MULTI,
        .path = (uintptr_t)link->path,
        .offsets = (uintptr_t)link->offsets,
        .cookies = (uintptr_t)link->cookies,
        .count = link->count,
        .pid = link->pid,
    };
}

static struct shielded_call creation(const struct multi_link_attr *attr)
{
    return (struct shielded_call){.number = SYS_bpf,
                                  .arguments = {BPF_LINK_CREATE, (long)attr, sizeof(*attr)}};
}

int multi_link_create(const struct multi_link *link)
{
    struct multi_link_attr attr = describe(link);
    struct shielded_call call = creation(&attr);

    shielded_in_turn(&call, 1);
    return call.result;
}

/* One group of an order's plan. */
struct wanted_link {
    const struct bpf_program *program;
    const struct probe_group *group;
    struct link_set *set;
    bool needs_previous; /* an entry is not probed without its exits */
};

static int attach_multi(const struct wanted_link *links, size_t count, const char *path, pid_t pid)
{
    AUTO_FREE struct multi_link_attr *attrs = mem_alloc(count, sizeof(*attrs));
    AUTO_FREE struct shielded_call *calls = mem_alloc(count, sizeof(*calls));
    int rc = 0;

    for (size_t i = 0; i < count; i++) {
        attrs[i] = describe(&(struct multi_link){
            .program_fd = bpf_program__fd(links[i].program),
            .path = path,
            .offsets = links[i].group->offsets.items,
            .cookies = links[i].group->cookies.items,
            .count = links[i].group->offsets.count,
            .pid = pid,
        });
        calls[i] = creation(&attrs[i]);
        calls[i].needs_previous = links[i].needs_previous;
    }
    shielded_in_turn(calls, count);
    for (size_t i = 0; i < count; i++) {
        if (calls[i].result >= 0)
            vec_push(&links[i].set->links, (struct probe_link){.fd = calls[i].result});
        else if (!rc)
            rc = calls[i].result;
    }
    return rc;
}

static int attach_each_offset(const struct bpf_program *program, const struct probe_group *group,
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

static int attach_classic(const struct wanted_link *links, size_t count, const char *path,
                          pid_t tid)
{
    int first = 0, last = 0;

    for (size_t i = 0; i < count; i++) {
        if (!last || !links[i].needs_previous)
            last = attach_each_offset(links[i].program, links[i].group, path, tid, links[i].set);
        first = first ?: last;
    }
    return first;
}

static int explain_refusal(int rc, bool multi, struct error *err)
{
    if (rc == -EINVAL)
        return fail(err, rc,
                    "the kernel refused a probe; another tracer may hold the same "
                    "function (see dmesg), so stop it and try again");
    if (rc == -EACCES && !multi)
        return fail(err, rc,
                    "no permission to set classic uprobes, which are needed here; run nmtbpf "
                    "with sudo, or give it CAP_SYS_ADMIN");
    return fail(err, rc, "cannot set a probe: %s", error_text(-rc));
}

int probes_attach_all(struct probes *probes, const struct link_order *orders, size_t count, int fd,
                      pid_t pid, pid_t tid, struct error *err)
{
    static const char *const suffixes[] = {[PROBE_EXIT] = "exit", [PROBE_ENTRY] = "entry"};
    AUTO_FREE char *path = mem_printf("/proc/self/fd/%d", fd);

    /* A multi-link can be tied to a main thread alone. */
    bool multi = probes->options.features.multi_link && tid == pid;
    const struct bpf_object *object = multi ? probes->bpf->obj : classic_programs(probes);
    VEC(struct wanted_link) wanted = {0};
    int rc = 0;

    if (tid <= 0)
        return fail(err, -EINVAL, "a probe needs a process");
    if (!object)
        return fail_errno(err, "cannot load the programs for classic uprobes");
    array_for_each (order, orders, count) {
        vec_for_each (group, &order->plan->groups) {
            AUTO_FREE char *name = mem_printf("%s_%s", group->family, suffixes[group->kind]);
            const struct bpf_program *program = bpf_object__find_program_by_name(object, name);

            if (!program)
                rc = fail(err, -ENOENT, "there is no BPF program %s", name);
            vec_push(&wanted, (struct wanted_link){program, group, order->set,
                                                   group > order->plan->groups.items});
        }
    }
    if (!rc &&
        (rc = (multi ? attach_multi : attach_classic)(wanted.items, wanted.count, path, tid)))
        explain_refusal(rc, multi, err);
    vec_free(&wanted);
    return rc;
}

int probes_attach(struct probes *probes, const struct probe_plan *plan, int fd, pid_t pid,
                  pid_t tid, struct link_set *set, struct error *err)
{
    return probes_attach_all(probes, &(struct link_order){plan, set}, 1, fd, pid, tid, err);
}

static void close_links(void *argument)
{
    struct link_set *set = argument;
    AUTO_FREE int *fds = mem_alloc(set->links.count, sizeof(*fds));

    /* Entries first: they were attached last. */
    for (size_t i = 0; i < set->links.count; i++) {
        const struct probe_link *link = vec_last(&set->links) - i;

        /* The probes go with the last descriptor. */
        fds[i] = link->classic ? fcntl(bpf_link__fd(link->classic), F_DUPFD_CLOEXEC, 0) : link->fd;
        bpf_link__destroy(link->classic);
    }
    shielded_close(fds, set->links.count);
    vec_free(&set->links);
}

void probes_detach(struct probes *probes, struct link_set *set)
{
    if (set->links.count)
        run_in_background(probes, close_links,
                          memcpy(mem_alloc(1, sizeof(*set)), set, sizeof(*set)), set->links.count);
    *set = (struct link_set){0};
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

    attach_multi(&(struct wanted_link){cleaning->program, &cleaning->group, &set, false}, 1, path,
                 cleaning->pid);
    close_links(&set);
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
    run_in_background(probes, attach_and_close, cleaning, 1);
}
