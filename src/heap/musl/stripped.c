/* musl's allocator, from 1.2.2, in a static x86-64 program without symbols.
 *
 * malloc and free are jumps to two inner functions, through which every block passes. Only two
 * other functions call the inner malloc and then do more than return its block: realloc and
 * aligned_alloc. Each is linked in only if it is used, and figures that missed one would be wrong.
 * So every call of the inner malloc in the file must turn out to be in one of the two. */
#include "stripped.h"

#include "nmtbpf/probe/outline.h"

#define CALL_OPCODE 0xe8
#define JUMP_OPCODE 0xe9
#define BRANCH_BYTES 5
#define SCAN_BYTES 65536
/* From the start of realloc or aligned_alloc to its call of malloc: under 700 in the builds seen.
 */
#define MAX_CALLER_BYTES 2048
/* Each of the two has one, which a compiler may copy. */
#define MAX_CALLS 8
/* Several times what the functions around them, malloc among them, can have. */
#define MAX_NEARBY_BRANCHES 65536
#define MAX_CALLER_STARTS 256

/* Of the largest size that is allowed, SIZE_MAX / 2 - 4097 or one more, but for its lowest byte. */
#define LARGEST_SIZE "\xef\xff\xff\xff\xff\xff\x7f"
/* Likewise of 131,052, from which a block has a mapping of its own. */
#define MAPPED_SIZE "\xff\x01\x00"
#define SET_EINVAL "\xc7\x00\x16\x00\x00\x00" /* movl $EINVAL, (%rax) */

typedef VEC(struct outlined_call) branch_list;

struct scan {
    struct elf_range targets;
    bool with_jumps;
    size_t most;
};

/* Whatever looks like a call, or a jump, to one of the targets. False if there are too many. */
static bool find_branches(const struct elf_file *file, struct scan scan, branch_list *found)
{
    AUTO_FREE uint8_t *code = mem_alloc(1, SCAN_BYTES);
    struct elf_range text;

    if (!elf_file_section_range(file, ".text", &text))
        return false;
    text.size = MIN(text.size, elf_file_bytes_at(file, text.vaddr));
    for (uint64_t done = 0; done < text.size; done += SCAN_BYTES - BRANCH_BYTES + 1) {
        size_t size = MIN(SCAN_BYTES, text.size - done);

        if (elf_file_read(file, text.vaddr + done, code, size) != size)
            return false;
        for (size_t i = 0; i + BRANCH_BYTES <= size && found->count <= scan.most; i++) {
            int32_t distance;

            if (code[i] != CALL_OPCODE && (code[i] != JUMP_OPCODE || !scan.with_jumps))
                continue;
            memcpy(&distance, code + i + 1, sizeof(distance));

            uint64_t vaddr = text.vaddr + done + i, target = vaddr + BRANCH_BYTES + distance;

            if (target - scan.targets.vaddr < scan.targets.size)
                vec_push(found, (struct outlined_call){vaddr, target});
        }
    }
    return found->count <= scan.most;
}

#define holds_bytes(file, function, bytes) holds(file, function, bytes, sizeof(bytes) - 1)

static bool holds(const struct elf_file *file, const struct elf_symbol *function, const char *bytes,
                  size_t size)
{
    char code[MAX_OUTLINE_BYTES];
    size_t length = elf_file_read(file, function->vaddr, code, MIN(function->size, sizeof(code)));

    return memmem(code, length, bytes, size);
}

/* The function that the one at `vaddr` jumps to. Its size is 0 if there is none. */
static struct elf_symbol inner_function(const struct elf_file *file, uint64_t vaddr,
                                        const char *name)
{
    struct outline outer = {0}, inner = {0};
    bool found = outline_function(file, vaddr, &outer) && outer.jumps_to &&
                 outline_function(file, outer.jumps_to, &inner);

    vec_free(&outer.calls);
    vec_free(&inner.calls);
    return (struct elf_symbol){name, outer.jumps_to, found ? inner.size : 0, .function = true};
}

