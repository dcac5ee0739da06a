/* The input chooses a build, and damages its heap before the walk and during it. */
#include "../unit/fake_pymalloc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!home_survives(fake_pymalloc, &pymalloc_walker, data, size))
        abort();
    return 0;
}
