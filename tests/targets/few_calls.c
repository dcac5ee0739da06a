/* Uses malloc and free, and whatever the macro USE calls: a static program links in no more. */
#include <malloc.h>
#include <stdlib.h>

#ifndef USE
#define USE block
#endif

void *__libc_malloc_impl(size_t size);
void *volatile block;

int main(void)
{
    block = malloc(1);
    block = USE;
    free(block);
    return 0;
}
