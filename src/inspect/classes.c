/* In the Itanium ABI an object points two words into its vtable: past its offset in the whole
 * object, and the address of its type_info. That is an object too, of a class in __cxxabiv1, and
 * has the mangled name, which stripping leaves. */
#include "classes.h"

#define WORD_BYTES sizeof(uint64_t)
#define MANGLED_PREFIX "_ZTS"

static bool read_name(struct remote *remote, uint64_t type_info, char *name, size_t capacity)
{
    return type_info % WORD_BYTES == 0 &&
           remote_string(remote, remote_u64(remote, type_info + WORD_BYTES), name, capacity);
}

static const char *after(const char *text, const char *prefix)
{
    return text && starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

static const char *name_by_type_info(struct remote *remote, struct demangler *demangler,
                                     uint64_t type_info)
{
    uint64_t its_own = remote_u64(remote, remote_u64(remote, type_info) - WORD_BYTES);
    char name[MAX_NAME_BYTES];

    if (!read_name(remote, its_own, name, sizeof(name)) || !starts_with(name, "N10__cxxabiv1") ||
        !strstr(name, "class_type_info") || !read_name(remote, type_info, name, sizeof(name)))
        return NULL;

    /* A star marks a class that only one file knows. */
    AUTO_FREE char *symbol = mem_printf(MANGLED_PREFIX "%s", name + (name[0] == '*'));

    return after(demangle(demangler, symbol), "typeinfo name for ");
}

/* For code that was built without RTTI. */
static const char *name_by_symbol(const struct images *images, uint64_t pointer)
{
    struct image *image = images_at(images, pointer);
    struct data_variable vtable =
        data_variable_at(image_names(images, image), pointer - image->code.bias);

    return after(vtable.name, "vtable for ");
}

static char *copy_first_argument(const char *arguments)
{
    size_t length = 0;

    for (int depth = 0; arguments[length] && (depth || arguments[length] != ','); length++)
        depth += !!strchr("<(", arguments[length]) - !!strchr(">)", arguments[length]);
    return mem_printf("%.*s", (int)length, arguments);
}

char *class_of_vtable(const struct images *images, struct remote *remote,
                      struct demangler *demangler, uint64_t pointer, uint32_t *value_offset)
{
    static const struct {
        const char *prefix;
        uint32_t value_offset;
    } shared_blocks[] = {{"std::_Sp_counted_ptr_inplace<", 16},
                         {"std::__1::__shared_ptr_emplace<", 24}};
    uint64_t before[2];

    if (!remote_read(remote, pointer - sizeof(before), before, sizeof(before)) || before[0])
        return NULL;

    const char *name = before[1] ? name_by_type_info(remote, demangler, before[1])
                                 : name_by_symbol(images, pointer);

    for (size_t i = 0; i < ARRAY_SIZE(shared_blocks); i++) {
        const char *arguments = after(name, shared_blocks[i].prefix);

        if (arguments) {
            *value_offset = shared_blocks[i].value_offset;
            return copy_first_argument(arguments);
        }
    }
    return name ? mem_strdup(name) : NULL;
}
