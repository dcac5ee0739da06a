#include "nmtbpf/ledger/categories.h"

#include "nmtbpf/owner/claim.h"

#include <pthread.h>

struct categories {
    pthread_mutex_t adding;
    size_t first_added;
    _Atomic size_t count; /* rises once the name is in place, so readers need no lock */
    char *names[CATEGORY_ID_LIMIT];
};

static const char *const builtin_names[CATEGORY_ID_FIRST_RULE] = {
    [CATEGORY_ID_NONE] = "",
    [CATEGORY_ID_UNKNOWN] = CATEGORY_UNKNOWN,
    [CATEGORY_ID_ALLOCATOR] = CATEGORY_ALLOCATOR,
    [CATEGORY_ID_THREAD] = CATEGORY_THREAD,
    [CATEGORY_ID_CODE] = CATEGORY_CODE,
    [CATEGORY_ID_PROGRAM_IMAGES] = CATEGORY_PROGRAM_IMAGES,
    [CATEGORY_ID_MAPPED_FILES] = CATEGORY_MAPPED_FILES,
    [CATEGORY_ID_SHARED_MEMORY] = CATEGORY_SHARED_MEMORY,
};

static void append(struct categories *categories, const char *name)
{
    categories->names[categories->count] = mem_strdup(name);
    categories->count++;
}

struct categories *categories_create(const char *const *rule_names, size_t rule_count)
{
    struct categories *categories = mem_alloc(1, sizeof(*categories));

    pthread_mutex_init(&categories->adding, NULL);
    for (size_t id = 0; id < ARRAY_SIZE(builtin_names); id++)
        append(categories, builtin_names[id]);
    for (size_t i = 0; i < rule_count && categories->count < CATEGORY_ID_LIMIT; i++)
        append(categories, rule_names[i]);
    categories->first_added = categories->count;
    return categories;
}

void categories_destroy(struct categories *categories)
{
    if (!categories)
        return;
    for (size_t id = 0; id < categories->count; id++)
        free(categories->names[id]);
    pthread_mutex_destroy(&categories->adding);
    free(categories);
}

uint16_t categories_id(struct categories *categories, const char *name)
{
    size_t id = CATEGORY_ID_UNKNOWN;

    pthread_mutex_lock(&categories->adding);
    while (id < categories->count && strcmp(categories->names[id], name) != 0)
        id++;
    if (id == categories->count && id < CATEGORY_ID_LIMIT)
        append(categories, name);
    pthread_mutex_unlock(&categories->adding);
    return id < CATEGORY_ID_LIMIT ? id : CATEGORY_ID_NONE;
}

const char *categories_name(const struct categories *categories, size_t id)
{
    return categories->names[id < categories->count ? id : CATEGORY_ID_UNKNOWN];
}

size_t categories_count(const struct categories *categories)
{
    return categories->count;
}

bool categories_is_rule(const struct categories *categories, size_t id)
{
    return id >= CATEGORY_ID_FIRST_RULE && id < categories->first_added;
}

bool categories_is_added(const struct categories *categories, size_t id)
{
    return id >= categories->first_added;
}
