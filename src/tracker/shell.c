/* `sh -c COMMAND` is meant as a wrapper, but dash forks its command instead of becoming it. So the
 * children of such a shell stay under ptrace, and a program that one of them runs takes the shell's
 * place as the tracked process. */
#include "internal.h"

#include <sys/ptrace.h>

static bool runs_a_command_string(const struct process *process)
{
    static const char *const shells[] = {"sh", "dash", "bash", "ash", "ksh", "zsh"};
    size_t size;
    AUTO_FREE char *arguments = target_read_proc(process->target, "cmdline", &size);
    bool is_shell = false;

    for (size_t i = 0; arguments && i < ARRAY_SIZE(shells); i++)
        is_shell |= strcmp(basename(arguments), shells[i]) == 0;
    for (size_t at = 0; is_shell && (at += strlen(arguments + at) + 1) < size;) {
        if (arguments[at] == '-' && arguments[at + 1] != '-' && strchr(arguments + at, 'c'))
            return true;
    }
    return false;
}

void shell_note_program(struct process *root)
{
    struct launch *launch = &root->tracker->launch;

    if (root->tracker->options.follow)
        return;
    launch->root_is_shell = runs_a_command_string(root);
    launch->has_shell |= launch->root_is_shell;
    ptrace(PTRACE_SETOPTIONS, root->bpf.pid, NULL, launch_ptrace_options(launch->root_is_shell));
}

bool shell_adopt_command(struct tracker *tracker, pid_t pid)
{
    struct launch *launch = &tracker->launch;
    struct process *root = tracker_root(tracker);
    /* The shell itself has gone on to a program, so what it ran before only prepared for that. */
    bool by_exec = pid == launch->pid;
    struct target *target;
    struct error err;

    if (!launch->has_shell || !root)
        return false;
    if (by_exec)
        launch->rival_commands = 0;
    else if (!launch->root_is_shell)
        launch->rival_commands++;

    bool adopted =
        (by_exec || launch->root_is_shell || root->exited) && target_open(pid, &target, &err) == 0;

    if (adopted) {
        process_start(tracker, target, root, true, &err);
        root = tracker_root(tracker);
    }
    if (root && launch->rival_commands) {
        process_add_loss(root, "command_not_tracked");
        process_warn(root, "the shell ran several programs, and this is one of them; "
                           "--follow tracks them all");
    }
    return adopted;
}
