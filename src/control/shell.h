/* `sh -c COMMAND` is meant as a wrapper, but dash forks its command instead of becoming it. So
 * without
 * --follow, the children of such a shell stay under ptrace until they run a program, which then
 * takes the shell's place as the root. */
#pragma once

#include "nmtbpf/subject/subject.h"

/* Starts zeroed. */
struct shell {
    bool was_met, is_root;
    unsigned rival_commands; /* programs that it ran besides the tracked one */
};

/* The root has begun a program. Returns whether that is such a shell. */
bool shell_note_root(struct shell *shell, const struct subject *root);
/* An untracked process has begun a program: the launched one itself, or a child. Returns whether it
 * is to be the root. */
bool shell_adopts(struct shell *shell, bool is_launched, bool has_root);
/* Says so if programs have gone untracked. */
void shell_warn(const struct shell *shell, const struct subject *root);
