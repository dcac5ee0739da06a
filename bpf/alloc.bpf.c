/* The malloc family of every allocator.
 *
 * An allocation is two events: the entry gives the size and the stack, an exit gives the block.
 * The allocator's calls to itself in between are ignored.
 *
 * operator new is different. It can run the program's new_handler, or throw, so calls in between do
 * count, and it is parked meanwhile. If one of those made the very block that comes out, the
 * operator adds nothing. */
#include "blocks.bpf.h"
#include "failures.bpf.h"
#include "meter.bpf.h"
#include "objects.bpf.h"
#include "sites.bpf.h"
#include "tags.bpf.h"

#define STRING_PIECE_BYTES (WINDOW_WORDS * 8)
#define MAX_STRING_PIECES 65536

static __always_inline void put_back(const struct tracked *who, const struct alloc_call *call)
{
    if (call->old_address && !put_block(who, call->old_address, &call->old))
        count_free(who, &call->old);
}

/* Reading the clock is slow, so once a tick will do, except against the edge of a burst's window.
 */
static __always_inline __u32 clock_ms(const struct tracked *who)
{
    struct thread *thread = who->thread;
    __u64 tick = bpf_jiffies64();

    if (tick != thread->clock_tick || who->process->window_ms) {
        thread->clock_tick = tick;
        thread->clock_ms = (bpf_ktime_get_ns() - settings.start_ns) / 1000000;
    }
    return thread->clock_ms;
}

static __always_inline void record(const struct tracked *who, const struct alloc_call *call,
                                   __u64 address)
{
    struct block block = {
        .size = call->size,
        .site = call->site,
        .born_ms = clock_ms(who),
        .category = call->category | (who->process->is_focused & 1) * BLOCK_FOCUSED,
    };

    if (call->old_address)
        count_free(who, &call->old);
    if (put_block(who, address, &block))
        count_allocation(who, &block);
    who->thread->last_address = address;
    who->thread->last_size = call->size;
}

/* The new block's address, or 0 if the call failed. */
static __always_inline __u64 block_at_exit(const struct alloc_call *call, const struct operands *in)
{
    __u64 result = result_at_exit(in), address = 0;

    if (call->open.op == ALLOC_XALLOCX)
        return result >= call->size ? call->out : 0;
    if (!call->out)
        return result;
    if ((__u32)result)
        return 0;
    if (operand(in, EXIT_STORE_TO) == call->out)
        return operand(in, EXIT_STORE_FROM);
    bpf_probe_read_user(&address, sizeof(address), (void *)call->out);
    return address;
}

/* For a call that has given no block. An operator's failure may be that of a call inside it. */
static __always_inline void note_failure(const struct tracked *who, const struct alloc_call *call)
{
    __u32 op = call->open.op;

    if (!call->size || op == ALLOC_XALLOCX || op == ALLOC_IN_PLACE ||
        (op == ALLOC_OPERATOR && who->thread->has_failed))
        return;
    who->thread->has_failed = true;
    count_failure(who->process, &who->process->failures.mallocs, call->site, call->size);
}

static __noinline void finish(const struct tracked *who, struct alloc_call *call, __u64 address)
{
    const struct thread *thread = who->thread;

    call->open.sp = 0;
    set_lost(who, &call->open, false);
    if (call->open.op == ALLOC_OPERATOR && address &&
        address - thread->last_address <= thread->last_size)
        return;
    if (address) {
        record(who, call, address);
        return;
    }
    note_failure(who, call);
    if (call->old_address && (!call->size || call->open.op == ALLOC_OR_FREE))
        count_free(who, &call->old);
    else
        put_back(who, call);
}

/* For a call that is known to have ended unseen. An operator has thrown, or jumped to another. */
static __always_inline void abandon(const struct tracked *who, struct alloc_call *call)
{
    if (call->open.op != ALLOC_OPERATOR)
        set_lost(who, &call->open, true);
    put_back(who, call);
    call->open.sp = 0;
}

/* Frees the slot for the call that is being entered. False if that is the allocator's own. */
static __noinline bool claim_slot(const struct tracked *who, const struct pt_regs *regs, __u64 sp)
{
    struct alloc_call *call = find_parked(who, &parked_allocs, sp);

    if (call) {
        if (call->open.op != ALLOC_OPERATOR && continues(&call->open, regs, sp, true))
            return false;
        abandon(who, call);
        unpark(who, &parked_allocs, sp);
    }
    check_interrupted(who, &parked_allocs, &who->thread->interrupted_call, sp);
    call = &who->thread->call;
    if (!call->open.sp)
        return true;

    bool inside = continues(&call->open, regs, sp, call->open.lost);

    if (call->open.op != ALLOC_OPERATOR) {
        if (!inside)
            abandon(who, call);
        return !inside;
    }
    /* After an indirect jump it has gone on to probed code. Throwing does: it allocates. */
    if (inside)
        set_lost(who, &call->open, false);
    if (call->open.sp != sp)
        park(who, &parked_allocs, &call->open);
    return true;
}

struct string_scan {
    struct walk *walk;
    __u64 address, limit, length;
};

static long scan_string(__u32 piece, struct string_scan *scan)
{
    long got = bpf_probe_read_user_str(scan->walk->window, STRING_PIECE_BYTES,
                                       (void *)(scan->address + scan->length));

    if (got > 0)
        scan->length += got - 1;
    return got < STRING_PIECE_BYTES || scan->length >= scan->limit;
}

