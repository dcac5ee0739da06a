#include "machine.h"

#include "nmtbpf/abi/saved_registers_aarch64.h"
#include "nmtbpf/base/util.h"

#define RECORD_BYTES 16
#define SUB_FROM_SP 0xd10003ff /* sub sp, sp, #N */
#define IMMEDIATE_SHIFT 10
#define IMMEDIATE_LIMIT 4096

/* A large frame is made in another way, and is not known again. */
bool machine_makes_frame(const struct elf_file *file, uint64_t vaddr, uint32_t frame_size)
{
    uint32_t code[2] = {0}, wanted = SUB_FROM_SP | frame_size << IMMEDIATE_SHIFT;

    elf_file_read(file, vaddr, code, sizeof(code));
    /* The first may sign the return address. */
    return frame_size < IMMEDIATE_LIMIT && (code[0] == wanted || code[1] == wanted);
}

/* Every frame has the frame record at its top. */
struct unwind_row machine_rule(const struct elf_file *file, uint64_t vaddr, uint32_t frame_size,
                               bool is_entry_point)
{
    (void)file;
    (void)vaddr;
    (void)is_entry_point;
    return (struct unwind_row){.kind = UNWIND_CFA_SP,
                               .cfa_offset = (int32_t)frame_size,
                               .fp_offset = -RECORD_BYTES + SAVED_AS_RECORD};
}

/* It serves to find a static C library's malloc, whose code is known on x86-64 alone. */
uint64_t machine_c_function(const struct elf_file *file, struct elf_range range)
{
    (void)file;
    (void)range;
    return 0;
}
