/* A data_type is the address of its DIE, past any typedef. */
#include "data_index.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/base/util.h"

#include <dwarf.h>

#define MAX_TREE_DEPTH 64
#define MAX_NESTING 64
#define MAX_MEMBERS 65536

/* In the table of structures, for a name that several have. */
#define AMBIGUOUS ((void *)1)

#define for_each_child(child, parent)                                                              \
    for (int rc_ = dwarf_child(parent, child), left_ = MAX_MEMBERS; rc_ == 0 && left_--;           \
         rc_ = dwarf_siblingof(child, child))

bool die_is_structure(Dwarf_Die *die)
{
    return dwarf_tag(die) == DW_TAG_structure_type || dwarf_tag(die) == DW_TAG_class_type;
}

bool data_index_die(const struct data_index *index, const struct data_type *type, Dwarf_Die *die)
{
    return type && dwarf_die_addr_die(index->image.dwarf, (void *)type, die);
}

static bool follow_type(Dwarf_Die *die, Dwarf_Die *type)
{
    Dwarf_Attribute attribute;

    return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type) &&
           dwarf_peel_type(type, type) == 0;
}

static void add_variable(struct data_index *index, Dwarf_Die *die)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *steps;
    size_t count;
    Dwarf_Die type;

    /* Locals have lists or registers, which are not worth decoding. */
    if (!dwarf_attr(die, DW_AT_location, &attribute) ||
        dwarf_whatform(&attribute) != DW_FORM_exprloc ||
        dwarf_getlocation(&attribute, &steps, &count) || !count || !follow_type(die, &type))
        return;

    Dwarf_Addr address = steps->number;
    unsigned last = steps[count - 1].atom;

    if (last == DW_OP_addrx && (dwarf_getlocation_attr(&attribute, steps, &attribute) ||
                                dwarf_formaddr(&attribute, &address)))
        return;
    if (count == 1 && (last == DW_OP_addr || last == DW_OP_addrx))
        table_put(&index->variables, address, type.addr);
    else if (count == 2 && (last == DW_OP_form_tls_address || last == DW_OP_GNU_push_tls_address))
        table_put(&index->variables, ~address, type.addr);
}

static void add_structure(struct data_index *index, Dwarf_Die *die)
{
    const char *name = dwarf_diename(die);

    if (!name || dwarf_bytesize(die) < 0)
        return;

    uint64_t key = hash_text(0, name);
    void *known = table_get(&index->structures, key);
    Dwarf_Die other;

    if (!known)
        table_put(&index->structures, key, die->addr);
    else if (known != AMBIGUOUS && data_index_die(index, known, &other) &&
             dwarf_bytesize(&other) != dwarf_bytesize(die))
        table_put(&index->structures, key, AMBIGUOUS);
}

/* `reached` only rises, since a damaged tree may lead backwards. */
static void add_children(struct data_index *index, Dwarf_Die *parent, const void **reached,
                         unsigned depth)
{
    Dwarf_Die die;

    for (int rc = dwarf_child(parent, &die); rc == 0 && (const void *)die.addr > *reached;
         rc = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);
        bool is_scope = die_is_structure(&die) || tag == DW_TAG_namespace ||
                        tag == DW_TAG_lexical_block ||
                        (tag == DW_TAG_subprogram && !dwarf_hasattr(&die, DW_AT_declaration));

        *reached = die.addr;
        if (tag == DW_TAG_variable)
            add_variable(index, &die);
        if (die_is_structure(&die))
            add_structure(index, &die);
        if (is_scope && depth < MAX_TREE_DEPTH)
            add_children(index, &die, reached, depth + 1);
    }
}

static void add_units(struct data_index *index, Dwarf *dwarf)
{
    size_t header_size;

    for (Dwarf_Off offset = 0, next;
         dwarf && dwarf_nextcu(dwarf, offset, &next, &header_size, NULL, NULL, NULL) == 0 &&
         next > offset;
         offset = next) {
        Dwarf_Die root;

        if (dwarf_offdie(dwarf, offset + header_size, &root))
            add_children(index, &root, &(const void *){root.addr}, 0);
    }
}

