/* Finds each process's counterpart in a baseline. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/processes.h"

/* Processes of both runs that nothing tells apart. Usually there is one of each. */
struct peers {
    struct process_list news, olds;     /* neither is empty */
    const struct process_list *program; /* all of the baseline's runs of it */
    bool is_guess;                      /* their command lines differ in what may matter */
    bool may_be_new;     /* and they may as well be tests that were added, and others removed */
    bool olds_are_taken; /* they have counterparts of their own, and these are further runs */
};

/* Zeroed, it pairs nothing. */
struct pairing {
    struct table by_process;
    VEC(struct peers *) groups;
    struct table programs;    /* a process_list of the baseline's, by the hash of the name */
    struct process_list gone; /* of the baseline, without a counterpart */
};

void pairing_init(struct pairing *pairing, const struct process_list *news,
                  const struct process_list *olds);
void pairing_release(struct pairing *pairing);

/* NULL if the baseline lacks the program. */
const struct peers *pairing_find(const struct pairing *pairing, const struct report *process);
