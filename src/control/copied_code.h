/* A breakpoint is a byte of the target's code. A program that moves its code to huge pages copies
 * that byte too, to where the kernel knows nothing of it, and would die of SIGTRAP. */
#pragma once

#include "nmtbpf/subject/image.h"

/* Takes nmtbpf's breakpoints out of any copy that has replaced probed code, and notes that those
 * probes are gone. `tid` is stopped under ptrace. */
void copied_code_repair(const struct subject *subject, const struct image *image, pid_t tid);
