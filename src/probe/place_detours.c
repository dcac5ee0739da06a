/* An allocator serves small requests from a fast path that makes no call, and takes large ones
 * elsewhere. So probes on the calls and jumps that leave malloc see every large request, at the
 * price of few of the others. Where it tests the size itself, one probe past that test sees them
 * all, even those that it goes on to serve from a cache. That test may be in a function that it
 * calls, as glibc's is, whose small requests often leave the fast path too. */
#include "placement.h"

#include "nmtbpf/base/table.h"

#define MAX_STEPS 16384
#define MAX_CALLEES 8
#define MAX_DETOURS 16
#define LEAST_SMALL_BYTES 256
#define OPERAND_REGISTERS 16 /* BPF reads no others */
/* Of a function without a size: no fast path is longer. */
#define SUPPOSED_FUNCTION_BYTES 512
#define SUPPOSED_CORE_BYTES 4096 /* glibc's takes 3.7 KB */

struct place {
    struct instruction insn;
    uint8_t holds[MAX_REGISTERS]; /* on every way that leads here */
    uint32_t sized;               /* on any */
    bool is_detour, is_for_large, was_large;
};

struct way {
    uint64_t vaddr;
    uint8_t holds[MAX_REGISTERS];
    uint32_t sized; /* a bit for each register that has the size, padded or rounded */
    struct elf_range function;
    bool has_branched;
    bool has_compared, is_large; /* the size, just now; and it was above what is small */
};

struct detour_search {
    struct decoder *decoder;
    struct table places;  /* by vaddr */
    VEC(struct way) ways; /* the shortest first */
    const struct place *first_for_large;
    struct arena arena;
};

/* NULL if the way adds nothing to what is known of its place. */
static struct place *arrive(struct detour_search *search, struct way *way)
{
    struct place *place = table_get(&search->places, way->vaddr);
    bool changed = !place || (way->is_large && !place->was_large) || (way->sized & ~place->sized);

    if (!place) {
        place = arena_alloc(&search->arena, 1, sizeof(*place));
        memcpy(place->holds, way->holds, sizeof(way->holds));
        table_put(&search->places, way->vaddr, place);
        if (!decode_instruction(search->decoder, way->vaddr, &place->insn))
            place->insn.kind = INSTRUCTION_TRAP;
    }
    place->was_large |= way->is_large;
    place->sized |= way->sized;
    for (size_t reg = 0; reg < MAX_REGISTERS; reg++) {
        changed |= place->holds[reg] && place->holds[reg] != way->holds[reg];
        place->holds[reg] = way->holds[reg] =
            place->holds[reg] == way->holds[reg] ? way->holds[reg] : 0;
    }
    return changed ? place : NULL;
}

static uint32_t follow_size(const struct instruction *insn, uint32_t sized)
{
    bool copies = insn->copied_from != NO_REGISTER && !insn->copies_half;
    uint32_t sources = insn->adjusts | (copies ? 1U << insn->copied_from : 0);

    return sized & sources ? sized | insn->written : sized & ~insn->written;
}

/* It never goes on past a call, which might not return. */
static void go_on(struct detour_search *search, struct place *place, struct way way)
{
    const struct instruction *insn = &place->insn;
    bool stays = insn->target - way.function.vaddr < way.function.size;

    bool had_compared = way.has_compared;

    if (way.is_large && insn->emulated) {
        place->is_for_large = true;
        search->first_for_large = search->first_for_large ?: place;
        return;
    }
    way.has_compared = insn->compared_with >= LEAST_SMALL_BYTES &&
                       insn->compared_with <= DETOUR_BYTES && (way.sized >> insn->compared & 1);
    way.sized = follow_size(insn, way.sized);
    follow_registers(insn, way.holds);
    memset(way.holds + OPERAND_REGISTERS, 0, MAX_REGISTERS - OPERAND_REGISTERS);
    way.vaddr = insn->next;
    if (insn->kind == INSTRUCTION_PLAIN) {
        vec_push(&search->ways, way);
    } else if (insn->kind == INSTRUCTION_BRANCH) {
        way.has_branched = true;
        way.is_large |= had_compared && insn->condition == (CONDITION_ABOVE ^ 1);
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
        struct detour detour = {{slot->key, .emulated = true}, .target = place->insn.target};

        if ((for_large ? place->is_for_large : place->is_detour) && detours->count < MAX_DETOURS &&
            make_cookie(wanted, place->holds, &detour.point.cookie))
            vec_push(detours, detour);
    }
    return detours->count;
}

