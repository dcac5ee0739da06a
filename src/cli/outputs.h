/* The files that the options name. */
#pragma once

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/pacer.h"
#include "options.h"

struct outputs {
    struct output_file *files[OUTPUT_FORMATS];
    bool profiles_at_peak;
    bool is_failing[OUTPUT_FORMATS];
    struct pacer rewrites[OUTPUT_FORMATS]; /* of files that stay large though they are folded */
};

enum write_occasion {
    WRITE_PERIODIC,  /* small sites are folded, streams are left out, and a failure is told once */
    WRITE_REQUESTED, /* by SIGUSR1 */
    WRITE_FINAL,
};

/* Checks that each can be written later. They are to be closed either way. */
int outputs_open(struct outputs *outputs, const struct options *options, struct error *err);
void outputs_close(struct outputs *outputs);

/* Writes all that it can. Prints its errors, and returns false if there was one. */
bool outputs_write(struct outputs *outputs, const struct report *report,
                   enum write_occasion occasion);

/* Where text goes that would go to stdout, were that free. */
FILE *outputs_text_stream(const struct options *options);
