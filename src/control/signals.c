#include "nmtbpf/control/signals.h"

#include "nmtbpf/base/util.h"

#include <sys/signalfd.h>

int signals_take(struct signals *signals, bool with_ctrl_z, struct error *err)
{
    static const int always[] = {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGCHLD};
    /* Under nohup, or a shell without job control, these stay ignored. */
    static const int unless_ignored[] = {SIGHUP, SIGTTIN, SIGTTOU, SIGTSTP};
    struct sigaction before, by_default = {.sa_handler = SIG_DFL};
    sigset_t handled, blocked;

    sigemptyset(&handled);
    for (size_t i = 0; i < ARRAY_SIZE(always); i++)
        sigaddset(&handled, always[i]);
    for (size_t i = 0; i < ARRAY_SIZE(unless_ignored) - !with_ctrl_z; i++) {
        if (sigaction(unless_ignored[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaddset(&handled, unless_ignored[i]);
    }
    /* A closed pipe or a file size limit should fail the write, not end the run. */
    blocked = handled;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &blocked, &signals->inherited_mask);
    sigaction(SIGCHLD, &by_default, &signals->inherited_sigchld);
    signals->fd = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
    return signals->fd < 0 ? fail_errno(err, "cannot open a descriptor") : 0;
}

void signals_restore(const struct signals *signals)
{
    sigaction(SIGCHLD, &signals->inherited_sigchld, NULL);
    sigprocmask(SIG_SETMASK, &signals->inherited_mask, NULL);
}

bool signal_suspends(int signal)
{
    return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

void signal_suspend(int signal)
{
    struct sigaction action;
    sigset_t one, mask;

    sigemptyset(&one);
    sigaddset(&one, signal);
    sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, &action);
    raise(signal);
    pthread_sigmask(SIG_UNBLOCK, &one, &mask);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigaction(signal, &action, NULL);
}
