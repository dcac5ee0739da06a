/* Layouts that the BPF programs and user space share. */
#pragma once

#include "nmtbpf/abi/event_abi.h"
#include "nmtbpf/abi/object_abi.h"
#include "nmtbpf/abi/sample_abi.h"
#include "nmtbpf/abi/site_abi.h"
#include "nmtbpf/abi/table_abi.h"
#include "nmtbpf/abi/unwind_row.h"

/* The cookie of a probe says what the function does and where its values are at the probed
 * instruction, so that one program serves every function of a family.
 *
 *   bits 0-7     the operation, which each family numbers for itself; at an exit, the result if
 *                it is a constant
 *   bits 8-43    six operands: each the index of a word of pt_regs, or COOKIE_NO_OPERAND
 *   bits 44-55   words between the stack pointer and what it was at entry
 *   bits 56-60   at an exit on a conditional jump: the condition under which the call is leaving
 *   bits 61-63   flags
 */
#define COOKIE_OPERANDS 6
#define COOKIE_NO_OPERAND 0x3f
#define COOKIE_OPERAND_SHIFT(i) (8 + 6 * (i))
#define COOKIE_FRAME_SHIFT 44
#define COOKIE_MAX_FRAME_WORDS 0xfff
#define COOKIE_CONDITION_SHIFT 56
#define COOKIE_ALWAYS 0x1f
/* At an entry, which has no condition: the frame pointer already points to the caller's. */
#define COOKIE_FRAME_LINKED (1ULL << COOKIE_CONDITION_SHIFT)
/* At an exit: the call leaves by an indirect jump, so there is no result. */
#define COOKIE_ESCAPES (1ULL << 62)
/* The kernel single-steps the probed instruction, which costs far more. */
#define COOKIE_STEPPED (1ULL << 63)

/* An exit may come before the function's last store of a register, which these two describe. */
enum exit_operand {
    EXIT_RESULT,
    EXIT_STORE_TO,
    EXIT_STORE_FROM,
};

enum alloc_op {
    ALLOC_NEW_BLOCK,   /* malloc, calloc, realloc, posix_memalign: the operands tell them apart */
    ALLOC_OPERATOR,    /* the same, but it may run the program's new_handler, or throw */
    ALLOC_OR_FREE,     /* reallocf: the old block goes even on failure */
    ALLOC_FREE,        /* the operand ALLOC_OLD */
    ALLOC_XALLOCX,     /* resizes in place, and returns the real size */
    ALLOC_STRING,      /* copies the string at ALLOC_OLD, of at most ALLOC_SIZE bytes if given */
    ALLOC_UNTRACKABLE, /* frees blocks without naming them */
    ALLOC_TAG,         /* a runtime's wrapper; without a size it copies the string at ALLOC_OLD */
    ALLOC_IN_PLACE,    /* a realloc that never moves the block, so that 0 is no lack of memory */
    ALLOC_DETOUR,      /* no entry, but a way out of a function's fast path */
    ALLOC_OBJECT,      /* no entry either: the block ALLOC_OUT is taken from the pool ALLOC_OLD */
};

enum alloc_operand {
    ALLOC_SIZE,
    ALLOC_COUNT, /* multiplies the size */
    ALLOC_OLD,   /* the block to resize or free */
    ALLOC_OUT,   /* where the new block's address is stored, with 0 returned */
    ALLOC_TAG_NUMBER,
};

enum mapping_op {
    MAPPING_MMAP,
    MAPPING_MUNMAP,
    MAPPING_MPROTECT,
    MAPPING_MREMAP,
    MAPPING_BRK,
};

enum mapping_operand {
    MAPPING_ADDRESS,
    MAPPING_LENGTH,
    MAPPING_PROT,
    MAPPING_FLAGS,
    MAPPING_FD,
    MAPPING_NEW_LENGTH,
};

