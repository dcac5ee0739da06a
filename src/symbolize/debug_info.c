/* libdw's own search for the scopes at an address walks the whole compilation unit every time.
 * Here a unit is walked once, when it is first needed, into a sorted list. */
#include "debug_info.h"

#include "die_name.h"
#include "dwarf_image.h"
#include "nmtbpf/base/search.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/vec.h"

#include <dwarf.h>

#define NO_PARENT UINT32_MAX
#define MAX_TREE_DEPTH 256

struct scope_list {
    VEC(struct scope) scopes; /* by start; one that lies in another follows it */
};

struct unit {
    Dwarf_Die root;
    bool indexed;
    struct scope_list list;
};

struct unit_range {
    uint64_t start, end;
    size_t unit;
};

struct debug_info {
    const struct elf_file *file;
    struct dwarf_image image, shared;
    VEC(struct unit) units;
    VEC(struct unit_range) ranges; /* by start */
    /* Any number of DIEs may share one long list of ranges, so the total is limited. */
    size_t ranges_left;
    struct table names; /* by the DIE that defines the function */
    struct string_pool strings;
};

/* The DIE's next range of real code. The linker leaves discarded functions at address 0 or 1. */
static bool next_range(struct debug_info *info, Dwarf_Die *die, ptrdiff_t *position,
                       Dwarf_Addr *base, struct scope *scope)
{
    while (info->ranges_left &&
           (*position = dwarf_ranges(die, *position, base, &scope->start, &scope->end)) > 0) {
        info->ranges_left--;
        if (scope->start > 1 && scope->start < scope->end &&
            elf_file_is_code(info->file, scope->start))
            return true;
    }
    return false;
}

static int unit_ranges_by_start(const void *left, const void *right)
{
    const struct unit_range *a = left, *b = right;

    return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(b->unit, a->unit);
}

static void list_units(struct debug_info *info)
{
    Dwarf *dwarf = info->image.dwarf;
    size_t header_size;

    for (Dwarf_Off offset = 0, next;
         dwarf_nextcu(dwarf, offset, &next, &header_size, NULL, NULL, NULL) == 0 && next > offset;
         offset = next) {
        struct unit unit = {0};
        struct scope range;
        ptrdiff_t position = 0;
        Dwarf_Addr base;
        size_t before = info->ranges.count;

        if (!dwarf_offdie(dwarf, offset + header_size, &unit.root))
            continue;
        while (next_range(info, &unit.root, &position, &base, &range))
            vec_push(&info->ranges, (struct unit_range){range.start, range.end, info->units.count});
        if (info->ranges.count > before)
            vec_push(&info->units, unit);
    }
    vec_sort(&info->ranges, unit_ranges_by_start);
}

struct debug_info *debug_info_open(const struct elf_file *file, const struct elf_file *source,
                                   const struct elf_file *shared)
{
    struct dwarf_image image = dwarf_image_load(source);

    if (!image.dwarf)
        return NULL;

    struct debug_info *info = mem_alloc(1, sizeof(*info));

    info->file = file;
    info->image = image;
    info->shared = dwarf_image_load(shared);
    info->ranges_left = image.size;
    if (info->shared.dwarf)
        dwarf_setalt(image.dwarf, info->shared.dwarf);
    list_units(info);
    return info;
}

void debug_info_close(struct debug_info *info)
{
    if (!info)
        return;
    vec_for_each (unit, &info->units)
        vec_free(&unit->list.scopes);
    vec_free(&info->units);
    vec_free(&info->ranges);
    table_release(&info->names);
    pool_release(&info->strings);
    dwarf_image_release(&info->image);
    dwarf_image_release(&info->shared);
    free(info);
}

struct walk {
    struct debug_info *info;
    struct scope_list *list;
    const void *reached; /* a damaged tree may lead backwards */
};

static bool add_scopes(struct walk *walk, Dwarf_Die *die, uint32_t depth)
{
    struct scope scope = {.entry = dwarf_dieoffset(die), .depth = depth};
    size_t before = walk->list->scopes.count;
    ptrdiff_t position = 0;
    Dwarf_Addr base;

    while (next_range(walk->info, die, &position, &base, &scope))
        vec_push(&walk->list->scopes, scope);
    return walk->list->scopes.count > before;
}

/* `depth` is what a call inlined here would have; 0 outside any function that has code. */
static void walk_children(struct walk *walk, Dwarf_Die *parent, uint32_t depth, unsigned level)
{
    Dwarf_Die die;

    if (level > MAX_TREE_DEPTH)
        return;
    for (int rc = dwarf_child(parent, &die); rc == 0 && (const void *)die.addr > walk->reached;
         rc = dwarf_siblingof(&die, &die)) {
        walk->reached = die.addr;
        switch (dwarf_tag(&die)) {
        case DW_TAG_subprogram:
            walk_children(walk, &die, add_scopes(walk, &die, 0) ? 1 : 0, level + 1);
            break;
        case DW_TAG_inlined_subroutine:
            if (depth && add_scopes(walk, &die, depth))
                walk_children(walk, &die, depth + 1, level + 1);
            break;
        case DW_TAG_lexical_block:
        case DW_TAG_try_block:
        case DW_TAG_catch_block:
        case DW_TAG_namespace:
        case DW_TAG_module:
        case DW_TAG_class_type:
        case DW_TAG_structure_type:
        case DW_TAG_union_type:
        case DW_TAG_enumeration_type:
            walk_children(walk, &die, depth, level + 1);
            break;
        default:
            break;
        }
    }
}

