/* A gate keeps a thread inside its probe until nmtbpf lets it pass, which is usually as soon as
 * ptrace has got hold of it. So no process has to stay under ptrace in case it needs holding. BPF
 * cannot sleep on demand: the thread spins, and yields the processor as it does.
 *
 * The thread is in `waiting` for as long as it waits, with the time at which it will give up.
 * nmtbpf puts that time off, or takes the thread out. */
#include "kept_registers.bpf.h"
#include "tasks.bpf.h"

#include "nmtbpf/abi/gate_abi.h"

#define SIGKILL 9
#define MAP_FIXED 0x10
#define MREMAP_FIXED 0x2
#define PROT_EXEC 0x4
/* bpf_loop's own limit: a second or more. */
#define MAX_SPINS (1 << 23)
#define MAX_SPIN_ROUNDS 64
/* Where processors are so short that the thread has not run this long, nor has nmtbpf. */
#define LEAST_SPIN_NS (GATE_PATIENCE_NS / 10)
/* Beyond its deadline, for an nmtbpf that lives and does not answer. */
#define LONGEST_DELAY_NS (9ULL * GATE_PATIENCE_NS)
/* Between two spins that were further apart, it did not run. */
#define LONGEST_SPIN_NS 100000
/* glibc calls _exit from the function beside exit, and musl from exit itself. */
#define NEAR_EXIT_BYTES 4096

DEFINE_MAP(waiting, BPF_MAP_TYPE_HASH, 0, MAX_WAITING_THREADS, __u32 /* tid */, __u64);
DEFINE_HASH(guarded, 1 << 12, __u32 /* epoch */, struct guarded_code);
DEFINE_HASH(exits, 1 << 12, __u32 /* epoch */, struct exit_registers);

/* A thread has waited in vain, so nmtbpf is dead or stopped. Until that shows life again, nobody
 * waits: the kernel cannot remove a link while a thread is in a gate, and there may be many. */
bool gates_unanswered;
/* Till then nmtbpf counts as alive, even if its main thread is held up in the kernel. */
__u64 alive_until_ns;

struct wait {
    __u64 stack;
    __u32 tid;
    __u32 over;
    /* `run_ns` is a clock that goes only while the thread runs. It does not start at 0: Linux 6.1
     * verifies one turn of a loop, and would cut out the test that no single turn can pass. */
    __u64 began_ns, last_ns, run_ns;
};

static long spin(__u32 index, struct wait *wait)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const __u64 *deadline = bpf_map_lookup_elem(&waiting, &wait->tid);
    __u64 now = bpf_ktime_get_ns(), gap = now - wait->last_ns;
    __u8 byte;

    wait->last_ns = now;
    wait->run_ns += gap < LONGEST_SPIN_NS ? gap : LONGEST_SPIN_NS;

    bool is_in_vain = deadline && now > *deadline &&
                      wait->run_ns - wait->began_ns > LEAST_SPIN_NS &&
                      (now > alive_until_ns || now > *deadline + LONGEST_DELAY_NS);

    if (is_in_vain)
        gates_unanswered = true;
    wait->over = !deadline || is_in_vain || (task->pending.signal.sig[0] >> (SIGKILL - 1) & 1);
    /* Where the kernel does not preempt, this is a place at which it reschedules. */
    bpf_copy_from_user_task(&byte, sizeof(byte), (void *)wait->stack, task, 0);
    return wait->over != 0;
}

static long spin_round(__u32 index, struct wait *wait)
{
    bpf_loop(MAX_SPINS, spin, wait, 0);
    return wait->over != 0;
}

static __always_inline bool is_guarded(__u32 epoch, __u64 start, __u64 length)
{
    const struct guarded_code *code = bpf_map_lookup_elem(&guarded, &epoch);

    for (int i = 0; code && i < MAX_GUARDED_RANGES && code->ranges[i].end; i++) {
        if (start < code->ranges[i].end && start + length > code->ranges[i].start)
            return true;
    }
    return false;
}

