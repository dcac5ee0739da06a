#include "objects.h"

#include <inttypes.h>

/* Bounds on what is read of one object. */
#define MAX_VARIABLES 4096
#define MAX_SLOTS 1024
#define MAX_BASES 64
#define MAX_KEY_BYTES 64

/* PyMemberDef */
#define MEMBER_BYTES 40
#define MEMBER_KIND 8
#define MEMBER_OFFSET 16
#define MEMBER_OBJECT 6
#define MEMBER_OBJECT_EX 16

#define CODE_NAMES 80 /* from 3.11; before that in three parts */
#define CODE_LOCAL_NAMES 56
#define CODE_FREE_NAMES 64
#define CODE_CELL_NAMES 72
#define DIGIT_BITS 30

bool python_text(struct python *python, uint64_t object, char text[MAX_NAME_BYTES])
{
    return python_is(python, object, FAMILY_STR) &&
           cpython_read_string(&python->build, python->remote, object, text, MAX_NAME_BYTES);
}

static void add_link(guided_links *out, struct guided_link link, uint64_t name, uint64_t object)
{
    link.name = name;
    link.object = object;
    if (object)
        vec_push(out, link);
}

/* `values` is 0 if the keys have them. */
static void list_entries(struct python *python, uint64_t keys_at, uint64_t values,
                         struct guided_link like, guided_links *out)
{
    struct python_keys keys;

    if (!python_read_keys(python, keys_at, &keys))
        return;
    if (values && python_values_head(python))
        keys.count = MIN(keys.count, remote_number(python->remote, values, 1));
    for (uint64_t i = 0; i < MIN(keys.count, python->max_entries); i++) {
        uint64_t key = keys_at + keys.entries + (i + 1) * keys.entry_bytes - 2 * WORD;
        uint64_t value = values ? values + python_values_head(python) + i * WORD : key + WORD;

        add_link(out, like, remote_u64(python->remote, key), remote_u64(python->remote, value));
    }
}

void python_list_dict(struct python *python, uint64_t dict, struct guided_link like,
                      guided_links *out)
{
    if (python_is(python, dict, FAMILY_DICT))
        list_entries(python, python_field(python, dict, DICT_KEYS),
                     python_field(python, dict, DICT_VALUES), like, out);
}

uint64_t python_find(struct python *python, const guided_links *entries, const char *name)
{
    char text[MAX_NAME_BYTES];

    vec_for_each (entry, entries) {
        if (python_field(python, entry->name, CPYTHON_SIZE) == strlen(name) &&
            python_text(python, entry->name, text) && strcmp(text, name) == 0)
            return entry->object;
    }
    return 0;
}

static void add_items(struct python *python, uint64_t tuple, address_list *items)
{
    const struct python_type *type = python_type_of(python, tuple);
    uint64_t count = type && type->family == FAMILY_TUPLE && type->is_exact
                         ? python_field(python, tuple, CPYTHON_SIZE)
                         : 0;

    for (uint64_t i = 0; i < MIN(count, MAX_VARIABLES); i++)
        vec_push(items, remote_u64(python->remote, tuple + type->basic_bytes + i * WORD));
}

address_list python_variable_names(struct python *python, uint64_t code)
{
    address_list names = {0};

    if (python->build.minor >= 11) {
        add_items(python, python_field(python, code, CODE_NAMES), &names);
        return names;
    }
    add_items(python, python_field(python, code, CODE_LOCAL_NAMES), &names);
    add_items(python, python_field(python, code, CODE_CELL_NAMES), &names);
    add_items(python, python_field(python, code, CODE_FREE_NAMES), &names);
    return names;
}

/* The tuple's items go with as many of the names before `end`. */
static void list_last_named(struct python *python, uint64_t tuple, const address_list *names,
                            size_t end, enum link_form form, guided_links *out)
{
    address_list items = {0};

    add_items(python, tuple, &items);
    for (size_t i = 0; i < items.count && items.count <= end && end <= names->count; i++)
        add_link(out, (struct guided_link){.form = form}, names->items[end - items.count + i],
                 form == FORM_CLOSURE ? python_field(python, items.items[i], CELL_CONTENTS)
                                      : items.items[i]);
    vec_free(&items);
}

static void list_function(struct python *python, uint64_t function, guided_links *out)
{
    unsigned minor = python->build.minor;
    uint64_t code = python_field(python, function, minor == 9 ? 0 : 32);
    uint64_t defaults = minor == 9 ? 16 : 40; /* then those of keywords, and the closure */
    uint32_t arguments = python_field(python, code, minor <= 10 ? 0 : minor == 11 ? 40 : 36);
    address_list names = python_variable_names(python, code);

    list_last_named(python, python_field(python, function, defaults), &names, arguments,
                    FORM_DEFAULT, out);
    python_list_dict(python, python_field(python, function, defaults + WORD),
                     (struct guided_link){.form = FORM_DEFAULT}, out);
    list_last_named(python, python_field(python, function, defaults + 2 * WORD), &names,
                    names.count, FORM_CLOSURE, out);
    vec_free(&names);
}

