#include "shell.h"

static bool runs_a_command_string(const struct target *target)
{
    static const char *const shells[] = {"sh", "dash", "bash", "ash", "ksh", "zsh"};
    size_t size;
    AUTO_FREE char *arguments = target_read_arguments(target, &size);
    bool is_shell = false;

    for (size_t i = 0; arguments && i < ARRAY_SIZE(shells); i++)
        is_shell |= strcmp(basename(arguments), shells[i]) == 0;
    for (size_t at = 0; is_shell && (at += strlen(arguments + at) + 1) < size;) {
        if (arguments[at] == '-' && arguments[at + 1] != '-' && strchr(arguments + at, 'c'))
            return true;
    }
    return false;
}

bool shell_note_root(struct shell *shell, const struct subject *root)
{
    shell->is_root = runs_a_command_string(root->target);
    shell->was_met |= shell->is_root;
    return shell->is_root;
}

bool shell_adopts(struct shell *shell, bool is_launched, bool has_root)
{
    /* The shell itself has gone on to a program, so what it ran before only prepared for that. */
    if (is_launched)
        shell->rival_commands = 0;
    else if (shell->was_met && !shell->is_root)
        shell->rival_commands++;
    return shell->was_met && (is_launched || shell->is_root || !has_root);
}

void shell_warn(const struct shell *shell, const struct subject *root)
{
    if (!shell->rival_commands)
        return;
    notes_add_loss(root->notes, "command_not_tracked", 1);
    notes_warn(root->notes,
               "the shell ran several programs, and this is one of them; --follow tracks them all");
}