static __always_inline __u64 asked_size(const struct operands *in)
{
    __u64 size = operand(in, ALLOC_SIZE), count = operand_or(in, ALLOC_COUNT, 1);
    __u64 product = size * count;

    /* A product that wraps to 0 must not pass for a request to free. */
    return product | (!product && size && count);
}

static __always_inline __u64 requested_size(const struct tracked *who, const struct operands *in)
{
    if (operation(in) == ALLOC_STRING) {
        struct string_scan scan = {&who->thread->walk, operand(in, ALLOC_OLD),
                                   operand_or(in, ALLOC_SIZE, ~0ULL), 0};

        bpf_loop(MAX_STRING_PIECES, scan_string, &scan, 0);
        return (scan.length < scan.limit ? scan.length : scan.limit) + 1;
    }
    return asked_size(in);
}

static __always_inline void begin(const struct tracked *who, struct pt_regs *regs,
                                  const struct operands *in)
{
    if (!claim_slot(who, regs, sp_at_entry(regs, in->cookie)))
        return;

    __u32 op = operation(in);
    __u64 old = op == ALLOC_STRING ? 0 : operand(in, ALLOC_OLD);
    struct thread *thread = who->thread;
    struct alloc_call *call = &thread->call;

    if (op == ALLOC_OPERATOR)
        thread->last_address = thread->last_size = thread->has_failed = 0;
    call->size = requested_size(who, in);
    open_call(&call->open, regs, in->cookie, read_ahead(&thread->walk, regs));
    if (thread->tag.category && thread->tag.is_string)
        thread->walk.window_words = 0; /* take_tag will read the string there */
    call->out = op == ALLOC_XALLOCX ? old : operand(in, ALLOC_OUT);
    if (!find_origin(who, cursor_at_entry(regs, call->open.returns_to), take_tag(who, call, old),
                     call)) {
        call->open.sp = 0;
        return;
    }
    /* Take the old block out now: another thread may be given its address before this returns. */
    call->old_address = old && take_block(who, old, &call->old) ? old : 0;
}

static __always_inline void take_detour(const struct tracked *who, const struct pt_regs *regs,
                                        __u64 size)
{
    who->process->meter.detours++;
    if (size <= DETOUR_BYTES || size >= MAX_SAMPLED_BYTES)
        return;
    who->process->meter.detours++; /* the walk costs about as much as the trap */
    who->thread->walk.at = cursor_within(regs);
    walk_callers(who);
    count_sampled_call(find_site(who, choose_category(who, CATEGORY_ID_NONE), false), size,
                       SAMPLE_DETOUR);
}

/* Whether the call is to be taken for no more than the end of the block that it is given. */
static __always_inline bool only_frees(const struct tracked *who, const struct operands *in)
{
    __u32 op = operation(in);

    if (op == ALLOC_FREE || who->process->frees_only)
        return true;
    return who->process->is_focused && op != ALLOC_STRING && op != ALLOC_TAG &&
           !is_in_focus(who->process, asked_size(in));
}

SEC("uprobe")
int alloc_entry(struct pt_regs *regs)
{
    struct tracked who;
    struct operands in;

    if (!identify(&who))
        return 0;
    read_operands(regs, &in);
    if (operation(&in) == ALLOC_OBJECT) {
        take_object(&who, regs, &in);
        return 0;
    }
    METER(&who, regs);
    if (operation(&in) == ALLOC_DETOUR) {
        take_detour(&who, regs, asked_size(&in));
    } else if (only_frees(&who, &in)) {
        __u64 address = operation(&in) == ALLOC_STRING ? 0 : operand(&in, ALLOC_OLD);
        struct block block = {0};

        /* One whose exit came after its window must not be ended by this call's. */
        if (operation(&in) != ALLOC_FREE &&
            who.thread->call.open.sp == sp_at_entry(regs, in.cookie))
            who.thread->call.open.sp = 0;
        if (address && who.process->window_ms)
            who.process->meter.frees++;
        if (address && take_block(&who, address, &block))
            count_free(&who, &block);
    } else if (operation(&in) == ALLOC_UNTRACKABLE) {
        count_loss(who.process, LOSS_BULK_FREE);
    } else if (operation(&in) == ALLOC_TAG) {
        leave_tag(&who, regs, &in);
    } else {
        begin(&who, regs, &in);
    }
    return 0;
}

static __always_inline void finish_parked(const struct tracked *who, __u64 sp,
                                          const struct operands *in)
{
    struct alloc_call *call = find_parked(who, &parked_allocs, sp);

    if (!call)
        return;

    __u64 address = block_at_exit(call, in);

    /* The call that made an operator's block need not be this thread's last any more. */
    if (call->open.op == ALLOC_OPERATOR && find_block(who->epoch, address, NULL))
        set_lost(who, &call->open, false);
    else
        finish(who, call, address);
    unpark(who, &parked_allocs, sp);
}

SEC("uprobe")
int alloc_exit(struct pt_regs *regs)
{
    struct tracked who;
    struct operands in;

    if (!identify(&who))
        return 0;
    METER(&who, regs);
    read_operands(regs, &in);

    __u64 sp = entry_sp_at_exit(regs, in.cookie);
    struct alloc_call *call = &who.thread->call;

    if (in.cookie & COOKIE_ESCAPES)
        note_escape(&who, &call->open);
    else if (sp && sp == call->open.sp)
        finish(&who, call, block_at_exit(call, &in));
    else if (sp)
        finish_parked(&who, sp, &in);
    return 0;
}
