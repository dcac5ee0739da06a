/* The kernel gives up writing to a target once the writer has a SIGKILL pending. If nmtbpf were
 * killed while it adds or removes a link, breakpoints would stay in the target for good. So those
 * calls are made by a process of their own, which shares nmtbpf's memory and descriptors but not
 * its fate. */
#include "internal.h"

#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define STACK_BYTES 16384

/* clone, by the name that ThreadSanitizer does not take for a fork. */
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...);

struct errand {
    struct shielded_call *calls;
    size_t count;
    pid_t pid;
    alignas(16) char stack[STACK_BYTES];
};

/* It takes no lock: the thread that holds one may die. */
__attribute__((no_sanitize("address", "thread"))) static void make_calls(struct errand *errand)
{
    for (size_t i = 0; i < errand->count; i++) {
        struct shielded_call *call = &errand->calls[i];

        if (call->needs_previous && call[-1].result < 0) {
            call->result = call[-1].result;
            continue;
        }

        long result =
            syscall(call->number, call->arguments[0], call->arguments[1], call->arguments[2]);

        call->result = result < 0 ? -errno : (int)result;
    }
}

/* Out of reach of a signal to the whole job, too. */
__attribute__((no_sanitize("address", "thread"))) static int leave_group_and_call(void *errand)
{
    syscall(SYS_setpgid, 0, 0);
    make_calls(errand);
    return 0;
}

static void begin(struct errand *errand, struct shielded_call *calls, size_t count, int flags)
{
    for (size_t i = 0; i < count; i++)
        calls[i].result = -EINTR;
    errand->calls = calls;
    errand->count = count;
    errand->pid = __clone(leave_group_and_call, errand->stack + STACK_BYTES,
                          CLONE_VM | CLONE_FILES | flags, errand);
    if (errand->pid < 0)
        make_calls(errand);
}

static void await(const struct errand *errand)
{
    /* Not by errno, which the errands write too. */
    while (errand->pid > 0 && waitpid(errand->pid, NULL, __WCLONE) < 0 && kill(errand->pid, 0) == 0)
        continue;
}

void shielded_in_turn(struct shielded_call *calls, size_t count)
{
    struct errand errand;

    if (!count)
        return;
    begin(&errand, calls, count, CLONE_VFORK);
    await(&errand);
}

void shielded_close(const int *fds, size_t count)
{
    AUTO_FREE struct errand *errands = mem_resize(NULL, count, sizeof(*errands));
    AUTO_FREE struct shielded_call *calls = mem_alloc(count, sizeof(*calls));

    for (size_t i = 0; i < count; i++) {
        calls[i] = (struct shielded_call){.number = SYS_close, .arguments = {fds[i]}};
        begin(&errands[i], &calls[i], 1, 0);
    }
    for (size_t i = 0; i < count; i++)
        await(&errands[i]);
}
