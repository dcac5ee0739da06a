/* Wording that is needed beyond the outputs. */
#pragma once

#include "nmtbpf/model/report.h"

struct sentence {
    char text[256];
};

/* "exited with 0", "killed by SIGSEGV"; empty while the target runs. */
struct sentence ending_text(const struct report_target *target);