/* Both take the heap's lock, and both may unmap. */
static bool work_together(const struct elf_file *file, uint64_t allocate, uint64_t release)
{
    struct outline first = {0}, second = {0};
    uint64_t shared = 0;
    bool has_two = false;

    outline_function(file, allocate, &first);
    outline_function(file, release, &second);
    vec_for_each (one, &first.calls) {
        vec_for_each (other, &second.calls) {
            if (one->target && one->target == other->target) {
                has_two |= shared && shared != one->target;
                shared = one->target;
            }
        }
    }
    vec_free(&first.calls);
    vec_free(&second.calls);
    return has_two && allocate != release;
}

struct caller {
    struct elf_symbol function;
    bool frees;
};

static int by_target(const void *left, const void *right)
{
    const struct outlined_call *a = left, *b = right;

    return COMPARE(a->target, b->target);
}

/* It starts at the lowest place that other code goes to, and from which the call can be reached. */
static bool find_caller(const struct elf_file *file, uint64_t call_vaddr, uint64_t inner_free,
                        struct caller *caller)
{
    struct elf_range before = {call_vaddr - MAX_CALLER_BYTES, MAX_CALLER_BYTES};
    branch_list starts = {0};
    bool found = false;

    if (!find_branches(file, (struct scan){before, true, MAX_NEARBY_BRANCHES}, &starts))
        starts.count = 0;
    vec_sort(&starts, by_target);
    for (size_t i = 0, tried = 0; i < starts.count && !found && tried < MAX_CALLER_STARTS; i++) {
        uint64_t start = starts.items[i].target;
        struct outline outline = {0};

        if (i && start == starts.items[i - 1].target)
            continue;
        tried++;
        if (!outline_function(file, start, &outline))
            outline.calls.count = 0;
        *caller = (struct caller){{.vaddr = start, .size = outline.size, .function = true}, false};
        vec_for_each (call, &outline.calls) {
            found |= call->vaddr == call_vaddr;
            caller->frees |= call->target == inner_free;
        }
        vec_free(&outline.calls);
    }
    vec_free(&starts);
    return found;
}

/* False if it is neither, or if there would be two of one. */
static bool name_caller(const struct elf_file *file, struct caller caller,
                        struct stripped_functions *found)
{
    struct elf_symbol *slot = &found->items[caller.frees ? FOUND_REALLOC : FOUND_ALIGNED];
    bool fits = caller.frees ? holds_bytes(file, &caller.function, LARGEST_SIZE)
                             : holds_bytes(file, &caller.function, SET_EINVAL);

    if (!fits || (slot->name && slot->vaddr != caller.function.vaddr))
        return false;
    *slot = caller.function;
    slot->name = caller.frees ? "realloc" : "aligned_alloc";
    return true;
}

bool musl_find_stripped(const struct elf_file *file, uint64_t malloc_vaddr, uint64_t free_vaddr,
                        struct stripped_functions *found)
{
    struct elf_symbol allocate = inner_function(file, malloc_vaddr, "malloc");
    struct elf_symbol release = inner_function(file, free_vaddr, "free");
    branch_list calls = {0};
    struct caller caller;
    bool sure = release.size && holds_bytes(file, &allocate, LARGEST_SIZE) &&
                holds_bytes(file, &allocate, MAPPED_SIZE) &&
                work_together(file, allocate.vaddr, release.vaddr) &&
                find_branches(file, (struct scan){{allocate.vaddr, 1}, false, MAX_CALLS}, &calls);

    vec_for_each (call, &calls)
        sure = sure && find_caller(file, call->vaddr, release.vaddr, &caller) &&
               name_caller(file, caller, found);
    vec_free(&calls);
    found->items[FOUND_MALLOC] = found->items[FOUND_MARKER] = allocate;
    found->items[FOUND_MARKER].name = MUSL_INNER_MALLOC;
    found->items[FOUND_FREE] = release;
    return sure;
}
