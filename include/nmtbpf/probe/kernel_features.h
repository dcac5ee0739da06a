/* What this kernel and these privileges allow. Found by trying, not from version numbers. */
#pragma once

#include "nmtbpf/base/error.h"

#include <stdbool.h>

struct kernel_features {
    bool multi_link; /* one link for many probes, filtered by process as it should be */
};

/* Each names the cure. */
int kernel_check_privileges(struct error *err);
int kernel_check_btf(struct error *err);
int kernel_check_uprobes(struct error *err);

/* Needs the privileges. NMTBPF_NO_MULTI_LINK in the environment turns that feature off. */
struct kernel_features kernel_features_detect(void);
