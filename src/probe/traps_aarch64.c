#include "traps.h"

__asm__(".pushsection .text\n"
        ".balign 4\n"
        ".globl trap_emulated, trap_stepped\n"
        "trap_emulated: b 1f\n"
        "trap_stepped: mov x0, #0\n"
        "1: ret\n"
        ".popsection\n");
