/* libc's mapping calls, or the system calls of a program that has none. Each one that succeeds
 * becomes an event that says who made it; user space keeps the ranges. */
#include "failures.bpf.h"
#include "meter.bpf.h"
#include "samples.bpf.h"
#include "sites.bpf.h"
#include "syscall.bpf.h"

#define PROT_READ_WRITE 0x3
#define MAP_SHARED 0x1
#define MAP_ANONYMOUS 0x20
#define MAP_GROWSDOWN 0x100
#define MAP_STACK 0x20000
#define MAP_HUGETLB 0x40000
#define MREMAP_MAYMOVE 0x1
#define MREMAP_DONTUNMAP 0x4
#define EAGAIN 11
#define ENOMEM 12
#define MAX_ERRNO 4095

/* The epochs of the processes whose system calls are wanted. */
DEFINE_HASH(syscall_epochs, 1 << 12, __u32, __u8);

static __always_inline __u64 round_to_page(__u64 value)
{
    return (value + settings.page_bytes - 1) & ~(settings.page_bytes - 1);
}

/* A result is the function's own or its system call's. */
static __always_inline bool is_error(__u64 result)
{
    return result >= (__u64)-MAX_ERRNO;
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

    if (call->open.op != MAPPING_MMAP)
        return CATEGORY_ID_NONE;
    if ((flags & MAP_SHARED) &&
        ((flags & MAP_ANONYMOUS) || is_in_tmpfs(call->operands[MAPPING_FD])))
        return CATEGORY_ID_SHARED_MEMORY;
    if (!(flags & MAP_ANONYMOUS))
        return CATEGORY_ID_MAPPED_FILES;
    return flags & (MAP_STACK | MAP_GROWSDOWN) ? CATEGORY_ID_THREAD : CATEGORY_ID_NONE;
}

/* An allocator also maps memory outside malloc: in free, at start-up, on its own threads. glibc can
 * move the break thousands of times a second, so this is asked before the stack is walked. */
static __always_inline bool is_allocator_code(const struct tracked *who, __u64 ip)
{
    struct frame_rule rule = {0};

    get_frame_rule(who->epoch, code_salt(who), ip, &rule);
    return !(rule.flags & (FRAME_OUTSIDE_FILES | FRAME_NOT_CODE)) && (rule.flags & CODE_ALLOCATOR);
}

/* A block that is large enough gets a mapping of its own, whose stack then comes for nothing. */
static __always_inline void sample_own_mapping(const struct tracked *who, struct pt_regs *regs)
{
    const struct mapping_call *call = &who->thread->mapping;
    bool moves = call->open.op == MAPPING_MREMAP;
    __u64 size = moves ? call->operands[MAPPING_NEW_LENGTH] : call->operands[MAPPING_LENGTH];

    if (!who->process->window_ms || size < OWN_MAPPING_BYTES || size >= MAX_SAMPLED_BYTES ||
        (!moves && (call->open.op != MAPPING_MMAP || !call->operands[MAPPING_PROT])))
        return;
    who->thread->walk.at = cursor_at_entry(regs, call->open.returns_to);
    walk_callers(who);
    count_sampled_call(find_site(who, choose_category(who, CATEGORY_ID_NONE), false), size,
                       SAMPLE_MAPPING);
}

/* False if the call is part of a parked one, as brk is of sbrk. */
static __always_inline bool find_owner(const struct tracked *who, struct pt_regs *regs)
{
    struct mapping_call *call = &who->thread->mapping;
    struct walk *walk = &who->thread->walk;
    __u32 builtin = builtin_category(call);

    call->category = CATEGORY_ID_ALLOCATOR;
    if (!builtin && !who->process->parked_calls &&
        (is_inside(call->open.sp, &who->thread->call.open) ||
         is_allocator_code(who, call->open.returns_to))) {
        sample_own_mapping(who, regs);
        return true;
    }
    walk->at = cursor_at_entry(regs, call->open.returns_to);
    walk_hiding(who, 0, !builtin && call->open.op == MAPPING_MMAP);
    if (walk->inside & INSIDE_MAPPING)
        return false;
    if (!builtin && (walk->inside || (walk->first_flags & CODE_ALLOCATOR) ||
                     is_inside(call->open.sp, &who->thread->call.open)))
        return true;
    if (!builtin && !(walk->first_flags & CODE_RUNTIME))
        call->maker = walk->first_category;
    call->category = choose_category(who, builtin);
    call->site = find_site(who, call->category, true);
    return true;
}

/* Frees the slot for the call that is being entered. False if that is part of another. */
static __noinline bool claim_mapping_slot(const struct tracked *who, const struct pt_regs *regs,
                                          __u64 sp)
{
    struct open_call *call = find_parked(who, &parked_mappings, sp);

    if (call) {
        if (continues(call, regs, sp, true))
            return false;
        set_lost(who, call, true);
        unpark(who, &parked_mappings, sp);
    }
    check_interrupted(who, &parked_mappings, &who->thread->interrupted_mapping, sp);
    call = &who->thread->mapping.open;
    if (!call->sp)
        return true;
    if (continues(call, regs, sp, call->lost))
        return false;
    set_lost(who, call, true);
    return true;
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

    read_operands(regs, &in);
    if (!claim_mapping_slot(&who, regs, sp_at_entry(regs, in.cookie)))
        return 0;
    open_call(&call->open, regs, in.cookie, return_address_at_entry(regs));
#pragma unroll
    for (int i = 0; i < COOKIE_OPERANDS; i++)
        call->operands[i] = operand(&in, i);
    call->site = call->maker = 0;
    if (call->open.op == MAPPING_BRK)
        call->operands[MAPPING_ADDRESS] = program_break();
    if (call->open.op != MAPPING_MUNMAP && call->open.op != MAPPING_MPROTECT &&
        !find_owner(&who, regs))
        call->open.sp = 0;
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
    event->flags = EVENT_BREAK;
    return after != before;
}

