/* Calls that cut a mapping in pieces. They are probed only in a process that has used a good part
 * of vm.max_map_count. User space looks which of the cuts have lasted. */
#include "meter.bpf.h"
#include "sites.bpf.h"

/* Advice on the pages alone, which leaves the mapping as it is: MADV_WILLNEED, DONTNEED, FREE,
 * REMOVE, COLD, PAGEOUT, POPULATE_READ, POPULATE_WRITE, DONTNEED_LOCKED and COLLAPSE. */
#define ADVICE_ON_PAGES (3U << 3 | 3U << 8 | 0x3fU << 20)

SEC("uprobe")
int split_entry(struct pt_regs *regs)
{
    struct tracked who;
    struct operands in;

    if (!identify(&who))
        return 0;
    METER(&who, regs);
    read_operands(regs, &in);

    __u32 advice = operand(&in, SPLIT_ADVICE);

    if (advice < 32 && (ADVICE_ON_PAGES >> advice & 1))
        return 0;
    who.thread->walk.at = cursor_at_entry(regs, return_address_at_entry(regs));
    walk_stack(&who);

    __u64 site = find_site(&who, choose_category(&who, CATEGORY_ID_NONE), true);
    struct event event = {
        .kind = EVENT_SPLIT,
        .epoch = who.epoch,
        .address = operand(&in, SPLIT_ADDRESS),
        .length = operand(&in, SPLIT_LENGTH),
        .site = site,
    };

    send_event(who.process, &event);
    return 0;
}
