#include "nmtbpf/heap/owners.h"

extern const struct memory_owner jemalloc_owner, musl_owner;

const struct memory_owner *const heap_owners[] = {&jemalloc_owner, &musl_owner, NULL};
