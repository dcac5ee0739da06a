#include "nmtbpf/ledger/ledger.h"

void pages_add(struct pages *to, struct pages pages)
{
    to->resident += pages.resident;
    to->swapped += pages.swapped;
    to->huge += pages.huge;
}

struct pages pages_take(struct pages *from, int64_t resident, int64_t swapped)
{
    struct pages taken = {.resident = MAX(MIN(resident, from->resident), 0),
                          .swapped = MAX(MIN(swapped, from->swapped), 0)};

    if (from->huge && taken.resident)
        taken.huge = (int64_t)((__int128)from->huge * taken.resident / from->resident);
    pages_add(from, (struct pages){-taken.resident, -taken.swapped, -taken.huge});
    return taken;
}