enum split_operand {
    SPLIT_ADDRESS,
    SPLIT_LENGTH,
    SPLIT_ADVICE,
};

/* Category ids are per process, and user space keeps their names. Rules take the ids from
 * CATEGORY_ID_FIRST_RULE, and modules those after them. */
enum category_id {
    CATEGORY_ID_NONE,
    CATEGORY_ID_UNKNOWN,
    CATEGORY_ID_ALLOCATOR, /* the allocator's own mappings */
    CATEGORY_ID_THREAD,
    CATEGORY_ID_CODE,
    CATEGORY_ID_PROGRAM_IMAGES,
    CATEGORY_ID_MAPPED_FILES,
    CATEGORY_ID_SHARED_MEMORY,
    CATEGORY_ID_FIRST_RULE,
    CATEGORY_ID_LIMIT = 1024,
};

enum loss_cause {
    LOSS_BLOCK_TABLE_FULL,
    LOSS_FREE_MISSED,
    LOSS_RETURN_MISSED,
    LOSS_EVENT_DROPPED,
    LOSS_LIBRARY_LOAD_GAP,
    LOSS_NO_KERNEL_MEMORY,
    LOSS_BULK_FREE,
    LOSS_SHARED_WITH_CHILD,
    LOSS_CAUSES,
};

/* A cache line each, so that threads in different categories do not contend. */
struct malloc_counters {
    __u64 live_bytes, live_count;
    __u64 peak_bytes, count_at_peak;
    __u64 allocated_bytes, allocated_count;
    __u64 below_peak, peak_ns; /* of the total alone; see PEAK_NUMBER */
};

/* What the probes have cost. Threads add without atomics: a rare lost count does no harm. */
struct cost_meter {
    __u64 hits, stepped_hits;
    __u64 timed_ns;       /* in the programs themselves, for one hit in TIMED_HIT_SPACING */
    __u64 detours, frees; /* the latter only in bursts */
    __u64 unused[3];
};

/* Calls that got no memory. */
struct failure_counters {
    __u64 mallocs, mappings;
    __u64 last_site, last_bytes;
};

/* A prime, so that no regular pattern of calls hides from it. */
#define TIMED_HIT_SPACING 61

/* Rules for functions and modules, which BPF holds against those of an interpreter. */
#define MAX_SCRIPT_RULES 4096

/* One image of one process: exec starts a new one. User space maps these into its memory. */
struct process_state {
    __u32 epoch;      /* never reused; 0 while the process is not tracked */
    __u32 code_salt;  /* changes whenever the code ranges do, which voids cached rules */
    __u32 anchor_tid; /* the thread that the links are tied to */
    __u32 hold;       /* under ptrace: stop each thread that loads a library */
    __u32 rescan_asked;
    __u32 thread_rules_matched; /* a bit for each rule */
    __u64 earlier_peak_pages;   /* the kernel's resident peak of images before this one */
    __u64 sites_dropped, large_blocks_dropped;
    /* In bursts. A block born before window_ms is a survivor of an earlier window. */
    __u32 window_ms;
    __u32 frees_only;   /* the window has closed */
    __u64 site_numbers; /* that have been given out */
    __s64 losses[8];
    __u64 is_focused; /* the window records only the requests in `focus` */
    __u64 parked_calls;
    struct failure_counters failures;
    __u32 peak_tick;         /* in which total.peak_ns was read */
    __u32 peak_is_lost;      /* only its height is known */
    __u64 killed_peak_pages; /* its resident peak when it was given SIGKILL */
    struct cost_meter meter;
    struct malloc_counters total; /* what was allocated is the sum over categories */
    struct malloc_counters categories[CATEGORY_ID_LIMIT];
    struct class_set focus;
    __u32 code_pages; /* at the loader's last call of its hook */
    /* While these differ, a code range may be that of a library which has gone. */
    __u32 unloads, unloads_read;
    __u32 padding; /* to a cache line */
    __u64 script_rules_matched[MAX_SCRIPT_RULES / 64];
    struct object_window objects;
};

