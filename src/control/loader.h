/* The thread that reads the files which processes map, and hands each new image to their
 * collections and accountants. No function here waits for it. */
#pragma once

#include "nmtbpf/account/accountant.h"

/* It goes to `handle` in the loader's `answers`. The image is the handler's to release. */
struct load_answer {
    message_handler handle;
    uint32_t epoch;
    pid_t tid; /* the thread that is held for it, or 0 */
    const struct image *image;
    bool is_first;
    int rc;
    struct error err;
};

struct loader;
/* The libraries of one subject. */
struct library_watch;

/* From now on, `registry` is changed by its thread alone. */
struct loader *loader_create(struct module_registry *registry, struct mailbox *answers);
/* After its watches. Accepts NULL. */
void loader_destroy(struct loader *loader);

struct library_watch_options {
    const struct subject *subject;
    struct collection *collection;
    struct accountant *accountant;
    struct collection *previous; /* whose links to take over, or NULL; stop its watch after this */
};

/* Reads the first image, which starts the counting. */
struct library_watch *loader_watch(struct loader *loader,
                                   const struct library_watch_options *options,
                                   struct load_answer answer);
/* Looks again. `code_bytes` is what the kernel counts as code now, for a thread that is held. */
void loader_update(struct library_watch *watch, uint64_t code_bytes, struct load_answer answer);
/* Reads no more files. After the answer, it uses nothing of the options any more. */
void loader_stop(struct library_watch *watch, struct load_answer answer);
/* After that: lets go of the files, and frees the watch. */
void loader_forget(struct library_watch *watch);
