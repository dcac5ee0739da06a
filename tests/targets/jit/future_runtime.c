/* Carries the marks of a runtime, in a version that does not exist, and maps code when asked. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define CODE_BYTES 65536

#ifdef LIKE_V8
int major __asm__("_ZN2v88internal7Version6major_E") = 99;
int minor __asm__("_ZN2v88internal7Version6minor_E") = 1;
#else
long tb_ctx[8], guest_base;
const char banner[] = "qemu-x86_64 version 99.1.0";
#endif

int main(void)
{
    char line[100];

    while (fgets(line, sizeof(line), stdin)) {
        void *code = mmap(NULL, CODE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        memset(code, 1, CODE_BYTES);
        printf("%p\n", code);
        fflush(stdout);
    }
    return 0;
}
