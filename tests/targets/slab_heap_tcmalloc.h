/* tcmalloc's hooks for slab_heap.c. */
#pragma once

int MallocExtension_GetNumericProperty(const char *property, size_t *value);
void MallocExtension_ReleaseFreeMemory(void);

/* It is for all threads, and leaves out every cache. */
static long own_used_bytes(int thread)
{
    size_t bytes = 0;

    if (thread == 0)
        MallocExtension_GetNumericProperty("generic.current_allocated_bytes", &bytes);
    return (long)bytes;
}

static void apply_remedy(int thread, long which)
{
    (void)thread, (void)which;
    MallocExtension_ReleaseFreeMemory();
}
