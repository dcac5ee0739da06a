/* Where runtimes publish, move and free code. Each probe sends an event with whatever could change
 * before user space reads it; finding the names is left to user space. */
#include "jit_events.bpf.h"
#include "meter.bpf.h"
#include "stack_read.bpf.h"

#define V8_REFERENCE_TAG 1
#define V8_COMPILER_FUNCTION 16 /* in a BaselineCompiler: the handle of what it compiles */

enum gdb_action {
    GDB_REGISTER = 1,
    GDB_UNREGISTER = 2,
};

struct gdb_descriptor {
    __u32 version, action;
    __u64 relevant_entry;
};

struct notice {
    __u32 epoch, source, type;
    bool urgent;
    __u64 object, detail;
    __u64 copy_from, gdb_descriptor;
};

/* An object may be shorter than the copy, and end where its mapping does. */
static __always_inline void copy_object(struct jit_event *event, __u64 address, __u64 size)
{
    if (!bpf_probe_read_user(event->copy, size, (void *)address))
        return;

    __u64 in_page = SMALLEST_PAGE_BYTES - (address & (SMALLEST_PAGE_BYTES - 1));

    barrier_var(in_page);
    if (in_page < size)
        bpf_probe_read_user(event->copy, in_page, (void *)address);
}

/* NULL, and a loss, if the ring is full. */
static __always_inline struct jit_event *begin_event(const struct notice *notice, __u32 words)
{
    struct jit_event *event =
        begin_jit_event(notice->epoch, notice->source, notice->type, notice->object, words);

    if (!event) {
        __u64 *lost = bpf_map_lookup_elem(&jit_losses, &notice->epoch);

        if (lost)
            __sync_fetch_and_add(lost, 1);
    }
    return event;
}

static __always_inline void send(const struct notice *notice, __u32 words)
{
    struct jit_event *event = begin_event(notice, words);

    if (!event)
        return;
    event->detail = notice->detail;
    if (words)
        copy_object(event, notice->copy_from, 8 * words);
    submit_jit_event(event, notice->urgent);
}

/* `index` is the address of a place in the constant pool. */
static __always_inline void *pool_symbol(const struct jit_layout *layout, __u64 pool, __u64 index)
{
    return (void *)user_word(pool + layout->hotspot.pool_size + 8ULL * (__u16)user_word(index));
}

/* A stub has no method. What is read in its place is never looked at. */
static __always_inline void send_java_code(const struct notice *notice)
{
    const struct jit_layout *layout = bpf_map_lookup_elem(&jit_layouts, &notice->epoch);

    /* What comes before the layout is found by the first scan. */
    if (!layout || !layout->hotspot.interpreter)
        return;

    struct jit_event *event = begin_event(notice, sizeof(struct java_code_copy) / 8);

    if (!event)
        return;

    struct java_code_copy *java = &event->java;

#pragma unroll
    for (int i = 0; i < BLOB_FIELDS; i++)
        java->fields[i] = user_word(notice->object + layout->hotspot.blob_fields[i]);

    __u64 method = user_word(java->fields[BLOB_METHOD] + layout->hotspot.method_const);
    __u64 pool = user_word(method + layout->hotspot.const_pool);
    __u64 holder = user_word(pool + layout->hotspot.pool_holder);

    bpf_probe_read_user(java->class_name, sizeof(java->class_name),
                        (void *)user_word(holder + layout->hotspot.class_name));
    bpf_probe_read_user(java->name, sizeof(java->name),
                        pool_symbol(layout, pool, method + layout->hotspot.const_name));
    bpf_probe_read_user(java->descriptor, sizeof(java->descriptor),
                        pool_symbol(layout, pool, method + layout->hotspot.const_signature));
    submit_jit_event(event, notice->urgent);
}

static __always_inline void send_gdb_change(struct notice *notice)
{
    struct gdb_descriptor descriptor = {0};

    bpf_probe_read_user(&descriptor, sizeof(descriptor), (void *)notice->gdb_descriptor);
    if (descriptor.action != GDB_REGISTER && descriptor.action != GDB_UNREGISTER)
        return;
    notice->type = descriptor.action == GDB_REGISTER ? JIT_PUBLISH : JIT_FREE;
    notice->object = notice->copy_from = descriptor.relevant_entry;
    send(notice, JIT_OBJECT_WORDS);
}

/* Each way into a block follows a pointer to its record, which starts with the addresses of the
 * code and of its allocation. Returns the allocation, or 0 for anything that is no block. */
