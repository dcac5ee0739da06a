/* stripped_malloc FILE MALLOC FREE: given those two addresses in a stripped file, prints the name
 * and the address of each of the allocator's functions. Fails if they cannot be told. */
#include "nmtbpf/heap/allocators.h"

#include <inttypes.h>

static bool print_symbol(const struct elf_symbol *symbol, void *context)
{
    (void)context;
    return printf("%s %" PRIx64 "\n", symbol->name, symbol->vaddr) > 0;
}

int main(int argc, char **argv)
{
    struct elf_file *file;

    if (argc != 4 || elf_file_open_path(argv[1], &file) != 0)
        return 2;

    bool found =
        allocators_name_stripped(file, strtoull(argv[2], NULL, 16), strtoull(argv[3], NULL, 16));

    elf_file_for_each_symbol(file, print_symbol, NULL);
    elf_file_close(file);
    return !found;
}
