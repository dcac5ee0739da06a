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
#define PADDING 64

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
                          mode ? at[3 + has_index_byte] : 0};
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
    return store.reg == next.reg && next.reg != head->reg ? at : NULL;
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
        if (!search->decoded_to || !decode(search->decoder, search->decoded_to, &insn))
            return false;
    }
    return true;
}

/* The branch, if both registers last until then. */
static bool find_branch(const struct search *search, uint64_t vaddr, uint64_t store,
                        struct move head, struct probe_point *point)
{
    static const int words[] = {10, 11, 12, 5, 15, 4, 13, 14,
                                9,  8,  7,  6, 3,  2, 1,  0}; /* of pt_regs */
    struct instruction insn;

    for (int i = 0; i < MAX_INSTRUCTIONS && decode(search->decoder, vaddr, &insn); i++) {
        if (insn.emulated && vaddr > store) {
            *point = (struct probe_point){
                vaddr, .cookie = ALLOC_OBJECT | cookie_operand(ALLOC_OLD, words[head.base]) |
                                 cookie_operand(ALLOC_OUT, words[head.reg])};
            return true;
        }
        if (insn.kind != INSTRUCTION_PLAIN ||
            (i && insn.written & (1U << words[head.base] | 1U << words[head.reg])))
            break;
        vaddr = insn.next;
    }
    return false;
}

/* False if code that has the shape cannot be decoded. One without a branch begins a new pool. */
static bool find_pops(struct search *search, struct elf_file *file, const uint8_t *text,
                      struct elf_range range, struct probe_group *group)
{
    for (uint64_t i = 0; i < range.size && group->offsets.count <= MAX_PLACES; i++) {
        struct move head;
        struct probe_point point;
        uint64_t offset;
        const uint8_t *store = match_pop(text + i, &head);

        if (store && !decode_to(search, range.vaddr + i))
            return false;
        if (store && search->decoded_to == range.vaddr + i &&
            find_branch(search, range.vaddr + i, range.vaddr + (store - text), head, &point) &&
            elf_file_offset_of(file, point.vaddr, &offset)) {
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
