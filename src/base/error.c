#include "nmtbpf/base/error.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/base/util.h"

#include <stdarg.h>

static void append(struct error *err, const char *text)
{
    size_t used = strlen(err->text);

    snprintf(err->text + used, sizeof(err->text) - used, ": %s", text);
}

bool is_shortage(int code)
{
    return code == EMFILE || code == ENFILE || code == ENOMEM;
}

const char *error_text(int code)
{
    switch (code) {
    case EMFILE:
        return "nmtbpf may open no more files; raise its limit, as with ulimit -n 1024";
    case ENFILE:
        return "the system may open no more files; raise the sysctl fs.file-max";
    case ENOMEM:
        return "out of memory; free some, or raise nmtbpf's limit";
    default:
        return strerror(code);
    }
}

void error_set(struct error *err, const char *format, ...)
{
    va_list args;

    if (!err)
        return;
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
}

int error_set_errno(struct error *err, const char *format, ...)
{
    int code = errno ? errno : EIO;
    va_list args;

    if (!err)
        return -code;
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
    append(err, error_text(code));
    return -code;
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;

    if (!err)
        return;
    struct error cause = *err;

    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
    append(err, cause.text);
}

void log_message(const char *format, ...)
{
    char text[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "nmtbpf: %s\n", text_clean(text));
}