/* `__slots__`, and what a type written in C shows in the same way. */
static void list_slots(struct python *python, uint64_t object, const struct python_type *type,
                       guided_links *out)
{
    uint64_t dict = type->dict_offset;

    for (int depth = 0; type && depth < MAX_BASES; depth++) {
        for (uint64_t i = 0, at = type->members;
             at && i < MAX_SLOTS && remote_u64(python->remote, at); i++, at += MEMBER_BYTES) {
            uint32_t kind = remote_u32(python->remote, at + MEMBER_KIND);
            uint64_t offset = remote_u64(python->remote, at + MEMBER_OFFSET);

            if ((kind == MEMBER_OBJECT || kind == MEMBER_OBJECT_EX) && offset != dict)
                add_link(out, (struct guided_link){.form = FORM_SLOT},
                         remote_u64(python->remote, at),
                         remote_u64(python->remote, object + offset));
        }
        type = python_type_at(python, type->base, NULL);
    }
}

/* Where an object keeps the values of its attributes without a dictionary, or 0. */
static uint64_t find_values(struct python *python, uint64_t object, const struct python_type *type)
{
    uint64_t dict = object + type->dict_offset, word = remote_u64(python->remote, dict);

    if (type->has_inline_values) {
        uint64_t values = object + python_inline_offset(python, type);

        return remote_number(python->remote, values + 3, 1) ? values : 0;
    }
    if (type->has_managed_dict && python->build.minor == 11)
        return remote_u64(python->remote, dict - WORD);
    return type->has_managed_dict && word % 2 ? word + 1 : 0;
}

void python_list_attributes(struct python *python, uint64_t object, const struct python_type *type,
                            guided_links *out)
{
    struct guided_link attribute = {.form = FORM_ATTRIBUTE};
    uint64_t values = find_values(python, object, type);

    if (values)
        list_entries(python, type->shared_keys, values, attribute, out);
    else if (type->has_managed_dict || type->dict_offset > 0)
        python_list_dict(python, remote_u64(python->remote, object + type->dict_offset), attribute,
                         out);
}

void python_list_members(void *self, uint64_t object, bool with_data, guided_links *out)
{
    struct python *python = self;
    const struct python_type *type = python_type_of(python, object);

    if (!type)
        return;
    python_list_attributes(python, object, type, out);
    if (type->family == FAMILY_FUNCTION)
        list_function(python, object, out);
    else
        list_slots(python, object, type, out);
    /* Only an object's attributes share their keys. */
    if (type->family == FAMILY_DICT && python_field(python, object, DICT_VALUES))
        python_list_dict(python, object, (struct guided_link){.form = FORM_ATTRIBUTE}, out);
    else if (with_data)
        python_list_dict(python, object, (struct guided_link){.is_data = true, .form = FORM_KEY},
                         out);
}

/* False for one of more than two digits. From 3.12 the size has the sign in its lowest bits. */
static bool read_int(struct python *python, uint64_t object, int64_t *value)
{
    uint64_t size = python_field(python, object, CPYTHON_SIZE);
    uint64_t digits = object + python->build.layout.object_bytes + WORD;
    bool is_negative = python->build.minor >= 12 ? size % 4 == 2 : (int64_t)size < 0;
    uint64_t count = python->build.minor >= 12 ? size >> 3 : is_negative ? -size : size;

    *value = (count ? remote_u32(python->remote, digits) : 0) +
             (count == 2 ? (int64_t)remote_u32(python->remote, digits + 4) << DIGIT_BITS : 0);
    *value = is_negative ? -*value : *value;
    return count <= 2;
}

static const char *name_key(struct python *python, uint64_t key)
{
    char text[MAX_NAME_BYTES];
    int64_t number;

    if (python_text(python, key, text))
        snprintf(python->name, sizeof(python->name), "['%.*s%s']", MAX_KEY_BYTES, text,
                 strlen(text) > MAX_KEY_BYTES ? "..." : "");
    else if (python_is(python, key, FAMILY_INT) && read_int(python, key, &number))
        snprintf(python->name, sizeof(python->name), "[%" PRId64 "]", number);
    else
        return NULL;
    return python->name;
}

const char *python_name(void *self, const struct guided_link *link)
{
    struct python *python = self;
    const char *between = link->form == FORM_CLOSURE   ? ".<closure>"
                          : link->form == FORM_DEFAULT ? ".<defaults>"
                                                       : "";
    char text[MAX_NAME_BYTES];

    if (link->form == FORM_PREFIX)
        return link->prefix;
    if (link->form == FORM_KEY)
        return name_key(python, link->name);
    if (link->form == FORM_SLOT ? !remote_string(python->remote, link->name, text, sizeof(text))
                                : !python_text(python, link->name, text))
        return NULL;
    snprintf(python->name, sizeof(python->name), "%s%s.%s", link->prefix ?: "", between, text);
    return python->name;
}
