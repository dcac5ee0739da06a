/* The input damages a valid heap, before the walk and during it. */
#include "../unit/fake_heap.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!fake_survives(fake_glibc, data, size))
        abort();
    return 0;
}
