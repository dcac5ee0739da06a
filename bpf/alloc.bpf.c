/* The malloc family of every allocator.
 *
 * An allocation is two events: the entry gives the size and the stack, the return gives the block.
 * The allocator's calls to itself in between are ignored.
 *
 * operator new is different. It can run the program's new_handler, or throw, so its exits are
 * probed instead of its return, and calls in between do count. If one of those made the very block
 * that comes out, the operator adds nothing. */
#include "blocks.bpf.h"
#include "meter.bpf.h"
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
        .category = call->category,
    };

    if (call->old_address)
        count_free(who, &call->old);
    if (put_block(who, address, &block))
        count_allocation(who, &block);
    who->thread->last_address = address;
    who->thread->last_size = call->size;
}

/* The new block's address, or 0 if the call failed. */
static __always_inline __u64 block_from_result(const struct alloc_call *call, __u64 result)
{
    __u64 address = 0;

    if (call->op == ALLOC_XALLOCX)
        return result >= call->size ? call->out : 0;
    if (!call->out)
        return result;
    if ((__u32)result == 0)
        bpf_probe_read_user(&address, sizeof(address), (void *)call->out);
    return address;
}

static __noinline void finish(const struct tracked *who, struct alloc_call *call, __u64 result)
{
    const struct thread *thread = who->thread;
    __u64 address = block_from_result(call, result);

    call->open.sp = 0;
    if (call->op == ALLOC_OPERATOR && address &&
        address - thread->last_address <= thread->last_size)
        return;
    if (address)
        record(who, call, address);
    else if (call->old_address && (!call->size || call->op == ALLOC_OR_FREE))
        count_free(who, &call->old);
    else
        put_back(who, call);
}

/* A call that left by an indirect jump counts as a loss until it turns out to have gone on to code
 * that is probed. Throwing does: it allocates the exception. */
static __always_inline void resolve_escape(const struct tracked *who, bool found)
{
    if (found)
        count_missed(who, LOSS_RETURN_MISSED, -1);
    who->thread->escaped.sp = 0;
}

static __always_inline struct alloc_call *find_operator(struct thread *thread, __u64 sp)
{
#pragma unroll
    for (int i = 0; i < OPERATOR_CALLS; i++) {
        if (thread->operators[i].open.sp == sp)
            return &thread->operators[i];
    }
    return NULL;
}

/* Where to keep the call that is being entered, or NULL if it is the allocator's own. */
static __always_inline struct alloc_call *claim_call(const struct tracked *who, __u64 sp, __u32 op)
{
    struct thread *thread = who->thread;

    if (thread->call.open.sp) {
        if (is_inside(sp, &thread->call.open))
            return NULL;
        count_missed(who, LOSS_RETURN_MISSED, 1);
        thread->call.open.sp = 0;
        put_back(who, &thread->call);
    }
    if (thread->escaped.sp)
        resolve_escape(who, (sp != thread->escaped.sp || op != ALLOC_OPERATOR) &&
                                is_inside(sp, &thread->escaped));

    /* An operator entered at this very depth has thrown, or is making this tail call. */
    struct alloc_call *same = find_operator(thread, sp);

    if (same)
        same->open.sp = 0;
    if (op != ALLOC_OPERATOR)
        return &thread->call;
    thread->last_address = thread->last_size = 0;
    same = find_operator(thread, 0);
    return same ? same : &thread->operators[thread->next_operator++ % OPERATOR_CALLS];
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

static __always_inline __u64 requested_size(const struct tracked *who, const struct operands *in)
{
    if (operation(in) == ALLOC_STRING) {
        struct string_scan scan = {&who->thread->walk, operand(in, ALLOC_OLD),
                                   operand_or(in, ALLOC_SIZE, ~0ULL), 0};

        bpf_loop(MAX_STRING_PIECES, scan_string, &scan, 0);
        return (scan.length < scan.limit ? scan.length : scan.limit) + 1;
    }

    __u64 size = operand(in, ALLOC_SIZE), count = operand_or(in, ALLOC_COUNT, 1);
    __u64 product = size * count;

    /* A product that wraps to 0 must not pass for a request to free. */
    return product | (!product && size && count);
}

static __always_inline void begin(const struct tracked *who, struct pt_regs *regs,
                                  const struct operands *in)
{
    __u32 op = operation(in);
    struct alloc_call *call = claim_call(who, sp_at_entry(regs, in->cookie), op);

    if (!call)
        return;

    __u64 old = op == ALLOC_STRING ? 0 : operand(in, ALLOC_OLD);
    struct thread *thread = who->thread;

    call->op = op;
    call->size = requested_size(who, in);
    call->open = (struct open_call){sp_at_entry(regs, in->cookie), read_ahead(&thread->walk, regs)};
    if (thread->tag.category && thread->tag.is_string)
        thread->walk.window_words = 0; /* take_tag will read the string there */
    call->out = op == ALLOC_XALLOCX ? old : operand(in, ALLOC_OUT);
    /* Take the old block out now: another thread may be given its address before this returns. */
    call->old_address = old && take_block(who, old, &call->old) ? old : 0;
    find_origin(who, cursor_at_entry(regs, call->open.returns_to), take_tag(who, call, old), call);
}

SEC("uprobe")
int alloc_entry(struct pt_regs *regs)
{
    struct tracked who;
    struct operands in;

    if (!identify(&who))
        return 0;
    METER(&who, regs);
    read_operands(regs, &in);
    if (operation(&in) == ALLOC_FREE || who.process->frees_only) {
        __u64 address = operation(&in) == ALLOC_STRING ? 0 : operand(&in, ALLOC_OLD);
        struct block block;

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

    if (!sp)
        return 0;

    struct thread *thread = who.thread;
    struct alloc_call *call =
        thread->call.open.sp == sp ? &thread->call : find_operator(thread, sp);

    if (!call)
        return 0;
    if (!(in.cookie & COOKIE_ESCAPES)) {
        if (thread->escaped.sp == sp)
            resolve_escape(&who, true);
        finish(&who, call, operand(&in, 0));
    } else if (thread->escaped.sp != sp) {
        thread->escaped = call->open;
        count_missed(&who, LOSS_RETURN_MISSED, 1);
    }
    return 0;
}
