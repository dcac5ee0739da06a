#include "internal.h"

const uint16_t elf_native_machine = EM_AARCH64;

bool elf_relocation_fills_slot(uint32_t type)
{
    return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
}

/* Two words of the C library's come first. */
int64_t elf_thread_block_offset(const Elf64_Phdr *segment)
{
    return (int64_t)MAX(segment->p_align, 2 * sizeof(uint64_t));
}
