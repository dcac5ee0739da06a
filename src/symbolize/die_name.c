#include "die_name.h"

#include "nmtbpf/base/util.h"

#include <dwarf.h>

#define MAX_REFERENCES 8
#define MAX_NESTING 32
#define MAX_SIBLINGS 100000

void die_follow(Dwarf_Die *die, unsigned attribute_name)
{
    Dwarf_Attribute attribute;
    Dwarf_Die next;

    for (int i = 0; i < MAX_REFERENCES; i++) {
        if (!dwarf_formref_die(dwarf_attr(die, attribute_name, &attribute), &next))
            return;
        *die = next;
    }
}

static const char *text_of(Dwarf_Die *die, unsigned attribute_name)
{
    Dwarf_Attribute attribute;

    return dwarf_formstring(dwarf_attr_integrate(die, attribute_name, &attribute));
}

/* Moves `scope` to its child that is `wanted` or holds it. Entries do not know their parents. */
static bool descend(Dwarf_Die *scope, const Dwarf_Die *wanted)
{
    Dwarf_Die next;
    bool found = false;
    int rc = dwarf_child(scope, &next);

    for (int i = 0; i < MAX_SIBLINGS && rc == 0; i++, rc = dwarf_siblingof(scope, &next)) {
        if (next.addr > wanted->addr)
            return found;
        *scope = next;
        found = true;
    }
    return found && rc == 1;
}

static const char *scope_name(Dwarf_Die *scope)
{
    const char *name = text_of(scope, DW_AT_name);

    if (name || dwarf_tag(scope) == DW_TAG_lexical_block)
        return name;
    return dwarf_tag(scope) == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed type}";
}

static void append(char *text, const char *more)
{
    strncat(text, more, MAX_NAME_BYTES - 1 - strlen(text));
}

/* Writes "outer::inner::" for the namespaces, classes and functions around a declaration. */
static void qualify(Dwarf_Die declaration, char *text)
{
    Dwarf_Die scope;

    die_follow(&declaration, DW_AT_specification);
    if (!dwarf_diecu(&declaration, &scope, NULL, NULL))
        return;
    for (int i = 0; i < MAX_NESTING && descend(&scope, &declaration); i++) {
        if (scope.addr == declaration.addr)
            return;

        const char *name = scope_name(&scope);

        if (name) {
            append(text, name);
            append(text, "::");
        }
    }
    text[0] = '\0';
}

const char *die_name(Dwarf_Die *die, struct demangler *demangler)
{
    const char *symbol = text_of(die, DW_AT_linkage_name), *name = text_of(die, DW_AT_name);
    char text[MAX_NAME_BYTES] = "";

    if (!symbol)
        symbol = text_of(die, DW_AT_MIPS_linkage_name);
    if (symbol && symbol[0])
        return demangle(demangler, symbol);
    if (!name || !name[0])
        return NULL;
    /* Compilers give no symbol to a function that other files cannot call. */
    qualify(*die, text);
    append(text, name);
    return demangle(demangler, text);
}
