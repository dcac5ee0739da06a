/* libc's mapping calls, or the system calls of a program that has none. Each one that succeeds
 * becomes an event that says who made it; user space keeps the ranges. */
#include "meter.bpf.h"
#include "sites.bpf.h"
#include "syscall.bpf.h"

#define PROT_READ_WRITE 0x3
#define MAP_SHARED 0x1
#define MAP_ANONYMOUS 0x20
#define MAP_GROWSDOWN 0x100
#define MAP_STACK 0x20000
#define MREMAP_DONTUNMAP 0x4
#define MAP_FAILED (~0ULL)
#define MAX_ERRNO 4095

/* The epochs of the processes whose system calls are wanted. */
DEFINE_HASH(syscall_epochs, 1 << 12, __u32, __u8);

static __always_inline __u64 round_to_page(__u64 value)
{
    return (value + settings.page_bytes - 1) & ~(settings.page_bytes - 1);
}

static __always_inline __u64 program_break(void)
{
    struct task_struct *task = bpf_get_current_task_btf();

    return round_to_page(BPF_CORE_READ(task, mm, brk));
}

static __always_inline bool is_in_tmpfs(__u32 fd)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    struct file *file = NULL;

    if (fd < BPF_CORE_READ(table, max_fds))
        bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + fd);
    return BPF_CORE_READ(file, f_inode, i_sb, s_magic) == TMPFS_MAGIC;
}

/* The category that the kind of mapping implies, or none for private anonymous memory. */
static __always_inline __u32 builtin_category(const struct mapping_call *call)
{
    __u32 flags = call->operands[MAPPING_FLAGS];

    if (call->op != MAPPING_MMAP)
        return CATEGORY_ID_NONE;
    if ((flags & MAP_SHARED) &&
        ((flags & MAP_ANONYMOUS) || is_in_tmpfs(call->operands[MAPPING_FD])))
        return CATEGORY_ID_SHARED_MEMORY;
    if (!(flags & MAP_ANONYMOUS))
        return CATEGORY_ID_MAPPED_FILES;
    return flags & (MAP_STACK | MAP_GROWSDOWN) ? CATEGORY_ID_THREAD : CATEGORY_ID_NONE;
}

static __always_inline bool is_inside_allocator(const struct thread *thread, __u64 sp)
{
    bool inside = is_inside(sp, &thread->call.open);

#pragma unroll
    for (int i = 0; i < OPERATOR_CALLS; i++) {
        const struct alloc_call *call = &thread->operators[i];

        inside |= is_inside(sp, &call->open);
    }
    return inside;
}

/* An allocator also maps memory outside malloc: in free, at start-up, on its own threads. glibc can
 * move the break thousands of times a second, so this is asked before the stack is walked. */
static __always_inline bool is_allocator_code(const struct tracked *who, __u64 ip)
{
    struct frame_rule rule = {0};

    get_frame_rule(who->epoch, code_salt(who), ip, &rule);
    return !(rule.flags & (FRAME_OUTSIDE_FILES | FRAME_NOT_CODE)) && (rule.flags & CODE_ALLOCATOR);
}

static __always_inline void find_owner(const struct tracked *who, struct pt_regs *regs)
{
    struct mapping_call *call = &who->thread->mapping;
    __u32 builtin = builtin_category(call);

    call->category = CATEGORY_ID_ALLOCATOR;
    call->site = 0;
    if (!builtin && (is_inside_allocator(who->thread, call->open.sp) ||
                     is_allocator_code(who, call->open.returns_to)))
        return;
    walk_stack(who, cursor_at_entry(regs, call->open.returns_to));
    /* Likewise after a tail call, whose return address a return probe has replaced. */
    if (!builtin && (who->thread->walk.first_flags & CODE_ALLOCATOR))
        return;
    call->category = choose_category(who, builtin);
    call->site = find_site(who, call->category, true);
}

SEC("uprobe")
int mapping_entry(struct pt_regs *regs)
{
    struct tracked who;
    struct operands in;

    if (!identify(&who))
        return 0;

    METER(&who, regs);
    struct mapping_call *call = &who.thread->mapping;

    if (call->open.sp && is_inside(stack_pointer(regs), &call->open))
        return 0;
    read_operands(regs, &in);
    call->open = open_call_at(regs, in.cookie);
    call->op = operation(&in);
#pragma unroll
    for (int i = 0; i < COOKIE_OPERANDS; i++)
        call->operands[i] = operand(&in, i);
    if (call->op == MAPPING_BRK)
        call->operands[MAPPING_ADDRESS] = program_break();
    if (call->op != MAPPING_MUNMAP && call->op != MAPPING_MPROTECT)
        find_owner(&who, regs);
    call->began_ns = bpf_ktime_get_ns();
    return 0;
}