/* The loader calls its hook before and after it unmaps a library. Unless the thread is held, it may
 * load another at that address, and run it, before user space has looked. */
static __always_inline void note_unload(struct process_state *process, const struct mm_struct *mm)
{
    /* The kernel adds a page of its own at the first probe that it steps, which may be this one. */
    __u32 code_pages = mm->exec_vm - (BPF_CORE_READ(mm, uprobes_state.xol_area) != NULL);

    if (code_pages < process->code_pages && !process->hold) {
        __sync_fetch_and_add(&process->unloads, 1);
        __sync_fetch_and_add(&process->code_salt, 1);
    }
    process->code_pages = code_pages;
}

/* The loader first calls its hook before it has mapped anything. */
static __always_inline bool has_loaded_nothing(const struct process_state *process)
{
    __u32 epoch = process->epoch;
    const struct guarded_code *code = bpf_map_lookup_elem(&guarded, &epoch);

    return code && code->first_code_bytes == process->code_pages * (__u64)settings.page_bytes;
}

/* The frames of exit() lie where the program's own just were, and their unused words still point to
 * blocks that it has lost. So what was noted on entry to exit() stands, if that is who calls. */
static __always_inline void note_exit(const struct pt_regs *regs, __u32 epoch, __u32 tid, __u32 op)
{
    const struct exit_registers *begun = bpf_map_lookup_elem(&exits, &epoch);
    struct exit_registers now = {.stack_pointer = stack_pointer(regs),
                                 .instruction_pointer = instruction_pointer(regs),
                                 .tid = tid};
    __u64 caller = return_address_at_entry(regs);

    if (op == GATE_EXIT && begun && begun->tid == tid &&
        caller - begun->instruction_pointer + NEAR_EXIT_BYTES < 2 * NEAR_EXIT_BYTES)
        return;
    bpf_probe_read_kernel(now.kept, KEPT_WORDS * sizeof(__u64),
                          (const __u64 *)regs + FIRST_KEPT_WORD);
    bpf_map_update_elem(&exits, &epoch, &now, BPF_ANY);
}

SEC("uprobe.s")
int gate_entry(struct pt_regs *regs)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct operands in;
    __u32 slot;

    read_operands(regs, &in);

    __u32 op = operation(&in);
    __u32 needed_flag = op == GATE_MAP ? MAP_FIXED : op == GATE_REMAP ? MREMAP_FIXED : PROT_EXEC;

    if (op >= GATE_MAP && !(operand(&in, GATE_FLAGS) & needed_flag))
        return 0;

    struct process_state *process = find_process(task, &slot);

    if (!process || (op >= GATE_MAP && !is_guarded(process->epoch, operand(&in, GATE_ADDRESS),
                                                   operand(&in, GATE_LENGTH))))
        return 0;
    if (op == GATE_LIBRARIES)
        note_unload(process, task->mm);
    if (op == GATE_EXIT || op == GATE_EXIT_BEGINS)
        note_exit(regs, process->epoch, visible_id(task), op);
    if (op == GATE_EXIT_BEGINS || (op == GATE_LIBRARIES && has_loaded_nothing(process)))
        return 0;

    __u64 now = bpf_ktime_get_ns(), deadline = now + GATE_PATIENCE_NS;
    struct wait wait = {stack_pointer(regs), visible_id(task), false, now, now, now};
    bool waits = (process->hold || op >= GATE_MAP) && !gates_unanswered &&
                 !bpf_map_update_elem(&waiting, &wait.tid, &deadline, BPF_ANY);
    struct event event = {
        .kind = EVENT_GATE,
        .epoch = process->epoch,
        .length = task->mm->exec_vm * settings.page_bytes,
        .tid = wait.tid,
        .value = op,
        .threads = task->signal->live.counter,
    };

    if (send_event(process, &event) && waits)
        bpf_loop(MAX_SPIN_ROUNDS, spin_round, &wait, 0);
    bpf_map_delete_elem(&waiting, &wait.tid);
    return 0;
}
