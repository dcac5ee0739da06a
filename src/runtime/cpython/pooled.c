/* What a block of pymalloc's holds, as far as is needed to know it again and to trust its maker. */
#include "objects.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/runtime/object_pools.h"

#define MAX_BLOCK_WORDS 64
#define MAX_ATTRIBUTES 32
#define HEAD_WORDS 2 /* the count of references, and the type */
/* The collector's links lie before an object, and before those its dictionary. */
#define MAX_WORDS_BEFORE 4
#define IS_HEAP_TYPE (1ULL << 9)
#define IS_TYPE_OF_TYPES (1ULL << 31)

static void *open_pools(struct elf_file *file, uint64_t bias)
{
    struct cpython_build build;

    if (cpython_build_read(file, bias, &build, NULL) || build.free_threaded)
        return NULL;
    return python_create(&build, MAX_ATTRIBUTES);
}

static void close_pools(void *self)
{
    python_destroy(self);
}

static uint64_t type_flags(const struct cpython_build *build, struct remote *remote, uint64_t type)
{
    return remote_u64(remote, type + build->layout.object_bytes + CPYTHON_TYPE_FLAGS);
}

static uint64_t type_of(struct remote *remote, uint64_t object)
{
    return remote_u64(remote, object + sizeof(object));
}

/* The collector's links lead on and on too, but a count is no address, and only `type` is its own
 * type. From 3.14 flags lie above the count. */
static bool is_object(const struct cpython_build *build, struct remote *remote,
                      const uint64_t *head)
{
    if (!(uint32_t)head[0] || (uint16_t)(head[0] >> 32) || head[1] % sizeof(*head))
        return false;

    uint64_t metatype = type_of(remote, head[1]), root = type_of(remote, metatype);

    return root && type_of(remote, root) == root &&
           type_flags(build, remote, metatype) & IS_TYPE_OF_TYPES;
}

/* Each version keeps the dead of more of its own types: tuples, lists, dictionaries and floats
 * always, and from 3.14 integers. A name with a dot is an extension's. */
static bool is_made_anew(const struct cpython_build *build, const char *name, uint64_t flags)
{
    static const char *const types[] = {"bytearray", "bytes", "frozenset", "function",
                                        "object",    "set",   "str"};

    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        if (strcmp(name, types[i]) == 0)
            return true;
    }
    return flags & IS_HEAP_TYPE || strchr(name, '.') ||
           (build->minor < 14 && strcmp(name, "int") == 0);
}

/* Before 3.13 these lie in other blocks, and an instance's own is like that of any other. */
static uint64_t hash_attributes(uint64_t hash, struct python *python, uint64_t object)
{
    const struct python_type *type = python_type_of(python, object);
    guided_links attributes = {0};

    if (type)
        python_list_attributes(python, object, type, &attributes);
    vec_for_each (attribute, &attributes)
        hash = hash_bytes(hash, &attribute->object, sizeof(attribute->object));
    vec_free(&attributes);
    return hash;
}

static struct pooled_object describe_block(void *self, struct remote *remote, uint64_t block,
                                           size_t bytes)
{
    struct python *python = self;
    const struct cpython_build *build = &python->build;
    uint64_t words[MAX_BLOCK_WORDS];
    size_t count = MIN(bytes / sizeof(*words), MAX_BLOCK_WORDS);
    struct pooled_object object = {0};

    python->remote = remote;
    if (!remote_read(remote, block, words, count * sizeof(*words)))
        return object;
    for (size_t at = 0; at <= MAX_WORDS_BEFORE && at + HEAD_WORDS <= count; at += HEAD_WORDS) {
        if (!is_object(build, remote, &words[at]))
            continue;

        uint64_t type = words[at + 1];
        uint64_t name = remote_u64(remote, type + build->layout.object_bytes + CPYTHON_TYPE_NAME);

        if (!remote_string(remote, name, object.type, sizeof(object.type)) ||
            !is_made_anew(build, object.type, type_flags(build, remote, type)))
            object.type[0] = '\0';
        text_clean(object.type);
        object.print = hash_bytes(0, &words[at + 1], (count - at - 1) * sizeof(*words));
        object.print = hash_attributes(object.print, python, block + at * sizeof(*words));
        return object;
    }
    object.print = hash_bytes(0, words, count * sizeof(*words));
    return object;
}

const struct object_pool_ops cpython_pools = {"cpython",  "PYTHONMALLOC", "malloc",
                                              open_pools, close_pools,    describe_block};
