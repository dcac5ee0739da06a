/* Writes code through one view of a memfd, and runs it through another. x86-64 only. */
#include "../puppet.h"

#include <sys/mman.h>

#define BYTES (1 << 20)

static void *(*call)(size_t size, void *(*function)(size_t size));

static void *view(int fd, int protection)
{
    void *start = mmap(NULL, BYTES, protection, MAP_SHARED, fd, 0);

    REQUIRE(ftruncate(fd, BYTES) == 0 && start != MAP_FAILED);
    return start;
}

/* Another memfd holds only data. */
COMMAND(map)
{
    /* push %rbp; mov %rsp, %rbp; call *%rsi; pop %rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
    int fd = memfd_create("code", 0);

    memcpy(view(fd, PROT_READ | PROT_WRITE), code, sizeof(code));
    call = view(fd, PROT_READ | PROT_EXEC);
    memset(view(memfd_create("data", 0), PROT_READ | PROT_WRITE), 1, BYTES);
    return 0;
}

COMMAND(leak)
{
    return call(number[0], malloc) != NULL;
}

int main(void)
{
    static const struct command commands[] = {{"map", map}, {"leak", leak}, {0}};

    return serve(commands);
}
