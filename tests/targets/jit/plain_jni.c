/* MemoryTarget.mapPlain: anonymous memory that none of the JVM's tables mentions. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void Java_MemoryTarget_mapPlain(void *env, void *class, int mebibytes)
{
    size_t size = (size_t)mebibytes << 20;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    (void)env;
    (void)class;
    if (memory == MAP_FAILED)
        abort();
    memset(memory, 1, size);
}

long Java_MemoryTarget_allocatePlain(void *environment, void *class, int bytes)
{
    (void)environment, (void)class;
    return (long)calloc(1, bytes);
}
