#include "code_window.h"

#include "nmtbpf/base/util.h"

size_t code_window_read(struct code_window *window, const struct elf_file *file, uint64_t vaddr,
                        void *buffer, size_t size)
{
    uint64_t into = vaddr - window->vaddr;

    if (into >= window->size || window->size - into < size) {
        window->vaddr = vaddr;
        window->size = elf_file_read(file, vaddr, window->bytes, sizeof(window->bytes));
        into = 0;
    }
    size = MIN(size, window->size - into);
    memcpy(buffer, window->bytes + into, size);
    return size;
}
