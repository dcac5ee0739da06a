/* For benchmarks, loaded by Python: times pairs through the calls that tracemalloc sees too. */
#include <stddef.h>
#include <time.h>

void *PyMem_RawMalloc(size_t size);
void PyMem_RawFree(void *block);

/* Returns nanoseconds. */
long pairs(long count)
{
    struct timespec began, ended;

    clock_gettime(CLOCK_MONOTONIC, &began);
    for (long i = 0; i < count; i++)
        PyMem_RawFree(PyMem_RawMalloc(32 + i % 8 * 16));
    clock_gettime(CLOCK_MONOTONIC, &ended);
    return (ended.tv_sec - began.tv_sec) * 1000000000 + ended.tv_nsec - began.tv_nsec;
}
