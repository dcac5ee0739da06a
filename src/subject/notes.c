#include "nmtbpf/subject/notes.h"

#include <pthread.h>
#include <stdarg.h>

#define MAX_WARNINGS 64

struct notes {
    pthread_mutex_t lock;
    struct report *kept; /* has nothing but warnings and losses */
    bool probes_missing;
};

struct notes *notes_create(void)
{
    struct notes *notes = mem_alloc(1, sizeof(*notes));

    *notes = (struct notes){PTHREAD_MUTEX_INITIALIZER, report_create(), false};
    return notes;
}

void notes_destroy(struct notes *notes)
{
    report_release(notes->kept);
    free(notes);
}

void notes_warn(struct notes *notes, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    pthread_mutex_lock(&notes->lock);

    bool wanted = notes->kept->warnings.count < MAX_WARNINGS;

    vec_for_each (given, &notes->kept->warnings)
        wanted &= strcmp(*given, text) != 0;
    if (wanted)
        report_warn(notes->kept, "%s", text);
    pthread_mutex_unlock(&notes->lock);
}

void notes_add_loss(struct notes *notes, const char *cause, int64_t count)
{
    pthread_mutex_lock(&notes->lock);
    report_add_loss(notes->kept, cause, count);
    pthread_mutex_unlock(&notes->lock);
}

void notes_mark_probes_missing(struct notes *notes)
{
    pthread_mutex_lock(&notes->lock);
    notes->probes_missing = true;
    pthread_mutex_unlock(&notes->lock);
}

bool notes_are_clean(struct notes *notes)
{
    pthread_mutex_lock(&notes->lock);

    bool clean = notes->kept->complete && !notes->probes_missing;

    pthread_mutex_unlock(&notes->lock);
    return clean;
}

void notes_report(struct notes *notes, struct report *report)
{
    pthread_mutex_lock(&notes->lock);
    report_add_remarks(report, notes->kept);
    report->target.allocator_traced &= !notes->probes_missing;
    pthread_mutex_unlock(&notes->lock);
}
