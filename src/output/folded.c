#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/model/site_figures.h"
#include "nmtbpf/output/profiles.h"
#include "overview.h"

#include <inttypes.h>

/* A ';' separates frames, and Java's signatures are full of them. */
static void write_name(FILE *out, const char *name)
{
    for (size_t plain; name[plain = strcspn(name, ";")]; name += plain + 1)
        fprintf(out, "%.*s:", (int)plain, name);
    fputs_unlocked(name, out);
}

static void write_site(FILE *out, const struct site *site)
{
    if (site->frame_count == 0)
        fprintf(out, "[%s]", site_stackless_name(site));
    else if (site->stack != STACK_COMPLETE)
        fputs(site->stack == STACK_TRUNCATED ? "[truncated];" : "[unknown];", out);
    for (size_t i = site->frame_count; i-- > 0;) {
        const struct frame *frame = site->frames[i];

        if (frame->function)
            write_name(out, frame->function);
        else
            write_name(out, frame_text(frame).text);
        if (i)
            putc_unlocked(';', out);
    }
    fprintf(out, " %" PRId64 "\n", site->live_bytes);
}

int folded_write(FILE *out, const void *context, struct error *err)
{
    const struct report *report = context;
    struct process_list processes = report_processes(report);

    (void)err;
    vec_for_each (process, &processes) {
        if (process_has_left(report, *process))
            continue;
        vec_for_each (site, &(*process)->sites) {
            if (site->kind != SITE_MALLOC || site->live_bytes <= 0)
                continue;
            if (processes.count > 1) {
                write_name(out, (*process)->target.program);
                /* Without it, a service's workers are joined by whatever reads the lines. */
                if (!report->set)
                    fprintf(out, "-%" PRId64, (*process)->target.pid);
                putc_unlocked(';', out);
            }
            /* The format has no other place to say so. */
            if ((*process)->estimated)
                fputs("[estimated];", out);
            write_site(out, site);
        }
    }
    vec_free(&processes);
    return 0;
}
