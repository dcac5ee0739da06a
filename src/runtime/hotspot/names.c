/* From a Method to its name: Method, ConstMethod, ConstantPool, Symbol. */
#include "hotspot.h"

/* A Symbol's text, cut to fit. */
static bool read_symbol(const struct hotspot *vm, uint64_t symbol, struct name *name)
{
    name->length = MIN(hotspot_get(vm, symbol, vm->layout.symbol_length), sizeof(name->text) - 1);
    name->text[name->length] = '\0';
    return name->length && remote_read(vm->host->remote, symbol + vm->layout.symbol_body.offset,
                                       name->text, name->length);
}

bool hotspot_pool_symbol(const struct hotspot *vm, uint64_t pool, uint64_t index, struct name *name)
{
    uint64_t slot = pool + vm->layout.pool_size + index * sizeof(uint64_t);

    return pool && index && read_symbol(vm, remote_u64(vm->host->remote, slot), name);
}

/* "a/B+0x1f" becomes "a.B/0x1f": the suffix marks a hidden class. */
static void add_class(struct name *name, const char *text, size_t length)
{
    char *start = name->text + name->length, *suffix;

    name_add(name, text, length);
    for (char *at = start; (at = strchr(at, '/'));)
        *at = '.';
    suffix = strrchr(start, '+');
    if (suffix && starts_with(suffix, "+0x"))
        *suffix = '/';
}

/* Adds the type that a descriptor begins with. Returns what follows it, or NULL at a bad one. */
static const char *add_type(struct name *name, const char *descriptor)
{
    static const char letters[] = "BCDFIJSZV";
    static const char *const primitives[] = {"byte", "char",  "double",  "float", "int",
                                             "long", "short", "boolean", "void"};
    size_t dimensions = strspn(descriptor, "[");
    const char *at = descriptor + dimensions, *end = at;
    const char *letter = *at ? strchr(letters, *at) : NULL;

    if (letter)
        name_printf(name, "%s", primitives[letter - letters]);
    else if (*at == 'L' && (end = strchr(at, ';')))
        add_class(name, at + 1, end - at - 1);
    else
        return NULL;
    while (dimensions--)
        name_printf(name, "[]");
    return end + 1;
}

bool hotspot_class_name(const struct hotspot *vm, uint64_t klass, struct name *name)
{
    struct name raw;

    if (!read_symbol(vm, hotspot_get(vm, klass, vm->layout.class_name), &raw))
        return false;
    add_class(name, raw.text, raw.length);
    return true;
}

/* As the class file has them. */
struct method_texts {
    struct name class_name, name, descriptor;
};

static bool read_texts(const struct hotspot *vm, uint64_t method, struct method_texts *texts)
{
    const struct hotspot_layout *l = &vm->layout;
    uint64_t constant = hotspot_get(vm, method, l->method_const);
    uint64_t pool = hotspot_get(vm, constant, l->const_pool);
    uint64_t holder = hotspot_get(vm, pool, l->pool_holder);

    return read_symbol(vm, hotspot_get(vm, holder, l->class_name), &texts->class_name) &&
           hotspot_pool_symbol(vm, pool, hotspot_get(vm, constant, l->const_name), &texts->name) &&
           hotspot_pool_symbol(vm, pool, hotspot_get(vm, constant, l->const_signature),
                               &texts->descriptor);
}

static void add_method(struct name *name, const struct method_texts *texts)
{
    add_class(name, texts->class_name.text, texts->class_name.length);
    name_add(name, ".", 1);
    name_add(name, texts->name.text, texts->name.length);
}

static bool add_signature(struct name *name, const struct method_texts *texts)
{
    const char *first = texts->descriptor.text + 1;
    /* A descriptor that was cut has no result. */
    const char *result = strrchr(first, ')');

    if (texts->descriptor.text[0] != '(')
        return false;
    if (result && add_type(name, result + 1))
        name_add(name, " ", 1);
    add_method(name, texts);
    name_add(name, "(", 1);
    for (const char *at = first; at && *at && at != result;) {
        if (at != first)
            name_add(name, ", ", 2);
        at = add_type(name, at);
    }
    name_add(name, ")", 1);
    return true;
}

bool hotspot_method_name(const struct hotspot *vm, uint64_t method, struct name *name)
{
    struct method_texts texts;

    if (!read_texts(vm, method, &texts))
        return false;
    add_method(name, &texts);
    return true;
}

bool hotspot_method_signature(const struct hotspot *vm, uint64_t method, struct name *name)
{
    struct method_texts texts;

    return read_texts(vm, method, &texts) && add_signature(name, &texts);
}

static bool take_symbol(const struct hotspot *vm, const uint8_t *copy, size_t size,
                        struct name *name)
{
    uint64_t length_at = vm->layout.symbol_length.offset, body = vm->layout.symbol_body.offset;
    uint16_t length;

    if (body > size || length_at > size - sizeof(length))
        return false;
    memcpy(&length, copy + length_at, sizeof(length));
    if (!length || length > size - body)
        return false;
    name->length = 0;
    name_add(name, (const char *)copy + body, length);
    return true;
}

bool hotspot_copied_signature(const struct hotspot *vm, const struct java_code_copy *copy,
                              struct name *name)
{
    struct method_texts texts;

    return take_symbol(vm, copy->class_name, sizeof(copy->class_name), &texts.class_name) &&
           take_symbol(vm, copy->name, sizeof(copy->name), &texts.name) &&
           take_symbol(vm, copy->descriptor, sizeof(copy->descriptor), &texts.descriptor) &&
           add_signature(name, &texts);
}

bool hotspot_method_file(const struct hotspot *vm, uint64_t method, struct name *name)
{
    uint64_t constant = hotspot_get(vm, method, vm->layout.method_const);
    uint64_t pool = hotspot_get(vm, constant, vm->layout.const_pool);
    uint64_t holder = hotspot_get(vm, pool, vm->layout.pool_holder);
    uint64_t index = hotspot_get(vm, pool, vm->layout.pool_source_file)
                         ?: hotspot_get(vm, holder, vm->layout.class_source_file);

    return hotspot_pool_symbol(vm, pool, index, name);
}