/* False if the function is too tangled. */
static bool search_from(struct detour_search *search, struct way start, uint8_t size_argument)
{
    size_t steps = 0;

    for (size_t reg = 0; size_argument && reg < OPERAND_REGISTERS; reg++)
        start.sized |= (uint32_t)(start.holds[reg] == size_argument) << reg;
    vec_push(&search->ways, start);
    for (; steps < MIN(search->ways.count, MAX_STEPS); steps++) {
        struct way way = search->ways.items[steps];
        struct place *place = arrive(search, &way);

        if (place)
            go_on(search, place, way);
    }
    return steps < MAX_STEPS;
}

static void release_search(struct detour_search *search)
{
    table_release(&search->places);
    vec_free(&search->ways);
    arena_release(&search->arena);
}

/* What a detour hands to the function that it leads to. */
static struct way way_into(const struct place *detour)
{
    struct way way = {detour->insn.target, .function = {detour->insn.target, SUPPOSED_CORE_BYTES}};

    for (unsigned argument = 1; argument_register(argument) != NO_REGISTER; argument++)
        way.holds[argument_register(argument)] = detour->holds[argument_register(argument)];
    return way;
}

/* Looks in the functions that the request's detours lead to, and in theirs. Only the first test of
 * the size counts, since a large request may pass later ones too. */
static bool place_in_core(const struct detour_search *outer, const struct probe_request *wanted,
                          detour_list *detours)
{
    uint8_t size_argument = wanted->arguments[ALLOC_SIZE];
    struct detour_search searches[MAX_CALLEES + 1] = {*outer};
    struct detour found = {.point.emulated = true, .is_inner = true};
    size_t count = 1;

    for (size_t caller = 0; caller < count && !found.point.vaddr; caller++) {
        table_for_each (slot, &searches[caller].places) {
            const struct place *place = slot->value;
            struct way way = way_into(place);

            if (!place->is_detour || count > MAX_CALLEES || found.point.vaddr ||
                !memchr(way.holds, size_argument, OPERAND_REGISTERS))
                continue;

            struct detour_search *search = &searches[count++];

            search->decoder = outer->decoder;
            if (search_from(search, way, size_argument) && search->first_for_large &&
                make_cookie(wanted, search->first_for_large->holds, &found.point.cookie))
                found.point.vaddr = search->first_for_large->insn.vaddr;
        }
    }
    while (--count)
        release_search(&searches[count]);
    if (found.point.vaddr)
        vec_push(detours, found);
    return found.point.vaddr;
}

void place_detours(struct decoder *decoder, const struct probe_request *request,
                   detour_list *detours)
{
    struct detour_search search = {.decoder = decoder};
    struct way way = {request->vaddr,
                      .function = {request->vaddr, request->size ?: SUPPOSED_FUNCTION_BYTES}};
    struct probe_request wanted = {.op = ALLOC_DETOUR};
    uint8_t size_argument = request->arguments[ALLOC_COUNT] ? 0 : request->arguments[ALLOC_SIZE];

    wanted.arguments[ALLOC_SIZE] = request->arguments[ALLOC_SIZE];
    wanted.arguments[ALLOC_COUNT] = request->arguments[ALLOC_COUNT];
    hold_arguments(way.holds);
    if (search_from(&search, way, size_argument) && !list_places(&search, &wanted, true, detours) &&
        !(size_argument && !request->arguments[ALLOC_OLD] &&
          place_in_core(&search, &wanted, detours)))
        list_places(&search, &wanted, false, detours);
    release_search(&search);
}