static __always_inline __u64 box64_block(__u64 entry, __u64 *record)
{
    *record = user_word(entry - 8);

    __u64 allocation = user_word(*record + 8);

    return user_word(*record) == allocation + 8 ? allocation : 0;
}

/* Storing a block publishes it, and storing anything else retires the one that was there. */
static __always_inline void send_box64_change(struct notice *notice)
{
    notice->type = JIT_PUBLISH;
    notice->object = box64_block(notice->object, &notice->copy_from);
    if (!notice->object) {
        notice->type = JIT_FREE;
        notice->object = box64_block(user_word(notice->detail), &notice->copy_from);
    }
    notice->detail = notice->copy_from;
    if (notice->object)
        send(notice, JIT_COPY_WORDS);
}

/* The adapter whose module holds `ip`, or JIT_MAX_SOURCES. A later one has replaced an earlier one
 * at its address. */
GLOBAL int find_jit_source(const struct jit_layout *layout, __u64 ip)
{
    for (int i = JIT_MAX_SOURCES - 1; layout && i >= 0; i--) {
        if (ip - layout->sources[i].start < layout->sources[i].end - layout->sources[i].start)
            return i;
    }
    return JIT_MAX_SOURCES;
}

static __always_inline bool begin_notice(struct notice *notice, __u32 epoch,
                                         const struct pt_regs *regs)
{
    const struct jit_layout *layout = bpf_map_lookup_elem(&jit_layouts, &epoch);
    __u64 source = (__u32)find_jit_source(layout, instruction_pointer(regs));

    barrier_var(source);
    if (!layout || source >= JIT_MAX_SOURCES)
        return false;
    *notice = (struct notice){
        .epoch = epoch,
        .source = source,
        /* V8's heap goes before its process does, and an ELF image may serve one short query. */
        .urgent = layout->v8.shared_type || layout->sources[source].gdb_descriptor,
        .gdb_descriptor = layout->sources[source].gdb_descriptor,
    };
    return true;
}

SEC("uprobe")
int jit_entry(struct pt_regs *regs)
{
    struct tracked who;
    struct operands in;
    struct notice notice;

    if (!identify(&who))
        return 0;
    METER(&who, regs);
    read_operands(regs, &in);
    if (!begin_notice(&notice, who.epoch, regs))
        return 0;
    notice.object = notice.copy_from = operand(&in, 0);
    notice.detail = operand(&in, 1);
    switch (operation(&in)) {
    case JIT_OP_JAVA_COMMIT:
        notice.type = JIT_PUBLISH;
        send_java_code(&notice);
        return 0;
    case JIT_OP_FREE:
        notice.type = JIT_FREE;
        break;
    case JIT_OP_FREE_ALL:
        notice.type = JIT_FREE_ALL;
        break;
    case JIT_OP_V8_BASELINE:
        notice.type = JIT_FUNCTION;
        notice.object = user_word(user_word(notice.object + V8_COMPILER_FUNCTION));
        break;
    case JIT_OP_V8_RELOCATE:
        notice.type = JIT_MOVE;
        notice.object = user_word(notice.object);
        break;
    case JIT_OP_PUBLISH_COPY:
        notice.type = JIT_PUBLISH;
        send(&notice, JIT_OBJECT_WORDS);
        return 0;
    case JIT_OP_V8_REGEXP:
        notice.type = JIT_REGEXP;
        notice.copy_from = user_word(notice.object) - V8_REFERENCE_TAG;
        send(&notice, JIT_COPY_WORDS);
        return 0;
    case JIT_OP_BOX64_LINK:
        send_box64_change(&notice);
        return 0;
    default:
        send_gdb_change(&notice);
        return 0;
    }
    send(&notice, 0);
    return 0;
}

/* The one result that is probed is V8's: a handle to new code, or null if it had no room. */
SEC("uprobe")
int jit_exit(struct pt_regs *regs)
{
    struct tracked who;
    struct operands in;
    struct notice notice;

    if (!identify(&who))
        return 0;
    METER(&who, regs);
    read_operands(regs, &in);

    __u64 handle = result_at_exit(&in);

    if (!entry_sp_at_exit(regs, in.cookie) || !handle || !begin_notice(&notice, who.epoch, regs))
        return 0;
    notice.type = JIT_PUBLISH;
    notice.object = user_word(handle);
    notice.copy_from = notice.object - V8_REFERENCE_TAG;
    send(&notice, JIT_OBJECT_WORDS);
    return 0;
}
