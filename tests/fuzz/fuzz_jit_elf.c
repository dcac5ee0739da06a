/* The ELF objects that JITs register, and the files of emulated programs. */
#include "../../src/runtime/elf_functions.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *image = memcpy(mem_alloc(size + 1, 1), data, size);
    struct elf_functions elf = {0};
    uint64_t distance;

    elf_functions_read_image(image, size, &elf);
    for (size_t offset = 0; offset < size; offset += 64) {
        const struct elf_function *found = elf_functions_at_offset(&elf, offset, &distance);

        if (found && (distance >= found->size || !*found->name))
            abort();
    }
    elf_functions_release(&elf);
    return 0;
}
