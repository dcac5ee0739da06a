#include "internal.h"

const uint16_t elf_native_machine = EM_AARCH64;

bool elf_relocation_fills_slot(uint32_t type)
{
    return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
}
