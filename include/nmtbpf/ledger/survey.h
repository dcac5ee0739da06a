/* Gathers the claims on one process's memory: from the loader, from heap walks, and from the
 * registries of allocators and runtimes. For one thread. A scan goes:
 *
 *   mapping_table_begin_scan, target_read_smaps, survey_ask, survey_claims,
 *   mapping_table_apply for the events that came meanwhile, mapping_table_end_scan */
#pragma once

#include "nmtbpf/ledger/ledger.h"
#include "nmtbpf/owner/owner.h"
#include "nmtbpf/runtime/runtime_set.h"

struct loaded_code_list {
    VEC(struct loaded_code) code; /* by address; the files and names outlast the survey */
};

/* The process as a scan has found it. */
struct survey_input {
    const struct vma_list *vmas;
    const struct loaded_code_list *code;
    const struct heap_set *heaps; /* the latest walk, or NULL */
    int64_t now_ns;               /* just after `vmas` was read */
};

struct survey;

struct survey *survey_create(void);
void survey_destroy(struct survey *survey);

/* Asks the owners again: each one unless it was asked too recently for what that cost, or all of
 * them if `fresh`. `vmas` are from smaps. False if the process has died meanwhile: it has then
 * seemed to own nothing, and the scan has failed. */
bool survey_ask(struct survey *survey, const struct target *target,
                const struct survey_input *input, bool fresh);

/* Fills an empty list, which lasts until the next survey_ask. It reads nothing of the target, so it
 * also serves a quick scan of `maps` after a library has been loaded. */
void survey_claims(const struct survey *survey, const struct survey_input *input,
                   struct claim_list *claims);

/* Replaces the list by what the owners count beyond `counters`, which are those of each category
 * just after survey_ask. With CALLS_ALL there are no such blocks. */
void survey_earlier_blocks(const struct survey *survey, struct categories *categories,
                           const struct malloc_counters *counters, struct earlier_list *earlier);

void survey_warn(const struct survey *survey, struct report *report);

/* Replaces the list by the JIT code among the mappings that a scan has left. */
void survey_jit_mappings(const struct mapping_list *mappings, const struct vma_list *vmas,
                         const struct categories *categories, struct jit_mapping_list *jit);
