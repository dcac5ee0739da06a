#include "traps.h"

__asm__(".pushsection .text\n"
        ".globl trap_emulated, trap_stepped\n"
        "trap_emulated: jmp 1f\n"
        "trap_stepped: xor %eax, %eax\n"
        "1: ret\n"
        ".popsection\n");