static int outermost_first(const void *left, const void *right)
{
    const struct scope *a = left, *b = right;

    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    return a->depth != b->depth ? COMPARE(a->depth, b->depth) : COMPARE(a->entry, b->entry);
}

static void list_scopes(struct debug_info *info, struct unit *unit, struct scope_list *list)
{
    struct walk walk = {info, list, unit->root.addr};

    walk_children(&walk, &unit->root, 0, 0);
    vec_sort(&list->scopes, outermost_first);

    struct scope *scopes = list->scopes.items;

    for (size_t i = 0; i < list->scopes.count; i++) {
        uint32_t parent = i ? i - 1 : NO_PARENT;

        while (parent != NO_PARENT &&
               (scopes[parent].end <= scopes[i].start || scopes[parent].depth >= scopes[i].depth))
            parent = scopes[parent].parent;
        scopes[i].parent = parent;
    }
}

static struct unit *find_unit(struct debug_info *info, uint64_t vaddr)
{
    const struct unit_range *ranges = info->ranges.items;
    size_t after = count_starts_up_to(ranges, info->ranges.count, sizeof(*ranges), vaddr);

    if (after == 0 || vaddr >= ranges[after - 1].end)
        return NULL;

    struct unit *unit = &info->units.items[ranges[after - 1].unit];

    if (!unit->indexed)
        list_scopes(info, unit, &unit->list);
    unit->indexed = true;
    return unit;
}

static struct source_place place_of_code(struct unit *unit, uint64_t vaddr)
{
    Dwarf_Line *line = dwarf_getsrc_die(&unit->root, vaddr);
    int number = 0;

    if (!line || dwarf_lineno(line, &number) != 0)
        return (struct source_place){0};
    return (struct source_place){.file = dwarf_linesrc(line, NULL, NULL), .line = MAX(number, 0)};
}

static struct source_place place_of_call(struct debug_info *info, struct unit *unit, uint64_t entry)
{
    struct source_place place = {0};
    Dwarf_Attribute attribute;
    Dwarf_Word file, line;
    Dwarf_Files *files;
    Dwarf_Die call;

    if (!dwarf_offdie(info->image.dwarf, entry, &call))
        return place;
    if (dwarf_formudata(dwarf_attr(&call, DW_AT_call_file, &attribute), &file) == 0 &&
        dwarf_getsrcfiles(&unit->root, &files, NULL) == 0)
        place.file = dwarf_filesrc(files, file, NULL, NULL);
    if (dwarf_formudata(dwarf_attr(&call, DW_AT_call_line, &attribute), &line) == 0)
        place.line = line;
    return place;
}

size_t debug_info_find(struct debug_info *info, uint64_t vaddr,
                       struct source_place places[MAX_INLINE_DEPTH])
{
    struct unit *unit = find_unit(info, vaddr);

    if (!unit)
        return 0;

    const struct scope *scopes = unit->list.scopes.items;
    size_t after = count_starts_up_to(scopes, unit->list.scopes.count, sizeof(*scopes), vaddr);
    struct source_place place = place_of_code(unit, vaddr);
    size_t count = 0;

    for (uint32_t i = after ? after - 1 : NO_PARENT; i != NO_PARENT; i = scopes[i].parent) {
        if (vaddr >= scopes[i].end)
            continue;
        place.entry = scopes[i].entry;
        /* Of too many, the innermost are kept, and the function that holds them all. */
        count -= count == MAX_INLINE_DEPTH;
        places[count++] = place;
        if (scopes[i].depth == 0)
            return count;
        place = place_of_call(info, unit, scopes[i].entry);
    }
    places[0] = place_of_code(unit, vaddr);
    return 1;
}

void debug_info_for_each_scope(struct debug_info *info,
                               void (*visit)(const struct scope *scope, void *context),
                               void *context)
{
    size_t ranges_left = info->ranges_left;

    /* The lists are not kept: few of them will ever be searched. */
    info->ranges_left = info->image.size;
    vec_for_each (unit, &info->units) {
        struct scope_list list = {0};

        list_scopes(info, unit, &list);
        vec_for_each (scope, &list.scopes)
            visit(scope, context);
        vec_free(&list.scopes);
    }
    info->ranges_left = ranges_left;
}

const char *debug_info_name(struct debug_info *info, uint64_t entry, struct demangler *demangler)
{
    Dwarf_Die die;

    if (!entry || !dwarf_offdie(info->image.dwarf, entry, &die))
        return NULL;
    die_follow(&die, DW_AT_abstract_origin);

    const char *name = table_get(&info->names, (uintptr_t)die.addr);

    if (!name) {
        name = pool_intern(&info->strings, die_name(&die, demangler));
        if (name)
            table_put(&info->names, (uintptr_t)die.addr, (void *)name);
    }
    return name;
}
