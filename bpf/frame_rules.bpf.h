/* From a return address to its rule: through a cache, or else the code trie and the module's rows.
 */
#pragma once

#include "jit_events.bpf.h"
#include "spilling.bpf.h"

#include <bpf/bpf_endian.h>

#define HASH_MULTIPLIER 0x9e3779b97f4a7c15ULL
#define MAX_SEARCH_STEPS 32
#define RULE_CACHE_ENTRIES 16384

/* In frame_rule.flags, beside CODE_*. */
#define FRAME_OUTSIDE_FILES 0x100
#define FRAME_UNKNOWN_FILE 0x200 /* in a library whose tables user space has yet to load */
#define FRAME_NOT_CODE 0x400
#define FRAME_UNCERTAIN 0x800

/* In a salt: user space has yet to see that a library has gone, so the code ranges need a check. */
#define SALT_AFTER_UNLOAD 1ULL

/* What unwinding needs to know about one return address. */
struct frame_rule {
    __u64 frame;
    union {
        struct {
            __s32 cfa_offset;
            __s16 fp_offset;
            __u8 kind, rule;
        };
        __u64 row_word;
    };
    union {
        struct {
            __u16 category, flags;
        };
        __u64 code_word;
    };
};

/* Threads overwrite entries without a lock. `check` depends on every other word, so that a torn
 * entry reads as a miss. */
struct cached_rule {
    __u64 check;
    struct frame_rule rule;
};

DEFINE_MAP(code_ranges, BPF_MAP_TYPE_LPM_TRIE, BPF_F_NO_PREALLOC, 1 << 22, struct code_key,
           struct code_range);
DEFINE_SPILLING(row_chunks, 1 << 13, 1 << 16, sizeof(struct row_chunk));
DEFINE_MAP(rule_cache, BPF_MAP_TYPE_ARRAY, 0, RULE_CACHE_ENTRIES, __u32, struct cached_rule);

static __always_inline __u64 mix_hash(__u64 hash, __u64 word)
{
    hash = (hash ^ word) * HASH_MULTIPLIER;
    return hash ^ hash >> 29;
}

struct row_search {
    __u32 module, vaddr;
    __u32 low, high;
    struct unwind_row found;
};

static long halve_rows(__u32 step, struct row_search *search)
{
    if (search->low >= search->high)
        return 1;

    __u32 middle = search->low + (search->high - search->low) / 2;
    struct table_key key = CHUNK_KEY(search->module, middle);
    const struct row_chunk *chunk = spilling_find(SPILLING(row_chunks), &key);
    __u64 index = middle % ROWS_PER_CHUNK;

    barrier_var(index);
    if (!chunk || index >= ROWS_PER_CHUNK)
        return 1;
    if (chunk->rows[index].vaddr <= search->vaddr) {
        search->found = chunk->rows[index];
        search->low = middle + 1;
    } else {
        search->high = middle;
    }
    return 0;
}

struct mapped_code {
    __u32 flags, identity; /* the latter is 0 unless it is a file's */
};

static long classify_vma(struct task_struct *task, struct vm_area_struct *vma,
                         struct mapped_code *mapped)
{
    if (!(vma->vm_flags & VM_EXEC)) {
        mapped->flags = FRAME_NOT_CODE;
    } else if (!vma->vm_file) {
        mapped->flags = FRAME_OUTSIDE_FILES;
    } else {
        mapped->flags = FRAME_OUTSIDE_FILES | FRAME_UNKNOWN_FILE;
        mapped->identity = code_identity(vma->vm_file->f_inode->i_ino,
                                         vma->vm_start - vma->vm_pgoff * settings.page_bytes);
    }
    return 0;
}

/* A runtime's own word on whose the memory is stands in for the module's name, and so yields to
 * every rule. */
static __always_inline void apply_row_category(const __u32 *epoch, __u64 category,
                                               struct frame_rule *rule)
{
    if (category == ROW_PASSES_ON) {
        rule->flags |= CODE_RUNTIME;
    } else if (category >= ROW_FIRST_TAG) {
        const struct jit_layout *layout = bpf_map_lookup_elem(&jit_layouts, epoch);
        __u16 tagged = layout ? layout->tag_categories[category % RUNTIME_MAX_TAGS] : 0;

        rule->category = tagged ? tagged : rule->category;
    } else if (category) {
        rule->rule = category;
    }
}