void data_index_load(struct data_index *index, const struct elf_file *source,
                     const struct elf_file *shared)
{
    index->image = dwarf_image_load(source);
    if (!index->image.dwarf)
        return;
    index->shared = dwarf_image_load(shared);
    if (index->shared.dwarf)
        dwarf_setalt(index->image.dwarf, index->shared.dwarf);
    add_units(index, index->image.dwarf);
    add_units(index, index->shared.dwarf);
}

void data_index_release(struct data_index *index)
{
    table_release(&index->variables);
    table_release(&index->structures);
    dwarf_image_release(&index->image);
    dwarf_image_release(&index->shared);
}

const struct data_type *data_index_structure(const struct data_index *index, const char *name)
{
    void *found = name ? table_get(&index->structures, hash_text(0, name)) : NULL;

    return found == AMBIGUOUS ? NULL : found;
}

/* A unit that only points to a structure may only declare it. */
static const struct data_type *defined_type_of(const struct data_index *index, Dwarf_Die *die)
{
    Dwarf_Die type;

    if (!follow_type(die, &type))
        return NULL;
    return dwarf_hasattr(&type, DW_AT_declaration)
               ? data_index_structure(index, dwarf_diename(&type))
               : type.addr;
}

static bool is_library_name(const char *name)
{
    return name && (starts_with(name, "_M_") || starts_with(name, "__"));
}

bool die_is_library_type(Dwarf_Die *die)
{
    const char *name = dwarf_diename(die);
    Dwarf_Die child;

    if (name && name[0] == '_' && (name[1] == '_' || strchr(name, '<')))
        return true;
    for_each_child (&child, die) {
        if (is_library_name(dwarf_diename(&child)))
            return true;
    }
    return false;
}

/* The last member or base that starts by `*offset`, which it makes relative to that. Sizes would
 * not do: a unit may only declare a member's type. */
static bool enter_member(Dwarf_Die *structure, uint64_t *offset, Dwarf_Die *member,
                         Dwarf_Die *value_type)
{
    Dwarf_Word best = 0, start;
    Dwarf_Attribute attribute;
    Dwarf_Die child, type;
    bool found = false;

    for_each_child (&child, structure) {
        int tag = dwarf_tag(&child);

        if (tag == DW_TAG_typedef && !value_type->addr &&
            strcmp(dwarf_diename(&child) ?: "", "value_type") == 0)
            *value_type = child;
        if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) ||
            dwarf_formudata(dwarf_attr(&child, DW_AT_data_member_location, &attribute), &start) ||
            start > *offset || start < best)
            continue;
        /* An empty base takes no room. */
        if (follow_type(&child, &type) && dwarf_bytesize(&type) == 1)
            continue;
        *member = child, best = start, found = true;
    }
    *offset -= best;
    return found;
}

static void append(struct data_member *member, const char *before, const char *name)
{
    size_t length = strlen(member->path);

    snprintf(member->path + length, sizeof(member->path) - length, "%s.%s", before, name);
    text_clean(member->path);
}

struct data_member data_index_member(const struct data_index *index, const struct data_type *type,
                                     uint64_t offset)
{
    struct data_member result = {0};
    Dwarf_Die die, member, value_type = {0};
    const char *subscript = "";

    for (int i = 0; i < MAX_NESTING && data_index_die(index, type, &die); i++) {
        int tag = dwarf_tag(&die);
        Dwarf_Word size;

        if (tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type) {
            result.pointee = offset ? NULL : defined_type_of(index, &die);
            break;
        }
        if (tag == DW_TAG_array_type) {
            type = defined_type_of(index, &die);
            if (!data_index_die(index, type, &die) || dwarf_aggregate_size(&die, &size) || !size)
                break;
            offset %= size;
            subscript = "[]";
            continue;
        }
        if (!die_is_structure(&die) || !enter_member(&die, &offset, &member, &value_type))
            break;

        const char *name = dwarf_diename(&member);

        if (name && !is_library_name(name)) {
            append(&result, subscript, name);
            subscript = "";
            value_type.addr = NULL;
        }
        type = defined_type_of(index, &member);
    }
    result.element = value_type.addr ? defined_type_of(index, &value_type) : NULL;
    return result;
}
