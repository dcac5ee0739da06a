/* An allocator serves small requests from a fast path that makes no call, and takes large ones
 * elsewhere. So probes on the calls and jumps that leave malloc see every large request, at the
 * price of few of the others. Where it tests the size itself, one probe past that test sees them
 * all, even those that it goes on to serve from a cache. */
#include "placement.h"

#include "nmtbpf/base/table.h"

#define MAX_STEPS 4096
#define MAX_DETOURS 16
#define LEAST_SMALL_BYTES 256
#define OPERAND_REGISTERS 16 /* BPF reads no others */
/* Of a function without a size: no fast path is longer. */
#define SUPPOSED_FUNCTION_BYTES 512

struct place {
    struct instruction insn;
    uint8_t holds[MAX_REGISTERS]; /* on every way that leads here */
    bool is_detour, is_for_large, was_large;
};

struct way {
    uint64_t vaddr;
    uint8_t holds[MAX_REGISTERS];
    struct elf_range function;
    bool has_branched;
    bool has_compared, is_large; /* the size, just now; and it was above what is small */
    uint8_t size_argument;
};

struct detour_search {
    struct decoder *decoder;
    struct table places; /* by vaddr */
    VEC(struct way) ways;
    struct arena arena;
};

/* NULL if the way adds nothing to what is known of its place. */
static struct place *arrive(struct detour_search *search, struct way *way)
{
    struct place *place = table_get(&search->places, way->vaddr);
    bool changed = !place || (way->is_large && !place->was_large);

    if (!place) {
        place = arena_alloc(&search->arena, 1, sizeof(*place));
        memcpy(place->holds, way->holds, sizeof(way->holds));
        table_put(&search->places, way->vaddr, place);
        if (!decode(search->decoder, way->vaddr, &place->insn))
            place->insn.kind = INSTRUCTION_TRAP;
    }
    place->was_large |= way->is_large;
    for (size_t reg = 0; reg < MAX_REGISTERS; reg++) {
        changed |= place->holds[reg] && place->holds[reg] != way->holds[reg];
        place->holds[reg] = way->holds[reg] =
            place->holds[reg] == way->holds[reg] ? way->holds[reg] : 0;
    }
    return changed ? place : NULL;
}

/* It never goes on past a call, which might not return. */
static void go_on(struct detour_search *search, struct place *place, struct way way)
{
    const struct instruction *insn = &place->insn;
    bool stays = insn->target - way.function.vaddr < way.function.size;

    bool had_compared = way.has_compared;

    if (way.is_large && insn->emulated) {
        place->is_for_large = true;
        return;
    }
    way.has_compared = insn->compared_with >= LEAST_SMALL_BYTES &&
                       insn->compared_with <= DETOUR_BYTES && way.size_argument &&
                       way.holds[insn->compared] == way.size_argument;
    follow_registers(insn, way.holds);
    memset(way.holds + OPERAND_REGISTERS, 0, MAX_REGISTERS - OPERAND_REGISTERS);
    way.vaddr = insn->next;
    if (insn->kind == INSTRUCTION_PLAIN) {
        vec_push(&search->ways, way);
    } else if (insn->kind == INSTRUCTION_BRANCH) {
        way.has_branched = true;
        vec_push(&search->ways, way);
        way.vaddr = insn->target;
        way.is_large = had_compared && insn->condition == CONDITION_ABOVE;
        if (stays)
            vec_push(&search->ways, way);
    } else if (insn->kind == INSTRUCTION_JUMP && (stays || !way.has_branched)) {
        way.vaddr = insn->target;
        if (!stays)
            way.function = (struct elf_range){insn->target, SUPPOSED_FUNCTION_BYTES};
        vec_push(&search->ways, way);
    } else {
        place->is_detour =
            insn->emulated && (insn->kind == INSTRUCTION_CALL || insn->kind == INSTRUCTION_JUMP);
    }
}

static size_t list_places(const struct detour_search *search, const struct probe_request *wanted,
                          bool for_large, detour_list *detours)
{
    table_for_each (slot, &search->places) {
        const struct place *place = slot->value;
        struct detour detour = {{slot->key, .emulated = true}, place->insn.target};

        if ((for_large ? place->is_for_large : place->is_detour) && detours->count < MAX_DETOURS &&
            make_cookie(wanted, place->holds, &detour.point.cookie))
            vec_push(detours, detour);
    }
    return detours->count;
}

void place_detours(struct decoder *decoder, const struct probe_request *request,
                   detour_list *detours)
{
    struct detour_search search = {.decoder = decoder};
    struct way way = {request->vaddr,
                      .function = {request->vaddr, request->size ?: SUPPOSED_FUNCTION_BYTES}};
    struct probe_request wanted = {.op = ALLOC_DETOUR};
    int steps = 0;

    way.size_argument = request->arguments[ALLOC_COUNT] ? 0 : request->arguments[ALLOC_SIZE];
    wanted.arguments[ALLOC_SIZE] = request->arguments[ALLOC_SIZE];
    wanted.arguments[ALLOC_COUNT] = request->arguments[ALLOC_COUNT];
    hold_arguments(way.holds);
    vec_push(&search.ways, way);
    for (; search.ways.count && steps < MAX_STEPS; steps++) {
        way = search.ways.items[--search.ways.count];

        struct place *place = arrive(&search, &way);

        if (place)
            go_on(&search, place, way);
    }
    if (steps < MAX_STEPS && !list_places(&search, &wanted, true, detours))
        list_places(&search, &wanted, false, detours);
    table_release(&search.places);
    vec_free(&search.ways);
    arena_release(&search.arena);
}