static __always_inline bool describe_break(struct event *event)
{
    __u64 before = event->address, after = program_break();

    event->kind = after > before ? EVENT_MAP : EVENT_UNMAP;
    event->address = after > before ? before : after;
    event->length = after > before ? after - before : before - after;
    event->value = PROT_READ_WRITE;
    return after != before;
}

/* Completes an event that holds the call's arguments. False if the call changed nothing. */
static __always_inline bool describe(const struct mapping_call *call, __u64 result,
                                     struct event *event)
{
    switch (call->op) {
    case MAPPING_MMAP:
        event->kind = EVENT_MAP;
        event->address = result;
        return result != MAP_FAILED;
    case MAPPING_MREMAP:
        event->kind = EVENT_REMAP;
        event->old_address = event->address;
        event->old_length = event->length;
        event->address = result;
        event->length = round_to_page(call->operands[MAPPING_NEW_LENGTH]);
        event->flags = call->operands[MAPPING_FLAGS] & MREMAP_DONTUNMAP ? EVENT_KEEP_OLD : 0;
        return result != MAP_FAILED;
    case MAPPING_BRK:
        return describe_break(event);
    default:
        event->kind = call->op == MAPPING_MUNMAP ? EVENT_UNMAP : EVENT_PROTECT;
        return (__u32)result == 0;
    }
}

static __always_inline void finish(const struct tracked *who, __u64 result)
{
    struct mapping_call *call = &who->thread->mapping;
    struct event event = {
        .epoch = who->epoch,
        .began_ns = call->began_ns,
        .ended_ns = bpf_ktime_get_ns(),
        .address = call->operands[MAPPING_ADDRESS],
        .length = round_to_page(call->operands[MAPPING_LENGTH]),
        .site = call->site,
        .value = call->operands[MAPPING_PROT],
        .category = call->category,
    };

    call->open.sp = 0;
    if (!describe(call, result, &event))
        return;
    if (event.kind == EVENT_MAP || event.kind == EVENT_REMAP) {
        struct site_counters *site = site_counters_of(event.site);

        if (site) {
            __sync_fetch_and_add(&site->allocated_bytes, event.length);
            __sync_fetch_and_add(&site->allocated_count, 1);
        }
    }
    send_event(who->process, &event);
}

SEC("uprobe")
int mapping_exit(struct pt_regs *regs)
{
    struct tracked who;
    struct operands in;

    if (!identify(&who))
        return 0;

    METER(&who, regs);
    read_operands(regs, &in);

    __u64 sp = entry_sp_at_exit(regs, in.cookie);

    if (sp && !(in.cookie & COOKIE_ESCAPES) && who.thread->mapping.open.sp == sp)
        finish(&who, operand(&in, 0));
    return 0;
}

static __always_inline void read_syscall(const struct pt_regs *regs, struct mapping_call *call)
{
    long number = syscall_number(regs);

    call->op = number == SYSCALL_MMAP     ? MAPPING_MMAP
               : number == SYSCALL_MUNMAP ? MAPPING_MUNMAP
               : number == SYSCALL_MREMAP ? MAPPING_MREMAP
                                          : MAPPING_MPROTECT;
    call->operands[MAPPING_ADDRESS] = syscall_argument(regs, 0);
    call->operands[MAPPING_LENGTH] = syscall_argument(regs, 1);
    call->operands[MAPPING_PROT] = call->operands[MAPPING_NEW_LENGTH] = syscall_argument(regs, 2);
    call->operands[MAPPING_FLAGS] = syscall_argument(regs, 3);
    call->operands[MAPPING_FD] = syscall_argument(regs, 4);
    /* A second tracepoint, for when the call began, would double what the host pays. */
    call->began_ns = bpf_ktime_get_ns();
}

/* Runs after every system call on the host, so it is loaded only for a target that needs it. */
SEC("?tp_btf/sys_exit")
int on_syscall(__u64 *arguments)
{
    const struct pt_regs *regs = (const void *)arguments[0];
    __u64 result = arguments[1];
    long number = syscall_number(regs);
    struct tracked who;

    if (number != SYSCALL_MMAP && number != SYSCALL_MUNMAP && number != SYSCALL_MPROTECT &&
        number != SYSCALL_MREMAP)
        return 0;
    if (result >= (__u64)-MAX_ERRNO || !identify(&who))
        return 0;

    __u32 epoch = who.epoch;
    struct mapping_call *call = &who.thread->mapping;

    if (!bpf_map_lookup_elem(&syscall_epochs, &epoch))
        return 0;
    read_syscall(regs, call);
    if (call->op == MAPPING_MMAP || call->op == MAPPING_MREMAP) {
        walk_stack(&who, cursor_at_syscall(regs));
        call->category = choose_category(&who, builtin_category(call));
        call->site = find_site(&who, call->category, true);
    }
    finish(&who, result);
    return 0;
}
