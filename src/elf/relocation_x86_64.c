#include "internal.h"

const uint16_t elf_native_machine = EM_X86_64;

bool elf_relocation_fills_slot(uint32_t type)
{
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
}

int64_t elf_thread_block_offset(const Elf64_Phdr *segment)
{
    return (int64_t)-align_up(segment->p_memsz, MAX(segment->p_align, 1));
}
