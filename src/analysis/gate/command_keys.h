/* What is left of a command line once all that may differ between two runs is taken out: the
 * checkout's folder, temporary names, pids and ports. Nothing is configured. What one run has and
 * the other lacks is what differs. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/processes.h"

/* How much of a command line, and of its working directory, is compared. The strictest first. */
enum strictness {
    WHOLE_TEXT,
    BELOW_FOLDERS,     /* paths count from the folders that the runs differ in */
    SHARED_WORDS,      /* and only the words that both runs have */
    SHARED_ENDINGS,    /* paths count by the ends that both runs have, and long numbers do not */
    WITHOUT_DIRECTORY, /* nor does the working directory */
    PROGRAM_ALONE,
    STRICTNESSES,
};

/* How much the words that a key leaves out may have meant. */
enum omission {
    OMITS_NOTHING, /* but temporary names */
    OMITS_LABEL,   /* a folder, a number or a jumble: it may change with the run or with the test */
    OMITS_NAME,    /* a word that somebody chose */
};

struct command_key {
    uint64_t hash;
    enum omission omission;
};

/* The words and paths of one run. Zeroed, it is empty. */
struct vocabulary {
    const struct vocabulary *other;
    bool has_directories; /* both runs do */
    struct table words, endings, folders;
};

void vocabularies_learn(struct vocabulary pair[2], const struct process_list *first,
                        const struct process_list *second);
void vocabulary_release(struct vocabulary *vocabulary);

struct command_key command_key(const struct vocabulary *own, const struct report_target *target,
                               enum strictness strictness);
/* Equal for runs of one program that have the same count of arguments, and of paths among them. */
uint64_t command_shape(const struct report_target *target);
