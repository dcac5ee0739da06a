/* The shape is three moves, with little else between them, and a branch on what the list has left:
 *
 *     mov 8(pool), block;  mov (block), next;  mov next, 8(pool);  test next, next;  je
 *
 * The bytes only suggest a place. A probe goes there once decoding has led to it from a row of the
 * unwind table, which always begins an instruction. Another list of that shape does no harm: BPF
 * checks that the block lies in the pool. */
#include "nmtbpf/probe/pool_takes.h"

#include "placement.h"

#define LOAD 0x8b
#define STORE 0x89
#define HEAD_OFFSET 8
#define STACK_POINTER 4
#define MAX_GAP_BYTES 16 /* between the starts of two of the moves */
#define MAX_INSTRUCTIONS 12
#define MAX_TEXT_BYTES (256 << 20)
#define MAX_PLACES 1024
#define PADDING 256

/* Of a word, to or from `displacement(base)`. Registers are numbered as instructions have them. */
struct move {
    int reg, base, displacement;
};

static bool read_move(const uint8_t *at, uint8_t opcode, struct move *move)
{
    if ((at[0] & 0xfa) != 0x48 || at[1] != opcode)
        return false;

    unsigned mode = at[2] >> 6, base = at[2] & 7;
    bool has_index_byte = base == STACK_POINTER;

    *move = (struct move){(at[0] & 4) << 1 | (at[2] >> 3 & 7), (at[0] & 1) << 3 | (int)base,
                          mode ? (int8_t)at[3 + has_index_byte] : 0};
    return (mode == 1 || (mode == 0 && base != 5)) && (!has_index_byte || at[3] == 0x24);
}

/* The next move that has the base and the displacement of `move`, whose register it sets. */
static const uint8_t *find_move(const uint8_t *from, uint8_t opcode, struct move *move)
{
    struct move found;

    for (const uint8_t *at = from + 1; at <= from + MAX_GAP_BYTES; at++) {
        if (read_move(at, opcode, &found) && found.base == move->base &&
            found.displacement == move->displacement) {
            *move = found;
            return at;
        }
    }
    return NULL;
}

/* Returns where its store is, or NULL. */
static const uint8_t *match_pop(const uint8_t *at, struct move *head)
{
    if (!read_move(at, LOAD, head) || head->displacement != HEAD_OFFSET ||
        head->base == STACK_POINTER || head->base == head->reg)
        return NULL;

    struct move next = {.base = head->reg}, store = *head;

    at = find_move(at, LOAD, &next);
    at = at ? find_move(at, STORE, &store) : NULL;
    return store.reg == next.reg ? at : NULL;
}

struct search {
    struct decoder *decoder;
    struct unwind_table unwind;
    size_t row;
    uint64_t decoded_to;
};

/* Decodes up to `vaddr`, or just past it if no instruction begins there. */
static bool decode_to(struct search *search, uint64_t vaddr)
{
    const struct unwind_row *rows = search->unwind.rows.items;
    struct instruction insn;

    for (; search->row < search->unwind.rows.count && rows[search->row].vaddr <= vaddr;
         search->row++)
        search->decoded_to = rows[search->row].kind == UNWIND_NONE ? 0 : rows[search->row].vaddr;
    for (; search->decoded_to < vaddr; search->decoded_to = insn.next) {
        if (!search->decoded_to || !decode_instruction(search->decoder, search->decoded_to, &insn))
            return false;
    }
    return true;
}

enum placing {
    PLACED,
    NOT_NEEDED, /* it counts no block, as when it begins a new pool, or is some other list */
    MISSED,
};

/* What a register holds, numbered as a request's arguments. */
enum held {
    HELD_POOL = 1,
    HELD_BLOCK,
    HELD_FRAME,
};