/* Of a sampled object; or of a parked call, by its stack pointer. */
struct address_key {
    __u64 address;
    __u64 epoch;
};

struct block {
    __u64 size;
    __u64 site;
    __u32 born_ms; /* since settings.start_ns; wraps after 49 days */
    __u32 category;
};

/* Blocks from this size up are also in a table of their own, to have their pages measured. */
#define LARGE_BLOCK_BYTES (64 * 1024)

/* A frame is a return address: a module's id above a vaddr, or with id 0 an absolute address.
 * A stack shorter than its buffer ends in a 0. */
#define FRAME_MODULE_SHIFT 48
#define FRAME_ADDRESS_MASK ((1ULL << FRAME_MODULE_SHIFT) - 1)
#define MAX_FRAMES 256
/* The ids from here up go with an absolute address in a file that was not known yet. They tell it
 * from a file that has that address at another time. */
#define FRAME_FIRST_MARK 0x7000
#define FRAME_MARK(identity) (FRAME_FIRST_MARK | ((identity)&0xfff))

/* Of a file at one place: `origin` is where its first byte would be mapped. Never 0. */
static inline __u32 code_identity(__u64 inode, __u64 origin)
{
    return (((__u32)inode + (origin << 20)) * 0x9e3779b97f4a7c15ULL) >> 32 | 1U << 31;
}

/* A key of the longest-prefix trie that maps addresses to code. */
struct code_key {
    __u32 prefix_bits;
    __u32 epoch;
    __u64 address_be;
};

/* Allocations and mappings belong to whoever called this code. */
#define CODE_RUNTIME 1
/* Anonymous memory that this code maps is the heap's. */
#define CODE_ALLOCATOR 2

struct code_range {
    __u64 bias;
    __u32 rows;
    __u16 module;   /* 0 for code with no ELF file behind it */
    __u16 category; /* the module's own */
    __u8 rule;      /* the category that a module rule gives, or 0 */
    __u8 flags;
    __u8 unused[2];
    __u32 identity; /* 0 for the vDSO */
};

/* With its key and the map's header, a chunk fills one page. */
#define ROWS_PER_CHUNK 330
#define CHUNK_KEY(module, row) TABLE_KEY(0, (__u64)(module) << 32 | (row) / ROWS_PER_CHUNK)

struct row_chunk {
    struct unwind_row rows[ROWS_PER_CHUNK];
};

#define MAX_THREAD_RULES 32
#define THREAD_NAME_BYTES 16

/* A glob as a shift-and automaton: state bit i means that i characters of it have matched. */
struct glob_rule {
    __u64 advance[256]; /* for each byte, the states that it moves on by one */
    __u64 stay;         /* the states that follow a star */
    __u64 start, accept;
    __u32 category;
    __u32 is_for_modules; /* of an interpreter, and not for its functions */
};

static inline __attribute__((always_inline)) __u64 glob_step(const struct glob_rule *rule,
                                                             __u64 states, __u8 byte)
{
    return (states & rule->advance[byte]) << 1 | (states & rule->stay);
}

/* Fixed before the programs load. */
struct probe_settings {
    __u64 start_ns;
    __u64 page_bytes;
    __u32 pid_namespace; /* the inode of nmtbpf's own, in which every pid here is given */
    __u32 depth;
    __u32 has_frame_rules;
    __u32 thread_rules;
};

_Static_assert(sizeof(struct malloc_counters) == 64, "BPF ABI");
_Static_assert(__builtin_offsetof(struct process_state, total) == 256, "BPF ABI");
_Static_assert(LOSS_CAUSES <= 8, "room in process_state");
_Static_assert(sizeof(struct block) == 24, "with its key, an entry takes 96 bytes");
_Static_assert(sizeof(struct code_range) == 24, "BPF ABI");
