/* Errors carry their context up the call chain and are printed once, by the caller that gives up.
 */
#pragma once

#include <stdbool.h>

struct error {
    char text[1024]; /* the cause, then the cure */
};

/* Sets the message. `err` may be NULL. */
__attribute__((format(printf, 2, 3))) void error_set(struct error *err, const char *format, ...);

/* Whether the errno value says that descriptors or memory have run out, which any step can meet. */
bool is_shortage(int code);
/* The text for an errno value; for a shortage, with its cure. */
const char *error_text(int code);

/* Sets the message, followed by ": " and the text for errno. Returns -errno. */
__attribute__((format(printf, 2, 3))) int error_set_errno(struct error *err, const char *format,
                                                          ...);

/* Puts "CONTEXT: " before the message. */
__attribute__((format(printf, 2, 3))) void error_prefix(struct error *err, const char *format, ...);

/* Each yields a negative errno value, for `return fail(err, -EINVAL, "...")`. They are macros so
 * that compilers see that the result is never 0. */
#define fail(err, code, ...)                                                                       \
    ({                                                                                             \
        int code_ = (code);                                                                        \
        error_set(err, __VA_ARGS__);                                                               \
        code_;                                                                                     \
    })
#define fail_errno(err, ...)                                                                       \
    ({                                                                                             \
        int code_ = error_set_errno(err, __VA_ARGS__);                                             \
        code_ < 0 ? code_ : -1;                                                                    \
    })

/* Writes "nmtbpf: MESSAGE" to stderr, with control characters replaced. */
__attribute__((format(printf, 1, 2))) void log_message(const char *format, ...);
