#include "internal.h"

#include <bpf/btf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
#define UPROBE_SOURCE "/sys/bus/event_source/devices/uprobe/type"
/* x86-64 alone has this system call, from Linux 6.11. */
#define URETPROBE_SYSCALL 335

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
    if (fd < 0)
        return fail(err, fd,
                    "this kernel cannot run BPF probes (%s); use one built with "
                    "CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS",
                    strerror(-fd));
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

static bool has_uretprobe_syscall(void)
{
    struct btf *btf = btf__parse_raw(KERNEL_BTF);
    bool found = !btf || btf__find_by_name_kind(btf, "__do_sys_uretprobe", BTF_KIND_FUNC) > 0 ||
                 btf__find_by_name_kind(btf, "__x64_sys_uretprobe", BTF_KIND_FUNC) > 0;

    btf__free(btf);
    return found;
}

static void exit_unfiltered(int signal)
{
    (void)signal;
    _exit(0);
}

/* Called from anywhere but the trampoline, the system call raises SIGILL, if it is reached. */
static _Noreturn void call_under_filter(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, URETPROBE_SYSCALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {ARRAY_SIZE(code), code};

    signal(SIGILL, exit_unfiltered);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        _exit(1);
    _exit(syscall(URETPROBE_SYSCALL) < 0 && errno == EDOM);
}

/* A return probe makes the target issue a system call of the kernel's own. Some kernels show that
 * to the target's seccomp filter, which has never heard of it. A target can install a filter at any
 * time, so on those no target gets a return probe. */
static bool return_probes_pass_seccomp(void)
{
    int status = 1;
    pid_t child = fork();

    if (child == 0)
        call_under_filter();
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
        return true;
    return !has_uretprobe_syscall();
}

struct kernel_features kernel_features_detect(void)
{
    return (struct kernel_features){
        .multi_link = !getenv("NMTBPF_NO_MULTI_LINK") && has_multi_link(),
        .return_probes = !getenv("NMTBPF_NO_RETURN_PROBES") && return_probes_pass_seccomp(),
    };
}