_Static_assert(ROW_FIRST_TAG == 256 - RUNTIME_MAX_TAGS && ROW_FIRST_TAG % RUNTIME_MAX_TAGS == 0,
               "the tags are a byte's last values");

GLOBAL int find_frame_rule(__u32 epoch, __u64 salt, __u64 ip, struct frame_rule *rule)
{
    /* The call is the instruction before the return address, which may be in another function. */
    struct code_key key = {96, epoch, bpf_cpu_to_be64(ip - 1)};
    const struct code_range *code = bpf_map_lookup_elem(&code_ranges, &key);

    if (!rule)
        return 0;
    *rule = (struct frame_rule){.frame = ip & FRAME_ADDRESS_MASK};
    rule->code_word = 0;
    if (!code || ((salt & SALT_AFTER_UNLOAD) && code->identity)) {
        /* As it stays if the mmap lock is busy. */
        struct mapped_code mapped = {FRAME_OUTSIDE_FILES | FRAME_UNCERTAIN, 0};

        if (bpf_find_vma(bpf_get_current_task_btf(), ip - 1, classify_vma, &mapped, 0) == -ENOENT)
            mapped.flags = FRAME_NOT_CODE;
        if (!code || code->identity != mapped.identity) {
            rule->flags = mapped.flags;
            if (code && (mapped.flags & FRAME_UNCERTAIN))
                rule->flags |= FRAME_UNKNOWN_FILE;
            if (rule->flags & FRAME_UNKNOWN_FILE)
                rule->frame |= (__u64)FRAME_MARK(mapped.identity) << FRAME_MODULE_SHIFT;
            return 0;
        }
    }
    if (!code->module) {
        rule->flags = FRAME_OUTSIDE_FILES;
        return 0;
    }

    __u64 vaddr = ip - code->bias;
    struct row_search search = {.module = code->module, .vaddr = vaddr - 1};

    search.high = vaddr >> 32 ? 0 : code->rows;
    bpf_loop(MAX_SEARCH_STEPS, halve_rows, &search, 0);
    rule->frame = (__u64)code->module << FRAME_MODULE_SHIFT | (vaddr & FRAME_ADDRESS_MASK);
    rule->cfa_offset = search.found.cfa_offset;
    rule->fp_offset = search.found.fp_offset;
    rule->kind = search.found.kind;
    rule->rule = code->rule;
    rule->category = code->category;
    rule->flags = code->flags;
    apply_row_category(&key.epoch, search.found.category, rule);
    return 0;
}

static __always_inline __u64 rule_check(__u64 tag, const struct frame_rule *rule)
{
    return tag ^ rule->frame ^ rule->row_word * HASH_MULTIPLIER ^ rule->code_word << 24;
}

/* `salt` stands for the process and the present state of its code ranges. */
static __always_inline void get_frame_rule(__u32 epoch, __u64 salt, __u64 ip,
                                           struct frame_rule *rule)
{
    __u64 tag = (ip ^ salt) * HASH_MULTIPLIER;
    __u32 index = tag >> 40 & (RULE_CACHE_ENTRIES - 1);
    struct cached_rule *cached = bpf_map_lookup_elem(&rule_cache, &index);

    if (cached) {
        rule->frame = READ_ONCE(cached->rule.frame);
        rule->row_word = READ_ONCE(cached->rule.row_word);
        rule->code_word = READ_ONCE(cached->rule.code_word);
        if (cached->check == rule_check(tag, rule))
            return;
    }
    find_frame_rule(epoch, salt, ip, rule);
    if (rule->kind == UNWIND_NONE && is_signal_return(ip))
        rule->kind = UNWIND_SIGNAL;
    if (cached && !(rule->flags & (FRAME_UNKNOWN_FILE | FRAME_NOT_CODE | FRAME_UNCERTAIN))) {
        cached->rule = *rule;
        cached->check = rule_check(tag, rule);
    }
}
