/* The input chooses a build, and damages its heap before the walk and during it. */
#include "../unit/fake_jemalloc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!je_survives(data, size))
        abort();
    return 0;
}
