/* The input chooses a build, and damages its heap before the walk and during it. */
#include "../unit/fake_tcmalloc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!home_survives(fake_tcmalloc, &tcmalloc_walker, data, size))
        abort();
    return 0;
}
