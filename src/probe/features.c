#include "internal.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
#define UPROBE_SOURCE "/sys/bus/event_source/devices/uprobe/type"

/* Returns the descriptor of a program that does nothing, or -errno. */
static int load_empty_program(enum bpf_attach_type attach_type)
{
    const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                    {.code = BPF_JMP | BPF_EXIT}};
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = attach_type);

    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "Dual BSD/GPL", code, ARRAY_SIZE(code),
                         &options);
}

int kernel_check_privileges(struct error *err)
{
    AUTO_CLOSE int fd = load_empty_program(0);

    if (fd == -EPERM || fd == -EACCES)
        return fail(err, -EPERM, "no permission to load BPF programs; %s",
                    geteuid() ? "run nmtbpf with sudo, or give it CAP_BPF and CAP_PERFMON"
                              : "run nmtbpf on the host, or give its container CAP_BPF and "
                                "CAP_PERFMON, and a seccomp profile that allows bpf()");
    if (is_shortage(-fd))
        return fail(err, fd, "cannot load a BPF program: %s", error_text(-fd));
    if (fd < 0)
        return fail(err, fd,
                    "this kernel cannot run BPF probes (%s); use one built with "
                    "CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS",
                    error_text(-fd));
    return 0;
}

int kernel_check_btf(struct error *err)
{
    if (access(KERNEL_BTF, R_OK) == 0)
        return 0;
    return fail(err, -ENOENT,
                "this kernel has no BTF (" KERNEL_BTF " is missing); mount /sys, or use a kernel "
                "built with CONFIG_DEBUG_INFO_BTF, as the large distributions' are");
}

int kernel_check_uprobes(struct error *err)
{
    if (access(UPROBE_SOURCE, R_OK) == 0)
        return 0;
    return fail(err, -ENOENT,
                "this kernel has no uprobes (" UPROBE_SOURCE " is missing); mount /sys, or use a "
                "kernel built with CONFIG_UPROBE_EVENTS");
}

/* The first multi-links filtered by thread, and so lost the other threads' calls. The fix for that
 * also began to refuse a negative pid, before looking at the path. */
static bool has_multi_link(void)
{
    AUTO_CLOSE int program = load_empty_program(ATTACH_UPROBE_MULTI);
    uint64_t offset = 0;
    struct multi_link link = {.program_fd = program, .path = "/", .offsets = &offset, .count = 1};

    if (program < 0 || multi_link_create(&link) != -EBADF)
        return false;
    link.pid = -1;
    return multi_link_create(&link) == -EINVAL;
}

struct kernel_features kernel_features_detect(void)
{
    return (struct kernel_features){
        .multi_link = !getenv("NMTBPF_NO_MULTI_LINK") && has_multi_link(),
    };
}
