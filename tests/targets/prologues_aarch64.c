/* An allocator under tcmalloc's names, each of whose functions starts or ends in another way. */
#include "puppet.h"

#include <alloca.h>

/* Never reuses memory. */
__attribute__((used, noipa)) static void *take(size_t size)
{
    static _Alignas(16) char arena[1 << 20];
    static size_t used;

    used += (size + 15) & ~15UL;
    return used <= sizeof(arena) ? arena + sizeof(arena) - used : NULL;
}

#define FUNCTION(name, body)                                                                       \
    void *name(size_t size);                                                                       \
    __asm__(".pushsection .text\n.arch armv8.3-a\n.balign 4\n.globl " #name "\n.type " #name       \
            ", %function\n" #name ":\n" body "\n.size " #name ", . - " #name "\n.popsection")

/* As glibc's: the frame is signed, saved and linked before anything that the kernel emulates. */
FUNCTION(tc_malloc, "paciasp; stp x29, x30, [sp, -48]!; mov x29, sp; str x19, [sp, 16]; bl take;"
                    "ldp x29, x30, [sp], 48; autiasp; ret");
/* The record lies in the middle of a large frame, and the size has moved. */
FUNCTION(tc_valloc, "sub sp, sp, 2, lsl 12; stp x29, x30, [sp, 64]; add x29, sp, 64; mov x3, x0;"
                    "mov x0, 7; adrp x1, take; mov x0, x3; bl take; ldp x29, x30, [sp, 64];"
                    "add sp, sp, 2, lsl 12; ret");
/* A tail call to a function whose probe comes before it has saved anything. */
FUNCTION(tc_new_nothrow, "b tc_malloc_skip_new_handler");
FUNCTION(tc_malloc_skip_new_handler, "paciasp; sub sp, sp, 32; adrp x1, take; str x30, [sp];"
                                     "bl take; ldr x30, [sp]; add sp, sp, 32; autiasp; ret");
/* The kernel refuses a probe on retaa, so the exit is the load before it. */
FUNCTION(tc_pvalloc, "paciasp; stp x29, x30, [sp, -16]!; mov x29, sp; bl take;"
                     "ldp x29, x30, [sp], 16; retaa");
/* The frame pointer leads to no record, so the caller's is lost from there on. */
FUNCTION(tc_new, "stp x29, x30, [sp, -32]!; add x29, sp, 16; bl take; ldp x29, x30, [sp], 32; ret");
/* A trap on the branch would make the store fail for ever. */
FUNCTION(tc_newarray, "sub x1, sp, 16; 1: ldxr x2, [x1]; cbz x0, 2f; stxr w3, x2, [x1];"
                      "cbnz w3, 1b; 2: b take");

/* With alloca, this frame can be unwound only through its frame pointer. */
COMMAND(call_each)
{
    void *(*const functions[])(size_t) = {
        tc_malloc,  tc_valloc, tc_new_nothrow, tc_malloc_skip_new_handler,
        tc_pvalloc, tc_new,    tc_newarray,
    };
    size_t count = sizeof(functions) / sizeof(*functions);

    keep(alloca(number[0]));
    for (size_t i = 0; i < count; i++)
        REQUIRE(functions[i](number[0] + i));
    return (long)count;
}

int main(void)
{
    static const struct command commands[] = {{"call_each", call_each}, {0}};

    return serve(commands);
}
