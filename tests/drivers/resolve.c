/* resolve FILE: prints the frames of each return address on stdin, one a line:
 * ADDRESS, FUNCTION, FILE and LINE, with tabs between them. */
#include "nmtbpf/symbolize/symbolize.h"

#include <inttypes.h>

int main(int argc, char **argv)
{
    struct elf_file *file;
    char line[64];

    if (argc != 2)
        return 2;
    if (elf_file_open_path(argv[1], &file) != 0) {
        log_message("cannot read %s", argv[1]);
        return 1;
    }

    struct symbolizer *symbolizer = symbolizer_create(file, argv[1], NULL);

    while (fgets(line, sizeof(line), stdin)) {
        const struct frame *frames;
        size_t count = symbolizer_resolve(symbolizer, strtoull(line, NULL, 16), &frames);

        for (const struct frame *frame = frames; frame < frames + count; frame++)
            printf("%" PRIx64 "\t%s\t%s\t%u\n", frame->offset,
                   frame->function ? frame->function : "", frame->file ? frame->file : "",
                   frame->line);
    }
    symbolizer_destroy(symbolizer);
    elf_file_close(file);
    return 0;
}
