/* A 32-bit program, which needs no C library for that. */
void _start(void)
{
    for (long result;;)
        __asm__ volatile("int $0x80" : "=a"(result) : "a"(29)); /* pause */
}
