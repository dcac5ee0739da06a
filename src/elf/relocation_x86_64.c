#include "internal.h"

const uint16_t elf_native_machine = EM_X86_64;

bool elf_relocation_fills_slot(uint32_t type)
{
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
}
