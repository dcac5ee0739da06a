/* A library that allocates from an inlined call, in a private function, behind an exported one. */
#include <stdlib.h>

#ifndef PRIVATE
#define PRIVATE private_function
#endif

static void *volatile kept;

static inline __attribute__((always_inline)) void inlined_function(size_t size)
{
    kept = malloc(size); /* the allocation */
}

static __attribute__((noinline)) void PRIVATE(size_t size)
{
    inlined_function(size); /* the inlined call */
    kept = NULL;
}

void exported_function(size_t size)
{
    PRIVATE(size);
    kept = NULL;
}
