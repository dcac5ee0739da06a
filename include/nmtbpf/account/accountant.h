/* The thread that keeps one process's account: it scans, and updates the account when asked to. No
 * function here waits for it, and any thread may call them. */
#pragma once

#include "nmtbpf/account/account.h"
#include "nmtbpf/base/mailbox.h"
#include "nmtbpf/collect/collection.h"
#include "nmtbpf/probe/event_queues.h"

/* At the exit of a launched process. */
enum lost_search {
    LOST_UNSOUGHT,
    LOST_WANTED, /* within a budget */
    LOST_NEEDED,
};

struct accountant_options {
    const struct subject *subject;
    struct collection *collection;
    struct event_queues *queues;
    int64_t interval_ms;
    bool is_child, preview;
    bool watches_children; /* that nothing tracks */
    enum lost_search lost;
};

/* /proc/PID/maps, and when it was read. */
struct maps_reading {
    struct vma_list vmas;
    int64_t began_ns, ended_ns;
};

/* It goes to `handle` in the mailbox `to`, with the results filled in. Those are the handler's. */
struct account_answer {
    struct mailbox *to;
    message_handler handle;
    uint32_t epoch;
    pid_t tid; /* for the asker's own use */
    const struct account_snapshot *snapshot;
    struct report *report;
};

struct update_request {
    bool fresh; /* scan now, whatever that costs */
    bool on_beat;
    bool inspects;    /* the answer waits for an inspection that starts now */
    size_t processes; /* that share the time for walks */
    double scan_rest; /* between two scans, as a multiple of the last one's processor time */
};

struct accountant;

struct accountant *accountant_create(const struct accountant_options *options);
/* After the answer to accountant_finish. */
void accountant_destroy(struct accountant *accountant);

const struct subject *accountant_subject(const struct accountant *accountant);

/* Before anything below. It holds the image, and takes `maps`, whose list may be empty. */
void accountant_set_image(struct accountant *accountant, const struct image *image,
                          const struct maps_reading *maps);
void accountant_set_fate(struct accountant *accountant, struct process_fate fate);

/* Answers with a snapshot. */
void accountant_update(struct accountant *accountant, struct update_request request,
                       struct account_answer answer);
/* Scans a process that is held on its way out. */
void accountant_scan_at_exit(struct accountant *accountant, struct account_answer answer);

enum account_ending {
    ACCOUNT_REPORTED,  /* the answer has the last snapshot, and its report with all names */
    ACCOUNT_UNSCANNED, /* the same, but the memory is another program's by now */
    ACCOUNT_DISCARDED, /* it has neither */
};

/* Once nothing else uses them: also destroys the collection, and closes the subject. */
void accountant_finish(struct accountant *accountant, enum account_ending ending,
                       struct account_answer answer);
