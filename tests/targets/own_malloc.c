/* An allocator that nmtbpf has never heard of. */
#include "puppet.h"

static char pool[1 << 22];
static size_t used;

void *malloc(size_t size)
{
    size = (size + 15) & ~(size_t)15;
    REQUIRE(size <= sizeof(pool) - used);
    used += size;
    return pool + used - size;
}

void free(void *block)
{
    (void)block;
}

int main(void)
{
    return keep(strdup("held")) == NULL;
}