/* `spilled_at` counts up from the stack pointer or, if it is negative, down from the frame's. */
static bool make_point(const uint8_t *holds, int64_t spilled_at, struct probe_point *point)
{
    struct probe_request wanted = {.op = ALLOC_OBJECT, .arguments[ALLOC_OLD] = HELD_POOL};
    uint64_t words = 0;

    if (memchr(holds, HELD_BLOCK, MAX_REGISTERS)) {
        wanted.arguments[ALLOC_OUT] = HELD_BLOCK;
    } else {
        wanted.arguments[ALLOC_SIZE] = spilled_at < 0 ? HELD_FRAME : 0;
        words = spilled_at % 8 ? UINT64_MAX : (uint64_t)llabs(spilled_at) / 8;
    }
    if (words > COOKIE_MAX_FRAME_WORDS || !make_cookie(&wanted, holds, &point->cookie))
        return false;
    point->cookie |= words << COOKIE_FRAME_SHIFT;
    return true;
}

/* `code` is at point->vaddr, which moves on to the branch. By then the block may be left only in
 * another register, or on the stack. */
static enum placing find_branch(const struct search *search, const uint8_t *code,
                                const uint8_t *store, struct move head, struct probe_point *point)
{
    /* Each register's word of pt_regs. */
    static const int words[] = {10, 11, 12, 5, 15, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0};
    uint8_t holds[MAX_REGISTERS] = {0};
    int64_t spilled_at = 1; /* nowhere */
    bool counts = false;
    struct instruction insn;
    struct move move;

    if (!decode_instruction(search->decoder, point->vaddr, &insn))
        return MISSED;
    holds[frame_register()] = HELD_FRAME;
    holds[words[head.base]] = HELD_POOL;
    holds[words[head.reg]] = HELD_BLOCK;
    for (int i = 0; i < MAX_INSTRUCTIONS && decode_instruction(search->decoder, insn.next, &insn);
         i++) {
        const uint8_t *at = code + (insn.vaddr - point->vaddr);

        if (insn.emulated && at > store) {
            point->vaddr = insn.vaddr;
            return make_point(holds, spilled_at, point) ? PLACED : counts ? MISSED : NOT_NEEDED;
        }
        if (insn.kind != INSTRUCTION_PLAIN || insn.stack_change)
            break;
        counts |= insn.stores && at < store;
        if (insn.stack_use == STACK_SPILL && holds[insn.store_from] == HELD_BLOCK)
            spilled_at = insn.stack_offset;
        else if (read_move(at, STORE, &move) && holds[words[move.base]] == HELD_FRAME &&
                 holds[words[move.reg]] == HELD_BLOCK && move.displacement < 0)
            spilled_at = move.displacement;
        follow_registers(&insn, holds);
    }
    return counts ? MISSED : NOT_NEEDED;
}

/* False unless all are placed: what one that is missed takes would count for its last taker. */
static bool find_pops(struct search *search, struct elf_file *file, const uint8_t *text,
                      struct elf_range range, struct probe_group *group)
{
    for (uint64_t i = 0; i < range.size && group->offsets.count <= MAX_PLACES; i++) {
        struct move head;
        struct probe_point point = {.vaddr = range.vaddr + i};
        uint64_t offset;
        const uint8_t *store = match_pop(text + i, &head);

        if (store && !decode_to(search, range.vaddr + i))
            return false;
        if (!store || search->decoded_to != range.vaddr + i)
            continue;

        enum placing placing = find_branch(search, text + i, store, head, &point);

        if (placing == MISSED)
            return false;
        if (placing == PLACED && elf_file_offset_of(file, point.vaddr, &offset)) {
            vec_push(&group->offsets, offset);
            vec_push(&group->cookies, point.cookie);
        }
    }
    return group->offsets.count <= MAX_PLACES;
}

void pool_takes_plan(struct elf_file *file, struct probe_plan *plan)
{
    struct elf_range range;

    if (!elf_file_section_range(file, ".text", &range) || range.size > MAX_TEXT_BYTES)
        return;

    AUTO_FREE uint8_t *text = mem_alloc(range.size + PADDING, 1);
    struct search search = {.decoder = decoder_create(file)};

    unwind_table_build(file, &search.unwind);
    vec_push(&plan->groups, (struct probe_group){.family = ALLOC_FAMILY, .kind = PROBE_ENTRY});
    if (!search.decoder || elf_file_read(file, range.vaddr, text, range.size) != range.size ||
        !find_pops(&search, file, text, range, plan->groups.items) ||
        !plan->groups.items->offsets.count)
        probe_plan_release(plan);
    vec_free(&search.unwind.rows);
    decoder_destroy(search.decoder);
}
