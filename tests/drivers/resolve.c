/* resolve FILE: prints the frames of each return address on stdin, one a line:
 * ADDRESS, FUNCTION, FILE and LINE, with tabs between them. With --sizes, then the frame's size. */
#include "nmtbpf/subject/file_tables.h"

#include <inttypes.h>

int main(int argc, char **argv)
{
    struct elf_file *file;
    char line[64];

    if (argc != 2 && (argc != 3 || strcmp(argv[2], "--sizes") != 0))
        return 2;
    if (elf_file_open_path(argv[1], &file) != 0) {
        log_message("cannot read %s", argv[1]);
        return 1;
    }

    struct symbolizer *symbolizer = symbolizer_create(file, argv[1], NULL);
    struct unwind_table table = {0};

    file_tables_read(file, true, symbolizer, &table);
    while (fgets(line, sizeof(line), stdin)) {
        const struct frame *frames;
        size_t count = symbolizer_resolve(symbolizer, strtoull(line, NULL, 16), &frames);

        for (const struct frame *frame = frames; frame < frames + count; frame++) {
            printf("%" PRIx64 "\t%s\t%s\t%u", frame->offset, frame->function ? frame->function : "",
                   frame->file ? frame->file : "", frame->line);
            if (argc == 3)
                printf("\t%d", unwind_table_find(&table, frame->offset - 1).cfa_offset);
            putchar('\n');
        }
    }
    vec_free(&table.rows);
    symbolizer_destroy(symbolizer);
    elf_file_close(file);
    return 0;
}
