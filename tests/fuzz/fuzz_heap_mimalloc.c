/* The input chooses a build, and damages its heap before the walk and during it. */
#include "../unit/fake_mimalloc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!home_survives(fake_mimalloc, &mimalloc_walker, data, size))
        abort();
    return 0;
}
