/* A first config, from runs that are taken to be good. */
#pragma once

#include "nmtbpf/analysis/config.h"

/* Writes limits for each program that the runs pass: on growth over `baseline`, or fixed ones if
 * that is NULL. There is at least one run, and all were tracked with the same rules. Fails if no
 * figure can be trusted. */
int config_propose(FILE *out, struct report *const *runs, size_t count,
                   const struct report *baseline, struct error *err);