/* Completes an event that holds the call's arguments. False if the call changed nothing. */
static __always_inline bool describe(const struct mapping_call *call, __u64 result,
                                     struct event *event)
{
    switch (call->open.op) {
    case MAPPING_MMAP:
        event->kind = EVENT_MAP;
        event->address = result;
        return !is_error(result);
    case MAPPING_MREMAP:
        event->kind = EVENT_REMAP;
        event->old_address = event->address;
        event->old_length = event->length;
        event->address = result;
        event->length = round_to_page(call->operands[MAPPING_NEW_LENGTH]);
        event->flags = call->operands[MAPPING_FLAGS] & MREMAP_DONTUNMAP ? EVENT_KEEP_OLD : 0;
        return !is_error(result);
    case MAPPING_BRK:
        return describe_break(event);
    default:
        event->kind = call->open.op == MAPPING_MUNMAP ? EVENT_UNMAP : EVENT_PROTECT;
        return (__u32)result == 0;
    }
}

/* Whether the call failed for lack of memory, address space or mappings. A program that asks for
 * huge pages, or to grow a mapping where it is, expects a refusal and has another way. A wrapper's
 * own -1 does not say why, but nothing else makes a sound request for anonymous memory fail. */
static __always_inline bool was_refused(const struct mapping_call *call, __u64 result)
{
    __u32 op = call->open.op, flags = call->operands[MAPPING_FLAGS];
    bool lacks_memory = result == (__u64)-ENOMEM || result == (__u64)-EAGAIN;

    if (op == MAPPING_MMAP)
        return !(flags & MAP_HUGETLB) &&
               (lacks_memory || (result == ~0ULL && (flags & MAP_ANONYMOUS)));
    return lacks_memory &&
           (op == MAPPING_MPROTECT || (op == MAPPING_MREMAP && (flags & MREMAP_MAYMOVE)));
}

static __always_inline void finish(const struct tracked *who, struct mapping_call *call,
                                   __u64 result)
{
    struct event event = {
        .epoch = who->epoch,
        .began_ns = call->began_ns,
        .ended_ns = bpf_ktime_get_ns(),
        .address = call->operands[MAPPING_ADDRESS],
        .length = round_to_page(call->operands[MAPPING_LENGTH]),
        .site = call->site,
        .maker = call->maker,
        .value = call->operands[MAPPING_PROT],
        .category = call->category,
    };

    call->open.sp = 0;
    if (!describe(call, result, &event)) {
        if (was_refused(call, result))
            count_failure(who->process, &who->process->failures.mappings, event.site, event.length);
        return;
    }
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
    struct mapping_call *call = &who.thread->mapping;

    if (in.cookie & COOKIE_ESCAPES) {
        note_escape(&who, &call->open);
        return 0;
    }

    bool parked = sp != call->open.sp;

    if (!sp || (parked && !(call = find_parked(&who, &parked_mappings, sp))))
        return 0;
    set_lost(&who, &call->open, false);
    finish(&who, call, result_at_exit(&in));
    if (parked)
        unpark(&who, &parked_mappings, sp);
    return 0;
}

static __always_inline void read_syscall(const struct pt_regs *regs, struct mapping_call *call)
{
    long number = syscall_number(regs);

    call->open.op = number == SYSCALL_MMAP     ? MAPPING_MMAP
                    : number == SYSCALL_MUNMAP ? MAPPING_MUNMAP
                    : number == SYSCALL_MREMAP ? MAPPING_MREMAP
                                               : MAPPING_MPROTECT;
    call->operands[MAPPING_ADDRESS] = syscall_argument(regs, 0);
    call->operands[MAPPING_LENGTH] = syscall_argument(regs, 1);
    call->operands[MAPPING_PROT] = call->operands[MAPPING_NEW_LENGTH] = syscall_argument(regs, 2);
    call->operands[MAPPING_FLAGS] = syscall_argument(regs, 3);
    call->operands[MAPPING_FD] = syscall_argument(regs, 4);
    call->site = call->maker = 0;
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
    if (!identify(&who))
        return 0;

    __u32 epoch = who.epoch;
    struct mapping_call *call = &who.thread->mapping;

    if (!bpf_map_lookup_elem(&syscall_epochs, &epoch))
        return 0;
    read_syscall(regs, call);
    if (call->open.op == MAPPING_MMAP || call->open.op == MAPPING_MREMAP) {
        who.thread->walk.at = cursor_at_syscall(regs);
        walk_stack(&who);

        __u32 builtin = builtin_category(call);
        /* A stripped program's malloc may have been found, though its mmap has not. */
        bool for_malloc = !builtin && (who.thread->walk.inside ||
                                       is_inside(stack_pointer(regs), &who.thread->call.open));

        call->category = for_malloc ? CATEGORY_ID_ALLOCATOR : choose_category(&who, builtin);
        call->site = for_malloc ? 0 : find_site(&who, call->category, true);
    }
    finish(&who, call, result);
    return 0;
}
